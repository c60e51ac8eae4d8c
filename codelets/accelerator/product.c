/* Any sw_product, in terms of those that a driver takes. An operand of the wrong type passes through the
 * workspace, in blocks that fit there. Where the driver has no epilogue for a bias or an addend, kernels of
 * ours put those in the result first. */
#include "codelets/accelerator/launch.h"

typedef struct staging {
    sw_stream *stream;
    const sw_product *whole;
    sw_dtype dtype;  /* of a and b */
    bool a, b, c;    /* which are staged */
    int64_t m, n, k; /* of a block */
} staging;

static int64_t room_for(bool staged, int64_t elements, sw_dtype dtype)
{
    return staged ? sw_round_up(elements * sw_dtype_bytes(dtype), SW_DEVICE_ALIGNMENT) : 0;
}

static staging plan_staging(sw_stream *stream, const sw_product *p)
{
    const sw_driver *driver = stream->driver;
    bool is_bf16 =
        stream->base.device->prefers_bf16(0) && (p->a.array.dtype == SW_BF16 || p->b.array.dtype == SW_BF16);
    staging s = {stream, p, .dtype = is_bf16 ? SW_BF16 : SW_F32};
    s.a = p->a.array.dtype != s.dtype;
    s.b = p->b.array.dtype != s.dtype;
    s.m = sw_min(p->m, driver->longest_side);
    s.n = sw_min(p->n, driver->longest_side);
    s.k = sw_min(p->k, driver->longest_side);
    for (;;) {
        /* A bf16 result is rounded once. */
        s.c = p->c.array.dtype == SW_BF16 && (!is_bf16 || s.k < p->k || p->bias.data);
        int64_t of_a = room_for(s.a, s.m * s.k, s.dtype), of_b = room_for(s.b, s.k * s.n, s.dtype);
        int64_t of_c = room_for(s.c, s.m * s.n, SW_F32);
        if (of_a + of_b + of_c <= driver->staging_bytes)
            return s;
        int64_t *side = of_c >= of_a && of_c >= of_b ? (s.m > s.n ? &s.m : &s.n)
                        : of_a >= of_b               ? (s.m > s.k ? &s.m : &s.k)
                                                     : (s.n > s.k ? &s.n : &s.k);
        *side = sw_round_up(*side / 2, 64);
    }
}

static sw_matrix block_at(sw_matrix matrix, int64_t row, int64_t column)
{
    matrix.array = sw_array_at(matrix.array, matrix.transposed ? column * matrix.stride + row
                                                               : row * matrix.stride + column);
    return matrix;
}

static sw_matrix converted(const staging *s, sw_matrix block, int64_t rows, int64_t columns, void *room)
{
    sw_matrix copy = {{room, s->dtype}, block.transposed ? rows : columns, block.transposed};
    sw_move_block(&s->stream->base, copy, block, block.transposed ? columns : rows, copy.stride, false);
    return copy;
}

static sw_status multiply_block(const staging *s, int64_t row, int64_t column)
{
    const sw_product *p = s->whole;
    sw_worker *worker = &s->stream->base;
    char *for_a = s->stream->workspace, *for_b = for_a + room_for(s->a, s->m * s->k, s->dtype);
    sw_product block = {sw_min(s->m, p->m - row), sw_min(s->n, p->n - column), .accumulate = p->accumulate};
    sw_matrix result = block.c = block_at(p->c, row, column);
    if (s->c)
        block.c = (sw_matrix){{for_b + room_for(s->b, s->k * s->n, s->dtype), SW_F32}, block.n, false};
    if (s->c && p->accumulate)
        sw_move_block(worker, block.c, result, block.m, block.n, false);
    if (p->bias.data) {
        sw_move_block(worker, block.c, (sw_matrix){.array = sw_array_at(p->bias, column)}, block.m, block.n,
                      block.accumulate);
        block.accumulate = true;
    }
    for (int64_t at = 0; at < p->k; at += s->k) {
        block.k = sw_min(s->k, p->k - at);
        block.a = block_at(p->a, row, at);
        block.b = block_at(p->b, at, column);
        if (s->a)
            block.a = converted(s, block.a, block.m, block.k, for_a);
        if (s->b)
            block.b = converted(s, block.b, block.k, block.n, for_b);
        SW_TRY(sw_stream_flush(worker));
        sw_error_keep(&s->stream->failure, s->stream->driver->multiply(s->stream, &block));
        block.accumulate = true;
    }
    return s->c ? sw_move_block(worker, result, block.c, block.m, block.n, false) : sw_stream_flush(worker);
}

static sw_status multiply_nothing(sw_worker *worker, const sw_product *p)
{
    if (p->bias.data)
        return sw_move_block(worker, p->c, (sw_matrix){.array = p->bias}, p->m, p->n, p->accumulate);
    for (int64_t row = 0; row < p->m && !p->accumulate; row++)
        worker->device->zero(worker, block_at(p->c, row, 0).array.data,
                             p->n * sw_dtype_bytes(p->c.array.dtype));
    return sw_stream_flush(worker);
}

/* Returns whether the driver took the product with its bias and its addend. The bias must have the result's
 * type and be aligned, so one that is not passes through the workspace. */
static bool multiply_with_epilogue(sw_stream *stream, sw_product p)
{
    const sw_driver *driver = stream->driver;
    sw_dtype dtype = p.c.array.dtype;
    sw_array bias = p.bias;
    if (bias.data && (bias.dtype != dtype || (uintptr_t)bias.data % 16))
        p.bias = (sw_array){stream->workspace, dtype};
    if (!driver->has_epilogue || p.a.array.dtype != p.b.array.dtype ||
        (dtype == SW_BF16 && p.a.array.dtype != SW_BF16) ||
        room_for(true, p.n, dtype) > driver->staging_bytes || sw_max(p.m, p.k) > driver->longest_side ||
        !driver->has_epilogue(&p))
        return false;
    if (p.bias.data != bias.data)
        sw_move_block(&stream->base, (sw_matrix){p.bias, p.n, false}, (sw_matrix){bias, p.n, false}, 1, p.n,
                      false);
    if (sw_stream_flush(&stream->base) == SW_OK)
        sw_error_keep(&stream->failure, driver->multiply(stream, &p));
    return true;
}

static sw_status multiply(sw_worker *worker, sw_product p)
{
    bool is_empty = p.m == 0 || p.n == 0 || p.k == 0;
    if (!is_empty && (p.bias.data || p.onto) && multiply_with_epilogue((sw_stream *)worker, p))
        return sw_stream_flush(worker);
    if (p.onto)
        sw_move_block(worker, p.c, (sw_matrix){{(void *)p.onto, SW_F32}, p.c.stride, false}, p.m, p.n, false);
    if (is_empty)
        return multiply_nothing(worker, &p);
    staging s = plan_staging((sw_stream *)worker, &p);
    for (int64_t row = 0; row < p.m; row += s.m)
        for (int64_t column = 0; column < p.n; column += s.n)
            SW_TRY(multiply_block(&s, row, column));
    return SW_OK;
}

/* ---- Odd sides ----
 * The fast kernels for tensor cores want the sides along which operands lie to be multiples of 8. Where a
 * long one is not, as with GPT-2's vocabulary, its last few elements make a small product of their own. */

bool sw_is_odd_side(int64_t side)
{
    enum { LONG_SIDE = 1024 };
    return side > LONG_SIDE && side % 8;
}

static int64_t even_part(int64_t side, sw_matrix along)
{
    return sw_is_odd_side(side) && along.stride % 8 == 0 ? side / 64 * 64 : side;
}

sw_status sw_multiply_on_stream(sw_worker *worker, const sw_product *product)
{
    sw_product first = *product, rest = *product;
    if (!worker->device->prefers_bf16(0) || product->a.array.dtype != SW_BF16)
        return multiply(worker, first);
    if ((first.n = even_part(rest.n, rest.c)) < rest.n) {
        rest.n -= first.n;
        rest.b = block_at(rest.b, 0, first.n);
        rest.c = block_at(rest.c, 0, first.n);
        rest.bias = rest.bias.data ? sw_array_at(rest.bias, first.n) : rest.bias;
        rest.onto = rest.onto ? rest.onto + first.n : NULL;
    } else if (rest.a.transposed && (first.m = even_part(rest.m, rest.a)) < rest.m) {
        rest.m -= first.m;
        rest.a = block_at(rest.a, first.m, 0);
        rest.c = block_at(rest.c, first.m, 0);
        rest.onto = rest.onto ? rest.onto + first.m * rest.c.stride : NULL;
    } else if (!rest.a.transposed && rest.c.array.dtype == SW_F32 &&
               (first.k = even_part(rest.k, rest.a)) < rest.k) {
        rest = (sw_product){rest.m,
                            rest.n,
                            rest.k - first.k,
                            block_at(rest.a, 0, first.k),
                            block_at(rest.b, first.k, 0),
                            rest.c,
                            .accumulate = true};
    } else {
        return multiply(worker, first);
    }
    SW_TRY(multiply(worker, first));
    return multiply(worker, rest);
}
