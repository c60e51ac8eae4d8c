/* The fused codelets that operations offer to tasks/program/fuse.c. A fused codelet has the operands of the
 * one that it replaces, and more. It is used on the devices that it has a kernel for. */
#ifndef SW_CODELETS_OPS_FUSIONS_H
#define SW_CODELETS_OPS_FUSIONS_H

#include "codelets/program.h"

/* An element-wise function whose backward pass comes by forward's result on its way. `fused` does what
 * `backward` does and writes that result to the operand SW_REMADE. The inputs must have the result's size. */
typedef struct sw_remaking {
    const sw_codelet *forward, *backward, *fused;
} sw_remaking;

enum { SW_REMADE = 5 };

extern const sw_remaking sw_gelu_remaking, sw_binary_remaking;

/* A codelet whose result, its first operand, can be added to something on its way out. `fused` adds the fp32
 * operand SW_ADDEND. The norm's also rounds the sum to the operand SW_BF16_COPY, where that is given. */
typedef struct sw_adding {
    const sw_codelet *plain, *fused;
} sw_adding;

enum { SW_ADDEND = 5, SW_BF16_COPY = 6 };

extern const sw_adding sw_linear_adding, sw_linear_gradient_adding, sw_norm_gradient_adding,
    sw_dropout_adding;

/* A linear layer's products take their left operand from SW_PACKED_LEFT instead, where that is given. These
 * codelets make it, with the product's own rows, slab and part. Their operands are the packed copy and the
 * product's operand 1. The second is for the weight's gradient, whose left operand is transposed. */
enum { SW_PACKED_LEFT = 4 };

extern const sw_codelet sw_pack_rows_codelet, sw_pack_columns_codelet;

/* A cross-entropy of one slab is so many ops, from its fold to its gradient. If `ops` are those, this puts
 * fewer in their place, of which one finds both the terms and the gradient. It returns how many, or else 0.
 */
enum { SW_CROSS_ENTROPY_OPS = 5 };
size_t sw_fuse_cross_entropy(const sw_program *program, sw_program_op *ops);

#endif
