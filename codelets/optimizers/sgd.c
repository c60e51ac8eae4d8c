#include "codelets/optimizers/loops.h"

enum { MOMENTUM = SW_FIRST_OWN_OPTION, DAMPENING, NESTEROV };

static sw_status check(const double *options)
{
    if (options[NESTEROV] != 0 && (options[MOMENTUM] == 0 || options[DAMPENING] != 0))
        return sw_fail(SW_ERR_SETTING, "sgd's nesterov=true needs a momentum above 0 and no dampening");
    return SW_OK;
}

static sw_factors factors_of(const sw_update *u)
{
    const double *options = u->options;
    return (sw_factors){options[NESTEROV] != 0 ? SW_BY_NESTEROV : SW_BY_SGD,
                        .l2 = (float)options[SW_WEIGHT_DECAY], .rate = (float)options[SW_LR],
                        .momentum = (float)options[MOMENTUM],
                        .gain1 = u->step == 1 ? 1 : (float)(1 - options[DAMPENING])};
}

static void run(const sw_update *u)
{
    sw_factors f = factors_of(u);
    sw_sgd_step step = {u->gradient_scale, f.l2, f.rate, f.momentum, f.gain1, f.rule == SW_BY_NESTEROV};
    sw_cpu(u->call)->sgd(u->weight, u->compute_copy, u->gradient, u->states[0], u->n, &step);
}

static void update(const sw_update *u)
{
    sw_update_with_kernel(u, run);
}

static void launch_update(const sw_update *u)
{
    sw_launch_foreach(u, factors_of(u));
}

const sw_optimizer_kind sw_sgd = {
    .name = "sgd",
    .options = {{"lr", 1e-3, SW_NOT_NEGATIVE},
                {"weight_decay", 0, SW_NOT_NEGATIVE},
                {"maximize", 0, SW_FLAG},
                {"momentum", 0, SW_NOT_NEGATIVE},
                {"dampening", 0, SW_ANY_REAL},
                {"nesterov", 0, SW_FLAG}},
    .check = check,
    .states = {{"momentum_buffer", .if_option = MOMENTUM}},
    .update = {[SW_CPU] = update, SW_ON_ACCELERATORS(launch_update)},
};
