/* Appends typed collectives. */
#include "tasks/tile/tiler.h"

int64_t sw_part_start(const sw_partition *partition, int member)
{
    if (partition->flat)
        return sw_shard_start(partition->flat, member);
    int64_t step = partition->is_aligned ? SW_ALIGNED_ELEMENTS : 1;
    int64_t n_steps = sw_ceil_div(partition->size, step);
    return sw_min(partition->size, step * sw_part(n_steps, sw_length(partition->members), member).begin);
}

sw_payload sw_even_payload(const sw_process_group *group, sw_range members, sw_view values, sw_when when)
{
    return (sw_payload){{group, members, .size = values.count},
                        {0, values.count},
                        values,
                        .outgoing = values,
                        .pool = SW_POOL_WORK,
                        .when = when};
}

sw_view sw_own_part(const sw_payload *payload, sw_view view)
{
    const sw_partition *partition = &payload->partition;
    int member = (int)(partition->group->peers.index - partition->members.begin);
    int64_t first = sw_part_start(partition, member);
    return sw_subview(view, first, sw_part_start(partition, member + 1) - first, SW_READS);
}

int64_t sw_add_payload(sw_tiler *t, sw_payload payload)
{
    SW_APPEND(t->work, t->tiled->payloads, payload);
    return (int64_t)t->tiled->payloads.n - 1;
}

void sw_add_message(sw_tiler *t, int peer, bool send, sw_view view, sw_sizing sizing)
{
    sw_message message = sw_message_of(peer, send, view, SW_IN_EVERY);
    message.sized_by = (uint8_t)sizing & 15U;
    if (view.count > 0)
        SW_APPEND(t->work, t->tiled->messages, message);
}

void sw_add_collective(sw_tiler *t, sw_collective_type type, sw_tag tag, sw_buffer_id after)
{
    sw_tiled *tiled = t->tiled;
    size_t n = tiled->collectives.n;
    sw_collective last = n ? tiled->collectives.at[n - 1] : (sw_collective){0};
    SW_APPEND(t->work, tiled->collectives,
              (sw_collective){type, tag, after, .payloads = {last.payloads.end, (int64_t)tiled->payloads.n},
                              .messages = {last.messages.end, (int64_t)tiled->messages.n}});
    sw_add_item(t->work, SW_WORK_COLLECTIVE, (int64_t)n);
}

void sw_add_wait(sw_tiler *t, sw_wait wait)
{
    SW_APPEND(t->work, t->tiled->waits, wait);
    sw_add_item(t->work, SW_WORK_WAIT, (int64_t)t->tiled->waits.n - 1);
}
