#include "tasks/tile/work.h"

#include <stdlib.h>

void sw_work_free(sw_work *work)
{
    free(work->buffers.at);
    free(work->views.at);
    free(work->calls.at);
    free(work->items.at);
    *work = (sw_work){0};
}

/* Grouping copies the calls, so they count twice. */
static int64_t list_bytes(const sw_work *work)
{
    return (int64_t)(work->calls.n * 2 * sizeof(sw_planned_call) + work->views.n * sizeof(sw_view) +
                     work->buffers.n * sizeof(sw_buffer) + work->items.n * sizeof(sw_work_item));
}

void sw_add_item(sw_work *work, sw_work_item_kind kind, int64_t index)
{
    if (work->job->most_list_bytes && list_bytes(work) > work->job->most_list_bytes)
        work->out_of_memory = work->is_too_large = true;
    SW_APPEND(work, work->items, (sw_work_item){kind, (int32_t)index});
}

/* ---- Buffers and views ---- */

sw_view sw_new_view(sw_work *work, sw_dtype dtype, int64_t count, sw_pool pool)
{
    sw_view view = {.count = count, .width = count, .dtype = dtype, .mode = SW_WRITES};
    if (count == 0)
        return view;
    SW_APPEND(work, work->buffers, (sw_buffer){sw_round_up(count * sw_dtype_bytes(dtype), 64), .pool = pool});
    view.buffer = work->out_of_memory ? 0 : (sw_buffer_id)work->buffers.n - 1;
    return view;
}

sw_view sw_subview(sw_view view, int64_t first, int64_t count, sw_mode mode)
{
    return (sw_view){view.buffer,    .first = view.first + first, .count = count,
                     .width = count, .dtype = view.dtype,         .mode = (uint8_t)mode};
}

sw_view sw_with_mode(sw_view view, sw_mode mode)
{
    view.mode = (uint8_t)mode;
    return view;
}

sw_view sw_new_record(sw_work *work, int64_t bytes)
{
    return sw_new_view(work, SW_F32, bytes / 4, SW_POOL_STATE);
}

sw_view sw_record_view(sw_buffer_id buffer, int64_t first_byte, int64_t bytes, sw_mode mode)
{
    return sw_subview((sw_view){buffer, .dtype = SW_F32}, first_byte / 4, bytes / 4, mode);
}

void sw_keep_until_here(sw_work *work, sw_buffer_id buffer, bool into_next_micro_batch)
{
    if (!buffer)
        return;
    sw_add_item(work, SW_WORK_KEEP, buffer);
    work->buffers.at[buffer].is_in_transit |= into_next_micro_batch;
}

sw_message sw_message_of(int peer, bool send, sw_view view, sw_when when)
{
    int64_t size = sw_dtype_bytes(view.dtype);
    return (sw_message){peer,
                        send,
                        (uint8_t)when & 15U,
                        SW_FIXED_SIZE,
                        .buffer = view.buffer,
                        .offset_bytes = view.first * size,
                        .bytes = view.count * size};
}

/* ---- Calls ---- */

/* Tiles of packed positions each get their part of what there is. Targets fill as few tiles as they can, so
 * there the weights are read less often too. */
static double bytes_touched(const sw_work *work, const sw_planned_call *call, const sw_view *views, size_t n,
                            double fill)
{
    double bytes = 0;
    for (size_t i = 0; i < n; i++) {
        /* A look-up touches about as much of its table as it does of its last operand. */
        int64_t count = i == 0 && call->codelet->flags & SW_INDEXED ? views[n - 1].count : views[i].count;
        count = views[i].fresh ? sw_max(count, views[i].count) : count;
        bool shrinks = call->selected || work->buffers.at[views[i].buffer].position_elements;
        bytes += (shrinks ? fill : 1) * (double)(count * sw_dtype_bytes(views[i].dtype));
    }
    return bytes;
}

void sw_add_call(sw_work *work, sw_tag tag, sw_planned_call call, const sw_view *views, size_t n)
{
    const sw_device *device = work->job->device;
    double fill = call.batched ? work->fills[call.selected] : 1;
    call.flops *= fill;
    call.memory_bytes = call.memory_bytes * fill + bytes_touched(work, &call, views, n, fill);
    call.kind = tag.kind;
    call.unit = tag.unit;
    call.chain = tag.chain;
    call.when = tag.when;
    call.on_accelerator = device->driver && call.codelet->run[device->kind] && !tag.on_host;
    sw_cut_marked_call(work, &call, views, n);
    call.views = (sw_range){(int64_t)work->views.n, (int64_t)(work->views.n + n)};
    for (size_t i = 0; i < n; i++)
        SW_APPEND(work, work->views, views[i]);
    SW_APPEND(work, work->calls, call);
    sw_add_item(work, SW_WORK_CALL, (int64_t)work->calls.n - 1);
}

void sw_add_conversion(sw_work *work, sw_tag tag, sw_view to, sw_view from)
{
    if (to.buffer != from.buffer && to.count)
        SW_ADD_FLAT(work, tag, &sw_copy_codelet, NULL, sw_cut_view(sw_with_mode(to, SW_WRITES)),
                    sw_cut_view(sw_with_mode(from, SW_READS)));
}
