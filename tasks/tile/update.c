/* Adds the optimizers' calls. */
#include "tasks/tile/gradients.h"

#include "tasks/program/step_codelets.h"

sw_tag sw_update_tag(const sw_tiler *t, int64_t parameter)
{
    const sw_placed_parameter *placed = &t->sharding->parameters[parameter];
    return (sw_tag){SW_UPDATE, placed->flat->unit, SW_CHAIN_SHARDS, .on_host = placed->storage.is_offloaded};
}

static void add_optimizer_call(sw_tiler *t, const sw_codelet *codelet, int64_t parameter, sw_view *views,
                               double flops)
{
    const sw_membership *membership = &t->job->memberships[parameter];
    views[SW_DECISION_OPERAND] = sw_record_view(t->tiled->decision, 0, sizeof(sw_decision), SW_READS);
    views[SW_COUNTERS_OPERAND] = sw_subview((sw_view){.buffer = t->tiled->counters},
                                            sw_counters_of(membership), SW_MAX_COUNTERS, SW_READS);
    size_t n = SW_N_UPDATE_OPERANDS;
    while (n > SW_STATE_OPERANDS && !views[n - 1].buffer)
        n--;
    sw_add_call(t->work, sw_update_tag(t, parameter),
                (sw_planned_call){codelet, membership, .rows = 1, .positions = 1, .flops = flops}, views, n);
}

static sw_view piece_view(const sw_tiler *t, int64_t piece, int which)
{
    return t->work->views.at[sw_piece_view_index(t->sharding, t->tiled->shards, piece, which)];
}

/* The pieces of a bucket write the same buffers, so they could not run side by side, and share a task. */
void sw_add_piece_update(sw_updater *u, int64_t index, int round, const sw_view *shared)
{
    sw_tiler *t = u->tiler;
    const sw_piece *piece = &t->sharding->pieces.at[index], *last = u->last_updated;
    const sw_block *block = &t->sharding->blocks.at[piece->block];
    if (!block->own)
        return;
    if (!t->job->config->foreach && (!last || last->parameter != piece->parameter))
        sw_add_item(t->work, SW_WORK_END_TASK, SW_CHAIN_SHARDS);
    else if (last && t->sharding->blocks.at[last->block].bucket == block->bucket)
        sw_add_item(t->work, SW_WORK_HOLD_TASK, SW_CHAIN_SHARDS);
    u->last_updated = piece;

    const sw_shard_storage *shard = &t->tiled->shards[block->bucket];
    int n_rounds = sw_optimizer_n_rounds(t->job->memberships[piece->parameter].optimizer);
    bool offers = round < n_rounds;
    int64_t first = piece->elements.begin - t->sharding->buckets.at[block->bucket].own.begin;
    int64_t n = sw_length(piece->elements);
    sw_view views[SW_N_UPDATE_OPERANDS] = {
        [SW_WEIGHT_OPERAND] = sw_subview(shard->master, first, n, offers ? SW_READS : SW_UPDATES),
        [SW_GRADIENT_OPERAND] = piece_view(t, index, SW_GRADIENT_VIEW)};
    if (!offers && shard->published.buffer != shard->master.buffer)
        views[SW_COMPUTE_COPY_OPERAND] = sw_subview(shard->published, first, n, SW_UPDATES);
    for (int state = 0; state < SW_MAX_STATES; state++)
        views[SW_STATE_OPERANDS + state] = piece_view(t, index, SW_FIRST_STATE_VIEW + state);
    for (int r = 0; r <= round && r < n_rounds; r++)
        views[SW_SHARED_OPERANDS + r] = shared[r];
    /* An optimizer without rounds works element by element. The decision and the counters come later, whole.
     */
    for (int operand = 0; operand < SW_SHARED_OPERANDS && n_rounds == 0; operand++)
        views[operand].is_cut = views[operand].buffer != 0;
    add_optimizer_call(t, offers ? &sw_offer_codelet : &sw_update_codelet, piece->parameter, views, 0);
}

void sw_add_transform(sw_updater *u, int64_t parameter, int round, sw_view whole)
{
    sw_tiler *t = u->tiler;
    const sw_membership *membership = &t->job->memberships[parameter];
    const sw_optimizer *optimizer = membership->optimizer;
    sw_transform_cost cost =
        optimizer->kind->rounds[round].cost(optimizer->options, &membership->shape, whole.dtype);
    sw_view views[SW_N_UPDATE_OPERANDS] = {
        [SW_SCRATCH_OPERAND] =
            sw_new_view(t->work, SW_F32, sw_ceil_div(cost.scratch_bytes, sizeof(float)), SW_POOL_WORK)};
    views[SW_SHARED_OPERANDS + round] = sw_with_mode(whole, SW_UPDATES);
    if (!t->job->config->foreach)
        sw_add_item(t->work, SW_WORK_END_TASK, SW_CHAIN_SHARDS);
    u->last_updated = NULL;
    add_optimizer_call(t, &sw_transform_codelet, parameter, views, cost.flops);
}

void sw_add_updates(sw_tiler *t)
{
    const sw_sharding *sharding = t->sharding;
    sw_updater u = {.tiler = t};
    sw_record_piece_views(t);
    if (t->work->out_of_memory)
        return;
    SW_EACH (piece, sharding->pieces)
        if (sharding->parameters[piece->parameter].storage.is_trainable &&
            sw_optimizer_n_rounds(t->job->memberships[piece->parameter].optimizer) == 0)
            sw_add_piece_update(&u, piece - sharding->pieces.at, 0, (sw_view[SW_MAX_ROUNDS]){0});
    sw_add_optimizer_rounds(&u);
    for (size_t b = 0; b < sharding->blocks.n; b++) /* The program may read the gradient after the step. */
        if (sharding->blocks.at[b].own)
            sw_keep_until_here(t->work, t->gradients->blocks[b].buffer, false);
}
