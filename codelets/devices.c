/* The table of devices, with the driver of each accelerator. */
#include "codelets/accelerator/launch.h"

static int64_t no_host_bytes(int64_t isa, sw_dtype dtype)
{
    (void)isa, (void)dtype;
    return 0;
}

static const char *cuda_kernels(int64_t isa)
{
    (void)isa;
    return "cuBLASLt";
}

static const char *opencl_kernels(int64_t isa)
{
    (void)isa;
    return "CLBlast";
}

static bool has_bf16(int64_t isa)
{
    (void)isa;
    return true;
}

static bool lacks_bf16(int64_t isa)
{
    (void)isa;
    return false;
}

static sw_status measure_cuda(const sw_benchmark *benchmark, sw_speed *speed)
{
    return sw_accelerator_measure(sw_device_of(SW_CUDA), benchmark->dtype, speed);
}

static sw_status measure_opencl(const sw_benchmark *benchmark, sw_speed *speed)
{
    return sw_accelerator_measure(sw_device_of(SW_OPENCL), benchmark->dtype, speed);
}

/* The grain makes a task of a whole unit, since StarPU resolves each dependency on the host. */
#define ACCELERATOR                                                                                          \
    .grain_s = 0.1, .worker_bytes = no_host_bytes, .worker_create = sw_stream_create,                        \
    .worker_destroy = sw_stream_destroy, .zero = sw_stream_zero, .multiply = sw_multiply_on_stream

static const sw_device cuda = {
    ACCELERATOR,
    .name = "cuda",
    .kind = SW_CUDA,
    .nominal_speed = SW_SPEED(200e12, 1.5e12),
    .kernels_name = cuda_kernels,
    .prefers_bf16 = has_bf16,
    .measure = measure_cuda,
    .driver = &sw_cuda_driver,
    .has_fabric = true,
    .workspace_bytes = SW_CUDA_STAGING_BYTES + SW_CUDA_LIBRARY_BYTES,
};

static const sw_device opencl = {
    ACCELERATOR,
    .name = "opencl",
    .kind = SW_OPENCL,
    .nominal_speed = SW_SPEED(5e12, 300e9),
    .kernels_name = opencl_kernels,
    .prefers_bf16 = lacks_bf16,
    .measure = measure_opencl,
    .driver = &sw_opencl_driver,
    .workspace_bytes = SW_OPENCL_STAGING_BYTES,
};

const sw_device *sw_device_of(sw_device_kind kind)
{
    return kind == SW_CUDA ? &cuda : kind == SW_OPENCL ? &opencl : &sw_cpu_device;
}
