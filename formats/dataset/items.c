/* A dataset's examples and documents in the order of its files. */
#include "formats/dataset/dataset.h"

#include "base/error.h"

#include <inttypes.h>

typedef struct walk {
    const sw_dataset *dataset;
    sw_dataset_visitor *visit;
    void *user;
    int64_t n_left; /* items that may still be visited */
    size_t example; /* the next among those that are kept */
    int64_t n_ids;  /* of the examples in the entries that have been passed */
} walk;

static sw_status visit_item(walk *w, sw_dataset_item item)
{
    item.size = sizeof item;
    w->n_left--;
    return w->visit(w->user, &item);
}

static sw_status visit_stream(walk *w, sw_item_kind kind, sw_range tokens)
{
    int64_t n_ids = sw_length(tokens);
    if (w->n_left == 0 || n_ids == 0)
        return SW_OK;
    return visit_item(w, (sw_dataset_item){.kind = kind,
                                           .n_ids = n_ids,
                                           .n_targets = n_ids - (tokens.begin == 0),
                                           .place = tokens.begin});
}

/* Visits the examples that lie among the current entry's first `n_ids` ids. */
static sw_status visit_examples(walk *w, int64_t n_ids)
{
    const sw_examples *examples = &w->dataset->examples;
    for (; w->n_left > 0 && w->example < examples->kept.n; w->example++) {
        const sw_example *example = &examples->kept.at[w->example];
        if (example->first - w->n_ids >= n_ids)
            break;
        SW_TRY(visit_item(w, (sw_dataset_item){.kind = SW_ITEM_EXAMPLE,
                                               .n_ids = (int64_t)example->length + 1,
                                               .n_targets = example->n_targets,
                                               .place = example->first}));
    }
    return SW_OK;
}

static sw_status visit_entry(walk *w, const sw_entry *entry, sw_range tokens)
{
    int64_t origin = tokens.end - entry->counts.n_tokens; /* the stream may have left out its first token */
    enum { RUN = 1024 };
    sw_document_place places[RUN];
    for (int64_t i = 0, n = entry->counts.n_documents; i < n && w->n_left > 0; i++) {
        if (i % RUN == 0)
            SW_TRY(sw_entry_read(entry, SW_SECTION_DOCUMENTS, i, sw_min(RUN, n - i), places));
        const sw_document_place place = places[i % RUN];
        if (place.end < tokens.begin - origin || place.end > entry->counts.n_tokens)
            return sw_entry_fail_damaged(entry);
        SW_TRY(visit_examples(w, place.n_example_ids_before));
        SW_TRY(visit_stream(w, SW_ITEM_DOCUMENT, (sw_range){tokens.begin, origin + place.end}));
        tokens.begin = origin + place.end;
    }
    SW_TRY(visit_examples(w, entry->counts.n_example_ids));
    w->n_ids += entry->counts.n_example_ids;
    return SW_OK;
}

static sw_status visit_token_file(walk *w, sw_range tokens)
{
    int64_t run = w->dataset->seq_len;
    for (int64_t first = tokens.begin; first < tokens.end && w->n_left > 0; first += run)
        SW_TRY(visit_stream(w, SW_ITEM_TOKENS, (sw_range){first, sw_min(first + run, tokens.end)}));
    return SW_OK;
}

sw_status sw_dataset_visit(const sw_dataset *dataset, int64_t limit, sw_dataset_visitor *visit, void *user)
{
    if (!dataset || !visit)
        return sw_fail(SW_ERR_ARGUMENT, "sw_dataset_visit: dataset or visit is NULL");
    walk w = {dataset, visit, user, .n_left = limit > 0 ? limit : INT64_MAX};
    const sw_entry *entry = dataset->examples.entries.at;
    SW_EACH (part, dataset->parts)
        SW_TRY(part->is_text ? visit_entry(&w, entry++, part->tokens) : visit_token_file(&w, part->tokens));
    return SW_OK;
}

sw_status sw_dataset_read_item(const sw_dataset *dataset, const sw_dataset_item *item, int64_t first,
                               int64_t count, int32_t *ids, bool *is_target)
{
    if (!dataset || !item || !ids || !is_target)
        return sw_fail(SW_ERR_ARGUMENT, "sw_dataset_read_item: dataset, item, ids or is_target is NULL");
    bool is_example = item->kind == SW_ITEM_EXAMPLE;
    int64_t n_places = is_example ? dataset->examples.n_ids : dataset->stream.n_tokens;
    if (item->place < 0 || item->n_ids > n_places - item->place)
        return sw_fail(SW_ERR_ARGUMENT, "sw_dataset_read_item: the item is not one of this dataset's");
    if (first < 0 || count < 1 || first > item->n_ids || count > item->n_ids - first)
        return sw_fail(SW_ERR_ARGUMENT,
                       "sw_dataset_read_item: the item has %" PRId64 " ids, not %" PRId64 " from %" PRId64,
                       item->n_ids, count, first);

    int64_t place = item->place + first;
    SW_TRY(is_example ? sw_examples_read_marked(&dataset->examples, place, count, ids)
                      : sw_token_stream_read(&dataset->stream, place, count, ids));
    for (int64_t i = 0; i < count; i++) {
        bool has_context = (is_example ? first : place) + i > 0;
        is_target[i] = has_context && ids[i] >= 0;
        ids[i] = ids[i] < 0 ? ~ids[i] : ids[i];
    }
    return SW_OK;
}
