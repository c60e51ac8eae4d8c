#include "tests/devices/bench.h"

#include <shardweave.h>

#include "context/context.h"

enum { ROOM_BYTES = 96 << 20, GUARD_BYTES = 256, GUARD = 0x7f };

static struct {
    sw_context *context;
    sw_stream *stream;
    char *guards[64];
    size_t n_guards;
    int64_t used_bytes;
} bench;

sw_worker *bench_open(void)
{
    sw_worker *worker = NULL;
    REQUIRE_OK(sw_context_create(NULL, &bench.context));
    const sw_device *device = bench.context->attachment.device;
    CU_ASSERT_FATAL(device->driver != NULL);
    REQUIRE_OK(device->worker_create(bench.context->config->isa, ROOM_BYTES, &worker));
    bench.stream = (sw_stream *)worker;
    return worker;
}

void bench_close(void)
{
    bench.stream->base.device->worker_destroy(&bench.stream->base);
    sw_context_destroy(bench.context);
}

static void copy(void *to, void *from, int64_t bytes)
{
    const sw_driver *driver = bench.stream->driver;
    REQUIRE_OK(sw_stream_flush(&bench.stream->base));
    if (bytes > 0)
        REQUIRE_OK(driver->copy(SW_WORK_QUEUE, (sw_address){sw_stream_segment(bench.stream, to), to},
                                (sw_address){sw_stream_segment(bench.stream, from), from}, bytes));
    REQUIRE_OK(driver->finish());
}

static void guard(char *place)
{
    char bytes[GUARD_BYTES];
    CU_ASSERT_FATAL(bench.n_guards < SW_COUNT(bench.guards));
    copy(bench.guards[bench.n_guards++] = place, memset(bytes, GUARD, sizeof bytes), GUARD_BYTES);
}

sw_array bench_put(sw_array array, int64_t n, int64_t misalignment)
{
    if (!array.data)
        return array;
    int64_t size = sw_dtype_bytes(array.dtype);
    char *place = (char *)bench.stream->base.scratch + bench.used_bytes + GUARD_BYTES + misalignment * size;
    bench.used_bytes += sw_round_up((n + misalignment) * size + 2L * GUARD_BYTES, SW_DEVICE_ALIGNMENT);
    CU_ASSERT_FATAL(bench.used_bytes <= ROOM_BYTES);
    guard(place - GUARD_BYTES);
    guard(place + n * size);
    copy(place, array.data, n * size);
    return (sw_array){place, array.dtype};
}

sw_array bench_get(sw_array array, int64_t n)
{
    sw_array here = poisoned_array(array.dtype, n);
    copy(here.data, array.data, n * sw_dtype_bytes(array.dtype));
    return here;
}

void bench_clear(const char *what)
{
    char wanted[GUARD_BYTES], got[GUARD_BYTES];
    memset(wanted, GUARD, sizeof wanted);
    for (size_t i = 0; i < bench.n_guards; i++) {
        copy(got, bench.guards[i], GUARD_BYTES);
        CHECK(memcmp(got, wanted, GUARD_BYTES) == 0, "%s wrote outside array %zu", what, i / 2);
    }
    bench.n_guards = 0;
    bench.used_bytes = 0;
    release_arrays(what);
}
