/* The later passes can plan any schedule that its checker accepts. The linker's --wrap puts these in the
 * place of tasks/schedule/fsdp.c. Runs on four ranks. */
#include "tests/planner/described.h"

#include <stdlib.h>

typedef void scheduler(sw_step_schedule *schedule, const sw_choice *choice);

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
scheduler __real_sw_schedule_fsdp, __wrap_sw_schedule_fsdp;
static scheduler *in_use = __real_sw_schedule_fsdp;

void __wrap_sw_schedule_fsdp(sw_step_schedule *schedule, const sw_choice *choice)
{
    in_use(schedule, choice);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

static void add_for_all(sw_step_schedule *s, sw_action_kind kind, sw_when when)
{
    for (int64_t v = 0; v < (int64_t)s->visits.n; v++)
        sw_schedule_add(s, kind, v, when);
}

/* Gathers everything, computes everything, and only then reduces. Nothing overlaps. */
static void in_phases(sw_step_schedule *s, const sw_choice *choice)
{
    (void)choice;
    add_for_all(s, SW_DO_UNSHARD, SW_IN_EVERY);
    for (int64_t v = 0; v < (int64_t)s->visits.n; v++) {
        sw_schedule_add(s, SW_DO_FORWARD, v, SW_IN_EVERY);
        sw_schedule_add(s, SW_DO_BACKWARD, v, SW_IN_EVERY);
    }
    add_for_all(s, SW_DO_RESHARD, SW_IN_EVERY);
    add_for_all(s, SW_DO_REDUCE_SCATTER, SW_IN_EVERY);
    add_for_all(s, SW_DO_ACCUMULATE, SW_IN_EVERY);
}

/* Each rank keeps whole gradients, and sends them once a step, as under PyTorch's no_sync. */
static void reducing_once(sw_step_schedule *s, const sw_choice *choice)
{
    (void)choice;
    for (int64_t v = 0; v < (int64_t)s->visits.n; v++) {
        sw_schedule_add(s, SW_DO_PREFETCH, v, SW_IN_EVERY);
        sw_schedule_add(s, SW_DO_FORWARD, v, SW_IN_EVERY);
        sw_schedule_add(s, SW_DO_BACKWARD, v, SW_IN_EVERY);
        sw_schedule_add(s, SW_DO_REDUCE_SCATTER, v, SW_IN_LAST);
        sw_schedule_add(s, SW_DO_RESHARD, v, SW_IN_EVERY);
    }
    add_for_all(s, SW_DO_ACCUMULATE, SW_IN_LAST);
}

TEST(other_schedules_give_one_ranks_answer)
{
    static scheduler *const others[] = {in_phases, reducing_once};
    static const training layouts[] = {
        {.settings = "SHARDWEAVE_MICRO_BATCH=1 SHARDWEAVE_COLLECTIVE=1 SHARDWEAVE_RESHARD=always"},
        {.settings = "SHARDWEAVE_MICRO_BATCH=1 SHARDWEAVE_SHARES=1,0,0,0 SHARDWEAVE_TILES=2"},
        {"SHARDWEAVE_MICRO_BATCH=1 SHARDWEAVE_COLLECTIVE=1", .mesh = "replicate=2,shard=2"},
        {"SHARDWEAVE_MICRO_BATCH=1 SHARDWEAVE_COLLECTIVE=1", .mesh = "shard=2,tensor=2"}};
    static outcome wanted, got;
    train_tiny((training){.alone = true}, &wanted);
    for (size_t i = 0; i < SW_COUNT(others) * SW_COUNT(layouts); i++) {
        scheduler *before = in_use;
        in_use = others[i / SW_COUNT(layouts)];
        train_tiny(layouts[i % SW_COUNT(layouts)], &got);
        in_use = before;
        CHECK(difference(&wanted, &got) < 1e-5, "case %zu is off by %g", i, difference(&wanted, &got));
    }
}

static void never_resharding(sw_step_schedule *s, const sw_choice *choice)
{
    (void)choice;
    for (int64_t v = 0; v < (int64_t)s->visits.n; v++) {
        sw_schedule_add(s, SW_DO_UNSHARD, v, SW_IN_EVERY);
        sw_schedule_add(s, SW_DO_FORWARD, v, SW_IN_EVERY);
        sw_schedule_add(s, SW_DO_BACKWARD, v, SW_IN_EVERY);
    }
    add_for_all(s, SW_DO_REDUCE_SCATTER, SW_IN_EVERY);
    add_for_all(s, SW_DO_ACCUMULATE, SW_IN_EVERY);
}

TEST(a_schedule_that_breaks_a_rule_is_refused_and_still_printed)
{
    described d;
    describe_job((description){"SHARDWEAVE_COLLECTIVE=1", .n_ranks = 2}, &d);
    char *text = NULL;
    size_t size;
    FILE *out = open_memstream(&text, &size);
    CU_ASSERT_PTR_NOT_NULL_FATAL(out);
    scheduler *before = in_use;
    in_use = never_resharding;
    sw_status status = sw_plan_dump(&d.job, 0, (sw_choice){.micro_batch = 1}, SW_SCHEDULE_PASS, out);
    in_use = before;
    fclose(out);
    CHECK(status == SW_ERR_STATE && strstr(sw_last_error(), "for training, visit 0 (embed) is not resharded"),
          "the error is: %s", sw_last_error());
    CHECK(strstr(text, "unshard           1 block.0\n"), "the printout is:\n%s", text);
    free(text);
    forget_job(&d);
}
