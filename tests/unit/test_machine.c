/* Meshes, cores and memory limits, on described machines. */
#include "tests/unit/fixture.h"

#include "base/disk.h"
#include "mesh/cgroup.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

TEST(peers_differ_along_their_dimensions_only)
{
    sw_grid grid;
    REQUIRE_OK(sw_grid_parse("replicate=2,shard,tensor=4", 24, &grid));
    CU_ASSERT_EQUAL(grid.sizes[1], 3);
    sw_peers shard = sw_grid_peers(&grid, sw_grid_dim(&grid, "shard"), 17); /* at (1, 1, 1) */
    CU_ASSERT(shard.size == 3 && shard.index == 1);
    CU_ASSERT(sw_peer_rank(&shard, 0) == 13 && sw_peer_rank(&shard, 2) == 21);

    for (sw_dims dims = 0; dims <= sw_grid_all_dims(&grid); dims++)
        for (int rank = 0; rank < 24; rank++) {
            sw_peers peers = sw_grid_peers(&grid, dims, rank);
            CU_ASSERT_EQUAL(sw_peer_rank(&peers, peers.index), rank);
            for (int i = 0; i < peers.size; i++)
                CU_ASSERT_EQUAL(sw_grid_peers(&grid, dims, sw_peer_rank(&peers, i)).index, i);
        }
}

TEST(a_mesh_takes_the_remaining_ranks_or_is_refused)
{
    sw_grid grid;
    REQUIRE_OK(sw_grid_parse("replicate=2", 6, &grid));
    CU_ASSERT(grid.n_dims == 2 && grid.sizes[1] == 3 && sw_grid_dim(&grid, "shard") == 2);
    CHECK_FAILS(sw_grid_parse("replicate=4", 6, &grid), SW_ERR_SETTING, "multiply to 4, but the job has 6");
    CHECK_FAILS(sw_grid_parse("shard=2", 6, &grid), SW_ERR_SETTING, "multiply to 2");
    CHECK_FAILS(sw_grid_parse("a,b", 6, &grid), SW_ERR_SETTING, "only one dimension");
    CHECK_FAILS(sw_grid_parse("a=2,a=3", 6, &grid), SW_ERR_SETTING, "repeated");
    CHECK_FAILS(sw_grid_parse("shard=3, tensor=2", 6, &grid), SW_ERR_SETTING, "named ' tensor'");
    CHECK_FAILS(sw_grid_parse("a=0", 6, &grid), SW_ERR_SETTING, "from 1");
}

TEST(apportioning_follows_the_weights)
{
    int64_t cuts[4];
    sw_apportion(8, (double[]){3, 0, 1}, 3, cuts);
    CU_ASSERT(cuts[0] == 0 && cuts[1] == 6 && cuts[2] == 6 && cuts[3] == 8);
    sw_apportion(2, NULL, 3, cuts);
    CU_ASSERT(cuts[1] == 1 && cuts[2] == 2 && cuts[3] == 2);
}

/* Two sockets of four cores, with two hardware threads each. */
static void check_cores(const sw_locality *localities, int n_ranks, int rank, int n_cores,
                        unsigned long threads)
{
    hwloc_topology_t topology;
    hwloc_topology_init(&topology);
    hwloc_topology_set_synthetic(topology, "pack:2 core:4 pu:2");
    hwloc_topology_load(topology);
    hwloc_bitmap_t cpus = hwloc_bitmap_alloc();
    int got = sw_cores_choose(topology, localities, n_ranks, rank, cpus);
    CHECK(got == n_cores && hwloc_bitmap_to_ulong(cpus) == threads, "rank %d has %d cores, %#lx", rank, got,
          hwloc_bitmap_to_ulong(cpus));
    hwloc_bitmap_free(cpus);
    hwloc_topology_destroy(topology);
}

TEST(ranks_of_a_host_get_disjoint_cores)
{
    const sw_locality unbound[] = {{"a", .allowed = {0xffff}},
                                   {"b", .allowed = {0xffff}},
                                   {"a", .allowed = {0xffff}},
                                   {"a", .allowed = {0xffff}}};
    check_cores(unbound, 4, 0, 3, 0x003f);
    check_cores(unbound, 4, 1, 8, 0xffff);
    check_cores(unbound, 4, 2, 3, 0x0fc0);
    check_cores(unbound, 4, 3, 2, 0xf000);

    const sw_locality by_socket[] = {
        {"a", .allowed = {0x00ff}}, {"a", .allowed = {0xff00}}, {"a", .allowed = {0x00ff}}};
    check_cores(by_socket, 3, 1, 4, 0xff00);
    check_cores(by_socket, 3, 2, 2, 0x00f0);

    const sw_locality crowded[] = {{"a", .allowed = {0xf}}, {"a", .allowed = {0xf}}, {"a", .allowed = {0xf}}};
    check_cores(crowded, 3, 2, 1, 0xf);
}

static void put(const char *folder, const char *name, const char *text)
{
    char path[256];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = text ? fopen(path, "w") : NULL;
    CU_ASSERT_FATAL(text ? file && fputs(text, file) >= 0 && fclose(file) == 0 : mkdir(path, 0700) == 0);
}

/* `root` is a template for mkdtemp(). A file without a text is a folder. */
static void make_tree(char *root, const char *const files[][2], size_t n)
{
    CU_ASSERT_FATAL(mkdtemp(root) != NULL);
    for (size_t i = 0; i < n; i++)
        put(root, files[i][0], files[i][1]);
}

TEST(quotas_and_soft_limits_are_read_from_both_versions_and_all_ancestors)
{
    static const char *const files[][2] = {
        {"job", NULL},
        {"job/step", NULL},
        {"job/step/task", NULL},
        {"job/cpu.max", "400000 100000\n"},
        {"job/memory.max", "3000\n"},
        {"job/step/cpu.max", "max 100000\n"},
        {"job/step/memory.high", "2500\n"},
        {"job/step/task/cpu.max", "75000 50000\n"},
        {"cpu", NULL},
        {"cpu/job", NULL},
        {"cpu/cpu.cfs_quota_us", "250000\n"},
        {"cpu/cpu.cfs_period_us", "100000\n"},
        {"cpu/job/cpu.cfs_quota_us", "-1\n"},
        {"cpu/job/cpu.cfs_period_us", "100000\n"},
        {"version2", "0::/job/step/task\n"},
        {"sibling", "0::/job/step\n"},
        {"version1", "4:cpuset:/\n3:cpu,cpuacct:/job/gone\n0::/\n"},
    };
    char root[] = "/tmp/shardweave-test-XXXXXX", path[256];
    make_tree(root, files, SW_COUNT(files));
    sw_group_limit found[3][SW_MOST_LIMITS];
    for (size_t i = 0; i < SW_COUNT(found); i++) {
        snprintf(path, sizeof path, "%s/%s", root, files[SW_COUNT(files) - SW_COUNT(found) + i][0]);
        sw_cgroup_quotas(path, root, found[i]);
        CU_ASSERT_EQUAL(sw_cgroup_limit_bytes(path, root), i < 2 ? 2500 : INT64_MAX);
    }
    CU_ASSERT(found[0][0].amount == 1.5 && found[0][1].amount == 4 && found[0][2].amount == 0);
    CU_ASSERT(found[1][0].group == found[0][1].group && found[1][0].group != found[0][0].group);
    CU_ASSERT(found[2][0].amount == 2.5 && found[2][1].amount == 0);
    sw_remove_tree(root);
}

TEST(a_cgroups_tightest_ancestor_limits_memory)
{
    static const char *const files[][2] = {
        {"job", NULL},
        {"job/step", NULL},
        {"job/memory.max", "3000\n"},
        {"job/step/memory.max", "max\n"},
        {"memory", NULL},
        {"memory/memory.limit_in_bytes", "2000\n"},
        {"version2", "0::/job/step\n"},
        {"version1", "5:cpu:/x\n4:memory:/gone\n"},
        {"none", "0::/\n"},
    };
    char root[] = "/tmp/shardweave-test-XXXXXX", path[256];
    make_tree(root, files, SW_COUNT(files));
    const int64_t limits[] = {3000, 2000, INT64_MAX};
    for (size_t i = SW_COUNT(files); i-- > 0;) {
        snprintf(path, sizeof path, "%s/%s", root, files[i][0]);
        if (i >= SW_COUNT(files) - SW_COUNT(limits))
            CU_ASSERT_EQUAL(sw_cgroup_limit_bytes(path, root),
                            limits[i + SW_COUNT(limits) - SW_COUNT(files)]);
        remove(path);
    }
    rmdir(root);
}
