/* The sums that take several launches, at sizes that fill several groups and runs, against their definitions.
 */
#include "tests/devices/bench.h"

#include "base/random.h"

#include <math.h>

/* Sixteenths, so that bf16 holds them and fp32 holds every sum exactly, in any order. */
static sw_array sixteenths(sw_dtype dtype, int64_t n, uint64_t seed)
{
    sw_array array = random_array(dtype, n, seed, 16);
    for (int64_t i = 0; i < n; i++)
        sw_array_set(array, i, roundf(sw_array_get(array, i)) / 16);
    return array;
}

static void expect_same(sw_array there, sw_array wanted, int64_t n, const char *what)
{
    int64_t wrong = first_difference(bench_get(there, n), wanted, n, 0);
    CHECK(wrong < 0, "%s of %lld elements differs at %lld", what, (long long)n, (long long)wrong);
    bench_clear(what);
}

/* The bits of a form of a sum over columns. */
enum { IS_BF16, IS_MISALIGNED, IS_NORMALISED, ACCUMULATES, N_BITS };

static void check_columns(sw_worker *worker, int64_t rows, int64_t columns, int64_t stride, unsigned form)
{
    bool is_normalised = form >> IS_NORMALISED & 1U;
    sw_call call = {.widths[1] = stride, .rows = rows, .part = {0, columns}, .worker = worker};
    call.accumulate = form >> ACCUMULATES & 1U;
    sw_array dy = sixteenths(type_of(form, IS_BF16), rows * stride, 1),
             x = sixteenths(SW_F32, rows * stride, 2);
    sw_array stats = sixteenths(SW_F32, 2 * rows, 3), sums = sixteenths(SW_F32, columns, 4);
    sw_array there = bench_put(sums, columns, 0);
    REQUIRE_OK(sw_sum_columns(&call, there.data, bench_put(dy, rows * stride, form >> IS_MISALIGNED & 1U),
                              bench_put(x, rows * stride, 0),
                              is_normalised ? bench_put(stats, 2 * rows, 0).data : NULL));
    for (int64_t c = 0; c < columns; c++) {
        float sum = call.accumulate ? sw_array_get(sums, c) : 0;
        for (int64_t r = 0, at = c; r < rows; r++, at += stride) {
            float normalised =
                (sw_array_get(x, at) - sw_array_get(stats, 2 * r)) * sw_array_get(stats, 2 * r + 1);
            sum += sw_array_get(dy, at) * (is_normalised ? normalised : 1);
        }
        sw_array_set(sums, c, sum);
    }
    expect_same(there, sums, columns, "a sum over columns");
}

TEST(sums_over_columns_are_exact)
{
    static const int64_t sizes[][3] = {{1, 1, 1}, {17, 64, 64}, {700, 136, 136}, {300, 75, 80}, {129, 9, 11}};
    sw_worker *worker = bench_open();
    for (size_t i = 0; i < SW_COUNT(sizes); i++)
        for (unsigned form = 0; form < 1U << N_BITS; form++)
            check_columns(worker, sizes[i][0], sizes[i][1], sizes[i][2], form);
    bench_close();
}

/* A third of the ids are the same, as padding is, and some lie outside the part or name no row. The terms are
 * not exact in fp32, so only the batch's order gives the same bits. */
static void check_scatter(sw_worker *worker, int64_t n_ids, int64_t width)
{
    const sw_range part = {3, 90};
    sw_array table = random_array(SW_F32, sw_length(part) * width, 1, 1), ids = poisoned_array(SW_I32, n_ids);
    sw_array rows = random_array(SW_F32, n_ids * width, 2, 1);
    int32_t *id = ids.data;
    for (int64_t i = 0; i < n_ids; i++)
        id[i] = i % 3 ? (int32_t)(sw_random(5, (uint64_t)i) % 100) - 1 : 7;
    sw_array there = bench_put(table, sw_length(part) * width, 0);
    sw_call call = {.widths = {width, 1}, .rows = n_ids, .part = part, .worker = worker};
    REQUIRE_OK(
        sw_scatter_rows(&call, there, bench_put(ids, n_ids, 0).data, bench_put(rows, n_ids * width, 0)));
    for (int64_t i = 0; i < n_ids; i++)
        for (int64_t c = 0; id[i] >= part.begin && id[i] < part.end && c < width; c++)
            ((float *)table.data)[(id[i] - part.begin) * width + c] += sw_array_get(rows, i * width + c);
    expect_same(there, table, sw_length(part) * width, "a table's gradient");
}

TEST(sums_into_a_table_follow_the_batchs_order)
{
    sw_worker *worker = bench_open();
    check_scatter(worker, 1, 5);
    check_scatter(worker, 1500, 24);
    check_scatter(worker, 40, 1096);
    check_scatter(worker, 66000, 1);
    bench_close();
}

TEST(sums_of_squares_reach_beyond_the_range_of_fp32)
{
    enum { N = 10007 };
    static const float scales[] = {1, 1e30F, 1e-30F, 3e18F, 1e-10F};
    sw_worker *worker = bench_open();
    for (size_t s = 0; s < SW_COUNT(scales); s++) {
        sw_array x = random_array(SW_F32, N, s, scales[s]),
                 total = bench_put(poisoned_array(SW_F32, 2), 2, 0);
        REQUIRE_OK(sw_sum_all(worker, total.data, SW_STORE_DOUBLE, bench_put(x, N, (int64_t)s % 2), N, true));
        double got, wanted = 0;
        memcpy(&got, bench_get(total, 2).data, sizeof got);
        for (int64_t i = 0; i < N; i++)
            wanted += (double)sw_array_get(x, i) * sw_array_get(x, i);
        CHECK(fabs(got - wanted) < 1e-6 * wanted, "the squares add up to %g, not %g", got, wanted);
        bench_clear("a sum of squares");
    }
    bench_close();
}
