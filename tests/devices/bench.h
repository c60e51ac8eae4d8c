/* A worker on the accelerator that SHARDWEAVE_DEVICE names, and copies of arrays there. */
#ifndef SW_TESTS_DEVICES_BENCH_H
#define SW_TESTS_DEVICES_BENCH_H

#include "codelets/accelerator/launch.h"
#include "tests/kernels/buffers.h"

sw_worker *bench_open(void);
void bench_close(void);

/* A copy between guard bytes, `misalignment` elements after a multiple of 256 bytes. Of nothing it is
 * nothing.
 */
sw_array bench_put(sw_array array, int64_t n, int64_t misalignment);

/* Waits for the worker, and returns a copy that lasts until bench_clear(). */
sw_array bench_get(sw_array array, int64_t n);

/* Frees the arrays on both sides, and fails the test if a byte next to one has changed. */
void bench_clear(const char *what);

#endif
