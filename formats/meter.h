/* How far a download or a tokenization has come, and whom to tell. */
#ifndef SW_FORMATS_METER_H
#define SW_FORMATS_METER_H

#include <shardweave/context.h>

typedef struct sw_meter {
    sw_progress_fn *progress; /* may be NULL */
    void *user;
    int64_t done_bytes, total_bytes;
} sw_meter;

static inline void sw_meter_show(const sw_meter *meter)
{
    if (meter->progress && meter->total_bytes > 0)
        meter->progress(meter->user, meter->done_bytes, meter->total_bytes);
}

#endif
