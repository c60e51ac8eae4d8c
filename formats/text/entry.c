#include "formats/text/entry.h"

#include "base/error.h"
#include "base/numbers.h"
#include "formats/ranks.h"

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
        .n_conversations = corpus->n_conversations,
    };
    sw_draft *entry = &corpus->stream.draft;
    SW_TRY(sw_sink_flush(&corpus->stream));
    SW_TRY(append_sink(entry, &corpus->examples));
    SW_TRY(append_sink(entry, &corpus->ends));
    SW_TRY(sw_draft_write(entry, &trailer, sizeof trailer));
    return sw_draft_publish(entry);
}

/* ---- Reading ---- */

sw_status sw_entry_fail_damaged(const sw_entry *entry)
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
        return sw_entry_fail_damaged(entry);
    SW_TRY(sw_file_read(&entry->file, body_bytes, sizeof *counts, counts));
    const int64_t sizes[] = {counts->n_tokens, counts->n_example_ids, counts->n_examples,
                             counts->n_conversations};
    bool sound = counts->key == key && (counts->id_bytes == 2 || counts->id_bytes == 4);
    for (size_t i = 0; i < SW_COUNT(sizes); i++)
        sound &= sizes[i] >= 0 && sizes[i] <= body_bytes;
    return sound && end_offset(counts, counts->n_examples) == body_bytes ? SW_OK
                                                                         : sw_entry_fail_damaged(entry);
}

sw_status sw_entry_open(sw_entry *entry, const char *path, uint64_t key)
{
    SW_TRY(sw_file_open(&entry->file, path));
    sw_status status = read_trailer(entry, key);
    if (status != SW_OK)
        sw_file_close(&entry->file);
    return status;
}

sw_status sw_entry_read_ids(const sw_entry *entry, int64_t first, int64_t count, int32_t *ids)
{
    return sw_file_read(&entry->file, id_offset(&entry->counts, first), count * (int64_t)sizeof *ids, ids);
}

sw_status sw_entry_read_bounds(const sw_entry *entry, int64_t first, int64_t count, int64_t *bounds)
{
    int64_t implied = first == 0;
    bounds[0] = 0;
    SW_TRY(sw_file_read(&entry->file, end_offset(&entry->counts, first - 1 + implied),
                        (count + 1 - implied) * (int64_t)sizeof *bounds, bounds + implied));
    for (int64_t i = 0; i < count; i++)
        if (bounds[i] < 0 || bounds[i] >= bounds[i + 1] || bounds[i + 1] > entry->counts.n_example_ids)
            return sw_entry_fail_damaged(entry);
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
