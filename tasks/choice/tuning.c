#include "tasks/choice/tuning.h"

#include <shardweave/insight.h>

#include "base/text.h"
#include "tasks/choice/search.h"
#include "tasks/program/split.h"

#include <math.h>
#include <stdlib.h>

/* Measurements are noisy, so equal shares and plain sharding stay unless the gain is clear. */
static const double SHARES_MUST_GAIN = 1.1, MESH_MUST_GAIN = 1.05;

typedef struct tuner {
    sw_job *job;
    const sw_survey *survey;
    const sw_budget *budget;
    int n_ranks;
    bool picks_shards;
    double *speeds, *counts; /* by share */
    int64_t *votes;          /* by rank */
} tuner;

/* Agrees on a local step's outcome. */
static sw_status agree(const sw_budget *budget, sw_status status)
{
    int64_t failed = status != SW_OK;
    if (budget->vote)
        SW_TRY(budget->vote(budget->user, &failed, 1));
    return status == SW_OK && failed ? sw_fail_memory("another rank's plan") : status;
}

static sw_status make_room(const tuner *t, double **weights)
{
    *weights = calloc((size_t)t->n_ranks, sizeof **weights);
    return agree(t->budget, *weights ? SW_OK : sw_fail_memory("the ranks' weights"));
}

static void drop(double **weights)
{
    free(*weights);
    *weights = NULL;
}

/* ---- Shares ---- */

double sw_share_out(int64_t total, const double *speeds, int n, double *counts)
{
    double sum = 0, left = (double)total, last_done = 0;
    for (int i = 0; i < n; i++)
        sum += speeds[i];
    for (int i = 0; i < n; i++)
        left -= counts[i] = floor((double)total * speeds[i] / sum);
    for (int64_t item = 0; item < (int64_t)left; item++) {
        int soonest = 0;
        for (int i = 1; i < n; i++)
            soonest = (counts[i] + 1) * speeds[soonest] < (counts[soonest] + 1) * speeds[i] ? i : soonest;
        counts[soonest]++;
    }
    for (int i = 0; i < n; i++)
        last_done = fmax(last_done, counts[i] / speeds[i]);
    return last_done;
}

/* The ranks along "tensor" work in step, at the pace of the slowest. */
static sw_status share_by_speed(const tuner *t)
{
    sw_job *job = t->job;
    int n = sw_job_n_shares(job);
    sw_least_along(&job->grid, job->batch_dims, t->survey->speeds, t->speeds);
    int64_t total =
        sw_job_packs(job) ? INT64_C(100) * n : job->batch; /* packed shares need not be whole samples */
    double best = sw_share_out(total, t->speeds, n, t->counts), equal = 0;
    for (int i = 0; i < n; i++)
        equal = fmax(equal, (double)sw_length(sw_part(total, n, i)) / t->speeds[i]);
    if (equal <= best * SHARES_MUST_GAIN)
        return SW_OK;
    SW_TRY(make_room(t, &job->shares));
    for (int rank = 0; rank < t->n_ranks; rank++)
        job->shares[rank] = t->counts[sw_job_share_index(job, rank)];
    return agree(t->budget, sw_job_arrange(job, job->grid));
}

void sw_budget_pick_busiest(const sw_job *job, const sw_budget *budget)
{
    for (int rank = budget->stand_ins ? sw_grid_n_ranks(&job->grid) : 0; rank-- > 0;) {
        int *busiest = &budget->ranks[budget->stand_ins[rank]].rank;
        if (sw_length(sw_job_samples(job, rank)) >= sw_length(sw_job_samples(job, *busiest)))
            *busiest = rank;
    }
}

/* ---- Shards ---- */

/* A rank's weight is the room that it would have left, in MiB, if it held next to no shard. */
static sw_status shard_by_budget(const tuner *t)
{
    sw_job *job = t->job;
    int64_t spare_bytes = -1;
    if (!t->survey->budgets_are_stated)
        SW_TRY(sw_budget_spare(job, t->budget, false, &spare_bytes));
    if (spare_bytes >= 0)
        return SW_OK;

    const sw_budget *budget = t->budget;
    SW_TRY(make_room(t, &job->shard_weights));
    memset(t->votes, 0, (size_t)t->n_ranks * sizeof *t->votes);
    sw_status status = SW_OK;
    for (sw_rank_budget *own = budget->ranks; status == SW_OK && own < budget->ranks + budget->n_ranks;
         own++) {
        for (int rank = 0; rank < t->n_ranks; rank++)
            job->shard_weights[rank] = rank == own->rank ? 1e-9 : 1;
        status = sw_budget_spare(job, &(sw_budget){own, .n_ranks = 1}, true, &spare_bytes);
        t->votes[own->rank] = spare_bytes / SW_MIB;
    }
    SW_TRY(agree(budget, status));
    if (budget->vote)
        SW_TRY(budget->vote(budget->user, t->votes, t->n_ranks));
    for (int rank = 0; rank < t->n_ranks; rank++) {
        int voter = budget->stand_ins ? budget->ranks[budget->stand_ins[rank]].rank : rank;
        job->shard_weights[rank] = (double)sw_max(1, t->votes[voter]);
    }
    return SW_OK;
}

/* ---- The mesh ---- */

static sw_status arrange_on(const tuner *t, sw_grid grid)
{
    if (t->survey->speeds)
        drop(&t->job->shares);
    if (t->picks_shards)
        drop(&t->job->shard_weights);
    SW_TRY(agree(t->budget, sw_job_arrange(t->job, grid)));
    if (t->survey->speeds)
        SW_TRY(share_by_speed(t));
    sw_budget_pick_busiest(t->job, t->budget);
    return t->picks_shards ? shard_by_budget(t) : SW_OK;
}

bool sw_job_needs_mesh_choice(const sw_job *job)
{
    return job->mesh_is_open && job->training && sw_grid_n_hosts(&job->grid) > 1;
}

/* Whether the rank order's runs of this many ranks each lie within a host. */
static bool stay_within_hosts(const sw_rank_order *order, int run)
{
    for (int host = 0; host < order->n_hosts; host++)
        if (sw_length(sw_rank_order_host(order, host)) % run)
            return false;
    return true;
}

/* Whether the rank order's runs of this many ranks each consist of whole hosts. */
static bool take_whole_hosts(const sw_rank_order *order, int run)
{
    for (int place = run; place < order->n_ranks; place += run)
        if (order->hosts[order->ranks[place]] == order->hosts[order->ranks[place - 1]])
            return false;
    return true;
}

static sw_grid grid_of(const tuner *t, int n_replicas, int n_parts)
{
    char text[64] = "shard";
    if (n_replicas > 1)
        sw_append(text, sizeof text, ",replicate=%d", n_replicas);
    if (n_parts > 1)
        sw_append(text, sizeof text, ",tensor=%d", n_parts);
    sw_grid grid;
    sw_grid_parse(text, t->n_ranks, &grid);
    grid.order = t->job->grid.order;
    return grid;
}

typedef struct candidate {
    sw_grid grid;
    double step_s;
} candidate;

static sw_status try_mesh(const tuner *t, int n_replicas, int n_parts, double to_beat_s,
                          sw_lower_bounds *bounds, candidate *rival)
{
    rival->grid = grid_of(t, n_replicas, n_parts);
    SW_TRY(arrange_on(t, rival->grid));
    return sw_budget_time(t->job, t->budget, to_beat_s, bounds, &rival->step_s);
}

static void explain_mesh(const tuner *t, const candidate *best, const candidate *plain, char *reasons)
{
    sw_append(reasons, SW_LINE_BYTES, "the mesh ");
    sw_grid_describe(&best->grid, sw_grid_all_dims(&best->grid), reasons, SW_LINE_BYTES);
    sw_append(reasons, SW_LINE_BYTES, ", for %.3g Gbit/s between hosts", t->survey->link_bytes_per_s * 8e-9);
    if (best->step_s < plain->step_s && isfinite(plain->step_s))
        sw_append(reasons, SW_LINE_BYTES, ": %.2f times as fast as plain sharding",
                  plain->step_s / best->step_s);
    else if (best->step_s < plain->step_s)
        sw_append(reasons, SW_LINE_BYTES, ", as plain sharding does not fit");
}

/* Replicas take whole hosts, and tensor parallelism stays within one. Each loop ends once more stops helping.
 */
static sw_status choose_mesh(const tuner *t, sw_grid *chosen, char *reasons)
{
    const sw_rank_order *order = t->job->grid.order;
    bool shares_are_pinned = t->job->shares && !t->survey->speeds; /* by rank, which "tensor" would group */
    int most_parts =
        shares_are_pinned ? 1 : (int)sw_min(sw_most_parts(t->job->graph), t->n_ranks / order->n_hosts);
    candidate plain, best, rival;
    sw_lower_bounds bounds = {0};
    SW_TRY(try_mesh(t, 1, 1, INFINITY, &bounds, &plain));
    best = plain;
    for (int n_parts = 1; n_parts <= most_parts; n_parts++) {
        if (!stay_within_hosts(order, n_parts))
            continue;
        double before_s = best.step_s;
        if (n_parts > 1) /* each rank has more samples now, and less of each */
            bounds.n = 0;
        for (int n_replicas = n_parts == 1 ? 2 : 1; n_replicas <= order->n_hosts; n_replicas++) {
            if (t->n_ranks % (n_replicas * n_parts) || !take_whole_hosts(order, t->n_ranks / n_replicas))
                continue;
            SW_TRY(try_mesh(t, n_replicas, n_parts, best.step_s / MESH_MUST_GAIN, &bounds, &rival));
            if (isinf(rival.step_s)) /* more replicas take more memory */
                break;
            best = rival.step_s * MESH_MUST_GAIN < best.step_s ? rival : best;
        }
        if (n_parts > 1 && isfinite(before_s) && best.step_s >= before_s)
            break;
    }
    explain_mesh(t, &best, &plain, reasons);
    *chosen = best.grid;
    return SW_OK;
}

/* ---- All three ---- */

static void explain_weights(const tuner *t, char *reasons)
{
    if (t->survey->speeds) {
        double least = INFINITY, most = 0;
        for (int rank = 0; rank < t->n_ranks; rank++) {
            least = fmin(least, t->survey->speeds[rank]);
            most = fmax(most, t->survey->speeds[rank]);
        }
        sw_append(reasons, SW_LINE_BYTES, "%s%s, as the fastest rank has %.2f times the speed of the slowest",
                  *reasons ? "; " : "", t->job->shares ? "shares by speed" : "equal shares", most / least);
    }
    if (t->picks_shards && t->job->shard_weights)
        sw_append(reasons, SW_LINE_BYTES, "%sshards by the ranks' budgets", *reasons ? "; " : "");
}

static sw_status tune(const tuner *t, char *reasons)
{
    sw_grid grid = t->job->grid;
    if (sw_job_needs_mesh_choice(t->job)) {
        t->job->slow_link_bytes_per_s = sw_round_slow_link(t->survey->link_bytes_per_s);
        SW_TRY(choose_mesh(t, &grid, reasons));
    }
    SW_TRY(arrange_on(t, grid));
    explain_weights(t, reasons);
    return SW_OK;
}

sw_status sw_tune(sw_job *job, const sw_survey *survey, const sw_budget *budget, char *reasons)
{
    int n = sw_grid_n_ranks(&job->grid);
    bool picks_shards = survey->budgets_differ && strcmp(job->config->shards, "auto") == 0;
    *reasons = '\0';
    if (!picks_shards && !survey->speeds && !sw_job_needs_mesh_choice(job))
        return SW_OK;
    tuner t = {job,
               survey,
               budget,
               n,
               picks_shards,
               .speeds = calloc((size_t)n, sizeof *t.speeds),
               .counts = calloc((size_t)n, sizeof *t.counts),
               .votes = calloc((size_t)n, sizeof *t.votes)};
    bool allocated = t.speeds && t.counts && t.votes;
    sw_status status = agree(budget, allocated ? SW_OK : sw_fail_memory("choosing the layout"));
    if (status == SW_OK && allocated)
        status = tune(&t, reasons);
    free(t.speeds);
    free(t.counts);
    free(t.votes);
    return status;
}
