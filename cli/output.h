/* The folder of train's --out: its checkpoints, the final model, and whether its run has ended. */
#ifndef SW_CLI_OUTPUT_H
#define SW_CLI_OUTPUT_H

#include "cli/report.h"
#include "cli/room.h"

/* The caller sets the first three, and the rest starts zeroed. */
typedef struct cli_output {
    cli_job *job;
    const cli_totals *totals;
    const cli_report *report; /* on rank 0, if there is one */

    int64_t n_steps;
    int64_t n_finished;     /* the steps of a run that has ended here, or 0 */
    int64_t stale_step;     /* of a checkpoint that is older than that run's end, or 0 */
    int64_t diverged_step;  /* of a checkpoint that was passed over for one from before its trouble, or 0 */
    int64_t announced_step; /* of the newest checkpoint that the user knows of */
    int64_t model_bytes, checkpoint_bytes;
    cli_shortage shortage;
} cli_output;

/* All but cli_output_watch() are collective. */

/* ---- Before training, in this order ---- */

/* Locks the folder and sets the job's saver. With --resume it also sets the checkpoint to go on from or, if
 * there is none, the facts that an earlier job marked the folder with. */
sw_status cli_output_open(cli_output *out);

/* Once the job has its model and its data. Finds out whether a run of `n_steps` may go on in the folder. */
sw_status cli_output_prepare(cli_output *out, int64_t n_steps);

/* Once there is a trainer. Checks that the folder can take all that the run will keep, and marks it. */
sw_status cli_output_begin(cli_output *out);

/* ---- During training and after it. A save that finds no room waits for some. ---- */

/* Local. After each step, tells the saver how the run is doing, and the user about new checkpoints. */
void cli_output_watch(cli_output *out);

/* Starts a checkpoint. */
sw_status cli_output_save(cli_output *out);

/* Returns once the trainer's latest step has a whole checkpoint. */
sw_status cli_output_save_now(cli_output *out);

/* Removes the checkpoints after `step`, and gives the step of the newest that is left, or -1. */
sw_status cli_output_go_back(cli_output *out, int64_t step, int64_t *newest_step);

/* Saves the model and marks the run as finished. Checkpoints that nobody asked for are then removed, but for
 * the last sound one of a model that is not sound. */
sw_status cli_output_finish(cli_output *out);

#endif
