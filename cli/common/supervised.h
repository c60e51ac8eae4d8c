/* A rank's side of `shardweave launch`: its briefing, its status lines and its orders. In a job that launch
 * did not start, these calls do nothing. */
#ifndef SW_CLI_COMMON_SUPERVISED_H
#define SW_CLI_COMMON_SUPERVISED_H

#include "base/error.h"
#include "cli/common/protocol.h"

/* Reads the briefing, and starts the thread that sends heartbeats and results and takes orders. */
sw_status cli_supervised_begin(void);

/* NULL in a job that launch did not start. */
const cli_briefing *cli_supervisor_briefing(void);

/* Sends launch all that has reached standard output so far, so that what follows stays behind it. */
void cli_pass_on_results(void);

/* Does that, and writes a status line. Any thread may. */
void cli_tell_supervisor(cli_status_kind kind, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* On rank 0, the cli_order that counts, or 0. */
int cli_supervisor_order(void);

#endif
