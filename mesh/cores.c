#include "mesh/cores.h"

#include "base/environment.h"
#include "mesh/quota.h"

#include <errno.h>
#include <unistd.h>

enum { MOST_NODES = 1024 }; /* as in Linux */

sw_status sw_topology_load(hwloc_topology_t *topology)
{
    if (hwloc_topology_init(topology) != 0)
        return sw_fail_memory("the machine's topology");
    if (hwloc_topology_load(*topology) == 0)
        return SW_OK;
    sw_status status = sw_fail(SW_ERR_RUNTIME, "hwloc cannot read this machine: %s", strerror(errno));
    hwloc_topology_destroy(*topology);
    *topology = NULL;
    return status;
}

sw_status sw_locality_find(hwloc_topology_t topology, sw_locality *locality)
{
    memset(locality, 0, sizeof *locality);
    gethostname(locality->host, sizeof locality->host - 1);
    hwloc_bitmap_t allowed = hwloc_bitmap_alloc(), before = hwloc_bitmap_alloc();
    if (!allowed || !before) {
        hwloc_bitmap_free(allowed);
        hwloc_bitmap_free(before);
        return sw_fail_memory("a set of cores");
    }
    hwloc_bitmap_fill(allowed);
    if (hwloc_get_cpubind(topology, before, HWLOC_CPUBIND_THREAD) == 0) {
        sw_openmp_unbind();
        hwloc_get_cpubind(topology, allowed, HWLOC_CPUBIND_THREAD);
        if (!hwloc_bitmap_isequal(allowed, before))
            hwloc_set_cpubind(topology, before, HWLOC_CPUBIND_THREAD);
    }
    hwloc_bitmap_and(allowed, allowed, hwloc_topology_get_allowed_cpuset(topology));
    for (unsigned i = 0; i < SW_COUNT(locality->allowed); i++)
        locality->allowed[i] = hwloc_bitmap_to_ith_ulong(allowed, i);
    hwloc_bitmap_free(allowed);
    hwloc_bitmap_free(before);
    sw_cgroup_quotas(SW_OWN_CGROUPS, SW_CGROUP_ROOT, locality->quotas);
    sw_cgroup_memory_limits(SW_OWN_CGROUPS, SW_CGROUP_ROOT, locality->memory_limits);
    return SW_OK;
}

bool sw_share_host(const sw_locality *localities, int rank, int other)
{
    return strcmp(localities[rank].host, localities[other].host) == 0;
}

int sw_ranks_on_host(const sw_locality *localities, int n_ranks, int rank)
{
    int count = 0;
    for (int other = 0; other < n_ranks; other++)
        count += sw_share_host(localities, rank, other);
    return count;
}

/* The core after `previous` that has a hardware thread in `cpus`. Where cores are not reported, threads
 * serve. */
static hwloc_obj_t next_core(hwloc_topology_t topology, hwloc_const_bitmap_t cpus, hwloc_obj_t previous)
{
    int depth = hwloc_get_type_or_below_depth(topology, HWLOC_OBJ_CORE);
    return hwloc_get_next_obj_covering_cpuset_by_depth(topology, cpus, depth, previous);
}

int sw_cores_in(hwloc_topology_t topology, hwloc_const_bitmap_t cpus)
{
    int n_cores = 0;
    for (hwloc_obj_t core = NULL; (core = next_core(topology, cpus, core));)
        n_cores++;
    return n_cores;
}

int sw_cores_first(hwloc_topology_t topology, hwloc_const_bitmap_t cpus)
{
    hwloc_obj_t core = next_core(topology, cpus, NULL);
    return core ? (int)core->logical_index : 0;
}

/* The object that a core's nearest memory is attached to. */
static hwloc_obj_t node_of(hwloc_obj_t core)
{
    while (core->parent && core->memory_arity == 0)
        core = core->parent;
    return core;
}

/* How many of some cores each NUMA node has, in their order, without the nodes that have none. */
typedef struct nodes {
    int count;
    int n_cores[MOST_NODES];
} nodes;

static void find_nodes(hwloc_topology_t topology, hwloc_const_bitmap_t cpus, nodes *found)
{
    *found = (nodes){0};
    for (hwloc_obj_t core = NULL, node = NULL; (core = next_core(topology, cpus, core));) {
        if (found->count == 0 || (node_of(core) != node && found->count < MOST_NODES))
            found->count++;
        node = node_of(core);
        found->n_cores[found->count - 1]++;
    }
}

int sw_cores_count_nodes(hwloc_topology_t topology, hwloc_const_bitmap_t cpus)
{
    nodes found;
    find_nodes(topology, cpus, &found);
    return found.count;
}

int sw_cores_count_ranks(hwloc_topology_t topology, hwloc_const_bitmap_t cpus, int n_busy, int most_workers)
{
    nodes found;
    find_nodes(topology, cpus, &found);
    int64_t n_cores = sw_cores_in(topology, cpus), n_ranks = 0;
    for (int node = 0; node < found.count; node++)
        n_ranks += sw_ceil_div((int64_t)found.n_cores[node] * n_busy, n_cores * most_workers);
    return (int)sw_max(1, sw_min(n_ranks, n_busy));
}

/* Gives every node a rank, and each further rank to the node that has the most cores for each of its own.
 * Fails if that takes too many ranks, or if the last one could as well have gone to another node. */
static bool assign_to_nodes(const nodes *to, int n_ranks, int *n_assigned)
{
    for (int node = 0; node < to->count; node++)
        n_assigned[node] = 1;
    bool is_tied = false;
    for (int rank = to->count; rank < n_ranks; rank++) {
        int best = 0;
        is_tied = false;
        for (int node = 1; node < to->count; node++) {
            int lead = to->n_cores[node] * n_assigned[best] - to->n_cores[best] * n_assigned[node];
            is_tied = lead == 0 || (is_tied && lead < 0);
            best = lead > 0 ? node : best;
        }
        n_assigned[best]++;
    }
    return to->count <= n_ranks && !is_tied;
}

/* The run of the cores in `cpus` that goes to the rank at `place` among those that divide them. */
static sw_range choose_run(hwloc_topology_t topology, hwloc_const_bitmap_t cpus, int n_ranks, int place)
{
    nodes found;
    int n_assigned[MOST_NODES] = {0};
    find_nodes(topology, cpus, &found);
    if (!assign_to_nodes(&found, n_ranks, n_assigned))
        return sw_part(sw_cores_in(topology, cpus), n_ranks, place);
    int node = 0, n_before = 0;
    for (; node + 1 < found.count && place >= n_assigned[node]; node++) {
        place -= n_assigned[node];
        n_before += found.n_cores[node];
    }
    sw_range run = sw_part(found.n_cores[node], sw_max(n_assigned[node], 1), place);
    return (sw_range){n_before + run.begin, n_before + run.end};
}

static int count_threads(const sw_locality *locality)
{
    int count = 0;
    for (unsigned i = 0; i < SW_COUNT(locality->allowed); i++)
        count += __builtin_popcountl(locality->allowed[i]);
    return count;
}

static void leave_out(sw_locality *locality, const sw_locality *other)
{
    for (unsigned i = 0; i < SW_COUNT(locality->allowed); i++)
        locality->allowed[i] &= ~other->allowed[i];
}

static int cores_of_locality(hwloc_topology_t topology, const sw_locality *locality, hwloc_bitmap_t cpus)
{
    hwloc_bitmap_zero(cpus);
    for (unsigned i = 0; i < SW_COUNT(locality->allowed); i++)
        hwloc_bitmap_set_ith_ulong(cpus, i, locality->allowed[i]);
    return sw_cores_in(topology, cpus);
}

/* The hardware threads of every core that some rank of this rank's host is allowed, or NULL without memory.
 */
static hwloc_bitmap_t reach_of_host(hwloc_topology_t topology, const sw_locality *localities, int n_ranks,
                                    int rank)
{
    hwloc_bitmap_t cpus = hwloc_bitmap_alloc();
    if (!cpus)
        return NULL;
    sw_locality reached = {0};
    for (int other = 0; other < n_ranks; other++)
        if (sw_share_host(localities, rank, other))
            for (unsigned i = 0; i < SW_COUNT(reached.allowed); i++)
                reached.allowed[i] |= localities[other].allowed[i];
    cores_of_locality(topology, &reached, cpus);
    for (hwloc_obj_t core = NULL; (core = next_core(topology, cpus, core));)
        hwloc_bitmap_or(cpus, cpus, core->complete_cpuset);
    return cpus;
}

int sw_cores_out_of_reach(hwloc_topology_t topology, hwloc_const_bitmap_t offered,
                          const sw_locality *localities, int n_ranks, int rank)
{
    hwloc_bitmap_t cpus = reach_of_host(topology, localities, n_ranks, rank);
    int count = cpus && hwloc_bitmap_andnot(cpus, offered, cpus) == 0 ? sw_cores_in(topology, cpus) : 0;
    hwloc_bitmap_free(cpus);
    return count;
}

int sw_cores_short_of(hwloc_topology_t topology, int n_threads, const sw_locality *localities, int n_ranks,
                      int rank)
{
    hwloc_bitmap_t cpus = reach_of_host(topology, localities, n_ranks, rank);
    hwloc_obj_t core = cpus ? next_core(topology, cpus, NULL) : NULL;
    int64_t n_offered = sw_min(n_threads, hwloc_bitmap_weight(hwloc_topology_get_complete_cpuset(topology)));
    int64_t count =
        core ? (n_offered - hwloc_bitmap_weight(cpus)) / hwloc_bitmap_weight(core->complete_cpuset) : 0;
    hwloc_bitmap_free(cpus);
    return (int)sw_max(count, 0);
}

/* Of two that are allowed as many threads, but not the same, the lower mask goes first. */
static bool is_bound_more_tightly(const sw_locality *locality, const sw_locality *other)
{
    int fewer = count_threads(other) - count_threads(locality);
    return fewer ? fewer > 0 : memcmp(locality->allowed, other->allowed, sizeof locality->allowed) < 0;
}

int sw_cores_choose(hwloc_topology_t topology, const sw_locality *localities, int n_ranks, int rank,
                    hwloc_bitmap_t cpus)
{
    int n_rivals = 0, place = 0;
    sw_locality uncontested = localities[rank];
    for (int other = 0; other < n_ranks; other++)
        if (other == rank ||
            (sw_share_host(localities, rank, other) &&
             memcmp(localities[other].allowed, localities[rank].allowed, sizeof localities->allowed) == 0)) {
            n_rivals++;
            place += other < rank;
        } else if (sw_share_host(localities, rank, other) &&
                   is_bound_more_tightly(&localities[other], &localities[rank])) {
            leave_out(&uncontested, &localities[other]);
        }
    int n_cores = cores_of_locality(topology, &uncontested, cpus);
    if (n_cores < n_rivals)
        n_cores = cores_of_locality(topology, &localities[rank], cpus);
    if (n_cores < n_rivals)
        return 1;

    sw_range mine = choose_run(topology, cpus, (int)sw_max(n_rivals, 1), place);
    int64_t index = 0;
    for (hwloc_obj_t core = NULL; (core = next_core(topology, cpus, core)); index++)
        if (index < mine.begin || index >= mine.end)
            hwloc_bitmap_andnot(cpus, cpus, core->cpuset);
    return (int)sw_length(mine);
}

void sw_cores_of_launcher(hwloc_topology_t topology, hwloc_const_bitmap_t own, hwloc_bitmap_t offered)
{
    if (hwloc_get_proc_cpubind(topology, sw_environment_launcher_pid(), offered, 0) != 0)
        hwloc_bitmap_zero(offered);
    hwloc_bitmap_or(offered, offered, own);
}

sw_status sw_cores_count(int *n_cores)
{
    hwloc_topology_t topology;
    SW_TRY(sw_topology_load(&topology));
    sw_locality locality;
    hwloc_bitmap_t cpus = hwloc_bitmap_alloc();
    sw_status status = cpus ? sw_locality_find(topology, &locality) : sw_fail_memory("a set of cores");
    if (status == SW_OK)
        *n_cores = sw_quota_limit(&locality, sw_cores_choose(topology, &locality, 1, 0, cpus));
    hwloc_bitmap_free(cpus);
    hwloc_topology_destroy(topology);
    return status;
}

void sw_cores_pick(hwloc_topology_t topology, hwloc_const_bitmap_t cpus, int index, hwloc_bitmap_t core)
{
    hwloc_obj_t found = next_core(topology, cpus, NULL);
    while (found && index-- > 0)
        found = next_core(topology, cpus, found);
    hwloc_bitmap_and(core, cpus, found ? found->cpuset : cpus);
}
