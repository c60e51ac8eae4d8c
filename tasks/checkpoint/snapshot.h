/* A snapshot: one rank's part of a checkpoint while it is still in the trainer's slots. Nothing is copied.
 * Asynchronous reads keep each slot as it is until its bytes are in the file or a spool, and the file has
 * them in the order in which the next step wants to write them: the counters, the weights, and last the
 * optimizer's state. */
#ifndef SW_TASKS_CHECKPOINT_SNAPSHOT_H
#define SW_TASKS_CHECKPOINT_SNAPSHOT_H

#include "sched/async_read.h"
#include "tasks/checkpoint/record.h"

/* A slot, held from its first stretch to its last. */
typedef struct sw_hold {
    sw_slot *slot;
    const sw_attachment *away;
    size_t last_stretch;
    sw_async_read async_read;
    bool has_begun;
} sw_hold;

/* Floats that lie together both in a slot and in the file. */
typedef struct sw_stretch {
    size_t hold;
    int64_t first, count;
} sw_stretch;

/* A zeroed one is empty. */
typedef struct sw_snapshot {
    int64_t bytes, n_elements; /* of the file */
    uint32_t *checksums;       /* of its blocks, once it is written */

    sw_bytes header;
    SW_LIST(sw_stretch) stretches; /* in the file's order */
    SW_LIST(sw_hold) holds;
    size_t n_submitted;
    float *bounce_buffer; /* if any slot is away */
} sw_snapshot;

/* Lays the part out. Of what several ranks have, only one writes. Free it even after a failure. */
sw_status sw_snapshot_plan(sw_snapshot *snapshot, const sw_trainer *trainer, bool omit_frozen);
void sw_snapshot_free(sw_snapshot *snapshot);

/* For the thread that submits tasks. sw_snapshot_write() must follow, even after a failure. */
sw_status sw_snapshot_submit(sw_snapshot *snapshot);

/* Takes the next bytes of a part. Its owner sets the snapshot's checksums. */
typedef sw_status sw_sink_fn(void *user, const void *data, int64_t bytes);

/* For any other; it needs the trainer no more. Passes the whole file to `sink`. Whatever fails, it lets go of
 * every slot, and with a `status` other than SW_OK that is all it does. */
sw_status sw_snapshot_write(sw_snapshot *snapshot, sw_sink_fn *sink, void *user, sw_status status);

#endif
