/* NAdam: Adam with Nesterov's momentum, which grows on a schedule. */
#include "codelets/optimizers/loops.h"

enum { BETA1 = SW_FIRST_OWN_OPTION, BETA2, EPS, MOMENTUM_DECAY, DECOUPLED };
enum { MU_PRODUCT = SW_FIRST_OWN_COUNTER };

static double momentum_at(const double *options, double step)
{
    return options[BETA1] * (1 - 0.5 * pow(0.96, step * options[MOMENTUM_DECAY]));
}

static void advance(const double *options, float *counters)
{
    float step = counters[SW_STEP_COUNTER];
    counters[MU_PRODUCT] = (step == 1 ? 1 : counters[MU_PRODUCT]) * (float)momentum_at(options, step);
}

static sw_factors factors_of(const sw_update *u)
{
    const double *options = u->options;
    double product = u->counters[MU_PRODUCT], next = momentum_at(options, u->step + 1);
    sw_decay decay = sw_decay_of(u, options[DECOUPLED] != 0);
    return (sw_factors){SW_BY_NADAM,
                        .l2 = decay.l2,
                        .shrink = decay.shrink,
                        .rate = (float)(options[SW_LR] * (1 - momentum_at(options, u->step)) / (1 - product)),
                        .mean_rate = (float)(options[SW_LR] * next / (1 - product * next)),
                        .gain1 = (float)(1 - options[BETA1]),
                        .beta2 = (float)options[BETA2],
                        .gain2 = (float)(1 - options[BETA2]),
                        .correction2 = (float)(1 - pow(options[BETA2], u->step)),
                        .epsilon = (float)options[EPS]};
}

static void update(const sw_update *u)
{
    const sw_factors f = factors_of(u);
    float *w = u->weight, *mean = u->states[0], *variance = u->states[1];
#pragma omp simd
    for (int64_t i = 0; i < u->n; i++) {
        float g = sw_gradient_at(u, i) + f.l2 * w[i];
        mean[i] = sw_lerp(mean[i], g, f.gain1);
        variance[i] = f.beta2 * variance[i] + f.gain2 * g * g;
        w[i] = w[i] * f.shrink -
               (f.rate * g + f.mean_rate * mean[i]) / (sqrtf(variance[i] / f.correction2) + f.epsilon);
    }
    sw_write_compute_copy(u);
}

static void launch_update(const sw_update *u)
{
    sw_launch_foreach(u, factors_of(u));
}

const sw_optimizer_kind sw_nadam = {
    .name = "nadam",
    .options = {{"lr", 2e-3, SW_NOT_NEGATIVE},
                {"weight_decay", 0, SW_NOT_NEGATIVE},
                {"maximize", 0, SW_FLAG},
                {"beta1", 0.9, SW_FRACTION},
                {"beta2", 0.999, SW_FRACTION},
                {"eps", 1e-8, SW_NOT_NEGATIVE},
                {"momentum_decay", 4e-3, SW_NOT_NEGATIVE},
                {"decoupled_weight_decay", 0, SW_FLAG}},
    .states = {{.name = "exp_avg"}, {.name = "exp_avg_sq"}},
    .counters = {[MU_PRODUCT] = "mu_product"},
    .advance = advance,
    .update = {[SW_CPU] = update, SW_ON_ACCELERATORS(launch_update)},
};
