#include "codelets/cpu/isa.h"

#ifdef __x86_64__
#include <cpuid.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

static sw_cpu_kernels amx_kernels; /* without a name if AMX cannot be used */

/* Linux keeps room for the tile registers only in processes that ask for it. */
static void ask_for_amx(void)
{
    enum { AMX_BF16 = 1 << 22, AMX_TILE = 1 << 24, REQUEST_PERMISSION = 0x1023, TILE_DATA = 18 };
    unsigned eax, ebx, ecx, edx;
    if (__builtin_cpu_supports("avx512bf16") && __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) &&
        edx & AMX_BF16 && edx & AMX_TILE && syscall(SYS_arch_prctl, REQUEST_PERMISSION, TILE_DATA) == 0) {
        amx_kernels = sw_kernels_avx512;
        amx_kernels.isa = "amx";
    }
}

static bool may_use_amx(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, ask_for_amx);
    return amx_kernels.isa != NULL;
}
#endif

const sw_cpu_kernels *sw_cpu_kernels_up_to(sw_isa limit)
{
#ifdef __x86_64__
    bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    bool avx512 = avx2 && __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
                  __builtin_cpu_supports("avx512vl");
    if (limit >= SW_ISA_AMX && avx512 && may_use_amx())
        return &amx_kernels;
    if (limit >= SW_ISA_AVX512 && avx512)
        return &sw_kernels_avx512;
    if (limit >= SW_ISA_AVX2 && avx2)
        return &sw_kernels_avx2;
#endif
    (void)limit;
    return &sw_kernels_plain;
}

bool sw_has_bf16_products(const sw_cpu_kernels *kernels)
{
#ifdef __x86_64__
    if (sw_is_avx512(kernels))
        return __builtin_cpu_supports("avx512bf16");
#endif
    (void)kernels;
    return false;
}

sw_attention_kernels sw_fastest_attention(const sw_cpu_kernels *kernels, const sw_attention_problem *problem)
{
#ifdef __x86_64__
    if (problem->q.dtype == SW_BF16 && problem->k.dtype == SW_BF16 && problem->v.dtype == SW_BF16 &&
        sw_has_bf16_products(kernels))
        return sw_is_amx(kernels) ? sw_attention_on_amx : sw_attention_in_pairs;
#endif
    (void)problem;
    return (sw_attention_kernels){kernels->attention_forward, kernels->attention_backward};
}

/* The vector kernels' backward pass needs the most: one head's keys, values and their gradients, six forms of
 * a block of queries, and three blocks of scores. */
int64_t sw_attention_scratch_bytes(int64_t n_queries, int64_t n_keys, int64_t head_dim)
{
    (void)n_queries;
    int64_t rows = 4 * sw_attention_key_rows(n_keys) + INT64_C(6) * SW_QUERY_BLOCK;
    int64_t floats =
        rows * sw_round_up(head_dim, SW_QUERY_BLOCK) + INT64_C(3) * SW_KEY_BLOCK * SW_QUERY_BLOCK;
    return floats * (int64_t)sizeof(float);
}
