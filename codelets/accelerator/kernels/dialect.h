/* The kernels are written in the part of C that CUDA and OpenCL share; this is all that differs. The build
 * joins the files of this folder into one text, for nvcc and for OpenCL's compiler alike.
 *
 * Every kernel takes one struct, `a`. No product and sum are fused unless the source says so, and no sum's
 * order depends on timing. */

#if defined(__OPENCL_C_VERSION__)

#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#pragma OPENCL FP_CONTRACT OFF

#define GLOBAL __global
#define LOCAL __local
#define SHARED __local
#define FUNCTION static inline __attribute__((always_inline))
#define UNROLL
#define KERNEL(name, type)                                                                                   \
    __kernel __attribute__((reqd_work_group_size(SW_GROUP, 1, 1))) void name(                                \
        GLOBAL char *m0, GLOBAL char *m1, GLOBAL char *m2, GLOBAL char *m3, GLOBAL char *m4,                 \
        GLOBAL char *m5, const type a)

FUNCTION GLOBAL char *resolve(unsigned long address, GLOBAL char *m0, GLOBAL char *m1, GLOBAL char *m2,
                              GLOBAL char *m3, GLOBAL char *m4, GLOBAL char *m5)
{
    unsigned long s = (address >> SW_SEGMENT_BITS) - 1, offset = address & ((1UL << SW_SEGMENT_BITS) - 1);
    return address ? (s == 0 ? m0 : s == 1 ? m1 : s == 2 ? m2 : s == 3 ? m3 : s == 4 ? m4 : m5) + offset : 0;
}
#define POINTER(address) resolve(address, m0, m1, m2, m3, m4, m5)

#define LANES SW_GROUP
#define LANE ((long)get_local_id(0))
#define GROUP ((long)get_group_id(0))
#define GROUPS ((long)get_num_groups(0))
#define BARRIER() barrier(CLK_LOCAL_MEM_FENCE)
#define FLOAT_OF(bits) as_float(bits)
#define BITS_OF(value) as_uint(value)

#elif defined(__CUDACC__)

#include <float.h>

#define GLOBAL
#define LOCAL
#define SHARED __shared__
#define FUNCTION static __device__ __forceinline__
#define UNROLL _Pragma("unroll")
#define KERNEL(name, type)                                                                                   \
    extern "C" __global__ void __launch_bounds__(SW_GROUP) name(const __grid_constant__ type a)
#define POINTER(address) ((char *)(address))

#define LANES SW_GROUP
#define LANE ((long)threadIdx.x)
#define GROUP ((long)blockIdx.x)
#define GROUPS ((long)gridDim.x)
#define BARRIER() __syncthreads()
#define FLOAT_OF(bits) __uint_as_float(bits)
#define BITS_OF(value) __float_as_uint(value)

#endif
