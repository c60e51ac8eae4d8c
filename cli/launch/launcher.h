/* The command line for the cluster's own launcher: srun in a Slurm allocation, and otherwise the mpirun or
 * mpiexec that belongs to the MPI that we were built with. */
#ifndef SW_CLI_LAUNCH_LAUNCHER_H
#define SW_CLI_LAUNCH_LAUNCHER_H

#include "cli/common/words.h"
#include "cli/launch/hosts.h"

/* Makes the line that runs this program, with these arguments, on the hosts that are used. Ranks are numbered
 * host by host and are not bound, since they divide their host's cores among themselves. Standard input goes
 * to rank 0. Free the words whatever the result. */
sw_status cli_launcher_line(const cli_hosts *hosts, char *const *arguments, cli_words *line);

/* Gives this process the variables that its launchers need. */
void cli_launcher_prepare(void);

/* Whether the launcher keeps files in TMPDIR, which it leaves there if it is killed. */
bool cli_launcher_leaves_files(void);

/* Gives the launcher's exit status as a shell would. */
int cli_launcher_status(int status);

typedef struct cli_task_failure {
    long rank;
    int signal;        /* that ended it, or 0 */
    const char *words; /* for its end, within the line */
} cli_task_failure;

/* Unlike mpirun, srun lets the other tasks go on when one fails, and only says so. Returns whether this line
 * of its output is of that kind. */
bool cli_srun_read_failure(const char *line, cli_task_failure *failure);

/* ---- For each launcher, the words before the program's name ---- */

/* Adds one word that lists the hosts that are used, as in "a:2,b:1", or `by_rank` as in "a,a,b". */
void cli_launcher_add_hosts(const cli_hosts *hosts, bool by_rank, cli_words *line);

/* `variables` names those that the ranks need. */
void cli_mpiexec_words(const cli_hosts *hosts, const cli_words *variables, cli_words *line);

sw_status cli_srun_words(const cli_hosts *hosts, cli_words *line);

#endif
