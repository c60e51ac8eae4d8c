/* Running the program's own code in a graph: custom operations, a checker for their derivatives, and
 * callbacks on the host. */
#ifndef SHARDWEAVE_CUSTOM_H
#define SHARDWEAVE_CUSTOM_H

#include <shardweave/trainer.h>

SW_BEGIN_DECLS

/* ---- Operations ----
 *
 * An operation computes one result from up to four inputs, row by row. Its shape rule says how many leading
 * axes may be tiled. A row is the data at one index into those axes, in one sample. Each row of the result
 * depends on the same row of the inputs that are taken in rows, and on all elements of the inputs that are
 * taken whole. A kernel is called on a tile, which is any range of consecutive rows and may span several
 * samples.
 *
 * Every array is dense and row-major. Floats are fp32, whatever the trainer's precision is. */

/* How an input is passed to the kernels. */
typedef enum sw_intake {
    SW_TAKE_NOTHING,  /* there are no more inputs */
    SW_TAKE_ROWS,     /* floats, in rows */
    SW_TAKE_INTEGERS, /* SW_I32, in rows */
    SW_TAKE_WHOLE,    /* floats that are not batched, such as a parameter; every tile gets all of them */
} sw_intake;

/* The argument of a shape rule. The library fills in `attributes` and `in`, and the rule sets the other
 * fields. Shapes leave out the batch. */
typedef struct sw_shapes {
    size_t size;
    const void *attributes; /* the graph's copy of the attributes given to sw_apply() */
    sw_shape in[SW_MAX_INPUTS];

    sw_shape out; /* the result's shape, which starts as that of the first input */

    /* The number of leading axes that may be tiled. The result must share them with every input that is taken
     * in rows. If this is 0, a row is a whole sample. */
    int tiled_axes;

    /* If index_end[i] is set, a batch is refused if input i has an integer outside [0, index_end[i]). */
    int64_t index_end[SW_MAX_INPUTS];

    int64_t extra_width;   /* how many floats the forward kernel saves for each row, in `extra` */
    int64_t scratch_bytes; /* scratch memory for each kernel call, however many rows it has */
    double forward_flops, backward_flops; /* optional costs of one row, for the planner's priorities */
} sw_shapes;

/* A kernel's arguments. Each array that is divided into rows starts at the tile's first row. An array that
 * the kernel writes overlaps no other array. The kernel must not use any of the arrays after it returns. */
typedef struct sw_tile {
    size_t size;
    const sw_shapes *shapes; /* as the shape rule left them */
    const void *attributes;
    int64_t rows;
    int64_t first_row;            /* the index of the first row in the whole job's batch */
    int64_t width[SW_MAX_INPUTS]; /* elements in a row of each input, or in all of an input taken whole */
    int64_t out_width;

    /* The forward kernel receives every input, and must write all of `out` and `extra`. The backward kernel
     * may read `extra` and the arrays that the operation saves. The other arrays are NULL there. */
    const float *in[SW_MAX_INPUTS];
    const int32_t *integers[SW_MAX_INPUTS]; /* replaces in[i] for an input of integers */
    float *out, *extra;

    /* These fields are for the backward kernel only. For an input taken in rows, it must write all of
     * d_in[i]. For an input taken whole, it must add the tile's contribution to d_in[i]. The library starts
     * that sum at zero, passes it from tile to tile in order, and adds up the micro-batches and the ranks.
     * d_in[i] is NULL if this call should not compute that gradient. */
    const float *d_out;
    float *d_in[SW_MAX_INPUTS];

    bool training; /* false in sw_trainer_evaluate() and sw_trainer_forward() */
    void *scratch; /* private to this call and aligned to 64 bytes; not preserved between calls */
    void *stream;  /* NULL on a CPU, and otherwise the cudaStream_t or cl_command_queue to use */
    uint64_t key;  /* used by sw_tile_random() */
} sw_tile;

/* A kernel. Several workers may run kernels at once, and the forward kernel may run twice on the same rows
 * when activations are recomputed. A kernel must therefore depend only on its tile, and must not block. The
 * only library functions that it may call are sw_tile_random(), sw_tile_buffer() and sw_fail().
 *
 * If a kernel returns sw_fail(...), the step fails on all ranks with that status and message. The step then
 * changes nothing, and training may continue. */
typedef sw_status sw_kernel_fn(const sw_tile *tile);

typedef struct sw_kernels {
    sw_kernel_fn *forward;

    /* If there is no backward kernel for the CPU, creating a trainer fails when a gradient would have to pass
     * through the operation. If the result is meant to be a constant, pass it to sw_stop_gradient(). */
    sw_kernel_fn *backward;
} sw_kernels;

/* Flags for the arrays that the backward kernel reads. An array that is not saved is freed as soon as the
 * forward pass no longer needs it. */
#define SW_SAVE_INPUT(i) (1U << (i))
#define SW_SAVE_OUTPUT (1U << SW_MAX_INPUTS)

typedef struct sw_operation {
    size_t size;
    const char *name;                /* for messages and traces: up to 40 letters, digits, '_', '-' and '.' */
    sw_intake inputs[SW_MAX_INPUTS]; /* the inputs taken in rows must be all batched or all unbatched */
    unsigned saves;                  /* SW_SAVE_INPUT(0) | SW_SAVE_OUTPUT, for instance */

    /* sw_apply() calls the shape rule once. The rule can refuse the inputs by returning sw_fail(...). An
     * operation without a rule is element-wise: the result has the same shape as the inputs that are taken in
     * rows, and a row is the last axis. */
    sw_status (*shape_rule)(sw_shapes *shapes);

    /* By default, the backward kernel is called once for the gradients of the inputs taken in rows, and once
     * for those of the inputs taken whole, so that only the second kind of call has to wait for other tiles.
     * If this is set, it is called only once, and d_in[i] is never NULL for a float input. */
    bool all_gradients;

    /* Each rank uses the kernels for its device. A pass that has no kernel for that device runs on the CPU,
     * and its tiles are copied to the host and back. The `cuda` and `opencl` kernels are host functions too.
     * They enqueue their work on the tile's stream, and return without waiting for it. */
    sw_kernels cpu, cuda, opencl;
} sw_operation;

/* Adds a node that applies the operation, and returns its result. `inputs` has one entry for each input of
 * the operation. `attributes` points to constants of any size for this node, or is NULL. The operation and
 * the attributes are copied. Ranks compare nodes only by name and shapes, so the program must make sure that
 * all ranks pass the same attributes. */
SW_API sw_value *sw_apply(sw_graph *graph, const sw_operation *operation, sw_value *const *inputs,
                          const void *attributes, size_t attribute_bytes);

/* Returns a random number in [0, 1) for a row of the tile and any `index` within that row. The number depends
 * on the seed, the step, the node and the row's position in the job's batch. It is therefore the same in the
 * forward pass, in recomputation and in the backward pass, on any number of ranks. */
SW_API double sw_tile_random(const sw_tile *tile, int64_t row, int64_t index);

/* Returns the cl_mem that holds one of the tile's arrays, and sets *offset_bytes to the array's offset in it.
 * An `opencl` kernel needs this because OpenCL has no device addresses, so the tile's pointers only identify
 * the arrays. The call returns NULL outside an `opencl` or `cuda` kernel. */
SW_API void *sw_tile_buffer(const sw_tile *tile, const void *array, size_t *offset_bytes);

/* ---- Checking derivatives ----
 *
 * The checker runs a training step in fp32. It compares each element of the gradient with a finite
 * difference, which is the slope of the loss between two nearby values of that weight. This takes two steps
 * for each element, so it is meant for small graphs. */

typedef struct sw_check_options {
    size_t size;
    int64_t n_samples;     /* 3 by default */
    int64_t most_elements; /* how many elements of each parameter to check, spread over it; 256 by default */

    /* How far a weight is moved to either side, which is 2^-8 by default. For a weight above 1, the distance
     * is relative to the weight. */
    double distance;

    double tolerance; /* the largest error that passes; 0.01 by default */
    uint64_t seed;
    const sw_mesh *mesh;
} sw_check_options;

typedef struct sw_check_report {
    size_t size;
    int64_t n_checked;
    char name[128]; /* the parameter that has the worst element, or an input such as "input 2" */
    int64_t element;
    double gradient, slope;
    double error; /* the difference of the two, divided by their size plus an allowance for rounding */
} sw_check_report;

/* Collective. Checks the gradient of every parameter that is not frozen, at its initial values. The call
 * creates a trainer of its own, so the graph cannot change afterwards. Every rank must pass the whole batch
 * in `inputs`. If an error exceeds the tolerance, the call fails with SW_ERR_NUMERIC, and the message names
 * the worst element. `options` and `report` may be NULL. */
SW_API sw_status sw_check_gradients(sw_context *context, sw_graph *graph, const void *const *inputs,
                                    const sw_check_options *options, sw_check_report *report);

/* Collective. Works like sw_check_gradients(), but checks the gradient of each float input of one operation.
 * `shapes` gives the inputs' shapes. Floats are drawn from [low, high). Integers are drawn from [0,
 * index_end), or from 0 and 1 if the shape rule sets no end. In the report, the elements of an input taken in
 * rows are numbered across all samples. */
SW_API sw_status sw_check_operation(sw_context *context, const sw_operation *operation,
                                    const sw_shape *shapes, const void *attributes, size_t attribute_bytes,
                                    double low, double high, const sw_check_options *options,
                                    sw_check_report *report);

/* ---- Host callbacks ---- */

typedef struct sw_event {
    size_t size;
    int64_t step;                      /* the training step, from 1; 0 in an evaluation or a forward run */
    int64_t first_sample, n_samples;   /* which samples of the job's batch these are */
    const void *values[SW_MAX_INPUTS]; /* fp32 or SW_I32, sample after sample; valid during the call */
} sw_event;

typedef void sw_callback_fn(void *user, const sw_event *event);

enum { SW_CALLBACK_LAG = 4 };

/* Adds a node that passes one to four batched values to `callback`, for example for a log or a metric. Each
 * rank calls it once for each micro-batch that has samples, whether or not activations are recomputed. Ranks
 * along "tensor" have the same samples, so each of them sees those samples.
 *
 * The callback runs in training steps and evaluations. It also runs in forward runs, unless it needs an input
 * that no output needs. It is skipped in a step that has already failed on this rank.
 *
 * The values are copied as soon as they are ready. One of the trainer's threads then makes the calls, one at
 * a time and in the order of the steps, so a slow callback holds up no worker, buffer or result. No call is
 * dropped. Instead, submitting step n waits until the callbacks of step n - SW_CALLBACK_LAG have returned. A
 * callback must not use the trainer or its context. */
SW_API void sw_callback(sw_graph *graph, sw_callback_fn *callback, void *user, sw_value *const *values,
                        size_t n_values);

/* Waits until the steps in flight have finished and their callbacks have returned. sw_trainer_destroy() waits
 * for them too. */
SW_API sw_status sw_trainer_wait_for_callbacks(sw_trainer *trainer);

SW_END_DECLS

#endif
