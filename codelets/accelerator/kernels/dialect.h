/* The kernels are written in the part of C that CUDA and OpenCL share; this is all that differs. The build
 * joins the files of this folder into one text, for nvcc and for OpenCL's compiler alike.
 *
 * Every kernel takes one struct, `a`. No product and sum are fused unless the source says so, and no sum's
 * order depends on timing. A wide kernel has WIDE_LANES lanes in a group, and any other LANES. The FAST_
 * functions may be the hardware's approximations, which are within a few units in the last place. */

#if defined(__OPENCL_C_VERSION__)

#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#pragma OPENCL FP_CONTRACT OFF

#define GLOBAL __global
#define LOCAL __local
#define SHARED __local
#define FUNCTION static inline __attribute__((always_inline))
#define UNROLL
#define UNROLL_SOME
#define KERNEL(name, type)                                                                                   \
    __kernel __attribute__((reqd_work_group_size(SW_GROUP, 1, 1))) void name(                                \
        GLOBAL char *m0, GLOBAL char *m1, GLOBAL char *m2, GLOBAL char *m3, GLOBAL char *m4,                 \
        GLOBAL char *m5, const type a)
#define WIDE_KERNEL KERNEL
#define HAS_ONE_COPY_FOR_ALL_TYPES /* A second would double the time to build the kernels at start-up. */

FUNCTION GLOBAL char *resolve(unsigned long address, GLOBAL char *m0, GLOBAL char *m1, GLOBAL char *m2,
                              GLOBAL char *m3, GLOBAL char *m4, GLOBAL char *m5)
{
    unsigned long s = (address >> SW_SEGMENT_BITS) - 1, offset = address & ((1UL << SW_SEGMENT_BITS) - 1);
    return address ? (s == 0 ? m0 : s == 1 ? m1 : s == 2 ? m2 : s == 3 ? m3 : s == 4 ? m4 : m5) + offset : 0;
}
#define POINTER(address) resolve(address, m0, m1, m2, m3, m4, m5)

#define LANES SW_GROUP
#define WIDE_LANES SW_GROUP
#define LANE ((long)get_local_id(0))
#define GROUP ((long)get_group_id(0))
#define GROUPS ((long)get_num_groups(0))
#define BARRIER() barrier(CLK_LOCAL_MEM_FENCE)
#define FLOAT_OF(bits) as_float(bits)
#define BITS_OF(value) as_uint(value)
#define FAST_EXP(x) exp(x)
#define FAST_SIN(x) sin(x)
#define FAST_COS(x) cos(x)
#define FAST_INVERSE(x) (1 / (x))

#elif defined(__CUDACC__)

#include <float.h>

/* Only these multiprocessors hold 2,048 threads. */
#if __CUDA_ARCH__ == 800 || __CUDA_ARCH__ == 900 || __CUDA_ARCH__ == 1000
#define WIDE_GROUPS_AT_ONCE 2
#else
#define WIDE_GROUPS_AT_ONCE 1
#endif

#define GLOBAL
#define LOCAL
#define SHARED __shared__
#define FUNCTION static __device__ __forceinline__
#define UNROLL _Pragma("unroll")
#define UNROLL_SOME _Pragma("unroll 4")
#define KERNEL(name, type)                                                                                   \
    extern "C" __global__ void __launch_bounds__(SW_GROUP) name(const __grid_constant__ type a)
#define WIDE_KERNEL(name, type)                                                                              \
    extern "C" __global__ void __launch_bounds__(SW_CUDA_WIDE_GROUP, WIDE_GROUPS_AT_ONCE)                    \
        name(const __grid_constant__ type a)
#define POINTER(address) ((char *)(address))

#define LANES SW_GROUP
#define WIDE_LANES SW_CUDA_WIDE_GROUP
#define LANE ((long)threadIdx.x)
#define GROUP ((long)blockIdx.x)
#define GROUPS ((long)gridDim.x)
#define BARRIER() __syncthreads()
#define FLOAT_OF(bits) __uint_as_float(bits)
#define BITS_OF(value) __float_as_uint(value)
#define FAST_EXP(x) power_of_two((x)*1.44269504F)
#define FAST_SIN(x) __sinf(x)
#define FAST_COS(x) __cosf(x)
#define FAST_INVERSE(x) inverse_of(x)

/* The lanes of a warp exchange values without memory, and one instruction rounds two floats to bf16. */
#define WARP 32
#define FROM_OTHER_LANE(value, apart) __shfl_xor_sync(0xffffffffU, value, apart)
#define BF16_PAIR(low, high) bf16_pair(low, high)

FUNCTION float power_of_two(float x)
{
    float y;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
    return y;
}

FUNCTION float inverse_of(float x)
{
    float y;
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
    return y;
}

FUNCTION unsigned bf16_pair(float low, float high)
{
    unsigned bits;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
    return bits;
}

#endif
