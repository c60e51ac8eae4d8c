/* An accelerator's worker, its memory, and the measurement of its speed. */
#include "codelets/accelerator/launch.h"

#include "base/clock.h"

#include <math.h>
#include <pthread.h>
#include <stdlib.h>

static const sw_device *opened;

sw_status sw_accelerator_open(const sw_device *device, int index)
{
    sw_status status = device->driver->open(index);
    if (status == SW_OK)
        opened = device;
    else
        device->driver->close();
    return status;
}

void sw_accelerator_close(const sw_device *device)
{
    if (opened == device)
        device->driver->close();
    opened = NULL;
}

/* ---- Memory ---- */

void sw_stream_zero(sw_worker *worker, void *data, int64_t bytes)
{
    sw_array y = {data, ((uintptr_t)data | (uintptr_t)bytes) % 4 ? SW_BF16 : SW_F32};
    sw_launch_items(worker, "zero", (sw_arguments){{sw_place_of(y)}, .n = bytes / sw_dtype_bytes(y.dtype)});
}

static sw_status add_segment(sw_stream *stream, int64_t bytes, char **address)
{
    int number = 0;
    while (number < SW_SEGMENTS && stream->segments[number].bytes)
        number++;
    int64_t largest = stream->driver->largest_segment_bytes();
    if (number == SW_SEGMENTS || bytes > largest)
        return sw_fail(SW_ERR_MEMORY,
                       "the %s device allocates at most %lld MiB at once; lower SHARDWEAVE_DEVICE_MEMORY",
                       stream->base.device->name, (long long)(largest / SW_MIB));
    sw_status status = stream->driver->allocate(number, bytes, &stream->segments[number]);
    if (status != SW_OK)
        return sw_fail(status,
                       "cannot allocate %lld MiB on the %s device (%s); lower SHARDWEAVE_DEVICE_MEMORY",
                       (long long)sw_ceil_div(bytes, SW_MIB), stream->base.device->name, sw_last_error());
    *address = stream->segments[number].address;
    return SW_OK;
}

sw_status sw_stream_allocate(sw_worker *worker, const int64_t *bytes, size_t n, void **addresses)
{
    sw_stream *stream = (sw_stream *)worker;
    int64_t largest = stream->driver->largest_segment_bytes();
    for (size_t first = 0, end = 0; first < n; first = end) {
        int64_t total = 0;
        while (end < n && (total == 0 || total + sw_round_up(bytes[end], SW_DEVICE_ALIGNMENT) <= largest))
            total += sw_round_up(bytes[end++], SW_DEVICE_ALIGNMENT);
        char *segment = NULL;
        if (total > 0)
            SW_TRY(add_segment(stream, total, &segment));
        sw_stream_zero(worker, segment, total);
        for (int64_t at = 0; first < end; at += sw_round_up(bytes[first++], SW_DEVICE_ALIGNMENT))
            addresses[first] = bytes[first] ? segment + at : NULL;
    }
    SW_TRY(sw_stream_flush(worker));
    return stream->driver->finish();
}

const sw_segment *sw_stream_segment(const sw_stream *stream, const void *address)
{
    for (const sw_segment *each = stream->segments; each < stream->segments + SW_SEGMENTS; each++)
        if ((uintptr_t)address - (uintptr_t)each->address < (uintptr_t)each->bytes)
            return each;
    return NULL;
}

/* ---- Workers ---- */

void sw_stream_destroy(sw_worker *worker)
{
    sw_stream *stream = (sw_stream *)worker;
    if (!stream)
        return;
    stream->driver->finish();
    for (const struct sw_loaded_kernel *kernel = stream->kernels; kernel->name; kernel++)
        stream->driver->drop_kernel(kernel->handle);
    for (int i = 0; i < SW_SEGMENTS && stream->segments[i].bytes; i++)
        stream->driver->release(&stream->segments[i]);
    free(stream);
}

sw_status sw_stream_create(int64_t isa, int64_t scratch_bytes, sw_worker **worker)
{
    sw_stream *stream = calloc(1, sizeof *stream);
    if (!stream)
        return sw_fail_memory("a worker");
    stream->base.device = opened;
    stream->driver = opened->driver;
    stream->is_plain = isa == 0;
    sw_status status = add_segment(stream, opened->workspace_bytes + scratch_bytes + SW_DEVICE_ALIGNMENT,
                                   &stream->workspace);
    if (status != SW_OK) {
        sw_stream_destroy(&stream->base);
        return status;
    }
    stream->base.scratch = stream->workspace + opened->workspace_bytes;
    *worker = &stream->base;
    return SW_OK;
}

/* ---- Speed ---- */

enum { LARGEST_SIDE = 4096, STREAMED = LARGEST_SIDE * LARGEST_SIDE };

/* A product of this side, or with none a pass through memory. The first round warms up. */
static sw_status time_work(sw_worker *worker, int64_t side, sw_dtype dtype, double *seconds)
{
    sw_array a = {worker->scratch, SW_F32}, c = sw_array_at(a, STREAMED);
    sw_matrix operand = {{a.data, dtype}, side, false};
    for (int round = 0; round < 2; round++) {
        double start_s = sw_now_s();
        if (side)
            SW_TRY(sw_multiply_on_stream(
                worker, &(sw_product){side, side, side, operand, operand, .c = {c, side, false}}));
        else
            SW_TRY(sw_launch_items(
                worker, "add",
                (sw_arguments){{sw_place_of(c), sw_place_of(c), sw_place_of(a)}, .n = STREAMED}));
        SW_TRY(opened->driver->finish());
        *seconds = sw_now_s() - start_s;
    }
    return SW_OK;
}

/* Devices differ ten thousandfold, so the product grows until it takes a while. The other kinds of kernel are
 * taken to keep up with products and with memory. */
static sw_status time_kernels(sw_worker *worker, sw_dtype dtype, sw_speed *speed)
{
    double seconds = 0, flops_per_s = 0;
    sw_stream_zero(worker, worker->scratch, (int64_t)sizeof(float) * 2 * STREAMED);
    for (int64_t side = 128; side <= LARGEST_SIDE && seconds < 10e-3; side *= 2) {
        SW_TRY(time_work(worker, side, dtype, &seconds));
        flops_per_s = 2 * pow((double)side, 3) / seconds;
    }
    SW_TRY(time_work(worker, 0, SW_F32, &seconds));
    *speed = (sw_speed)SW_SPEED(flops_per_s, 3.0 * sizeof(float) * STREAMED / seconds);
    return SW_OK;
}

sw_status sw_accelerator_measure(const sw_device *device, sw_dtype dtype, sw_speed *speed)
{
    static pthread_mutex_t one_at_a_time = PTHREAD_MUTEX_INITIALIZER;
    *speed = device->nominal_speed;
    if (opened != device)
        return SW_OK;
    pthread_mutex_lock(&one_at_a_time);
    sw_worker *worker = NULL;
    sw_status status = sw_stream_create(0, (int64_t)sizeof(float) * 2 * STREAMED, &worker);
    if (status == SW_OK)
        status = time_kernels(worker, dtype, speed);
    sw_stream_destroy(worker);
    pthread_mutex_unlock(&one_at_a_time);
    return status;
}
