/* Adds a look-up that a table's owners do: the ids go to them, and the table stays where it is.
 *
 * In the forward pass each owner looks up its rows for every rank, with zeros for the rest, and each rank
 * adds up the answers. In the backward pass each owner adds every rank's gradients to its rows. */
#include "tasks/tile/gradients.h"

#include <stdlib.h>

enum { TABLE, IDS, ROWS, N_OPERANDS };

typedef struct lookup {
    sw_tiler *tiler;
    const sw_placed_parameter *table;
    const sw_peers *owners;
    sw_view (*operands)[N_OPERANDS]; /* There is a set for each owner's micro-batch. */
} lookup;

static sw_range samples_of(const lookup *l, int peer)
{
    return sw_micro_samples(l->tiler, sw_peer_rank(l->owners, peer));
}

static bool owns_rows(const lookup *l, int peer)
{
    return sw_length(sw_owned_by(l->table->flat, peer, l->table->elements)) > 0;
}

static void add_message(const lookup *l, int peer, bool send, sw_view view, sw_sizing sizing)
{
    sw_add_message(l->tiler, sw_peer_rank(l->owners, peer), send, view, sizing);
}

/* Makes an operand for a peer's micro-batch. This rank's own is the tensor itself. The ids travel
 * while the last step's updates run. The rows need those anyway, so they can share memory with activations.
 */
static sw_view make_operand(const lookup *l, int peer, int operand)
{
    sw_tiler *t = l->tiler;
    sw_id tensor = t->op->operands[operand].tensor;
    sw_tensor_type type = sw_type_of(t->program, tensor);
    sw_range elements = {0, sw_length(samples_of(l, peer)) * type.size};
    sw_view view;
    if (peer != l->owners->index || sw_length(elements) == 0)
        view = sw_new_view(t->work, type.dtype, owns_rows(l, l->owners->index) ? sw_length(elements) : 0,
                           operand == IDS ? SW_POOL_EXCHANGE : SW_POOL_WORK);
    else if (sw_is_written(t->op->operands[operand].use))
        view = sw_store(t, tensor, elements);
    else
        view = sw_fetch(t, SW_TILE_CHAINS, tensor, elements, true);
    view.width = type.size / t->op->positions;
    return view;
}

static void share_inputs(lookup *l, sw_task_kind kind)
{
    sw_tiler *t = l->tiler;
    int self = l->owners->index;
    for (int peer = 0; peer < l->owners->size; peer++)
        for (int operand = IDS; operand < N_OPERANDS; operand++)
            l->operands[peer][operand] = make_operand(l, peer, operand);
    for (int peer = 0; peer < l->owners->size; peer++)
        for (int operand = IDS; operand < N_OPERANDS && peer != self; operand++) {
            if (sw_is_written(t->op->operands[operand].use))
                continue;
            if (owns_rows(l, peer))
                add_message(l, peer, true, l->operands[self][operand], SW_BY_OWN_POSITIONS);
            add_message(l, peer, false, l->operands[peer][operand], SW_BY_PEERS_POSITIONS);
        }
    sw_add_collective(t, SW_POINT_TO_POINT, (sw_tag){kind, .unit = t->op->origin.unit},
                      kind == SW_REDUCE ? t->tiled->report : 0);
}

static void add_call(const lookup *l, int peer, sw_range part, sw_view table, sw_mode rows_mode)
{
    sw_tiler *t = l->tiler;
    sw_range samples = samples_of(l, peer);
    int64_t positions = t->op->positions;
    sw_planned_call call = sw_call_for(t->op, samples.begin * positions, sw_length(samples) * positions);
    call.part = part;
    call.for_peer = peer != l->owners->index;
    call.share = sw_job_share_index(t->job, sw_peer_rank(l->owners, peer));
    table.width = l->table->width;
    sw_view views[] = {table, sw_with_mode(l->operands[peer][IDS], SW_READS),
                       sw_with_mode(l->operands[peer][ROWS], rows_mode)};
    sw_add_call(t->work, sw_tag_of_op(t, SW_CHAIN_SUMS), call, views, N_OPERANDS);
}

static void answer(const lookup *l, int peer)
{
    sw_tiler *t = l->tiler;
    sw_view rows = l->operands[peer][ROWS];
    if (rows.count == 0)
        return;
    SW_ADD_FLAT(t->work, sw_tag_of_op(t, SW_CHAIN_SUMS), &sw_zero_codelet, NULL,
                sw_subview(rows, 0, rows.count, SW_WRITES));
    for (int64_t b = l->table->buckets.begin; b < l->table->buckets.end; b++) {
        sw_range own = t->sharding->buckets.at[b].own;
        if (sw_length(own) == 0)
            continue;
        sw_add_item(t->work, SW_WORK_HOLD_TASK, SW_CHAIN_SUMS);
        add_call(l, peer, sw_rows_of_elements(l->table, own), t->tiled->shards[b].published, SW_UPDATES);
    }
    sw_add_item(t->work, SW_WORK_END_TASK, SW_CHAIN_SUMS);
}

static void add_forward(lookup *l)
{
    sw_tiler *t = l->tiler;
    int self = l->owners->index, n_owners = l->owners->size;
    share_inputs(l, SW_UNSHARD);
    for (int step = 1; step <= n_owners; step++)
        answer(l, (self + step) % n_owners);

    sw_view mine = l->operands[self][ROWS];
    int64_t n_answers = 0;
    for (int peer = 0; peer < n_owners; peer++)
        n_answers += peer != self && owns_rows(l, peer);
    sw_view answers = sw_new_view(t->work, mine.dtype, n_answers * mine.count, SW_POOL_WORK);
    for (int peer = 0, n = 0; peer < n_owners; peer++) {
        if (peer == self)
            continue;
        add_message(l, peer, true, l->operands[peer][ROWS], SW_BY_PEERS_POSITIONS);
        if (owns_rows(l, peer))
            add_message(l, peer, false, sw_subview(answers, n++ * mine.count, mine.count, SW_WRITES),
                        SW_BY_OWN_POSITIONS);
    }
    sw_add_collective(t, SW_POINT_TO_POINT, (sw_tag){SW_UNSHARD, .unit = t->op->origin.unit}, 0);
    if (answers.count)
        SW_ADD_FLAT(t->work, sw_tag_of_op(t, SW_TILE_CHAINS), &sw_sum_pieces_codelet, NULL,
                    sw_subview(mine, 0, mine.count, SW_UPDATES), sw_with_mode(answers, SW_READS));
}

static void add_backward(lookup *l)
{
    sw_tiler *t = l->tiler;
    share_inputs(l, SW_REDUCE);
    for (int64_t index = l->table->pieces.begin; index < l->table->pieces.end; index++) {
        const sw_piece *piece = &t->sharding->pieces.at[index];
        for (int peer = 0; peer < l->owners->size && t->sharding->blocks.at[piece->block].own; peer++)
            if (sw_length(samples_of(l, peer)))
                add_call(l, peer, piece->rows,
                         sw_gradient_view(t, sw_tag_of_op(t, SW_CHAIN_SUMS), index, piece->rows), SW_READS);
    }
}

void sw_add_lookup_at_owners(sw_tiler *t)
{
    sw_tensor_type type = sw_type_of(t->program, t->op->operands[TABLE].tensor);
    const sw_placed_parameter *table = &t->sharding->parameters[type.parameter];
    const sw_peers *owners = &table->storage.owners->peers;
    lookup l = {t, table, owners, calloc((size_t)owners->size, sizeof *l.operands)};
    if (l.operands)
        (type.role == SW_WEIGHT ? add_forward : add_backward)(&l);
    else
        t->work->out_of_memory = true;
    free(l.operands);
}
