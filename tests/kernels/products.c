/* Matrix products against a loop in double precision. */
#include "base/random.h"
#include "codelets/cpu/staging.h"
#include "tests/kernels/buffers.h"

#include <dirent.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

/* A variant's bits: the types of the four operands, then these. */
enum { A_TRANSPOSED = 16, B_TRANSPOSED = 32, BIASED = 64, ACCUMULATES = 128, PADDED = 256, VARIANTS = 512 };

typedef struct sizes {
    int64_t m, n, k;
} sizes;

static float element(sw_matrix matrix, int64_t i, int64_t j)
{
    return sw_array_get(sw_matrix_at(matrix, i, j).array, 0);
}

/* NaN between its lines, and in them too if `seed` is 0. */
static sw_matrix make_matrix(sw_dtype dtype, int64_t rows, int64_t cols, bool transposed, int64_t padding,
                             uint64_t seed)
{
    int64_t lines = transposed ? cols : rows, length = transposed ? rows : cols, stride = length + padding;
    sw_array array = poisoned_array(dtype, (lines - 1) * stride + length);
    for (int64_t i = 0; i < lines && seed; i++)
        for (int64_t j = 0; j < length; j++)
            sw_array_set(array, i * stride + j,
                         (float)(2 * sw_random_unit(seed, (uint64_t)(i * length + j)) - 1));
    return (sw_matrix){array, stride, transposed};
}

static void round_to_bf16(sw_matrix matrix, int64_t rows, int64_t cols)
{
    for (int64_t i = 0; i < rows; i++)
        for (int64_t j = 0; j < cols; j++)
            sw_array_set(sw_matrix_at(matrix, i, j).array, 0,
                         sw_bf16_to_float(sw_float_to_bf16(element(matrix, i, j))));
}

static sw_product make_product(sizes s, unsigned variant)
{
    int64_t padding = variant & PADDED ? 3 : 0;
    sw_product p = {
        .m = s.m,
        .n = s.n,
        .k = s.k,
        .a = make_matrix(type_of(variant, 0), s.m, s.k, variant & A_TRANSPOSED, padding, 1),
        .b = make_matrix(type_of(variant, 1), s.k, s.n, variant & B_TRANSPOSED, 2 * padding, 2),
        .c = make_matrix(type_of(variant, 2), s.m, s.n, false, 3 * padding, variant & ACCUMULATES ? 3 : 0),
        .accumulate = variant & ACCUMULATES,
    };
    if (variant & BIASED)
        p.bias = random_array(type_of(variant, 3), s.n, 4, 1);
    /* A mixed product is free to round its fp32 operand. */
    if (p.a.array.dtype != p.b.array.dtype) {
        round_to_bf16(p.a, s.m, s.k);
        round_to_bf16(p.b, s.k, s.n);
    }
    return p;
}

static void multiply_slowly(const sw_product *p)
{
    for (int64_t i = 0; i < p->m; i++)
        for (int64_t j = 0; j < p->n; j++) {
            double sum = p->accumulate ? element(p->c, i, j) : 0;
            for (int64_t k = 0; k < p->k; k++)
                sum += (double)element(p->a, i, k) * element(p->b, k, j);
            sw_array_set(p->c.array, i * p->c.stride + j,
                         (float)(sum + (p->bias.data ? sw_array_get(p->bias, j) : 0)));
        }
}

static int64_t extent_of_c(const sw_product *p)
{
    return (p->m - 1) * p->c.stride + p->n;
}

typedef struct method {
    const char *name;
    sw_status (*multiply)(void *context, const sw_product *product);
    void *context;
} method;

static void check_product(const method *methods, size_t n_methods, sizes s, unsigned variant)
{
    sw_product wanted = make_product(s, variant), got = wanted;
    int64_t extent = extent_of_c(&wanted);
    size_t bytes = (size_t)(extent * sw_dtype_bytes(wanted.c.array.dtype));
    void *before = memcpy(poisoned_array(wanted.c.array.dtype, extent).data, wanted.c.array.data, bytes);
    got.c.array = poisoned_array(wanted.c.array.dtype, extent);
    multiply_slowly(&wanted);
    for (size_t i = 0; i < n_methods; i++) {
        memcpy(got.c.array.data, before, bytes);
        /* Half of the sums that can start from another matrix do. */
        bool apart = got.accumulate && got.c.array.dtype == SW_F32 && s.n % 2;
        got.onto = apart ? before : NULL;
        if (apart)
            memset(got.c.array.data, 0xff, bytes);
        REQUIRE_OK(methods[i].multiply(methods[i].context, &got));
        /* Some sqrt(k) roundings add up, of partial sums that grow as sqrt(k). */
        int64_t at = first_difference(got.c.array, wanted.c.array, extent, 0x1p-24 * (double)(s.k + 8));
        CHECK(at < 0, "%s, %" PRId64 " x %" PRId64 " x %" PRId64 ", variant %u: element %" PRId64 " is wrong",
              methods[i].name, s.m, s.n, s.k, variant, at);
    }
    release_arrays("a product");
}

static sw_status on_multiplier(void *multiplier, const sw_product *product)
{
    return sw_multiplier_run(multiplier, product);
}

/* Tries every `step`th variant of each size, on all sets of kernels. */
static void check_multipliers(const sizes *cases, size_t n_cases, unsigned step)
{
    method methods[5];
    size_t n = 0;
    for (const sw_cpu_kernels *const *set = kernel_sets(); *set; set++) {
        sw_multiplier *multiplier = NULL;
        REQUIRE_OK(sw_multiplier_create(*set, &multiplier));
        methods[n++] = (method){(*set)->isa, on_multiplier, multiplier};
    }
    for (size_t i = 0; i < n_cases; i++)
        for (unsigned variant = (unsigned)i % step; variant < VARIANTS; variant += step)
            check_product(methods, n, cases[i], variant);
    while (n > 0)
        sw_multiplier_destroy(methods[--n].context);
}

TEST(every_variant_of_small_products_is_right)
{
    static const sizes cases[] = {{1, 1, 1}, {1, 9, 5},    {7, 1, 5},  {7, 9, 1},
                                  {1, 1, 6}, {13, 37, 19}, {8, 16, 8}, {17, 33, 12}};
    check_multipliers(cases, SW_COUNT(cases), 1);
}

TEST(products_of_several_blocks_are_right)
{
    static const sizes cases[] = {{1100, 5, 9}, {7, 1100, 9}, {7, 18, 2100}, {50, 70, 90}, {24, 208, 260}};
    check_multipliers(cases, SW_COUNT(cases), 11);
}

/* AMX reads such an a where it lies. The last has several blocks of b, and several runs of k if c is fp32. */
TEST(products_of_whole_tiles_are_right)
{
    static const sizes cases[] = {{32, 32, 32}, {96, 45, 64}, {64, 400, 1056}};
    check_multipliers(cases, 2, 1);
    check_multipliers(cases + 2, 1, 31);
}

/* Sums that end in a later pass, and a transposed a that is too large to be packed at once. */
TEST(deep_products_are_right)
{
    static const sizes cases[] = {{7, 70, 4096}, {2, 17, 4097}, {3, 3, 8300}};
    check_multipliers(cases, SW_COUNT(cases), 13);
    for (const sw_cpu_kernels *const *set = kernel_sets(); *set; set++) {
        sw_multiplier *multiplier = NULL;
        REQUIRE_OK(sw_multiplier_create(*set, &multiplier));
        const method one = {(*set)->isa, on_multiplier, multiplier};
        check_product(&one, 1, (sizes){1800, 2, 512}, A_TRANSPOSED | BIASED);
        check_product(&one, 1, (sizes){450, 2, 4090}, A_TRANSPOSED | BIASED | 3);
        sw_multiplier_destroy(multiplier);
    }
}

TEST(products_of_one_row_are_right)
{
    static const sizes cases[] = {{1, 8, 8}, {1, 16, 24}, {1, 43, 29}, {1, 1100, 3}, {1, 3, 2100}};
    check_multipliers(cases, SW_COUNT(cases), 3);
}

/* Products that follow one another on a thread, with each way of ending inside a tile of AMX. */
TEST(products_of_ragged_shapes_are_right)
{
    sizes cases[60] = {{74, 21, 43}, {111, 21, 21}, {21, 43, 111}, {74, 63, 21}};
    for (uint64_t i = 4; i < SW_COUNT(cases); i++)
        cases[i] = (sizes){1 + (int64_t)(70 * sw_random_unit(5, i)), 1 + (int64_t)(70 * sw_random_unit(6, i)),
                           1 + (int64_t)(70 * sw_random_unit(7, i))};
    check_multipliers(cases, SW_COUNT(cases), 37);
}

/* In between come more shapes than a multiplier keeps primitives for, and the operands move. */
TEST(a_product_gives_the_same_bits_whatever_came_before)
{
    for (const sw_cpu_kernels *const *set = kernel_sets(); *set; set++) {
        sw_multiplier *multiplier = NULL;
        REQUIRE_OK(sw_multiplier_create(*set, &multiplier));
        sw_product first = make_product((sizes){33, 47, 300}, BIASED | ACCUMULATES);
        REQUIRE_OK(sw_multiplier_run(multiplier, &first));
        for (int64_t n = 1; n < 300; n++) {
            sw_product other = make_product((sizes){2, n, 2}, 0);
            REQUIRE_OK(sw_multiplier_run(multiplier, &other));
        }
        sw_product again = make_product((sizes){33, 47, 300}, BIASED | ACCUMULATES);
        REQUIRE_OK(sw_multiplier_run(multiplier, &again));
        CHECK(same_bits(again.c.array, first.c.array, extent_of_c(&first)), "%s", (*set)->isa);
        sw_multiplier_destroy(multiplier);
        release_arrays("a product");
    }
}

TEST(a_nan_spoils_its_row_of_the_product_and_no_other)
{
    for (const sw_cpu_kernels *const *set = kernel_sets(); *set; set++)
        for (unsigned types = 0; types < 8; types++) {
            sw_multiplier *multiplier = NULL;
            REQUIRE_OK(sw_multiplier_create(*set, &multiplier));
            sw_product p = make_product((sizes){14, 19, 9}, types);
            sw_array_set(sw_matrix_at(p.a, 6, 8).array, 0, NAN);
            REQUIRE_OK(sw_multiplier_run(multiplier, &p));
            for (int64_t i = 0; i < p.m * p.n; i++)
                CHECK(!isnan(sw_array_get(p.c.array, i)) == (i / p.n != 6), "%s, types %u", (*set)->isa,
                      types);
            sw_multiplier_destroy(multiplier);
            release_arrays("a product");
        }
}

TEST(a_packed_left_operand_has_its_elements_in_bf16)
{
    enum { M = 37, K = 45, PITCH = 96 };
    for (const sw_cpu_kernels *const *set = kernel_sets(); *set; set++)
        for (unsigned variant = 0; variant < 4; variant++) {
            sw_matrix a = make_matrix(type_of(variant, 0), M, K, variant & 2U, 3, 1);
            int64_t bytes = sw_round_up(M, SW_PACKED_EDGE) * PITCH * sw_dtype_bytes(SW_BF16);
            sw_matrix packed = {{scratch_array(bytes), SW_BF16}, PITCH, false};
            sw_pack_left(*set, packed, a, M, K);
            sw_array rounded = poisoned_array(SW_BF16, 1);
            int n_wrong = 0;
            for (int64_t i = 0; i < (int64_t)M * K; i++) {
                sw_array_set(rounded, 0, element(a, i / K, i % K));
                n_wrong += element(packed, i / K, i % K) != sw_array_get(rounded, 0);
            }
            CHECK(n_wrong == 0, "%s, variant %u: %d are wrong", (*set)->isa, variant, n_wrong);
            release_arrays("a packed operand");
        }
}

TEST(products_start_no_threads)
{
    sw_multiplier *multiplier = NULL;
    REQUIRE_OK(sw_multiplier_create(sw_cpu_kernels_up_to(SW_ISA_PLAIN), &multiplier));
    sw_product p = make_product((sizes){300, 300, 300}, BIASED);
    REQUIRE_OK(sw_multiplier_run(multiplier, &p));
    DIR *tasks = opendir("/proc/self/task");
    if (!tasks)
        abort();
    int threads = 0;
    for (const struct dirent *entry = readdir(tasks); entry; entry = readdir(tasks))
        threads += entry->d_name[0] != '.';
    closedir(tasks);
    CHECK(threads == 1, "there are %d threads", threads);
    sw_multiplier_destroy(multiplier);
    release_arrays("a product");
}
