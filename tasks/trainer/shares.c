#include "tasks/trainer/trainer.h"

#include "base/random.h"

#include <stdlib.h>

/* A packed batch has this many units for each sample and share, so equal shares are exactly equal. */
enum { PACKED_UNITS = 4 };

static int own_share(const sw_trainer *trainer)
{
    return sw_job_share_index(&trainer->job, trainer->context->rank);
}

/* ---- Creating ---- */

/* The job's packed shares count positions, and are converted into units here. */
static bool create_packed_balancer(const sw_job *job, sw_shares *shares)
{
    int n = sw_job_n_shares(job);
    int64_t units_per_sample = (int64_t)PACKED_UNITS * n, n_units = units_per_sample * job->batch, most = 0;
    for (int i = 1; i <= n; i++) {
        double part = (double)job->first_samples[i] / (double)job->first_samples[n];
        shares->firsts[i] = (int64_t)(part * (double)n_units + 0.5);
        most = sw_max(most, shares->firsts[i] - shares->firsts[i - 1]);
    }
    for (int64_t i = 0; i < job->packing.n_expected; i++)
        shares->sample_cost += job->packing.expected[i].cost / (double)job->packing.n_expected;
    return sw_balancer_create(&shares->balancer, n, shares->firsts, units_per_sample, SW_MOST_GROWTH * most);
}

sw_status sw_shares_create(sw_trainer *trainer)
{
    const sw_job *job = &trainer->job;
    sw_shares *shares = trainer->shares = calloc(1, sizeof *shares);
    size_t n = (size_t)sw_job_n_shares(job);
    if (!shares || !(shares->firsts = calloc(n + 1, sizeof *shares->firsts)))
        return sw_fail_memory("the ranks' shares");
    memcpy(shares->firsts, job->first_samples, (n + 1) * sizeof *shares->firsts);
    if (!sw_job_adapts(job))
        return SW_OK;
    bool created = sw_job_packs(job) ? create_packed_balancer(job, shares)
                                     : sw_balancer_create(&shares->balancer, (int)n, shares->firsts, 1,
                                                          sw_job_share_limit(job));
    for (sw_step *step = trainer->steps; step < trainer->steps + SW_STEPS_IN_FLIGHT; step++) {
        step->first_samples = calloc(n + 1, sizeof *step->first_samples);
        step->data.loads = calloc(n, sizeof *step->data.loads);
        step->data.fixed_ns = &shares->fixed_ns;
        created &= step->first_samples && step->data.loads;
    }
    return created ? SW_OK : sw_fail_memory("the ranks' shares");
}

void sw_shares_destroy(sw_trainer *trainer)
{
    for (sw_step *step = trainer->steps; step < trainer->steps + SW_STEPS_IN_FLIGHT; step++) {
        free(step->first_samples);
        free(step->data.loads);
    }
    if (!trainer->shares)
        return;
    sw_balancer_free(&trainer->shares->balancer);
    free(trainer->shares->firsts);
    free(trainer->shares);
}

/* ---- The next step's samples ---- */

/* Returns a share's first sample in a batch of this size. Adaptive shares divide a short batch in the same
 * proportions as a full one, whereas fixed shares keep their places and lose the end of it. */
static int64_t first_sample_of(const sw_trainer *trainer, int share, int64_t n_samples)
{
    __extension__ typedef __int128 wide;
    int64_t first = trainer->shares->firsts[share], batch = trainer->job.batch;
    n_samples = sw_min(sw_max(0, n_samples), batch);
    return sw_job_adapts(&trainer->job) ? (int64_t)((wide)first * n_samples / batch)
                                        : sw_min(first, n_samples);
}

static void note_asking(sw_shares *shares)
{
    shares->was_asked = true;
    shares->is_news = false;
}

void sw_trainer_samples(const sw_trainer *trainer, int64_t n_samples, int64_t *first, int64_t *count)
{
    sw_range own = {0};
    if (trainer && !sw_job_packs(&trainer->job)) {
        own = (sw_range){first_sample_of(trainer, own_share(trainer), n_samples),
                         first_sample_of(trainer, own_share(trainer) + 1, n_samples)};
        note_asking(trainer->shares);
    }
    if (first)
        *first = own.begin;
    if (count)
        *count = sw_length(own);
}

const int64_t *sw_shares_for_packing(sw_trainer *trainer)
{
    note_asking(trainer->shares);
    return trainer->shares->firsts;
}

size_t sw_trainer_adaptive_shares(const sw_trainer *trainer, double *shares, size_t capacity)
{
    if (!trainer || !sw_job_adapts(&trainer->job))
        return 0;
    const sw_job *job = &trainer->job;
    size_t n = 0;
    for (int rank = 0; rank < sw_grid_n_ranks(&job->grid); rank++) {
        if (sw_job_first_part(job, rank) != rank)
            continue;
        const int64_t *first = trainer->shares->firsts + sw_job_share_index(job, rank);
        if (shares && n < capacity)
            shares[n] = (double)(first[1] - first[0]) / (double)trainer->shares->balancer.units_per_sample;
        n++;
    }
    return n;
}

/* ---- A step's samples ---- */

sw_range sw_step_share(const sw_step *step, int share)
{
    const int64_t *firsts = step->first_samples ? step->first_samples : step->trainer->job.first_samples;
    return (sw_range){firsts[share], firsts[share + 1]};
}

sw_range sw_step_micro_batch(const sw_step *step, int share, int64_t index)
{
    sw_range all = sw_step_share(step, share), part = sw_part(sw_length(all), step->n_micro_batches, index);
    return (sw_range){all.begin + part.begin, all.begin + part.end};
}

/* The share that fills its room most often decides the number of micro-batches. */
static void divide_padded_batch(sw_step *step)
{
    const sw_trainer *trainer = step->trainer;
    step->n_micro_batches = 1;
    for (int share = 0; share < sw_job_n_shares(&trainer->job); share++) {
        step->first_samples[share + 1] = first_sample_of(trainer, share + 1, step->data.n_samples);
        int64_t room = sw_job_room(&trainer->job, &trainer->plan.choice, share);
        step->n_micro_batches =
            sw_max(step->n_micro_batches, sw_ceil_div(sw_length(sw_step_share(step, share)), room));
    }
}

static double count_own_samples(const sw_step *step)
{
    const sw_trainer *trainer = step->trainer;
    int share = own_share(trainer);
    if (!sw_job_packs(&trainer->job))
        return (double)sw_length(sw_step_share(step, share));
    double cost = 0;
    for (int64_t i = 0; i < step->packed.n_samples; i++)
        cost += step->packed.samples[i].share == share ? step->packed.samples[i].cost : 0;
    return cost / trainer->shares->sample_cost;
}

/* ---- Adapting ---- */

/* Takes the loads of the step that had this record before. Those of the first step are left out, as that step
 * touches its memory for the first time. */
static void observe(sw_shares *shares, sw_step_data *ended)
{
    if (ended->has_loads && shares->n_observed++ > 0)
        sw_balancer_observe(&shares->balancer, ended->loads);
    ended->has_loads = false;
}

static void move_on(sw_trainer *trainer)
{
    sw_shares *shares = trainer->shares;
    uint64_t digest = 0;
    int64_t before[2];
    memcpy(before, shares->firsts + own_share(trainer), sizeof before);
    sw_balancer_divide(&shares->balancer, shares->firsts);
    for (int share = 0; share < shares->balancer.n_shares; share++)
        digest = sw_random(digest, (uint64_t)shares->firsts[share]);
    shares->digest = digest;
    shares->is_news |= memcmp(before, shares->firsts + own_share(trainer), sizeof before) != 0;
}

sw_status sw_shares_assign(sw_step *step)
{
    sw_trainer *trainer = step->trainer;
    sw_shares *shares = trainer->shares;
    bool packs = sw_job_packs(&trainer->job), adapts = sw_job_adapts(&trainer->job);
    step->n_micro_batches = packs ? step->packed.n_micro_batches : trainer->plan.n_micro_batches;
    if (adapts && !packs)
        divide_padded_batch(step);
    step->data.first_sample = packs ? 0 : sw_step_share(step, own_share(trainer)).begin;
    if (!adapts)
        return SW_OK;

    bool is_news = shares->is_news;
    observe(shares, &step->data);
    step->data.n_own_samples = count_own_samples(step);
    step->data.samples_ns = 0;
    step->data.may_adapt = step->routine == SW_TRAIN && atomic_exchange(&shares->was_asked, false);
    if (step->routine == SW_TRAIN)
        move_on(trainer);
    return is_news
               ? sw_fail(SW_ERR_STATE, "this rank's share of the batch has changed; with adaptive shares, "
                                       "call sw_trainer_samples() before every step and evaluation")
               : SW_OK;
}

/* Beside an accelerator, the host's work is not the step's time. */
void sw_shares_add_time(sw_step *step, const sw_run *run)
{
    const sw_job *job = &step->trainer->job;
    const sw_task *task = run->task;
    if (!step->data.loads || step->routine != SW_TRAIN || task->collective ||
        task->on_accelerator != (job->device->driver != NULL))
        return;
    bool is_for_samples = task->kind == SW_FORWARD || task->kind == SW_BACKWARD;
    atomic_fetch_add(is_for_samples ? &step->data.samples_ns : step->data.fixed_ns,
                     (int64_t)((run->end_s - run->start_s) * 1e9 / job->n_workers));
}
