/* The rank order: a job's ranks in the order of the machines, so that neighbours in it have the closest
 * links, however the launcher numbered them. A rank's number in that order is its place. Plain data. */
#ifndef SW_MESH_RANK_ORDER_H
#define SW_MESH_RANK_ORDER_H

#include "mesh/cores.h"

#include <stdatomic.h>

typedef struct sw_rank_order {
    int n_ranks, n_hosts;
    int *ranks;  /* by place */
    int *places; /* by rank */
    int *hosts;  /* by rank; hosts are numbered in the rank order's order */
    atomic_size_t n_holders;
} sw_rank_order;

/* `first_cores` has, by rank, the hwloc index of the first of its cores. Cores are numbered along the tree of
 * sockets, NUMA nodes and caches, so that orders a host's ranks. */
sw_status sw_rank_order_create(const sw_locality *localities, const int *first_cores, int n_ranks,
                               sw_rank_order **order);

/* Makes the order of a described cluster. `hosts` has each rank's host, and a host's ranks stand together. */
sw_status sw_rank_order_of_hosts(const int *hosts, int n_ranks, sw_rank_order **order);

/* It goes with the last of its holders. Both take NULL. */
sw_rank_order *sw_rank_order_hold(sw_rank_order *order);
void sw_rank_order_destroy(sw_rank_order *order);

/* The places of a host's ranks. */
sw_range sw_rank_order_host(const sw_rank_order *order, int host);

#endif
