/* When launch starts the job, and when it gives up. */
#include "cli/launch/launch.h"

#include "base/environment.h"
#include "base/text.h"
#include "cli/common/exit.h"
#include "cli/common/print.h"
#include "cli/launch/launcher.h"
#include "cli/launch/membership.h"
#include "cli/launch/requests.h"
#include "cli/report/restarts.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <jansson.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

/* A shorter time-out would take a busy launcher for a lost one. */
static const double LEAST_PEER_TIMEOUT_S = 2;

static const double LONGEST_PAUSE_S = 8;

/* A job whose ranks have never found each other is more likely set up wrongly than unlucky. */
enum { MOST_FIRST_STARTS = 3 };

/* What launch remembers of the attempts that failed. */
typedef struct setbacks {
    int64_t n_in_a_row; /* since the run reached `saved_step` */
    int64_t saved_step;
    int64_t crashed_step; /* of the attempt before, if it crashed; otherwise -1 */
    cli_host *suspect;    /* of the latest loss that had one */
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

/* In a rank, such a name would lead to one of its own pipes or connections. */
static sw_status refuse_descriptors(const cli_supervisor *supervisor)
{
    for (char **word = supervisor->flags->job_words; *word; word++) {
        const char *value =
            strncmp(*word, "--", 2) == 0 && strchr(*word, '=') ? strchr(*word, '=') + 1 : *word;
        if (value != supervisor->job_flags.prompt &&
            fnmatch("/@(dev|proc/self)/fd/!([012])", value, FNM_EXTMATCH) == 0)
            return sw_fail(
                SW_ERR_SETTING,
                "'%s' is open only in this process and not in the ranks; give a file or a named pipe", value);
    }
    return SW_OK;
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
    if (command && command->runs_alone)
        return sw_fail(SW_ERR_SETTING, "launch cannot run '%s'; give it a subcommand such as train",
                       command->name);
    return refuse_descriptors(supervisor);
}

/* A pipe would otherwise take the place of a standard stream that is closed. Writes to these still fail. */
static void fill_standard_streams(void)
{
    for (int stream = STDIN_FILENO; stream <= STDERR_FILENO; stream++)
        if (fcntl(stream, F_GETFD) < 0 && open("/dev/null", O_RDONLY) < 0)
            return;
}

static sw_status set_up(cli_supervisor *supervisor)
{
    if (sw_environment_value("OMPI_COMM_WORLD_SIZE") || sw_environment_value("MPI_LOCALNRANKS") ||
        sw_environment_slurm_tasks() > 1)
        return sw_fail(SW_ERR_SETTING, "launch starts mpirun or srun itself, so run it without them");
    fill_standard_streams();
    if (getrandom(&supervisor->id, sizeof supervisor->id, 0) < 0)
        return sw_fail(SW_ERR_RUNTIME, "cannot draw a random number: %s", strerror(errno));
    SW_TRY(read_timeouts(supervisor));
    SW_TRY(cli_hosts_choose(supervisor->flags, &supervisor->hosts));
    supervisor->prober.hosts = &supervisor->hosts;
    supervisor->prober.job_flags = &supervisor->job_flags;
    supervisor->prober.patience_s = fmax(supervisor->peer_timeout_s, CLI_LEAST_PROBE_PATIENCE_S);
    supervisor->restarts = json_array();
    cli_launcher_prepare();
    cli_requests_catch(cli_job_saves(supervisor));
    return supervisor->restarts ? SW_OK : sw_fail_memory("the list of restarts");
}

/* ---- After an attempt ---- */

static bool is_crash(const cli_attempt_result *result)
{
    int number = result->signal;
    return number == SIGSEGV || number == SIGBUS || number == SIGILL || number == SIGFPE || number == SIGABRT;
}

/* Fails if the job is not to be started again after this loss. */
static sw_status count_loss(const cli_supervisor *supervisor, const cli_attempt_result *result,
                            setbacks *so_far)
{
    if (supervisor->saved_step > so_far->saved_step)
        *so_far = (setbacks){0, supervisor->saved_step, so_far->crashed_step, so_far->suspect};
    if (supervisor->job_flags.command->id == CLI_GENERATE || supervisor->flags->max_restarts == 0)
        return sw_fail(SW_ERR_PEER_LOST, "%s", result->cause);
    if (is_crash(result) && so_far->crashed_step == supervisor->step)
        return sw_fail(SW_ERR_PEER_LOST, "%s again after step %" PRId64 ", so another restart would not help",
                       result->cause, supervisor->step);
    if (!supervisor->has_joined && supervisor->n_attempts == MOST_FIRST_STARTS)
        return sw_fail(SW_ERR_PEER_LOST,
                       "%s; giving up, as the job has not come up in %d starts. Check MPI's settings, and "
                       "that each host can reach every other",
                       result->cause, MOST_FIRST_STARTS);
    so_far->crashed_step = is_crash(result) ? supervisor->step : -1;
    if (so_far->n_in_a_row++ == supervisor->flags->max_restarts)
        return sw_fail(SW_ERR_PEER_LOST,
                       "%s; giving up, as %" PRId64
                       " restarts in a row have reached no new checkpoint (--max-restarts)",
                       result->cause, supervisor->flags->max_restarts);
    return SW_OK;
}

/* If every host is still there, the cause may be too, so the pauses between such restarts grow. */
static sw_status recover(cli_supervisor *supervisor, const cli_attempt_result *result, setbacks *so_far)
{
    SW_TRY(count_loss(supervisor, result, so_far));
    cli_say("launch: %s; looking for the hosts that answer", result->cause);
    cli_host *earlier_suspect = result->has_stepped ? NULL : so_far->suspect;
    so_far->suspect = result->suspect ? result->suspect : earlier_suspect;
    bool has_rested = !result->has_stepped && cli_membership_rest_newcomers(supervisor);
    if (!has_rested && earlier_suspect && earlier_suspect == so_far->suspect && earlier_suspect->is_used)
        cli_membership_rest(supervisor, earlier_suspect);
    double pause_s = so_far->n_in_a_row > 1 ? exp2((double)so_far->n_in_a_row - 2) : 0;
    return cli_membership_regather(supervisor, fmin(pause_s, LONGEST_PAUSE_S));
}

/* A run that has been going is refused when it starts again. That may be for its new set of hosts: one that
 * has returned may be broken, and those that are left may lack the memory or the run's folder. */
static bool try_other_hosts(cli_supervisor *supervisor, cli_attempt_result *result)
{
    if (result->failure == SW_OK || result->has_begun || !supervisor->has_begun)
        return false;
    snprintf(result->cause, sizeof result->cause, "the job could not start on its new set of hosts");
    if (cli_membership_rest_newcomers(supervisor))
        return true;
    if (result->failure != SW_ERR_MEMORY && supervisor->hosts.at[0].is_used)
        return false;
    SW_EACH (host, supervisor->hosts)
        if (host->answers && !host->is_used)
            return true;
    bool lacks_hosts = cli_membership_count(supervisor) < supervisor->hosts.n;
    return lacks_hosts && (cli_membership_await_more(supervisor) || cli_stop_request());
}

static void record_restart(cli_supervisor *supervisor, const cli_attempt_result *result)
{
    const char *cause = result->outcome == CLI_HAS_REGROUPED ? "a host was taken in" : result->cause;
    int n_ranks = cli_hosts_count_ranks(&supervisor->hosts);
    cli_restarts_add(supervisor->restarts, supervisor->step, n_ranks, cause);
    cli_say("launch: restart %" PRId64 ", after step %" PRId64 ", with %d rank%s on %zu of %zu host%s",
            supervisor->n_attempts, supervisor->step, n_ranks, n_ranks == 1 ? "" : "s",
            cli_membership_count(supervisor), supervisor->hosts.n, supervisor->hosts.n == 1 ? "" : "s");
}

/* ---- The whole run ---- */

/* Leaves `*exit_status` as it is if the job has not come to an end of its own. */
static sw_status supervise(cli_supervisor *supervisor, int *exit_status)
{
    SW_TRY(cli_membership_gather(supervisor));
    setbacks so_far = {.crashed_step = -1};
    for (cli_attempt_result result = {0}; !cli_stop_request();) {
        cli_membership_choose(supervisor);
        if (supervisor->n_attempts > 0)
            record_restart(supervisor, &result);
        SW_TRY(cli_attempt_run(supervisor, &result));
        if (result.has_stepped)
            cli_membership_note_service(supervisor);
        if (result.outcome == CLI_HAS_ENDED && !try_other_hosts(supervisor, &result)) {
            *exit_status = result.status;
            break;
        }
        if (result.outcome == CLI_WAS_CUT_SHORT)
            break;
        if (result.outcome == CLI_WAS_LOST && cli_stop_request())
            cli_say("launch: warning: the job could not save, as %s", result.cause);
        else if (result.outcome == CLI_WAS_LOST)
            SW_TRY(recover(supervisor, &result, &so_far));
    }
    return SW_OK;
}

static void say_where_it_stands(const cli_supervisor *supervisor)
{
    if (!cli_job_saves(supervisor) || !supervisor->has_begun)
        return;
    if (supervisor->saved_step > 0)
        cli_say("launch: the run reached step %" PRId64 "; step %" PRId64
                " is saved in '%s', and --resume goes on from there",
                supervisor->step, supervisor->saved_step, supervisor->job_flags.out);
    else
        cli_say("launch: the run has no checkpoint, so --resume starts it again");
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
    if (supervisor->output_errno && exit_status <= CLI_EXIT_DONE) {
        cli_say("shardweave: cannot write to standard output: %s", strerror(supervisor->output_errno));
        return CLI_EXIT_FAILED;
    }
    if (exit_status >= 0)
        return exit_status;
    if (cli_stop_request())
        cli_say("launch: stopped on request");
    else
        cli_say("shardweave: %s", sw_last_error());
    say_where_it_stands(supervisor);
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
