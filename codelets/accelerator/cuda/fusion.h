/* A graph of operations for cuDNN to fuse into a kernel, in the terms of its back-end interface. It remembers
 * its first failure, after which nothing happens, so it reads as plain calls with one check at the end. */
#ifndef SW_CODELETS_ACCELERATOR_CUDA_FUSION_H
#define SW_CODELETS_ACCELERATOR_CUDA_FUSION_H

#include "codelets/accelerator/cuda/cuda.h"

#include <cudnn.h>

enum { SW_FUSION_AXES = 4, SW_MOST_FUSED_OPERANDS = 32 };

typedef struct sw_fused_tensor {
    cudnnDataType_t type;
    int64_t sizes[SW_FUSION_AXES], strides[SW_FUSION_AXES];
    cudnnBackendDescriptor_t
        starts; /* of a ragged tensor: another, with the element at which each sample starts */
    cudnnBackendDescriptor_t descriptor;
} sw_fused_tensor;

typedef struct sw_fusion {
    cudnnBackendDescriptor_t descriptors[256]; /* all that it has made */
    cudnnBackendDescriptor_t operations[64];
    size_t n_descriptors, n_operations;
    int64_t operands[SW_MOST_FUSED_OPERANDS]; /* their numbers */
    size_t n_operands;
    cudnnBackendDescriptor_t plan;
    int64_t engine, workspace_bytes; /* of the plan */
    cudnnStatus_t failure;
} sw_fusion;

/* Loads and starts cuDNN, once, and gives its version as CUDNN_VERSION would. Fusions are then compiled for
 * the open device or, if `described` is not NULL, for the device that has those properties in cuDNN's JSON.
 * Such fusions cannot be run. */
sw_status sw_fusions_open(const char *described, int64_t *version);
void sw_fusions_close(void);

/* ---- Tensors. Each gets its descriptor from one of these. ---- */

/* In the device's memory, aligned to 16 unless it is of floats; or one number in the host's. `number` is its
 * place among the addresses that the fusion is run with. */
sw_fused_tensor sw_fuse_operand(sw_fusion *f, int number, sw_fused_tensor like);
sw_fused_tensor sw_fuse_constant(sw_fusion *f, int number, cudnnDataType_t type);

/* One that exists only inside the kernel. */
sw_fused_tensor sw_fuse_inner(sw_fusion *f, sw_fused_tensor like);

/* ---- Operations. Each returns `y`, its result. ---- */

/* Tensors with one integer for each sample, which cut a product's sides short. Any may be NULL. */
typedef struct sw_fused_sides {
    cudnnBackendDescriptor_t m, n, k;
} sw_fused_sides;

sw_fused_tensor sw_fuse_product(sw_fusion *f, sw_fused_tensor y, sw_fused_tensor a, sw_fused_tensor b,
                                sw_fused_sides sides);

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

/* Sets `plan` to cuDNN's best kernel that always gives the same bits and needs no more than `most_bytes` of
 * workspace. If there is none, it fails with SW_ERR_UNSUPPORTED and says why. */
sw_status sw_fusion_compile(sw_fusion *f, int64_t most_bytes);

sw_status sw_fusion_run(const sw_fusion *f, void *queue, void *const *addresses, void *workspace);
void sw_fusion_clear(sw_fusion *f);

#endif
