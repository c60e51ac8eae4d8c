#include "formats/text/entry.h"

#include <shardweave/ops.h>

#include "base/error.h"
#include "base/numbers.h"
#include "formats/ranks.h"

enum { RUN = 4096 };

/* ---- Writing ---- */

static sw_status append_sink(sw_draft *to, sw_sink *from)
{
    SW_TRY(sw_sink_flush(from));
    return sw_draft_append_file(to, from->draft.hidden_path);
}

sw_status sw_entry_write(sw_corpus *corpus, const char *const *files, size_t n_files, const char *folder,
                         const char *name, uint64_t key)
{
    SW_TRY(sw_corpus_start(corpus));
    SW_TRY(sw_draft_open(&corpus->stream.draft, folder, name));
    SW_TRY(sw_draft_open(&corpus->examples.draft, folder, name));
    SW_TRY(sw_draft_open(&corpus->ends.draft, folder, name));
    SW_TRY(sw_corpus_add_files(corpus, files, n_files));

    const sw_entry_trailer trailer = {
        .key = key,
        .id_bytes = corpus->id_bytes,
        .n_tokens = corpus->stream.bytes / corpus->id_bytes,
        .n_example_ids = corpus->examples.bytes / (int64_t)sizeof(int32_t),
        .n_examples = corpus->ends.bytes / (int64_t)sizeof(int64_t),
        .n_example_targets = corpus->n_example_targets,
    };
    sw_draft *entry = &corpus->stream.draft;
    SW_TRY(sw_sink_flush(&corpus->stream));
    SW_TRY(append_sink(entry, &corpus->examples));
    SW_TRY(append_sink(entry, &corpus->ends));
    SW_TRY(sw_draft_write(entry, &trailer, sizeof trailer));
    return sw_draft_publish(entry);
}

/* ---- Reading ---- */

static sw_status fail_damaged(const sw_entry *entry)
{
    return sw_fail(SW_ERR_FORMAT, "'%s', which holds tokenized text, is damaged; delete it",
                   entry->file.path);
}

/* Where an example's id, or its end, is stored. */
static int64_t id_offset(const sw_entry_trailer *counts, int64_t id)
{
    return counts->n_tokens * counts->id_bytes + id * (int64_t)sizeof(int32_t);
}

static int64_t end_offset(const sw_entry_trailer *counts, int64_t example)
{
    return id_offset(counts, counts->n_example_ids) + example * (int64_t)sizeof(int64_t);
}

static sw_status read_trailer(sw_entry *entry, uint64_t key)
{
    sw_entry_trailer *counts = &entry->counts;
    int64_t body_bytes = entry->file.bytes - (int64_t)sizeof *counts;
    if (body_bytes < 0)
        return fail_damaged(entry);
    SW_TRY(sw_file_read(&entry->file, body_bytes, sizeof *counts, counts));
    const int64_t sizes[] = {counts->n_tokens, counts->n_example_ids, counts->n_examples,
                             counts->n_example_targets};
    bool sound = counts->key == key && (counts->id_bytes == 2 || counts->id_bytes == 4);
    for (size_t i = 0; i < SW_COUNT(sizes); i++)
        sound &= sizes[i] >= 0 && sizes[i] <= body_bytes;
    return sound && end_offset(counts, counts->n_examples) == body_bytes ? SW_OK : fail_damaged(entry);
}

sw_status sw_entry_open(sw_entry *entry, const char *path, uint64_t key)
{
    SW_TRY(sw_file_open(&entry->file, path));
    sw_status status = read_trailer(entry, key);
    if (status != SW_OK)
        sw_file_close(&entry->file);
    return status;
}

static sw_status read_ids(const sw_entry *entry, int64_t first, int64_t count, int32_t *ids)
{
    return sw_file_read(&entry->file, id_offset(&entry->counts, first), count * (int64_t)sizeof *ids, ids);
}

/* The `count` + 1 bounds of the examples from `first`. */
static sw_status read_bounds(const sw_entry *entry, int64_t first, int64_t count, int64_t *bounds)
{
    int64_t implied = first == 0;
    bounds[0] = 0;
    SW_TRY(sw_file_read(&entry->file, end_offset(&entry->counts, first - 1 + implied),
                        (count + 1 - implied) * (int64_t)sizeof *bounds, bounds + implied));
    for (int64_t i = 0; i < count; i++)
        if (bounds[i] < 0 || bounds[i] >= bounds[i + 1] || bounds[i + 1] > entry->counts.n_example_ids)
            return fail_damaged(entry);
    return SW_OK;
}

static sw_status subtract_targets(const sw_entry *entry, sw_range cut, int64_t *n_targets)
{
    int32_t ids[RUN];
    for (int64_t first = cut.begin; first < cut.end; first += RUN) {
        int64_t count = sw_min(RUN, cut.end - first);
        SW_TRY(read_ids(entry, first, count, ids));
        for (int64_t i = 0; i < count; i++)
            *n_targets -= ids[i] >= 0;
    }
    return SW_OK;
}

sw_status sw_entry_count(const sw_entry *entry, int64_t seq_len, int64_t *n_targets, int64_t *n_truncated)
{
    int64_t bounds[RUN + 1];
    *n_targets = entry->counts.n_example_targets;
    *n_truncated = 0;
    for (int64_t first = 0; first < entry->counts.n_examples; first += RUN) {
        int64_t count = sw_min(RUN, entry->counts.n_examples - first);
        SW_TRY(read_bounds(entry, first, count, bounds));
        for (int64_t i = 0; i < count; i++) {
            sw_range cut = {bounds[i] + seq_len + 1, bounds[i + 1]};
            *n_truncated += sw_length(cut) > 0;
            SW_TRY(subtract_targets(entry, cut, n_targets));
        }
    }
    return SW_OK;
}

sw_status sw_entry_digest_examples(const sw_entry *entry, int64_t most_bytes, uint64_t *digest)
{
    char run[32 * SW_KIB];
    sw_range all = {id_offset(&entry->counts, 0), end_offset(&entry->counts, entry->counts.n_examples)};
    int64_t stride = sw_ceil_div(sw_length(all), most_bytes) * (int64_t)sizeof run;
    for (int64_t at = all.begin; at < all.end; at += stride) {
        int64_t bytes = sw_min(all.end - at, sizeof run);
        SW_TRY(sw_file_read(&entry->file, at, bytes, run));
        *digest = sw_digest(*digest, run, (size_t)bytes);
    }
    return SW_OK;
}

sw_status sw_entry_read_example(const sw_entry *entry, int64_t example, int64_t seq_len, int64_t vocabulary,
                                int32_t *ids, int32_t *targets)
{
    int64_t bounds[2];
    SW_TRY(read_bounds(entry, example, 1, bounds));
    int64_t length = sw_min(seq_len, bounds[1] - bounds[0] - 1);
    SW_TRY(read_ids(entry, bounds[0], length, ids));
    SW_TRY(read_ids(entry, bounds[0] + 1, length, targets));
    for (int64_t t = 0; t < seq_len; t++) {
        int32_t marked = t < length ? ids[t] : 0;
        ids[t] = marked < 0 ? ~marked : marked;
        targets[t] = t < length && targets[t] >= 0 ? targets[t] : SW_IGNORE;
        if (ids[t] >= vocabulary || targets[t] >= vocabulary)
            return fail_damaged(entry);
    }
    return SW_OK;
}
