/* Our own matrix products. They are faster than oneDNN's on a training step's shapes, where each weight comes
 * from memory and is used for a few hundred rows, and they convert between types as they pack.
 *
 * `memory` is SW_PACKING_FLOATS, aligned to 64. a, b and the bias may be of either type. */
#ifndef SW_CODELETS_CPU_VECTOR_PRODUCT_H
#define SW_CODELETS_CPU_VECTOR_PRODUCT_H

#include "codelets/cpu/matmul.h"

enum { SW_PACKING_FLOATS = 1024 * 1024 };

/* What the sums over the run that starts at `k` are added to, if anything. It is laid out as c. */
static inline sw_array sw_addend_at(const sw_product *p, int64_t i, int64_t j, int64_t k)
{
    return sw_array_at(k == 0 && p->onto ? (sw_array){(void *)p->onto, SW_F32} : p->c.array,
                       i * p->c.stride + j);
}

/* c is fp32, and a single row has no `onto`. It touches the first half of the memory at most. */
void sw_multiply_avx2(const sw_product *product, float *memory);

/* c is fp32. If `paired`, which takes a processor with bf16, a and b are rounded to bf16, and c may be bf16
 * too while k is SW_STAGING_DEEPEST_BF16_SUM at most. */
void sw_multiply_avx512(const sw_product *product, float *memory, bool paired);

/* Does the work of sw_pack_left(). */
void sw_pack_left_avx512(sw_matrix to, sw_matrix a, int64_t m, int64_t k);

/* As a paired product, on a processor with AMX that the kernel lets this process use. */
void sw_multiply_amx(const sw_product *product, float *memory);

#endif
