/* What a rank takes of the cores that its job was granted, and how many of them no rank can use. */
#include "sched/context.h"

#include "base/environment.h"
#include "mesh/quota.h"

#include <stdlib.h>

/* `offered` has the cores that the launcher could give out on this host. srun's own process is not confined
 * to the job's, but Slurm says how many those are. */
static int count_out_of_reach(const sw_context *context, hwloc_const_bitmap_t offered)
{
    if (sw_environment_slurm_tasks() > 0)
        return sw_cores_short_of(context->topology, sw_environment_slurm_cpus(), context->seats,
                                 context->n_ranks, context->rank);
    if (sw_environment_has_launcher())
        return sw_cores_out_of_reach(context->topology, offered, context->seats, context->n_ranks,
                                     context->rank);
    return 0;
}

/* Where the outsiders run is not known, so the kernel places the workers. They may share the quota too. */
static void leave_room_for_outsiders(sw_context *context, hwloc_const_bitmap_t offered)
{
    int n_sharing = sw_ranks_on_host(context->seats, context->n_ranks, context->rank) + context->n_outsiders;
    int n_cores = sw_quota_limit(&context->seats[context->rank], sw_cores_in(context->topology, offered));
    context->n_cores = (int)sw_max(1, sw_min(context->n_cores, n_cores / n_sharing));
}

/* Collective. A rank in a cpuset of its own cannot see the others' cores, so each says how many it has. */
static sw_status take_cores(sw_context *context, int *n_own, hwloc_bitmap_t offered)
{
    int own =
        sw_cores_choose(context->topology, context->seats, context->n_ranks, context->rank, context->cpus);
    SW_TRY(sw_transport_all_gather(context->transport, &own, sizeof own, n_own));
    int n_spare = 0;
    SW_TRY(sw_agree(context, sw_quota_share(context->seats, n_own, context->n_ranks, context->rank,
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
