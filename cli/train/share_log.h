/* Keeps the adaptive shares of the steps in flight, and tells people when they change. */
#ifndef SW_CLI_TRAIN_SHARE_LOG_H
#define SW_CLI_TRAIN_SHARE_LOG_H

#include "cli/report/share_changes.h"

/* A zeroed one takes every call and does nothing, as it does if the shares are fixed. All calls are local. */
typedef struct cli_share_log {
    size_t n_shares;
    double *shares; /* It has those of the even steps, and then those of the odd ones. */

    cli_shares_text told; /* People last heard of these. */
    int64_t n_lines;
    double train_s;
} cli_share_log;

sw_status cli_share_log_open(cli_share_log *log, const sw_trainer *trainer);
void cli_share_log_close(cli_share_log *log);

/* Notes the shares of a step that is about to be submitted. */
void cli_share_log_note(cli_share_log *log, const sw_trainer *trainer, int64_t step);

/* Gives a step that has ended its shares, which stay valid until the step after the next is noted. If they
 * have changed, it says so. */
void cli_share_log_finish(cli_share_log *log, cli_step *step);

#endif
