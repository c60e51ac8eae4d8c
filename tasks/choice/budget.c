/* The search tries real plans. For each micro-batch it starts from the leanest choice and gives memory back
 * to whatever saves time, by bisection, in two orders; the simulator then picks among the results. Ranks that
 * choose together vote on every trial, so they all take the same path. */
#include "tasks/choice/budget.h"

#include "base/text.h"
#include "mesh/transport.h"

#include <malloc.h>
#include <math.h>
#include <stdlib.h>

enum { DEEPEST_AUTO_PREFETCH = 2, MOST_RANKS_SUGGESTED = 4096, RANKS_ON_A_LARGE_HOST = 64 };

/* The peak of a trial that was given up. */
static const int64_t UNKNOWN_BYTES = INT64_MAX / 4 * 3;

/* A smaller micro-batch wins if it is no more than this much slower: it leaves memory to others. */
static const double AS_GOOD = 1.002;

/* ---- Trials ---- */

/* The knobs that trade memory for time. Turned up, each takes less memory. */
enum { SHALLOWNESS, RESHARD, RECOMPUTE, N_KNOBS };

typedef struct setting {
    int64_t micro_batch;
    int64_t knobs[N_KNOBS];
} setting;

/* Over all ranks. */
enum { FAILED, EXCESS_BYTES, PEAK_BYTES, ACCELERATOR_MISSED, STEP_NS, N_FIGURES };

typedef struct search {
    const sw_job *job;
    const sw_budget *budget;
    sw_machine machine;
    int64_t margin_bytes; /* added to trials, once a whole plan has turned out larger than its trial */
    int64_t leanest[N_KNOBS];
    sw_error error;

    setting best;
    double best_s;
    int64_t least_peak_bytes, excess_bytes; /* the second, of the latest trial */
    int64_t least_missed_bytes; /* the least that a trial needed of an accelerator that had less; or 0 */
} search;

/* Recomputation spreads over the units twice: first what is cheap, then everything. */
static sw_choice choice_of(const sw_job *job, setting tried)
{
    const sw_config *config = job->config;
    int64_t n_units = (int64_t)job->graph->units.n, whole = sw_max(0, tried.knobs[RECOMPUTE] - n_units);
    sw_choice choice = {tried.micro_batch, config->prefetch, config->reshard, config->recompute};
    if (choice.prefetch == SW_AUTO)
        choice.prefetch = DEEPEST_AUTO_PREFETCH - tried.knobs[SHALLOWNESS];
    if (choice.reshard == SW_AUTO)
        choice.reshard = tried.knobs[RESHARD];
    if (choice.recompute.whole == SW_AUTO)
        choice.recompute = (sw_recompute){whole, sw_min(tried.knobs[RECOMPUTE], n_units) - whole};
    return choice;
}

sw_choice sw_fastest_choice(const sw_job *job)
{
    return choice_of(job, (setting){.micro_batch = sw_job_largest_micro_batch(job)});
}

static void weigh(const search *s, int64_t plan_bytes, int64_t accelerator_bytes, int64_t *figures)
{
    int64_t peak = s->budget->process_bytes + plan_bytes;
    if (s->budget->accelerator_bytes) {
        int64_t excess = accelerator_bytes - s->budget->accelerator_bytes;
        figures[EXCESS_BYTES] = sw_max(figures[EXCESS_BYTES], excess);
        figures[ACCELERATOR_MISSED] = sw_max(figures[ACCELERATOR_MISSED], excess > 0 ? accelerator_bytes : 0);
    }
    figures[PEAK_BYTES] = sw_max(figures[PEAK_BYTES], peak);
    figures[EXCESS_BYTES] = sw_max(figures[EXCESS_BYTES], peak - s->budget->bytes);
}

static void hold_vote(search *s, sw_status status, int64_t *figures)
{
    sw_error_keep(&s->error, status);
    figures[FAILED] = status != SW_OK;
    if (s->budget->vote)
        sw_error_keep(&s->error, s->budget->vote(s->budget->voters, figures, N_FIGURES));
    if (figures[FAILED])
        sw_error_keep(&s->error, sw_fail_memory("another rank's plan"));
}

/* A trial takes memory too, for its programs and its lists. A plan's peak has at least three times those
 * lists, so one whose lists pass a third of the room cannot fit, and is given up. Whatever the budget, a
 * trial may take enough to tell an ordinary job what it needs. */
static sw_status try_setting(const search *s, int rank, setting tried, bool is_timed, sw_trial *trial)
{
    enum { PROGRAM_BYTES_A_VALUE = 1536, LEAST_BYTES = 8 << 20 };
    int64_t room = s->budget->bytes - s->budget->process_bytes;
    int64_t program_bytes = (int64_t)s->job->graph->values.n * PROGRAM_BYTES_A_VALUE;
    *trial = (sw_trial){.is_too_large = program_bytes > sw_max(LEAST_BYTES, room / 2)};
    if (trial->is_too_large)
        return SW_OK;
    sw_job bounded = *s->job;
    bounded.most_list_bytes = sw_max(LEAST_BYTES, (room - program_bytes - sw_input_bytes(s->job)) / 3);
    return sw_try_choice(&bounded, rank, choice_of(s->job, tried), is_timed ? &s->machine : NULL, trial);
}

/* Whether the setting fits, and if `step_s` is given, how fast it is. Nothing fits after a failure. */
static bool fits(search *s, setting tried, double *step_s)
{
    if (s->error.status != SW_OK)
        return false;
    int64_t figures[N_FIGURES] = {[EXCESS_BYTES] = INT64_MIN};
    sw_status status = SW_OK;
    for (size_t i = 0; status == SW_OK && i < s->budget->n_ranks; i++) {
        sw_trial trial;
        status = try_setting(s, s->budget->ranks[i], tried, step_s, &trial);
        if (trial.is_too_large) {
            figures[PEAK_BYTES] = UNKNOWN_BYTES;
            figures[EXCESS_BYTES] = sw_max(figures[EXCESS_BYTES], s->budget->bytes);
        }
        weigh(s, trial.peak_bytes + s->margin_bytes, trial.accelerator_bytes + s->margin_bytes, figures);
        figures[STEP_NS] = sw_max(figures[STEP_NS], (int64_t)fmin(trial.timing.step_s * 1e9, 0x1p62));
    }
    hold_vote(s, status, figures);
    s->least_peak_bytes = sw_min(s->least_peak_bytes, figures[PEAK_BYTES]);
    s->least_missed_bytes = sw_min(s->least_missed_bytes, figures[ACCELERATOR_MISSED]);
    s->excess_bytes = figures[EXCESS_BYTES];
    if (step_s)
        *step_s = (double)figures[STEP_NS] * 1e-9;
    return s->error.status == SW_OK && figures[EXCESS_BYTES] <= 0;
}

/* ---- The search ---- */

static search start_search(const sw_job *job, const sw_budget *budget)
{
    int64_t n_units = (int64_t)job->graph->units.n;
    bool alone = sw_grid_n_ranks(&job->grid) == 1;
    return (search){
        job, budget, sw_nominal_machine(job),
        .leanest = {[SHALLOWNESS] = alone || job->config->prefetch != SW_AUTO ? 0 : DEEPEST_AUTO_PREFETCH,
                    [RESHARD] = alone || job->config->reshard != SW_AUTO ? 0 : n_units,
                    [RECOMPUTE] = job->training ? 2 * n_units : 0}};
}

static setting leanest_setting(const search *s)
{
    setting leanest = {.micro_batch = sw_job_smallest_micro_batch(s->job)};
    memcpy(leanest.knobs, s->leanest, sizeof leanest.knobs);
    return leanest;
}

/* Turns a knob of a setting that fits as far down as still fits, but not below `lowest`. */
static void relax(search *s, setting *fitting, int knob, int64_t lowest)
{
    for (int64_t too_low = lowest - 1, n = 0; fitting->knobs[knob] - too_low > 1; n++) {
        setting tried = *fitting;
        tried.knobs[knob] = n == 0 ? lowest : (fitting->knobs[knob] + too_low) / 2;
        if (fits(s, tried, NULL))
            *fitting = tried;
        else
            too_low = tried.knobs[knob];
    }
}

static void consider(search *s, setting fitting, double step_s)
{
    if (step_s < s->best_s * (fitting.micro_batch < s->best.micro_batch ? AS_GOOD : 1)) {
        s->best = fitting;
        s->best_s = fmin(s->best_s, step_s);
    }
}

static void search_from_leanest(search *s, setting tried)
{
    memcpy(tried.knobs, s->leanest, sizeof tried.knobs);
    if (!fits(s, tried, NULL)) {
        /* on few ranks, buffers to gather into can outweigh what resharding frees */
        tried.knobs[RESHARD] = 0;
        if (s->leanest[RESHARD] == 0 || !fits(s, tried, NULL))
            return;
    }
    relax(s, &tried, SHALLOWNESS, 1);
    relax(s, &tried, RECOMPUTE, (int64_t)s->job->graph->units.n);
    const int orders[][N_KNOBS] = {{RECOMPUTE, SHALLOWNESS, RESHARD}, {RESHARD, SHALLOWNESS, RECOMPUTE}};
    bool has_two_ways = tried.knobs[RECOMPUTE] <= (int64_t)s->job->graph->units.n;
    for (size_t order = 0; order < (has_two_ways ? 2U : 1U); order++) {
        setting relaxed = tried;
        for (int i = !has_two_ways; i < N_KNOBS; i++)
            relax(s, &relaxed, orders[order][i], 0);
        double step_s;
        if (fits(s, relaxed, &step_s))
            consider(s, relaxed, step_s);
    }
}

/* Micro-batches that divide the work into 1, 2, 3, 4, 6, 9, ... parts, down to the smallest. */
static void search_micro_batches(search *s)
{
    int64_t most = sw_job_largest_micro_batch(s->job), least = sw_job_smallest_micro_batch(s->job);
    s->best_s = INFINITY;
    for (int64_t size = most, parts = 1; size > 0;) {
        setting fastest = {.micro_batch = size};
        double step_s = 0;
        bool fastest_fits = fits(s, fastest, &step_s);
        if (s->error.status != SW_OK || step_s > s->best_s * AS_GOOD)
            return;
        if (fastest_fits)
            consider(s, fastest, step_s);
        else
            search_from_leanest(s, fastest);
        parts += sw_max(1, parts / 2);
        size = size > least ? sw_max(least, sw_min(size - 1, sw_ceil_div(most, parts))) : 0;
    }
}

sw_status sw_budget_time(const sw_job *job, const sw_budget *budget, const sw_machine *machine,
                         double *step_s)
{
    search s = start_search(job, budget);
    search_micro_batches(&s);
    s.machine = *machine;
    *step_s = INFINITY;
    if (isfinite(s.best_s))
        fits(&s, s.best, step_s);
    return sw_error_raise(&s.error);
}

sw_status sw_budget_spare(const sw_job *job, const sw_budget *budget, bool leanest, int64_t *bytes)
{
    search s = start_search(job, budget);
    fits(&s, leanest ? leanest_setting(&s) : (setting){.micro_batch = sw_job_largest_micro_batch(job)}, NULL);
    *bytes = -s.excess_bytes;
    return sw_error_raise(&s.error);
}

sw_status sw_budget_choose_offload(sw_job *job, const sw_budget *budget)
{
    if (!job->device->driver || !budget->accelerator_bytes || !job->training ||
        job->config->offload != SW_AUTO)
        return SW_OK;
    sw_budget alone = *budget;
    alone.bytes = INT64_MAX / 2;
    alone.vote = NULL;
    job->offloads = false;
    search s = start_search(job, &alone);
    setting leanest = leanest_setting(&s), unsharded = leanest;
    unsharded.knobs[RESHARD] = 0;
    job->offloads = !fits(&s, leanest, NULL) && !fits(&s, unsharded, NULL);
    return sw_error_raise(&s.error);
}

/* ---- Refusing ---- */

static bool fits_on(const search *s, int n_ranks)
{
    sw_job larger = *s->job;
    larger.grid = sw_grid_plain(n_ranks);
    larger.shares = larger.shard_weights = NULL;
    larger.first_samples = NULL;
    if (sw_job_share_batch(&larger) != SW_OK) {
        free(larger.first_samples);
        return false;
    }
    /* A job on one host is taken to stay there, up to a host's size. Another is taken to get more hosts. */
    int on_host = s->budget->ranks_on_host;
    int64_t own_bytes = s->budget->process_bytes - sw_transport_shared_bytes(on_host);
    if (on_host == sw_grid_n_ranks(&s->job->grid))
        on_host = (int)sw_max(on_host, sw_min(n_ranks, RANKS_ON_A_LARGE_HOST));
    sw_budget alone = {
        s->budget->bytes,
        sw_max(own_bytes, sw_typical_process_bytes(n_ranks)) + sw_transport_shared_bytes(on_host),
        .ranks = (int[]){0, n_ranks - 1}, .n_ranks = 2, .accelerator_bytes = s->budget->accelerator_bytes};
    search there = start_search(&larger, &alone);
    bool enough = fits(&there, leanest_setting(&there), NULL);
    free(larger.first_samples);
    return enough;
}

/* 0 if none would do, or the mesh is the program's own. */
static int fewest_ranks(const search *s)
{
    if (s->job->grid.n_dims > 1 || !s->job->batch_dims || s->job->has_collectives)
        return 0;
    int too_few = sw_grid_n_ranks(&s->job->grid), enough = 2 * too_few;
    for (; enough <= MOST_RANKS_SUGGESTED && !fits_on(s, enough); enough *= 2)
        too_few = enough;
    if (enough > MOST_RANKS_SUGGESTED)
        return 0;
    while (enough - too_few > 1 + too_few / 64) {
        int middle = (too_few + enough) / 2;
        *(fits_on(s, middle) ? &enough : &too_few) = middle;
    }
    return enough;
}

static sw_status refuse_for_accelerator(const search *s)
{
    long long needed_mib = sw_ceil_div(s->least_missed_bytes, SW_MIB);
    return sw_fail(SW_ERR_MEMORY,
                   "the job needs %lld MiB on an accelerator whose budget is less; set "
                   "SHARDWEAVE_DEVICE_MEMORY=%lldM%s, or run it on more ranks",
                   needed_mib, needed_mib,
                   s->job->training && s->job->config->offload == 0 ? " or SHARDWEAVE_OFFLOAD=auto" : "");
}

static sw_status refuse(search *s)
{
    if (s->least_missed_bytes > 0)
        return refuse_for_accelerator(s);
    int64_t figures[N_FIGURES] = {[EXCESS_BYTES] = -s->budget->bytes};
    int64_t leeway[N_FIGURES] = {[EXCESS_BYTES] = s->budget->leeway_bytes};
    hold_vote(s, SW_OK, figures);
    hold_vote(s, SW_OK, leeway);
    SW_TRY(sw_error_raise(&s->error));
    sw_budget tightest = *s->budget;
    tightest.bytes = -figures[EXCESS_BYTES];
    s->budget = &tightest;

    if (s->least_peak_bytes >= UNKNOWN_BYTES) {
        s->budget = NULL;
        return sw_fail(SW_ERR_MEMORY,
                       "the job needs more than the budget of %lld MiB for its lists of tasks alone; raise "
                       "SHARDWEAVE_MEMORY, or choose a smaller model, micro-batch or sequence length",
                       (long long)(tightest.bytes / SW_MIB));
    }
    long long needed_mib = sw_ceil_div(s->least_peak_bytes, SW_MIB);
    char remedy[192] = "";
    int n_ranks = fewest_ranks(s);
    if (n_ranks)
        sw_append(remedy, sizeof remedy, ", or run it on %d ranks", n_ranks);
    if (sw_job_packs(s->job))
        sw_append(remedy, sizeof remedy, ", or cut its longest sample, which has %lld positions",
                  (long long)s->job->packing.longest);
    s->budget = NULL;
    return sw_fail(SW_ERR_MEMORY,
                   "the job needs %lld MiB on its fullest rank, but the budget is %lld MiB; set "
                   "SHARDWEAVE_MEMORY=%lldM%s",
                   needed_mib, (long long)(tightest.bytes / SW_MIB),
                   needed_mib + leeway[EXCESS_BYTES] / SW_MIB, remedy);
}

sw_status sw_plan_choose(const sw_job *job, const sw_budget *budget, sw_plan *plan)
{
    search s = start_search(job, budget);
    *plan = (sw_plan){0};
    for (;;) {
        s.least_peak_bytes = s.least_missed_bytes = INT64_MAX;
        search_micro_batches(&s);
        SW_TRY(sw_error_raise(&s.error));
        if (isinf(s.best_s))
            return refuse(&s);

        int64_t figures[N_FIGURES] = {[EXCESS_BYTES] = 0};
        sw_status status = sw_plan_build(job, budget->ranks[0], choice_of(job, s.best), plan);
        if (status == SW_OK)
            weigh(&s, sw_plan_peak_bytes(job, plan), sw_plan_accelerator_bytes(job, plan), figures);
        hold_vote(&s, status, figures);
        SW_TRY(sw_error_raise(&s.error));
        if (figures[EXCESS_BYTES] <= 0)
            break;
        s.margin_bytes = 2 * s.margin_bytes + figures[EXCESS_BYTES];
        sw_plan_free(plan);
    }
    sw_status status = sw_plan_prioritise(job, plan);
    malloc_trim(0); /* what the search freed would otherwise stay resident beside the tensors */
    return status;
}
