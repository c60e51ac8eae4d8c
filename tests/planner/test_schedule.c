/* The Schedule pass. */
#include "tests/planner/described.h"

#include <stdlib.h>

static const description one_block = {"SHARDWEAVE_COLLECTIVE=1", .n_ranks = 2, .batch = 2, .n_blocks = 1};

static void check_printout(description job, sw_choice choice, const char *wanted)
{
    described d;
    describe_job(job, &d);
    char *got = printout(&d.job, choice, SW_SCHEDULE_PASS);
    CHECK(strstr(got, wanted), "the schedule is:\n%s", got);
    free(got);
    forget_job(&d);
}

TEST(without_prefetching_the_schedule_is_fsdp_on_paper)
{
    check_printout(one_block, (sw_choice){1, .reshard = SW_ALWAYS},
                   "begin\n"
                   "unshard           0 embed\n"
                   "forward           0 embed\n"
                   "reshard           0 embed\n"
                   "unshard           1 block.0\n"
                   "forward           1 block.0\n"
                   "reshard           1 block.0\n"
                   "unshard           2 head\n"
                   "forward           2 head\n"
                   "backward          2 head\n"
                   "reduce-scatter    2 head\n"
                   "reshard           2 head\n"
                   "accumulate        2 head\n"
                   "unshard           3 block.0\n"
                   "backward          3 block.0\n"
                   "reduce-scatter    3 block.0\n"
                   "reshard           3 block.0\n"
                   "accumulate        3 block.0\n"
                   "unshard           4 embed\n"
                   "backward          4 embed\n"
                   "reduce-scatter    4 embed\n"
                   "reshard           4 embed\n"
                   "accumulate        4 embed\n"
                   "norm\n"
                   "update\n");
}

TEST(prefetching_reaches_into_the_next_micro_batch)
{
    description two_micro_batches = one_block;
    two_micro_batches.batch = 4;
    check_printout(two_micro_batches, (sw_choice){1, .prefetch = 1, .reshard = SW_ALWAYS},
                   "prefetch          0 embed, for the next micro-batch\n"
                   "backward          4 embed\n");
}

static sw_action *find(const sw_step_schedule *schedule, sw_action_kind kind, int64_t visit)
{
    sw_action *action = schedule->actions.at;
    while (action->kind != kind || action->visit != visit)
        action++;
    return action;
}

TEST(the_checker_of_schedules_names_the_rule_that_is_broken)
{
    described d;
    passes p;
    describe_job(one_block, &d);
    run_passes(&d.job, 0, (sw_choice){1, .reshard = SW_ALWAYS}, SW_SCHEDULE_PASS, &p);
    const sw_step_schedule *s = &p.schedules[SW_TRAIN];
    sw_action *unshard = find(s, SW_DO_UNSHARD, 1), *forward = find(s, SW_DO_FORWARD, 1);
    sw_action *reshard = find(s, SW_DO_RESHARD, 1), *send = find(s, SW_DO_REDUCE_SCATTER, 3);
    sw_action *last_sum = find(s, SW_DO_ACCUMULATE, 4);
    CHECK_CAUGHT(unshard->visit, 2, sw_step_schedule_check(s), "visit 1 computes without its weights");
    CHECK_CAUGHT(forward->visit, 2, sw_step_schedule_check(s), "out of the program's order");
    CHECK_CAUGHT(reshard->kind, SW_DO_PREFETCH, sw_step_schedule_check(s), "visit 1 is not resharded");
    CHECK_CAUGHT(send->visit, 4, sw_step_schedule_check(s), "before its backward pass");
    CHECK_CAUGHT(send->visit, 2, sw_step_schedule_check(s), "before its reduce-scatter");
    CHECK_CAUGHT(send->when, SW_IN_LAST, sw_step_schedule_check(s), "or all in the last");
    CHECK_CAUGHT(last_sum->visit, 3, sw_step_schedule_check(s), "gradient of visit 4");
    forget_passes(&p);
    forget_job(&d);
}
