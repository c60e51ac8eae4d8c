/* What the whole job shares in a step: the counts of a loss's terms, the one global join, and the updates. */
#include "tasks/plan/planner.h"

#include "tasks/program/step_codelets.h"

static sw_view report_view(const sw_planner *p, sw_mode mode)
{
    return sw_record_view(p->report, 0, sw_report_bytes(p->job), mode);
}

static sw_view decision_view(const sw_planner *p, sw_mode mode)
{
    return sw_record_view(p->program->training ? p->decision : 0, 0, sizeof(sw_decision), mode);
}

void sw_add_empty_report(sw_planner *p)
{
    p->kind = SW_FORWARD;
    p->occasion = SW_IN_FIRST;
    SW_ADD_FLAT(p, SW_TILE_STRANDS, &sw_zero_codelet, NULL, report_view(p, SW_WRITES));
    p->occasion = SW_IN_EVERY;
}

/* Returns every rank's record, in the order of the ranks. */
static sw_view gather_from_all(sw_planner *p, sw_view own)
{
    int n_ranks = sw_grid_n_ranks(&p->job->grid);
    if (n_ranks == 1)
        return own;
    sw_view all = sw_new_view(p, own.dtype, own.count * n_ranks, SW_POOL_STATE);
    for (int rank = 0; rank < n_ranks; rank++) {
        sw_add_message(p, rank, true, own);
        sw_add_message(p, rank, false, sw_subview(all, rank * own.count, own.count, SW_WRITES));
    }
    sw_add_collective(p, SW_NORM, SW_NO_UNIT, 0);
    return sw_with_mode(all, SW_READS);
}

/* The gradients of several terms mix, so each must be divided by its count from the start. The counts depend
 * on the batch alone, so they travel during the forward pass, and only the backward pass waits for them. */
void sw_add_term_counts(sw_planner *p)
{
    int32_t unit = p->unit;
    int64_t bytes = p->job->graph->loss.n_terms * (int64_t)sizeof(double);
    p->kind = SW_NORM;
    p->unit = SW_NO_UNIT;
    p->occasion = SW_IN_FIRST;
    sw_view own = sw_record_view(sw_add_buffer(p, bytes, SW_POOL_STATE), 0, bytes, SW_WRITES);
    SW_ADD_FLAT(p, SW_STRAND_SHARDS, &sw_own_counts_codelet, p->job, own);
    sw_view all = gather_from_all(p, sw_with_mode(own, SW_READS));
    p->term_counts = sw_add_buffer(p, bytes, SW_POOL_STATE);
    SW_ADD_FLAT(p, SW_STRAND_SHARDS, &sw_sum_counts_codelet, p->job,
                sw_record_view(p->term_counts, 0, bytes, SW_WRITES), all);
    sw_end_task(p, SW_STRAND_SHARDS);
    p->kind = SW_FORWARD;
    p->unit = unit;
    p->occasion = SW_IN_EVERY;
}

/* Every rank gets every report and adds them in the same order, so all reach the same decision. */
void sw_add_global_norm(sw_planner *p)
{
    p->kind = SW_NORM;
    p->unit = SW_NO_UNIT;
    sw_end_task(p, SW_STRAND_SHARDS);
    p->plan->norm_tasks[p->routine] = (int64_t)p->plan->tasks.n;
    sw_view counters = {0};
    if (p->program->training) {
        counters = sw_new_view(p, SW_F32, sw_counters_at(p->job->n_groups, false), SW_POOL_STATE);
        p->plan->counters = counters.buffer;
        p->plan->decision = p->decision;
    }
    for (size_t b = 0; b < p->sharding->blocks.n; b++)
        if (p->blocks[b].squares) {
            SW_ADD_FLAT(p, SW_STRAND_SHARDS, &sw_report_squares_codelet, NULL, report_view(p, SW_UPDATES),
                        sw_record_view(p->blocks[b].squares, 0, sizeof(double), SW_READS));
            sw_hold_task(p, SW_STRAND_SHARDS);
        }
    SW_ADD_FLAT(p, SW_STRAND_SHARDS, &sw_report_codelet, NULL, report_view(p, SW_UPDATES));

    sw_view all = gather_from_all(p, report_view(p, SW_READS));
    SW_ADD_FLAT(p, SW_STRAND_SHARDS, &sw_decision_codelet, p->job, decision_view(p, SW_UPDATES), all,
                sw_with_mode(counters, SW_UPDATES));
}

/* ---- Where a piece's gradient and state are ---- */

static int64_t state_elements(const sw_planner *p, const sw_piece *piece, int state)
{
    const sw_membership *membership = &p->job->memberships[piece->parameter];
    sw_shape shape;
    bool common;
    if (!sw_state_shape(membership->optimizer, state, membership->shape, &shape, &common))
        return 0;
    int64_t size = sw_shape_size(shape);
    if (!common && size == sw_shape_size(membership->shape)) /* and the piece may have parts of rows */
        return sw_length(piece->span);
    return common ? size
                  : size / sw_value_rows(p->job->graph->parameters.at[piece->parameter]) *
                        sw_length(piece->rows);
}

int64_t sw_state_elements(const sw_planner *p, const sw_piece *piece)
{
    int64_t elements = 0;
    for (int state = 0; state < SW_MAX_STATES; state++)
        elements += state_elements(p, piece, state);
    return elements;
}

static void record_views(sw_planner *p, const sw_bucket *bucket, sw_home *home)
{
    home->piece_views = (int64_t)p->plan->views.n;
    int64_t n_state = 0;
    for (int64_t index = bucket->pieces.begin; index < bucket->pieces.end; index++) {
        const sw_piece *piece = &p->sharding->pieces.at[index];
        sw_view views[SW_PIECE_VIEWS] = {0};
        bool own = p->sharding->blocks.at[piece->block].own;
        if (own)
            views[SW_GRADIENT_VIEW] = sw_piece_gradient(p, index, piece->span, SW_READS);
        for (int state = 0; own && state < SW_MAX_STATES; state++) {
            int64_t count = state_elements(p, piece, state);
            views[SW_FIRST_STATE_VIEW + state] =
                sw_subview((sw_view){.buffer = count ? home->state : 0}, n_state, count, SW_UPDATES);
            n_state += count;
        }
        for (int i = 0; i < SW_PIECE_VIEWS; i++)
            p->out_of_memory = p->out_of_memory || !SW_PUSH(p->plan->views, views[i]);
    }
}

/* ---- Updates ---- */

static void add_optimizer_call(sw_planner *p, const sw_codelet *codelet, int64_t parameter, sw_view *views,
                               double flops)
{
    const sw_membership *membership = &p->job->memberships[parameter];
    views[SW_DECISION_OPERAND] = decision_view(p, SW_READS);
    views[SW_COUNTERS_OPERAND] = sw_subview((sw_view){.buffer = p->plan->counters},
                                            sw_counters_of(membership), SW_MAX_COUNTERS, SW_READS);
    size_t n = SW_N_UPDATE_OPERANDS;
    while (n > SW_STATE_OPERANDS && !views[n - 1].buffer)
        n--;
    p->unit = p->job->graph->parameters.at[parameter]->unit;
    sw_add_call(p, SW_STRAND_SHARDS,
                (sw_planned_call){.codelet = codelet, .attributes = membership, .rows = 1, .positions = 1},
                views, n, flops);
}

/* The pieces of a bucket write the same buffers, so they could not run side by side, and share a task. */
void sw_add_piece_update(sw_planner *p, int64_t index, int round, const sw_view *shared)
{
    const sw_piece *piece = &p->sharding->pieces.at[index], *last = p->last_updated;
    const sw_block *block = &p->sharding->blocks.at[piece->block];
    if (!block->own)
        return;
    if (!p->job->config->foreach && (!last || last->parameter != piece->parameter))
        sw_end_task(p, SW_STRAND_SHARDS);
    else if (last && p->sharding->blocks.at[last->block].bucket == block->bucket)
        sw_hold_task(p, SW_STRAND_SHARDS);
    p->last_updated = piece;

    const sw_home *home = &p->plan->homes[block->bucket];
    int n_rounds = sw_optimizer_n_rounds(p->job->memberships[piece->parameter].optimizer);
    bool offers = round < n_rounds;
    int64_t first = piece->span.begin - p->sharding->buckets.at[block->bucket].own.begin,
            n = sw_length(piece->span);
    sw_view views[SW_N_UPDATE_OPERANDS] = {
        [SW_WEIGHT_OPERAND] = sw_subview(home->master, first, n, offers ? SW_READS : SW_UPDATES),
        [SW_GRADIENT_OPERAND] = sw_piece_view(p->plan, index, SW_GRADIENT_VIEW)};
    if (!offers && p->job->compute_type != SW_F32)
        views[SW_COMPUTE_COPY_OPERAND] = sw_subview(home->published, first, n, SW_UPDATES);
    for (int state = 0; state < SW_MAX_STATES; state++)
        views[SW_STATE_OPERANDS + state] = sw_piece_view(p->plan, index, SW_FIRST_STATE_VIEW + state);
    for (int r = 0; r <= round && r < n_rounds; r++)
        views[SW_SHARED_OPERANDS + r] = shared[r];
    add_optimizer_call(p, offers ? &sw_offer_codelet : &sw_update_codelet, piece->parameter, views, 0);
}

void sw_add_transform(sw_planner *p, int64_t parameter, int round, sw_view whole)
{
    const sw_membership *membership = &p->job->memberships[parameter];
    const sw_optimizer *optimizer = membership->optimizer;
    sw_transform_cost cost =
        optimizer->kind->rounds[round].cost(optimizer->options, &membership->shape, whole.dtype);
    sw_view views[SW_N_UPDATE_OPERANDS] = {
        [SW_SCRATCH_OPERAND] =
            sw_new_view(p, SW_F32, sw_ceil_div(cost.scratch_bytes, sizeof(float)), SW_POOL_WORK)};
    views[SW_SHARED_OPERANDS + round] = sw_with_mode(whole, SW_UPDATES);
    if (!p->job->config->foreach)
        sw_end_task(p, SW_STRAND_SHARDS);
    p->last_updated = NULL;
    add_optimizer_call(p, &sw_transform_codelet, parameter, views, cost.flops);
}

void sw_add_updates(sw_planner *p)
{
    const sw_sharding *sharding = p->sharding;
    p->kind = SW_UPDATE;
    SW_EACH (bucket, sharding->buckets)
        if (bucket->bank->trainable)
            record_views(p, bucket, &p->plan->homes[bucket - sharding->buckets.at]);
    if (p->out_of_memory)
        return;
    SW_EACH (piece, sharding->pieces)
        if (sharding->banks.at[sharding->placements[piece->parameter].bank].trainable &&
            sw_optimizer_n_rounds(p->job->memberships[piece->parameter].optimizer) == 0)
            sw_add_piece_update(p, piece - sharding->pieces.at, 0, (sw_view[SW_MAX_ROUNDS]){0});
    sw_add_rounds(p);
    for (size_t b = 0; b < sharding->blocks.n; b++) /* for the caller to read */
        if (sharding->blocks.at[b].own)
            sw_keep_until_here(p, p->blocks[b].gradient);
}
