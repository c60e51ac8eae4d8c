#include "cli/launch/probe.h"

#include "base/clock.h"
#include "base/text.h"
#include "cli/common/exit.h"
#include "cli/common/print.h"
#include "cli/common/protocol.h"
#include "cli/launch/launcher.h"
#include "cli/launch/reaper.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* The pause between the probes of a missing host is a part of the patience. */
static const double PAUSE_SHARE = 1.0 / 6;

/* A host that has answered before gets only some times as long as that took. */
static const double PATIENCE_IN_ANSWERS = 10;

/* ---- On the host ---- */

int cli_probe_answer(const cli_flags *flags)
{
    signal(SIGUSR1, SIG_IGN); /* Slurm sends its notice to every step */
    sw_settings *settings = NULL;
    sw_host_info host = {.size = sizeof host};
    sw_status status = cli_flags_make_settings(flags, &settings);
    if (status == SW_OK)
        status = sw_host_describe(settings, &host);
    sw_settings_destroy(settings);
    if (status == SW_OK)
        fprintf(stderr, "%c%c%d %s\n", CLI_STATUS_MARK, CLI_HOST_IS, host.n_ranks, sw_version());
    else
        cli_say("%s", sw_last_error());
    return CLI_EXIT_DONE; /* so that the launcher adds no words of its own */
}

/* ---- In launch ---- */

static void take_answer(cli_probe *probe, const char *text)
{
    char *release;
    long n_ranks = strtol(text, &release, 10);
    release += strspn(release, " ");
    probe->has_answered = n_ranks > 0 && strcmp(release, sw_version()) == 0;
    if (!probe->has_answered)
        snprintf(probe->words, sizeof probe->words, "it has Shardweave %s, and this host %s", release,
                 sw_version());
    else if (probe->host->n_ranks == 0)
        probe->host->n_ranks = (int)n_ranks;
}

/* The first message has the cause. Open MPI puts each of its own between rows of dashes. */
static void take_line(void *user, int kind, char *text)
{
    cli_probe *probe = user;
    text += strspn(text, " \t");
    if (kind == CLI_HOST_IS)
        take_answer(probe, text);
    else if (kind == 0 && *text && !text[strspn(text, "-")])
        probe->has_cause = *probe->words;
    else if (kind == 0 && *text && !probe->has_cause)
        sw_append(probe->words, sizeof probe->words, "%s%s", *probe->words ? " " : "", text);
}

static sw_status start_launcher(const cli_flags *job_flags, cli_probe *probe)
{
    cli_host alone = *probe->host;
    alone.n_ranks = 1;
    alone.is_used = true;
    const char *arguments[6] = {"probe"}, **end = arguments + 1;
    if (job_flags->device) {
        *end++ = "--device";
        *end++ = job_flags->device;
    }
    if (job_flags->workers) {
        *end++ = "--workers";
        *end = job_flags->workers;
    }
    cli_words line = {0};
    sw_status status = cli_launcher_line(&(cli_hosts){&alone, 1, 1}, (char *const *)arguments, &line);
    if (status == SW_OK)
        status = cli_child_start(&probe->child, &line);
    cli_words_free(&line);
    return status;
}

static void start(const cli_prober *prober, cli_probe *probe, cli_host *host, bool is_repeated)
{
    *probe = (cli_probe){host, .began_s = sw_now_s(), .is_repeated = is_repeated};
    probe->patience_s = host->answer_s > 0
                            ? fmax(PATIENCE_IN_ANSWERS * host->answer_s, CLI_LEAST_PROBE_PATIENCE_S)
                            : prober->patience_s;
    host->next_probe_s = INFINITY;
    if (start_launcher(prober->job_flags, probe) != SW_OK)
        snprintf(probe->words, sizeof probe->words, "%s", sw_last_error());
}

/* A single failure may be a dropped connection, so a host is given up only after the second. */
static void conclude(cli_prober *prober, cli_probe *probe)
{
    cli_host *host = probe->host;
    if (!probe->has_answered && !probe->is_repeated && !probe->is_overdue && !*host->excuse) {
        start(prober, probe, host, true);
        return;
    }
    host->answers = probe->has_answered;
    host->next_probe_s = sw_now_s() + PAUSE_SHARE * prober->patience_s;
    if (probe->has_answered) {
        *host->excuse = '\0';
        double answer_s = sw_now_s() - probe->began_s;
        host->answer_s = host->answer_s > 0 ? fmin(host->answer_s, answer_s) : answer_s;
    } else if (probe->is_overdue) {
        snprintf(host->excuse, sizeof host->excuse, "nothing came within %s",
                 cli_duration(probe->patience_s).text);
    } else {
        snprintf(host->excuse, sizeof host->excuse, "%s",
                 *probe->words ? probe->words : "its launcher ended");
    }
    probe->host = NULL;
}

static void watch(cli_prober *prober, cli_probe *probe)
{
    cli_child_read(&probe->child, take_line, probe);
    if (!probe->child.reaper) {
        conclude(prober, probe);
    } else if (!probe->is_overdue && sw_now_s() - probe->began_s > probe->patience_s) {
        probe->is_overdue = true;
        cli_child_signal(&probe->child, CLI_END_SIGNAL);
    }
}

static cli_host *most_overdue_host(const cli_hosts *hosts)
{
    cli_host *found = NULL;
    double earliest_s = sw_now_s();
    SW_EACH (host, *hosts)
        if (!host->answers && host->next_probe_s < earliest_s) {
            found = host;
            earliest_s = host->next_probe_s;
        }
    return found;
}

bool cli_prober_advance(cli_prober *prober)
{
    bool is_busy = false, may_be_due = true;
    for (cli_probe *probe = prober->probes; probe < prober->probes + CLI_MOST_PROBES; probe++) {
        if (probe->host)
            watch(prober, probe);
        cli_host *due = !probe->host && may_be_due ? most_overdue_host(prober->hosts) : NULL;
        may_be_due &= probe->host || due;
        if (due)
            start(prober, probe, due, false);
        is_busy |= probe->host != NULL;
    }
    return is_busy;
}

void cli_prober_end(cli_prober *prober)
{
    for (cli_probe *probe = prober->probes; probe < prober->probes + CLI_MOST_PROBES; probe++)
        cli_child_signal(&probe->child, CLI_END_SIGNAL);
    for (cli_probe *probe = prober->probes; probe < prober->probes + CLI_MOST_PROBES; probe++) {
        cli_child_end(&probe->child);
        if (probe->host)
            probe->host->next_probe_s = 0;
        probe->host = NULL;
    }
}
