/* The table of kernels for each instruction set. The vector ones exist on x86-64 only. */
#ifndef SW_CODELETS_CPU_ISA_H
#define SW_CODELETS_CPU_ISA_H

#include "codelets/cpu/kernels.h"

extern const sw_cpu_kernels sw_kernels_plain, sw_kernels_avx2, sw_kernels_avx512;
extern const sw_attention_kernels sw_attention_in_pairs, sw_attention_on_amx;

/* AMX's table is AVX-512's under another name: only products differ, and with them the bits. */
static inline bool sw_is_amx(const sw_cpu_kernels *kernels)
{
    return strcmp(kernels->isa, "amx") == 0;
}

static inline bool sw_is_avx512(const sw_cpu_kernels *kernels)
{
    return strcmp(kernels->isa, "avx512") == 0 || sw_is_amx(kernels);
}

/* The vector kernels' attention takes this many queries against this many keys at a time, and pads a head's
 * rows to a multiple of the former. */
enum { SW_QUERY_BLOCK = 32, SW_KEY_BLOCK = 48 };

/* Room for a head's keys, and for AMX's whole squares to begin at any of them. */
static inline int64_t sw_attention_key_rows(int64_t n_keys)
{
    return sw_round_up(n_keys + 15, 32);
}

#endif
