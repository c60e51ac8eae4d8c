#include "mesh/quota.h"

#include <math.h>
#include <stdlib.h>

double sw_quota_tightest(const sw_locality *locality)
{
    double cores = locality->quotas[0].amount;
    for (int i = 1; i < SW_MOST_LIMITS && locality->quotas[i].amount > 0; i++)
        cores = fmin(cores, locality->quotas[i].amount);
    return cores;
}

int sw_quota_limit(const sw_locality *locality, int n_cores)
{
    double cores = sw_quota_tightest(locality);
    return cores > 0 && cores < n_cores ? (int)ceil(cores) : n_cores;
}

/* A rank of this host. */
typedef struct sharer {
    const sw_locality *locality;
    int n_own, n_busy; /* cores */
} sharer;

static int count_spare(const sw_locality *locality, const sharer *all, int n)
{
    double n_spare = SW_MAX_CPUS;
    for (int i = 0; i < SW_MOST_LIMITS && locality->quotas[i].amount > 0; i++) {
        int n_busy = 0;
        for (const sharer *other = all; other < all + n; other++)
            n_busy += sw_group_limits_include(other->locality->quotas, locality->quotas[i].group)
                          ? other->n_busy
                          : 0;
        n_spare = fmin(n_spare, ceil(locality->quotas[i].amount) - n_busy);
    }
    return (int)fmax(n_spare, 0);
}

/* The ranks take one more core in turn, until none can. */
static void hand_out_cores(sharer *all, int n)
{
    for (bool has_handed_out = true; has_handed_out;) {
        has_handed_out = false;
        for (sharer *one = all; one < all + n; one++)
            if (one->n_busy < one->n_own && count_spare(one->locality, all, n) > 0) {
                one->n_busy++;
                has_handed_out = true;
            }
    }
}

sw_status sw_quota_share(const sw_locality *localities, const int *n_own, int n_ranks, int rank, int *n_busy,
                         int *n_spare)
{
    sharer *all = calloc((size_t)sw_ranks_on_host(localities, n_ranks, rank), sizeof *all);
    if (!all)
        return sw_fail_memory("the list of ranks");
    int n = 0, own = 0;
    for (int other = 0; other < n_ranks; other++) {
        own = other == rank ? n : own;
        if (other == rank || sw_share_host(localities, rank, other))
            all[n++] = (sharer){&localities[other], n_own[other], 1};
    }
    hand_out_cores(all, n);
    *n_busy = all[own].n_busy;
    *n_spare = count_spare(&localities[rank], all, n);
    free(all);
    return SW_OK;
}
