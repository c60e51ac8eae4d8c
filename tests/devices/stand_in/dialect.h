/* The kernels' source as C, in groups of one work item. */
#include "tests/devices/stand_in/kernels.h"

#include <float.h>
#include <tgmath.h>

#define GLOBAL
#define LOCAL
#define SHARED
#define FUNCTION static inline
#define UNROLL
#define UNROLL_SOME
#define KERNEL(name, type) KERNEL_OF(name, type, SW_GROUP)
#define WIDE_KERNEL(name, type) KERNEL_OF(name, type, SW_CUDA_WIDE_GROUP)
#define KERNEL_OF(name, type, lanes)                                                                         \
    static void kernel_##name(const type a);                                                                 \
    static void run_##name(const void *arguments)                                                            \
    {                                                                                                        \
        kernel_##name(*(const type *)arguments);                                                             \
    }                                                                                                        \
    __attribute__((constructor)) static void register_##name(void)                                           \
    {                                                                                                        \
        register_kernel(#name, run_##name, sizeof(type), lanes);                                             \
    }                                                                                                        \
    static void kernel_##name(const type a)
#define POINTER(address) ((address) ? (char *)((address) ^ DEVICE_BIT) : NULL)

#define LANES 1
#define WIDE_LANES 1
#define LANE 0L
#define GROUP running_group
#define GROUPS running_groups
#define BARRIER()
#define FAST_EXP(x) exp(x)
#define FAST_SIN(x) sin(x)
#define FAST_COS(x) cos(x)
#define FAST_INVERSE(x) (1 / (x))
#define FLOAT_OF(bits)                                                                                       \
    ((union {                                                                                                \
         unsigned from;                                                                                      \
         float to;                                                                                           \
     }){bits}                                                                                                \
         .to)
#define BITS_OF(value)                                                                                       \
    ((union {                                                                                                \
         float from;                                                                                         \
         unsigned to;                                                                                        \
     }){value}                                                                                               \
         .to)
