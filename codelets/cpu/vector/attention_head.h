/* One head's working memory, and the products of its blocks. */
#ifndef SW_CODELETS_CPU_VECTOR_ATTENTION_HEAD_H
#define SW_CODELETS_CPU_VECTOR_ATTENTION_HEAD_H

#include "codelets/cpu/isa.h"
#include "codelets/cpu/vector/tile.h"

enum { QUERIES = SW_QUERY_BLOCK, KEYS = SW_KEY_BLOCK, QUERY_VECTORS = QUERIES / LANES };

/* ---- Products of blocks ---- */

/* c [rows, cols] = factor a [rows, depth] b [depth, cols], or c += a b if `adds`. b and c are dense. */
typedef struct block_product {
    float *c;
    const float *a, *b;
    int64_t a_row_stride, a_col_stride;
    int64_t rows, depth, cols; /* cols is a multiple of TILE_COLS */
    bool adds;
    float factor;
} block_product;

INLINE void multiply_strip(const block_product *p, int64_t first_row, int rows)
{
    const int64_t cols = p->cols, row_stride = p->a_row_stride, col_stride = p->a_col_stride;
    for (int64_t j = 0; j < cols; j += TILE_COLS) {
        const float *a = p->a + first_row * row_stride, *b = p->b + j;
        float *c = p->c + first_row * cols + j;
        tile t = {0};
        if (p->adds)
            tile_load(&t, rows, c, cols);
        for (int64_t left = p->depth; left > 0; left--, a += col_stride, b += cols)
            tile_step(&t, rows, a, row_stride, b);
        if (!p->adds)
            tile_scale(&t, rows, p->factor);
        tile_store(&t, rows, c, cols);
    }
}

__attribute__((unused)) static void multiply_blocks(const block_product *p)
{
    int64_t row = 0;
    /* A strip of two has too few sums to hide their latency. */
    for (; p->rows - row >= TILE_ROWS && p->rows - row != TILE_ROWS + 2; row += TILE_ROWS)
        multiply_strip(p, row, TILE_ROWS);
    for (; p->rows - row >= 4; row += 4)
        multiply_strip(p, row, 4);
    for (; row < p->rows; row++)
        multiply_strip(p, row, 1);
}

/* ---- One head's working memory. sw_attention_scratch_bytes() counts it. ---- */

typedef struct head {
    const sw_attention_problem *problem;
    int64_t index;                    /* of the query head */
    int64_t width;                    /* head_dim, padded with zeros */
    float *k, *v, *dk, *dv;           /* [n_keys, width] */
    float *q, *d_out, *rows;          /* [QUERIES, width]; `rows` is a spare */
    float *q_t, *d_out_t, *sums_t;    /* [width, QUERIES]; the sums become the output, or dq */
    float *scores, *d_scores, *spare; /* [KEYS, QUERIES] */
} head;

static float *take(float **next, int64_t count)
{
    *next += count;
    return *next - count;
}

static head lay_out(const sw_attention_problem *p)
{
    head h = {.problem = p, .width = sw_round_up(p->head_dim, QUERIES)};
    float *next = p->scratch;
    float **of_queries[] = {&h.q, &h.d_out, &h.rows, &h.q_t, &h.d_out_t, &h.sums_t};
    float **of_keys[] = {&h.k, &h.v, &h.dk, &h.dv};
    h.scores = take(&next, (int64_t)KEYS * QUERIES);
    h.d_scores = take(&next, (int64_t)KEYS * QUERIES);
    h.spare = take(&next, (int64_t)KEYS * QUERIES);
    for (size_t i = 0; i < SW_COUNT(of_queries); i++)
        *of_queries[i] = take(&next, QUERIES * h.width);
    for (size_t i = 0; i < SW_COUNT(of_keys); i++)
        *of_keys[i] = take(&next, sw_attention_key_rows(p->n_keys) * h.width);
    return h;
}

static void clear_rows(const head *h, float *rows, int64_t count)
{
    memset(rows, 0, (size_t)(count * h->width) * sizeof *rows);
}

/* One head's part of the rows of an array. */
typedef struct head_rows {
    sw_array first;
    int64_t stride;
} head_rows;

static head_rows rows_of(const head *h, sw_array array, int64_t stride, int64_t first_row, int64_t index)
{
    return (head_rows){sw_array_at(array, first_row * stride + index * h->problem->head_dim), stride};
}

INLINE sw_array row_at(head_rows rows, int64_t index)
{
    return sw_array_at(rows.first, index * rows.stride);
}

/* A head's rows are too short and far apart for the processor to see them coming. */
INLINE void fetch_next_head(sw_array row, int64_t head_dim)
{
    int64_t bytes = head_dim * sw_dtype_bytes(row.dtype);
    for (int64_t at = bytes; at < 2 * bytes; at += CACHE_LINE)
        __builtin_prefetch((const char *)row.data + at, 0, 2);
}

static void store_rows(const head *h, head_rows to, const float *from, int64_t count, float factor)
{
    const int64_t d = h->problem->head_dim, width = h->width;
    for (int64_t r = 0; r < count; r++) {
        sw_array row = row_at(to, r);
        fetch_next_head(row, d);
        for (int64_t i = 0; i < d; i += LANES)
            vec_store(row, i, d, vec_read(from + r * width + i) * factor);
    }
}

static void transpose(float *to, const float *from, int64_t rows, int64_t cols)
{
    for (int64_t r = 0; r < rows; r += 8)
        for (int64_t c = 0; c < cols; c += 4)
            transpose_8x4(to + c * rows + r, rows, floats(from + r * cols + c), cols);
}

#endif
