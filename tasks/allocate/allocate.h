/* The Allocate pass decides buffer reuse. Buffers whose lives do not overlap share a slot, which is one
 * StarPU handle. Each task declares the slots that its calls and messages touch, and StarPU derives the
 * dependencies from that. So reuse paces a step: a prefetch starts when the last user of its slot has ended.
 */
#ifndef SW_TASKS_ALLOCATE_ALLOCATE_H
#define SW_TASKS_ALLOCATE_ALLOCATE_H

#include "tasks/group/group.h"

typedef SW_LIST(sw_access) sw_access_list;
typedef SW_LIST(int64_t) sw_size_list;

typedef struct sw_allocation {
    sw_size_list slot_bytes;
    sw_memory_nodes *slot_nodes; /* These say in which memories each slot has a place. */
    sw_access_list accesses;
    int64_t pool_bytes[SW_N_POOLS];
    int64_t host_bytes, accelerator_bytes; /* So much of the slots may become resident in each memory. */
    int64_t staging_bytes;                 /* The host's bytes include these: see sched/staging.h. */
} sw_allocation;

/* It also fills in the fields of the buffers, views, messages and tasks that say so. The caller owns the
 * lists of the result, even after a failure. */
sw_status sw_allocate(const sw_job *job, int rank, sw_grouped *grouped, sw_allocation *allocation);

/* `repeats` says whether a step may have more than one micro-batch. */
sw_status sw_allocation_check(const sw_grouped *grouped, const sw_allocation *allocation, bool repeats);

/* It fails only if memory runs out. */
sw_status sw_allocation_print(const sw_printer *printer, const sw_grouped *grouped,
                              const sw_allocation *allocation);

#endif
