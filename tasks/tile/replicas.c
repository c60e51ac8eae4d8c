/* Finishes a gradient in a step's last micro-batch: sums it over replicas, and squares it for the norm.
 *
 * Each replica takes an equal part of every block of the shard, adds the others' terms to it, squares it, and
 * sends the sum back. So all replicas get the same bits, and the norm counts each element once. */
#include "tasks/tile/gradients.h"

static sw_tag tag_of(const sw_tiler *t, const sw_bucket *bucket)
{
    sw_task_kind kind = sw_grid_n_ranks(&t->job->grid) > 1 ? SW_REDUCE : SW_NORM;
    return (sw_tag){kind, bucket->flat->unit, SW_CHAIN_SHARDS, .when = SW_IN_LAST};
}

static void add_squares(sw_tiler *t, sw_tag tag, int64_t block, sw_view part)
{
    if (part.count == 0)
        return;
    sw_view squares = sw_new_record(t->work, sizeof(double));
    t->gradients->blocks[block].squares = squares.buffer;
    SW_ADD_FLAT(t->work, tag, &sw_sum_squares_codelet, NULL, squares, sw_with_mode(part, SW_READS));
}

/* A gradient that goes to the host frees its place on the accelerator. */
static void offload(sw_tiler *t, const sw_bucket *bucket)
{
    sw_range blocks = sw_own_blocks(t->sharding, bucket);
    for (int64_t b = blocks.begin; b < blocks.end && bucket->flat->storage->is_offloaded; b++) {
        sw_view gradient = sw_block_gradient(t, b, SW_READS);
        sw_view on_host = sw_new_view(t->work, SW_F32, gradient.count, SW_POOL_STATE);
        SW_ADD_FLAT(t->work, tag_of(t, bucket), &sw_offload_codelet, NULL, on_host, gradient);
        t->gradients->blocks[b].buffer = on_host.buffer;
    }
}

static sw_payload payload_of(const sw_bucket *bucket, sw_view values)
{
    const sw_process_group *replicas = bucket->flat->storage->replicas;
    sw_payload payload = sw_even_payload(replicas, sw_all_members(replicas), values, SW_IN_LAST);
    payload.partition.is_aligned = bucket->flat->is_aligned;
    return payload;
}

static void send_terms(sw_tiler *t, const sw_bucket *bucket)
{
    sw_range blocks = sw_own_blocks(t->sharding, bucket);
    sw_dtype wire_type = bucket->flat->storage->wire_type;
    for (int64_t b = blocks.begin; b < blocks.end; b++) {
        sw_payload payload = payload_of(bucket, sw_block_gradient(t, b, SW_READS));
        if (wire_type != SW_F32)
            payload.outgoing = sw_new_view(t->work, wire_type, payload.values.count, SW_POOL_EXCHANGE);
        sw_add_conversion(t->work, tag_of(t, bucket), payload.outgoing, payload.values);
        t->gradients->blocks[b].outgoing = payload.outgoing;
        t->gradients->blocks[b].payload = sw_add_payload(t, payload);
    }
    sw_add_collective(t, SW_REDUCE_SCATTER, tag_of(t, bucket), t->tiled->report);
}

/* On a bf16 wire the sum returns rounded, so the replica that made it rounds its own copy too. */
static void return_sums(sw_tiler *t, const sw_bucket *bucket)
{
    sw_range blocks = sw_own_blocks(t->sharding, bucket);
    sw_tag tag = tag_of(t, bucket);
    for (int64_t b = blocks.begin; b < blocks.end; b++) {
        const struct sw_block_gradient *block = &t->gradients->blocks[b];
        sw_payload sums = payload_of(bucket, block->outgoing);
        sw_view own = sw_own_part(&sums, sw_block_gradient(t, b, SW_READS));
        sw_view leaving = sw_own_part(&sums, block->outgoing);
        sw_add_wait(t, (sw_wait){block->payload, .tag = tag});
        sw_add_conversion(t->work, tag, leaving, own);
        sw_add_conversion(t->work, tag, own, leaving);
        add_squares(t, tag, b, own);
        sw_add_payload(t, sums);
    }
    sw_add_collective(t, SW_ALL_GATHER, tag, 0);
    for (int64_t b = blocks.begin; b < blocks.end; b++)
        sw_add_conversion(t->work, tag, sw_block_gradient(t, b, SW_WRITES), t->gradients->blocks[b].outgoing);
    sw_add_item(t->work, SW_WORK_END_TASK, SW_CHAIN_SHARDS);
    offload(t, bucket);
}

void sw_complete_gradient(sw_tiler *t, int64_t index)
{
    const sw_bucket *bucket = &t->sharding->buckets.at[index];
    if (bucket->flat->storage->replicas->peers.size > 1) {
        send_terms(t, bucket);
        SW_APPEND(t->work, t->gradients->replications, (sw_reduction){t->gradients->visit, index, true});
        return;
    }
    sw_range blocks = sw_own_blocks(t->sharding, bucket);
    for (int64_t b = blocks.begin; b < blocks.end; b++)
        add_squares(t, tag_of(t, bucket), b, sw_block_gradient(t, b, SW_READS));
    offload(t, bucket);
}

void sw_add_replica_sums(sw_tiler *t, int64_t up_to_visit)
{
    sw_gradients *g = t->gradients;
    while (g->n_replicated < g->replications.n && g->replications.at[g->n_replicated].visit <= up_to_visit)
        return_sums(t, &t->sharding->buckets.at[g->replications.at[g->n_replicated++].bucket]);
}
