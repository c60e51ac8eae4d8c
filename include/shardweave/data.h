/* Datasets: token files and text cut into sequences and batches for a language model.
 *
 * Token files and documents join into one stream. Sequence i has the tokens [iT, iT + T) as ids and those one
 * further as targets, so n tokens give n - 1 targets and the last sequence may be short. After those
 * sequences come the examples, one for each record with a prompt and a completion, an instruction or a
 * conversation, of which only the answers are targets. An epoch takes every sequence once, so its last batch
 * may be short too; the next epoch starts a new batch.
 *
 * A dataset keeps no position. A batch depends on the options and the step's number only, so it is the same
 * on any number of ranks, and resuming needs nothing but the step. The files are never held in memory. */
#ifndef SHARDWEAVE_DATA_H
#define SHARDWEAVE_DATA_H

#include <shardweave/context.h>

SW_BEGIN_DECLS

typedef struct sw_dataset sw_dataset;

/* The fields from `shuffle` on may be left at zero. */
typedef struct sw_dataset_options {
    size_t size;
    const char *const *files; /* n_files token files, plain texts, files of records, or folders of those */
    size_t n_files;
    int64_t vocabulary; /* ids must be below this */
    int64_t seq_len;    /* T */
    int64_t batch;      /* sequences in a step, over the whole job */
    bool shuffle;       /* each epoch in an order of its own, which the seed picks */
    uint64_t seed;
    const char *model; /* the folder with the tokenizer, which text needs */
    const char *cache; /* for tokenized text and copies; by default shardweave/ in the user's cache folder */
    sw_progress_fn *progress; /* on rank 0, over each run of text files that it tokenizes */
    void *user;
    int64_t example_len; /* the most positions of an example, which loses its end beyond that; 0 means T */
    const char *format;  /* of files whose names do not say: text, jsonl, json, csv, tsv or parquet */
    const char *fields;  /* other names for a record's fields, such as "prompt=question,completion=answer" */
    const char *chat_template; /* a file to use instead of the model's template */
    int64_t today;             /* the time_t that templates take for the date; rank 0's counts. 0 means now */
    sw_progress_fn *sending;   /* on rank 0, while it sends data to ranks that lack it */
} sw_dataset_options;

typedef struct sw_dataset_info {
    size_t size;
    int64_t n_targets; /* in one epoch */
    int64_t n_sequences;
    int64_t steps_per_epoch;
    int64_t n_examples;      /* among the sequences */
    int64_t n_truncated;     /* among the examples: those that lose their end */
    uint64_t digest;         /* of up to 2^26 tokens, evenly spread, and likewise of the examples */
    int64_t longest;         /* the most positions of any sequence; an example of n ids has n - 1 */
    int64_t n_positions;     /* in one epoch */
    int64_t n_conversations; /* records that went through the chat template */
    int64_t n_dropped;       /* examples that are left out, having no target */
    int64_t n_lost_targets;  /* to cutting, those of dropped examples included */
    int64_t n_documents;
    const char
        *unused_fields;   /* their names, as in `"id", "source"`, or ""; it lives as long as the dataset */
    uint64_t full_digest; /* of all the data; it equals `digest` where that leaves nothing out */
} sw_dataset_info;

/* Collective. Checks every id against the vocabulary, with the ranks sharing the work, and fails if they
 * differ in options or data. They compare all of each token file, and a sample of the text. With a NULL
 * context this process does it alone.
 *
 * It fails if cutting the examples would lose over half of the targets.
 *
 * A later read fails with SW_ERR_IO if it finds other tokens in a file than were there during this call.
 *
 * Only rank 0 needs the files, the tokenizer and the chat template. It tokenizes text that its cache lacks.
 * Ranks that lack the result or a token file get it from there, as mirror.h describes. */
SW_API sw_status sw_dataset_open(sw_context *context, const sw_dataset_options *options,
                                 sw_dataset **dataset);
SW_API void sw_dataset_destroy(sw_dataset *dataset);

SW_API sw_status sw_dataset_describe(const sw_dataset *dataset, sw_dataset_info *info);

/* Sequences in the batch of `step`, which counts from 1 and goes on through the epochs. */
SW_API int64_t sw_dataset_n_samples(const sw_dataset *dataset, int64_t step);

/* Gives the positions and the targets of each sequence in that step's batch. Each array has room for
 * sw_dataset_n_samples() numbers, or is NULL. No file is read. */
SW_API sw_status sw_dataset_measure(const sw_dataset *dataset, int64_t step, int64_t *lengths,
                                    int64_t *n_targets);

/* Fills `ids` and `targets` with one sequence of that step's batch, without padding. Both need room for the
 * length that sw_dataset_measure() gives it. A position that is not learnt has the target SW_IGNORE. */
SW_API sw_status sw_dataset_read_sequence(sw_dataset *dataset, int64_t step, int64_t sample, int32_t *ids,
                                          int32_t *targets);

/* Fills `ids` and `targets`, both [count, T], with the sequences [first, first + count) of that step's batch;
 * sw_trainer_samples() gives a rank its range. A short sequence is padded with id 0 and target SW_IGNORE.
 * It fails on an example that is longer than T, which only a larger `example_len` allows. */
SW_API sw_status sw_dataset_read(sw_dataset *dataset, int64_t step, int64_t first, int64_t count,
                                 int32_t *ids, int32_t *targets);

/* ---- Looking at the data ---- */

/* Finds out whether any of the files holds records, as opposed to plain text or tokens. It reads only their
 * first bytes, and of the options only `files`, `format` and `fields`. */
SW_API sw_status sw_data_has_records(const sw_dataset_options *options, bool *has_records);

typedef enum sw_item_kind {
    SW_ITEM_EXAMPLE,  /* as it is after cutting */
    SW_ITEM_DOCUMENT, /* with the start and end tokens that it brings to the stream */
    SW_ITEM_TOKENS    /* up to T tokens of a token file */
} sw_item_kind;

typedef struct sw_dataset_item {
    size_t size;
    sw_item_kind kind;
    int64_t n_ids, n_targets;
    int64_t place; /* tells sw_dataset_read_item() where it lies */
} sw_dataset_item;

typedef sw_status sw_dataset_visitor(void *user, const sw_dataset_item *item);

/* Calls `visit` on the first `limit` items in the order of the files, or on all of them if that is 0. The
 * items that are no examples make up the stream. Dropped examples are left out. If `visit` fails, this call
 * stops and returns that status. */
SW_API sw_status sw_dataset_visit(const sw_dataset *dataset, int64_t limit, sw_dataset_visitor *visit,
                                  void *user);

/* Reads the ids [first, first + count) of an item, and whether each is a target. `count` is at least 1. */
SW_API sw_status sw_dataset_read_item(const sw_dataset *dataset, const sw_dataset_item *item, int64_t first,
                                      int64_t count, int32_t *ids, bool *is_target);

/* ---- Making token files ---- */

typedef struct sw_tokenize_options {
    size_t size;
    const char *const *files; /* n_files plain texts, files of records with "text", or folders of those */
    size_t n_files;
    const char *model;        /* the folder with the tokenizer */
    const char *out;          /* the token file; it appears whole or not at all, and may replace another */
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

/* Collective. Writes the stream that a dataset would make of these files. Rank 0 does the work, and only its
 * options count. `context` and `result` may be NULL. */
SW_API sw_status sw_tokenize_files(sw_context *context, const sw_tokenize_options *options,
                                   sw_tokenize_result *result);

SW_END_DECLS

#endif
