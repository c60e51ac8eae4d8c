#include "tasks/place/process_group.h"

#include <stdlib.h>

enum { MOST_GROUPS = 1 << SW_GRID_MAX_DIMS };

static bool find_hosts(sw_process_group *group)
{
    const sw_peers *peers = &group->peers;
    size_t most_hosts = (size_t)sw_min(peers->size, sw_grid_n_hosts(peers->grid));
    group->host_starts = calloc(most_hosts + 1, sizeof *group->host_starts);
    if (!group->host_starts)
        return false;
    group->fewest_on_a_host = peers->size;
    for (int first = 0; first < peers->size;) {
        int end = (int)sw_peers_near(peers, first).end;
        group->host = first <= peers->index ? group->n_hosts : group->host;
        group->fewest_on_a_host = (int)sw_min(group->fewest_on_a_host, end - first);
        group->most_on_a_host = (int)sw_max(group->most_on_a_host, end - first);
        group->host_starts[++group->n_hosts] = first = end;
    }
    return true;
}

/* Replicas hold the same rows, so the one with the least room decides how many. */
static bool find_fractions(const sw_job *job, sw_process_group *group)
{
    int n = group->peers.size;
    double *before = calloc((size_t)n + 1, sizeof *before);
    if (!before)
        return false;
    sw_least_along(&job->grid, group->peers.dims, job->shard_weights, before + 1);
    for (int i = 0; i < n; i++)
        before[i + 1] += before[i];
    double sum = before[n];
    for (int i = 0; sum > 0 && i <= n; i++)
        before[i] /= sum;
    if (sum > 0)
        group->fractions_before = before;
    else
        free(before);
    return true;
}

sw_process_group *sw_process_groups_create(const sw_job *job, int rank)
{
    sw_process_group *groups = calloc(MOST_GROUPS, sizeof *groups);
    for (sw_dims dims = 0; groups && dims <= sw_grid_all_dims(&job->grid); dims++) {
        groups[dims].peers = sw_grid_peers(&job->grid, dims, rank);
        if (!find_hosts(&groups[dims]) || (job->shard_weights && !find_fractions(job, &groups[dims]))) {
            sw_process_groups_destroy(groups);
            return NULL;
        }
    }
    return groups;
}

void sw_process_groups_destroy(sw_process_group *groups)
{
    for (int i = 0; groups && i < MOST_GROUPS; i++) {
        free(groups[i].host_starts);
        free(groups[i].fractions_before);
    }
    free(groups);
}
