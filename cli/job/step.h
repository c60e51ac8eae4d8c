/* The results of one training step, which the metrics, the report and the health check all read. */
#ifndef SW_CLI_JOB_STEP_H
#define SW_CLI_JOB_STEP_H

#include <shardweave.h>

/* What is known of a training step once it has ended. */
typedef struct cli_step {
    int64_t number; /* from 1 */
    double lr;
    int n_ranks;
    const double *shares; /* on rank 0, if they are adaptive */
    size_t n_shares;
    sw_step_result result;
    int64_t n_positions; /* that passed through the model, without padding */
    double train_s;      /* result.step_s, less any validation since the step before */
    bool is_validated;
    double val_loss; /* after the update */
} cli_step;

#endif
