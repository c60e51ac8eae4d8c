/* Element-wise functions whose backward pass comes by forward's result on its way. */
#ifndef SW_CODELETS_OPS_REMAKING_H
#define SW_CODELETS_OPS_REMAKING_H

#include "codelets/codelet.h"

/* `fused` does what `backward` does and writes that result to the operand SW_REMADE. The inputs must have the
 * result's size. */
typedef struct sw_remaking {
    const sw_codelet *forward, *backward, *fused;
} sw_remaking;

enum { SW_REMADE = 5 };

extern const sw_remaking sw_gelu_remaking, sw_binary_remaking;

#endif
