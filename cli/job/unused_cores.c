/* Notes about cores that no rank can use. Each cause is named once, for the first host that has it. */
#include "base/environment.h"
#include "cli/common/print.h"
#include "cli/job/job.h"

static void note_binding(const sw_rank_info *info)
{
    bool is_srun = sw_environment_slurm_tasks() > 0;
    cli_say("note: %s binding leaves %d core%s of %s unused; %s, or use 'shardweave launch'",
            is_srun ? "srun's" : "mpirun's", info->n_stranded_cores, cli_plural(info->n_stranded_cores),
            info->host,
            is_srun ? "give srun --cpu-bind=none and a --cpus-per-task that covers the job's CPUs"
                    : "give it --bind-to none");
}

static void note_limit(const sw_context *context, const sw_rank_info *first)
{
    int n_unused = 0, n_cores = 0;
    for (int rank = 0; rank < sw_context_n_ranks(context); rank++) {
        sw_rank_info info = cli_rank_info(context, rank);
        n_unused += info.host_index == first->host_index ? info.n_cores_over_limit : 0;
        n_cores += info.host_index == first->host_index ? info.n_cores : 0;
    }
    char more_ranks[96] = "";
    if (first->accelerator_index < 0)
        snprintf(more_ranks, sizeof more_ranks, "start %d ranks there, as 'shardweave launch' does, or ",
                 (int)sw_ceil_div(n_cores, first->n_workers));
    cli_say(
        "note: this StarPU was built for at most %d workers a rank, which leaves %d core%s of %s unused; %s"
        "build StarPU with a larger --enable-maxcpus",
        first->n_workers, n_unused, cli_plural(n_unused), first->host, more_ranks);
}

void cli_note_stranded_cores(const sw_context *context)
{
    bool has_noted_binding = false, has_noted_limit = false;
    for (int rank = 0; rank < sw_context_n_ranks(context); rank++) {
        sw_rank_info info = cli_rank_info(context, rank);
        if (info.n_stranded_cores > 0 && !has_noted_binding)
            note_binding(&info);
        if (info.n_cores_over_limit > 0 && !has_noted_limit)
            note_limit(context, &info);
        has_noted_binding |= info.n_stranded_cores > 0;
        has_noted_limit |= info.n_cores_over_limit > 0;
    }
}
