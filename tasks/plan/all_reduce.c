/* An all-reduce between ranks that have the same samples, as tensor parallelism needs several times a block.
 * It takes fewer passes and bytes than the general exchange, whose peers may differ in every way. */
#include "tasks/plan/planner.h"

/* Where the graph has collectives of its own, each rank may have come to its term in another type. */
static sw_view in_common_type(sw_planner *p, sw_view own)
{
    if (own.dtype == SW_F32 || !p->job->has_collectives)
        return own;
    sw_view wide = sw_new_view(p, SW_F32, own.count, SW_POOL_EXCHANGE);
    SW_ADD_FLAT(p, SW_TILE_STRANDS, &sw_copy_codelet, NULL, wide, own);
    return sw_with_mode(wide, SW_READS);
}

/* Addition commutes, so both get the same bits from one hop. */
static void add_swap(sw_planner *p, const sw_peers *peers, sw_id tensor, sw_view result, sw_view own)
{
    int other = sw_peer_rank(peers, 1 - peers->index);
    own = in_common_type(p, own);
    sw_view theirs = sw_new_view(p, own.dtype, own.count, SW_POOL_EXCHANGE);
    bool holds_all_positions = p->plan->buffers.at[result.buffer].position_elements && !p->selected;
    sw_sizing sizing = holds_all_positions ? SW_BY_OWN_POSITIONS : SW_FIXED_SIZE;
    sw_add_sized_message(p, other, true, own, sizing);
    sw_add_sized_message(p, other, false, theirs, sizing);
    sw_add_collective(p, p->kind, p->unit, p->report);
    sw_add_element_call(p, SW_TILE_STRANDS, &sw_add_codelet, tensor, (sw_range){0, own.count},
                        (sw_view[]){result, own, sw_with_mode(theirs, SW_READS)}, 3);
}

static void add_sum_and_gather(sw_planner *p, const sw_peers *peers, sw_view result, sw_view own)
{
    sw_sum_route sum = {{*peers, .span = {0, result.count}}, result, result, .pool = SW_POOL_EXCHANGE};
    SW_ADD_FLAT(p, SW_TILE_STRANDS, &sw_copy_codelet, NULL, result, own);
    sw_queue_sum(p, &sum);
    sw_add_queued_sums(p, p->kind, p->unit);
    sw_view run = sw_add_received(p, SW_TILE_STRANDS, &sum);
    for (sw_hop hop = 0; hop < SW_N_HOPS; hop++) {
        sw_add_gathering(p, &sum.deal, hop, run, result);
        sw_add_collective(p, p->kind, p->unit, 0);
    }
}

void sw_add_all_reduce(sw_planner *p, const sw_peers *peers, sw_id tensor, sw_view own)
{
    if (own.count == 0)
        return;
    sw_view result = sw_store(p, tensor, (sw_range){0, own.count}, SW_POOL_WORK);
    if (peers->size == 2)
        add_swap(p, peers, tensor, result, own);
    else
        add_sum_and_gather(p, peers, result, own);
}
