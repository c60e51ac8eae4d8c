/* Which cores a rank takes. The choice is a pure function of a machine's description and of what each of its
 * ranks is allowed, so it is tested on machines that we don't have. */
#ifndef SW_MESH_CORES_H
#define SW_MESH_CORES_H

#include "base/error.h"
#include "base/numbers.h"
#include "base/openmp.h"
#include "mesh/cgroup.h"

#include <hwloc.h>

enum { SW_HOST_NAME_BYTES = 64 };

/* What a rank tells the others about where it runs. */
typedef struct sw_locality {
    char host[SW_HOST_NAME_BYTES];
    unsigned long allowed[SW_MAX_CPUS / (8 * sizeof(unsigned long))]; /* hardware threads, as an hwloc mask */
    sw_group_limit quotas[SW_MOST_LIMITS], memory_limits[SW_MOST_LIMITS];
} sw_locality;

/* This machine, without its I/O devices. */
sw_status sw_topology_load(hwloc_topology_t *topology);

/* The calling thread's locality: inside whatever binding a launcher or a cgroup has set. OpenMP's binding of
 * the thread does not count. */
sw_status sw_locality_find(hwloc_topology_t topology, sw_locality *locality);

bool sw_share_host(const sw_locality *localities, int rank, int other);
int sw_ranks_on_host(const sw_locality *localities, int n_ranks, int rank);

/* Sets `cpus` to the hardware threads of this rank's cores and returns how many cores those are. Ranks of a
 * host that are allowed the same cores divide them in runs, in rank order, and leave out those of ranks that
 * are bound more tightly while they can. Each run lies in one NUMA node, unless there are fewer ranks than
 * nodes or equal nodes would get unequal numbers of them. If the ranks outnumber the cores, they all keep all
 * of them and each counts one. */
int sw_cores_choose(hwloc_topology_t topology, const sw_locality *localities, int n_ranks, int rank,
                    hwloc_bitmap_t cpus);

int sw_cores_in(hwloc_topology_t topology, hwloc_const_bitmap_t cpus);

/* The NUMA nodes that those cores are on. Nodes that have the same cores, or none, count as one. */
int sw_cores_count_nodes(hwloc_topology_t topology, hwloc_const_bitmap_t cpus);

/* How many ranks suit `cpus`, of which a quota keeps `n_busy` cores busy: one for each NUMA node, and more if
 * a rank would otherwise need over `most_workers` workers. */
int sw_cores_count_ranks(hwloc_topology_t topology, hwloc_const_bitmap_t cpus, int n_busy, int most_workers);

/* The index of the first of them, among all of the machine's. */
int sw_cores_first(hwloc_topology_t topology, hwloc_const_bitmap_t cpus);

/* How many of the cores in `offered` no rank of this rank's host is allowed. */
int sw_cores_out_of_reach(hwloc_topology_t topology, hwloc_const_bitmap_t offered,
                          const sw_locality *localities, int n_ranks, int rank);

/* The same, where all that is known of the offer is its number of hardware threads. */
int sw_cores_short_of(hwloc_topology_t topology, int n_threads, const sw_locality *localities, int n_ranks,
                      int rank);

/* Sets `offered` to the cores that the launcher had to give out on this host: those of its process, and
 * `own`. */
void sw_cores_of_launcher(hwloc_topology_t topology, hwloc_const_bitmap_t own, hwloc_bitmap_t offered);

/* The cores that the calling thread may use, or as many as its quota keeps busy. */
sw_status sw_cores_count(int *n_cores);

/* Sets `core` to the hardware threads of the index-th core in `cpus`. */
void sw_cores_pick(hwloc_topology_t topology, hwloc_const_bitmap_t cpus, int index, hwloc_bitmap_t core);

#endif
