/* Opening a folder and declaring its model. */
#include "models/model.h"

#include "base/guest.h"
#include "base/numbers.h"
#include "formats/mirror/contents.h"
#include "formats/ranks.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

static sw_status check_folder(const char *folder)
{
    struct stat facts;
    if (stat(folder, &facts) != 0)
        return sw_fail(SW_ERR_IO, "cannot open the model '%s': %s; a model is a local Hugging Face folder",
                       folder, strerror(errno));
    if (!S_ISDIR(facts.st_mode))
        return sw_fail(SW_ERR_IO, "the model '%s' is a file; name the folder that holds config.json", folder);
    if (!sw_folder_holds(folder, "config.json") &&
        (sw_folder_holds(folder, "checkpoints") || sw_folder_holds(folder, "manifest.json")))
        return sw_fail(
            SW_ERR_IO,
            "'%s' holds a checkpoint but no finished model; make one with 'shardweave export', or finish "
            "the run with --resume",
            folder);
    return SW_OK;
}

static sw_status make_outline(sw_model *model)
{
    sw_graph_destroy(model->outline);
    model->outline = NULL;
    sw_linear_layers_free(&model->linear_layers);
    model->info.n_parameters = 0;
    SW_TRY(model->family->describe(&model->config, &model->info));
    SW_TRY(sw_graph_create(&model->outline));
    sw_net net = {model->outline, {.seq_len = 1}, .survey = &model->linear_layers};
    SW_TRY(model->family->declare(&model->config, &net));
    for (size_t i = 0; i < sw_graph_n_parameters(model->outline); i++)
        model->info.n_parameters += sw_value_n_elements(sw_graph_parameter(model->outline, i));
    return SW_OK;
}

static sw_status digest_config(const sw_config_file *config, uint64_t *digest)
{
    char *text = json_dumps(config->fields, JSON_COMPACT | JSON_SORT_KEYS);
    if (!text)
        return sw_fail_memory(config->path.text);
    *digest = sw_digest(0, text, strlen(text));
    free(text);
    return SW_OK;
}

static bool is_bookkeeping(const char *field)
{
    static const char *const fields[] = {"architectures", "dtype", "torch_dtype", "transformers_version",
                                         "use_cache"};
    for (size_t i = 0; i < SW_COUNT(fields); i++)
        if (strcmp(field, fields[i]) == 0)
            return true;
    return field[0] == '_';
}

static sw_status list_config(sw_model *model)
{
    json_t *fields = json_copy(model->config.fields), *value;
    const char *field;
    json_object_foreach (model->config.fields, field, value)
        if (is_bookkeeping(field))
            json_object_del(fields, field);
    char *text = model->config_lines = sw_json_dump(fields, JSON_INDENT(1) | JSON_SORT_KEYS);
    json_decref(fields);
    if (!text)
        return sw_fail_memory(model->config.path.text);
    char *end = text;
    for (const char *at = text + 1; at[1]; at++) /* without the outer braces, the indents and the commas */
        if (!(*at == ',' && at[1] == '\n') && !(strchr(" \n", *at) && (end == text || end[-1] == '\n')))
            *end++ = *at;
    *end = '\0';
    model->info.config = text;
    return SW_OK;
}

static sw_status fit_adapter(sw_model *model, uint64_t *digest)
{
    SW_TRY(sw_adapter_reshape(&model->adapter, model->family, model->outline, model->config.fields));
    SW_TRY(make_outline(model));
    return sw_adapter_match(&model->adapter, model->family, model->outline, &model->linear_layers, digest);
}

typedef struct digests {
    uint64_t config, weights;
} digests;

static sw_status open_here(sw_model *model, digests *seen)
{
    const char *folder = model->folder.text;
    SW_TRY(check_folder(folder));
    SW_TRY(sw_adapter_open(&model->adapter, folder));
    SW_TRY(sw_config_open(&model->config, folder));
    SW_TRY(digest_config(&model->config, &seen->config));
    SW_TRY(sw_family_of(&model->config, &model->family));
    model->info.family = model->family->model_type;
    SW_TRY(make_outline(model));
    model->info.has_adapter = sw_adapter_exists(&model->adapter);
    if (model->info.has_adapter)
        SW_TRY(fit_adapter(model, &seen->weights));
    SW_TRY(list_config(model));
    SW_TRY(sw_model_open_weights(model, &seen->weights));
    model->info.weights_digest = seen->weights;
    if (model->context && sw_context_rank(model->context) == 0)
        sw_originals_keep(&model->originals, folder);
    return SW_OK;
}

static sw_status list_files(const sw_safetensors *set, sw_file_list *paths)
{
    SW_EACH (file, set->files)
        SW_TRY(sw_file_list_append(paths, file->path));
    return SW_OK;
}

/* Collective. */
static sw_status compare_weights(const sw_model *model, const char *what)
{
    sw_file_list paths = {0};
    sw_status status = list_files(&model->weights, &paths);
    status = sw_ranks_agree(model->context,
                            status == SW_OK ? list_files(&model->adapter.tensors, &paths) : status);
    if (status == SW_OK)
        status = sw_contents_compare(model->context, (const char *const *)paths.at, paths.n, what);
    sw_file_list_free(&paths);
    return status;
}

/* Collective. */
static sw_status compare_ranks(const sw_model *model, const char *folder, digests seen)
{
    sw_context *context = model->context;
    char what[SW_MESSAGE_BYTES];
    snprintf(what, sizeof what, "the config.json of its model, '%s'", folder);
    SW_TRY(sw_ranks_compare(context, seen.config, what));
    snprintf(what, sizeof what, "the weights of its model, '%s'", folder);
    SW_TRY(sw_ranks_compare(context, seen.weights, what));
    return compare_weights(model, what);
}

/* Collective. */
static sw_status open_together(sw_context *context, const char *folder, sw_model *model)
{
    model->context = context;
    SW_TRY(sw_ranks_agree(context, sw_path_join(&model->folder, "", folder)));
    SW_TRY(sw_mirror_open_model(context, SW_WITH_WEIGHTS, (sw_mirror_options){0}, &model->mirror,
                                &model->folder));
    digests seen = {0};
    SW_TRY(sw_ranks_agree(context, open_here(model, &seen)));
    return compare_ranks(model, folder, seen);
}

sw_status sw_model_open(sw_context *context, const char *folder, sw_model **model)
{
    SW_AS_GUEST;
    if (model)
        *model = NULL;
    if (!folder || !model)
        return sw_ranks_agree(context, sw_fail(SW_ERR_ARGUMENT, "sw_model_open: folder or model is NULL"));
    *model = calloc(1, sizeof **model);
    sw_status status =
        *model ? open_together(context, folder, *model) : sw_ranks_agree(context, sw_fail_memory("a model"));
    if (status != SW_OK) {
        sw_model_destroy(*model);
        *model = NULL;
    }
    return status;
}

void sw_model_destroy(sw_model *model)
{
    if (!model)
        return;
    sw_safetensors_close(&model->weights);
    sw_adapter_close(&model->adapter);
    sw_lora_free(&model->lora);
    sw_originals_close(&model->originals);
    sw_companion_changes_free(&model->changes);
    sw_linear_layers_free(&model->linear_layers);
    free(model->config_lines);
    sw_graph_destroy(model->outline);
    sw_config_close(&model->config);
    sw_mirror_close(&model->mirror);
    free(model);
}

sw_status sw_model_describe(const sw_model *model, sw_model_info *info)
{
    if (!model)
        return sw_fail(SW_ERR_ARGUMENT, "sw_model_describe: model is NULL");
    return sw_struct_export(info, &model->info, sizeof model->info, "sw_model_info");
}

sw_status sw_model_declare(sw_model *model, const sw_declare_options *options, sw_graph *graph)
{
    SW_AS_GUEST;
    if (!model || !graph)
        return sw_fail(SW_ERR_ARGUMENT, "sw_model_declare: model or graph is NULL");
    sw_declare_options chosen;
    SW_TRY(sw_struct_import(&chosen, sizeof chosen, options, "sw_declare_options"));
    if (chosen.seq_len == 0)
        chosen.seq_len = model->info.positions;
    if (chosen.seq_len < 0 || chosen.seq_len > model->info.positions)
        return sw_fail(SW_ERR_ARGUMENT,
                       "the sequence length is %" PRId64 ", but the model '%s' has %" PRId64
                       " positions; choose a length from 1 to that",
                       chosen.seq_len, model->folder.text, model->info.positions);
    if (chosen.set_dropout && !(chosen.dropout >= 0 && chosen.dropout < 1))
        return sw_fail(SW_ERR_ARGUMENT, "sw_declare_options.dropout is %g; it must be at least 0 and below 1",
                       chosen.dropout);
    SW_TRY(model->family->declare(&model->config, &(sw_net){graph, chosen, .lora = &model->lora}));
    for (size_t i = 0; model->lora.rank && i < sw_graph_n_parameters(model->outline); i++)
        if (!sw_lora_trains(&model->lora, sw_value_name(sw_graph_parameter(model->outline, i))))
            sw_freeze(graph, sw_model_parameter(model, graph, i));
    return sw_graph_status(graph);
}

/* ---- Shared by loading and saving ---- */

sw_value *sw_model_parameter(const sw_model *model, const sw_graph *graph, size_t index)
{
    return sw_graph_find_parameter(graph, sw_value_name(sw_graph_parameter(model->outline, index)));
}

sw_status sw_model_check_context(const sw_model *model)
{
    if (!model)
        return sw_fail(SW_ERR_ARGUMENT, "the model is NULL");
    if (!model->context)
        return sw_fail(SW_ERR_STATE, "the model '%s' was opened without a context, so it cannot load or save",
                       model->folder.text);
    return SW_OK;
}

static sw_status check_trainer_here(const sw_model *model, const sw_trainer *trainer)
{
    if (!trainer)
        return sw_fail(SW_ERR_ARGUMENT, "the trainer is NULL");
    const sw_graph *graph = sw_trainer_graph(trainer);
    for (size_t i = 0; i < sw_graph_n_parameters(model->outline); i++) {
        const sw_value *wanted = sw_graph_parameter(model->outline, i);
        const sw_value *found = sw_model_parameter(model, graph, i);
        if (!found || !sw_shape_equal(sw_value_shape(found), sw_value_shape(wanted)))
            return sw_fail(SW_ERR_ARGUMENT,
                           "the graph does not have '%s' as the model '%s' does; declare that model into it",
                           sw_value_name(wanted), model->folder.text);
    }
    return SW_OK;
}

sw_status sw_model_check_trainer(const sw_model *model, const sw_trainer *trainer)
{
    SW_TRY(sw_model_check_context(model));
    return sw_agree(model->context, check_trainer_here(model, trainer));
}
