#include "cli/launch/supervised.h"

#include "base/clock.h"
#include "base/environment.h"
#include "base/guest.h"
#include "cli/exit.h"
#include "cli/print.h"
#include "cli/signals.h"
#include "cli/terminal.h"

#include <ctype.h>
#include <inttypes.h>
#include <jansson.h>
#include <poll.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

/* A process has one supervisor. Only `order` changes once the thread runs. */
static struct {
    json_t *briefing;
    double heartbeat_s, lock_s;
    int takes_orders, lacks_hosts;
    json_int_t least_step;
    long rank;
    pid_t parent;
    atomic_int order;
} self;

bool cli_is_supervised(void)
{
    return self.briefing != NULL;
}

/* One write of at most PIPE_BUF bytes is never mixed with another thread's. */
void cli_tell_supervisor(cli_status_kind kind, const char *format, ...)
{
    if (!self.briefing)
        return;
    char text[2 * SW_MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    cli_make_printable(text);
    dprintf(STDERR_FILENO, "%c%c%s\n", CLI_STATUS_MARK, kind, text);
}

/* ---- The thread ---- */

/* Waits for an order until the next heartbeat is due. */
static void take_order(struct pollfd *orders)
{
    if (poll(orders, 1, (int)(self.heartbeat_s * 1e3)) < 1)
        return;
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
    struct pollfd orders = {self.rank == 0 && self.takes_orders ? STDIN_FILENO : -1, .events = POLLIN};
    while (getppid() == self.parent) {
        cli_tell_supervisor(CLI_HEARTBEAT, "%ld", self.rank);
        take_order(&orders);
    }
    _exit(CLI_EXIT_FAILED);
}

/* Heartbeats start before MPI does, which may wait for a lost rank for ever. */
static long rank_by_launcher(void)
{
    const char *pmix = sw_environment_value("PMIX_RANK"), *pmi = sw_environment_value("PMI_RANK");
    return strtol(pmix ? pmix : pmi ? pmi : "0", NULL, 10);
}

sw_status cli_supervised_begin(void)
{
    const char *text = sw_environment_value(CLI_BRIEFING_VARIABLE);
    if (!text)
        return SW_OK;
    json_t *briefing = json_loads(text, 0, NULL);
    if (json_unpack(briefing, "{sF,sb,sF,sb,sI}", "heartbeat_s", &self.heartbeat_s, "takes_orders",
                    &self.takes_orders, "lock_s", &self.lock_s, "lacks_hosts", &self.lacks_hosts,
                    "least_step", &self.least_step) != 0) {
        json_decref(briefing);
        return sw_fail(SW_ERR_SETTING, CLI_BRIEFING_VARIABLE " is for 'shardweave launch' to set; unset it");
    }
    const char *temporary = sw_environment_value(CLI_TMPDIR_VARIABLE);
    sw_environment_lend(&(sw_loan){"TMPDIR", temporary, .overrides = true}, temporary != NULL);
    self.briefing = briefing;
    self.rank = rank_by_launcher();
    self.parent = getppid();
    pthread_t thread;
    int code = sw_thread_start(&thread, keep_in_touch, NULL);
    if (code != 0)
        return sw_fail(SW_ERR_RUNTIME, "cannot start the heartbeat: %s", strerror(code));
    pthread_detach(thread);
    return SW_OK;
}

/* ---- The job ---- */

static sw_status leave_to_planner(cli_job *job, const char *name)
{
    if (self.rank == 0)
        cli_say("note: %s=%s is for all of the hosts, so the planner chooses while some are missing", name,
                cli_setting(job->settings, name));
    return sw_settings_set(job->settings, name, "");
}

sw_status cli_supervised_adapt(cli_job *job)
{
    job->lock_patience_s = self.lock_s;
    if (!self.lacks_hosts)
        return SW_OK;
    if (strcmp(cli_setting(job->settings, "SHARDWEAVE_MESH"), "auto") != 0)
        SW_TRY(leave_to_planner(job, "SHARDWEAVE_MESH"));
    const char *const lists[] = {"SHARDWEAVE_SHARES", "SHARDWEAVE_SHARDS"};
    for (size_t i = 0; i < SW_COUNT(lists); i++)
        if (*cli_setting(job->settings, lists[i]) &&
            !isalpha((unsigned char)*cli_setting(job->settings, lists[i])))
            SW_TRY(leave_to_planner(job, lists[i]));
    return SW_OK;
}

/* Without a checkpoint, the mark of a run that has started or finished shows that the folder is the same. */
sw_status cli_supervised_check_folder(const cli_job *job)
{
    if (!self.briefing || self.least_step < 0 || job->marked_facts ||
        (job->checkpoint && job->checkpoint_info.step >= self.least_step))
        return SW_OK;
    return sw_fail(SW_ERR_STATE, "rank 0's host is lost, and '%s' on the next host does not hold the run",
                   job->flags.out);
}

void cli_supervised_note_step(const cli_job *job, int64_t step)
{
    if (!self.briefing || job->rank != 0)
        return;
    sw_saver_info saver = {.size = sizeof saver};
    if (job->saver)
        sw_saver_describe(job->saver, &saver);
    cli_tell_supervisor(CLI_STEP, "%" PRId64 " %" PRId64, step, sw_max(saver.newest_step, 0));
}

cli_stop_cause cli_supervised_stop_cause(const cli_job *job)
{
    char stop_file[PATH_MAX + 8];
    snprintf(stop_file, sizeof stop_file, "%s/STOP", job->flags.out);
    if (access(stop_file, F_OK) == 0)
        return CLI_BY_STOP_FILE;
    return self.order && !cli_has_caught_stop() ? CLI_BY_ORDER : CLI_BY_SIGNAL;
}

bool cli_supervised_regroups(const cli_job *job)
{
    return job->has_stopped && self.order == CLI_ORDER_REGROUP &&
           cli_supervised_stop_cause(job) == CLI_BY_ORDER;
}

json_t *cli_supervised_restarts(void)
{
    return json_object_get(self.briefing, "restarts");
}
