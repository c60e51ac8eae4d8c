/* Matrix products by cuBLASLt. It sees our row-major matrices as their column-major transposes, so it is
 * asked for C' = B' A'. Sums are fp32 throughout, without TF32. */
#include "codelets/accelerator/cuda/cuda.h"

#include <cublasLt.h>
#include <pthread.h>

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

/* ---- Forms ---- */

/* All that descriptors and an algorithm depend on. It has no padding, so its bytes can be compared. */
typedef struct form {
    struct operand {
        int64_t along, across, stride; /* Its elements lie in `across` runs of `along`. */
        int32_t is_bf16, is_transposed;
        int64_t alignment;
    } first, second, result;
    int64_t has_bias;
} form;

/* Up to the 256 bytes that the heuristics would otherwise assume. */
static int64_t alignment_of(uintptr_t address)
{
    uintptr_t low = address | 256U;
    return (int64_t)(low & -low);
}

/* `others` are addresses that must share its alignment. */
static struct operand operand_of(sw_matrix matrix, int64_t rows, int64_t columns, uintptr_t others)
{
    int64_t along = matrix.transposed ? rows : columns, across = matrix.transposed ? columns : rows;
    uintptr_t row_bytes = (uintptr_t)(matrix.stride * sw_dtype_bytes(matrix.array.dtype));
    return (struct operand){along,
                            across,
                            across > 1 ? matrix.stride : sw_max(matrix.stride, along),
                            matrix.array.dtype == SW_BF16,
                            matrix.transposed,
                            alignment_of((uintptr_t)matrix.array.data | row_bytes | others)};
}

static form form_of(const sw_product *p)
{
    return (form){operand_of(p->b, p->k, p->n, 0), operand_of(p->a, p->m, p->k, 0),
                  operand_of(p->c, p->m, p->n, (uintptr_t)p->bias.data | (uintptr_t)p->onto),
                  p->bias.data != NULL};
}

/* ---- Describing a form, and finding its algorithm ---- */

typedef struct description {
    form form;
    cublasLtMatmulDesc_t operation; /* It is NULL in an unused description. */
    cublasLtMatrixLayout_t first, second, result;
    bool has_algorithm;
    cublasLtMatmulAlgo_t algorithm;
    uint64_t last_use;
} description;

static sw_status lay_out(cublasLtMatrixLayout_t *layout, const struct operand *operand)
{
    return CALL(cublasLtMatrixLayoutCreate, layout, operand->is_bf16 ? CUDA_R_16BF : CUDA_R_32F,
                (uint64_t)operand->along, (uint64_t)operand->across, operand->stride);
}

#define SET(d, attribute, type, value)                                                                       \
    CALL(cublasLtMatmulDescSetAttribute, (d)->operation, attribute, &(type){value}, sizeof(type))
#define PREFER(attribute, type, value)                                                                       \
    CALL(cublasLtMatmulPreferenceSetAttribute, preference, attribute, &(type){(type)(value)}, sizeof(type))

static sw_status describe_operation(description *d, const void *bias)
{
    const form *f = &d->form;
    SW_TRY(CALL(cublasLtMatmulDescCreate, &d->operation, CUBLAS_COMPUTE_32F, CUDA_R_32F));
    SW_TRY(SET(d, CUBLASLT_MATMUL_DESC_TRANSA, int32_t, f->first.is_transposed ? CUBLAS_OP_T : CUBLAS_OP_N));
    SW_TRY(SET(d, CUBLASLT_MATMUL_DESC_TRANSB, int32_t, f->second.is_transposed ? CUBLAS_OP_T : CUBLAS_OP_N));
    if (bias) {
        SW_TRY(SET(d, CUBLASLT_MATMUL_DESC_EPILOGUE, uint32_t, CUBLASLT_EPILOGUE_BIAS));
        SW_TRY(SET(d, CUBLASLT_MATMUL_DESC_BIAS_POINTER, const void *, bias));
    }
    SW_TRY(lay_out(&d->first, &f->first));
    SW_TRY(lay_out(&d->second, &f->second));
    return lay_out(&d->result, &f->result);
}

/* The heuristics choose, and no timing does, so that the bits repeat. A long sum may be split only if its
 * parts meet in fp32, and in a fixed order. */
static sw_status find_algorithm(description *d, cublasLtMatmulPreference_t preference)
{
    const form *f = &d->form;
    SW_TRY(PREFER(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t, SW_CUBLAS_BYTES));
    SW_TRY(
        PREFER(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, uint32_t, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE));
    SW_TRY(PREFER(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, uint32_t, f->first.alignment));
    SW_TRY(PREFER(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, uint32_t, f->second.alignment));
    SW_TRY(PREFER(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, uint32_t, f->result.alignment));
    SW_TRY(PREFER(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, uint32_t, f->result.alignment));
    cublasLtMatmulHeuristicResult_t best;
    int n_found = 0;
    cublasStatus_t code = lt.cublasLtMatmulAlgoGetHeuristic(
        handle, d->operation, d->first, d->second, d->result, d->result, preference, 1, &best, &n_found);
    if (code != CUBLAS_STATUS_NOT_SUPPORTED)
        SW_TRY(check(code, "cublasLtMatmulAlgoGetHeuristic"));
    d->has_algorithm = code == CUBLAS_STATUS_SUCCESS && n_found > 0 && best.state == CUBLAS_STATUS_SUCCESS;
    if (d->has_algorithm)
        d->algorithm = best.algo;
    return SW_OK;
}

static void forget(description *d)
{
    if (d->operation)
        lt.cublasLtMatmulDescDestroy(d->operation);
    const cublasLtMatrixLayout_t layouts[] = {d->first, d->second, d->result};
    for (size_t i = 0; i < 3; i++)
        if (layouts[i])
            lt.cublasLtMatrixLayoutDestroy(layouts[i]);
    *d = (description){0};
}

static sw_status describe(description *d, const sw_product *p)
{
    cublasLtMatmulPreference_t preference;
    SW_TRY(describe_operation(d, p->bias.data));
    SW_TRY(CALL(cublasLtMatmulPreferenceCreate, &preference));
    sw_status status = find_algorithm(d, preference);
    lt.cublasLtMatmulPreferenceDestroy(preference);
    return status;
}

/* ---- The cache ----
 * A model has a few dozen forms, and each is described once. With packed samples the rows differ from step to
 * step, so the description that has gone unused for longest makes room. */

static struct {
    pthread_mutex_t mutex; /* The program's thread multiplies too, when it measures the device. */
    description at[256];
    uint64_t n_uses;
} cache = {.mutex = PTHREAD_MUTEX_INITIALIZER};

static sw_status look_up(const sw_product *p, const description **found)
{
    form wanted = form_of(p);
    description *d = cache.at, *oldest = d, *end = cache.at + SW_COUNT(cache.at);
    for (; d < end && memcmp(&d->form, &wanted, sizeof wanted) != 0; d++)
        oldest = d->last_use < oldest->last_use ? d : oldest;
    sw_status status = SW_OK;
    if (d == end) {
        forget(d = oldest);
        d->form = wanted;
        status = describe(d, p);
    }
    d->last_use = ++cache.n_uses;
    if (status != SW_OK)
        forget(d);
    *found = d;
    return status;
}

sw_status sw_cublas_open(void)
{
    SW_TRY(sw_library_load(&sw_cublas_library));
    return CALL(cublasLtCreate, &handle);
}

void sw_cublas_close(void)
{
    for (size_t i = 0; i < SW_COUNT(cache.at); i++)
        forget(&cache.at[i]);
    if (handle)
        lt.cublasLtDestroy(handle);
    handle = NULL;
}

/* ---- Running ---- */

bool sw_cublas_has_epilogue(const sw_product *p)
{
    const description *d;
    pthread_mutex_lock(&cache.mutex);
    bool has_it =
        p->m > 1 && p->n > 1 && sw_cuda_enter() == SW_OK && look_up(p, &d) == SW_OK && d->has_algorithm;
    pthread_mutex_unlock(&cache.mutex);
    return has_it;
}

static sw_status run(const sw_stream *stream, const sw_product *p)
{
    const description *d;
    SW_TRY(sw_cuda_enter());
    SW_TRY(look_up(p, &d));
    if (!d->has_algorithm)
        return sw_fail(SW_ERR_UNSUPPORTED, "cuBLASLt has no algorithm");
    if (p->bias.data)
        SW_TRY(SET(d, CUBLASLT_MATMUL_DESC_BIAS_POINTER, const void *, p->bias.data));
    const float one = 1, kept = p->accumulate ? 1 : 0;
    return CALL(cublasLtMatmul, handle, d->operation, &one, p->b.array.data, d->first, p->a.array.data,
                d->second, &kept, p->onto ? p->onto : p->c.array.data, d->result, p->c.array.data, d->result,
                &d->algorithm, stream->workspace + SW_CUDA_STAGING_BYTES, SW_CUBLAS_BYTES,
                stream->driver->queue());
}

sw_status sw_cublas_multiply(sw_stream *stream, const sw_product *p)
{
    pthread_mutex_lock(&cache.mutex);
    sw_status status = run(stream, p);
    pthread_mutex_unlock(&cache.mutex);
    return status == SW_OK ? SW_OK
                           : sw_fail(status, "a product of %lld x %lld x %lld: %s", (long long)p->m,
                                     (long long)p->n, (long long)p->k, sw_last_error());
}
