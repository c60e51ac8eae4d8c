/* CUDA's runtime: devices, memory, streams and events. */
#include "tests/devices/stand_in/stand_in.h"

#include "codelets/cpu/plain/plain.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;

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

cudaError_t cudaSetDevice(int device)
{
    RULE(device >= 0 && device < number_in(getenv("STAND_IN_GPUS"), 4));
    gpu = device;
    return cudaSuccess;
}

cudaError_t cudaGetLastError(void)
{
    return cudaSuccess;
}

const char *cudaGetErrorString(cudaError_t error)
{
    return error == cudaErrorMemoryAllocation ? "out of memory" : "the stand-in's fault";
}

/* ---- Streams and events ---- */

typedef struct item {
    struct item *next;
    void (*work)(void *argument);
    _Alignas(16) char argument[];
} item;

struct CUstream_st {
    pthread_t thread;
    int gpu;
    bool exists, reserved;
    item *first, *last;
    uint64_t n_queued, n_done; /* they only grow, as events may outlive a stream */
};

struct CUevent_st {
    cudaStream_t stream;
    uint64_t after;
};

static struct CUstream_st streams[64];

static void *run_stream(void *argument)
{
    cudaStream_t stream = argument;
    gpu = stream->gpu;
    pthread_mutex_lock(&mutex);
    for (bool rested = true; stream->exists || stream->first;) {
        item *next = stream->first;
        if (!next) {
            rested = true;
            pthread_cond_wait(&changed, &mutex);
            continue;
        }
        stream->first = next->next;
        pthread_mutex_unlock(&mutex);
        if (rested)
            usleep(100);
        rested = false;
        next->work(next->argument);
        free(next);
        pthread_mutex_lock(&mutex);
        stream->n_done++;
        if (!stream->first)
            pthread_cond_broadcast(&changed);
    }
    pthread_mutex_unlock(&mutex);
    return NULL;
}

void enqueue(cudaStream_t stream, void (*work)(void *argument), const void *argument, size_t bytes)
{
    item *added = calloc(1, sizeof *added + bytes);
    RULE(added && stream && stream->exists && stream->gpu == gpu && !stream->reserved);
    added->work = work;
    memcpy(added->argument, argument, bytes);
    pthread_mutex_lock(&mutex);
    if (!stream->first)
        pthread_cond_broadcast(&changed);
    *(stream->first ? &stream->last->next : &stream->first) = added;
    stream->last = added;
    stream->n_queued++;
    pthread_mutex_unlock(&mutex);
}

void reserve(cudaStream_t stream, bool reserved)
{
    stream->reserved = reserved;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *pStream, unsigned flags)
{
    RULE(flags == cudaStreamNonBlocking);
    pthread_mutex_lock(&mutex);
    cudaStream_t stream = streams;
    while (stream->exists)
        RULE(++stream < streams + SW_COUNT(streams));
    stream->exists = true;
    stream->gpu = gpu;
    RULE(pthread_create(&stream->thread, NULL, run_stream, stream) == 0);
    pthread_mutex_unlock(&mutex);
    *pStream = stream;
    return cudaSuccess;
}

cudaError_t cudaDeviceGetStreamPriorityRange(int *leastPriority, int *greatestPriority)
{
    *leastPriority = 0;
    *greatestPriority = -5;
    return cudaSuccess;
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t *pStream, unsigned flags, int priority)
{
    RULE(priority == -5);
    return cudaStreamCreateWithFlags(pStream, flags);
}

cudaError_t cudaStreamDestroy(cudaStream_t stream)
{
    pthread_mutex_lock(&mutex);
    stream->exists = false;
    pthread_cond_broadcast(&changed);
    pthread_mutex_unlock(&mutex);
    pthread_join(stream->thread, NULL);
    return cudaSuccess;
}

static cudaError_t look(const struct CUevent_st *event, bool waits)
{
    pthread_mutex_lock(&mutex);
    while (waits && event->stream->n_done < event->after)
        pthread_cond_wait(&changed, &mutex);
    bool done = event->stream->n_done >= event->after;
    pthread_mutex_unlock(&mutex);
    return done ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags)
{
    (void)flags;
    *event = new_object(sizeof **event);
    return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream)
{
    RULE(stream && !stream->reserved);
    pthread_mutex_lock(&mutex);
    *event = (struct CUevent_st){stream, stream->n_queued};
    pthread_mutex_unlock(&mutex);
    return cudaSuccess;
}

cudaError_t cudaEventQuery(cudaEvent_t event)
{
    RULE(event->stream);
    cudaError_t state = look(event, false);
    if (state != cudaSuccess)
        usleep(20); /* the caller would spin on the core that this "GPU" needs */
    return state;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event)
{
    return look(event, true);
}

cudaError_t cudaEventDestroy(cudaEvent_t event)
{
    drop_object(event);
    return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream)
{
    struct CUevent_st event;
    cudaEventRecord(&event, stream);
    return look(&event, true);
}

cudaError_t cudaDeviceSynchronize(void)
{
    for (size_t i = 0; i < SW_COUNT(streams); i++)
        look(&(struct CUevent_st){&streams[i], streams[i].n_queued}, true);
    return cudaSuccess;
}

/* ---- Memory ---- */

static struct allocation {
    char *data;
    size_t bytes;
    int gpu;
} allocations[64];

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
    return cudaSuccess;
}

cudaError_t cudaHostRegister(void *ptr, size_t size, unsigned flags)
{
    RULE((uintptr_t)ptr % 4096 == 0 && size % 4096 == 0 && flags == cudaHostRegisterDefault);
    note("cudaHostRegister");
    n_objects++;
    return cudaSuccess;
}

cudaError_t cudaHostUnregister(void *ptr)
{
    (void)ptr;
    n_objects--;
    return cudaSuccess;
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

cudaError_t cudaMemcpyAsync(void *dst, const void *src, size_t count, enum cudaMemcpyKind kind,
                            cudaStream_t stream)
{
    copy c = {kind == cudaMemcpyDeviceToHost ? dst : on_host(dst, count),
              kind == cudaMemcpyHostToDevice ? src : on_host(src, count), count};
    enqueue(stream, run_copy, &c, sizeof c);
    return cudaSuccess;
}
