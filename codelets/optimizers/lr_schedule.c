/* Learning-rate schedules. */
#include <shardweave/trainer.h>

#include "base/numbers.h"

#include <math.h>

double sw_schedule_factor(sw_schedule schedule, int64_t step, int64_t warmup, int64_t n_steps)
{
    int64_t done = step - 1;
    if (done < warmup)
        return (double)done / (double)sw_max(warmup, 1);
    double progress = fmin(1, (double)(done - warmup) / (double)sw_max(n_steps - warmup, 1));
    return schedule == SW_SCHEDULE_LINEAR   ? 1 - progress
           : schedule == SW_SCHEDULE_COSINE ? (1 + cos(M_PI * progress)) / 2
                                            : 1;
}
