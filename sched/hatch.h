/* The hatch: how the host gets at a slot that only an accelerator uses. Its place on the host is not in the
 * budget and must not become resident, so the bytes pass through a small buffer, a piece at a time. */
#ifndef SW_SCHED_HATCH_H
#define SW_SCHED_HATCH_H

#include "sched/slots.h"

enum { SW_HATCH_FLOATS = 1 << 18 };

/* Both take a slot that is pinned on the accelerator, and return once the copy is done. */
static inline sw_status sw_hatch_fetch(const sw_attachment *attachment, const sw_slot *slot, sw_range floats,
                                       void *to)
{
    sw_spot there = {slot->segment, slot->address + floats.begin * (int64_t)sizeof(float)};
    SW_TRY(attachment->driver->copy((sw_spot){NULL, to}, there, sw_length(floats) * (int64_t)sizeof(float)));
    return attachment->driver->finish_copies();
}

static inline sw_status sw_hatch_store(const sw_attachment *attachment, const sw_slot *slot, sw_range floats,
                                       void *from)
{
    sw_spot there = {slot->segment, slot->address + floats.begin * (int64_t)sizeof(float)};
    SW_TRY(
        attachment->driver->copy(there, (sw_spot){NULL, from}, sw_length(floats) * (int64_t)sizeof(float)));
    return attachment->driver->finish_copies();
}

#endif
