/* The planner's choices under a memory budget, as sw_predict() reports them. */
#include "tests/unit/fixture.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

/* Large enough that tensors, not the process, fill the budget: 34M parameters, and 17 MiB of activations a
 * sample. Its activation is one whose result is saved, so that there is something cheap to recompute. */
static sw_graph *wide_model(void)
{
    enum { T = 128, C = 512, N_BLOCKS = 16 };
    sw_graph *g = NULL;
    REQUIRE_OK(sw_graph_create(&g));
    sw_unit(g, "block.0");
    sw_value *x = sw_input(g, "x", SW_F32, SW_SHAPE(T, C)),
             *targets = sw_input(g, "targets", SW_I32, SW_SHAPE(T));
    for (int i = 0; i < N_BLOCKS; i++) {
        char unit[32], up[32], down[32];
        snprintf(unit, sizeof unit, "block.%d", i);
        snprintf(up, sizeof up, "up.%d", i);
        snprintf(down, sizeof down, "down.%d", i);
        sw_unit(g, unit);
        sw_value *h =
            sw_silu(g, sw_linear(g, x, sw_parameter(g, up, SW_SHAPE(4L * C, C), sw_init_constant(0)), NULL));
        x = sw_add(g, x,
                   sw_linear(g, h, sw_parameter(g, down, SW_SHAPE(C, 4L * C), sw_init_constant(0)), NULL));
    }
    REQUIRE_OK(sw_graph_set_loss(g, sw_cross_entropy(g, x, targets)));
    return g;
}

static sw_status predict_with(const char *optimizer, const char *assignments, int n_ranks,
                              double link_bytes_per_s, sw_prediction *prediction)
{
    sw_graph *graph = wide_model();
    sw_settings *settings = settings_from(assignments);
    sw_trainer_options options = {sizeof options, .batch = 16, .optimizer = optimizer,
                                  .precision = SW_PRECISION_FP32};
    sw_cluster cluster = {sizeof cluster, n_ranks, .workers = 1, .gflops = 100,
                          .link_bytes_per_s = link_bytes_per_s};
    prediction->size = sizeof *prediction;
    sw_status status = sw_predict(graph, &options, settings, &cluster, prediction);
    sw_settings_destroy(settings);
    sw_graph_destroy(graph);
    return status;
}

static sw_status predict(const char *assignments, int n_ranks, double link_bytes_per_s,
                         sw_prediction *prediction)
{
    return predict_with(NULL, assignments, n_ranks, link_bytes_per_s, prediction);
}

static sw_status predict_within(long mib, int n_ranks, sw_prediction *prediction)
{
    char budget[64];
    snprintf(budget, sizeof budget, "SHARDWEAVE_MEMORY=%ldM", mib);
    return predict(budget, n_ranks, 0, prediction);
}

static long number_after(const char *words)
{
    const char *found = strstr(sw_last_error(), words);
    return found ? strtol(found + strlen(words), NULL, 10) : 0;
}

TEST(a_refusal_names_a_budget_and_a_rank_count_that_do)
{
    sw_prediction got;
    CHECK_FAILS(predict_within(200, 2, &got), SW_ERR_MEMORY, "the budget is 200 MiB");
    long mib = number_after("SHARDWEAVE_MEMORY="), n_ranks = number_after("run it on ");
    CU_ASSERT_FATAL(mib > 200 && n_ranks > 2);
    CU_ASSERT_EQUAL(predict_within(mib, 2, &got), SW_OK);
    CU_ASSERT_EQUAL(predict_within(mib - 1, 2, &got), SW_ERR_MEMORY);
    CU_ASSERT_EQUAL(predict_within(200, (int)n_ranks, &got), SW_OK);
    CU_ASSERT_EQUAL(predict_within(200, (int)n_ranks - 1, &got), SW_ERR_MEMORY);
}

TEST(more_memory_buys_time_and_the_choice_can_be_pasted)
{
    sw_prediction tight, got, pasted;
    REQUIRE_OK(predict_within(230, 4, &tight));
    for (long mib = 260; mib < 600; mib += 110) {
        REQUIRE_OK(predict_within(mib, 4, &got));
        CHECK(got.peak_mib <= (double)mib && got.step_s < tight.step_s, "%ld MiB: %s takes %g MiB and %g s",
              mib, got.choice, got.peak_mib, got.step_s);
        REQUIRE_OK(predict(got.choice, 4, 0, &pasted));
        CU_ASSERT(pasted.peak_mib == got.peak_mib && pasted.step_s == got.step_s);
    }
    CHECK(strstr(got.choice, "RESHARD=never SHARDWEAVE_RECOMPUTE=never"), "with room to spare: %s",
          got.choice);
}

TEST(each_knob_frees_memory)
{
    sw_prediction kept, got;
    REQUIRE_OK(
        predict("SHARDWEAVE_MICRO_BATCH=4 SHARDWEAVE_RESHARD=never SHARDWEAVE_RECOMPUTE=never", 4, 0, &kept));
    REQUIRE_OK(predict("SHARDWEAVE_MICRO_BATCH=4 SHARDWEAVE_RESHARD=always", 4, 0, &got));
    CU_ASSERT(got.peak_mib < kept.peak_mib - 64 && got.sent_mib > 1.4 * kept.sent_mib);
    REQUIRE_OK(predict("SHARDWEAVE_MICRO_BATCH=4 SHARDWEAVE_RECOMPUTE=always", 4, 0, &got));
    CU_ASSERT(got.peak_mib < kept.peak_mib - 64 && got.compute_s > 1.1 * kept.compute_s);
    REQUIRE_OK(predict("SHARDWEAVE_MICRO_BATCH=4 SHARDWEAVE_RECOMPUTE=0,16", 4, 0, &got));
    CU_ASSERT(got.peak_mib < kept.peak_mib - 32 && got.compute_s < 1.02 * kept.compute_s);
}

TEST(a_table_that_is_only_looked_up_is_never_held_whole)
{
    sw_graph *g = NULL;
    REQUIRE_OK(sw_graph_create(&g));
    sw_value *table = sw_parameter(g, "table", SW_SHAPE(1 << 18, 256), sw_init_constant(0)); /* 256 MiB */
    REQUIRE_OK(sw_graph_set_loss(g, sw_embedding(g, table, sw_input(g, "ids", SW_I32, SW_SHAPE(16)))));
    sw_settings *settings = settings_from("SHARDWEAVE_RESHARD=never");
    sw_trainer_options options = {sizeof options, .batch = 8, .optimizer = "sgd",
                                  .precision = SW_PRECISION_FP32};
    sw_prediction got = {.size = sizeof got};
    REQUIRE_OK(
        sw_predict(g, &options, settings, &(sw_cluster){sizeof(sw_cluster), 8, 1, .gflops = 100}, &got));
    CHECK(got.state_mib < 33 && got.sent_mib < 1, "%g MiB of state, and %g sent", got.state_mib,
          got.sent_mib);
    sw_settings_destroy(settings);
    sw_graph_destroy(g);
}

TEST(the_simulator_agrees_with_arithmetic)
{
    const double weights = 16 * 2 * 4 * 512 * 512.0, tokens = 4 * 128, link = 1e6;
    sw_prediction got;
    REQUIRE_OK(predict("SHARDWEAVE_MICRO_BATCH=4", 4, link, &got));
    double flops_s = 6 * weights * tokens / 100e9, wire_s = 2 * 4 * weights * 3 / 4 / link;
    CHECK(got.compute_s > 0.95 * flops_s && got.compute_s < 1.2 * flops_s, "%g s for %g", got.compute_s,
          flops_s);
    CHECK(fabs(got.step_s / wire_s - 1) < 0.01, "%g s on a link that takes %g", got.step_s, wire_s);
}

/* With more ranks than matrices, most have none to orthogonalise, and wait for those that do. In the last two
 * cases that holds for all the ranks that a prediction plans: they have fewer rows than the others, or none.
 */
TEST(muon_costs_the_busiest_ranks_orthogonalisations)
{
    static const struct {
        int n_ranks, most_matrices;
        const char *shards;
    } cases[] = {{8, 4, "equal"}, {200, 1, "1,2x49,1,2x49,1,2x49,1,2x49"}, {200, 1, "0,1x49,0x150"}};
    const double side = 512, size = 4 * side * side, each_s = 5 * 2 * side * (2 * size + side * side) / 100e9;
    for (size_t i = 0; i < SW_COUNT(cases); i++) {
        char settings[256];
        snprintf(settings, sizeof settings, "SHARDWEAVE_MEMORY=8G SHARDWEAVE_PREFETCH=2 SHARDWEAVE_SHARDS=%s",
                 cases[i].shards);
        sw_prediction plain, got;
        REQUIRE_OK(predict_with("sgd", settings, cases[i].n_ranks, 0, &plain));
        REQUIRE_OK(predict_with("muon", settings, cases[i].n_ranks, 0, &got));
        double matrices = (got.step_s - plain.step_s) / each_s;
        CHECK(fabs(matrices / cases[i].most_matrices - 1) < 0.2, "case %zu takes as long as %g matrices", i,
              matrices);
    }
}
