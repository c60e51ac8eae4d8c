#include "codelets/optimizers/loops.h"

void sw_update_with_kernel(const sw_update *u, void (*kernel)(const sw_update *u))
{
    if (isinf(u->gradient_limit)) {
        kernel(u);
        return;
    }
    for (int64_t at = 0; at < u->n; at += SW_STRIP) {
        float clipped[SW_STRIP];
        sw_update strip = *u;
        strip.n = sw_min(SW_STRIP, u->n - at);
#pragma omp simd
        for (int64_t i = 0; i < strip.n; i++)
            clipped[i] = sw_gradient_at(u, at + i);
        strip.gradient = clipped;
        strip.gradient_scale = 1;
        strip.weight += at;
        strip.compute_copy = u->compute_copy ? u->compute_copy + at : NULL;
        for (int s = 0; s < SW_MAX_STATES; s++)
            strip.states[s] = u->states[s] ? u->states[s] + at : NULL;
        kernel(&strip);
    }
}

void sw_launch_foreach(const sw_update *u, sw_factors factors)
{
    factors.gradient_scale = u->gradient_scale;
    factors.gradient_limit = u->gradient_limit;
    sw_foreach_arguments one = {
        factors, 1, {{(uintptr_t)u->weight, (uintptr_t)u->compute_copy, (uintptr_t)u->gradient, .n = u->n}}};
    for (int s = 0; s < SW_MAX_STATES; s++)
        one.tensors[0].states[s] = (uintptr_t)u->states[s];
    sw_foreach_add(u->call->worker, &one);
}

sw_matrix_arguments sw_matrix_arguments_of(const sw_update *u, int64_t width)
{
    return (sw_matrix_arguments){
        sw_place_at(u->weight),
        sw_place_of((sw_array){u->compute_copy, SW_BF16}),
        sw_place_at(u->gradient),
        {sw_place_at(u->states[0]), sw_place_at(u->states[1]), sw_place_at(u->states[2])},
        {sw_place_of(u->shared[0]), sw_place_of(u->shared[1])},
        .rows = u->n / width,
        .width = width,
        .gradient_scale = u->gradient_scale,
        .gradient_limit = u->gradient_limit,
        .shrink = sw_decay_of(u, true).shrink};
}
