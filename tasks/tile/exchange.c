/* Adds a graph's own collectives. Pieces are cut out of the value, sent, and added into the result, which
 * starts as zeros. So samples that a short batch lacks travel as zeros, and one kind of call serves both sums
 * and joins. */
#include "tasks/tile/tiler.h"

#include "tasks/graph/collectives.h"

#include <stdlib.h>

enum { RESULT, SOURCE };

/* This is one op, in the direction that it runs. */
typedef struct exchange {
    sw_tiler *tiler;
    const sw_program_op *op;
    const sw_process_group *group;
    const sw_peers *peers;
    sw_shape whole;
    sw_cutting split, join;
    int sender, receiver;
    bool batched;
} exchange;

static exchange exchange_of(sw_tiler *t, const sw_program_op *op)
{
    const sw_exchange *node = sw_exchange_of(op->origin.attributes);
    const sw_process_group *group = &t->sharding->groups[node->over.dims];
    bool back = op->origin.backward;
    return (exchange){t,
                      op,
                      group,
                      &group->peers,
                      node->whole,
                      .split = back ? node->join : node->split,
                      .join = back ? node->split : node->join,
                      .sender = back ? SW_ALL_PEERS : node->sender,
                      .receiver = back ? node->sender : SW_ALL_PEERS,
                      .batched = sw_type_of(t->program, op->operands[SOURCE].tensor).role == SW_BATCHED};
}

static sw_shape piece_shape(const exchange *e, int from, int to)
{
    return sw_cut_shape(sw_cut_shape(e->whole, e->split, to), e->join, from);
}

static int64_t samples_of(const exchange *e, int peer)
{
    return e->batched ? sw_length(sw_micro_samples(e->tiler, sw_peer_rank(e->peers, peer))) : 1;
}

static int64_t piece_elements(const exchange *e, int from, int to)
{
    bool goes = (e->sender == SW_ALL_PEERS || e->sender == from) &&
                (e->receiver == SW_ALL_PEERS || e->receiver == to);
    return goes ? sw_min(samples_of(e, from), samples_of(e, to)) * sw_shape_size(piece_shape(e, from, to))
                : 0;
}

/* Moves a piece out of the source or into the result. Both are [samples, outer, along the axis x inner]. */
static void add_move(const exchange *e, int from, int to, bool out_of_source, sw_view piece, sw_view value)
{
    sw_tiler *t = e->tiler;
    sw_shape shape = piece_shape(e, from, to);
    sw_cutting cutting = out_of_source ? e->split : e->join;
    int64_t size = sw_shape_size(shape), inner = 1;
    sw_planned_call call =
        sw_call_for(e->op, e->batched ? sw_micro_samples(t, t->rank).begin : 0, piece.count / size);
    call.codelet = out_of_source ? &sw_cut_codelet : &sw_paste_codelet;
    call.batched = e->batched;
    call.slab = call.part = (sw_range){0, size};
    if (cutting.cuts) {
        for (int axis = cutting.axis + 1; axis < shape.n_dims; axis++)
            inner *= shape.dims[axis];
        sw_range part = sw_cut_part(cutting, out_of_source ? to : from);
        call.part = (sw_range){part.begin * inner, part.end * inner};
        call.slab.end = e->whole.dims[cutting.axis] * inner;
    }
    piece.width = size;
    sw_add_call(t->work, sw_tag_of_op(t, out_of_source ? SW_CHAIN_SUMS : SW_CHAIN_SHARDS), call,
                (sw_view[]){piece, value}, 2);
}

static sw_view source_of(const exchange *e)
{
    sw_tiler *t = e->tiler;
    sw_id tensor = e->op->operands[SOURCE].tensor;
    sw_tensor_type type = sw_type_of(t->program, tensor);
    if (type.role == SW_WEIGHT)
        return sw_weight_view(t, type.parameter, (sw_range){0, type.rows});
    return sw_fetch(t, SW_CHAIN_SUMS, tensor, (sw_range){0, samples_of(e, e->peers->index) * type.size},
                    true);
}

/* Returns the buffer for what arrives. It has each peer's piece in turn, this rank's own included. */
static sw_view send_pieces(const exchange *e)
{
    sw_tiler *t = e->tiler;
    int self = e->peers->index;
    int64_t total = 0;
    for (int from = 0; from < e->peers->size; from++)
        total += piece_elements(e, from, self);
    sw_view arrivals = sw_new_view(t->work, SW_F32, total, SW_POOL_EXCHANGE);

    sw_view source = source_of(e);
    for (int peer = 0; peer < e->peers->size; peer++) {
        sw_view piece = sw_new_view(t->work, SW_F32, piece_elements(e, self, peer), SW_POOL_EXCHANGE);
        piece.fresh = true;
        if (piece.count)
            add_move(e, self, peer, true, piece, source);
        sw_add_message(t, sw_peer_rank(e->peers, peer), true, piece, SW_FIXED_SIZE);
    }
    total = 0;
    for (int from = 0; from < e->peers->size; total += piece_elements(e, from++, self))
        sw_add_message(t, sw_peer_rank(e->peers, from), false,
                       sw_subview(arrivals, total, piece_elements(e, from, self), SW_WRITES), SW_FIXED_SIZE);
    return arrivals;
}

static void take_pieces(const exchange *e, sw_view arrivals)
{
    sw_tiler *t = e->tiler;
    sw_id tensor = e->op->operands[RESULT].tensor;
    int self = e->peers->index;
    int64_t total = 0, count = samples_of(e, self) * sw_type_of(t->program, tensor).size;
    if (count == 0)
        return;
    sw_view result = sw_store(t, tensor, (sw_range){0, count});
    SW_ADD_FLAT(t->work, sw_tag_of_op(t, SW_CHAIN_SHARDS), &sw_zero_codelet, NULL, result);
    for (int from = 0; from < e->peers->size; total += piece_elements(e, from++, self))
        if (piece_elements(e, from, self))
            add_move(e, from, self, false,
                     sw_subview(arrivals, total, piece_elements(e, from, self), SW_READS),
                     sw_with_mode(result, SW_UPDATES));
}

static bool is_plain_all_reduce(const exchange *e)
{
    const sw_exchange *node = sw_exchange_of(e->op->origin.attributes);
    return !node->split.cuts && !node->join.cuts && node->sender == SW_ALL_PEERS &&
           sw_length(node->nodes) == 1 && e->peers->size > 1 && !(e->peers->dims & e->tiler->job->batch_dims);
}

static void add_coalesced(sw_tiler *t, const sw_program_op *end)
{
    sw_view *arrivals = calloc((size_t)(end - t->op) + 1, sizeof *arrivals);
    if (!arrivals) {
        t->work->out_of_memory = true;
        return;
    }
    for (const sw_program_op *op = t->op; op < end; op++)
        if (op->codelet->flags & SW_COLLECTIVE) {
            exchange e = exchange_of(t, op);
            arrivals[op - t->op] = send_pieces(&e);
        }
    sw_add_collective(t, SW_POINT_TO_POINT, sw_tag_of_op(t, SW_CHAIN_SUMS), t->tiled->report);
    for (const sw_program_op *op = t->op; op < end; op++)
        if (op->codelet->flags & SW_COLLECTIVE) {
            exchange e = exchange_of(t, op);
            take_pieces(&e, arrivals[op - t->op]);
        }
    free(arrivals);
}

/* Coalesced nodes do not depend on each other, so all are added at the first. The backward pass has other ops
 * between them, which pass their gradients on. */
const sw_program_op *sw_add_exchanges(sw_tiler *t)
{
    const sw_program_op *end = t->op;
    sw_range nodes = sw_exchange_of(t->op->origin.attributes)->nodes;
    while (end < t->program->ops.at + t->program->ops.n && end->origin.node >= nodes.begin &&
           end->origin.node < nodes.end && end->origin.backward == t->op->origin.backward)
        end++;
    exchange first = exchange_of(t, t->op);
    if (is_plain_all_reduce(&first))
        sw_add_all_reduce(t, first.group, t->op->operands[RESULT].tensor, source_of(&first));
    else
        add_coalesced(t, end);
    return end;
}
