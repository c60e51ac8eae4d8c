/* Keeps every subcommand from writing over what it reads, or over anybody's other files. */
#ifndef SW_CLI_GUARD_H
#define SW_CLI_GUARD_H

#include "cli/job.h"

/* Collective. Checks all paths of the flags and the settings, once --model is a folder. */
sw_status cli_guard_outputs(const cli_job *job);

/* Local, for rank 0. A hidden file marks --out from before the final model is saved until the run is recorded
 * as finished. It tells a resumed run that has no checkpoint that the weights there are its own. */
void cli_mark_saving(const cli_job *job, bool is_saving);
bool cli_was_saving(const cli_job *job);

#endif
