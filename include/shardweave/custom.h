/* The program's own code in a graph: operations, a checker for their derivatives, and host callbacks. */
#ifndef SHARDWEAVE_CUSTOM_H
#define SHARDWEAVE_CUSTOM_H

#include <shardweave/trainer.h>

SW_BEGIN_DECLS

/* ---- Operations ----
 *
 * An operation makes one result of up to four inputs, row by row. Its shape rule names the leading axes that
 * may be tiled: one index into those axes, in one sample, is a row. A row of the result depends on the same
 * row of the inputs that are cut into rows, and on all of those that are taken whole. A kernel is called on
 * a tile, which is any run of consecutive rows, and may span samples.
 *
 * Every array is dense and row-major. Floats are fp32, whatever the trainer's precision. */

/* How an input reaches the kernels. */
typedef enum sw_intake {
    SW_TAKE_NOTHING,  /* there are no more inputs */
    SW_TAKE_ROWS,     /* floats, in rows */
    SW_TAKE_INTEGERS, /* SW_I32, in rows */
    SW_TAKE_WHOLE,    /* floats that are not batched, such as a parameter: all of them with every tile */
} sw_intake;

/* What a shape rule is told, and what it decides. Shapes leave out the batch. */
typedef struct sw_shapes {
    size_t size;
    const void *attributes; /* the graph's copy of those given to sw_apply() */
    sw_shape in[SW_MAX_INPUTS];

    sw_shape out;   /* starts as the first input's */
    int tiled_axes; /* which the result shares with every input in rows; with 0, a row is a whole sample */
    int64_t index_end[SW_MAX_INPUTS]; /* if set, a batch with integers outside [0, index_end) is refused */
    int64_t extra_width;              /* floats that forward saves for backward, for each row */
    int64_t scratch_bytes;            /* for each call of a kernel, however many rows it has */
    double forward_flops, backward_flops; /* for each row: optional, for the planner's priorities */
} sw_shapes;

/* A kernel's arguments. An array in rows starts at the tile's first row. No array that is written overlaps
 * another, and none may be used after the call. */
typedef struct sw_tile {
    size_t size;
    const sw_shapes *shapes; /* as the rule left them */
    const void *attributes;
    int64_t rows;
    int64_t first_row;            /* counted over the whole job's batch */
    int64_t width[SW_MAX_INPUTS]; /* elements in a row of each input; all of them, for one taken whole */
    int64_t out_width;

    /* Forward has every input, and writes all of `out` and `extra`. Backward may read those that the
     * operation saves, and `extra`; the rest are NULL. */
    const float *in[SW_MAX_INPUTS];
    const int32_t *integers[SW_MAX_INPUTS]; /* in the place of in[i] */
    float *out, *extra;

    /* Backward alone. It writes all of d_in[i] for an input in rows, and adds the tile's terms to d_in[i] for
     * one taken whole: the library starts that sum at zero, passes it from tile to tile in their order, and
     * adds up the micro-batches and the ranks. d_in[i] is NULL where this call is not to compute it. */
    const float *d_out;
    float *d_in[SW_MAX_INPUTS];

    bool training; /* false in sw_trainer_evaluate() and sw_trainer_forward() */
    void *scratch; /* this call's alone, aligned to 64; it holds nothing from the call before */
    void *stream;  /* NULL on a CPU; otherwise the cudaStream_t or cl_command_queue to put the work on */
    uint64_t key;  /* for sw_tile_random() */
} sw_tile;

/* Kernels run on the workers, several at once, and forward may run twice on the same rows when activations
 * are recomputed. So a kernel must be a function of its tile alone, and must not block. Of the library it
 * may call sw_tile_random(), sw_tile_buffer() and sw_fail() only. If it returns sw_fail(...), the step fails
 * on all ranks with that status and message, changes nothing, and training may go on. */
typedef sw_status sw_kernel_fn(const sw_tile *tile);

typedef struct sw_kernels {
    sw_kernel_fn *forward;

    /* Without one for the CPU, creating a trainer fails if a gradient would have to pass through. Where the
     * result is meant as a constant, put it through sw_stop_gradient(). */
    sw_kernel_fn *backward;
} sw_kernels;

/* What backward reads. Whatever is not saved is freed once the forward pass is done with it. */
#define SW_SAVE_INPUT(i) (1U << (i))
#define SW_SAVE_OUTPUT (1U << SW_MAX_INPUTS)

typedef struct sw_operation {
    size_t size;
    const char *name;                /* for messages and traces: up to 40 letters, digits, '_', '-' and '.' */
    sw_intake inputs[SW_MAX_INPUTS]; /* of those in rows, either all or none are batched */
    unsigned saves;                  /* SW_SAVE_INPUT(0) | SW_SAVE_OUTPUT, for instance */

    /* Called once, by sw_apply(). It refuses inputs by returning sw_fail(...). Without a rule the operation
     * is element-wise: the inputs in rows and the result have one shape, and a row is its last axis. */
    sw_status (*shape_rule)(sw_shapes *shapes);

    /* By default backward is called once for the gradients in rows and once for the sums, so that only the
     * sums wait for one another. With this it is called once, and no float input's d_in is NULL. */
    bool all_gradients;

    /* The rank's device picks. A pass that it has no kernel for runs on the CPU, and its tiles are moved
     * there and back. The others are host functions too: they put work on the tile's stream, and do not wait
     * for it. */
    sw_kernels cpu, cuda, opencl;
} sw_operation;

/* Adds a node and returns its result. `inputs` has an entry for each of the operation's. `attributes` are
 * the node's own constants, of any size, or NULL; like the operation they are copied. Ranks compare nodes by
 * name and shapes, so it is the program that must give each rank the same attributes. */
SW_API sw_value *sw_apply(sw_graph *graph, const sw_operation *operation, sw_value *const *inputs,
                          const void *attributes, size_t attribute_bytes);

/* A number in [0, 1) for the tile's `row`, and any `index` within it. It depends on the seed, the step, the
 * node and the row's place in the job's batch, so it is the same in forward, recomputation and backward, and
 * on any number of ranks. */
SW_API double sw_tile_random(const sw_tile *tile, int64_t row, int64_t index);

/* OpenCL has no addresses, so its kernels get arrays that only stand for places. This returns the cl_mem that
 * one of the tile's lies in, and where in it; or NULL, outside an `opencl` or `cuda` kernel. */
SW_API void *sw_tile_buffer(const sw_tile *tile, const void *array, size_t *offset_bytes);

/* ---- Checking derivatives ----
 * The gradient that a training step derives in fp32 is compared, element by element, with the slope of the
 * loss between nearby weights. That takes two steps an element, so it is for small graphs. */

typedef struct sw_check_options {
    size_t size;
    int64_t n_samples;     /* 3 by default */
    int64_t most_elements; /* of each parameter, spread over it; 256 by default */
    double distance;       /* to either side of a weight, relative to it if it is above 1; 2^-8 by default */
    double tolerance;      /* of the error; 0.01 by default */
    uint64_t seed;
    const sw_mesh *mesh;
} sw_check_options;

typedef struct sw_check_report {
    size_t size;
    int64_t n_checked;
    char name[128]; /* the worst element's parameter, or "input 2" */
    int64_t element;
    double gradient, slope;
    double error; /* their difference, relative to their size plus a floor for what rounding blurs */
} sw_check_report;

/* Collective. Checks every parameter that is not frozen, at its first values, on a trainer of its own; the
 * graph cannot change afterwards. Every rank gives the whole batch in `inputs`. If an error exceeds the
 * tolerance, it returns SW_ERR_NUMERIC and the message names the worst element. `options` and `report` may be
 * NULL. */
SW_API sw_status sw_check_gradients(sw_context *context, sw_graph *graph, const void *const *inputs,
                                    const sw_check_options *options, sw_check_report *report);

/* Collective. The same for one operation, and the gradient of each float input, given their shapes. Floats
 * are drawn from [low, high), and integers from [0, index_end), or from 0 and 1 where the rule sets no end.
 * The elements of an input in rows are numbered over all the samples. */
SW_API sw_status sw_check_operation(sw_context *context, const sw_operation *operation,
                                    const sw_shape *shapes, const void *attributes, size_t attribute_bytes,
                                    double low, double high, const sw_check_options *options,
                                    sw_check_report *report);

/* ---- Host callbacks ---- */

typedef struct sw_event {
    size_t size;
    int64_t step;                      /* among training steps, from 1; 0 in an evaluation or a forward run */
    int64_t first_sample, n_samples;   /* in the job's batch */
    const void *values[SW_MAX_INPUTS]; /* fp32 or SW_I32, sample after sample; valid during the call */
} sw_event;

typedef void sw_callback_fn(void *user, const sw_event *event);

enum { SW_CALLBACK_LAG = 4 };

/* Adds a leaf that shows one to four batched values to `callback`, for a log or a metric: on each rank, once
 * for each micro-batch that has samples, recomputation or not. It runs in steps and evaluations, and in
 * forward runs unless it needs an input that no output needs. A step that has already failed on this rank
 * leaves it out. Ranks along "tensor" have the same samples, so each of them sees those.
 *
 * The values are copied as soon as they are ready. A thread of the trainer's own then makes the calls, one at
 * a time and step after step, so a slow callback holds up no worker, buffer or result. None is dropped: the
 * submission of a step waits until those of the step SW_CALLBACK_LAG before have returned. A callback must
 * not use the trainer or its context. */
SW_API void sw_callback(sw_graph *graph, sw_callback_fn *callback, void *user, sw_value *const *values,
                        size_t n_values);

/* Waits for the steps in flight, and until their callbacks have returned. So does sw_trainer_destroy(). */
SW_API sw_status sw_trainer_wait_for_callbacks(sw_trainer *trainer);

SW_END_DECLS

#endif
