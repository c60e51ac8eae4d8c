/* Noticing that a rank has become slower than its share of the batch assumes. */
#ifndef SW_CLI_TRAIN_DRIFT_H
#define SW_CLI_TRAIN_DRIFT_H

#include <shardweave.h>

/* Starts zeroed. */
typedef struct cli_drift {
    int n_windows;
    double usual_lag; /* as a part of the step */

    /* Of the current window of steps: */
    int n_steps;
    double step_s, lag_s;
    int suspect, lead; /* the rank that has been slowest most often, by a running majority vote */
} cli_drift;

/* Local. Warns, once for each time that it gets worse. */
void cli_drift_watch(cli_drift *drift, const sw_context *context, const sw_step_result *result);

#endif
