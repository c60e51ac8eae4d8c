#include <shardweave/data.h>
#include <shardweave/ops.h>

#include "base/error.h"
#include "base/numbers.h"
#include "base/random.h"
#include "formats/files/kind.h"
#include "formats/ranks.h"
#include "formats/shuffle.h"
#include "formats/text/cache.h"
#include "formats/text/examples.h"
#include "formats/tokens.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

/* The stream is checked in blocks. Every rank reads the compared ones, so a cap on their number keeps a large
 * job from reading a large corpus once for each rank. */
enum { BLOCK_TOKENS = 1 << 16, COMPARED_BLOCKS = 1 << 10 };

struct sw_dataset {
    sw_token_stream stream;
    sw_examples examples;
    sw_dataset_info info;
    int64_t seq_len, batch;
    bool shuffle;
    uint64_t key;
};

/* ---- Opening ---- */

static sw_status check_size(const char *name, int64_t value)
{
    if (value < 1 || value > INT32_MAX)
        return sw_fail(SW_ERR_ARGUMENT, "sw_dataset_options.%s is %" PRId64 "; it must be from 1 to %d", name,
                       value, INT32_MAX);
    return SW_OK;
}

/* `kinds` gets a digest of which files are text, since the ranks must fetch the same runs of those. */
static sw_status check_options(const sw_dataset_options *options, bool *is_text, uint64_t *kinds)
{
    SW_TRY(check_size("vocabulary", options->vocabulary));
    SW_TRY(check_size("seq_len", options->seq_len));
    if (options->example_len != 0)
        SW_TRY(check_size("example_len", options->example_len));
    SW_TRY(check_size("batch", options->batch));
    if (!options->files || options->n_files == 0)
        return sw_fail(SW_ERR_ARGUMENT, "sw_dataset_options lists no files");
    for (size_t i = 0; i < options->n_files; i++) {
        if (!options->files[i])
            return sw_fail(SW_ERR_ARGUMENT, "sw_dataset_options.files[%zu] is NULL", i);
        sw_data_kind kind;
        SW_TRY(sw_data_kind_of(options->files[i], NULL, &kind));
        is_text[i] = kind != SW_DATA_TOKENS;
        if (is_text[i])
            *kinds = sw_random(*kinds, i > 0 && is_text[i - 1]);
    }
    return SW_OK;
}

/* Takes the entry. */
static sw_status add_entry(sw_dataset *dataset, sw_entry *entry)
{
    SW_TRY(sw_examples_add(&dataset->examples, entry));
    dataset->info.n_conversations += entry->counts.n_conversations;
    return sw_token_stream_append_bare(&dataset->stream, entry->file.path, entry->counts.n_tokens,
                                       entry->counts.id_bytes);
}

/* Collective. Text files that follow each other share an entry of the cache. */
static sw_status add_files(sw_dataset *dataset, sw_context *context, const sw_dataset_options *options,
                           const bool *is_text)
{
    sw_status status = SW_OK;
    for (size_t i = 0; i < options->n_files;) {
        sw_dataset_options run = *options;
        run.files += i;
        for (run.n_files = 0; i < options->n_files && is_text[i]; i++)
            run.n_files++;
        if (run.n_files > 0) {
            sw_entry entry;
            SW_TRY(sw_ranks_agree(context, status));
            SW_TRY(sw_cache_fetch(context, &run, &entry));
            status = add_entry(dataset, &entry);
        } else {
            status = status == SW_OK ? sw_token_stream_append(&dataset->stream, options->files[i]) : status;
            i++;
        }
    }
    return sw_ranks_agree(context, status);
}

static sw_status count_sequences(sw_dataset *dataset, const sw_dataset_options *options)
{
    sw_dataset_info *info = &dataset->info;
    const char *others = options->n_files > 1 ? " and the files after it" : "";
    int64_t n_stream_targets = sw_max(dataset->stream.n_tokens - 1, 0);
    const sw_examples *examples = &dataset->examples;
    info->n_targets = n_stream_targets + examples->n_targets;
    info->n_positions = n_stream_targets + examples->n_positions;
    info->longest = sw_max(sw_min(n_stream_targets, dataset->seq_len), examples->longest);
    info->n_examples = (int64_t)examples->kept.n;
    info->n_truncated = examples->n_truncated;
    info->n_dropped = examples->n_dropped;
    if (info->n_targets <= 0 && examples->n_lost_targets > 0)
        return sw_fail(SW_ERR_FORMAT,
                       "no record in '%s'%s reaches its answer within %" PRId64
                       " tokens; choose a longer sequence length",
                       options->files[0], others, examples->max_length);
    if (info->n_targets <= 0)
        return sw_fail(SW_ERR_FORMAT, "too few tokens in '%s'%s: %" PRId64 ", and one target takes 2",
                       options->files[0], others, dataset->stream.n_tokens);
    info->n_sequences = sw_ceil_div(n_stream_targets, dataset->seq_len) + info->n_examples;
    info->steps_per_epoch = sw_ceil_div(info->n_sequences, dataset->batch);
    return SW_OK;
}

/* Reads, and so checks, this rank's part of the stream and the blocks that all ranks compare. */
static sw_status scan(const sw_token_stream *stream, const sw_context *context, uint64_t *digest)
{
    int64_t n_blocks = sw_ceil_div(stream->n_tokens, BLOCK_TOKENS);
    int64_t stride = sw_ceil_div(n_blocks, COMPARED_BLOCKS);
    sw_range own = sw_part(n_blocks, sw_ranks_count(context), sw_ranks_own(context));
    int32_t *ids = malloc(BLOCK_TOKENS * sizeof *ids);
    if (!ids)
        return sw_fail_memory("a block of tokens");

    *digest = sw_random(0, (uint64_t)stream->n_tokens);
    sw_status status = SW_OK;
    for (int64_t block = 0; block < n_blocks && status == SW_OK; block++) {
        int64_t first = block * BLOCK_TOKENS, count = sw_min(BLOCK_TOKENS, stream->n_tokens - first);
        bool compared = block % stride == 0;
        if (compared || (block >= own.begin && block < own.end))
            status = sw_token_stream_read(stream, first, count, ids);
        if (compared && status == SW_OK)
            *digest = sw_digest(*digest, ids, (size_t)count * sizeof *ids);
    }
    free(ids);
    return status;
}

/* Checkpoints record it, so it must stay the same from release to release. */
static sw_status take_digest(sw_dataset *dataset, const sw_context *context)
{
    const int64_t compared_bytes = (int64_t)sizeof(int32_t) * BLOCK_TOKENS * COMPARED_BLOCKS;
    SW_TRY(scan(&dataset->stream, context, &dataset->info.digest));
    SW_EACH (entry, dataset->examples.entries)
        SW_TRY(sw_entry_digest_examples(entry, compared_bytes, &dataset->info.digest));
    return SW_OK;
}

static sw_status compare_ranks(sw_dataset *dataset, sw_context *context, const sw_dataset_options *options)
{
    SW_TRY(sw_ranks_agree(context, take_digest(dataset, context)));
    char what[SW_MESSAGE_BYTES];
    snprintf(what, sizeof what, "its data, %" PRId64 " tokens from '%s'%s", dataset->stream.n_tokens,
             options->files[0], options->n_files > 1 ? " and the files after it" : "");
    return sw_ranks_compare(context, dataset->info.digest, what);
}

/* Collective. */
static sw_status open_files(sw_dataset *dataset, sw_context *context, const sw_dataset_options *options,
                            bool *is_text)
{
    uint64_t kinds = 0;
    SW_TRY(sw_ranks_agree(context, check_options(options, is_text, &kinds)));
    dataset->stream.vocabulary = options->vocabulary;
    dataset->examples.vocabulary = options->vocabulary;
    dataset->examples.max_length = options->example_len ? options->example_len : options->seq_len;
    dataset->seq_len = options->seq_len;
    dataset->batch = options->batch;
    dataset->shuffle = options->shuffle;
    dataset->key = options->shuffle ? sw_random_named(options->seed, "shuffle") : 0;

    const int64_t sizes[] = {options->vocabulary, options->seq_len, dataset->examples.max_length,
                             options->batch};
    SW_TRY(sw_ranks_compare(context, sw_digest(dataset->key, sizes, sizeof sizes),
                            "the dataset's vocabulary, sequence length, batch, shuffling or seed"));
    SW_TRY(sw_ranks_compare(context, kinds, "its data, in the number of text files"));
    SW_TRY(add_files(dataset, context, options, is_text));
    SW_TRY(sw_ranks_agree(context, count_sequences(dataset, options)));
    return compare_ranks(dataset, context, options);
}

sw_status sw_dataset_open(sw_context *context, const sw_dataset_options *options, sw_dataset **dataset)
{
    if (!dataset)
        return sw_ranks_agree(context, sw_fail(SW_ERR_ARGUMENT, "sw_dataset_open: dataset is NULL"));
    *dataset = NULL;
    sw_dataset_options ours;
    SW_TRY(sw_ranks_agree(context, sw_struct_import(&ours, sizeof ours, options, "sw_dataset_options")));
    *dataset = calloc(1, sizeof **dataset);
    bool *is_text = calloc(ours.n_files + 1, sizeof *is_text);
    sw_status status = *dataset && is_text ? open_files(*dataset, context, &ours, is_text)
                                           : sw_ranks_agree(context, sw_fail_memory("a dataset"));
    free(is_text);
    if (status != SW_OK) {
        sw_dataset_destroy(*dataset);
        *dataset = NULL;
    }
    return status;
}

void sw_dataset_destroy(sw_dataset *dataset)
{
    if (!dataset)
        return;
    sw_token_stream_close(&dataset->stream);
    sw_examples_close(&dataset->examples);
    free(dataset);
}

sw_status sw_dataset_describe(const sw_dataset *dataset, sw_dataset_info *info)
{
    if (!dataset)
        return sw_fail(SW_ERR_ARGUMENT, "sw_dataset_describe: dataset is NULL");
    return sw_struct_export(info, &dataset->info, sizeof dataset->info, "sw_dataset_info");
}

/* ---- Batches ---- */

/* Where a step's batch starts in its epoch's order. */
static int64_t batch_start(const sw_dataset *dataset, int64_t step)
{
    return (step - 1) % dataset->info.steps_per_epoch * dataset->batch;
}

int64_t sw_dataset_n_samples(const sw_dataset *dataset, int64_t step)
{
    if (!dataset || step < 1)
        return 0;
    return sw_min(dataset->batch, dataset->info.n_sequences - batch_start(dataset, step));
}

static int64_t sequence_at(const sw_dataset *dataset, int64_t step, int64_t sample)
{
    int64_t epoch = (step - 1) / dataset->info.steps_per_epoch, place = batch_start(dataset, step) + sample;
    if (!dataset->shuffle)
        return place;
    return sw_shuffled(sw_random(dataset->key, (uint64_t)epoch), dataset->info.n_sequences, place);
}

/* NULL for a sequence of the stream. Those come first. */
static const sw_example *example_of(const sw_dataset *dataset, int64_t sequence)
{
    int64_t n_in_stream = dataset->info.n_sequences - dataset->info.n_examples;
    return sequence < n_in_stream ? NULL : &dataset->examples.kept.at[sequence - n_in_stream];
}

static int64_t length_of(const sw_dataset *dataset, int64_t sequence)
{
    const sw_example *example = example_of(dataset, sequence);
    return example ? example->length
                   : sw_min(dataset->seq_len, dataset->stream.n_tokens - 1 - sequence * dataset->seq_len);
}

static sw_status read_sequence(const sw_dataset *dataset, int64_t sequence, int32_t *ids, int32_t *targets)
{
    const sw_example *example = example_of(dataset, sequence);
    if (example)
        return sw_examples_read(&dataset->examples, example, ids, targets);
    int64_t first = sequence * dataset->seq_len, length = length_of(dataset, sequence);
    SW_TRY(sw_token_stream_read(&dataset->stream, first, length, ids));
    return sw_token_stream_read(&dataset->stream, first + 1, length, targets);
}

static sw_status check_samples(const char *call, const sw_dataset *dataset, int64_t step, int64_t first,
                               int64_t count)
{
    if (step < 1)
        return sw_fail(SW_ERR_ARGUMENT, "%s: step is %" PRId64 "; steps count from 1", call, step);
    int64_t n_samples = sw_dataset_n_samples(dataset, step);
    if (first < 0 || count < 0 || count > n_samples - first)
        return sw_fail(SW_ERR_ARGUMENT,
                       "%s: step %" PRId64 " has %" PRId64 " samples, not %" PRId64 " from %" PRId64, call,
                       step, n_samples, count, first);
    return SW_OK;
}

sw_status sw_dataset_measure(const sw_dataset *dataset, int64_t step, int64_t *lengths, int64_t *n_targets)
{
    if (!dataset)
        return sw_fail(SW_ERR_ARGUMENT, "sw_dataset_measure: dataset is NULL");
    SW_TRY(check_samples(__func__, dataset, step, 0, 0));
    for (int64_t i = 0, n = sw_dataset_n_samples(dataset, step); i < n; i++) {
        int64_t sequence = sequence_at(dataset, step, i), length = length_of(dataset, sequence);
        const sw_example *example = example_of(dataset, sequence);
        if (lengths)
            lengths[i] = length;
        if (n_targets)
            n_targets[i] = example ? example->n_targets : length;
    }
    return SW_OK;
}

sw_status sw_dataset_read_sequence(sw_dataset *dataset, int64_t step, int64_t sample, int32_t *ids,
                                   int32_t *targets)
{
    if (!dataset || !ids || !targets)
        return sw_fail(SW_ERR_ARGUMENT, "sw_dataset_read_sequence: dataset, ids or targets is NULL");
    SW_TRY(check_samples(__func__, dataset, step, sample, 1));
    return read_sequence(dataset, sequence_at(dataset, step, sample), ids, targets);
}

static sw_status read_padded(const sw_dataset *dataset, int64_t sequence, int32_t *ids, int32_t *targets)
{
    int64_t length = length_of(dataset, sequence);
    if (length > dataset->seq_len)
        return sw_fail(SW_ERR_ARGUMENT,
                       "sw_dataset_read: an example of %" PRId64 " positions does not fit a row of %" PRId64
                       "; read it with sw_dataset_read_sequence()",
                       length, dataset->seq_len);
    for (int64_t t = length; t < dataset->seq_len; t++) {
        ids[t] = 0;
        targets[t] = SW_IGNORE;
    }
    return read_sequence(dataset, sequence, ids, targets);
}

sw_status sw_dataset_read(sw_dataset *dataset, int64_t step, int64_t first, int64_t count, int32_t *ids,
                          int32_t *targets)
{
    if (!dataset || (count > 0 && (!ids || !targets)))
        return sw_fail(SW_ERR_ARGUMENT, "sw_dataset_read: dataset, ids or targets is NULL");
    SW_TRY(check_samples(__func__, dataset, step, first, count));
    for (int64_t i = 0; i < count; i++)
        SW_TRY(read_padded(dataset, sequence_at(dataset, step, first + i), ids + i * dataset->seq_len,
                           targets + i * dataset->seq_len));
    return SW_OK;
}
