/* CUDA: its runtime for memory and streams, as in StarPU, and its driver for the kernels. */
#include "codelets/accelerator/cuda/cuda.h"

#include "codelets/accelerator/embed.h"

#include <starpu.h>

#include <cuda.h>
#include <math.h>
#include <stdio.h>

SW_EMBED(sw_kernels_binary, "codelets/accelerator/kernels.fatbin");

#define FUNCTIONS(X)                                                                                         \
    X(cuGetErrorString) X(cuModuleLoadData) X(cuModuleUnload) X(cuModuleGetFunction) X(cuLaunchKernel)
SW_LIBRARY(sw_cuda_library, "libcuda.so.1", cu, FUNCTIONS);

static struct {
    int index;
    cudaStream_t streams[SW_N_QUEUES];
    CUmodule module;
} gpu;

/* StarPU keeps its worker on the device. Any other thread may be the program's, which can change devices. */
static _Thread_local bool is_worker;

sw_status sw_cuda_check(cudaError_t code, const char *call)
{
    if (code == cudaSuccess)
        return SW_OK;
    cudaGetLastError(); /* or the next library to look would take it for its own */
    return sw_fail(code == cudaErrorMemoryAllocation ? SW_ERR_MEMORY : SW_ERR_RUNTIME, "%s failed: %s", call,
                   cudaGetErrorString(code));
}

static sw_status check(CUresult code, const char *call)
{
    const char *text = NULL;
    if (code == CUDA_SUCCESS)
        return SW_OK;
    cu.cuGetErrorString(code, &text);
    return sw_fail(code == CUDA_ERROR_OUT_OF_MEMORY ? SW_ERR_MEMORY : SW_ERR_RUNTIME, "%s failed with %d: %s",
                   call, (int)code, text ? text : "an unknown error");
}

#define CALL(function, ...) check(cu.function(__VA_ARGS__), #function)

sw_status sw_cuda_enter(void)
{
    return is_worker ? SW_OK : SW_CUDA(cudaSetDevice, gpu.index);
}

/* ---- Finding devices ---- */

static sw_status list(sw_accelerator all[SW_MOST_ACCELERATORS], int *n)
{
    if (SW_CUDA(cudaGetDeviceCount, n) != SW_OK || *n == 0)
        return sw_fail(SW_ERR_UNSUPPORTED,
                       "CUDA finds no GPU here, or no driver for CUDA %d; see nvidia-smi and "
                       "CUDA_VISIBLE_DEVICES",
                       CUDART_VERSION / 1000);
    *n = (int)sw_min(*n, sw_min(SW_MOST_ACCELERATORS, STARPU_MAXCUDADEVS));
    for (int i = 0; i < *n; i++) {
        struct cudaDeviceProp facts;
        SW_TRY(SW_CUDA(cudaGetDeviceProperties, &facts, i));
        all[i] = (sw_accelerator){.memory_bytes = (int64_t)facts.totalGlobalMem};
        snprintf(all[i].name, sizeof all[i].name, "%.95s", facts.name);
        snprintf(all[i].bus_id, sizeof all[i].bus_id, "%04x:%02x:%02x.0", facts.pciDomainID & 0xffff,
                 facts.pciBusID & 0xff, facts.pciDeviceID & 0xff);
    }
    return SW_OK;
}

static void ask_starpu(struct starpu_conf *conf, int index)
{
    conf->ncuda = 1;
    conf->use_explicit_workers_cuda_gpuid = 1;
    for (size_t i = 0; i < SW_COUNT(conf->workers_cuda_gpuid); i++)
        conf->workers_cuda_gpuid[i] = (unsigned)index;
}

/* StarPU's own stream stays empty. Without a pipeline, it ends an asynchronous task by waiting for that
 * stream and ignores the result. In every other case it may abort after a fault. */
static void declare(struct starpu_codelet *codelet, void (*function)(void **buffers, void *argument))
{
    codelet->where = STARPU_CUDA;
    codelet->cuda_funcs[0] = function;
    codelet->cuda_flags[0] = STARPU_CUDA_ASYNC;
}

/* ---- Opening ---- */

static void note_worker(void *unused)
{
    (void)unused;
    is_worker = true;
    starpu_cuda_get_local_stream(); /* StarPU warns if nobody asks */
}

static sw_status open_device(int index)
{
    struct cudaDeviceProp facts;
    gpu.index = index;
    SW_TRY(SW_CUDA(cudaGetDeviceProperties, &facts, index));
    if (facts.major < 8)
        return sw_fail(SW_ERR_UNSUPPORTED, "it has compute capability %d.%d, and the kernels need 8.0",
                       facts.major, facts.minor);
    starpu_execute_on_each_worker(note_worker, NULL, STARPU_CUDA);
    SW_TRY(sw_cuda_enter());
    for (sw_queue queue = 0; queue < SW_N_QUEUES; queue++)
        SW_TRY(SW_CUDA(cudaStreamCreateWithFlags, &gpu.streams[queue], cudaStreamNonBlocking));
    SW_TRY(sw_library_load(&sw_cuda_library));
    SW_TRY(CALL(cuModuleLoadData, &gpu.module, sw_kernels_binary));
    return sw_cublas_open();
}

static void close_device(void)
{
    cudaSetDevice(gpu.index);
    sw_cudnn_close();
    sw_cublas_close();
    if (gpu.module)
        cu.cuModuleUnload(gpu.module);
    for (sw_queue queue = 0; queue < SW_N_QUEUES && gpu.streams[queue]; queue++)
        cudaStreamDestroy(gpu.streams[queue]);
    memset(&gpu, 0, sizeof gpu);
}

/* ---- Queues and events ---- */

static void *work_queue(void)
{
    return gpu.streams[SW_WORK_QUEUE];
}

static sw_status finish(void)
{
    SW_TRY(sw_cuda_enter());
    return SW_CUDA(cudaStreamSynchronize, gpu.streams[SW_WORK_QUEUE]);
}

static sw_status record(sw_queue queue, void **event)
{
    cudaEvent_t own = *event;
    SW_TRY(sw_cuda_enter());
    if (!own)
        SW_TRY(SW_CUDA(cudaEventCreateWithFlags, &own,
                       queue == SW_WORK_QUEUE ? cudaEventDefault : cudaEventDisableTiming));
    *event = own;
    return SW_CUDA(cudaEventRecord, own, gpu.streams[queue]);
}

static sw_status query(void *event, bool *has_passed)
{
    SW_TRY(sw_cuda_enter());
    cudaError_t state = cudaEventQuery(event);
    *has_passed = state == cudaSuccess;
    return state == cudaErrorNotReady ? SW_OK : sw_cuda_check(state, "cudaEventQuery");
}

static sw_status follow(sw_queue queue, void *event)
{
    SW_TRY(sw_cuda_enter());
    return SW_CUDA(cudaStreamWaitEvent, gpu.streams[queue], event, cudaEventWaitDefault);
}

static double seconds_between(void *first, void *second)
{
    float ms = 0;
    return SW_CUDA(cudaEventElapsedTime, &ms, first, second) == SW_OK ? ms * 1e-3 : INFINITY;
}

static void drop_event(void *event)
{
    cudaSetDevice(gpu.index);
    cudaEventDestroy(event);
}

/* ---- Memory ---- */

static int64_t largest_segment_bytes(void)
{
    return INT64_MAX / 2;
}

static sw_status allocate(int number, int64_t bytes, sw_segment *segment)
{
    (void)number;
    void *address = NULL;
    SW_TRY(sw_cuda_enter());
    SW_TRY(SW_CUDA(cudaMalloc, &address, (size_t)bytes));
    *segment = (sw_segment){address, address, bytes};
    return SW_OK;
}

static void release(const sw_segment *segment)
{
    cudaSetDevice(gpu.index);
    cudaFree(segment->handle);
}

static sw_status pin(void *data, int64_t bytes)
{
    SW_TRY(sw_cuda_enter());
    return SW_CUDA(cudaHostRegister, data, (size_t)bytes, cudaHostRegisterDefault);
}

static void unpin(void *data)
{
    cudaSetDevice(gpu.index);
    cudaHostUnregister(data);
}

static sw_status upload(sw_stream *stream, void *to, const void *from, int64_t bytes)
{
    (void)stream;
    return SW_CUDA(cudaMemcpyAsync, to, from, (size_t)bytes, cudaMemcpyHostToDevice,
                   gpu.streams[SW_WORK_QUEUE]);
}

static sw_status copy(sw_queue queue, sw_address to, sw_address from, int64_t bytes)
{
    enum cudaMemcpyKind kind = !to.segment     ? cudaMemcpyDeviceToHost
                               : !from.segment ? cudaMemcpyHostToDevice
                                               : cudaMemcpyDeviceToDevice;
    SW_TRY(sw_cuda_enter());
    return SW_CUDA(cudaMemcpyAsync, to.address, from.address, (size_t)bytes, kind, gpu.streams[queue]);
}

/* ---- Work ---- */

static sw_status load_kernel(const char *name, void **handle)
{
    CUfunction function = NULL;
    SW_TRY(sw_cuda_enter());
    SW_TRY(CALL(cuModuleGetFunction, &function, gpu.module, name));
    *handle = function;
    return SW_OK;
}

static void drop_kernel(void *handle)
{
    (void)handle; /* it goes with the module */
}

static sw_status launch(sw_stream *stream, void *kernel, sw_groups groups, const void *arguments,
                        size_t bytes)
{
    (void)stream, (void)bytes;
    SW_TRY(sw_cuda_enter());
    return CALL(cuLaunchKernel, kernel, (unsigned)groups.n, 1, 1,
                groups.are_wide ? SW_CUDA_WIDE_GROUP : SW_GROUP, 1, 1, 0, gpu.streams[SW_WORK_QUEUE],
                (void *[]){(void *)arguments}, NULL);
}

const sw_driver sw_cuda_driver = {
    .list = list,
    .starpu_worker_type = STARPU_CUDA_WORKER,
    .ask_starpu = ask_starpu,
    .declare = declare,
    .open = open_device,
    .close = close_device,
    .queue = work_queue,
    .finish = finish,
    .record = record,
    .query = query,
    .follow = follow,
    .seconds_between = seconds_between,
    .drop_event = drop_event,
    .largest_segment_bytes = largest_segment_bytes,
    .allocate = allocate,
    .release = release,
    .pin = pin,
    .unpin = unpin,
    .copy = copy,
    .load_kernel = load_kernel,
    .drop_kernel = drop_kernel,
    .launch = launch,
    .upload = upload,
    .multiply = sw_cublas_multiply,
    .has_epilogue = sw_cublas_has_epilogue,
    .longest_side = 1 << 30,
    .staging_bytes = SW_CUDA_STAGING_BYTES,
    .prepare_attention = sw_cudnn_prepare,
    .attend = sw_cudnn_attend,
    .fabric = &sw_nccl,
};
