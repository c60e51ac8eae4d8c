/* Matrix products by cuBLASLt. It sees our row-major matrices as their column-major transposes, so it is
 * asked for C' = B' A'. Sums are fp32 throughout, without TF32. */
#include "codelets/accelerator/cuda/cuda.h"

#include <cublasLt.h>

#define FUNCTIONS(X)                                                                                         \
    X(cublasLtCreate)                                                                                        \
    X(cublasLtDestroy)                                                                                       \
    X(cublasLtGetStatusString)                                                                               \
    X(cublasLtMatmul)                                                                                        \
    X(cublasLtMatmulAlgoGetHeuristic)                                                                        \
    X(cublasLtMatmulDescCreate)                                                                              \
    X(cublasLtMatmulDescDestroy)                                                                             \
    X(cublasLtMatmulDescSetAttribute)                                                                        \
    X(cublasLtMatmulPreferenceCreate)                                                                        \
    X(cublasLtMatmulPreferenceDestroy)                                                                       \
    X(cublasLtMatmulPreferenceSetAttribute)                                                                  \
    X(cublasLtMatrixLayoutCreate)                                                                            \
    X(cublasLtMatrixLayoutDestroy)
SW_LIBRARY(sw_cublas_library, "libcublasLt.so." SW_TEXT_OF(CUBLAS_VER_MAJOR), lt, FUNCTIONS);

static cublasLtHandle_t handle;

static sw_status check(cublasStatus_t code, const char *call)
{
    return code == CUBLAS_STATUS_SUCCESS
               ? SW_OK
               : sw_fail(code == CUBLAS_STATUS_ALLOC_FAILED ? SW_ERR_MEMORY : SW_ERR_RUNTIME, "%s failed: %s",
                         call, lt.cublasLtGetStatusString(code));
}

#define CALL(function, ...) check(lt.function(__VA_ARGS__), #function)

sw_status sw_cublas_open(void)
{
    SW_TRY(sw_library_load(&sw_cublas_library));
    return CALL(cublasLtCreate, &handle);
}

void sw_cublas_close(void)
{
    if (handle)
        lt.cublasLtDestroy(handle);
    handle = NULL;
}

/* Up to the 256 bytes that the heuristics would otherwise assume. */
static uint32_t alignment_of(uintptr_t address)
{
    uint32_t low = (uint32_t)address | 256U;
    return low & -low;
}

bool sw_cublas_takes_bias(const sw_product *p)
{
    return p->bias.dtype == p->c.array.dtype && alignment_of((uintptr_t)p->bias.data) >= 16 && p->m > 1 &&
           p->n > 1;
}

/* ---- Describing a product ---- */

typedef struct description {
    cublasLtMatmulDesc_t operation;
    cublasLtMatrixLayout_t first, second, result;
    cublasLtMatmulPreference_t preference;
} description;

static sw_status lay_out(cublasLtMatrixLayout_t *layout, sw_matrix matrix, int64_t rows, int64_t columns)
{
    int64_t along = matrix.transposed ? rows : columns, across = matrix.transposed ? columns : rows;
    return CALL(cublasLtMatrixLayoutCreate, layout, matrix.array.dtype == SW_BF16 ? CUDA_R_16BF : CUDA_R_32F,
                (uint64_t)along, (uint64_t)across, across > 1 ? matrix.stride : sw_max(matrix.stride, along));
}

#define SET(d, attribute, type, value)                                                                       \
    CALL(cublasLtMatmulDescSetAttribute, (d)->operation, attribute, &(type){value}, sizeof(type))
#define PREFER(d, attribute, type, value)                                                                    \
    CALL(cublasLtMatmulPreferenceSetAttribute, (d)->preference, attribute, &(type){value}, sizeof(type))

static sw_status describe_operation(description *d, const sw_product *p)
{
    SW_TRY(CALL(cublasLtMatmulDescCreate, &d->operation, CUBLAS_COMPUTE_32F, CUDA_R_32F));
    SW_TRY(SET(d, CUBLASLT_MATMUL_DESC_TRANSA, int32_t, p->b.transposed ? CUBLAS_OP_T : CUBLAS_OP_N));
    SW_TRY(SET(d, CUBLASLT_MATMUL_DESC_TRANSB, int32_t, p->a.transposed ? CUBLAS_OP_T : CUBLAS_OP_N));
    if (p->bias.data) {
        SW_TRY(SET(d, CUBLASLT_MATMUL_DESC_EPILOGUE, uint32_t, CUBLASLT_EPILOGUE_BIAS));
        SW_TRY(SET(d, CUBLASLT_MATMUL_DESC_BIAS_POINTER, const void *, p->bias.data));
    }
    SW_TRY(lay_out(&d->first, p->b, p->k, p->n));
    SW_TRY(lay_out(&d->second, p->a, p->m, p->k));
    return lay_out(&d->result, p->c, p->m, p->n);
}

static uint32_t row_alignment(sw_matrix matrix)
{
    return alignment_of((uintptr_t)matrix.array.data |
                        (uintptr_t)(matrix.stride * sw_dtype_bytes(matrix.array.dtype)));
}

/* A long sum may be split only if its parts meet in fp32, and in a fixed order. */
static sw_status describe_preference(description *d, const sw_product *p)
{
    uint32_t of_result = (uint32_t)sw_min(row_alignment(p->c), alignment_of((uintptr_t)p->bias.data));
    SW_TRY(CALL(cublasLtMatmulPreferenceCreate, &d->preference));
    SW_TRY(PREFER(d, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t, SW_CUBLAS_BYTES));
    SW_TRY(PREFER(d, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, uint32_t,
                  CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE));
    SW_TRY(PREFER(d, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, uint32_t, row_alignment(p->b)));
    SW_TRY(PREFER(d, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, uint32_t, row_alignment(p->a)));
    SW_TRY(PREFER(d, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, uint32_t, of_result));
    return PREFER(d, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, uint32_t, of_result);
}

static void forget(const description *d)
{
    if (d->operation)
        lt.cublasLtMatmulDescDestroy(d->operation);
    if (d->preference)
        lt.cublasLtMatmulPreferenceDestroy(d->preference);
    const cublasLtMatrixLayout_t layouts[] = {d->first, d->second, d->result};
    for (size_t i = 0; i < 3; i++)
        if (layouts[i])
            lt.cublasLtMatrixLayoutDestroy(layouts[i]);
}

/* ---- Running it. The library caches what its heuristics find. ---- */

static sw_status run(description *d, const sw_stream *stream, const sw_product *p)
{
    cublasLtMatmulHeuristicResult_t best;
    int n_found = 0;
    SW_TRY(describe_operation(d, p));
    SW_TRY(describe_preference(d, p));
    SW_TRY(CALL(cublasLtMatmulAlgoGetHeuristic, handle, d->operation, d->first, d->second, d->result,
                d->result, d->preference, 1, &best, &n_found));
    if (n_found == 0)
        return sw_fail(SW_ERR_UNSUPPORTED, "cuBLASLt has no algorithm");
    SW_TRY(check(best.state, "cuBLASLt's choice of an algorithm"));
    const float one = 1, kept = p->accumulate ? 1 : 0;
    return CALL(cublasLtMatmul, handle, d->operation, &one, p->b.array.data, d->first, p->a.array.data,
                d->second, &kept, p->c.array.data, d->result, p->c.array.data, d->result, &best.algo,
                stream->workspace + SW_CUDA_STAGING_BYTES, SW_CUBLAS_BYTES, stream->driver->queue());
}

sw_status sw_cublas_multiply(sw_stream *stream, const sw_product *p)
{
    description d = {0};
    SW_TRY(sw_cuda_enter());
    sw_status status = run(&d, stream, p);
    forget(&d);
    return status == SW_OK ? SW_OK
                           : sw_fail(status, "a product of %lld x %lld x %lld: %s", (long long)p->m,
                                     (long long)p->n, (long long)p->k, sw_last_error());
}
