/* Adam, which adds weight decay to the gradient, and AdamW, which shrinks the weights. */
#include "codelets/optimizers/loops.h"

enum { BETA1 = SW_FIRST_OWN_OPTION, BETA2, EPS, AMSGRAD, DECOUPLED };
enum { MEAN, VARIANCE, LARGEST_VARIANCE };

static void amsgrad(const sw_update *u, sw_adam_step s)
{
    float *w = u->weight, *mean = u->states[MEAN], *variance = u->states[VARIANCE],
          *largest = u->states[LARGEST_VARIANCE];
#pragma omp simd
    for (int64_t i = 0; i < u->n; i++) {
        float g = u->gradient[i] * s.gradient_scale + s.l2 * w[i];
        mean[i] = sw_lerp(mean[i], g, s.one_minus_beta1);
        variance[i] = s.beta2 * variance[i] + s.one_minus_beta2 * g * g;
        largest[i] = sw_larger(largest[i], variance[i]);
        w[i] =
            w[i] * s.shrink - s.step_size * (mean[i] / (sqrtf(largest[i]) / s.correction2_sqrt + s.epsilon));
    }
    sw_write_compute_copy(u);
}

static sw_factors factors_of(const sw_update *u, bool decoupled)
{
    const double *options = u->options;
    sw_decay decay = sw_decay_of(u, decoupled);
    return (sw_factors){SW_BY_ADAM,
                        .l2 = decay.l2,
                        .shrink = decay.shrink,
                        .rate = (float)(options[SW_LR] / (1 - pow(options[BETA1], u->step))),
                        .gain1 = (float)(1 - options[BETA1]),
                        .beta2 = (float)options[BETA2],
                        .gain2 = (float)(1 - options[BETA2]),
                        .correction2 = (float)sqrt(1 - pow(options[BETA2], u->step)),
                        .epsilon = (float)options[EPS]};
}

static void run_with(const sw_update *u, sw_factors f)
{
    sw_adam_step step = {u->gradient_scale, f.l2,   f.shrink,      f.gain1,  f.beta2,
                         f.gain2,           f.rate, f.correction2, f.epsilon};
    if (u->states[LARGEST_VARIANCE])
        amsgrad(u, step);
    else
        sw_cpu(u->call)->adam(u->weight, u->compute_copy, u->gradient, u->states[MEAN], u->states[VARIANCE],
                              u->n, &step);
}

static void run_coupled(const sw_update *u)
{
    run_with(u, factors_of(u, false));
}

static void run_decoupled(const sw_update *u)
{
    run_with(u, factors_of(u, true));
}

static void update_adam(const sw_update *u)
{
    sw_update_with_kernel(u, u->options[DECOUPLED] != 0 ? run_decoupled : run_coupled);
}

static void update_adamw(const sw_update *u)
{
    sw_update_with_kernel(u, run_decoupled);
}

static void launch_update_adam(const sw_update *u)
{
    sw_launch_foreach(u, factors_of(u, u->options[DECOUPLED] != 0));
}

static void launch_update_adamw(const sw_update *u)
{
    sw_launch_foreach(u, factors_of(u, true));
}

const sw_optimizer_kind sw_adam = {
    .name = "adam",
    .options = {{"lr", 1e-3, SW_NOT_NEGATIVE},
                {"weight_decay", 0, SW_NOT_NEGATIVE},
                {"maximize", 0, SW_FLAG},
                {"beta1", 0.9, SW_FRACTION},
                {"beta2", 0.999, SW_FRACTION},
                {"eps", 1e-8, SW_NOT_NEGATIVE},
                {"amsgrad", 0, SW_FLAG},
                {"decoupled_weight_decay", 0, SW_FLAG}},
    .states = {{.name = "exp_avg"}, {.name = "exp_avg_sq"}, {"max_exp_avg_sq", .if_option = AMSGRAD}},
    .update = {[SW_CPU] = update_adam, SW_ON_ACCELERATORS(launch_update_adam)},
};

const sw_optimizer_kind sw_adamw = {
    .name = "adamw",
    .options = {{"lr", 1e-3, SW_NOT_NEGATIVE},
                {"weight_decay", 1e-2, SW_NOT_NEGATIVE},
                {"maximize", 0, SW_FLAG},
                {"beta1", 0.9, SW_FRACTION},
                {"beta2", 0.999, SW_FRACTION},
                {"eps", 1e-8, SW_NOT_NEGATIVE},
                {"amsgrad", 0, SW_FLAG}},
    .states = {{.name = "exp_avg"}, {.name = "exp_avg_sq"}, {"max_exp_avg_sq", .if_option = AMSGRAD}},
    .update = {[SW_CPU] = update_adamw, SW_ON_ACCELERATORS(launch_update_adamw)},
};
