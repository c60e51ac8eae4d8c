/* What the parts of the planner share while a plan is built. Once memory has run out they do nothing harmful,
 * and sw_plan_build() reports it. */
#ifndef SW_TASKS_PLAN_PLANNER_H
#define SW_TASKS_PLAN_PLANNER_H

#include "tasks/plan/plan.h"

/* A stretch of the program that works on one gathering of weights: a visit to a unit, or to a few small ones.
 */
typedef struct sw_span {
    sw_range ops;
    sw_range buckets; /* in sw_outline.buckets */
    bool looks_up;    /* in a table that stays with its owners */
} sw_span;

/* Where a program needs which weights, and is done with which gradients. */
typedef struct sw_outline {
    SW_LIST(sw_span) spans;
    SW_LIST(int64_t) buckets; /* each span's, in the order of their first use */
    sw_range *completed;      /* by op, in `gradients`: the buckets that its visit has no more to add to */
    SW_LIST(int64_t) gradients;
    int64_t *last_gradient_op; /* by bucket */
} sw_outline;

/* Elements of a tensor of the micro-batch, in one buffer. */
typedef struct sw_stored {
    sw_range elements;
    sw_buffer_id buffer;
    sw_dtype dtype;
    bool is_copy;
} sw_stored;

typedef SW_LIST(sw_stored) sw_storage;

typedef struct sw_gathering {
    int64_t span; /* counted over all micro-batches */
    int64_t bucket;
    sw_buffer_id buffer;
    bool travels; /* or it is still there */
} sw_gathering;

/* A bucket's gradient between the end of a visit and the sum of what the peers sent. */
typedef struct sw_reduction {
    int64_t span, bucket;
    bool last; /* of the step for this bucket */
} sw_reduction;

/* A stretch that peers share out: each owns what it has of `span` by the cuts or, without any, an equal run.
 */
typedef struct sw_deal {
    sw_peers peers;
    const int64_t *cuts;
    sw_range span;
} sw_deal;

/* Every peer's terms for a stretch, on their way to the owners of its parts. */
typedef struct sw_sum_route {
    sw_deal deal;
    sw_view terms;             /* this rank's, in fp32 */
    sw_view outgoing;          /* the same as they travel; may be `terms` */
    sw_pool pool;              /* for the next */
    sw_view received, relayed; /* others' terms for this rank's part, and for those that it is the relay of */
} sw_sum_route;

typedef struct sw_planner {
    const sw_job *job;
    int rank;
    sw_plan *plan;
    const sw_sharding *sharding;
    bool out_of_memory;

    /* The routine */
    sw_routine routine;
    const sw_program *program;
    sw_outline outline;
    int64_t n_micro_batches, n_planned; /* in a step, and in this plan */
    sw_buffer_id report, decision;
    sw_buffer_id term_counts; /* a double for each term of the loss, if it has several */

    /* Where it stands */
    int64_t micro_batch, span;
    sw_task_kind kind;
    int32_t unit;
    bool selected; /* as the op's origin has it */
    sw_occasion occasion;
    struct sw_open_task {
        int64_t task, span;
        double small_s; /* of its calls that are shorter than the grain */
        bool held;
    } * open; /* by strand: the task that the next call may join */
    sw_buffer_id last_written;
    const sw_program_op *exchanged_until; /* the graph's collectives before it are planned */
    sw_storage *tensors;

    struct sw_bucket_state {
        sw_gathering latest;
        sw_buffer_id weights; /* for the span being planned */
        bool for_peers;       /* its gradient has parts that must be sent */
        bool reducing;
    } * buckets;
    struct sw_block_state {
        sw_buffer_id gradient, squares;
        sw_sum_route sum; /* to its owners, and later between their replicas */
    } * blocks;
    bool *written; /* by piece: its gradient holds a sum */

    SW_LIST(sw_gathering) gatherings;
    int64_t n_spans_gathered;
    size_t n_entered;
    SW_LIST(sw_reduction) reductions;
    size_t n_sent, n_summed;
    SW_LIST(sw_reduction) replications; /* shards on their way between replicas */
    size_t n_replicated;
    SW_LIST(sw_sum_route *) queued_sums;
    int64_t far_bytes; /* of the messages that no collective has taken yet */
    const sw_piece *last_updated;
} sw_planner;

/* ---- emit.c: buffers, calls and collectives ---- */

enum { SW_NO_UNIT = -1 };

/* Calls of one strand share a task while they are short. Tile t has strand SW_TILE_STRANDS + t. */
enum { SW_STRAND_SUMS, SW_STRAND_SHARDS, SW_TILE_STRANDS };

sw_buffer_id sw_add_buffer(sw_planner *planner, int64_t bytes, sw_pool pool);
sw_view sw_new_view(sw_planner *planner, sw_dtype dtype, int64_t count, sw_pool pool);

/* Keeps a buffer that was sent until here. Its slot's next user would otherwise wait for the transfer. */
void sw_keep_until_here(sw_planner *planner, sw_buffer_id buffer);

/* Elements [first, first + count) of a view, for reading or writing. */
sw_view sw_subview(sw_view view, int64_t first, int64_t count, sw_mode mode);
sw_view sw_with_mode(sw_view view, sw_mode mode);

/* A struct of `bytes`, as a view. */
sw_view sw_record_view(sw_buffer_id buffer, int64_t first_byte, int64_t bytes, sw_mode mode);

void sw_add_call(sw_planner *planner, int64_t strand, sw_planned_call call, const sw_view *views, size_t n,
                 double flops);

/* A call whose operands are one row each. */
#define SW_ADD_FLAT(planner, strand, the_codelet, the_attributes, ...)                                       \
    sw_add_call(planner, strand,                                                                             \
                (sw_planned_call){                                                                           \
                    .codelet = (the_codelet), .attributes = (the_attributes), .rows = 1, .positions = 1},    \
                (sw_view[]){__VA_ARGS__}, sizeof((sw_view[]){__VA_ARGS__}) / sizeof(sw_view), 0)

/* The next call of this strand starts a task; and, whatever its length, joins the one before. */
void sw_end_task(sw_planner *planner, int64_t strand);
void sw_hold_task(sw_planner *planner, int64_t strand);

/* Messages gather until a collective takes them all. Without any, there is none. */
void sw_add_message(sw_planner *planner, int peer, bool send, sw_view view);
void sw_add_sized_message(sw_planner *planner, int peer, bool send, sw_view view, sw_sizing sizing);
void sw_add_collective(sw_planner *planner, sw_task_kind kind, int32_t unit, sw_buffer_id after);

/* ---- outline.c ---- */

bool sw_outline_build(sw_planner *planner);
void sw_outline_free(sw_outline *outline);

/* The rows of a weight or gradient that an op is about, and the buckets that hold them. */
sw_range sw_stage_rows(const sw_program_op *op, sw_tensor_type type);
sw_range sw_buckets_of(const sw_sharding *sharding, int64_t parameter, sw_range rows);

/* The buckets of an operand if it has this role, and otherwise none. */
sw_range sw_buckets_in_role(const sw_planner *planner, const sw_program_op *op, const sw_operand *operand,
                            sw_role role);

/* ---- tiles.c: from ops to calls ---- */

/* Sets the plan's tilings, if samples are packed. */
void sw_choose_tilings(sw_planner *planner);

/* A rank's samples in the micro-batch being planned, numbered over the job. If they are packed, it gives the
 * positions that the micro-batch has room for, from 0. */
sw_range sw_micro_samples(const sw_planner *planner, int rank);

/* Tile `index` of `count`. */
void sw_add_tile(sw_planner *planner, const sw_program_op *op, int64_t index, int64_t count);
int64_t sw_count_tiles(const sw_planner *planner, int64_t wanted);

/* An element-wise call on these elements of a tensor, which each view holds. */
void sw_add_element_call(sw_planner *planner, int64_t strand, const sw_codelet *codelet, sw_id tensor,
                         sw_range elements, sw_view *views, size_t n);

/* A leaf's op is one call, on the whole micro-batch. */
void sw_add_leaf(sw_planner *planner, const sw_program_op *op);

/* Elements of a tensor, contiguous; they are copied together if need be. */
sw_view sw_fetch(sw_planner *planner, int64_t strand, sw_id tensor, sw_range elements, bool any_float);
sw_view sw_store(sw_planner *planner, sw_id tensor, sw_range elements, sw_pool pool);
sw_planned_call sw_call_for(const sw_program_op *op, int64_t first_row, int64_t rows);

/* ---- routes.c: parts to all peers and terms to their owners, once across each link between hosts ---- */

typedef enum sw_hop { SW_FIRST_HOP, SW_SECOND_HOP, SW_N_HOPS } sw_hop;

/* `whole` holds the deal's span. */
sw_view sw_part_view(const sw_deal *deal, sw_view whole, int owner, sw_mode mode);

/* One hop's messages. After both, `whole` has every part but this rank's own. */
void sw_add_gathering(sw_planner *planner, const sw_deal *deal, sw_hop hop, sw_view own, sw_view whole);

/* Sums wait, in place, until collectives take them all. */
void sw_queue_sum(sw_planner *planner, sw_sum_route *sum);
void sw_add_queued_sums(sw_planner *planner, sw_task_kind kind, int32_t unit);

/* Adds what has arrived to this rank's part of the terms, and returns that part. */
sw_view sw_add_received(sw_planner *planner, int64_t strand, const sw_sum_route *sum);

/* ---- unshard.c ---- */

void sw_add_homes(sw_planner *planner);
void sw_add_publishing(sw_planner *planner);

/* Gathers the weights of the spans up to `span`, and makes those of the current span the ones to use. */
void sw_add_unshards(sw_planner *planner, int64_t span);
sw_view sw_weight_view(const sw_planner *planner, int64_t parameter, sw_range rows);

/* ---- reduce.c ---- */

/* Before and after an op, on every rank alike. */
void sw_open_gradients(sw_planner *planner, const sw_program_op *op, bool for_peers);
void sw_close_gradients(sw_planner *planner, int64_t op);

/* Rows of the gradient of the piece `index`, to add to. */
sw_view sw_gradient_view(sw_planner *planner, int64_t strand, int64_t index, sw_range rows);

/* The same by its span, with no regard to what it holds. */
sw_view sw_piece_gradient(sw_planner *planner, int64_t index, sw_range span, sw_mode mode);

void sw_add_reduce_scatter(sw_planner *planner);
void sw_add_sums(sw_planner *planner, int64_t up_to_span);

sw_view sw_block_gradient(const sw_planner *planner, int64_t block, sw_mode mode);

/* ---- replicas.c ---- */

/* For a bucket whose shard has every term that will come from the ranks that shard it. */
void sw_complete_gradient(sw_planner *planner, int64_t index);
void sw_add_replica_sums(sw_planner *planner, int64_t up_to_span);

/* ---- exchange.c and all_reduce.c ---- */

void sw_add_exchanges(sw_planner *planner, const sw_program_op *first);
void sw_add_all_reduce(sw_planner *planner, const sw_peers *peers, sw_id tensor, sw_view own);

/* ---- lookup.c ---- */

bool sw_is_remote_lookup(const sw_planner *planner, const sw_program_op *op);
void sw_add_remote_lookup(sw_planner *planner, const sw_program_op *op);

/* ---- update.c ---- */

void sw_add_empty_report(sw_planner *planner);
void sw_add_term_counts(sw_planner *planner);
void sw_add_global_norm(sw_planner *planner);
void sw_add_updates(sw_planner *planner);
int64_t sw_state_elements(const sw_planner *planner, const sw_piece *piece);

/* An offer for `round` or, after the last one, the update of piece `index`, if it is this rank's. `shared`
 * has the piece's views of the rounds up to that one. */
void sw_add_piece_update(sw_planner *planner, int64_t index, int round, const sw_view *shared);
void sw_add_transform(sw_planner *planner, int64_t parameter, int round, sw_view whole);

/* ---- rounds.c ---- */

/* Updates the parameters whose optimizers have rounds. */
void sw_add_rounds(sw_planner *planner);

/* ---- memory.c ---- */

/* Gives buffers their slots and tasks their accesses. */
bool sw_lay_out_memory(sw_plan *plan, int n_workers);

/* ---- sides.c ---- */

/* The device that runs a call of this codelet at the planner's present place. */
const sw_device *sw_device_for(const sw_planner *planner, const sw_codelet *codelet);

/* If the job offloads, sends a block's finished gradient to the host, which frees its place. */
void sw_offload_gradient(sw_planner *planner, int64_t block);

/* Once the memory is laid out. */
bool sw_find_memory_nodes(const sw_job *job, int rank, sw_plan *plan);

#endif
