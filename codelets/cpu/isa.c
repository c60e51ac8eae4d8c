#include "codelets/cpu/isa.h"

const sw_cpu_kernels *sw_cpu_kernels_up_to(sw_isa limit)
{
#ifdef __x86_64__
    bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    bool avx512 = avx2 && __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
                  __builtin_cpu_supports("avx512vl");
    if (limit >= SW_ISA_AVX512 && avx512)
        return &sw_kernels_avx512;
    if (limit >= SW_ISA_AVX2 && avx2)
        return &sw_kernels_avx2;
#endif
    (void)limit;
    return &sw_kernels_plain;
}

/* The vector kernels' backward pass needs the most: one head's keys, values and their gradients, six forms of
 * a block of queries, and two blocks of scores. */
int64_t sw_attention_scratch_bytes(int64_t n_queries, int64_t n_keys, int64_t head_dim)
{
    (void)n_queries;
    int64_t rows = 4 * n_keys + INT64_C(6) * SW_QUERY_BLOCK;
    int64_t floats =
        rows * sw_round_up(head_dim, SW_QUERY_BLOCK) + INT64_C(2) * SW_KEY_BLOCK * SW_QUERY_BLOCK;
    return floats * (int64_t)sizeof(float);
}
