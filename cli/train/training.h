/* The state of `shardweave train`, which train.c sets up, steps.c advances and ending.c brings to an end. */
#ifndef SW_CLI_TRAIN_TRAINING_H
#define SW_CLI_TRAIN_TRAINING_H

#include "cli/report/metrics.h"
#include "cli/train/drift.h"
#include "cli/train/output.h"
#include "cli/train/resume.h"
#include "cli/train/share_log.h"

typedef struct cli_training {
    cli_job *job;
    cli_output output;   /* with --out */
    cli_metrics metrics; /* on rank 0 */
    cli_report *report;  /* on rank 0, if one is wanted */
    int64_t n_steps, val_every;
    double peak_lrs[CLI_N_GROUPS]; /* the first is the one that is reported */
    cli_changes changes;
    cli_earlier_run earlier;

    /* So far: */
    bool has_begun; /* nothing was refused */
    cli_totals totals;
    int64_t n_taken; /* steps, by this job */
    bool must_save, must_stop;
    cli_drift drift;
    cli_share_log share_log; /* on rank 0 */
    double recent_step_s;    /* a moving average */
    double val_s;            /* of the latest validation */
    sw_summary summary;      /* once it has ended */
} cli_training;

/* Local. A group's rate at a step, by the schedule. The second gives the trainer those of all groups. */
double cli_lr_at(const cli_training *run, int group, int64_t step);
sw_status cli_set_rates(const cli_training *run, int64_t step);

/* Collective. Trains until the last step, a request to stop or a failure. */
sw_status cli_run_steps(cli_training *run);

/* Collective. Takes the status of the steps, saves whatever is worth saving, and returns that of the run. */
sw_status cli_end_run(cli_training *run, sw_status status);

#endif
