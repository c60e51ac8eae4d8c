#include "mesh/rank_order.h"

#include <stdlib.h>

typedef struct entry {
    int rank, first_core;
    const char *host; /* NULL in a described cluster, whose hosts have only numbers */
    int host_number;
    int first_on_host; /* the lowest rank there */
    int alignment;     /* the largest power of two that divides the number of ranks there */
} entry;

static int compare(int a, int b)
{
    return (a > b) - (a < b);
}

static int by_host_name(const void *left, const void *right)
{
    const entry *a = left, *b = right;
    int by_host = strcmp(a->host, b->host);
    return by_host ? by_host : compare(a->rank, b->rank);
}

/* Hosts with odd numbers of ranks go last, where they push the fewest groups across two hosts. */
static int by_closeness(const void *left, const void *right)
{
    const entry *a = left, *b = right;
    if (a->first_on_host != b->first_on_host)
        return a->alignment != b->alignment ? compare(b->alignment, a->alignment)
                                            : compare(a->first_on_host, b->first_on_host);
    return a->first_core != b->first_core ? compare(a->first_core, b->first_core) : compare(a->rank, b->rank);
}

static bool share_a_host(const entry *a, const entry *b)
{
    return a->host ? strcmp(a->host, b->host) == 0 : a->host_number == b->host_number;
}

/* The entries of each host must stand together, the lowest rank first. */
static void put_in_order(entry *entries, int n)
{
    for (int first = 0, end = 0; first < n; first = end) {
        while (end < n && share_a_host(&entries[end], &entries[first]))
            end++;
        for (int i = first; i < end; i++) {
            entries[i].first_on_host = entries[first].rank;
            entries[i].alignment = (end - first) & -(end - first);
        }
    }
    qsort(entries, (size_t)n, sizeof *entries, by_closeness);
}

static sw_status allocate(int n_ranks, sw_rank_order **order)
{
    size_t n = (size_t)n_ranks;
    *order = calloc(1, sizeof **order + 3 * n * sizeof(int));
    if (!*order)
        return sw_fail_memory("the order of the ranks");
    int *lists = (int *)(*order + 1);
    **order = (sw_rank_order){n_ranks, .ranks = lists, .places = lists + n, .hosts = lists + 2 * n};
    return SW_OK;
}

static void enrol(sw_rank_order *order, int place, int rank, bool starts_host)
{
    order->n_hosts += starts_host;
    order->ranks[place] = rank;
    order->places[rank] = place;
    order->hosts[rank] = order->n_hosts - 1;
}

/* Frees the entries, which are NULL if memory ran out. */
static sw_status make_order(entry *entries, int n_ranks, sw_rank_order **order)
{
    sw_status status = entries ? allocate(n_ranks, order) : sw_fail_memory("the order of the ranks");
    if (status == SW_OK && entries) {
        put_in_order(entries, n_ranks);
        for (int place = 0; place < n_ranks; place++)
            enrol(*order, place, entries[place].rank,
                  place == 0 || entries[place].first_on_host != entries[place - 1].first_on_host);
    }
    free(entries);
    return status;
}

sw_status sw_rank_order_create(const sw_locality *localities, const int *first_cores, int n_ranks,
                               sw_rank_order **order)
{
    entry *entries = calloc((size_t)n_ranks, sizeof *entries);
    for (int rank = 0; entries && rank < n_ranks; rank++)
        entries[rank] = (entry){rank, first_cores[rank], .host = localities[rank].host};
    if (entries)
        qsort(entries, (size_t)n_ranks, sizeof *entries, by_host_name);
    return make_order(entries, n_ranks, order);
}

sw_status sw_rank_order_of_hosts(const int *hosts, int n_ranks, sw_rank_order **order)
{
    entry *entries = calloc((size_t)n_ranks, sizeof *entries);
    for (int rank = 0; entries && rank < n_ranks; rank++)
        entries[rank] = (entry){rank, .host_number = hosts[rank]};
    return make_order(entries, n_ranks, order);
}

sw_rank_order *sw_rank_order_hold(sw_rank_order *order)
{
    if (order)
        order->n_holders++;
    return order;
}

void sw_rank_order_destroy(sw_rank_order *order)
{
    if (order && order->n_holders-- == 0)
        free(order);
}

static int first_place_from(const sw_rank_order *order, int host)
{
    int low = 0, high = order->n_ranks;
    while (low < high) {
        int middle = (low + high) / 2;
        if (order->hosts[order->ranks[middle]] < host)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

sw_range sw_rank_order_host(const sw_rank_order *order, int host)
{
    return (sw_range){first_place_from(order, host), first_place_from(order, host + 1)};
}
