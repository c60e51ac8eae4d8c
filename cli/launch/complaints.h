/* Makes the launchers of Open MPI 5 and MPICH report a failure as the others do. */
#ifndef SW_CLI_LAUNCH_COMPLAINTS_H
#define SW_CLI_LAUNCH_COMPLAINTS_H

#include <sys/types.h>

/* They complain on standard output, where that would spoil the results of the next attempt. For them, this
 * replaces standard output with a pipe to a new process, which passes results on, sends complaints to
 * standard error, and ends once the pipe is closed. Returns its id, or -1 if there is none. */
pid_t cli_divert_complaints(void);

/* Gives the launcher's exit status as a shell would. For a rank that was killed, MPICH's is the bare number
 * of the signal. */
int cli_launcher_status(int status);

#endif
