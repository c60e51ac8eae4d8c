#include "cli/report/report.h"

#include "base/stream.h"
#include "cli/common/print.h"
#include "cli/job/guard.h"
#include "cli/report/html.h"
#include "cli/report/restarts.h"
#include "cli/report/share_changes.h"

#include <errno.h>
#include <inttypes.h>
#include <libgen.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

enum { MOST_WORDS = 200 }; /* of the command: a run may name thousands of files */

static const char style[] =
    ":root{color-scheme:light dark;--page:#f4f5f7;--card:#fff;--ink:#1c2330;--faint:#626c7c;--rule:#e3e6eb;"
    "--blue:#2b6cd4;--orange:#e07a1f}\n"
    "@media(prefers-color-scheme:dark){:root{--page:#12151b;--card:#1b2029;--ink:#e4e8ef;--faint:#98a2b3;"
    "--rule:#2d3441;--blue:#6aa2f8;--orange:#f2a154}}\n"
    "body{margin:0;background:var(--page);color:var(--ink);font:15px/1.45 system-ui,sans-serif}\n"
    "main{max-width:1000px;margin:auto;padding:28px 16px;display:grid;gap:14px;grid-template-columns:1fr "
    "1fr}\n"
    "section{background:var(--card);border:1px solid var(--rule);border-radius:10px;padding:16px 18px;"
    "min-width:0}\n"
    "header,.wide{grid-column:1/-1}@media(max-width:720px){section{grid-column:1/-1}}\n"
    "h1{margin:0;font-size:26px}h2{margin:0 0 10px;font-size:15px}h1,p,td{overflow-wrap:anywhere}\n"
    ".note{margin:6px 0 0;color:var(--faint);font-size:13px}.failed{border:2px solid #d64545}.failed "
    "p{margin:0}\n"
    "dl{display:flex;flex-wrap:wrap;gap:12px 28px;justify-content:space-between;margin:0}\n"
    "dt{color:var(--faint);font-size:13px}dd{margin:0;font-size:24px;font-weight:600}\n"
    "svg{display:block;width:100%}svg text{fill:var(--faint);font-size:12px}.grid{stroke:var(--rule)}\n"
    ".line{--c:var(--blue)}.dots{--c:var(--orange)}.band{fill:var(--blue);opacity:.18}\n"
    "polyline{fill:none;stroke:var(--c);stroke-width:1.7;stroke-linejoin:round}circle{fill:var(--c)}\n"
    ".track{fill:var(--page)}.task{--c:#8a94a6;fill:var(--c)}.forward{--c:#5b9bf3}.backward{--c:#2f5fc4}\n"
    ".unshard{--c:#eda23b}.reduce-scatter{--c:#dc5b4d}.norm{--c:#9b6fd6}.update{--c:#38a874}\n"
    ".key{margin-left:12px;font-size:13px;font-weight:400;color:var(--faint);white-space:nowrap}\n"
    ".key:before{content:'';display:inline-block;width:10px;height:10px;margin-right:5px;border-radius:3px;"
    "background:var(--c)}\n"
    "table{width:100%;border-collapse:collapse;font-size:14px}td{padding:3px 14px 3px 0}\n"
    "td:first-child{width:1%;white-space:nowrap}.list td{border-top:1px solid "
    "var(--rule);vertical-align:top}\n"
    ".list td:first-child,.list "
    "td+td+td{color:var(--faint)}.number{width:1%;white-space:nowrap;text-align:right}\n"
    ".bar{height:13px;min-width:1px;border-radius:3px;background:var(--c)}\n"
    "@media(max-width:720px){td:first-child{width:45%;white-space:normal}.list td+td+td{display:none}}\n"
    ".wide{overflow-x:auto}.wide svg{min-width:680px}\n"
    "pre{margin:0 0 12px;padding:12px;border-radius:6px;background:var(--page);font-size:13px;"
    "white-space:pre-wrap;overflow-wrap:anywhere}\n";

/* ---- Before and during the run ---- */

static sw_status fail_errno(const char *path)
{
    return sw_fail(SW_ERR_IO, "cannot write the report to '%s': %s", path, strerror(errno));
}

/* Without touching it, so that a run that fails to start leaves an earlier report as it is. */
static sw_status check_writable(const char *path)
{
    struct stat facts;
    if (stat(path, &facts) == 0) {
        errno = EISDIR;
        return !S_ISDIR(facts.st_mode) && access(path, W_OK) == 0 ? SW_OK : fail_errno(path);
    }
    char copy[PATH_MAX];
    snprintf(copy, sizeof copy, "%s", path);
    bool names_a_file = errno == ENOENT && *path && path[strlen(path) - 1] != '/';
    return names_a_file && access(dirname(copy), W_OK) == 0 ? SW_OK : fail_errno(path);
}

sw_status cli_report_create(const cli_job *job, cli_report **report)
{
    const cli_flags *flags = &job->flags;
    if (!flags->report && !flags->out)
        return SW_OK;
    cli_report *made = *report = calloc(1, sizeof *made);
    if (!made)
        return sw_fail_memory("the report");
    made->job = job;
    made->restarts = json_array();
    made->share_changes = json_array();
    errno = ENAMETOOLONG;
    return cli_report_path(flags, made->path) ? check_writable(made->path) : fail_errno(made->path);
}

void cli_report_destroy(cli_report *report)
{
    if (!report)
        return;
    json_decref(report->restarts);
    json_decref(report->share_changes);
    free(report);
}

void cli_report_add(cli_report *report, const cli_step *step)
{
    const sw_step_result *result = &step->result;
    cli_series_add(&report->loss, step->number, result->loss);
    cli_series_add(&report->val_loss, step->number, step->is_validated ? step->val_loss : NAN);
    cli_series_add(&report->grad_norm, step->number, result->grad_norm);
    cli_series_add(&report->tokens_per_s, step->number, (double)step->n_positions / step->train_s);
    cli_series_add(&report->lr, step->number, step->lr);
    cli_series_add(&report->peak_rss_mib, step->number, result->peak_rss_mib);
    cli_share_changes_add(report->share_changes, step);
}

/* ---- How it went ---- */

static void write_head(FILE *out, const cli_job *job)
{
    fputs("<!DOCTYPE html>\n<html lang='en'><head><meta charset='utf-8'>\n"
          "<meta http-equiv='Content-Security-Policy' content=\"default-src 'none'; style-src "
          "'unsafe-inline'\">\n"
          "<meta name='viewport' content='width=device-width, initial-scale=1'>\n<title>Training ",
          out);
    cli_html_text(out, job->model_name);
    fprintf(out, "</title>\n<style>\n%s</style></head>\n<body><main>\n<header><h1>Training ", style);
    cli_html_text(out, job->model_name);
    fputs("</h1><p class='note'>", out);
    cli_html_text(out, job->model_info.family);

    char date[64] = "";
    struct tm parts;
    if (localtime_r(&(time_t){time(NULL)}, &parts))
        strftime(date, sizeof date, "%Y-%m-%d %H:%M %z", &parts);
    fprintf(out, ", %s parameters, from %s weights &middot; %d rank%s &middot; %s &middot; Shardweave %s",
            cli_quantity((double)job->model_info.n_parameters).text,
            job->model_info.has_weights ? "trained" : "random", job->n_ranks, job->n_ranks > 1 ? "s" : "",
            date, sw_version());
    fputs("</p></header>\n", out);
}

static void write_failure(FILE *out, const cli_totals *totals, const sw_error *failure)
{
    fprintf(out, "<section class='wide failed'><h2>The run failed after step %" PRId64 "</h2><p>",
            totals->latest.number);
    cli_html_text(out, failure->message);
    fputs("</p></section>\n", out);
}

static void write_loss(FILE *out, const char *name, double loss)
{
    if (isfinite(loss))
        fprintf(out, "<div><dt>%s<dd>%.5g</div>\n", name, loss);
    else
        fprintf(out, "<div><dt>%s<dd>not finite</div>\n", name);
}

static void write_totals(FILE *out, const cli_totals *totals)
{
    const cli_step *last = &totals->latest;
    fputs("<section class='wide'><dl>\n", out);
    write_loss(out, "Last step's loss", last->result.loss);
    if (last->is_validated)
        write_loss(out, "Validation loss", last->val_loss);
    fprintf(out, "<div><dt>Steps<dd>%" PRId64 "</div>\n", last->number);
    if (totals->n_skipped > 0)
        fprintf(out, "<div><dt>Skipped<dd>%" PRId64 "</div>\n", totals->n_skipped);
    fprintf(
        out,
        "<div><dt>Tokens<dd>%s</div>\n<div><dt>Training time<dd>%s</div>\n"
        "<div><dt>Tokens a second<dd>%s</div>\n<div><dt>Fullest rank<dd>%.0f MiB</div>\n</dl></section>\n",
        cli_quantity((double)totals->n_positions).text, cli_duration(totals->train_s).text,
        cli_quantity((double)totals->n_positions / totals->train_s).text, last->result.peak_rss_mib);
}

static void write_charts(FILE *out, const cli_report *report, int64_t n_steps)
{
    bool validates = report->job->val_dataset;
    const cli_chart charts[] = {
        {validates ? "Loss <span class='key line'>training</span> <span class='key dots'>validation</span>"
                   : "Loss",
         &report->loss, &report->val_loss, .is_wide = true, .has_spikes = true},
        validates
            ? (cli_chart){"Validation loss", .dots = &report->val_loss}
            : (cli_chart){"Peak memory of the fullest rank, MiB", &report->peak_rss_mib, .from_zero = true},
        {"Gradient norm, before clipping", &report->grad_norm, .from_zero = true, .has_spikes = true},
        {"Throughput, tokens a second", &report->tokens_per_s, .from_zero = true},
        {"Learning rate", &report->lr, .from_zero = true},
    };
    for (size_t i = 0; i < SW_COUNT(charts); i++)
        cli_chart_draw(out, &charts[i], n_steps);
}

/* ---- Where the time went ---- */

void cli_visit_shares(const sw_summary *summary, int n_ranks, cli_share_fn *visit, void *user)
{
    double percent = 100 / summary->step_s, others_s = summary->compute_s;
    for (size_t i = 0; i < summary->n_operations && summary->operations[i].seconds * percent >= 0.5; i++) {
        visit(user, summary->operations[i].name, summary->operations[i].seconds * percent, true);
        others_s -= summary->operations[i].seconds;
    }
    if (others_s * percent >= 0.05)
        visit(user, "other operations", others_s * percent, true);
    char waiting[96];
    snprintf(waiting, sizeof waiting, "exposed communication (%.1f%% on the rank that waited most)",
             summary->most_wait_s * percent);
    if (n_ranks > 1)
        visit(user, waiting, summary->wait_s * percent, false);
    visit(user, "idle", summary->idle_s * percent, false);
}

static void write_share(void *out, const char *name, double percent, bool is_work)
{
    fputs("<tr><td>", out);
    cli_html_text(out, name);
    fprintf(out, "<td class='number'>%.1f%%<td><div class='bar %s' style='width:%.1f%%'></div>\n", percent,
            is_work ? "line" : "dots", percent);
}

static void write_times(FILE *out, const sw_summary *summary, int n_ranks)
{
    fputs("<section class='wide'><h2>Where the time went</h2><table>\n", out);
    cli_visit_shares(summary, n_ranks, write_share, out);
    fprintf(out, "</table><p class='note'>The average step took %.3g s on the slowest rank, which was %d on ",
            summary->step_s, summary->slowest_rank);
    cli_html_text(out, summary->slowest_host);
    fputs(*summary->advice ? ". Most worth changing: " : ". No setting would save 2% of that", out);
    cli_html_text(out, summary->advice);
    fputs(".</p></section>\n", out);
}

/* ---- What was run ---- */

static void write_row(FILE *out, const char *name, const char *value, const char *remark)
{
    fprintf(out, "<tr><td>%s<td>", name);
    cli_html_text(out, value);
    if (remark)
        fprintf(out, "<td>%s", remark);
    fputc('\n', out);
}

/* Those that the command does not show. */
static void write_defaults(FILE *out, char *const *argv)
{
    fputs("<tr><td>Defaults<td>", out);
    for (const cli_flag *flag = cli_flag_table; flag->name; flag++) {
        bool is_default = flag->fallback && flag->commands & CLI_TRAIN;
        for (char *const *word = argv; *word && is_default; word++)
            is_default = strcspn(*word, "=") != strlen(flag->name) || strstr(*word, flag->name) != *word;
        if (is_default)
            fprintf(out, "%s&nbsp;%s ", flag->name, flag->fallback);
    }
    fputc('\n', out);
}

static void write_command(FILE *out, const cli_job *job)
{
    fputs("<section class='wide'><h2>Command</h2><pre>", out);
    int n_words = 0;
    while (job->argv[n_words])
        n_words++;
    char *line = cli_shell_line(job->argv, (size_t)sw_min(n_words, MOST_WORDS));
    cli_html_text(out, line ? line : "");
    free(line);
    if (n_words > MOST_WORDS)
        fprintf(out, " &hellip; and %d more words", n_words - MOST_WORDS);
    fputs("</pre><table class='list'>\n", out);
    write_defaults(out, job->argv);
    write_row(out, "Model", job->flags.model, NULL);
    fprintf(out, "<tr><td>Data<td>%" PRId64 " targets in %" PRId64 " sequences of up to %" PRId64 "\n",
            job->data_info.n_targets, job->data_info.n_sequences, job->data_info.longest);
    write_row(out, "Layout", sw_trainer_layout(job->trainer), NULL);
    write_row(out, "Chosen", sw_trainer_choice(job->trainer), NULL);
    fputs("</table></section>\n", out);
}

static void write_settings(FILE *out, const sw_settings *settings)
{
    fputs("<section class='wide'><h2>Settings of rank 0</h2><table class='list'>\n", out);
    for (size_t i = 0; i < sw_settings_count(); i++) {
        sw_setting_info info = {.size = sizeof info};
        if (sw_settings_describe(settings, i, &info) == SW_OK && *info.value)
            write_row(out, info.name, info.value, info.source);
    }
    fputs("</table></section>\n", out);
}

sw_status cli_report_write(const cli_report *report, const cli_totals *totals, const sw_summary *summary,
                           const sw_error *failure)
{
    const cli_job *job = report->job;
    FILE *out = sw_open_output(report->path, "we");
    if (!out)
        return fail_errno(report->path);
    write_head(out, job);
    if (failure->status != SW_OK)
        write_failure(out, totals, failure);
    else if (job->has_stopped)
        fprintf(out,
                "<section class='wide'>The run stopped on request after step %" PRId64
                ". With --resume it goes on.</section>\n",
                totals->latest.number);
    write_totals(out, totals);
    write_charts(out, report, totals->latest.number);
    cli_restarts_draw(out, report->restarts);
    cli_share_changes_draw(out, report->share_changes);
    if (summary->n_steps > 0)
        write_times(out, summary, job->n_ranks);
    cli_timeline_draw(out, &report->timeline);
    write_command(out, job);
    write_settings(out, sw_context_settings(job->context));
    fputs("</main></body></html>\n", out);
    return ferror(out) | fclose(out) ? fail_errno(report->path) : SW_OK;
}
