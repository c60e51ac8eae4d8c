/* Adamax: Adam with a decaying maximum in place of the second moment. */
#include "codelets/optimizers/loops.h"

enum { BETA1 = SW_FIRST_OWN_OPTION, BETA2, EPS };

static sw_factors factors_of(const sw_update *u)
{
    const double *options = u->options;
    return (sw_factors){SW_BY_ADAMAX,
                        .l2 = (float)options[SW_WEIGHT_DECAY],
                        .rate = (float)(options[SW_LR] / (1 - pow(options[BETA1], u->step))),
                        .gain1 = (float)(1 - options[BETA1]),
                        .beta2 = (float)options[BETA2],
                        .epsilon = (float)options[EPS]};
}

static void update(const sw_update *u)
{
    const sw_factors f = factors_of(u);
    float *w = u->weight, *mean = u->states[0], *largest = u->states[1];
#pragma omp simd
    for (int64_t i = 0; i < u->n; i++) {
        float g = sw_gradient_at(u, i) + f.l2 * w[i];
        mean[i] = sw_lerp(mean[i], g, f.gain1);
        largest[i] = sw_larger(largest[i] * f.beta2, fabsf(g) + f.epsilon);
        w[i] -= f.rate * (mean[i] / largest[i]);
    }
    sw_write_compute_copy(u);
}

static void launch_update(const sw_update *u)
{
    sw_launch_foreach(u, factors_of(u));
}

const sw_optimizer_kind sw_adamax = {
    .name = "adamax",
    .options = {{"lr", 2e-3, SW_NOT_NEGATIVE},
                {"weight_decay", 0, SW_NOT_NEGATIVE},
                {"maximize", 0, SW_FLAG},
                {"beta1", 0.9, SW_FRACTION},
                {"beta2", 0.999, SW_FRACTION},
                {"eps", 1e-8, SW_NOT_NEGATIVE}},
    .states = {{.name = "exp_avg"}, {.name = "exp_inf"}},
    .update = {[SW_CPU] = update, SW_ON_ACCELERATORS(launch_update)},
};
