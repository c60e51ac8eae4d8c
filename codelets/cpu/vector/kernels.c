/* The vector kernels. This file is compiled once for each instruction set, so the kernels are static
 * functions in headers, and the table is its only symbol. */
#include "codelets/cpu/vector/attention_floats.h"
#include "codelets/cpu/vector/elementwise.h"
#include "codelets/cpu/vector/functions.h"
#include "codelets/cpu/vector/rows.h"

const sw_cpu_kernels VECTOR_KERNELS = {
    .isa = VECTOR_ISA,
    .convert = convert,
    .add = add,
    .gelu_forward = gelu_forward,
    .gelu_backward = gelu_backward,
    .gelu_tanh_forward = gelu_tanh_forward,
    .gelu_tanh_backward = gelu_tanh_backward,
    .unary_forward = unary_forward,
    .unary_backward = unary_backward,
    .binary_forward = binary_forward,
    .binary_backward = binary_backward,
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
    .attention_forward = attention_forward,
    .attention_backward = attention_backward,
    .adam = adam,
    .sgd = sgd,
};
