/* An entry of the cache: some text files, tokenized. It is the stream's ids, the examples' ids, the examples'
 * ends (all as in sw_corpus), and a trailer. */
#ifndef SW_FORMATS_TEXT_ENTRY_H
#define SW_FORMATS_TEXT_ENTRY_H

#include "formats/text/corpus.h"

typedef struct sw_entry_trailer {
    uint64_t key;
    int64_t id_bytes, n_tokens;
    int64_t n_example_ids, n_examples, n_conversations;
} sw_entry_trailer;

/* A zeroed one is closed. */
typedef struct sw_entry {
    sw_file file;
    sw_entry_trailer counts;
} sw_entry;

/* Tokenizes the files and publishes the entry. */
sw_status sw_entry_write(sw_corpus *corpus, const char *const *files, size_t n_files, const char *folder,
                         const char *name, uint64_t key);

/* Fails, and stays closed, unless the file is a whole entry with this key. */
sw_status sw_entry_open(sw_entry *entry, const char *path, uint64_t key);

/* Fails with a message that asks for the entry to be deleted. */
sw_status sw_entry_fail_damaged(const sw_entry *entry);

/* Reads a run of the examples' ids, with their marks. */
sw_status sw_entry_read_ids(const sw_entry *entry, int64_t first, int64_t count, int32_t *ids);

/* Reads the `count` + 1 bounds of the examples from `first` on, as places among those ids. */
sw_status sw_entry_read_bounds(const sw_entry *entry, int64_t first, int64_t count, int64_t *bounds);

/* Extends a digest by the examples, or beyond `most_bytes` by an even sample of about that size. */
sw_status sw_entry_digest_examples(const sw_entry *entry, int64_t most_bytes, uint64_t *digest);

#endif
