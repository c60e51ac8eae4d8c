/* The trainer. It holds the plan that runs a graph on a job's ranks, and this rank's shards of the parameters
 * and of the optimizer state.
 *
 * A step is "in flight" from when it is submitted until it has finished. */
#ifndef SHARDWEAVE_TRAINER_H
#define SHARDWEAVE_TRAINER_H

#include <shardweave/context.h>
#include <shardweave/graph.h>
#include <shardweave/mesh.h>

SW_BEGIN_DECLS

typedef struct sw_trainer sw_trainer;
typedef struct sw_checkpoint sw_checkpoint;

/* ---- Creating ---- */

typedef enum sw_precision {
    SW_PRECISION_AUTO, /* whichever of the two is faster on the job's devices */
    SW_PRECISION_FP32,
    SW_PRECISION_BF16, /* products take bf16 operands; master weights, state and sums stay fp32 */
} sw_precision;

/* A group of parameters with their own optimizer settings. A parameter belongs to the first group that it
 * matches. */
typedef struct sw_group {
    const char *pattern;  /* a shell pattern for the names, such as "*.bias"; NULL matches all */
    int min_dims;         /* only parameters with at least this many axes match */
    const char *settings; /* what differs from the trainer's optimizer, such as "weight_decay=0,lr=0.1" */
} sw_group;

typedef struct sw_trainer_options {
    size_t size;
    int64_t batch;         /* the most samples in one step, over the whole job */
    int64_t micro_batch;   /* the most samples that a rank works on at once; by default the planner chooses */
    const char *optimizer; /* "NAME[:key=value,...]" as in torch.optim, in lower case; "adamw" by default */
    const sw_group *groups; /* n_groups parameter groups */
    size_t n_groups;
    double clip_norm; /* the limit on the gradient's global 2-norm; 0 means no limit */
    sw_precision precision;
    uint64_t seed;
    const sw_mesh *mesh; /* a whole mesh, not a slice; by default SHARDWEAVE_MESH decides */

    /* These n_shares weights say how the batch is divided. There is one for each rank, or one for each group
     * of ranks along "tensor". By default SHARDWEAVE_SHARES decides. Shares that are given here are fixed. */
    const double *shares;

    size_t n_shares;
    bool forward_only; /* if set, the trainer only evaluates, and has no gradients or optimizer state */
    double clip_value; /* the limit on each gradient element, after clipping by norm; 0 means no limit */

    /* The checkpoint that will be loaded, or NULL. Options and settings that are left to the planner take the
     * checkpoint's values, so that the resumed run gives bit-identical results. This happens only if those
     * values give the same layout and fit the memory budget. */
    const sw_checkpoint *resumes;

    /* How many workers this rank's work is cut for, up to 1024. With 1, a micro-batch is not cut, apart from
     * the loss. By default SHARDWEAVE_TILES decides. */
    int64_t tiles;

    /* These fields apply to a packed graph. No sample may have more than `longest` positions, which by
     * default is the graph's limit.
     *
     * `lengths` and `n_targets` describe n_lengths typical samples, batch after batch, as sw_trainer_pack()
     * will receive them. Memory is sized for batches like these, and a larger batch takes more micro-batches.
     * By default, the planner expects every sample to have `longest` positions, all of them with targets. */
    int64_t longest;
    const int64_t *lengths, *n_targets;
    size_t n_lengths;
} sw_trainer_options;

/* Collective. Creates a trainer: plans the step, checks that all ranks have planned the same step, and
 * allocates all tensor memory. The graph cannot change afterwards. The trainer keeps the graph and the
 * context alive until it is destroyed. */
SW_API sw_status sw_trainer_create(sw_context *context, sw_graph *graph, const sw_trainer_options *options,
                                   sw_trainer **trainer);

/* Collective. Waits for the steps in flight, and destroys the trainer. */
SW_API void sw_trainer_destroy(sw_trainer *trainer);

/* Returns the layout as one readable line: the precision, the mesh, the samples of each rank, the micro-batch
 * and the tiles. Runs with the same inputs, build, devices and layout give bit-identical results, unless
 * the shares are adaptive. This text, like those of the next two calls, is valid until the trainer is
 * destroyed. */
SW_API const char *sw_trainer_layout(const sw_trainer *trainer);

/* Returns what the planner chose for the settings that were left at `auto`, written as environment variables.
 * Put them before a command to repeat the run. */
SW_API const char *sw_trainer_choice(const sw_trainer *trainer);

/* Returns a readable explanation of why the planner chose the mesh, the shares and the shards. The text is
 * empty if the planner had no choice to make. */
SW_API const char *sw_trainer_reasons(const sw_trainer *trainer);

/* These calls return the trainer's context, its graph, and the mesh that it was given or chose. They are
 * valid until the trainer is destroyed. */
SW_API sw_context *sw_trainer_context(const sw_trainer *trainer);
SW_API const sw_graph *sw_trainer_graph(const sw_trainer *trainer);
SW_API const sw_mesh *sw_trainer_mesh(const sw_trainer *trainer);

typedef enum sw_pass { SW_PASS_FORWARD, SW_PASS_BACKWARD } sw_pass;

/* Lists the units in the order in which the forward or backward pass visits them, which is the same on every
 * rank. A unit may appear twice, or not at all. The call sets *n_visits to the length of the list, and writes
 * up to `capacity` entries to `units`. */
SW_API sw_status sw_trainer_unit_order(const sw_trainer *trainer, sw_pass pass, size_t *units,
                                       size_t capacity, size_t *n_visits);

/* ---- Stepping ---- */

/* Says which samples of a batch belong to this rank. If the whole job's batch has `n_samples` samples, this
 * rank's are [*first, *first + *count), and there may be none. For a packed graph the range is always empty,
 * because sw_trainer_pack() assigns the samples instead.
 *
 * With SHARDWEAVE_SHARES=adaptive, the range holds until the next training step has been submitted, and may
 * then change. So ask before every step, evaluation and forward run, and expect a count of up to twice the
 * largest that any rank had at first. The shares follow only those steps before which every rank has asked,
 * so they never change under a program that asks once. If a rank's range has changed since it last asked,
 * the step fails with SW_ERR_STATE and does not read that rank's inputs. */
SW_API void sw_trainer_samples(const sw_trainer *trainer, int64_t n_samples, int64_t *first, int64_t *count);

/* Gives the shares of the next step, if they are adaptive, and otherwise returns 0. A share is a rank's
 * samples of a full batch. For a packed graph it is the rank's part of the work, counted in average samples.
 * The call returns the number of shares and writes up to `capacity` of them, in the same order as the
 * options' `shares`. It is local, and gives the same on every rank. */
SW_API size_t sw_trainer_adaptive_shares(const sw_trainer *trainer, double *shares, size_t capacity);

typedef struct sw_term_result {
    double mean;   /* the mean, not multiplied by the term's weight; NaN if `count` is 0 */
    int64_t count; /* how many elements were averaged, over the whole job */
} sw_term_result;

typedef struct sw_step_result {
    size_t size;
    double loss;       /* the loss before the update; NaN if no target counted */
    double grad_norm;  /* the gradient's norm before clipping */
    int64_t n_targets; /* how many targets count in the loss's first term, over the whole job */
    bool skipped;      /* the step changed nothing, as its gradient was not finite or no target counted */

    /* The wall time since the previous training step ended. For the first step and for an evaluation, it is
     * their own duration. */
    double step_s;

    double wait_s;       /* the part of step_s in which this rank's workers waited for communication */
    double peak_rss_mib; /* the highest resident memory of any rank so far */
    bool should_stop;    /* a rank has called sw_request_stop(), or a saver has found a STOP file */
    bool should_save;    /* a saver's interval has passed, or the saver has a failure to report */
    int slowest_rank;    /* the rank that waited least for the others in a recent step */
    double lag_s;        /* the longest wait in that step minus that rank's; 0 in the first two steps */

    /* The loss's terms, in the order in which they were added. */
    size_t n_terms;
    sw_term_result terms[SW_MAX_LOSS_TERMS];
} sw_step_result;

typedef uint64_t sw_ticket;

/* Returns the number of training steps submitted so far, including those of a loaded checkpoint. Once a
 * step's failure has been returned, that step and the steps submitted after it no longer count. */
SW_API int64_t sw_trainer_n_steps(const sw_trainer *trainer);

/* Collective. Starts a training step, and sets *ticket for sw_trainer_wait(). The call does not wait for the
 * step, but it blocks while two earlier steps are in flight.
 *
 * `n_samples` is the size of the whole job's batch, and must not exceed the trainer's `batch`. inputs[i]
 * holds this rank's samples of the graph's i-th input, one after another. They are copied, so the caller may
 * reuse the buffers as soon as the call returns.
 *
 * An error on one rank, such as an id that is out of range, makes the step fail on all ranks. A failed step
 * changes nothing. Later steps change nothing either, if they are submitted before sw_trainer_wait() has
 * returned the failure on every rank.
 *
 * If some rank does not wait for the failed step, another call returns the failure on all ranks. This is
 * either the second submission after that step, which then submits nothing, or the next call that evaluates,
 * reads, sets, saves or loads the parameters. Training may then continue from the last good step. A step that
 * fails with SW_ERR_NUMERIC has run and been skipped, so it still counts as a step. */
SW_API sw_status sw_trainer_submit(sw_trainer *trainer, int64_t n_samples, const void *const *inputs,
                                   sw_ticket *ticket);

/* Waits for a step to finish, and gives its result. Apart from the times, the result is the same on every
 * rank. The results of the latest 16 steps are kept. `result` may be NULL. */
SW_API sw_status sw_trainer_wait(sw_trainer *trainer, sw_ticket ticket, sw_step_result *result);

/* Collective. Submits a step and waits for it. */
SW_API sw_status sw_trainer_step(sw_trainer *trainer, int64_t n_samples, const void *const *inputs,
                                 sw_step_result *result);

/* Collective. Computes the loss of a batch, without dropout. It changes no weights and no optimizer state. */
SW_API sw_status sw_trainer_evaluate(sw_trainer *trainer, int64_t n_samples, const void *const *inputs,
                                     sw_step_result *result);

/* Collective. Computes the graph's outputs, without dropout. It changes no weights and no optimizer state.
 * Unless outputs[i] is NULL, it receives this rank's samples of the i-th output, as fp32 or SW_I32.
 *
 * In this call and in those above, an input may be NULL if the run does not depend on it. Targets, for
 * example, may be NULL here. */
SW_API sw_status sw_trainer_forward(sw_trainer *trainer, int64_t n_samples, const void *const *inputs,
                                    void *const *outputs);

/* ---- The learning rate ---- */

/* Groups are numbered as in the options; SW_UNGROUPED stands for the parameters in none of them. */
enum { SW_UNGROUPED = -1, SW_ALL_GROUPS = -2 };

/* Sets a group's learning rate for the steps that are submitted from now on. The call is local, but every
 * rank must set the same rate. */
SW_API sw_status sw_trainer_set_lr(sw_trainer *trainer, int group, double lr);
SW_API double sw_trainer_lr(const sw_trainer *trainer, int group); /* NaN if there is no such group */

typedef enum sw_schedule { SW_SCHEDULE_CONSTANT, SW_SCHEDULE_LINEAR, SW_SCHEDULE_COSINE } sw_schedule;

/* Returns the factor by which to multiply the peak learning rate at `step`, in a run of `n_steps` steps.
 * Steps count from 1. The schedules are those of transformers' get_scheduler. */
SW_API double sw_schedule_factor(sw_schedule schedule, int64_t step, int64_t warmup, int64_t n_steps);

/* ---- Parameters ----
 *
 * Elements are numbered in row-major order over the whole parameter. The calls that read or set values first
 * wait for the steps in flight. */

/* Says which elements of a parameter make up this rank's part under tensor parallelism. The pattern repeats:
 * of every *period elements, the rank has *count, starting at the offset *first. The part is the whole
 * parameter, unless sw_split() divides the parameter on this mesh. */
SW_API sw_status sw_trainer_part(const sw_trainer *trainer, const sw_value *parameter, int64_t *period,
                                 int64_t *first, int64_t *count);

/* Says which elements this rank stores. Its shard is the elements [*first, *first + *count) of the part that
 * sw_trainer_part() describes. A shard consists of whole rows, and may be empty. */
SW_API sw_status sw_trainer_shard(const sw_trainer *trainer, const sw_value *parameter, int64_t *first,
                                  int64_t *count);

typedef struct sw_load_options {
    size_t size;
    bool allow_missing; /* parameters that the file lacks keep their values */
    bool allow_extra;   /* tensors that match no parameter are ignored */
} sw_load_options;

/* Collective. Loads each parameter from the tensor of the same name in a safetensors file. The tensors may be
 * F32, F16 or BF16. Each rank reads only its own shards, and a rank that lacks the file receives rank 0's, as
 * mirror.h describes. Names, shapes and types are checked before anything changes. The optimizer state is
 * left as it is. `options` may be NULL. */
SW_API sw_status sw_trainer_load(sw_trainer *trainer, const char *path, const sw_load_options *options);

/* Collective. Saves all parameters to a safetensors file, as SW_F32 or SW_BF16. Rank 0 writes the file, and
 * never holds all of the parameters at once. The file appears complete or not at all, and replaces any file
 * of the same name. */
SW_API sw_status sw_trainer_save(sw_trainer *trainer, const char *path, sw_dtype dtype);

/* A callback that writes the elements [first, first + count) of a parameter to `out`. It reports a failure by
 * returning sw_fail(...). */
typedef sw_status sw_source_fn(void *user, const sw_value *parameter, int64_t first, int64_t count,
                               float *out);

/* Collective. Sets the weights of `parameter` from a callback, or those of every parameter if `parameter` is
 * NULL. Each rank calls `source` only for its own shard, in one or more ranges. After a failure, the values
 * of those weights are unspecified. */
SW_API sw_status sw_trainer_fill(sw_trainer *trainer, const sw_value *parameter, sw_source_fn *source,
                                 void *user);

/* Collective. Copies the weights [first, first + count) of a parameter to `out`, from whichever ranks hold
 * them. A rank that does not need them passes NULL. */
SW_API sw_status sw_trainer_read(sw_trainer *trainer, const sw_value *parameter, int64_t first, int64_t count,
                                 float *out);

/* ---- Parameters: gradients and optimizer state ----
 *
 * The arrays that belong to a parameter are called its contents, and each has a name. Every parameter has
 * "weight". A trained parameter also has "grad" and its optimizer's states, which have the same names and
 * shapes as in torch.optim, such as "step" and "exp_avg". All contents are fp32, and a scalar has the shape
 * [1]. Optimizer state starts as zeros. A state that is a single number, such as "step", is shared by those
 * parameters of a group that have the same optimizer.
 *
 * "grad" is the gradient of the mean loss, before clipping. It can be read from the end of a training step
 * until the next step or evaluation. It can be written between sw_trainer_backward() and sw_trainer_update().
 * At other times, reading or writing it fails with SW_ERR_STATE.
 *
 * The calls that read or write a content wait for the steps in flight, and then copy the values. */

/* Returns the name of a parameter's content, or NULL if `index` is past the last. The order is "weight",
 * "grad", and then the optimizer's states. */
SW_API const char *sw_trainer_content_name(const sw_trainer *trainer, const sw_value *parameter,
                                           size_t index);

/* Gives a content's whole shape, and the range of elements in this rank's shard of it. The shard covers the
 * same rows as the shard of the weights. A state that does not have the parameter's rows is not divided, so
 * each rank that has it holds all of it. `shape`, `first` and `count` may be NULL. */
SW_API sw_status sw_trainer_content_shard(const sw_trainer *trainer, const sw_value *parameter,
                                          const char *content, sw_shape *shape, int64_t *first,
                                          int64_t *count);

/* Copies this rank's shard of a content to `out`. */
SW_API sw_status sw_trainer_read_shard(sw_trainer *trainer, const sw_value *parameter, const char *content,
                                       float *out);

/* Collective. These calls work like sw_trainer_read() and sw_trainer_fill(), but for any content. When
 * filling, a NULL parameter stands for all parameters that have the content, and `source` may be asked for
 * the same range more than once. */
SW_API sw_status sw_trainer_read_content(sw_trainer *trainer, const sw_value *parameter, const char *content,
                                         int64_t first, int64_t count, float *out);
SW_API sw_status sw_trainer_fill_content(sw_trainer *trainer, const sw_value *parameter, const char *content,
                                         sw_source_fn *source, void *user);

/* Collective. Sets a content from `values`, which holds its elements [first, first + count). Each rank must
 * pass a range that covers its shard, such as the shard itself or the whole content. Ranks that replicate a
 * shard must pass the same values for it. */
SW_API sw_status sw_trainer_write_content(sw_trainer *trainer, const sw_value *parameter, const char *content,
                                          int64_t first, int64_t count, const float *values);

/* Collective. These two calls together do the work of sw_trainer_step(), and let the program change the
 * gradient in between.
 *
 * sw_trainer_backward() computes the loss and the gradient, and changes no weights and no optimizer state. If
 * another step or an evaluation follows it, that gradient is discarded. sw_trainer_update() takes the norm of
 * the gradient as it then is, clips the gradient, and updates the parameters with the current learning
 * rates. */
SW_API sw_status sw_trainer_backward(sw_trainer *trainer, int64_t n_samples, const void *const *inputs,
                                     sw_step_result *result);
SW_API sw_status sw_trainer_update(sw_trainer *trainer, sw_step_result *result);

SW_END_DECLS

#endif
