/* Element-wise kernels and the optimizers' updates. */
#ifndef SW_CODELETS_CPU_VECTOR_ELEMENTWISE_H
#define SW_CODELETS_CPU_VECTOR_ELEMENTWISE_H

#include "codelets/cpu/subnormals.h"
#include "codelets/cpu/vector/vector.h"

static void convert(sw_array y, sw_array x, int64_t n)
{
    for (int64_t i = 0; i < n; i += LANES)
        vec_store(y, i, n, vec_load(x, i, n));
}

static void add(sw_array y, sw_array a, sw_array b, int64_t n)
{
    for (int64_t i = 0; i < n; i += LANES)
        vec_store(y, i, n, vec_load(a, i, n) + vec_load(b, i, n));
}

static void gelu_forward(sw_array y, sw_array x, int64_t n)
{
    for (int64_t i = 0; i < n; i += LANES) {
        vec value = vec_load(x, i, n), density;
        vec_store(y, i, n, value * vec_normal_cdf(value, &density));
    }
}

static void gelu_backward(sw_array dx, sw_array y, sw_array dy, sw_array x, int64_t n)
{
    for (int64_t i = 0; i < n; i += LANES) {
        vec value = vec_load(x, i, n), density, cdf = vec_normal_cdf(value, &density);
        vec_store(dx, i, n, vec_load(dy, i, n) * vec_fma(value, density, cdf));
        if (y.data)
            vec_store(y, i, n, value * cdf);
    }
}

/* The tanh form of GELU is x * sigmoid(GELU_LINEAR x + GELU_CUBIC x^3). */
static const float GELU_LINEAR = 1.59576912F, GELU_CUBIC = 1.59576912F * 0.044715F;

INLINE vec gelu_tanh_gate(vec x, vec *slope)
{
    return vec_sigmoid(x * vec_fma(x * x, vec_all(GELU_CUBIC), vec_all(GELU_LINEAR)), slope);
}

static void gelu_tanh_forward(sw_array y, sw_array x, int64_t n)
{
    for (int64_t i = 0; i < n; i += LANES) {
        vec value = vec_load(x, i, n), slope;
        vec_store(y, i, n, value * gelu_tanh_gate(value, &slope));
    }
}

static void gelu_tanh_backward(sw_array dx, sw_array y, sw_array dy, sw_array x, int64_t n)
{
    for (int64_t i = 0; i < n; i += LANES) {
        vec value = vec_load(x, i, n), slope, gate = gelu_tanh_gate(value, &slope);
        vec inner_slope = vec_fma(value * value, vec_all(3 * GELU_CUBIC), vec_all(GELU_LINEAR));
        vec_store(dx, i, n, vec_load(dy, i, n) * vec_fma(value, slope * inner_slope, gate));
        if (y.data)
            vec_store(y, i, n, value * gate);
    }
}

static void dropout(sw_array y, sw_array x, int64_t n, float rate, uint64_t key, int64_t first)
{
    sw_dropout_rule rule = sw_dropout_rule_for(rate);
    for (int64_t begin = 0, end = 0; begin < n; begin = end) {
        uint64_t stream = sw_dropout_element_stream(key, first + begin);
        end = sw_min(n, begin + (INT64_C(1) << 32) - (uint32_t)(first + begin));
        for (int64_t i = begin; i < end; i += LANES)
            vec_store(y, i, end,
                      vec_load(x, i, end) * vec_dropout_factor(rule, stream, (uint32_t)(first + i)));
    }
}

static void rope(sw_array y, sw_array x, const float *frequencies, int64_t first, int64_t rows, int64_t heads,
                 int64_t head_dim)
{
    int64_t half = head_dim / 2;
    for (int64_t r = 0; r < rows; r++)
        for (int64_t i = 0; i < half; i += LANES) {
            vec cosine, sine = vec_sine((float)(first + r) * vec_load(floats(frequencies), i, half), &cosine);
            for (int64_t h = r * heads; h < (r + 1) * heads; h++) {
                sw_array from = sw_array_at(x, h * head_dim), to = sw_array_at(y, h * head_dim);
                vec low = vec_load(from, i, half), high = vec_load(from, half + i, head_dim);
                vec_store(to, i, half, low * cosine - high * sine);
                vec_store(to, half + i, head_dim, high * cosine + low * sine);
            }
        }
}

/* ---- Updates. Where gradients stay zero, the moments decay into the subnormals, hence the flushing. ---- */

INLINE vec effective_gradient(vec gradient, vec weight, float scale, float l2)
{
    return l2 != 0 ? gradient * scale + l2 * weight : gradient * scale;
}

INLINE void store_weights(float *weight, uint16_t *compute_copy, int64_t i, int64_t n, vec w)
{
    vec_store(floats(weight), i, n, w);
    if (compute_copy)
        vec_store((sw_array){compute_copy, SW_BF16}, i, n, w);
}

static void adam(float *weight, uint16_t *compute_copy, const float *gradient, float *mean, float *variance,
                 int64_t n, const sw_adam_step *step)
{
    const sw_adam_step s = *step;
    unsigned mode = sw_flush_subnormals();
    for (int64_t i = 0; i < n; i += LANES) {
        vec w = vec_load(floats(weight), i, n);
        vec g = effective_gradient(vec_load(floats(gradient), i, n), w, s.gradient_scale, s.l2);
        vec m = vec_load(floats(mean), i, n);
        m += s.one_minus_beta1 * (g - m);
        vec v = s.beta2 * vec_load(floats(variance), i, n) + s.one_minus_beta2 * g * g;
        vec denominator = vec_sqrt(v) / s.correction2_sqrt + s.epsilon;
        vec_store(floats(mean), i, n, m);
        vec_store(floats(variance), i, n, v);
        store_weights(weight, compute_copy, i, n, w * s.shrink - s.step_size * (m / denominator));
    }
    sw_restore_subnormals(mode);
}

static void sgd(float *weight, uint16_t *compute_copy, const float *gradient, float *buffer, int64_t n,
                const sw_sgd_step *step)
{
    const sw_sgd_step s = *step;
    unsigned mode = sw_flush_subnormals();
    for (int64_t i = 0; i < n; i += LANES) {
        vec w = vec_load(floats(weight), i, n);
        vec g = effective_gradient(vec_load(floats(gradient), i, n), w, s.gradient_scale, s.l2);
        if (buffer) {
            vec b = s.momentum * vec_load(floats(buffer), i, n) + s.gradient_gain * g;
            vec_store(floats(buffer), i, n, b);
            g = s.nesterov ? g + s.momentum * b : b;
        }
        store_weights(weight, compute_copy, i, n, w - s.lr * g);
    }
    sw_restore_subnormals(mode);
}

#endif
