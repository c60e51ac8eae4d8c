/* Cuts long calls into slices. That gives the scheduler more ready tasks than it has workers, so a fast
 * worker takes what a slow one has not begun, while tiles stay tall enough to use each weight many times. */
#include "tasks/tile/work.h"

#include <math.h>

/* The slices of an op outnumber the workers by a quarter, and by so many more. */
enum { SPARE_SLICES = 6 };

/* A byte that an element-wise call passes over counts as so many flops. That is more than it takes, since all
 * of a tile's products wait for such a call. */
static const double FLOPS_A_BYTE = 40;

int64_t sw_count_wanted_slices(const sw_work *work, double flops, double memory_bytes, int64_t n_side_by_side)
{
    if (work->n_workers == 1 || work->job->device->driver)
        return 1;
    int64_t wanted = sw_ceil_div(work->n_workers * 5 / 4 + SPARE_SLICES, n_side_by_side);
    double worthwhile = (flops + memory_bytes * FLOPS_A_BYTE) / (double)work->job->grain.slice_flops;
    return sw_max(1, (int64_t)fmin((double)wanted, worthwhile));
}

sw_slice_grid sw_grid_of_slices(int64_t down, int64_t across)
{
    return down * across > 1 ? (sw_slice_grid){(int16_t)down, (int16_t)across} : (sw_slice_grid){0};
}

void sw_cut_marked_call(const sw_work *work, sw_planned_call *call, const sw_view *views, size_t n)
{
    bool is_marked = false;
    for (size_t i = 0; i < n; i++)
        is_marked |= views[i].is_cut;
    if (!is_marked)
        return;
    int64_t wanted =
        sw_count_wanted_slices(work, call->flops, call->memory_bytes, call->batched ? work->n_tiles : 1);
    call->grid = sw_grid_of_slices(call->batched ? sw_min(wanted, call->rows) : wanted, 1);
}
