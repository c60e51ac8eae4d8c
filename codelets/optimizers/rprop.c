/* Rprop: each element moves by a step of its own, which grows while the gradient keeps its sign. The learning
 * rate is only the first step's size. */
#include "codelets/optimizers/loops.h"

enum { ETA_MINUS = SW_FIRST_OWN_OPTION, ETA_PLUS, SMALLEST_STEP, LARGEST_STEP };

static sw_status check(const double *options)
{
    if (options[SW_WEIGHT_DECAY] != 0)
        return sw_fail(SW_ERR_SETTING, "rprop has no weight decay, but was given %g",
                       options[SW_WEIGHT_DECAY]);
    if (options[ETA_MINUS] == 0 || options[ETA_PLUS] <= 1)
        return sw_fail(SW_ERR_SETTING, "rprop's eta1 is %g and its eta2 %g, but it needs 0 < eta1 < 1 < eta2",
                       options[ETA_MINUS], options[ETA_PLUS]);
    if (options[SMALLEST_STEP] > options[LARGEST_STEP])
        return sw_fail(SW_ERR_SETTING, "rprop's step_size1 is %g, which is above its step_size2 of %g",
                       options[SMALLEST_STEP], options[LARGEST_STEP]);
    return SW_OK;
}

static inline float by_sign(float x, float negative, float zero, float positive)
{
    float otherwise = x < 0 ? negative : zero;
    return x > 0 ? positive : otherwise;
}

static sw_factors factors_of(const sw_update *u)
{
    const double *options = u->options;
    return (sw_factors){SW_BY_RPROP,
                        .gain1 = (float)options[ETA_MINUS],
                        .gain2 = (float)options[ETA_PLUS],
                        .initial = u->step == 1 ? (float)options[SW_LR] : 0,
                        .least = (float)options[SMALLEST_STEP],
                        .most = (float)options[LARGEST_STEP]};
}

static void update(const sw_update *u)
{
    const sw_factors f = factors_of(u);
    float *w = u->weight, *previous = u->states[0], *size = u->states[1];
#pragma omp simd
    for (int64_t i = 0; i < u->n; i++) {
        float g = sw_gradient_at(u, i), agreement = g * previous[i];
        size[i] = sw_smaller(
            sw_larger((size[i] + f.initial) * by_sign(agreement, f.gain1, 1, f.gain2), f.least), f.most);
        previous[i] = agreement < 0 ? 0 : g;
        w[i] -= by_sign(previous[i], -1, 0, 1) * size[i];
    }
    sw_write_compute_copy(u);
}

static void launch_update(const sw_update *u)
{
    sw_launch_foreach(u, factors_of(u));
}

const sw_optimizer_kind sw_rprop = {
    .name = "rprop",
    .options = {{"lr", 1e-2, SW_NOT_NEGATIVE},
                {"weight_decay", 0, SW_NOT_NEGATIVE},
                {"maximize", 0, SW_FLAG},
                {"eta1", 0.5, SW_FRACTION},
                {"eta2", 1.2, SW_NOT_NEGATIVE},
                {"step_size1", 1e-6, SW_NOT_NEGATIVE},
                {"step_size2", 50, SW_NOT_NEGATIVE}},
    .check = check,
    .states = {{.name = "prev"}, {.name = "step_size"}},
    .update = {[SW_CPU] = update, SW_ON_ACCELERATORS(launch_update)},
};
