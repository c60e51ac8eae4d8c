/* The graphs by which cuDNN knows attention. */
#ifndef SW_CODELETS_ACCELERATOR_CUDA_ATTENTION_GRAPHS_H
#define SW_CODELETS_ACCELERATOR_CUDA_ATTENTION_GRAPHS_H

#include "codelets/accelerator/attention_form.h"
#include "codelets/accelerator/cuda/fusion.h"

/* These operands are numbers on the host. They follow those on the device. */
enum {
    SW_AT_SCALE = SW_N_ATTENTION_ARRAYS,
    SW_AT_HIDDEN, /* the score of a key that a query does not see */
    SW_AT_GAIN,   /* of dropout */
    SW_AT_INVERSE_GAIN,
    SW_AT_WINDOW, /* an int32 */
    SW_N_ATTENTION_OPERANDS
};

/* Fails if this version of cuDNN is known to get the form wrong, on devices of this major compute capability.
 */
sw_status sw_cudnn_check_version(const sw_attention_form *form, int64_t version, int capability);

/* Builds the graph and compiles it, within the workspace that plans allow for the form. */
sw_status sw_compile_attention(sw_fusion *fusion, const sw_attention_form *form, int64_t version,
                               int capability);

#endif
