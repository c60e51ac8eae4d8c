#include "cli/report/metrics.h"

#include "base/stream.h"
#include "base/text.h"
#include "cli/common/print.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { LINE_BYTES = 1024, BYTES_A_SHARE = 32, MOST_BACKLOG_BYTES = 4 << 20 };

static sw_status fail_errno(const cli_metrics *metrics)
{
    return sw_fail(SW_ERR_IO, "cannot write the metrics to '%s': %s", metrics->path, strerror(errno));
}

sw_status cli_metrics_open(cli_metrics *metrics, const cli_flags *flags)
{
    const char *path = flags->metrics;
    *metrics = (cli_metrics){.path = path};
    if (!path)
        return SW_OK;
    struct stat facts;
    metrics->is_stale = stat(path, &facts) == 0 && S_ISREG(facts.st_mode) && sw_standard_stream(path) < 0;
    metrics->file = sw_open_output(path, "ae");
    return metrics->file ? SW_OK : fail_errno(metrics);
}

/* Reads a line and returns its step, or 0 unless it is a whole line of ours. */
static int64_t read_step(FILE *file)
{
    static const char start[] = "{\"step\": ";
    char piece[LINE_BYTES];
    if (!fgets(piece, sizeof piece, file) || strncmp(piece, start, strlen(start)) != 0)
        return 0;
    int64_t step = strtoll(piece + strlen(start), NULL, 10);
    while (!strchr(piece, '\n')) /* The shares of many ranks take several pieces. */
        if (strlen(piece) < sizeof piece - 1 || !fgets(piece, sizeof piece, file))
            return 0;
    return step;
}

sw_status cli_metrics_resume(cli_metrics *metrics, int64_t step)
{
    if (!metrics->is_stale)
        return SW_OK;
    FILE *file = fopen(metrics->path, "re");
    if (!file)
        return fail_errno(metrics);
    off_t kept_bytes = 0;
    for (int64_t last = 0, next; (next = read_step(file)) > last && next <= step; last = next)
        kept_bytes = ftello(file);
    if (ferror(file) | fclose(file) || ftruncate(fileno(metrics->file), kept_bytes) != 0)
        return fail_errno(metrics);
    metrics->is_stale = false;
    return SW_OK;
}

static void format_line(char *line, size_t capacity, const cli_step *step)
{
    const sw_step_result *result = &step->result;
    snprintf(line, capacity,
             "{\"step\": %" PRId64 ", \"loss\": %s, \"grad_norm\": %s, \"lr\": %s, \"tokens\": %" PRId64
             ", \"positions\": %" PRId64
             ", \"step_s\": %s, \"wait_s\": %s, \"tokens_per_s\": %s, \"peak_rss_mib\": %s, \"ranks\": %d",
             step->number, cli_json_real(result->loss).text, cli_json_real(result->grad_norm).text,
             cli_json_real(step->lr).text, result->n_targets, step->n_positions,
             cli_json_real(result->step_s).text, cli_json_real(result->wait_s).text,
             cli_json_real((double)step->n_positions / result->step_s).text,
             cli_json_real(result->peak_rss_mib).text, step->n_ranks);
    for (size_t i = 0; i < step->n_shares; i++)
        sw_append(line, capacity, "%s%.15g%s", i ? ", " : ", \"shares\": [", step->shares[i],
                  i + 1 < step->n_shares ? "" : "]");
    if (step->is_validated)
        sw_append(line, capacity, ", \"val_loss\": %s", cli_json_real(step->val_loss).text);
    sw_append(line, capacity, "%s}\n", result->skipped ? ", \"skipped\": true" : "");
}

static bool add_to_backlog(cli_metrics *metrics, const cli_step *step)
{
    size_t capacity = LINE_BYTES + step->n_shares * BYTES_A_SHARE;
    char *longer = metrics->backlog_bytes < MOST_BACKLOG_BYTES
                       ? realloc(metrics->backlog, metrics->backlog_bytes + capacity)
                       : NULL;
    if (!longer) {
        errno = metrics->backlog_bytes ? ENOSPC : ENOMEM;
        return false;
    }
    format_line(longer + metrics->backlog_bytes, capacity, step);
    metrics->backlog = longer;
    metrics->backlog_bytes += strlen(longer + metrics->backlog_bytes);
    return true;
}

/* Sets errno if some of it is left. */
static bool write_backlog(cli_metrics *metrics)
{
    while (metrics->backlog_bytes > 0) {
        ssize_t n = write(fileno(metrics->file), metrics->backlog, metrics->backlog_bytes);
        if (n < 0)
            return false;
        metrics->backlog_bytes -= (size_t)n;
        memmove(metrics->backlog, metrics->backlog + n, metrics->backlog_bytes);
    }
    return true;
}

void cli_metrics_write(cli_metrics *metrics, const cli_step *step)
{
    if (!metrics->file || metrics->failure.status != SW_OK)
        return;
    if (metrics->is_stale && ftruncate(fileno(metrics->file), 0) == 0)
        metrics->is_stale = false;
    if (!metrics->is_stale && add_to_backlog(metrics, step) &&
        (write_backlog(metrics) || errno == ENOSPC || errno == EDQUOT))
        return;
    sw_error_keep(&metrics->failure, fail_errno(metrics));
    cli_say("warning: the metrics stop at step %" PRId64 " for a failed write; training goes on",
            step->number);
}

void cli_metrics_sync(cli_metrics *metrics)
{
    if (metrics->file && write_backlog(metrics))
        fdatasync(fileno(metrics->file)); /* which a pipe or a terminal refuses */
}

sw_status cli_metrics_close(cli_metrics *metrics)
{
    if (metrics->file && !write_backlog(metrics))
        sw_error_keep(&metrics->failure, fail_errno(metrics));
    if (metrics->file && fclose(metrics->file) != 0)
        sw_error_keep(&metrics->failure, fail_errno(metrics));
    free(metrics->backlog);
    metrics->file = NULL;
    metrics->backlog = NULL;
    return sw_error_raise(&metrics->failure);
}
