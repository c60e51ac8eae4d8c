/* The checker of the Tile pass. */
#include "tasks/tile/tile.h"

#include "tasks/program/invariant.h"

#include <stdlib.h>

static sw_status check_bytes(const sw_work *work, sw_buffer_id buffer, int64_t first, int64_t bytes)
{
    SW_INVARIANT(buffer > 0 && (size_t)buffer < work->buffers.n, "buffer %d does not exist", buffer);
    SW_INVARIANT(first >= 0 && first + bytes <= work->buffers.at[buffer].bytes,
                 "bytes %lld to %lld lie outside buffer %d", (long long)first, (long long)(first + bytes),
                 buffer);
    return SW_OK;
}

static sw_status check_view(const sw_work *work, sw_view view)
{
    int64_t size = sw_dtype_bytes(view.dtype);
    return view.buffer ? check_bytes(work, view.buffer, view.first * size, view.count * size) : SW_OK;
}

sw_status sw_message_check(const sw_work *work, const sw_message *message)
{
    SW_INVARIANT(message->peer >= 0 && message->peer < sw_grid_n_ranks(&work->job->grid) &&
                     message->bytes > 0,
                 "a message has %lld bytes for rank %d", (long long)message->bytes, message->peer);
    return check_bytes(work, message->buffer, message->offset_bytes, message->bytes);
}

sw_status sw_work_check(const sw_work *work)
{
    SW_EACH (view, work->views)
        SW_TRY(check_view(work, *view));
    size_t n_calls = 0;
    SW_EACH (item, work->items)
        n_calls += item->kind == SW_WORK_CALL;
    SW_INVARIANT(n_calls == work->calls.n, "%zu of %zu calls have a place", n_calls, work->calls.n);
    return SW_OK;
}

static sw_status check_payload(const sw_work *work, const sw_payload *payload, sw_collective_type type)
{
    const sw_partition *partition = &payload->partition;
    int self = partition->group->peers.index;
    SW_INVARIANT(self >= partition->members.begin && self < partition->members.end,
                 "this rank has a payload in a collective that it is no member of");
    SW_INVARIANT(payload->values.count == sw_length(payload->elements) &&
                     payload->elements.end <= partition->size,
                 "a payload's buffer does not hold its elements");
    SW_INVARIANT(type != SW_REDUCE_SCATTER || payload->values.dtype == SW_F32, "a sum is not in fp32");
    SW_TRY(check_view(work, payload->own));
    SW_TRY(check_view(work, payload->outgoing));
    return check_view(work, payload->values);
}

/* `is_open` says for each payload whether it has been reduce-scattered and not yet waited for. */
static sw_status check_order(const sw_tiled *tiled, bool *is_open)
{
    SW_EACH (item, tiled->work.items) {
        if (item->kind == SW_WORK_WAIT) {
            int64_t payload = tiled->waits.at[item->index].payload;
            SW_INVARIANT(is_open[payload], "payload %lld is waited for, but is not being reduced",
                         (long long)payload);
            is_open[payload] = false;
        }
        if (item->kind != SW_WORK_COLLECTIVE)
            continue;
        const sw_collective *collective = &tiled->collectives.at[item->index];
        for (int64_t p = collective->payloads.begin; p < collective->payloads.end; p++) {
            SW_TRY(check_payload(&tiled->work, &tiled->payloads.at[p], collective->type));
            is_open[p] = collective->type == SW_REDUCE_SCATTER;
        }
        SW_INVARIANT(!collective->is_continued || item[1].kind == SW_WORK_COLLECTIVE,
                     "collective %d is not followed by the one that continues it", item->index);
    }
    SW_EACH (payload, tiled->payloads) {
        const sw_partition *partition = &payload->partition;
        int self = (int)(partition->group->peers.index - partition->members.begin);
        sw_range own = {sw_part_start(partition, self), sw_part_start(partition, self + 1)};
        SW_INVARIANT(!is_open[payload - tiled->payloads.at] || !sw_length(sw_overlap(own, payload->elements)),
                     "payload %td is reduced, but never waited for", payload - tiled->payloads.at);
    }
    return SW_OK;
}

sw_status sw_tiled_check(const sw_tiled *tiled)
{
    SW_TRY(sw_work_check(&tiled->work));
    SW_EACH (message, tiled->messages)
        SW_TRY(sw_message_check(&tiled->work, message));
    bool *is_open = calloc(tiled->payloads.n + 1, sizeof *is_open);
    sw_status status = is_open ? check_order(tiled, is_open) : sw_fail_memory("checking the tiles");
    free(is_open);
    return status;
}
