#include "codelets/accelerator/launch.h"

#include "codelets/ops/fusions.h"

_Static_assert(sizeof(long) == 8 && sizeof(sw_foreach_arguments) <= 976, "as kernels/arguments.h says");
_Static_assert(SW_BF16 == 1 && SW_I32 == 2 && SW_SILU == 8 && SW_LOGISTIC_LOSS == 6 && SW_REMADE == 5 &&
                   SW_ADDEND == 5 && SW_BF16_COPY == 6,
               "the kernels list these");

static sw_status keep(sw_stream *stream, sw_status status)
{
    sw_error_keep(&stream->failure, status);
    return sw_error_raise(&stream->failure);
}

static sw_status launch_now(sw_stream *stream, const char *name, sw_groups groups, const void *arguments,
                            size_t bytes)
{
    struct sw_loaded_kernel *kernel = stream->kernels;
    while (kernel->name && kernel->name != name && strcmp(kernel->name, name) != 0)
        kernel++;
    if (!kernel->name)
        SW_TRY(stream->driver->load_kernel(name, &kernel->handle));
    kernel->name = name;
    if (groups.n > INT32_MAX)
        return sw_fail(SW_ERR_SHAPE, "the kernel %s cannot take %lld rows at once", name,
                       (long long)groups.n);
    sw_status status = stream->driver->launch(stream, kernel->handle, groups, arguments, bytes);
    return status == SW_OK ? SW_OK : sw_fail(status, "the kernel %s: %s", name, sw_last_error());
}

/* ---- Updates, which touch nothing in common and so may change places ---- */

static int64_t count_groups(const sw_foreach_arguments *batch)
{
    long last = batch->n_tensors - 1;
    return last < 0 ? 0
                    : batch->tensors[last].first_group + sw_ceil_div(batch->tensors[last].n, SW_FOREACH_SPAN);
}

static void launch_updates(sw_stream *stream, sw_foreach_arguments *batch)
{
    if (count_groups(batch) > 0 && stream->failure.status == SW_OK)
        keep(stream, launch_now(stream, "foreach_update", (sw_groups){.n = count_groups(batch)}, batch,
                                sizeof *batch));
    batch->n_tensors = 0;
}

void sw_foreach_add(sw_worker *worker, const sw_foreach_arguments *one)
{
    sw_stream *stream = (sw_stream *)worker;
    sw_foreach_arguments *batch = stream->updates, *last = batch + SW_COUNT(stream->updates) - 1;
    const char *factors = (const char *)&one->factors;
    while (batch < last && batch->n_tensors &&
           memcmp((char *)&batch->factors, factors, sizeof one->factors) != 0)
        batch++;
    if (batch->n_tensors == SW_FOREACH_TENSORS ||
        memcmp((char *)&batch->factors, factors, sizeof one->factors) != 0)
        launch_updates(stream, batch);
    batch->factors = one->factors;
    batch->tensors[batch->n_tensors] = one->tensors[0];
    batch->tensors[batch->n_tensors].first_group = count_groups(batch);
    batch->n_tensors++;
}

sw_status sw_stream_flush(sw_worker *worker)
{
    sw_stream *stream = (sw_stream *)worker;
    for (size_t i = 0; i < SW_COUNT(stream->updates); i++)
        launch_updates(stream, &stream->updates[i]);
    return sw_error_raise(&stream->failure);
}

/* ---- Launches ---- */

static sw_status launch(sw_worker *worker, const char *kernel, sw_groups groups, const void *arguments,
                        size_t bytes)
{
    sw_stream *stream = (sw_stream *)worker;
    SW_TRY(sw_stream_flush(worker));
    return groups.n > 0 ? keep(stream, launch_now(stream, kernel, groups, arguments, bytes)) : SW_OK;
}

sw_status sw_launch(sw_worker *worker, const char *kernel, int64_t n_groups, const void *arguments,
                    size_t bytes)
{
    return launch(worker, kernel, (sw_groups){.n = n_groups}, arguments, bytes);
}

static sw_status launch_with(sw_worker *worker, const char *kernel, sw_groups groups, sw_arguments a)
{
    a.is_aligned = true;
    a.present = a.in_bf16 = 0;
    for (size_t i = 0; i < SW_COUNT(a.at); i++) {
        a.is_aligned &= a.at[i].address % 16 == 0;
        a.present |= (a.at[i].address != 0) << i;
        a.in_bf16 |= (a.at[i].dtype == SW_BF16) << i;
    }
    return launch(worker, kernel, groups, &a, sizeof a);
}

sw_status sw_launch_groups(sw_worker *worker, const char *kernel, int64_t n_groups, sw_arguments a)
{
    return launch_with(worker, kernel, (sw_groups){.n = n_groups}, a);
}

sw_status sw_launch_items(sw_worker *worker, const char *kernel, sw_arguments a)
{
    return sw_launch_groups(worker, kernel, sw_groups_for_packs(a.n), a);
}

static sw_arguments with_call(sw_arguments a, const sw_call *call, int64_t n)
{
    for (size_t i = 0; i < SW_COUNT(a.at); i++) {
        a.at[i] = sw_place_of(call->operands[i]);
        a.widths[i] = call->widths[i];
    }
    a.rows = call->rows;
    a.positions = call->positions;
    a.first_row = call->first_row;
    a.slab_begin = call->slab.begin;
    a.slab_end = call->slab.end;
    a.part_begin = call->part.begin;
    a.part_end = call->part.end;
    a.key = call->key;
    a.numbers = sw_place_at(call->packed.numbers);
    a.padded_length = call->packed.padded_length;
    a.n = n;
    return a;
}

sw_status sw_launch_over(const sw_call *call, const char *kernel, int64_t n, sw_arguments constants)
{
    return sw_launch_items(call->worker, kernel, with_call(constants, call, n));
}

sw_status sw_launch_rows(const sw_call *call, const char *kernel, sw_arguments constants)
{
    return sw_launch_groups(call->worker, kernel, call->rows, with_call(constants, call, call->rows));
}

sw_status sw_launch_long_rows(const sw_call *call, const char *kernel)
{
    return launch_with(call->worker, kernel, (sw_groups){call->rows, .are_wide = true},
                       with_call((sw_arguments){0}, call, call->rows));
}

sw_status sw_upload(sw_worker *worker, void *to, const void *from, int64_t bytes)
{
    sw_stream *stream = (sw_stream *)worker;
    SW_TRY(sw_stream_flush(worker));
    return bytes > 0 ? keep(stream, stream->driver->upload(stream, to, from, bytes)) : SW_OK;
}

sw_status sw_move_block(sw_worker *worker, sw_matrix y, sw_matrix x, int64_t rows, int64_t columns, bool add)
{
    if (!add && y.stride == columns && x.stride == columns)
        return sw_launch_items(
            worker, "copy",
            (sw_arguments){{sw_place_of(y.array), sw_place_of(x.array)}, .n = rows * columns});
    return sw_launch_items(worker, "move_block",
                           (sw_arguments){{sw_place_of(y.array), sw_place_of(x.array)},
                                          {y.stride, x.stride},
                                          .rows = rows,
                                          .n = rows * columns,
                                          .number = add});
}
