/* One save. The ranks prepare it between two steps, and a thread on each carries it out while they train:
 *
 *   rank 0       makes the draft, and finds out which ranks can write there
 *   those        write their parts into it, and sync them
 *   the others   copy theirs into a spool, and upload them to rank 0, which writes and syncs them
 *   all          find out whether one has failed
 *   rank 0       collects the checksums, adds the manifest, renames the draft, and removes old checkpoints
 *   all          learn how that went */
#ifndef SW_TASKS_CHECKPOINT_SAVE_H
#define SW_TASKS_CHECKPOINT_SAVE_H

#include "tasks/checkpoint/chunk.h"
#include "tasks/checkpoint/snapshot.h"
#include "tasks/checkpoint/spool.h"

/* What is the same for all the saves into one folder. */
typedef struct sw_save_rules {
    sw_context *context;
    sw_transport *transport; /* the thread's own */
    sw_path checkpoints;
    uint64_t job; /* as sw_checkpoints_draft_path() takes it */
    sw_retention retention;
    json_t *facts;
    bool omit_frozen;
} sw_save_rules;

/* A zeroed one is empty. */
typedef struct sw_save {
    int64_t step;
    sw_snapshot snapshot;
    sw_error refusal; /* of the snapshot's tasks */
    struct sw_part_size {
        int64_t bytes, n_elements;
    } * sizes;        /* by rank */
    bool *uploads;    /* likewise, once the draft exists: whether the rank's part travels to rank 0 */
    sw_chunk *chunks; /* while parts do, at both ends */
    sw_spool spool;   /* of a rank that uploads, or may yet have to */

    /* Rank 0's */
    json_t *fields;
    char *caller_data;
    int64_t caller_bytes;
} sw_save;

/* Collective. Sets the snapshot and the sizes. Free the save even after a failure. */
sw_status sw_save_measure(sw_save *save, const sw_save_rules *rules, const sw_trainer *trainer);

/* Collective. Also submits the snapshot's tasks, so after a success sw_save_carry_out() must follow. */
sw_status sw_save_prepare(sw_save *save, const sw_save_rules *rules, sw_trainer *trainer,
                          const void *caller_data, size_t caller_bytes);

/* Collective over the rules' transport, and the same on every rank unless the job has failed. */
sw_status sw_save_carry_out(sw_save *save, const sw_save_rules *rules);

/* Whether any rank's part travels to rank 0. It is false until the draft exists. */
bool sw_save_has_uploads(const sw_save *save, const sw_save_rules *rules);

/* The ranks cannot agree on a failure of the thread's transport, so this makes it the job's. Returns
 * `status`.
 */
sw_status sw_save_tell_job(const sw_save_rules *rules, sw_status status);

void sw_save_free(sw_save *save);

#endif
