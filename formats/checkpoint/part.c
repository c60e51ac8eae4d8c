#include "formats/checkpoint/part.h"

#include "base/error.h"
#include "base/shape.h"
#include "base/text.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

/* ---- Names: PARAMETER/CONTENT/FIRST, and /BEGIN:END:PERIOD after it for a stripe that is not the whole ----
 */

static bool is_whole(sw_stripe stripe)
{
    return sw_length(stripe.kept) == stripe.period;
}

char *sw_excerpt_name(const sw_excerpt *excerpt)
{
    char stripe[64] = "", *name;
    if (!is_whole(excerpt->stripe))
        snprintf(stripe, sizeof stripe, "/%" PRId64 ":%" PRId64 ":%" PRId64, excerpt->stripe.kept.begin,
                 excerpt->stripe.kept.end, excerpt->stripe.period);
    int length = asprintf(&name, "%s/%s/%" PRId64 "%s", excerpt->parameter, excerpt->content,
                          excerpt->elements.begin, stripe);
    return length < 0 ? NULL : name;
}

/* Parameters' own names may have slashes and colons, so names are taken apart from the end. */
static char *cut_last(char *text, char separator)
{
    char *last = strrchr(text, separator);
    if (!last)
        return text + strlen(text);
    *last = '\0';
    return last + 1;
}

static bool parse_name(char *name, sw_excerpt *excerpt)
{
    char *last = cut_last(name, '/');
    sw_stripe *stripe = &excerpt->stripe;
    if (strchr(last, ':')) {
        if (!sw_parse_count(cut_last(last, ':'), &stripe->period) ||
            !sw_parse_count(cut_last(last, ':'), &stripe->kept.end) ||
            !sw_parse_count(last, &stripe->kept.begin) || sw_length(stripe->kept) < 1 ||
            stripe->kept.end > stripe->period)
            return false;
        last = cut_last(name, '/');
    }
    excerpt->content = cut_last(name, '/');
    excerpt->parameter = name;
    return sw_parse_count(last, &excerpt->elements.begin);
}

/* ---- Writing ---- */

sw_part_name sw_part_name_of(int rank)
{
    sw_part_name name;
    snprintf(name.text, sizeof name.text, "part-%05d.safetensors", rank);
    return name;
}

sw_status sw_part_finish(sw_draft *file, sw_status status)
{
    if (status == SW_OK)
        status = sw_draft_publish(file);
    if (status == SW_OK)
        sw_draft_uncache(file);
    sw_draft_close(file);
    return status;
}

/* ---- Opening ---- */

static sw_status path_of(sw_path *path, const sw_manifest *manifest, const char *folder, size_t index)
{
    return sw_path_join(path, folder, sw_listed_file_of(json_array_get(manifest->parts, index)).name);
}

sw_status sw_part_reader_open(sw_part_reader *reader, const sw_manifest *manifest, const char *folder,
                              size_t index)
{
    if (reader->file.path && reader->index == index)
        return SW_OK;
    sw_file_close(&reader->file);
    reader->index = index;
    sw_path path;
    SW_TRY(path_of(&path, manifest, folder, index));
    return sw_file_open(&reader->file, path.text);
}

static bool take_excerpt(const sw_manifest *manifest, const sw_stored_tensor *tensor, sw_excerpt *excerpt)
{
    *excerpt = (sw_excerpt){.offset = tensor->offset};
    sw_shape shape;
    if (strcmp(tensor->type->name, "F32") != 0 || !parse_name(tensor->name, excerpt) ||
        !sw_manifest_has(manifest, excerpt->parameter, excerpt->content, &shape))
        return false;
    int64_t size = sw_shape_size(shape);
    if (is_whole(excerpt->stripe))
        excerpt->stripe = sw_whole_stripe(size);
    return tensor->n_elements > 0 && size % excerpt->stripe.period == 0 &&
           sw_checked_add(excerpt->elements.begin, tensor->n_elements, &excerpt->elements.end) &&
           excerpt->elements.end <= sw_stripe_count(excerpt->stripe, size);
}

static int by_content(const void *a, const void *b)
{
    const sw_excerpt *x = a, *y = b;
    int order = strcmp(x->parameter, y->parameter);
    return order ? order : strcmp(x->content, y->content);
}

sw_status sw_part_open(sw_part_file *part, const sw_manifest *manifest, const char *folder, size_t index)
{
    *part = (sw_part_file){0};
    sw_path path;
    SW_TRY(path_of(&path, manifest, folder, index));
    SW_TRY(sw_safetensors_add_file(&part->set, path.text));
    SW_EACH (tensor, part->set.tensors) {
        sw_excerpt excerpt;
        if (!take_excerpt(manifest, tensor, &excerpt))
            return sw_fail(SW_ERR_FORMAT, "'%s' has a tensor of '%.200s' that the manifest has no place for",
                           path.text, tensor->name);
        if (!SW_PUSH(part->excerpts, excerpt))
            return sw_fail_memory("a checkpoint's contents");
    }
    if (part->excerpts.n)
        qsort(part->excerpts.at, part->excerpts.n, sizeof *part->excerpts.at, by_content);
    return SW_OK;
}

void sw_part_close(sw_part_file *part)
{
    sw_safetensors_close(&part->set);
    free(part->excerpts.at);
    *part = (sw_part_file){0};
}

sw_range sw_part_find(const sw_part_file *part, const char *parameter, const char *content)
{
    const sw_excerpt key = {parameter, .content = content}, *all = part->excerpts.at;
    const sw_excerpt *one = all ? bsearch(&key, all, part->excerpts.n, sizeof key, by_content) : NULL;
    if (!one)
        return (sw_range){0};
    sw_range found = {one - all, one - all + 1};
    while (found.begin > 0 && by_content(&key, &all[found.begin - 1]) == 0)
        found.begin--;
    while (found.end < (int64_t)part->excerpts.n && by_content(&key, &all[found.end]) == 0)
        found.end++;
    return found;
}
