#include "mesh/transport.h"

#include "base/clock.h"
#include "base/numbers.h"
#include "base/progress.h"
#include "mesh/mpi_calls.h"

#include <math.h>
#include <stdlib.h>

/* MPI counts are ints, so longer messages go in pieces. */
static const int64_t LARGEST_PIECE_BYTES = SW_GIB;

enum { STAGING_BYTES = 64 << 10 };

struct sw_transport {
    MPI_Comm control, transfers; /* MPI_COMM_NULL in a job of one rank */
    int rank, n_ranks;
    sw_status (*check)(void *user);
    void (*stop)(void *user);
    void *check_user, *stop_user;
    int stop_key; /* of an attribute of MPI_COMM_SELF, which MPI_Finalize deletes first of all */

    /* MPI cannot cancel a collective, and may write its result after the caller has given up and gone. What
     * is small enough to lie on a stack therefore passes through here. */
    _Alignas(int64_t) char staging[STAGING_BYTES];
    sw_transport *next_abandoned;
};

/* ---- Communicators ---- */

static sw_status duplicate_communicator(MPI_Comm parent, MPI_Comm *copy)
{
    SW_TRY(sw_mpi_check(MPI_Comm_dup(parent, copy), "MPI_Comm_dup"));
    return sw_mpi_check(MPI_Comm_set_errhandler(*copy, MPI_ERRORS_RETURN), "MPI_Comm_set_errhandler");
}

static sw_status connect_ranks(sw_transport *transport, MPI_Comm parent)
{
    if (parent == MPI_COMM_NULL)
        return sw_fail(SW_ERR_ARGUMENT, "the communicator is MPI_COMM_NULL");
    MPI_Comm_rank(parent, &transport->rank);
    MPI_Comm_size(parent, &transport->n_ranks);
    if (transport->n_ranks == 1)
        return SW_OK;
    int level;
    MPI_Query_thread(&level);
    if (level < MPI_THREAD_MULTIPLE)
        return sw_fail(SW_ERR_UNSUPPORTED,
                       "collectives run on a thread of their own, so MPI must be started by "
                       "MPI_Init_thread with MPI_THREAD_MULTIPLE");
    SW_TRY(duplicate_communicator(parent, &transport->control));
    return duplicate_communicator(parent, &transport->transfers);
}

static sw_transport *allocate(MPI_Comm communicator, int rank, int n_ranks)
{
    sw_transport *made = calloc(1, sizeof *made);
    if (made) {
        made->control = made->transfers = communicator;
        made->rank = rank;
        made->n_ranks = n_ranks;
    }
    return made;
}

sw_status sw_transport_create(const void *communicator, sw_transport **transport)
{
    if (communicator && !sw_mpi_is_running())
        return sw_fail(SW_ERR_STATE, "a communicator was given, but MPI is not running");
    sw_transport *made = allocate(MPI_COMM_NULL, 0, 1);
    if (!made)
        return sw_fail_memory("the transport");
    sw_status status = SW_OK;
    if (sw_mpi_is_running())
        status = connect_ranks(made, communicator ? *(const MPI_Comm *)communicator : MPI_COMM_WORLD);
    if (status == SW_OK)
        *transport = made;
    else
        sw_transport_destroy(made);
    return status;
}

sw_status sw_transport_duplicate(const sw_transport *transport, sw_transport **duplicate)
{
    MPI_Comm copy = MPI_COMM_NULL;
    if (transport->n_ranks > 1)
        SW_TRY(duplicate_communicator(transport->control, &copy));
    *duplicate = allocate(copy, transport->rank, transport->n_ranks);
    return *duplicate ? SW_OK : sw_fail_memory("a transport");
}

static int call_stop(MPI_Comm self, int key, void *value, void *unused)
{
    (void)self, (void)key, (void)unused;
    sw_transport *transport = value;
    transport->stop(transport->stop_user);
    return MPI_SUCCESS;
}

void sw_transport_before_finalising(sw_transport *transport, void (*stop)(void *user), void *user)
{
    if (transport->n_ranks == 1)
        return;
    transport->stop = stop;
    transport->stop_user = user;
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, call_stop, &transport->stop_key, NULL);
    MPI_Comm_set_attr(MPI_COMM_SELF, transport->stop_key, transport);
}

static sw_transport *volatile abandoned; /* for the sake of their staging, they stay until the process ends */

void sw_transport_destroy(sw_transport *transport)
{
    if (!transport)
        return;
    if (transport->stop && sw_mpi_is_running()) {
        MPI_Comm_delete_attr(MPI_COMM_SELF, transport->stop_key);
        MPI_Comm_free_keyval(&transport->stop_key);
    }
    if (sw_mpi_has_abandoned()) {
        transport->next_abandoned = abandoned;
        abandoned = transport;
        return;
    }
    if (sw_mpi_is_running()) {
        if (transport->transfers != MPI_COMM_NULL && transport->transfers != transport->control)
            MPI_Comm_free(&transport->transfers);
        if (transport->control != MPI_COMM_NULL)
            MPI_Comm_free(&transport->control);
    }
    free(transport);
}

int sw_transport_rank(const sw_transport *transport)
{
    return transport->rank;
}

int sw_transport_n_ranks(const sw_transport *transport)
{
    return transport->n_ranks;
}

bool sw_transport_is_partial(const sw_transport *transport)
{
    int n_ranks = 1;
    if (sw_mpi_is_running())
        MPI_Comm_size(MPI_COMM_WORLD, &n_ranks);
    return transport->n_ranks < n_ranks;
}

void sw_transport_set_patience(sw_transport *transport, sw_status (*check_again)(void *user), void *user)
{
    transport->check = check_again;
    transport->check_user = user;
}

/* ---- Collectives ---- */

/* Waits for the requests. Ranks may outnumber cores, so it naps between polls, longer as the wait grows. */
static sw_status finish(const sw_transport *transport, sw_status status, sw_pending *pending)
{
    double start_s = sw_now_s();
    while (status == SW_OK && (status = sw_pending_test(&pending)) == SW_OK && pending) {
        double waited_s = sw_now_s() - start_s;
        if (transport->check)
            status = transport->check(transport->check_user);
        if (waited_s > 20e-6)
            sw_sleep_s(fmin(waited_s / 8, 1e-3));
    }
    sw_note_progress();
    sw_pending_abandon(&pending);
    return status;
}

static void *stage(sw_transport *transport, void *data, size_t bytes)
{
    return bytes > 0 && bytes <= sizeof transport->staging ? memcpy(transport->staging, data, bytes) : data;
}

static sw_status unstage(sw_status status, void *data, const void *staged, size_t bytes)
{
    if (status == SW_OK && staged != data)
        memcpy(data, staged, bytes);
    return status;
}

sw_status sw_transport_broadcast(sw_transport *transport, int root, void *data, size_t bytes)
{
    if (transport->n_ranks == 1)
        return SW_OK;
    char *staged = stage(transport, data, bytes);
    for (int64_t at = 0; at < (int64_t)bytes; at += LARGEST_PIECE_BYTES) {
        sw_pending *pending;
        SW_TRY(sw_pending_create(1, &pending));
        int piece = (int)sw_min((int64_t)bytes - at, LARGEST_PIECE_BYTES);
        int code =
            MPI_Ibcast(staged + at, piece, MPI_BYTE, root, transport->control, sw_pending_add(pending, NULL));
        SW_TRY(finish(transport, sw_mpi_check(code, "MPI_Ibcast"), pending));
    }
    return transport->rank == root ? SW_OK : unstage(SW_OK, data, staged, bytes);
}

sw_status sw_transport_all_gather(sw_transport *transport, const void *mine, size_t bytes, void *all)
{
    memmove((char *)all + (size_t)transport->rank * bytes, mine, bytes);
    if (transport->n_ranks == 1)
        return SW_OK;
    size_t all_bytes = (size_t)transport->n_ranks * bytes;
    void *staged = stage(transport, all, all_bytes);
    sw_pending *pending;
    SW_TRY(sw_pending_create(1, &pending));
    int code = MPI_Iallgather(MPI_IN_PLACE, 0, MPI_BYTE, staged, (int)bytes, MPI_BYTE, transport->control,
                              sw_pending_add(pending, NULL));
    return unstage(finish(transport, sw_mpi_check(code, "MPI_Iallgather"), pending), all, staged, all_bytes);
}

sw_status sw_transport_start_max(sw_transport *transport, int64_t *values, int n, sw_pending **pending)
{
    *pending = NULL;
    if (transport->n_ranks == 1)
        return SW_OK;
    SW_TRY(sw_pending_create(1, pending));
    return sw_mpi_check(MPI_Iallreduce(MPI_IN_PLACE, values, n, MPI_INT64_T, MPI_MAX, transport->control,
                                       sw_pending_add(*pending, NULL)),
                        "MPI_Iallreduce");
}

sw_status sw_transport_max(sw_transport *transport, int64_t *values, int n)
{
    size_t bytes = (size_t)n * sizeof *values;
    int64_t *staged = stage(transport, values, bytes);
    sw_pending *pending;
    sw_status status = sw_transport_start_max(transport, staged, n, &pending);
    return unstage(finish(transport, status, pending), values, staged, bytes);
}

/* ---- Messages ---- */

static char *address_of(const sw_message *message, void *const *addresses)
{
    return (char *)addresses[message->access] + message->offset_bytes;
}

static sw_status post(MPI_Comm communicator, const sw_message *message, char *data, sw_pending *pending)
{
    for (int64_t at = 0; at < message->bytes; at += LARGEST_PIECE_BYTES) {
        int bytes = (int)sw_min(message->bytes - at, LARGEST_PIECE_BYTES);
        MPI_Request *request = sw_pending_add(pending, message);
        if (message->send)
            SW_TRY(sw_mpi_check(
                MPI_Isend(data + at, bytes, MPI_BYTE, message->peer, 0, communicator, request), "MPI_Isend"));
        else
            SW_TRY(sw_mpi_check(
                MPI_Irecv(data + at, bytes, MPI_BYTE, message->peer, 0, communicator, request), "MPI_Irecv"));
    }
    return SW_OK;
}

static void copy_locally(int rank, const sw_message *messages, size_t n, void *const *addresses)
{
    const sw_message *from = messages;
    for (const sw_message *to = messages; to < messages + n; to++)
        if (to->peer == rank && !to->send) {
            while (from->peer != rank || !from->send)
                from++;
            memcpy(address_of(to, addresses), address_of(from++, addresses), (size_t)to->bytes);
        }
}

/* Sends are posted first. MPI announces a long message, and sends its data once the receiver has answered. If
 * the later of two ranks answered before it announced its own messages, the answers to those would queue
 * behind the other rank's data, and the two directions of their link would take turns. */
static sw_status start_on(MPI_Comm communicator, int rank, const sw_message *messages, size_t n,
                          void *const *addresses, sw_pending **pending)
{
    size_t n_requests = 0;
    for (size_t i = 0; i < n; i++)
        n_requests += (size_t)sw_ceil_div(messages[i].bytes, LARGEST_PIECE_BYTES);
    SW_TRY(sw_pending_create(n_requests, pending));
    for (int sends = 2; sends-- > 0;)
        for (size_t i = 0; i < n; i++)
            if (messages[i].peer != rank && messages[i].send == sends)
                SW_TRY(post(communicator, &messages[i], address_of(&messages[i], addresses), *pending));
    copy_locally(rank, messages, n, addresses);
    return SW_OK;
}

sw_status sw_transport_start(sw_transport *transport, const sw_message *messages, size_t n,
                             void *const *addresses, sw_pending **pending)
{
    return start_on(transport->transfers, transport->rank, messages, n, addresses, pending);
}

sw_status sw_transport_exchange(sw_transport *transport, const sw_message *messages, size_t n,
                                void *const *addresses)
{
    if (n == 0)
        return SW_OK;
    sw_pending *pending;
    sw_status status = start_on(transport->control, transport->rank, messages, n, addresses, &pending);
    return finish(transport, status, pending);
}
