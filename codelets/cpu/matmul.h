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

/* A bound on the resident memory that one multiplier comes to, with operands of this type and fp32. */
int64_t sw_multiplier_bytes(const sw_cpu_kernels *kernels, sw_dtype dtype);

#endif
