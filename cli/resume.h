/* train --resume: taking up a checkpoint's settings, and judging what has changed since. */
#ifndef SW_CLI_RESUME_H
#define SW_CLI_RESUME_H

#include "cli/job.h"

/* The changes that --accept-changes allows, as sentences. It starts zeroed. */
typedef struct cli_changes {
    char at[12][256];
    size_t n;
} cli_changes;

/* These are collective, and do nothing for a job without a checkpoint. They are called in this order. */

/* Before the model is opened. Gives the flags that were left out the checkpoint's values. */
sw_status cli_resume_settings(cli_job *job);

/* Once there are a graph and data. Refuses what may not change, lists the rest, and sets the job's place in
 * the data. */
sw_status cli_resume_compare(cli_job *job, cli_changes *changes);

/* Loads the checkpoint into the trainer. */
sw_status cli_resume_load(cli_job *job);

/* Local. Prints the changes and, if they moved it, the place in the data. */
void cli_resume_tell(const cli_job *job, const cli_changes *changes);

#endif
