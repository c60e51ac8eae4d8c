/* Where this rank runs: its cores, the accelerator nearest to them, and what it tells the others. */
#include "context/context.h"

#include "base/environment.h"
#include "mesh/accelerators.h"
#include "mesh/quota.h"

#include <stdio.h>
#include <stdlib.h>

/* ---- Describing ---- */

static void list_objects(hwloc_topology_t topology, hwloc_const_bitmap_t cpus, hwloc_obj_type_t type,
                         char *text, size_t capacity)
{
    hwloc_bitmap_t indexes = hwloc_bitmap_alloc();
    for (hwloc_obj_t object = NULL; indexes && (object = hwloc_get_next_obj_by_type(topology, type, object));)
        if (hwloc_bitmap_intersects(object->cpuset, cpus))
            hwloc_bitmap_set(indexes, object->logical_index);
    if (indexes)
        hwloc_bitmap_list_snprintf(text, capacity, indexes);
    hwloc_bitmap_free(indexes);
}

static void describe(const sw_context *context, sw_rank_info *info)
{
    hwloc_topology_t topology = context->topology;
    *info = (sw_rank_info){.n_cores = context->n_cores,
                           .n_workers = context->runtime.n_workers,
                           .n_host_cores = sw_cores_in(topology, hwloc_topology_get_allowed_cpuset(topology)),
                           .n_stranded_cores = context->n_stranded_cores,
                           .quota_cores = sw_quota_tightest(&context->localities[context->rank]),
                           .budget_mib = (double)context->budget_bytes / SW_MIB};
    memcpy(info->host, context->localities[context->rank].host, sizeof info->host);
    hwloc_obj_t package =
        hwloc_get_next_obj_covering_cpuset_by_type(topology, context->cpus, HWLOC_OBJ_PACKAGE, NULL);
    const char *model = package ? hwloc_obj_get_info_by_name(package, "CPUModel") : NULL;
    snprintf(info->processor, sizeof info->processor, "%s", model ? model : "unknown processor");
    for (size_t n = strlen(info->processor); n > 0 && info->processor[n - 1] == ' ';)
        info->processor[--n] = '\0';
    const sw_attachment *own = &context->attachment;
    snprintf(info->device, sizeof info->device, "%s", own->device->name);
    memcpy(info->accelerator, own->accelerator.name, sizeof info->accelerator);
    snprintf(info->fabric, sizeof info->fabric, "%s", own->fabric ? own->fabric->name : "");
    info->accelerator_index = own->driver ? own->index : -1;
    info->device_budget_mib = (double)own->budget_bytes / SW_MIB;
    hwloc_bitmap_list_snprintf(info->cpus, sizeof info->cpus, context->cpus);
    list_objects(topology, context->cpus, HWLOC_OBJ_NUMANODE, info->numa_nodes, sizeof info->numa_nodes);
    list_objects(topology, context->cpus,
                 hwloc_get_nbobjs_by_type(topology, HWLOC_OBJ_L3CACHE) > 0 ? HWLOC_OBJ_L3CACHE
                                                                           : HWLOC_OBJ_L2CACHE,
                 info->caches, sizeof info->caches);
    if (context->runtime.owns_starpu)
        info->n_cores_over_limit = sw_runtime_cores_over_limit(context->config, context->n_cores);
}

static sw_status exchange_rank_infos(sw_context *context, int *first_cores)
{
    sw_rank_info own;
    describe(context, &own);
    int first_core = sw_cores_first(context->topology, context->cpus);
    SW_TRY(sw_transport_all_gather(context->transport, &own, sizeof own, context->rank_infos));
    SW_TRY(sw_transport_all_gather(context->transport, &first_core, sizeof first_core, first_cores));
    return sw_agree(
        context, sw_rank_order_create(context->localities, first_cores, context->n_ranks, &context->order));
}

sw_status sw_context_gather_rank_infos(sw_context *context)
{
    context->rank_infos = calloc((size_t)context->n_ranks, sizeof *context->rank_infos);
    int *first_cores = calloc((size_t)context->n_ranks, sizeof *first_cores);
    sw_status status =
        sw_agree(context, context->rank_infos && first_cores ? SW_OK : sw_fail_memory("the list of ranks"));
    if (status == SW_OK)
        status = exchange_rank_infos(context, first_cores);
    free(first_cores);
    return status;
}

sw_status sw_context_describe_rank(const sw_context *context, int rank, sw_rank_info *info)
{
    if (!context || rank < 0 || rank >= context->n_ranks)
        return sw_fail(SW_ERR_ARGUMENT, "sw_context_describe_rank: the context is NULL or has no rank %d",
                       rank);
    sw_rank_info found = context->rank_infos[rank];
    found.host_index = context->order->hosts[rank];
    return sw_struct_export(info, &found, sizeof found, "sw_rank_info");
}

int sw_context_n_hosts(const sw_context *context)
{
    return context ? context->order->n_hosts : 0;
}

/* ---- Acting from this rank's cores ---- */

sw_status sw_context_on_own_cores(const sw_context *context, sw_status (*work)(void *user), void *user)
{
    hwloc_bitmap_t before = hwloc_bitmap_alloc();
    bool bound = before && hwloc_get_cpubind(context->topology, before, HWLOC_CPUBIND_THREAD) == 0 &&
                 hwloc_set_cpubind(context->topology, context->cpus, HWLOC_CPUBIND_THREAD) == 0;
    sw_status status = work(user);
    if (bound)
        hwloc_set_cpubind(context->topology, before, HWLOC_CPUBIND_THREAD);
    hwloc_bitmap_free(before);
    return status;
}

/* ---- The accelerator ---- */

/* `sets` has room for the accelerators' and then the rivals'. */
static sw_status choose_among(const sw_context *context, const char *const *pci_ids, int n,
                              const bool *rivals, hwloc_bitmap_t *sets, int *choices, int *chosen)
{
    int n_rivals = 0, own = 0;
    for (int i = 0; i < n; i++) {
        if (!(sets[i] = hwloc_bitmap_alloc()))
            return sw_fail_memory("a set of cores");
        sw_accelerator_locate(context->topology, pci_ids[i], sets[i]);
    }
    for (int rank = 0; rank < context->n_ranks; rank++) {
        if (rank != context->rank &&
            (!sw_share_host(context->localities, rank, context->rank) || (rivals && !rivals[rank])))
            continue;
        own = rank == context->rank ? n_rivals : own;
        if (!(sets[n + n_rivals] = hwloc_bitmap_alloc()))
            return sw_fail_memory("a set of cores");
        sw_cores_choose(context->topology, context->localities, context->n_ranks, rank, sets[n + n_rivals++]);
    }
    SW_TRY(sw_accelerators_assign(sets, n, sets + n, n_rivals, choices));
    *chosen = choices[own];
    return SW_OK;
}

sw_status sw_context_choose_accelerator(const sw_context *context, const char *const *pci_ids, int n,
                                        const bool *rivals, int *chosen)
{
    if (context->n_outsiders > 0) { /* they cannot be asked, but follow the same rule */
        *chosen = sw_environment_local_rank().index % n;
        return SW_OK;
    }
    size_t n_sets = (size_t)n + (size_t)context->n_ranks;
    hwloc_bitmap_t *sets = calloc(n_sets, sizeof(hwloc_bitmap_t));
    int *choices = calloc((size_t)context->n_ranks, sizeof *choices);
    sw_status status = sets && choices ? choose_among(context, pci_ids, n, rivals, sets, choices, chosen)
                                       : sw_fail_memory("the list of accelerators");
    for (size_t i = 0; sets && i < n_sets; i++)
        hwloc_bitmap_free(sets[i]);
    free(sets);
    free(choices);
    return status;
}

sw_status sw_mesh_create(const sw_context *context, const char *dimensions, sw_mesh **mesh)
{
    if (!context || !mesh)
        return sw_fail(SW_ERR_ARGUMENT, "sw_mesh_create: an argument is NULL");
    *mesh = NULL;
    sw_mesh made = {.rank = context->rank};
    SW_TRY(sw_grid_parse(dimensions, context->n_ranks, &made.grid));
    made.grid.order = context->order;
    made.dims = sw_grid_all_dims(&made.grid);
    return sw_mesh_copy(&made, mesh);
}
