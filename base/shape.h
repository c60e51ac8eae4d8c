/* Counting, comparing and showing shapes. */
#ifndef SW_BASE_SHAPE_H
#define SW_BASE_SHAPE_H

#include <shardweave/types.h>

int64_t sw_shape_size(sw_shape shape);
bool sw_shape_equal(sw_shape a, sw_shape b);

/* The last axis, and the product of the others. A scalar counts as [1]. */
int64_t sw_shape_columns(sw_shape shape);
int64_t sw_shape_rows(sw_shape shape);

/* "[3, 4]". Pass `.text` straight to a printf. */
typedef struct sw_shape_text {
    char text[24 * SW_MAX_DIMS];
} sw_shape_text;
sw_shape_text sw_shape_show(sw_shape shape);

#endif
