/* Writing a Hugging Face folder. Rank 0 writes. */
#include "formats/budget.h"
#include "models/model.h"

#include "base/disk.h"
#include "base/numbers.h"
#include "base/turn.h"
#include "models/weights.h"

#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>

static bool is_writer(const sw_model *model)
{
    return sw_context_rank(model->context) == 0;
}

static sw_status import_options(const char *folder, const sw_save_options *theirs, sw_save_options *options)
{
    SW_TRY(sw_struct_import(options, sizeof *options, theirs, "sw_save_options"));
    if (options->dtype != SW_F32 && options->dtype != SW_BF16)
        return sw_fail(SW_ERR_ARGUMENT, "sw_save_options.dtype is %d; it must be SW_F32 or SW_BF16",
                       options->dtype);
    return folder ? SW_OK : sw_fail(SW_ERR_ARGUMENT, "the folder to save to is NULL");
}

/* ---- The files beside the weights ---- */

/* transformers 5 reads dtype, and earlier releases torch_dtype. */
static sw_status stage_config(const sw_model *model, sw_dtype dtype, sw_staging *staging)
{
    const char *type = dtype == SW_BF16 ? "bfloat16" : "float32";
    json_t *config = json_copy(model->config.fields);
    json_t *changes = json_pack("{s:[s], s:s, s:s}", "architectures", model->family->architecture, "dtype",
                                type, "torch_dtype", type);
    sw_status status = json_object_update(config, changes) == 0
                           ? sw_staging_add_json(staging, SW_CONFIG_FILE, config)
                           : sw_fail_memory(SW_CONFIG_FILE);
    json_decref(changes);
    json_decref(config);
    return status;
}

/* An earlier result's adapter would pass for that of the weights that replace it. */
static sw_status rule_out_adapter(sw_staging *staging)
{
    SW_TRY(sw_staging_add_absence(staging, SW_ADAPTER_FOLDER "/" SW_ADAPTER_FILE, NULL));
    return sw_staging_add_absence(staging, SW_ADAPTER_FOLDER "/" SW_ADAPTER_CONFIG_FILE, NULL);
}

/* A folder with a config and no weights passes for an untrained model, so the config comes last. */
static sw_status stage_files(sw_model *model, const sw_save_options *options, sw_staging *staging)
{
    SW_TRY(sw_companions_prepare(model, options, staging->folder));
    SW_TRY(sw_companions_stage(model, staging));
    SW_TRY(model->lora.rank ? sw_model_stage_adapter(model, staging) : rule_out_adapter(staging));
    return stage_config(model, options->dtype, staging);
}

/* ---- Before training ---- */

static sw_status check_vacant(const char *folder)
{
    static const char adapter[] = SW_ADAPTER_FOLDER "/" SW_ADAPTER_FILE;
    sw_path weights, path;
    SW_TRY(sw_folder_find_weights(folder, &weights));
    SW_TRY(sw_path_join(&path, folder, adapter));
    const char *found = *weights.text ? weights.text : sw_path_exists(path.text) ? adapter : NULL;
    if (found)
        return sw_fail(SW_ERR_STATE,
                       "the output folder '%s' already holds '%s'; choose another or remove that", folder,
                       found);
    return SW_OK;
}

/* Whoever opened the folder would apply such an adapter to weights that it does not belong to. */
static sw_status check_no_adapter(const char *folder)
{
    if (sw_folder_holds(folder, SW_ADAPTER_CONFIG_FILE) || sw_folder_holds(folder, SW_ADAPTER_FILE))
        return sw_fail(
            SW_ERR_STATE,
            "the output folder '%s' holds an adapter, which would be applied to the saved weights; "
            "choose another or remove that",
            folder);
    return SW_OK;
}

/* Only trying tells: permissions say nothing of quotas, read-only mounts or network file systems. */
static sw_status check_writable(const char *folder)
{
    sw_draft probe;
    SW_TRY(sw_draft_open(&probe, folder, SW_WEIGHTS_FILE));
    sw_status status = sw_draft_write(&probe, "", 1);
    if (status == SW_OK)
        status = sw_draft_sync(&probe);
    sw_draft_close(&probe);
    return status;
}

/* The adapters, and the parameters that are saved whole with them. A tied embedding is stored twice. */
static double adapter_elements(const sw_model *model)
{
    double n = (double)model->info.n_adapter_parameters;
    for (size_t i = 0; i < sw_graph_n_parameters(model->outline); i++) {
        const sw_value *parameter = sw_graph_parameter(model->outline, i);
        bool is_twice =
            sw_model_is_tied(model) && strcmp(sw_value_name(parameter), model->family->embedding) == 0;
        if (json_object_get(model->lora.whole, sw_value_name(parameter)))
            n += (1 + is_twice) * (double)sw_value_n_elements(parameter);
    }
    return n;
}

static sw_status check_room(sw_model *model, const sw_staging *staging, sw_dtype dtype)
{
    const char *folder = staging->folder;
    double needed = (double)model->info.n_parameters * (double)sw_dtype_bytes(dtype);
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && (double)limit.rlim_cur < needed)
        return sw_fail(SW_ERR_IO,
                       "the weights for '%s' take %.0f bytes, but 'ulimit -f' allows %.0f; raise it", folder,
                       needed, (double)limit.rlim_cur);

    needed += adapter_elements(model) * sizeof(float) + sw_staging_bytes(staging);
    model->output_bytes = (int64_t)needed;
    double available = sw_free_bytes(folder);
    if (available < needed)
        return sw_fail(
            SW_ERR_IO,
            "the output folder '%s' has %.1f MiB of space, and the model takes %.1f MiB; make room or "
            "choose another",
            folder, available / SW_MIB, needed / SW_MIB);
    return SW_OK;
}

static sw_status prepare_here(sw_model *model, const char *folder, const sw_save_options *theirs)
{
    sw_save_options options;
    SW_TRY(import_options(folder, theirs, &options));
    SW_TRY(sw_make_folder(folder));
    sw_status vacancy = check_vacant(folder);
    SW_TRY(options.replaces ? SW_OK : vacancy);
    SW_TRY(sw_path_join(&model->vacant_folder, "", vacancy == SW_OK ? folder : ""));
    SW_TRY(check_no_adapter(folder));
    SW_TRY(check_writable(folder));
    sw_originals_copy_to(&model->originals, folder);
    sw_staging staging = {.folder = folder};
    sw_status status = stage_files(model, &options, &staging);
    if (status == SW_OK && !options.replaces)
        status = sw_staging_refuse_foreign(&staging);
    if (status == SW_OK)
        status = check_room(model, &staging, options.dtype);
    sw_staging_close(&staging);
    return status;
}

sw_status sw_model_prepare_output(sw_model *model, const char *folder, const sw_save_options *options)
{
    SW_TRY(sw_model_check_context(model));
    return sw_agree(model->context, is_writer(model) ? prepare_here(model, folder, options) : SW_OK);
}

int64_t sw_model_output_bytes(const sw_model *model)
{
    return model ? model->output_bytes : 0;
}

/* ---- Saving ---- */

/* The drafts of a save. They are zeroed but on rank 0. */
typedef struct drafts {
    sw_staging files;
    sw_weights_file weights, adapter;
} drafts;

static sw_status begin(sw_model *model, const char *folder, const sw_save_options *theirs, drafts *out)
{
    sw_save_options options;
    SW_TRY(import_options(folder, theirs, &options));
    SW_TRY(sw_make_folder(folder));
    SW_TRY(check_no_adapter(folder));
    out->files.folder = folder;
    out->files.was_vacant = strcmp(folder, model->vacant_folder.text) == 0;
    if (out->files.was_vacant) {
        SW_TRY(sw_staging_add_absence(&out->files, SW_WEIGHTS_FILE, NULL));
        SW_TRY(sw_staging_add_absence(&out->files, SW_ADAPTER_FOLDER "/" SW_ADAPTER_FILE, NULL));
    }
    SW_TRY(stage_files(model, &options, &out->files));
    SW_TRY(sw_staging_write(&out->files));
    return sw_weights_begin(&out->weights, model->outline, folder, SW_WEIGHTS_FILE, options.dtype);
}

static sw_status stream(const sw_model *model, const sw_weights_source *source, sw_weights_file *out)
{
    sw_status status = SW_OK;
    for (size_t i = 0; status == SW_OK && i < sw_graph_n_parameters(model->outline); i++) {
        const sw_value *parameter = sw_graph_parameter(model->outline, i);
        const char *name = sw_value_name(parameter);
        sw_lora_update update;
        status = sw_lora_update_read(&update, sw_linear_layer_of(&model->lora.layers, name), source);
        if (status == SW_OK)
            status = sw_weights_append(out, source, name, sw_value_n_elements(parameter), &update);
        sw_lora_update_free(&update);
    }
    return status;
}

/* All bytes are on disk before any file appears, so only renames lie between the first and the last. The date
 * of the weights then tells a later save which files are this one's. */
static sw_status finish(const sw_model *model, drafts *out)
{
    SW_TRY(sw_safetensors_end(&out->weights.writer));
    SW_TRY(model->lora.rank ? sw_safetensors_end(&out->adapter.writer) : SW_OK);
    SW_TRY(sw_staging_publish(&out->files));
    SW_TRY(model->lora.rank ? sw_draft_publish(&out->adapter.writer.draft) : SW_OK);
    futimens(out->weights.writer.draft.descriptor, NULL);
    return sw_draft_publish(&out->weights.writer.draft);
}

sw_status sw_model_write(sw_model *model, const sw_weights_source *source, const char *folder,
                         const sw_save_options *options)
{
    bool writes = is_writer(model);
    drafts out = {0};
    sw_status status = sw_agree(model->context, writes ? begin(model, folder, options, &out) : SW_OK);
    if (status == SW_OK)
        status = stream(model, source, &out.weights);
    if (status == SW_OK && model->lora.rank)
        status = sw_model_write_adapter(model, source, folder, &out.adapter);
    if (status == SW_OK)
        status = sw_agree(model->context, writes ? finish(model, &out) : SW_OK);
    if (status == SW_OK && out.files.was_vacant)
        *model->vacant_folder.text = '\0';
    if (*out.files.displaced.text)
        model->displaced = out.files.displaced;
    sw_weights_close(&out.weights);
    sw_weights_close(&out.adapter);
    sw_staging_close(&out.files);
    return status;
}

sw_status sw_model_save(sw_model *model, sw_trainer *trainer, const char *folder,
                        const sw_save_options *options)
{
    SW_WITH_TURN;
    SW_TRY(sw_model_check_trainer(model, trainer));
    SW_TRY(sw_agree(model->context, sw_lora_check_graph(&model->lora, sw_trainer_graph(trainer))));
    const sw_weights_source source = sw_weights_of(trainer);
    sw_budget_suspend(true);
    sw_status status = sw_model_write(model, &source, folder, options);
    sw_budget_suspend(false);
    return status;
}

const char *sw_model_displaced_folder(const sw_model *model)
{
    return model && *model->displaced.text ? model->displaced.text : NULL;
}
