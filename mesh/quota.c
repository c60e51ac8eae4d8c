#include "mesh/quota.h"

#include <math.h>
#include <stdlib.h>

double sw_quota_tightest(const sw_seat *seat)
{
    double cores = seat->quotas[0].cores;
    for (int i = 1; i < SW_MOST_QUOTAS && seat->quotas[i].cores > 0; i++)
        cores = fmin(cores, seat->quotas[i].cores);
    return cores;
}

int sw_quota_limit(const sw_seat *seat, int n_cores)
{
    double cores = sw_quota_tightest(seat);
    return cores > 0 && cores < n_cores ? (int)ceil(cores) : n_cores;
}

/* A rank of this host. */
typedef struct sharer {
    const sw_seat *seat;
    int n_own, n_busy; /* cores */
} sharer;

static bool is_under(const sw_seat *seat, const sw_quota *quota)
{
    for (int i = 0; i < SW_MOST_QUOTAS && seat->quotas[i].cores > 0; i++)
        if (seat->quotas[i].group == quota->group)
            return true;
    return false;
}

static bool may_take_more(const sharer *one, const sharer *all, int n)
{
    if (one->n_busy >= one->n_own)
        return false;
    for (int i = 0; i < SW_MOST_QUOTAS && one->seat->quotas[i].cores > 0; i++) {
        int n_busy = 0;
        for (const sharer *other = all; other < all + n; other++)
            n_busy += is_under(other->seat, &one->seat->quotas[i]) ? other->n_busy : 0;
        if (n_busy >= one->seat->quotas[i].cores)
            return false;
    }
    return true;
}

/* The ranks take one more core in turn, until none can. */
static void deal(sharer *all, int n)
{
    for (bool has_dealt = true; has_dealt;) {
        has_dealt = false;
        for (sharer *one = all; one < all + n; one++)
            if (may_take_more(one, all, n)) {
                one->n_busy++;
                has_dealt = true;
            }
    }
}

sw_status sw_quota_share(hwloc_topology_t topology, const sw_seat *seats, int n_ranks, int rank, int *n_cores)
{
    sharer *all = calloc((size_t)sw_ranks_on_host(seats, n_ranks, rank), sizeof *all);
    hwloc_bitmap_t cpus = hwloc_bitmap_alloc();
    sw_status status = SW_OK;
    if (all && cpus) {
        int n = 0, own = 0;
        for (int other = 0; other < n_ranks; other++) {
            own = other == rank ? n : own;
            if (other == rank || (seats[rank].quotas[0].cores > 0 && sw_share_host(seats, rank, other)))
                all[n++] = (sharer){&seats[other], sw_cores_choose(topology, seats, n_ranks, other, cpus), 1};
        }
        deal(all, n);
        *n_cores = all[own].n_busy;
    } else {
        status = sw_fail_memory("the list of ranks");
    }
    hwloc_bitmap_free(cpus);
    free(all);
    return status;
}
