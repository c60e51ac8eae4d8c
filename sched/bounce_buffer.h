/* The bounce buffer: how the host gets at a slot that only an accelerator uses. Its place on the host is not
 * in the budget and must not become resident, so the bytes pass through a small buffer, a piece at a time. */
#ifndef SW_SCHED_BOUNCE_BUFFER_H
#define SW_SCHED_BOUNCE_BUFFER_H

#include "sched/slots.h"

enum { SW_BOUNCE_FLOATS = 1 << 18 };

/* Both take a slot that is pinned on the accelerator, and return once the copy is done. */
static inline sw_status sw_bounce_fetch(const sw_attachment *attachment, const sw_slot *slot, sw_range floats,
                                        void *to)
{
    sw_address there = {slot->segment, slot->address + floats.begin * (int64_t)sizeof(float)};
    SW_TRY(attachment->driver->copy(SW_SIDE_QUEUE, (sw_address){NULL, to}, there,
                                    sw_length(floats) * (int64_t)sizeof(float)));
    return attachment->driver->finish_copies();
}

static inline sw_status sw_bounce_store(const sw_attachment *attachment, const sw_slot *slot, sw_range floats,
                                        void *from)
{
    sw_address there = {slot->segment, slot->address + floats.begin * (int64_t)sizeof(float)};
    SW_TRY(attachment->driver->copy(SW_SIDE_QUEUE, there, (sw_address){NULL, from},
                                    sw_length(floats) * (int64_t)sizeof(float)));
    return attachment->driver->finish_copies();
}

#endif
