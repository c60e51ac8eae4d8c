/* AVX-512's view of a product's factors. A word is 32 bits along the summed axis: one fp32 or, in a paired
 * product, two bf16. One instruction multiplies words and adds them to an fp32 sum either way, so packing and
 * tiles are the same for both. Functions take `paired` and types as constants. */
#ifndef SW_CODELETS_CPU_VECTOR_WORDS_H
#define SW_CODELETS_CPU_VECTOR_WORDS_H

#ifndef SW_LANES_HEADER
#define SW_LANES_HEADER "codelets/cpu/vector/lanes_avx512.h"
#endif
#include "codelets/cpu/vector/vector.h"

/* The bf16 instructions are spelt out, so that no file is compiled for them and none can stray into code that
 * runs without them. */
INLINE vec add_products(vec sum, vec a, vec b, bool paired)
{
    if (!paired)
        return vec_fma(a, b, sum);
    __asm__("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
}

/* Only for processors with bf16. Subnormals become zeros. */
INLINE __m256i round_to_halves(vec x)
{
    __m256i halves;
    __asm__("vcvtneps2bf16 %1, %0" : "=v"(halves) : "v"(x));
    return halves;
}

/* The words of two vectors' elements, one vector after the other; and of their pairs, lane by lane. */
INLINE vec round_along(vec first, vec second)
{
    vec words;
    __asm__("vcvtne2ps2bf16 %1, %2, %0" : "=v"(words) : "v"(first), "v"(second));
    return words;
}

INLINE vec zip_halves(__m512i halves)
{
    return (vec)_mm512_permutexvar_epi16((__m512i)(vec_index() * 0x10001 + (LANES << 16)), halves);
}

INLINE vec round_across(vec first, vec second)
{
    return zip_halves((__m512i)round_along(first, second));
}

INLINE __mmask16 first_lanes(int64_t count)
{
    return (__mmask16)(count >= LANES ? 0xffff : (1U << sw_max(count, 0)) - 1);
}

/* These two read `count` elements at most, and fill up with zeros. */
INLINE vec load_floats(sw_array from, int64_t count)
{
    if (from.dtype != SW_BF16)
        return _mm512_maskz_loadu_ps(first_lanes(count), from.data);
    return (vec)((uvec)_mm512_cvtepu16_epi32(_mm256_maskz_loadu_epi16(first_lanes(count), from.data)) << 16);
}

INLINE __m256i load_halves(sw_array from, int64_t count)
{
    return from.dtype == SW_BF16 ? _mm256_maskz_loadu_epi16(first_lanes(count), from.data)
                                 : round_to_halves(load_floats(from, count));
}

/* Consecutive words of one line, which has `count` elements left. */
INLINE vec words_along(sw_array line, int64_t count, bool paired)
{
    if (!paired)
        return load_floats(line, count);
    if (line.dtype == SW_BF16 && count >= 2 * LANES)
        return vec_read(line.data);
    return (vec)_mm512_inserti64x4(_mm512_castsi256_si512(load_halves(line, count)),
                                   load_halves(sw_array_at(line, LANES), count - LANES), 1);
}

INLINE vec interleave(__m256i first, __m256i second)
{
    return zip_halves(_mm512_inserti64x4(_mm512_castsi256_si512(first), second, 1));
}

/* One word of each of `count` neighbouring lines. They have `depth` elements left, `stride` apart. */
INLINE vec words_across(sw_array lines, int64_t stride, int64_t count, int64_t depth, bool paired)
{
    if (!paired)
        return load_floats(lines, depth > 0 ? count : 0);
    return interleave(load_halves(lines, depth > 0 ? count : 0),
                      load_halves(sw_array_at(lines, stride), depth > 1 ? count : 0));
}

/* Four rounds, of which the first two stay within 128 bits. */
INLINE void transpose_words(vec x[LANES])
{
    vec y[LANES];
#pragma GCC unroll 8
    for (int i = 0; i < LANES; i += 2) {
        y[i] = _mm512_unpacklo_ps(x[i], x[i + 1]);
        y[i + 1] = _mm512_unpackhi_ps(x[i], x[i + 1]);
    }
#pragma GCC unroll 4
    for (int i = 0; i < LANES; i += 4) {
        x[i] = _mm512_shuffle_ps(y[i], y[i + 2], 0x44);
        x[i + 1] = _mm512_shuffle_ps(y[i], y[i + 2], 0xee);
        x[i + 2] = _mm512_shuffle_ps(y[i + 1], y[i + 3], 0x44);
        x[i + 3] = _mm512_shuffle_ps(y[i + 1], y[i + 3], 0xee);
    }
#pragma GCC unroll 8
    for (int j = 0; j < LANES / 2; j++) {
        int i = j + j / 4 * 4;
        y[i] = _mm512_shuffle_f32x4(x[i], x[i + 4], 0x88);
        y[i + 4] = _mm512_shuffle_f32x4(x[i], x[i + 4], 0xdd);
    }
#pragma GCC unroll 8
    for (int i = 0; i < LANES / 2; i++) {
        x[i] = _mm512_shuffle_f32x4(y[i], y[i + 8], 0x88);
        x[i + 8] = _mm512_shuffle_f32x4(y[i], y[i + 8], 0xdd);
    }
}

#endif
