/* The device interface. Nothing above it knows one kind of device from another. */
#ifndef SW_CODELETS_DEVICE_H
#define SW_CODELETS_DEVICE_H

#include "base/error.h"
#include "codelets/cpu/matmul.h"

typedef enum sw_device_kind { SW_CPU, SW_CUDA, SW_OPENCL, SW_N_DEVICE_KINDS } sw_device_kind;

/* In a table by kind: one implementation that serves every accelerator. */
#define SW_ON_ACCELERATORS(function) [SW_CUDA] = (function), [SW_OPENCL] = (function)

typedef struct sw_call sw_call;
typedef struct sw_codelet sw_codelet;

/* What one worker's calls share. Each device's own struct begins with this. */
typedef struct sw_worker {
    const struct sw_device *device;
    void *scratch; /* aligned to 64; nothing in it outlives a call */
} sw_worker;

/* One worker's speed in each kind of kernel. The work of those that multiply no matrices is counted in flops
 * too, as their operations estimate it. */
typedef struct sw_speed {
    double flops_per_s; /* in matrix products */
    double bytes_per_s; /* through memory */
    double attention_flops_per_s;
    double element_flops_per_s; /* in element-wise functions, such as GELU */
    double update_bytes_per_s;  /* of weights, gradients and state, in an optimizer's update */
} sw_speed;

/* The speed of a worker of which only these two rates are known. */
#define SW_SPEED(flops, bytes)                                                                               \
    {                                                                                                        \
        (flops), (bytes), (flops), (flops), (bytes)                                                          \
    }

static inline sw_speed sw_speed_times(sw_speed s, double factor)
{
    return (sw_speed){s.flops_per_s * factor, s.bytes_per_s * factor, s.attention_flops_per_s * factor,
                      s.element_flops_per_s * factor, s.update_bytes_per_s * factor};
}

/* Which kernels to time, and about how much time and host memory that may take. */
typedef struct sw_benchmark {
    int64_t isa;
    sw_dtype dtype;
    double seconds;
    int64_t most_bytes; /* the CPU takes SW_LEAST_BENCHMARK_BYTES even if this is less */
} sw_benchmark;

enum { SW_LEAST_BENCHMARK_BYTES = 12 << 20 };

typedef struct sw_device {
    const char *name;
    sw_device_kind kind;

    /* For planning, which must not depend on timings. */
    sw_speed nominal_speed;
    double grain_s; /* calls that are shorter share a task */
    const char *(*kernels_name)(int64_t isa);
    bool (*prefers_bf16)(int64_t isa);
    int64_t (*worker_bytes)(int64_t isa, sw_dtype dtype); /* of the host's, besides scratch */

    sw_status (*worker_create)(int64_t isa, int64_t scratch_bytes, sw_worker **worker);
    void (*worker_destroy)(sw_worker *worker);
    void (*zero)(sw_worker *worker, void *data, int64_t bytes);
    sw_status (*multiply)(sw_worker *worker, const sw_product *product);

    sw_status (*measure)(const sw_benchmark *benchmark, sw_speed *speed);

    /* An accelerator has memory and a queue of its own, behind a driver: see accelerator/driver.h. The host
     * cannot follow its addresses, and a call returns once its work is in the queue. */
    const struct sw_driver *driver;
    int64_t workspace_bytes; /* that its worker holds there besides its scratch */
    bool has_fabric;         /* its driver has one, in the builds that have that driver */
} sw_device;

extern const sw_device sw_cpu_device;

/* All are there to plan for, whether or not their drivers are built in. */
const sw_device *sw_device_of(sw_device_kind kind);

/* Returns the device of this name, or NULL. */
static inline const sw_device *sw_device_named(const char *name)
{
    for (sw_device_kind kind = 0; kind < SW_N_DEVICE_KINDS; kind++)
        if (strcmp(sw_device_of(kind)->name, name) == 0)
            return sw_device_of(kind);
    return NULL;
}

#endif
