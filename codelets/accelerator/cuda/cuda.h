/* What the parts of the CUDA driver share. */
#ifndef SW_CODELETS_ACCELERATOR_CUDA_CUDA_H
#define SW_CODELETS_ACCELERATOR_CUDA_CUDA_H

#include "codelets/accelerator/driver.h"
#include "codelets/accelerator/library.h"

#include <cuda_runtime_api.h>

/* cuBLASLt's part of a workspace follows the staging area. */
enum { SW_CUBLAS_BYTES = SW_CUDA_LIBRARY_BYTES };

sw_status sw_cuda_check(cudaError_t code, const char *call);
#define SW_CUDA(function, ...) sw_cuda_check(function(__VA_ARGS__), #function)

/* Makes the open device this thread's. */
sw_status sw_cuda_enter(void);

/* ---- products.c ---- */

sw_status sw_cublas_open(void);
void sw_cublas_close(void);
bool sw_cublas_has_epilogue(const sw_product *product);
sw_status sw_cublas_multiply(sw_stream *stream, const sw_product *product);

/* ---- attention.c, which needs no opening: without cuDNN it refuses every form ---- */

sw_status sw_cudnn_prepare(const sw_attention_form *form);
sw_status sw_cudnn_attend(sw_stream *stream, const sw_attention_launch *launch);
void sw_cudnn_close(void);

/* ---- nccl.c ---- */

extern const sw_fabric sw_nccl;

extern const sw_library sw_cuda_library, sw_cublas_library, sw_cudnn_library, sw_nccl_library;

#endif
