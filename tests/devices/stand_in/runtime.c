/* CUDA's runtime: devices and memory. */
#include "tests/devices/stand_in/stand_in.h"

#include "codelets/cpu/plain/plain.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/mman.h>

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

/* ---- For all the libraries ---- */

void broken(const char *rule)
{
    fprintf(stderr, "CUDA stand-in: a call broke the rule %s\n", rule);
    abort();
}

static long number_in(const char *text, long fallback)
{
    return text ? strtol(text, NULL, 10) : fallback;
}

bool is_faulty(const char *name)
{
    static atomic_long n_times;
    const char *fault = getenv("STAND_IN_FAULT");
    size_t length = strlen(name);
    return fault && strncmp(fault, name, length) == 0 && fault[length] == ':' &&
           number_in(getenv("OMPI_COMM_WORLD_RANK"), 0) == number_in(getenv("OMPI_COMM_WORLD_SIZE"), 1) - 1 &&
           ++n_times == number_in(fault + length + 1, 0);
}

void note(const char *what)
{
    const char *path = getenv("STAND_IN_LOG");
    FILE *log = path ? fopen(path, "ae") : NULL;
    if (log) {
        fprintf(log, "%s\n", what);
        fclose(log);
    }
}

static atomic_long n_objects;

__attribute__((destructor)) static void check_objects(void)
{
    RULE(n_objects == 0 || getenv("STAND_IN_FAULT"));
}

void *new_object(size_t bytes)
{
    void *object = calloc(1, bytes);
    RULE(object);
    n_objects++;
    return object;
}

void drop_object(void *object)
{
    RULE(object);
    n_objects--;
    free(object);
}

float load_element(const void *data, bool bf16, int64_t index)
{
    return sw_array_get((sw_array){(void *)data, bf16 ? SW_BF16 : SW_F32}, index);
}

void store_element(void *data, bool bf16, int64_t index, float value)
{
    sw_array_set((sw_array){data, bf16 ? SW_BF16 : SW_F32}, index, value);
}

/* ---- Devices ---- */

static _Thread_local int gpu;

int current_gpu(void)
{
    return gpu;
}

cudaError_t cudaGetDeviceCount(int *count)
{
    note("cudaGetDeviceCount");
    *count = (int)number_in(getenv("STAND_IN_GPUS"), 4);
    return *count ? cudaSuccess : cudaErrorNoDevice;
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *prop, int device)
{
    *prop = (struct cudaDeviceProp){"stand-in", .totalGlobalMem = (size_t)2 << 30, .major = 9,
                                    .pciBusID = 0x10 + device, .concurrentKernels = 1};
    return cudaSuccess;
}

cudaError_t cudaGetDevice(int *device)
{
    *device = gpu;
    return cudaSuccess;
}

cudaError_t cudaSetDevice(int device)
{
    RULE(device >= 0 && device < number_in(getenv("STAND_IN_GPUS"), 4));
    gpu = device;
    return cudaSuccess;
}

cudaError_t cudaGetLastError(void)
{
    return sticky_error();
}

const char *cudaGetErrorString(cudaError_t error)
{
    return error == cudaErrorMemoryAllocation ? "out of memory"
           : error == cudaErrorIllegalAddress ? "an illegal memory access was encountered"
                                              : "the stand-in's fault";
}

/* ---- Memory ---- */

static struct allocation {
    char *data;
    size_t bytes;
    int gpu;
} allocations[64], pinned[64];

static struct allocation *allocation_at(const char *data, size_t bytes)
{
    for (struct allocation *each = allocations; each < allocations + SW_COUNT(allocations); each++)
        if (data >= each->data && data + bytes <= each->data + each->bytes && (!data || each->gpu == gpu))
            return each;
    broken("that an address lies in an allocation on the thread's device");
}

void *on_host(const void *address, size_t bytes)
{
    char *data = (char *)((uintptr_t)address ^ DEVICE_BIT); /* NOLINT(performance-no-int-to-ptr) */
    allocation_at(data, bytes);
    return data;
}

cudaError_t cudaMalloc(void **devPtr, size_t size)
{
    if (sticky_error())
        return sticky_error();
    char *data = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (data == MAP_FAILED || is_faulty("cudaMalloc"))
        return cudaErrorMemoryAllocation;
    memset(data, 0xff, (size_t)sw_min((int64_t)size, SW_MIB));
    pthread_mutex_lock(&mutex);
    *allocation_at(NULL, 0) = (struct allocation){data, size, gpu};
    pthread_mutex_unlock(&mutex);
    n_objects++;
    *devPtr = (void *)((uintptr_t)data | DEVICE_BIT); /* NOLINT(performance-no-int-to-ptr) */
    return cudaSuccess;
}

cudaError_t cudaFree(void *devPtr)
{
    if (!devPtr)
        return cudaSuccess;
    cudaDeviceSynchronize();
    struct allocation *found = allocation_at(on_host(devPtr, 1), 1);
    munmap(found->data, found->bytes);
    *found = (struct allocation){0};
    n_objects--;
    return sticky_error();
}

/* With the mutex held. Returns NULL unless those bytes are pinned. */
static struct allocation *pinned_at(const char *data, size_t bytes)
{
    for (struct allocation *each = pinned; each < pinned + SW_COUNT(pinned); each++)
        if (data >= each->data && data + bytes <= each->data + each->bytes)
            return each;
    return NULL;
}

cudaError_t cudaHostRegister(void *ptr, size_t size, unsigned flags)
{
    RULE((uintptr_t)ptr % 4096 == 0 && size % 4096 == 0 && flags == cudaHostRegisterDefault);
    if (sticky_error())
        return sticky_error();
    note("cudaHostRegister");
    pthread_mutex_lock(&mutex);
    RULE(!pinned_at(ptr, 1) && pinned_at(NULL, 0));
    *pinned_at(NULL, 0) = (struct allocation){ptr, size, gpu};
    pthread_mutex_unlock(&mutex);
    n_objects++;
    return cudaSuccess;
}

cudaError_t cudaHostUnregister(void *ptr)
{
    pthread_mutex_lock(&mutex);
    RULE(pinned_at(ptr, 1));
    *pinned_at(ptr, 1) = (struct allocation){0};
    pthread_mutex_unlock(&mutex);
    n_objects--;
    return sticky_error();
}

typedef struct copy {
    void *to;
    const void *from;
    size_t bytes;
} copy;

static void run_copy(void *argument)
{
    const copy *c = argument;
    memcpy(c->to, c->from, c->bytes);
}

/* The manual allows a copy to or from pageable memory to wait for the stream, so this one does. */
cudaError_t cudaMemcpyAsync(void *dst, const void *src, size_t count, enum cudaMemcpyKind kind,
                            cudaStream_t stream)
{
    copy c = {kind == cudaMemcpyDeviceToHost ? dst : on_host(dst, count),
              kind == cudaMemcpyHostToDevice ? src : on_host(src, count), count};
    pthread_mutex_lock(&mutex);
    bool is_pageable =
        kind != cudaMemcpyDeviceToDevice && !pinned_at(kind == cudaMemcpyDeviceToHost ? dst : src, count);
    pthread_mutex_unlock(&mutex);
    if (is_pageable && kind == cudaMemcpyDeviceToHost && is_faulty("pageable download"))
        raise_fault();
    enqueue(stream, run_copy, &c, sizeof c);
    return is_pageable ? cudaStreamSynchronize(stream) : sticky_error();
}
