#include "tasks/checkpoint/interval.h"

#include <math.h>

/* Even if training stood still for all of a save, it would lose 1.6% of its time. */
static const double INTERVALS_PER_SAVE = 64;

/* Beyond ten minutes, a longer interval spares the disk little and puts more work at risk. */
static const double SHORTEST_S = 1, LONGEST_S = 600;

/* An upload that seems to cost nothing still leaves the link alone for three quarters of the time. */
static const double INTERVALS_PER_UPLOAD = 4;

static const double GUESSED_BYTES_PER_S = 200e6;

static double within_bounds(double interval_s)
{
    return fmin(fmax(interval_s, SHORTEST_S), LONGEST_S);
}

double sw_first_interval_s(int64_t checkpoint_bytes)
{
    return within_bounds(INTERVALS_PER_SAVE * (double)checkpoint_bytes / GUESSED_BYTES_PER_S);
}

double sw_next_interval_s(double age_s, double save_s)
{
    return fmax(within_bounds(age_s), INTERVALS_PER_SAVE * save_s);
}

double sw_upload_cost_s(double save_s, int64_t n_steps, double shortest_step_s)
{
    return fmax(save_s - (double)n_steps * shortest_step_s,
                save_s * INTERVALS_PER_UPLOAD / INTERVALS_PER_SAVE);
}
