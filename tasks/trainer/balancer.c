#include "tasks/trainer/balancer.h"

#include <math.h>
#include <stdlib.h>

enum { PERIODS_KEPT = 8, LEAST_STEPS_BEFORE_PROBE = 10 };

static const double SHORTEST_PERIOD_S = 0.1;

/* Giving samples to shares that have none may cost this fraction of the job's time. */
static const double PROBING_FRACTION = 0.02;

/* The shares change only if others would have been so much faster in each of so many periods in a row. A
 * large gain is therefore taken at once, whereas a small one must last, and no single period moves anything.
 */
static const struct rule {
    int n_periods;
    double gain;
} rules[] = {{2, 1.25}, {4, 1.1}, {PERIODS_KEPT, 1.04}};

/* With k units, a share is done after fixed_s + k * unit_s. */
typedef struct pace {
    double unit_s, fixed_s;
} pace;

/* These are the ways to divide the batch that are compared. */
enum division { INITIAL, CURRENT, PROPOSED, N_DIVISIONS };

typedef struct sw_balanced_share {
    int64_t units[N_DIVISIONS];
    pace paces[PERIODS_KEPT]; /* The newest comes first. `unit_s` is 0 until the share has had a sample. */
    pace mean;                /* This is over the periods of the rule that is being tried. */

    /* These are sums over the current period. */
    sw_load sum;
    int64_t n_steps;

    bool was_idle;        /* It had no samples in the latest period. */
    int64_t n_idle_steps; /* This counts from its latest sample or probe. */
} share;

_Static_assert(sizeof(share) + 2 * sizeof(sw_load) + 8 * sizeof(int64_t) <= SW_BYTES_TO_ADAPT_A_SHARE,
               "the budget counts a share's state, and its entries in the trainer's lists");

#define EACH_SHARE(s, balancer)                                                                              \
    for (share * (s) = (balancer)->shares; (s) < (balancer)->shares + (balancer)->n_shares; (s)++)

bool sw_balancer_create(sw_balancer *b, int n_shares, const int64_t *firsts, int64_t units_per_sample,
                        int64_t most_units)
{
    *b = (sw_balancer){n_shares, units_per_sample, firsts[n_shares], most_units,
                       .shares = calloc((size_t)n_shares, sizeof *b->shares)};
    for (int i = 0; b->shares && i < n_shares; i++)
        b->shares[i].units[INITIAL] = b->shares[i].units[CURRENT] = firsts[i + 1] - firsts[i];
    return b->shares != NULL;
}

void sw_balancer_free(sw_balancer *b)
{
    free(b->shares);
}

/* ---- The fastest division ---- */

static bool is_measured(const share *s)
{
    return s->paces[0].unit_s > 0;
}

static double time_for(pace at, int64_t units)
{
    return at.fixed_s + (double)units * at.unit_s;
}

/* Returns when the last share would have been done, `age` periods ago. One without samples does not count,
 * as no division could relieve it. */
static double step_time(const sw_balancer *b, enum division division, int age)
{
    double latest_s = 0;
    EACH_SHARE (s, b)
        if (s->units[division] > 0)
            latest_s = fmax(latest_s, time_for(s->paces[age], s->units[division]));
    return latest_s;
}

/* Proposes for each share as many units as it gets done by then, and returns their sum. */
static int64_t fill_until(sw_balancer *b, double deadline_s)
{
    int64_t sum = 0;
    EACH_SHARE (s, b) {
        double units = is_measured(s) ? floor((deadline_s - s->mean.fixed_s) / s->mean.unit_s) : 0;
        sum += s->units[PROPOSED] = (int64_t)fmin(fmax(units, 0), (double)b->most_units);
    }
    return sum;
}

static void add_to_soonest(sw_balancer *b)
{
    share *soonest = NULL;
    double soonest_s = INFINITY;
    EACH_SHARE (s, b) {
        double done_s = time_for(s->mean, s->units[PROPOSED] + 1);
        if (is_measured(s) && s->units[PROPOSED] < b->most_units && done_s < soonest_s) {
            soonest = s;
            soonest_s = done_s;
        }
    }
    if (soonest)
        soonest->units[PROPOSED]++;
}

/* Bisects for the latest time by which not all units can be done, and then hands out those that are left. */
static void propose(sw_balancer *b, int n_periods)
{
    double early_s = 0, late_s = 0;
    EACH_SHARE (s, b) {
        s->mean = (pace){0};
        for (int age = 0; age < n_periods; age++) {
            s->mean.unit_s += s->paces[age].unit_s / n_periods;
            s->mean.fixed_s += s->paces[age].fixed_s / n_periods;
        }
        late_s = fmax(late_s, time_for(s->mean, s->units[CURRENT] + 1));
    }
    for (int i = 0; i < 48; i++) {
        double middle_s = (early_s + late_s) / 2;
        *(fill_until(b, middle_s) < b->n_units ? &early_s : &late_s) = middle_s;
    }
    for (int64_t n_left = b->n_units - fill_until(b, early_s); n_left > 0; n_left--)
        add_to_soonest(b);
}

/* ---- Deciding ---- */

/* Makes the division the current one if it beats that by the rule. */
static bool adopt(sw_balancer *b, enum division division, struct rule rule)
{
    EACH_SHARE (s, b)
        if (s->units[division] > 0 && !is_measured(s))
            return false;
    for (int age = 0; age < rule.n_periods; age++)
        if (!(step_time(b, CURRENT, age) > rule.gain * step_time(b, division, age)))
            return false;
    EACH_SHARE (s, b)
        s->units[CURRENT] = s->units[division];
    return true;
}

static void rebalance(sw_balancer *b)
{
    EACH_SHARE (s, b)
        if (s->units[CURRENT] > 0 && !is_measured(s))
            return;
    for (const struct rule *rule = rules; rule < rules + SW_COUNT(rules); rule++) {
        if (b->n_periods < rule->n_periods)
            return;
        propose(b, rule->n_periods);
        if (adopt(b, PROPOSED, *rule))
            return;
    }
    /* The job was planned for its initial shares, so it goes back to them for any gain that lasts. */
    adopt(b, INITIAL, (struct rule){PERIODS_KEPT, 1});
}

/* ---- Measuring ---- */

/* A share without samples keeps its last pace. That is out of date once it has samples again, so the new pace
 * then stands for the periods in between too. */
static void end_period(const sw_balancer *b, share *s)
{
    bool is_idle = !(s->sum.n_samples > 0 && s->sum.samples_s > 0);
    bool starts_anew = !is_idle && (s->was_idle || !is_measured(s));
    pace now = s->paces[0];
    if (!is_idle)
        now = (pace){s->sum.samples_s / s->sum.n_samples / (double)b->units_per_sample,
                     s->sum.fixed_s / (double)s->n_steps};
    for (int age = PERIODS_KEPT; age-- > 0;)
        s->paces[age] = age == 0 || starts_anew ? now : s->paces[age - 1];
    s->was_idle = is_idle;
    s->sum = (sw_load){0};
    s->n_steps = 0;
}

void sw_balancer_observe(sw_balancer *b, const sw_load *loads)
{
    double step_s = 0;
    for (int i = 0; i < b->n_shares; i++)
        step_s = fmax(step_s, loads[i].samples_s + loads[i].fixed_s);
    EACH_SHARE (s, b) {
        const sw_load *load = &loads[s - b->shares];
        bool is_idle = !(load->n_samples > 0);
        s->n_idle_steps = is_idle ? s->n_idle_steps + 1 : 0;
        if (is_idle)
            continue;
        s->sum = (sw_load){s->sum.n_samples + load->n_samples, s->sum.samples_s + load->samples_s,
                           s->sum.fixed_s + load->fixed_s};
        s->n_steps++;
    }
    b->n_steps_since_probe++;
    b->since_probe_s += step_s;
    b->period_s += step_s;
    if (b->period_s < SHORTEST_PERIOD_S)
        return;
    EACH_SHARE (s, b)
        end_period(b, s);
    b->period_s = 0;
    b->n_periods++;
    rebalance(b);
}

/* ---- Dividing a batch ---- */

/* Returns the share that has been idle longest, if it is time to give it a sample. The slower it was, the
 * longer it waits for that. */
static share *choose_probe(const sw_balancer *b)
{
    share *longest = NULL;
    EACH_SHARE (s, b)
        if (s->units[CURRENT] < b->units_per_sample && s->n_idle_steps >= LEAST_STEPS_BEFORE_PROBE &&
            (!longest || s->n_idle_steps > longest->n_idle_steps))
            longest = s;
    if (!longest || !is_measured(longest))
        return longest;
    double extra_s = time_for(longest->paces[0], b->units_per_sample) - step_time(b, CURRENT, 0);
    bool is_due =
        b->n_steps_since_probe >= LEAST_STEPS_BEFORE_PROBE && extra_s <= PROBING_FRACTION * b->since_probe_s;
    return is_due ? longest : NULL;
}

void sw_balancer_divide(sw_balancer *b, int64_t *firsts)
{
    share *probed = choose_probe(b), *fullest = b->shares;
    EACH_SHARE (s, b)
        fullest = s->units[CURRENT] > fullest->units[CURRENT] ? s : fullest;
    int64_t n_lent = 0;
    if (probed) {
        n_lent = sw_min(b->units_per_sample - probed->units[CURRENT], fullest->units[CURRENT]);
        probed->n_idle_steps = b->n_steps_since_probe = 0;
        b->since_probe_s = 0;
    }
    firsts[0] = 0;
    EACH_SHARE (s, b) {
        firsts[1] = firsts[0] + s->units[CURRENT] + (s == probed ? n_lent : 0) - (s == fullest ? n_lent : 0);
        firsts++;
    }
}
