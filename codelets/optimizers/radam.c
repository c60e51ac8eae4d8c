/* RAdam: plain momentum until the second moment has enough terms to be trusted, then a damped Adam. */
#include "codelets/optimizers/loops.h"

enum { BETA1 = SW_FIRST_OWN_OPTION, BETA2, EPS, DECOUPLED };

static sw_factors factors_of(const sw_update *u)
{
    const double *options = u->options;
    double power2 = pow(options[BETA2], u->step), limit = 2 / (1 - options[BETA2]) - 1;
    double rho = limit - 2 * u->step * power2 / (1 - power2);
    double rate = options[SW_LR] / (1 - pow(options[BETA1], u->step));
    bool adaptive = rho > 5;
    if (adaptive)
        rate *= sqrt((1 - power2) * (rho - 4) * (rho - 2) * limit / ((limit - 4) * (limit - 2) * rho));
    sw_decay decay = sw_decay_of(u, options[DECOUPLED] != 0);

    /* The divisor is correction2 * sqrt(variance) + epsilon, which is 1 before the step is adaptive. */
    return (sw_factors){SW_BY_RADAM,
                        .l2 = decay.l2,
                        .shrink = decay.shrink,
                        .rate = (float)rate,
                        .gain1 = (float)(1 - options[BETA1]),
                        .beta2 = (float)options[BETA2],
                        .gain2 = (float)(1 - options[BETA2]),
                        .correction2 = adaptive ? 1 : 0,
                        .epsilon = adaptive ? (float)options[EPS] : 1};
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
        w[i] = w[i] * f.shrink - f.rate * (mean[i] / (f.correction2 * sqrtf(variance[i]) + f.epsilon));
    }
    sw_write_compute_copy(u);
}

static void launch_update(const sw_update *u)
{
    sw_launch_foreach(u, factors_of(u));
}

const sw_optimizer_kind sw_radam = {
    .name = "radam",
    .options = {{"lr", 1e-3, SW_NOT_NEGATIVE},
                {"weight_decay", 0, SW_NOT_NEGATIVE},
                {"maximize", 0, SW_FLAG},
                {"beta1", 0.9, SW_FRACTION},
                {"beta2", 0.999, SW_FRACTION},
                {"eps", 1e-8, SW_NOT_NEGATIVE},
                {"decoupled_weight_decay", 0, SW_FLAG}},
    .states = {{.name = "exp_avg"}, {.name = "exp_avg_sq"}},
    .update = {[SW_CPU] = update, SW_ON_ACCELERATORS(launch_update)},
};
