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
                   "unshard           4 embed (nothing to gather)\n"
                   "backward          4 embed\n"
                   "reduce-scatter    4 embed\n"
                   "reshard           4 embed (nothing to free)\n"
                   "accumulate        4 embed\n"
                   "gradient norm\n"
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

TEST(a_merged_visit_is_named_by_its_first_and_last_unit)
{
    check_printout((description){.n_ranks = 2}, (sw_choice){.micro_batch = 1},
                   "forward           0 embed..head\n");
}

static int count_lines(const char *text, const char *start, const char *unless)
{
    int n = 0;
    for (const char *line = text, *end; (end = strchr(line, '\n')); line = end + 1) {
        const char *mark = strstr(line, unless);
        n += strncmp(line, start, strlen(start)) == 0 && !(mark && mark < end);
    }
    return n;
}

TEST(the_gathers_that_are_not_marked_as_idle_are_those_that_tile_makes)
{
    for (int i = 0; i < 12; i++) {
        sw_choice choice = {1, .prefetch = i % 3, .reshard = i / 3 % 2 ? SW_ALWAYS : 0};
        described d;
        passes p;
        describe_job((description){"SHARDWEAVE_COLLECTIVE=1", .n_ranks = 1 + i / 6, .batch = 4}, &d);
        run_passes(&d.job, 0, choice, SW_TILE_PASS, &p);
        int n_made = 0;
        SW_EACH (collective, p.tiled.collectives)
            n_made += collective->type == SW_ALL_GATHER && collective->tag.kind == SW_UNSHARD &&
                      !collective->is_continued;
        char *text = printout(&d.job, choice, SW_SCHEDULE_PASS);
        int n_gathers = count_lines(text, choice.prefetch ? "prefetch" : "unshard", "(nothing to gather)");
        bool frees = count_lines(text, "reshard", "(nothing to free)") > 0;
        CHECK(n_gathers == n_made && frees == (n_made && choice.reshard), "Tile makes %d gathers of:\n%s",
              n_made, text);
        free(text);
        forget_passes(&p);
        forget_job(&d);
    }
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
    CHECK_CAUGHT(unshard->visit, 2, sw_step_schedule_check(s),
                 "visit 1 (block.0) computes without its weights");
    CHECK_CAUGHT(forward->visit, 2, sw_step_schedule_check(s), "out of the program's order");
    CHECK_CAUGHT(reshard->kind, SW_DO_PREFETCH, sw_step_schedule_check(s),
                 "visit 1 (block.0) is not resharded");
    CHECK_CAUGHT(send->visit, 4, sw_step_schedule_check(s), "before its backward pass");
    CHECK_CAUGHT(send->visit, 2, sw_step_schedule_check(s), "before its reduce-scatter");
    CHECK_CAUGHT(send->when, SW_IN_LAST, sw_step_schedule_check(s), "or all in the last");
    CHECK_CAUGHT(last_sum->visit, 3, sw_step_schedule_check(s), "visit 4 (embed) is not accumulated");
    forget_passes(&p);
    forget_job(&d);
}
