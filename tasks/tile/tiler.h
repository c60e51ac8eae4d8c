/* What the files of the Tile pass offer each other. */
#ifndef SW_TASKS_TILE_TILER_H
#define SW_TASKS_TILE_TILER_H

#include "tasks/tile/tile.h"

/* This is a tile's term of a weight's gradient, which waits to share a task with the other tiles'. */
typedef struct sw_gradient_term {
    sw_planned_call call;
    sw_view views[SW_MAX_OPERANDS];
    size_t n_views;
} sw_gradient_term;

/* There is one tiler for each routine. */
typedef struct sw_tiler {
    /* These are the input, which does not change. */
    const sw_job *job;
    int rank;
    const sw_choice *choice;
    int64_t n_micro_batches;
    const sw_sharding *sharding;
    const sw_program *program;
    const sw_step_schedule *schedule;

    /* These are the output. */
    sw_tiled *tiled;
    sw_work *work;

    const sw_program_op *op;         /* This op is being tiled. */
    sw_buffer_id term_counts;        /* It has a double for each term of the loss, if there are several. */
    SW_LIST(sw_gradient_term) terms; /* These are the op's. They belong to grids.c. */

    /* Each of these knows where one kind of tensor is at present, and belongs to the file of its name. */
    struct sw_activations *activations;
    struct sw_gathered *gathered;
    struct sw_gradients *gradients;
} sw_tiler;

static inline sw_tag sw_tag_of_op(const sw_tiler *t, int32_t chain)
{
    return (sw_tag){t->op->origin.backward ? SW_BACKWARD : SW_FORWARD, t->op->origin.unit, .chain = chain};
}

/* ---- collectives.c: payloads and messages gather until a collective takes them all ---- */

/* Returns its index, for a wait. */
int64_t sw_add_payload(sw_tiler *t, sw_payload payload);
void sw_add_message(sw_tiler *t, int peer, bool send, sw_view view, sw_sizing sizing);
void sw_add_collective(sw_tiler *t, sw_collective_type type, sw_tag tag, sw_buffer_id after);
void sw_add_wait(sw_tiler *t, sw_wait wait);

/* Returns a payload that divides `values` equally among some members of a group. */
sw_payload sw_even_payload(const sw_process_group *group, sw_range members, sw_view values, sw_when when);

/* Returns this rank's part of a view that holds an even payload's elements. */
sw_view sw_own_part(const sw_payload *payload, sw_view view);

static inline sw_range sw_all_members(const sw_process_group *group)
{
    return (sw_range){0, group->peers.size};
}

/* ---- activations.c ---- */

/* The three functions that create something return false if memory ran out. Destroy it even then. */
bool sw_activations_create(sw_tiler *t);
void sw_activations_destroy(sw_tiler *t);

/* Makes a buffer for elements of a tensor, and returns it for writing. */
sw_view sw_store(sw_tiler *t, sw_id tensor, sw_range elements);

/* Returns elements of a tensor for reading. If they lie in several buffers, it first copies them together. */
sw_view sw_fetch(sw_tiler *t, int32_t chain, sw_id tensor, sw_range elements, bool any_float);

/* Returns elements of a tensor for adding to. The first call that adds to them makes their buffer. */
sw_view sw_sum_view(sw_tiler *t, sw_id tensor, sw_range elements);

/* Adds an element-wise call on elements of a tensor, which each view holds. */
void sw_add_element_call(sw_tiler *t, int32_t chain, const sw_codelet *codelet, sw_id tensor,
                         sw_range elements, sw_view *views, size_t n);

bool sw_holds_positions(const sw_tiler *t, sw_id tensor);
bool sw_is_selected(const sw_tiler *t, sw_id tensor);
sw_buffer_id sw_last_stored(const sw_tiler *t);

/* ---- ops.c ---- */

/* Sets the number of tiles and, if samples are packed, the tilings and the fills. */
void sw_choose_tilings(sw_tiler *t);

/* Returns the samples that a rank's micro-batch has room for, numbered as in the job's first one.
 * For packed samples it returns the positions that the op's micro-batch has room for, from 0. */
sw_range sw_micro_samples(const sw_tiler *t, int rank);

/* Returns how many tiles the op, or the loop that it begins, is cut into. */
int64_t sw_count_tiles(const sw_tiler *t);

/* Adds the op's calls for tile `index` of `count`. */
void sw_add_tile(sw_tiler *t, int64_t index, int64_t count);

/* A leaf is one call on the whole micro-batch. */
void sw_add_leaf(sw_tiler *t);
sw_planned_call sw_call_for(const sw_program_op *op, int64_t first_row, int64_t rows);

static inline double sw_op_flops(const sw_tiler *t, int64_t rows)
{
    return (t->op->flops + t->op->flops_per_length * t->job->packing.mean_length) * (double)rows;
}

/* ---- grids.c: products and attention, which are cut along two axes ---- */

/* Says whether the op, over all of its tiles, is long enough to be cut into slices. */
bool sw_is_worth_slicing(const sw_tiler *t);

/* Adds a call whose codelet has SW_SLICES_ITSELF. `views` has room for SW_MAX_OPERANDS. A term of a gradient
 * may be put off until sw_add_joined_terms(), which must follow the op's last tile. */
void sw_add_in_slices(sw_tiler *t, int32_t chain, sw_planned_call call, sw_view *views, size_t n);
void sw_add_joined_terms(sw_tiler *t);

/* ---- shards.c ---- */

/* Makes the buffers of the master weights and the optimizers' state. */
void sw_add_shards(sw_tiler *t);

/* Records the SW_PIECE_VIEWS of every trainable piece, once the gradient is complete. */
void sw_record_piece_views(sw_tiler *t);

/* ---- gathered.c ---- */

bool sw_gathered_create(sw_tiler *t);
void sw_gathered_destroy(sw_tiler *t);
void sw_add_unshard(sw_tiler *t, const sw_action *action);
void sw_reshard(sw_tiler *t, const sw_visit *visit);
void sw_add_publishing(sw_tiler *t);

/* Links the weights that are gathered at a micro-batch's end to the buffers in which the next expects them.
 */
void sw_hand_weights_on(sw_tiler *t);
sw_view sw_weight_view(const sw_tiler *t, int64_t parameter, sw_range rows);

/* ---- lookup.c, exchange.c and all_reduce.c: ops that are made of collectives ---- */

void sw_add_lookup_at_owners(sw_tiler *t);

/* Adds the op and those that were coalesced with it. Returns the op after the last of them. */
const sw_program_op *sw_add_exchanges(sw_tiler *t);
void sw_add_all_reduce(sw_tiler *t, const sw_process_group *group, sw_id tensor, sw_view own);

/* ---- norm.c ---- */

void sw_add_beginning(sw_tiler *t);
void sw_add_norm(sw_tiler *t);

/* ---- update.c and optimizer_rounds.c ---- */

typedef struct sw_updater {
    sw_tiler *tiler;
    const sw_piece *last_updated;
} sw_updater;

void sw_add_updates(sw_tiler *t);
sw_tag sw_update_tag(const sw_tiler *t, int64_t parameter);

/* Adds the offer for `round` or, after the last round, the update of a piece, if that is this rank's.
 * `shared` has the piece's views of the rounds up to that one. */
void sw_add_piece_update(sw_updater *u, int64_t index, int round, const sw_view *shared);
void sw_add_transform(sw_updater *u, int64_t parameter, int round, sw_view whole);

/* Updates the parameters whose optimizers have rounds. */
void sw_add_optimizer_rounds(sw_updater *u);

#endif
