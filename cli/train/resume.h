/* train --resume: taking up a checkpoint's settings, and judging what has changed since. */
#ifndef SW_CLI_TRAIN_RESUME_H
#define SW_CLI_TRAIN_RESUME_H

#include "cli/job/job.h"

/* The changes that --accept-changes allows, as sentences. It starts zeroed. */
typedef struct cli_changes {
    char at[12][256];
    size_t n;
} cli_changes;

typedef struct cli_differences {
    char list[SW_MESSAGE_BYTES]; /* names, with commas between them */
} cli_differences;

/* These are collective, and do nothing for a job that resumes no run. They are called in this order. */

/* Before the model is opened. Gives the flags that were left out the earlier job's values. */
sw_status cli_resume_settings(cli_job *job);

/* Once there are a graph and data, for a job that has the marked facts of a finished run. Lists how the job
 * differs from that run, and takes its place in the data. */
sw_status cli_resume_compare_finished(cli_job *job, cli_differences *differences);

/* Likewise for a job with a checkpoint. Refuses what may not change, lists the rest, and sets the job's place
 * in the data. */
sw_status cli_resume_compare(cli_job *job, cli_changes *changes);

/* Fails if either of those has found anything, for a job that cannot go on with the finished run. */
sw_status cli_resume_check_same(const cli_job *job, const cli_differences *differences,
                                const cli_changes *changes);

/* Loads the checkpoint into the trainer. */
sw_status cli_resume_load(cli_job *job);

/* Names a rise from the checkpoint's last rate to that of the next step, and refuses a steep one. */
sw_status cli_resume_check_rate(const cli_job *job, double last_lr, double next_lr);

/* Local. Prints the changes and, if they moved it, the place in the data. */
void cli_resume_tell(const cli_job *job, const cli_changes *changes);

#endif
