/* Datasets. A dataset cuts token files and text into sequences and batches for a language model.
 *
 * Token files and documents are joined into one stream. With T for `seq_len`, sequence i has the tokens [iT,
 * iT + T) as its ids, and the token after each of them as its target. So n tokens give n - 1 targets, and the
 * last sequence may be short.
 *
 * The stream's sequences are followed by the examples. Each record that has a prompt and a completion, an
 * instruction or a conversation makes one example, in which only the answers are targets. An epoch takes
 * every sequence once, so its last batch may be short. The next epoch starts with a new batch.
 *
 * A dataset has no current position. A batch depends only on the options and the step number, so it is the
 * same on any number of ranks, and the step number is all that is needed to resume. The files are never held
 * in memory. */
#ifndef SHARDWEAVE_DATA_H
#define SHARDWEAVE_DATA_H

#include <shardweave/context.h>

SW_BEGIN_DECLS

typedef struct sw_dataset sw_dataset;

/* T, the length of a sequence */
typedef struct sw_dataset_options {
    size_t size;
    const char *const *files; /* n_files token files, plain texts, files of records, or folders of those */
    size_t n_files;
    int64_t vocabulary; /* ids must be below this */
    int64_t seq_len;    /* T */
    int64_t batch;      /* sequences in a step, over the whole job */
    bool shuffle;       /* gives each epoch its own order, which depends on the seed */
    uint64_t seed;
    const char *model; /* the folder with the tokenizer; needed for text */

    /* The folder for tokenized text and for copies of rank 0's files. By default it is shardweave/ in the
     * user's cache folder. */
    const char *cache;

    sw_progress_fn *progress; /* called on rank 0 for each series of text files that it tokenizes */
    void *user;
    int64_t example_len; /* the most positions of an example, which is cut off beyond them; 0 means T */

    /* The format of files whose names do not show it: text, jsonl, json, csv, tsv or parquet. */
    const char *format;

    const char *fields; /* other names for a record's fields, such as "prompt=question,completion=answer" */
    const char *chat_template; /* a file to use instead of the model's template */

    /* The date that templates see, as a time_t, or 0 for now. Only rank 0's value is used. */
    int64_t today;

    sw_progress_fn *sending; /* called on rank 0 while it sends data to ranks that lack it */
} sw_dataset_options;

typedef struct sw_dataset_info {
    size_t size;
    int64_t n_targets; /* the targets in one epoch */
    int64_t n_sequences;
    int64_t steps_per_epoch;
    int64_t n_examples;      /* how many of the sequences are examples */
    int64_t n_truncated;     /* how many of the examples are cut off */
    uint64_t digest;         /* a digest of up to 2^26 evenly spread tokens, and likewise of the examples */
    int64_t longest;         /* the most positions of any sequence; an example of n ids has n - 1 */
    int64_t n_positions;     /* the positions in one epoch */
    int64_t n_conversations; /* records that went through the chat template */
    int64_t n_dropped;       /* examples that are left out because they have no target */
    int64_t n_lost_targets;  /* targets lost by cutting examples off, including dropped examples */
    int64_t n_documents;

    /* The names of the record fields that were not used, as in `"id", "source"`, or an empty string. The text
     * is valid until the dataset is destroyed. */
    const char *unused_fields;
    uint64_t full_digest; /* a digest of all the data; equal to `digest` if that covers everything */
} sw_dataset_info;

/* Collective. Opens a dataset. If `context` is NULL, the call is local.
 *
 * The ranks share the work of checking every id against the vocabulary. The call fails if their options or
 * their data differ, for which they compare all of each token file and a sample of the text. It also fails if
 * cutting the examples off would lose over half of the targets.
 *
 * Only rank 0 needs the files, the tokenizer and the chat template. It tokenizes any text that is not in its
 * cache yet. A rank that lacks the tokenized text or a token file receives it from rank 0, as mirror.h
 * describes.
 *
 * If the tokens in a file change after this call, a later read of them fails with SW_ERR_IO. */
SW_API sw_status sw_dataset_open(sw_context *context, const sw_dataset_options *options,
                                 sw_dataset **dataset);
SW_API void sw_dataset_destroy(sw_dataset *dataset);

SW_API sw_status sw_dataset_describe(const sw_dataset *dataset, sw_dataset_info *info);

/* Returns the number of sequences in the batch of `step`. Steps count from 1, and the count continues from
 * one epoch to the next. */
SW_API int64_t sw_dataset_n_samples(const sw_dataset *dataset, int64_t step);

/* Fills `lengths` and `n_targets` with the number of positions and of targets in each sequence of that step's
 * batch. Each array must have room for sw_dataset_n_samples() numbers, or be NULL. The call reads no file. */
SW_API sw_status sw_dataset_measure(const sw_dataset *dataset, int64_t step, int64_t *lengths,
                                    int64_t *n_targets);

/* Fills `ids` and `targets` with one sequence of that step's batch, without padding. Both arrays must have
 * room for the length that sw_dataset_measure() reports. A position that is not trained on has the target
 * SW_IGNORE. */
SW_API sw_status sw_dataset_read_sequence(sw_dataset *dataset, int64_t step, int64_t sample, int32_t *ids,
                                          int32_t *targets);

/* Fills `ids` and `targets`, which are both [count, T], with the sequences [first, first + count) of that
 * step's batch. sw_trainer_samples() tells each rank which range to read. A short sequence is padded with the
 * id 0 and the target SW_IGNORE. The call fails on an example that is longer than T, which can happen only if
 * `example_len` is larger than T. */
SW_API sw_status sw_dataset_read(sw_dataset *dataset, int64_t step, int64_t first, int64_t count,
                                 int32_t *ids, int32_t *targets);

/* ---- Looking at the data ---- */

/* Finds out whether any of the files holds records, as opposed to plain text or tokens. The call reads only
 * the first bytes of each file, and uses only the options `files`, `format` and `fields`. */
SW_API sw_status sw_data_has_records(const sw_dataset_options *options, bool *has_records);

typedef enum sw_item_kind {
    SW_ITEM_EXAMPLE,  /* an example, after any cutting */
    SW_ITEM_DOCUMENT, /* a document, with the start and end tokens that it adds to the stream */
    SW_ITEM_TOKENS    /* up to T tokens of a token file */
} sw_item_kind;

typedef struct sw_dataset_item {
    size_t size;
    sw_item_kind kind;
    int64_t n_ids, n_targets;
    int64_t place; /* tells sw_dataset_read_item() where to find the item */
} sw_dataset_item;

typedef sw_status sw_dataset_visitor(void *user, const sw_dataset_item *item);

/* Calls `visit` on the first `limit` items, in the order of the files, or on all items if `limit` is 0. The
 * items other than examples make up the stream. Dropped examples are not visited. If `visit` fails, this call
 * stops and returns the same status. */
SW_API sw_status sw_dataset_visit(const sw_dataset *dataset, int64_t limit, sw_dataset_visitor *visit,
                                  void *user);

/* Reads the ids [first, first + count) of an item, and whether each of them is a target. `count` must be at
 * least 1. */
SW_API sw_status sw_dataset_read_item(const sw_dataset *dataset, const sw_dataset_item *item, int64_t first,
                                      int64_t count, int32_t *ids, bool *is_target);

/* ---- Making token files ---- */

typedef struct sw_tokenize_options {
    size_t size;
    const char *const *files; /* n_files plain texts, files of records with "text", or folders of those */
    size_t n_files;
    const char *model;        /* the folder with the tokenizer */
    const char *out;          /* the token file to write or replace, which appears complete or not at all */
    bool no_separator;        /* documents get no start or end token */
    sw_progress_fn *progress; /* may be NULL */
    void *user;
    const char *format, *fields; /* as in sw_dataset_options */
} sw_tokenize_options;

enum { SW_UNUSED_FIELDS_BYTES = 1024 };

typedef struct sw_tokenize_result {
    size_t size;
    int64_t n_tokens, n_documents;
    char unused_fields[SW_UNUSED_FIELDS_BYTES]; /* as in sw_dataset_info */
} sw_tokenize_result;

/* Collective. Writes a token file with the stream that a dataset would make of these files. Rank 0 does the
 * work, and only its options are used. `context` and `result` may be NULL. */
SW_API sw_status sw_tokenize_files(sw_context *context, const sw_tokenize_options *options,
                                   sw_tokenize_result *result);

SW_END_DECLS

#endif
