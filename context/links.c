/* Timing the links between hosts, with messages between the first ranks of each. */
#include "context/context.h"

#include "base/clock.h"

#include <math.h>
#include <stdlib.h>

/* Transfers double until one takes this long. The memory is freed before the plan takes its own. */
static const double LONG_ENOUGH_S = 0.08;
static const int64_t FIRST_BYTES = 64 * SW_KIB, MOST_BYTES = 8 * SW_MIB;

enum { N_ECHOES = 8, N_REPEATS = 2 };

static int first_rank_on(const sw_rank_order *order, int host)
{
    return order->ranks[sw_rank_order_host(order, (host + order->n_hosts) % order->n_hosts).begin];
}

/* Gives the best time of some tries, on the rank where that is longest. */
static sw_status time_messages(sw_context *context, const sw_message *messages, size_t n, char *room,
                               int n_tries, double *seconds)
{
    double best_s = INFINITY;
    for (int i = 0; i < n_tries; i++) {
        double start_s = sw_now_s();
        SW_TRY(sw_transport_exchange(context->transport, messages, n, (void *[]){room}));
        best_s = fmin(best_s, sw_now_s() - start_s);
    }
    int64_t slowest_ns = (int64_t)(best_s * 1e9) + 1;
    SW_TRY(sw_transport_max(context->transport, &slowest_ns, 1));
    *seconds = (double)slowest_ns * 1e-9;
    return SW_OK;
}

/* Each host sends to the next, all at once. `room` is NULL on the ranks that only watch. */
static sw_status time_ring(sw_context *context, char *room, int64_t bytes, int n_tries, double *seconds)
{
    const sw_rank_order *order = context->order;
    int host = order->hosts[context->rank];
    sw_message messages[] = {{first_rank_on(order, host + 1), true, .bytes = bytes},
                             {first_rank_on(order, host - 1), false, .offset_bytes = bytes, .bytes = bytes}};
    return time_messages(context, messages, room ? SW_COUNT(messages) : 0, room, n_tries, seconds);
}

static sw_status measure_ring(sw_context *context, char *room, void *result)
{
    sw_link_info *link = result;
    SW_TRY(time_ring(context, room, 1, N_ECHOES, &link->latency_s));
    int64_t bytes = FIRST_BYTES;
    for (double seconds = 0; seconds < LONG_ENOUGH_S && bytes <= MOST_BYTES; bytes *= 2) {
        SW_TRY(time_ring(context, room, bytes, N_REPEATS, &seconds));
        link->bytes_per_s = (double)bytes / fmax(seconds - link->latency_s, seconds / 2);
    }
    return SW_OK;
}

/* Hosts 1 and 2 send to host 0 at once, which takes twice as long as one alone if the link is symmetric. */
static sw_status measure_symmetry(sw_context *context, char *room, void *result)
{
    const sw_rank_order *order = context->order;
    int host = order->hosts[context->rank];
    int64_t bytes = (int64_t)fmin((double)MOST_BYTES, ceil(context->link.bytes_per_s * LONG_ENOUGH_S));
    sw_message send = {first_rank_on(order, 0), true, .bytes = bytes};
    sw_message receives[] = {{first_rank_on(order, 1), false, .bytes = bytes},
                             {first_rank_on(order, 2), false, .offset_bytes = bytes, .bytes = bytes}};
    size_t n = !room || host > 2 ? 0 : host == 0 ? SW_COUNT(receives) : 1;
    double seconds = 0;
    SW_TRY(time_messages(context, host == 0 ? receives : &send, n, room, N_REPEATS, &seconds));
    *(bool *)result = seconds - context->link.latency_s > 1.5 * (double)bytes / context->link.bytes_per_s;
    return SW_OK;
}

static char *volatile abandoned; /* MPI may yet write there, so it stays until the process ends */

typedef sw_status measurement(sw_context *context, char *room, void *result);

static sw_status measure(sw_context *context, measurement *take, void *result)
{
    bool sends = context->rank == first_rank_on(context->order, context->order->hosts[context->rank]);
    char *room = sends ? calloc(2, (size_t)MOST_BYTES) : NULL;
    sw_status status = sw_agree(context, sends && !room ? sw_fail_memory("timing the links") : SW_OK);
    if (status == SW_OK)
        status = sw_context_break(context, take(context, room, result));
    if (context->broken.status == SW_OK)
        free(room);
    else
        abandoned = room;
    return status;
}

sw_status sw_context_measure_links(sw_context *context, sw_link_info *info)
{
    SW_WITH_TURN;
    if (!context)
        return sw_fail(SW_ERR_ARGUMENT, "sw_context_measure_links: the context is NULL");
    if (context->order->n_hosts > 1 && context->link.bytes_per_s == 0)
        SW_TRY(measure(context, measure_ring, &context->link));
    return sw_struct_export(info, &context->link, sizeof context->link, "sw_link_info");
}

sw_status sw_context_find_link_symmetry(sw_context *context, bool *is_symmetric)
{
    *is_symmetric = context->order->n_hosts == 2;
    return context->order->n_hosts > 2 ? measure(context, measure_symmetry, is_symmetric) : SW_OK;
}
