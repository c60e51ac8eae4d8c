/* Writing a Hugging Face folder. Rank 0 writes. */
#include "models/model.h"

#include "base/numbers.h"
#include "models/weights.h"

#include <dirent.h>
#include <fnmatch.h>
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

static sw_status add_companion_bytes(const sw_model *model, double *bytes)
{
    for (size_t i = 0; i < SW_COUNT(sw_companions); i++) {
        sw_path path;
        int64_t file_bytes = 0;
        SW_TRY(sw_path_join(&path, model->folder.text, sw_companions[i]));
        if (sw_path_exists(path.text))
            SW_TRY(sw_file_size(path.text, &file_bytes));
        *bytes += (double)file_bytes;
    }
    return SW_OK;
}

static sw_status check_room(const sw_model *model, const char *folder, sw_dtype dtype)
{
    double needed = (double)model->info.n_parameters * (double)sw_dtype_bytes(dtype);
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && (double)limit.rlim_cur < needed)
        return sw_fail(SW_ERR_IO,
                       "the weights for '%s' take %.0f bytes, but 'ulimit -f' allows %.0f; raise it", folder,
                       needed, (double)limit.rlim_cur);

    needed += (double)model->info.n_adapter_parameters * sizeof(float);
    SW_TRY(add_companion_bytes(model, &needed));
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

static sw_status prepare_here(const sw_model *model, const char *folder, const sw_save_options *theirs)
{
    sw_save_options options;
    SW_TRY(import_options(folder, theirs, &options));
    SW_TRY(sw_make_folder(folder));
    if (!options.replaces)
        SW_TRY(check_vacant(folder));
    SW_TRY(check_writable(folder));
    return check_room(model, folder, options.dtype);
}

sw_status sw_model_prepare_output(sw_model *model, const char *folder, const sw_save_options *options)
{
    SW_TRY(sw_model_check_context(model));
    return sw_agree(model->context, is_writer(model) ? prepare_here(model, folder, options) : SW_OK);
}

/* ---- Saving ---- */

static sw_status begin(const sw_model *model, const char *folder, const sw_save_options *theirs,
                       sw_weights_file *out)
{
    sw_save_options options;
    SW_TRY(import_options(folder, theirs, &options));
    SW_TRY(sw_make_folder(folder));
    return sw_weights_begin(out, model->outline, folder, SW_WEIGHTS_FILE, options.dtype);
}

static sw_status stream(const sw_model *model, const sw_weights_source *source, sw_weights_file *out)
{
    sw_status status = SW_OK;
    for (size_t i = 0; status == SW_OK && i < sw_graph_n_parameters(model->outline); i++) {
        const sw_value *parameter = sw_graph_parameter(model->outline, i);
        sw_lora_update update;
        status = sw_lora_update_read(&update, &model->lora, sw_value_name(parameter), source);
        if (status == SW_OK)
            status = sw_weights_append(out, source, parameter, &update);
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

/* Beside the default one, a tokenizer may have named templates, such as one for tools. */
static sw_status copy_chat_templates(const sw_model *model, const char *folder)
{
    sw_path from, to, file;
    SW_TRY(sw_path_join(&from, model->folder.text, "additional_chat_templates"));
    SW_TRY(sw_path_join(&to, folder, "additional_chat_templates"));
    if (!sw_path_exists(from.text))
        return SW_OK;
    DIR *listing = opendir(from.text);
    if (!listing)
        return sw_fail_errno("list the folder", from.text);
    sw_status status = sw_make_folder(to.text);
    for (const struct dirent *entry; status == SW_OK && (entry = readdir(listing));)
        if (fnmatch("*.jinja", entry->d_name, FNM_PERIOD) == 0 &&
            (status = sw_path_join(&file, from.text, entry->d_name)) == SW_OK)
            status = sw_file_copy(file.text, to.text, entry->d_name);
    closedir(listing);
    return status;
}

/* A folder with a config and no weights passes for an untrained model, so the weights are on disk before the
 * config appears, and only a rename lies between the two. */
static sw_status finish(const sw_model *model, const char *folder, sw_weights_file *out)
{
    SW_TRY(sw_safetensors_end(&out->writer));
    for (size_t i = 0; i < SW_COUNT(sw_companions); i++) {
        sw_path path;
        SW_TRY(sw_path_join(&path, model->folder.text, sw_companions[i]));
        if (sw_path_exists(path.text))
            SW_TRY(sw_file_copy(path.text, folder, sw_companions[i]));
    }
    SW_TRY(copy_chat_templates(model, folder));
    SW_TRY(save_config(model, folder, out->writer.dtype));
    return sw_draft_publish(&out->writer.draft);
}

sw_status sw_model_write(const sw_model *model, const sw_weights_source *source, const char *folder,
                         const sw_save_options *options)
{
    bool writes = is_writer(model);
    sw_weights_file out = {0};
    sw_status status = sw_agree(model->context, writes ? begin(model, folder, options, &out) : SW_OK);
    if (status == SW_OK)
        status = stream(model, source, &out);
    if (status == SW_OK && model->lora.rank)
        status = sw_lora_save(&model->lora, source, folder);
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
