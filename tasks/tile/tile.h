/* The Tile pass turns a schedule's actions into kernel calls on buffers, and into typed collectives. It cuts
 * each op into tiles for the workers. It does not decide how a collective travels, which calls share a task,
 * or which buffers share memory. */
#ifndef SW_TASKS_TILE_TILE_H
#define SW_TASKS_TILE_TILE_H

#include "tasks/tile/work.h"

/* A routine is what one call of the API runs. All routines of a plan share its memory. */
typedef enum sw_routine {
    SW_PUBLISH, /* It runs after the master weights were set. */
    SW_INFER,   /* It computes the outputs. This and the next two are empty if the job has no use for them. */
    SW_EVALUATE,
    SW_TRAIN,
    SW_N_ROUTINES
} sw_routine;

/* ---- Typed collectives ---- */

/* A partition says which member of a process group owns which elements of an array. */
typedef struct sw_partition {
    const sw_process_group *group;
    sw_range members; /* These peers take part. Unless they are the whole group, hosts are not considered. */
    int64_t size;
    const sw_flat_parameter *flat; /* The parts are its shards or, if this is NULL, equal. */
    bool is_aligned;               /* Equal parts start on multiples of SW_ALIGNED_ELEMENTS. */
} sw_partition;

/* A payload is a run of a partitioned array's elements that lies in one buffer. */
typedef struct sw_payload {
    sw_partition partition;
    sw_range elements;
    sw_view values;   /* An all-gather fills these in. A reduce-scatter has this rank's fp32 terms here. */
    sw_view own;      /* For an all-gather, this is this rank's part, if that does not lie in `values`. */
    sw_view outgoing; /* For a reduce-scatter, these are the terms in the type in which they travel. */
    sw_pool pool;     /* For a reduce-scatter, the terms of this rank's part arrive in this pool. */
    sw_when when;
} sw_payload;

typedef enum sw_collective_type {
    SW_ALL_GATHER,
    SW_REDUCE_SCATTER, /* A wait for each payload completes this rank's part of it. */
    SW_POINT_TO_POINT,
} sw_collective_type;

/* Every rank lists the same collectives in the same order, even those in which it has nothing to move. */
typedef struct sw_collective {
    sw_collective_type type;
    sw_tag tag;
    sw_buffer_id after; /* It waits for this buffer's writer, and the buffer's next writer waits for it. */
    bool is_continued;  /* The next item is another all-gather, which does not need this one's result. */
    sw_range payloads;
    sw_range messages; /* These are for SW_POINT_TO_POINT. */
} sw_collective;

typedef struct sw_wait {
    int64_t payload;
    sw_tag tag;
    bool outlasts_micro_batch;
} sw_wait;

/* ---- What lives from step to step ---- */

/* This says where this rank's part of a bucket lives. */
typedef struct sw_shard_storage {
    sw_view master;
    sw_view published;     /* This is what peers gather: the master itself, or its copy in another type. */
    sw_buffer_id gathered; /* If the whole bucket stays, it is here, usually with `published` inside. */
    sw_buffer_id state;    /* This holds the optimizer's. */
    int64_t piece_views;   /* The views of its pieces start here among all views. */
} sw_shard_storage;

/* These views are recorded for each piece of a trainable bucket. They have no buffer unless the piece is this
 * rank's. The gradient is the sum over the job, and lasts to the end of SW_TRAIN. */
enum { SW_GRADIENT_VIEW, SW_FIRST_STATE_VIEW, SW_PIECE_VIEWS = SW_FIRST_STATE_VIEW + SW_MAX_STATES };

/* Returns where one of those stands among all views. */
static inline int64_t sw_piece_view_index(const sw_sharding *sharding, const sw_shard_storage *shards,
                                          int64_t piece, int which)
{
    int64_t bucket = sharding->blocks.at[sharding->pieces.at[piece].block].bucket;
    return shards[bucket].piece_views + (piece - sharding->buckets.at[bucket].pieces.begin) * SW_PIECE_VIEWS +
           which;
}

/* This is the room that a packed micro-batch has, for positions or for targets. */
typedef struct sw_tiling {
    int64_t n_tiles, tile_size;
} sw_tiling;

static inline int64_t sw_tiling_room(const sw_tiling *tiling)
{
    return tiling->n_tiles * tiling->tile_size;
}

/* ---- The pass ---- */

typedef struct sw_tiled {
    sw_work work;
    SW_LIST(sw_collective) collectives;
    SW_LIST(sw_payload) payloads;
    SW_LIST(sw_wait) waits;
    sw_message_list messages;

    sw_shard_storage *shards; /* These are indexed by bucket. */
    sw_buffer_id report, decision;
    sw_buffer_id counters; /* These are the optimizers', as sw_counters_at() lays them out. */
    sw_tiling tilings[2];  /* For packed samples, these are for all positions and for the selected ones. */
    int64_t scratch_bytes; /* Each worker needs this much. */
} sw_tiled;

/* Both arrays are indexed by routine, and a routine without actions is left out. Free the result even after a
 * failure. */
sw_status sw_tile_schedules(const sw_job *job, int rank, const sw_choice *choice, const sw_sharding *sharding,
                            const sw_program *programs, const sw_step_schedule *schedules, sw_tiled *tiled);
void sw_tiled_free(sw_tiled *tiled);

sw_status sw_tiled_check(const sw_tiled *tiled);

/* Returns the range of the items that make up a routine. */
sw_range sw_items_of(const sw_work *work, sw_routine routine);

/* Returns where a member's part starts. Members are counted from the first that takes part. */
int64_t sw_part_start(const sw_partition *partition, int member);

/* ---- For the printouts of this pass and the later ones ---- */

typedef struct sw_buffer_name {
    int32_t unit;
    const char *contents; /* It is NULL if the buffer has no name. */
} sw_buffer_name;

typedef struct sw_printer {
    const sw_job *job;
    int rank;
    FILE *out;
    SW_LIST(sw_buffer_name) names; /* These are indexed by buffer. Buffers past the end have no name. */
} sw_printer;

/* Finds the names from the shards and the collectives, so that a plan which is not printed pays nothing for
 * them. `views` is the list that Tile made, in whichever pass's result has it now. The caller frees `names`,
 * even after a failure. */
sw_status sw_name_buffers(sw_printer *printer, const sw_sharding *sharding, const sw_tiled *tiled,
                          const sw_view_list *views);

void sw_tiled_print(const sw_printer *printer, const sw_tiled *tiled, sw_routine routine);

/* Prints the lines that explain how calls are written. */
void sw_notation_print(const sw_printer *printer);

/* Prints words such as " (block.0 weights)", or nothing for a buffer without a name. */
void sw_buffer_name_print(const sw_printer *printer, sw_buffer_id buffer);

/* Prints words such as "forward of block.0". */
void sw_purpose_print(const sw_printer *printer, sw_task_kind kind, const char *unit);
void sw_call_print(const sw_printer *printer, const sw_view *all_views, const sw_planned_call *call);
void sw_messages_print(const sw_printer *printer, const sw_message *all_messages, sw_range messages);

/* Prints an item that is neither a collective, a wait nor a round. */
void sw_item_print(const sw_printer *printer, const sw_work *work, sw_work_item item);
const char *sw_unit_name(const sw_job *job, int32_t unit);

#endif
