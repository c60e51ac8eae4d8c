#include "sched/transfer.h"

#include "sched/runtime.h"

#include <stdlib.h>

/* A collective on an accelerator. */
typedef struct sw_transfer {
    sw_fabric_group direct;
    int peer;                                        /* one of those that it exchanges messages with */
    enum { FETCHING, TRAVELLING, DELIVERING } stage; /* of the staged messages */
    sw_marks copies;                                 /* behind the latest that it has enqueued */
    bool has_new_copies;                             /* since that mark */
    size_t n_staged;
    sw_message *in_area; /* the staged messages as MPI gets them, with their offsets in the run's staging */
    sw_message staged[];
} sw_transfer;

int sw_transfer_node(const sw_run *run)
{
    return run->task->on_accelerator ? (int)run->runtime->attachment->node : STARPU_MAIN_RAM;
}

static const sw_slot *slot_of(const sw_run *run, const sw_message *message)
{
    return sw_run_slot(run, (size_t)message->access);
}

static sw_address on_host(const sw_run *run, size_t staged)
{
    return (sw_address){NULL, run->staging + run->transfer->in_area[staged].offset_bytes};
}

static sw_address on_accelerator(const sw_run *run, const sw_message *message)
{
    const sw_slot *slot = slot_of(run, message);
    return (sw_address){slot->segment, slot->address + message->offset_bytes};
}

static void copy(const sw_run *run, sw_address to, sw_address from, int64_t bytes)
{
    sw_queues_copy(run->runtime->attachment->queues, SW_SIDE_QUEUE, to, from, bytes);
    run->transfer->has_new_copies = true;
}

static void mark_copies(const sw_run *run, sw_transfer *t)
{
    if (t->has_new_copies)
        t->copies.in[SW_SIDE_QUEUE] = sw_queues_mark(run->runtime->attachment->queues, SW_SIDE_QUEUE, NULL);
    t->has_new_copies = false;
}

static bool copies_are_done(const sw_run *run, const sw_transfer *t)
{
    sw_queues *queues = run->runtime->attachment->queues;
    if (!sw_queues_have_passed(queues, t->copies))
        sw_queues_poll(queues);
    return sw_queues_have_passed(queues, t->copies) && !sw_queues_have_failed(queues);
}

/* ---- Starting ---- */

/* The copy of this rank's part to its place is a send and then a receive, and says all that the fabric needs.
 */
static void add_gather(sw_run *run, int rank, const sw_message *m, sw_fabric_group *group)
{
    run->n_sent += m->peer != rank && m->send;
    if (m->peer == rank && m->send)
        group->messages[group->n_messages++] =
            (sw_fabric_message){.address = on_accelerator(run, m).address,
                                .bytes = m->bytes,
                                .gathered = on_accelerator(run, m + 1).address -
                                            run->runtime->attachment->members[rank] * m->bytes};
}

static void sort_messages(sw_run *run, int rank, sw_transfer *t)
{
    const sw_attachment *attachment = run->runtime->attachment;
    for (const sw_message *m = run->messages; m < run->messages + run->n_messages; m++) {
        if (m->is_fabric_gather) {
            add_gather(run, rank, m, &t->direct);
        } else if (m->peer == rank) {
            continue;
        } else if (attachment->fabric && attachment->members[m->peer] != SW_OFF_FABRIC) {
            t->direct.messages[t->direct.n_messages++] = (sw_fabric_message){
                attachment->members[m->peer], m->send, on_accelerator(run, m).address, .bytes = m->bytes};
        } else {
            t->staged[t->n_staged++] = *m;
        }
        t->peer = m->peer;
    }
}

static void copy_locally(const sw_run *run, int rank)
{
    const sw_message *from = run->messages, *end = from + run->n_messages;
    for (const sw_message *to = from; to < end; to++)
        if (to->peer == rank && !to->send && !to->is_fabric_gather) {
            while (from->peer != rank || !from->send || from->is_fabric_gather)
                from++;
            copy(run, on_accelerator(run, to), on_accelerator(run, from++), to->bytes);
        }
}

/* Gives the staged messages their places. A shard goes to all peers in a row, and leaves the accelerator
 * once. */
static void fetch_sent(const sw_run *run, sw_transfer *t)
{
    const sw_message *last_sent = NULL;
    int64_t used_bytes = 0;
    for (size_t i = 0; i < t->n_staged; i++) {
        const sw_message *m = &t->staged[i];
        t->in_area[i] = (sw_message){m->peer, m->send, .offset_bytes = used_bytes, .bytes = m->bytes};
        if (sw_message_repeats(m, last_sent)) {
            t->in_area[i].offset_bytes = t->in_area[last_sent - t->staged].offset_bytes;
            continue;
        }
        used_bytes += m->bytes;
        if (m->send) {
            copy(run, on_host(run, i), on_accelerator(run, m), m->bytes);
            last_sent = m;
        }
    }
}

static sw_status start_on_host(sw_transport *transport, sw_run *run, const sw_message *messages, size_t n,
                               void *const *addresses)
{
    SW_TRY(sw_transport_start(transport, messages, n, addresses, &run->pending));
    run->n_sent += sw_pending_n_sends(run->pending);
    return SW_OK;
}

sw_status sw_transfer_start(sw_transport *transport, sw_run *run)
{
    if (!run->task->on_accelerator)
        return start_on_host(transport, run, run->messages, run->n_messages, run->addresses);

    const sw_attachment *attachment = run->runtime->attachment;
    sw_transfer *t = run->transfer =
        calloc(1, sizeof *t + run->n_messages * (2 * sizeof(sw_message) + sizeof(sw_fabric_message)));
    if (!t)
        return sw_fail_memory("a collective's messages");
    t->in_area = t->staged + run->n_messages;
    t->direct.messages = (sw_fabric_message *)(t->in_area + run->n_messages);
    sort_messages(run, sw_transport_rank(transport), t);
    t->direct.is_over = t->direct.n_messages == 0;
    if (!t->direct.is_over)
        attachment->fabric->start(&t->direct);
    for (size_t i = 0; i < t->direct.n_messages; i++)
        run->n_sent += t->direct.messages[i].send;
    copy_locally(run, sw_transport_rank(transport));
    fetch_sent(run, t);
    mark_copies(run, t);
    t->stage = t->n_staged ? FETCHING : DELIVERING;
    return SW_OK;
}

/* ---- Moving on ---- */

static void deliver_received(const sw_run *run, sw_transfer *t)
{
    for (size_t i = 0; i < t->n_staged; i++)
        if (!t->staged[i].send)
            copy(run, on_accelerator(run, &t->staged[i]), on_host(run, i), t->staged[i].bytes);
    mark_copies(run, t);
}

bool sw_transfer_is_fetching(const sw_run *run)
{
    return run->transfer && run->transfer->stage == FETCHING;
}

sw_status sw_transfer_test(sw_transport *transport, sw_run *run)
{
    sw_transfer *t = run->transfer;
    if (sw_transfer_is_fetching(run) && copies_are_done(run, t)) {
        t->stage = TRAVELLING;
        SW_TRY(start_on_host(transport, run, t->in_area, t->n_staged, (void *[]){run->staging}));
    }
    SW_TRY(sw_pending_test(&run->pending));
    if (!t)
        return SW_OK;
    if (t->stage == TRAVELLING && !run->pending) {
        t->stage = DELIVERING;
        deliver_received(run, t);
    }
    if (!t->direct.is_over)
        SW_TRY(run->runtime->attachment->fabric->poll(&(bool){false}));
    if (t->stage == DELIVERING && t->direct.is_over && copies_are_done(run, t)) {
        free(t);
        run->transfer = NULL;
    }
    return SW_OK;
}

void sw_transfer_abandon(sw_run *run)
{
    sw_pending_abandon(&run->pending);
    if (run->transfer && !run->transfer->direct.is_over)
        run->runtime->attachment->fabric->leave(0);
    free(run->transfer);
    run->transfer = NULL;
}

int sw_transfer_peer(const sw_run *run)
{
    return run->pending ? sw_pending_peer(run->pending) : run->transfer->peer;
}
