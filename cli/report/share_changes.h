/* The steps at which adaptive shares changed. They go into the checkpoints and the report, as a JSON list of
 * objects with `step` and `shares`. */
#ifndef SW_CLI_REPORT_SHARE_CHANGES_H
#define SW_CLI_REPORT_SHARE_CHANGES_H

#include "cli/job/step.h"

#include <jansson.h>
#include <stdio.h>

typedef struct cli_shares_text {
    char text[200];
} cli_shares_text;

/* Returns a step's shares as --shares takes them, such as "6,2" or "8x63,4". A long list is cut short. */
cli_shares_text cli_show_shares(const cli_step *step);

/* Adds the step's shares, unless they are fixed or the list ends with them. It keeps the latest changes. */
void cli_share_changes_add(json_t *changes, const cli_step *step);

/* Writes the report's section, unless the list is empty. */
void cli_share_changes_draw(FILE *out, const json_t *changes);

#endif
