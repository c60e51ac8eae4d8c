/* How many ranks suit a host, and what each gets of its cores and its CPU quotas, on described machines. */
#include "tests/unit/fixture.h"

#include "base/random.h"
#include "mesh/quota.h"

enum { N_NODES = 4, NODE_CORES = 12, MOST_RANKS = N_NODES * NODE_CORES };

typedef struct host {
    hwloc_topology_t topology;
    hwloc_bitmap_t granted, cpus;
    sw_locality localities[MOST_RANKS];
} host;

/* Every locality is granted the first cores of each node, as many as `n_cores` says. */
static void open_host(host *h, const char *description, const int n_cores[N_NODES], double quota)
{
    *h = (host){.granted = hwloc_bitmap_alloc(), .cpus = hwloc_bitmap_alloc()};
    hwloc_topology_init(&h->topology);
    CU_ASSERT_FATAL(hwloc_topology_set_synthetic(h->topology, description) == 0);
    hwloc_topology_load(h->topology);
    for (int node = 0; node < N_NODES; node++)
        for (int core = 0; core < n_cores[node]; core++)
            hwloc_bitmap_set(h->granted, (unsigned)(node * NODE_CORES + core));
    for (int rank = 0; rank < MOST_RANKS; rank++)
        h->localities[rank] = (sw_locality){"a", {hwloc_bitmap_to_ulong(h->granted)}, .quotas = {{1, quota}}};
}

static void close_host(host *h)
{
    hwloc_bitmap_free(h->granted);
    hwloc_bitmap_free(h->cpus);
    hwloc_topology_destroy(h->topology);
}

static const char FOUR_NODES[] = "pack:2 numa:2 core:12 pu:1";

static int busy_cores(const host *h)
{
    return sw_quota_limit(h->localities, sw_cores_in(h->topology, h->granted));
}

static int share_of(const host *h, int n_ranks, int rank)
{
    int n_own[MOST_RANKS] = {0}, n_cores = 0;
    for (int other = 0; other < n_ranks; other++)
        n_own[other] = sw_cores_choose(h->topology, h->localities, n_ranks, other, h->cpus);
    REQUIRE_OK(sw_quota_share(h->localities, n_own, n_ranks, rank, &n_cores, &(int){0}));
    return n_cores;
}

TEST(a_host_suits_a_rank_for_each_node_and_more_under_a_limit_on_workers)
{
    static const struct {
        int n_cores[N_NODES];
        double quota;
        int most_workers, n_ranks;
    } cases[] = {
        {{12, 12, 12, 12}, 0, 64, 4}, {{12, 12, 12, 12}, 0, 4, 12}, {{0, 3, 0, 0}, 0, 4, 1},
        {{9, 0, 1, 0}, 0, 64, 2},     {{9, 0, 1, 0}, 0, 4, 4},      {{12, 12, 12, 12}, 1.5, 4, 2},
        {{12, 12, 0, 0}, 8, 4, 2},    {{12, 12, 0, 0}, 16, 4, 4},   {{12, 12, 12, 12}, 0.2, 4, 1},
    };
    static host h;
    for (size_t i = 0; i < SW_COUNT(cases); i++) {
        open_host(&h, FOUR_NODES, cases[i].n_cores, cases[i].quota);
        int n_ranks = sw_cores_count_ranks(h.topology, h.granted, busy_cores(&h), cases[i].most_workers);
        CHECK(n_ranks == cases[i].n_ranks, "case %zu gets %d ranks", i, n_ranks);
        close_host(&h);
    }
}

TEST(a_second_kind_of_memory_is_no_second_node)
{
    static host h;
    open_host(&h, "pack:4 [numa] [numa] core:12 pu:1", (int[]){12, 12, 12, 0}, 0);
    CU_ASSERT_EQUAL(sw_cores_count_nodes(h.topology, h.granted), 3);
    close_host(&h);
}

TEST(the_ranks_that_suit_a_host_use_all_of_its_grant_and_each_keeps_to_a_node)
{
    static host h;
    for (uint64_t seed = 0; seed < 300; seed++) {
        int n_cores[N_NODES], most_workers = seed % 3 ? 4 : 64;
        for (uint64_t node = 0; node < N_NODES; node++)
            n_cores[node] = (int)sw_max(node == 0, (int64_t)(sw_random(seed, node) % (NODE_CORES + 1)));
        open_host(&h, FOUR_NODES, n_cores, seed % 2 ? 0 : (double)(sw_random(seed, 7) % 80) / 2);
        int n_busy = busy_cores(&h), n_workers = 0;
        int n_ranks = sw_cores_count_ranks(h.topology, h.granted, n_busy, most_workers);
        for (int rank = 0; rank < n_ranks; rank++) {
            sw_cores_choose(h.topology, h.localities, n_ranks, rank, h.cpus);
            /* A quota that allows a worker for each rank, and no more, may leave too few ranks for that. */
            CHECK(n_ranks == n_busy ||
                      hwloc_bitmap_first(h.cpus) / NODE_CORES == hwloc_bitmap_last(h.cpus) / NODE_CORES,
                  "seed %d: rank %d of %d spans nodes", (int)seed, rank, n_ranks);
            CHECK(hwloc_bitmap_isincluded(h.cpus, h.granted), "seed %d: rank %d has another's cores",
                  (int)seed, rank);
            hwloc_bitmap_andnot(h.granted, h.granted, h.cpus);
            n_workers += (int)sw_min(share_of(&h, n_ranks, rank), most_workers);
        }
        CHECK(n_workers == n_busy && hwloc_bitmap_iszero(h.granted), "seed %d: %d workers for %d cores",
              (int)seed, n_workers, n_busy);
        close_host(&h);
    }
}

TEST(three_ranks_on_two_equal_nodes_get_equal_parts)
{
    static host h;
    open_host(&h, FOUR_NODES, (int[]){12, 12, 0, 0}, 0);
    for (int rank = 0; rank < 3; rank++)
        CU_ASSERT_EQUAL(share_of(&h, 3, rank), 8);
    close_host(&h);
}

TEST(ranks_divide_the_quotas_that_they_share_and_keep_their_own)
{
    static host h;
    open_host(&h, FOUR_NODES, (int[]){12, 12, 12, 0}, 6.5);
    CU_ASSERT(share_of(&h, 3, 0) == 3 && share_of(&h, 3, 1) == 2 && share_of(&h, 3, 2) == 2);
    CU_ASSERT_EQUAL(share_of(&h, 9, 8), 1);

    strcpy(h.localities[1].host, "b"); /* where the same inode is another group */
    CU_ASSERT(share_of(&h, 2, 0) == 7 && share_of(&h, 2, 1) == 7);
    strcpy(h.localities[1].host, "a");

    const double own[] = {1, 5, 20};
    for (int rank = 0; rank < 3; rank++)
        h.localities[rank].quotas[0] = (sw_group_limit){(uint64_t)rank + 10, own[rank]};
    CU_ASSERT(share_of(&h, 3, 0) == 1 && share_of(&h, 3, 1) == 5 && share_of(&h, 3, 2) == 12);

    for (int rank = 0; rank < 3; rank++)
        h.localities[rank].quotas[1] = (sw_group_limit){1, 9};
    CU_ASSERT(share_of(&h, 3, 0) == 1 && share_of(&h, 3, 1) == 4 && share_of(&h, 3, 2) == 4);
    close_host(&h);
}

TEST(cores_past_the_first_thousand_are_used)
{
    hwloc_topology_t topology;
    hwloc_topology_init(&topology);
    hwloc_topology_set_synthetic(topology, "pack:8 core:160 pu:1");
    hwloc_topology_load(topology);
    hwloc_bitmap_t cpus = hwloc_bitmap_alloc();
    sw_locality locality;
    REQUIRE_OK(sw_locality_find(topology, &locality));
    CU_ASSERT_EQUAL(sw_cores_choose(topology, &locality, 1, 0, cpus), 1280);
    hwloc_bitmap_free(cpus);
    hwloc_topology_destroy(topology);
}

TEST(a_core_is_in_reach_if_one_of_its_threads_is)
{
    static host h;
    open_host(&h, "pack:1 core:8 pu:2", (int[]){12, 0, 0, 0}, 0); /* six cores are offered */
    h.localities[0].allowed[0] = 0x1;
    h.localities[1].allowed[0] = 0xc;
    CU_ASSERT_EQUAL(sw_cores_out_of_reach(h.topology, h.granted, h.localities, 2, 0), 4);
    CU_ASSERT_EQUAL(sw_cores_short_of(h.topology, 12, h.localities, 2, 0), 4);
    CU_ASSERT_EQUAL(sw_cores_short_of(h.topology, 2, h.localities, 2, 0), 0);
    close_host(&h);
}

TEST(this_host_describes_itself)
{
    sw_host_info info = {.size = sizeof info};
    REQUIRE_OK(sw_host_describe(NULL, &info));
    int n_cores = 0;
    REQUIRE_OK(sw_cores_count(&n_cores));
    CU_ASSERT(*info.host && info.n_cores == n_cores && info.n_numa_nodes >= 1 && info.n_accelerators == 0);
    CU_ASSERT(info.n_ranks >= 1 && info.n_ranks <= n_cores);
    CHECK_FAILS(sw_host_describe(NULL, NULL), SW_ERR_ARGUMENT, "sw_host_info to fill is NULL");
}
