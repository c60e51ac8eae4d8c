/* What the host passes to kernels. It is compiled as C, CUDA and OpenCL C, in all of which a long has 64
 * bits. No struct may exceed 976 bytes: with the segments, that is all that OpenCL promises to pass. */
#ifndef SW_CODELETS_ACCELERATOR_KERNELS_ARGUMENTS_H
#define SW_CODELETS_ACCELERATOR_KERNELS_ARGUMENTS_H

#define SW_GROUP 128 /* work items that share memory and barriers */
#define SW_CUDA_WIDE_GROUP 1024
#define SW_PACK 8 /* elements that a work item moves at once, where they are aligned */

/* A device's memory is a few large allocations. OpenCL has no addresses, so it is given some: segment s
 * starts at (s + 1) << SW_SEGMENT_BITS. */
#define SW_SEGMENTS 6
#define SW_SEGMENT_BITS 44

/* An sw_array. The address of an absent one is 0. */
typedef struct sw_place {
    unsigned long address;
    long dtype;
} sw_place;

/* An sw_call, for the kernels that have no struct of their own. */
typedef struct sw_arguments {
    sw_place at[7];
    long widths[7];
    long rows, positions, first_row;
    long slab_begin, slab_end, part_begin, part_end;
    unsigned long key;
    sw_place numbers; /* of packed positions, with padded_length: see sw_packed_tile */
    long padded_length;
    long is_aligned;      /* every operand starts at a multiple of 16 bytes */
    int present, in_bf16; /* sets of operands, with a bit for each */

    long n;      /* work items, or groups */
    long number; /* this and the rest mean what each kernel says */
    float reals[4];
} sw_arguments;

enum { SW_ADD_TO_FLOAT, SW_ADD_TO_DOUBLE, SW_STORE_DOUBLE };                       /* where a long sum goes */
enum { SW_DOUBLE_TERMS, SW_FLOAT_TERMS, SW_SUMS_OF_GROUPS, SW_SQUARES_OF_GROUPS }; /* what it is made of */

/* A group that sums columns takes so many packs of each row. */
#define SW_COLUMN_PACKS 8

/* A group sorts so many ids. */
#define SW_SORTED_RUN 512

/* The axes of a walk, cut down to the tile. The first `n_summed` are those along which operand 0 stands
 * still.
 */
typedef struct sw_walk_arguments {
    sw_place at[5];
    long origins[5];
    struct {
        long first, size;
        long points, strides[5]; /* of one step along it */
    } axes[7];
    long n_axes, n_summed;
    long n, n_terms; /* positions on the other axes, and on those */
    long begin, end; /* the tile's points */
    long number;
} sw_walk_arguments;

#define SW_ROPE_PAIRS 128

typedef struct sw_rope_arguments {
    sw_place y, x, positions, numbers;
    long n, first_row, each, length, width, head_dim; /* `each` is the call's `positions` */
    long first_pair, n_pairs;
    long is_aligned; /* the pairs can be taken in packs */
    float frequencies[SW_ROPE_PAIRS];
} sw_rope_arguments;

enum {
    SW_BY_ADADELTA,
    SW_BY_ADAGRAD,
    SW_BY_ADAM,
    SW_BY_ADAMAX,
    SW_BY_ASGD,
    SW_BY_NADAM,
    SW_BY_RADAM,
    SW_BY_RMSPROP,
    SW_BY_RPROP,
    SW_BY_SGD,
    SW_BY_NESTEROV
};

/* One step of an element-wise optimizer, with all that depends on the step worked out. */
typedef struct sw_factors {
    int rule;
    float gradient_scale, gradient_limit;
    float l2, shrink; /* weight decay: g += l2 * w, or w *= shrink */
    float rate, mean_rate;
    float momentum, gain1; /* of the first moment: what stays of it, and the new term's weight */
    float beta2, gain2;    /* the same of the second */
    float correction2, epsilon;
    float initial, least, most;
} sw_factors;

#define SW_FOREACH_TENSORS 14
#define SW_FOREACH_SPAN 2048 /* elements that one group updates */

typedef struct sw_foreach_arguments {
    sw_factors factors;
    long n_tensors;
    struct {
        unsigned long weight, compute_copy, gradient, states[3];
        long n, first_group;
    } tensors[SW_FOREACH_TENSORS];
} sw_foreach_arguments;

/* Adafactor and Muon, on a run of `rows` rows of matrices that are `height` by `width`. */
typedef struct sw_matrix_arguments {
    sw_place weight, compute_copy, gradient, states[3], shared[2], partial;
    long rows, height, width, first_row;
    long is_cut; /* the run is a part of one matrix */
    float size;  /* of the whole parameter */
    float gradient_scale, gradient_limit, shrink, rate, gain, look_ahead;
    float epsilon1, epsilon2, clip;
} sw_matrix_arguments;

#endif
