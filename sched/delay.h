/* Injected delays, for finding races. */
#ifndef SW_SCHED_DELAY_H
#define SW_SCHED_DELAY_H

#include "base/clock.h"
#include "base/random.h"
#include "settings/config.h"

/* Sleeps as long as the settings ask before a task of this kind. Random delays are mostly none and now and
 * then long, which reorders more than evenly spread ones. */
static inline void sw_delay(const sw_delays *delays, sw_task_kind kind)
{
    double delay_s = delays->by_kind_s[kind];
    if (delays->random) {
        double draw = sw_random_unit((uint64_t)(sw_now_s() * 1e9), 0);
        delay_s = draw < 0.25 ? 64 * draw * draw * draw * 4e-3 : 0;
    }
    if (delay_s > 0)
        sw_sleep_s(delay_s);
}

#endif
