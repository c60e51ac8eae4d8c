/* Adagrad: divides by the root of the sum of all squared gradients so far. */
#include "codelets/optimizers/loops.h"

enum { LR_DECAY = SW_FIRST_OWN_OPTION, INITIAL_SUM, EPS };

static sw_factors factors_of(const sw_update *u)
{
    const double *options = u->options;
    return (sw_factors){SW_BY_ADAGRAD, .l2 = (float)options[SW_WEIGHT_DECAY],
                        .rate = (float)(options[SW_LR] / (1 + (u->step - 1) * options[LR_DECAY])),
                        .epsilon = (float)options[EPS],
                        .initial = u->step == 1 ? (float)options[INITIAL_SUM] : 0};
}

static void update(const sw_update *u)
{
    const sw_factors f = factors_of(u);
    float *w = u->weight, *sum = u->states[0];
#pragma omp simd
    for (int64_t i = 0; i < u->n; i++) {
        float g = sw_gradient_at(u, i) + f.l2 * w[i];
        sum[i] = sum[i] + f.initial + g * g;
        w[i] -= f.rate * (g / (sqrtf(sum[i]) + f.epsilon));
    }
    sw_write_compute_copy(u);
}

static void launch_update(const sw_update *u)
{
    sw_launch_foreach(u, factors_of(u));
}

const sw_optimizer_kind sw_adagrad = {
    .name = "adagrad",
    .options = {{"lr", 1e-2, SW_NOT_NEGATIVE},
                {"weight_decay", 0, SW_NOT_NEGATIVE},
                {"maximize", 0, SW_FLAG},
                {"lr_decay", 0, SW_NOT_NEGATIVE},
                {"initial_accumulator_value", 0, SW_NOT_NEGATIVE},
                {"eps", 1e-10, SW_NOT_NEGATIVE}},
    .states = {{.name = "sum"}},
    .update = {[SW_CPU] = update, SW_ON_ACCELERATORS(launch_update)},
};
