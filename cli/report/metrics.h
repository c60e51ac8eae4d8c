/* The file of --metrics: one flushed JSON object for each step. */
#ifndef SW_CLI_REPORT_METRICS_H
#define SW_CLI_REPORT_METRICS_H

#include "cli/job/job.h"
#include "cli/job/step.h"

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
