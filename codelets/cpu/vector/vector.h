/* Vectors of LANES floats. Arithmetic and comparisons are the compiler's own operators; the few operations
 * that have none come from the header that the build names in SW_LANES_HEADER. */
#ifndef SW_CODELETS_CPU_VECTOR_VECTOR_H
#define SW_CODELETS_CPU_VECTOR_VECTOR_H

#include "codelets/cpu/dropout.h"
#include "codelets/cpu/kernels.h"

#ifdef SW_LANES_HEADER
#include SW_LANES_HEADER
#else
#include "codelets/cpu/vector/lanes_avx2.h"
#endif

#define INLINE static inline __attribute__((always_inline))

enum { CACHE_LINE = 64 };

INLINE sw_array floats(const float *data)
{
    return (sw_array){(void *)data, SW_F32};
}

/* ---- Lanes ---- */

INLINE vec vec_read(const void *from)
{
    vec x;
    memcpy(&x, from, sizeof x);
    return x;
}

INLINE void vec_write(void *to, vec x)
{
    memcpy(to, &x, sizeof x);
}

/* 0, 1, 2, ... */
INLINE ivec vec_index(void)
{
    static const int32_t index[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return (ivec)vec_read(index);
}

/* `mask` is the result of a comparison. */
INLINE vec vec_select(ivec mask, vec yes, vec no)
{
    return (vec)((mask & (ivec)yes) | (~mask & (ivec)no));
}

INLINE vec vec_zero_where(ivec mask, vec x)
{
    return (vec)(~mask & (ivec)x);
}

/* The first `count` lanes of x, then `fill`. */
INLINE vec vec_first(vec x, int64_t count, float fill)
{
    return count >= LANES ? x : vec_select(vec_index() < (int32_t)count, x, vec_all(fill));
}

INLINE vec vec_abs(vec x)
{
    return (vec)((ivec)x & INT32_MAX);
}

INLINE float vec_sum(vec x)
{
    float sum = 0;
    for (int i = 0; i < LANES; i++)
        sum += x[i];
    return sum;
}

INLINE float vec_largest(vec x)
{
    float largest = x[0];
    for (int i = 1; i < LANES; i++)
        largest = x[i] > largest ? x[i] : largest;
    return largest;
}

/* ---- Arrays of either type ----
 * An access at element i of an array of n stops at its end, and missing lanes load as zeros. So a kernel is
 * one loop, whose last round does the same arithmetic as the others. */

INLINE vec vec_decode(const void *from, sw_dtype dtype)
{
    return dtype == SW_BF16 ? (vec)(vec_load_halves(from) << 16) : vec_read(from);
}

/* Rounds as sw_float_to_bf16 does. */
INLINE void vec_encode(void *to, sw_dtype dtype, vec x)
{
    if (dtype != SW_BF16) {
        vec_write(to, x);
        return;
    }
    uvec bits = (uvec)x, rounded = bits + 0x7fffU + (bits >> 16 & 1U), quiet = bits | 0x400000U;
    vec_store_halves(to, (uvec)vec_select((ivec)vec_abs(x) > 0x7f800000, (vec)quiet, (vec)rounded) >> 16);
}

__attribute__((noinline, cold, unused)) static vec vec_load_tail(sw_array from, int64_t count)
{
    vec buffer = {0};
    memcpy(&buffer, from.data, (size_t)(count * sw_dtype_bytes(from.dtype)));
    return vec_decode(&buffer, from.dtype);
}

__attribute__((noinline, cold, unused)) static void vec_store_tail(sw_array to, int64_t count, vec x)
{
    uint16_t buffer[2 * LANES];
    vec_encode(buffer, to.dtype, x);
    memcpy(to.data, buffer, (size_t)(count * sw_dtype_bytes(to.dtype)));
}

/* Kernels read on through their arrays. A Xeon's own prefetching keeps too few lines on their way for that.
 */
INLINE void fetch_ahead_of(const void *data)
{
    __builtin_prefetch((const char *)data + 32 * (int64_t)CACHE_LINE);
}

INLINE vec vec_load(sw_array array, int64_t i, int64_t n)
{
    sw_array from = sw_array_at(array, i);
    fetch_ahead_of(from.data);
    return n - i >= LANES ? vec_decode(from.data, from.dtype) : vec_load_tail(from, n - i);
}

INLINE void vec_store(sw_array array, int64_t i, int64_t n, vec x)
{
    sw_array to = sw_array_at(array, i);
    if (n - i >= LANES)
        vec_encode(to.data, to.dtype, x);
    else
        vec_store_tail(to, n - i, x);
}

/* ---- Functions ---- */

/* e^x for x < 88, to about one unit in the last place. Below -64 it is zero: that is nothing beside the 1 in
 * a softmax, and it keeps the products of what remains clear of the subnormals. */
INLINE vec vec_exp(vec x)
{
    /* Adding 1.5 * 2^23 rounds to an integer and leaves it, biased as an exponent, in the low bits. */
    const float shift = 0x1.8p23F + 127;
    vec shifted = vec_fma(x, vec_all(1.44269504F), vec_all(shift)), n = shifted - shift;
    vec r = vec_fma(n, vec_all(1.90465430e-9F), vec_fma(n, vec_all(-0.693147182F), x)); /* x - n ln 2 */
    /* A minimax fit on |r| <= ln 2 / 2, with a relative error of 3e-9. */
    vec p = vec_fma(r, vec_all(0.00138145697F), vec_all(0.008368738F));
    p = vec_fma(r, p, vec_all(0.041668389F));
    p = vec_fma(r, p, vec_all(0.166665211F));
    p = vec_fma(r, p, vec_all(0.49999994F));
    p = vec_fma(r, p, vec_all(1));
    p = vec_fma(r, p, vec_all(1));
    return vec_zero_where(x < -64.0F, p * (vec)((uvec)shifted << 23));
}

/* 1 / (1 + e^-x), which is (1 + tanh(x / 2)) / 2 without the cancellation, and its derivative. */
INLINE vec vec_sigmoid(vec x, vec *slope)
{
    vec e = vec_exp(-vec_abs(x)), upper = 1.0F / (1.0F + e), lower = e * upper;
    *slope = upper * lower;
    return vec_select(x < 0.0F, lower, upper);
}

/* tanh x and its derivative. Near zero, where the sigmoid's form would cancel, it is the Taylor series. */
INLINE vec vec_tanh(vec x, vec *slope)
{
    vec far = vec_fma(vec_sigmoid(x + x, slope), vec_all(2), vec_all(-1)), square = x * x;
    *slope *= 4.0F;
    vec p = vec_fma(square, vec_all(-1382.0F / 155925), vec_all(62.0F / 2835));
    p = vec_fma(square, p, vec_all(-17.0F / 315));
    p = vec_fma(square, p, vec_all(2.0F / 15));
    p = vec_fma(square, p, vec_all(-1.0F / 3));
    return vec_select(square < 0.16F, vec_fma(square * p, x, x), far);
}

/* sin x and cos x for |x| < SW_LARGEST_ANGLE: Taylor series about the nearest multiple of pi / 2. */
INLINE vec vec_sine(vec x, vec *cosine)
{
    vec shifted = vec_fma(x, vec_all(0.636619772F), vec_all(0x1.8p23F)), n = shifted - 0x1.8p23F;
    vec r = vec_fma(n, vec_all(0x1.777a5cp-25F), vec_fma(n, vec_all(-0x1.921fb6p0F), x)), square = r * r;
    vec s = vec_fma(square, vec_all(1.0F / 362880), vec_all(-1.0F / 5040));
    s = vec_fma(square, s, vec_all(1.0F / 120));
    s = vec_fma(square, s, vec_all(-1.0F / 6));
    s = vec_fma(square * s, r, r);
    vec c = vec_fma(square, vec_all(-1.0F / 3628800), vec_all(1.0F / 40320));
    c = vec_fma(square, c, vec_all(-1.0F / 720));
    c = vec_fma(square, c, vec_all(1.0F / 24));
    c = vec_fma(square, c, vec_all(-0.5F));
    c = vec_fma(square, c, vec_all(1));
    ivec odd = ((ivec)shifted & 1) != 0;
    uvec half_turn = (uvec)shifted >> 1 << 31;
    *cosine = (vec)((uvec)vec_select(odd, -s, c) ^ half_turn);
    return (vec)((uvec)vec_select(odd, c, s) ^ half_turn);
}

/* The normal distribution function, (1 + erf(x / sqrt 2)) / 2, and its derivative. */
INLINE vec vec_normal_cdf(vec x, vec *density)
{
    vec bell = vec_exp(-0.5F * x * x), t = 1.0F / vec_fma(vec_abs(x), vec_all(0.25F), vec_all(1));
    /* A minimax fit of the tail's area over the bell's height; the area is off by at most 2e-8. */
    vec p = vec_fma(t, vec_all(-0.0907783061F), vec_all(0.338404387F));
    p = vec_fma(t, p, vec_all(-0.262067616F));
    p = vec_fma(t, p, vec_all(0.277435571F));
    p = vec_fma(t, p, vec_all(0.0261947047F));
    p = vec_fma(t, p, vec_all(0.111992575F));
    p = vec_fma(t, p, vec_all(0.0988186821F));
    vec tail = t * p * bell;
    *density = bell * 0.39894228F;
    return vec_select(x < 0.0F, tail, 1.0F - tail);
}

/* sw_dropout_factor at the positions from `first` on. */
INLINE vec vec_dropout_factor(sw_dropout_rule rule, uint64_t stream, uint32_t first)
{
    uvec bits = (uvec)vec_index() + first;
    SW_DROPOUT_SCRAMBLE(bits, stream);
    return vec_zero_where((ivec)(bits >> 8) < rule.threshold, vec_all(rule.gain));
}

#endif
