/* cuBLASLt: D = alpha op(A) op(B) + beta C + bias, in column-major order. */
#include "tests/devices/stand_in/stand_in.h"

#include <stdlib.h>

#pragma GCC visibility push(default)
#include <cublasLt.h>
#pragma GCC visibility pop

typedef struct layout {
    bool bf16;
    int64_t rows, columns, leading;
} layout;

typedef struct operation {
    int32_t turns[2];
    uint32_t epilogue;
    const void *bias;
} operation;

/* An algorithm is the preference that it was found for. */
typedef struct wishes {
    uint64_t workspace_bytes;
    uint32_t reductions, alignments[4];
} wishes;

static cublasStatus_t take(void *field, size_t field_bytes, const void *value, size_t bytes)
{
    RULE(bytes == field_bytes);
    memcpy(field, value, bytes);
    return CUBLAS_STATUS_SUCCESS;
}

#define TAKE(field) take(&(field), sizeof(field), buf, sizeInBytes)

static cublasStatus_t drop(void *object)
{
    drop_object(object);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtCreate(cublasLtHandle_t *lightHandle)
{
    *lightHandle = new_object(1);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t lightHandle)
{
    return drop(lightHandle);
}

const char *cublasLtGetStatusString(cublasStatus_t status)
{
    (void)status;
    return "the stand-in's fault";
}

/* ---- Descriptions ---- */

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t *matLayout, cudaDataType type, uint64_t rows,
                                          uint64_t cols, int64_t ld)
{
    RULE((type == CUDA_R_16BF || type == CUDA_R_32F) && rows > 0 && cols > 0 && ld >= (int64_t)rows);
    layout *made = new_object(sizeof *made);
    *made = (layout){type == CUDA_R_16BF, (int64_t)rows, (int64_t)cols, ld};
    *matLayout = (void *)made;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t matLayout)
{
    return drop(matLayout);
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t *matmulDesc, cublasComputeType_t computeType,
                                        cudaDataType_t scaleType)
{
    RULE(computeType == CUBLAS_COMPUTE_32F && scaleType == CUDA_R_32F);
    *matmulDesc = new_object(sizeof(operation));
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t matmulDesc,
                                              cublasLtMatmulDescAttributes_t attr, const void *buf,
                                              size_t sizeInBytes)
{
    operation *o = (void *)matmulDesc;
    if (attr == CUBLASLT_MATMUL_DESC_TRANSA || attr == CUBLASLT_MATMUL_DESC_TRANSB)
        return TAKE(o->turns[attr == CUBLASLT_MATMUL_DESC_TRANSB]);
    RULE(attr == CUBLASLT_MATMUL_DESC_EPILOGUE || attr == CUBLASLT_MATMUL_DESC_BIAS_POINTER);
    return attr == CUBLASLT_MATMUL_DESC_EPILOGUE ? TAKE(o->epilogue) : TAKE(o->bias);
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t matmulDesc)
{
    return drop(matmulDesc);
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t *pref)
{
    wishes *made = new_object(sizeof *made);
    *made = (wishes){0, CUBLASLT_REDUCTION_SCHEME_MASK, {256, 256, 256, 256}};
    *pref = (void *)made;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t pref,
                                                    cublasLtMatmulPreferenceAttributes_t attr,
                                                    const void *buf, size_t sizeInBytes)
{
    wishes *p = (void *)pref;
    if (attr == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES)
        return TAKE(p->workspace_bytes);
    if (attr == CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK)
        return TAKE(p->reductions);
    RULE(attr >= CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES &&
         attr <= CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES);
    return TAKE(p->alignments[attr - CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES]);
}

cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t pref)
{
    return drop(pref);
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t lightHandle,
                                              cublasLtMatmulDesc_t operationDesc,
                                              cublasLtMatrixLayout_t Adesc, cublasLtMatrixLayout_t Bdesc,
                                              cublasLtMatrixLayout_t Cdesc, cublasLtMatrixLayout_t Ddesc,
                                              cublasLtMatmulPreference_t preference, int requestedAlgoCount,
                                              cublasLtMatmulHeuristicResult_t heuristicResultsArray[],
                                              int *returnAlgoCount)
{
    const layout *a = (void *)Adesc, *b = (void *)Bdesc, *c = (void *)Cdesc;
    RULE(lightHandle && operationDesc && Cdesc == Ddesc && requestedAlgoCount > 0);
    note("cublasLtMatmulAlgoGetHeuristic");
    RULE(a->bf16 == b->bf16 && (a->bf16 || !c->bf16));
    memcpy(&heuristicResultsArray->algo, preference, sizeof(wishes));
    heuristicResultsArray->state =
        !((const operation *)operationDesc)->epilogue && is_faulty("unfit algorithm")
            ? CUBLAS_STATUS_NOT_SUPPORTED
            : CUBLAS_STATUS_SUCCESS;
    *returnAlgoCount = !(((const operation *)operationDesc)->epilogue && getenv("STAND_IN_NO_EPILOGUES"));
    return CUBLAS_STATUS_SUCCESS;
}

/* ---- Products ---- */

typedef struct product {
    layout a, b, d;
    operation how;
    const void *at_a, *at_b, *at_c;
    void *at_d;
    float alpha, beta;
} product;

static float element(const layout *l, const void *data, int32_t turn, int64_t row, int64_t column)
{
    return load_element(data, l->bf16,
                        turn == CUBLAS_OP_T ? column + row * l->leading : row + column * l->leading);
}

static void run_product(void *argument)
{
    const product *p = argument;
    int64_t depth = p->how.turns[0] == CUBLAS_OP_T ? p->a.rows : p->a.columns;
    for (int64_t j = 0; j < p->d.columns; j++)
        for (int64_t i = 0; i < p->d.rows; i++) {
            float sum = 0;
            for (int64_t k = 0; k < depth; k++)
                sum += element(&p->a, p->at_a, p->how.turns[0], i, k) *
                       element(&p->b, p->at_b, p->how.turns[1], k, j);
            sum = p->alpha * sum + (p->beta != 0 ? p->beta * element(&p->d, p->at_c, CUBLAS_OP_N, i, j) : 0);
            sum += p->how.bias ? load_element(p->how.bias, p->d.bf16, i) : 0;
            store_element(p->at_d, p->d.bf16, i + j * p->d.leading, sum);
        }
}

static void *matrix_at(const void *address, const layout *l, uint32_t alignment)
{
    RULE((uintptr_t)address % alignment == 0);
    return on_host(address, (size_t)((l->columns - 1) * l->leading + l->rows) * (l->bf16 ? 2 : 4));
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t lightHandle, cublasLtMatmulDesc_t computeDesc,
                              const void *alpha, const void *A, cublasLtMatrixLayout_t Adesc, const void *B,
                              cublasLtMatrixLayout_t Bdesc, const void *beta, const void *C,
                              cublasLtMatrixLayout_t Cdesc, void *D, cublasLtMatrixLayout_t Ddesc,
                              const cublasLtMatmulAlgo_t *algo, void *workspace, size_t workspaceSizeInBytes,
                              cudaStream_t stream)
{
    wishes promised;
    memcpy(&promised, algo, sizeof promised);
    product p = {*(layout *)Adesc,
                 *(layout *)Bdesc,
                 *(layout *)Ddesc,
                 *(operation *)computeDesc,
                 .alpha = *(const float *)alpha,
                 .beta = *(const float *)beta};
    bool turns_a = p.how.turns[0] == CUBLAS_OP_T, turns_b = p.how.turns[1] == CUBLAS_OP_T;
    RULE(lightHandle && Cdesc == Ddesc && promised.reductions == CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
    RULE((turns_a ? p.a.columns : p.a.rows) == p.d.rows && (turns_b ? p.b.rows : p.b.columns) == p.d.columns);
    RULE((turns_a ? p.a.rows : p.a.columns) == (turns_b ? p.b.columns : p.b.rows));
    RULE((p.how.epilogue == CUBLASLT_EPILOGUE_BIAS) == (p.how.bias != NULL));
    RULE((uintptr_t)workspace % 256 == 0 && workspaceSizeInBytes >= promised.workspace_bytes);
    on_host(workspace, workspaceSizeInBytes);
    if (is_faulty("cublasLtMatmul"))
        return CUBLAS_STATUS_EXECUTION_FAILED;
    note("cublasLtMatmul");
    p.at_a = matrix_at(A, &p.a, promised.alignments[0]);
    p.at_b = matrix_at(B, &p.b, promised.alignments[1]);
    p.at_c = matrix_at(C, &p.d, promised.alignments[2]);
    p.at_d = matrix_at(D, &p.d, promised.alignments[3]);
    if (p.how.bias)
        p.how.bias = matrix_at(p.how.bias, &(layout){p.d.bf16, p.d.rows, 1, 0}, 16);
    enqueue(stream, run_product, &p, sizeof p);
    return CUBLAS_STATUS_SUCCESS;
}
