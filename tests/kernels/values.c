/* What agreement between twins cannot show: that the values are the right ones, at the extremes too. */
#include "tests/kernels/buffers.h"

#include <float.h>
#include <math.h>

static sw_array floats(float *data)
{
    return (sw_array){data, SW_F32};
}

static double gelu(double x)
{
    return x * erfc(-x * M_SQRT1_2) / 2;
}

static double gelu_tanh(double x)
{
    return x * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x))) / 2;
}

static void check_activation(const char *isa, double (*exact)(double), double slope_tolerance,
                             void (*forward)(sw_array, sw_array, int64_t),
                             void (*backward)(sw_array, sw_array, sw_array, sw_array, int64_t))
{
    enum { N = 4001 };
    static float x[N], y[N], dy[N], dx[N];
    for (int i = 0; i < N; i++) {
        x[i] = (float)(i - 2000) * 0.007F;
        dy[i] = 1;
    }
    x[0] = -1e6F;
    x[N - 1] = 1e6F;
    forward(floats(y), floats(x), N);
    backward(floats(dx), (sw_array){0}, floats(dy), floats(x), N);
    for (int i = 0; i < N; i++) {
        double h = 1e-5 * (1 + fabsf(x[i])), slope = (exact(x[i] + h) - exact(x[i] - h)) / (2 * h);
        CHECK(fabs(y[i] - exact(x[i])) <= 2 * FLT_EPSILON * fabsf(x[i]), "%s: f(%g) = %.9g", isa, x[i], y[i]);
        CHECK(fabs(dx[i] - slope) <= slope_tolerance, "%s: f'(%g) = %.9g, not %.9g", isa, x[i], dx[i], slope);
    }
}

TEST(gelu_and_its_slope_are_within_rounding_of_the_exact_ones)
{
    for (const sw_cpu_kernels *const *set = kernel_sets(); *set; set++) {
        const sw_cpu_kernels *k = *set;
        /* The plain tanh form takes 1 - gate where the gate is nearly 1, as PyTorch does. */
        double tanh_tolerance = k == kernel_sets()[0] ? 2e-6 : 3e-7;
        check_activation(k->isa, gelu, 3e-7, k->gelu_forward, k->gelu_backward);
        check_activation(k->isa, gelu_tanh, tanh_tolerance, k->gelu_tanh_forward, k->gelu_tanh_backward);
    }
}

TEST(narrowing_rounds_to_even_and_keeps_nans)
{
    uint32_t wide[] = {0x3f808000, 0x3f818000, 0x3f808001, 0x7f7fffff,
                       0xff800000, 0x7f800001, 0xffffffff, 0x80000000};
    const uint16_t wanted[] = {0x3f80, 0x3f82, 0x3f81, 0x7f80, 0xff80, 0x7fc0, 0xffff, 0x8000};
    for (const sw_cpu_kernels *const *set = kernel_sets(); *set; set++) {
        const sw_cpu_kernels *k = *set;
        uint16_t got[SW_COUNT(wide)];
        float x[SW_COUNT(wide)];
        k->convert((sw_array){got, SW_BF16}, floats(memcpy(x, wide, sizeof x)), SW_COUNT(wide));
        CHECK(memcmp(got, wanted, sizeof got) == 0, "%s rounds otherwise", k->isa);
    }
}

TEST(probabilities_are_accurate_and_never_subnormal)
{
    enum { N = 11000 };
    static float logits[N], d[N];
    for (int i = 0; i < N; i++)
        logits[i] = (float)i * -0.01F;
    const float lse = 0, one = 1, tiny = 1e-20F;
    const int32_t target = N;
    for (const sw_cpu_kernels *const *set = kernel_sets(); *set; set++) {
        const sw_cpu_kernels *k = *set;
        k->cross_entropy_backward(floats(d), floats(logits), &lse, &target, &one, 1, N, 0);
        for (int i = 0; i < N; i++)
            CHECK(fabs(d[i] - exp((double)logits[i])) <= FLT_EPSILON * exp((double)logits[i]) + 2e-28,
                  "%s: exp(%g) = %.9g", k->isa, logits[i], d[i]);
        k->cross_entropy_backward(floats(d), floats(logits), &lse, &target, &tiny, 1, N, 0);
        for (int i = 0; i < N; i++)
            CHECK(fpclassify(d[i]) != FP_SUBNORMAL, "%s: %g is subnormal", k->isa, d[i]);
    }
}

TEST(log_sum_exp_keeps_small_terms_and_takes_extremes)
{
    enum { N = 200000 };
    static float logits[N];
    for (int i = 1; i < N; i++)
        logits[i] = -17; /* each is under half a unit in the last place of the first's term */
    float rows[3][2] = {{-INFINITY, -INFINITY}, {-INFINITY, 3}, {-1e30F, 1e30F}}, lse[3];
    for (const sw_cpu_kernels *const *set = kernel_sets(); *set; set++) {
        const sw_cpu_kernels *k = *set;
        k->log_sum_exp(lse, 1, floats(logits), 1, N);
        CHECK(fabs(lse[0] - log(1 + (N - 1) * exp(-17))) < 1e-5, "%s: %.9g", k->isa, lse[0]);
        k->log_sum_exp(lse, 1, (sw_array){rows, SW_F32}, 3, 2);
        CHECK(lse[0] == -INFINITY && lse[1] == 3 && lse[2] == 1e30F, "%s: %g %g %g", k->isa, lse[0], lse[1],
              lse[2]);
    }
}

TEST(sum_squares_neither_overflows_nor_underflows)
{
    float x[35];
    for (const sw_cpu_kernels *const *set = kernel_sets(); *set; set++)
        for (int exponent = -100; exponent <= 100; exponent += 200) {
            for (size_t i = 0; i < SW_COUNT(x); i++)
                x[i] = ldexpf(1, exponent);
            CHECK((*set)->sum_squares(x, 35) == ldexp(35, 2 * exponent), "%s at 2^%d", (*set)->isa, exponent);
        }
}

TEST(layer_norm_backward_matches_finite_differences)
{
    enum { COLS = 19 };
    const sw_cpu_kernels *k = kernel_sets()[0];
    sw_array x = random_array(SW_F32, COLS, 1, 2), gain = random_array(SW_F32, COLS, 2, 2);
    sw_array dy = random_array(SW_F32, COLS, 3, 1), no_bias = {0};
    float y[COLS], stats[2], analytic[2][COLS] = {0};
    k->layer_norm_forward(floats(y), stats, x, gain, no_bias, 1, COLS, 1e-5F);
    k->layer_norm_backward(floats(analytic[0]), dy, x, stats, gain, 1, COLS);
    k->layer_norm_gain_backward(analytic[1], dy, x, stats, 1, COLS, COLS);
    for (int operand = 0; operand < 2; operand++)
        for (int c = 0; c < COLS; c++) {
            float *varied = (float *)(operand ? gain : x).data + c, centre = *varied;
            double slope = 0;
            for (int side = -1; side <= 1; side += 2) {
                *varied = centre + 0.01F * (float)side;
                k->layer_norm_forward(floats(y), stats, x, gain, no_bias, 1, COLS, 1e-5F);
                for (int i = 0; i < COLS; i++)
                    slope += (double)y[i] * sw_array_get(dy, i) * side / 0.02;
            }
            *varied = centre;
            CHECK(fabs(slope - analytic[operand][c]) < 2e-4, "operand %d, column %d: %g, not %g", operand, c,
                  analytic[operand][c], slope);
        }
    release_arrays("layer norm");
}

/* Each share has a standard deviation of at most 0.002. */
TEST(dropout_keeps_the_right_share_independently)
{
    enum { N = 1 << 16 };
    static float ones[N], a[N], b[N];
    for (int i = 0; i < N; i++)
        ones[i] = 1;
    const sw_cpu_kernels *k = sw_cpu_kernels_up_to(SW_ISA_AVX512);
    k->dropout(floats(a), floats(ones), N, 0.25F, 1, 0);
    const struct {
        uint64_t key;
        int64_t first;
    } others[] = {
        {2, 0}, {1, 1}, {1, 2}, {1, 768}, {1, 1 << 16}, {1, INT64_C(1) << 31}, {1, INT64_C(1) << 32}};
    for (size_t o = 0; o < SW_COUNT(others); o++) {
        k->dropout(floats(b), floats(ones), N, 0.25F, others[o].key, others[o].first);
        double mean = 0, both = 0;
        for (int i = 0; i < N; i++) {
            mean += b[i] / N;
            both += (double)(a[i] != 0 && b[i] != 0) / N;
        }
        CHECK(fabs(mean - 1) < 0.008 && fabs(both - 0.75 * 0.75) < 0.008, "mask %zu: mean %g, in common %g",
              o, mean, both);
    }
    k->dropout(floats(a), floats(ones), N, 0, 1, 0);
    CHECK(same_bits(floats(a), floats(ones), N), "a rate of 0 drops something");
    k->dropout(floats(a), floats(ones), N, 1, 1, 0);
    CHECK(k->sum_squares(a, N) == 0, "a rate of 1 keeps something");
}

TEST(vector_updates_flush_subnormals_and_then_restore_them)
{
    const sw_adam_step step = {1, 0, 1, 0.5F, 0.5F, 0.5F, 1, 1, 1e-8F};
    for (const sw_cpu_kernels *const *set = kernel_sets() + 1; *set; set++) {
        float weight = 1, gradient = 0, mean = FLT_MIN, variance = FLT_MIN;
        (*set)->adam(&weight, NULL, &gradient, &mean, &variance, 1, &step);
        CHECK(fpclassify(mean) != FP_SUBNORMAL && variance == 0, "%s: %g, %g", (*set)->isa, mean, variance);
        volatile float smallest = FLT_MIN;
        CHECK(smallest / 2 > 0, "%s left the thread flushing", (*set)->isa);
    }
}
