/* The search tries real plans. For each micro-batch it starts from the leanest choice and gives memory back
 * to whatever saves time, in two orders; the simulator then picks among the results. Ranks that
 * choose together vote on every trial, so they all take the same path. */
#include "tasks/choice/search.h"

#include "tasks/choice/trial.h"

#include <math.h>

enum { DEEPEST_AUTO_PREFETCH = 2 };

/* A smaller micro-batch wins if it is no more than this much slower: it leaves memory to others. */
static const double AS_GOOD = 1.002;

/* ---- Trials ---- */

/* The knobs that trade memory for time. Turned up, each takes less memory. */
enum { SHALLOWNESS, RESHARD, RECOMPUTE, N_KNOBS };

typedef struct setting {
    int64_t micro_batch;
    int64_t knobs[N_KNOBS];
} setting;

/* A setting that fits, and its excess over the budget, which is at most 0. */
typedef struct fitting_setting {
    setting setting;
    int64_t excess_bytes;
} fitting_setting;

/* The ranks vote on these figures of a trial. */
enum { FAILED, EXCESS_BYTES, HOST_EXCESS_BYTES, PEAK_BYTES, ACCELERATOR_MISSED, STEP_NS, N_FIGURES };

typedef struct search {
    const sw_job *job;
    const sw_budget *budget;
    bool is_on_own_machines; /* trials are timed on those, and not on sw_search_machine() */
    int64_t leanest[N_KNOBS];
    sw_error error;

    setting best;
    double best_s;
    int64_t excess_bytes; /* of the latest trial */
    sw_search_result result;
    sw_lower_bounds bounds;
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

static void weigh(const sw_rank_budget *rank, const sw_trial *trial, int64_t *figures)
{
    int64_t peak = trial->is_too_large ? SW_UNKNOWN_BYTES : rank->process_bytes + trial->peak_bytes;
    if (rank->accelerator_bytes) {
        int64_t excess = trial->accelerator_bytes - rank->accelerator_bytes;
        figures[EXCESS_BYTES] = sw_max(figures[EXCESS_BYTES], excess);
        figures[ACCELERATOR_MISSED] =
            sw_max(figures[ACCELERATOR_MISSED], excess > 0 ? trial->accelerator_bytes : 0);
    }
    figures[PEAK_BYTES] = sw_max(figures[PEAK_BYTES], peak);
    figures[HOST_EXCESS_BYTES] =
        sw_max(figures[HOST_EXCESS_BYTES], trial->is_too_large ? rank->bytes : peak - rank->bytes);
    figures[EXCESS_BYTES] = sw_max(figures[EXCESS_BYTES], figures[HOST_EXCESS_BYTES]);
    figures[STEP_NS] = sw_max(figures[STEP_NS], (int64_t)fmin(trial->timing.step_s * 1e9, 0x1p62));
}

static void hold_vote(search *s, sw_status status, int64_t *figures)
{
    sw_error_keep(&s->error, status);
    figures[FAILED] = status != SW_OK;
    if (s->budget->vote)
        sw_error_keep(&s->error, s->budget->vote(s->budget->user, figures, N_FIGURES));
    if (figures[FAILED])
        sw_error_keep(&s->error, sw_fail_memory("another rank's plan"));
}

/* A trial takes memory too, for its programs and its lists. A plan's peak has at least three times those
 * lists, so one whose lists pass a third of the room cannot fit, and is given up. Whatever the budget, a
 * trial may take enough to tell an ordinary job what it needs. */
static sw_status try_on_rank(const search *s, const sw_rank_budget *rank, sw_choice tried, bool is_timed,
                             sw_trial *trial)
{
    enum { PROGRAM_BYTES_A_VALUE = 1536, LEAST_BYTES = 8 << 20 };
    int64_t room = rank->bytes - rank->process_bytes;
    int64_t program_bytes = (int64_t)s->job->graph->values.n * PROGRAM_BYTES_A_VALUE;
    *trial = (sw_trial){.is_too_large = program_bytes > sw_max(LEAST_BYTES, room / 2)};
    if (trial->is_too_large)
        return SW_OK;
    sw_job own = sw_job_on(s->job, rank);
    own.most_list_bytes = sw_max(LEAST_BYTES, (room - program_bytes - sw_input_bytes(s->job)) / 3);
    sw_machine machine = s->is_on_own_machines ? rank->machine : sw_search_machine(&own);
    if (s->budget->note_trial)
        s->budget->note_trial(s->budget->user);
    return sw_try_choice(&own, rank->rank, tried, is_timed ? &machine : NULL, trial);
}

/* Tells whether the choice fits, and if `step_s` is given, how fast it is. Nothing fits after a failure. */
static bool choice_fits(search *s, sw_choice tried, double *step_s)
{
    if (s->error.status != SW_OK)
        return false;
    int64_t figures[N_FIGURES] = {[EXCESS_BYTES] = INT64_MIN, [HOST_EXCESS_BYTES] = INT64_MIN};
    sw_status status = SW_OK;
    for (size_t i = 0; status == SW_OK && i < s->budget->n_ranks; i++) {
        sw_trial trial;
        status = try_on_rank(s, &s->budget->ranks[i], tried, step_s, &trial);
        weigh(&s->budget->ranks[i], &trial, figures);
    }
    hold_vote(s, status, figures);
    sw_search_result *least = &s->result;
    least->peak_bytes = sw_min(least->peak_bytes, figures[PEAK_BYTES]);
    least->host_excess_bytes = sw_min(least->host_excess_bytes, figures[HOST_EXCESS_BYTES]);
    least->missed_accelerator_bytes = sw_min(least->missed_accelerator_bytes, figures[ACCELERATOR_MISSED]);
    s->excess_bytes = figures[EXCESS_BYTES];
    if (step_s)
        *step_s = (double)figures[STEP_NS] * 1e-9;
    return s->error.status == SW_OK && figures[EXCESS_BYTES] <= 0;
}

static bool fits(search *s, setting tried, double *step_s)
{
    return choice_fits(s, choice_of(s->job, tried), step_s);
}

/* ---- The search ---- */

static search start_search(const sw_job *job, const sw_budget *budget)
{
    int64_t n_units = (int64_t)job->graph->units.n;
    bool alone = sw_grid_n_ranks(&job->grid) == 1;
    return (search){
        job, budget,
        .leanest = {[SHALLOWNESS] = alone || job->config->prefetch != SW_AUTO ? 0 : DEEPEST_AUTO_PREFETCH,
                    [RESHARD] = alone || job->config->reshard != SW_AUTO ? 0 : n_units,
                    [RECOMPUTE] = job->training ? 2 * n_units : 0},
        .best_s = INFINITY,
        .result = {
            .peak_bytes = INT64_MAX, .host_excess_bytes = INT64_MAX, .missed_accelerator_bytes = INT64_MAX}};
}

static setting leanest_setting(const search *s)
{
    setting leanest = {.micro_batch = sw_job_smallest_micro_batch(s->job)};
    memcpy(leanest.knobs, s->leanest, sizeof leanest.knobs);
    return leanest;
}

/* Turns all knobs up, and tells whether the setting then fits. On few ranks, buffers to gather into can
 * outweigh what resharding frees, so it is tried without that too. */
static bool make_lean(search *s, setting *tried)
{
    memcpy(tried->knobs, s->leanest, sizeof tried->knobs);
    if (fits(s, *tried, NULL))
        return true;
    tried->knobs[RESHARD] = 0;
    return s->leanest[RESHARD] > 0 && fits(s, *tried, NULL);
}

static bool leanest_fits(search *s)
{
    setting leanest = leanest_setting(s);
    return make_lean(s, &leanest);
}

/* Turns a knob of a setting that fits as far down as still fits, but not below `lowest`. Memory is nearly
 * linear in each knob, so the first few guesses interpolate, and only the later ones bisect. */
static void relax(search *s, fitting_setting *fitting, int knob, int64_t lowest)
{
    enum { INTERPOLATIONS = 4 };
    double fraction = 0, excess_below = 0;
    for (int64_t too_low = lowest - 1, n = 0; fitting->setting.knobs[knob] - too_low > 1; n++) {
        setting tried = fitting->setting;
        int64_t distance = tried.knobs[knob] - too_low, guess = (int64_t)ceil(fraction * (double)distance);
        tried.knobs[knob] = too_low + sw_min(sw_max(1, guess), distance - 1);
        if (fits(s, tried, NULL)) {
            *fitting = (fitting_setting){tried, s->excess_bytes};
        } else {
            too_low = tried.knobs[knob];
            excess_below = (double)sw_max(1, s->excess_bytes);
        }
        fraction =
            n < INTERPOLATIONS ? excess_below / fmax(1, excess_below - (double)fitting->excess_bytes) : 0.5;
    }
}

static void consider(search *s, setting fitting, double step_s)
{
    if (step_s < s->best_s * (fitting.micro_batch < s->best.micro_batch ? AS_GOOD : 1)) {
        s->best = fitting;
        s->best_s = fmin(s->best_s, step_s);
    }
}

static void add_bound(search *s, setting bound)
{
    if (s->bounds.n < SW_COUNT(s->bounds.at))
        s->bounds.at[s->bounds.n++] = choice_of(s->job, bound);
}

static void search_from_leanest(search *s, setting tried)
{
    static const int orders[][N_KNOBS] = {{RECOMPUTE, SHALLOWNESS, RESHARD},
                                          {RESHARD, SHALLOWNESS, RECOMPUTE}};
    if (!make_lean(s, &tried))
        return;
    fitting_setting lean = {tried, s->excess_bytes};
    relax(s, &lean, SHALLOWNESS, 1);
    relax(s, &lean, RECOMPUTE, (int64_t)s->job->graph->units.n);
    bool has_two_ways = lean.setting.knobs[RECOMPUTE] <= (int64_t)s->job->graph->units.n;
    setting lowest = lean.setting;
    for (size_t order = 0; order < (has_two_ways ? 2U : 1U); order++) {
        fitting_setting relaxed = lean;
        for (int i = !has_two_ways; i < N_KNOBS; i++)
            relax(s, &relaxed, orders[order][i], 0);
        double step_s;
        if (fits(s, relaxed.setting, &step_s))
            consider(s, relaxed.setting, step_s);
        for (int knob = 0; knob < N_KNOBS; knob++)
            lowest.knobs[knob] = sw_min(lowest.knobs[knob], relaxed.setting.knobs[knob]);
    }
    add_bound(s, lowest);
}

/* Micro-batches that divide the work into 1, 2, 3, 4, 6, 9, ... parts, down to the smallest. */
static void search_micro_batches(search *s)
{
    int64_t most = sw_job_largest_micro_batch(s->job), least = sw_job_smallest_micro_batch(s->job);
    for (int64_t size = most, parts = 1; size > 0;) {
        setting fastest = {.micro_batch = size};
        double step_s = 0;
        bool fastest_fits = fits(s, fastest, &step_s);
        bool is_too_slow = step_s > s->best_s * AS_GOOD;
        if (fastest_fits || is_too_slow)
            add_bound(s, fastest);
        if (s->error.status != SW_OK || is_too_slow)
            return;
        if (fastest_fits)
            consider(s, fastest, step_s);
        else
            search_from_leanest(s, fastest);
        if (size == most && size > least && isinf(s->best_s) && !leanest_fits(s))
            return;
        parts += sw_max(1, parts / 2);
        size = size > least ? sw_max(least, sw_min(size - 1, sw_ceil_div(most, parts))) : 0;
    }
}

/* Memory that is left over gives adaptive shares room to grow within one micro-batch, as a second one would
 * send all the gradients again. */
static void add_headroom(search *s)
{
    enum { N_SIZES = 4 };
    int64_t least = sw_job_largest_micro_batch(s->job), spare = sw_job_roomiest_micro_batch(s->job) - least;
    for (int64_t i = N_SIZES, tried = 0; i > 0 && s->best.micro_batch == least; i--) {
        setting roomier = s->best;
        roomier.micro_batch += spare * i / N_SIZES;
        if (roomier.micro_batch > least && roomier.micro_batch != tried && fits(s, roomier, NULL))
            s->best = roomier;
        tried = roomier.micro_batch;
    }
}

sw_status sw_budget_search(const sw_job *job, const sw_budget *budget, sw_search_result *result)
{
    search s = start_search(job, budget);
    search_micro_batches(&s);
    add_headroom(&s);
    *result = s.result;
    result->fits = isfinite(s.best_s);
    result->choice = choice_of(job, result->fits ? s.best : leanest_setting(&s));
    return sw_error_raise(&s.error);
}

static double time_on_own_machines(search *s, sw_choice choice)
{
    double step_s = 0;
    s->is_on_own_machines = true;
    choice_fits(s, choice, &step_s);
    s->is_on_own_machines = false;
    return step_s;
}

sw_status sw_budget_time(const sw_job *job, const sw_budget *budget, double to_beat_s,
                         sw_lower_bounds *bounds, double *step_s)
{
    search s = start_search(job, budget);
    if (bounds->n == 0)
        bounds->at[bounds->n++] = sw_fastest_choice(job);
    *step_s = INFINITY;
    for (size_t i = 0; i < bounds->n && isfinite(to_beat_s) && *step_s >= to_beat_s; i++)
        *step_s = fmin(*step_s, time_on_own_machines(&s, bounds->at[i]));
    if (isinf(to_beat_s) || *step_s < to_beat_s) {
        search_micro_batches(&s);
        *bounds = s.bounds;
        *step_s = isfinite(s.best_s) ? time_on_own_machines(&s, choice_of(job, s.best)) : INFINITY;
    }
    return sw_error_raise(&s.error);
}

sw_status sw_budget_suffices(const sw_job *job, const sw_budget *budget, bool *suffices)
{
    search s = start_search(job, budget);
    *suffices = leanest_fits(&s);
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
    for (sw_rank_budget *rank = budget->ranks; rank < budget->ranks + budget->n_ranks; rank++) {
        if (!rank->device->driver || !rank->accelerator_bytes || !job->training ||
            job->config->offload != SW_AUTO)
            continue;
        sw_rank_budget kept = *rank;
        kept.bytes = INT64_MAX / 2;
        kept.offloads = false;
        bool fits = false;
        SW_TRY(sw_budget_suffices(job, &(sw_budget){&kept, .n_ranks = 1}, &fits));
        rank->offloads = !fits;
    }
    job->offloads = budget->ranks[0].offloads;
    return SW_OK;
}
