/* The report of a training run: one HTML page that needs no other file, no script and no network. */
#ifndef SW_CLI_REPORT_REPORT_H
#define SW_CLI_REPORT_REPORT_H

#include "cli/job/health.h"
#include "cli/report/chart.h"
#include "cli/report/timeline.h"

/* Its size does not grow with the number of steps. */
typedef struct cli_report {
    char path[PATH_MAX];
    const cli_job *job;
    cli_series loss, val_loss, grad_norm, tokens_per_s, lr, peak_rss_mib;
    cli_timeline timeline;
    struct json_t *restarts;      /* as in cli/report/restarts.h */
    struct json_t *share_changes; /* as in cli/report/share_changes.h */
} cli_report;

/* The run so far. */
typedef struct cli_totals {
    cli_step latest;
    int64_t n_targets, n_positions, n_skipped;
    double train_s; /* without validation */
    cli_health health;
} cli_totals;

/* Local. Makes one if the flags ask for it, and finds out whether it can be written. */
sw_status cli_report_create(const cli_job *job, cli_report **report);
void cli_report_destroy(cli_report *report);

void cli_report_add(cli_report *report, const cli_step *step);

/* Needs the trainer still. `summary` has no steps, and `failure` says why, if the run did not reach its end.
 */
sw_status cli_report_write(const cli_report *report, const cli_totals *totals, const sw_summary *summary,
                           const sw_error *failure);

/* Calls `visit` for each part of a step's time that is worth a line, with its share in percent. */
typedef void cli_share_fn(void *user, const char *name, double percent, bool is_work);
void cli_visit_shares(const sw_summary *summary, int n_ranks, cli_share_fn *visit, void *user);

#endif
