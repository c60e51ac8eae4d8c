/* What vector.h needs of an instruction set, for AVX-512 (F, BW, DQ and VL). lanes_avx2.h states the
 * contracts. */
#ifndef SW_CODELETS_CPU_VECTOR_LANES_AVX512_H
#define SW_CODELETS_CPU_VECTOR_LANES_AVX512_H

#include <immintrin.h>
#include <stdint.h>

#define VECTOR_KERNELS sw_kernels_avx512
#define VECTOR_ISA "avx512"

enum { LANES = 16 };
typedef float vec __attribute__((vector_size(64)));
typedef int32_t ivec __attribute__((vector_size(64)));
typedef uint32_t uvec __attribute__((vector_size(64)));

static inline vec vec_all(float x)
{
    return _mm512_set1_ps(x);
}

static inline vec vec_fma(vec a, vec b, vec c)
{
    return _mm512_fmadd_ps(a, b, c);
}

static inline vec vec_max(vec a, vec b)
{
    return _mm512_max_ps(a, b);
}

static inline vec vec_sqrt(vec x)
{
    return _mm512_sqrt_ps(x);
}

static inline uvec vec_load_halves(const void *from)
{
    return (uvec)_mm512_cvtepu16_epi32(_mm256_loadu_si256(from));
}

static inline void vec_store_halves(void *to, uvec x)
{
    _mm256_storeu_si256(to, _mm512_cvtepi32_epi16((__m512i)x));
}

#endif
