/* The command line of Slurm's srun, and the hosts of an allocation. */
#include "cli/launch/launcher.h"

#include "base/environment.h"
#include "base/error.h"

#include <stdlib.h>
#include <string.h>

bool cli_is_in_allocation(void)
{
    return sw_environment_value("SLURM_JOB_ID") && sw_environment_value("SLURM_JOB_NODELIST");
}

/* scontrol expands the list in SLURM_JOB_NODELIST, one name a line. */
sw_status cli_srun_list_hosts(char **list)
{
    FILE *names = popen("scontrol show hostnames", "re");
    ssize_t length = names ? getdelim(list, &(size_t){0}, '\0', names) : 0;
    if ((names && pclose(names) != 0) || length < 2)
        return sw_fail(SW_ERR_RUNTIME,
                       "'scontrol show hostnames' did not list the hosts of the Slurm allocation");
    (*list)[length - 1] = '\0';
    for (char *end = *list; (end = strchr(end, '\n'));)
        *end = ',';
    return SW_OK;
}

sw_status cli_srun_words(const cli_hosts *hosts, cli_words *line)
{
    const char *const fixed[] = {"srun",
                                 SW_MPI_IS_OPEN_MPI ? "--mpi=pmix" : "--mpi=pmi2",
                                 "--overlap",
                                 "--whole",
                                 "--cpu-bind=none",
                                 "--kill-on-bad-exit",
                                 "--input=0",
                                 "--export=ALL",
                                 "--distribution=arbitrary"};
    for (size_t i = 0; i < sizeof fixed / sizeof *fixed; i++)
        cli_words_add(line, "%s", fixed[i]);
    cli_words_add(line, "--ntasks=%d", cli_hosts_count_ranks(hosts));
    cli_words_add(line, "--nodelist");
    cli_launcher_add_hosts(hosts, true, line);
    return SW_OK;
}
