/* The table of kernels for each instruction set. The vector ones exist on x86-64 only. */
#ifndef SW_CODELETS_CPU_ISA_H
#define SW_CODELETS_CPU_ISA_H

#include "codelets/cpu/kernels.h"

extern const sw_cpu_kernels sw_kernels_plain, sw_kernels_avx2, sw_kernels_avx512;
extern const sw_attention_kernels sw_attention_in_pairs;

static inline bool sw_is_avx512(const sw_cpu_kernels *kernels)
{
    return strcmp(kernels->isa, "avx512") == 0;
}

/* The vector kernels' attention takes this many queries against this many keys at a time, and pads a head's
 * rows to a multiple of the former. */
enum { SW_QUERY_BLOCK = 32, SW_KEY_BLOCK = 48 };

#endif
