/* Checking a cluster's description, and numbering its ranks. */
#include "tasks/choice/cluster.h"

#include "context/context.h"

#include <math.h>
#include <stdlib.h>

enum { MOST_RANKS = 1 << 20, MOST_WORKERS = 1024, MOST_KINDS = 256 };

typedef SW_LIST(sw_host_group) group_list;

/* ---- The groups of hosts ---- */

static sw_status check_whole(const sw_cluster *given)
{
    if (given->n_ranks > MOST_RANKS)
        return sw_fail(SW_ERR_ARGUMENT, "the cluster has %d ranks; the limit is %d", given->n_ranks,
                       MOST_RANKS);
    if (given->n_ranks < 0 || given->workers < 0 || given->workers > MOST_WORKERS ||
        !(given->gflops >= 0 && given->link_bytes_per_s >= 0 && isfinite(given->gflops)))
        return sw_fail(SW_ERR_ARGUMENT,
                       "a cluster cannot have %d ranks of %d workers at %g GFLOP/s and %g bytes a second",
                       given->n_ranks, given->workers, given->gflops, given->link_bytes_per_s);
    if (!(given->link_latency_s >= 0 && isfinite(given->link_latency_s)))
        return sw_fail(SW_ERR_ARGUMENT, "a link cannot have a latency of %g seconds", given->link_latency_s);
    if (given->n_hosts < 0 || given->n_hosts > sw_max(given->n_ranks, 1))
        return sw_fail(SW_ERR_ARGUMENT, "a cluster cannot have %d ranks on %d hosts",
                       (int)sw_max(given->n_ranks, 1), given->n_hosts);
    if (given->n_groups && (!given->groups || given->n_ranks || given->n_hosts))
        return sw_fail(SW_ERR_ARGUMENT,
                       "n_groups is %zu, so the cluster needs that many groups, and n_ranks "
                       "and n_hosts must be 0",
                       given->n_groups);
    return SW_OK;
}

static bool are_rates(const sw_kernel_rates *rates)
{
    const double all[] = {rates->products, rates->attention, rates->elements, rates->memory, rates->update};
    for (size_t i = 0; i < SW_COUNT(all); i++)
        if (!(all[i] >= 0 && isfinite(all[i])))
            return false;
    return true;
}

static sw_status check_group(const sw_host_group *group, size_t index, const sw_host_group *before)
{
    if (group->count < 0 || group->n_ranks < 0 || group->workers < 0 || group->workers > MOST_WORKERS)
        return sw_fail(SW_ERR_ARGUMENT, "group %zu cannot have %d hosts with %d ranks of %d workers", index,
                       group->count, group->n_ranks, group->workers);
    if (!(group->gflops >= 0 && isfinite(group->gflops) && group->link_bytes_per_s >= 0) ||
        group->memory_bytes < 0 || group->device_memory_bytes < 0 || !are_rates(&group->fp32) ||
        !are_rates(&group->bf16))
        return sw_fail(SW_ERR_ARGUMENT, "group %zu has a speed or a memory that is not a number from 0",
                       index);
    if (group->device && !sw_device_named(group->device))
        return sw_fail(SW_ERR_ARGUMENT, "the device of group %zu is '%s', but must be cpu, cuda or opencl",
                       index, group->device);
    if (group->same_host && (!before || before->count > 1 || group->count > 1))
        return sw_fail(SW_ERR_ARGUMENT, "group %zu has same_host, so it and the one before must be one host",
                       index);
    return SW_OK;
}

static sw_status import_groups(const sw_cluster *given, group_list *groups)
{
    for (size_t i = 0; i < given->n_groups; i++) {
        sw_host_group group;
        SW_TRY(sw_struct_import(&group, sizeof group, (const char *)given->groups + i * given->groups->size,
                                "sw_host_group"));
        SW_TRY(check_group(&group, i, i ? &groups->at[i - 1] : NULL));
        group.count = (int)sw_max(group.count, 1);
        group.n_ranks = (int)sw_max(group.n_ranks, 1);
        if (group.same_host) {
            group.link_bytes_per_s = groups->at[i - 1].link_bytes_per_s;
            group.link_is_symmetric = groups->at[i - 1].link_is_symmetric;
        }
        if (!SW_PUSH(*groups, group))
            return sw_fail_memory("the cluster");
    }
    return SW_OK;
}

/* Without groups, the hosts take equal runs of the ranks, and the first of them one more each. */
static sw_status make_equal_groups(const sw_cluster *given, group_list *groups)
{
    int n_ranks = (int)sw_max(given->n_ranks, 1), n_hosts = (int)sw_max(given->n_hosts, 1);
    int n_larger = n_ranks % n_hosts, each = n_ranks / n_hosts;
    bool made = (!n_larger || SW_PUSH(*groups, (sw_host_group){.count = n_larger, .n_ranks = each + 1})) &&
                SW_PUSH(*groups, (sw_host_group){.count = n_hosts - n_larger, .n_ranks = each});
    return made ? SW_OK : sw_fail_memory("the cluster");
}

static int count_ranks_on_host(const group_list *groups, const sw_host_group *group)
{
    while (group->same_host)
        group--;
    int n = group->n_ranks;
    while (++group < groups->at + groups->n && group->same_host)
        n += group->n_ranks;
    return n;
}

/* ---- Kinds of rank ---- */

static sw_status fill_in_workers(const sw_config *config, sw_rank_kind *kind)
{
    int *workers = &kind->group.workers, n_cores = 1;
    if (*workers || config->workers != SW_AUTO) {
        *workers = *workers ? *workers : (int)sw_min(config->workers, MOST_WORKERS);
        return SW_OK;
    }
    SW_TRY(sw_cores_count(&n_cores));
    return sw_runtime_count_workers(config, (int)sw_max(1, n_cores / kind->ranks_on_host), workers);
}

static sw_status fill_in(const sw_cluster *given, const sw_config *config, sw_described_cluster *cluster,
                         sw_rank_kind *kind)
{
    sw_host_group *group = &kind->group;
    const sw_device *device =
        group->device ? sw_device_named(group->device) : sw_device_of((sw_device_kind)config->device);
    group->device = device->name;
    group->workers = group->workers ? group->workers : given->workers;
    group->gflops = group->gflops > 0 ? group->gflops : given->gflops;
    group->link_bytes_per_s = group->link_bytes_per_s > 0 ? group->link_bytes_per_s : given->link_bytes_per_s;
    cluster->describes_memory |=
        !group->memory_is_default && (group->memory_bytes || group->device_memory_bytes);
    if (!device->driver && group->device_memory_bytes)
        return sw_fail(SW_ERR_SETTING,
                       "rank %d has a \"device_memory\", but its device is \"cpu\"; name its \"device\"",
                       kind->first_rank);
    if (config->memory_bytes > 0 && (!group->memory_bytes || group->memory_is_default))
        group->memory_bytes = config->memory_bytes;
    if (device->driver && config->device_memory_bytes > 0 &&
        (!group->device_memory_bytes || group->memory_is_default))
        group->device_memory_bytes = config->device_memory_bytes;
    if ((device->driver ? config->device_memory_bytes : config->memory_bytes) > 0)
        group->memory_is_default = false;
    cluster->states_memory |= group->memory_bytes || group->device_memory_bytes;
    return fill_in_workers(config, kind);
}

static bool are_same_rates(const sw_kernel_rates *a, const sw_kernel_rates *b)
{
    return a->products == b->products && a->attention == b->attention && a->elements == b->elements &&
           a->memory == b->memory && a->update == b->update;
}

static bool are_same_kind(const sw_rank_kind *left, const sw_rank_kind *right)
{
    const sw_host_group *a = &left->group, *b = &right->group;
    return left->ranks_on_host == right->ranks_on_host && a->device == b->device &&
           a->workers == b->workers && a->gflops == b->gflops && a->link_bytes_per_s == b->link_bytes_per_s &&
           a->memory_bytes == b->memory_bytes && a->device_memory_bytes == b->device_memory_bytes &&
           a->memory_is_default == b->memory_is_default && a->link_is_symmetric == b->link_is_symmetric &&
           are_same_rates(&a->fp32, &b->fp32) && are_same_rates(&a->bf16, &b->bf16);
}

static sw_status find_kind(sw_described_cluster *cluster, const sw_rank_kind *kind, int *index)
{
    for (*index = 0; *index < (int)cluster->kinds.n; ++*index)
        if (are_same_kind(&cluster->kinds.at[*index], kind))
            return SW_OK;
    if (cluster->kinds.n == MOST_KINDS)
        return sw_fail(
            SW_ERR_ARGUMENT,
            "the cluster has more than %d kinds of host; describe those that are nearly alike as one",
            MOST_KINDS);
    return SW_PUSH(cluster->kinds, *kind) ? SW_OK : sw_fail_memory("the cluster");
}

/* ---- The ranks ---- */

/* Ranks are numbered through the groups, host by host. */
static sw_status number_ranks(const sw_cluster *given, const sw_config *config, const group_list *groups,
                              int *hosts, sw_described_cluster *cluster)
{
    int rank = 0, index = 0, ranks_on_host = 1;
    SW_EACH (group, *groups) {
        ranks_on_host = group->same_host ? ranks_on_host : count_ranks_on_host(groups, group);
        sw_rank_kind kind = {*group, rank, ranks_on_host};
        SW_TRY(fill_in(given, config, cluster, &kind));
        SW_TRY(find_kind(cluster, &kind, &index));
        cluster->n_hosts -= group->same_host;
        for (int i = 0; i < group->count * group->n_ranks; i++, rank++) {
            cluster->n_hosts += i % group->n_ranks == 0;
            hosts[rank] = cluster->n_hosts - 1;
            cluster->kind_of[rank] = index;
        }
    }
    cluster->has_link_per_rank = !given->n_groups && cluster->n_hosts == 1 && given->link_bytes_per_s > 0;
    return cluster->n_hosts > 1 ? sw_rank_order_of_hosts(hosts, rank, &cluster->world.order) : SW_OK;
}

static sw_status place_ranks(const sw_cluster *given, const sw_config *config, const group_list *groups,
                             sw_described_cluster *cluster)
{
    int64_t n_ranks = 0;
    SW_EACH (group, *groups)
        if ((n_ranks += (int64_t)group->count * group->n_ranks) > MOST_RANKS)
            return sw_fail(SW_ERR_ARGUMENT, "the cluster has %lld ranks or more; the limit is %d",
                           (long long)n_ranks, MOST_RANKS);
    cluster->world = sw_grid_plain((int)n_ranks);
    cluster->kind_of = calloc((size_t)n_ranks + 1, sizeof *cluster->kind_of);
    int *hosts = calloc((size_t)n_ranks + 1, sizeof *hosts);
    sw_status status = cluster->kind_of && hosts ? number_ranks(given, config, groups, hosts, cluster)
                                                 : sw_fail_memory("the cluster");
    free(hosts);
    return status;
}

sw_status sw_cluster_read(const sw_cluster *given, const sw_config *config, sw_described_cluster *cluster)
{
    *cluster = (sw_described_cluster){.link_latency_s = given->link_latency_s};
    SW_TRY(check_whole(given));
    group_list groups = {0};
    sw_status status = given->n_groups ? import_groups(given, &groups) : make_equal_groups(given, &groups);
    if (status == SW_OK)
        status = place_ranks(given, config, &groups, cluster);
    free(groups.at);
    return status;
}

void sw_cluster_free(sw_described_cluster *cluster)
{
    sw_rank_order_destroy(cluster->world.order);
    free(cluster->kinds.at);
    free(cluster->kind_of);
    free(cluster->budgets);
    *cluster = (sw_described_cluster){0};
}
