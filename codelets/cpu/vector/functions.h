/* The functions of one and of two arguments. Those that need exponentials or logarithms over the whole range
 * of floats are left to the plain kernels. */
#ifndef SW_CODELETS_CPU_VECTOR_FUNCTIONS_H
#define SW_CODELETS_CPU_VECTOR_FUNCTIONS_H

#include "codelets/cpu/plain/plain.h"
#include "codelets/cpu/vector/vector.h"

typedef struct vec_point {
    vec value, slopes[2];
} vec_point;

INLINE vec_point vec_unary(sw_unary f, vec x)
{
    vec value, slope;
    switch (f.kind) {
    case SW_SQRT:
        return (vec_point){vec_sqrt(x), {0.5F / vec_sqrt(x)}};
    case SW_RELU:
        return (vec_point){vec_zero_where(x <= 0.0F, x), {vec_zero_where(x <= 0.0F, vec_all(1))}};
    case SW_LEAKY_RELU:
        slope = vec_select(x <= 0.0F, vec_all(f.slope), vec_all(1));
        return (vec_point){slope * x, {slope}};
    case SW_SIGMOID:
        value = vec_sigmoid(x, &slope);
        return (vec_point){value, {slope}};
    case SW_TANH:
        value = vec_tanh(x, &slope);
        return (vec_point){value, {slope}};
    case SW_SILU:
        value = vec_sigmoid(x, &slope);
        return (vec_point){x * value, {vec_fma(x, slope, value)}};
    case SW_AFFINE:
    default:
        return (vec_point){f.slope * x + f.offset, {vec_all(f.slope)}};
    }
}

INLINE vec_point vec_binary(sw_binary f, vec a, vec b)
{
    switch (f) {
    case SW_MINUS:
        return (vec_point){a - b, {vec_all(1), vec_all(-1)}};
    case SW_TIMES:
        return (vec_point){a * b, {b, a}};
    case SW_OVER:
        return (vec_point){a / b, {1.0F / b, -(a / b) / b}};
    case SW_SWIGLU: {
        vec_point gate = vec_unary((sw_unary){.kind = SW_SILU}, a);
        return (vec_point){gate.value * b, {gate.slopes[0] * b, gate.value}};
    }
    case SW_SQUARED_ERROR:
        return (vec_point){(a - b) * (a - b), {2.0F * (a - b), 2.0F * (b - a)}};
    case SW_PLUS:
    default:
        return (vec_point){a + b, {vec_all(1), vec_all(1)}};
    }
}

static void unary_forward(sw_unary f, sw_array y, sw_array x, int64_t n)
{
    if (f.kind == SW_EXP || f.kind == SW_LOG)
        sw_plain_unary_forward(f, y, x, n);
    else
        for (int64_t i = 0; i < n; i += LANES)
            vec_store(y, i, n, vec_unary(f, vec_load(x, i, n)).value);
}

static void unary_backward(sw_unary f, sw_array dx, sw_array dy, sw_array x, int64_t n)
{
    if (f.kind == SW_EXP || f.kind == SW_LOG)
        sw_plain_unary_backward(f, dx, dy, x, n);
    else
        for (int64_t i = 0; i < n; i += LANES)
            vec_store(dx, i, n, vec_load(dy, i, n) * vec_unary(f, vec_load(x, i, n)).slopes[0]);
}

INLINE void binary_forward_as(sw_binary f, sw_array y, sw_array a, sw_array b, int64_t n)
{
    for (int64_t i = 0; i < n; i += LANES)
        vec_store(y, i, n, vec_binary(f, vec_load(a, i, n), vec_load(b, i, n)).value);
}

/* Models spend their time in SwiGLU, so it gets loops of its own. */
static void binary_forward(sw_binary f, sw_array y, sw_array a, sw_array b, int64_t n)
{
    if (f == SW_LOGISTIC_LOSS)
        sw_plain_binary_forward(f, y, a, b, n);
    else if (f == SW_SWIGLU)
        binary_forward_as(SW_SWIGLU, y, a, b, n);
    else
        binary_forward_as(f, y, a, b, n);
}

INLINE void binary_backward_as(sw_binary f, sw_array da, sw_array db, sw_array y, sw_array dy, sw_array a,
                               sw_array b, int64_t n)
{
    for (int64_t i = 0; i < n; i += LANES) {
        vec_point at = vec_binary(f, vec_load(a, i, n), vec_load(b, i, n));
        vec g = vec_load(dy, i, n);
        if (y.data)
            vec_store(y, i, n, at.value);
        if (da.data)
            vec_store(da, i, n, g * at.slopes[0]);
        if (db.data)
            vec_store(db, i, n, g * at.slopes[1]);
    }
}

static void binary_backward(sw_binary f, sw_array da, sw_array db, sw_array y, sw_array dy, sw_array a,
                            sw_array b, int64_t n)
{
    if (f == SW_LOGISTIC_LOSS)
        sw_plain_binary_backward(f, da, db, y, dy, a, b, n);
    else if (f == SW_SWIGLU)
        binary_backward_as(SW_SWIGLU, da, db, y, dy, a, b, n);
    else
        binary_backward_as(f, da, db, y, dy, a, b, n);
}

#endif
