/* Averaged SGD: a rate that decays, and from step t0 on a running mean of the weights. */
#include "codelets/optimizers/loops.h"

enum { LAMBDA = SW_FIRST_OWN_OPTION, ALPHA, T0 };

/* A step works out the next one's rate and weight in the mean, so a new learning rate acts a step late. */
enum { NEXT_ETA = SW_FIRST_OWN_COUNTER, NEXT_MU, ETA, MU };

static void advance(const double *options, float *counters)
{
    double step = counters[SW_STEP_COUNTER], lr = options[SW_LR];
    counters[ETA] = step == 1 ? (float)lr : counters[NEXT_ETA];
    counters[MU] = step == 1 ? 1 : counters[NEXT_MU];
    counters[NEXT_ETA] = (float)(lr / pow(1 + options[LAMBDA] * lr * step, options[ALPHA]));
    counters[NEXT_MU] = (float)(1 / fmax(1, step - options[T0]));
}

static sw_factors factors_of(const sw_update *u)
{
    const double *options = u->options;
    return (sw_factors){SW_BY_ASGD, .l2 = (float)options[SW_WEIGHT_DECAY],
                        .shrink = (float)(1 - options[LAMBDA] * u->counters[ETA]), .rate = u->counters[ETA],
                        .gain1 = u->counters[MU]};
}

static void update(const sw_update *u)
{
    const sw_factors f = factors_of(u);
    float *w = u->weight, *average = u->states[0];
#pragma omp simd
    for (int64_t i = 0; i < u->n; i++) {
        w[i] = w[i] * f.shrink - f.rate * (sw_gradient_at(u, i) + f.l2 * w[i]);
        float mixed = sw_lerp(average[i], w[i], f.gain1);
        average[i] = f.gain1 < 1 ? mixed : w[i];
    }
    sw_write_compute_copy(u);
}

static void launch_update(const sw_update *u)
{
    sw_launch_foreach(u, factors_of(u));
}

const sw_optimizer_kind sw_asgd = {
    .name = "asgd",
    .options = {{"lr", 1e-2, SW_NOT_NEGATIVE},
                {"weight_decay", 0, SW_NOT_NEGATIVE},
                {"maximize", 0, SW_FLAG},
                {"lambd", 1e-4, SW_NOT_NEGATIVE},
                {"alpha", 0.75, SW_NOT_NEGATIVE},
                {"t0", 1e6, SW_ANY_REAL}},
    .states = {{.name = "ax"}},
    .counters = {[NEXT_ETA] = "eta", [NEXT_MU] = "mu"},
    .advance = advance,
    .update = {[SW_CPU] = update, SW_ON_ACCELERATORS(launch_update)},
};
