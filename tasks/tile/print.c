/* The printout of the Tile pass, and the parts of it that later passes print too. */
#include "tasks/tile/tile.h"

const char *sw_unit_name(const sw_job *job, int32_t unit)
{
    return unit == SW_NO_UNIT ? "all units" : job->graph->units.at[unit];
}

void sw_view_print(sw_view view, FILE *out)
{
    if (view.buffer)
        fprintf(out, " %sb%d[%lld:%lld]",
                view.mode == SW_READS    ? ""
                : view.mode == SW_WRITES ? "="
                                         : "+=",
                view.buffer, (long long)view.first, (long long)(view.first + view.count));
}

void sw_call_print(const sw_view *all_views, const sw_planned_call *call, FILE *out)
{
    fputs(call->codelet->name, out);
    for (int64_t v = call->views.begin; v < call->views.end; v++)
        sw_view_print(all_views[v], out);
    if (call->batched)
        fprintf(out, ", rows %lld to %lld", (long long)call->first_row,
                (long long)(call->first_row + call->rows));
    fprintf(out, "%s%s\n", call->on_accelerator ? ", on the accelerator" : "", sw_when_words(call->when));
}

void sw_message_print(const sw_message *message, FILE *out)
{
    fprintf(out, "    %s rank %d: %lld bytes of b%d from byte %lld%s\n",
            message->send ? "send to" : "receive from", message->peer, (long long)message->bytes,
            message->buffer, (long long)message->offset_bytes, sw_when_words((sw_when)message->when));
}

sw_range sw_items_of(const sw_work *work, sw_routine routine)
{
    sw_range items = {(int64_t)work->items.n, (int64_t)work->items.n};
    for (int64_t i = (int64_t)work->items.n; i-- > 0;) {
        sw_work_item item = work->items.at[i];
        if (item.kind == SW_WORK_ROUTINE && item.index >= (int32_t)routine)
            items = (sw_range){i, item.index > (int32_t)routine ? i : items.begin};
    }
    return items;
}

void sw_item_print(const sw_work *work, sw_work_item item, FILE *out)
{
    if (item.kind == SW_WORK_VISIT)
        fprintf(out, "visit %d\n", item.index);
    if (item.kind != SW_WORK_CALL)
        return;
    const sw_planned_call *call = &work->calls.at[item.index];
    fprintf(out, "  %s of %s: ", sw_task_kind_name(call->kind), sw_unit_name(work->job, call->unit));
    sw_call_print(work->views.at, call, out);
}

static void print_collective(const sw_tiled *tiled, int32_t index, FILE *out)
{
    static const char *const names[] = {[SW_ALL_GATHER] = "all-gather",
                                        [SW_REDUCE_SCATTER] = "reduce-scatter",
                                        [SW_POINT_TO_POINT] = "point-to-point"};
    const sw_collective *collective = &tiled->collectives.at[index];
    fprintf(out, "  collective %d of %s: %s%s\n", index, sw_unit_name(tiled->work.job, collective->tag.unit),
            names[collective->type], sw_when_words(collective->tag.when));
    for (int64_t p = collective->payloads.begin; p < collective->payloads.end; p++) {
        const sw_payload *payload = &tiled->payloads.at[p];
        fprintf(out, "    payload %lld: elements %lld to %lld of %lld, among %lld ranks, in b%d\n",
                (long long)p, (long long)payload->elements.begin, (long long)payload->elements.end,
                (long long)payload->partition.size, (long long)sw_length(payload->partition.members),
                payload->values.buffer);
    }
    for (int64_t m = collective->messages.begin; m < collective->messages.end; m++)
        sw_message_print(&tiled->messages.at[m], out);
}

void sw_tiled_print(const sw_tiled *tiled, sw_routine routine, FILE *out)
{
    fputs("# calls and typed collectives; b7[0:64] is elements of buffer 7, = marks a result and += a sum\n",
          out);
    sw_range items = sw_items_of(&tiled->work, routine);
    for (int64_t i = items.begin; i < items.end; i++) {
        sw_work_item item = tiled->work.items.at[i];
        if (item.kind == SW_WORK_COLLECTIVE)
            print_collective(tiled, item.index, out);
        else if (item.kind == SW_WORK_WAIT)
            fprintf(out, "  wait for payload %lld\n", (long long)tiled->waits.at[item.index].payload);
        else
            sw_item_print(&tiled->work, item, out);
    }
}
