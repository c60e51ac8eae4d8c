/* The folder of train's --out: its checkpoints, the final model, and whether its run has ended. */
#ifndef SW_CLI_OUTPUT_H
#define SW_CLI_OUTPUT_H

#include "cli/report.h"

/* All of these are collective. */

/* Locks the folder and sets the job's saver, and with --resume its checkpoint. */
sw_status cli_output_open(cli_job *job);

/* Once the job has its model and its data. Tells the saver what to record, and finds out whether a run of
 * `n_steps` may go on in the folder, or has already been made. */
sw_status cli_output_prepare(cli_job *job, int64_t n_steps, bool *is_finished);

/* Once there is a trainer. A folder that cannot take checkpoints fails a run that asks for them. */
sw_status cli_output_check(cli_job *job);

/* Starts a checkpoint. `report` counts on rank 0. */
sw_status cli_output_save(cli_job *job, const cli_totals *totals, const cli_report *report);

/* Saves the model, and marks the run as finished. */
sw_status cli_output_finish(cli_job *job, int64_t n_steps);

#endif
