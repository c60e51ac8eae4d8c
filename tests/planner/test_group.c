/* The Group pass. */
#include "tests/planner/described.h"

static double calls_a_task(double flops_per_s)
{
    described d;
    passes p;
    describe_job((description){0}, &d);
    sw_device device = *d.job.device;
    device.nominal_speed.flops_per_s = flops_per_s;
    d.job.device = &device;
    run_passes(&d.job, 0, (sw_choice){.micro_batch = 1}, SW_GROUP_PASS, &p);
    REQUIRE_OK(sw_grouped_check(&p.grouped));
    double calls = (double)p.grouped.calls.n / (double)p.grouped.tasks.n;
    forget_passes(&p);
    forget_job(&d);
    return calls;
}

TEST(short_calls_share_a_task_and_long_ones_do_not)
{
    double when_short = calls_a_task(1e12), when_long = calls_a_task(1);
    CHECK(when_short > 3 * when_long, "a task has %g short calls, and %g long ones", when_short, when_long);
}

TEST(the_checker_of_tasks_finds_a_read_before_its_write_and_a_task_that_is_left_out)
{
    described d;
    passes p;
    describe_job((description){.n_ranks = 2, .batch = 4}, &d);
    run_passes(&d.job, 0, (sw_choice){.micro_batch = 1}, SW_GROUP_PASS, &p);
    sw_grouped *g = &p.grouped;
    sw_planned_call *norm = g->calls.at;
    while (strcmp(norm->codelet->name, "norm") != 0)
        norm++;
    sw_view *result = &g->views.at[norm->views.begin];
    CHECK_CAUGHT(result->mode, SW_READS, sw_grouped_check(g), "before anything has written it");
    CHECK_CAUGHT(g->tasks.at[norm->task].when, SW_IN_LAST, sw_grouped_check(g), "is left out");
    forget_passes(&p);
    forget_job(&d);
}
