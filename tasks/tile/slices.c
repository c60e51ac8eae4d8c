/* Cuts long calls into slices. That gives the scheduler more ready tasks than it has workers, so a fast
 * worker takes what a slow one has not begun, while tiles stay tall enough to use each weight many times. */
#include "tasks/tile/work.h"

#include <math.h>
#include <stdlib.h>

int64_t sw_count_wanted_slices(const sw_work *work, double flops, double memory_bytes, int64_t n_side_by_side)
{
    const sw_speed *speed = &sw_cpu_device.nominal_speed;
    if (work->n_workers == 1 || work->job->device->driver)
        return 1;
    double cost = flops + memory_bytes * speed->flops_per_s / speed->bytes_per_s * (flops > 0 ? 1 : 1);
    int64_t wanted = sw_ceil_div(work->n_workers * 2 + 4, n_side_by_side);
    return sw_max(1, (int64_t)fmin((double)wanted, cost / (double)work->job->grain.slice_flops));
}

/* Returns the fewest parts of `units` that are no longer than those of `most` parts. They are nearer equal.
 */
static int64_t even_parts(int64_t units, int64_t most)
{
    return sw_ceil_div(units, sw_ceil_div(units, most));
}

/* Each row of slices packs the right operand again, which costs more than each column's reading the left. */
static const double PACKING_COST = 3;

/* The grid is the one whose largest slice takes the least time, in multiplying and in fetching operands. */
sw_slice_grid sw_product_grid(int64_t rows, int64_t columns, int64_t n)
{
    int64_t row_units = sw_ceil_div(rows, SW_SLICE_ROWS),
            column_units = sw_ceil_div(columns, SW_SLICE_COLUMNS);
    sw_slice_grid best = {0};
    double least = INFINITY;
    for (int64_t down = 1; down <= sw_min(n, row_units) && n > 1 && columns > 0; down++) {
        int64_t across = even_parts(column_units, n / down);
        double height = (double)sw_min(rows, sw_ceil_div(row_units, down) * SW_SLICE_ROWS);
        double width = (double)sw_min(columns, sw_ceil_div(column_units, across) * SW_SLICE_COLUMNS);
        double cost = height * width + (double)32 * (height + PACKING_COST * width);
        if (cost < least)
            best = (sw_slice_grid){(int16_t)down, (int16_t)across};
        least = fmin(least, cost);
    }
    return sw_count_slices(best) > 1 ? best : (sw_slice_grid){0};
}

/* Heads share no work, but in the backward pass the slices of one head do. So rows are cut only as far as the
 * workers would otherwise be idle. */
sw_slice_grid sw_attention_grid(const sw_work *work, int64_t rows, int64_t heads, int64_t n)
{
    int64_t across = even_parts(heads, n * 2 > heads ? heads : n);
    int64_t down = sw_min(sw_min(n, work->n_workers) / across, sw_ceil_div(rows, work->job->grain.tile_rows));
    return n > 1 ? (sw_slice_grid){(int16_t)sw_max(1, down), (int16_t)across} : (sw_slice_grid){0};
}

void sw_finish_slices(const sw_work *work, sw_planned_call *call, const sw_view *views, size_t n)
{
    bool is_cut = false;
    for (size_t i = 0; i < n; i++)
        is_cut |= views[i].is_cut;
    if (is_cut) {
        int64_t n_slices = sw_count_wanted_slices(work, call->flops, call->memory_bytes * (double)4,
                                                  call->batched ? work->n_tiles : 1);
        n_slices = call->batched ? sw_min(n_slices, call->rows) : n_slices;
        call->grid = n_slices > 1 ? (sw_slice_grid){(int16_t)n_slices, 1} : call->grid;
    } else if (call->grid.down && call->codelet->flags & SW_MULTIPLIES) {
        double depth = call->flops / 2 / (double)views[0].count, columns = (double)views[0].width;
        double again =
            (double)views[0].count / columns * (call->grid.across - 1) + columns * (call->grid.down - 1);
        call->memory_bytes += again * depth * (double)sw_dtype_bytes(work->job->compute_type) / (double)4;
    }
}
