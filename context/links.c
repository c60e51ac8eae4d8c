/* Timing the links between hosts. The first rank of each sends to the next host, all at once. */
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

/* The best of some tries, on the slowest link. `room` is NULL on the ranks that only watch. */
static sw_status time_ring(sw_context *context, char *room, int64_t bytes, int n_tries, double *seconds)
{
    const sw_rank_order *order = context->order;
    int host = order->hosts[context->rank];
    sw_message messages[] = {{first_rank_on(order, host + 1), true, .bytes = bytes},
                             {first_rank_on(order, host - 1), false, .offset_bytes = bytes, .bytes = bytes}};
    double best_s = INFINITY;
    for (int i = 0; i < n_tries; i++) {
        double start_s = sw_now_s();
        SW_TRY(sw_transport_exchange(context->transport, messages, room ? SW_COUNT(messages) : 0,
                                     (void *[]){room}));
        best_s = fmin(best_s, sw_now_s() - start_s);
    }
    int64_t slowest_ns = (int64_t)(best_s * 1e9) + 1;
    SW_TRY(sw_transport_max(context->transport, &slowest_ns, 1));
    *seconds = (double)slowest_ns * 1e-9;
    return SW_OK;
}

static sw_status measure(sw_context *context, char *room, sw_link_info *link)
{
    SW_TRY(time_ring(context, room, 1, N_ECHOES, &link->latency_s));
    int64_t bytes = FIRST_BYTES;
    for (double seconds = 0; seconds < LONG_ENOUGH_S && bytes <= MOST_BYTES; bytes *= 2) {
        SW_TRY(time_ring(context, room, bytes, N_REPEATS, &seconds));
        link->bytes_per_s = (double)bytes / fmax(seconds - link->latency_s, seconds / 2);
    }
    return SW_OK;
}

static char *volatile abandoned; /* MPI may yet write there, so it stays until the process ends */

sw_status sw_context_measure_links(sw_context *context, sw_link_info *info)
{
    SW_WITH_TURN;
    if (!context)
        return sw_fail(SW_ERR_ARGUMENT, "sw_context_measure_links: the context is NULL");
    const sw_rank_order *order = context->order;
    if (order->n_hosts > 1 && context->link.bytes_per_s == 0) {
        bool sends = context->rank == first_rank_on(order, order->hosts[context->rank]);
        char *room = sends ? calloc(2, (size_t)MOST_BYTES) : NULL;
        sw_status status = sw_agree(context, sends && !room ? sw_fail_memory("timing the links") : SW_OK);
        if (status == SW_OK)
            status = sw_context_break(context, measure(context, room, &context->link));
        if (context->broken.status == SW_OK)
            free(room);
        else
            abandoned = room;
        SW_TRY(status);
    }
    return sw_struct_export(info, &context->link, sizeof context->link, "sw_link_info");
}
