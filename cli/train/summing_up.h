/* What rank 0 says when train ends, to people and with --json. */
#ifndef SW_CLI_TRAIN_SUMMING_UP_H
#define SW_CLI_TRAIN_SUMMING_UP_H

#include "cli/report/report.h"

void cli_sum_up_time(const sw_summary *summary, int n_ranks);

/* `n_steps` is the length of the whole run, which it may have stopped short of. */
void cli_sum_up_run(const cli_job *job, const cli_totals *totals, const sw_summary *summary, int64_t n_steps);

/* For a run that had ended before this job. */
void cli_sum_up_finished(const cli_job *job, int64_t n_steps);

#endif
