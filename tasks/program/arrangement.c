/* A job on its mesh: which samples each rank has, and over which ranks each parameter lies. */
#include "tasks/program/job.h"

#include "mesh/weights.h"
#include "tasks/program/packing.h"
#include "tasks/program/split.h"

#include <math.h>
#include <stdlib.h>

/* ---- Weights ---- */

void sw_least_along(const sw_grid *grid, sw_dims dims, const double *by_rank, double *by_index)
{
    for (int index = sw_grid_peers(grid, dims, 0).size; index-- > 0;)
        by_index[index] = INFINITY;
    for (int rank = sw_grid_n_ranks(grid); rank-- > 0;) {
        double *least = &by_index[sw_grid_peers(grid, dims, rank).index];
        *least = fmin(*least, by_rank[rank]);
    }
}

int sw_job_first_part(const sw_job *job, int rank)
{
    sw_peers parts = sw_grid_peers(&job->grid, sw_grid_dim(&job->grid, "tensor"), rank);
    for (int part = 0; part < parts.size; part++)
        rank = (int)sw_min(rank, sw_peer_rank(&parts, part));
    return rank;
}

static sw_status check_weights(const char *what, const double *weights, int64_t n, int n_wanted, bool by_part)
{
    if (n != n_wanted)
        return sw_fail(SW_ERR_SETTING, "%lld %s were given, but %d are needed: one for each %s", (long long)n,
                       what, n_wanted, by_part ? "group of ranks along \"tensor\"" : "rank");
    double sum = 0;
    for (int i = 0; i < n_wanted; i++) {
        if (!(weights[i] >= 0))
            return sw_fail(SW_ERR_SETTING, "number %d of the %s is %g, but must be 0 or more", i, what,
                           weights[i]);
        sum += weights[i];
    }
    return sum > 0 && isfinite(sum) ? SW_OK : sw_fail(SW_ERR_SETTING, "the %s add up to %g", what, sum);
}

/* People count the ranks that split the batch in the launcher's order, whatever their places in the mesh. */
static sw_status expand_shares(sw_job *job, const double *shares, int64_t n)
{
    int n_ranks = sw_grid_n_ranks(&job->grid);
    SW_TRY(check_weights("shares", shares, n, sw_job_n_shares(job), sw_job_n_parts(job) > 1));
    job->shares = calloc((size_t)n_ranks, sizeof *job->shares);
    if (!job->shares)
        return sw_fail_memory("the ranks' shares");
    for (int rank = 0; shares && rank < n_ranks; rank++) {
        int first = sw_job_first_part(job, rank);
        job->shares[rank] = first == rank ? *shares++ : job->shares[first];
    }
    return SW_OK;
}

static sw_status read_weights(const char *text, int n_ranks, double **weights, int64_t *n)
{
    *n = sw_weights_parse(text, NULL, 0);
    if (*n < 0) /* it is a word */
        return SW_OK;
    *weights = calloc((size_t)n_ranks, sizeof **weights);
    if (!*weights)
        return sw_fail_memory("the ranks' weights");
    sw_weights_parse(text, *weights, n_ranks);
    return SW_OK;
}

sw_status sw_job_take_weights(sw_job *job, const sw_trainer_options *options)
{
    int n_ranks = sw_grid_n_ranks(&job->grid);
    int64_t n;
    SW_TRY(read_weights(job->config->shards, n_ranks, &job->shard_weights, &n));
    if (job->shard_weights)
        SW_TRY(check_weights("weights in SHARDWEAVE_SHARDS", job->shard_weights, n, n_ranks, false));
    if (options->n_shares)
        return expand_shares(job, options->shares, options->shares ? (int64_t)options->n_shares : 0);
    job->wants_adaptive_shares = strcmp(job->config->shares, "adaptive") == 0;
    double *listed = NULL;
    SW_TRY(read_weights(job->config->shares, n_ranks, &listed, &n));
    sw_status status = listed ? expand_shares(job, listed, n) : SW_OK;
    free(listed);
    return status;
}

/* ---- Arranging ---- */

sw_status sw_job_share_batch(sw_job *job)
{
    int n = sw_job_n_shares(job);
    free(job->first_samples);
    job->first_samples = calloc((size_t)n + 1, sizeof *job->first_samples);
    double *weights = calloc((size_t)n, sizeof *weights);
    sw_status status = job->first_samples && weights ? SW_OK : sw_fail_memory("the ranks' shares");
    if (status == SW_OK && job->shares)
        sw_least_along(&job->grid, job->batch_dims, job->shares, weights);
    if (status == SW_OK && sw_job_packs(job))
        status = sw_packing_share(job, job->shares ? weights : NULL);
    else if (status == SW_OK)
        sw_apportion(job->batch, job->shares ? weights : NULL, n, job->first_samples);
    job->most_samples = 0;
    for (int index = 0; status == SW_OK && index < n; index++)
        job->most_samples = sw_max(job->most_samples, sw_length(sw_job_share(job, index)));
    free(weights);
    return status;
}

/* An optimizer with rounds sums across a parameter's rows and columns, or needs all of it. Such a parameter
 * is stored as if it had no split, and each rank cuts its part out of the gathered whole. */
static bool is_divided(const sw_job *job, const sw_value *parameter)
{
    return parameter->split.groups && sw_job_n_parts(job) > 1 &&
           (parameter->frozen || !job->training ||
            sw_optimizer_n_rounds(job->memberships[parameter->ordinal].optimizer) == 0);
}

static sw_status place_parameter(sw_job *job, const sw_value *parameter)
{
    const sw_grid *grid = &job->grid;
    sw_dims all = sw_grid_all_dims(grid), *dims = &job->sharded_over[parameter->ordinal];
    *dims = all & ~sw_grid_dim(grid, "replicate");
    if (parameter->sharded_over && sw_grid_find_dims(grid, all, parameter->sharded_over, dims) != SW_OK)
        return sw_fail(SW_ERR_ARGUMENT, "the parameter '%s': %s", sw_value_name(parameter), sw_last_error());
    job->divided[parameter->ordinal] = is_divided(job, parameter);
    if (job->divided[parameter->ordinal])
        *dims &= job->batch_dims;
    return SW_OK;
}

sw_status sw_job_arrange(sw_job *job, sw_grid grid)
{
    job->grid = grid;
    job->batch_dims = sw_grid_all_dims(&grid) & ~sw_grid_dim(&grid, "tensor");
    SW_TRY(sw_check_splits(job->graph, sw_job_n_parts(job), sw_grid_n_ranks(&grid)));
    SW_TRY(sw_job_share_batch(job));
    SW_EACH (parameter, job->graph->parameters)
        SW_TRY(place_parameter(job, *parameter));
    return SW_OK;
}

/* ---- Queries ---- */

int sw_job_n_shares(const sw_job *job)
{
    return sw_grid_peers(&job->grid, job->batch_dims, 0).size;
}

int sw_job_n_parts(const sw_job *job)
{
    return sw_grid_n_ranks(&job->grid) / sw_job_n_shares(job);
}

int sw_job_share_index(const sw_job *job, int rank)
{
    return sw_grid_peers(&job->grid, job->batch_dims, rank).index;
}

sw_range sw_job_share(const sw_job *job, int index)
{
    return (sw_range){job->first_samples[index], job->first_samples[index + 1]};
}

sw_range sw_job_samples(const sw_job *job, int rank)
{
    return sw_job_share(job, sw_job_share_index(job, rank));
}

int64_t sw_job_most_samples(const sw_job *job)
{
    return job->most_samples;
}

/* The planner tries no micro-batch that makes a value larger than this. Only the logits could be, as they are
 * made in tiles, and a trial takes time for each of those. */
static int64_t most_samples_at_once(const sw_job *job)
{
    const int64_t most_elements = INT64_C(1) << 33;
    int64_t largest = 1;
    SW_EACH (value, job->graph->values)
        if ((*value)->signature.batched)
            largest = sw_max(largest, sw_value_n_elements(*value));
    return sw_max(1, most_elements / largest);
}

int64_t sw_job_largest_micro_batch(const sw_job *job)
{
    const sw_packing *packing = &job->packing;
    int64_t most = sw_min(sw_job_most_samples(job), most_samples_at_once(job));
    if (!sw_job_packs(job))
        return job->micro_batch == SW_AUTO ? most : sw_min(sw_job_share_limit(job), job->micro_batch);
    most = sw_min(job->micro_batch == SW_AUTO ? most : job->micro_batch,
                  packing->most_samples * packing->longest);
    return sw_max(most, packing->longest);
}

/* Under tensor parallelism the ranks exchange a micro-batch's whole room, so spare room would cost time. */
int64_t sw_job_roomiest_micro_batch(const sw_job *job)
{
    if (!sw_job_adapts(job) || job->micro_batch != SW_AUTO || sw_job_n_parts(job) > 1)
        return sw_job_largest_micro_batch(job);
    int64_t most = sw_min(sw_job_share_limit(job), most_samples_at_once(job));
    if (sw_job_packs(job))
        most = sw_min(most, job->packing.most_samples * job->packing.longest);
    return sw_max(most, sw_job_largest_micro_batch(job));
}

int64_t sw_job_smallest_micro_batch(const sw_job *job)
{
    return job->micro_batch == SW_AUTO ? sw_max(1, job->packing.longest) : sw_job_largest_micro_batch(job);
}

int64_t sw_job_n_micro_batches(const sw_job *job, const sw_choice *choice)
{
    int64_t by_size = sw_ceil_div(sw_job_most_samples(job), choice->micro_batch);
    if (!sw_job_packs(job))
        return by_size;
    double on_fastest = (double)job->batch * (double)sw_job_most_samples(job) /
                        (double)job->first_samples[sw_job_n_shares(job)];
    return sw_max(by_size, sw_ceil_div((int64_t)ceil(on_fastest), job->packing.most_samples));
}

sw_range sw_job_micro_batch(const sw_job *job, int share, int64_t index, int64_t n)
{
    sw_range all = sw_job_share(job, share), part = sw_part(sw_length(all), n, index);
    return (sw_range){all.begin + part.begin, all.begin + part.end};
}
