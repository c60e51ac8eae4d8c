/* The rate of oneDNN's matrix product on one core, in GFLOP/s. The benchmarks run it on all cores at once.
 *
 *     bench/limit fp32|bf16 SECONDS TOKENS IN OUT [IN OUT]...
 *
 * It multiplies [TOKENS, IN] by [IN, OUT] for each pair in turn, with the same operands every time, so they
 * come from the caches if they fit. The weights are tried both ways round, and the faster counts. */
#include "base/clock.h"
#include "base/random.h"
#include "codelets/cpu/onednn.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

enum { MOST_SHAPES = 16 };

static void stop(const char *why)
{
    fprintf(stderr, "limit: %s\n", why);
    exit(EXIT_FAILURE);
}

static int64_t size_in(const char *text)
{
    char *end;
    int64_t size = strtoll(text, &end, 10);
    if (*end || size < 1 || size > 1 << 20)
        stop("a size must be a number from 1 to 2^20");
    return size;
}

static sw_matrix random_matrix(sw_dtype dtype, int64_t rows, int64_t cols)
{
    size_t bytes = (size_t)sw_round_up(rows * cols * sw_dtype_bytes(dtype), 2 * SW_MIB);
    sw_array array = {aligned_alloc(2 * SW_MIB, bytes), dtype};
    if (!array.data)
        stop("out of memory");
    madvise(array.data, bytes, MADV_HUGEPAGE);
    for (int64_t i = 0; i < rows * cols; i++) {
        float value = (float)sw_random_unit(1, (uint64_t)i) - 0.5F;
        if (dtype == SW_BF16)
            ((uint16_t *)array.data)[i] = sw_float_to_bf16(value);
        else
            ((float *)array.data)[i] = value;
    }
    return (sw_matrix){array, cols, false};
}

static double time_product(sw_onednn *onednn, sw_product p, bool transposed)
{
    p.b = (sw_matrix){p.b.array, transposed ? p.k : p.n, transposed};
    double start_s = sw_now_s();
    sw_status status = sw_onednn_multiply(onednn, &p);
    if (status != SW_OK)
        stop(status == SW_ERR_UNSUPPORTED ? "oneDNN has no bf16 product here" : sw_last_error());
    return sw_now_s() - start_s;
}

int main(int argc, char **argv)
{
    int n_shapes = argc / 2 - 2;
    if (argc % 2 || n_shapes < 1 || n_shapes > MOST_SHAPES)
        stop("the arguments are fp32|bf16 SECONDS TOKENS IN OUT [IN OUT]...");
    sw_dtype dtype = strcmp(argv[1], "bf16") == 0 ? SW_BF16 : SW_F32;
    sw_onednn *onednn = NULL;
    if (sw_onednn_create(&onednn) != SW_OK)
        stop(sw_last_error());

    static sw_product products[MOST_SHAPES];
    double flop = 0, seconds[2] = {0}, rounds = 0;
    for (int i = 0; i < n_shapes; i++) {
        int64_t m = size_in(argv[3]), k = size_in(argv[4 + 2 * i]), n = size_in(argv[5 + 2 * i]);
        products[i] = (sw_product){
            m, n, k, random_matrix(dtype, m, k), random_matrix(dtype, k, n), .c = random_matrix(dtype, m, n)};
        flop += 2 * (double)(m * n * k);
        for (int transposed = 0; transposed < 2; transposed++) /* the first run generates the code */
            time_product(onednn, products[i], transposed);
    }
    do {
        for (int i = 0; i < 2 * n_shapes; i++)
            seconds[i / n_shapes] += time_product(onednn, products[i % n_shapes], i / n_shapes);
        rounds++;
    } while (seconds[0] + seconds[1] < (double)size_in(argv[2]));
    printf("%.1f\n", 1e-9 * flop * rounds / fmin(seconds[0], seconds[1]));
    sw_onednn_destroy(onednn);
    return EXIT_SUCCESS;
}
