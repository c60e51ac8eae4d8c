#include "cli/launch/membership.h"

#include "base/clock.h"
#include "cli/common/print.h"
#include "cli/job/marks.h"
#include "cli/launch/requests.h"

#include <math.h>
#include <unistd.h>

/* After a loss, the job waits for hosts some times as long as they took to answer before. */
static const double ANSWER_TIMES = 3, LEAST_ANSWER_WAIT_S = 2;

static const double LONGEST_REST_S = 3600, TICK_S = 0.02;

/* ---- Waiting for answers ---- */

/* No job runs that could find it. */
static void look_for_stop_file(const cli_supervisor *supervisor)
{
    if (supervisor->has_begun && cli_job_saves(supervisor) &&
        unlink(cli_path_in_out(&supervisor->job_flags, CLI_STOP).text) == 0)
        raise(SIGUSR1);
}

static bool probe_a_while(cli_supervisor *supervisor)
{
    cli_prober_advance(&supervisor->prober);
    sw_sleep_s(TICK_S);
    cli_suspend_if_asked(NULL);
    look_for_stop_file(supervisor);
    return !cli_stop_request();
}

size_t cli_membership_count(const cli_supervisor *supervisor)
{
    size_t n = 0;
    SW_EACH (host, supervisor->hosts)
        n += host->answers;
    return n;
}

/* The user's paths are those of the first host. Another can take over only a run whose folder it can
 * recognise. */
static bool has_enough_hosts(const cli_supervisor *supervisor)
{
    bool any_will_do = supervisor->has_begun && cli_job_saves(supervisor);
    return supervisor->hosts.at[0].answers || (any_will_do && cli_membership_count(supervisor) > 0);
}

/* Returns once each host has answered or failed to, or after `seconds` if those that have answered will do.
 */
static void await_answers(cli_supervisor *supervisor, double seconds)
{
    double until_s = sw_now_s() + seconds;
    for (bool waits = true; waits && probe_a_while(supervisor);) {
        waits = false;
        SW_EACH (host, supervisor->hosts)
            waits |= !host->answers && !*host->excuse;
        waits &= sw_now_s() < until_s || !has_enough_hosts(supervisor);
    }
}

bool cli_membership_await_more(cli_supervisor *supervisor)
{
    cli_say("launch: the job cannot go on with the hosts that answer; waiting up to %s for the others",
            cli_duration(supervisor->timeout_s).text);
    size_t n_before = cli_membership_count(supervisor);
    double until_s = sw_now_s() + supervisor->timeout_s;
    while (sw_now_s() < until_s && probe_a_while(supervisor))
        if (cli_membership_count(supervisor) > n_before && has_enough_hosts(supervisor))
            return true;
    return false;
}

static sw_status fail_for_first_host(const cli_supervisor *supervisor)
{
    const cli_host *first = supervisor->hosts.at;
    return sw_fail(SW_ERR_PEER_LOST, "the job cannot run on its first host, %s: %s", first->name,
                   first->excuse);
}

sw_status cli_membership_gather(cli_supervisor *supervisor)
{
    await_answers(supervisor, INFINITY);
    return has_enough_hosts(supervisor) ? SW_OK : fail_for_first_host(supervisor);
}

sw_status cli_membership_regather(cli_supervisor *supervisor, double pause_s)
{
    size_t n_used = 0;
    SW_EACH (host, supervisor->hosts) {
        n_used += host->is_used;
        host->next_probe_s = host->is_used && host->answers ? 0 : host->next_probe_s;
        host->answers &= !host->is_used;
    }
    double until_s = sw_now_s() + pause_s, n_waves = ceil((double)n_used / CLI_MOST_PROBES);
    await_answers(supervisor,
                  fmax(n_waves * ANSWER_TIMES * cli_hosts_answer_s(&supervisor->hosts), LEAST_ANSWER_WAIT_S));
    while (cli_membership_count(supervisor) == n_used && sw_now_s() < until_s && probe_a_while(supervisor))
        continue;
    if (has_enough_hosts(supervisor) || cli_stop_request() || cli_membership_await_more(supervisor))
        return SW_OK;
    return fail_for_first_host(supervisor);
}

/* ---- Choosing ---- */

void cli_membership_choose(cli_supervisor *supervisor)
{
    SW_EACH (host, supervisor->hosts) {
        if (!host->answers && (host->is_used || supervisor->n_attempts == 0))
            cli_say("launch: warning: going on without %s until it answers%s%s", host->name,
                    *host->excuse ? ": " : "", host->excuse);
        host->is_used = host->answers;
    }
}

void cli_membership_note_service(cli_supervisor *supervisor)
{
    SW_EACH (host, supervisor->hosts) {
        host->has_served = host->is_used;
        host->rest_s = host->is_used ? 0 : host->rest_s;
    }
}

void cli_membership_rest(cli_supervisor *supervisor, cli_host *host)
{
    host->rest_s = fmin(fmax(2 * host->rest_s, supervisor->peer_timeout_s), LONGEST_REST_S);
    host->next_probe_s = sw_now_s() + host->rest_s;
    host->answers = host->has_served = false;
    snprintf(host->excuse, sizeof host->excuse, "the job made no step with it, so it is asked again in %s",
             cli_duration(host->rest_s).text);
}

bool cli_membership_rest_newcomers(cli_supervisor *supervisor)
{
    bool has_veterans = false;
    SW_EACH (host, supervisor->hosts)
        has_veterans |= host->has_served && host->is_used;
    size_t n_before = cli_membership_count(supervisor);
    SW_EACH (host, supervisor->hosts)
        if (has_veterans && host->is_used && !host->has_served)
            cli_membership_rest(supervisor, host);
    return cli_membership_count(supervisor) < n_before;
}
