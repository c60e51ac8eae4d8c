/* Which hosts take part in the next attempt. Every wait here ends early when launch is asked to stop. */
#ifndef SW_CLI_LAUNCH_MEMBERSHIP_H
#define SW_CLI_LAUNCH_MEMBERSHIP_H

#include "cli/launch/supervisor.h"

/* At the start. Waits until each host has answered or failed to, and fails unless the first has answered. */
sw_status cli_membership_gather(cli_supervisor *supervisor);

/* After a loss. Asks the hosts again, and waits for more if those that answer will not do. If none has gone,
 * it takes `pause_s` at least. */
sw_status cli_membership_regather(cli_supervisor *supervisor, double pause_s);

/* Returns whether a missing host has come within SHARDWEAVE_TIMEOUT. */
bool cli_membership_await_more(cli_supervisor *supervisor);

/* Chooses the hosts that answer for the next attempt, and names those that are newly left out. */
void cli_membership_choose(cli_supervisor *supervisor);

size_t cli_membership_count(const cli_supervisor *supervisor);

/* After an attempt that made a step. */
void cli_membership_note_service(cli_supervisor *supervisor);

/* After one that made none. A host may be broken in a way that a probe does not show, so these leave hosts
 * out, for twice as long each time: those that had just joined, or one that is suspected. The result says
 * whether any was left out. */
bool cli_membership_rest_newcomers(cli_supervisor *supervisor);
void cli_membership_rest(cli_supervisor *supervisor, cli_host *host);

#endif
