/* A plan: one rank's tasks and memory, as plain data. Building one starts neither StarPU nor MPI and
 * allocates no tensor.
 *
 * Tasks stand in an order in which they could run one by one. Their accesses, which are derived from what
 * their calls and messages touch, are all that orders them when they run. */
#ifndef SW_TASKS_PLAN_PLAN_H
#define SW_TASKS_PLAN_PLAN_H

#include "sched/task.h"
#include "tasks/plan/sharding.h"

typedef int32_t sw_buffer_id; /* 0 is none */

/* Buffers of one pool share a slot when their lives do not overlap. The next user then waits for the last,
 * and that is what paces prefetching. */
typedef enum sw_pool {
    SW_POOL_STATE,    /* lives from step to step, in a slot of its own */
    SW_POOL_WEIGHTS,  /* gathered for a while */
    SW_POOL_EXCHANGE, /* activations in transit, which must neither wait for other work's slots nor hold it up
                       */
    SW_POOL_WORK,     /* activations and gradients */
    SW_N_POOLS
} sw_pool;

/* A plan for packed samples has one micro-batch, which a step may run several times. This says in which of
 * those a call or a message takes place. Any other plan runs once, as both the first and the last. */
typedef enum sw_occasion { SW_IN_EVERY, SW_IN_FIRST, SW_IN_LAST } sw_occasion;

/* Whether a message holds a whole micro-batch of packed positions, this rank's or the peer's. If so, only
 * those that are in use travel. */
typedef enum sw_sizing { SW_FIXED_SIZE, SW_BY_OWN_POSITIONS, SW_BY_PEERS_POSITIONS } sw_sizing;

/* The room that a packed micro-batch has, for positions or for targets. */
typedef struct sw_tiling {
    int64_t n_tiles, tile_size;
} sw_tiling;

static inline int64_t sw_tiling_room(const sw_tiling *tiling)
{
    return tiling->n_tiles * tiling->tile_size;
}

typedef struct sw_buffer {
    int64_t bytes;
    sw_pool pool;
    int32_t slot;
    int32_t last_writer, last_user; /* tasks, while the plan is being built */
    int32_t kept_until;             /* nothing before this task may have its slot */
    sw_range life;                  /* in the order of all calls and collectives */

    /* If it holds packed positions: the first that it has room for, the elements of each, and whether they
     * are only those with a target. Otherwise `position_elements` is 0. */
    int64_t first_position, position_elements;
    bool selected;
} sw_buffer;

/* An operand of a call. */
typedef struct sw_view {
    sw_buffer_id buffer;
    int32_t access;
    int64_t first, count; /* elements */
    int64_t width;
    sw_dtype dtype;
    uint8_t mode; /* an sw_mode */
    bool fresh;   /* a sum that holds nothing yet */
    bool whole;   /* it starts with the sample or the packed micro-batch, wherever the call's rows do */
    bool carries; /* that sum goes on from one run of a packed micro-batch to the next */
} sw_view;

typedef struct sw_planned_call {
    const sw_codelet *codelet;
    const void *attributes;
    int32_t node, task;
    sw_range views;
    bool batched;     /* its rows are cut short when the batch is */
    bool selected;    /* they are the positions that have a target */
    uint8_t occasion; /* an sw_occasion */
    bool for_peer;    /* they are the whole micro-batch of another rank, */
    int32_t share;    /* which has this share of the batch */
    int64_t first_row, rows, positions;
    sw_range slab, part;
} sw_planned_call;

typedef struct sw_planned_task {
    sw_task task;
    sw_range calls, messages, accesses;
    sw_buffer_id after; /* a collective also waits for this buffer's writer, and the next writer for it */
    double flops;       /* of a collective: those that one worker of a busier peer must do first */
    double memory_bytes;
    int64_t far_bytes;  /* of its wire_bytes, to and from other hosts */
    int64_t live_bytes; /* of all buffers in use at its start */
} sw_planned_task;

/* Where this rank's part of a bucket lives. */
typedef struct sw_home {
    bool kept; /* on every rank, once gathered */
    sw_view master;
    sw_view published;     /* as peers gather it: the master itself, or its bf16 copy */
    sw_buffer_id gathered; /* if the whole bucket stays, with `published` in its place inside */
    sw_buffer_id state;
    int64_t piece_views; /* where those of its first piece stand among the plan's views */
} sw_home;

/* What is recorded of each piece of a trainable bucket. They have no buffer unless the piece is this rank's.
 * The gradient is the sum over the job, and lasts to the end of SW_TRAIN. */
enum { SW_GRADIENT_VIEW, SW_FIRST_STATE_VIEW, SW_PIECE_VIEWS = SW_FIRST_STATE_VIEW + SW_MAX_STATES };

typedef enum sw_routine {
    SW_PUBLISH, /* after the master weights were set */
    SW_INFER,   /* the outputs; this and the next two are empty where the job has no use for them */
    SW_EVALUATE,
    SW_TRAIN,
    SW_N_ROUTINES
} sw_routine;

typedef struct sw_plan {
    sw_choice choice;
    bool is_trial;           /* for judging a choice by; it cannot run */
    bool is_too_large;       /* for the job's most_list_bytes, so it is incomplete */
    int64_t n_messages;      /* of which a trial lists only a few */
    int64_t n_micro_batches; /* that were planned */
    sw_graph *part;          /* of the job's graph, that this rank runs; NULL if it runs the whole */
    sw_sharding sharding;
    sw_home *homes;        /* by bucket */
    sw_buffer_id counters; /* the optimizers', as sw_counters_at() lays them out */
    sw_buffer_id decision;
    sw_tiling tilings[2]; /* if samples are packed: for all positions, and for the selected ones */

    sw_range routines[SW_N_ROUTINES];  /* of tasks; they share the slots */
    int64_t norm_tasks[SW_N_ROUTINES]; /* the task from which on each judges the step and applies it */
    SW_LIST(sw_planned_task) tasks;
    SW_LIST(sw_planned_call) calls;
    SW_LIST(sw_view) views;
    SW_LIST(sw_message) messages;
    SW_LIST(sw_access) accesses;

    SW_LIST(sw_buffer) buffers;
    SW_LIST(int64_t) slot_bytes;
    sw_memory_nodes *slot_nodes;
    int64_t pool_bytes[SW_N_POOLS];
    int64_t host_bytes, accelerator_bytes; /* of the slots, that may become resident on each side */
    int64_t scratch_bytes;                 /* for each worker */
} sw_plan;

/* Plans only the step, and at most `micro_batch_limit` micro-batches of it, which is enough to judge a choice
 * by; INT64_MAX gives a plan that can run. The job must outlive the plan. Free it even after a failure. */
sw_status sw_plan_build(const sw_job *job, int rank, sw_choice choice, int64_t micro_batch_limit,
                        sw_plan *plan);
void sw_plan_free(sw_plan *plan);

/* A few words on what a task does: its operations, or its bytes. */
void sw_describe_work(const sw_plan *plan, const sw_planned_task *task, char *text, size_t capacity);

static inline sw_view sw_piece_view(const sw_plan *plan, int64_t piece, int which)
{
    int64_t bucket = plan->sharding.blocks.at[plan->sharding.pieces.at[piece].block].bucket;
    int64_t place = piece - plan->sharding.buckets.at[bucket].pieces.begin;
    return plan->views.at[plan->homes[bucket].piece_views + place * SW_PIECE_VIEWS + which];
}

/* The routine that a step of the job runs. */
static inline sw_range sw_plan_step(const sw_plan *plan)
{
    int routine = SW_TRAIN;
    while (routine > SW_INFER && sw_length(plan->routines[routine]) == 0)
        routine--;
    return plan->routines[routine];
}

#endif
