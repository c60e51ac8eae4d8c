/* One step of one rank as a picture: a row for each worker and each kind of collective. It is kept as columns
 * of equal time, so its size does not depend on the number of tasks. */
#ifndef SW_CLI_REPORT_TIMELINE_H
#define SW_CLI_REPORT_TIMELINE_H

#include <shardweave.h>

#include <stdio.h>

enum { CLI_TIMELINE_COLUMNS = 810, CLI_TIMELINE_WORKERS = 8, CLI_TIMELINE_KINDS = 8 };

/* A zeroed one is empty. Its texts are the trainer's. */
typedef struct cli_timeline {
    int64_t step, n_tasks;
    double span_s;
    int n_workers;
    const char *kinds[CLI_TIMELINE_KINDS]; /* in the order in which they came */
    struct cli_cell {
        const char *unit; /* of the task that fills most of it; NULL if none touches it */
        int kind;
        float share;
    } cells[CLI_TIMELINE_WORKERS + CLI_TIMELINE_KINDS][CLI_TIMELINE_COLUMNS];
} cli_timeline;

/* Local. As sw_trainer_timeline(), into an empty one. */
sw_status cli_timeline_take(cli_timeline *timeline, sw_trainer *trainer, sw_ticket ticket, int64_t step);

void cli_timeline_draw(FILE *out, const cli_timeline *timeline);

#endif
