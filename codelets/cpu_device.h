/* What a codelet's CPU implementation works with. */
#ifndef SW_CODELETS_CPU_DEVICE_H
#define SW_CODELETS_CPU_DEVICE_H

#include "codelets/codelet.h"

typedef struct sw_cpu_worker {
    sw_worker base;
    const sw_cpu_kernels *kernels;
    sw_multiplier *multiplier;
} sw_cpu_worker;

static inline const sw_cpu_kernels *sw_cpu(const sw_call *call)
{
    return ((const sw_cpu_worker *)call->worker)->kernels;
}

/* Times one worker in each kind of kernel, on the calling thread. */
sw_status sw_measure_cpu(const sw_benchmark *benchmark, sw_speed *speed);

#endif
