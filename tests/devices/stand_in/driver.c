/* CUDA's driver: modules and launches. What runs is the kernels' source, not their binary. */
#include "tests/devices/stand_in/kernels.h"

#pragma GCC visibility push(default)
#include <cuda.h>
#pragma GCC visibility pop

struct CUfunc_st {
    const char *name;
    void (*run)(const void *arguments);
    size_t bytes;
    unsigned lanes;
};

static struct CUfunc_st kernels[96];
static size_t n_kernels;

_Thread_local long running_group, running_groups;

void register_kernel(const char *name, void (*run)(const void *arguments), size_t bytes, unsigned lanes)
{
    RULE(n_kernels < sizeof kernels / sizeof *kernels);
    kernels[n_kernels++] = (struct CUfunc_st){name, run, bytes, lanes};
}

CUresult cuGetErrorString(CUresult error, const char **pStr)
{
    *pStr = cudaGetErrorString((cudaError_t)error);
    return CUDA_SUCCESS;
}

CUresult cuModuleLoadData(CUmodule *module, const void *image)
{
    static const uint32_t fatbin_magic = 0xba55ed50;
    RULE((uintptr_t)image % 8 == 0 && *(const uint32_t *)image == fatbin_magic);
    if (is_faulty("cuModuleLoadData"))
        return CUDA_ERROR_NO_BINARY_FOR_GPU;
    *module = new_object(1);
    return CUDA_SUCCESS;
}

CUresult cuModuleUnload(CUmodule hmod)
{
    drop_object(hmod);
    return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *hfunc, CUmodule hmod, const char *name)
{
    RULE(hmod);
    for (*hfunc = kernels; *hfunc < kernels + n_kernels; ++*hfunc)
        if (strcmp((*hfunc)->name, name) == 0)
            return CUDA_SUCCESS;
    return CUDA_ERROR_NOT_FOUND;
}

typedef struct launch {
    CUfunction kernel;
    long n_groups;
    long arguments[128];
} launch;

/* Backwards, since groups come in no order. */
static void run_launch(void *argument)
{
    const launch *l = argument;
    if (is_faulty(l->kernel->name)) {
        raise_fault();
        return;
    }
    running_groups = l->n_groups;
    for (running_group = l->n_groups; running_group-- > 0;)
        l->kernel->run(l->arguments);
}

CUresult cuLaunchKernel(CUfunction f, unsigned gridDimX, unsigned gridDimY, unsigned gridDimZ,
                        unsigned blockDimX, unsigned blockDimY, unsigned blockDimZ, unsigned sharedMemBytes,
                        CUstream hStream, void **kernelParams, void **extra)
{
    launch l = {f, gridDimX, {0}};
    RULE(gridDimX > 0 && gridDimY * gridDimZ == 1 && blockDimX == f->lanes && blockDimY * blockDimZ == 1);
    RULE(sharedMemBytes == 0 && !extra && f->bytes <= sizeof l.arguments);
    if (is_faulty("cuLaunchKernel"))
        return CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES;
    note("cuLaunchKernel");
    memcpy(l.arguments, kernelParams[0], f->bytes);
    enqueue(hStream, run_launch, &l, sizeof l);
    return (CUresult)sticky_error();
}
