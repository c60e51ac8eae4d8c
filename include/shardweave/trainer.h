/* The trainer: a graph planned for a job, with this rank's shards of its parameters and optimizer state. */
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
    SW_PRECISION_AUTO, /* the faster on the job's devices */
    SW_PRECISION_FP32,
    SW_PRECISION_BF16, /* products take bf16 operands; master weights, state and sums stay fp32 */
} sw_precision;

/* Parameters with optimizer settings of their own. A parameter belongs to the first group that it matches. */
typedef struct sw_group {
    const char *pattern;  /* a shell pattern on names, such as "*.bias"; NULL matches all */
    int min_dims;         /* only parameters with at least this many axes */
    const char *settings; /* what differs from the trainer's optimizer, such as "weight_decay=0,lr=0.1" */
} sw_group;

typedef struct sw_trainer_options {
    size_t size;
    int64_t batch;          /* most samples in one step, over the whole job */
    int64_t micro_batch;    /* most samples that a rank works on at once; by default the planner's choice */
    const char *optimizer;  /* "NAME[:key=value,...]" as in torch.optim, in lower case; "adamw" by default */
    const sw_group *groups; /* n_groups of them */
    size_t n_groups;
    double clip_norm; /* limit of the gradient's global 2-norm; 0 is none */
    sw_precision precision;
    uint64_t seed;
    const sw_mesh *mesh;  /* a whole one, not a slice; by default as SHARDWEAVE_MESH says */
    const double *shares; /* of the batch, by rank or group along "tensor"; by default SHARDWEAVE_SHARES */
    size_t n_shares;
    bool forward_only; /* for evaluation alone: no gradients and no optimizer state */
    double clip_value; /* limit of each element of the gradient, after clipping by norm; 0 is none */

    /* The checkpoint that will be loaded, or NULL. What the options and the settings leave open is chosen as
     * it was then, if that gives the same layout and fits the budget, so that the run keeps its bits. */
    const sw_checkpoint *resumes;

    int64_t tiles; /* that a micro-batch is cut into, up to 1024; by default as SHARDWEAVE_TILES says */

    /* For a packed graph. No sample may have more than `longest` positions; by default that is the graph's
     * limit. Memory is sized for batches like those in `lengths` and `n_targets`, which list n_lengths
     * samples, batch after batch, as sw_trainer_pack() will get them. A larger batch takes more
     * micro-batches. By default every sample is expected to be the longest, and all targets. */
    int64_t longest;
    const int64_t *lengths, *n_targets;
    size_t n_lengths;
} sw_trainer_options;

/* Collective. Plans the step, checks that all ranks planned the same one, and allocates all tensor memory.
 * The graph cannot change afterwards. The trainer keeps it and the context alive. */
SW_API sw_status sw_trainer_create(sw_context *context, sw_graph *graph, const sw_trainer_options *options,
                                   sw_trainer **trainer);

/* Collective. Waits for the steps in flight. */
SW_API void sw_trainer_destroy(sw_trainer *trainer);

/* What the results' bits depend on besides inputs, build and devices, as one line for people: precision,
 * mesh, samples a rank, micro-batch and tiles. It lives as long as the trainer. */
SW_API const char *sw_trainer_layout(const sw_trainer *trainer);

/* What was chosen for the settings left at `auto`, as variables to paste before a command to repeat the run.
 */
SW_API const char *sw_trainer_choice(const sw_trainer *trainer);

/* Why the planner chose that mesh and those shares and shards, for people; empty if it had no choice to make.
 */
SW_API const char *sw_trainer_reasons(const sw_trainer *trainer);

SW_API sw_context *sw_trainer_context(const sw_trainer *trainer);
SW_API const sw_graph *sw_trainer_graph(const sw_trainer *trainer);
SW_API const sw_mesh *sw_trainer_mesh(const sw_trainer *trainer); /* as given or chosen */

typedef enum sw_pass { SW_PASS_FORWARD, SW_PASS_BACKWARD } sw_pass;

/* The units in the order in which a pass of a step visits them, the same on every rank. A unit may come
 * twice, or not at all. Sets *n_visits, and as many of `units` as `capacity` allows. */
SW_API sw_status sw_trainer_unit_order(const sw_trainer *trainer, sw_pass pass, size_t *units,
                                       size_t capacity, size_t *n_visits);

/* ---- Stepping ---- */

/* Of a batch of `n_samples` over the whole job, this rank's are [*first, *first + *count); maybe none. For a
 * packed graph it gives none, since sw_trainer_pack() deals the samples out. */
SW_API void sw_trainer_samples(const sw_trainer *trainer, int64_t n_samples, int64_t *first, int64_t *count);

typedef struct sw_term_result {
    double mean;   /* without the term's weight; NaN when nothing counted */
    int64_t count; /* of the elements that it is the mean of, over the job */
} sw_term_result;

typedef struct sw_step_result {
    size_t size;
    double loss;       /* before the update; NaN when no target counted */
    double grad_norm;  /* before clipping */
    int64_t n_targets; /* that count in the loss's first term, over the job */
    bool skipped;      /* the gradient was not finite or no target counted: nothing was changed */
    double step_s; /* wall time since the training step before ended; for the first, and in evaluation, its
                      own */
    double wait_s; /* of that, the time that this rank's workers waited for communication */
    double peak_rss_mib; /* of the fullest rank, so far */
    bool should_stop;    /* some rank has asked, by sw_request_stop() or a saver's STOP file */
    bool should_save;    /* a saver's interval is over, or it has a failure to report */
    int slowest_rank;    /* the one that waited least in a recent step, */
    double lag_s;        /* and how much longer another did; 0 in the first two steps */

    /* The loss's terms, in the order in which they were added. */
    size_t n_terms;
    sw_term_result terms[SW_MAX_LOSS_TERMS];
} sw_step_result;

typedef uint64_t sw_ticket;

/* The training steps submitted so far, with those of a checkpoint that was loaded. Once a step's failure has
 * been returned, that step and those behind it no longer count. */
SW_API int64_t sw_trainer_n_steps(const sw_trainer *trainer);

/* Collective. Starts a training step on a batch of `n_samples`, at most the trainer's, and returns without
 * waiting for it unless two are already in flight. inputs[i] holds this rank's samples of the graph's i-th
 * input, one after another; they are copied, so the buffers are free again on return.
 *
 * A fault on one rank, such as an id out of range, fails the step on all ranks. The step changes nothing, and
 * neither do those submitted behind it before sw_trainer_wait() has returned the failure on every rank. A
 * failure that some rank does not wait for is returned on all ranks by the second submission after it, which
 * then submits nothing, or by the next call that evaluates, reads, sets, saves or loads the parameters.
 * Training may then go on from the last good step. The step that fails with SW_ERR_NUMERIC was taken and
 * skipped, so it counts. */
SW_API sw_status sw_trainer_submit(sw_trainer *trainer, int64_t n_samples, const void *const *inputs,
                                   sw_ticket *ticket);

/* Waits for a step's result, which is the same on every rank but for its times. The results of the latest 16
 * steps are kept. `result` may be NULL. */
SW_API sw_status sw_trainer_wait(sw_trainer *trainer, sw_ticket ticket, sw_step_result *result);

/* Collective. Submits a step and waits for it. */
SW_API sw_status sw_trainer_step(sw_trainer *trainer, int64_t n_samples, const void *const *inputs,
                                 sw_step_result *result);

/* Collective. The loss of a batch, without dropout and without changing anything. */
SW_API sw_status sw_trainer_evaluate(sw_trainer *trainer, int64_t n_samples, const void *const *inputs,
                                     sw_step_result *result);

/* Collective. Computes the graph's outputs, without dropout and without changing anything. outputs[i] gets
 * this rank's samples of the i-th, as fp32 or SW_I32, unless it is NULL. Here and in the calls above, an
 * input that the run does not depend on may be NULL, as targets may be here. */
SW_API sw_status sw_trainer_forward(sw_trainer *trainer, int64_t n_samples, const void *const *inputs,
                                    void *const *outputs);

/* ---- The learning rate ---- */

/* Groups are numbered as in the options; SW_UNGROUPED stands for the parameters in none of them. */
enum { SW_UNGROUPED = -1, SW_ALL_GROUPS = -2 };

/* For the steps submitted from now on. Give every rank the same rate. */
SW_API sw_status sw_trainer_set_lr(sw_trainer *trainer, int group, double lr);
SW_API double sw_trainer_lr(const sw_trainer *trainer, int group); /* NaN if there is no such group */

typedef enum sw_schedule { SW_SCHEDULE_CONSTANT, SW_SCHEDULE_LINEAR, SW_SCHEDULE_COSINE } sw_schedule;

/* The factor on the peak rate at `step` (from 1) of `n_steps`, as in transformers' get_scheduler. */
SW_API double sw_schedule_factor(sw_schedule schedule, int64_t step, int64_t warmup, int64_t n_steps);

/* ---- Parameters ----
 * Elements are numbered in row-major order over the whole parameter. These calls wait for the steps in
 * flight. */

/* This rank's part along "tensor": of every *period elements, the *count from *first on. That is all of them,
 * unless sw_split() divides the parameter on this mesh. */
SW_API sw_status sw_trainer_part(const sw_trainer *trainer, const sw_value *parameter, int64_t *period,
                                 int64_t *first, int64_t *count);

/* This rank's shard is the elements [*first, *first + *count) of its part: a run of whole rows, maybe empty.
 */
SW_API sw_status sw_trainer_shard(const sw_trainer *trainer, const sw_value *parameter, int64_t *first,
                                  int64_t *count);

typedef struct sw_load_options {
    size_t size;
    bool allow_missing; /* parameters that the file lacks stay as they are */
    bool allow_extra;   /* tensors that name no parameter are passed over */
} sw_load_options;

/* Collective. Sets the parameters from the F32, F16 or BF16 tensors of their names in a safetensors file, of
 * which each rank reads its own shards. A rank that lacks the file gets rank 0's, as mirror.h describes.
 * Names, shapes and types are checked before anything changes, and the optimizer's state stays. `options` may
 * be NULL. */
SW_API sw_status sw_trainer_load(sw_trainer *trainer, const char *path, const sw_load_options *options);

/* Collective. Rank 0 writes all parameters to a safetensors file, as SW_F32 or SW_BF16, without ever holding
 * them all. The file appears whole or not at all, and replaces any of its name. */
SW_API sw_status sw_trainer_save(sw_trainer *trainer, const char *path, sw_dtype dtype);

/* Gives the elements [first, first + count) of a parameter. After a failure it returns sw_fail(...). */
typedef sw_status sw_source_fn(void *user, const sw_value *parameter, int64_t first, int64_t count,
                               float *out);

/* Collective. Sets the weights of `parameter`, or of every parameter if that is NULL. On each rank `source`
 * is asked for that rank's shard only, in one or more runs. After a failure those weights are unspecified. */
SW_API sw_status sw_trainer_fill(sw_trainer *trainer, const sw_value *parameter, sw_source_fn *source,
                                 void *user);

/* Collective. Copies the weights [first, first + count) of a parameter, from whichever ranks hold them, to
 * `out`. Ranks that have no use for them pass NULL. */
SW_API sw_status sw_trainer_read(sw_trainer *trainer, const sw_value *parameter, int64_t first, int64_t count,
                                 float *out);

/* ---- Parameters: gradients and optimizer state ----
 * A parameter has contents, by name: "weight"; and if it is trained, "grad" and its optimizer's states under
 * the names and in the shapes that torch.optim gives them, such as "step" and "exp_avg". All are fp32, and a
 * scalar counts as [1]. State starts as zeros. One that is a single number, such as "step", is shared by the
 * parameters of a group that have the same optimizer.
 *
 * "grad" is the gradient of the mean loss, before clipping. It can be read from the end of a training step
 * until the next step or evaluation, and written between sw_trainer_backward() and sw_trainer_update(); at
 * other times the calls give SW_ERR_STATE. They copy, and wait for the steps in flight. */

/* The contents in turn: "weight", "grad", then the states. NULL past the last. */
SW_API const char *sw_trainer_content_name(const sw_trainer *trainer, const sw_value *parameter,
                                           size_t index);

/* A content's whole shape, and this rank's shard of it, which covers the same rows as that of the weights. A
 * state without the parameter's rows is whole on each rank that has it. Any of the results may be NULL. */
SW_API sw_status sw_trainer_content_shard(const sw_trainer *trainer, const sw_value *parameter,
                                          const char *content, sw_shape *shape, int64_t *first,
                                          int64_t *count);

/* Copies this rank's shard to `out`. */
SW_API sw_status sw_trainer_read_shard(sw_trainer *trainer, const sw_value *parameter, const char *content,
                                       float *out);

/* Collective. As sw_trainer_read() and sw_trainer_fill(). A NULL parameter to fill stands for all that have
 * the content, and a source may be asked for a run more than once. */
SW_API sw_status sw_trainer_read_content(sw_trainer *trainer, const sw_value *parameter, const char *content,
                                         int64_t first, int64_t count, float *out);
SW_API sw_status sw_trainer_fill_content(sw_trainer *trainer, const sw_value *parameter, const char *content,
                                         sw_source_fn *source, void *user);

/* Collective. Sets a content from `values`, which are its elements [first, first + count). Each rank gives a
 * run that covers its shard: the shard itself, or the whole. Replicas must give the same values. */
SW_API sw_status sw_trainer_write_content(sw_trainer *trainer, const sw_value *parameter, const char *content,
                                          int64_t first, int64_t count, const float *values);

/* Collective. sw_trainer_step() in two halves, between which the gradient may be changed. The first changes
 * nothing; another step or an evaluation after it drops its gradient. The second takes the norm of the
 * gradient as it then is, clips, and updates at the learning rates of that moment. */
SW_API sw_status sw_trainer_backward(sw_trainer *trainer, int64_t n_samples, const void *const *inputs,
                                     sw_step_result *result);
SW_API sw_status sw_trainer_update(sw_trainer *trainer, sw_step_result *result);

SW_END_DECLS

#endif
