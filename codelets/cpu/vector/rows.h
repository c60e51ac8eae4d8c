/* Kernels that sum along rows or columns: sums, norms, softmax and cross-entropy. */
#ifndef SW_CODELETS_CPU_VECTOR_ROWS_H
#define SW_CODELETS_CPU_VECTOR_ROWS_H

#include "codelets/cpu/vector/vector.h"

#include <float.h>
#include <math.h>

static float sum_all(sw_array x, int64_t n)
{
    vec sum = {0};
    for (int64_t i = 0; i < n; i += LANES)
        sum += vec_load(x, i, n);
    return vec_sum(sum);
}

static void add_rows(float *sum, sw_array x, int64_t rows, int64_t cols, int64_t stride)
{
    for (int64_t r = 0; r < rows; r++) {
        sw_array row = sw_array_at(x, r * stride);
        for (int64_t c = 0; c < cols; c += LANES)
            vec_store(floats(sum), c, cols, vec_load(floats(sum), c, cols) + vec_load(row, c, cols));
    }
}

/* In doubles, where a float's square is exact and cannot overflow. Memory sets the pace, so AVX will do. */
static double sum_squares(const float *x, int64_t n)
{
    __m256d sums[4] = {0};
    int64_t i = 0;
    for (; i + 16 <= n; i += 16) {
        fetch_ahead_of(x + i);
#pragma GCC unroll 4
        for (int64_t j = 0; j < 4; j++) {
            __m256d wide = _mm256_cvtps_pd(_mm_loadu_ps(x + i + 4 * j));
            sums[j] = _mm256_fmadd_pd(wide, wide, sums[j]);
        }
    }
    __m256d lanes = (sums[0] + sums[1]) + (sums[2] + sums[3]);
    double sum = (lanes[0] + lanes[1]) + (lanes[2] + lanes[3]);
    for (; i < n; i++)
        sum += (double)x[i] * x[i];
    return sum;
}

/* ---- Layer norm ---- */

INLINE void store_row_stats(float *stats, sw_array x, int64_t cols, float epsilon)
{
    vec sum = {0}, squares = {0};
    for (int64_t c = 0; c < cols; c += LANES)
        sum += vec_load(x, c, cols);
    float mean = vec_sum(sum) / (float)cols;
    for (int64_t c = 0; c < cols; c += LANES) {
        vec deviation = vec_first(vec_load(x, c, cols) - mean, cols - c, 0);
        squares = vec_fma(deviation, deviation, squares);
    }
    stats[0] = mean;
    stats[1] = 1 / sqrtf(vec_sum(squares) / (float)cols + epsilon);
}

static void layer_norm_forward(sw_array y, float *stats, sw_array x, sw_array gain, sw_array bias,
                               int64_t rows, int64_t cols, float epsilon)
{
    for (int64_t r = 0; r < rows; r++) {
        sw_array x_row = sw_array_at(x, r * cols), y_row = sw_array_at(y, r * cols);
        store_row_stats(stats + 2 * r, x_row, cols, epsilon);
        float mean = stats[2 * r], inverse = stats[2 * r + 1];
        for (int64_t c = 0; c < cols; c += LANES) {
            vec scaled = (vec_load(x_row, c, cols) - mean) * inverse * vec_load(gain, c, cols);
            vec_store(y_row, c, cols, bias.data ? scaled + vec_load(bias, c, cols) : scaled);
        }
    }
}

static void layer_norm_backward(sw_array dx, sw_array dy, sw_array x, const float *stats, sw_array gain,
                                int64_t rows, int64_t cols)
{
    for (int64_t r = 0; r < rows; r++) {
        sw_array x_row = sw_array_at(x, r * cols), dy_row = sw_array_at(dy, r * cols);
        sw_array dx_row = sw_array_at(dx, r * cols);
        float mean = stats[2 * r], inverse = stats[2 * r + 1];
        vec sum = {0}, sum_along_x = {0};
        for (int64_t c = 0; c < cols; c += LANES) {
            vec g = vec_load(dy_row, c, cols) * vec_load(gain, c, cols);
            sum += g;
            sum_along_x = vec_fma(g, (vec_load(x_row, c, cols) - mean) * inverse, sum_along_x);
        }
        float mean_g = vec_sum(sum) / (float)cols, mean_along_x = vec_sum(sum_along_x) / (float)cols;
        for (int64_t c = 0; c < cols; c += LANES) {
            vec g = vec_load(dy_row, c, cols) * vec_load(gain, c, cols);
            vec normalised = (vec_load(x_row, c, cols) - mean) * inverse;
            vec_store(dx_row, c, cols, (g - mean_g - normalised * mean_along_x) * inverse);
        }
    }
}

static void layer_norm_gain_backward(float *d_gain, sw_array dy, sw_array x, const float *stats, int64_t rows,
                                     int64_t cols, int64_t stride)
{
    for (int64_t r = 0; r < rows; r++) {
        sw_array x_row = sw_array_at(x, r * stride), dy_row = sw_array_at(dy, r * stride);
        float mean = stats[2 * r], inverse = stats[2 * r + 1];
        for (int64_t c = 0; c < cols; c += LANES) {
            vec term = vec_load(dy_row, c, cols) * ((vec_load(x_row, c, cols) - mean) * inverse);
            vec_store(floats(d_gain), c, cols, vec_load(floats(d_gain), c, cols) + term);
        }
    }
}

/* ---- RMS norm ---- */

static void rms_norm_forward(sw_array y, float *stats, sw_array x, sw_array gain, int64_t rows, int64_t cols,
                             float epsilon)
{
    for (int64_t r = 0; r < rows; r++) {
        sw_array x_row = sw_array_at(x, r * cols), y_row = sw_array_at(y, r * cols);
        vec squares = {0};
        for (int64_t c = 0; c < cols; c += LANES) {
            vec value = vec_load(x_row, c, cols);
            squares = vec_fma(value, value, squares);
        }
        float inverse = 1 / sqrtf(vec_sum(squares) / (float)cols + epsilon);
        stats[2 * r] = 0;
        stats[2 * r + 1] = inverse;
        for (int64_t c = 0; c < cols; c += LANES)
            vec_store(y_row, c, cols, vec_load(x_row, c, cols) * inverse * vec_load(gain, c, cols));
    }
}

static void rms_norm_backward(sw_array dx, sw_array dy, sw_array x, const float *stats, sw_array gain,
                              int64_t rows, int64_t cols)
{
    for (int64_t r = 0; r < rows; r++) {
        sw_array x_row = sw_array_at(x, r * cols), dy_row = sw_array_at(dy, r * cols);
        sw_array dx_row = sw_array_at(dx, r * cols);
        float inverse = stats[2 * r + 1];
        vec sum_along_x = {0};
        for (int64_t c = 0; c < cols; c += LANES) {
            vec g = vec_load(dy_row, c, cols) * vec_load(gain, c, cols);
            sum_along_x = vec_fma(g, vec_load(x_row, c, cols) * inverse, sum_along_x);
        }
        float mean_along_x = vec_sum(sum_along_x) / (float)cols;
        for (int64_t c = 0; c < cols; c += LANES) {
            vec g = vec_load(dy_row, c, cols) * vec_load(gain, c, cols);
            vec_store(dx_row, c, cols, (g - vec_load(x_row, c, cols) * inverse * mean_along_x) * inverse);
        }
    }
}

/* ---- Softmax and cross-entropy ---- */

/* The sum of exp(x - *largest). */
INLINE float sum_exp(sw_array x, int64_t n, float *largest)
{
    enum { RUN = 1024 }; /* added in fp32; longer sums would lose the many small terms */
    vec maxima = vec_all(-FLT_MAX);
    for (int64_t i = 0; i < n; i += LANES)
        maxima = vec_max(vec_first(vec_load(x, i, n), n - i, -INFINITY), maxima);
    *largest = vec_largest(maxima);
    double total = 0;
    for (int64_t run = 0; run < n; run += RUN) {
        vec sum = {0};
        for (int64_t i = run; i < sw_min(run + RUN, n); i += LANES)
            sum += vec_first(vec_exp(vec_load(x, i, n) - *largest), n - i, 0);
        total += vec_sum(sum);
    }
    return (float)total;
}

static void softmax_forward(sw_array y, sw_array x, int64_t rows, int64_t cols, bool logarithm)
{
    for (int64_t r = 0; r < rows; r++) {
        sw_array x_row = sw_array_at(x, r * cols), y_row = sw_array_at(y, r * cols);
        float largest, total = sum_exp(x_row, cols, &largest), log_total = logf(total), inverse = 1 / total;
        for (int64_t c = 0; c < cols; c += LANES) {
            vec shifted = vec_load(x_row, c, cols) - largest;
            vec_store(y_row, c, cols, logarithm ? shifted - log_total : vec_exp(shifted) * inverse);
        }
    }
}

static void softmax_backward(sw_array dx, sw_array dy, sw_array y, int64_t rows, int64_t cols, bool logarithm)
{
    for (int64_t r = 0; r < rows; r++) {
        sw_array y_row = sw_array_at(y, r * cols), dy_row = sw_array_at(dy, r * cols);
        sw_array dx_row = sw_array_at(dx, r * cols);
        vec sums = {0};
        for (int64_t c = 0; c < cols; c += LANES)
            sums =
                vec_fma(vec_load(dy_row, c, cols), logarithm ? vec_all(1) : vec_load(y_row, c, cols), sums);
        float sum = vec_sum(sums);
        for (int64_t c = 0; c < cols; c += LANES) {
            vec g = vec_load(dy_row, c, cols), result = vec_load(y_row, c, cols);
            vec_store(dx_row, c, cols, logarithm ? g - vec_exp(result) * sum : result * (g - sum));
        }
    }
}

static void log_sum_exp(float *lse, int64_t lse_stride, sw_array logits, int64_t rows, int64_t cols)
{
    for (int64_t r = 0; r < rows; r++) {
        float largest, total = sum_exp(sw_array_at(logits, r * cols), cols, &largest);
        lse[r * lse_stride] = largest + logf(total);
    }
}

static void cross_entropy_backward(sw_array d_logits, sw_array logits, const float *lse,
                                   const int32_t *targets, const float *d_terms, int64_t rows, int64_t cols,
                                   int64_t first_class)
{
    for (int64_t r = 0; r < rows; r++) {
        sw_array row = sw_array_at(logits, r * cols), d_row = sw_array_at(d_logits, r * cols);
        if (targets[r] < 0) {
            memset(d_row.data, 0, (size_t)(cols * sw_dtype_bytes(d_row.dtype)));
            continue;
        }
        int64_t target = targets[r] - first_class;
        float row_lse = lse[r], d_term = d_terms[r];
        for (int64_t c = 0; c < cols; c += LANES) {
            vec d = vec_exp(vec_load(row, c, cols) - row_lse);
            if (target >= c && target < c + LANES)
                d = vec_select(vec_index() == (int32_t)(target - c), d - 1.0F, d);
            d *= d_term;
            vec_store(d_row, c, cols, vec_zero_where(vec_abs(d) < FLT_MIN, d));
        }
    }
}

#endif
