/* How long a rank was busy in a step, which adaptive shares follow. */
#ifndef SW_TASKS_PROGRAM_LOAD_H
#define SW_TASKS_PROGRAM_LOAD_H

#include "base/numbers.h"

/* The times are those of the average worker. */
typedef struct sw_load {
    double n_samples; /* Packed samples count by their cost, as so many average ones. */
    double samples_s; /* The forward and backward passes took this long. */
    double fixed_s;   /* So did the work that does not shrink with the share, such as the update. */
} sw_load;

/* Following the loads takes no more memory than this for each share. */
enum { SW_BYTES_TO_ADAPT_A_SHARE = 384 };

#endif
