/* oneDNN's matrix product, for 2.x and 3.x alike, kept to the calling thread. */
#ifndef SW_CODELETS_CPU_ONEDNN_H
#define SW_CODELETS_CPU_ONEDNN_H

#include "codelets/cpu/matmul.h"

/* One thread's primitives, kept by shape, and their scratch memory. */
typedef struct sw_onednn sw_onednn;

sw_status sw_onednn_create(sw_onednn **onednn);
void sw_onednn_destroy(sw_onednn *onednn);

/* Hands the product to one primitive as it stands. a and b have one type; if that is fp32, so have all.
 * SW_ERR_UNSUPPORTED, with c untouched, if they are bf16 and oneDNN has no tuned code for the product. */
sw_status sw_onednn_multiply(sw_onednn *onednn, const sw_product *product);

/* Whether oneDNN will use the processor's bf16 dot products, rather than imitate them. */
bool sw_onednn_has_bf16(void);
bool sw_onednn_has_amx(void);

#endif
