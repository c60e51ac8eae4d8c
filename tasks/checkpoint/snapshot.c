#include "tasks/checkpoint/snapshot.h"

#include "formats/utf8.h"
#include "sched/bounce_buffer.h"

#include <stdlib.h>

/* ---- Laying out ---- */

typedef struct builder {
    sw_snapshot *snapshot;
    const sw_trainer *trainer;
    size_t *hold_numbers; /* by slot; from 1 */
    SW_LIST(sw_tensor_entry) tensors;
    int64_t next; /* element of the content at hand */
} builder;

static sw_range written_here(const sw_trainer *trainer, const sw_content *content)
{
    bool writes = content->kind == SW_HOLDS_COUNTER
                      ? trainer->context->rank == 0
                      : content->placed->storage.replicas->peers.index == 0 && !sw_content_is_spare(content);
    return writes ? sw_content_own_shard(content) : (sw_range){0};
}

static sw_status add_stretch(void *user, const sw_stored_run *run)
{
    builder *b = user;
    sw_snapshot *snapshot = b->snapshot;
    if (run->elements.begin != b->next) /* each piece has a copy of a state without rows */
        return SW_OK;
    size_t *number = &b->hold_numbers[run->slot - b->trainer->slots.at];
    if (!*number && SW_PUSH(snapshot->holds, (sw_hold){run->slot, .away = run->away}))
        *number = snapshot->holds.n;
    if (!*number ||
        !SW_PUSH(snapshot->stretches, (sw_stretch){*number - 1, run->first, sw_length(run->elements)}))
        return sw_fail_memory("a checkpoint's layout");
    if (run->away && !snapshot->bounce_buffer &&
        !(snapshot->bounce_buffer = malloc(SW_BOUNCE_FLOATS * sizeof(float))))
        return sw_fail_memory("a copy from the accelerator");
    snapshot->holds.at[*number - 1].last_stretch = snapshot->stretches.n - 1;
    snapshot->n_elements += sw_length(run->elements);
    b->next = run->elements.end;
    return SW_OK;
}

static sw_status add_excerpt(builder *b, const sw_content *content)
{
    sw_excerpt excerpt = {sw_value_name(content->parameter), content->name, content->stripe,
                          .elements = written_here(b->trainer, content)};
    if (sw_length(excerpt.elements) == 0)
        return SW_OK;
    char *name = sw_excerpt_name(&excerpt);
    if (!name || !SW_PUSH(b->tensors, (sw_tensor_entry){name, SW_SHAPE(sw_length(excerpt.elements))})) {
        free(name);
        return sw_fail_memory("a checkpoint's layout");
    }
    b->next = excerpt.elements.begin;
    return sw_content_locate(b->trainer, content, excerpt.elements, add_stretch, b);
}

static sw_status add_excerpts(builder *b, bool omit_frozen)
{
    static const unsigned order[] = {SW_HOLDS_COUNTER, SW_HOLDS_WEIGHTS, SW_HOLDS_STATE};
    for (size_t turn = 0; turn < SW_COUNT(order); turn++)
        SW_EACH (parameter, b->trainer->job.graph->parameters) {
            sw_string_view name = sw_string_view_of(sw_value_name(*parameter));
            if (sw_utf8_valid_bytes(name) < name.n)
                return sw_fail(SW_ERR_ARGUMENT, "the parameter '%s' cannot be saved: its name is not UTF-8",
                               name.at);
            sw_content all[SW_MOST_CONTENTS];
            for (size_t i = 0, n = sw_saved_contents(b->trainer, *parameter, omit_frozen, all); i < n; i++)
                if (all[i].kind == order[turn])
                    SW_TRY(add_excerpt(b, &all[i]));
        }
    return sw_safetensors_header(b->tensors.at, b->tensors.n, SW_F32, &b->snapshot->header);
}

sw_status sw_snapshot_plan(sw_snapshot *snapshot, const sw_trainer *trainer, bool omit_frozen)
{
    *snapshot = (sw_snapshot){0};
    builder b = {snapshot, trainer, .hold_numbers = calloc(trainer->slots.n + 1, sizeof *b.hold_numbers)};
    sw_status status =
        b.hold_numbers ? add_excerpts(&b, omit_frozen) : sw_fail_memory("a checkpoint's layout");
    SW_EACH (tensor, b.tensors)
        free((char *)tensor->name);
    free(b.tensors.at);
    free(b.hold_numbers);
    SW_TRY(status);
    snapshot->bytes = (int64_t)snapshot->header.n + snapshot->n_elements * (int64_t)sizeof(float);
    snapshot->checksums = calloc((size_t)sw_n_blocks(snapshot->bytes), sizeof *snapshot->checksums);
    return snapshot->checksums ? SW_OK : sw_fail_memory("a checkpoint's checksums");
}

void sw_snapshot_free(sw_snapshot *snapshot)
{
    free(snapshot->checksums);
    free(snapshot->bounce_buffer);
    free(snapshot->header.at);
    free(snapshot->stretches.at);
    free(snapshot->holds.at);
    *snapshot = (sw_snapshot){0};
}

/* ---- Writing ---- */

sw_status sw_snapshot_submit(sw_snapshot *snapshot)
{
    SW_EACH (hold, snapshot->holds) {
        SW_TRY(sw_async_read_submit(&hold->async_read, hold->slot,
                                    hold->away ? (int)hold->away->node : STARPU_MAIN_RAM));
        snapshot->n_submitted++;
    }
    return SW_OK;
}

static sw_status write_stretch(sw_snapshot *snapshot, const sw_stretch *stretch, sw_sink_fn *sink, void *user)
{
    const sw_hold *hold = &snapshot->holds.at[stretch->hold];
    for (int64_t at = stretch->first, end = at + stretch->count, n; at < end; at += n) {
        n = sw_min(SW_BOUNCE_FLOATS, end - at);
        if (hold->away)
            SW_TRY(sw_bounce_fetch(hold->away, hold->slot, (sw_range){at, at + n}, snapshot->bounce_buffer));
        const void *data = hold->away ? snapshot->bounce_buffer : (const float *)hold->slot->host + at;
        SW_TRY(sink(user, data, n * (int64_t)sizeof(float)));
    }
    return SW_OK;
}

sw_status sw_snapshot_write(sw_snapshot *snapshot, sw_sink_fn *sink, void *user, sw_status status)
{
    if (status == SW_OK)
        status = sink(user, snapshot->header.at, (int64_t)snapshot->header.n);
    for (size_t i = 0; i < snapshot->stretches.n; i++) {
        const sw_stretch *stretch = &snapshot->stretches.at[i];
        sw_hold *hold = &snapshot->holds.at[stretch->hold];
        if (stretch->hold >= snapshot->n_submitted)
            continue;
        sw_status begun = hold->has_begun ? SW_OK : sw_async_read_begin(&hold->async_read);
        status = status == SW_OK ? begun : status;
        hold->has_begun = true;
        if (status == SW_OK)
            status = write_stretch(snapshot, stretch, sink, user);
        if (i == hold->last_stretch)
            sw_async_read_end(&hold->async_read);
    }
    return status;
}
