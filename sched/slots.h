/* Slots: all of a plan's tensor memory, one StarPU handle each, allocated before the first step.
 *
 * Every slot has a place in one mapping on the host. Those that an accelerator uses have a place there too,
 * and StarPU moves them between the two as tasks need. Where no task needs the host's place, it becomes
 * resident only if the slot is lent. */
#ifndef SW_SCHED_SLOTS_H
#define SW_SCHED_SLOTS_H

#include "base/error.h"
#include "base/numbers.h"
#include "sched/attachment.h"
#include "sched/task.h"

#include <starpu.h>
#include <stdatomic.h>

typedef struct sw_slot {
    starpu_data_handle_t handle;
    int64_t bytes;
    int64_t used_bytes; /* by what it now holds; the rest is never moved */
    char *host;
    char *address;             /* for the accelerator's tasks */
    const sw_segment *segment; /* NULL if the slot never leaves the host */
    atomic_int last_worker;    /* in whose cache it may still be; -1 for none */
} sw_slot;

typedef struct sw_slots {
    sw_slot *at;
    size_t n;
    void *mapping;
    size_t mapping_bytes;
    const sw_driver *pinned_by;
    void *pinned;
} sw_slots;

/* The slots start as zeros. Sizes are multiples of 64. `stream` is the accelerator's worker, if there is one,
 * and must outlive them. */
sw_status sw_slots_create(sw_slots *slots, const int64_t *bytes, const sw_memory_nodes *nodes, size_t n,
                          const sw_attachment *attachment, sw_worker *stream);

/* With `keep_mapping`, the memory outlives the slots, for the sake of abandoned transfers. */
void sw_slots_destroy(sw_slots *slots, bool keep_mapping);

/* Lends a slot to the calling thread in host memory, once the tasks submitted so far are done with it. */
void *sw_slot_acquire(sw_slot *slot, sw_mode mode);
void sw_slot_release(sw_slot *slot);

static inline enum starpu_data_access_mode sw_starpu_mode(sw_mode mode)
{
    return mode == SW_READS ? STARPU_R : mode == SW_WRITES ? STARPU_W : STARPU_RW;
}

#endif
