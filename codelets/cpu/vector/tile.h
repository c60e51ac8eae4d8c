/* The register tile that our own matrix products are made of, and the transposition that feeds it. */
#ifndef SW_CODELETS_CPU_VECTOR_TILE_H
#define SW_CODELETS_CPU_VECTOR_TILE_H

#include "codelets/cpu/vector/vector.h"

/* On AVX2, twelve sums, two vectors of b and an element of a fill all but one of the registers. */
enum { TILE_ROWS = LANES == 8 ? 6 : 8, TILE_COLS = 2 * LANES };

/* A file whose factors are not fp32 brings its own. */
#ifndef TILE_MULTIPLY_ADD
#define TILE_MULTIPLY_ADD vec_fma
#endif

/* Each function takes `rows` as a constant, so that its loops unroll and the tile stays in registers. */
typedef struct tile {
    vec left[TILE_ROWS], right[TILE_ROWS];
} tile;

INLINE void tile_load(tile *t, int rows, const float *from, int64_t stride)
{
#pragma GCC unroll 8
    for (int64_t i = 0; i < rows; i++) {
        t->left[i] = vec_read(from + i * stride);
        t->right[i] = vec_read(from + i * stride + LANES);
    }
}

INLINE void tile_add(tile *t, int rows, const float *from, int64_t stride)
{
#pragma GCC unroll 8
    for (int64_t i = 0; i < rows; i++) {
        t->left[i] += vec_read(from + i * stride);
        t->right[i] += vec_read(from + i * stride + LANES);
    }
}

INLINE void tile_scale(tile *t, int rows, float factor)
{
#pragma GCC unroll 8
    for (int64_t i = 0; i < rows; i++) {
        t->left[i] *= factor;
        t->right[i] *= factor;
    }
}

INLINE void tile_store(const tile *t, int rows, float *to, int64_t stride)
{
#pragma GCC unroll 8
    for (int64_t i = 0; i < rows; i++) {
        vec_write(to + i * stride, t->left[i]);
        vec_write(to + i * stride + LANES, t->right[i]);
    }
}

/* Adds the product of a column of a, whose elements are `a_stride` apart, and a row of b. */
INLINE void tile_step(tile *t, int rows, const float *a, int64_t a_stride, const float *b)
{
    vec left = vec_read(b), right = vec_read(b + LANES);
#pragma GCC unroll 8
    for (int64_t i = 0; i < rows; i++) {
        vec factor = vec_all(a[i * a_stride]);
        t->left[i] = TILE_MULTIPLY_ADD(factor, left, t->left[i]);
        t->right[i] = TILE_MULTIPLY_ADD(factor, right, t->right[i]);
    }
}

/* Four elements of `from`, and four more from `apart` elements on. */
INLINE __m256 load_quarters(sw_array from, int64_t apart)
{
    const void *low = from.data, *high = sw_array_at(from, apart).data;
    if (from.dtype != SW_BF16)
        return _mm256_set_m128(_mm_loadu_ps(high), _mm_loadu_ps(low));
    __m128i halves = _mm_unpacklo_epi64(_mm_loadl_epi64(low), _mm_loadl_epi64(high));
    return (__m256)_mm256_slli_epi32(_mm256_cvtepu16_epi32(halves), 16);
}

/* to [4, 8] = the transpose of from [8, 4]. */
INLINE void transpose_8x4(float *to, int64_t to_stride, sw_array from, int64_t from_stride)
{
    __m256 r0 = load_quarters(from, 4 * from_stride);
    __m256 r1 = load_quarters(sw_array_at(from, from_stride), 4 * from_stride);
    __m256 r2 = load_quarters(sw_array_at(from, 2 * from_stride), 4 * from_stride);
    __m256 r3 = load_quarters(sw_array_at(from, 3 * from_stride), 4 * from_stride);
    __m256 low01 = _mm256_unpacklo_ps(r0, r1), high01 = _mm256_unpackhi_ps(r0, r1);
    __m256 low23 = _mm256_unpacklo_ps(r2, r3), high23 = _mm256_unpackhi_ps(r2, r3);
    _mm256_storeu_ps(to, _mm256_shuffle_ps(low01, low23, 0x44));
    _mm256_storeu_ps(to + to_stride, _mm256_shuffle_ps(low01, low23, 0xee));
    _mm256_storeu_ps(to + 2 * to_stride, _mm256_shuffle_ps(high01, high23, 0x44));
    _mm256_storeu_ps(to + 3 * to_stride, _mm256_shuffle_ps(high01, high23, 0xee));
}

#endif
