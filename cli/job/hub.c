/* Bringing --model from the Hugging Face Hub to rank 0, and it and --chat-template from there to the others.
 */
#include "base/clock.h"
#include "cli/common/print.h"
#include "cli/job/guard.h"
#include "cli/job/job.h"

#include <math.h>
#include <stdlib.h>

typedef struct download {
    const char *name;
    double start_s;      /* 0 until it has begun */
    int64_t start_bytes; /* an earlier run's count too */
} download;

static void show_download(void *user, int64_t done_bytes, int64_t total_bytes)
{
    download *d = user;
    if (d->start_s == 0 || done_bytes < d->start_bytes) { /* an adapter's base model counts anew */
        cli_say("fetching '%s' into the Hugging Face cache", d->name);
        *d = (download){d->name, sw_now_s(), done_bytes};
    }
    char pace[96] = "";
    double bytes_per_s = (double)(done_bytes - d->start_bytes) / fmax(sw_now_s() - d->start_s, 1e-3);
    if (bytes_per_s > 0)
        snprintf(pace, sizeof pace, "  %.1f MB/s  %s left", bytes_per_s / 1e6,
                 cli_duration((double)(total_bytes - done_bytes) / bytes_per_s).text);
    cli_progress((double)done_bytes / (double)total_bytes, "fetched %.1f of %.1f MB%s",
                 (double)done_bytes / 1e6, (double)total_bytes / 1e6, pace);
}

static void show_wait(void *user, double wait_s)
{
    (void)user;
    cli_say("the Hub limits the rate of requests; waiting %s", cli_duration(wait_s).text);
}

static void show_sending(const char *what, int64_t done_bytes, int64_t total_bytes)
{
    if (total_bytes < 4 * SW_MIB) /* it takes a moment on any link */
        return;
    cli_progress((double)done_bytes / (double)total_bytes,
                 "sending %s to the hosts that lack it  %.1f of %.1f MB", what, (double)done_bytes / 1e6,
                 (double)total_bytes / 1e6);
}

static void show_sending_model(void *user, int64_t done_bytes, int64_t total_bytes)
{
    (void)user;
    show_sending("the model", done_bytes, total_bytes);
}

void cli_show_sending_data(void *user, int64_t done_bytes, int64_t total_bytes)
{
    (void)user;
    show_sending("the data", done_bytes, total_bytes);
}

static sw_hub_need need_of(const cli_flags *flags)
{
    if (flags->command->id == CLI_PLAN && flags->data.n == 0)
        return SW_HUB_CONFIG_ONLY;
    return flags->command->id & (CLI_PLAN | CLI_TOKENIZE | CLI_DATA) ? SW_HUB_NO_WEIGHTS : SW_HUB_EVERYTHING;
}

static sw_status locate_template(cli_job *job)
{
    cli_flags *flags = &job->flags;
    const sw_mirror_options options = {.size = sizeof options, .cache = flags->cache};
    SW_TRY(sw_mirror_file(job->context, flags->chat_template, &options, job->template_file,
                          sizeof job->template_file));
    flags->chat_template = job->template_file;
    return SW_OK;
}

sw_status cli_job_locate_model(cli_job *job)
{
    cli_flags *flags = &job->flags;
    if (job->n_ranks > 1) /* before any copy is written to --cache */
        SW_TRY(cli_guard_outputs(job));
    if (flags->chat_template)
        SW_TRY(locate_template(job));
    if (!flags->model)
        return SW_OK;
    download progress = {.name = flags->model};
    const sw_hub_options options = {sizeof options, need_of(flags), show_download,     &progress,
                                    show_wait,      flags->cache,   show_sending_model};
    SW_TRY(sw_hub_locate(job->context, flags->model, &options, job->model_folder, sizeof job->model_folder));
    if (!realpath(job->model_folder, job->model_origin))
        *job->model_origin = '\0';
    job->model_name = flags->model;
    flags->model = job->model_folder;
    return SW_OK;
}
