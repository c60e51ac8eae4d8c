/* Opening a dataset, and checking that all ranks have the same. */
#include "formats/dataset/dataset.h"

#include "base/error.h"
#include "base/guest.h"
#include "base/random.h"
#include "formats/dataset/data_files.h"
#include "formats/ranks.h"
#include "formats/text/cache.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

/* The stream is checked in blocks. Every rank reads the compared ones, so a cap on their number keeps a large
 * job from reading a large corpus once for each rank. */
enum { BLOCK_TOKENS = 1 << 16, COMPARED_BLOCKS = 1 << 10 };

static sw_status check_size(const char *name, int64_t value)
{
    if (value < 1 || value > INT32_MAX)
        return sw_fail(SW_ERR_ARGUMENT, "sw_dataset_options.%s is %" PRId64 "; it must be from 1 to %d", name,
                       value, INT32_MAX);
    return SW_OK;
}

static sw_status check_options(const sw_dataset_options *options)
{
    SW_TRY(check_size("vocabulary", options->vocabulary));
    SW_TRY(check_size("seq_len", options->seq_len));
    if (options->example_len != 0)
        SW_TRY(check_size("example_len", options->example_len));
    SW_TRY(check_size("batch", options->batch));
    if (!options->files || options->n_files == 0)
        return sw_fail(SW_ERR_ARGUMENT, "sw_dataset_options lists no files");
    for (size_t i = 0; i < options->n_files; i++)
        if (!options->files[i])
            return sw_fail(SW_ERR_ARGUMENT, "sw_dataset_options.files[%zu] is NULL", i);
    return SW_OK;
}

/* The ranks must fetch the same runs of text files. */
static uint64_t digest_kinds(const sw_inputs *inputs)
{
    uint64_t digest = 0;
    for (size_t i = 0; i < inputs->all.n; i++)
        if (inputs->kinds[i] != SW_DATA_TOKENS)
            digest = sw_random(digest, i > 0 && inputs->kinds[i - 1] != SW_DATA_TOKENS);
    return digest;
}

/* Notes that the stream has grown from `begin` tokens. */
static sw_status add_part(sw_dataset *dataset, bool is_text, int64_t begin)
{
    const sw_dataset_part part = {is_text, {begin, dataset->stream.n_tokens}};
    return SW_PUSH(dataset->parts, part) ? SW_OK : sw_fail_memory("a list of files");
}

static sw_status add_token_file(sw_dataset *dataset, const char *path)
{
    int64_t begin = dataset->stream.n_tokens;
    SW_TRY(sw_token_stream_append(&dataset->stream, path));
    return add_part(dataset, false, begin);
}

/* The end token that opens the entry's documents is left out where the stream already ends in one. */
static sw_status add_documents(sw_dataset *dataset, const sw_entry *entry)
{
    const sw_entry_trailer *counts = &entry->counts;
    int64_t begin = dataset->stream.n_tokens;
    int32_t last = SW_NO_TOKEN;
    if (begin > 0 && counts->n_tokens > 0)
        SW_TRY(sw_token_stream_read(&dataset->stream, begin - 1, 1, &last));
    int64_t first = last != SW_NO_TOKEN && last == counts->opening_id;
    SW_TRY(sw_token_stream_append_bare(&dataset->stream, &entry->file, first, counts->n_tokens - first,
                                       counts->id_bytes));
    return add_part(dataset, true, begin);
}

/* Takes the entry. */
static sw_status add_entry(sw_dataset *dataset, sw_entry *entry)
{
    dataset->info.n_conversations += entry->counts.n_conversations;
    dataset->info.n_documents += entry->counts.n_documents;
    sw_unused_merge(&dataset->unused, &entry->counts.unused);
    sw_status status = add_documents(dataset, entry);
    if (status == SW_OK)
        return sw_examples_add(&dataset->examples, entry);
    sw_file_close(&entry->file);
    return status;
}

/* Takes the mirror, which may be closed, and passes `status` on. */
static sw_status keep_mirror(sw_dataset *dataset, sw_mirror *mirror, sw_status status)
{
    if (status == SW_OK && *mirror->folder.text && !SW_PUSH(dataset->mirrors, *mirror))
        status = sw_fail_memory("a list of files");
    if (status != SW_OK)
        sw_mirror_close(mirror);
    return status;
}

/* Collective. Text files that follow each other share an entry of the cache. */
static sw_status add_files(sw_dataset *dataset, sw_context *context, const sw_dataset_options *options,
                           const sw_inputs *inputs)
{
    sw_status status = SW_OK;
    for (size_t i = 0; i < inputs->all.n;) {
        const sw_input_run run = sw_inputs_text_from(inputs, i);
        if (run.n > 0) {
            sw_entry entry;
            SW_TRY(sw_ranks_agree(context, status));
            sw_mirror mirror = {0};
            SW_TRY(sw_cache_fetch(context, options, &run, &entry, &mirror));
            status = keep_mirror(dataset, &mirror, add_entry(dataset, &entry));
        } else if (status == SW_OK) {
            status = add_token_file(dataset, inputs->all.files[i]);
        }
        i += run.n > 0 ? run.n : 1;
    }
    return sw_ranks_agree(context, status);
}

static sw_status check_targets(const sw_dataset *dataset, const sw_dataset_options *options)
{
    const sw_examples *examples = &dataset->examples;
    const char *first = options->files[0], *others = options->n_files > 1 ? " and the files after it" : "";
    int64_t n_targets = dataset->info.n_targets;
    if (examples->n_lost_targets > n_targets)
        return sw_fail(SW_ERR_FORMAT,
                       "cutting the examples in '%s'%s to %" PRId64 " positions would lose %" PRId64
                       " of %" PRId64 " targets, which is over half. The longest has %" PRId64
                       " positions; choose a longer "
                       "sequence length (--seq-len) if the model allows it, or shorten the records",
                       first, others, examples->max_length, examples->n_lost_targets,
                       examples->n_lost_targets + n_targets, examples->longest_uncut);
    if (n_targets == 0 && examples->n_dropped > 0)
        return sw_fail(SW_ERR_FORMAT, "no example in '%s'%s has a target, so there is nothing to learn",
                       first, others);
    bool has_token_file = false;
    SW_EACH (part, dataset->parts)
        has_token_file |= !part->is_text;
    if (n_targets == 0 && dataset->info.n_documents == 0 && !has_token_file)
        return sw_fail(SW_ERR_FORMAT, "there is no record in '%s'%s", first,
                       options->n_files > 1 ? " or the files after it" : "");
    if (n_targets == 0)
        return sw_fail(SW_ERR_FORMAT, "too few tokens in '%s'%s: %" PRId64 ", and one target takes 2", first,
                       others, dataset->stream.n_tokens);
    return SW_OK;
}

static sw_status count_sequences(sw_dataset *dataset, const sw_dataset_options *options)
{
    sw_dataset_info *info = &dataset->info;
    int64_t n_stream_targets = sw_max(dataset->stream.n_tokens - 1, 0);
    const sw_examples *examples = &dataset->examples;
    info->n_targets = n_stream_targets + examples->n_targets;
    info->n_positions = n_stream_targets + examples->n_positions;
    info->longest = sw_max(sw_min(n_stream_targets, dataset->seq_len), examples->longest);
    info->n_examples = (int64_t)examples->kept.n;
    info->n_truncated = examples->n_truncated;
    info->n_dropped = examples->n_dropped;
    info->n_lost_targets = examples->n_lost_targets;
    sw_unused_format(&dataset->unused, dataset->unused_text, sizeof dataset->unused_text);
    info->unused_fields = dataset->unused_text;
    info->n_sequences = sw_ceil_div(n_stream_targets, dataset->seq_len) + info->n_examples;
    info->steps_per_epoch = sw_ceil_div(info->n_sequences, dataset->batch);
    return check_targets(dataset, options);
}

/* Reads, and so checks, this rank's part of the stream and the blocks that all ranks compare. */
static sw_status scan(const sw_token_stream *stream, sw_shared_digest *digest)
{
    int64_t n_blocks = sw_ceil_div(stream->n_tokens, BLOCK_TOKENS);
    int64_t stride = sw_ceil_div(n_blocks, COMPARED_BLOCKS);
    sw_range own = sw_part(n_blocks, digest->n_ranks, digest->rank);
    int32_t *ids = malloc(BLOCK_TOKENS * sizeof *ids);
    if (!ids)
        return sw_fail_memory("a block of tokens");

    digest->sample = sw_random(0, (uint64_t)stream->n_tokens);
    sw_status status = SW_OK;
    for (int64_t block = 0; block < n_blocks && status == SW_OK; block++) {
        int64_t first = block * BLOCK_TOKENS, count = sw_min(BLOCK_TOKENS, stream->n_tokens - first);
        bool compared = block % stride == 0;
        if (!compared && (block < own.begin || block >= own.end))
            continue;
        status = sw_token_stream_read(stream, first, count, ids);
        if (status == SW_OK && compared)
            digest->sample = sw_digest(digest->sample, ids, (size_t)count * sizeof *ids);
        else if (status == SW_OK)
            sw_digest_add_to_rest(digest, block, ids, (size_t)count * sizeof *ids);
    }
    free(ids);
    return status;
}

/* Checkpoints record the digests, so they must stay the same from release to release. */
static sw_status take_digest(const sw_dataset *dataset, sw_shared_digest *digest)
{
    const int64_t compared_bytes = (int64_t)sizeof(int32_t) * BLOCK_TOKENS * COMPARED_BLOCKS;
    const sw_examples *examples = &dataset->examples;
    SW_TRY(scan(&dataset->stream, digest));
    SW_EACH (entry, examples->entries)
        SW_TRY(sw_entry_digest_examples(entry, compared_bytes, digest));

    /* The batches are those that the tokens and the sequence length imply, unless examples are dropped or are
     * cut at another length. */
    int64_t longest = sw_min(examples->longest_uncut, examples->max_length);
    if (examples->n_dropped > 0 || longest != sw_min(examples->longest_uncut, dataset->seq_len))
        digest->sample = sw_random(digest->sample, (uint64_t)longest);
    return SW_OK;
}

static sw_status compare_ranks(sw_dataset *dataset, sw_context *context, const sw_dataset_options *options,
                               const sw_inputs *inputs)
{
    sw_shared_digest digest = {.rank = sw_ranks_own(context), .n_ranks = sw_ranks_count(context)};
    SW_TRY(sw_ranks_agree(context, take_digest(dataset, &digest)));
    SW_TRY(sw_ranks_sum(context, &digest.rest));
    dataset->info.digest = digest.sample;
    dataset->info.full_digest = digest.sample + digest.rest;
    char what[SW_MESSAGE_BYTES];
    snprintf(what, sizeof what, "its data, %" PRId64 " tokens from '%s'%s", dataset->stream.n_tokens,
             options->files[0], options->n_files > 1 ? " and the files after it" : "");
    SW_TRY(sw_ranks_compare(context, dataset->info.digest, what));
    uint64_t sizes = 0;
    SW_EACH (tokens, dataset->stream.files)
        sizes = sw_random(sizes, (uint64_t)tokens->file.bytes);
    SW_TRY(sw_ranks_compare(context, sizes, "the sizes of its data files"));
    return sw_inputs_compare_tokens(context, inputs, what);
}

/* Collective. Each rank has read a part of the stream, and gets the checksums of the rest from the others. */
static sw_status share_checksums(const sw_token_stream *stream, sw_context *context)
{
    enum { RUN = 4096 };
    SW_EACH (tokens, stream->files)
        for (int64_t first = 0; first < tokens->file.n_blocks; first += RUN) {
            int64_t known[RUN], count = sw_min(RUN, tokens->file.n_blocks - first);
            uint32_t *own = tokens->file.checksums + first;
            for (int64_t i = 0; i < count; i++)
                known[i] = own[i];
            SW_TRY(sw_agree_max(context, known, (size_t)count));
            for (int64_t i = 0; i < count; i++)
                own[i] = (uint32_t)known[i];
        }
    return SW_OK;
}

/* Collective. */
static sw_status open_files(sw_dataset *dataset, sw_context *context, const sw_dataset_options *options,
                            sw_inputs *inputs)
{
    SW_TRY(sw_ranks_agree(context, check_options(options)));
    SW_TRY(sw_inputs_open_together(context, options, inputs));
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
    SW_TRY(sw_ranks_compare(context, digest_kinds(inputs), "its data, in the number of text files"));
    sw_mirror mirror = {0};
    sw_status status = sw_mirror_open_tokens(context, options, inputs, &mirror);
    SW_TRY(sw_ranks_agree(context, keep_mirror(dataset, &mirror, status)));
    SW_TRY(add_files(dataset, context, options, inputs));
    SW_TRY(sw_ranks_agree(context, count_sequences(dataset, options)));
    SW_TRY(compare_ranks(dataset, context, options, inputs));
    return sw_ranks_count(context) > 1 ? share_checksums(&dataset->stream, context) : SW_OK;
}

sw_status sw_dataset_open(sw_context *context, const sw_dataset_options *options, sw_dataset **dataset)
{
    SW_AS_GUEST;
    if (!dataset)
        return sw_ranks_agree(context, sw_fail(SW_ERR_ARGUMENT, "sw_dataset_open: dataset is NULL"));
    *dataset = NULL;
    sw_dataset_options ours;
    SW_TRY(sw_ranks_agree(context, sw_struct_import(&ours, sizeof ours, options, "sw_dataset_options")));
    *dataset = calloc(1, sizeof **dataset);
    sw_inputs inputs = {0};
    sw_status status = *dataset ? open_files(*dataset, context, &ours, &inputs)
                                : sw_ranks_agree(context, sw_fail_memory("a dataset"));
    sw_inputs_close(&inputs);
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
    SW_EACH (mirror, dataset->mirrors)
        sw_mirror_close(mirror);
    free(dataset->mirrors.at);
    free(dataset->parts.at);
    free(dataset);
}

sw_status sw_dataset_describe(const sw_dataset *dataset, sw_dataset_info *info)
{
    if (!dataset)
        return sw_fail(SW_ERR_ARGUMENT, "sw_dataset_describe: dataset is NULL");
    return sw_struct_export(info, &dataset->info, sizeof dataset->info, "sw_dataset_info");
}
