/* Slurm's srun: its command line, for a step that has all that the allocation holds on its hosts, and what it
 * says of a task that has failed. */
#include "cli/launch/launcher.h"

#include "base/environment.h"
#include "base/numbers.h"
#include "cli/common/print.h"
#include "cli/launch/allocation.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char *const fixed_options[] = {
    "--whole",
    "--mem=0",
    "--overcommit", /* there may be more ranks than CPUs */
    "--cpu-bind=none",
    "--kill-on-bad-exit=0", /* or the other tasks could not be killed until the site's KillWait has passed */
    "--input=0",
    "--export=ALL",
    "--distribution=arbitrary",
};

/* srun takes these for options. They would divide the allocation as its own tasks were to have it, or change
 * the lines that the ranks write. */
static const char *const unwanted_variables[] = {
    "SLURM_NTASKS_PER_NODE", "SLURM_NTASKS_PER_GPU",  "SLURM_NTASKS_PER_TRES", "SLURM_TRES_PER_TASK",
    "SLURM_CPUS_PER_TASK",   "SRUN_CPUS_PER_TASK",    "SLURM_CPUS_PER_GPU",    "SLURM_GPUS",
    "SLURM_GPUS_PER_NODE",   "SLURM_GPUS_PER_SOCKET", "SLURM_GPUS_PER_TASK",   "SLURM_GPU_BIND",
    "SLURM_MEM_BIND",        "SLURM_EXACT",           "SLURM_EXCLUSIVE",       "SLURM_HINT",
    "SLURM_NO_KILL",         "SLURM_LABELIO",         "SLURM_STDOUTMODE",      "SLURM_STDERRMODE",
};

/* By default, Slurm's PMIx passes a fence without data through a tree, which in a job of fewer nodes than
 * TreeWidth has no edges and so waits for no other node. A rank of Open MPI may then get a message before
 * MPI_Init has made it ready, and crash. */
static void add_environment(cli_words *line)
{
    cli_words_add(line, "env");
    for (size_t i = 0; i < SW_COUNT(unwanted_variables); i++)
        if (sw_environment_value(unwanted_variables[i]))
            cli_words_add(line, "--unset=%s", unwanted_variables[i]);
    if (!sw_environment_value("SLURM_PMIX_FENCE"))
        cli_words_add(line, "SLURM_PMIX_FENCE=ring");
}

static bool is_used(const cli_hosts *hosts, const char *name)
{
    SW_EACH (host, *hosts)
        if (host->is_used && strcmp(host->name, name) == 0)
            return true;
    return false;
}

/* Slurm 22.05 refuses a step for the GPUs that other hosts of the allocation lack, unless it excludes those.
 */
static sw_status add_exclusion(const cli_hosts *hosts, cli_words *line)
{
    char *list = NULL;
    sw_status status = cli_allocation_list_hosts(&list);
    cli_words others = {0};
    for (char *rest = list, *name; status == SW_OK && (name = strsep(&rest, ","));)
        if (!is_used(hosts, name))
            cli_words_add(&others, "%s", name);
    if (others.list.n > 0) {
        cli_words_add(line, "--exclude");
        cli_words_add_joined(line, &others);
    }
    cli_words_free(&others);
    free(list);
    return status;
}

/* Unless a step asks for GPUs, it repeats the job's request. That suits only the job's own hosts and tasks,
 * and leaves out the GPUs that came with --exclusive.
 *
 * A step overlaps others, so that one which lingers on a lost host does not block it. But hosts that differ
 * can only be asked for their total, of which a step that overlaps gets one GPU on every host but the last.
 */
static sw_status add_resources(const cli_hosts *hosts, cli_words *line)
{
    const cli_allocated_gpus *gpus;
    SW_TRY(cli_allocation_find_gpus(&gpus));
    int n_hosts = 0, n_without = 0, n_gpus = 0;
    SW_EACH (host, *hosts)
        if (host->is_used) {
            n_hosts++;
            n_without += cli_allocation_count_gpus(gpus, host->name) == 0;
            n_gpus += cli_allocation_count_gpus(gpus, host->name);
        }
    if (n_gpus > 0 && n_without > 0)
        cli_say(
            "launch: warning: srun can give the job no GPUs, as the allocation has none on %d of its hosts; "
            "leave those out with --hosts",
            n_without);
    bool asks_for_total = gpus->are_uneven && n_without == 0;
    if (asks_for_total)
        cli_words_add(line, "--gpus=%d", n_gpus);
    else if (gpus->groups.n > 0)
        cli_words_add(line, "--gres=gpu:%d", n_without > 0 ? 0 : gpus->groups.at[0].n_gpus);
    if (!asks_for_total || n_hosts == 1)
        cli_words_add(line, "--overlap");
    return gpus->are_uneven ? add_exclusion(hosts, line) : SW_OK;
}

sw_status cli_srun_words(const cli_hosts *hosts, cli_words *line)
{
    add_environment(line);
    cli_words_add(line, "srun");
    if (!sw_environment_value("SLURM_MPI_TYPE"))
        cli_words_add(line, "--mpi=%s", SW_MPI_IS_OPEN_MPI ? "pmix" : "pmi2");
    for (size_t i = 0; i < SW_COUNT(fixed_options); i++)
        cli_words_add(line, "%s", fixed_options[i]);
    SW_TRY(add_resources(hosts, line));
    cli_words_add(line, "--ntasks=%d", cli_hosts_count_ranks(hosts));
    cli_words_add(line, "--nodelist");
    cli_launcher_add_hosts(hosts, true, line);
    return SW_OK;
}

/* Such a line reads "srun: error: a: task 0: Segmentation fault (core dumped)", or "... tasks 2-3: Out Of
 * Memory". */
bool cli_srun_read_failure(const char *line, cli_task_failure *failure)
{
    int rank_at = 0, words_at = 0;
    sscanf(line, "srun: error: %*s task%*[s ]%n%*[-0-9,]: %n", &rank_at, &words_at);
    if (words_at == 0)
        return false;
    *failure = (cli_task_failure){.rank = strtol(line + rank_at, NULL, 10), .words = line + words_at};
    for (int number = 1; number < SIGRTMIN; number++) {
        const char *words = sigdescr_np(number);
        if (words && strncmp(failure->words, words, strlen(words)) == 0)
            failure->signal = number;
    }
    return true;
}
