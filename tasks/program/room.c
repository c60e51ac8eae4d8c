/* The room that a rank has for samples: in one micro-batch, and in a whole step.
 *
 * Fixed shares need just the room that they fill. Adaptive shares change from step to step under one plan, so
 * a share that grows first fills its micro-batch's room, and then takes more micro-batches. */
#include "tasks/program/job.h"

#include <math.h>

bool sw_job_adapts(const sw_job *job)
{
    return job->wants_adaptive_shares && job->training && sw_job_n_shares(job) > 1;
}

bool sw_job_repeats(const sw_job *job, const sw_choice *choice)
{
    return sw_job_packs(job) || sw_job_adapts(job) || sw_job_n_micro_batches(job, choice) > 1;
}

int64_t sw_job_share_limit(const sw_job *job)
{
    if (!sw_job_adapts(job))
        return job->most_samples;
    int64_t whole_batch = sw_job_packs(job) ? job->batch * job->packing.longest : job->batch;
    return sw_min(SW_MOST_GROWTH * job->most_samples, whole_batch);
}

int64_t sw_job_step_room(const sw_job *job, int share)
{
    return sw_job_adapts(job) ? sw_job_share_limit(job) : sw_length(sw_job_share(job, share));
}

/* Shares that start unequal reflect the ranks' hardware, so their rooms are in the same proportion. */
int64_t sw_job_room(const sw_job *job, const sw_choice *choice, int share)
{
    if (!sw_job_adapts(job))
        return sw_length(sw_job_micro_batch(job, share, 0, sw_job_n_micro_batches(job, choice)));
    double part = job->shares ? (double)sw_length(sw_job_share(job, share)) / (double)job->most_samples : 1;
    return sw_max(1, (int64_t)ceil(part * (double)choice->micro_batch));
}

int64_t sw_job_parts_of_room(const sw_job *job, const sw_choice *choice, int share)
{
    if (!sw_job_adapts(job) || sw_job_packs(job) || sw_job_workers_cut_for(job, share) == 1)
        return 1;
    int64_t usual = sw_length(sw_job_micro_batch(job, share, 0, sw_job_n_micro_batches(job, choice)));
    return sw_min(SW_MOST_GROWTH, sw_ceil_div(sw_job_room(job, choice, share), sw_max(1, usual)));
}

/* Each packed sample may get a micro-batch to itself. */
int64_t sw_job_most_micro_batches(const sw_job *job, const sw_choice *choice)
{
    if (sw_job_packs(job))
        return job->batch;
    int64_t most = sw_job_n_micro_batches(job, choice);
    for (int share = sw_job_adapts(job) ? sw_job_n_shares(job) : 0; share-- > 0;)
        most = sw_max(most, sw_ceil_div(sw_job_share_limit(job), sw_job_room(job, choice, share)));
    return most;
}
