/* Chooses who multiplies: our own products on AVX2, AVX-512 and AMX, and oneDNN on other processors. */
#include "codelets/cpu/matmul.h"

#include "codelets/cpu/isa.h"
#include "codelets/cpu/onednn.h"
#include "codelets/cpu/staging.h"
#include "codelets/cpu/subnormals.h"
#include "codelets/cpu/vector/product.h"

#include <stdlib.h>
#include <sys/mman.h>

struct sw_multiplier {
    sw_product_staging f32, bf16; /* in fp32, and in bf16 where there are such products */
    sw_product_staging row;       /* for a single row, where that needs a method of its own */
    sw_onednn *onednn;            /* NULL if no product uses it */
    float *memory;                /* for packing, then for staging; pages that are never used cost nothing */
};

static sw_status on_onednn(void *multiplier, const sw_product *block)
{
    return sw_onednn_multiply(((sw_multiplier *)multiplier)->onednn, block);
}

static sw_product_staging staging_of(sw_multiplier *m, const sw_cpu_kernels *kernels,
                                     sw_accepted_types accepted,
                                     sw_status (*multiply)(void *multiplier, const sw_product *block))
{
    return (sw_product_staging){kernels, m->memory + SW_PACKING_FLOATS, accepted, multiply, m};
}

#ifdef __x86_64__
static sw_status on_avx2(void *multiplier, const sw_product *block)
{
    sw_multiply_avx2(block, ((sw_multiplier *)multiplier)->memory);
    return SW_OK;
}

static sw_status on_avx512(void *multiplier, const sw_product *block)
{
    sw_multiply_avx512(block, ((sw_multiplier *)multiplier)->memory, false);
    return SW_OK;
}

static sw_status in_pairs(void *multiplier, const sw_product *block)
{
    sw_multiply_avx512(block, ((sw_multiplier *)multiplier)->memory, true);
    return SW_OK;
}

static sw_status on_amx(void *multiplier, const sw_product *block)
{
    sw_multiply_amx(block, ((sw_multiplier *)multiplier)->memory);
    return SW_OK;
}

static bool uses_onednn(const sw_cpu_kernels *kernels)
{
    return !sw_is_avx512(kernels) && kernels != &sw_kernels_avx2;
}

static void prefer_faster_products(sw_multiplier *m, const sw_cpu_kernels *kernels)
{
    if (kernels == &sw_kernels_avx2)
        m->f32 = staging_of(m, kernels, SW_TAKES_EITHER, on_avx2);
    if (!sw_is_avx512(kernels))
        return;
    m->f32 = staging_of(m, kernels, SW_TAKES_EITHER, on_avx512);
    m->row = staging_of(m, kernels, SW_TAKES_EITHER, on_avx2);
    if (sw_has_bf16_products(kernels))
        m->bf16 = staging_of(m, kernels, SW_TAKES_SHALLOW, sw_is_amx(kernels) ? on_amx : in_pairs);
}
#else
static bool uses_onednn(const sw_cpu_kernels *kernels)
{
    (void)kernels;
    return true;
}

static void prefer_faster_products(sw_multiplier *m, const sw_cpu_kernels *kernels)
{
    (void)m;
    (void)kernels;
}
#endif

/* On small pages, parts of a packed block would fall on the same sets of the cache. */
static sw_status set_up(sw_multiplier *m, const sw_cpu_kernels *kernels)
{
    const int64_t huge_page = 2 * SW_MIB, size = sizeof *m->memory;
    m->memory = aligned_alloc(huge_page,
                              (size_t)sw_round_up((SW_PACKING_FLOATS + SW_STAGING_FLOATS) * size, huge_page));
    if (!m->memory)
        return sw_fail_memory("the working memory of matrix products");
    madvise(m->memory, SW_PACKING_FLOATS * size, MADV_HUGEPAGE);
    m->f32 = staging_of(m, kernels, SW_TAKES_F32, on_onednn);
    prefer_faster_products(m, kernels);
    return uses_onednn(kernels) ? sw_onednn_create(&m->onednn) : SW_OK;
}

sw_status sw_multiplier_create(const sw_cpu_kernels *kernels, sw_multiplier **multiplier)
{
    *multiplier = calloc(1, sizeof **multiplier);
    if (!*multiplier)
        return sw_fail_memory("a multiplier");
    sw_status status = set_up(*multiplier, kernels);
    if (status != SW_OK) {
        sw_multiplier_destroy(*multiplier);
        *multiplier = NULL;
    }
    return status;
}

void sw_multiplier_destroy(sw_multiplier *multiplier)
{
    if (!multiplier)
        return;
    sw_onednn_destroy(multiplier->onednn);
    free(multiplier->memory);
    free(multiplier);
}

static void multiply_nothing(const sw_cpu_kernels *kernels, const sw_product *product)
{
    for (int64_t r = 0; r < product->m && product->n > 0; r++) {
        sw_array row = sw_array_at(product->c.array, r * product->c.stride);
        if (!product->accumulate)
            memset(row.data, 0, (size_t)(product->n * sw_dtype_bytes(row.dtype)));
        if (product->bias.data)
            kernels->add(row, row, product->bias, product->n);
    }
}

/* For the methods that cannot read one matrix and write another. */
static sw_product accumulating_in_place(const sw_product *product)
{
    sw_product p = *product;
    for (int64_t r = 0; r < p.m && p.n > 0; r++)
        memcpy(sw_matrix_at(p.c, r, 0).array.data, p.onto + r * p.c.stride, (size_t)p.n * sizeof *p.onto);
    p.onto = NULL;
    return p;
}

sw_status sw_multiplier_run(sw_multiplier *multiplier, const sw_product *product)
{
    sw_product own;
    if (product->onto && (multiplier->onednn || product->m == 1 || product->k == 0)) {
        own = accumulating_in_place(product);
        product = &own;
    }
    if (product->m == 0 || product->n == 0 || product->k == 0) {
        multiply_nothing(multiplier->f32.kernels, product);
        return SW_OK;
    }
    bool bf16 =
        multiplier->bf16.multiply && (product->a.array.dtype == SW_BF16 || product->b.array.dtype == SW_BF16);
    const sw_product_staging *staging = bf16 ? &multiplier->bf16 : &multiplier->f32;
    if (product->m == 1 && !product->a.transposed && multiplier->row.multiply)
        staging = &multiplier->row;
    unsigned mode = sw_flush_subnormals();
    sw_status status = sw_multiply_staged(staging, product);
    sw_restore_subnormals(mode);
    return status;
}

void sw_pack_left(const sw_cpu_kernels *kernels, sw_matrix to, sw_matrix a, int64_t m, int64_t k)
{
#ifdef __x86_64__
    if (sw_has_bf16_products(kernels)) {
        sw_pack_left_avx512(to, a, m, k);
        return;
    }
#endif
    for (int64_t i = 0; i < m; i++)
        for (int64_t j = 0; j < k; j++)
            kernels->convert(sw_matrix_at(to, i, j).array, sw_matrix_at(a, i, j).array, 1);
}

int64_t sw_multiplier_bytes(const sw_cpu_kernels *kernels, sw_dtype dtype)
{
    const int64_t size = sizeof(float);
    /* Our own products use only the block for c of the staging memory. */
    if (!uses_onednn(kernels))
        return (SW_PACKING_FLOATS / (sw_is_avx512(kernels) ? 1 : 2) +
                (dtype == SW_F32 ? 0 : SW_STAGING_FLOATS / 3)) *
               size;
    /* oneDNN has packing buffers and code. */
    return 20 * SW_MIB + (SW_PACKING_FLOATS + (dtype == SW_F32 ? 0 : SW_STAGING_FLOATS)) * size;
}
