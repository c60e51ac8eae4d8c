/* The folder of train's --out: its checkpoints, the final model, and whether its run has ended. */
#ifndef SW_CLI_TRAIN_OUTPUT_H
#define SW_CLI_TRAIN_OUTPUT_H

#include "cli/report/report.h"
#include "cli/train/earlier_run.h"
#include "cli/train/room.h"

/* The caller sets the first three, and the rest starts zeroed. */
typedef struct cli_output {
    cli_job *job;
    const cli_totals *totals;
    const cli_report *report; /* on rank 0, if there is one */

    int64_t n_steps;
    bool has_saved_model, has_missed_autosave;
    int64_t announced_step; /* of the newest checkpoint that the user knows of */
    int64_t model_bytes, checkpoint_bytes;
    cli_shortage shortage;
} cli_output;

/* All but cli_output_watch() are collective. */

/* ---- Before training, in this order ---- */

/* Once the job has its model and its data. Finds out whether the model can be saved in the folder. */
sw_status cli_output_prepare(cli_output *out, int64_t n_steps);

/* Once there is a trainer. Checks that the folder can take all that the run will keep, and makes it this
 * job's: whatever happens next, --resume goes on with the job's flags. */
sw_status cli_output_begin(cli_output *out, const cli_earlier_run *earlier);

/* ---- During training and after it. A save that finds no room waits for some. ---- */

/* Local. After each step, tells the saver how the run is doing, and the user about new checkpoints. */
void cli_output_watch(cli_output *out);

/* Starts a checkpoint. One by the clock is left out while the disk has room only for the model. */
sw_status cli_output_save(cli_output *out);

/* Returns once the trainer's latest step has a whole checkpoint. */
sw_status cli_output_save_now(cli_output *out);

/* Removes the checkpoints after `step`, and gives the step of the newest that is left, or -1. */
sw_status cli_output_go_back(cli_output *out, int64_t step, int64_t *newest_step);

/* Renames the checkpoint that the job started from, so that it is neither removed nor resumed. */
sw_status cli_output_set_aside(cli_output *out);

/* Saves the model and marks the run as finished. Checkpoints that nobody asked for are then removed, but for
 * the last sound one of a model that is not sound. */
sw_status cli_output_finish(cli_output *out);

#endif
