/* Adadelta: scales the gradient by the ratio of the recent steps' size to the recent gradients'. */
#include "codelets/optimizers/loops.h"

enum { RHO = SW_FIRST_OWN_OPTION, EPS };

static sw_factors factors_of(const sw_update *u)
{
    const double *options = u->options;
    return (sw_factors){SW_BY_ADADELTA,
                        .l2 = (float)options[SW_WEIGHT_DECAY],
                        .rate = (float)options[SW_LR],
                        .beta2 = (float)options[RHO],
                        .gain2 = (float)(1 - options[RHO]),
                        .epsilon = (float)options[EPS]};
}

static void update(const sw_update *u)
{
    const sw_factors f = factors_of(u);
    float *w = u->weight, *squares = u->states[0], *deltas = u->states[1];
#pragma omp simd
    for (int64_t i = 0; i < u->n; i++) {
        float g = sw_gradient_at(u, i) + f.l2 * w[i];
        squares[i] = f.beta2 * squares[i] + f.gain2 * g * g;
        float delta = sqrtf(deltas[i] + f.epsilon) / sqrtf(squares[i] + f.epsilon) * g;
        deltas[i] = f.beta2 * deltas[i] + f.gain2 * delta * delta;
        w[i] -= f.rate * delta;
    }
    sw_write_compute_copy(u);
}

static void launch_update(const sw_update *u)
{
    sw_launch_foreach(u, factors_of(u));
}

const sw_optimizer_kind sw_adadelta = {
    .name = "adadelta",
    .options = {{"lr", 1, SW_NOT_NEGATIVE},
                {"weight_decay", 0, SW_NOT_NEGATIVE},
                {"maximize", 0, SW_FLAG},
                {"rho", 0.9, SW_UP_TO_ONE},
                {"eps", 1e-6, SW_NOT_NEGATIVE}},
    .states = {{.name = "square_avg"}, {.name = "acc_delta"}},
    .update = {[SW_CPU] = update, SW_ON_ACCELERATORS(launch_update)},
};
