/* Checkpoints. A checkpoint holds everything that a trainer needs to continue a run. It can be resumed on any
 * number of ranks, and with any mesh, devices and precision.
 *
 * A saver manages a run's folder, and writes checkpoints/step-N/ there while training continues:
 *
 *     sw_saver_open(context, "run", NULL, &saver, &latest);
 *     options.resumes = latest;
 *     sw_trainer_create(context, graph, &options, &trainer);
 *     if (latest)
 *         sw_checkpoint_load(latest, trainer);
 *     for (int64_t step = sw_trainer_n_steps(trainer) + 1; step <= n_steps && !result.should_stop; step++) {
 *         sw_trainer_step(trainer, n_samples, inputs, &result);
 *         if (step % 100 == 0 || result.should_save || result.should_stop)
 *             sw_saver_save(saver, trainer, NULL, 0);
 *     }
 *     sw_saver_wait(saver);
 *
 * Checkpoints are stored in rank 0's folder, and consist of one file, called a part, from each rank. A rank
 * that can see that folder reads and writes there directly. Any other rank sends and receives its data
 * through rank 0, and creates no files on its own host. */
#ifndef SHARDWEAVE_CHECKPOINT_H
#define SHARDWEAVE_CHECKPOINT_H

#include <shardweave/trainer.h>

SW_BEGIN_DECLS

/* A fact is a named text that a checkpoint records. It describes something that must not change during a run
 * and that the trainer does not know about, such as the data. The name and the value are UTF-8, and the value
 * may have several lines. */
typedef struct sw_fact {
    const char *name, *value;
} sw_fact;

/* ---- Reading ---- */

/* Collective. Opens a checkpoint for reading. `path` is either the checkpoint's own folder, or a run's
 * folder, in which case the newest complete checkpoint is opened. Every byte is verified, and the ranks that
 * can see the checkpoint share that work. The call fails with SW_ERR_UNSUPPORTED if the checkpoint has a
 * later version of the format. If `context` is NULL, the call is local. */
SW_API sw_status sw_checkpoint_open(sw_context *context, const char *path, sw_checkpoint **checkpoint);
SW_API void sw_checkpoint_destroy(sw_checkpoint *checkpoint);

/* A description of a checkpoint. Its pointers are valid until the checkpoint is destroyed. */
typedef struct sw_checkpoint_info {
    size_t size;
    const char *path;
    const char *warning; /* says which newer checkpoints were skipped and why; NULL if none were */
    int version;         /* the version of the format */
    const char *time;    /* when the checkpoint was saved, in ISO 8601 form */
    int64_t step, bytes;
    int n_ranks;
    const char *layout, *choice; /* what sw_trainer_layout() and sw_trainer_choice() returned */
    const char *optimizer;       /* the name of the optimizer of the first trained parameter */
    int64_t n_parameters;        /* the number of weights that the checkpoint holds */
    const sw_fact *facts;        /* the n_facts facts that the saver was given */
    size_t n_facts;
    const void *caller_data; /* the bytes given to sw_saver_save(), followed by a zero */
    size_t caller_bytes;
    uint64_t seed; /* this field and the next two are those of sw_trainer_options */
    double clip_norm, clip_value;
    int64_t n_not_finite; /* how many of the last steps in a row had no finite gradient */
} sw_checkpoint_info;

SW_API sw_status sw_checkpoint_describe(const sw_checkpoint *checkpoint, sw_checkpoint_info *info);

/* Returns whether the checkpoint holds the named content of a parameter, such as "weight" or "exp_avg". If it
 * does and `shape` is not NULL, *shape is set to the content's shape. trainer.h explains contents. */
SW_API bool sw_checkpoint_has(const sw_checkpoint *checkpoint, const char *parameter, const char *content,
                              sw_shape *shape);

/* Reads the elements [first, first + count) of a content into `out`, whichever ranks saved them. The call
 * fails on a rank that can neither see rank 0's checkpoint nor has a complete copy of it. */
SW_API sw_status sw_checkpoint_read(sw_checkpoint *checkpoint, const char *parameter, const char *content,
                                    int64_t first, int64_t count, float *out);

/* Returns the value of a fact, or NULL if the checkpoint has none of that name. */
SW_API const char *sw_checkpoint_fact(const sw_checkpoint *checkpoint, const char *name);

/* Returns the optimizer that a parameter was trained with, as "NAME:key=value,..." with all of its options,
 * or NULL if the parameter is frozen or unknown. This text, like the value of a fact, is valid until the
 * checkpoint is destroyed. */
SW_API const char *sw_checkpoint_optimizer(const sw_checkpoint *checkpoint, const char *parameter);

/* ---- Resuming ---- */

/* Collective. Loads the weights, the optimizer state, the learning rates and the step count into the trainer.
 * A forward_only trainer loads only the weights. Each rank reads or receives only its own shards.
 *
 * If the trainer differs from the checkpoint in its parameters, their shapes, which of them are frozen, the
 * optimizer options, the clipping or the seed, the call fails with SW_ERR_MISMATCH, names the difference and
 * changes nothing. After any other failure, the trainer's state is unspecified. */
SW_API sw_status sw_checkpoint_load(const sw_checkpoint *checkpoint, sw_trainer *trainer);

/* A callback that is called for each accepted change, with a sentence that names the change and gives the old
 * and new values. */
typedef void sw_change_fn(void *user, const char *change);

typedef struct sw_resume_options {
    size_t size;
    bool accept_changes;     /* allows the differences that the next two calls describe */
    sw_change_fn *on_change; /* may be NULL */
    void *user;
} sw_resume_options;

/* Collective. Works like sw_checkpoint_load(), except that with `accept_changes` the learning rates and the
 * clipping may differ from the checkpoint's. The trainer then keeps its own clipping, and keeps its own rate
 * in each group whose rate differs. `options` may be NULL. */
SW_API sw_status sw_checkpoint_load_with(const sw_checkpoint *checkpoint, sw_trainer *trainer,
                                         const sw_resume_options *options);

/* Compares the given facts with those of the checkpoint, and ignores any that the checkpoint lacks. If one
 * differs, the call fails with SW_ERR_MISMATCH, unless `accept_changes` is set. `options` may be NULL. */
SW_API sw_status sw_checkpoint_compare_facts(const sw_checkpoint *checkpoint, const sw_fact *facts,
                                             size_t n_facts, const sw_resume_options *options);

/* ---- Writing ---- */

typedef struct sw_saver sw_saver;

typedef struct sw_saver_options {
    size_t size;
    int64_t keep; /* how many of the newest checkpoints are kept; 3 by default */

    /* A step's result has `should_save` set once this much time has passed since the last save. By default
     * there is no interval. */
    double interval_s;

    /* If this is set, frozen weights are not saved, and loading leaves them as they are. */
    bool omit_frozen;

    const sw_fact *facts; /* n_facts facts that each checkpoint records */
    size_t n_facts;

    /* If this is set, the saver chooses the interval so that saving takes under 2% of the time. The interval
     * starts short and doubles up to ten minutes, but is always at least 64 times the cost of a save. That
     * cost is the save's duration. When ranks send their parts to rank 0, the time of the steps that finish
     * during the save is subtracted from it. */
    bool auto_interval;

    /* Checkpoints up to this step are never removed to make room for newer ones, and do not count towards
     * `keep`. */
    int64_t spares_until;

    /* How long sw_saver_open() waits for another job to release the folder. It waits at least 2 seconds. */
    double lock_patience_s;

    /* The step that the run in this rank's folder has reached, for when there may be no checkpoint of that
     * step, as after the run has finished. sw_saver_open() uses it to compare the ranks' folders, so
     * INT64_MAX on rank 0 makes that call ignore the other ranks' folders. */
    int64_t reached_step;
} sw_saver_options;

/* Collective. Creates the run's folder and locks it until the saver is destroyed or its process ends. A file
 * named STOP in the folder has the same effect as sw_request_stop(), and is removed when the saver is
 * destroyed. `options` may be NULL.
 *
 * *latest is set to the newest complete checkpoint, which the caller must destroy, or to NULL if the folder
 * has never had one. The call fails, and removes nothing, in these cases:
 * - The folder has checkpoints, but none of them is complete.
 * - The newest complete checkpoint records a different value for one of the facts.
 * - The folder has a checkpoint and `latest` is NULL. Only this case gives SW_ERR_STATE.
 * - `latest` is not NULL, and another rank's own folder has reached a later step than rank 0's. This gives
 *   SW_ERR_MISMATCH. */
SW_API sw_status sw_saver_open(sw_context *context, const char *folder, const sw_saver_options *options,
                               sw_saver **saver, sw_checkpoint **latest);

/* Collective. Replaces the saver's options before its first save, without comparing the facts with the
 * checkpoint's. If a program's facts depend on the latest checkpoint, or may differ from it, the program
 * opens the saver without facts and then sets them with this call. After a failure, the saver keeps its old
 * options. */
SW_API sw_status sw_saver_set_options(sw_saver *saver, const sw_saver_options *options);

/* Collective. Waits for any save in progress, and destroys the saver. To find out whether that save
 * succeeded, call sw_saver_wait() first. */
SW_API void sw_saver_destroy(sw_saver *saver);

/* Collective. Checks that rank 0 can write in the folder, and that the folder has room for one checkpoint of
 * this trainer. Call it before training, to find out early if every save would fail. */
SW_API sw_status sw_saver_check(sw_saver *saver, const sw_trainer *trainer);

/* Collective. Starts saving the trainer's state as it is after all steps submitted so far. Rank 0's
 * `caller_data` is copied and stored with the checkpoint.
 *
 * The call waits for the previous save and for the steps in flight, but not for the disk. Instead, a task
 * that would change a tensor waits until that tensor has been written. Tensors are copied only on a rank that
 * sends its part to rank 0. That rank copies as much as its memory budget allows, so that its tasks need not
 * wait for the network.
 *
 * If the previous save has failed, this call returns that failure and starts no new save. Until the failure
 * has been returned, each step's result has `should_save` set. After a failure, earlier checkpoints are
 * intact and training may continue. */
SW_API sw_status sw_saver_save(sw_saver *saver, sw_trainer *trainer, const void *caller_data,
                               size_t caller_bytes);

/* Collective. Waits until the latest save is on disk under its final name, or returns that save's failure. */
SW_API sw_status sw_saver_wait(sw_saver *saver);

typedef struct sw_saver_info {
    size_t size;
    int64_t newest_step; /* the step of the newest complete checkpoint, or -1 if there is none */
    double interval_s;   /* time from the start of the latest save until `should_save`; 0 means never */

    /* These two fields are 0 until sw_saver_check() has found that the folder is writable. */
    int64_t checkpoint_bytes;
    int64_t n_found; /* how many checkpoints that count towards `keep` the folder had at that time */
} sw_saver_info;

/* Describes the saver's current state, without waiting for a save in progress. Only rank 0 reports an
 * interval. */
SW_API sw_status sw_saver_describe(sw_saver *saver, sw_saver_info *info);

/* ---- Going back after divergence ---- */

/* Tells the saver that training had not diverged by the end of `step`. The saver then keeps the newest
 * checkpoint up to that step, however many checkpoints follow it. If there is none that early, it keeps the
 * oldest. Only rank 0's call has an effect. If this is never called, the saver keeps the newest checkpoint
 * from before a series of skipped steps. */
SW_API void sw_saver_set_sound_step(sw_saver *saver, int64_t step);

/* Collective. Opens the newest complete checkpoint up to `step`, which the caller must destroy. *checkpoint
 * is set to NULL if the folder has none that early. */
SW_API sw_status sw_saver_find(sw_saver *saver, int64_t step, sw_checkpoint **checkpoint);

/* Collective. Waits for any save in progress, and then removes the checkpoints of all steps after `step`. */
SW_API sw_status sw_saver_remove_after(sw_saver *saver, int64_t step);

SW_END_DECLS

#endif
