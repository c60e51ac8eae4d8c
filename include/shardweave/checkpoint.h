/* Checkpoints: all that a trainer needs to go on, on any ranks, mesh, devices and precision.
 *
 * A saver looks after a run's folder, and writes checkpoints/step-N/ in it while training goes on:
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
 * Rank 0's folder is the one that counts. Ranks that see it read and write there themselves. The others'
 * bytes travel to and from rank 0, and nothing is made on their hosts.
 */
#ifndef SHARDWEAVE_CHECKPOINT_H
#define SHARDWEAVE_CHECKPOINT_H

#include <shardweave/trainer.h>

SW_BEGIN_DECLS

/* Something that must not change during a run and that a trainer does not know of, such as the data. Both are
 * UTF-8, and the value may have several lines. */
typedef struct sw_fact {
    const char *name, *value;
} sw_fact;

/* ---- Reading ---- */

/* Collective. Opens a checkpoint's own folder, or the newest whole checkpoint in a run's. Every byte is
 * checked, and the ranks that see it share the work. A later version of the format is SW_ERR_UNSUPPORTED.
 * With a NULL context this process does it alone. */
SW_API sw_status sw_checkpoint_open(sw_context *context, const char *path, sw_checkpoint **checkpoint);
SW_API void sw_checkpoint_destroy(sw_checkpoint *checkpoint);

/* What it points to lives as long as the checkpoint. */
typedef struct sw_checkpoint_info {
    size_t size;
    const char *path;
    const char *warning; /* NULL, or which newer checkpoints were passed over and why */
    int version;         /* of the format */
    const char *time;    /* of saving, as in ISO 8601 */
    int64_t step, bytes;
    int n_ranks;
    const char *layout, *choice; /* as sw_trainer_layout() and sw_trainer_choice() gave them */
    const char *optimizer;       /* the name of the first trained parameter's */
    int64_t n_parameters;        /* elements, of the parameters whose weights it holds */
    const sw_fact *facts;        /* n_facts of them, as the saver was given them */
    size_t n_facts;
    const void *caller_data; /* as given to sw_saver_save(), with a zero after it */
    size_t caller_bytes;
    uint64_t seed; /* this and the next two are as in sw_trainer_options */
    double clip_norm, clip_value;
    int64_t n_not_finite; /* how many of its last steps in a row were skipped for their gradient */
} sw_checkpoint_info;

SW_API sw_status sw_checkpoint_describe(const sw_checkpoint *checkpoint, sw_checkpoint_info *info);

/* Whether it holds a content of a parameter, such as "weight" or "exp_avg". `shape` may be NULL. */
SW_API bool sw_checkpoint_has(const sw_checkpoint *checkpoint, const char *parameter, const char *content,
                              sw_shape *shape);

/* Reads the elements [first, first + count) of a content, from whichever ranks' parts hold them. It fails on
 * a rank that neither sees rank 0's checkpoint nor has a whole copy of it. */
SW_API sw_status sw_checkpoint_read(sw_checkpoint *checkpoint, const char *parameter, const char *content,
                                    int64_t first, int64_t count, float *out);

/* Returns the value of a fact, or NULL if the checkpoint has none of that name. */
SW_API const char *sw_checkpoint_fact(const sw_checkpoint *checkpoint, const char *name);

/* Returns the optimizer that a parameter was trained with, as "NAME:key=value,..." with all of its options.
 * It is NULL for a frozen or unknown parameter. Like a fact, the text lives as long as the checkpoint. */
SW_API const char *sw_checkpoint_optimizer(const sw_checkpoint *checkpoint, const char *parameter);

/* ---- Resuming ---- */

/* Collective. Gives the trainer the weights, optimizer state, learning rates and count of steps; a
 * forward_only one takes the weights alone. Each rank reads or receives only its own shards.
 *
 * Other parameters, shapes, freezing, optimizer options, clipping or seed are SW_ERR_MISMATCH, which names
 * the difference and changes nothing. After another failure the trainer's state is unspecified. */
SW_API sw_status sw_checkpoint_load(const sw_checkpoint *checkpoint, sw_trainer *trainer);

/* Is told of one accepted change, in a sentence that names it and both values. */
typedef void sw_change_fn(void *user, const char *change);

typedef struct sw_resume_options {
    size_t size;
    bool accept_changes;     /* the two calls below say which changes they then accept */
    sw_change_fn *on_change; /* may be NULL */
    void *user;
} sw_resume_options;

/* Collective. As sw_checkpoint_load(), but with `accept_changes` the optimizers' rates and the clipping may
 * differ from the checkpoint's. The trainer then keeps its own clipping, and its own rate in each group whose
 * rate differs. `options` may be NULL, here and below. */
SW_API sw_status sw_checkpoint_load_with(const sw_checkpoint *checkpoint, sw_trainer *trainer,
                                         const sw_resume_options *options);

/* Compares facts with the checkpoint's, and passes over those that it lacks. A difference is SW_ERR_MISMATCH,
 * unless `accept_changes` is set. */
SW_API sw_status sw_checkpoint_compare_facts(const sw_checkpoint *checkpoint, const sw_fact *facts,
                                             size_t n_facts, const sw_resume_options *options);

/* ---- Writing ---- */

typedef struct sw_saver sw_saver;

typedef struct sw_saver_options {
    size_t size;
    int64_t keep;      /* the newest so many checkpoints; 3 by default */
    double interval_s; /* a step's result has `should_save` this long after the last save; by default never */
    bool omit_frozen;  /* leaves out the weights that are not trained, which loading then does not set */
    const sw_fact *facts; /* n_facts of them, for each checkpoint to record */
    size_t n_facts;

    /* The saver chooses the interval, so that saving takes under 2% of the time. It starts short and doubles
     * up to ten minutes, but is never less than 64 times as long as a save takes. Where parts travel to rank
     * 0, the steps that end meanwhile are taken off that time. */
    bool auto_interval;

    /* Checkpoints up to this step are never removed to make way for newer ones, nor counted among `keep`. */
    int64_t spares_until;

    /* How long sw_saver_open() waits for another job to release the folder. It waits at least 2 seconds. */
    double lock_patience_s;

    /* A step that the run in this rank's folder has reached although it may have no checkpoint of it, as when
     * it has finished. sw_saver_open() compares the ranks' folders by it, so INT64_MAX on rank 0 ignores the
     * others. */
    int64_t reached_step;
} sw_saver_options;

/* Collective. Makes the folder and locks it, until the saver is destroyed or its process ends. A file named
 * STOP in it acts as sw_request_stop(), and is removed with the saver. `options` may be NULL.
 *
 * *latest gets the newest whole checkpoint, for the caller to destroy, or NULL if there never was one. The
 * call fails, and removes nothing, if none is whole, or the newest whole one records another value for one of
 * the facts, or there is a checkpoint and `latest` is NULL, which alone is SW_ERR_STATE. It also fails if
 * `latest` is given and another rank's own folder has reached a later step than rank 0's, with
 * SW_ERR_MISMATCH. */
SW_API sw_status sw_saver_open(sw_context *context, const char *folder, const sw_saver_options *options,
                               sw_saver **saver, sw_checkpoint **latest);

/* Collective. Replaces the saver's options before its first save, without comparing the facts. A program
 * whose facts depend on the latest checkpoint, or may differ from it, opens the saver without them and gives
 * them here. After a failure the saver keeps the options that it had. */
SW_API sw_status sw_saver_set_options(sw_saver *saver, const sw_saver_options *options);

/* Collective. Lets a save in flight end, but only sw_saver_wait() tells how it went. */
SW_API void sw_saver_destroy(sw_saver *saver);

/* Collective. Finds out before training what would spoil every save: that rank 0 cannot write in the folder,
 * or that it has no room for one checkpoint. */
SW_API sw_status sw_saver_check(sw_saver *saver, const sw_trainer *trainer);

/* Collective. Starts a checkpoint of the trainer as the steps submitted so far leave it, with rank 0's
 * `caller_data`, which is copied. It waits for the save before and for the steps in flight, but not for
 * the disk: a task that would change a tensor waits until that is written. Only a rank that sends its part to
 * rank 0 copies tensors, as far as its budget has room, so that its tasks need not wait for the link.
 *
 * If the save before has failed, it returns that failure and starts none; the steps' results have
 * `should_save` until then. After a failure the earlier checkpoints are whole and training may go on. */
SW_API sw_status sw_saver_save(sw_saver *saver, sw_trainer *trainer, const void *caller_data,
                               size_t caller_bytes);

/* Collective. Returns once the latest save is on disk under its final name, or with its failure. */
SW_API sw_status sw_saver_wait(sw_saver *saver);

typedef struct sw_saver_info {
    size_t size;
    int64_t newest_step; /* of the newest whole checkpoint, or -1 */
    double interval_s;   /* from the start of the latest save until `should_save`, or 0 for never */

    /* These are 0 until sw_saver_check() has found that the folder can be written. */
    int64_t checkpoint_bytes;
    int64_t n_found; /* checkpoints that were in the folder then, and count among `keep` */
} sw_saver_info;

/* Says how things stand, without waiting for a save in flight. Only rank 0 has an interval. */
SW_API sw_status sw_saver_describe(sw_saver *saver, sw_saver_info *info);

/* ---- Going back after divergence ---- */

/* Says that the weights were still sound after `step`. The newest checkpoint up to that step then stays,
 * however many follow it; if there is none, the oldest does. Rank 0's call counts. A saver that is never told
 * keeps the newest checkpoint from before a series of skipped steps. */
SW_API void sw_saver_set_sound_step(sw_saver *saver, int64_t step);

/* Collective. Opens the newest whole checkpoint up to `step`, for the caller to destroy. It gives NULL if the
 * folder has none so early. */
SW_API sw_status sw_saver_find(sw_saver *saver, int64_t step, sw_checkpoint **checkpoint);

/* Collective. Waits for a save in flight, and removes the checkpoints of all steps after `step`. */
SW_API sw_status sw_saver_remove_after(sw_saver *saver, int64_t step);

SW_END_DECLS

#endif
