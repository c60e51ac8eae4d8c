/* shardweave launch: the supervisor, which starts a job through the cluster's own launcher and starts it
 * again when a rank or a host is lost. It is no rank itself, uses no MPI and opens no port.
 *
 *     launch --- reaper --- mpirun or srun --- ranks
 *
 * launch.c decides when to start and when to give up, membership.c on which hosts, and attempt.c watches one
 * start of the job. The ranks' side is in supervised.c and resumption.c, and protocol.h lists what the two
 * sides tell each other. */
#ifndef SW_CLI_LAUNCH_LAUNCH_H
#define SW_CLI_LAUNCH_LAUNCH_H

#include "cli/common/flags.h"

/* Returns the exit status of the job. */
int cli_launch(const cli_flags *flags);

#endif
