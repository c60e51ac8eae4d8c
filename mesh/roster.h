/* The roster: a job's ranks in the order of the machines, so that neighbours in it have the closest links,
 * however the launcher numbered them. A rank's number in that order is its place. Plain data. */
#ifndef SW_MESH_ROSTER_H
#define SW_MESH_ROSTER_H

#include "mesh/cores.h"

#include <stdatomic.h>

typedef struct sw_roster {
    int n_ranks, n_hosts;
    int *ranks;  /* by place */
    int *places; /* by rank */
    int *hosts;  /* by rank; hosts are numbered in the roster's order */
    atomic_size_t n_holders;
} sw_roster;

/* `first_cores` has, by rank, the hwloc index of the first of its cores. Cores are numbered along the tree of
 * sockets, NUMA nodes and caches, so that orders a host's ranks. */
sw_status sw_roster_create(const sw_seat *seats, const int *first_cores, int n_ranks, sw_roster **roster);

/* Of a cluster whose hosts take equal runs of the ranks. */
sw_status sw_roster_imagine(int n_ranks, int n_hosts, sw_roster **roster);

/* It goes with the last of its holders. Both take NULL. */
sw_roster *sw_roster_hold(sw_roster *roster);
void sw_roster_destroy(sw_roster *roster);

/* The places of a host's ranks. */
sw_range sw_roster_host(const sw_roster *roster, int host);

#endif
