/* When launch starts the job, on which hosts, and when it gives up. */
#include "cli/launch/launch.h"

#include "base/clock.h"
#include "base/environment.h"
#include "base/text.h"
#include "cli/exit.h"
#include "cli/launch/launcher.h"
#include "cli/launch/requests.h"
#include "cli/launch/supervisor.h"
#include "cli/print.h"
#include "cli/restarts.h"

#include <inttypes.h>
#include <jansson.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* A shorter time-out than the first would take a busy launcher for a lost one. A probe gets the second. */
static const double LEAST_PEER_TIMEOUT_S = 2, LEAST_PROBE_PATIENCE_S = 10;

/* After a loss, the job waits for hosts some times as long as they took to answer before. */
static const double ANSWER_TIMES = 3, LEAST_ANSWER_WAIT_S = 2;

static const double LONGEST_PAUSE_S = 8, LONGEST_REST_S = 3600, TICK_S = 0.02;

/* What launch remembers of the attempts that failed. */
typedef struct setbacks {
    int64_t n_in_a_row; /* since the run reached `saved_step` */
    int64_t saved_step;
    int64_t crashed_step; /* of the attempt before, if it crashed; otherwise -1 */
} setbacks;

/* ---- Setting up ---- */

static sw_status read_timeouts(cli_supervisor *supervisor)
{
    sw_settings *settings = NULL;
    sw_status status = cli_flags_make_settings(&supervisor->job_flags, &settings);
    if (status == SW_OK)
        status = sw_settings_status(settings);
    if (status == SW_OK) {
        sw_parse_duration(cli_setting(settings, "SHARDWEAVE_TIMEOUT"), &supervisor->timeout_s);
        sw_parse_duration(cli_setting(settings, "SHARDWEAVE_PEER_TIMEOUT"), &supervisor->peer_timeout_s);
    }
    sw_settings_destroy(settings);
    supervisor->peer_timeout_s =
        fmax(fmin(supervisor->peer_timeout_s, supervisor->timeout_s), LEAST_PEER_TIMEOUT_S);
    return status;
}

/* The word before the subcommand stands where the program's name would. */
static sw_status read_job_flags(cli_supervisor *supervisor)
{
    char **words = supervisor->flags->job_words - 1;
    int n_words = 0;
    while (words[n_words])
        n_words++;
    SW_TRY(cli_parse(n_words, words, &supervisor->job_flags));
    const cli_command *command = supervisor->job_flags.command;
    if (command && command->run_alone)
        return sw_fail(SW_ERR_SETTING, "launch cannot run '%s'; give it a subcommand such as train",
                       command->name);
    return SW_OK;
}

static sw_status set_up(cli_supervisor *supervisor)
{
    if (sw_environment_value("OMPI_COMM_WORLD_SIZE") || sw_environment_value("MPI_LOCALNRANKS") ||
        sw_environment_slurm_tasks() > 1)
        return sw_fail(SW_ERR_SETTING, "launch starts mpirun or srun itself, so run it without them");
    SW_TRY(read_timeouts(supervisor));
    SW_TRY(cli_hosts_choose(supervisor->flags, &supervisor->hosts));
    supervisor->prober.hosts = &supervisor->hosts;
    supervisor->prober.job_flags = &supervisor->job_flags;
    supervisor->prober.patience_s = fmax(supervisor->peer_timeout_s, LEAST_PROBE_PATIENCE_S);
    supervisor->restarts = json_array();
    cli_launcher_prepare();
    cli_requests_catch();
    return supervisor->restarts ? SW_OK : sw_fail_memory("the list of restarts");
}

/* ---- Finding hosts. Every wait ends early when launch is asked to stop. ---- */

static bool probe_a_while(cli_supervisor *supervisor)
{
    cli_prober_advance(&supervisor->prober);
    sw_sleep_s(TICK_S);
    cli_suspend_if_asked(NULL);
    return !cli_stop_request();
}

/* Rank 0 has the run's folder. Another host can take over only a run that is known to have made one. */
static bool has_enough_hosts(const cli_supervisor *supervisor)
{
    bool any_will_do = supervisor->n_attempts > 0 && (supervisor->has_begun || !cli_job_saves(supervisor));
    SW_EACH (host, supervisor->hosts)
        if (host->answers)
            return host == supervisor->hosts.at || any_will_do;
    return false;
}

static bool is_awaited(const cli_host *host)
{
    return !host->answers && !*host->excuse;
}

/* Returns once each host has answered or failed to, or after `seconds` if those that have answered will do.
 */
static void await_answers(cli_supervisor *supervisor, double seconds)
{
    double until_s = sw_now_s() + seconds;
    for (bool waits = true; waits && probe_a_while(supervisor);) {
        waits = false;
        SW_EACH (host, supervisor->hosts)
            waits |= is_awaited(host) && (sw_now_s() < until_s || !has_enough_hosts(supervisor));
    }
}

/* Asks the hosts of the attempt that has ended whether they are still there. */
static void call_hosts_again(cli_supervisor *supervisor)
{
    SW_EACH (host, supervisor->hosts)
        if (host->is_used && host->answers) {
            host->answers = false;
            host->next_probe_s = 0;
        }
    double n_waves = ceil((double)supervisor->hosts.n / CLI_MOST_PROBES);
    await_answers(supervisor,
                  fmax(n_waves * ANSWER_TIMES * cli_hosts_answer_s(&supervisor->hosts), LEAST_ANSWER_WAIT_S));
}

static size_t count_answers(const cli_supervisor *supervisor)
{
    size_t n = 0;
    SW_EACH (host, supervisor->hosts)
        n += host->answers;
    return n;
}

/* Returns whether another host has come within SHARDWEAVE_TIMEOUT, and they are enough. */
static bool await_more_hosts(cli_supervisor *supervisor)
{
    cli_say("launch: the job cannot go on with the hosts that answer; waiting up to %s for the others",
            cli_duration(supervisor->timeout_s).text);
    size_t n_before = count_answers(supervisor);
    for (double until_s = sw_now_s() + supervisor->timeout_s;
         sw_now_s() < until_s && probe_a_while(supervisor);)
        if (count_answers(supervisor) > n_before && has_enough_hosts(supervisor))
            return true;
    return false;
}

static void use_hosts_that_answer(cli_supervisor *supervisor)
{
    SW_EACH (host, supervisor->hosts) {
        if (!host->answers && (host->is_used || supervisor->n_attempts == 0))
            cli_say("launch: warning: going on without %s until it answers%s%s", host->name,
                    *host->excuse ? ": " : "", host->excuse);
        host->is_used = host->answers;
    }
}

/* A host that has returned may be broken in a way that a probe does not show. If the job then makes no step,
 * the host is left out, for twice as long each time. Returns whether there was one. */
static bool rest_newcomers(cli_supervisor *supervisor)
{
    bool has_veterans = false, has_newcomers = false;
    SW_EACH (host, supervisor->hosts)
        has_veterans |= host->has_served;
    SW_EACH (host, supervisor->hosts)
        if (has_veterans && host->is_used && !host->has_served && host != supervisor->hosts.at) {
            host->rest_s = fmin(fmax(2 * host->rest_s, supervisor->peer_timeout_s), LONGEST_REST_S);
            host->next_probe_s = sw_now_s() + host->rest_s;
            host->answers = false;
            snprintf(host->excuse, sizeof host->excuse,
                     "the job failed as it joined, so it is asked again in %s",
                     cli_duration(host->rest_s).text);
            has_newcomers = true;
        }
    return has_newcomers;
}

static void note_service(cli_supervisor *supervisor)
{
    SW_EACH (host, supervisor->hosts) {
        host->has_served = host->is_used;
        host->rest_s = host->is_used ? 0 : host->rest_s;
    }
}

/* ---- After an attempt ---- */

static bool is_crash(const cli_attempt_result *result)
{
    int number = result->status - 128;
    return number == SIGSEGV || number == SIGBUS || number == SIGILL || number == SIGFPE || number == SIGABRT;
}

/* Fails if the job is not to be started again after this loss. */
static sw_status count_loss(const cli_supervisor *supervisor, const cli_attempt_result *result,
                            setbacks *so_far)
{
    if (supervisor->saved_step > so_far->saved_step)
        *so_far = (setbacks){0, supervisor->saved_step, so_far->crashed_step};
    if (supervisor->job_flags.command->id == CLI_GENERATE)
        return sw_fail(SW_ERR_PEER_LOST, "%s", result->cause);
    if (is_crash(result) && so_far->crashed_step == supervisor->step)
        return sw_fail(SW_ERR_PEER_LOST, "%s again after step %" PRId64 ", so another restart would not help",
                       result->cause, supervisor->step);
    so_far->crashed_step = is_crash(result) ? supervisor->step : -1;
    if (so_far->n_in_a_row++ == supervisor->flags->max_restarts)
        return sw_fail(SW_ERR_PEER_LOST,
                       "%s; giving up, as %" PRId64
                       " restarts in a row have reached no new checkpoint (--max-restarts)",
                       result->cause, supervisor->flags->max_restarts);
    return SW_OK;
}

static bool lacks_hosts(const cli_supervisor *supervisor)
{
    return count_answers(supervisor) < supervisor->hosts.n;
}

static sw_status fail_for_hosts(const cli_supervisor *supervisor)
{
    const cli_host *host = supervisor->hosts.at;
    while (host->answers && host + 1 < supervisor->hosts.at + supervisor->hosts.n)
        host++;
    return sw_fail(SW_ERR_PEER_LOST, "the job cannot run without %s, which does not answer: %s", host->name,
                   host->excuse);
}

/* If every host is still there, the cause may be too, so the pauses between such restarts grow. */
static sw_status recover(cli_supervisor *supervisor, const cli_attempt_result *result, setbacks *so_far)
{
    SW_TRY(count_loss(supervisor, result, so_far));
    cli_say("launch: %s; looking for the hosts that answer", result->cause);
    if (!result->has_stepped)
        rest_newcomers(supervisor);
    size_t n_before = count_answers(supervisor);
    double pause_s = fmin(exp2((double)so_far->n_in_a_row - 2), LONGEST_PAUSE_S), lost_s = sw_now_s();
    call_hosts_again(supervisor);
    while (so_far->n_in_a_row > 1 && count_answers(supervisor) == n_before && sw_now_s() < lost_s + pause_s &&
           probe_a_while(supervisor))
        continue;
    if (cli_stop_request() || has_enough_hosts(supervisor) || await_more_hosts(supervisor))
        return SW_OK;
    return fail_for_hosts(supervisor);
}

/* A run that has been going is refused when it starts again. That may be for its new set of hosts: one that
 * has returned may be broken, and those that are left may lack the memory or the folder. */
static bool try_other_hosts(cli_supervisor *supervisor, cli_attempt_result *result)
{
    if (result->status == CLI_EXIT_DONE || result->status == CLI_EXIT_STOPPED || result->has_begun ||
        !supervisor->has_begun)
        return false;
    snprintf(result->cause, sizeof result->cause, "the job could not start on its new set of hosts");
    SW_EACH (host, supervisor->hosts)
        if (host->answers && !host->is_used)
            return true;
    return rest_newcomers(supervisor) || (lacks_hosts(supervisor) && await_more_hosts(supervisor)) ||
           cli_stop_request();
}

static void record_restart(cli_supervisor *supervisor, const cli_attempt_result *result)
{
    const char *cause = result->outcome == CLI_HAS_REGROUPED ? "a host was taken in" : result->cause;
    int n_ranks = cli_hosts_count_ranks(&supervisor->hosts);
    cli_restarts_add(supervisor->restarts, supervisor->step, n_ranks, cause);
    cli_say("launch: restart %" PRId64 ", after step %" PRId64 ", with %d rank%s on %zu of %zu host%s",
            supervisor->n_attempts, supervisor->step, n_ranks, n_ranks == 1 ? "" : "s",
            count_answers(supervisor), supervisor->hosts.n, supervisor->hosts.n == 1 ? "" : "s");
}

/* ---- The whole run ---- */

/* Leaves `*exit_status` as it is if launch is asked to stop and the job has not saved. */
static sw_status supervise(cli_supervisor *supervisor, int *exit_status)
{
    await_answers(supervisor, INFINITY);
    if (!has_enough_hosts(supervisor) && !cli_stop_request())
        return fail_for_hosts(supervisor);
    setbacks so_far = {.crashed_step = -1};
    for (cli_attempt_result result; !cli_stop_request();) {
        use_hosts_that_answer(supervisor);
        if (supervisor->n_attempts > 0)
            record_restart(supervisor, &result);
        SW_TRY(cli_attempt_run(supervisor, &result));
        if (result.has_stepped)
            note_service(supervisor);
        if (result.outcome == CLI_HAS_ENDED && !try_other_hosts(supervisor, &result)) {
            *exit_status = result.status;
            break;
        }
        if (result.outcome == CLI_WAS_LOST && !cli_stop_request())
            SW_TRY(recover(supervisor, &result, &so_far));
    }
    return SW_OK;
}

static void say_where_it_stands(const cli_supervisor *supervisor)
{
    if (cli_job_saves(supervisor) && supervisor->saved_step > 0)
        cli_say("launch: step %" PRId64 " is saved in '%s', and --resume goes on from there",
                supervisor->saved_step, supervisor->job_flags.out);
}

static int run(cli_supervisor *supervisor)
{
    const cli_flags *job_flags = &supervisor->job_flags;
    sw_status status = read_job_flags(supervisor);
    if (status == SW_OK && (job_flags->help || job_flags->version)) {
        cli_print_about(job_flags);
        return CLI_EXIT_DONE;
    }
    int exit_status = -1;
    if (status == SW_OK)
        status = set_up(supervisor);
    if (status == SW_OK)
        status = supervise(supervisor, &exit_status);
    cli_prober_end(&supervisor->prober);
    if (exit_status >= 0)
        return exit_status;
    if (cli_stop_request())
        cli_say("launch: stopped on request");
    else
        cli_say("shardweave: %s", sw_last_error());
    say_where_it_stands(supervisor);
    if (cli_stop_request() && (cli_stop_is_urgent() || !cli_job_saves(supervisor)))
        cli_die_of_request();
    return cli_stop_request() ? CLI_EXIT_STOPPED : cli_exit_status(status);
}

int cli_launch(const cli_flags *flags)
{
    static cli_supervisor supervisor; /* its probes are too large for a stack */
    supervisor.flags = flags;
    int exit_status = run(&supervisor);
    json_decref(supervisor.restarts);
    free(supervisor.hosts.at);
    cli_flags_free(&supervisor.job_flags);
    return exit_status;
}
