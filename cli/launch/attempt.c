/* One start of the job: its briefing, its status lines, and the decision that it is lost. */
#include "cli/launch/supervisor.h"

#include "base/clock.h"
#include "base/environment.h"
#include "cli/common/exit.h"
#include "cli/common/print.h"
#include "cli/common/protocol.h"
#include "cli/launch/launcher.h"
#include "cli/launch/requests.h"

#include <errno.h>
#include <limits.h>
#include <math.h>
#include <poll.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const double TICK_S = 0.1, LONGEST_HEARTBEAT_S = 2;

/* Before its first heartbeat a rank has some times as long as a probe took, and more in a large job. */
static const double START_UP_ANSWERS = 3, START_UP_S_A_RANK = 0.02;

/* The ranks' watchdog starts only once they have reached each other, so launch limits that wait. */
static const double JOIN_IN_PATIENCES = 3, JOIN_S_A_RANK = 0.2;

/* srun may tell of a task's end before it has passed on what the ranks wrote last. */
static const double LAST_WORDS_S = 0.5;

enum { HEARTBEATS_IN_TIMEOUT = 8, NO_STATUS = -1 };

typedef struct attempt {
    cli_supervisor *supervisor;
    cli_attempt_result *result;
    cli_child launcher;
    int n_ranks;

    /* It stands still while launch cannot listen, so that ranks are not blamed for that. */
    double clock_s;
    double *due_s;          /* for each rank, when it counts as silent */
    double listens_until_s; /* even if the job is lost */
    bool has_joined;
    int order;       /* the latest that was given, or 0 */
    int exit_status; /* as the job told it */
    cli_stop_cause stop_cause;
    bool has_heard, passes_input;
} attempt;

static bool takes_orders(const cli_supervisor *supervisor)
{
    return supervisor->job_flags.command->id == CLI_TRAIN;
}

/* ---- Starting ---- */

static char *write_briefing(const cli_supervisor *supervisor)
{
    cli_briefing briefing = {
        .id = supervisor->id,
        .heartbeat_s = fmin(supervisor->peer_timeout_s / HEARTBEATS_IN_TIMEOUT, LONGEST_HEARTBEAT_S),
        .lock_s = supervisor->n_attempts > 0 ? 2 * supervisor->prober.patience_s : 0,
        .takes_orders = takes_orders(supervisor),
        .is_typed = isatty(STDIN_FILENO),
        .is_shown = isatty(STDOUT_FILENO),
        .has_begun = supervisor->has_begun,
        .saved_step = supervisor->hosts.at[0].is_used ? supervisor->saved_step : 0,
        .folder_hash = cli_hash_working_folder(),
        .restarts = supervisor->restarts,
    };
    SW_EACH (host, supervisor->hosts)
        briefing.lacks_hosts |= !host->is_used;
    return cli_briefing_write(&briefing);
}

/* --resume is added only once --out is known to be this run's. Before that it might be another's. */
static sw_status make_line(const cli_supervisor *supervisor, cli_words *line)
{
    cli_words arguments = {0};
    for (char **word = supervisor->flags->job_words; *word; word++)
        cli_words_add(&arguments, "%s", *word);
    if (supervisor->has_begun && cli_job_saves(supervisor) && !supervisor->job_flags.resume)
        cli_words_add(&arguments, "--resume");
    sw_status status = arguments.lacks_memory
                           ? sw_fail_memory("a command line")
                           : cli_launcher_line(&supervisor->hosts, arguments.list.at, line);
    cli_words_free(&arguments);
    return status;
}

static sw_status start(attempt *a)
{
    char *briefing = write_briefing(a->supervisor);
    if (!briefing)
        return sw_fail_memory("the ranks' briefing");
    sw_loan loan = {CLI_BRIEFING_VARIABLE, briefing, .overrides = true};
    sw_environment_lend(&loan, 1);
    cli_words line = {0};
    sw_status status = make_line(a->supervisor, &line);
    char *shown = status == SW_OK ? cli_shell_line(line.list.at, line.list.n) : NULL;
    if (shown)
        cli_say("launch: %s", shown);
    if (status == SW_OK)
        status = cli_child_start(&a->launcher, &line);
    sw_environment_take_back(&loan, 1);
    cli_words_free(&line);
    free(shown);
    free(briefing);
    return status;
}

/* ---- Listening ---- */

__attribute__((format(printf, 2, 3))) static void note_loss(attempt *a, const char *format, ...)
{
    if (*a->result->cause)
        return;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(a->result->cause, sizeof a->result->cause, format, arguments);
    va_end(arguments);
}

static void note_task_failure(attempt *a, const char *line)
{
    cli_task_failure failure;
    if (*a->result->cause || !cli_srun_read_failure(line, &failure) || failure.rank < 0 ||
        failure.rank >= a->n_ranks)
        return;
    const char *host = cli_hosts_find_rank(&a->supervisor->hosts, (int)failure.rank)->name;
    if (failure.signal)
        note_loss(a, "rank %ld on %s was ended by SIG%s", failure.rank, host, sigabbrev_np(failure.signal));
    else
        note_loss(a, "rank %ld on %s has failed (%s)", failure.rank, host, failure.words);
    a->result->signal = failure.signal;
    a->listens_until_s = a->clock_s + LAST_WORDS_S;
}

static void note_launcher_failure(attempt *a)
{
    int number = a->launcher.status - 128;
    if (!*a->result->cause && number > 0 && sigabbrev_np(number)) {
        a->result->signal = number;
        note_loss(a, "a process of the job was ended by SIG%s", sigabbrev_np(number));
    }
    note_loss(a, "the launcher failed with status %d", a->launcher.status);
}

/* A cause names ranks as in "rank 2 on b". The last of them that is not on rank 0's host is suspected. */
static cli_host *find_suspect(const attempt *a)
{
    const cli_hosts *hosts = &a->supervisor->hosts;
    cli_host *suspect = NULL;
    for (const char *at = a->result->cause; (at = strstr(at, "rank ")); at++) {
        long rank = strtol(at + strlen("rank "), NULL, 10);
        cli_host *host = rank > 0 && rank < a->n_ranks ? cli_hosts_find_rank(hosts, (int)rank) : NULL;
        suspect = host && host != cli_hosts_find_rank(hosts, 0) ? host : suspect;
    }
    return suspect;
}

static void note_step(attempt *a, int64_t step, int64_t saved_step)
{
    a->result->has_stepped |= a->result->has_begun && step > a->supervisor->step;
    a->result->has_begun = a->supervisor->has_begun = true;
    cli_requests_pass_to(a->launcher.input);
    a->supervisor->step = step;
    a->supervisor->saved_step = saved_step;
}

static void pass_on(const char *text)
{
    int n_tabs = (int)strspn(text, "\t");
    cli_say("%*s%s", 4 * n_tabs, "", text + n_tabs);
}

static void write_result(cli_supervisor *supervisor, char *encoded)
{
    size_t bytes = cli_percent_decode(encoded);
    if (!supervisor->output_errno && (fwrite(encoded, 1, bytes, stdout) != bytes || fflush(stdout) != 0))
        supervisor->output_errno = errno;
}

static void take_line(void *user, int kind, char *text)
{
    attempt *a = user;
    char *rest;
    double number = strtod(text, &rest);
    if (kind == 0) {
        pass_on(text);
        note_task_failure(a, text);
    } else if (kind == CLI_HEARTBEAT && number >= 0 && number < a->n_ranks) {
        a->due_s[(int)number] = a->clock_s + a->supervisor->peer_timeout_s;
        a->has_heard = true;
    } else if (kind == CLI_JOINED) {
        a->has_joined = a->supervisor->has_joined = true;
    } else if (kind == CLI_STEP) {
        note_step(a, strtoll(text, NULL, 10), strtoll(rest, NULL, 10));
    } else if (kind == CLI_PROGRESS) {
        cli_progress(number, "%s", rest + (*rest == ' '));
    } else if (kind == CLI_PROMPT) {
        cli_prompt(text);
    } else if (kind == CLI_RESULT) {
        write_result(a->supervisor, text);
    } else if (kind == CLI_NOTICE && cli_job_saves(a->supervisor)) {
        raise(SIGUSR1);
    } else if (kind == CLI_LOST) {
        note_loss(a, "%s", text);
    } else if (kind == CLI_ENDED && a->exit_status == NO_STATUS) {
        a->exit_status = (int)strtol(text, NULL, 10);
        a->result->failure = (sw_status)strtol(rest, &rest, 10);
        a->stop_cause = (cli_stop_cause)strtol(rest, NULL, 10);
    }
}

static void look_for_silence(attempt *a)
{
    const cli_supervisor *supervisor = a->supervisor;
    int first = 0;
    for (int rank = 1; rank < a->n_ranks; rank++)
        first = a->due_s[rank] < a->due_s[first] ? rank : first;
    if (a->clock_s > a->due_s[first] && !a->has_heard)
        note_loss(a, "no rank has started in %s", cli_duration(a->clock_s).text);
    else if (a->clock_s > a->due_s[first])
        note_loss(a, "rank %d on %s has been silent for %s", first,
                  cli_hosts_find_rank(&supervisor->hosts, first)->name,
                  cli_duration(supervisor->peer_timeout_s).text);
    else if (!a->has_joined &&
             a->clock_s > JOIN_IN_PATIENCES * supervisor->prober.patience_s + JOIN_S_A_RANK * a->n_ranks)
        note_loss(a, "the ranks have not found each other in %s (SHARDWEAVE_PEER_TIMEOUT raises that limit)",
                  cli_duration(a->clock_s).text);
}

/* ---- The job's standard input: orders for train, and the user's input for the others ---- */

/* A terminal is read only for a dialogue, since reading it would suspend a job in the background. */
static bool wants_input(const cli_supervisor *supervisor)
{
    const cli_flags *flags = &supervisor->job_flags;
    return !takes_orders(supervisor) && (!isatty(STDIN_FILENO) || (flags->chat && !flags->prompt));
}

static bool is_ready(int descriptor, short event)
{
    return poll(&(struct pollfd){descriptor, .events = event}, 1, 0) > 0;
}

static void pass_on_input(attempt *a)
{
    char bytes[PIPE_BUF];
    while (a->passes_input && is_ready(STDIN_FILENO, POLLIN) && is_ready(a->launcher.input, POLLOUT)) {
        ssize_t n = read(STDIN_FILENO, bytes, sizeof bytes);
        a->passes_input = n > 0 && write(a->launcher.input, bytes, (size_t)n) == n;
    }
    if (!a->passes_input && !takes_orders(a->supervisor))
        cli_child_close_input(&a->launcher);
}

static void give_order(attempt *a, cli_order order)
{
    if (write(a->launcher.input, &(char){(char)order}, 1) == 1)
        a->order = (int)order;
}

/* Returns false if the job is to end at once. */
static bool pass_on_stop(attempt *a)
{
    if (!cli_stop_request())
        return true;
    if (!a->result->has_begun)
        return false;
    if (a->order != CLI_ORDER_STOP) {
        cli_say("launch: stopping once the step is saved%s",
                cli_stop_request() == SIGINT ? "; Ctrl-C again stops at once" : "");
        give_order(a, CLI_ORDER_STOP);
    }
    return true;
}

/* The job makes a step first, so that hosts which come and go cannot keep it from getting on. */
static void take_in_hosts(attempt *a)
{
    cli_supervisor *supervisor = a->supervisor;
    if (!cli_job_saves(supervisor) || a->order)
        return;
    cli_prober_advance(&supervisor->prober);
    SW_EACH (host, supervisor->hosts)
        if (host->answers && !host->is_used && a->result->has_stepped && a->exit_status == NO_STATUS) {
            cli_say("launch: %s answers, so the job saves a checkpoint to take it in", host->name);
            give_order(a, CLI_ORDER_REGROUP);
            return;
        }
}

/* ---- The whole attempt ---- */

/* Returns false if launch is to stop at once. */
static bool watch(attempt *a)
{
    for (double last_s = sw_now_s();
         a->launcher.reaper && (!*a->result->cause || a->clock_s < a->listens_until_s);) {
        cli_child_await(&a->launcher, TICK_S);
        cli_suspend_if_asked(&a->launcher);
        double now_s = sw_now_s();
        a->clock_s += fmin(now_s - last_s, 4 * TICK_S);
        last_s = now_s;
        cli_child_read(&a->launcher, take_line, a);
        if (!a->launcher.reaper)
            break;
        if (!pass_on_stop(a) || (a->supervisor->output_errno && !cli_job_saves(a->supervisor)))
            return false;
        pass_on_input(a);
        look_for_silence(a);
        take_in_hosts(a);
    }
    return true;
}

/* A launcher that has lost a rank sends the others SIGTERM, and they may even get as far as saving. */
static void judge(attempt *a)
{
    cli_attempt_result *result = a->result;
    bool is_clean = a->launcher.status == 0 && !*result->cause,
         has_stopped = a->exit_status == CLI_EXIT_STOPPED;
    if (a->exit_status == NO_STATUS || (has_stopped && a->stop_cause == CLI_BY_SIGNAL && !is_clean)) {
        note_launcher_failure(a);
        result->suspect = find_suspect(a);
        result->outcome = CLI_WAS_LOST;
        return;
    }
    bool regroups = has_stopped && a->stop_cause == CLI_BY_ORDER && a->order == CLI_ORDER_REGROUP;
    result->outcome = regroups ? CLI_HAS_REGROUPED : CLI_HAS_ENDED;
    result->status = a->exit_status;
}

sw_status cli_attempt_run(cli_supervisor *supervisor, cli_attempt_result *result)
{
    *result = (cli_attempt_result){.outcome = CLI_WAS_CUT_SHORT};
    attempt a = {supervisor, result, .n_ranks = cli_hosts_count_ranks(&supervisor->hosts),
                 .exit_status = NO_STATUS, .passes_input = wants_input(supervisor)};
    a.due_s = calloc((size_t)a.n_ranks, sizeof *a.due_s);
    if (!a.due_s)
        return sw_fail_memory("the list of ranks");
    double start_up_s =
        START_UP_ANSWERS * cli_hosts_answer_s(&supervisor->hosts) + START_UP_S_A_RANK * a.n_ranks;
    for (int rank = 0; rank < a.n_ranks; rank++)
        a.due_s[rank] = start_up_s + supervisor->peer_timeout_s;
    sw_status status = start(&a);
    bool has_run = status == SW_OK && watch(&a);
    cli_requests_pass_to(-1);
    cli_child_end(&a.launcher);
    if (has_run || a.exit_status != NO_STATUS)
        judge(&a);
    supervisor->n_attempts++;
    free(a.due_s);
    return status;
}
