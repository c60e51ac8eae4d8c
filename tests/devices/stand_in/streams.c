/* CUDA's streams and events, and the faults that arise on them. */
#include "tests/devices/stand_in/stand_in.h"

#include "base/numbers.h"

#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;

/* ---- Faults ---- */

static _Atomic cudaError_t sticky;
static _Thread_local sigjmp_buf *way_out;

cudaError_t sticky_error(void)
{
    return sticky;
}

void raise_fault(void)
{
    note("fault");
    sticky = cudaErrorIllegalAddress;
}

static void on_bad_address(int number)
{
    if (way_out)
        siglongjmp(*way_out, 1);
    signal(number, SIG_DFL);
}

/* Where a test expects a fault, work that follows a bad address raises one. Otherwise it ends the process. */
static void run_guarded(void (*work)(void *argument), void *argument)
{
    sigjmp_buf here;
    if (getenv("STAND_IN_FAULT")) {
        signal(SIGSEGV, on_bad_address);
        if (sigsetjmp(here, 1)) {
            way_out = NULL;
            raise_fault();
            return;
        }
        way_out = &here;
    }
    work(argument);
    way_out = NULL;
}

/* ---- Streams ---- */

typedef struct item {
    struct item *next;
    void (*work)(void *argument);
    _Alignas(16) char argument[];
} item;

struct CUstream_st {
    pthread_t thread;
    int gpu;
    bool exists, reserved, is_nccls;
    item *first, *last;
    uint64_t n_queued, n_done; /* they only grow, as events may outlive a stream */
};

struct CUevent_st {
    cudaStream_t stream;
    uint64_t after;
    bool is_timed;
    double passed_ms;
};

static struct CUstream_st streams[64];
static int n_waiting; /* for an event */

/* After a fault nothing more is computed. NCCL's groups still run, as its abort waits for them. */
static void run_item(cudaStream_t stream, item *next, unsigned *seed)
{
    if (getenv("STAND_IN_LAG") && rand_r(seed) % 8 == 0)
        usleep((unsigned)rand_r(seed) % 4000);
    if (stream->is_nccls)
        next->work(next->argument);
    else if (is_faulty("illegal address"))
        raise_fault();
    else if (!sticky)
        run_guarded(next->work, next->argument);
}

static void *run_stream(void *argument)
{
    cudaStream_t stream = argument;
    unsigned seed = (unsigned)getpid() + (unsigned)(stream - streams);
    cudaSetDevice(stream->gpu);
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
        run_item(stream, next, &seed);
        free(next);
        pthread_mutex_lock(&mutex);
        stream->n_done++;
        if (!stream->first || n_waiting > 0)
            pthread_cond_broadcast(&changed);
    }
    pthread_mutex_unlock(&mutex);
    return NULL;
}

void enqueue(cudaStream_t stream, void (*work)(void *argument), const void *argument, size_t bytes)
{
    item *added = calloc(1, sizeof *added + bytes);
    RULE(added && stream && stream->exists && stream->gpu == current_gpu() && !stream->reserved);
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
    stream->is_nccls = false;
    stream->gpu = current_gpu();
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
    cudaError_t status = cudaStreamCreateWithFlags(pStream, flags);
    (*pStream)->is_nccls = true;
    return status;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream)
{
    pthread_mutex_lock(&mutex);
    stream->exists = false;
    pthread_cond_broadcast(&changed);
    pthread_mutex_unlock(&mutex);
    pthread_join(stream->thread, NULL);
    return sticky;
}

typedef struct host_call {
    cudaHostFn_t function;
    void *user;
} host_call;

static void run_host_call(void *argument)
{
    const host_call *call = argument;
    call->function(call->user);
}

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t fn, void *userData)
{
    enqueue(stream, run_host_call, &(host_call){fn, userData}, sizeof(host_call));
    return sticky;
}

/* ---- Events. After a fault all of them fail, even those that had been passed. ---- */

static cudaError_t look(const struct CUevent_st *event, bool waits)
{
    pthread_mutex_lock(&mutex);
    n_waiting++;
    while (waits && event->stream->n_done < event->after)
        pthread_cond_wait(&changed, &mutex);
    n_waiting--;
    bool done = event->stream->n_done >= event->after;
    pthread_mutex_unlock(&mutex);
    return sticky ? sticky : done ? cudaSuccess : cudaErrorNotReady;
}

static struct CUevent_st end_of(cudaStream_t stream)
{
    pthread_mutex_lock(&mutex);
    struct CUevent_st event = {.stream = stream, .after = stream->n_queued};
    pthread_mutex_unlock(&mutex);
    return event;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags)
{
    if (sticky)
        return sticky;
    *event = new_object(sizeof **event);
    (*event)->is_timed = !(flags & cudaEventDisableTiming);
    return cudaSuccess;
}

static void stamp(void *argument)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    (*(cudaEvent_t *)argument)->passed_ms = (double)now.tv_sec * 1e3 + (double)now.tv_nsec * 1e-6;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream)
{
    RULE(stream && !stream->reserved);
    if (sticky)
        return sticky;
    if (event->is_timed)
        enqueue(stream, stamp, &event, sizeof(cudaEvent_t));
    event->after = end_of(stream).after;
    event->stream = stream;
    return cudaSuccess;
}

cudaError_t cudaEventQuery(cudaEvent_t event)
{
    RULE(event->stream);
    cudaError_t state = look(event, false);
    if (state == cudaErrorNotReady)
        usleep(20); /* the caller would spin on the core that this "GPU" needs */
    return state;
}

cudaError_t cudaEventElapsedTime(float *ms, cudaEvent_t start, cudaEvent_t end)
{
    RULE(start->is_timed && end->is_timed);
    RULE(look(start, false) != cudaErrorNotReady && look(end, false) != cudaErrorNotReady);
    *ms = (float)(end->passed_ms - start->passed_ms);
    return sticky;
}

/* All of a rank's transfers would stand still meanwhile. */
static cudaError_t synchronise(const struct CUevent_st *event)
{
    char thread[16] = "";
    prctl(PR_GET_NAME, thread);
    RULE(strcmp(thread, "sw-progress") != 0);
    return look(event, true);
}

cudaError_t cudaEventSynchronize(cudaEvent_t event)
{
    return synchronise(event);
}

static void await_event(void *argument)
{
    look(argument, true);
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags)
{
    RULE(event->stream && flags == cudaEventWaitDefault);
    enqueue(stream, await_event, &(struct CUevent_st){.stream = event->stream, .after = event->after},
            sizeof *event);
    return sticky;
}

cudaError_t cudaEventDestroy(cudaEvent_t event)
{
    if (event->is_timed && event->stream) /* its stream may have yet to stamp it */
        look(event, true);
    drop_object(event);
    return sticky;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream)
{
    RULE(stream && !stream->reserved);
    struct CUevent_st event = end_of(stream);
    return synchronise(&event);
}

cudaError_t cudaDeviceSynchronize(void)
{
    for (cudaStream_t stream = streams; stream < streams + SW_COUNT(streams); stream++) {
        struct CUevent_st event = end_of(stream);
        look(&event, true);
    }
    return sticky;
}
