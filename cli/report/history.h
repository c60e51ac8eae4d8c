/* The history of a run, which the command keeps as the caller's data in its checkpoints: where the model came
 * from, the totals with the run's health, and the report's curves. It is JSON, and whatever it lacks counts
 * as nothing. */
#ifndef SW_CLI_REPORT_HISTORY_H
#define SW_CLI_REPORT_HISTORY_H

#include "cli/report/report.h"

/* A string to free; NULL without memory. */
char *cli_history_write(const cli_job *job, const cli_totals *totals, const cli_report *report);

/* `report` may be NULL. */
void cli_history_read(const sw_checkpoint_info *checkpoint, cli_totals *totals, cli_report *report);

typedef struct cli_origin {
    char name[PATH_MAX], folder[PATH_MAX]; /* --model as it was given, and where that led; or empty */
} cli_origin;

void cli_history_read_origin(const sw_checkpoint_info *checkpoint, cli_origin *origin);

#endif
