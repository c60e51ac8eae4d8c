#include "cli/train/summing_up.h"

#include "cli/common/print.h"

#include <inttypes.h>

static void say_share(void *user, const char *name, double percent, bool is_work)
{
    (void)user, (void)is_work;
    cli_say("  %5.1f%%  %s", percent, name);
}

void cli_sum_up_time(const sw_summary *summary, int n_ranks)
{
    if (n_ranks > 1)
        cli_say("a step took %.3g s; on the slowest rank, %d on %s:", summary->step_s, summary->slowest_rank,
                summary->slowest_host);
    else
        cli_say("a step took %.3g s:", summary->step_s);
    cli_visit_shares(summary, n_ranks, say_share, NULL);
    if (n_ranks > 1)
        cli_say("the busiest rank sent %.0f messages a step", summary->messages);
    cli_say("most worth changing: %s",
            *summary->advice ? summary->advice : "no setting would save 2% of a step");
}

void cli_sum_up_run(const cli_job *job, const cli_totals *totals, const sw_summary *summary, int64_t n_steps)
{
    const cli_flags *flags = &job->flags;
    int64_t n_done = totals->latest.number;
    double tokens_per_s = (double)totals->n_positions / totals->train_s;
    cli_say("trained on %s tokens in %s, %s a second", cli_quantity((double)totals->n_positions).text,
            cli_duration(totals->train_s).text, cli_quantity(tokens_per_s).text);
    if (totals->n_skipped > 0)
        cli_say("warning: %" PRId64 " of %" PRId64 " steps were skipped", totals->n_skipped, n_done);
    if (job->has_stopped)
        cli_say("stopped on request and saved step %" PRId64 " of %" PRId64
                " in '%s'; to go on, run the command again with --resume",
                n_done, n_steps, flags->out);
    if (!flags->json)
        return;
    printf("{\"steps\": %" PRId64 ", \"skipped_steps\": %" PRId64 ", \"loss\": %s, \"tokens\": %" PRId64
           ", \"positions\": %" PRId64 ", \"train_s\": %s, \"tokens_per_s\": %s, \"peak_rss_mib\": %s",
           n_done, totals->n_skipped, cli_json_real(totals->latest.result.loss).text, totals->n_targets,
           totals->n_positions, cli_json_real(totals->train_s).text, cli_json_real(tokens_per_s).text,
           cli_json_real(totals->latest.result.peak_rss_mib).text);
    printf(", \"messages\": %s", cli_json_real(summary->messages).text);
    if (totals->latest.is_validated)
        printf(", \"val_loss\": %s", cli_json_real(totals->latest.val_loss).text);
    puts(job->has_stopped ? ", \"stopped\": true}" : "}");
}

void cli_sum_up_finished(const cli_job *job, int64_t n_steps)
{
    cli_say("the run in '%s' has already made its %" PRId64 " steps, and stays as it is", job->flags.out,
            n_steps);
    if (job->flags.json)
        printf("{\"steps\": %" PRId64 ", \"already_finished\": true}\n", n_steps);
}
