/* Runs the planner's passes. Each one makes its result from those before it, and is then printed if that was
 * asked for, and checked. */
#include "tasks/plan/plan.h"

#include "base/text.h"
#include "tasks/program/lower.h"
#include "tasks/program/split.h"

#include <stdlib.h>

const char *const sw_pass_names[SW_N_PASSES] = {"lower", "place", "schedule", "tile",
                                                "route", "group", "allocate"};

typedef struct build {
    const sw_job *job;
    int rank;
    sw_choice choice;
    unsigned goals[SW_N_ROUTINES];
    sw_routine step; /* A step of the job runs this routine, and printouts show it. */
    bool checks;

    /* These are the results, in the order in which they are made. */
    sw_graph *part;
    sw_program programs[SW_N_ROUTINES];
    sw_sharding *sharding;
    sw_step_schedule schedules[SW_N_ROUTINES];
    sw_tiled tiled;
    sw_routed routed;
    sw_grouped grouped;
    sw_allocation allocation;

    sw_printer printer; /* It is made only if Tile or a later pass is printed. */
} build;

static sw_status start_printer(build *b, const sw_view_list *views, FILE *out)
{
    b->printer = (sw_printer){b->job, b->rank, .out = out};
    return sw_name_buffers(&b->printer, b->sharding, &b->tiled, views);
}

/* In each of these, `out` is NULL unless the pass is to be printed. */

static sw_status lower(build *b, FILE *out)
{
    SW_TRY(sw_graph_split(b->job, b->rank, &b->part));
    for (sw_routine r = 0; r < SW_N_ROUTINES; r++)
        if (b->goals[r])
            SW_TRY(sw_lower(b->job, b->part ? b->part : b->job->graph, b->goals[r], &b->programs[r]));
    if (b->job->training)
        SW_TRY(sw_add_recomputation(&b->programs[SW_TRAIN], b->choice.recompute));
    if (out)
        sw_program_print(b->job, &b->programs[b->step], out);
    for (sw_routine r = 0; b->checks && r < SW_N_ROUTINES; r++)
        SW_TRY(sw_program_check(&b->programs[r]));
    return SW_OK;
}

static sw_status place(build *b, FILE *out)
{
    SW_TRY(sw_place_parameters(b->job, b->part ? b->part : b->job->graph, &b->programs[SW_PUBLISH], b->rank,
                               &b->choice, b->sharding));
    if (out)
        sw_sharding_print(b->job, b->sharding, out);
    return b->checks ? sw_sharding_check(b->sharding) : SW_OK;
}

/* The checker always runs, since it is quick and Tile relies on its rules. If a routine's schedule breaks
 * one, that schedule is printed in place of the step's. */
static sw_status check_and_print_schedules(const build *b, FILE *out)
{
    static const char *const names[SW_N_ROUTINES] = {[SW_PUBLISH] = "publishing",
                                                     [SW_INFER] = "inference",
                                                     [SW_EVALUATE] = "evaluation",
                                                     [SW_TRAIN] = "training"};
    sw_routine shown = b->step;
    sw_status status = SW_OK;
    for (sw_routine r = SW_N_ROUTINES; status == SW_OK && r-- > 0;) {
        status = sw_step_schedule_check(&b->schedules[r]);
        if (status == SW_ERR_STATE) {
            sw_fail(status, "in the schedule for %s, %s", names[r], sw_last_error());
            shown = r;
        }
    }
    if (out)
        SW_TRY(sw_step_schedule_print(&b->schedules[shown], b->sharding, names[shown], out));
    return status;
}

static sw_status schedule(build *b, FILE *out)
{
    SW_TRY(sw_schedule_publishing(&b->schedules[SW_PUBLISH]));
    for (sw_routine r = SW_INFER; r < SW_N_ROUTINES; r++)
        if (b->goals[r])
            SW_TRY(sw_schedule_step(b->job, &b->choice, &b->programs[r], b->sharding, &b->schedules[r]));
    return check_and_print_schedules(b, out);
}

static sw_status tile(build *b, FILE *out)
{
    SW_TRY(sw_tile_schedules(b->job, b->rank, &b->choice, b->sharding, b->programs, b->schedules, &b->tiled));
    if (out) {
        SW_TRY(start_printer(b, &b->tiled.work.views, out));
        sw_tiled_print(&b->printer, &b->tiled, b->step);
    }
    return b->checks ? sw_tiled_check(&b->tiled) : SW_OK;
}

static sw_status route(build *b, FILE *out)
{
    SW_TRY(sw_route_collectives(&b->tiled, b->rank, &b->routed));
    if (out) {
        SW_TRY(start_printer(b, &b->routed.work.views, out));
        sw_routed_print(&b->printer, &b->routed, b->step);
    }
    return b->checks ? sw_routed_check(&b->routed, b->rank) : SW_OK;
}

static sw_status group(build *b, FILE *out)
{
    SW_TRY(sw_group_calls(&b->routed, b->rank, &b->grouped));
    sw_routed_free(&b->routed);
    if (out) {
        SW_TRY(start_printer(b, &b->grouped.views, out));
        sw_grouped_print(&b->printer, &b->grouped, b->step);
    }
    return b->checks ? sw_grouped_check(&b->grouped) : SW_OK;
}

static sw_status allocate(build *b, FILE *out)
{
    SW_TRY(sw_allocate(b->job, b->rank, &b->grouped, &b->allocation));
    if (out) {
        SW_TRY(start_printer(b, &b->grouped.views, out));
        SW_TRY(sw_allocation_print(&b->printer, &b->grouped, &b->allocation));
    }
    return b->checks ? sw_allocation_check(&b->grouped, &b->allocation, b->schedules[b->step].repeats)
                     : SW_OK;
}

static sw_status (*const passes[SW_N_PASSES])(build *b, FILE *out) = {lower, place, schedule, tile,
                                                                      route, group, allocate};

/* ---- Around the passes ---- */

static build start_build(const sw_job *job, int rank, sw_plan *plan, bool checks)
{
    unsigned all = sw_goals_of(job);
    build b = {job,
               rank,
               plan->choice,
               .goals = {[SW_PUBLISH] = all, /* The sharding must suit every routine. */
                         [SW_INFER] = all & SW_FOR_OUTPUTS,
                         [SW_EVALUATE] = all & SW_FOR_LOSS,
                         [SW_TRAIN] = job->training ? SW_FOR_LOSS | SW_FOR_GRADIENTS : 0},
               .step = SW_TRAIN,
               .checks = checks,
               .sharding = &plan->sharding};
    while (b.step > SW_INFER && !b.goals[b.step])
        b.step--;
    return b;
}

/* Moves what runs into the plan, and frees the rest. */
static void end_build(build *b, sw_plan *plan)
{
    plan->is_too_large = b->tiled.work.is_too_large || b->routed.work.is_too_large;
    plan->part = b->part;

    plan->shards = b->tiled.shards;
    plan->counters = b->tiled.counters;
    plan->decision = b->tiled.decision;
    plan->scratch_bytes = b->tiled.scratch_bytes;
    memcpy(plan->tilings, b->tiled.tilings, sizeof plan->tilings);
    b->tiled.shards = NULL;

    memcpy(plan->routines, b->grouped.routines, sizeof plan->routines);
    memcpy(plan->norm_tasks, b->grouped.norm_tasks, sizeof plan->norm_tasks);
    plan->tasks = b->grouped.tasks;
    plan->calls = b->grouped.calls;
    plan->views = b->grouped.views;
    plan->messages = b->grouped.messages;
    plan->buffers = b->grouped.buffers;
    free(b->grouped.kept_until);

    plan->accesses = b->allocation.accesses;
    plan->slot_bytes = b->allocation.slot_bytes;
    plan->slot_nodes = b->allocation.slot_nodes;
    plan->staging_bytes = b->allocation.staging_bytes;
    plan->host_bytes = b->allocation.host_bytes;
    plan->accelerator_bytes = b->allocation.accelerator_bytes;
    memcpy(plan->pool_bytes, b->allocation.pool_bytes, sizeof plan->pool_bytes);

    for (sw_routine r = 0; r < SW_N_ROUTINES; r++) {
        sw_program_free(&b->programs[r]);
        sw_step_schedule_free(&b->schedules[r]);
    }
    sw_tiled_free(&b->tiled);
    free(b->printer.names.at);
    sw_routed_free(&b->routed);
}

/* Runs the passes up to `last`, and prints that one to `out` unless that is NULL. */
static sw_status run_passes(const sw_job *job, int rank, sw_choice choice, bool checks, sw_planner_pass last,
                            FILE *out, sw_plan *plan)
{
    *plan = (sw_plan){choice, .n_micro_batches = sw_job_n_micro_batches(job, &choice)};
    build b = start_build(job, rank, plan, checks);
    sw_status status = SW_OK;
    for (sw_planner_pass pass = 0; status == SW_OK && pass <= last; pass++) {
        status = passes[pass](&b, pass == last ? out : NULL);
        if (status == SW_ERR_STATE)
            sw_fail(status, "the planner's %s pass has a fault: %s", sw_pass_names[pass], sw_last_error());
    }
    end_build(&b, plan);
    return status;
}

sw_status sw_plan_build(const sw_job *job, int rank, sw_choice choice, sw_plan *plan)
{
    return run_passes(job, rank, choice, true, SW_ALLOCATE_PASS, NULL, plan);
}

sw_status sw_plan_build_unchecked(const sw_job *job, int rank, sw_choice choice, sw_plan *plan)
{
    return run_passes(job, rank, choice, false, SW_ALLOCATE_PASS, NULL, plan);
}

sw_status sw_plan_dump(const sw_job *job, int rank, sw_choice choice, sw_planner_pass pass, FILE *out)
{
    sw_plan plan;
    sw_status status = run_passes(job, rank, choice, true, pass, out, &plan);
    sw_plan_free(&plan);
    return status;
}

void sw_plan_free(sw_plan *plan)
{
    sw_sharding_free(&plan->sharding);
    sw_graph_destroy(plan->part);
    free(plan->shards);
    free(plan->tasks.at);
    free(plan->calls.at);
    free(plan->views.at);
    free(plan->messages.at);
    free(plan->buffers.at);
    free(plan->accesses.at);
    free(plan->slot_bytes.at);
    free(plan->slot_nodes);
    *plan = (sw_plan){0};
}

void sw_describe_work(const sw_plan *plan, const sw_planned_task *task, char *text, size_t capacity)
{
    *text = '\0';
    if (task->task.collective)
        sw_append(text, capacity, "%.0f KiB in and out", (double)task->task.wire_bytes / SW_KIB);
    for (int64_t call = task->calls.begin; call < task->calls.end; call++) {
        const char *name = plan->calls.at[call].codelet->name;
        if (!strstr(text, name))
            sw_append(text, capacity, "%s%s", *text ? ", " : "", name);
    }
}
