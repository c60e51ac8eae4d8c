/* The signals that launch takes. If one ends it, the reaper ends the job. */
#ifndef SW_CLI_LAUNCH_REQUESTS_H
#define SW_CLI_LAUNCH_REQUESTS_H

#include "cli/launch/child.h"

#include <signal.h>

/* Takes Ctrl-Z, and for a job that saves also the requests to stop, up to a second Ctrl-C. */
void cli_requests_catch(bool job_saves);

/* Has each request to stop written to this descriptor as an order, even while launch waits for a reader of
 * its output. -1 ends that. */
void cli_requests_pass_to(int orders);

/* The latest signal that asked launch to stop, or 0. */
int cli_stop_request(void);

/* After Ctrl-Z, suspends the job and this process, and returns when they go on. `job` may be NULL. */
void cli_suspend_if_asked(const cli_child *job);

#endif
