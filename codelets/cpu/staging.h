/* Brings a product of any mix of types to a multiplier that takes fewer, by blocks, in bounded memory. */
#ifndef SW_CODELETS_CPU_STAGING_H
#define SW_CODELETS_CPU_STAGING_H

#include "codelets/cpu/matmul.h"

enum {
    SW_STAGING_EDGE = 1024, /* of the largest block that is converted */
    SW_STAGING_FLOATS = (3 * SW_STAGING_EDGE + 1) * SW_STAGING_EDGE,
    SW_STAGING_DEEPEST_BF16_SUM = 4096,
};

/* The blocks that a multiplier takes. */
typedef enum sw_accepted_types {
    SW_TAKES_F32,     /* all operands fp32 */
    SW_TAKES_EITHER,  /* c fp32 */
    SW_TAKES_SHALLOW, /* c bf16 only while k is SW_STAGING_DEEPEST_BF16_SUM at most */
} sw_accepted_types;

typedef struct sw_product_staging {
    const sw_cpu_kernels *kernels;
    float *memory; /* SW_STAGING_FLOATS */
    sw_accepted_types accepted;
    sw_status (*multiply)(void *context, const sw_product *block);
    void *context;
} sw_product_staging;

/* A product that the multiplier takes goes to it whole. A bf16 c is rounded once, after all of k. */
sw_status sw_multiply_staged(const sw_product_staging *staging, const sw_product *product);

/* The part of a matrix that starts at element (row, col). */
static inline sw_matrix sw_matrix_at(sw_matrix matrix, int64_t row, int64_t col)
{
    int64_t offset = matrix.transposed ? col * matrix.stride + row : row * matrix.stride + col;
    return (sw_matrix){sw_array_at(matrix.array, offset), matrix.stride, matrix.transposed};
}

#endif
