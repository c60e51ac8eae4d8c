/* Element types, shapes, and the macros that the other headers share. */
#ifndef SHARDWEAVE_TYPES_H
#define SHARDWEAVE_TYPES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define SW_API __attribute__((visibility("default")))

/* clang-format off */
#ifdef __cplusplus
#define SW_BEGIN_DECLS extern "C" {
#define SW_END_DECLS }
#define SW_LITERAL(type) type
#else
#define SW_BEGIN_DECLS
#define SW_END_DECLS
#define SW_LITERAL(type) (type)
#endif
/* clang-format on */

typedef enum sw_dtype { SW_F32, SW_BF16, SW_I32 } sw_dtype;

enum { SW_MAX_DIMS = 6, SW_MAX_INPUTS = 4 /* the most inputs of an operation */ };

/* The shape of a dense row-major array. The last axis is contiguous. */
typedef struct sw_shape {
    int n_dims;
    int64_t dims[SW_MAX_DIMS];
} sw_shape;

/* SW_SHAPE(3, 4) is the shape of three rows of four; SW_SCALAR has no axes. */
#define SW_SHAPE(...) (SW_LITERAL(sw_shape){SW_SEVENTH(__VA_ARGS__, 6, 5, 4, 3, 2, 1, 0), {__VA_ARGS__}})
#define SW_SCALAR (SW_LITERAL(sw_shape){0, {0}})
#define SW_SEVENTH(a, b, c, d, e, f, g, ...) g

#endif
