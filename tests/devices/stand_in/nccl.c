/* NCCL: a message is a file in the folder that the id names. As on a GPU, a group holds its stream until its
 * peers have done their part. Every other group is still in progress when ncclGroupEnd() returns. */
#include "tests/devices/stand_in/stand_in.h"

#include <stdatomic.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#pragma GCC visibility push(default)
#include <nccl.h>
ncclResult_t ncclGroupStart(void), ncclGroupEnd(void); /* NOLINT: nccl.h gives them no prototypes */
#pragma GCC visibility pop

enum { MOST_RANKS = 8, MOST_MESSAGES = 256, LOOKS_IN_PROGRESS = 2 };

typedef struct group {
    ncclComm_t comm;
    cudaStream_t stream;
    bool is_lost;
    int n;
    struct message {
        void *data;
        size_t bytes;
        int from, to;
        long number;
        bool is_gathered;
        void *own_place; /* where an all-gather also puts what it sends */
    } messages[MOST_MESSAGES];
} group;

struct ncclComm {
    ncclUniqueId folder;
    int rank, n_ranks;
    long n_sent[MOST_RANKS], n_received[MOST_RANKS], n_groups;
    bool joined, finalised;
    ncclResult_t failure;
    int looks_left; /* until `late` is on its stream */
    group late;
    atomic_bool aborted;
    atomic_int n_running;
};

static _Thread_local group *open_group;

typedef struct path {
    char text[192];
} path;

static path path_of(ncclComm_t comm, const char *kind, int a, int b, long number)
{
    path made;
    snprintf(made.text, sizeof made.text, "%.127s/%s-%d-%d-%ld", comm->folder.internal, kind, a, b, number);
    return made;
}

static bool exists(path file)
{
    return access(file.text, F_OK) == 0;
}

/* ---- On the stream ---- */

static void post(ncclComm_t comm, const struct message *m)
{
    path draft = path_of(comm, "draft", m->from, m->to, m->number);
    FILE *file = fopen(draft.text, "we");
    RULE(file && fputc(m->is_gathered, file) != EOF && fwrite(m->data, 1, m->bytes, file) == m->bytes &&
         fclose(file) == 0);
    if (m->own_place)
        memmove(m->own_place, m->data, m->bytes);
    RULE(rename(draft.text, path_of(comm, "message", m->from, m->to, m->number).text) == 0);
}

static bool has_passed(ncclComm_t comm, const struct message *m)
{
    path name = path_of(comm, "message", m->from, m->to, m->number);
    if (m->from == comm->rank)
        return !exists(name);
    FILE *file = fopen(name.text, "re");
    if (file)
        RULE(fgetc(file) == m->is_gathered && fread(m->data, 1, m->bytes, file) == m->bytes &&
             fgetc(file) == EOF && fclose(file) == 0 && unlink(name.text) == 0);
    return file != NULL;
}

static void run_group(void *argument)
{
    group *g = argument;
    for (int i = 0; i < g->n && !g->is_lost; i++)
        if (g->messages[i].from == g->comm->rank)
            post(g->comm, &g->messages[i]);
    for (; g->n > 0 && !g->comm->aborted; usleep(200))
        for (int i = g->n; i-- > 0 && !g->is_lost;)
            if (has_passed(g->comm, &g->messages[i]))
                g->messages[i] = g->messages[--g->n];
    g->comm->n_running--;
}

static void launch(const group *g)
{
    g->comm->n_running++;
    enqueue(g->stream, run_group, g, sizeof *g);
}

/* ---- Communicators ---- */

const char *ncclGetErrorString(ncclResult_t result)
{
    return result == ncclRemoteError ? "remote process exited" : "the stand-in's fault";
}

const char *ncclGetLastError(ncclComm_t comm)
{
    (void)comm;
    return "stand-in";
}

ncclResult_t ncclGetUniqueId(ncclUniqueId *uniqueId)
{
    const char *folder = getenv("TMPDIR");
    snprintf(uniqueId->internal, sizeof uniqueId->internal, "%s/nccl-XXXXXX", folder ? folder : "/tmp");
    RULE(mkdtemp(uniqueId->internal));
    return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t *comm, int nranks, ncclUniqueId commId, int rank,
                                    ncclConfig_t *config)
{
    RULE(config->size == sizeof *config && config->blocking == 0 && rank < nranks && nranks <= MOST_RANKS);
    ncclComm_t made = *comm = new_object(sizeof **comm);
    made->folder = commId;
    made->rank = rank;
    made->n_ranks = nranks;
    bool has_its_own_gpu = mkdir(path_of(made, "gpu", current_gpu(), 0, 0).text, 0700) == 0;
    RULE(has_its_own_gpu);
    if (!is_faulty("never joins"))
        RULE(mkdir(path_of(made, "rank", rank, 0, 0).text, 0700) == 0);
    return ncclInProgress;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *asyncError)
{
    int n_here = 0;
    while (!comm->joined && n_here < comm->n_ranks && exists(path_of(comm, "rank", n_here, 0, 0)))
        n_here++;
    comm->joined |= n_here == comm->n_ranks;
    if (comm->looks_left > 0 && --comm->looks_left == 0) {
        reserve(comm->late.stream, false);
        launch(&comm->late);
    }
    *asyncError = comm->failure                       ? comm->failure
                  : comm->joined && !comm->looks_left ? ncclSuccess
                                                      : ncclInProgress;
    return ncclSuccess;
}

ncclResult_t ncclCommFinalize(ncclComm_t comm)
{
    RULE(comm->joined && !comm->failure && !comm->looks_left && comm->n_running == 0);
    comm->finalised = true;
    return ncclInProgress;
}

ncclResult_t ncclCommDestroy(ncclComm_t comm)
{
    RULE(comm->finalised);
    note("ncclCommDestroy");
    drop_object(comm);
    return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t comm)
{
    usleep(100000); /* it takes a while, so a process that ends without waiting for it is noticed */
    note("ncclCommAbort");
    comm->aborted = true;
    if (comm->looks_left)
        reserve(comm->late.stream, false);
    while (comm->n_running > 0)
        usleep(200);
    drop_object(comm);
    return ncclSuccess;
}

/* ---- Groups ---- */

ncclResult_t ncclGroupStart(void)
{
    RULE(!open_group);
    open_group = new_object(sizeof *open_group);
    return ncclSuccess;
}

static ncclResult_t add(struct message m, ncclDataType_t datatype, ncclComm_t comm, cudaStream_t stream)
{
    RULE(open_group && open_group->n < MOST_MESSAGES && datatype == ncclUint8 && m.from != m.to);
    RULE(comm->joined && !comm->looks_left && !comm->failure && m.from < comm->n_ranks &&
         m.to < comm->n_ranks);
    open_group->comm = comm;
    open_group->stream = stream;
    open_group->messages[open_group->n++] = m;
    return ncclSuccess;
}

ncclResult_t ncclSend(const void *sendbuff, size_t count, ncclDataType_t datatype, int peer, ncclComm_t comm,
                      cudaStream_t stream)
{
    note("ncclSend");
    if (is_faulty("ncclSend"))
        return ncclInternalError;
    return add(
        (struct message){on_host(sendbuff, count), count, comm->rank, peer, .number = comm->n_sent[peer]++},
        datatype, comm, stream);
}

ncclResult_t ncclRecv(void *recvbuff, size_t count, ncclDataType_t datatype, int peer, ncclComm_t comm,
                      cudaStream_t stream)
{
    return add((struct message){on_host(recvbuff, count), count, peer, comm->rank,
                                .number = comm->n_received[peer]++},
               datatype, comm, stream);
}

/* Its messages are numbered with the others, so ranks that make their calls in different orders break a rule.
 */
ncclResult_t ncclAllGather(const void *sendbuff, void *recvbuff, size_t sendcount, ncclDataType_t datatype,
                           ncclComm_t comm, cudaStream_t stream)
{
    size_t all_bytes = (size_t)comm->n_ranks * sendcount;
    char *own = on_host(sendbuff, sendcount), *all = on_host(recvbuff, all_bytes);
    char *place = all + (size_t)comm->rank * sendcount;
    RULE(own == place || own + sendcount <= all || own >= all + all_bytes);
    note(own == place ? "ncclAllGather ncclAllGather-in-place" : "ncclAllGather");
    if (is_faulty("ncclAllGather"))
        return ncclInternalError;
    for (int peer = 0; peer < comm->n_ranks; peer++) {
        if (peer == comm->rank)
            continue;
        add((struct message){own, sendcount, comm->rank, peer, comm->n_sent[peer]++, true, place}, datatype,
            comm, stream);
        add((struct message){all + (size_t)peer * sendcount, sendcount, peer, comm->rank,
                             comm->n_received[peer]++, true, NULL},
            datatype, comm, stream);
    }
    return ncclSuccess;
}

ncclResult_t ncclGroupEnd(void)
{
    RULE(open_group);
    group *g = open_group;
    ncclComm_t comm = g->comm;
    bool is_late = comm && comm->n_groups++ % 2 == 0;
    if (comm && is_faulty("remote error"))
        comm->failure = ncclRemoteError;
    g->is_lost = comm && (comm->failure || is_faulty("lost group"));
    if (is_late) {
        comm->late = *g;
        comm->looks_left = LOOKS_IN_PROGRESS;
        reserve(g->stream, true);
    } else if (comm) {
        launch(g);
    }
    drop_object(g);
    open_group = NULL;
    return is_late ? ncclInProgress : ncclSuccess;
}
