/* The signals that launch takes. */
#ifndef SW_CLI_LAUNCH_REQUESTS_H
#define SW_CLI_LAUNCH_REQUESTS_H

#include "cli/launch/child.h"

#include <signal.h>

void cli_requests_catch(void);

/* The latest signal that asked launch to stop, or 0. */
int cli_stop_request(void);

/* Whether Ctrl-C has come twice. */
bool cli_stop_is_urgent(void);

/* After Ctrl-Z, suspends the job and this process, and returns when they go on. `job` may be NULL. */
void cli_suspend_if_asked(const cli_child *job);

/* Ends this process as the signal would have, so that a shell that runs it in a loop stops too. */
void cli_die_of_request(void);

#endif
