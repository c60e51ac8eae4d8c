/* Walks, for operations whose operands' elements do not line up: broadcasts, transpositions, slices and sums.
 *
 * A walk visits each point of a space in row-major order, for every sample. Each operand has an element at
 * each point, by its strides, and a stride of zero gives many points the same one. */
#ifndef SW_CODELETS_OPS_WALK_H
#define SW_CODELETS_OPS_WALK_H

#include "codelets/op.h"

enum { SW_WALKED_OPERANDS = 5, SW_LONGEST_STRIP = 2048 };

typedef struct sw_strides {
    int64_t along[SW_MAX_DIMS]; /* each axis of the space */
    int64_t sample;             /* 0 if the operand is not batched */
    int64_t first;              /* the element at the space's origin */
} sw_strides;

/* Of a value whose last axes are those of the space. It stretches where it has no axis, or one of size 1. */
sw_strides sw_strides_in(sw_shape space, const sw_signature *value);

typedef struct sw_walk {
    sw_shape space;
    sw_strides of[SW_WALKED_OPERANDS]; /* the first operands of an op */
} sw_walk;

/* The most rows, along the space's leading axes, of which each touches its own row of every batched operand.
 * It is at least 1, so a sum over an empty space still gets its zeros. */
int64_t sw_walk_positions(sw_walk walk);

/* ---- In a call ---- */

typedef struct sw_strip {
    sw_array array; /* at its first element; data is NULL for an absent operand */
    int64_t step;
} sw_strip;

typedef struct sw_cursor {
    int64_t n; /* points in this stretch, at most SW_LONGEST_STRIP */
    sw_strip at[SW_WALKED_OPERANDS];

    const sw_call *call;
    sw_range left; /* points, numbered over the job's batch */
    int64_t origins[SW_WALKED_OPERANDS];
    int n_axes;
    struct sw_walked_axis {
        int64_t size, strides[SW_WALKED_OPERANDS];
    } axes[SW_MAX_DIMS + 1]; /* innermost first and samples last, joined where all operands allow */
} sw_cursor;

/* for (sw_cursor c = sw_walk_start(call, walk); sw_walk_next(&c);) covers the call's tile. */
sw_cursor sw_walk_start(const sw_call *call, sw_walk walk);
bool sw_walk_next(sw_cursor *cursor);

/* to = from. Both hold integers, or each either kind of float. */
void sw_strip_copy(const sw_call *call, sw_strip to, sw_strip from, int64_t n);

/* sum += terms. The sum is fp32; with a step of zero, its one element gets them all. */
void sw_strip_add(const sw_call *call, sw_strip sum, sw_strip terms, int64_t n);

/* ---- On an accelerator ---- */

/* A kernel of accelerator/kernels/walks.h, and which of the call's operands it takes, in its order. */
typedef struct sw_walker {
    const char *kernel;
    int n_operands, operands[SW_WALKED_OPERANDS];
    bool sums; /* into its first */
    int64_t number;
} sw_walker;

sw_status sw_launch_walk(const sw_call *call, sw_walk walk, sw_walker walker);

#endif
