/* A graph of operations for cuDNN to fuse into a kernel, in the terms of its back-end interface. It remembers
 * its first failure, after which nothing happens, so it reads as plain calls with one check at the end. */
#ifndef SW_CODELETS_ACCELERATOR_CUDA_FUSION_H
#define SW_CODELETS_ACCELERATOR_CUDA_FUSION_H

#include "codelets/accelerator/cuda/cuda.h"

#include <cudnn.h>

enum { SW_FUSION_AXES = 4, SW_MOST_FUSED_OPERANDS = 16 };

typedef struct sw_fused_tensor {
    cudnnDataType_t type;
    int64_t sizes[SW_FUSION_AXES], strides[SW_FUSION_AXES];
    cudnnBackendDescriptor_t descriptor;
} sw_fused_tensor;

typedef struct sw_fusion {
    cudnnBackendDescriptor_t descriptors[192]; /* all that it has made */
    cudnnBackendDescriptor_t operations[48];
    size_t n_descriptors, n_operations;
    int64_t operands[SW_MOST_FUSED_OPERANDS]; /* their numbers */
    size_t n_operands;
    cudnnBackendDescriptor_t plan;
    cudnnStatus_t failure;
} sw_fusion;

/* False where cuDNN cannot be loaded or started. */
bool sw_fusions_open(void);
void sw_fusions_close(void);

/* ---- Tensors. Each gets its descriptor from one of these. ---- */

/* In the device's memory, aligned to 16; or one float in the host's. `number` is its place among the
 * addresses that the fusion is run with. */
sw_fused_tensor sw_fuse_operand(sw_fusion *f, int number, sw_fused_tensor like);
sw_fused_tensor sw_fuse_constant(sw_fusion *f, int number);

/* One that exists only inside the kernel. */
sw_fused_tensor sw_fuse_inner(sw_fusion *f, sw_fused_tensor like);

/* ---- Operations. Each returns `y`, its result. ---- */

sw_fused_tensor sw_fuse_product(sw_fusion *f, sw_fused_tensor y, sw_fused_tensor a, sw_fused_tensor b);

/* Of as many inputs as the mode takes. */
sw_fused_tensor sw_fuse_pointwise(sw_fusion *f, sw_fused_tensor y, cudnnPointwiseMode_t mode,
                                  const sw_fused_tensor *inputs, size_t n_inputs);
sw_fused_tensor sw_fuse_index(sw_fusion *f, sw_fused_tensor y, sw_fused_tensor x, int64_t axis);

/* Along the axes on which `y` has size 1. */
sw_fused_tensor sw_fuse_reduction(sw_fusion *f, sw_fused_tensor y, cudnnReduceTensorOp_t how,
                                  sw_fused_tensor x);

/* The same memory, by the sizes and strides of `y`. */
sw_fused_tensor sw_fuse_view(sw_fusion *f, sw_fused_tensor y, sw_fused_tensor x);

/* ---- Running ---- */

/* Sets `plan` to cuDNN's best kernel that always gives the same bits and needs no more than SW_CUDNN_BYTES.
 * Returns whether there is such a one; if not, `too_large` says whether a smaller problem might have one. */
bool sw_fusion_compile(sw_fusion *f, bool *too_large);

sw_status sw_fusion_run(const sw_fusion *f, const sw_stream *stream, void *const *addresses);
void sw_fusion_clear(sw_fusion *f);

#endif
