#include "base/shape.h"

#include "base/text.h"

#include <string.h>

int64_t sw_shape_size(sw_shape shape)
{
    return sw_shape_rows(shape) * sw_shape_columns(shape);
}

int64_t sw_shape_columns(sw_shape shape)
{
    return shape.n_dims > 0 ? shape.dims[shape.n_dims - 1] : 1;
}

int64_t sw_shape_rows(sw_shape shape)
{
    int64_t rows = 1;
    for (int d = 0; d + 1 < shape.n_dims; d++)
        rows *= shape.dims[d];
    return rows;
}

bool sw_shape_equal(sw_shape a, sw_shape b)
{
    return a.n_dims == b.n_dims && memcmp(a.dims, b.dims, (size_t)a.n_dims * sizeof *a.dims) == 0;
}

sw_shape_text sw_shape_show(sw_shape shape)
{
    sw_shape_text shown = {"["};
    for (int d = 0; d < shape.n_dims; d++)
        sw_append(shown.text, sizeof shown.text, "%s%lld", d ? ", " : "", (long long)shape.dims[d]);
    sw_append(shown.text, sizeof shown.text, "]");
    return shown;
}
