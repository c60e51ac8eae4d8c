/* Slots: all of a plan's tensor memory, one StarPU handle each, allocated before the first step.
 *
 * A slot has a place in each memory in which tasks use it: in one mapping on the host, on the accelerator, or
 * in both. StarPU moves it between the two as tasks need.
 *
 * StarPU orders a slot's launches and copies only as far as their queues. The slot keeps the mark behind the
 * latest of each kind, and whoever uses it next waits for those that conflict with that use. */
#ifndef SW_SCHED_SLOTS_H
#define SW_SCHED_SLOTS_H

#include "base/error.h"
#include "base/numbers.h"
#include "sched/queues.h"

#include <starpu.h>
#include <stdatomic.h>

typedef struct sw_slot {
    starpu_data_handle_t handle;
    int64_t bytes;
    int64_t used_bytes;        /* by what it now holds; the rest is never moved */
    char *host;                /* NULL if the slot never leaves the accelerator */
    char *address;             /* for the accelerator's tasks */
    const sw_segment *segment; /* NULL if the slot never leaves the host */

    atomic_int writer; /* the CPU worker in whose cache it may still be; -1 for none */
    _Atomic double written_s;

    sw_queues *queues;                    /* NULL without an accelerator */
    _Atomic sw_mark written, used;        /* in the work queue */
    _Atomic sw_mark uploaded, downloaded; /* in theirs */
} sw_slot;

typedef struct sw_slots {
    sw_slot *at;
    size_t n;
    void *mapping;
    size_t mapping_bytes;
    const sw_driver *pinned_by;
    void *pinned;
    char *staging; /* see sched/staging.h */
    int64_t staging_bytes;
} sw_slots;

/* The slots start as zeros. Sizes are multiples of 64. `stream` is the accelerator's worker, if there is one,
 * and must outlive them. */
sw_status sw_slots_create(sw_slots *slots, const int64_t *bytes, const sw_memory_nodes *nodes, size_t n,
                          int64_t staging_bytes, const sw_attachment *attachment, sw_worker *stream);

/* With `keep_mapping`, the memory outlives the slots, for the sake of abandoned transfers. */
void sw_slots_destroy(sw_slots *slots, bool keep_mapping);

/* Raises `marks` to those that must be passed before the slot is used in that memory and in that way. */
void sw_slot_add_needs(const sw_slot *slot, bool on_accelerator, sw_mode mode, sw_marks *marks);

/* Waits for those marks, once the slot is pinned there. It fails if the device has. */
sw_status sw_slot_await(const sw_slot *slot, bool on_accelerator, sw_mode mode);

/* Lends a slot that has a place on the host to the calling thread, once the tasks submitted so far are done
 * with it. If the device has failed, the job has, and the slot's values mean nothing. */
void *sw_slot_acquire(sw_slot *slot, sw_mode mode);
void sw_slot_release(sw_slot *slot);

static inline enum starpu_data_access_mode sw_starpu_mode(sw_mode mode)
{
    return mode == SW_READS ? STARPU_R : mode == SW_WRITES ? STARPU_W : STARPU_RW;
}

#endif
