#include "codelets/cpu/dropout.h"
#include "codelets/cpu/isa.h"
#include "codelets/cpu/plain/plain.h"

#include <float.h>
#include <math.h>

/* ---- Element-wise ---- */

static void convert(sw_array y, sw_array x, int64_t n)
{
    for (int64_t i = 0; i < n; i++)
        sw_array_set(y, i, sw_array_get(x, i));
}

static void add(sw_array y, sw_array a, sw_array b, int64_t n)
{
    for (int64_t i = 0; i < n; i++)
        sw_array_set(y, i, sw_array_get(a, i) + sw_array_get(b, i));
}

static float normal_cdf(float x)
{
    return 0.5F * erfcf(-x * (float)M_SQRT1_2);
}

static void gelu_forward(sw_array y, sw_array x, int64_t n)
{
    for (int64_t i = 0; i < n; i++) {
        float value = sw_array_get(x, i);
        sw_array_set(y, i, value * normal_cdf(value));
    }
}

static void gelu_backward(sw_array dx, sw_array y, sw_array dy, sw_array x, int64_t n)
{
    if (y.data)
        gelu_forward(y, x, n);
    for (int64_t i = 0; i < n; i++) {
        float value = sw_array_get(x, i);
        float density = expf(-0.5F * value * value) / sqrtf(2 * (float)M_PI);
        sw_array_set(dx, i, sw_array_get(dy, i) * (normal_cdf(value) + value * density));
    }
}

static const float GELU_SLOPE = (float)(M_2_SQRTPI * M_SQRT1_2), GELU_CUBIC = 0.044715F;

static float gelu_tanh_gate(float x)
{
    return 0.5F * (1 + tanhf(GELU_SLOPE * (x + GELU_CUBIC * x * x * x)));
}

static void gelu_tanh_forward(sw_array y, sw_array x, int64_t n)
{
    for (int64_t i = 0; i < n; i++) {
        float value = sw_array_get(x, i);
        sw_array_set(y, i, value * gelu_tanh_gate(value));
    }
}

static void gelu_tanh_backward(sw_array dx, sw_array y, sw_array dy, sw_array x, int64_t n)
{
    if (y.data)
        gelu_tanh_forward(y, x, n);
    for (int64_t i = 0; i < n; i++) {
        float value = sw_array_get(x, i), gate = gelu_tanh_gate(value);
        float d_gate = 2 * gate * (1 - gate) * GELU_SLOPE * (1 + 3 * GELU_CUBIC * value * value);
        sw_array_set(dx, i, sw_array_get(dy, i) * (gate + value * d_gate));
    }
}

static void dropout(sw_array y, sw_array x, int64_t n, float rate, uint64_t key, int64_t first)
{
    sw_dropout_rule rule = sw_dropout_rule_for(rate);
    for (int64_t i = 0; i < n; i++) {
        uint64_t stream = sw_dropout_element_stream(key, first + i);
        sw_array_set(y, i, sw_array_get(x, i) * sw_dropout_factor(rule, stream, (uint32_t)(first + i)));
    }
}

static void rope(sw_array y, sw_array x, const float *frequencies, int64_t first, int64_t rows, int64_t heads,
                 int64_t head_dim)
{
    int64_t half = head_dim / 2;
    for (int64_t r = 0; r < rows; r++)
        for (int64_t i = 0; i < half; i++) {
            float angle = (float)(first + r) * frequencies[i], cosine = cosf(angle), sine = sinf(angle);
            for (int64_t head = 0; head < heads; head++) {
                int64_t at = (r * heads + head) * head_dim + i;
                float low = sw_array_get(x, at), high = sw_array_get(x, at + half);
                sw_array_set(y, at, low * cosine - high * sine);
                sw_array_set(y, at + half, high * cosine + low * sine);
            }
        }
}

/* ---- Sums ---- */

static float sum_all(sw_array x, int64_t n)
{
    double sum = 0;
    for (int64_t i = 0; i < n; i++)
        sum += sw_array_get(x, i);
    return (float)sum;
}

static void add_rows(float *sum, sw_array x, int64_t rows, int64_t cols, int64_t stride)
{
    for (int64_t r = 0; r < rows; r++)
        for (int64_t c = 0; c < cols; c++)
            sum[c] += sw_array_get(x, r * stride + c);
}

static double sum_squares(const float *x, int64_t n)
{
    double sum = 0;
    for (int64_t i = 0; i < n; i++)
        sum += (double)x[i] * x[i];
    return sum;
}

/* ---- Layer norm ---- */

static float normalised(sw_array x, int64_t i, const float *stats, int64_t row)
{
    return (sw_array_get(x, i) - stats[2 * row]) * stats[2 * row + 1];
}

static void layer_norm_forward(sw_array y, float *stats, sw_array x, sw_array gain, sw_array bias,
                               int64_t rows, int64_t cols, float epsilon)
{
    for (int64_t r = 0; r < rows; r++) {
        double mean = 0, variance = 0;
        for (int64_t c = 0; c < cols; c++)
            mean += sw_array_get(x, r * cols + c);
        mean /= (double)cols;
        for (int64_t c = 0; c < cols; c++) {
            double deviation = sw_array_get(x, r * cols + c) - mean;
            variance += deviation * deviation;
        }
        stats[2 * r] = (float)mean;
        stats[2 * r + 1] = 1 / sqrtf((float)(variance / (double)cols) + epsilon);
        for (int64_t c = 0; c < cols; c++) {
            float scaled = normalised(x, r * cols + c, stats, r) * sw_array_get(gain, c);
            sw_array_set(y, r * cols + c, bias.data ? scaled + sw_array_get(bias, c) : scaled);
        }
    }
}

static void layer_norm_backward(sw_array dx, sw_array dy, sw_array x, const float *stats, sw_array gain,
                                int64_t rows, int64_t cols)
{
    for (int64_t r = 0; r < rows; r++) {
        double sum = 0, sum_along_x = 0;
        for (int64_t c = 0; c < cols; c++) {
            float g = sw_array_get(dy, r * cols + c) * sw_array_get(gain, c);
            sum += g;
            sum_along_x += g * normalised(x, r * cols + c, stats, r);
        }
        float mean = (float)(sum / (double)cols), mean_along_x = (float)(sum_along_x / (double)cols);
        for (int64_t c = 0; c < cols; c++) {
            float g = sw_array_get(dy, r * cols + c) * sw_array_get(gain, c);
            float centred = g - mean - normalised(x, r * cols + c, stats, r) * mean_along_x;
            sw_array_set(dx, r * cols + c, centred * stats[2 * r + 1]);
        }
    }
}

static void layer_norm_gain_backward(float *d_gain, sw_array dy, sw_array x, const float *stats, int64_t rows,
                                     int64_t cols, int64_t stride)
{
    for (int64_t r = 0; r < rows; r++)
        for (int64_t c = 0; c < cols; c++)
            d_gain[c] += sw_array_get(dy, r * stride + c) * normalised(x, r * stride + c, stats, r);
}

/* ---- RMS norm ---- */

static void rms_norm_forward(sw_array y, float *stats, sw_array x, sw_array gain, int64_t rows, int64_t cols,
                             float epsilon)
{
    for (int64_t r = 0; r < rows; r++) {
        double squares = 0;
        for (int64_t c = 0; c < cols; c++)
            squares += pow(sw_array_get(x, r * cols + c), 2);
        stats[2 * r] = 0;
        stats[2 * r + 1] = 1 / sqrtf((float)(squares / (double)cols) + epsilon);
        for (int64_t c = 0; c < cols; c++)
            sw_array_set(y, r * cols + c, normalised(x, r * cols + c, stats, r) * sw_array_get(gain, c));
    }
}

static void rms_norm_backward(sw_array dx, sw_array dy, sw_array x, const float *stats, sw_array gain,
                              int64_t rows, int64_t cols)
{
    for (int64_t r = 0; r < rows; r++) {
        float inverse = stats[2 * r + 1];
        double sum_along_x = 0;
        for (int64_t c = 0, i = r * cols; c < cols; c++, i++)
            sum_along_x += sw_array_get(dy, i) * sw_array_get(gain, c) * (sw_array_get(x, i) * inverse);
        float mean_along_x = (float)(sum_along_x / (double)cols);
        for (int64_t c = 0, i = r * cols; c < cols; c++, i++) {
            float g = sw_array_get(dy, i) * sw_array_get(gain, c);
            sw_array_set(dx, i, (g - sw_array_get(x, i) * inverse * mean_along_x) * inverse);
        }
    }
}

/* ---- Softmax and cross-entropy ---- */

/* The sum of exp(x - *largest). That is finite, so that a row of -infinity gives 0 and not NaN. */
static float sum_exp(sw_array x, int64_t n, float *largest)
{
    *largest = -FLT_MAX;
    for (int64_t i = 0; i < n; i++)
        *largest = fmaxf(*largest, sw_array_get(x, i));
    double sum = 0;
    for (int64_t i = 0; i < n; i++)
        sum += expf(sw_array_get(x, i) - *largest);
    return (float)sum;
}

static void softmax_forward(sw_array y, sw_array x, int64_t rows, int64_t cols, bool logarithm)
{
    for (int64_t r = 0; r < rows; r++) {
        float largest, total = sum_exp(sw_array_at(x, r * cols), cols, &largest);
        for (int64_t i = r * cols; i < (r + 1) * cols; i++) {
            float shifted = sw_array_get(x, i) - largest;
            sw_array_set(y, i, logarithm ? shifted - logf(total) : expf(shifted) / total);
        }
    }
}

static void softmax_backward(sw_array dx, sw_array dy, sw_array y, int64_t rows, int64_t cols, bool logarithm)
{
    for (int64_t r = 0; r < rows; r++) {
        double sum = 0;
        for (int64_t i = r * cols; i < (r + 1) * cols; i++)
            sum += sw_array_get(dy, i) * (logarithm ? 1 : sw_array_get(y, i));
        for (int64_t i = r * cols; i < (r + 1) * cols; i++) {
            float g = sw_array_get(dy, i), result = sw_array_get(y, i);
            sw_array_set(dx, i, logarithm ? g - expf(result) * (float)sum : result * (g - (float)sum));
        }
    }
}

static void log_sum_exp(float *lse, int64_t lse_stride, sw_array logits, int64_t rows, int64_t cols)
{
    for (int64_t r = 0; r < rows; r++) {
        float largest, total = sum_exp(sw_array_at(logits, r * cols), cols, &largest);
        lse[r * lse_stride] = largest + logf(total);
    }
}

static void cross_entropy_backward(sw_array d_logits, sw_array logits, const float *lse,
                                   const int32_t *targets, const float *d_terms, int64_t rows, int64_t cols,
                                   int64_t first_class)
{
    for (int64_t r = 0; r < rows; r++)
        for (int64_t c = 0; c < cols; c++) {
            float probability = expf(sw_array_get(logits, r * cols + c) - lse[r]);
            float d = d_terms[r] * (first_class + c == targets[r] ? probability - 1 : probability);
            sw_array_set(d_logits, r * cols + c, targets[r] < 0 || fabsf(d) < FLT_MIN ? 0 : d);
        }
}

/* ---- Updates ---- */

static float effective_gradient(float gradient, float weight, float scale, float l2)
{
    return l2 != 0 ? gradient * scale + l2 * weight : gradient * scale;
}

static void adam(float *weight, uint16_t *compute_copy, const float *gradient, float *mean, float *variance,
                 int64_t n, const sw_adam_step *step)
{
    for (int64_t i = 0; i < n; i++) {
        float g = effective_gradient(gradient[i], weight[i], step->gradient_scale, step->l2);
        mean[i] += step->one_minus_beta1 * (g - mean[i]);
        variance[i] = step->beta2 * variance[i] + step->one_minus_beta2 * g * g;
        float denominator = sqrtf(variance[i]) / step->correction2_sqrt + step->epsilon;
        weight[i] = weight[i] * step->shrink - step->step_size * (mean[i] / denominator);
        if (compute_copy)
            compute_copy[i] = sw_float_to_bf16(weight[i]);
    }
}

static void sgd(float *weight, uint16_t *compute_copy, const float *gradient, float *buffer, int64_t n,
                const sw_sgd_step *step)
{
    for (int64_t i = 0; i < n; i++) {
        float g = effective_gradient(gradient[i], weight[i], step->gradient_scale, step->l2);
        if (buffer) {
            buffer[i] = step->momentum * buffer[i] + step->gradient_gain * g;
            g = step->nesterov ? g + step->momentum * buffer[i] : buffer[i];
        }
        weight[i] -= step->lr * g;
        if (compute_copy)
            compute_copy[i] = sw_float_to_bf16(weight[i]);
    }
}

const sw_cpu_kernels sw_kernels_plain = {
    .isa = "plain",
    .convert = convert,
    .add = add,
    .gelu_forward = gelu_forward,
    .gelu_backward = gelu_backward,
    .gelu_tanh_forward = gelu_tanh_forward,
    .gelu_tanh_backward = gelu_tanh_backward,
    .unary_forward = sw_plain_unary_forward,
    .unary_backward = sw_plain_unary_backward,
    .binary_forward = sw_plain_binary_forward,
    .binary_backward = sw_plain_binary_backward,
    .dropout = dropout,
    .rope = rope,
    .sum = sum_all,
    .add_rows = add_rows,
    .sum_squares = sum_squares,
    .layer_norm_forward = layer_norm_forward,
    .layer_norm_backward = layer_norm_backward,
    .layer_norm_gain_backward = layer_norm_gain_backward,
    .rms_norm_forward = rms_norm_forward,
    .rms_norm_backward = rms_norm_backward,
    .softmax_forward = softmax_forward,
    .softmax_backward = softmax_backward,
    .log_sum_exp = log_sum_exp,
    .cross_entropy_backward = cross_entropy_backward,
    .attention_forward = sw_plain_attention_forward,
    .attention_backward = sw_plain_attention_backward,
    .adam = adam,
    .sgd = sgd,
};
