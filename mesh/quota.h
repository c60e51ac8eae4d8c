/* How the ranks of a host divide its CPU quotas. Like the choice of cores, it is a pure function of a
 * description. */
#ifndef SW_MESH_QUOTA_H
#define SW_MESH_QUOTA_H

#include "mesh/cores.h"

/* The tightest of a locality's quotas, in cores; 0 if it has none. */
double sw_quota_tightest(const sw_locality *locality);

/* How many of `n_cores` cores that quota keeps busy. A fraction counts as a core, so no time goes unused. */
int sw_quota_limit(const sw_locality *locality, int n_cores);

/* `n_own` has each rank's number of cores. Sets `n_busy` to how many of its own this rank may keep busy,
 * which is at least one, and `n_spare` to how many more its quotas have time for. The ranks under a quota get
 * equal parts of it, and what one has no cores for goes to the others. */
sw_status sw_quota_share(const sw_locality *localities, const int *n_own, int n_ranks, int rank, int *n_busy,
                         int *n_spare);

#endif
