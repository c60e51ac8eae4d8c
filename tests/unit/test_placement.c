/* Where ranks go on clusters that we don't have, and how unequal ones share the batch. */
#include "tests/unit/fixture.h"

#include "mesh/accelerators.h"
#include "tasks/choice/tuning.h"

#include <stdio.h>

enum { N_CORES = 64, N_GPUS = 8, MOST_HOSTS = 64, MOST_RANKS = MOST_HOSTS * N_GPUS };

/* Each host has two sockets of two NUMA nodes, and two GPUs on each of those. */
typedef struct cluster {
    hwloc_topology_t topology;
    int n_ranks;
    sw_locality localities[MOST_RANKS];
    hwloc_bitmap_t cpus[MOST_RANKS];
    sw_grid grid;
} cluster;

static hwloc_const_bitmap_t cpus_of(const cluster *c, hwloc_obj_type_t type, int index)
{
    return hwloc_get_obj_by_type(c->topology, type, (unsigned)index)->cpuset;
}

static void open_cluster(cluster *c)
{
    *c = (cluster){0};
    hwloc_topology_init(&c->topology);
    CU_ASSERT_FATAL(hwloc_topology_set_synthetic(c->topology, "pack:2 numa:2 l3:2 core:8 pu:2") == 0);
    hwloc_topology_load(c->topology);
}

/* Bound to a socket, or to none if that is negative. */
static void launch(cluster *c, int host, int socket)
{
    sw_locality *locality = &c->localities[c->n_ranks++];
    snprintf(locality->host, sizeof locality->host, "node%d", host);
    hwloc_const_bitmap_t allowed =
        socket < 0 ? cpus_of(c, HWLOC_OBJ_MACHINE, 0) : cpus_of(c, HWLOC_OBJ_PACKAGE, socket);
    for (unsigned i = 0; i < SW_COUNT(locality->allowed); i++)
        locality->allowed[i] = hwloc_bitmap_to_ith_ulong(allowed, i);
}

static void place(cluster *c, const char *mesh)
{
    int first_cores[MOST_RANKS];
    for (int rank = 0; rank < c->n_ranks; rank++) {
        c->cpus[rank] = hwloc_bitmap_alloc();
        sw_cores_choose(c->topology, c->localities, c->n_ranks, rank, c->cpus[rank]);
        first_cores[rank] = sw_cores_first(c->topology, c->cpus[rank]);
    }
    REQUIRE_OK(sw_grid_parse_roles(mesh, c->n_ranks, &c->grid));
    REQUIRE_OK(sw_rank_order_create(c->localities, first_cores, c->n_ranks, &c->grid.order));
}

static void close_cluster(cluster *c)
{
    for (int rank = 0; rank < c->n_ranks; rank++)
        hwloc_bitmap_free(c->cpus[rank]);
    sw_rank_order_destroy(c->grid.order);
    hwloc_topology_destroy(c->topology);
}

static sw_peers peers_along(const cluster *c, const char *name, int rank)
{
    return sw_grid_peers(&c->grid, sw_grid_dim(&c->grid, name), rank);
}

static int n_on_own_host(const cluster *c, const char *name, int rank)
{
    sw_peers peers = peers_along(c, name, rank);
    int n = 0;
    for (int i = 0; i < peers.size; i++)
        n += sw_share_host(c->localities, rank, sw_peer_rank(&peers, i));
    CU_ASSERT_EQUAL(n, sw_length(sw_peers_near(&peers, peers.index)));
    return n;
}

/* The smallest part of a host that has the cores of all the peers. */
static hwloc_const_bitmap_t around_peers(const cluster *c, const char *name, int rank)
{
    sw_peers peers = peers_along(c, name, rank);
    hwloc_bitmap_t all = hwloc_bitmap_alloc();
    for (int i = 0; i < peers.size; i++)
        hwloc_bitmap_or(all, all, c->cpus[sw_peer_rank(&peers, i)]);
    hwloc_obj_t found = hwloc_get_obj_covering_cpuset(c->topology, all);
    hwloc_bitmap_free(all);
    return found->cpuset;
}

/* On one host, whose GPUs are numbered from its last NUMA node. Returns how many ranks have a near one. */
static int assign_gpus(const cluster *c, int *n_users)
{
    hwloc_bitmap_t near[N_GPUS];
    for (int gpu = 0; gpu < N_GPUS; gpu++)
        near[gpu] = hwloc_bitmap_dup(cpus_of(c, HWLOC_OBJ_NUMANODE, 3 - gpu / 2));
    int chosen[MOST_RANKS], n_near = 0;
    REQUIRE_OK(sw_accelerators_assign(near, N_GPUS, c->cpus, c->n_ranks, chosen));
    for (int rank = 0; rank < c->n_ranks; rank++) {
        n_users[chosen[rank]]++;
        n_near += hwloc_bitmap_isincluded(c->cpus[rank], near[chosen[rank]]);
    }
    for (int gpu = 0; gpu < N_GPUS; gpu++)
        hwloc_bitmap_free(near[gpu]);
    return n_near;
}

TEST(eight_ranks_on_two_sockets_get_own_cores_and_near_gpus)
{
    static cluster c;
    open_cluster(&c);
    for (int rank = 0; rank < N_GPUS; rank++)
        launch(&c, 0, rank % 2);
    place(&c, "tensor=2");
    int n_users[N_GPUS] = {0};
    CU_ASSERT_EQUAL(assign_gpus(&c, n_users), N_GPUS);
    for (int rank = 0; rank < c.n_ranks; rank++) {
        CU_ASSERT_EQUAL(n_users[rank], 1);
        CU_ASSERT_EQUAL(sw_cores_in(c.topology, c.cpus[rank]), N_CORES / N_GPUS);
        CU_ASSERT(hwloc_bitmap_isincluded(c.cpus[rank], cpus_of(&c, HWLOC_OBJ_PACKAGE, rank % 2)));
        CU_ASSERT_EQUAL(sw_cores_in(c.topology, around_peers(&c, "tensor", rank)), N_CORES / 4);
        for (int other = 0; other < rank; other++)
            CU_ASSERT_FALSE(hwloc_bitmap_intersects(c.cpus[rank], c.cpus[other]));
    }
    close_cluster(&c);
}

TEST(a_far_gpu_is_better_than_a_shared_one)
{
    static cluster c;
    open_cluster(&c);
    for (int rank = 0; rank < N_GPUS; rank++)
        launch(&c, 0, 0);
    place(&c, NULL);
    int n_users[N_GPUS] = {0};
    CU_ASSERT_EQUAL(assign_gpus(&c, n_users), N_GPUS / 2);
    for (int gpu = 0; gpu < N_GPUS; gpu++)
        CU_ASSERT_EQUAL(n_users[gpu], 1);
    CU_ASSERT_EQUAL(
        sw_cores_out_of_reach(c.topology, cpus_of(&c, HWLOC_OBJ_MACHINE, 0), c.localities, c.n_ranks, 0),
        N_CORES / 2);
    close_cluster(&c);
}

TEST(on_64_hosts_the_launchers_numbering_does_not_matter)
{
    static cluster c;
    for (int by_host = 0; by_host < 2; by_host++) {
        open_cluster(&c);
        for (int rank = 0; rank < MOST_RANKS; rank++)
            launch(&c, by_host ? rank % MOST_HOSTS : rank / N_GPUS, (by_host ? rank / MOST_HOSTS : rank) % 2);
        place(&c, "tensor=4,shard=8,replicate=16");
        CU_ASSERT_EQUAL(sw_grid_n_hosts(&c.grid), MOST_HOSTS);
        for (int rank = 0; rank < c.n_ranks; rank++) {
            CU_ASSERT_EQUAL(n_on_own_host(&c, "tensor", rank), 4);
            CU_ASSERT_EQUAL(sw_cores_in(c.topology, around_peers(&c, "tensor", rank)), N_CORES / 2);
            CU_ASSERT_EQUAL(n_on_own_host(&c, "shard", rank), 2);
            CU_ASSERT_EQUAL(n_on_own_host(&c, "replicate", rank), 1);
        }
        close_cluster(&c);
    }
}

TEST(hosts_with_unequal_rank_counts_divide_as_few_groups_as_can_be)
{
    static const int hosts[] = {0, 1, 2, 3, 0, 1, 3, 0, 1, 1},
                     n_cores[] = {22, 16, 64, 32, 21, 16, 32, 21, 16, 16};
    static cluster c;
    open_cluster(&c);
    for (size_t rank = 0; rank < SW_COUNT(hosts); rank++)
        launch(&c, hosts[rank], -1);
    place(&c, "tensor=2");
    int n_alone = 0;
    for (int rank = 0; rank < c.n_ranks; rank++) {
        CU_ASSERT_EQUAL(sw_cores_in(c.topology, c.cpus[rank]), n_cores[rank]);
        n_alone += n_on_own_host(&c, "tensor", rank) == 1;
    }
    CU_ASSERT_EQUAL(n_alone, 2); /* one on each host with an odd count */
    close_cluster(&c);
}

TEST(the_batch_is_divided_so_that_the_last_rank_ends_soonest)
{
    double counts[3];
    CU_ASSERT_EQUAL(sw_share_out(8, (double[]){3, 1}, 2, counts), 2);
    CU_ASSERT(counts[0] == 6 && counts[1] == 2);
    CU_ASSERT_EQUAL(sw_share_out(3, (double[]){1, 10, 1}, 3, counts), 0.3);
    CU_ASSERT(counts[0] == 0 && counts[1] == 3 && counts[2] == 0);
}
