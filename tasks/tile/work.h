/* A rank's work, as the Tile and Route passes write it: kernel calls on views of buffers, in an order in
 * which they could run one by one. Buffers have no addresses yet, and calls have no tasks. This is plain
 * data. Once memory has run out, adding to it does nothing harmful. */
#ifndef SW_TASKS_TILE_WORK_H
#define SW_TASKS_TILE_WORK_H

#include "sched/task.h"
#include "tasks/schedule/schedule.h"

typedef int32_t sw_buffer_id; /* 0 is none. */

/* Only buffers of one pool can share memory. */
typedef enum sw_pool {
    SW_POOL_STATE,    /* It lives from step to step, and shares with nothing. */
    SW_POOL_WEIGHTS,  /* It holds weights that are gathered for a while. */
    SW_POOL_EXCHANGE, /* It holds values in transit, which must neither wait for other work nor hold it up. */
    SW_POOL_WORK,     /* It holds activations or gradients. */
    SW_N_POOLS
} sw_pool;

/* A message that holds a whole micro-batch of packed positions sends only those that are in use. This says
 * whose micro-batch that is. */
typedef enum sw_sizing { SW_FIXED_SIZE, SW_BY_OWN_POSITIONS, SW_BY_PEERS_POSITIONS } sw_sizing;

typedef struct sw_buffer {
    int64_t bytes;
    sw_pool pool;
    bool is_read_at_launch; /* Calls on an accelerator read it on the host, and pass the numbers on. */

    /* These two are for buffers that are still in use when the next micro-batch begins. */
    sw_buffer_id continues_as; /* The next micro-batch finds these weights as that buffer. */
    bool is_in_transit;        /* It holds a gradient that may travel until SW_WORK_GRADIENTS_ARRIVED. */

    /* If it holds packed positions, these are the first that it has room for, the elements of each, and
     * whether they are only those with a target. Otherwise `position_elements` is 0. */
    int64_t first_position, position_elements;
    bool selected;

    /* The Allocate pass sets these. Lives are measured in tasks and calls. */
    bool visits_host; /* Beside an accelerator, a task on the host uses it. */
    int32_t slot;
    sw_range life;
} sw_buffer;

/* A view is a run of a buffer's elements, as an operand. */
typedef struct sw_view {
    sw_buffer_id buffer;
    int32_t access; /* Allocate sets this to the task's access that gives the buffer. */
    int64_t first, count, width;
    sw_dtype dtype;
    uint8_t mode; /* This is an sw_mode. */
    bool fresh;   /* It is a sum that holds nothing yet, */
    bool carries; /* unless this is set and an earlier micro-batch has begun the sum. */
    bool whole;   /* It starts with the sample or the packed micro-batch, wherever the call's rows do. */
    bool is_cut;  /* If the call is cut into slices, each gets only its own rows or elements of this. */
} sw_view;

enum { SW_NO_UNIT = -1 };

/* Short calls of one chain may share a task. Tile t has the chain SW_TILE_CHAINS + t. */
enum { SW_CHAIN_SUMS, SW_CHAIN_SHARDS, SW_TILE_CHAINS };

/* A tag says what a call or a collective is part of. */
typedef struct sw_tag {
    sw_task_kind kind;
    int32_t unit, chain;
    sw_when when;
    bool on_host; /* It stays off the accelerator, even if that has a kernel for it. */
} sw_tag;

typedef struct sw_planned_call {
    const sw_codelet *codelet;
    const void *attributes;
    int32_t node;
    sw_range views;
    int64_t first_row, rows, positions; /* Rows are numbered as in a step's first micro-batch. */
    sw_range slab, part;
    bool batched;       /* Its rows are cut short when the micro-batch is. */
    bool selected;      /* They are the positions that have a target. */
    bool for_peer;      /* They are the whole micro-batch of another rank, */
    int32_t share;      /* which has this share of the batch. */
    sw_slice_grid grid; /* It is zeroed unless the call is cut into slices. */
    double flops;
    double memory_bytes; /* sw_add_call() adds one pass over the views. */

    /* sw_add_call() sets these. */
    sw_task_kind kind;
    int32_t unit, chain;
    sw_when when;
    bool on_accelerator;

    int32_t task; /* The Group pass sets this. */
} sw_planned_call;

/* The comment on each kind says what the item's `index` is. */
typedef enum sw_work_item_kind {
    SW_WORK_CALL,       /* A call. */
    SW_WORK_COLLECTIVE, /* A collective. Route replaces it with rounds and calls. */
    SW_WORK_WAIT,       /* A wait for a reduce-scatter. Route replaces it with calls. */
    SW_WORK_ROUND,      /* A round of messages. */

    SW_WORK_END_TASK, /* A chain, whose next call starts a task. */
    /* A chain, whose next call joins the task before it, however long either is. If either has slices, those
     * with different numbers must not touch what the other writes. */
    SW_WORK_HOLD_TASK,
    SW_WORK_KEEP, /* A buffer, whose memory nothing else may have until here. */

    SW_WORK_ROUTINE,           /* A routine, which starts here. */
    SW_WORK_VISIT,             /* A visit, which starts here. No task reaches across this. */
    SW_WORK_GRADIENTS_ARRIVED, /* Nothing. The previous micro-batch's gradients have had time to travel. */
    SW_WORK_NORM,              /* Nothing. The work that is repeated for each micro-batch ends here. */
} sw_work_item_kind;

typedef struct sw_work_item {
    sw_work_item_kind kind;
    int32_t index;
} sw_work_item;

typedef SW_LIST(sw_buffer) sw_buffer_list;
typedef SW_LIST(sw_view) sw_view_list;
typedef SW_LIST(sw_planned_call) sw_call_list;
typedef SW_LIST(sw_work_item) sw_work_item_list;
typedef SW_LIST(sw_message) sw_message_list;

typedef struct sw_work {
    const sw_job *job;
    sw_buffer_list buffers;
    sw_view_list views;
    sw_call_list calls;
    sw_work_item_list items; /* These give the order. */

    /* How much of its room an average packed micro-batch uses, for all positions and for the selected ones.
     */
    double fills[2];
    int64_t n_workers; /* The work is cut for so many workers, */
    int64_t n_tiles;   /* and a micro-batch into so many tiles. */
    bool out_of_memory;
    bool is_too_large; /* It outgrew the job's most_list_bytes, which counts as running out of memory. */
} sw_work;

void sw_work_free(sw_work *work);

/* Appends to any list, and notes in the work if memory ran out. */
#define SW_APPEND(work, list, ...)                                                                           \
    ((work)->out_of_memory = (work)->out_of_memory || !SW_PUSH(list, __VA_ARGS__))

void sw_add_item(sw_work *work, sw_work_item_kind kind, int64_t index);

/* ---- Buffers and views ---- */

/* Makes a buffer, and returns all of it for writing. An empty view has no buffer. */
sw_view sw_new_view(sw_work *work, sw_dtype dtype, int64_t count, sw_pool pool);

/* Returns `count` elements of a view, from its element `first` on. */
sw_view sw_subview(sw_view view, int64_t first, int64_t count, sw_mode mode);
sw_view sw_with_mode(sw_view view, sw_mode mode);

/* Marks an operand of an element-wise call, of which each slice gets its own part. */
static inline sw_view sw_cut_view(sw_view view)
{
    view.is_cut = true;
    return view;
}

/* These two are for structs and doubles, whose sizes are given in bytes. */
sw_view sw_new_record(sw_work *work, int64_t bytes);
sw_view sw_record_view(sw_buffer_id buffer, int64_t first_byte, int64_t bytes, sw_mode mode);

/* Keeps a buffer that was sent until here. Whatever got its memory next would otherwise wait for the link. */
void sw_keep_until_here(sw_work *work, sw_buffer_id buffer, bool into_next_micro_batch);

/* Describes a view as a message to or from another rank of the job. */
sw_message sw_message_of(int peer, bool send, sw_view view, sw_when when);

/* ---- Calls ---- */

void sw_add_call(sw_work *work, sw_tag tag, sw_planned_call call, const sw_view *views, size_t n);

/* Adds a call whose operands are one row each. */
#define SW_ADD_FLAT(work, tag, the_codelet, the_attributes, ...)                                             \
    sw_add_call(work, tag,                                                                                   \
                (sw_planned_call){                                                                           \
                    .codelet = (the_codelet), .attributes = (the_attributes), .rows = 1, .positions = 1},    \
                (sw_view[]){__VA_ARGS__}, sizeof((sw_view[]){__VA_ARGS__}) / sizeof(sw_view))

/* Adds a call that converts `from` into `to`, unless they are one buffer or `to` is empty. */
void sw_add_conversion(sw_work *work, sw_tag tag, sw_view to, sw_view from);

static inline sw_tag sw_in_chain(sw_tag tag, int32_t chain)
{
    tag.chain = chain;
    return tag;
}

/* ---- slices.c ---- */

/* Returns how many slices work of this cost is worth, if `n_side_by_side` like it can run at once. */
int64_t sw_count_wanted_slices(const sw_work *work, double flops, double memory_bytes,
                               int64_t n_side_by_side);

/* Returns a grid, which is zeroed if it would have one slice. */
sw_slice_grid sw_grid_of_slices(int64_t down, int64_t across);

/* Cuts a call by its rows or elements, if it has views that are marked for that. */
void sw_cut_marked_call(const sw_work *work, sw_planned_call *call, const sw_view *views, size_t n);

/* ---- For the checkers ---- */

/* These check that views and messages lie within their buffers, and that every call is an item. */
sw_status sw_work_check(const sw_work *work);
sw_status sw_message_check(const sw_work *work, const sw_message *message);

#endif
