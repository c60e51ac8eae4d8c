/* The times that launch has started a run again. They go from launch to the job, and from there into its
 * checkpoints and its report, as a JSON list of objects with `time_ms`, `step`, `ranks` and `cause`. */
#ifndef SW_CLI_REPORT_RESTARTS_H
#define SW_CLI_REPORT_RESTARTS_H

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

/* Adds one that happens now, after `step`. The list must fit in a variable, so it loses its oldest entries,
 * which checkpoints have by then. */
void cli_restarts_add(json_t *restarts, int64_t step, int n_ranks, const char *cause);

/* Adds those of `more` that the list does not have yet. */
void cli_restarts_merge(json_t *restarts, const json_t *more);

/* Writes the report's section, unless the list is empty. */
void cli_restarts_draw(FILE *out, const json_t *restarts);

#endif
