#include "cli/common/supervised.h"

#include <shardweave.h>

#include "base/clock.h"
#include "base/environment.h"
#include "base/guest.h"
#include "base/numbers.h"
#include "cli/common/exit.h"
#include "cli/common/signals.h"
#include "cli/common/terminal.h"
#include "cli/common/words.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

/* A line then stays within PIPE_BUF, so it is never mixed with another thread's. */
enum { RESULT_BYTES = 1024 };

/* A process has one supervisor. Only `order` changes once the thread runs. */
static struct {
    bool is_supervised;
    cli_briefing briefing;
    long rank;
    pid_t parent;
    int orders, results; /* descriptors to read on rank 0, or -1 */
    pthread_mutex_t results_mutex;
    atomic_int order;
} self = {.orders = -1, .results = -1, .results_mutex = PTHREAD_MUTEX_INITIALIZER};

const cli_briefing *cli_supervisor_briefing(void)
{
    return self.is_supervised ? &self.briefing : NULL;
}

int cli_supervisor_order(void)
{
    return self.order;
}

/* ---- Status lines ---- */

static void write_line(cli_status_kind kind, const char *text)
{
    dprintf(STDERR_FILENO, "%c%c%s\n", CLI_STATUS_MARK, kind, text);
}

void cli_pass_on_results(void)
{
    char bytes[RESULT_BYTES], encoded[3 * RESULT_BYTES + 1];
    pthread_mutex_lock(&self.results_mutex);
    for (ssize_t n; self.results >= 0 && (n = read(self.results, bytes, sizeof bytes)) > 0;) {
        cli_percent_encode(bytes, (size_t)n, encoded);
        write_line(CLI_RESULT, encoded);
    }
    pthread_mutex_unlock(&self.results_mutex);
}

void cli_tell_supervisor(cli_status_kind kind, const char *format, ...)
{
    if (!self.is_supervised)
        return;
    char text[2 * SW_MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    cli_make_printable(text);
    cli_pass_on_results();
    write_line(kind, text);
}

/* ---- The thread ---- */

static void take_order(struct pollfd *orders)
{
    char order;
    if (read(orders->fd, &order, 1) != 1) {
        orders->fd = -1;
        return;
    }
    if (self.order != CLI_ORDER_STOP)
        self.order = order;
    sw_request_stop();
}

/* A rank whose parent, the launcher's daemon, has died belongs to no job any more. */
static void *keep_in_touch(void *unused)
{
    (void)unused;
    prctl(PR_SET_NAME, "sw-heartbeat");
    struct pollfd inputs[] = {{self.orders, .events = POLLIN}, {self.results, .events = POLLIN}};
    for (double due_s = 0; getppid() == self.parent;) {
        if (sw_now_s() >= due_s) {
            cli_tell_supervisor(CLI_HEARTBEAT, "%ld", self.rank);
            if (cli_has_caught_notice()) /* so that it outlasts this job, if that is lost before it has saved
                                          */
                write_line(CLI_NOTICE, "");
            due_s = sw_now_s() + self.briefing.heartbeat_s;
        }
        poll(inputs, SW_COUNT(inputs), (int)sw_max(1, (int64_t)((due_s - sw_now_s()) * 1e3)));
        if (inputs[0].revents)
            take_order(&inputs[0]);
        cli_pass_on_results();
    }
    _exit(CLI_EXIT_FAILED);
}

/* ---- Beginning ---- */

/* Heartbeats start before MPI does, which may wait for a lost rank for ever. */
static long rank_by_launcher(void)
{
    const char *pmix = sw_environment_value("PMIX_RANK"), *pmi = sw_environment_value("PMI_RANK");
    return strtol(pmix ? pmix : pmi ? pmi : "0", NULL, 10);
}

/* Standard output becomes a pipe that the thread reads. Orders leave standard input, so that nothing else
 * takes them for its data. */
static bool take_over_streams(void)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0 || fcntl(ends[0], F_SETFL, O_NONBLOCK) != 0 ||
        dup2(ends[1], STDOUT_FILENO) < 0)
        return false;
    self.results = ends[0];
    if (!self.briefing.takes_orders)
        return true;
    self.orders = fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0);
    return self.orders >= 0 && freopen("/dev/null", "r", stdin);
}

sw_status cli_supervised_begin(void)
{
    const char *text = sw_environment_value(CLI_BRIEFING_VARIABLE);
    if (!text)
        return SW_OK;
    if (!cli_briefing_read(text, &self.briefing))
        return sw_fail(SW_ERR_SETTING, CLI_BRIEFING_VARIABLE " is for 'shardweave launch' to set; unset it");
    const char *temporary = sw_environment_value(CLI_TMPDIR_VARIABLE);
    sw_environment_lend(&(sw_loan){"TMPDIR", temporary, .overrides = true}, temporary != NULL);
    self.is_supervised = true;
    self.rank = rank_by_launcher();
    self.parent = getppid();
    if (self.rank == 0 && !take_over_streams())
        return sw_fail(SW_ERR_RUNTIME, "cannot connect the standard streams to launch: %s", strerror(errno));
    pthread_t thread;
    int code = sw_thread_start(&thread, keep_in_touch, NULL);
    if (code != 0)
        return sw_fail(SW_ERR_RUNTIME, "cannot start the heartbeat: %s", strerror(code));
    pthread_detach(thread);
    return SW_OK;
}
