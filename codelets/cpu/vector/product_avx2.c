/* Blocks of a and b are packed into panels, in the order that the register tile reads them. A block of b
 * stays in the second-level cache while the panels of a pass by it, each held in the first. */
#include "codelets/cpu/vector/product.h"

#include "codelets/cpu/plain/plain.h"
#include "codelets/cpu/staging.h"
#include "codelets/cpu/vector/tile.h"

/* A block of a is [HEIGHT, DEPTH], and a block of b [DEPTH, WIDTH]. */
enum { HEIGHT = 171 * TILE_ROWS, DEPTH = 256, WIDTH = 12 * TILE_COLS };

_Static_assert((HEIGHT + WIDTH) * DEPTH + LANES <= SW_PACKING_FLOATS / 2, "the blocks and a spill must fit");

/* ---- Packing ---- */

/* From a matrix [depth, count] to panels [depth, width], the last of them padded with zeros. */
typedef struct packing {
    float *to;
    sw_matrix from;
    int64_t depth, count, width;
} packing;

/* The first `count` columns, from contiguous rows. A few rows at a time keep both sides sequential. */
INLINE void pack_rows(packing p, int64_t count)
{
    enum { ROWS_AT_ONCE = 8 };
    for (int64_t first = 0; first < p.depth; first += ROWS_AT_ONCE)
        for (int64_t j = 0; j < count; j += p.width)
            for (int64_t k = first; k < sw_min(first + ROWS_AT_ONCE, p.depth); k++) {
                sw_array row = sw_array_at(p.from.array, k * p.from.stride + j);
                float *to = p.to + j * p.depth + k * p.width;
                vec left = vec_decode(row.data, row.dtype);
                memcpy(to, &left, (size_t)sw_min(p.width, LANES) * sizeof *to);
                if (p.width == TILE_COLS)
                    vec_write(to + LANES, vec_decode(sw_array_at(row, LANES).data, row.dtype));
            }
}

/* The first `depth` rows and `count` columns, from contiguous columns. Whole vectors are stored, so a row of
 * six spills into the next row, which is written later. */
INLINE void pack_columns(packing p, int64_t depth, int64_t count)
{
    for (int64_t j = 0; j < count; j += p.width)
        for (int64_t i = 0; i < p.width; i += LANES)
            for (int64_t k = 0; k < depth; k += 4)
                transpose_8x4(p.to + j * p.depth + k * p.width + i, p.width,
                              sw_array_at(p.from.array, (j + i) * p.from.stride + k), p.from.stride);
}

/* The panel that starts at column j, from row `first` on, by single elements. */
INLINE void pack_edge(packing p, int64_t j, int64_t first)
{
    float *panel = p.to + j * p.depth;
    int64_t step = p.from.transposed ? 1 : p.from.stride;
    memset(panel + first * p.width, 0, (size_t)((p.depth - first) * p.width) * sizeof *panel);
    for (int64_t i = 0; i < sw_min(p.width, p.count - j); i++) {
        sw_array column = sw_matrix_at(p.from, 0, j + i).array;
        for (int64_t k = first; k < p.depth; k++)
            panel[k * p.width + i] = sw_array_get(column, k * step);
    }
}

/* `dtype` is the matrix's own, as a constant. */
INLINE void pack_as(packing p, sw_dtype dtype)
{
    p.from.array.dtype = dtype;
    /* The part that vectors can reach without reading past the matrix. */
    int64_t overreach = sw_round_up(p.width, LANES) - p.width;
    int64_t count = sw_max(0, p.count - overreach) / p.width * p.width;
    int64_t depth = p.from.transposed ? p.depth / 4 * 4 : p.depth;
    if (p.from.transposed)
        pack_columns(p, depth, count);
    else
        pack_rows(p, count);
    for (int64_t j = depth < p.depth ? 0 : count; j < p.count; j += p.width)
        pack_edge(p, j, j < count ? depth : 0);
}

INLINE void pack(packing p)
{
    if (p.from.array.dtype == SW_BF16)
        pack_as(p, SW_BF16);
    else
        pack_as(p, SW_F32);
}

/* ---- Multiplying ---- */

typedef struct block {
    int64_t rows, cols, depth;
    const float *a, *b; /* packed */
    float *c;
    int64_t c_stride;
    bool adds;
    const float *addend;
    float bias[WIDTH]; /* what the sums start from */
} block;

/* For the tiles that c's edge cuts short. */
static void store_edge(const block *p, int64_t i, int64_t j, const float *sums)
{
    for (int64_t r = i; r < sw_min(i + TILE_ROWS, p->rows); r++, sums += TILE_COLS)
        for (int64_t col = j; col < sw_min(j + TILE_COLS, p->cols); col += LANES) {
            sw_array row = floats(p->c + r * p->c_stride);
            vec sum = vec_read(sums + (col - j));
            vec_store(row, col, p->cols,
                      p->adds ? sum + vec_load(floats(p->addend + r * p->c_stride), col, p->cols) : sum);
        }
}

/* c joins the sums last, which rounds better than one chain over all of k and hides the wait for it. */
INLINE void multiply_strip(const block *p, int64_t i, int rows)
{
    const float *b = p->b;
    for (int64_t j = 0; j < p->cols; j += TILE_COLS) {
        const float *a = p->a + i * p->depth;
        tile t;
        tile_load(&t, rows, p->bias + j, 0);
#pragma GCC unroll 8
        for (int64_t left = p->depth; left > 0; left--, a += TILE_ROWS, b += TILE_COLS)
            tile_step(&t, rows, a, 1, b);

        if (i + rows <= p->rows && j + TILE_COLS <= p->cols) {
            float *c = p->c + i * p->c_stride + j;
            if (p->adds)
                tile_add(&t, rows, p->addend + i * p->c_stride + j, p->c_stride);
            tile_store(&t, rows, c, p->c_stride);
        } else {
            float sums[TILE_ROWS * TILE_COLS];
            tile_store(&t, rows, sums, TILE_COLS);
            store_edge(p, i, j, sums);
        }
    }
}

/* Out of line, so that the tile has the registers to itself. */
__attribute__((noinline)) static void multiply_block(const block *p)
{
    int64_t i = 0;
    for (; p->rows - i > 4; i += TILE_ROWS)
        multiply_strip(p, i, TILE_ROWS);
    if (i < p->rows)
        multiply_strip(p, i, 4);
}

/* ---- One row ----
 * Each element of b is used once, so packing it would cost more than the product. b is read in place, several
 * lines at a time to keep the memory busy. `lines` and `dtype`, which is b's, are constants. */

enum { LINES = 8, LONGEST_ROW = SW_PACKING_FLOATS / 2 - LANES };

/* c[j + i] += a . (column j + i of b), from contiguous columns. */
INLINE void add_dots(const sw_product *p, const float *a, int64_t j, int lines, sw_dtype dtype)
{
    sw_array b = {sw_matrix_at(p->b, 0, j).array.data, dtype};
    vec sums[LINES] = {0};
    for (int64_t k = 0; k < p->k; k += LANES)
#pragma GCC unroll 8
        for (int64_t i = 0; i < lines; i++)
            sums[i] = vec_fma(vec_read(a + k), vec_load(sw_array_at(b, i * p->b.stride), k, p->k), sums[i]);
    for (int64_t i = 0; i < lines; i++)
        ((float *)p->c.array.data)[j + i] += vec_sum(sums[i]);
}

/* c += a[k + i] (row k + i of b), from contiguous rows. */
INLINE void add_multiples(const sw_product *p, const float *a, int64_t k, int lines, sw_dtype dtype)
{
    sw_array b = {sw_matrix_at(p->b, k, 0).array.data, dtype}, c = floats(p->c.array.data);
    for (int64_t j = 0; j < p->n; j += LANES) {
        vec sum = {0};
#pragma GCC unroll 8
        for (int64_t i = 0; i < lines; i++)
            sum = vec_fma(vec_all(a[k + i]), vec_load(sw_array_at(b, i * p->b.stride), j, p->n), sum);
        vec_store(c, j, p->n, vec_load(c, j, p->n) + sum);
    }
}

INLINE void add_lines(const sw_product *p, const float *a, int64_t first, int lines, sw_dtype dtype)
{
    if (p->b.transposed)
        add_dots(p, a, first, lines, dtype);
    else
        add_multiples(p, a, first, lines, dtype);
}

INLINE void add_row_product(const sw_product *p, const float *a, sw_dtype dtype)
{
    int64_t first = 0, count = p->b.transposed ? p->n : p->k;
    for (; first + LINES <= count; first += LINES)
        add_lines(p, a, first, LINES, dtype);
    for (; first < count; first++)
        add_lines(p, a, first, 1, dtype);
}

/* `a` is room for the row as fp32, padded with zeros. */
static void multiply_row(const sw_product *p, float *a)
{
    for (int64_t k = 0; k < p->k; k += LANES)
        vec_write(a + k, vec_load(p->a.array, k, p->k));
    for (int64_t j = 0; j < p->n; j += LANES) {
        vec start = p->accumulate ? vec_load(p->c.array, j, p->n) : vec_all(0);
        vec_store(p->c.array, j, p->n, p->bias.data ? start + vec_load(p->bias, j, p->n) : start);
    }
    if (p->b.array.dtype == SW_BF16)
        add_row_product(p, a, SW_BF16);
    else
        add_row_product(p, a, SW_F32);
}

/* ---- The whole ---- */

void sw_multiply_avx2(const sw_product *product, float *memory)
{
    const sw_product *p = product;
    if (p->m == 1 && !p->a.transposed && p->k <= LONGEST_ROW) {
        multiply_row(p, memory);
        return;
    }
    float *b = memory, *a = memory + (int64_t)DEPTH * WIDTH;
    sw_matrix a_transposed = {p->a.array, p->a.stride, !p->a.transposed};
    int64_t height = sw_round_up(sw_ceil_div(p->m, sw_ceil_div(p->m, HEIGHT)), TILE_ROWS);
    for (int64_t i = 0; i < p->m; i += height)
        for (int64_t k = 0; k < p->k; k += DEPTH) {
            block part = {.rows = sw_min(height, p->m - i),
                          .depth = sw_min(DEPTH, p->k - k),
                          .a = a,
                          .b = b,
                          .c_stride = p->c.stride,
                          .adds = p->accumulate || k > 0};
            pack((packing){a, sw_matrix_at(a_transposed, k, i), part.depth, part.rows, TILE_ROWS});
            for (int64_t j = 0; j < p->n; j += WIDTH) {
                part.cols = sw_min(WIDTH, p->n - j);
                part.c = sw_matrix_at(p->c, i, j).array.data;
                part.addend = sw_addend_at(p, i, j, k).data;
                for (int64_t col = 0; col < part.cols && p->bias.data && k == 0; col += LANES)
                    vec_write(part.bias + col, vec_load(p->bias, j + col, p->n));
                pack((packing){b, sw_matrix_at(p->b, k, j), part.depth, part.cols, TILE_COLS});
                multiply_block(&part);
            }
        }
}
