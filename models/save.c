/* Writing a Hugging Face folder. Rank 0 writes. */
#include "models/model.h"

#include "base/numbers.h"
#include "models/weights.h"

#include <stdlib.h>
#include <sys/resource.h>
#include <sys/statvfs.h>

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

static sw_status check_room(const sw_model *model, const char *folder, sw_dtype dtype)
{
    double needed = (double)model->info.n_parameters * (double)sw_dtype_bytes(dtype);
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && (double)limit.rlim_cur < needed)
        return sw_fail(SW_ERR_IO,
                       "the weights for '%s' take %.0f bytes, but 'ulimit -f' allows %.0f; raise it", folder,
                       needed, (double)limit.rlim_cur);

    double companion_bytes = 0;
    SW_TRY(sw_companions_measure(model, &companion_bytes));
    needed += adapter_elements(model) * sizeof(float) + (model->lora.rank ? 2 : 1) * companion_bytes;
    struct statvfs disk;
    if (statvfs(folder, &disk) != 0 || disk.f_blocks == 0) /* some file systems do not say */
        return SW_OK;
    double available = (double)disk.f_bavail * (double)disk.f_frsize;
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
    if (!options.replaces)
        SW_TRY(check_vacant(folder));
    SW_TRY(check_no_adapter(folder));
    SW_TRY(check_writable(folder));
    SW_TRY(sw_companions_prepare(model, &options));
    return check_room(model, folder, options.dtype);
}

sw_status sw_model_prepare_output(sw_model *model, const char *folder, const sw_save_options *options)
{
    SW_TRY(sw_model_check_context(model));
    return sw_agree(model->context, is_writer(model) ? prepare_here(model, folder, options) : SW_OK);
}

/* ---- Saving ---- */

static sw_status begin(sw_model *model, const char *folder, const sw_save_options *theirs,
                       sw_weights_file *out)
{
    sw_save_options options;
    SW_TRY(import_options(folder, theirs, &options));
    SW_TRY(sw_make_folder(folder));
    SW_TRY(check_no_adapter(folder));
    SW_TRY(sw_companions_prepare(model, &options));
    return sw_weights_begin(out, model->outline, folder, SW_WEIGHTS_FILE, options.dtype);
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

/* transformers 5 reads dtype, and earlier releases torch_dtype. */
static sw_status save_config(const sw_model *model, const char *folder, sw_dtype dtype)
{
    const char *type = dtype == SW_BF16 ? "bfloat16" : "float32";
    json_t *config = json_copy(model->config.fields);
    json_t *changes = json_pack("{s:[s], s:s, s:s}", "architectures", model->family->architecture, "dtype",
                                type, "torch_dtype", type);
    sw_status status = json_object_update(config, changes) == 0 ? sw_json_save(config, folder, "config.json")
                                                                : sw_fail_memory("config.json");
    json_decref(changes);
    json_decref(config);
    return status;
}

/* An earlier result's adapter would pass for that of the weights that replace it. */
static sw_status remove_adapter(const char *folder)
{
    SW_TRY(sw_folder_remove(folder, SW_ADAPTER_FOLDER "/" SW_ADAPTER_FILE));
    return sw_folder_remove(folder, SW_ADAPTER_FOLDER "/" SW_ADAPTER_CONFIG_FILE);
}

/* A folder with a config and no weights passes for an untrained model, so the weights are on disk before the
 * config appears, and only a rename lies between the two. */
static sw_status finish(const sw_model *model, const char *folder, sw_weights_file *out)
{
    SW_TRY(sw_safetensors_end(&out->writer));
    SW_TRY(sw_companions_save(model, folder));
    if (!model->lora.rank)
        SW_TRY(remove_adapter(folder));
    SW_TRY(save_config(model, folder, out->writer.dtype));
    return sw_draft_publish(&out->writer.draft);
}

sw_status sw_model_write(sw_model *model, const sw_weights_source *source, const char *folder,
                         const sw_save_options *options)
{
    bool writes = is_writer(model);
    sw_weights_file out = {0};
    sw_status status = sw_agree(model->context, writes ? begin(model, folder, options, &out) : SW_OK);
    if (status == SW_OK)
        status = stream(model, source, &out);
    if (status == SW_OK && model->lora.rank)
        status = sw_model_save_adapter(model, source, folder);
    if (status == SW_OK)
        status = sw_agree(model->context, writes ? finish(model, folder, &out) : SW_OK);
    sw_weights_close(&out);
    return status;
}

sw_status sw_model_save(sw_model *model, sw_trainer *trainer, const char *folder,
                        const sw_save_options *options)
{
    SW_TRY(sw_model_check_trainer(model, trainer));
    SW_TRY(sw_agree(model->context, sw_lora_check_graph(&model->lora, sw_trainer_graph(trainer))));
    const sw_weights_source source = sw_weights_of(trainer);
    return sw_model_write(model, &source, folder, options);
}
