/* Gradients, from the first term of their sums to their owners.
 *
 * A rank sums its own rows straight into its gradient shard, and the others' into blocks that it sends away
 * when a visit to a unit has no more to add. The owner adds what it receives in the order of the ranks, and
 * before anything else is added to those rows. So the order of every sum is fixed by the layout alone. */
#include "tasks/plan/planner.h"

sw_view sw_block_gradient(const sw_planner *p, int64_t block, sw_mode mode)
{
    return sw_subview((sw_view){p->blocks[block].gradient, .dtype = SW_F32}, 0,
                      sw_length(p->sharding->blocks.at[block].span), mode);
}

/* A shard's gradient outlives a packed micro-batch, as the step may run that again. */
static bool is_carried(const sw_planner *p, int64_t piece)
{
    return sw_job_packs(p->job) && p->sharding->blocks.at[p->sharding->pieces.at[piece].block].own;
}

sw_view sw_piece_gradient(sw_planner *p, int64_t index, sw_range span, sw_mode mode)
{
    int64_t block = p->sharding->pieces.at[index].block;
    sw_range whole = p->sharding->blocks.at[block].span;
    if (!p->blocks[block].gradient)
        p->blocks[block].gradient =
            sw_new_view(p, SW_F32, sw_length(whole), is_carried(p, index) ? SW_POOL_STATE : SW_POOL_WORK)
                .buffer;
    return sw_subview(sw_block_gradient(p, block, mode), span.begin - whole.begin, sw_length(span), mode);
}

static void zero_if_unwritten(sw_planner *p, int64_t strand, int64_t piece)
{
    if (p->written[piece])
        return;
    p->occasion = is_carried(p, piece) ? SW_IN_FIRST : SW_IN_EVERY;
    SW_ADD_FLAT(p, strand, &sw_zero_codelet, NULL,
                sw_piece_gradient(p, piece, p->sharding->pieces.at[piece].span, SW_WRITES));
    p->occasion = SW_IN_EVERY;
    p->written[piece] = true;
}

sw_view sw_gradient_view(sw_planner *p, int64_t strand, int64_t index, sw_range rows)
{
    const sw_piece *piece = &p->sharding->pieces.at[index];
    const sw_placement *placement = &p->sharding->placements[piece->parameter];
    if (sw_length(rows) < sw_length(piece->rows))
        zero_if_unwritten(p, strand, index);
    sw_view view = sw_piece_gradient(p, index, sw_span_of_rows(placement, rows), SW_UPDATES);
    view.width = placement->width;
    view.fresh = !p->written[index];
    view.carries = is_carried(p, index);
    p->written[index] = true;
    return view;
}

/* ---- Sending ---- */

static void enter_bucket(sw_planner *p, const sw_bucket *bucket, sw_task_kind kind)
{
    p->kind = kind;
    p->unit = bucket->bank->unit;
}

/* What a visit left untouched is zero. With bf16 on the wire, the blocks that leave are rounded first. */
static void make_ready(sw_planner *p, const sw_bucket *bucket, bool travels)
{
    enter_bucket(p, bucket, SW_BACKWARD);
    for (int64_t piece = bucket->pieces.begin; piece < bucket->pieces.end; piece++)
        if (travels || p->sharding->blocks.at[p->sharding->pieces.at[piece].block].own)
            zero_if_unwritten(p, SW_STRAND_SUMS, piece);
    for (int64_t b = bucket->blocks.begin; b < bucket->blocks.end; b++) {
        const sw_block *block = &p->sharding->blocks.at[b];
        sw_view terms = sw_block_gradient(p, b, SW_READS), outgoing = terms;
        if (travels && p->job->wire != SW_F32)
            outgoing = sw_new_view(p, p->job->wire, block->own ? 0 : terms.count, SW_POOL_WORK);
        if (outgoing.buffer && outgoing.buffer != terms.buffer)
            SW_ADD_FLAT(p, SW_STRAND_SUMS, &sw_copy_codelet, NULL, outgoing, terms);
        p->blocks[b].sum = (sw_sum_route){
            {bucket->bank->owners, bucket->bank->cuts, block->span}, terms, outgoing, .pool = SW_POOL_WORK};
    }
    sw_end_task(p, SW_STRAND_SUMS);
}

void sw_add_reduce_scatter(sw_planner *p)
{
    int32_t unit = 0;
    for (; p->n_sent < p->reductions.n; p->n_sent++) {
        const sw_bucket *bucket = &p->sharding->buckets.at[p->reductions.at[p->n_sent].bucket];
        for (int64_t b = bucket->blocks.begin; b < bucket->blocks.end; b++)
            sw_queue_sum(p, &p->blocks[b].sum);
        unit = bucket->bank->unit;
    }
    sw_add_queued_sums(p, SW_REDUCE, unit);
}

/* ---- Receiving ---- */

static void finish(sw_planner *p, sw_reduction reduction)
{
    const sw_bucket *bucket = &p->sharding->buckets.at[reduction.bucket];
    for (int64_t b = bucket->blocks.begin; b < bucket->blocks.end; b++) {
        struct sw_block_state *state = &p->blocks[b];
        if (p->sharding->blocks.at[b].own) {
            enter_bucket(p, bucket, SW_REDUCE);
            sw_add_received(p, SW_STRAND_SHARDS, &state->sum);
        } else {
            sw_keep_until_here(p, state->sum.outgoing.buffer);
            state->gradient = 0;
        }
    }
    for (int64_t piece = bucket->pieces.begin; piece < bucket->pieces.end; piece++)
        p->written[piece] &= p->sharding->blocks.at[p->sharding->pieces.at[piece].block].own;
    p->buckets[reduction.bucket].reducing = false;
    p->occasion = SW_IN_LAST;
    if (reduction.last)
        sw_complete_gradient(p, reduction.bucket);
    p->occasion = SW_IN_EVERY;
}

void sw_add_sums(sw_planner *p, int64_t up_to_span)
{
    while (p->n_summed < p->n_sent && p->reductions.at[p->n_summed].span <= up_to_span)
        finish(p, p->reductions.at[p->n_summed++]);
    p->occasion = SW_IN_LAST;
    sw_add_replica_sums(p, up_to_span);
    p->occasion = SW_IN_EVERY;
}

/* ---- Around an op ---- */

void sw_open_gradients(sw_planner *p, const sw_program_op *op, bool for_peers)
{
    SW_EACH_OPERAND (operand, op) {
        sw_range buckets = sw_buckets_in_role(p, op, operand, SW_GRADIENT);
        for (struct sw_bucket_state *state = p->buckets + buckets.begin; state < p->buckets + buckets.end;
             state++) {
            if (state->reducing)
                sw_add_reduce_scatter(p);
            while (state->reducing)
                finish(p, p->reductions.at[p->n_summed++]);
            state->for_peers |= for_peers;
        }
    }
}

static int64_t unsent_bytes(const sw_planner *p)
{
    int64_t elements = 0;
    for (size_t i = p->n_sent; i < p->reductions.n; i++)
        elements += p->sharding->buckets.at[p->reductions.at[i].bucket].even_elements;
    return elements * sw_dtype_bytes(p->job->wire);
}

void sw_close_gradients(sw_planner *p, int64_t op)
{
    sw_range completed = p->outline.completed[op];
    for (int64_t i = completed.begin; i < completed.end && !p->out_of_memory; i++) {
        int64_t index = p->outline.gradients.at[i];
        const sw_bucket *bucket = &p->sharding->buckets.at[index];
        sw_reduction reduction = {
            p->span, index, p->micro_batch == p->n_planned - 1 && op == p->outline.last_gradient_op[index]};
        bool travels = p->buckets[index].for_peers && bucket->bank->owners.size > 1;
        make_ready(p, bucket, travels);
        p->buckets[index].for_peers = false;
        if (!travels)
            finish(p, reduction);
        else if (SW_PUSH(p->reductions, reduction))
            p->buckets[index].reducing = true;
        else
            p->out_of_memory = true;
        if (travels && unsent_bytes(p) >= p->job->config->collective_bytes)
            sw_add_reduce_scatter(p);
    }
}
