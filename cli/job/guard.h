/* Keeps every subcommand from writing over what it reads, or over anybody's other files. */
#ifndef SW_CLI_JOB_GUARD_H
#define SW_CLI_JOB_GUARD_H

#include "cli/job/job.h"

/* Collective. Checks all paths of the flags and the settings, once --model is a folder. */
sw_status cli_guard_outputs(const cli_job *job);

/* After a save, says where it has moved any files that were in its way. */
void cli_tell_displaced(const cli_job *job);

/* Gives the report's path, which is empty if the flags ask for none. False if it had to be cut. */
bool cli_report_path(const cli_flags *flags, char path[PATH_MAX]);

#endif
