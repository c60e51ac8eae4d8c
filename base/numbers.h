/* Integer arithmetic, element sizes and bf16. */
#ifndef SW_BASE_NUMBERS_H
#define SW_BASE_NUMBERS_H

#include <shardweave/types.h>

#include <string.h>

#define SW_COUNT(array) (sizeof(array) / sizeof *(array))
#define SW_KIB INT64_C(1024)
#define SW_MIB (1024 * SW_KIB)
#define SW_GIB (1024 * SW_MIB)

/* Of samples in a step, for the command and for predictions. A trainer is bounded by its budget. */
enum { SW_MAX_BATCH = 1 << 20 };

static inline int64_t sw_min(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

static inline int64_t sw_max(int64_t a, int64_t b)
{
    return a > b ? a : b;
}

static inline int64_t sw_ceil_div(int64_t a, int64_t b)
{
    return a / b + (a % b != 0);
}

static inline int64_t sw_round_up(int64_t a, int64_t multiple)
{
    return sw_ceil_div(a, multiple) * multiple;
}

/* False on overflow. */
static inline bool sw_checked_mul(int64_t a, int64_t b, int64_t *product)
{
    return !__builtin_mul_overflow(a, b, product);
}

static inline bool sw_checked_add(int64_t a, int64_t b, int64_t *sum)
{
    return !__builtin_add_overflow(a, b, sum);
}

/* The half-open interval [begin, end). */
typedef struct sw_range {
    int64_t begin, end;
} sw_range;

static inline int64_t sw_length(sw_range range)
{
    return range.end - range.begin;
}

/* The common part; of length zero, never less, if there is none. */
static inline sw_range sw_overlap(sw_range a, sw_range b)
{
    int64_t begin = sw_max(a.begin, b.begin);
    return (sw_range){begin, sw_max(begin, sw_min(a.end, b.end))};
}

/* Part `index` of [0, total) cut into `parts` runs whose lengths differ by at most one. */
static inline sw_range sw_part(int64_t total, int64_t parts, int64_t index)
{
    int64_t each = total / parts, longer = total % parts;
    return (sw_range){index * each + sw_min(index, longer), (index + 1) * each + sw_min(index + 1, longer)};
}

static inline int64_t sw_dtype_bytes(sw_dtype dtype)
{
    return dtype == SW_BF16 ? 2 : 4;
}

static inline float sw_bf16_to_float(uint16_t half)
{
    uint32_t bits = (uint32_t)half << 16;
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* Rounds to nearest even; a NaN stays a NaN. */
static inline uint16_t sw_float_to_bf16(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    if ((bits & 0x7fffffffU) > 0x7f800000U)
        return (uint16_t)(bits >> 16 | 0x40U);
    return (uint16_t)((bits + 0x7fffU + (bits >> 16 & 1U)) >> 16);
}

#endif
