/* An entry of the cache: some text files, tokenized. It is the stream's ids, the examples' ids, the examples'
 * ends (all as in sw_corpus), and a trailer. */
#ifndef SW_FORMATS_TEXT_ENTRY_H
#define SW_FORMATS_TEXT_ENTRY_H

#include "formats/text/corpus.h"

typedef struct sw_entry_trailer {
    uint64_t key;
    int64_t id_bytes, n_tokens;
    int64_t n_example_ids, n_examples, n_example_targets;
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

/* Of the examples cut to `seq_len` targets: the targets that are learnt, and how many examples were cut. */
sw_status sw_entry_count(const sw_entry *entry, int64_t seq_len, int64_t *n_targets, int64_t *n_truncated);

/* Extends a digest by the examples, or beyond `most_bytes` by an even sample of about that size. */
sw_status sw_entry_digest_examples(const sw_entry *entry, int64_t most_bytes, uint64_t *digest);

/* Fills `seq_len` ids and targets, as sw_dataset_read() does. */
sw_status sw_entry_read_example(const sw_entry *entry, int64_t example, int64_t seq_len, int64_t vocabulary,
                                int32_t *ids, int32_t *targets);

#endif
