/* Sends gradients to their owners, and adds what arrives to the shards. */
#include "tasks/tile/gradients.h"

static const sw_bucket *bucket_of(const sw_tiler *t, size_t reduction)
{
    return &t->sharding->buckets.at[t->gradients->reductions.at[reduction].bucket];
}

/* ---- Sending ---- */

/* What the backward pass left untouched is zero. Blocks that leave in another type are converted at once,
 * which frees their fp32 buffers. */
static void make_ready(sw_tiler *t, const sw_bucket *bucket, bool travels)
{
    const sw_sharding *sharding = t->sharding;
    sw_dtype wire_type = bucket->flat->storage->wire_type;
    sw_tag tag = {SW_BACKWARD, bucket->flat->unit, SW_CHAIN_SUMS, .when = t->gradients->when};
    for (int64_t piece = bucket->pieces.begin; piece < bucket->pieces.end; piece++)
        if (travels || sharding->blocks.at[sharding->pieces.at[piece].block].own)
            sw_zero_if_unwritten(t, tag, piece);
    for (int64_t b = bucket->blocks.begin; travels && b < bucket->blocks.end; b++) {
        sw_view terms = sw_block_gradient(t, b, SW_READS), *outgoing = &t->gradients->blocks[b].outgoing;
        *outgoing =
            wire_type == SW_F32
                ? terms
                : sw_new_view(t->work, wire_type, sharding->blocks.at[b].own ? 0 : terms.count, SW_POOL_WORK);
        sw_add_conversion(t->work, tag, *outgoing, terms);
    }
    sw_add_item(t->work, SW_WORK_END_TASK, SW_CHAIN_SUMS);
}

/* Returns the bytes by which collectives are formed. */
static int64_t wire_bytes(const sw_bucket *bucket)
{
    return bucket->even_elements * sw_dtype_bytes(bucket->flat->storage->wire_type);
}

static void add_payloads(sw_tiler *t, const sw_bucket *bucket)
{
    const sw_process_group *owners = bucket->flat->storage->owners;
    for (int64_t b = bucket->blocks.begin; b < bucket->blocks.end; b++) {
        struct sw_block_gradient *block = &t->gradients->blocks[b];
        block->payload = sw_add_payload(
            t, (sw_payload){{owners, sw_all_members(owners), bucket->flat->size, .flat = bucket->flat},
                            t->sharding->blocks.at[b].elements,
                            sw_block_gradient(t, b, SW_READS),
                            .outgoing = block->outgoing,
                            .pool = SW_POOL_WORK,
                            .when = t->gradients->when});
    }
}

/* The collectives read the report, so a failure in any task before them is known before the report is made.
 */
void sw_add_reduce_scatter(sw_tiler *t, int64_t up_to_visit)
{
    sw_gradients *g = t->gradients;
    size_t end = g->n_sent;
    while (end < g->reductions.n && g->reductions.at[end].visit <= up_to_visit)
        end++;
    for (int64_t bytes = 0; g->n_sent < end;) {
        const sw_bucket *bucket = bucket_of(t, g->n_sent++);
        add_payloads(t, bucket);
        bytes += wire_bytes(bucket);
        if (g->n_sent < end &&
            (bytes < t->job->config->collective_bytes || bucket_of(t, g->n_sent)->flat == bucket->flat))
            continue;
        sw_add_collective(t, SW_REDUCE_SCATTER, (sw_tag){SW_REDUCE, bucket->flat->unit, .when = g->when},
                          t->tiled->report);
        bytes = 0;
    }
}

/* ---- Receiving ---- */

static void accumulate(sw_tiler *t, sw_reduction reduction, bool outlasts_micro_batch)
{
    sw_gradients *g = t->gradients;
    const sw_sharding *sharding = t->sharding;
    const sw_bucket *bucket = &sharding->buckets.at[reduction.bucket];
    sw_tag tag = {SW_REDUCE, bucket->flat->unit, SW_CHAIN_SHARDS, .when = g->when};
    for (int64_t b = bucket->blocks.begin; b < bucket->blocks.end; b++) {
        if (sharding->blocks.at[b].own) {
            sw_add_wait(t, (sw_wait){g->blocks[b].payload, tag, outlasts_micro_batch});
        } else {
            sw_keep_until_here(t->work, g->blocks[b].outgoing.buffer, outlasts_micro_batch);
            g->blocks[b].buffer = 0;
        }
    }
    for (int64_t piece = bucket->pieces.begin; piece < bucket->pieces.end; piece++)
        g->is_written[piece] &= sharding->blocks.at[sharding->pieces.at[piece].block].own;
    g->buckets[reduction.bucket].is_reducing = false;
    if (reduction.is_final)
        sw_complete_gradient(t, reduction.bucket);
}

void sw_add_accumulation(sw_tiler *t, const sw_action *action)
{
    sw_gradients *g = t->gradients;
    bool outlasts = g->visit >= g->last_backward && action->visit > g->last_backward - g->n_outlasting;
    while (g->n_accumulated < g->n_sent && g->reductions.at[g->n_accumulated].visit <= action->visit)
        accumulate(t, g->reductions.at[g->n_accumulated++], outlasts);
    sw_add_replica_sums(t, action->visit);
}

/* ---- Around the ops ---- */

void sw_gradients_enter(sw_tiler *t, const sw_action *action)
{
    sw_gradients *g = t->gradients;
    if (g->visit < g->n_outlasting && action->visit >= g->n_outlasting)
        sw_add_item(t->work, SW_WORK_GRADIENTS_ARRIVED, 0);
    g->visit = action->visit;
    g->sends_at_once = action[1].kind == SW_DO_REDUCE_SCATTER && action[1].visit == action->visit;
}

/* A bucket that two units share must have finished its first reduction before the second unit adds to it. */
void sw_open_gradients(sw_tiler *t)
{
    sw_gradients *g = t->gradients;
    SW_EACH_OPERAND (operand, t->op) {
        sw_range buckets = sw_gradient_buckets(t, t->op, operand);
        for (int64_t b = buckets.begin; b < buckets.end; b++) {
            if (g->buckets[b].is_reducing)
                sw_add_reduce_scatter(t, INT64_MAX);
            while (g->buckets[b].is_reducing)
                accumulate(t, g->reductions.at[g->n_accumulated++], false);
            g->buckets[b].is_for_peers |= !sw_is_lookup_at_owners(t->sharding, t->program, t->op);
        }
    }
}

static int64_t unsent_bytes(const sw_tiler *t)
{
    int64_t bytes = 0;
    for (size_t i = t->gradients->n_sent; i < t->gradients->reductions.n; i++)
        bytes += wire_bytes(bucket_of(t, i));
    return bytes;
}

/* A table leaves as a whole, since each of its buckets has few owners, and would keep few links busy. */
void sw_close_gradients(sw_tiler *t)
{
    sw_gradients *g = t->gradients;
    int64_t op = t->op - t->program->ops.at;
    for (int64_t i = g->completed[op].begin; i < g->completed[op].end && !t->work->out_of_memory; i++) {
        int64_t b = g->closed.at[i];
        const sw_bucket *bucket = &t->sharding->buckets.at[b];
        bool travels = g->buckets[b].is_for_peers && bucket->flat->storage->owners->peers.size > 1;
        make_ready(t, bucket, travels);
        g->buckets[b].is_for_peers = false;
        if (!travels) {
            if (op == g->last_ops[b])
                sw_complete_gradient(t, b);
            continue;
        }
        SW_APPEND(t->work, g->reductions, (sw_reduction){g->visit, b, .is_final = op == g->last_ops[b]});
        g->buckets[b].is_reducing = !t->work->out_of_memory;
        if (sw_length(bucket->flat->buckets) > 1)
            g->is_within_table = b + 1 < bucket->flat->buckets.end;
        if (g->sends_at_once && !g->is_within_table && unsent_bytes(t) >= t->job->config->collective_bytes)
            sw_add_reduce_scatter(t, INT64_MAX);
    }
}
