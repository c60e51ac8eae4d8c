/* Adds an all-reduce between ranks that have the same samples, as tensor parallelism needs several times in a
 * block. It takes fewer passes and bytes than the general exchange, whose peers may differ in every way. */
#include "tasks/tile/tiler.h"

/* Where the graph has collectives of its own, each rank may have come to its term in another type. */
static sw_view in_common_type(sw_tiler *t, sw_view own)
{
    if (own.dtype == SW_F32 || !t->job->has_collectives)
        return own;
    sw_view wide = sw_new_view(t->work, SW_F32, own.count, SW_POOL_EXCHANGE);
    sw_add_conversion(t->work, sw_tag_of_op(t, SW_TILE_CHAINS), wide, own);
    return sw_with_mode(wide, SW_READS);
}

/* Addition commutes, so two ranks get the same bits by swapping their terms. */
static void add_swap(sw_tiler *t, const sw_peers *peers, sw_id tensor, sw_view result, sw_view own)
{
    int other = sw_peer_rank(peers, 1 - peers->index);
    own = in_common_type(t, own);
    sw_view theirs = sw_new_view(t->work, own.dtype, own.count, SW_POOL_EXCHANGE);
    bool holds_all_positions =
        t->work->buffers.at[result.buffer].position_elements && !t->op->origin.selected;
    sw_sizing sizing = holds_all_positions ? SW_BY_OWN_POSITIONS : SW_FIXED_SIZE;
    sw_add_message(t, other, true, own, sizing);
    sw_add_message(t, other, false, theirs, sizing);
    sw_add_collective(t, SW_POINT_TO_POINT, sw_tag_of_op(t, SW_TILE_CHAINS), t->tiled->report);
    if (own.count)
        sw_add_element_call(t, SW_TILE_CHAINS, &sw_add_codelet, tensor, (sw_range){0, own.count},
                            (sw_view[]){result, own, sw_with_mode(theirs, SW_READS)}, 3);
}

static void add_sum_and_gather(sw_tiler *t, const sw_process_group *group, sw_view result, sw_view own)
{
    sw_tag tag = sw_tag_of_op(t, SW_TILE_CHAINS);
    sw_payload payload = sw_even_payload(group, sw_all_members(group), result, SW_IN_EVERY);
    payload.pool = SW_POOL_EXCHANGE;
    sw_add_conversion(t->work, tag, result, own);
    sw_wait wait = {sw_add_payload(t, payload), .tag = tag};
    sw_add_collective(t, SW_REDUCE_SCATTER, tag, t->tiled->report);
    sw_add_wait(t, wait);
    sw_add_payload(t, payload);
    sw_add_collective(t, SW_ALL_GATHER, tag, 0);
}

void sw_add_all_reduce(sw_tiler *t, const sw_process_group *group, sw_id tensor, sw_view own)
{
    sw_view result = own.count ? sw_store(t, tensor, (sw_range){0, own.count}) : own;
    if (group->peers.size == 2)
        add_swap(t, &group->peers, tensor, result, own);
    else
        add_sum_and_gather(t, group, result, own);
}
