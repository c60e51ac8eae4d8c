/* Plans a graph's own collectives: pieces are cut out of the value, sent, and added into the result, which
 * starts as zeros. So samples that a short batch lacks travel as zeros, and one kind of call serves sums and
 * joins. */
#include "tasks/plan/planner.h"

#include "tasks/graph/collectives.h"

#include <stdlib.h>

enum { RESULT, SOURCE };

/* One op, in the direction that it runs. */
typedef struct route {
    sw_planner *planner;
    const sw_program_op *op;
    sw_peers peers;
    sw_shape whole;
    sw_cutting split, join;
    int sender, receiver;
    bool batched;
} route;

static route route_of(sw_planner *p, const sw_program_op *op)
{
    const sw_exchange *exchange = sw_exchange_of(op->origin.attributes);
    bool back = op->origin.backward;
    return (route){p,
                   op,
                   sw_grid_peers(&p->job->grid, exchange->over.dims, p->rank),
                   exchange->whole,
                   .split = back ? exchange->join : exchange->split,
                   .join = back ? exchange->split : exchange->join,
                   .sender = back ? SW_ALL_PEERS : exchange->sender,
                   .receiver = back ? exchange->sender : SW_ALL_PEERS,
                   .batched = sw_type_of(p->program, op->operands[SOURCE].tensor).role == SW_BATCHED};
}

static sw_shape piece_shape(const route *r, int from, int to)
{
    return sw_cut_shape(sw_cut_shape(r->whole, r->split, to), r->join, from);
}

static int64_t samples_of(const route *r, int peer)
{
    return r->batched ? sw_length(sw_micro_samples(r->planner, sw_peer_rank(&r->peers, peer))) : 1;
}

static int64_t piece_elements(const route *r, int from, int to)
{
    bool goes = (r->sender == SW_ALL_PEERS || r->sender == from) &&
                (r->receiver == SW_ALL_PEERS || r->receiver == to);
    return goes ? sw_min(samples_of(r, from), samples_of(r, to)) * sw_shape_size(piece_shape(r, from, to))
                : 0;
}

/* Moves a piece out of the source or into the result. Both are [samples, outer, along the axis x inner]. */
static void add_move(const route *r, int from, int to, bool out_of_source, sw_view piece, sw_view value)
{
    sw_planner *p = r->planner;
    sw_shape shape = piece_shape(r, from, to);
    sw_cutting cutting = out_of_source ? r->split : r->join;
    int64_t size = sw_shape_size(shape), inner = 1;
    sw_planned_call call =
        sw_call_for(r->op, r->batched ? sw_micro_samples(p, p->rank).begin : 0, piece.count / size);
    call.codelet = out_of_source ? &sw_cut_codelet : &sw_paste_codelet;
    call.batched = r->batched;
    call.slab = call.part = (sw_range){0, size};
    if (cutting.cuts) {
        for (int axis = cutting.axis + 1; axis < shape.n_dims; axis++)
            inner *= shape.dims[axis];
        sw_range part = sw_cut_part(cutting, out_of_source ? to : from);
        call.part = (sw_range){part.begin * inner, part.end * inner};
        call.slab.end = r->whole.dims[cutting.axis] * inner;
    }
    piece.width = size;
    sw_add_call(p, out_of_source ? SW_STRAND_SUMS : SW_STRAND_SHARDS, call, (sw_view[]){piece, value}, 2, 0);
}

static sw_view source_of(const route *r)
{
    sw_planner *p = r->planner;
    sw_id tensor = r->op->operands[SOURCE].tensor;
    sw_tensor_type type = sw_type_of(p->program, tensor);
    if (type.role == SW_WEIGHT)
        return sw_weight_view(p, type.parameter, (sw_range){0, type.rows});
    return sw_fetch(p, SW_STRAND_SUMS, tensor, (sw_range){0, samples_of(r, r->peers.index) * type.size},
                    true);
}

/* What arrives, this rank's own piece included, lies in one buffer in the order of the peers. */
static sw_view send_pieces(const route *r)
{
    sw_planner *p = r->planner;
    int self = r->peers.index;
    int64_t total = 0;
    for (int from = 0; from < r->peers.size; from++)
        total += piece_elements(r, from, self);
    sw_view arrivals = sw_new_view(p, SW_F32, total, SW_POOL_EXCHANGE);

    sw_view source = source_of(r);
    for (int peer = 0; peer < r->peers.size; peer++) {
        sw_view piece = sw_new_view(p, SW_F32, piece_elements(r, self, peer), SW_POOL_EXCHANGE);
        piece.fresh = true;
        if (piece.count)
            add_move(r, self, peer, true, piece, source);
        sw_add_message(p, sw_peer_rank(&r->peers, peer), true, piece);
    }
    total = 0;
    for (int from = 0; from < r->peers.size; total += piece_elements(r, from++, self))
        sw_add_message(p, sw_peer_rank(&r->peers, from), false,
                       sw_subview(arrivals, total, piece_elements(r, from, self), SW_WRITES));
    return arrivals;
}

static void take_pieces(const route *r, sw_view arrivals)
{
    sw_planner *p = r->planner;
    sw_id tensor = r->op->operands[RESULT].tensor;
    int self = r->peers.index;
    int64_t total = 0, count = samples_of(r, self) * sw_type_of(p->program, tensor).size;
    if (count == 0)
        return;
    sw_view result = sw_store(p, tensor, (sw_range){0, count}, SW_POOL_WORK);
    SW_ADD_FLAT(p, SW_STRAND_SHARDS, &sw_zero_codelet, NULL, result);
    for (int from = 0; from < r->peers.size; total += piece_elements(r, from++, self))
        if (piece_elements(r, from, self))
            add_move(r, from, self, false,
                     sw_subview(arrivals, total, piece_elements(r, from, self), SW_READS),
                     sw_with_mode(result, SW_UPDATES));
}

static bool is_plain_all_reduce(const route *r)
{
    const sw_exchange *exchange = sw_exchange_of(r->op->origin.attributes);
    return !exchange->split.cuts && !exchange->join.cuts && exchange->sender == SW_ALL_PEERS &&
           sw_length(exchange->nodes) == 1 && r->peers.size > 1 &&
           !(r->peers.dims & r->planner->job->batch_dims);
}

static bool is_in(const sw_program_op *op, sw_range nodes)
{
    return op->origin.node >= nodes.begin && op->origin.node < nodes.end;
}

/* Coalesced nodes do not depend on each other, so all are planned at the first. Backward has other ops
 * between them, which pass their gradients on. */
void sw_add_exchanges(sw_planner *p, const sw_program_op *first)
{
    const sw_program_op *ops = p->program->ops.at, *end = first;
    sw_range nodes = sw_exchange_of(first->origin.attributes)->nodes;
    if (p->exchanged_until && first < p->exchanged_until)
        return;
    while (end < ops + p->program->ops.n && is_in(end, nodes) &&
           end->origin.backward == first->origin.backward)
        end++;
    p->exchanged_until = end;

    route alone = route_of(p, first);
    if (is_plain_all_reduce(&alone)) {
        sw_add_all_reduce(p, &alone.peers, first->operands[RESULT].tensor, source_of(&alone));
        return;
    }
    SW_LIST(sw_view) arrivals = {0};
    for (const sw_program_op *op = first; op < end && !p->out_of_memory; op++)
        if (op->codelet->flags & SW_COLLECTIVE) {
            route r = route_of(p, op);
            sw_view arriving = send_pieces(&r);
            p->out_of_memory = p->out_of_memory || !SW_PUSH(arrivals, arriving);
        }
    sw_add_collective(p, p->kind, p->unit, p->report);
    const sw_view *next = arrivals.at;
    for (const sw_program_op *op = first; op < end && next && !p->out_of_memory; op++)
        if (op->codelet->flags & SW_COLLECTIVE) {
            route r = route_of(p, op);
            take_pieces(&r, *next++);
        }
    free(arrivals.at);
}
