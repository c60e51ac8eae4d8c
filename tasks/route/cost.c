/* The cost model that chooses how a collective travels. Costs are in bytes on the busiest host's link. */
#include "tasks/route/routing.h"

#include <math.h>

/* A message counts for at least this fraction of its collective. Otherwise a large collective would take
 * hundreds of messages more to save one byte in a hundred, and no network handles those for free. */
static const double LEAST_MESSAGE_FRACTION = 1.0 / 512;

typedef struct ring_cost {
    int radix;
    double messages; /* Each round counts as the grain's `round_messages` more. */
} ring_cost;

static int count_rounds(int n, int radix)
{
    int n_rounds = 0;
    for (int64_t reach = 1; reach < n; reach *= radix)
        n_rounds++;
    return n_rounds;
}

static int64_t count_messages(int n, int radix)
{
    int64_t n_messages = 0;
    for (int64_t reach = 1; reach < n; reach *= radix)
        n_messages += sw_min(radix, sw_ceil_div(n, reach)) - 1;
    return n_messages;
}

/* Tries the least radix for one round, for two, and so on. */
static ring_cost cheapest_ring(int n, const sw_grain *grain)
{
    ring_cost best = {2, n > 1 ? INFINITY : 0};
    for (int n_rounds = 1; n_rounds <= count_rounds(n, 2); n_rounds++) {
        int radix = (int)sw_max(2, (int64_t)pow(n, 1.0 / n_rounds) - 1);
        while (count_rounds(n, radix) > n_rounds)
            radix++;
        double messages = (double)(count_messages(n, radix) + count_rounds(n, radix) * grain->round_messages);
        best = messages < best.messages ? (ring_cost){radix, messages} : best;
    }
    return best;
}

/* Accelerators have a link for each pair, so passing parts on would only add rounds. */
static ring_cost ring_within_host(int n, const sw_grain *grain)
{
    if (grain->is_for_accelerators && n > 1)
        return (ring_cost){n, (double)(n - 1 + grain->round_messages)};
    return cheapest_ring(n, grain);
}

sw_routing sw_choose_routing(const sw_partition *partition, sw_dtype dtype, const sw_grain *grain)
{
    const sw_process_group *group = partition->group;
    int n = (int)sw_length(partition->members), n_hosts = group->n_hosts, most = group->most_on_a_host;
    ring_cost all = n_hosts == 1 ? ring_within_host(n, grain) : cheapest_ring(n, grain);
    sw_routing one_level = {SW_ONE_LEVEL, {all.radix}, {count_rounds(n, all.radix)}};
    if (n < group->peers.size || n_hosts == 1 || most == 1)
        return one_level;

    ring_cost relays = cheapest_ring(n_hosts, grain), host = ring_within_host(most, grain);
    double bytes = (double)(partition->size * sw_dtype_bytes(dtype));
    double message = fmax((double)grain->message_bytes, bytes * LEAST_MESSAGE_FRACTION);
    double first_round = (double)grain->round_messages;
    double one_level_cost = bytes * most * (n - most) / n + message * all.messages;
    double direct_cost = bytes * (n_hosts - 1) / n_hosts + message * (first_round + n_hosts + host.messages);
    double ring_of_relays_cost = bytes + message * (first_round + 1 + relays.messages + host.messages);
    if (one_level_cost < fmin(direct_cost, ring_of_relays_cost))
        return one_level;

    int here = group->host_starts[group->host + 1] - group->host_starts[group->host];
    bool is_direct = direct_cost <= ring_of_relays_cost;
    return (sw_routing){
        is_direct ? SW_DIRECT_TO_RELAYS : SW_RING_OF_RELAYS,
        {relays.radix, host.radix},
        {is_direct ? 1 : 1 + count_rounds(n_hosts, relays.radix), count_rounds(here, host.radix)}};
}
