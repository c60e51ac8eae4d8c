/* The plain kernels: one element at a time, written to be read. They define what the vector kernels compute,
 * and serve the processors that have none. */
#ifndef SW_CODELETS_CPU_PLAIN_PLAIN_H
#define SW_CODELETS_CPU_PLAIN_PLAIN_H

#include "codelets/cpu/kernels.h"

static inline float sw_array_get(sw_array array, int64_t i)
{
    return array.dtype == SW_BF16 ? sw_bf16_to_float(((const uint16_t *)array.data)[i])
                                  : ((const float *)array.data)[i];
}

static inline void sw_array_set(sw_array array, int64_t i, float value)
{
    if (array.dtype == SW_BF16)
        ((uint16_t *)array.data)[i] = sw_float_to_bf16(value);
    else
        ((float *)array.data)[i] = value;
}

void sw_plain_unary_forward(sw_unary f, sw_array y, sw_array x, int64_t n);
void sw_plain_unary_backward(sw_unary f, sw_array dx, sw_array dy, sw_array x, int64_t n);
void sw_plain_binary_forward(sw_binary f, sw_array y, sw_array a, sw_array b, int64_t n);
void sw_plain_binary_backward(sw_binary f, sw_array da, sw_array db, sw_array y, sw_array dy, sw_array a,
                              sw_array b, int64_t n);

void sw_plain_attention_forward(const sw_attention_problem *problem, sw_range queries, sw_array out,
                                float *lse);
void sw_plain_attention_backward(const sw_attention_problem *problem,
                                 const sw_attention_gradients *gradients);

#endif
