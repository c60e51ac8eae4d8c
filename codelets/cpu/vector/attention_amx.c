/* Attention's bf16 products on AMX, which takes whole squares. What lies past the last key is either zeros or
 * goes into sums that nothing reads. */
#include "codelets/cpu/vector/amx.h"
#include "codelets/cpu/vector/attention_pairs.h"

enum { SQUARE_KEYS = 2 * LANES }; /* in the second form */

_Static_assert(QUERIES == 2 * LANES && KEYS % LANES == 0, "a block of scores is two squares wide");

/* c [rows, cols] = a [rows, words] b [words, cols], plus c if `adds`. b and c are dense. rows and words are
 * multiples of LANES, and cols of twice that. */
typedef struct square_product {
    float *c;
    const float *a, *b;
    int64_t a_stride, a_step; /* from row to row, and from a square to the next in the sum */
    int64_t a_strip;          /* from a square to the one below */
    int64_t rows, words, cols;
    bool adds;
} square_product;

INLINE void multiply_squares(square_product p)
{
    for (int64_t j = 0; j < p.cols; j += 2 * LANES)
        for (int64_t i = 0; i < p.rows; i += 2 * LANES) {
            float *upper = p.c + i * p.cols + j, *lower = upper + LANES * p.cols;
            const float *a = p.a + i / LANES * p.a_strip, *b = p.b + j;
            bool tall = i + LANES < p.rows;
            if (p.adds) {
                AMX_LOAD(0, upper, p.cols);
                AMX_LOAD(1, upper + LANES, p.cols);
            } else {
                AMX_ZERO(0);
                AMX_ZERO(1);
            }
            if (p.adds && tall) {
                AMX_LOAD(2, lower, p.cols);
                AMX_LOAD(3, lower + LANES, p.cols);
            } else {
                AMX_ZERO(2);
                AMX_ZERO(3);
            }
            for (int64_t word = 0; word < p.words; word += LANES, a += p.a_step, b += LANES * p.cols) {
                AMX_LOAD(4, a, p.a_stride);
                AMX_LOAD(6, b, p.cols);
                AMX_ADD_PRODUCT(0, 4, 6);
                AMX_LOAD(7, b + LANES, p.cols);
                AMX_ADD_PRODUCT(1, 4, 7);
                if (tall) {
                    AMX_LOAD(5, a + p.a_strip, p.a_stride);
                    AMX_ADD_PRODUCT(2, 5, 6);
                    AMX_ADD_PRODUCT(3, 5, 7);
                }
            }
            AMX_STORE(0, upper, p.cols);
            AMX_STORE(1, upper + LANES, p.cols);
            if (tall) {
                AMX_STORE(2, lower, p.cols);
                AMX_STORE(3, lower + LANES, p.cols);
            }
        }
}

static void transpose_square(float *square, int64_t stride)
{
    vec rows[LANES];
#pragma GCC unroll 16
    for (int64_t i = 0; i < LANES; i++)
        rows[i] = vec_read(square + i * stride);
    transpose_words(rows);
#pragma GCC unroll 16
    for (int64_t i = 0; i < LANES; i++)
        vec_write(square + i * stride, rows[i]);
}

/* The second form is a left factor, so each of its squares is turned. */
static void load_keys(const head *h, float *keyed, head_rows from, sw_range keys)
{
    if (sw_length(keys) == 0)
        return;
    sw_range span = widened(keys, SQUARE_KEYS);
    load_forms(h, keyed, across_at(h, keyed, 0), from, span, keys, h->problem->key_mask);
    for (int64_t key = span.begin; key < span.end; key += SQUARE_KEYS)
        for (int64_t i = 0; i < h->width; i += LANES)
            transpose_square(across_at(h, keyed, key) + i, h->width);
}

static void dot_keys(const head *h, float *block, const float *keyed, sw_range keys, const float *queried_t,
                     float factor)
{
    int64_t words = h->width / 2;
    multiply_squares((square_product){block, keyed + keys.begin * words, queried_t, words, LANES,
                                      LANES * words, sw_round_up(sw_length(keys), LANES), words, QUERIES,
                                      .adds = false});
    for (int64_t i = 0; i < sw_length(keys) * QUERIES && factor != 1; i += LANES)
        vec_write(block + i, vec_read(block + i) * factor);
}

static void sum_over_keys(const head *h, const float *keyed, sw_range keys, const float *block)
{
    sw_range span = widened(keys, SQUARE_KEYS);
    pair_keys(h, block, keys, span);
    multiply_squares((square_product){h->sums_t, across_at(h, keyed, span.begin), h->spare, h->width,
                                      LANES * h->width, LANES, h->width, sw_length(span) / 2, QUERIES,
                                      .adds = true});
}

static void sum_over_queries(const head *h, float *sums, sw_range keys, const float *block,
                             const float *queried, int64_t count)
{
    int64_t n_keys = sw_length(keys), rows = sw_round_up(n_keys, LANES);
    pair_queries(h, block, n_keys, count);
    memset(h->spare + n_keys * LANES, 0, (size_t)((rows - n_keys) * LANES) * sizeof *h->spare);
    multiply_squares((square_product){sums + keys.begin * h->width, h->spare, queried, LANES, LANES, SQUARE,
                                      rows, LANES, h->width, .adds = true});
}

static void forward(const sw_attention_problem *problem, sw_range queries, sw_array out, float *lse)
{
    amx_begin();
    attention_forward(problem, queries, out, lse);
    amx_end();
}

static void backward(const sw_attention_problem *problem, const sw_attention_gradients *gradients)
{
    amx_begin();
    attention_backward(problem, gradients);
    amx_end();
}

const sw_attention_kernels sw_attention_on_amx = {forward, backward};
