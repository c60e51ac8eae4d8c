#include "formats/text/entry.h"

#include "base/error.h"
#include "base/numbers.h"

#include <inttypes.h>
#include <stdio.h>

sw_entry_name sw_entry_name_of(uint64_t key)
{
    sw_entry_name name;
    snprintf(name.text, sizeof name.text, "%016" PRIx64 ".tokens", key);
    return name;
}

/* ---- Writing ---- */

sw_status sw_entry_publish(sw_corpus *corpus, const char *folder, uint64_t key)
{
    sw_sink *sinks = corpus->sinks;
    const sw_entry_trailer trailer = {
        .unused = corpus->reader.unused,
        .key = key,
        .id_bytes = corpus->id_bytes,
        .n_tokens = corpus->n_tokens,
        .n_documents = corpus->n_documents,
        .opening_id = corpus->opening_id,
        .n_example_ids = sinks[SW_SECTION_EXAMPLES].bytes / (int64_t)sizeof(int32_t),
        .n_examples = sinks[SW_SECTION_ENDS].bytes / (int64_t)sizeof(int64_t),
        .n_conversations = corpus->n_conversations,
    };
    sw_draft *entry = &sinks[SW_SECTION_STREAM].draft;
    for (sw_section section = 0; section < SW_N_SECTIONS; section++) {
        SW_TRY(sw_sink_flush(&sinks[section]));
        const sw_file written = sw_draft_view(&sinks[section].draft);
        if (section != SW_SECTION_STREAM)
            SW_TRY(sw_draft_append(entry, &written));
    }
    SW_TRY(sw_draft_write(entry, &trailer, sizeof trailer));
    const sw_file whole = sw_draft_view(entry);
    uint32_t checksum;
    SW_TRY(sw_file_checksum(&whole, whole.bytes, &checksum));
    SW_TRY(sw_draft_write(entry, &checksum, sizeof checksum));
    SW_TRY(sw_draft_publish(entry));

    /* The draft was named before the key was certain. Under that name, its trailer keeps it from being used.
     */
    sw_path path;
    SW_TRY(sw_path_join(&path, folder, sw_entry_name_of(key).text));
    return rename(entry->path, path.text) == 0 ? SW_OK : sw_fail_errno("write", path.text);
}

/* ---- Reading ---- */

sw_status sw_entry_fail_damaged(const sw_entry *entry)
{
    return sw_fail(SW_ERR_FORMAT, "'%s', which holds tokenized text, is damaged; delete it",
                   entry->file.path);
}

/* Where an item of a section is stored. The trailer follows the last section. */
static int64_t offset_of(const sw_entry_trailer *counts, sw_section section, int64_t item)
{
    const struct {
        int64_t n, bytes;
    } items[SW_N_SECTIONS + 1] = {
        [SW_SECTION_STREAM] = {counts->n_tokens, counts->id_bytes},
        [SW_SECTION_EXAMPLES] = {counts->n_example_ids, sizeof(int32_t)},
        [SW_SECTION_ENDS] = {counts->n_examples, sizeof(int64_t)},
        [SW_SECTION_TARGETS] = {counts->n_examples, sizeof(int64_t)},
        [SW_SECTION_DOCUMENTS] = {counts->n_documents, sizeof(sw_document_place)},
    };
    int64_t offset = item * items[section].bytes;
    for (sw_section before = 0; before < section; before++)
        offset += items[before].n * items[before].bytes;
    return offset;
}

static sw_status read_trailer(sw_entry *entry, uint64_t key)
{
    sw_entry_trailer *counts = &entry->counts;
    int64_t body_bytes = entry->file.bytes - (int64_t)(sizeof *counts + sizeof(uint32_t));
    if (body_bytes < 0)
        return sw_entry_fail_damaged(entry);
    SW_TRY(sw_file_read(&entry->file, body_bytes, sizeof *counts, counts));
    const int64_t sizes[] = {counts->n_tokens, counts->n_documents, counts->n_example_ids, counts->n_examples,
                             counts->n_conversations};
    bool sound = counts->key == key && (counts->id_bytes == 2 || counts->id_bytes == 4);
    for (size_t i = 0; i < SW_COUNT(sizes); i++)
        sound &= sizes[i] >= 0 && sizes[i] <= body_bytes;
    for (size_t i = 0; i < SW_MAX_UNUSED; i++)
        sound &= counts->unused.names[i][SW_UNUSED_NAME_BYTES - 1] == '\0';
    return sound && offset_of(counts, SW_N_SECTIONS, 0) == body_bytes ? SW_OK : sw_entry_fail_damaged(entry);
}

/* This reads every block, so the guard knows them all from here on. */
static sw_status verify(const sw_entry *entry)
{
    uint32_t stored, found;
    int64_t bytes = entry->file.bytes - (int64_t)sizeof stored;
    SW_TRY(sw_file_read(&entry->file, bytes, sizeof stored, &stored));
    SW_TRY(sw_file_checksum(&entry->file, bytes, &found));
    return found == stored ? SW_OK : sw_entry_fail_damaged(entry);
}

sw_status sw_entry_open_unchecked(sw_entry *entry, const char *path, uint64_t key)
{
    SW_TRY(sw_file_open(&entry->file, path));
    sw_status status = sw_file_guard(&entry->file);
    if (status == SW_OK)
        status = read_trailer(entry, key);
    if (status != SW_OK)
        sw_file_close(&entry->file);
    return status;
}

sw_status sw_entry_open(sw_entry *entry, const char *path, uint64_t key)
{
    SW_TRY(sw_entry_open_unchecked(entry, path, key));
    sw_status status = verify(entry);
    if (status != SW_OK)
        sw_file_close(&entry->file);
    return status;
}

sw_status sw_entry_read(const sw_entry *entry, sw_section section, int64_t first, int64_t count, void *items)
{
    int64_t begin = offset_of(&entry->counts, section, first);
    return sw_file_read(&entry->file, begin, offset_of(&entry->counts, section, first + count) - begin,
                        items);
}

sw_status sw_entry_digest_examples(const sw_entry *entry, int64_t most_bytes, sw_shared_digest *digest)
{
    char run[32 * SW_KIB];
    sw_range all = {offset_of(&entry->counts, SW_SECTION_EXAMPLES, 0),
                    offset_of(&entry->counts, SW_SECTION_TARGETS, 0)};
    int64_t stride = sw_ceil_div(sw_length(all), most_bytes),
            n_runs = sw_ceil_div(sw_length(all), sizeof run);
    sw_range own = sw_part(n_runs, digest->n_ranks, digest->rank);
    for (int64_t i = 0; i < n_runs; i++) {
        int64_t at = all.begin + i * (int64_t)sizeof run, bytes = sw_min(all.end - at, sizeof run);
        if (i % stride != 0 && (i < own.begin || i >= own.end))
            continue;
        SW_TRY(sw_file_read(&entry->file, at, bytes, run));
        if (i % stride == 0)
            digest->sample = sw_digest(digest->sample, run, (size_t)bytes);
        else
            sw_digest_add_to_rest(digest, i, run, (size_t)bytes);
    }
    return SW_OK;
}
