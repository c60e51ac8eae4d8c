/* What an open checkpoint holds, and reading its values without a trainer. */
#include "base/guest.h"
#include "base/shape.h"
#include "formats/checkpoint/checkpoint.h"

#include <inttypes.h>
#include <stdlib.h>

sw_status sw_checkpoint_describe(const sw_checkpoint *checkpoint, sw_checkpoint_info *info)
{
    if (!checkpoint)
        return sw_fail(SW_ERR_ARGUMENT, "sw_checkpoint_describe: the checkpoint is NULL");
    const sw_manifest *manifest = &checkpoint->manifest;
    sw_checkpoint_info ours = {
        .path = checkpoint->path.text,
        .warning = *checkpoint->warning ? checkpoint->warning : NULL,
        .version = manifest->version,
        .time = manifest->time,
        .step = manifest->step,
        .bytes = checkpoint->caller_bytes,
        .n_ranks = manifest->n_ranks,
        .layout = manifest->layout,
        .choice = manifest->choice,
        .optimizer = sw_json_text(json_object_get(json_array_get(manifest->optimizers, 0), "name")).at,
        .facts = checkpoint->facts.at,
        .n_facts = checkpoint->facts.n,
        .caller_data = checkpoint->caller_data ? checkpoint->caller_data : "",
        .caller_bytes = (size_t)checkpoint->caller_bytes,
        .seed = strtoull(sw_json_text(json_object_get(manifest->training, "seed")).at, NULL, 10),
        .clip_norm = json_number_value(json_object_get(manifest->training, "clip_norm")),
        .clip_value = json_number_value(json_object_get(manifest->training, "clip_value")),
        .n_not_finite = manifest->n_not_finite};
    for (size_t i = 0; i < json_array_size(manifest->parts); i++)
        ours.bytes += sw_manifest_part(manifest, i).bytes;
    const char *name;
    json_t *entry;
    sw_shape shape;
    json_object_foreach (manifest->parameters, name, entry)
        if (sw_manifest_has(manifest, name, "weight", &shape))
            ours.n_parameters += sw_shape_size(shape);
    return sw_struct_export(info, &ours, sizeof ours, "sw_checkpoint_info");
}

bool sw_checkpoint_has(const sw_checkpoint *checkpoint, const char *parameter, const char *content,
                       sw_shape *shape)
{
    return checkpoint && parameter && content &&
           sw_manifest_has(&checkpoint->manifest, parameter, content, shape ? shape : &(sw_shape){0});
}

const char *sw_checkpoint_fact(const sw_checkpoint *checkpoint, const char *name)
{
    return checkpoint && name ? json_string_value(json_object_get(checkpoint->manifest.facts, name)) : NULL;
}

const char *sw_checkpoint_optimizer(const sw_checkpoint *checkpoint, const char *parameter)
{
    if (!checkpoint || !parameter)
        return NULL;
    return json_string_value(json_array_get(checkpoint->optimizer_texts,
                                            sw_manifest_optimizer_of(&checkpoint->manifest, parameter)));
}

sw_status sw_checkpoint_fail_cover(const sw_checkpoint *checkpoint)
{
    return sw_fail(SW_ERR_FORMAT, "'%s' is malformed: its parts do not hold each element once",
                   checkpoint->path.text);
}

sw_status sw_checkpoint_check_blocks(const sw_checkpoint *checkpoint, sw_range own)
{
    const sw_manifest *manifest = &checkpoint->manifest;
    for (size_t i = 0; i < json_array_size(manifest->parts); i++) {
        int64_t n = sw_manifest_n_blocks(manifest, i);
        sw_range blocks = sw_overlap(own, (sw_range){0, n});
        if (sw_length(blocks) > 0)
            SW_TRY(
                sw_listed_file_check(manifest, checkpoint->path.text, sw_manifest_part(manifest, i), blocks));
        own = (sw_range){own.begin - n, own.end - n};
    }
    return SW_OK;
}

void sw_checkpoint_close_parts(sw_checkpoint *checkpoint)
{
    for (size_t i = 0; checkpoint->parts && i < json_array_size(checkpoint->manifest.parts); i++)
        sw_part_close(&checkpoint->parts[i]);
    free(checkpoint->parts);
    checkpoint->parts = NULL;
}

/* The files are parked, since there may be more parts than a process has descriptors. */
static sw_status open_parts(sw_checkpoint *checkpoint)
{
    if (!checkpoint->is_visible && sw_checkpoint_check_blocks(checkpoint, (sw_range){0, INT64_MAX}) != SW_OK)
        return sw_fail(
            SW_ERR_IO,
            "this rank neither sees rank 0's checkpoint nor has a whole copy, so read it on rank 0: %s",
            sw_last_error());
    size_t n_parts = json_array_size(checkpoint->manifest.parts);
    checkpoint->parts = calloc(n_parts, sizeof *checkpoint->parts);
    if (!checkpoint->parts)
        return sw_fail_memory("a checkpoint's parts");
    for (size_t i = 0; i < n_parts; i++) {
        sw_status status =
            sw_part_open(&checkpoint->parts[i], &checkpoint->manifest, checkpoint->path.text, i);
        if (status != SW_OK) {
            sw_checkpoint_close_parts(checkpoint);
            return status;
        }
        sw_file_park(checkpoint->parts[i].set.files.at);
    }
    return SW_OK;
}

sw_status sw_checkpoint_read(sw_checkpoint *checkpoint, const char *parameter, const char *content,
                             int64_t first, int64_t count, float *out)
{
    SW_AS_GUEST;
    sw_shape shape;
    if (!checkpoint || !parameter || !content || (!out && count > 0))
        return sw_fail(SW_ERR_ARGUMENT, "sw_checkpoint_read: an argument is NULL");
    if (!sw_manifest_has(&checkpoint->manifest, parameter, content, &shape))
        return sw_fail(SW_ERR_ARGUMENT, "'%s' holds no %s of '%s'", checkpoint->path.text, content,
                       parameter);
    int64_t size = sw_shape_size(shape);
    if (first < 0 || count < 0 || first > size || count > size - first)
        return sw_fail(SW_ERR_ARGUMENT,
                       "the %s of '%s' has %" PRId64 " elements, so not %" PRId64 " from element %" PRId64
                       " on",
                       content, parameter, size, count, first);
    if (!checkpoint->parts)
        SW_TRY(open_parts(checkpoint));
    sw_range wanted = {first, first + count};
    sw_cover expected = {0}, found = {0};
    sw_cover_add(&expected, parameter, content, wanted);
    for (size_t i = 0; i < json_array_size(checkpoint->manifest.parts); i++) {
        const sw_part_file *part = &checkpoint->parts[i];
        sw_range excerpts = sw_part_find(part, parameter, content);
        for (int64_t e = excerpts.begin; e < excerpts.end; e++) {
            sw_intersection intersection =
                sw_intersection_for(sw_intersection_of(&part->excerpts.at[e]), sw_whole_stripe(size), wanted);
            if (sw_length(intersection.wanted) > 0)
                SW_TRY(sw_intersection_read(part->set.files.at, intersection,
                                            out + (intersection.wanted.begin - first)));
            sw_intersection_cover(intersection, parameter, content, &found);
        }
    }
    return sw_cover_equals(found, expected) ? SW_OK : sw_checkpoint_fail_cover(checkpoint);
}
