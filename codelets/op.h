/* An operation: a shape rule, and its forward and backward passes as ops of a program. */
#ifndef SW_CODELETS_OP_H
#define SW_CODELETS_OP_H

#include "base/shape.h"
#include "codelets/program.h"

#include <stddef.h>
#include <stdio.h>

enum { SW_ATTRIBUTE_BYTES = 192 };

/* What a shape rule knows of a value. */
typedef struct sw_signature {
    const char *name; /* NULL for an optional input that is absent */
    sw_dtype dtype;
    sw_shape shape;
    bool batched;
    bool selected;     /* in a packed graph: it exists only at the positions that have a target */
    int64_t index_end; /* of a computed SW_I32 value: it is known to reach index_end - 1 */
} sw_signature;

/* The values that an SW_I32 input must keep to. Batches are checked before they run. */
typedef struct sw_index_limit {
    int64_t end;     /* they lie in [0, end); 0 for no limit */
    bool may_ignore; /* or are SW_IGNORE */
} sw_index_limit;

/* An operation applied to values. */
typedef struct sw_node {
    const struct sw_op *op;
    sw_signature in[SW_MAX_INPUTS];
    _Alignas(max_align_t) char attributes[SW_ATTRIBUTE_BYTES]; /* the operation's own struct */
    int64_t packed_length; /* the most positions of a sample if the graph is packed, and otherwise 0 */

    /* From the shape rule */
    sw_signature out;  /* comes as fp32, batched if any input is */
    int64_t positions; /* rows in a sample of the result: see sw_program_op */
    sw_index_limit limits[SW_MAX_INPUTS];
} sw_node;

/* A node's tensors. All come made, but for `saved`; an operation that has nothing to compute may put another
 * tensor in the place of `out` or of a `d_in`. */
typedef struct sw_wiring {
    sw_id in[SW_MAX_INPUTS], out;
    sw_id saved[2]; /* whatever else forward leaves for backward */
    sw_id targets;  /* set by a loss in which negative targets do not count */

    sw_id d_out;
    sw_id d_in[SW_MAX_INPUTS]; /* 0 where not wanted; SW_ADD for an unbatched input of a batched node */
} sw_wiring;

typedef struct sw_op {
    const char *name;
    int n_inputs;
    /* Sets of inputs, one bit each */
    unsigned optional;  /* that may be absent */
    unsigned integer;   /* that are SW_I32 */
    unsigned untyped;   /* that may be of any type; the rest are floats */
    unsigned in_blocks; /* whose gradient's codelet can sum any run of rows by itself */
    unsigned in_slabs;  /* that it can use a slab at a time */

    bool lacks_backward; /* it has none, though its result may vary with its inputs: no gradient may reach it
                          */
    bool uses_compute_type; /* in bf16, its result and its inputs' gradients are bf16 */
    bool rearranges; /* its result holds elements of its first input, so a limit on indices passes back */

    sw_status (*infer)(sw_node *node);
    void (*forward)(sw_program *program, const sw_node *node, sw_wiring *wiring);
    void (*backward)(sw_program *program, const sw_node *node, sw_wiring *wiring); /* NULL if it has none */
    void (*describe)(const sw_node *node, FILE *text); /* its attributes, in words; NULL if it has none */
} sw_op;

/* The node that a call works for, where an operation added its op. */
static inline const sw_node *sw_node_of(const sw_call *call)
{
    return (const void *)((const char *)call->attributes - offsetof(sw_node, attributes));
}

/* ---- For shape rules ---- */

/* Fails unless the input, which plays this `part`, is absent or has this shape. */
sw_status sw_expect_shape(const sw_node *node, int input, const char *part, sw_shape shape);

/* The same, and it must not be batched. */
sw_status sw_expect_weight(const sw_node *node, int input, const char *part, sw_shape shape);

sw_status sw_expect_batched(const sw_node *node, int input, const char *part);

/* For an operation that works along a sequence, which is the first axis of this input. In a packed graph it
 * fails unless that is one position of a sample. */
sw_status sw_expect_sequence(const sw_node *node, int input);

/* For an operation that works along this axis of an input. In a packed graph it fails if the input is batched
 * and the axis has one element, for that axis would be the positions, of which the operation sees only one.
 */
sw_status sw_expect_within_position(const sw_node *node, int input, int axis);

/* Fails if sw_shape_size() would overflow. */
sw_status sw_expect_countable(sw_shape shape);

/* Fails unless the value has this axis, and makes one that counts from the end count from the start. */
sw_status sw_resolve_axis(const sw_signature *value, int *axis);

/* NumPy's rule: shapes are aligned at their last axes, and a size of 1 stretches. False on a clash. */
bool sw_broadcast_shapes(sw_shape a, sw_shape b, sw_shape *both);

/* The rule of an element-wise operation on one input. */
sw_status sw_infer_like_input(sw_node *node);

#endif
