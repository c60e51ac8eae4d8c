/* The printout of the Tile pass, and the parts of it that later passes print too. */
#include "tasks/tile/tile.h"

const char *sw_unit_name(const sw_job *job, int32_t unit)
{
    return unit == SW_NO_UNIT ? "all units" : job->graph->units.at[unit];
}

/* ---- The names of buffers ---- */

/* A buffer keeps its first name. Returns false if memory ran out. */
static bool name_buffer(sw_printer *p, sw_buffer_id buffer, int32_t unit, const char *contents)
{
    while (p->names.n <= (size_t)buffer)
        if (!SW_PUSH(p->names, (sw_buffer_name){0}))
            return false;
    if (!p->names.at[buffer].contents)
        p->names.at[buffer] = (sw_buffer_name){unit, contents};
    return true;
}

static bool name_shard(sw_printer *p, const sw_sharding *sharding, const sw_tiled *tiled,
                       const sw_view_list *views, const sw_bucket *bucket)
{
    const sw_shard_storage *shard = &tiled->shards[bucket - sharding->buckets.at];
    int32_t unit = bucket->flat->unit;
    bool has_room = name_buffer(p, shard->gathered, unit, "weights") &&
                    name_buffer(p, shard->master.buffer, unit, "master shard") &&
                    name_buffer(p, shard->published.buffer, unit, "published shard") &&
                    name_buffer(p, shard->state, unit, "optimizer state");
    if (!p->job->training || !bucket->flat->storage->is_trainable)
        return has_room;
    for (int64_t piece = bucket->pieces.begin; has_room && piece < bucket->pieces.end; piece++) {
        sw_view gradient = views->at[sw_piece_view_index(sharding, tiled->shards, piece, SW_GRADIENT_VIEW)];
        has_room = name_buffer(p, gradient.buffer, unit, "gradient shard");
    }
    return has_room;
}

static bool name_payload(sw_printer *p, sw_collective_type type, const sw_payload *payload)
{
    const sw_flat_parameter *flat = payload->partition.flat;
    if (!flat)
        return true;
    if (type == SW_ALL_GATHER)
        return name_buffer(p, payload->values.buffer, flat->unit, "weights");
    return name_buffer(p, payload->values.buffer, flat->unit, "gradient") &&
           name_buffer(p, payload->outgoing.buffer, flat->unit, "gradient for the wire");
}

sw_status sw_name_buffers(sw_printer *p, const sw_sharding *sharding, const sw_tiled *tiled,
                          const sw_view_list *views)
{
    bool has_room = name_buffer(p, tiled->report, SW_NO_UNIT, "report") &&
                    name_buffer(p, tiled->decision, SW_NO_UNIT, "decision") &&
                    name_buffer(p, tiled->counters, SW_NO_UNIT, "optimizer counters");
    SW_EACH (bucket, sharding->buckets)
        has_room = has_room && name_shard(p, sharding, tiled, views, bucket);
    SW_EACH (collective, tiled->collectives)
        for (int64_t i = collective->payloads.begin; has_room && i < collective->payloads.end; i++)
            has_room = name_payload(p, collective->type, &tiled->payloads.at[i]);
    return has_room ? SW_OK : sw_fail_memory("the printout");
}

void sw_buffer_name_print(const sw_printer *p, sw_buffer_id buffer)
{
    if (!buffer || (size_t)buffer >= p->names.n || !p->names.at[buffer].contents)
        return;
    sw_buffer_name name = p->names.at[buffer];
    if (name.unit == SW_NO_UNIT)
        fprintf(p->out, " (%s)", name.contents);
    else
        fprintf(p->out, " (%s %s)", sw_unit_name(p->job, name.unit), name.contents);
}

/* ---- Calls and messages ---- */

void sw_notation_print(const sw_printer *p)
{
    fputs("# b7[0:64] is elements 0 to 63 of buffer 7: every range leaves out its end.\n"
          "# = marks a result, and += a sum or a change in place.\n"
          "# Buffers without a name hold activations, arriving values or temporaries.\n",
          p->out);
}

void sw_purpose_print(const sw_printer *p, sw_task_kind kind, const char *unit)
{
    if (kind != SW_NORM)
        fprintf(p->out, "%s of %s", sw_task_kind_name(kind), unit);
    else if (p->job->training)
        fprintf(p->out, "gradient norm of %s", unit);
    else
        fputs("exchange of reports", p->out);
}

static void print_view(const sw_printer *p, sw_view view)
{
    if (!view.buffer)
        return;
    const char *mark = view.mode == SW_READS ? "" : view.mode == SW_WRITES ? "=" : "+=";
    fprintf(p->out, " %sb%d[%lld:%lld]", mark, view.buffer, (long long)view.first,
            (long long)view.first + view.count);
    sw_buffer_name_print(p, view.buffer);
}

void sw_call_print(const sw_printer *p, const sw_view *all_views, const sw_planned_call *call)
{
    fputs(call->codelet->name, p->out);
    for (int64_t v = call->views.begin; v < call->views.end; v++)
        print_view(p, all_views[v]);
    if (call->batched)
        fprintf(p->out, ", rows %lld:%lld", (long long)call->first_row,
                (long long)call->first_row + call->rows);
    fprintf(p->out, "%s%s\n", call->on_accelerator ? ", on the accelerator" : "", sw_when_words(call->when));
}

static void print_place(const sw_printer *p, const char *direction, const sw_message *message)
{
    fprintf(p->out, " %s byte %lld of b%d", direction, (long long)message->offset_bytes, message->buffer);
    sw_buffer_name_print(p, message->buffer);
}

/* A rank's messages to itself pair up in their order, and each pair is printed as one copy. */
void sw_messages_print(const sw_printer *p, const sw_message *all_messages, sw_range messages)
{
    int64_t source = messages.begin;
    for (int64_t i = messages.begin; i < messages.end; i++) {
        const sw_message *m = &all_messages[i];
        if (m->peer != p->rank) {
            fprintf(p->out, "    %s%s rank %d: %lld bytes", m->is_fabric_gather ? "  as a ring, " : "",
                    m->send ? "send to" : "receive from", m->peer, (long long)m->bytes);
        } else if (m->send) {
            continue;
        } else {
            while (source < messages.end &&
                   (all_messages[source].peer != p->rank || !all_messages[source].send))
                source++;
            fprintf(p->out, "    %s: %lld bytes",
                    m->is_fabric_gather ? "all-gather by the fabric, with this rank's part"
                                        : "copy on this rank",
                    (long long)m->bytes);
            if (source < messages.end)
                print_place(p, "from", &all_messages[source++]);
        }
        print_place(p, m->send ? "from" : "to", m);
        fprintf(p->out, "%s\n", sw_when_words((sw_when)m->when));
    }
}

/* ---- Items ---- */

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

void sw_item_print(const sw_printer *p, const sw_work *work, sw_work_item item)
{
    if (item.kind == SW_WORK_VISIT)
        fprintf(p->out, "visit %d\n", item.index);
    if (item.kind != SW_WORK_CALL)
        return;
    const sw_planned_call *call = &work->calls.at[item.index];
    fputs("  ", p->out);
    sw_purpose_print(p, call->kind, sw_unit_name(p->job, call->unit));
    fputs(": ", p->out);
    sw_call_print(p, work->views.at, call);
}

static void print_collective(const sw_printer *p, const sw_tiled *tiled, int32_t index)
{
    static const char *const names[] = {[SW_ALL_GATHER] = "all-gather",
                                        [SW_REDUCE_SCATTER] = "reduce-scatter",
                                        [SW_POINT_TO_POINT] = "point-to-point"};
    const sw_collective *collective = &tiled->collectives.at[index];
    fprintf(p->out, "  collective %d of %s: %s%s\n", index, sw_unit_name(p->job, collective->tag.unit),
            names[collective->type], sw_when_words(collective->tag.when));
    for (int64_t i = collective->payloads.begin; i < collective->payloads.end; i++) {
        const sw_payload *payload = &tiled->payloads.at[i];
        fprintf(p->out, "    payload %lld: elements %lld:%lld of %lld, among %lld ranks, in b%d",
                (long long)i, (long long)payload->elements.begin, (long long)payload->elements.end,
                (long long)payload->partition.size, (long long)sw_length(payload->partition.members),
                payload->values.buffer);
        sw_buffer_name_print(p, payload->values.buffer);
        fputc('\n', p->out);
    }
    sw_messages_print(p, tiled->messages.at, collective->messages);
}

void sw_tiled_print(const sw_printer *p, const sw_tiled *tiled, sw_routine routine)
{
    fputs("# Kernel calls and collectives, in an order in which they could run one by one.\n"
          "# A payload is the part of a sharded array that a collective gathers into one buffer,\n"
          "# or reduces from one. A wait adds the other ranks' terms to this rank's part of a payload.\n",
          p->out);
    sw_notation_print(p);
    sw_range items = sw_items_of(&tiled->work, routine);
    for (int64_t i = items.begin; i < items.end; i++) {
        sw_work_item item = tiled->work.items.at[i];
        if (item.kind == SW_WORK_COLLECTIVE)
            print_collective(p, tiled, item.index);
        else if (item.kind == SW_WORK_WAIT)
            fprintf(p->out, "  wait for payload %lld\n", (long long)tiled->waits.at[item.index].payload);
        else
            sw_item_print(p, &tiled->work, item);
    }
}
