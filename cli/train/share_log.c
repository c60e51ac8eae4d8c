#include "cli/train/share_log.h"

#include "base/error.h"
#include "cli/common/print.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* On a restless machine the changes must not flood the log. Beyond the first few, each minute earns a line.
 */
enum { FREE_LINES = 20 };
static const double S_PER_LINE = 60;

sw_status cli_share_log_open(cli_share_log *log, const sw_trainer *trainer)
{
    size_t n_shares = sw_trainer_adaptive_shares(trainer, NULL, 0);
    *log = (cli_share_log){0};
    if (n_shares > 0 && !(log->shares = calloc(2 * n_shares, sizeof *log->shares)))
        return sw_fail_memory("the ranks' shares");
    log->n_shares = n_shares;
    return SW_OK;
}

void cli_share_log_close(cli_share_log *log)
{
    free(log->shares);
}

static double *shares_of(const cli_share_log *log, int64_t step)
{
    return log->shares + (size_t)(step % 2) * log->n_shares;
}

void cli_share_log_note(cli_share_log *log, const sw_trainer *trainer, int64_t step)
{
    if (log->n_shares > 0)
        sw_trainer_adaptive_shares(trainer, shares_of(log, step), log->n_shares);
}

void cli_share_log_finish(cli_share_log *log, cli_step *step)
{
    if (log->n_shares == 0)
        return;
    step->shares = shares_of(log, step->number);
    step->n_shares = log->n_shares;
    log->train_s += step->train_s;
    cli_shares_text now = cli_show_shares(step);
    if (!*log->told.text) /* The layout line has given the first. */
        log->told = now;
    if (strcmp(now.text, log->told.text) == 0 ||
        (double)log->n_lines >= FREE_LINES + log->train_s / S_PER_LINE)
        return;
    cli_say("step %" PRId64 "  the shares are now %s, and were %s", step->number, now.text, log->told.text);
    log->told = now;
    log->n_lines++;
}
