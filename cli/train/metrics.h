/* The file of --metrics: one flushed JSON object for each step. */
#ifndef SW_CLI_TRAIN_METRICS_H
#define SW_CLI_TRAIN_METRICS_H

#include "cli/job/job.h"

/* What is known of a training step once it has ended. */
typedef struct cli_step {
    int64_t number; /* from 1 */
    double lr;
    int n_ranks;
    sw_step_result result;
    int64_t n_positions; /* that passed through the model, without padding */
    double train_s;      /* result.step_s, less any validation since the step before */
    bool is_validated;
    double val_loss; /* after the update */
} cli_step;

/* A zeroed one takes every call and writes nothing. */
typedef struct cli_metrics {
    const char *path;
    FILE *file;
    bool is_stale; /* it still holds what an earlier run wrote */
    char *backlog; /* the lines that wait for room on a full disk */
    size_t backlog_bytes;
    sw_error failure;
} cli_metrics;

/* Opens --metrics, if that was given. What the file holds stays until the first step is written, so a run
 * that fails to start costs nothing. */
sw_status cli_metrics_open(cli_metrics *metrics, const cli_flags *flags);

/* For a resumed run: cuts the file back to the lines up to `step`, and keeps those. */
sw_status cli_metrics_resume(cli_metrics *metrics, int64_t step);

/* Before a checkpoint, which after a power cut must not be ahead of the lines. */
void cli_metrics_sync(cli_metrics *metrics);

/* A failure does not stop the training: it is said once, and cli_metrics_close() returns it. */
void cli_metrics_write(cli_metrics *metrics, const cli_step *step);
sw_status cli_metrics_close(cli_metrics *metrics);

#endif
