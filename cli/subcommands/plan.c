/* shardweave plan */
#include "cli/common/print.h"
#include "cli/job/job.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>

/* A rate as network people write it: 1gbit, 2.5Gbit/s, 400mbit. */
static sw_status parse_link(const char *text, double *bytes_per_s)
{
    static const struct {
        const char *name;
        double bits;
    } units[] = {{"bit", 1}, {"kbit", 1e3}, {"mbit", 1e6}, {"gbit", 1e9}, {"tbit", 1e12}};
    *bytes_per_s = 0;
    if (!text)
        return SW_OK;
    char *unit;
    double number = strtod(text, &unit);
    for (size_t i = 0; i < SW_COUNT(units); i++) {
        size_t length = strlen(units[i].name);
        if (strncasecmp(unit, units[i].name, length) == 0 &&
            (!unit[length] || strcmp(unit + length, "/s") == 0))
            *bytes_per_s = number * units[i].bits / 8;
    }
    return *bytes_per_s >= 1 && isfinite(*bytes_per_s)
               ? SW_OK
               : sw_fail(SW_ERR_SETTING, "--link is '%s', but takes a rate such as 400mbit or 25gbit", text);
}

static void print_json(const cli_job *job, const sw_prediction *p, double tokens)
{
    const struct {
        const char *key;
        double value;
    } numbers[] = {{"peak_mib", p->peak_mib},
                   {"device_mib", p->device_mib},
                   {"step_s", p->step_s},
                   {"state_mib", p->state_mib},
                   {"gathered_mib", p->gathered_mib},
                   {"work_mib", p->work_mib},
                   {"compute_s", p->compute_s},
                   {"wait_s", p->wait_s},
                   {"tokens_per_s", tokens / p->step_s},
                   {"sent_mib", p->sent_mib},
                   {"parameters", (double)job->model_info.n_parameters},
                   {"gflops", p->gflops},
                   {"workers", p->workers},
                   {"tasks", (double)p->n_tasks},
                   {"collectives", (double)p->n_collectives}};
    for (size_t i = 0; i < SW_COUNT(numbers); i++)
        printf("%s\"%s\": %s", i ? ", " : "{", numbers[i].key, cli_json_real(numbers[i].value).text);
    printf(", \"layout\": \"%s\", \"settings\": \"%s\"}\n", p->layout, p->choice);
}

static void print_for_people(const cli_job *job, const sw_prediction *p, double tokens)
{
    printf("model     %s, %s parameters\n", job->model_info.family,
           cli_quantity((double)job->model_info.n_parameters).text);
    cli_print_line("machine   %" PRId64 " x %d workers at %.0f GFLOP/s%s, link %s", job->flags.ranks,
                   p->workers, p->gflops,
                   !isnan(job->flags.gflops) ? ""
                   : p->device_mib > 0       ? " (assumed)"
                                             : " (measured here)",
                   job->flags.link ? job->flags.link : "shared memory");
    if (*p->reasons)
        cli_print_line("chosen    %s", p->reasons);
    printf("layout    %s\nsettings  %s\n", p->layout, p->choice);
    printf("memory    %.0f MiB on the fullest rank", p->peak_mib);
    if (p->device_mib > 0)
        printf(" and %.0f on its accelerator", p->device_mib);
    printf(": %.0f state, %.0f gathered, %.0f activations and gradients\n", p->state_mib, p->gathered_mib,
           p->work_mib);
    printf("step      %.3g s: %.3g computing, %.3g communicating or waiting; %s tokens a second\n", p->step_s,
           p->compute_s, p->wait_s, cli_quantity(tokens / p->step_s).text);
    printf("          %" PRId64 " tasks, of which %" PRId64 " collectives that send %.0f MiB a rank\n",
           p->n_tasks, p->n_collectives, p->sent_mib);
}

static sw_status predict(cli_job *job, sw_prediction *prediction)
{
    const cli_flags *flags = &job->flags;
    sw_cluster cluster = {sizeof cluster, (int)flags->ranks,
                          .gflops = isnan(flags->gflops) ? 0 : flags->gflops, .n_hosts = (int)flags->hosts};
    if (flags->gflops == 0)
        return sw_fail(SW_ERR_SETTING, "--gflops must be above 0");
    if (flags->hosts > 1 && !flags->link)
        return sw_fail(SW_ERR_SETTING, "--hosts needs --link RATE, for what each host can send");
    if (flags->hosts > flags->ranks)
        return sw_fail(SW_ERR_SETTING, "--hosts is %" PRId64 ", which is more than --ranks, %" PRId64,
                       flags->hosts, flags->ranks);
    SW_TRY(parse_link(flags->link, &cluster.link_bytes_per_s));
    cli_options options;
    cli_options_make(job, job->batch.longest ? sw_dataset_n_samples(job->dataset, 1) : flags->batch,
                     &options);
    cli_batch_describe(&job->batch, &options.trainer);
    return sw_predict(job->graph, &options.trainer, job->settings, &cluster, prediction);
}

/* Only examples change the plan. Token files and plain text hold none, so those need not be at hand. */
static bool may_have_examples(const cli_flags *flags, cli_texts files)
{
    bool has_text = !flags->format || strcasecmp(flags->format, "text") == 0;
    for (size_t i = 0; i < files.n; i++) {
        struct stat facts;
        bool is_text =
            has_text && fnmatch("*.txt?(.gz|.zst|.zstd)", files.at[i], FNM_CASEFOLD | FNM_EXTMATCH) == 0;
        if ((!is_text && fnmatch("*.bin", files.at[i], FNM_CASEFOLD) != 0) ||
            (stat(files.at[i], &facts) == 0 && S_ISDIR(facts.st_mode)))
            return true;
    }
    return false;
}

static sw_status look_at_data(cli_job *job)
{
    const cli_flags *flags = &job->flags;
    bool is_needed = flags->data.n > 0 &&
                     (may_have_examples(flags, flags->data) || may_have_examples(flags, flags->val_data));
    if (job->context) /* the ranks may have been given other names */
        SW_TRY(sw_broadcast(job->context, &is_needed, sizeof is_needed));
    sw_status status = is_needed ? cli_job_take_data(job, !flags->no_shuffle) : SW_OK;
    return status == SW_OK
               ? SW_OK
               : sw_fail(status, "%s (without --data, the plan is for full sequences)", sw_last_error());
}

/* In an average step. */
static double count_positions(const cli_job *job)
{
    const cli_batch *batch = &job->batch;
    if (!batch->longest)
        return (double)job->flags.batch * (double)job->seq_len;
    double sum = 0;
    for (size_t i = 0; i < batch->n_lengths; i++)
        sum += (double)batch->lengths[i];
    return sum / (double)batch->n_lengths * (double)sw_dataset_n_samples(job->dataset, 1);
}

sw_status cli_plan(cli_job *job)
{
    sw_prediction prediction = {.size = sizeof prediction};
    SW_TRY(sw_settings_status(job->settings));
    SW_TRY(cli_job_declare(job));
    SW_TRY(look_at_data(job));
    SW_TRY(cli_job_agree(job, job->rank == 0 ? predict(job, &prediction) : SW_OK));
    double tokens = count_positions(job);
    if (job->rank == 0 && job->flags.json)
        print_json(job, &prediction, tokens);
    else if (job->rank == 0)
        print_for_people(job, &prediction, tokens);
    return SW_OK;
}
