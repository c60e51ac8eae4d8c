/* A plan is one rank's tasks and memory, as plain data. Building one starts neither StarPU nor MPI, and
 * allocates no tensor. plan.c runs the passes that make it.
 *
 * Tasks stand in an order in which they could run one by one. When they do run, nothing but their accesses
 * orders them. A plan holds one micro-batch: a step submits a routine's tasks before its norm task once for
 * each micro-batch, and then the rest. */
#ifndef SW_TASKS_PLAN_PLAN_H
#define SW_TASKS_PLAN_PLAN_H

#include "tasks/allocate/allocate.h"

/* The headers of the passes describe the fields that they make. */
typedef struct sw_plan {
    sw_choice choice;
    int64_t n_micro_batches; /* A step has this many. For packed samples, a large batch has. */
    bool is_too_large;       /* It outgrew the job's most_list_bytes, so it is incomplete. */

    /* From Lower and Place */
    sw_graph *part; /* This rank runs this part of the job's graph or, if it is NULL, the whole. */
    sw_sharding sharding;

    /* From Tile */
    sw_shard_storage *shards;
    sw_buffer_id counters, decision;
    sw_tiling tilings[2];
    int64_t scratch_bytes;

    /* From Group */
    sw_range routines[SW_N_ROUTINES];
    int64_t norm_tasks[SW_N_ROUTINES];
    sw_task_list tasks;
    sw_call_list calls;
    sw_view_list views;
    sw_message_list messages;
    sw_buffer_list buffers;

    /* From Allocate */
    sw_access_list accesses;
    sw_size_list slot_bytes;
    sw_memory_nodes *slot_nodes;
    int64_t pool_bytes[SW_N_POOLS];
    int64_t host_bytes, accelerator_bytes, staging_bytes;
} sw_plan;

typedef enum sw_planner_pass {
    SW_LOWER_PASS,
    SW_PLACE_PASS,
    SW_SCHEDULE_PASS,
    SW_TILE_PASS,
    SW_ROUTE_PASS,
    SW_GROUP_PASS,
    SW_ALLOCATE_PASS,
    SW_N_PASSES
} sw_planner_pass;

extern const char *const sw_pass_names[SW_N_PASSES];

/* Builds a plan, and runs the checker of each pass. The job must outlive the plan. Free the plan even after a
 * failure. */
sw_status sw_plan_build(const sw_job *job, int rank, sw_choice choice, sw_plan *plan);
void sw_plan_free(sw_plan *plan);

/* Does the same without the checkers, for a plan that is only measured. */
sw_status sw_plan_build_unchecked(const sw_job *job, int rank, sw_choice choice, sw_plan *plan);

/* Prints what one pass makes of a step. */
sw_status sw_plan_dump(const sw_job *job, int rank, sw_choice choice, sw_planner_pass pass, FILE *out);

/* Writes a few words on what a task does: its operations, or its bytes. */
void sw_describe_work(const sw_plan *plan, const sw_planned_task *task, char *text, size_t capacity);

static inline sw_view sw_piece_view(const sw_plan *plan, int64_t piece, int which)
{
    return plan->views.at[sw_piece_view_index(&plan->sharding, plan->shards, piece, which)];
}

/* Returns the tasks of the routine that a step of the job runs. */
static inline sw_range sw_plan_step(const sw_plan *plan)
{
    int routine = SW_TRAIN;
    while (routine > SW_INFER && sw_length(plan->routines[routine]) == 0)
        routine--;
    return plan->routines[routine];
}

#endif
