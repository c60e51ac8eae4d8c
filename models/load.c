/* Finding a folder's weights, matching them to the parameters, and loading them. */
#include "models/model.h"

#include "base/numbers.h"
#include "base/turn.h"
#include "formats/ranks.h"
#include "models/weights.h"

#include <dirent.h>
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>

/* ---- Finding the files ---- */

static int looks_like_weights(const struct dirent *entry)
{
    /* Not every *.bin: token files are often kept beside a config. */
    static const char *const patterns[] = {
        "*.safetensors*", "*pytorch_model*", "model.bin", "adapter_model.bin",
        "*.pt",           "*.pth",           "*.ckpt*",   "*.h5",
        "*.msgpack",      "*.gguf",          "*.onnx",    "*.tflite",
    };
    for (size_t i = 0; i < SW_COUNT(patterns); i++)
        if (fnmatch(patterns[i], entry->d_name, FNM_CASEFOLD | FNM_PERIOD) == 0)
            return true;
    return false;
}

/* Trainers also leave their own state beside an adapter, in files such as optimizer.pt. */
static int looks_like_whole_model(const struct dirent *entry)
{
    return looks_like_weights(entry) && strstr(entry->d_name, "model") && !strstr(entry->d_name, "adapter");
}

static sw_status find_first(const char *folder, int (*is_wanted)(const struct dirent *), sw_path *name)
{
    struct dirent **entries;
    int n_entries = scandir(folder, &entries, is_wanted, alphasort);
    if (n_entries < 0)
        return sw_fail_errno("list the folder", folder);
    snprintf(name->text, sizeof name->text, "%s", n_entries > 0 ? entries[0]->d_name : "");
    for (int i = 0; i < n_entries; i++)
        free(entries[i]);
    free(entries);
    return SW_OK;
}

sw_status sw_folder_find_weights(const char *folder, sw_path *name)
{
    return find_first(folder, looks_like_weights, name);
}

static sw_status open_folder(sw_model *model, const char *folder)
{
    sw_path single, index, other = {""};
    SW_TRY(sw_path_join(&single, folder, SW_WEIGHTS_FILE));
    SW_TRY(sw_path_join(&index, folder, SW_INDEX_FILE));
    if (sw_path_exists(single.text))
        return sw_safetensors_add_file(&model->weights, single.text);
    if (sw_path_exists(index.text))
        return sw_safetensors_add_index(&model->weights, folder, SW_INDEX_FILE);

    /* Whoever has weights in a folder does not mean to start from random ones. */
    SW_TRY(find_first(
        folder, sw_folder_holds(folder, SW_ADAPTER_CONFIG_FILE) ? looks_like_whole_model : looks_like_weights,
        &other));
    if (*other.text)
        return sw_fail(SW_ERR_UNSUPPORTED,
                       "'%s' has '%s', but weights are read from " SW_WEIGHTS_FILE " or " SW_INDEX_FILE
                       " only; save the model in that form, as transformers' save_pretrained() does",
                       folder, other.text);
    return SW_OK;
}

/* As in PEFT, an adapter takes the place of any that lies beside its base model's weights. A base that is not
 * found counts as one without weights: the folder then has its own config, which is enough to plan with. */
static sw_status open_files(sw_model *model)
{
    sw_path base;
    SW_TRY(open_folder(model, model->folder.text));
    bool needs_base = model->weights.files.n == 0 && sw_adapter_exists(&model->adapter);
    return needs_base && sw_folder_base(model->folder.text, &base) == SW_OK ? open_folder(model, base.text)
                                                                            : SW_OK;
}

sw_status sw_model_check_base(const sw_model *model)
{
    sw_path base;
    if (model->info.has_weights || !sw_adapter_exists(&model->adapter))
        return SW_OK;
    SW_TRY(sw_folder_base(model->folder.text, &base));
    return sw_fail(SW_ERR_IO, "the adapter '%s' cannot be applied, as its base model '%s' has no weights",
                   model->folder.text, base.text);
}

/* ---- Matching tensors to parameters ---- */

static const char *without_prefix(const sw_family *family, const char *name)
{
    size_t length = strlen(family->prefix);
    return strncmp(name, family->prefix, length) == 0 ? name + length : name;
}

/* A second copy of the embedding, which some writers keep beside it and others keep in its place. */
static const sw_stored_tensor *tied_head(const sw_model *model)
{
    const char *head = model->family->head;
    return sw_model_is_tied(model) || model->adapter.unties ? sw_safetensors_find(&model->weights, head)
                                                            : NULL;
}

static const sw_stored_tensor *stored_as(const sw_model *model, const char *name)
{
    const sw_stored_tensor *tensor = sw_safetensors_find(&model->weights, name);
    if (!tensor)
        tensor = sw_safetensors_find(&model->weights, without_prefix(model->family, name));
    if (!tensor && strcmp(name, model->family->embedding) == 0)
        tensor = tied_head(model);
    if (!tensor && model->adapter.unties && strcmp(name, model->family->head) == 0)
        tensor = stored_as(model, model->family->embedding);
    return tensor;
}

static const sw_stored_tensor *replacement_of(const sw_model *model, const char *name)
{
    return sw_adapter_replacement(&model->adapter, model->family, model->outline, name);
}

static sw_status check_shape(const sw_model *model, const sw_stored_tensor *tensor, sw_shape wanted)
{
    if (sw_shape_equal(tensor->shape, wanted))
        return SW_OK;
    return sw_fail(SW_ERR_SHAPE,
                   "'%s': tensor '%s' has shape %s, but config.json makes it %s; they belong to different "
                   "models",
                   sw_safetensors_path(&model->weights, tensor), tensor->name,
                   sw_shape_show(tensor->shape).text, sw_shape_show(wanted).text);
}

/* Marks each parameter's tensor in `used`, and digests a few values from its middle. */
static sw_status match_parameters(const sw_model *model, bool *used, uint64_t *digest)
{
    for (size_t i = 0; i < sw_graph_n_parameters(model->outline); i++) {
        const sw_value *parameter = sw_graph_parameter(model->outline, i);
        const sw_stored_tensor *tensor = stored_as(model, sw_value_name(parameter));
        if (!tensor)
            return sw_fail(SW_ERR_FORMAT,
                           "tensor '%s' is missing from '%s'%s, but config.json calls for it; they belong to "
                           "different models",
                           sw_value_name(parameter), model->weights.files.at[0].path,
                           model->weights.files.n > 1 ? " and the files beside it" : "");
        if (!replacement_of(model, sw_value_name(parameter)))
            SW_TRY(check_shape(model, tensor, sw_value_shape(parameter)));
        used[tensor - model->weights.tensors.at] = true;
        SW_TRY(sw_weights_sample(&model->weights, tensor, digest));
    }
    return SW_OK;
}

/* The ranks share the comparison. */
static sw_status check_tied_head(const sw_model *model, const sw_stored_tensor *head)
{
    enum { RUN = 4096 };
    const sw_stored_tensor *embedding = stored_as(model, model->family->embedding);
    SW_TRY(check_shape(model, head, embedding->shape));
    sw_range own = sw_part(head->n_elements, sw_ranks_count(model->context), sw_ranks_own(model->context));
    for (int64_t first = own.begin; first < own.end; first += RUN) {
        float a[RUN], b[RUN];
        int64_t count = sw_min(RUN, own.end - first);
        SW_TRY(sw_safetensors_read(&model->weights, head, first, count, a));
        SW_TRY(sw_safetensors_read(&model->weights, embedding, first, count, b));
        if (memcmp(a, b, (size_t)count * sizeof *a) != 0)
            return sw_fail(SW_ERR_FORMAT,
                           "'%s': tensors '%s' and '%s' differ, but config.json ties them; set "
                           "tie_word_embeddings to false there",
                           sw_safetensors_path(&model->weights, head), head->name, embedding->name);
    }
    return SW_OK;
}

static sw_status check_unused(const sw_model *model, const sw_stored_tensor *tensor)
{
    const sw_family *family = model->family;
    if (tied_head(model) && strcmp(tensor->name, family->head) == 0)
        return check_tied_head(model, tensor);
    if (family->is_buffer && family->is_buffer(without_prefix(family, tensor->name)))
        return SW_OK;
    return sw_fail(
        SW_ERR_FORMAT,
        "'%s': tensor '%.200s' is extra: the %s that config.json describes has no place for it; they "
        "belong to different models",
        sw_safetensors_path(&model->weights, tensor), tensor->name, family->architecture);
}

sw_status sw_model_open_weights(sw_model *model, uint64_t *digest)
{
    SW_TRY(open_files(model));
    model->info.has_weights = model->weights.files.n > 0;
    if (!model->info.has_weights)
        return SW_OK;

    bool *used = calloc(model->weights.tensors.n + 1, sizeof *used);
    if (!used)
        return sw_fail_memory("a list of tensors");
    sw_status status = match_parameters(model, used, digest);
    for (size_t i = 0; i < model->weights.tensors.n && status == SW_OK; i++)
        if (!used[i])
            status = check_unused(model, &model->weights.tensors.at[i]);
    free(used);
    return status;
}

/* ---- Loading ---- */

sw_status sw_model_read_stored(sw_model *model, const char *parameter, bool merges, int64_t first,
                               int64_t count, float *out)
{
    const sw_stored_tensor *replacement = replacement_of(model, parameter);
    SW_TRY(replacement
               ? sw_safetensors_read(&model->adapter.tensors, replacement, first, count, out)
               : sw_safetensors_read(&model->weights, stored_as(model, parameter), first, count, out));
    return merges ? sw_adapter_merge(&model->adapter, parameter, first, count, out) : SW_OK;
}

typedef struct loading {
    sw_model *model;
    bool merges; /* the graph has no parameters for the folder's adapter */
} loading;

static sw_status read_shard(void *user, const sw_value *parameter, int64_t first, int64_t count, float *out)
{
    const loading *load = user;
    return sw_model_read_stored(load->model, sw_value_name(parameter), load->merges, first, count, out);
}

static sw_status read_matrix(void *adapter, const sw_value *matrix, int64_t first, int64_t count, float *out)
{
    return sw_adapter_read(adapter, sw_value_name(matrix), first, count, out);
}

sw_status sw_model_load(sw_model *model, sw_trainer *trainer)
{
    SW_WITH_TURN;
    SW_TRY(sw_model_check_trainer(model, trainer));
    SW_TRY(sw_agree(model->context, sw_model_check_base(model)));
    const sw_graph *graph = sw_trainer_graph(trainer);
    const sw_lora *lora = &model->lora;
    bool trains_adapter = sw_adapter_exists(&model->adapter) && lora->rank &&
                          sw_graph_find_parameter(graph, sw_lora_matrix_at(lora, 0).name);
    loading load = {model, !trains_adapter};
    for (size_t i = 0; model->info.has_weights && i < sw_graph_n_parameters(model->outline); i++)
        SW_TRY(sw_trainer_fill(trainer, sw_model_parameter(model, graph, i), read_shard, &load));
    if (trains_adapter)
        SW_TRY(sw_agree(model->context, sw_lora_check_graph(lora, graph)));
    for (size_t i = 0; trains_adapter && i < 2 * lora->layers.n; i++)
        SW_TRY(sw_trainer_fill(trainer, sw_graph_find_parameter(graph, sw_lora_matrix_at(lora, i).name),
                               read_matrix, &model->adapter));
    return SW_OK;
}
