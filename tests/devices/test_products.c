/* Matrix products in every form, against their definition. */
#include "tests/devices/bench.h"

#include <math.h>
#include <stdio.h>

/* The bits of a form. */
enum { A_BF16, B_BF16, C_BF16, BIAS_BF16, A_TURNED, B_TURNED, HAS_BIAS, ACCUMULATES, N_BITS };

/* Further bits, which not all forms are tried with. */
enum { IS_ALIGNED = N_BITS, HAS_ADDEND };

static bool has(unsigned form, int bit)
{
    return form >> bit & 1U;
}

/* Sixteenths, so that bf16 holds the operands and fp32 every sum exactly. Rows have a gap of NaN after them.
 */
static sw_matrix make_matrix(sw_dtype dtype, int64_t rows, int64_t columns, bool transposed, bool is_aligned,
                             int64_t *size)
{
    int64_t along = transposed ? rows : columns, stride = is_aligned ? sw_round_up(along + 3, 8) : along + 3;
    *size = (transposed ? columns : rows) * stride;
    sw_array array = random_array(dtype, *size, (uint64_t)*size + transposed, 16);
    for (int64_t i = 0; i < *size; i++)
        sw_array_set(array, i, i % stride < along ? roundf(sw_array_get(array, i)) / 16 : NAN);
    return (sw_matrix){array, stride, transposed};
}

static float element(sw_matrix m, int64_t row, int64_t column)
{
    return sw_array_get(m.array, m.transposed ? column * m.stride + row : row * m.stride + column);
}

static void multiply_plainly(const sw_product *p)
{
    for (int64_t i = 0; i < p->m; i++)
        for (int64_t j = 0; j < p->n; j++) {
            float sum =
                (p->accumulate ? element(p->c, i, j) : 0) + (p->bias.data ? sw_array_get(p->bias, j) : 0);
            for (int64_t k = 0; k < p->k; k++)
                sum += element(p->a, i, k) * element(p->b, k, j);
            sw_array_set(p->c.array, i * p->c.stride + j, sum);
        }
}

static void check_product(sw_worker *worker, int64_t m, int64_t n, int64_t k, unsigned form)
{
    int64_t of_a, of_b, of_c, of_bias;
    bool is_aligned = has(form, IS_ALIGNED);
    sw_product here = {m, n, k, .accumulate = has(form, ACCUMULATES)};
    here.a = make_matrix(type_of(form, A_BF16), m, k, has(form, A_TURNED), is_aligned, &of_a);
    here.b = make_matrix(type_of(form, B_BF16), k, n, has(form, B_TURNED), is_aligned, &of_b);
    here.c = make_matrix(type_of(form, C_BF16), m, n, false, is_aligned, &of_c);
    if (has(form, HAS_BIAS))
        here.bias = make_matrix(type_of(form, BIAS_BF16), 1, n, false, is_aligned, &of_bias).array;
    for (int64_t i = 0; i < of_c && !here.accumulate; i++)
        sw_array_set(here.c.array, i, NAN);

    sw_product there = here;
    there.a.array = bench_put(here.a.array, of_a, !is_aligned);
    there.b.array = bench_put(here.b.array, of_b, 0);
    there.c.array = bench_put(here.c.array, of_c, is_aligned ? 0 : 3);
    if (has(form, HAS_ADDEND)) {
        there.onto = there.c.array.data;
        there.c.array = bench_put(poisoned_array(SW_F32, of_c), of_c, 0);
    }
    there.bias = bench_put(here.bias, n, has(form, A_TURNED));
    REQUIRE_OK(worker->device->multiply(worker, &there));
    multiply_plainly(&here);

    char name[96];
    snprintf(name, sizeof name, "%lld x %lld x %lld in form %#x", (long long)m, (long long)n, (long long)k,
             form);
    int64_t wrong = first_difference(bench_get(there.c.array, of_c), here.c.array, of_c, 0);
    CHECK(wrong < 0, "%s differs at %lld", name, (long long)wrong);
    bench_clear(name);
}

TEST(products_are_exact_in_every_form)
{
    sw_worker *worker = bench_open();
    for (unsigned form = 0; form < 1U << N_BITS; form++)
        check_product(worker, 7, 13, 5, form);
    bench_close();
}

TEST(products_of_any_size_are_exact)
{
    static const int64_t sizes[][3] = {{1, 1, 1},     {1, 70, 33},   {70, 1, 33},   {3, 5, 0},    {0, 5, 3},
                                       {1100, 9, 17}, {9, 1100, 17}, {17, 9, 2100}, {64, 128, 72}};
    static const unsigned forms[] = {0, 0x4f, 0xd2, 0xa3, 0x77, 0xc4};
    sw_worker *worker = bench_open();
    for (size_t size = 0; size < SW_COUNT(sizes); size++)
        for (size_t form = 0; form < SW_COUNT(forms); form++)
            check_product(worker, sizes[size][0], sizes[size][1], sizes[size][2], forms[form]);
    bench_close();
}

TEST(products_start_from_an_addend)
{
    sw_worker *worker = bench_open();
    for (unsigned form = 0; form < 1U << N_BITS; form++)
        if (has(form, ACCUMULATES) && !has(form, C_BF16))
            check_product(worker, 24, 40, 16,
                          form | 1U << HAS_ADDEND | (unsigned)has(form, B_TURNED) << IS_ALIGNED);
    bench_close();
}

TEST(products_with_a_long_odd_side_are_exact)
{
    static const int64_t sizes[][3] = {{1041, 16, 24}, {16, 1041, 24}, {24, 16, 1041}};
    static const unsigned forms[] = {0x127, 0x103, 0x193, 0x16f, 0x3eb, 0x393};
    sw_worker *worker = bench_open();
    for (size_t size = 0; size < SW_COUNT(sizes); size++)
        for (size_t form = 0; form < SW_COUNT(forms); form++)
            check_product(worker, sizes[size][0], sizes[size][1], sizes[size][2], forms[form]);
    bench_close();
}

TEST(operands_too_large_for_the_workspace_pass_in_blocks)
{
    sw_worker *worker = bench_open();
    sw_stream *stream = (sw_stream *)worker;
    const sw_driver *real = stream->driver;
    sw_driver cramped = *real;
    cramped.staging_bytes = 64 * SW_KIB;
    stream->driver = &cramped;
    for (unsigned types = 1; types < 8; types++)
        check_product(worker, 140, 130, 200, types | (types % 2 ? 0xd0 : 0x20));
    stream->driver = real;
    bench_close();
}
