/* NCCL as a fabric. Each sw_fabric_group becomes one NCCL group of all-gathers, sends and receives, on a
 * stream of its own; an event after it tells when it is over.
 *
 * The communicator does not block, so a lost rank cannot hold the caller. While NCCL is still at work on one
 * call, nothing else may be asked of it and the event cannot be recorded, so groups wait in a queue. */
#include "codelets/accelerator/cuda/cuda.h"

#include "base/clock.h"

#include <nccl.h>

#define FUNCTIONS(X)                                                                                         \
    X(ncclAllGather)                                                                                         \
    X(ncclCommAbort)                                                                                         \
    X(ncclCommDestroy)                                                                                       \
    X(ncclCommFinalize)                                                                                      \
    X(ncclCommGetAsyncError)                                                                                 \
    X(ncclCommInitRankConfig)                                                                                \
    X(ncclGetErrorString)                                                                                    \
    X(ncclGetLastError)                                                                                      \
    X(ncclGetUniqueId)                                                                                       \
    X(ncclGroupEnd)                                                                                          \
    X(ncclGroupStart)                                                                                        \
    X(ncclRecv)                                                                                              \
    X(ncclSend)
SW_LIBRARY(sw_nccl_library, "libnccl.so." SW_TEXT_OF(NCCL_MAJOR), nccl, FUNCTIONS);

_Static_assert(sizeof(ncclUniqueId) == sizeof(sw_fabric_id), "an id is NCCL's");

static struct {
    ncclComm_t communicator;
    cudaStream_t stream;
    sw_fabric_group *groups; /* not over; oldest first */
} own;

static sw_status check(ncclResult_t code, const char *call)
{
    if (code == ncclSuccess || code == ncclInProgress)
        return SW_OK;
    return sw_fail(code == ncclRemoteError ? SW_ERR_PEER_LOST : SW_ERR_RUNTIME,
                   "%s failed: %s (%.300s); SHARDWEAVE_NCCL=0 does without NCCL", call,
                   nccl.ncclGetErrorString(code), nccl.ncclGetLastError(NULL));
}

#define CALL(function, ...) check(nccl.function(__VA_ARGS__), #function)

/* ---- Joining ---- */

static sw_status load(void)
{
    sw_status status = sw_library_load(&sw_nccl_library);
    return status == SW_OK ? SW_OK
                           : sw_fail(status, "%s; SHARDWEAVE_NCCL=0 does without NCCL", sw_last_error());
}

static sw_status make_id(sw_fabric_id *id)
{
    ncclUniqueId made;
    SW_TRY(CALL(ncclGetUniqueId, &made));
    memcpy(id, &made, sizeof made);
    return SW_OK;
}

/* At the highest priority, or NCCL's kernels would wait behind a product's while their peers spin. */
static sw_status join(const sw_fabric_id *id, int member, int n_members)
{
    int lowest = 0, highest = 0;
    SW_TRY(sw_cuda_enter());
    SW_TRY(SW_CUDA(cudaDeviceGetStreamPriorityRange, &lowest, &highest));
    SW_TRY(SW_CUDA(cudaStreamCreateWithPriority, &own.stream, cudaStreamNonBlocking, highest));
    ncclUniqueId theirs;
    memcpy(&theirs, id, sizeof theirs);
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    return CALL(ncclCommInitRankConfig, &own.communicator, n_members, theirs, member, &config);
}

/* ---- Groups ---- */

static void start(sw_fabric_group *group)
{
    sw_fabric_group **last = &own.groups;
    while (*last)
        last = &(*last)->next;
    *last = group;
}

static sw_status ask_if_free(bool *is_free)
{
    ncclResult_t state = ncclSuccess;
    SW_TRY(CALL(ncclCommGetAsyncError, own.communicator, &state));
    *is_free = state == ncclSuccess;
    return check(state, "NCCL");
}

static sw_status add_to_group(const sw_fabric_message *m)
{
    size_t bytes = (size_t)m->bytes;
    if (m->gathered)
        return CALL(ncclAllGather, m->address, m->gathered, bytes, ncclUint8, own.communicator, own.stream);
    if (m->send)
        return CALL(ncclSend, m->address, bytes, ncclUint8, m->member, own.communicator, own.stream);
    return CALL(ncclRecv, m->address, bytes, ncclUint8, m->member, own.communicator, own.stream);
}

/* A group that was opened is closed, whatever fails inside it. */
static sw_status issue(sw_fabric_group *group)
{
    sw_error failure = {0};
    SW_TRY(check(nccl.ncclGroupStart(), "ncclGroupStart"));
    for (const sw_fabric_message *message = group->messages;
         message < group->messages + group->n_messages && !failure.status; message++)
        sw_error_keep(&failure, add_to_group(message));
    sw_error_keep(&failure, check(nccl.ncclGroupEnd(), "ncclGroupEnd"));
    group->issued = true;
    return sw_error_raise(&failure);
}

static sw_status mark_end(sw_fabric_group *group)
{
    cudaEvent_t event = NULL;
    SW_TRY(SW_CUDA(cudaEventCreateWithFlags, &event, cudaEventDisableTiming));
    group->event = event;
    return SW_CUDA(cudaEventRecord, event, own.stream);
}

static void end_oldest(void)
{
    sw_fabric_group *oldest = own.groups;
    if (oldest->event)
        cudaEventDestroy(oldest->event);
    own.groups = oldest->next;
    oldest->is_over = true;
}

static sw_status poll_groups(bool *is_free)
{
    SW_TRY(sw_cuda_enter());
    SW_TRY(ask_if_free(is_free));
    for (sw_fabric_group *group = own.groups; group && *is_free; group = group->next) {
        if (!group->issued) {
            SW_TRY(issue(group));
            SW_TRY(ask_if_free(is_free));
        }
        if (*is_free && !group->event)
            SW_TRY(mark_end(group));
    }
    while (own.groups && own.groups->event) {
        cudaError_t state = cudaEventQuery(own.groups->event);
        if (state == cudaErrorNotReady)
            break;
        SW_TRY(sw_cuda_check(state, "a transfer on NCCL's stream"));
        end_oldest();
    }
    return SW_OK;
}

/* ---- Leaving ---- */

static bool finalise_within(double patience_s)
{
    bool is_free = false;
    double until_s = sw_now_s() + patience_s;
    if (patience_s <= 0 || own.groups || CALL(ncclCommFinalize, own.communicator) != SW_OK)
        return false;
    while (ask_if_free(&is_free) == SW_OK && !is_free && sw_now_s() < until_s)
        sw_sleep_s(1e-3);
    return is_free;
}

/* Aborting ends the kernels that wait for a peer, which would hold up whatever waits for the device. */
static void leave(double patience_s)
{
    sw_error earlier = {0};
    sw_error_keep(&earlier, SW_ERR_STATE);
    sw_cuda_enter();
    if (own.communicator)
        (finalise_within(patience_s) ? nccl.ncclCommDestroy : nccl.ncclCommAbort)(own.communicator);
    while (own.groups)
        end_oldest();
    if (own.stream)
        cudaStreamDestroy(own.stream);
    memset(&own, 0, sizeof own);
    sw_error_raise(&earlier);
}

const sw_fabric sw_nccl = {"NCCL", load, make_id, join, start, poll_groups, leave};
