#include "mesh/roster.h"

#include <stdlib.h>

typedef struct entry {
    int rank, first_core;
    const char *host;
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
    int order = strcmp(a->host, b->host);
    return order ? order : compare(a->rank, b->rank);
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

static void put_in_order(entry *entries, int n)
{
    qsort(entries, (size_t)n, sizeof *entries, by_host_name);
    for (int first = 0, end = 0; first < n; first = end) {
        while (end < n && strcmp(entries[end].host, entries[first].host) == 0)
            end++;
        for (int i = first; i < end; i++) {
            entries[i].first_on_host = entries[first].rank;
            entries[i].alignment = (end - first) & -(end - first);
        }
    }
    qsort(entries, (size_t)n, sizeof *entries, by_closeness);
}

static sw_status allocate(int n_ranks, sw_roster **roster)
{
    size_t n = (size_t)n_ranks;
    *roster = calloc(1, sizeof **roster + 3 * n * sizeof(int));
    if (!*roster)
        return sw_fail_memory("the order of the ranks");
    int *lists = (int *)(*roster + 1);
    **roster = (sw_roster){n_ranks, .ranks = lists, .places = lists + n, .hosts = lists + 2 * n};
    return SW_OK;
}

static void enrol(sw_roster *roster, int place, int rank, bool starts_host)
{
    roster->n_hosts += starts_host;
    roster->ranks[place] = rank;
    roster->places[rank] = place;
    roster->hosts[rank] = roster->n_hosts - 1;
}

sw_status sw_roster_create(const sw_seat *seats, const int *first_cores, int n_ranks, sw_roster **roster)
{
    entry *entries = calloc((size_t)n_ranks, sizeof *entries);
    sw_status status = entries ? allocate(n_ranks, roster) : sw_fail_memory("the order of the ranks");
    if (status == SW_OK && entries) {
        for (int rank = 0; rank < n_ranks; rank++)
            entries[rank] = (entry){rank, first_cores[rank], .host = seats[rank].host};
        put_in_order(entries, n_ranks);
        for (int place = 0; place < n_ranks; place++)
            enrol(*roster, place, entries[place].rank,
                  place == 0 || entries[place].first_on_host != entries[place - 1].first_on_host);
    }
    free(entries);
    return status;
}

sw_status sw_roster_imagine(int n_ranks, int n_hosts, sw_roster **roster)
{
    SW_TRY(allocate(n_ranks, roster));
    for (int rank = 0; rank < n_ranks; rank++)
        enrol(*roster, rank, rank,
              (*roster)->n_hosts < n_hosts && rank == sw_part(n_ranks, n_hosts, (*roster)->n_hosts).begin);
    return SW_OK;
}

sw_roster *sw_roster_hold(sw_roster *roster)
{
    if (roster)
        roster->n_holders++;
    return roster;
}

void sw_roster_destroy(sw_roster *roster)
{
    if (roster && roster->n_holders-- == 0)
        free(roster);
}

static int first_place_from(const sw_roster *roster, int host)
{
    int low = 0, high = roster->n_ranks;
    while (low < high) {
        int middle = (low + high) / 2;
        if (roster->hosts[roster->ranks[middle]] < host)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

sw_range sw_roster_host(const sw_roster *roster, int host)
{
    return (sw_range){first_place_from(roster, host), first_place_from(roster, host + 1)};
}
