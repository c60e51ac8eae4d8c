/* What a rank takes of the cores and the memory that its job was granted, and how many cores no rank can use.
 */
#include "context/context.h"

#include "base/environment.h"
#include "mesh/host_memory.h"
#include "mesh/quota.h"

#include <stdlib.h>

/* ---- Cores ---- */

/* `offered` has the cores that the launcher could give out on this host. srun's own process is not confined
 * to the job's, but Slurm says how many those are. */
static int count_out_of_reach(const sw_context *context, hwloc_const_bitmap_t offered)
{
    if (sw_environment_slurm_tasks() > 0)
        return sw_cores_short_of(context->topology, sw_environment_slurm_cpus(), context->localities,
                                 context->n_ranks, context->rank);
    if (sw_environment_has_launcher())
        return sw_cores_out_of_reach(context->topology, offered, context->localities, context->n_ranks,
                                     context->rank);
    return 0;
}

/* Where the outsiders run is not known, so the kernel places the workers. They may share the quota too. */
static void leave_room_for_outsiders(sw_context *context, hwloc_const_bitmap_t offered)
{
    int n_sharing =
        sw_ranks_on_host(context->localities, context->n_ranks, context->rank) + context->n_outsiders;
    int n_cores =
        sw_quota_limit(&context->localities[context->rank], sw_cores_in(context->topology, offered));
    context->n_cores = (int)sw_max(1, sw_min(context->n_cores, n_cores / n_sharing));
}

/* Collective. A rank in a cpuset of its own cannot see the others' cores, so each says how many it has. */
static sw_status take_cores(sw_context *context, int *n_own, hwloc_bitmap_t offered)
{
    int own = sw_cores_choose(context->topology, context->localities, context->n_ranks, context->rank,
                              context->cpus);
    SW_TRY(sw_transport_all_gather(context->transport, &own, sizeof own, n_own));
    int n_spare = 0;
    SW_TRY(sw_agree(context, sw_quota_share(context->localities, n_own, context->n_ranks, context->rank,
                                            &context->n_cores, &n_spare)));
    sw_cores_of_launcher(context->topology, context->cpus, offered);
    if (context->n_outsiders > 0)
        leave_room_for_outsiders(context, offered);
    else if (context->config->workers == SW_AUTO || context->config->workers > context->n_cores)
        context->n_stranded_cores = (int)sw_min(n_spare, count_out_of_reach(context, offered));
    return SW_OK;
}

sw_status sw_context_take_cores(sw_context *context)
{
    context->cpus = hwloc_bitmap_alloc();
    hwloc_bitmap_t offered = hwloc_bitmap_alloc();
    int *n_own = calloc((size_t)context->n_ranks, sizeof *n_own);
    bool allocated = context->cpus && offered && n_own;
    sw_status status = sw_agree(context, allocated ? SW_OK : sw_fail_memory("a set of cores"));
    if (status == SW_OK && allocated)
        status = take_cores(context, n_own, offered);
    free(n_own);
    hwloc_bitmap_free(offered);
    return status;
}

/* ---- Memory ---- */

/* A tenth is left to the system, and MPI's shared memory is there only once. Each of the `n_sharing`
 * processes gets an equal part of the rest, and on top of that the shared memory which its own budget will
 * have to set aside. */
static int64_t part_of(int64_t bytes, int n_sharing, int n_processes, int ranks_on_host)
{
    int64_t rest_bytes = sw_max(0, bytes / 10 * 9 - sw_transport_shared_bytes(n_processes));
    return rest_bytes / n_sharing + sw_transport_shared_bytes(ranks_on_host);
}

int64_t sw_default_budget_bytes(int n_processes, int ranks_on_host)
{
    return part_of(sw_host_memory_bytes(), n_processes, n_processes, ranks_on_host);
}

/* The outsiders' groups are not known, so they are taken to be under every limit. */
int64_t sw_context_default_budget_bytes(const sw_context *context)
{
    const sw_locality *localities = context->localities;
    const int ranks_on_host = sw_ranks_on_host(localities, context->n_ranks, context->rank),
              n_processes = ranks_on_host + context->n_outsiders;
    int64_t bytes = part_of(sw_installed_memory_bytes(), n_processes, n_processes, ranks_on_host);
    const sw_group_limit *limits = localities[context->rank].memory_limits;
    for (int i = 0; i < SW_MOST_LIMITS && limits[i].amount > 0; i++) {
        int n_sharing = context->n_outsiders + 1;
        for (int other = 0; other < context->n_ranks; other++)
            n_sharing += other != context->rank && sw_share_host(localities, context->rank, other) &&
                         sw_group_limits_include(localities[other].memory_limits, limits[i].group);
        bytes = sw_min(bytes, part_of((int64_t)limits[i].amount, n_sharing, n_processes, ranks_on_host));
    }
    return bytes;
}
