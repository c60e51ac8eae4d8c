/* Which sequences a step's batch holds, and reading them. */
#include "formats/dataset/dataset.h"

#include <shardweave/ops.h>

#include "base/error.h"
#include "base/random.h"
#include "formats/dataset/shuffle.h"

#include <inttypes.h>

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
