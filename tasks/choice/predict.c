/* Predicting a job on a described cluster: the choices that its ranks would make, and a simulation of their
 * plans. */
#include <shardweave/insight.h>

#include "base/guest.h"
#include "base/text.h"
#include "settings/settings.h"
#include "tasks/choice/dump.h"
#include "tasks/choice/priorities.h"
#include "tasks/choice/refusal.h"
#include "tasks/choice/stand_ins.h"
#include "tasks/choice/trial.h"
#include "tasks/plan/attention.h"
#include "tasks/simulate/simulate.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

/* Up to so many ranks, all take part in the search, and all are planned. Those are all played too, unless
 * they have more tasks together than this. */
enum { ALL_VOTE_UP_TO = 4, ALL_ARE_PLANNED_UP_TO = 64, MOST_TASKS_PLAYED = 4 << 20 };

typedef struct predictor {
    sw_cluster given;
    sw_config config;
    sw_described_cluster cluster;
    sw_job job;
    sw_choice choice;
    sw_prediction result;
    char attention[128]; /* what rank 0's plan adds to the layout */

    SW_LIST(sw_rank_budget) voters;
    sw_rank_list planned;
    SW_LIST(sw_workload) played;
    int fullest_rank; /* of those planned, the one that is nearest to its budget or furthest over it */
    int64_t excess_bytes;

    int64_t n_plans_made, n_plans_ahead;
} predictor;

/* Nobody knows how many plans a search will take, so it is always taken to need some more. */
static void note_plan(void *user)
{
    enum { SEARCHING_PLANS = 12 };
    predictor *p = user;
    p->n_plans_made++;
    if (p->given.progress)
        p->given.progress(p->given.progress_user, p->n_plans_made,
                          p->n_plans_made + (p->n_plans_ahead ? p->n_plans_ahead : SEARCHING_PLANS));
}

static void note_end(const predictor *p)
{
    if (p->given.progress)
        p->given.progress(p->given.progress_user, p->n_plans_made, p->n_plans_made);
}

static sw_rank_budget budget_of(const predictor *p, int rank)
{
    sw_rank_budget budget = p->cluster.budgets[p->cluster.kind_of[rank]];
    budget.rank = rank;
    return budget;
}

static sw_budget budget_among(predictor *p, sw_rank_budget *ranks, size_t n)
{
    return (sw_budget){ranks, n, .note_trial = note_plan, .user = p,
                       .is_from_hosts = p->cluster.describes_memory};
}

/* ---- The mesh, the shares and the shards ---- */

static sw_status arrange(predictor *p)
{
    sw_budget budget = budget_among(p, p->cluster.budgets, p->cluster.kinds.n);
    budget.stand_ins = p->cluster.kind_of;
    sw_budget_pick_busiest(&p->job, &budget);
    SW_TRY(sw_budget_choose_offload(&p->job, &budget)); /* for the tuner's trials */
    sw_survey survey;
    sw_status status = sw_cluster_survey(&p->cluster, &p->job, &survey);
    if (status == SW_OK)
        status = sw_tune(&p->job, &survey, &budget, p->result.reasons);
    free(survey.speeds);
    SW_TRY(status);
    return sw_budget_choose_offload(&p->job, &budget);
}

/* ---- Planning the ranks ---- */

static double mib(int64_t bytes)
{
    return (double)bytes / SW_MIB;
}

static void note_memory(predictor *p, const sw_job *job, const sw_rank_budget *budget, const sw_plan *plan)
{
    sw_prediction *result = &p->result;
    int64_t peak_bytes = budget->process_bytes + sw_plan_peak_bytes(job, plan);
    int64_t device_bytes = sw_plan_accelerator_bytes(job, plan), excess_bytes = peak_bytes - budget->bytes;
    if (mib(peak_bytes) > result->peak_mib) {
        result->peak_mib = mib(peak_bytes);
        result->state_mib = mib(plan->pool_bytes[SW_POOL_STATE]);
        result->gathered_mib = mib(plan->pool_bytes[SW_POOL_WEIGHTS]);
        result->work_mib = mib(plan->pool_bytes[SW_POOL_WORK] + plan->pool_bytes[SW_POOL_EXCHANGE]);
    }
    result->device_mib = fmax(result->device_mib, mib(device_bytes));
    if (budget->accelerator_bytes)
        excess_bytes = sw_max(excess_bytes, device_bytes - budget->accelerator_bytes);
    if (excess_bytes > p->excess_bytes) {
        p->excess_bytes = excess_bytes;
        p->fullest_rank = budget->rank;
    }
}

static void note_work(sw_prediction *result, const sw_workload *workload)
{
    const sw_step_totals *totals = &workload->totals;
    result->compute_s = fmax(result->compute_s, totals->compute_s);
    result->sent_mib = fmax(result->sent_mib, mib(totals->sent_bytes));
    result->n_messages = sw_max(result->n_messages, totals->n_messages);
    result->n_launches = sw_max(result->n_launches, totals->launches.n_launches);
    result->moved_mib = fmax(result->moved_mib, totals->launches.moved_bytes / SW_MIB);
    result->n_host_tasks = sw_max(result->n_host_tasks, totals->n_host_tasks);
    if (workload->rank == 0) {
        result->n_tasks = totals->n_tasks;
        result->n_collectives = totals->n_collectives;
    }
}

static sw_status add_workload(predictor *p, const sw_job *job, const sw_rank_budget *budget, sw_plan *plan)
{
    SW_TRY(sw_plan_prioritise(job, plan));
    if (!SW_PUSH(p->played, (sw_workload){0}))
        return sw_fail_memory("simulating the step");
    sw_workload *workload = &p->played.at[p->played.n - 1];
    SW_TRY(sw_workload_create(job, budget->rank, plan, &budget->machine, workload));
    note_work(&p->result, workload);
    return SW_OK;
}

/* Unless it is NULL, `update_peer` gets the rank that this one's updates send most to. */
static sw_status plan_rank(predictor *p, int rank, int *update_peer)
{
    sw_rank_budget budget = budget_of(p, rank);
    sw_job job = sw_job_on(&p->job, &budget);
    sw_plan plan;
    sw_status status = sw_plan_build_unchecked(&job, rank, p->choice, &plan);
    if (status == SW_OK) {
        note_memory(p, &job, &budget, &plan);
        if (job.device->kind == SW_CUDA && strcmp(p->result.attention, "own") != 0)
            snprintf(p->result.attention, sizeof p->result.attention, "%s",
                     sw_plan_attention_kernel(&job, &plan));
        if (rank == 0) {
            *p->attention = '\0';
            sw_plan_describe_attention(&job, &plan, SW_CUDNN_IN_PLACE, NULL, p->attention,
                                       sizeof p->attention);
        }
        status = add_workload(p, &job, &budget, &plan);
    }
    if (status == SW_OK && update_peer)
        *update_peer = sw_find_update_peer(&plan, rank);
    sw_plan_free(&plan);
    note_plan(p);
    return status;
}

static void keep_workloads(predictor *p, size_t n)
{
    while (p->played.n > n)
        sw_workload_free(&p->played.at[--p->played.n]);
}

static sw_status plan_stand_ins(predictor *p)
{
    p->planned.n = 0;
    if (!sw_rank_list_add(&p->planned, 0) || !sw_pick_stand_ins(&p->cluster, &p->job, &p->planned))
        return sw_fail_memory("the list of ranks");
    int update_peer = -1;
    for (size_t i = 0; i < p->planned.n; i++) {
        SW_TRY(plan_rank(p, p->planned.at[i], update_peer < 0 ? &update_peer : NULL));
        if (update_peer >= 0 && !sw_rank_list_add(&p->planned, update_peer))
            return sw_fail_memory("the list of ranks");
    }
    return SW_OK;
}

static sw_status plan_ranks(predictor *p)
{
    sw_prediction *result = &p->result;
    result->peak_mib = result->device_mib = result->compute_s = result->sent_mib = 0;
    result->n_messages = result->n_launches = result->n_host_tasks = 0;
    result->moved_mib = 0;
    *result->attention = '\0';
    p->excess_bytes = INT64_MIN;
    keep_workloads(p, 0);
    SW_TRY(plan_stand_ins(p));
    size_t n_stand_ins = p->planned.n;
    int n_ranks = result->n_ranks;
    for (int rank = 0; n_ranks <= ALL_ARE_PLANNED_UP_TO && rank < n_ranks; rank++)
        if (!sw_rank_list_add(&p->planned, rank))
            return sw_fail_memory("the list of ranks");
    for (size_t i = n_stand_ins; i < p->planned.n; i++) {
        p->n_plans_ahead = (int64_t)(p->planned.n - i);
        SW_TRY(plan_rank(p, p->planned.at[i], NULL));
        if ((int64_t)n_ranks * p->played.at[0].n_tasks > MOST_TASKS_PLAYED)
            keep_workloads(p, n_stand_ins);
    }
    p->n_plans_ahead = 0;
    return SW_OK;
}

/* ---- What fits the budget ---- */

static bool is_voter(const predictor *p, int rank)
{
    SW_EACH (voter, p->voters)
        if (voter->rank == rank)
            return true;
    return false;
}

static sw_status add_voter(predictor *p, int rank)
{
    return is_voter(p, rank) || SW_PUSH(p->voters, budget_of(p, rank)) ? SW_OK
                                                                       : sw_fail_memory("the list of ranks");
}

/* The choice for a job that has no stated budget and does not fit this machine. */
static sw_choice modest_choice(const sw_job *job)
{
    sw_choice modest = sw_fastest_choice(job);
    modest.micro_batch = sw_job_smallest_micro_batch(job);
    modest.reshard = job->config->reshard == SW_AUTO ? SW_ALWAYS : modest.reshard;
    return modest;
}

static void add_memory(predictor *p, int64_t bytes)
{
    for (size_t kind = 0; kind < p->cluster.kinds.n; kind++)
        p->cluster.budgets[kind].bytes += bytes;
    SW_EACH (voter, p->voters)
        voter->bytes += bytes;
}

static sw_status try_more_memory(predictor *p, int64_t more_mib, bool *fits)
{
    sw_budget budget = budget_among(p, p->voters.at, p->voters.n);
    add_memory(p, more_mib * SW_MIB);
    sw_status status = arrange(p);
    if (status == SW_OK)
        status = sw_budget_suffices(&p->job, &budget, fits);
    add_memory(p, -more_mib * SW_MIB);
    return status;
}

/* Shards that follow the budgets move when memory is added, so the fullest rank's excess is only a first
 * guess at what is missing. This replaces it with an amount that has been tried. */
static sw_status find_missing_memory(predictor *p, int64_t *bytes)
{
    enum { MOST_DOUBLINGS = 16 };
    int64_t too_little = 0, enough = sw_ceil_div(*bytes, SW_MIB);
    bool fits = false;
    p->job.mesh_is_open = false;
    SW_TRY(try_more_memory(p, enough, &fits));
    for (int i = 0; !fits && i < MOST_DOUBLINGS; i++) {
        too_little = enough;
        SW_TRY(try_more_memory(p, enough *= 2, &fits));
    }
    while (enough - too_little > 1 + enough / 32) {
        int64_t middle = (too_little + enough) / 2;
        SW_TRY(try_more_memory(p, middle, &fits));
        *(fits ? &enough : &too_little) = middle;
    }
    *bytes = enough * SW_MIB;
    return arrange(p);
}

/* With no budget stated, the refusal is only reported. */
static sw_status refuse(predictor *p, const sw_budget *budget, sw_search_result *found)
{
    if (budget->is_from_hosts && p->job.shard_weights && found->host_excess_bytes > 0 &&
        found->peak_bytes < SW_UNKNOWN_BYTES && !found->missed_accelerator_bytes)
        SW_TRY(find_missing_memory(p, &found->host_excess_bytes));
    if (p->cluster.states_memory)
        return sw_budget_refuse(&p->job, budget, found);
    found->peak_bytes = sw_min(found->peak_bytes, (int64_t)(p->result.peak_mib * SW_MIB));
    sw_error earlier = {0};
    sw_error_keep(&earlier, SW_ERR_STATE);
    sw_budget_refuse(&p->job, budget, found);
    snprintf(p->result.refusal, sizeof p->result.refusal, "%s", sw_last_error());
    sw_error_raise(&earlier);
    return SW_OK;
}

/* The busiest rank of each kind chooses for all. If another turns out to need more, it joins them and they
 * choose again. */
static sw_status choose_and_plan(predictor *p)
{
    for (size_t kind = 0; kind < p->cluster.kinds.n; kind++)
        SW_TRY(add_voter(p, p->cluster.budgets[kind].rank));
    for (int rank = 0; p->result.n_ranks <= ALL_VOTE_UP_TO && rank < p->result.n_ranks; rank++)
        SW_TRY(add_voter(p, rank));
    for (;;) {
        sw_budget budget = budget_among(p, p->voters.at, p->voters.n);
        sw_search_result found;
        SW_TRY(sw_budget_search(&p->job, &budget, &found));
        bool is_refused = !found.fits && p->cluster.states_memory;
        if (is_refused && found.peak_bytes >= SW_UNKNOWN_BYTES)
            return refuse(p, &budget, &found);
        p->choice = found.fits || is_refused ? found.choice : modest_choice(&p->job);
        SW_TRY(plan_ranks(p));
        if (p->excess_bytes <= 0 || is_voter(p, p->fullest_rank) || !(found.fits || is_refused))
            return found.fits ? SW_OK : refuse(p, &budget, &found);
        SW_TRY(add_voter(p, p->fullest_rank));
    }
}

/* ---- The prediction ---- */

static int by_rank(const void *left, const void *right)
{
    return ((const sw_workload *)left)->rank - ((const sw_workload *)right)->rank;
}

/* The job and the choice are final here. */
static sw_status conclude(predictor *p)
{
    sw_prediction *result = &p->result;
    qsort(p->played.at, p->played.n, sizeof *p->played.at, by_rank);
    SW_TRY(sw_simulate(&p->job.grid, p->played.at, (int)p->played.n, &result->step_s));
    result->wait_s = fmax(0, result->step_s - result->compute_s);
    result->n_ranks_played = (int)p->played.n;

    sw_rank_budget first = budget_of(p, 0);
    sw_job job = sw_job_on(&p->job, &first);
    result->gflops = first.machine.worker.flops_per_s * 1e-9;
    result->workers = job.n_workers;
    sw_job_describe_layout(&job, &p->choice, result->layout, sizeof result->layout);
    sw_append(result->layout, sizeof result->layout, "%s", p->attention);
    sw_job_describe_choice(&job, &p->choice, result->choice, sizeof result->choice);
    note_end(p);
    return SW_OK;
}

static sw_status start(predictor *p, sw_graph *graph, const sw_trainer_options *options,
                       const sw_settings *settings, const sw_cluster *cluster, bool measures)
{
    SW_TRY(sw_settings_status(settings));
    SW_TRY(sw_struct_import(&p->given, sizeof p->given, cluster, "sw_cluster"));
    p->config = *sw_settings_config(settings);
    SW_TRY(sw_cluster_read(&p->given, &p->config, &p->cluster));
    SW_TRY(sw_cluster_equip(&p->cluster, graph, options, &p->config, measures, &p->job));
    p->result.n_ranks = sw_grid_n_ranks(&p->job.grid);
    p->result.n_hosts = p->cluster.n_hosts;
    return p->job.batch <= SW_MAX_BATCH
               ? SW_OK
               : sw_fail(SW_ERR_ARGUMENT, "the batch is %lld; a prediction takes one of at most %d",
                         (long long)p->job.batch, SW_MAX_BATCH);
}

static void finish(predictor *p)
{
    keep_workloads(p, 0);
    free(p->played.at);
    free(p->planned.at);
    free(p->voters.at);
    sw_job_free(&p->job);
    sw_cluster_free(&p->cluster);
}

/* ---- The public calls ---- */

/* Each call does one of these with a predictor that has started. */
typedef sw_status purpose(predictor *p, void *result);

static sw_status run(sw_graph *graph, const sw_trainer_options *options, const sw_settings *settings,
                     const sw_cluster *cluster, bool measures, purpose *serve, void *result)
{
    sw_settings *own = NULL;
    if (!settings)
        SW_TRY(sw_settings_create(&own));
    predictor p = {0};
    sw_status status = start(&p, graph, options, settings ? settings : own, cluster, measures);
    if (status == SW_OK)
        status = serve(&p, result);
    finish(&p);
    sw_settings_destroy(own);
    return status;
}

static sw_status predict(predictor *p, void *prediction)
{
    SW_TRY(arrange(p));
    SW_TRY(choose_and_plan(p));
    SW_TRY(conclude(p));
    return sw_struct_export(prediction, &p->result, sizeof p->result, "sw_prediction");
}

sw_status sw_predict(sw_graph *graph, const sw_trainer_options *options, const sw_settings *settings,
                     const sw_cluster *cluster, sw_prediction *prediction)
{
    SW_AS_GUEST;
    return run(graph, options, settings, cluster, true, predict, prediction);
}

/* No mesh is chosen: any other would be left for plain sharding if only that fitted. */
static sw_status predict_fit(predictor *p, void *fits)
{
    p->job.mesh_is_open = false;
    SW_TRY(arrange(p));
    sw_budget budget = budget_among(p, p->cluster.budgets, p->cluster.kinds.n);
    return sw_budget_suffices(&p->job, &budget, fits);
}

sw_status sw_predict_fit(sw_graph *graph, const sw_trainer_options *options, const sw_settings *settings,
                         const sw_cluster *cluster, bool *fits)
{
    SW_AS_GUEST;
    return fits ? run(graph, options, settings, cluster, false, predict_fit, fits)
                : sw_fail(SW_ERR_ARGUMENT, "sw_predict_fit: the place for the result is NULL");
}

static sw_status predict_dump(predictor *p, void *argument)
{
    const sw_dump_request *request = argument;
    if (request->rank < 0 || request->rank >= p->result.n_ranks)
        return sw_fail(SW_ERR_SETTING, "the plan of rank %d cannot be dumped, as the ranks are 0 to %d",
                       request->rank, p->result.n_ranks - 1);
    sw_error failure = {0};
    sw_error_keep(&failure, arrange(p));
    if (failure.status == SW_OK)
        sw_error_keep(&failure, choose_and_plan(p));
    note_end(p);

    /* A pass that has a fault fails the first trial. What it made for that trial is the best clue. */
    if (failure.status != SW_OK && failure.status != SW_ERR_STATE)
        return sw_error_raise(&failure);
    sw_rank_budget budget = budget_of(p, request->rank);
    sw_job job = sw_job_on(&p->job, &budget);
    sw_choice choice = failure.status == SW_OK ? p->choice : sw_fastest_choice(&job);
    sw_error_keep(&failure, sw_dump_lines(&job, choice, request));
    return sw_error_raise(&failure);
}

sw_status sw_predict_dump(sw_graph *graph, const sw_trainer_options *options, const sw_settings *settings,
                          const sw_cluster *cluster, const char *pass, int rank, sw_line_fn *visit,
                          void *user)
{
    SW_AS_GUEST;
    if (!pass || !visit)
        return sw_fail(SW_ERR_ARGUMENT, "sw_predict_dump: the pass or the function is NULL");
    sw_dump_request request = {.rank = rank, .visit = visit, .user = user};
    SW_TRY(sw_find_pass(pass, &request.pass));
    return run(graph, options, settings, cluster, true, predict_dump, &request);
}
