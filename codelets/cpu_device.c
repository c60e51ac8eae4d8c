#include "codelets/cpu_device.h"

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

const sw_device sw_cpu_device = {
    .name = "cpu",
    .kind = SW_CPU,
    .nominal_speed = SW_SPEED(100e9, 20e9),
    .grain_s = 100e-6,
    .kernels_name = kernels_name,
    .prefers_bf16 = prefers_bf16,
    .worker_bytes = worker_bytes,
    .worker_create = worker_create,
    .worker_destroy = worker_destroy,
    .zero = zero,
    .multiply = multiply,
    .measure = sw_measure_cpu,
};
