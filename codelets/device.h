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

/* One worker's speed. */
typedef struct sw_speed {
    double flops_per_s; /* in matrix products */
    double bytes_per_s; /* through memory */
} sw_speed;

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

    /* Takes a fraction of a second. */
    sw_status (*measure)(int64_t isa, sw_dtype dtype, sw_speed *speed);

    /* An accelerator has memory and a queue of its own, behind a driver: see accelerator/driver.h. The host
     * cannot follow its addresses, and a call returns once its work is in the queue. */
    const struct sw_driver *driver;
    int64_t workspace_bytes; /* that its worker holds there besides its scratch */
} sw_device;

extern const sw_device sw_cpu_device;

/* All are there to plan for, whether or not their drivers are built in. */
const sw_device *sw_device_of(sw_device_kind kind);

#endif
