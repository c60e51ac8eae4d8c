/* A codelet: one computation, with an implementation for each kind of device. A call runs it on one tile. On
 * a rank whose device it has none for, the CPU's runs on the host. */
#ifndef SW_CODELETS_CODELET_H
#define SW_CODELETS_CODELET_H

#include "codelets/device.h"
#include "codelets/slice.h"

enum { SW_MAX_OPERANDS = 12 };

/* What a call with SW_ALL_SAMPLES knows of a packed micro-batch on an accelerator. Elsewhere it is zeroed.
 *
 * Each position has `positions` rows of the call. If the samples were padded, the call's row r would be row
 *
 *     numbers[r / positions] * positions + r % positions
 *
 * of the job's batch, in which a sample would have padded_length * positions rows. */
typedef struct sw_packed_tile {
    const int64_t *numbers; /* on the device, from the tile's first position on */
    int64_t padded_length;

    int64_t first, room; /* the tile's first position in the micro-batch, and the most that this can have */
    bool is_whole;       /* the tile is the micro-batch's only one */
    int64_t n_samples, most_samples;                       /* of the whole micro-batch */
    const struct sw_sample_span *samples, *device_samples; /* in their order there */
} sw_packed_tile;

/* A batched operand is seen as rows: each sample has `positions` of them, and a tile is a run of rows.
 *
 * In a packed graph each position counts as a sample, and rows are numbered along this rank's inputs. A
 * codelet with SW_BY_SAMPLE sees the real samples instead. It is called once for each that the tile touches,
 * with `positions` and `first_row` as they would be if the samples were padded. If it also has
 * SW_ALL_SAMPLES, an accelerator calls it once for the whole tile, and `packed` tells it those numbers. */
struct sw_call {
    sw_array operands[SW_MAX_OPERANDS]; /* each at the tile's first row; data is NULL for an absent one */
    int64_t widths[SW_MAX_OPERANDS];    /* elements in a row of each */
    int64_t rows, positions;
    int64_t first_row; /* in the whole job's batch */
    int64_t length;    /* of the packed sample that the call is for; otherwise 0 */
    sw_packed_tile packed;

    sw_range slab; /* the rows of its parameters that the op is about */
    sw_range part; /* of those, the ones that this call sums or looks up; that operand starts at the first */
    bool accumulate; /* false only for SW_OVERWRITES: the sum holds nothing yet */
    sw_call_slice
        slice; /* of the result, that a codelet with SW_SLICES_ITSELF is to compute; zeroed for all of it */

    const void *attributes;
    bool training;
    uint64_t key; /* for random numbers; a function of the seed, the step and the node */
    void *step;   /* the step's own record, for the codelets that the planner brings */
    sw_worker *worker;
};

enum {
    SW_ANY_FLOAT = 1,   /* each float operand may be fp32 or bf16; otherwise all arrive as fp32 */
    SW_OVERWRITES = 2,  /* it can start a sum itself, which saves zeroing it */
    SW_INDEXED = 4,     /* of operand 0, a table or its gradient, it touches only rows that the batch names */
    SW_CHEAP = 8,       /* worth running again to save its result's memory */
    SW_COLLECTIVE = 16, /* it stands for messages between ranks, which the planner makes */
    SW_BY_SAMPLE = 32,  /* its result depends on a row's place in its sample or in the job's batch */
    SW_LEAF = 64,       /* it hands a whole micro-batch of its operands to the program, and writes nothing */

    /* Which of an sw_speed's rates its calls run at. Without these, they are those of element-wise kernels.
     */
    SW_MULTIPLIES = 128,
    SW_ATTENDS = 256,
    SW_OPTIMIZES = 512,

    SW_ALL_SAMPLES = 1024, /* with SW_BY_SAMPLE: on an accelerator, one call takes all of a tile's samples */
    SW_SUMS_IN_STAGES = 2048, /* on an accelerator, a second launch adds the partial sums of the first */
    SW_SLICES_ITSELF = 4096,  /* it computes only the call's `slice` */
};

struct sw_codelet {
    const char *name;
    unsigned flags;
    sw_status (*run[SW_N_DEVICE_KINDS])(const sw_call *call);
};

/* Elements of a batched operand in the call's tile. */
static inline int64_t sw_call_elements(const sw_call *call, int operand)
{
    return call->rows * call->widths[operand];
}

/* For a codelet with SW_OVERWRITES whose kernel can only add to its first operand, of `n` floats. */
static inline void sw_start_sum(const sw_call *call, int64_t n)
{
    if (!call->accumulate)
        call->worker->device->zero(call->worker, call->operands[0].data, n * (int64_t)sizeof(float));
}

static inline sw_status sw_call_multiply(const sw_call *call, const sw_product *product)
{
    sw_product own = sw_product_slice(product, call->slice);
    return call->worker->device->multiply(call->worker, &own);
}

/* What the planner itself needs. Operands are listed output first. */
extern const sw_codelet sw_copy_codelet;        /* y = x, converting */
extern const sw_codelet sw_offload_codelet;     /* the same, always on the host */
extern const sw_codelet sw_add_codelet;         /* y = a + b */
extern const sw_codelet sw_zero_codelet;        /* y = 0, for any type */
extern const sw_codelet sw_accumulate_codelet;  /* gradient += the rows `part` of x */
extern const sw_codelet sw_sum_pieces_codelet;  /* y += each y-sized piece of x, in order */
extern const sw_codelet sw_sum_squares_codelet; /* y, a double, = the sum of x's squares */

/* For a term of the loss. If there are targets, an element whose target is negative does not count. The tally
 * adds the others and their number to an sw_tally. The seed is the term's gradient: zero where an element
 * does not count, and elsewhere the double in the attributes, divided by the double `count` if that is there.
 */
extern const sw_codelet sw_tally_codelet; /* tally, elements, targets */
extern const sw_codelet sw_seed_codelet;  /* gradient, count, targets */

/* Between a piece and the value that it belongs to: of every `slab` elements of the value, the piece has
 * `part`. */
extern const sw_codelet sw_cut_codelet;   /* piece += its part of the value */
extern const sw_codelet sw_paste_codelet; /* its part of the value += piece */

typedef struct sw_tally {
    double loss_sum, n_targets;
} sw_tally;

#endif
