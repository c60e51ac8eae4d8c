/* The pace that the progress thread keeps, which the simulator keeps too. */
#ifndef SW_SCHED_PACING_H
#define SW_SCHED_PACING_H

#include <math.h>

/* The thread has at most so many collectives in flight that send and receive more than so many bytes. */
enum { SW_MOST_LARGE_COLLECTIVES = 2, SW_SMALL_COLLECTIVE_BYTES = 256 << 10 };

/* Returns how long the thread naps between polls while a worker is idle. Naps start short, and grow with the
 * time since a task or a collective last began or ended. */
static inline double sw_idle_nap_s(double silence_s)
{
    return fmin(fmax(silence_s / 8, 10e-6), 250e-6);
}

#endif
