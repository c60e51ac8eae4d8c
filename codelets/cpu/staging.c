#include "codelets/cpu/staging.h"

static const int64_t BLOCK_FLOATS = (int64_t)SW_STAGING_EDGE * SW_STAGING_EDGE;

/* Both are [rows, cols], and laid out the same way round. */
static void copy(const sw_product_staging *staging, sw_matrix to, sw_matrix from, int64_t rows, int64_t cols)
{
    int64_t lines = from.transposed ? cols : rows, length = from.transposed ? rows : cols;
    for (int64_t i = 0; i < lines; i++)
        staging->kernels->convert(sw_array_at(to.array, i * to.stride),
                                  sw_array_at(from.array, i * from.stride), length);
}

/* The matrix itself if it has the buffer's type, or else a copy in the buffer. */
static sw_matrix staged(const sw_product_staging *staging, sw_matrix matrix, int64_t rows, int64_t cols,
                        sw_array buffer)
{
    if (matrix.array.dtype == buffer.dtype)
        return matrix;
    sw_matrix dense = {buffer, matrix.transposed ? rows : cols, matrix.transposed};
    copy(staging, dense, matrix, rows, cols);
    return dense;
}

/* The length of the runs when `total` is cut evenly into as few as fit the staging memory. */
static int64_t run_length(int64_t total)
{
    int64_t even = sw_ceil_div(total, sw_ceil_div(total, SW_STAGING_EDGE));
    return sw_round_up(even, 64);
}

/* The type in which the multiplier gets a or b. */
static sw_dtype factor_type(const sw_product_staging *staging, sw_matrix factor)
{
    return staging->accepted == SW_TAKES_F32 ? SW_F32 : factor.array.dtype;
}

static bool takes_factors(const sw_product_staging *staging, const sw_product *p)
{
    return factor_type(staging, p->a) == p->a.array.dtype && factor_type(staging, p->b) == p->b.array.dtype;
}

static bool takes_whole(const sw_product_staging *staging, const sw_product *p)
{
    bool takes_c = p->c.array.dtype == SW_F32 ||
                   (staging->accepted == SW_TAKES_SHALLOW && p->k <= SW_STAGING_DEEPEST_BF16_SUM);
    bool takes_bias = !p->bias.data || p->bias.dtype == SW_F32 || staging->accepted != SW_TAKES_F32;
    return takes_factors(staging, p) && takes_c && takes_bias;
}

/* A product whose m and n fit the staging memory. */
static sw_status multiply_along_k(const sw_product_staging *staging, const sw_product *p)
{
    sw_array a_buffer = {staging->memory, factor_type(staging, p->a)};
    sw_array b_buffer = {staging->memory + BLOCK_FLOATS, factor_type(staging, p->b)};
    sw_array c_buffer = {staging->memory + 2 * BLOCK_FLOATS, SW_F32};
    sw_array bias_buffer = {staging->memory + 3 * BLOCK_FLOATS, SW_F32};
    int64_t depth = takes_factors(staging, p) ? p->k : run_length(p->k);
    bool sums_apart = p->c.array.dtype == SW_BF16;

    sw_product block = *p;
    if (sums_apart)
        block.c =
            p->accumulate ? staged(staging, p->c, p->m, p->n, c_buffer) : (sw_matrix){c_buffer, p->n, false};
    if (p->bias.data)
        block.bias = staged(staging, (sw_matrix){p->bias, p->n, false}, 1, p->n, bias_buffer).array;
    for (int64_t k = 0; k < p->k; k += depth) {
        block.k = sw_min(depth, p->k - k);
        block.a = staged(staging, sw_matrix_at(p->a, 0, k), p->m, block.k, a_buffer);
        block.b = staged(staging, sw_matrix_at(p->b, k, 0), block.k, p->n, b_buffer);
        SW_TRY(staging->multiply(staging->context, &block));
        block.bias.data = NULL;
        block.accumulate = true;
    }
    if (sums_apart)
        copy(staging, p->c, block.c, p->m, p->n);
    return SW_OK;
}

sw_status sw_multiply_staged(const sw_product_staging *staging, const sw_product *product)
{
    if (takes_whole(staging, product))
        return staging->multiply(staging->context, product);
    int64_t height = run_length(product->m), width = run_length(product->n);
    for (int64_t i = 0; i < product->m; i += height)
        for (int64_t j = 0; j < product->n; j += width) {
            sw_product part = *product;
            part.m = sw_min(height, product->m - i);
            part.n = sw_min(width, product->n - j);
            part.a = sw_matrix_at(product->a, i, 0);
            part.b = sw_matrix_at(product->b, 0, j);
            part.c = sw_matrix_at(product->c, i, j);
            if (product->bias.data)
                part.bias = sw_array_at(product->bias, j);
            SW_TRY(multiply_along_k(staging, &part));
        }
    return SW_OK;
}
