/* A program: one micro-batch's work as a list of ops over whole tensors, with no word yet of tiles, memory
 * or ranks. Operations write their forward and backward passes into it, and the planner reads it.
 *
 * A tensor is written once, or summed into, and only then read. */
#ifndef SW_CODELETS_PROGRAM_H
#define SW_CODELETS_PROGRAM_H

#include "base/list.h"
#include "codelets/codelet.h"

typedef int32_t sw_id; /* of a tensor; 0 is none */

typedef enum sw_role {
    SW_BATCHED,    /* it has `size` elements for each sample */
    SW_UNBATCHED,  /* it is computed from parameters, or summed over the micro-batch */
    SW_WEIGHT,     /* a parameter, as gathered */
    SW_GRADIENT,   /* a parameter's gradient, to be reduced */
    SW_TALLY,      /* the step's sw_tally for a term of the loss */
    SW_TERM_COUNT, /* a double: how many of a term's elements count in the whole job's batch, or 1 if none do
                    */
} sw_role;

typedef struct sw_tensor_type {
    sw_role role;
    sw_dtype dtype;
    int64_t size;
    int64_t rows;      /* its first axis, unless it is batched */
    int32_t parameter; /* of a weight or a gradient */
    int64_t slab_rows; /* of a weight: only so many rows are sure to be contiguous */
    int term;          /* of a tally or a count */
} sw_tensor_type;

typedef enum sw_use {
    SW_READ,         /* the tile's rows; in a batched op, an unbatched tensor is one row */
    SW_READ_SAMPLES, /* all rows of the samples that the tile touches; if packed, of the micro-batch */
    SW_READ_WEIGHT,  /* an unbatched tensor as rows of its own first axis: the op's slab of them */
    SW_WRITE,
    SW_ADD, /* a sum over tiles, in their order, or over the parts of a table */
} sw_use;

typedef struct sw_operand {
    sw_id tensor;
    sw_use use;
} sw_operand;

typedef struct sw_program_op {
    const sw_codelet *codelet;
    sw_operand operands[SW_MAX_OPERANDS];
    int64_t positions;       /* rows in a sample; any run of them may make a tile */
    double flops;            /* for each row */
    double flops_per_length; /* in a packed graph: more for each row, times the length of its sample */
    int64_t heads;           /* of attention: so many runs of its columns can be computed apart */
    int64_t scratch_bytes;   /* for each call */
    sw_range slab;           /* the rows of its weights and gradients that it is about; if empty, all */

    /* The node's, filled in by sw_program_add() */
    struct sw_origin {
        const void *attributes;
        int32_t node, unit;
        int32_t loop; /* the number, from 1, of the loop that it is in; 0 outside any */
        bool backward;
        bool selected; /* its rows are the positions that have a target */
        int32_t visit; /* counts changes of unit along the program as derived, whatever is recomputed later */
    } origin;
} sw_program_op;

typedef struct sw_program {
    SW_LIST(sw_tensor_type) tensors;
    SW_LIST(sw_program_op) ops;
    const sw_device *device; /* of the rank that runs it */
    bool training;
    sw_dtype compute_type; /* the type of the products' operands */
    int64_t longest;       /* of the samples, if they are packed */
    int64_t long_sequence; /* from this length on, each head of attention may be a slice; 0 for never */

    /* The ops of a loop stand together. They run tile after tile, in tiles of at most this many rows, so
     * that their tensors are never whole in memory. */
    int64_t loop_rows;

    struct sw_origin origin; /* of the ops being added */
    bool out_of_memory;      /* from then on, adding does nothing */
} sw_program;

sw_id sw_program_tensor(sw_program *program, sw_tensor_type type);
sw_id sw_program_batched(sw_program *program, sw_dtype dtype, int64_t size);
void sw_program_add(sw_program *program, sw_program_op op);
void sw_program_free(sw_program *program);

/* A new tensor of the same size, batched if that one is. */
sw_id sw_program_like(sw_program *program, sw_id other, sw_dtype dtype);

/* a + b, in a new fp32 tensor; or the one of them that is not 0. */
sw_id sw_program_sum(sw_program *program, sw_id a, sw_id b, int64_t positions);

static inline sw_tensor_type sw_type_of(const sw_program *program, sw_id tensor)
{
    return tensor ? program->tensors.at[tensor - 1] : (sw_tensor_type){.size = 1, .rows = 1, .slab_rows = 1};
}

/* An element-wise cost that is given in flops of an fp32 product. In bf16 products go twice as fast, and
 * converting makes the rest about half as fast. */
static inline double sw_element_flops(sw_dtype compute_type, double flops)
{
    return compute_type == SW_BF16 ? 4 * flops : flops;
}

/* That cost for GELU, by which the rate of all element-wise functions is measured. */
enum { SW_GELU_FLOPS = 64 };

static inline bool sw_is_written(sw_use use)
{
    return use == SW_WRITE || use == SW_ADD;
}

/* Loops with `operand` pointing at each of an op's operands that is present. */
#define SW_EACH_OPERAND(operand, op)                                                                         \
    for (__typeof__ (&(op)->operands[0])(operand) = (op)->operands;                                          \
         (operand) < (op)->operands + SW_MAX_OPERANDS; (operand)++)                                          \
        if ((operand)->tensor)

#endif
