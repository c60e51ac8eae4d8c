/* The functions of one and of two arguments, each with its derivatives. */
#include "codelets/cpu/plain/plain.h"

#include <math.h>

#define INLINE                                                                                               \
    static inline __attribute__((always_inline)) /* so that what a caller ignores is not computed */

typedef struct point {
    float value, slopes[2];
} point;

INLINE float sigmoid(float x)
{
    return 1 / (1 + expf(-x));
}

INLINE point unary(sw_unary f, float x)
{
    switch (f.kind) {
    case SW_EXP:
        return (point){expf(x), {expf(x)}};
    case SW_LOG:
        return (point){logf(x), {1 / x}};
    case SW_SQRT:
        return (point){sqrtf(x), {0.5F / sqrtf(x)}};
    case SW_RELU:
        return x <= 0 ? (point){0, {0}} : (point){x, {1}};
    case SW_LEAKY_RELU:
        return x <= 0 ? (point){f.slope * x, {f.slope}} : (point){x, {1}};
    case SW_SIGMOID:
        return (point){sigmoid(x), {sigmoid(x) * sigmoid(-x)}};
    case SW_TANH:
        return (point){tanhf(x), {4 * sigmoid(2 * x) * sigmoid(-2 * x)}};
    case SW_SILU:
        return (point){x * sigmoid(x), {sigmoid(x) * (1 + x * sigmoid(-x))}};
    case SW_AFFINE:
    default:
        return (point){f.slope * x + f.offset, {f.slope}};
    }
}

INLINE point binary(sw_binary f, float a, float b)
{
    switch (f) {
    case SW_MINUS:
        return (point){a - b, {1, -1}};
    case SW_TIMES:
        return (point){a * b, {b, a}};
    case SW_OVER:
        return (point){a / b, {1 / b, -(a / b) / b}};
    case SW_SWIGLU: {
        point gate = unary((sw_unary){.kind = SW_SILU}, a);
        return (point){gate.value * b, {gate.slopes[0] * b, gate.value}};
    }
    case SW_SQUARED_ERROR:
        return (point){(a - b) * (a - b), {2 * (a - b), 2 * (b - a)}};
    case SW_LOGISTIC_LOSS:
        return (point){a * (a > 0 ? 1 - b : -b) + log1pf(expf(-fabsf(a))), {sigmoid(a) - b, -a}};
    case SW_PLUS:
    default:
        return (point){a + b, {1, 1}};
    }
}

void sw_plain_unary_forward(sw_unary f, sw_array y, sw_array x, int64_t n)
{
    for (int64_t i = 0; i < n; i++)
        sw_array_set(y, i, unary(f, sw_array_get(x, i)).value);
}

void sw_plain_unary_backward(sw_unary f, sw_array dx, sw_array dy, sw_array x, int64_t n)
{
    for (int64_t i = 0; i < n; i++)
        sw_array_set(dx, i, sw_array_get(dy, i) * unary(f, sw_array_get(x, i)).slopes[0]);
}

void sw_plain_binary_forward(sw_binary f, sw_array y, sw_array a, sw_array b, int64_t n)
{
    for (int64_t i = 0; i < n; i++)
        sw_array_set(y, i, binary(f, sw_array_get(a, i), sw_array_get(b, i)).value);
}

void sw_plain_binary_backward(sw_binary f, sw_array da, sw_array db, sw_array y, sw_array dy, sw_array a,
                              sw_array b, int64_t n)
{
    for (int64_t i = 0; i < n; i++) {
        point at = binary(f, sw_array_get(a, i), sw_array_get(b, i));
        float g = sw_array_get(dy, i);
        if (y.data)
            sw_array_set(y, i, at.value);
        if (da.data)
            sw_array_set(da, i, g * at.slopes[0]);
        if (db.data)
            sw_array_set(db, i, g * at.slopes[1]);
    }
}
