/* shardweave plan */
#include "base/clock.h"
#include "base/text.h"
#include "cli/common/print.h"
#include "cli/job/job.h"
#include "cli/subcommands/cluster_file.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>

/* ---- Printing ---- */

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
    if (p->device_mib > 0)
        printf(", \"launches\": %" PRId64 ", \"moved_mib\": %s, \"host_tasks\": %" PRId64, p->n_launches,
               cli_json_real(p->moved_mib).text, p->n_host_tasks);
    if (*p->attention)
        printf(", \"attention\": \"%s\"", p->attention);
    printf(", \"messages\": %" PRId64 ", \"layout\": \"%s\", \"settings\": \"%s\"}\n", p->n_messages,
           p->layout, p->choice);
}

static void print_machine(const cli_flags *flags, const sw_prediction *p)
{
    if (flags->cluster) {
        cli_print_line("machine   %d rank%s on %d host%s, as %s describes them", p->n_ranks,
                       p->n_ranks == 1 ? "" : "s", p->n_hosts, p->n_hosts == 1 ? "" : "s", flags->cluster);
        return;
    }
    const char *source = p->device_mib > 0 ? " (assumed)" : " (measured here)";
    cli_print_line("machine   %d x %d workers at %.*f GFLOP/s%s, link %s", p->n_ranks, p->workers,
                   p->gflops < 10 ? 2 : 0, p->gflops, isnan(flags->gflops) ? source : "",
                   flags->link ? flags->link : "shared memory");
}

static void print_for_people(const cli_job *job, const sw_prediction *p, double tokens)
{
    printf("model     %s, %s parameters\n", job->model_info.family,
           cli_quantity((double)job->model_info.n_parameters).text);
    print_machine(&job->flags, p);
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
    printf("          %" PRId64 " tasks, of which %" PRId64
           " collectives; the busiest rank sends %.0f MiB in %" PRId64 " messages\n",
           p->n_tasks, p->n_collectives, p->sent_mib, p->n_messages);
    if (p->device_mib > 0)
        printf("          %" PRId64 " launches move %.0f MiB on the accelerator; %" PRId64
               " tasks compute on the host\n",
               p->n_launches, p->moved_mib, p->n_host_tasks);
    if (p->n_ranks_played < p->n_ranks)
        printf("          %d ranks were simulated, and stood for the others\n", p->n_ranks_played);
}

/* ---- The cluster ---- */

static sw_status describe_by_flags(const cli_flags *flags, sw_cluster *cluster)
{
    if (flags->gflops == 0)
        return sw_fail(SW_ERR_SETTING, "--gflops must be above 0");
    if (flags->hosts > 1 && !flags->link)
        return sw_fail(SW_ERR_SETTING, "--hosts needs --link RATE, for what each host can send");
    if (flags->hosts > flags->ranks)
        return sw_fail(SW_ERR_SETTING, "--hosts is %" PRId64 ", which is more than --ranks, %" PRId64,
                       flags->hosts, flags->ranks);
    if (flags->link && !cli_parse_link(flags->link, &cluster->link_bytes_per_s))
        return sw_fail(SW_ERR_SETTING, "--link is '%s', but takes a rate such as 400mbit or 25gbit",
                       flags->link);
    cluster->n_ranks = (int)flags->ranks;
    cluster->n_hosts = (int)flags->hosts;
    cluster->gflops = isnan(flags->gflops) ? 0 : flags->gflops;
    return SW_OK;
}

static sw_status describe_cluster(const cli_flags *flags, sw_cluster *cluster, cli_host_groups *groups)
{
    static const struct {
        const char *flag, *key;
    } rivals[] = {{"--ranks", "ranks"}, {"--hosts", "count"}, {"--gflops", "gflops"}, {"--link", "link"}};
    if (!flags->cluster)
        return describe_by_flags(flags, cluster);
    for (size_t i = 0; i < SW_COUNT(rivals); i++)
        if (cli_flag_is_given(flags, rivals[i].flag))
            return sw_fail(SW_ERR_SETTING, "%s cannot be given with --cluster; put \"%s\" into the file",
                           rivals[i].flag, rivals[i].key);
    return cli_cluster_read(flags->cluster, cluster, groups);
}

/* ---- Predicting ---- */

typedef struct stopwatch {
    double start_s;
    bool has_shown;
} stopwatch;

static void show_progress(void *user, int64_t n_made, int64_t n_expected)
{
    stopwatch *watch = user;
    if (n_made == n_expected ? !watch->has_shown : sw_now_s() - watch->start_s < 2)
        return;
    watch->has_shown = true;
    cli_progress((double)n_made / (double)n_expected, "planning  %" PRId64 " plans made", n_made);
}

static bool fits_with_length(const cli_job *job, const sw_trainer_options *options, const sw_cluster *cluster,
                             int64_t seq_len)
{
    sw_graph *graph = NULL;
    bool fits = false;
    if (cli_job_declare_graph(job, seq_len, false, &graph) == SW_OK)
        sw_predict_fit(graph, options, job->settings, cluster, &fits);
    sw_graph_destroy(graph);
    return fits;
}

/* Adds to a refusal the longest sequences that fit, among the powers of two. The library cannot try those, as
 * a graph has one length. */
static void suggest_length(const cli_job *job, const sw_trainer_options *options, sw_cluster cluster,
                           char *refusal)
{
    enum { SHORTEST = 16 };
    cluster.progress = NULL;
    if (job->batch.longest || job->seq_len <= SHORTEST || !fits_with_length(job, options, &cluster, SHORTEST))
        return;
    int64_t length = SHORTEST;
    while (2 * length < job->seq_len)
        length *= 2;
    while (length > SHORTEST && !fits_with_length(job, options, &cluster, length))
        length /= 2;
    sw_append(refusal, SW_LINE_BYTES, ", or use --seq-len %" PRId64, length);
}

static void print_line(void *user, const char *line)
{
    (void)user;
    cli_print_line("%s", line);
}

static sw_status predict(cli_job *job, sw_cluster cluster, sw_prediction *prediction)
{
    cli_options options;
    cli_options_make(job, job->batch.longest ? sw_dataset_n_samples(job->dataset, 1) : job->flags.batch,
                     &options);
    cli_batch_describe(&job->batch, &options.trainer);
    cluster.progress = show_progress;
    cluster.progress_user = &(stopwatch){.start_s = sw_now_s()};
    if (job->flags.dump)
        return sw_predict_dump(job->graph, &options.trainer, job->settings, &cluster, job->flags.dump,
                               (int)job->flags.dump_rank, print_line, NULL);
    sw_status status = sw_predict(job->graph, &options.trainer, job->settings, &cluster, prediction);
    if (status == SW_ERR_MEMORY)
        snprintf(prediction->refusal, sizeof prediction->refusal, "%s", sw_last_error());
    if (!*prediction->refusal)
        return status;
    suggest_length(job, &options.trainer, cluster, prediction->refusal);
    if (status != SW_OK)
        return sw_fail(status, "%s", prediction->refusal);
    cli_say("note: on hosts with this machine's memory, train would refuse: %s", prediction->refusal);
    return SW_OK;
}

/* ---- The data ---- */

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

/* ---- The subcommand ---- */

static sw_status check_dump_flags(const cli_flags *flags)
{
    if (flags->dump && flags->json)
        return sw_fail(SW_ERR_SETTING, "--dump prints text, so it cannot be given with --json");
    if (!flags->dump && cli_flag_is_given(flags, "--dump-rank"))
        return sw_fail(SW_ERR_SETTING, "--dump-rank needs --dump PASS");
    return SW_OK;
}

static sw_status plan(cli_job *job, cli_host_groups *groups)
{
    sw_cluster cluster = {.size = sizeof cluster};
    sw_prediction prediction = {.size = sizeof prediction};
    SW_TRY(sw_settings_status(job->settings));
    SW_TRY(cli_job_agree(job, check_dump_flags(&job->flags)));
    SW_TRY(cli_job_agree(job, job->rank == 0 ? describe_cluster(&job->flags, &cluster, groups) : SW_OK));
    SW_TRY(cli_job_declare(job));
    SW_TRY(look_at_data(job));
    SW_TRY(cli_job_agree(job, job->rank == 0 ? predict(job, cluster, &prediction) : SW_OK));
    double tokens = count_positions(job);
    if (job->rank != 0 || job->flags.dump)
        return SW_OK;
    if (job->flags.json)
        print_json(job, &prediction, tokens);
    else
        print_for_people(job, &prediction, tokens);
    return SW_OK;
}

sw_status cli_plan(cli_job *job)
{
    cli_host_groups groups = {0};
    sw_status status = plan(job, &groups);
    free(groups.at);
    return status;
}
