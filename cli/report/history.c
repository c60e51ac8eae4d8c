#include "cli/report/history.h"

#include "cli/report/restarts.h"

#include <jansson.h>
#include <math.h>
#include <stdlib.h>

static const struct {
    const char *name;
    size_t offset;
} curves[] = {
    {"loss", offsetof(cli_report, loss)},
    {"val_loss", offsetof(cli_report, val_loss)},
    {"grad_norm", offsetof(cli_report, grad_norm)},
    {"tokens_per_s", offsetof(cli_report, tokens_per_s)},
    {"lr", offsetof(cli_report, lr)},
    {"peak_rss_mib", offsetof(cli_report, peak_rss_mib)},
};

enum { N_CURVES = SW_COUNT(curves) };

/* Each bin that holds something, as [count, mean step, mean, least, most]. */
static json_t *write_series(const cli_series *series)
{
    json_t *bins = json_array();
    for (const struct cli_bin *bin = series->bins; bin < series->bins + CLI_CHART_BINS; bin++)
        if (bin->n > 0)
            json_array_append_new(bins,
                                  json_pack("[fffff]", bin->n, bin->step, bin->mean, bin->least, bin->most));
    return bins;
}

static json_t *write_health(const cli_health *health)
{
    return json_pack("{so*,sI,so*,sI}", "first_loss", json_real(health->first_loss), "sound_step",
                     (json_int_t)health->sound_step, "best_val_loss", json_real(health->best_val_loss),
                     "best_val_step", (json_int_t)health->best_val_step);
}

/* Jansson gives NULL for a number that is not finite and for a path that is not UTF-8; `o*` leaves those out.
 */
char *cli_history_write(const cli_job *job, const cli_totals *totals, const cli_report *report)
{
    json_t *series = json_object();
    for (size_t i = 0; i < N_CURVES; i++)
        json_object_set_new(series, curves[i].name,
                            write_series((const void *)((const char *)report + curves[i].offset)));
    const cli_step *latest = &totals->latest;
    json_t *history = json_pack(
        "{so*,so*,sI,sI,sI,so*,so*,so*,so*,so}", "model", json_string(job->model_name), "model_folder",
        json_string(job->model_origin), "tokens", (json_int_t)totals->n_targets, "positions",
        (json_int_t)totals->n_positions, "skipped_steps", (json_int_t)totals->n_skipped, "train_s",
        json_real(totals->train_s), "loss", json_real(latest->result.loss), "val_loss",
        json_real(latest->is_validated ? latest->val_loss : NAN), "peak_rss_mib",
        json_real(latest->result.peak_rss_mib), "curves", series);
    json_object_set_new(history, "health", write_health(&totals->health));
    json_object_set(history, "restarts", report->restarts);
    if (json_array_size(report->share_changes) > 0)
        json_object_set(history, "share_changes", report->share_changes);
    char *text = json_dumps(history, JSON_COMPACT);
    json_decref(history);
    return text;
}

static json_t *parse(const sw_checkpoint_info *checkpoint)
{
    return json_loadb(checkpoint->caller_data, checkpoint->caller_bytes, 0, NULL);
}

static double real_or(double fallback, const json_t *history, const char *field)
{
    const json_t *value = json_object_get(history, field);
    return json_is_number(value) ? json_number_value(value) : fallback;
}

static void read_series(json_t *bins, int64_t last_step, cli_series *series)
{
    struct cli_bin bin;
    for (size_t i = 0; i < json_array_size(bins); i++)
        if (json_unpack(json_array_get(bins, i), "[FFFFF]", &bin.n, &bin.step, &bin.mean, &bin.least,
                        &bin.most) == 0 &&
            bin.n >= 1 && bin.step >= 1 && bin.step <= (double)last_step)
            cli_series_add_bin(series, bin);
}

static cli_health read_health(const json_t *health, const sw_checkpoint_info *checkpoint)
{
    const json_t *sound_step = json_object_get(health, "sound_step");
    int64_t latest_possible = sw_max(checkpoint->step - checkpoint->n_not_finite - 1, 0);
    return (cli_health){.first_loss = real_or(NAN, health, "first_loss"),
                        .sound_step =
                            sound_step ? sw_min(sw_max(json_integer_value(sound_step), 0), checkpoint->step)
                                       : latest_possible,
                        .best_val_loss = real_or(NAN, health, "best_val_loss"),
                        .best_val_step = json_integer_value(json_object_get(health, "best_val_step"))};
}

void cli_history_read(const sw_checkpoint_info *checkpoint, cli_totals *totals, cli_report *report)
{
    json_t *history = parse(checkpoint);
    *totals = (cli_totals){.latest = {checkpoint->step, .result.loss = real_or(NAN, history, "loss"),
                                      .result.peak_rss_mib = real_or(0, history, "peak_rss_mib"),
                                      .is_validated = json_object_get(history, "val_loss") != NULL,
                                      .val_loss = real_or(NAN, history, "val_loss")},
                           .n_targets = json_integer_value(json_object_get(history, "tokens")),
                           .n_skipped = json_integer_value(json_object_get(history, "skipped_steps")),
                           .train_s = real_or(0, history, "train_s"),
                           .health = read_health(json_object_get(history, "health"), checkpoint)};
    /* Release 0.1.0 counted only the targets. */
    totals->n_positions = (int64_t)real_or((double)totals->n_targets, history, "positions");
    for (size_t i = 0; report && i < N_CURVES; i++)
        read_series(json_object_get(json_object_get(history, "curves"), curves[i].name), checkpoint->step,
                    (void *)((char *)report + curves[i].offset));
    if (report) {
        cli_restarts_merge(report->restarts, json_object_get(history, "restarts"));
        json_array_extend(report->share_changes, json_object_get(history, "share_changes"));
    }
    json_decref(history);
}

void cli_history_read_origin(const sw_checkpoint_info *checkpoint, cli_origin *origin)
{
    json_t *history = parse(checkpoint);
    const char *name = "", *folder = "";
    json_unpack(history, "{s?s,s?s}", "model", &name, "model_folder", &folder);
    snprintf(origin->name, sizeof origin->name, "%s", name);
    snprintf(origin->folder, sizeof origin->folder, "%s", folder);
    json_decref(history);
}
