/* Predictions for described clusters, against arithmetic and against each other. */
#include "tests/unit/fixture.h"

#include <math.h>
#include <stdio.h>

enum { LENGTH = 64, WIDTH = 1024, N_LAYERS = 8 };
static const double MODEL_BYTES = 4.0 * N_LAYERS * WIDTH * WIDTH;

static sw_graph *stack_of_layers(void)
{
    sw_graph *g = NULL;
    REQUIRE_OK(sw_graph_create(&g));
    sw_unit(g, "layer.0");
    sw_value *x = sw_input(g, "x", SW_F32, SW_SHAPE(LENGTH, WIDTH));
    for (int i = 0; i < N_LAYERS; i++) {
        char name[32];
        snprintf(name, sizeof name, "layer.%d", i);
        sw_unit(g, name);
        x = sw_linear(g, x, sw_parameter(g, name, SW_SHAPE(WIDTH, WIDTH), sw_init_constant(0)), NULL);
    }
    REQUIRE_OK(
        sw_graph_set_loss(g, sw_cross_entropy(g, x, sw_input(g, "targets", SW_I32, SW_SHAPE(LENGTH)))));
    return g;
}

static sw_status try_cluster(const char *assignments, int64_t batch, sw_cluster cluster, sw_prediction *got)
{
    sw_graph *graph = stack_of_layers();
    sw_settings *settings = settings_from(assignments);
    sw_trainer_options options = {sizeof options, .batch = batch, .precision = SW_PRECISION_FP32};
    cluster.size = sizeof cluster;
    cluster.workers = cluster.workers ? cluster.workers : 1;
    cluster.gflops = 100;
    got->size = sizeof *got;
    sw_status status = sw_predict(graph, &options, settings, &cluster, got);
    sw_settings_destroy(settings);
    sw_graph_destroy(graph);
    return status;
}

static sw_prediction predict(const char *assignments, int64_t batch, sw_cluster cluster)
{
    sw_prediction got;
    REQUIRE_OK(try_cluster(assignments, batch, cluster, &got));
    return got;
}

#define GROUP(...)                                                                                           \
    {                                                                                                        \
        .size = sizeof(sw_host_group), __VA_ARGS__                                                           \
    }
#define CLUSTER(link, ...)                                                                                   \
    ((sw_cluster){.link_bytes_per_s = (link),                                                                \
                  .groups = (sw_host_group[]){__VA_ARGS__},                                                  \
                  .n_groups = sizeof((sw_host_group[]){__VA_ARGS__}) / sizeof(sw_host_group)})
#define CHECK_NEAR(got, wanted, relative)                                                                    \
    CHECK(fabs((got) / (wanted)-1) <= (relative), "%g is not near %g", (double)(got), (double)(wanted))

static const char PLAIN[] = "SHARDWEAVE_MESH=shard SHARDWEAVE_MEMORY=4G";

/* Weights and gradients cross each link once, in frames of which 1448 bytes in 1514 are data. */
static double wire_s(int n_hosts, double link_bytes_per_s)
{
    return 2 * MODEL_BYTES * (n_hosts - 1) / n_hosts / link_bytes_per_s * 1514 / 1448;
}

TEST(a_slow_link_takes_what_its_bytes_need)
{
    for (int ranks = 1; ranks <= 2; ranks++)
        for (int hosts = 2; hosts <= 8; hosts *= 2) {
            sw_prediction got = predict(PLAIN, hosts * ranks, CLUSTER(1e6, GROUP(hosts, ranks)));
            CHECK_NEAR(got.step_s, wire_s(hosts, 1e6), 0.02);
            CU_ASSERT(got.n_hosts == hosts && got.n_ranks_played == hosts * ranks);
        }
}

TEST(the_slowest_link_sets_the_pace)
{
    sw_prediction got = predict(PLAIN, 4, CLUSTER(1e7, GROUP(3), GROUP(1, .link_bytes_per_s = 1e6)));
    CHECK_NEAR(got.step_s, wire_s(4, 1e6), 0.02);
}

/* The owner of all shards sends the weights to three others, and receives three gradients. The first
 * of them starts to arrive while the last layer is still on its way to the other two. */
TEST(a_symmetric_link_limits_what_one_owner_receives)
{
    const char *settings = "SHARDWEAVE_MESH=shard SHARDWEAVE_SHARDS=1,0x3";
    double model_s = wire_s(2, 1e6);
    CHECK_NEAR(predict(settings, 4, CLUSTER(1e6, GROUP(4))).step_s, (3 + 1) * model_s, 0.02);
    CHECK_NEAR(predict(settings, 4, CLUSTER(1e6, GROUP(4, .link_is_symmetric = true))).step_s,
               (3 + 3 - 2.0 / N_LAYERS) * model_s, 0.02);
}

TEST(a_few_ranks_stand_for_many)
{
    sw_prediction all = predict(PLAIN, 64, CLUSTER(1e6, GROUP(16, 4)));
    sw_prediction few = predict(PLAIN, 68, CLUSTER(1e6, GROUP(17, 4)));
    CU_ASSERT(all.n_ranks_played == 64 && few.n_ranks_played < 8);
    CHECK_NEAR(few.step_s, all.step_s, 0.05);
}

/* With a host of one rank in the job, every host has only one relay, which stands for no other rank. */
TEST(a_relay_does_not_stand_for_ranks_that_relay_nothing)
{
    sw_prediction all = predict(PLAIN, 57, CLUSTER(1e6, GROUP(7, 8), GROUP(1, 1)));
    sw_prediction few = predict(PLAIN, 65, CLUSTER(1e6, GROUP(8, 8), GROUP(1, 1)));
    CU_ASSERT(all.n_ranks_played == 57 && few.n_ranks_played < 8);
    CHECK_NEAR(few.step_s, all.step_s, 0.1);
}

TEST(more_hosts_take_more_rounds_and_each_waits_for_the_latency)
{
    sw_cluster few = CLUSTER(1e10, GROUP(8, 8)), many = CLUSTER(1e10, GROUP(2048, 8));
    few.link_latency_s = many.link_latency_s = 5e-3;
    double few_s = predict(PLAIN, 64, few).wait_s, many_s = predict(PLAIN, 16384, many).wait_s;
    CHECK(many_s > 2 * few_s, "16,384 ranks wait %g s, and 64 wait %g s", many_s, few_s);
}

TEST(micro_batches_that_are_not_played_count_too)
{
    const char *settings = "SHARDWEAVE_MESH=shard SHARDWEAVE_MICRO_BATCH=1 SHARDWEAVE_RESHARD=always";
    sw_cluster cluster = CLUSTER(1e6, GROUP(2));
    sw_prediction two = predict(settings, 4, cluster), three = predict(settings, 6, cluster),
                  twelve = predict(settings, 24, cluster);
    CHECK_NEAR(twelve.step_s - two.step_s, 10 * (three.step_s - two.step_s), 0.02);
    CU_ASSERT_EQUAL(twelve.n_messages - two.n_messages, 10 * (three.n_messages - two.n_messages));
}

TEST(shares_follow_the_speeds_and_a_slow_rank_holds_up_equal_ones)
{
    sw_cluster cluster = CLUSTER(1e11, GROUP(.gflops = 30), GROUP(.gflops = 10));
    sw_prediction shared = predict(PLAIN, 64, cluster),
                  equal = predict("SHARDWEAVE_MESH=shard SHARDWEAVE_SHARES=equal", 64, cluster);
    CHECK(strstr(shared.layout, "shares 48,16"), "%s", shared.layout);
    CHECK_NEAR(equal.step_s / shared.step_s, 2, 0.1);
}

TEST(shards_follow_the_memories)
{
    sw_prediction got =
        predict("SHARDWEAVE_MESH=shard", 2,
                CLUSTER(1e9, GROUP(.memory_bytes = SW_GIB), GROUP(.memory_bytes = 90 * SW_MIB)));
    CHECK(strstr(got.reasons, "shards by the ranks' budgets"), "%s", got.reasons);
    CHECK_FAILS(try_cluster("SHARDWEAVE_MESH=shard SHARDWEAVE_SHARDS=equal", 2,
                            CLUSTER(1e9, GROUP(.memory_bytes = SW_GIB), GROUP(.memory_bytes = 90 * SW_MIB)),
                            &got),
                SW_ERR_MEMORY, "to each rank's \"memory\"");
}

TEST(each_kind_of_kernel_has_its_own_rate)
{
    double usual_s = predict(PLAIN, 1, CLUSTER(0, GROUP(.fp32.update = 1e6))).step_s;
    double slow_s = predict(PLAIN, 1, CLUSTER(0, GROUP(.fp32.update = 1e-3))).step_s;
    CHECK_NEAR(slow_s - usual_s, 4 * MODEL_BYTES / 1e8, 0.02); /* weights, gradients and two moments */
    CU_ASSERT(predict(PLAIN, 1, CLUSTER(0, GROUP(.fp32.update = 1e6, .fp32.attention = 1e-3))).step_s ==
              usual_s);
}

TEST(an_offloaded_update_takes_the_hosts_time)
{
    double least_s = 4 * MODEL_BYTES / sw_cpu_device.nominal_speed.update_bytes_per_s;
    sw_cluster one = CLUSTER(0, GROUP(.workers = 1, .device = "cuda", .gflops = 1e6));
    sw_cluster four = CLUSTER(0, GROUP(.workers = 4, .device = "cuda", .gflops = 1e6));
    double kept_s = predict("SHARDWEAVE_OFFLOAD=never", 1, one).step_s,
           one_s = predict("SHARDWEAVE_OFFLOAD=always", 1, one).step_s,
           four_s = predict("SHARDWEAVE_OFFLOAD=always", 1, four).step_s;
    CHECK(kept_s < 0.1 * least_s && one_s > least_s && four_s < 0.6 * one_s, "%g, %g and %g s, for %g",
          kept_s, one_s, four_s, least_s);
}

/* Resharding crosses a slow link for each micro-batch, unless each host is a replica. */
TEST(the_mesh_that_is_chosen_is_the_fastest)
{
    const char *meshes[] = {"auto", "shard", "replicate=2", "replicate=4"};
    double step_s[SW_COUNT(meshes)];
    for (size_t i = 0; i < SW_COUNT(meshes); i++) {
        char settings[128];
        snprintf(settings, sizeof settings,
                 "SHARDWEAVE_MESH=%s SHARDWEAVE_MICRO_BATCH=1 SHARDWEAVE_RESHARD=always SHARDWEAVE_MEMORY=4G",
                 meshes[i]);
        step_s[i] = predict(settings, 32, CLUSTER(1e7, GROUP(4, 2))).step_s;
        CHECK(step_s[0] <= step_s[i], "%s takes %g s, and the chosen mesh %g", meshes[i], step_s[i],
              step_s[0]);
    }
    CU_ASSERT(step_s[0] < 0.5 * step_s[1]);
}

/* Two replicas of three ranks would each have a part of the second host. */
TEST(unequal_hosts_get_replicas_only_of_whole_hosts)
{
    sw_cluster six = CLUSTER(1e7, GROUP(2, 2), GROUP(2, 1)), four = CLUSTER(1e7, GROUP(1, 2), GROUP(2, 1));
    const char *resharded = "SHARDWEAVE_MICRO_BATCH=1 SHARDWEAVE_RESHARD=always SHARDWEAVE_MEMORY=4G";
    sw_prediction three = predict(resharded, 24, six), two = predict(resharded, 24, four);
    CHECK(strstr(three.layout, "mesh replicate=3,shard=2"), "%s", three.layout);
    CHECK(strstr(two.layout, "mesh replicate=2,shard=2"), "%s", two.layout);
}

typedef struct progress {
    int64_t n_made, n_calls, n_ends;
} progress;

static void note_progress(void *user, int64_t n_made, int64_t n_expected)
{
    progress *p = user;
    CU_ASSERT(p->n_ends == 0 && p->n_made <= n_made && n_made <= n_expected);
    *p = (progress){n_made, p->n_calls + 1, p->n_ends + (n_made == n_expected)};
}

TEST(progress_only_grows_and_ends_once)
{
    progress p = {0};
    predict("SHARDWEAVE_MEMORY=4G", 8,
            (sw_cluster){.n_ranks = 8,
                         .n_hosts = 4,
                         .link_bytes_per_s = 1e9,
                         .progress = note_progress,
                         .progress_user = &p});
    CU_ASSERT(p.n_calls > 8 && p.n_ends == 1);
}

TEST(impossible_clusters_are_refused)
{
    const struct {
        sw_cluster cluster;
        const char *words;
    } cases[] = {{CLUSTER(0, GROUP(-1)), "group 0 cannot have -1 hosts"},
                 {CLUSTER(0, GROUP(1), GROUP(.gflops = NAN)), "group 1 has a speed"},
                 {CLUSTER(0, GROUP(.device = "tpu")), "'tpu'"},
                 {CLUSTER(0, GROUP(.same_host = true)), "same_host"},
                 {CLUSTER(0, GROUP(INT32_MAX, INT32_MAX)), "the limit is 1048576"},
                 {{.n_groups = 1}, "needs that many groups"},
                 {{.link_latency_s = -1}, "latency"}};
    for (size_t i = 0; i < SW_COUNT(cases); i++)
        CHECK_FAILS(try_cluster(PLAIN, 1, cases[i].cluster, &(sw_prediction){0}), SW_ERR_ARGUMENT,
                    cases[i].words);
}

TEST(many_workers_share_a_step_of_few_rows)
{
    sw_prediction one = predict(PLAIN, 32, (sw_cluster){.n_ranks = 1});
    sw_prediction many = predict(PLAIN, 32, (sw_cluster){.n_ranks = 1, .workers = 64});
    double efficiency = one.step_s / many.step_s / 64;
    CHECK(efficiency > 0.7 && efficiency < 1, "the efficiency is %g", efficiency);
}

TEST(each_described_rank_is_cut_for_its_own_workers)
{
    sw_prediction got = predict(
        PLAIN, 32, CLUSTER(1e12, GROUP(.workers = 16, .gflops = 100), GROUP(.workers = 1, .gflops = 100)));
    CHECK(strstr(got.layout, "tiles 16,1,"), "the layout is %s", got.layout);
}

TEST(the_tiles_of_many_ranks_leave_room_for_the_rest_of_the_layout)
{
    enum { N_GROUPS = 401 };
    static sw_host_group groups[N_GROUPS];
    for (int i = 0; i < N_GROUPS; i++)
        groups[i] = (sw_host_group)GROUP(.workers = 15 + i % 2, .gflops = 100);
    const char *settings = "SHARDWEAVE_MESH=shard SHARDWEAVE_SHARES=equal SHARDWEAVE_MEMORY=4G";
    sw_cluster cluster = {.link_bytes_per_s = 1e12, .groups = groups, .n_groups = 6};
    sw_prediction got = predict(settings, N_GROUPS, cluster);
    CHECK(strstr(got.layout, "tiles 15,16, wire"), "the layout is %s", got.layout);
    cluster.n_groups = N_GROUPS;
    got = predict(settings, N_GROUPS, cluster);
    CHECK(strstr(got.layout, "tiles up to 16 (digest ") && strstr(got.layout, ", shares "),
          "the layout is %s", got.layout);
}
