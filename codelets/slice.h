/* A long call is cut into a grid of slices, which write to different elements and so can run side by side. */
#ifndef SW_CODELETS_SLICE_H
#define SW_CODELETS_SLICE_H

#include "codelets/cpu/staging.h"

/* Products are cut on multiples of these, which fill the kernels' registers and whole cache lines. */
enum { SW_SLICE_ROWS = 32, SW_SLICE_COLUMNS = 64 };

/* A call has `down` slices along its rows, times `across` along its columns or heads. */
typedef struct sw_slice_grid {
    int16_t down, across;
} sw_slice_grid;

typedef struct sw_call_slice {
    sw_slice_grid grid;
    int32_t index; /* row by row */
} sw_call_slice;

static inline int32_t sw_count_slices(sw_slice_grid grid)
{
    return (int32_t)sw_max(1, (int64_t)grid.down * grid.across);
}

/* Returns one of `n` nearly equal runs of `length`. Each starts on a multiple of `unit`, and may be empty. */
static inline sw_range sw_aligned_part(int64_t length, int64_t unit, int64_t n, int64_t index)
{
    sw_range units = sw_part(sw_ceil_div(length, unit), n, index);
    return (sw_range){sw_min(length, units.begin * unit), sw_min(length, units.end * unit)};
}

static inline sw_range sw_slice_rows(sw_call_slice slice, int64_t rows, int64_t unit)
{
    return slice.grid.down ? sw_aligned_part(rows, unit, slice.grid.down, slice.index / slice.grid.across)
                           : (sw_range){0, rows};
}

static inline sw_range sw_slice_columns(sw_call_slice slice, int64_t columns, int64_t unit)
{
    return slice.grid.down
               ? sw_aligned_part(columns, unit, slice.grid.across, slice.index % slice.grid.across)
               : (sw_range){0, columns};
}

/* Returns the product that computes a slice of another's result. */
static inline sw_product sw_product_slice(const sw_product *whole, sw_call_slice slice)
{
    sw_range rows = sw_slice_rows(slice, whole->m, SW_SLICE_ROWS);
    sw_range columns = sw_slice_columns(slice, whole->n, SW_SLICE_COLUMNS);
    sw_product own = *whole;
    own.m = sw_length(rows);
    own.n = sw_length(columns);
    own.a = sw_matrix_at(whole->a, rows.begin, 0);
    own.b = sw_matrix_at(whole->b, 0, columns.begin);
    own.c = sw_matrix_at(whole->c, rows.begin, columns.begin);
    if (whole->bias.data)
        own.bias = sw_array_at(whole->bias, columns.begin);
    if (whole->onto)
        own.onto += rows.begin * whole->c.stride + columns.begin;
    return own;
}

#endif
