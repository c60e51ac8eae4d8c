#include "codelets/accelerator/launch.h"

_Static_assert(sizeof(long) == 8 && sizeof(sw_foreach_arguments) <= 976, "as kernels/arguments.h says");
_Static_assert(SW_BF16 == 1 && SW_I32 == 2 && SW_SILU == 8 && SW_LOGISTIC_LOSS == 6,
               "the kernels list these");

static sw_status keep(sw_stream *stream, sw_status status)
{
    sw_error_keep(&stream->failure, status);
    return sw_error_raise(&stream->failure);
}

static sw_status launch_now(sw_stream *stream, const char *name, int64_t n_groups, const void *arguments,
                            size_t bytes)
{
    struct sw_loaded_kernel *kernel = stream->kernels;
    while (kernel->name && kernel->name != name && strcmp(kernel->name, name) != 0)
        kernel++;
    if (!kernel->name)
        SW_TRY(stream->driver->load_kernel(name, &kernel->handle));
    kernel->name = name;
    if (n_groups > INT32_MAX)
        return sw_fail(SW_ERR_SHAPE, "the kernel %s cannot take %lld rows at once", name,
                       (long long)n_groups);
    sw_status status = stream->driver->launch(stream, kernel->handle, n_groups, arguments, bytes);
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
        keep(stream, launch_now(stream, "foreach_update", count_groups(batch), batch, sizeof *batch));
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

sw_status sw_launch(sw_worker *worker, const char *kernel, int64_t n_groups, const void *arguments,
                    size_t bytes)
{
    sw_stream *stream = (sw_stream *)worker;
    SW_TRY(sw_stream_flush(worker));
    return n_groups > 0 ? keep(stream, launch_now(stream, kernel, n_groups, arguments, bytes)) : SW_OK;
}

sw_status sw_launch_items(sw_worker *worker, const char *kernel, sw_arguments a)
{
    return sw_launch(worker, kernel, sw_groups_for(a.n), &a, sizeof a);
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
    a.part_begin = call->part.begin;
    a.part_end = call->part.end;
    a.key = call->key;
    a.n = n;
    return a;
}

sw_status sw_launch_over(const sw_call *call, const char *kernel, int64_t n, sw_arguments constants)
{
    return sw_launch_items(call->worker, kernel, with_call(constants, call, n));
}

sw_status sw_launch_rows(const sw_call *call, const char *kernel, sw_arguments constants)
{
    sw_arguments a = with_call(constants, call, call->rows);
    return sw_launch(call->worker, kernel, a.n, &a, sizeof a);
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

/* ---- Sums ---- */

sw_status sw_sum_doubles(sw_worker *worker, void *sum, int how, const void *doubles, int64_t n)
{
    return sw_launch_items(
        worker, "sum_doubles",
        (sw_arguments){{sw_place_at(sum), sw_place_at(doubles)}, {1, n}, .n = 1, .number = how});
}

sw_status sw_sum_all(sw_worker *worker, void *sum, int how, sw_array x, int64_t n, bool squares)
{
    enum { ITEM_TERMS = 16, MOST_GROUPS = 1024 };
    void *partial = ((sw_stream *)worker)->workspace;
    int64_t n_groups = sw_min(sw_ceil_div(n, ITEM_TERMS * SW_GROUP), MOST_GROUPS);
    sw_arguments a = {{sw_place_at(partial), sw_place_of(x)}, {n_groups, n}, .number = squares};
    sw_launch(worker, "sum_in_groups", n_groups, &a, sizeof a);
    return sw_sum_doubles(worker, sum, how, partial, n_groups);
}

sw_status sw_sum_columns(const sw_call *call, void *sums, sw_array dy, sw_array x, const void *stats)
{
    enum { SHORTEST_RUN = 32, MOST_RUNS = 128 };
    const sw_stream *stream = (const sw_stream *)call->worker;
    int64_t run = sw_max(SHORTEST_RUN, sw_ceil_div(call->rows, MOST_RUNS)),
            n_runs = sw_ceil_div(call->rows, run);
    int64_t most_columns = stream->driver->staging_bytes / (int64_t)sizeof(float) / n_runs;
    sw_place partial = sw_place_at(stream->workspace);
    for (int64_t at = 0; at < sw_length(call->part); at += most_columns) {
        int64_t columns = sw_min(most_columns, sw_length(call->part) - at);
        sw_launch_items(call->worker, "sum_columns",
                        (sw_arguments){{partial, sw_place_of(sw_array_at(dy, at)),
                                        sw_place_of(stats ? sw_array_at(x, at) : x), sw_place_at(stats)},
                                       {columns, call->widths[1]},
                                       .rows = call->rows,
                                       .n = n_runs * columns,
                                       .number = run});
        SW_TRY(sw_launch_items(call->worker, "sum_pieces",
                               (sw_arguments){{sw_place_at((float *)sums + at), partial},
                                              {columns, n_runs * columns},
                                              .n = columns}));
    }
    return SW_OK;
}

/* ---- Attention ---- */

sw_status sw_attend(sw_worker *worker, const sw_attention_arguments *p)
{
    sw_stream *stream = (sw_stream *)worker;
    bool done = false;
    SW_TRY(sw_stream_flush(worker));
    if (stream->driver->attend && !stream->is_plain)
        SW_TRY(keep(stream, stream->driver->attend(stream, p, &done)));
    if (done)
        return SW_OK;
    int64_t chunks = sw_ceil_div(p->head_dim, SW_HEAD_CHUNK);
    int64_t for_queries = sw_groups_for(p->own_queries * p->heads * chunks);
    if (!p->d_out.address)
        return sw_launch(worker, "attention_forward", for_queries, p, sizeof *p);
    sw_launch(worker, "attention_backward_queries", for_queries, p, sizeof *p);
    return sw_launch(worker, "attention_backward_keys", sw_groups_for(p->own_keys * p->kv_heads * chunks), p,
                     sizeof *p);
}
