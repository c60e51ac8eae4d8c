#include "cli/job/batch.h"

#include "cli/job/job.h"

#include <stdlib.h>

/* The planner is shown the first batches of an epoch, up to about this many sequences. */
enum { DESCRIBED_SEQUENCES = 4096 };

/* ---- Before the first step ---- */

static int64_t find_longest(const cli_job *job)
{
    sw_dataset_info val = {.size = sizeof val};
    if (job->val_dataset)
        sw_dataset_describe(job->val_dataset, &val);
    return job->data_info.n_examples + val.n_examples > 0 ? sw_max(job->data_info.longest, val.longest) : 0;
}

sw_status cli_batch_prepare(cli_job *job)
{
    cli_batch *batch = &job->batch;
    int64_t size = sw_dataset_n_samples(job->dataset, 1);
    int64_t n_batches = sw_min(job->data_info.n_sequences / size, sw_ceil_div(DESCRIBED_SEQUENCES, size));
    batch->longest = find_longest(job);
    batch->n_lengths = (size_t)(n_batches * size);
    int64_t bytes = 3 * (int64_t)(batch->n_lengths * sizeof *batch->lengths);
    if (bytes > SW_MIB)
        SW_TRY(sw_memory_check(bytes, "the batch"));
    batch->lengths = calloc(batch->n_lengths, sizeof *batch->lengths);
    batch->n_targets = calloc(batch->n_lengths, sizeof *batch->n_targets);
    batch->own = calloc((size_t)size, sizeof *batch->own);
    if (!batch->lengths || !batch->n_targets || !batch->own)
        return sw_fail_memory("the lengths of a batch");
    for (int64_t i = 0; i < n_batches; i++)
        SW_TRY(
            sw_dataset_measure(job->dataset, i + 1, batch->lengths + i * size, batch->n_targets + i * size));
    return SW_OK;
}

void cli_batch_describe(const cli_batch *batch, sw_trainer_options *options)
{
    options->longest = batch->longest;
    options->lengths = batch->lengths;
    options->n_targets = batch->n_targets;
    options->n_lengths = batch->n_lengths;
}

static void free_tokens(cli_batch *batch)
{
    free(batch->ids);
    free(batch->targets);
    batch->ids = batch->targets = NULL;
    batch->room = 0;
}

void cli_batch_free(cli_batch *batch)
{
    free_tokens(batch);
    free(batch->lengths);
    free(batch->n_targets);
    free(batch->own);
}

/* ---- Reading ---- */

static sw_status make_room(cli_batch *batch, int64_t n_positions)
{
    if (n_positions <= batch->room)
        return SW_OK;
    free_tokens(batch);
    batch->ids = calloc((size_t)n_positions, sizeof *batch->ids);
    batch->targets = calloc((size_t)n_positions, sizeof *batch->targets);
    batch->room = n_positions;
    return batch->ids && batch->targets ? SW_OK : sw_fail_memory("a batch of tokens");
}

static sw_status read_padded(cli_job *job, sw_dataset *dataset, int64_t step)
{
    int64_t first, count;
    sw_trainer_samples(job->trainer, sw_dataset_n_samples(dataset, step), &first, &count);
    SW_TRY(make_room(&job->batch, count * job->seq_len));
    return sw_dataset_read(dataset, step, first, count, job->batch.ids, job->batch.targets);
}

static sw_status read_packed(cli_job *job, sw_dataset *dataset, int64_t step)
{
    cli_batch *batch = &job->batch;
    int64_t n_own, n_positions = 0;
    SW_TRY(sw_dataset_measure(dataset, step, batch->lengths, batch->n_targets));
    SW_TRY(sw_trainer_pack(job->trainer, sw_dataset_n_samples(dataset, step), batch->lengths,
                           batch->n_targets, batch->own, &n_own));
    for (int64_t i = 0; i < n_own; i++)
        n_positions += batch->lengths[batch->own[i]];
    SW_TRY(make_room(batch, n_positions));
    for (int64_t i = 0, at = 0; i < n_own; at += batch->lengths[batch->own[i++]])
        SW_TRY(sw_dataset_read_sequence(dataset, step, batch->own[i], batch->ids + at, batch->targets + at));
    return SW_OK;
}

int64_t cli_batch_read(cli_job *job, sw_dataset *dataset, int64_t step)
{
    sw_status status = (job->batch.longest ? read_packed : read_padded)(job, dataset, step);
    sw_error_keep(&job->batch.read_failure, status);
    if (status != SW_OK)
        free_tokens(&job->batch);
    return sw_dataset_n_samples(dataset, step);
}

int64_t cli_batch_count_positions(cli_job *job, const sw_dataset *dataset, int64_t step)
{
    int64_t n_positions = 0;
    sw_dataset_measure(dataset, step, job->batch.lengths, NULL);
    for (int64_t i = sw_dataset_n_samples(dataset, step); i-- > 0;)
        n_positions += job->batch.lengths[i];
    return n_positions;
}

sw_status cli_job_explain(cli_job *job, sw_status step_status)
{
    if (step_status == SW_OK || step_status == SW_ERR_PEER_LOST)
        return step_status;
    sw_error step = {0}, read = job->batch.read_failure;
    job->batch.read_failure.status = SW_OK;
    sw_error_keep(&step, step_status);
    SW_TRY(sw_agree(job->context, sw_error_raise(&read)));
    return sw_error_raise(&step);
}
