/* The context, as the rest of the library sees it. */
#ifndef SW_CONTEXT_CONTEXT_H
#define SW_CONTEXT_CONTEXT_H

#include <shardweave/topology.h>

#include "base/turn.h"
#include "mesh/mesh.h"
#include "sched/runtime.h"
#include "settings/settings.h"

/* The library's collective calls. Each starts with a roll call, in which the ranks say which one they are in,
 * so that a program whose ranks make different calls gets an error and not a hang. */
typedef enum sw_call_kind {
    SW_IN_AGREE,
    SW_IN_BROADCAST,
    SW_IN_CREATE,
    SW_IN_STEP,
    SW_IN_BACKWARD,
    SW_IN_UPDATE,
    SW_IN_EVALUATE,
    SW_IN_FILL,
    SW_IN_READ,
    SW_IN_TENSOR,
    SW_IN_OPEN_SAVER,
    SW_IN_CHECK_SAVER,
    SW_IN_SAVE,
    SW_IN_AWAIT_SAVE,
    SW_IN_FIND_CHECKPOINT,
    SW_IN_REMOVE_CHECKPOINTS,
    SW_IN_RESUME,
    SW_IN_SUMMARY,
    SW_IN_TRACE,
    SW_IN_DESTROY,
} sw_call_kind;

struct sw_context {
    sw_settings *settings;
    const sw_config *config;
    sw_transport *transport;
    int rank, n_ranks;
    sw_locality *localities;  /* of every rank */
    sw_rank_info *rank_infos; /* likewise */
    sw_rank_order *order;
    sw_link_info link;    /* once it has been measured */
    int64_t budget_bytes; /* of resident memory */
    hwloc_topology_t topology;
    hwloc_bitmap_t cpus;  /* of its own cores */
    int n_cores;          /* its share of those, which is fewer under a quota or with outsiders */
    int n_stranded_cores; /* as in sw_rank_info */
    int n_outsiders;      /* processes of the launcher's on this host that are no ranks of the context */
    sw_watchdog *watchdog;
    sw_attachment attachment;
    sw_runtime runtime;
    uint64_t n_trainers_made;
    size_t n_holders; /* trainers; each calls sw_context_destroy(), as the program does */

    /* The pace of training, from which a saver tells what a save has cost. */
    _Atomic int64_t n_ended_steps;
    _Atomic double shortest_step_s; /* since the latest save began, or 0 */

    sw_call_kind call;               /* the latest */
    struct sw_roll_call *roll_calls; /* of steps; not yet known to have matched; oldest first */
    bool was_unanimous;              /* the latest of those that has matched */
    sw_error broken;                 /* why no collective call can succeed any more */
};

/* Collective. Fails on all ranks unless all are in the same call with the same `detail`, which stands for the
 * arguments that must match, and all bring SW_OK. */
sw_status sw_context_meet(sw_context *context, sw_call_kind call, uint64_t detail, sw_status status);

/* The same without blocking, for steps. A mismatch comes out of a later sw_context_check(). */
sw_status sw_context_announce(sw_context *context, sw_call_kind call, uint64_t detail, bool vote);

/* Waits until all ranks have answered the latest announcement, and says whether all of them voted true. */
sw_status sw_context_await_votes(sw_context *context, bool *unanimous);

/* Whether the job is still whole, as far as is known. If not, the steps in flight drain at once. */
sw_status sw_context_check(sw_context *context);

/* The same, for a thread that waits for this rank's tasks, each time that it looks. */
sw_status sw_context_check_waiting(sw_context *context);

/* Records a failure that the ranks cannot agree on or recover from, and has the watchdog tell the others.
 * Returns the job's first such failure, or SW_OK if `status` is. */
sw_status sw_context_break(sw_context *context, sw_status status);

/* Collective. */
sw_status sw_context_start_watchdog(sw_context *context);
void sw_context_drop_roll_calls(sw_context *context);

/* For MPI_Finalize to call, with the context. That then makes no MPI call, and its collective calls fail. */
void sw_context_part_from_mpi(void *argument);

/* ---- grant.c ---- */

/* Collective. Sets `cpus`, `n_cores` and `n_stranded_cores`, once the localities and the outsiders are known.
 */
sw_status sw_context_take_cores(sw_context *context);

/* This rank's budget where the settings give none. It divides each limit with the ranks that are under it. */
int64_t sw_context_default_budget_bytes(const sw_context *context);

/* The same for a described job, whose processes are all under this one's limits. Its host has `n_processes`,
 * of which `ranks_on_host` are ranks of its context. */
int64_t sw_default_budget_bytes(int n_processes, int ranks_on_host);

/* ---- rank_info.c ---- */

/* Collective. Sets `rank_infos` and `order`, once the runtime has started. */
sw_status sw_context_gather_rank_infos(sw_context *context);

/* Calls `work` with this thread bound to the rank's cores, so the memory that it first touches is local to
 * them. */
sw_status sw_context_on_own_cores(const sw_context *context, sw_status (*work)(void *user), void *user);

/* Which of this host's n accelerators the rank takes; an id may be empty. `rivals` says, by rank, who else
 * takes one of that kind; NULL is all. Needs only the localities and the topology. */
sw_status sw_context_choose_accelerator(const sw_context *context, const char *const *pci_ids, int n,
                                        const bool *rivals, int *chosen);

/* ---- device.c ---- */

/* Fails, as a context would, if the kind is an accelerator's and this host has none. */
sw_status sw_count_accelerators(sw_device_kind kind, int n_cores, int *n);

/* Collective. Finds this rank's device, before the runtime starts. */
sw_status sw_context_claim_device(sw_context *context);

/* Collective, once it has. */
sw_status sw_context_join_fabric(sw_context *context);

/* ---- context.c ---- */

/* Gives sw_memory_check() the context's budget and the part of it that is for MPI's shared memory, or zeros
 * once there is no context. */
void sw_memory_set_budget(int64_t bytes, int64_t shared_bytes);

/* As sw_memory_room(), but it counts loans as taken and does not wait for them. */
int64_t sw_memory_room_at_once(void);

/* Collective, after sw_context_measure_links(). Tells whether a host receives no faster than it sends. Two
 * hosts cannot show that, and are taken to be like most. */
sw_status sw_context_find_link_symmetry(sw_context *context, bool *is_symmetric);

#endif
