/* Brings the factors of a product from memory into panels of words, for AVX-512 and AMX. */
#ifndef SW_CODELETS_CPU_VECTOR_PACKING_H
#define SW_CODELETS_CPU_VECTOR_PACKING_H

#include "codelets/cpu/staging.h"
#include "codelets/cpu/vector/words.h"

INLINE int64_t per_word(bool paired)
{
    return paired ? 2 : 1;
}

/* A factor as a matrix [depth, count] of elements, whichever of the two it is. */
typedef struct factor {
    sw_matrix matrix;
    int64_t depth, count;
} factor;

/* The length of the runs when `total` is cut evenly into multiples of `unit`, of `most` at most. */
static int64_t even_run(int64_t total, int64_t most, int64_t unit)
{
    return sw_round_up(sw_ceil_div(total, sw_ceil_div(total, sw_max(most / unit, 1) * unit)), unit);
}

/* ---- Fetching ahead ---- */

typedef struct fetcher {
    const char *run; /* the row or column that it has come to */
    int64_t at, run_bytes, stride_bytes, runs_left;
} fetcher;

static fetcher fetcher_of(factor f)
{
    int64_t size = sw_dtype_bytes(f.matrix.array.dtype);
    return (fetcher){f.matrix.array.data, 0, (f.matrix.transposed ? f.depth : f.count) * size,
                     f.matrix.stride * size, f.matrix.transposed ? f.count : f.depth};
}

INLINE void skip_runs(fetcher *f, int64_t count)
{
    f->run += count * f->stride_bytes;
    f->runs_left -= count;
    f->at = 0;
}

INLINE void fetch_line(fetcher *f)
{
    if (f->runs_left <= 0)
        return;
    __builtin_prefetch(f->run + f->at, 0, 2);
    f->at += CACHE_LINE;
    if (f->at >= f->run_bytes)
        skip_runs(f, 1);
}

/* ---- Packing ---- */

/* Panels [pitch, width] of words, made of squares that may each be laid `by_column`. The width is a power of
 * two; 1, by column, gives whole columns of `pitch` words. */
typedef struct panels {
    float *data;
    int64_t pitch, width;
    bool by_column;
} panels;

/* The first LANES words of the first LANES columns: a vector for each column, or else for each word. */
INLINE void pack_square(float *to, int64_t to_stride, factor f, bool by_column, bool paired)
{
    vec square[LANES];
    sw_array line = f.matrix.array;
    int64_t stride = f.matrix.stride, step = per_word(paired);
#pragma GCC unroll 16
    for (int64_t i = 0; i < LANES; i++) {
        square[i] = f.matrix.transposed ? words_along(line, i < f.count ? f.depth : 0, paired)
                                        : words_across(line, stride, f.count, f.depth - i * step, paired);
        line = sw_array_at(line, f.matrix.transposed ? stride : step * stride);
    }
    if (f.matrix.transposed != by_column)
        transpose_words(square);
#pragma GCC unroll 16
    for (int64_t i = 0; i < LANES; i++)
        vec_write(to + i * to_stride, square[i]);
}

/* The square at element (k, j). Whole ones of the usual type take a path without masks. */
INLINE void pack_at(panels p, factor f, int64_t k, int64_t j, bool paired)
{
    sw_dtype usual = paired ? SW_BF16 : SW_F32;
    factor rest = {sw_matrix_at(f.matrix, k, j), f.depth - k, f.count - j};
    factor whole = {{{rest.matrix.array.data, usual}, f.matrix.stride, f.matrix.transposed},
                    LANES * per_word(paired),
                    LANES};
    int64_t to_stride = p.width == 1 ? p.pitch : p.width, within = j & (p.width - 1);
    float *to = p.data + (j - within) * p.pitch + k / per_word(paired) * p.width + within;
    if (f.matrix.array.dtype == usual && rest.depth >= whole.depth && rest.count >= whole.count)
        pack_square(to, to_stride, whole, p.by_column, paired);
    else
        pack_square(to, to_stride, rest, p.by_column, paired);
}

/* Squares go in the order of the source, a band of lines at a time, while the next band is fetched. */
INLINE void pack_as(panels to, factor f, bool transposed, bool paired)
{
    f.matrix.transposed = transposed;
    int64_t height = LANES * per_word(paired), band = transposed ? LANES : height;
    int64_t n_lines = transposed ? f.count : f.depth, length = transposed ? f.depth : f.count;
    fetcher ahead = fetcher_of(f);
    skip_runs(&ahead, band);
    for (int64_t line = 0; line < n_lines; line += band)
        for (int64_t at = 0; at < length; at += height * LANES / band) {
            for (int i = 0; i < LANES; i++)
                fetch_line(&ahead);
            pack_at(to, f, transposed ? at : line, transposed ? line : at, paired);
        }
}

/* Pads with zeros to whole squares. */
INLINE void pack_panels(panels to, factor f, bool paired)
{
    if (f.matrix.transposed)
        pack_as(to, f, true, paired);
    else
        pack_as(to, f, false, paired);
}

#endif
