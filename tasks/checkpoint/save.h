/* One save. The ranks prepare it between two steps, and a thread on each carries it out while they train:
 *
 *   every rank   writes its part into the draft, and syncs it
 *   all          find out whether one has failed
 *   rank 0       collects the checksums, adds the manifest, renames the draft, and removes old checkpoints
 *   all          learn how that went */
#ifndef SW_TASKS_CHECKPOINT_SAVE_H
#define SW_TASKS_CHECKPOINT_SAVE_H

#include "tasks/checkpoint/snapshot.h"

/* What is the same for all the saves into one folder. */
typedef struct sw_save_rules {
    sw_context *context;
    sw_transport *transport; /* the thread's own */
    sw_path shelf;
    uint64_t job; /* as sw_shelf_draft_path() takes it */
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
    } * sizes; /* by rank */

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

void sw_save_free(sw_save *save);

#endif
