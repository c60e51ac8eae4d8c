/* RMSprop: divides by the root of a moving average of squared gradients, or of their variance. */
#include "codelets/optimizers/loops.h"

enum { ALPHA = SW_FIRST_OWN_OPTION, EPS, MOMENTUM, CENTERED };
enum { SQUARES, BUFFER, MEAN };

static sw_factors factors_of(const sw_update *u)
{
    const double *options = u->options;
    return (sw_factors){SW_BY_RMSPROP,
                        .l2 = (float)options[SW_WEIGHT_DECAY],
                        .rate = (float)options[SW_LR],
                        .momentum = (float)options[MOMENTUM],
                        .beta2 = (float)options[ALPHA],
                        .gain2 = (float)(1 - options[ALPHA]),
                        .epsilon = (float)options[EPS]};
}

/* Inlined with constant flags, so that each variant is a loop without branches. */
static inline __attribute__((always_inline)) void run(const sw_update *u, bool centered, bool with_momentum)
{
    const sw_factors f = factors_of(u);
    float *w = u->weight, *squares = u->states[SQUARES], *buffer = u->states[BUFFER], *mean = u->states[MEAN];
#pragma omp simd
    for (int64_t i = 0; i < u->n; i++) {
        float g = sw_gradient_at(u, i) + f.l2 * w[i];
        float variance = squares[i] = f.beta2 * squares[i] + f.gain2 * g * g;
        if (centered) { /* rounding can take the variance of a steady gradient below zero */
            mean[i] = sw_lerp(mean[i], g, f.gain2);
            variance = sw_larger(variance - mean[i] * mean[i], 0);
        }
        float direction = g / (sqrtf(variance) + f.epsilon);
        if (with_momentum)
            direction = buffer[i] = f.momentum * buffer[i] + direction;
        w[i] -= f.rate * direction;
    }
}

static void update(const sw_update *u)
{
    if (u->states[MEAN] && u->states[BUFFER])
        run(u, true, true);
    else if (u->states[MEAN])
        run(u, true, false);
    else if (u->states[BUFFER])
        run(u, false, true);
    else
        run(u, false, false);
    sw_write_compute_copy(u);
}

static void launch_update(const sw_update *u)
{
    sw_launch_foreach(u, factors_of(u));
}

const sw_optimizer_kind sw_rmsprop = {
    .name = "rmsprop",
    .options = {{"lr", 1e-2, SW_NOT_NEGATIVE},
                {"weight_decay", 0, SW_NOT_NEGATIVE},
                {"maximize", 0, SW_FLAG},
                {"alpha", 0.99, SW_UP_TO_ONE},
                {"eps", 1e-8, SW_NOT_NEGATIVE},
                {"momentum", 0, SW_NOT_NEGATIVE},
                {"centered", 0, SW_FLAG}},
    .states = {{.name = "square_avg"},
               {"momentum_buffer", .if_option = MOMENTUM},
               {"grad_avg", .if_option = CENTERED}},
    .update = {[SW_CPU] = update, SW_ON_ACCELERATORS(launch_update)},
};
