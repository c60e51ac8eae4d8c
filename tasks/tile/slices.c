/* Cuts long calls into slices. That gives the scheduler more ready tasks than it has workers, so a fast
 * worker takes what a slow one has not begun, while tiles stay tall enough to use each weight many times. */
#include "tasks/tile/work.h"

#include <math.h>

/* The slices of an op outnumber the workers by a quarter, and by so many more. */
enum { SPARE_SLICES = 6 };

/* A product in bf16 does this many flops while an element-wise kernel passes over a byte. */
static const double FLOPS_A_BYTE = 20;

/* For each step along k, reading a row of the left operand takes as long as this many multiplications, and
 * packing a column of the right one as long as this many. */
static const double ROW_COST = 32, COLUMN_COST = 96;

/* Operands that a slice reads again come from a shared cache, which is so many times as fast as memory. */
static const double CACHE_SPEED = 2;

/* Slices of attention have at least so many of a sample's rows, on average. */
static int64_t fewest_attention_rows(const sw_work *work)
{
    return sw_max(1, work->job->grain.tile_rows / 4);
}

int64_t sw_count_wanted_slices(const sw_work *work, double flops, double memory_bytes, int64_t n_side_by_side)
{
    if (work->n_workers == 1 || work->job->device->driver)
        return 1;
    int64_t wanted = sw_ceil_div(work->n_workers * 5 / 4 + SPARE_SLICES, n_side_by_side);
    double worthwhile = (flops + memory_bytes * FLOPS_A_BYTE) / (double)work->job->grain.slice_flops;
    return sw_max(1, (int64_t)fmin((double)wanted, worthwhile));
}

static sw_slice_grid grid_of(int64_t down, int64_t across)
{
    return down * across > 1 ? (sw_slice_grid){(int16_t)down, (int16_t)across} : (sw_slice_grid){0};
}

/* Returns the fewest parts of `units` that are no longer than those of `most` parts. They are nearer equal.
 */
static int64_t even_parts(int64_t units, int64_t most)
{
    return sw_ceil_div(units, sw_ceil_div(units, most));
}

/* The grid is the one whose largest slice takes the least time, in multiplying and in fetching operands. */
sw_slice_grid sw_product_grid(int64_t rows, int64_t columns, int64_t n)
{
    int64_t row_units = sw_ceil_div(rows, SW_SLICE_ROWS),
            column_units = sw_ceil_div(columns, SW_SLICE_COLUMNS);
    sw_slice_grid best = {0};
    double least = INFINITY;
    for (int64_t down = 1; down <= sw_min(n, row_units); down++) {
        int64_t across = even_parts(column_units, n / down);
        double height = (double)sw_min(rows, sw_ceil_div(row_units, down) * SW_SLICE_ROWS);
        double width = (double)sw_min(columns, sw_ceil_div(column_units, across) * SW_SLICE_COLUMNS);
        double cost = height * width + ROW_COST * height + COLUMN_COST * width;
        best = cost < least ? grid_of(down, across) : best;
        least = fmin(least, cost);
    }
    return best;
}

/* Heads share no work, so they are cut first. Cutting rows too costs the forward pass little. In the backward
 * pass two slices both work out the scores between their rows, so that is done only to occupy idle workers.
 */
sw_slice_grid sw_attention_grid(const sw_work *work, int64_t sample_rows, int64_t heads, bool is_backward,
                                int64_t n)
{
    if (n == 1)
        return (sw_slice_grid){0};
    int64_t across = 2 * n > heads ? heads : even_parts(heads, n);
    int64_t down = (is_backward ? sw_min(n, work->n_workers) : 3 * n) / across;
    return grid_of(sw_max(1, sw_min(down, sample_rows / fewest_attention_rows(work))), across);
}

static double bytes_read_again(const sw_work *work, const sw_planned_call *product, sw_view result)
{
    double depth = product->flops / 2 / (double)result.count,
           rows = (double)result.count / (double)result.width;
    double lines = rows * (product->grid.across - 1) + (double)result.width * (product->grid.down - 1);
    return lines * depth * (double)sw_dtype_bytes(work->job->compute_type);
}

void sw_finish_slices(const sw_work *work, sw_planned_call *call, const sw_view *views, size_t n)
{
    bool is_cut = false;
    for (size_t i = 0; i < n; i++)
        is_cut |= views[i].is_cut;
    if (is_cut) {
        int64_t wanted =
            sw_count_wanted_slices(work, call->flops, call->memory_bytes, call->batched ? work->n_tiles : 1);
        call->grid = grid_of(call->batched ? sw_min(wanted, call->rows) : wanted, 1);
    } else if (call->grid.down && call->codelet->flags & SW_MULTIPLIES) {
        call->memory_bytes += bytes_read_again(work, call, views[0]) / CACHE_SPEED;
    }
}
