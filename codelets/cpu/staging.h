/* Brings a product of any mix of types to a multiplier that takes fewer, by blocks, in bounded memory. */
#ifndef SW_CODELETS_CPU_STAGING_H
#define SW_CODELETS_CPU_STAGING_H

#include "codelets/cpu/matmul.h"

enum {
    SW_STAGE_EDGE = 1024, /* of the largest block that is converted */
    SW_STAGE_FLOATS = (3 * SW_STAGE_EDGE + 1) * SW_STAGE_EDGE,
    SW_STAGE_DEEPEST_NARROW_SUM = 4096,
};

/* The blocks that a multiplier takes. */
typedef enum sw_intake {
    SW_TAKES_F32,     /* all operands fp32 */
    SW_TAKES_EITHER,  /* c fp32 */
    SW_TAKES_SHALLOW, /* c bf16 only while k is SW_STAGE_DEEPEST_NARROW_SUM at most */
} sw_intake;

typedef struct sw_stage {
    const sw_cpu_kernels *kernels;
    float *memory; /* SW_STAGE_FLOATS */
    sw_intake intake;
    sw_status (*multiply)(void *context, const sw_product *block);
    void *context;
} sw_stage;

/* A product that the multiplier takes goes to it whole. A bf16 c is rounded once, after all of k. */
sw_status sw_multiply_staged(const sw_stage *stage, const sw_product *product);

/* The part of a matrix that starts at element (row, col). */
static inline sw_matrix sw_matrix_at(sw_matrix matrix, int64_t row, int64_t col)
{
    int64_t offset = matrix.transposed ? col * matrix.stride + row : row * matrix.stride + col;
    return (sw_matrix){sw_array_at(matrix.array, offset), matrix.stride, matrix.transposed};
}

#endif
