/* Matrix products, on the calling thread alone. */
#ifndef SW_CODELETS_CPU_MATMUL_H
#define SW_CODELETS_CPU_MATMUL_H

#include "base/error.h"
#include "codelets/cpu/kernels.h"

/* Element (i, j) is at i * stride + j, or at j * stride + i if it is transposed. */
typedef struct sw_matrix {
    sw_array array;
    int64_t stride;
    bool transposed;
} sw_matrix;

/* c [m, n] = a [m, k] b [k, n], plus bias [n] on every row, plus c if `accumulate`. Sums are fp32, and each
 * operand is fp32 or bf16. If a or b is bf16, the product may round the other to bf16 as well. Subnormals may
 * count as zeros. */
typedef struct sw_product {
    int64_t m, n, k; /* any may be zero */
    sw_matrix a, b;
    sw_matrix c;   /* never transposed */
    sw_array bias; /* data may be NULL */
    bool accumulate;
    /* NULL, or what `accumulate` adds in place of c. It is laid out as c, and both are fp32. */
    const float *onto;
} sw_product;

/* One thread's primitives and working memory. */
typedef struct sw_multiplier sw_multiplier;

/* The same product on multipliers made with the same kernels gives the same bits, whatever ran before it. */
sw_status sw_multiplier_create(const sw_cpu_kernels *kernels, sw_multiplier **multiplier);
void sw_multiplier_destroy(sw_multiplier *multiplier);
sw_status sw_multiplier_run(sw_multiplier *multiplier, const sw_product *product);

/* Products in bf16 read their left operand where it lies only if it is bf16 and not transposed, and otherwise
 * each packs it for itself. This copies a [m, k] into that form, so that many can share it. `to` must be
 * aligned to 64, and have room for m and k rounded up to multiples of SW_PACKED_EDGE. */
enum { SW_PACKED_EDGE = 32 };
void sw_pack_left(const sw_cpu_kernels *kernels, sw_matrix to, sw_matrix a, int64_t m, int64_t k);

/* A bound on the resident memory that one multiplier comes to, with operands of this type and fp32. */
int64_t sw_multiplier_bytes(const sw_cpu_kernels *kernels, sw_dtype dtype);

#endif
