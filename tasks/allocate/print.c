/* The printout of the Allocate pass. */
#include "tasks/allocate/lives.h"

#include <stdlib.h>

static const struct {
    const char *name, *contents;
} pools[SW_N_POOLS] = {[SW_POOL_STATE] = {"state", "what lives from step to step"},
                       [SW_POOL_WEIGHTS] = {"weights", "weights that are gathered for a while"},
                       [SW_POOL_EXCHANGE] = {"exchange", "values in transit between ranks"},
                       [SW_POOL_WORK] = {"work", "activations and gradients"}};

/* Returns the task that a tick belongs to. */
static int64_t task_at(const sw_grouped *grouped, int64_t time)
{
    sw_range tasks = {0, (int64_t)grouped->tasks.n};
    while (sw_length(tasks) > 1) {
        int64_t middle = tasks.begin + sw_length(tasks) / 2;
        if (sw_start_time(grouped, middle) <= time)
            tasks.begin = middle;
        else
            tasks.end = middle;
    }
    return tasks.begin;
}

static void print_buffer(const sw_printer *p, const sw_grouped *grouped, const sw_buffer *buffer)
{
    sw_buffer_id id = (sw_buffer_id)(buffer - grouped->buffers.at);
    fprintf(p->out, "    b%d", id);
    sw_buffer_name_print(p, id);
    fprintf(p->out, ": %lld bytes", (long long)buffer->bytes);
    if (buffer->pool != SW_POOL_STATE)
        fprintf(p->out, ", ticks %lld:%lld, tasks %lld:%lld", (long long)buffer->life.begin,
                (long long)buffer->life.end, (long long)task_at(grouped, buffer->life.begin),
                (long long)task_at(grouped, buffer->life.end - 1) + 1);
    if (buffer->continues_as)
        fprintf(p->out, ", and is b%d in the next micro-batch", buffer->continues_as);
    fputc('\n', p->out);
}

static int by_pool_slot_and_life(const void *first, const void *second)
{
    const sw_buffer *a = *(const sw_buffer *const *)first, *b = *(const sw_buffer *const *)second;
    if (a->pool != b->pool)
        return a->pool < b->pool ? -1 : 1;
    if (a->slot != b->slot)
        return a->slot < b->slot ? -1 : 1;
    if (a->life.begin != b->life.begin)
        return a->life.begin < b->life.begin ? -1 : 1;
    return (a > b) - (a < b);
}

sw_status sw_allocation_print(const sw_printer *p, const sw_grouped *grouped, const sw_allocation *allocation)
{
    const sw_buffer **sorted = calloc(grouped->buffers.n + 1, sizeof(const sw_buffer *));
    if (!sorted)
        return sw_fail_memory("the printout");
    size_t n = 0;
    SW_EACH (buffer, grouped->buffers)
        if (sw_length(buffer->life) > 0)
            sorted[n++] = buffer;
    qsort(sorted, n, sizeof(const sw_buffer *), by_pool_slot_and_life);

    fputs("# The pools, their slots, and the buffers that each slot holds in turn, for all routines.\n"
          "# Only buffers of one pool share a slot, and those of the state pool share with nothing.\n"
          "# The clock ticks once for each task and once for each call, in the order of submission.\n"
          "# Tasks have the numbers that the group pass prints. A range a:b leaves out b.\n",
          p->out);
    size_t i = 0;
    for (sw_pool pool = 0; pool < SW_N_POOLS; pool++) {
        fprintf(p->out, "pool %s, for %s: %lld bytes\n", pools[pool].name, pools[pool].contents,
                (long long)allocation->pool_bytes[pool]);
        for (int32_t slot = -1; i < n && sorted[i]->pool == pool; slot = sorted[i++]->slot) {
            if (sorted[i]->slot != slot)
                fprintf(p->out, "  slot %d: %lld bytes\n", sorted[i]->slot,
                        (long long)allocation->slot_bytes.at[sorted[i]->slot]);
            print_buffer(p, grouped, sorted[i]);
        }
    }
    if (allocation->staging_bytes)
        fprintf(p->out, "staging area, for messages that pass through the host: %lld bytes\n",
                (long long)allocation->staging_bytes);
    free(sorted);
    return SW_OK;
}
