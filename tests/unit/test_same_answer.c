/* Sharding does not change the answer, and scheduling does not change its bits. Runs on three ranks. */
#include "tests/unit/fixture.h"

#include <shardweave/mpi.h>

#include <stdio.h>

static outcome wanted, got;

TEST(every_layout_gives_one_ranks_answer)
{
    static const double shares[] = {3, 0, 1};
    const training layouts[] = {
        {.settings = "SHARDWEAVE_WORKERS=1"},
        {.settings = "SHARDWEAVE_WORKERS=1", .grain = &sw_default_grain},
        {.settings = "SHARDWEAVE_WORKERS=2 SHARDWEAVE_RESHARD=always"},
        {.settings = "SHARDWEAVE_WORKERS=2 SHARDWEAVE_TILES=5"}, /* parts of sequences */
        {.settings = "SHARDWEAVE_MICRO_BATCH=1"},
        {.settings = "SHARDWEAVE_MICRO_BATCH=3 SHARDWEAVE_TILES=2",
         .options = {.shares = shares, .n_shares = 3}},
        {.settings = "SHARDWEAVE_ISA=plain"},
        {.settings = "SHARDWEAVE_MICRO_BATCH=1", .mesh = "replicate"},
        {.mesh = "replicate", .options = {.shares = shares, .n_shares = 3}},
        {.mesh = "tensor"},
        {.settings = "SHARDWEAVE_WORKERS=2 SHARDWEAVE_TILES=5 SHARDWEAVE_RECOMPUTE=always", .mesh = "tensor"},
        {.settings = "SHARDWEAVE_SHARDS=1,0,7"},
        {.settings = "SHARDWEAVE_WORKERS=2 SHARDWEAVE_TILES=7 SHARDWEAVE_MICRO_BATCH=2", .alone = true},
    };
    train_tiny((training){"SHARDWEAVE_WORKERS=1", .alone = true, .grain = &sw_default_grain}, &wanted);
    for (size_t i = 0; i < SW_COUNT(layouts); i++) {
        train_tiny(layouts[i], &got);
        CHECK(difference(&wanted, &got) < 1e-5, "layout %zu is off by %g", i, difference(&wanted, &got));
    }
}

TEST(ranks_may_differ_in_workers_policy_and_budget)
{
    static const char *const own[] = {"SHARDWEAVE_WORKERS=1 STARPU_SCHED=lws",
                                      "SHARDWEAVE_WORKERS=3 STARPU_SCHED=shardweave",
                                      "SHARDWEAVE_WORKERS=2 SHARDWEAVE_MEMORY=2G"};
    int rank = 0;
    REQUIRE_OK(sw_job_join(&rank, NULL));
    train_tiny((training){.settings = "SHARDWEAVE_TILES=1,3,2"}, &wanted);
    char settings[128];
    snprintf(settings, sizeof settings, "%s SHARDWEAVE_SHARES=equal SHARDWEAVE_SHARDS=equal", own[rank % 3]);
    train_tiny((training){.settings = settings}, &got);
    CHECK(same_bits(&wanted, &got), "the same layout is off by %g", difference(&wanted, &got));
}

TEST(fewer_samples_than_ranks)
{
    train_tiny((training){.alone = true, .options = {.batch = 1}}, &wanted);
    train_tiny((training){.options = {.batch = 1}}, &got);
    CHECK(difference(&wanted, &got) < 1e-5, "off by %g", difference(&wanted, &got));
}

TEST(the_setting_gives_the_precision_that_a_program_leaves_open)
{
    for (int bf16 = 0; bf16 < 2; bf16++) {
        sw_context *context =
            context_with(bf16 ? "SHARDWEAVE_PRECISION=bf16" : "SHARDWEAVE_PRECISION=fp32", false);
        for (sw_precision given = SW_PRECISION_AUTO; given <= SW_PRECISION_BF16; given++) {
            sw_graph *graph = tiny_model(1, 0);
            sw_trainer *trainer = NULL;
            sw_trainer_options options = {sizeof options, TINY_BATCH, .precision = given};
            REQUIRE_OK(sw_trainer_create(context, graph, &options, &trainer));
            CU_ASSERT_EQUAL(trainer->job.compute_type == SW_BF16, given ? given == SW_PRECISION_BF16 : bf16);
            sw_trainer_destroy(trainer);
            sw_graph_destroy(graph);
        }
        sw_context_destroy(context);
    }
}

TEST(bf16_is_close_and_not_the_same)
{
    const training in_bf16[] = {{.options = {.precision = SW_PRECISION_BF16}},
                                {.options = {.precision = SW_PRECISION_BF16}, .alone = true},
                                {.settings = "SHARDWEAVE_WIRE=bf16"}};
    train_tiny((training){.alone = true}, &wanted);
    for (size_t i = 0; i < SW_COUNT(in_bf16); i++) {
        train_tiny(in_bf16[i], &got);
        double apart = difference(&wanted, &got);
        CHECK(apart > 1e-6 && apart < 0.02, "case %zu is off by %g", i, apart);
    }
}

static void check_same_bits(const char *layout, sw_trainer_options options)
{
    static const char *const schedules[] = {
        "STARPU_SCHED=eager SHARDWEAVE_RESHARD=always",
        "STARPU_SCHED=prio SHARDWEAVE_RECOMPUTE=always",
        "STARPU_SCHED=lws SHARDWEAVE_PREFETCH=0",
        "STARPU_SCHED=dmda SHARDWEAVE_RESHARD=2 SHARDWEAVE_RECOMPUTE=2,2",
        "STARPU_SCHED=dmdas SHARDWEAVE_FOREACH=0",
        "SHARDWEAVE_COLLECTIVE=1 SHARDWEAVE_RESHARD=always SHARDWEAVE_PREFETCH=0",
        "SHARDWEAVE_COLLECTIVE=1 SHARDWEAVE_RESHARD=always SHARDWEAVE_PREFETCH=1 SHARDWEAVE_RECOMPUTE=always",
        "SHARDWEAVE_COLLECTIVE=4K SHARDWEAVE_RESHARD=always SHARDWEAVE_PREFETCH=9 SHARDWEAVE_WORKERS=1",
        "SHARDWEAVE_COLLECTIVE=1 SHARDWEAVE_RESHARD=never SHARDWEAVE_DELAY=random",
        "SHARDWEAVE_COLLECTIVE=1 SHARDWEAVE_RESHARD=always SHARDWEAVE_DELAY=random STARPU_SCHED=lws",
    };
    char settings[256];
    train_tiny((training){layout, .options = options}, &wanted);
    for (size_t i = 0; i < SW_COUNT(schedules) + SW_N_TASK_KINDS; i++) {
        if (i < SW_COUNT(schedules))
            snprintf(settings, sizeof settings, "%s %s", layout, schedules[i]);
        else
            snprintf(settings, sizeof settings,
                     "%s SHARDWEAVE_COLLECTIVE=1 SHARDWEAVE_RESHARD=always SHARDWEAVE_DELAY=%s=200us", layout,
                     sw_task_kind_name((sw_task_kind)(i - SW_COUNT(schedules))));
        train_tiny((training){settings, .options = options}, &got);
        CHECK(same_bits(&wanted, &got), "%s changes the result by %g", settings, difference(&wanted, &got));
    }
}

TEST(scheduling_leaves_the_bits_alone)
{
    check_same_bits("SHARDWEAVE_WORKERS=2 SHARDWEAVE_TILES=2 SHARDWEAVE_MICRO_BATCH=1",
                    (sw_trainer_options){.optimizer = "adamw"});
}

TEST(scheduling_leaves_the_bits_alone_in_bf16)
{
    check_same_bits("SHARDWEAVE_WORKERS=1 SHARDWEAVE_TILES=1 SHARDWEAVE_MICRO_BATCH=2",
                    (sw_trainer_options){.precision = SW_PRECISION_BF16});
}

/* Unshards claim only to read the buffers that they receive weights or looked-up rows in, so forward no
 * longer waits for them. All of them do, because collectives start in order: under some schedules, waiting
 * for a later one would hide the loss of a single dependency. Ids are in the exchange pool, and must still be
 * waited for. */
static void remove_dependencies(sw_plan *plan)
{
    for (int64_t t = plan->routines[SW_TRAIN].begin; t < plan->routines[SW_TRAIN].end; t++) {
        sw_planned_task *task = &plan->tasks.at[t];
        for (int64_t i = task->messages.begin; task->task.kind == SW_UNSHARD && i < task->messages.end; i++) {
            const sw_message *message = &plan->messages.at[i];
            if (!message->send && plan->buffers.at[message->buffer].pool != SW_POOL_EXCHANGE)
                task->task.accesses[message->access].mode = SW_READS;
        }
    }
}

/* The delay must outlast the tasks before it, which on a busy machine may take long. */
TEST(a_missing_dependency_is_caught)
{
    bool is_caught = false;
    for (int delay_ms = 10; !is_caught && delay_ms <= 160; delay_ms *= 4) {
        char settings[128];
        snprintf(settings, sizeof settings,
                 "SHARDWEAVE_COLLECTIVE=4K SHARDWEAVE_RESHARD=always SHARDWEAVE_DELAY=unshard=%dms",
                 delay_ms);
        train_tiny((training){.settings = settings}, &wanted);
        train_tiny((training){settings, .tamper = remove_dependencies}, &got);
        is_caught = !same_bits(&wanted, &got);
    }
    CHECK(is_caught, "the delays did not expose the race");
}
