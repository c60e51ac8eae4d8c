#include "tasks/simulate/network.h"

#include <math.h>
#include <stdlib.h>

/* One end of a message that has been posted. */
typedef struct posting {
    struct posting *next;
    int32_t player, task;
} posting;

typedef struct queue {
    posting *first, *last;
} queue;

/* When each direction of a channel is next free: receiving, and sending. */
typedef struct duplex {
    double free_s[2];
} duplex;

typedef struct station {
    posting *postings; /* by message of the workload */
    duplex memory, own_link;
    duplex *link;    /* that of the first played rank on its host */
    double crowding; /* the ranks that share the link, for each of them that is played */
    double thread_free_s;
} station;

typedef struct round {
    int64_t key;
    int n_unposted; /* played ranks that have a task for it, and have not posted that yet */
    queue waiting;  /* messages with peers that are not played */
} round_state;

struct sw_network {
    const sw_workload *workloads;
    int n;
    sw_arrival_fn *arrives;
    void *user;
    station *stations;
    queue *unmatched;            /* by pair of sender and receiver: the ends that one of them is ahead by */
    SW_LIST(round_state) rounds; /* by key; empty if one rank is played, or all are */
};

static void enqueue(queue *q, posting *p)
{
    *(q->first ? &q->last->next : &q->first) = p;
    q->last = p;
}

static posting *dequeue(queue *q)
{
    posting *p = q->first;
    q->first = p->next;
    return p;
}

static const sw_priced_message *message_of(const sw_network *network, const posting *p)
{
    return &network->workloads[p->player].messages.at[p - network->stations[p->player].postings];
}

/* ---- Passing messages ---- */

/* Queues one end of a message at its rank's resources, and returns when it has passed them. The link of a
 * receiver also stands in for that of a sender that is not played. */
static double serve(sw_network *network, const posting *p, bool peer_is_played, double now_s)
{
    const sw_priced_message *m = message_of(network, p);
    const sw_machine *machine = &network->workloads[p->player].machine;
    station *s = &network->stations[p->player];
    double wire_s = m->wire_s, crowding = fmax(1, s->crowding * (100 - m->exempt_percent) / 100);
    if (m->crosses_link)
        wire_s *= m->send || machine->link_is_symmetric || !peer_is_played ? crowding : 0;
    double *free_s = &(m->crosses_link ? s->link : &s->memory)->free_s[m->send];
    *free_s = fmax(*free_s, now_s) + wire_s;
    s->thread_free_s = fmax(s->thread_free_s, now_s) + m->processor_s;
    return fmax(*free_s, s->thread_free_s) + (m->crosses_link ? machine->link : machine->memory).latency_s;
}

/* `other` is NULL if the peer is not played. */
static void pass(sw_network *network, const posting *own, const posting *other, double now_s)
{
    double arrival_s = serve(network, own, other != NULL, now_s);
    if (other)
        arrival_s = fmax(arrival_s, serve(network, other, true, now_s));
    network->arrives(network->user, own->player, own->task, arrival_s, message_of(network, own)->processor_s);
    if (other)
        network->arrives(network->user, other->player, other->task, arrival_s,
                         message_of(network, other)->processor_s);
}

/* Between two ranks, sends and receives pair up in the order in which they are posted. */
static void match(sw_network *network, posting *own, int peer, double now_s)
{
    bool sends = message_of(network, own)->send;
    queue *q = &network->unmatched[sends ? own->player * network->n + peer : peer * network->n + own->player];
    if (q->first && q->first->player != own->player)
        pass(network, own, dequeue(q), now_s);
    else
        enqueue(q, own);
}

/* ---- Peers that are not played ---- */

static int by_rank(const void *rank, const void *workload)
{
    return *(const int32_t *)rank - ((const sw_workload *)workload)->rank;
}

static int by_key(const void *left, const void *right)
{
    const round_state *a = left, *b = right;
    return (a->key > b->key) - (a->key < b->key);
}

static round_state round_of(const sw_priced_task *task)
{
    return (round_state){task->round_id * SW_MOST_WORKLOAD_PARTS + task->part, .n_unposted = 1};
}

static bool list_rounds(sw_network *network)
{
    for (const sw_workload *w = network->workloads; w < network->workloads + network->n; w++)
        for (const sw_priced_task *task = w->tasks; task < w->tasks + w->n_tasks; task++)
            if (task->executor == SW_BY_PROGRESS_THREAD && !SW_PUSH(network->rounds, round_of(task)))
                return false;
    if (network->rounds.n == 0)
        return true;
    round_state *at = network->rounds.at;
    qsort(at, network->rounds.n, sizeof *at, by_key);
    size_t n = 1;
    for (size_t i = 1; i < network->rounds.n; i++)
        if (at[i].key == at[n - 1].key)
            at[n - 1].n_unposted++;
        else
            at[n++] = at[i];
    network->rounds.n = n;
    return true;
}

double sw_network_post(sw_network *network, int player, int32_t task, double now_s)
{
    const sw_workload *w = &network->workloads[player];
    station *s = &network->stations[player];
    double started_s = s->thread_free_s = fmax(s->thread_free_s, now_s) + w->tasks[task].seconds;
    round_state alone = round_of(&w->tasks[task]);
    round_state *round = network->rounds.n
                             ? bsearch(&alone, network->rounds.at, network->rounds.n, sizeof alone, by_key)
                             : &alone;
    for (int32_t i = w->tasks[task].first_message; i < w->tasks[task + 1].first_message; i++) {
        posting *own = &s->postings[i];
        *own = (posting){NULL, player, task};
        const sw_workload *peer =
            bsearch(&w->messages.at[i].peer, network->workloads, (size_t)network->n, sizeof *peer, by_rank);
        if (peer)
            match(network, own, (int)(peer - network->workloads), now_s);
        else
            enqueue(&round->waiting, own);
    }
    if (--round->n_unposted == 0)
        while (round->waiting.first)
            pass(network, dequeue(&round->waiting), NULL, now_s);
    return started_s;
}

/* ---- Setting up ---- */

static void connect_to_link(sw_network *network, const sw_grid *grid, int player)
{
    station *s = &network->stations[player];
    s->link = &s->own_link;
    s->crowding = 1;
    if (network->workloads[player].machine.has_own_link || !grid->order)
        return;
    int host = sw_grid_host(grid, network->workloads[player].rank), n_played = 0;
    for (int other = network->n; other-- > 0;)
        if (sw_grid_host(grid, network->workloads[other].rank) == host) {
            s->link = &network->stations[other].own_link;
            n_played++;
        }
    s->crowding = (double)sw_length(sw_rank_order_host(grid->order, host)) / n_played;
}

static bool set_up(sw_network *network, const sw_grid *grid)
{
    size_t n = (size_t)network->n;
    network->stations = calloc(n, sizeof *network->stations);
    network->unmatched = calloc(n * n, sizeof *network->unmatched);
    if (!network->stations || !network->unmatched)
        return false;
    for (int player = 0; player < network->n; player++) {
        connect_to_link(network, grid, player);
        network->stations[player].postings =
            calloc(network->workloads[player].messages.n + 1, sizeof(posting));
        if (!network->stations[player].postings)
            return false;
    }
    return network->n == 1 || network->n == sw_grid_n_ranks(grid) || list_rounds(network);
}

sw_network *sw_network_create(const sw_grid *grid, const sw_workload *workloads, int n,
                              sw_arrival_fn *arrives, void *user)
{
    sw_network *network = calloc(1, sizeof *network);
    if (!network)
        return NULL;
    *network = (sw_network){workloads, n, arrives, .user = user};
    if (set_up(network, grid))
        return network;
    sw_network_destroy(network);
    return NULL;
}

void sw_network_destroy(sw_network *network)
{
    if (!network)
        return;
    for (int player = 0; network->stations && player < network->n; player++)
        free(network->stations[player].postings);
    free(network->stations);
    free(network->unmatched);
    free(network->rounds.at);
    free(network);
}
