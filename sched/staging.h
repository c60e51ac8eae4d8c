/* The staging area: the pinned host memory through which messages pass between an accelerator and MPI. Each
 * collective holds a part of it while it is in flight, so the host needs no copy of the slots that travel. */
#ifndef SW_SCHED_STAGING_H
#define SW_SCHED_STAGING_H

#include "sched/run.h"

/* Returns a place for a run's staged bytes that none of the runs in flight holds, or NULL if there is none.
 * The area has room for any one run, so it is enough to wait for those. */
char *sw_staging_find(const sw_run *run, const sw_run *in_flight);

#endif
