/* The reaper: a process between launch and a launcher, which sees to it that nothing of a job is left on this
 * host, even if launch is killed. It adopts the orphans among its descendants, and so can end them all. */
#ifndef SW_CLI_LAUNCH_REAPER_H
#define SW_CLI_LAUNCH_REAPER_H

#include <signal.h>

/* Has the reaper end the launcher and all that it has started. SIGTSTP and SIGCONT are passed on to the
 * launcher, and other signals have no effect. */
#define CLI_END_SIGNAL SIGRTMIN

/* For a child of `supervisor` that has all signals blocked. Runs the launcher, and exits with its status, or
 * with 128 and the number of the signal that ended it. The terminal's signals do not reach it. */
void cli_reaper_run(pid_t supervisor, char *const *words) __attribute__((noreturn));

#endif
