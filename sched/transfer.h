/* Carrying one collective's messages, for the progress thread. Those in the host's memory go to MPI as they
 * are. Those on an accelerator go over the fabric where both ends are on it; the rest are staged, which
 * copies the bytes that travel, and no others, through the run's part of the staging area. No call here waits
 * for a copy or for a message. */
#ifndef SW_SCHED_TRANSFER_H
#define SW_SCHED_TRANSFER_H

#include "mesh/transport.h"
#include "sched/run.h"

/* StarPU's number for the memory in which the run's slots must be pinned. */
int sw_transfer_node(const sw_run *run);

/* After a failure of either, abandon the run. */
sw_status sw_transfer_start(sw_transport *transport, sw_run *run);
sw_status sw_transfer_test(sw_transport *transport, sw_run *run);
void sw_transfer_abandon(sw_run *run);

static inline bool sw_transfer_is_over(const sw_run *run)
{
    return !run->pending && !run->transfer;
}

/* Tells whether the run has messages that MPI will get only once they have left the accelerator. */
bool sw_transfer_is_fetching(const sw_run *run);

/* A rank that an unfinished run waits for. */
int sw_transfer_peer(const sw_run *run);

#endif
