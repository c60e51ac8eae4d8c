/* A sharded tensor, as the rest of the library sees it. */
#ifndef SW_TASKS_TRAINER_TENSOR_H
#define SW_TASKS_TRAINER_TENSOR_H

#include "context/context.h"
#include "mesh/redistribute.h"

struct sw_tensor {
    sw_context *context; /* that it holds */
    sw_tensor_layout layout;
    sw_box box;
    float *data;
};

/* sw_tensor_copy(), with staging so small that small tensors move as large ones do. */
sw_status sw_tensor_copy_with(sw_tensor *to, const sw_tensor *from, int64_t staging_bytes);

#endif
