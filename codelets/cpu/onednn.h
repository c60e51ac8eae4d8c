/* oneDNN's matrix product, for 2.x and 3.x alike, kept to the calling thread. */
#ifndef SW_CODELETS_CPU_ONEDNN_H
#define SW_CODELETS_CPU_ONEDNN_H

#include "codelets/cpu/matmul.h"

/* One thread's primitives, kept by shape, and their scratch memory. */
typedef struct sw_onednn sw_onednn;

sw_status sw_onednn_create(sw_onednn **onednn);
void sw_onednn_destroy(sw_onednn *onednn);

/* Hands the product to one primitive as it stands. a and b have one type; if that is fp32, so have all.
 * SW_ERR_UNSUPPORTED, with c untouched, if they are bf16 and oneDNN has no tuned code for the product.
 * bf16 is for benchmarks alone: with AMX, oneDNN 2.6 dies of an illegal instruction on some odd shapes. */
sw_status sw_onednn_multiply(sw_onednn *onednn, const sw_product *product);

#endif
