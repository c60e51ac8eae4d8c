/* The MPI requests of one transfer or collective, from their start until they finish or are given up. */
#include "mesh/mpi_calls.h"

#include "base/numbers.h"

#include <stdlib.h>

struct sw_pending {
    int n, n_done; /* requests before n_done have finished */
    struct {
        MPI_Request request;
        int peer; /* negative for one of MPI's own collectives */
        bool is_receive;
    } at[];
};

/* The peers have already started, and telling them of the failure may take memory too. So they count as lost.
 */
sw_status sw_pending_create(size_t n_requests, sw_pending **pending)
{
    *pending = calloc(1, sizeof **pending + n_requests * sizeof *(*pending)->at);
    if (*pending)
        return SW_OK;
    sw_mpi_note_abandoned();
    return sw_fail(SW_ERR_PEER_LOST, "out of memory for MPI requests");
}

MPI_Request *sw_pending_add(sw_pending *pending, const sw_message *message)
{
    pending->at[pending->n].peer = message ? message->peer : -1;
    pending->at[pending->n].is_receive = message && !message->send;
    pending->at[pending->n].request = MPI_REQUEST_NULL;
    return &pending->at[pending->n++].request;
}

/* Over TCP, each look into MPI takes in one fragment at most, and a long message is three: its announcement,
 * the answer and the data. So a poll looks a few times for each message, or the naps between polls would set
 * the pace. */
sw_status sw_pending_test(sw_pending **pending)
{
    enum { LOOKS_A_MESSAGE = 3, MOST_LOOKS = 32 };
    sw_pending *requests = *pending;
    int64_t looks =
        requests ? sw_min(MOST_LOOKS, (int64_t)LOOKS_A_MESSAGE * (requests->n - requests->n_done)) : 0;
    while (requests && requests->n_done < requests->n) {
        int done;
        SW_TRY(sw_mpi_check(MPI_Test(&requests->at[requests->n_done].request, &done, MPI_STATUS_IGNORE),
                            "a transfer"));
        if (!done && --looks == 0)
            return SW_OK;
        requests->n_done += done != 0;
    }
    free(requests);
    *pending = NULL;
    return SW_OK;
}

int sw_pending_peer(const sw_pending *pending)
{
    return pending->at[pending->n_done].peer;
}

int sw_pending_n_sends(const sw_pending *pending)
{
    int n_sends = 0;
    for (int i = 0; i < pending->n; i++)
        n_sends += pending->at[i].peer >= 0 && !pending->at[i].is_receive;
    return n_sends;
}

/* Only receives are cancelled. MPI cannot cancel a collective, Open MPI ignores that for a send, and MPICH
 * over UCX crashes if the send is already complete. */
void sw_pending_abandon(sw_pending **pending)
{
    if (!*pending)
        return;
    sw_mpi_note_abandoned();
    for (int i = (*pending)->n_done; i < (*pending)->n; i++) {
        MPI_Request *request = &(*pending)->at[i].request;
        if (*request == MPI_REQUEST_NULL || (*pending)->at[i].peer < 0)
            continue;
        if ((*pending)->at[i].is_receive)
            MPI_Cancel(request);
        MPI_Request_free(request);
    }
    free(*pending);
    *pending = NULL;
}
