/* The checker of the Route pass. That the ranks' messages pair up is checked when a trainer is created. */
#include "tasks/route/route.h"

#include "tasks/program/invariant.h"

#include <stdlib.h>

static int by_place(const void *left, const void *right)
{
    const sw_message *a = left, *b = right;
    if (a->buffer != b->buffer)
        return a->buffer < b->buffer ? -1 : 1;
    return (a->offset_bytes > b->offset_bytes) - (a->offset_bytes < b->offset_bytes);
}

/* The messages of a round travel at once, so none may touch bytes that another receives. The
 * fabric's all-gather does pass on what it has received. */
static sw_status check_round(const sw_routed *routed, const sw_message_round *round, int rank,
                             sw_message *sorted)
{
    size_t n = (size_t)sw_length(round->messages);
    memcpy(sorted, routed->messages.at + round->messages.begin, n * sizeof *sorted);
    qsort(sorted, n, sizeof *sorted, by_place);
    int64_t copied = 0, received_until = 0, touched_until = 0;
    for (const sw_message *m = sorted; m < sorted + n; m++) {
        SW_TRY(sw_message_check(&routed->work, m));
        if (m > sorted && m->buffer != m[-1].buffer)
            received_until = touched_until = 0;
        copied += m->peer != rank ? 0 : m->send ? m->bytes : -m->bytes;
        if (m->send && m->is_fabric_gather)
            continue;
        SW_INVARIANT(m->offset_bytes >= (m->send ? received_until : touched_until),
                     "two messages of a round meet at byte %lld of buffer %d", (long long)m->offset_bytes,
                     m->buffer);
        touched_until = sw_max(touched_until, m->offset_bytes + m->bytes);
        received_until = m->send ? received_until : touched_until;
    }
    SW_INVARIANT(copied == 0, "a round does not receive what it sends to its own rank");
    return SW_OK;
}

sw_status sw_routed_check(const sw_routed *routed, int rank)
{
    SW_TRY(sw_work_check(&routed->work));
    SW_EACH (item, routed->work.items)
        SW_INVARIANT(item->kind != SW_WORK_COLLECTIVE && item->kind != SW_WORK_WAIT,
                     "a collective has no route");
    int64_t most = 0;
    SW_EACH (round, routed->rounds)
        most = sw_max(most, sw_length(round->messages));
    sw_message *sorted = calloc((size_t)most + 1, sizeof *sorted);
    if (!sorted)
        return sw_fail_memory("checking the routes");
    sw_status status = SW_OK;
    for (size_t i = 0; status == SW_OK && i < routed->rounds.n; i++)
        status = check_round(routed, &routed->rounds.at[i], rank, sorted);
    free(sorted);
    return status;
}
