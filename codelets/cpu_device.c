#include "codelets/cpu_device.h"

#include "base/clock.h"

#include <math.h>
#include <stdlib.h>

static const char *kernels_name(int64_t isa)
{
    return sw_cpu_kernels_up_to((sw_isa)isa)->isa;
}

static bool prefers_bf16(int64_t isa)
{
    return sw_has_bf16_products(sw_cpu_kernels_up_to((sw_isa)isa));
}

static int64_t worker_bytes(int64_t isa, sw_dtype dtype)
{
    return sw_multiplier_bytes(sw_cpu_kernels_up_to((sw_isa)isa), dtype);
}

static void worker_destroy(sw_worker *worker)
{
    if (!worker)
        return;
    sw_multiplier_destroy(((sw_cpu_worker *)worker)->multiplier);
    free(worker->scratch);
    free(worker);
}

static sw_status worker_create(int64_t isa, int64_t scratch_bytes, sw_worker **worker)
{
    sw_cpu_worker *made = calloc(1, sizeof *made);
    if (!made)
        return sw_fail_memory("a worker");
    made->base.device = &sw_cpu_device;
    made->kernels = sw_cpu_kernels_up_to((sw_isa)isa);
    made->base.scratch = aligned_alloc(64, (size_t)sw_round_up(scratch_bytes + 1, 64));
    sw_status status = made->base.scratch ? sw_multiplier_create(made->kernels, &made->multiplier)
                                          : sw_fail_memory("a worker's scratch memory");
    if (status == SW_OK)
        *worker = &made->base;
    else
        worker_destroy(&made->base);
    return status;
}

static void zero(sw_worker *worker, void *data, int64_t bytes)
{
    (void)worker;
    memset(data, 0, (size_t)bytes);
}

static sw_status multiply(sw_worker *worker, const sw_product *product)
{
    return sw_multiplier_run(((sw_cpu_worker *)worker)->multiplier, product);
}

/* The product is of a typical size, and packs both factors as a step must from memory; the arrays that are
 * added are larger than most caches. */
enum { SIDE = 768, STREAMED = 6 << 20, ROUNDS = 24 };

static sw_status time_kernels(const sw_cpu_worker *worker, sw_dtype dtype, sw_speed *speed)
{
    sw_array a = {worker->base.scratch, SW_F32}, b = sw_array_at(a, STREAMED);
    memset(a.data, 0, sizeof(float) * 2 * STREAMED);
    sw_product product = {.m = SIDE, .n = SIDE, .k = SIDE, .c = {b, SIDE, false}};
    product.a = (sw_matrix){{a.data, dtype}, SIDE, true};
    product.b = (sw_matrix){{sw_array_at(a, STREAMED / 2).data, dtype}, SIDE, false};
    double product_s = 0, stream_s = 0;
    for (int round = 0; round <= ROUNDS; round++) { /* the first warms up */
        double start_s = sw_now_s();
        SW_TRY(sw_multiplier_run(worker->multiplier, &product));
        double middle_s = sw_now_s();
        worker->kernels->add(a, a, b, STREAMED);
        product_s += round ? (middle_s - start_s) / ROUNDS : 0;
        stream_s += round ? (sw_now_s() - middle_s) / ROUNDS : 0;
    }
    *speed = (sw_speed){2 * pow(SIDE, 3) / product_s, 3.0 * sizeof(float) * STREAMED / stream_s};
    return SW_OK;
}

static sw_status measure(int64_t isa, sw_dtype dtype, sw_speed *speed)
{
    sw_worker *worker = NULL;
    SW_TRY(worker_create(isa, (int64_t)sizeof(float) * 2 * STREAMED, &worker));
    sw_status status = time_kernels((sw_cpu_worker *)worker, dtype, speed);
    worker_destroy(worker);
    return status;
}

const sw_device sw_cpu_device = {
    .name = "cpu",
    .kind = SW_CPU,
    .nominal_speed = {.flops_per_s = 100e9, .bytes_per_s = 20e9},
    .grain_s = 100e-6,
    .kernels_name = kernels_name,
    .prefers_bf16 = prefers_bf16,
    .worker_bytes = worker_bytes,
    .worker_create = worker_create,
    .worker_destroy = worker_destroy,
    .zero = zero,
    .multiply = multiply,
    .measure = measure,
};
