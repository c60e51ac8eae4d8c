/* Each rank reads its own shards. Rank 0 writes, and the weights pass through it a MiB at a time. */
#include "models/weights.h"

#include "base/error.h"
#include "base/numbers.h"
#include "base/shape.h"
#include "base/turn.h"
#include "formats/mirror/contents.h"
#include "formats/mirror/mirror.h"
#include "formats/ranks.h"

#include <stdio.h>
#include <stdlib.h>

enum { RUN_ELEMENTS = 1 << 18 };

/* ---- Loading ---- */

sw_status sw_weights_sample(const sw_safetensors *set, const sw_stored_tensor *tensor, uint64_t *digest)
{
    float sample[256];
    int64_t count = sw_min(tensor->n_elements, SW_COUNT(sample));
    SW_TRY(sw_safetensors_read(set, tensor, (tensor->n_elements - count) / 2, count, sample));
    *digest = sw_digest(*digest, sample, (size_t)count * sizeof *sample);
    return SW_OK;
}

static sw_status match_parameter(const sw_safetensors *set, const sw_value *parameter, bool may_lack,
                                 uint64_t *digest)
{
    const char *path = set->files.at[0].path, *name = sw_value_name(parameter);
    const sw_stored_tensor *tensor = sw_safetensors_find(set, name);
    *digest = sw_digest(*digest, &(bool){tensor != NULL}, sizeof(bool));
    if (!tensor)
        return may_lack ? SW_OK
                        : sw_fail(SW_ERR_FORMAT,
                                  "'%s' has no tensor for the parameter '%s'; set allow_missing to keep its "
                                  "present values",
                                  path, name);
    if (!sw_shape_equal(tensor->shape, sw_value_shape(parameter)))
        return sw_fail(SW_ERR_SHAPE, "'%s': tensor '%s' has shape %s, but the parameter has %s", path, name,
                       sw_shape_show(tensor->shape).text, sw_shape_show(sw_value_shape(parameter)).text);
    return sw_weights_sample(set, tensor, digest);
}

static sw_status open_for(const sw_graph *graph, const char *path, const sw_load_options *theirs,
                          sw_safetensors *set, uint64_t *digest)
{
    sw_load_options options;
    SW_TRY(sw_struct_import(&options, sizeof options, theirs, "sw_load_options"));
    SW_TRY(sw_safetensors_add_file(set, path));
    for (size_t i = 0; i < sw_graph_n_parameters(graph); i++)
        SW_TRY(match_parameter(set, sw_graph_parameter(graph, i), options.allow_missing, digest));
    SW_EACH (tensor, set->tensors)
        if (!options.allow_extra && !sw_graph_find_parameter(graph, tensor->name))
            return sw_fail(
                SW_ERR_FORMAT,
                "'%s': the graph has no parameter for tensor '%.200s'; set allow_extra to pass over it", path,
                tensor->name);
    return SW_OK;
}

static sw_status read_shard(void *set, const sw_value *parameter, int64_t first, int64_t count, float *out)
{
    return sw_safetensors_read(set, sw_safetensors_find(set, sw_value_name(parameter)), first, count, out);
}

sw_status sw_trainer_load(sw_trainer *trainer, const char *path, const sw_load_options *options)
{
    SW_WITH_TURN;
    if (!trainer)
        return sw_fail(SW_ERR_ARGUMENT, "sw_trainer_load: the trainer is NULL");
    sw_context *context = sw_trainer_context(trainer);
    const sw_graph *graph = sw_trainer_graph(trainer);
    sw_safetensors set = {0};
    uint64_t digest = 0;
    if (!path)
        return sw_agree(context, sw_fail(SW_ERR_ARGUMENT, "sw_trainer_load: the path is NULL"));
    sw_mirror mirror = {0};
    sw_path found;
    sw_status status = sw_mirror_open_file(context, path, (sw_mirror_options){0}, &mirror, &found);
    if (status == SW_OK)
        status = sw_agree(context, open_for(graph, found.text, options, &set, &digest));
    if (status == SW_OK) {
        char what[SW_MESSAGE_BYTES];
        snprintf(what, sizeof what, "the weights in its file '%s'", path);
        status = sw_ranks_compare(context, digest, what);
        if (status == SW_OK)
            status = sw_contents_compare(context, &(const char *){found.text}, 1, what);
    }
    for (size_t i = 0; status == SW_OK && i < sw_graph_n_parameters(graph); i++)
        if (sw_safetensors_find(&set, sw_value_name(sw_graph_parameter(graph, i))))
            status = sw_trainer_fill(trainer, sw_graph_parameter(graph, i), read_shard, &set);
    sw_safetensors_close(&set);
    sw_mirror_close(&mirror);
    return status;
}

/* ---- Saving ---- */

static sw_status read_shards(void *trainer, const char *parameter, int64_t first, int64_t count, float *out)
{
    return sw_trainer_read(trainer, sw_graph_find_parameter(sw_trainer_graph(trainer), parameter), first,
                           count, out);
}

sw_weights_source sw_weights_of(sw_trainer *trainer)
{
    return (sw_weights_source){sw_trainer_context(trainer), read_shards, trainer};
}

sw_status sw_weights_begin_with(sw_weights_file *file, const sw_tensor_entry *tensors, size_t n_tensors,
                                const char *folder, const char *name, sw_dtype dtype)
{
    file->run = malloc(RUN_ELEMENTS * sizeof *file->run);
    return file->run ? sw_safetensors_begin(&file->writer, folder, name, tensors, n_tensors, dtype)
                     : sw_fail_memory("saving the weights");
}

sw_status sw_weights_begin(sw_weights_file *file, const sw_graph *graph, const char *folder, const char *name,
                           sw_dtype dtype)
{
    size_t n_tensors = sw_graph_n_parameters(graph);
    sw_tensor_entry *tensors = calloc(n_tensors + 1, sizeof *tensors);
    if (!tensors)
        return sw_fail_memory("saving the weights");
    for (size_t i = 0; i < n_tensors; i++) {
        const sw_value *parameter = sw_graph_parameter(graph, i);
        tensors[i] = (sw_tensor_entry){sw_value_name(parameter), sw_value_shape(parameter)};
    }
    sw_status status = sw_weights_begin_with(file, tensors, n_tensors, folder, name, dtype);
    free(tensors);
    return status;
}

sw_status sw_weights_append(sw_weights_file *file, const sw_weights_source *source, const char *parameter,
                            int64_t n_elements, const sw_lora_update *update)
{
    for (int64_t first = 0; first < n_elements; first += RUN_ELEMENTS) {
        int64_t count = sw_min(RUN_ELEMENTS, n_elements - first);
        SW_TRY(source->read(source->user, parameter, first, count, file->run));
        if (file->run && update && update->rank)
            sw_lora_update_apply(update, first, count, file->run);
        sw_status written = file->run ? sw_safetensors_append(&file->writer, file->run, count) : SW_OK;
        SW_TRY(sw_agree(source->context, written));
    }
    return SW_OK;
}

void sw_weights_close(sw_weights_file *file)
{
    sw_draft_close(&file->writer.draft);
    free(file->run);
    file->run = NULL;
}

static sw_status begin_at(sw_weights_file *file, const sw_graph *graph, const char *path, sw_dtype dtype)
{
    if (sw_graph_find_parameter(graph, "__metadata__"))
        return sw_fail(SW_ERR_ARGUMENT,
                       "safetensors reserves the name '__metadata__'; rename that parameter");
    sw_path folder;
    const char *name;
    SW_TRY(sw_path_split(path ? path : "", &folder, &name));
    return sw_weights_begin(file, graph, folder.text, name, dtype);
}

static sw_status publish(sw_weights_file *file)
{
    SW_TRY(sw_safetensors_end(&file->writer));
    return sw_draft_publish(&file->writer.draft);
}

sw_status sw_trainer_save(sw_trainer *trainer, const char *path, sw_dtype dtype)
{
    SW_WITH_TURN;
    if (!trainer)
        return sw_fail(SW_ERR_ARGUMENT, "sw_trainer_save: the trainer is NULL");
    sw_context *context = sw_trainer_context(trainer);
    const sw_graph *graph = sw_trainer_graph(trainer);
    bool writes = sw_context_rank(context) == 0;
    sw_weights_file file = {0};
    const sw_weights_source source = sw_weights_of(trainer);
    sw_status status = sw_agree(context, writes ? begin_at(&file, graph, path, dtype) : SW_OK);
    for (size_t i = 0; status == SW_OK && i < sw_graph_n_parameters(graph); i++) {
        const sw_value *parameter = sw_graph_parameter(graph, i);
        status =
            sw_weights_append(&file, &source, sw_value_name(parameter), sw_value_n_elements(parameter), NULL);
    }
    if (status == SW_OK)
        status = sw_agree(context, writes ? publish(&file) : SW_OK);
    sw_weights_close(&file);
    return status;
}
