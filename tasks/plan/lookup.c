/* Look-ups in a table that is much larger than the batch: the batch goes to the rows' owners, and the table
 * stays where it is.
 *
 * Forward, each owner looks up its rows for every rank, with zeros for the rest, and each rank adds up the
 * answers. Backward, each owner adds every rank's gradients to its rows. A token embedding is needed first in
 * a step and its gradient is ready last, where nothing could hide moving the whole of it. */
#include "tasks/plan/planner.h"

enum { TABLE, IDS, ROWS, N_OPERANDS };
enum { MOST_RANKS = 64 }; /* each needs buffers of its own */

typedef struct lookup {
    sw_planner *planner;
    const sw_program_op *op;
    sw_tensor_type table;
    const sw_placement *placement;
    const sw_bank *bank;
    sw_view operands[MOST_RANKS][N_OPERANDS]; /* for each rank's micro-batch */
} lookup;

/* Between hosts a table crosses the link once, but a row once for each owner beyond it. */
static int64_t cost_of_a_row(const sw_job *job, int n_owners)
{
    int64_t ranks_a_host = sw_ceil_div(sw_grid_n_ranks(&job->grid), sw_grid_n_hosts(&job->grid));
    return (int64_t)n_owners * sw_job_n_parts(job) > ranks_a_host ? 2 * ranks_a_host : 2;
}

bool sw_is_remote_lookup(const sw_planner *p, const sw_program_op *op)
{
    sw_tensor_type table = sw_type_of(p->program, op->operands[TABLE].tensor);
    if (!(op->codelet->flags & SW_INDEXED) || (table.role != SW_WEIGHT && table.role != SW_GRADIENT))
        return false;
    const sw_placement *placement = &p->sharding->placements[table.parameter];
    int n_owners = p->sharding->banks.at[placement->bank].owners.size;
    int64_t most_samples = sw_job_packs(p->job)
                               ? p->plan->choice.micro_batch
                               : sw_ceil_div(sw_job_most_samples(p->job), p->n_micro_batches);
    int64_t most_rows = most_samples * op->positions;
    return !p->job->has_collectives && n_owners > 1 && n_owners <= MOST_RANKS &&
           cost_of_a_row(p->job, n_owners) * most_rows * n_owners <=
               placement->even_elements / placement->even_width &&
           sw_type_of(p->program, op->operands[IDS].tensor).role == SW_BATCHED;
}

static sw_range samples_of(const lookup *l, int peer)
{
    return sw_micro_samples(l->planner, sw_peer_rank(&l->bank->owners, peer));
}

static bool owns_rows(const lookup *l, int peer)
{
    return sw_length(sw_owned_by(l->bank, peer, l->placement->span)) > 0;
}

/* An operand for a peer's micro-batch; this rank's own is the tensor itself. */
static sw_view make_operand(const lookup *l, int peer, int operand)
{
    sw_planner *p = l->planner;
    sw_id tensor = l->op->operands[operand].tensor;
    sw_tensor_type type = sw_type_of(p->program, tensor);
    sw_range elements = {0, sw_length(samples_of(l, peer)) * type.size};
    sw_view view;
    if (peer != l->bank->owners.index || sw_length(elements) == 0)
        view = sw_new_view(p, type.dtype, owns_rows(l, l->bank->owners.index) ? sw_length(elements) : 0,
                           SW_POOL_EXCHANGE);
    else if (sw_is_written(l->op->operands[operand].use))
        view = sw_store(p, tensor, elements, SW_POOL_WORK);
    else
        view = sw_fetch(p, SW_TILE_STRANDS, tensor, elements, true);
    view.width = type.size / l->op->positions;
    return view;
}

static void share_inputs(lookup *l, sw_task_kind kind)
{
    const sw_peers *owners = &l->bank->owners;
    for (int peer = 0; peer < owners->size; peer++)
        for (int operand = IDS; operand < N_OPERANDS; operand++)
            l->operands[peer][operand] = make_operand(l, peer, operand);
    for (int peer = 0; peer < owners->size; peer++)
        for (int operand = IDS; operand < N_OPERANDS && peer != owners->index; operand++) {
            if (sw_is_written(l->op->operands[operand].use))
                continue;
            if (owns_rows(l, peer))
                sw_add_sized_message(l->planner, sw_peer_rank(owners, peer), true,
                                     l->operands[owners->index][operand], SW_BY_OWN_POSITIONS);
            sw_add_sized_message(l->planner, sw_peer_rank(owners, peer), false, l->operands[peer][operand],
                                 SW_BY_PEERS_POSITIONS);
        }
    sw_add_collective(l->planner, kind, l->planner->unit, kind == SW_REDUCE ? l->planner->report : 0);
}

static void add_call(const lookup *l, int peer, sw_range part, sw_view table, sw_mode rows_mode)
{
    sw_range samples = samples_of(l, peer);
    int64_t positions = l->op->positions;
    sw_planned_call call = sw_call_for(l->op, samples.begin * positions, sw_length(samples) * positions);
    call.part = part;
    call.for_peer = peer != l->bank->owners.index;
    call.share = sw_job_share_index(l->planner->job, sw_peer_rank(&l->bank->owners, peer));
    table.width = l->placement->width;
    sw_view views[] = {table, sw_with_mode(l->operands[peer][IDS], SW_READS),
                       sw_with_mode(l->operands[peer][ROWS], rows_mode)};
    sw_add_call(l->planner, SW_STRAND_SUMS, call, views, N_OPERANDS, 0);
}

static void answer(const lookup *l, int peer)
{
    sw_planner *p = l->planner;
    sw_view rows = l->operands[peer][ROWS];
    if (rows.count == 0)
        return;
    SW_ADD_FLAT(p, SW_STRAND_SUMS, &sw_zero_codelet, NULL, sw_subview(rows, 0, rows.count, SW_WRITES));
    for (int64_t b = l->placement->buckets.begin; b < l->placement->buckets.end; b++) {
        sw_range own = p->sharding->buckets.at[b].own;
        sw_hold_task(p, SW_STRAND_SUMS);
        if (sw_length(own))
            add_call(l, peer, sw_rows_of_span(l->placement, own), p->plan->homes[b].published, SW_UPDATES);
    }
    sw_end_task(p, SW_STRAND_SUMS);
}

static void add_forward(lookup *l)
{
    sw_planner *p = l->planner;
    const sw_peers *owners = &l->bank->owners;
    share_inputs(l, SW_UNSHARD);
    for (int step = 1; step <= owners->size; step++)
        answer(l, (owners->index + step) % owners->size);

    sw_view mine = l->operands[owners->index][ROWS];
    int64_t n_answers = 0;
    for (int peer = 0; peer < owners->size; peer++)
        n_answers += peer != owners->index && owns_rows(l, peer);
    sw_view answers = sw_new_view(p, mine.dtype, n_answers * mine.count, SW_POOL_EXCHANGE);
    for (int peer = 0, n = 0; peer < owners->size; peer++) {
        if (peer == owners->index)
            continue;
        sw_add_sized_message(p, sw_peer_rank(owners, peer), true, l->operands[peer][ROWS],
                             SW_BY_PEERS_POSITIONS);
        if (owns_rows(l, peer))
            sw_add_sized_message(p, sw_peer_rank(owners, peer), false,
                                 sw_subview(answers, n++ * mine.count, mine.count, SW_WRITES),
                                 SW_BY_OWN_POSITIONS);
    }
    sw_add_collective(p, SW_UNSHARD, p->unit, 0);
    if (answers.count)
        SW_ADD_FLAT(p, SW_TILE_STRANDS, &sw_sum_pieces_codelet, NULL,
                    sw_subview(mine, 0, mine.count, SW_UPDATES), sw_with_mode(answers, SW_READS));
}

static void add_backward(lookup *l)
{
    sw_planner *p = l->planner;
    share_inputs(l, SW_REDUCE);
    for (int64_t index = l->placement->pieces.begin; index < l->placement->pieces.end; index++) {
        const sw_piece *piece = &p->sharding->pieces.at[index];
        for (int peer = 0; peer < l->bank->owners.size && p->sharding->blocks.at[piece->block].own; peer++)
            if (sw_length(samples_of(l, peer)))
                add_call(l, peer, piece->rows, sw_gradient_view(p, SW_STRAND_SUMS, index, piece->rows),
                         SW_READS);
    }
}

void sw_add_remote_lookup(sw_planner *p, const sw_program_op *op)
{
    lookup l = {p, op, .table = sw_type_of(p->program, op->operands[TABLE].tensor)};
    l.placement = &p->sharding->placements[l.table.parameter];
    l.bank = &p->sharding->banks.at[l.placement->bank];
    (l.table.role == SW_WEIGHT ? add_forward : add_backward)(&l);
}
