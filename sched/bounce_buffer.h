/* The bounce buffer: how the host gets at a slot that only an accelerator uses. It has no place on the host,
 * so the bytes pass through a small buffer, a piece at a time. */
#ifndef SW_SCHED_BOUNCE_BUFFER_H
#define SW_SCHED_BOUNCE_BUFFER_H

#include "sched/slots.h"

enum { SW_BOUNCE_FLOATS = 1 << 18 };

static inline sw_status sw_bounce_copy(const sw_attachment *attachment, sw_address to, sw_address from,
                                       sw_range floats)
{
    sw_queues *queues = attachment->queues;
    sw_queues_copy(queues, SW_SIDE_QUEUE, to, from, sw_length(floats) * (int64_t)sizeof(float));
    return sw_queues_await(queues,
                           (sw_marks){{[SW_SIDE_QUEUE] = sw_queues_mark(queues, SW_SIDE_QUEUE, NULL)}});
}

/* Both take a slot that is pinned on the accelerator and has been awaited, and return once the copy is done.
 */
static inline sw_status sw_bounce_fetch(const sw_attachment *attachment, const sw_slot *slot, sw_range floats,
                                        void *to)
{
    sw_address there = {slot->segment, slot->address + floats.begin * (int64_t)sizeof(float)};
    return sw_bounce_copy(attachment, (sw_address){NULL, to}, there, floats);
}

static inline sw_status sw_bounce_store(const sw_attachment *attachment, const sw_slot *slot, sw_range floats,
                                        void *from)
{
    sw_address there = {slot->segment, slot->address + floats.begin * (int64_t)sizeof(float)};
    return sw_bounce_copy(attachment, there, (sw_address){NULL, from}, floats);
}

#endif
