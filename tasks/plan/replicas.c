/* The last of a gradient: its sum over replicas, and its part of the norm.
 *
 * Each replica takes an equal run of every block of the shard, adds the others' terms to it, squares it, and
 * sends the sum back. So all replicas get the same bits, and the norm counts each element once. */
#include "tasks/plan/planner.h"

static void add_squares(sw_planner *p, int64_t block, sw_view run)
{
    p->blocks[block].squares = sw_add_buffer(p, sizeof(double), SW_POOL_STATE);
    SW_ADD_FLAT(p, SW_STRAND_SHARDS, &sw_sum_squares_codelet, NULL,
                sw_record_view(p->blocks[block].squares, 0, sizeof(double), SW_WRITES),
                sw_with_mode(run, SW_READS));
}

static void add_copy(sw_planner *p, sw_view to, sw_view from)
{
    if (to.buffer != from.buffer && to.count)
        SW_ADD_FLAT(p, SW_STRAND_SHARDS, &sw_copy_codelet, NULL, sw_with_mode(to, SW_WRITES),
                    sw_with_mode(from, SW_READS));
}

static sw_view own_run(const sw_sum_route *sum, sw_view block)
{
    return sw_part_view(&sum->deal, block, sum->deal.peers.index, SW_READS);
}

static void return_sums(sw_planner *p, const struct sw_block_state *first, const struct sw_block_state *end)
{
    for (sw_hop hop = 0; hop < SW_N_HOPS; hop++) {
        for (const struct sw_block_state *block = first; block < end; block++)
            sw_add_gathering(p, &block->sum.deal, hop, own_run(&block->sum, block->sum.outgoing),
                             block->sum.outgoing);
        sw_add_collective(p, SW_REDUCE, p->unit, 0);
    }
    for (const struct sw_block_state *block = first; block < end; block++)
        add_copy(p, block->sum.terms, block->sum.outgoing);
    sw_end_task(p, SW_STRAND_SHARDS);
}

/* On a bf16 wire the sum returns rounded, so the replica that made it rounds its own copy too. */
static void sum_and_return(sw_planner *p, const sw_bucket *bucket)
{
    sw_range blocks = sw_own_blocks(p->sharding, bucket);
    struct sw_block_state *first = p->blocks + blocks.begin, *end = p->blocks + blocks.end;
    p->kind = sw_grid_n_ranks(&p->job->grid) > 1 ? SW_REDUCE : SW_NORM;
    p->unit = bucket->bank->unit;
    for (struct sw_block_state *block = first; block < end; block++) {
        sw_view own = sw_add_received(p, SW_STRAND_SHARDS, &block->sum),
                leaving = own_run(&block->sum, block->sum.outgoing);
        add_copy(p, leaving, own);
        add_copy(p, own, leaving);
        if (own.count)
            add_squares(p, block - p->blocks, own);
    }
    if (bucket->bank->replicas.size > 1)
        return_sums(p, first, end);
    for (int64_t block = blocks.begin; block < blocks.end; block++)
        sw_offload_gradient(p, block);
}

void sw_complete_gradient(sw_planner *p, int64_t index)
{
    const sw_bucket *bucket = &p->sharding->buckets.at[index];
    const sw_peers *replicas = &bucket->bank->replicas;
    sw_range blocks = sw_own_blocks(p->sharding, bucket);
    p->kind = SW_REDUCE;
    p->unit = bucket->bank->unit;
    for (int64_t b = blocks.begin; b < blocks.end; b++) {
        sw_view terms = sw_block_gradient(p, b, SW_READS), outgoing = terms;
        if (replicas->size > 1 && p->job->wire != SW_F32)
            outgoing = sw_new_view(p, p->job->wire, terms.count, SW_POOL_EXCHANGE);
        add_copy(p, outgoing, terms);
        p->blocks[b].sum =
            (sw_sum_route){{*replicas, .span = {0, terms.count}}, terms, outgoing, .pool = SW_POOL_WORK};
        if (replicas->size > 1)
            sw_queue_sum(p, &p->blocks[b].sum);
    }
    if (replicas->size == 1) {
        sum_and_return(p, bucket);
        return;
    }
    sw_add_queued_sums(p, SW_REDUCE, bucket->bank->unit);
    p->out_of_memory = p->out_of_memory || !SW_PUSH(p->replications, (sw_reduction){p->span, index, true});
}

void sw_add_replica_sums(sw_planner *p, int64_t up_to_span)
{
    while (p->n_replicated < p->replications.n && p->replications.at[p->n_replicated].span <= up_to_span)
        sum_and_return(p, &p->sharding->buckets.at[p->replications.at[p->n_replicated++].bucket]);
}
