/* What the optimizers' loops share.
 *
 * On the CPU they are plain C, marked for the compiler to vectorise. No operation in them is fused or
 * reordered, so an element gets the same bits in a loop's body and in its tail, and on every processor. */
#ifndef SW_CODELETS_OPTIMIZERS_LOOPS_H
#define SW_CODELETS_OPTIMIZERS_LOOPS_H

#include "codelets/accelerator/launch.h"
#include "codelets/cpu_device.h"
#include "codelets/optimizers/optimizer.h"

#include <math.h>

/* Elements of a temporary on the stack. */
enum { SW_STRIP = 2048 };

/* Unlike fmaxf() and fminf(), these are one instruction. */
static inline float sw_larger(float a, float b)
{
    return a > b ? a : b;
}

static inline float sw_smaller(float a, float b)
{
    return a < b ? a : b;
}

static inline float sw_lerp(float from, float to, float weight)
{
    return from + weight * (to - from);
}

/* Scaled and clipped. */
static inline float sw_gradient_at(const sw_update *u, int64_t i)
{
    return sw_smaller(sw_larger(u->gradient[i] * u->gradient_scale, -u->gradient_limit), u->gradient_limit);
}

/* Weight decay is added to the gradient as l2 * w or, if decoupled, multiplies the weight by `shrink`. */
typedef struct sw_decay {
    float l2, shrink;
} sw_decay;

static inline sw_decay sw_decay_of(const sw_update *u, bool decoupled)
{
    double decay = u->options[SW_WEIGHT_DECAY];
    return decoupled ? (sw_decay){0, (float)(1 - u->options[SW_LR] * decay)} : (sw_decay){(float)decay, 1};
}

/* Ends an update. */
static inline void sw_write_compute_copy(const sw_update *u)
{
    if (u->compute_copy)
        sw_cpu(u->call)->convert((sw_array){u->compute_copy, SW_BF16}, (sw_array){u->weight, SW_F32}, u->n);
}

/* For an element-wise kernel that scales its gradient but cannot clip it. */
void sw_update_with_kernel(const sw_update *u, void (*kernel)(const sw_update *u));

/* ---- On an accelerator ---- */

/* An element-wise update, by one of the rules of accelerator/kernels/updates.h. */
void sw_launch_foreach(const sw_update *u, sw_factors factors);

/* The run as rows of `width`, with all its arrays and the gradient's factors. */
sw_matrix_arguments sw_matrix_arguments_of(const sw_update *u, int64_t width);

#endif
