/* The speed of each CPU kernel on one core, at the shapes of GPT-2 124M and at tiny ones.
 *
 *     make bench/kernels && bench/kernels [part of a name]
 *
 * Figures are medians. Products take turns with oneDNN's fp32 primitive, and their weights and weight
 * gradients come from memory and not from a cache, as in training. */
#include "base/random.h"
#include "codelets/cpu/onednn.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>

enum { POOL_FLOATS = 32 << 20, ARRAY_FLOATS = 4 << 20, N_ARRAYS = 5, ROUNDS = 9 };

static const char *filter = "";
static float *pool, *arrays[N_ARRAYS];

static void require(sw_status status)
{
    if (status != SW_OK) {
        fprintf(stderr, "%s\n", sw_last_error());
        exit(EXIT_FAILURE);
    }
}

/* The values are exact in bf16 and no half of one is subnormal, so they can be read as either type. */
static void fill(float *x, int64_t n)
{
    for (int64_t i = 0; i < n; i++)
        x[i] = sw_bf16_to_float(sw_float_to_bf16((float)sw_random_unit(1, (uint64_t)i) - 0.5F));
}

static float *allocate(int64_t n)
{
    size_t bytes = (size_t)n * sizeof(float);
    float *x = aligned_alloc(2 * SW_MIB, bytes);
    if (!x) {
        perror("aligned_alloc");
        exit(EXIT_FAILURE);
    }
    madvise(x, bytes, MADV_HUGEPAGE);
    fill(x, n);
    return x;
}

static double now_s(void)
{
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return (double)t.tv_sec + 1e-9 * (double)t.tv_nsec;
}

static int ascending(const void *a, const void *b)
{
    double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

static double median(double *values)
{
    qsort(values, ROUNDS, sizeof *values, ascending);
    return values[ROUNDS / 2];
}

/* Sets `seconds` to the time that `statement` takes, repeating it for a few milliseconds. */
#define TIME(seconds, statement)                                                                             \
    do {                                                                                                     \
        double start = now_s(), repeats = 0;                                                                 \
        do {                                                                                                 \
            statement;                                                                                       \
            repeats++;                                                                                       \
        } while (now_s() - start < 3e-3);                                                                    \
        (seconds) = (now_s() - start) / repeats;                                                             \
    } while (0)

static void report(const char *name, double amount, const char *unit, double *seconds)
{
    printf("%-44s %7.1f %-8s %10.1f us\n", name, 1e-9 * amount / median(seconds), unit,
           1e6 * median(seconds));
}

#define MEASURE(name, amount, unit, statement)                                                               \
    do {                                                                                                     \
        double seconds[ROUNDS];                                                                              \
        for (int round = 0; round < ROUNDS && strstr(name, filter); round++)                                 \
            TIME(seconds[round], statement);                                                                 \
        if (strstr(name, filter))                                                                            \
            report(name, amount, unit, seconds);                                                             \
    } while (0)

static sw_array array(int index)
{
    return (sw_array){arrays[index], SW_F32};
}

/* The next `n` floats of a pool that is larger than the caches. Small arrays stay put. */
static float *cold(int64_t n)
{
    static int64_t next;
    if (next + n > POOL_FLOATS || n < 100000)
        next = 0;
    next += n;
    return pool + next - n;
}

/* ---- Products ---- */

typedef enum pass { FORWARD, INPUT_GRADIENT, WEIGHT_GRADIENT } pass;

/* A pass of y [tokens, out] = x [tokens, in] w [in, out]. */
static sw_product linear(pass which, int64_t tokens, int64_t in, int64_t out, sw_dtype dtype)
{
    sw_array w = {cold(in * out), dtype}, x = {arrays[0], dtype}, y = {arrays[1], dtype};
    sw_array result = {arrays[2], dtype};
    if (which == FORWARD)
        return (sw_product){
            tokens, out, in, {x, in, false}, {w, out, false}, {result, out, false}, y, .accumulate = false};
    if (which == INPUT_GRADIENT)
        return (sw_product){
            tokens, in, out, {y, out, false}, {w, out, true}, {result, in, false}, .accumulate = false};
    w.dtype = SW_F32;
    return (sw_product){in, out, tokens, {x, in, true}, {y, out, false}, {w, out, false}, .accumulate = true};
}

static void measure_linear(sw_multiplier *ours, sw_onednn *onednn, int tokens, int in, int out)
{
    static const char *const passes[] = {"forward", "input gradient", "weight gradient"};
    for (pass which = FORWARD; which <= WEIGHT_GRADIENT; which++) {
        char name[64];
        snprintf(name, sizeof name, "product %d x %d x %d, %s", tokens, in, out, passes[which]);
        if (!strstr(name, filter))
            continue;
        double s[3][ROUNDS], gflop = 2e-9 * tokens * in * out;
        for (int round = 0; round < ROUNDS; round++) {
            sw_product p;
            TIME(s[0][round],
                 (p = linear(which, tokens, in, out, SW_F32), require(sw_multiplier_run(ours, &p))));
            TIME(s[1][round],
                 (p = linear(which, tokens, in, out, SW_BF16), require(sw_multiplier_run(ours, &p))));
            TIME(s[2][round],
                 (p = linear(which, tokens, in, out, SW_F32), require(sw_onednn_multiply(onednn, &p))));
        }
        printf("%-44s %7.1f GFLOP/s; bf16 %6.1f; oneDNN alone in fp32 %6.1f\n", name, gflop / median(s[0]),
               gflop / median(s[1]), gflop / median(s[2]));
    }
}

static void measure_products(const sw_cpu_kernels *k)
{
    static const int weights[][2] = {{768, 2304}, {768, 768}, {768, 3072}, {3072, 768}, {768, 4096}};
    sw_multiplier *ours = NULL;
    sw_onednn *onednn = NULL;
    require(sw_multiplier_create(k, &ours));
    require(sw_onednn_create(&onednn));
    measure_linear(ours, onednn, 64, 64, 192);
    for (int tokens = 256; tokens <= 1024; tokens *= 2)
        for (size_t i = 0; i < SW_COUNT(weights); i++)
            measure_linear(ours, onednn, tokens, weights[i][0], weights[i][1]);
    sw_onednn_destroy(onednn);
    sw_multiplier_destroy(ours);
}

/* ---- The rest ---- */

/* Counts the visible half of the pairs, in two products forward and five backward. */
static void measure_attention(const sw_cpu_kernels *k, int tokens, int heads, int head_dim, float dropout)
{
    int64_t width = (int64_t)heads * head_dim;
    sw_attention_problem p = {tokens,
                              tokens,
                              heads,
                              heads,
                              head_dim,
                              array(0),
                              sw_array_at(array(0), width),
                              sw_array_at(array(0), 2 * width),
                              3 * width,
                              3 * width,
                              .causal = true,
                              .scale = 0.125F,
                              .dropout = dropout,
                              .scratch = pool};
    sw_range all = {0, tokens};
    sw_attention_gradients g = {array(2),
                                array(1),
                                arrays[3],
                                all,
                                all,
                                .dq = array(4),
                                sw_array_at(array(4), width),
                                sw_array_at(array(4), 2 * width)};
    double flop = (double)tokens * (tokens + 1) * (double)width;
    char name[64];
    k->attention_forward(&p, all, g.out, arrays[3]);
    snprintf(name, sizeof name, "attention %d x %d x %d%s, forward", tokens, heads, head_dim,
             dropout > 0 ? ", dropout" : "");
    MEASURE(name, 2 * flop, "GFLOP/s", k->attention_forward(&p, all, g.out, arrays[3]));
    snprintf(name, sizeof name, "attention %d x %d x %d%s, backward", tokens, heads, head_dim,
             dropout > 0 ? ", dropout" : "");
    MEASURE(name, 5 * flop, "GFLOP/s", k->attention_backward(&p, &g));
}

/* Rates count the bytes read and written. */
static void measure_elementwise(const sw_cpu_kernels *k)
{
    const int64_t n = INT64_C(256) * 3072;
    const double bytes = 4 * (double)n;
    sw_array x = array(0), dy = array(1), y = array(2);
    MEASURE("convert to bf16", 1.5 * bytes, "GB/s", k->convert((sw_array){y.data, SW_BF16}, x, n));
    MEASURE("add", 3 * bytes, "GB/s", k->add(y, x, dy, n));
    MEASURE("gelu_forward", 2 * bytes, "GB/s", k->gelu_forward(y, x, n));
    MEASURE("gelu_backward", 3 * bytes, "GB/s", k->gelu_backward(y, (sw_array){0}, dy, x, n));
    MEASURE("gelu_tanh_forward", 2 * bytes, "GB/s", k->gelu_tanh_forward(y, x, n));
    MEASURE("gelu_tanh_backward", 3 * bytes, "GB/s", k->gelu_tanh_backward(y, (sw_array){0}, dy, x, n));
    MEASURE("dropout", 2 * bytes, "GB/s", k->dropout(y, x, n, 0.1F, 1, 0));
}

static void measure_rows(const sw_cpu_kernels *k)
{
    enum { ROWS = 1024, COLS = 768 };
    static const int32_t targets[ROWS];
    const double bytes = 4.0 * ROWS * COLS;
    sw_array x = array(0), dy = array(1), y = array(2);
    float *stats = arrays[3], *sums = arrays[4];
    MEASURE("add_rows", bytes, "GB/s", k->add_rows(sums, x, ROWS, COLS, COLS));
    MEASURE("layer_norm_forward", 2 * bytes, "GB/s",
            k->layer_norm_forward(y, stats, x, dy, dy, ROWS, COLS, 1e-5F));
    MEASURE("layer_norm_backward", 3 * bytes, "GB/s",
            k->layer_norm_backward(y, dy, x, stats, dy, ROWS, COLS));
    MEASURE("layer_norm_gain_backward", 2 * bytes, "GB/s",
            k->layer_norm_gain_backward(sums, dy, x, stats, ROWS, COLS, COLS));
    MEASURE("log_sum_exp", bytes, "GB/s", k->log_sum_exp(stats, 1, x, ROWS / 4, INT64_C(4) * COLS));
    MEASURE("cross_entropy_backward", 2 * bytes, "GB/s",
            k->cross_entropy_backward(y, x, stats, targets, arrays[1], ROWS / 4, INT64_C(4) * COLS, 0));
}

static void measure_updates(const sw_cpu_kernels *k)
{
    const int64_t n = POOL_FLOATS / 4;
    const double bytes = 4 * (double)n;
    const sw_adam_step adam = {1, 0, 0.999F, 0.1F, 0.95F, 0.05F, 1e-3F, 1, 1e-8F};
    const sw_sgd_step sgd = {1, 0, 1e-3F, 0.9F, 1, false};
    fill(pool, 2 * n);
    memset(pool + 2 * n, 0, (size_t)(2 * n) * sizeof *pool);
    MEASURE("sum_squares", 4 * bytes, "GB/s", k->sum_squares(pool, 4 * n));
    MEASURE("adam", 7 * bytes, "GB/s", k->adam(pool, NULL, pool + n, pool + 2 * n, pool + 3 * n, n, &adam));
    MEASURE("sgd", 5 * bytes, "GB/s", k->sgd(pool, NULL, pool + n, pool + 2 * n, n, &sgd));
}

int main(int argc, char **argv)
{
    filter = argc > 1 ? argv[1] : "";
    pool = allocate(POOL_FLOATS);
    for (int i = 0; i < N_ARRAYS; i++)
        arrays[i] = allocate(ARRAY_FLOATS);
    const sw_cpu_kernels *k = sw_cpu_kernels_up_to(SW_ISA_AMX);
    printf("Kernels: %s. Products in bf16 are %s.\n", k->isa, sw_has_bf16_products(k) ? "native" : "widened");
    measure_products(k);
    measure_attention(k, 32, 2, 32, 0);
    measure_attention(k, 256, 12, 64, 0);
    measure_attention(k, 256, 12, 64, 0.1F);
    measure_attention(k, 1024, 12, 64, 0);
    measure_elementwise(k);
    measure_rows(k);
    measure_updates(k);
    return EXIT_SUCCESS;
}
