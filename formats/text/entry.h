/* An entry of the cache: some text files, tokenized. It is the sections of an sw_corpus in their order, a
 * trailer, and the CRC-32 of all that. */
#ifndef SW_FORMATS_TEXT_ENTRY_H
#define SW_FORMATS_TEXT_ENTRY_H

#include "formats/ranks.h"
#include "formats/text/corpus.h"

typedef struct sw_entry_trailer {
    sw_unused unused;
    uint64_t key;
    int64_t id_bytes, n_tokens, n_documents, opening_id;
    int64_t n_example_ids, n_examples, n_conversations;
} sw_entry_trailer;

/* A zeroed one is closed. */
typedef struct sw_entry {
    sw_file file;
    sw_entry_trailer counts;
} sw_entry;

typedef struct sw_entry_name {
    char text[32];
} sw_entry_name;

sw_entry_name sw_entry_name_of(uint64_t key);

/* Publishes a corpus whose sinks are drafts in `folder`, as the entry with this key. */
sw_status sw_entry_publish(sw_corpus *corpus, const char *folder, uint64_t key);

/* Fails, and stays closed, unless the file is a whole and undamaged entry with this key. It is then guarded.
 */
sw_status sw_entry_open(sw_entry *entry, const char *path, uint64_t key);

/* The same without reading it all, for an entry that another rank has opened. The caller gives the guard that
 * rank's checksums. */
sw_status sw_entry_open_unchecked(sw_entry *entry, const char *path, uint64_t key);

/* Fails with a message that asks for the entry to be deleted. */
sw_status sw_entry_fail_damaged(const sw_entry *entry);

/* Reads the items [first, first + count) of a section. */
sw_status sw_entry_read(const sw_entry *entry, sw_section section, int64_t first, int64_t count, void *items);

/* Extends the digests by the examples. The sample takes about `most_bytes` of them at most, evenly spread. */
sw_status sw_entry_digest_examples(const sw_entry *entry, int64_t most_bytes, sw_shared_digest *digest);

#endif
