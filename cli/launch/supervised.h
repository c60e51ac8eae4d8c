/* A rank's side of `shardweave launch`. In a job that launch did not start, these calls do nothing. */
#ifndef SW_CLI_LAUNCH_SUPERVISED_H
#define SW_CLI_LAUNCH_SUPERVISED_H

#include "cli/job.h"
#include "cli/launch/protocol.h"

/* Reads the briefing, and starts the thread that sends heartbeats and takes orders. */
sw_status cli_supervised_begin(void);

bool cli_is_supervised(void);

/* Writes a status line. Any thread may. */
void cli_tell_supervisor(cli_status_kind kind, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Local. Changes the job's settings as the briefing says. */
sw_status cli_supervised_adapt(cli_job *job);

/* Local. Fails if rank 0 has moved to a host on which --out is another folder than the run's. */
sw_status cli_supervised_check_folder(const cli_job *job);

/* Local. On rank 0, tells that the trainer has made this many steps. */
void cli_supervised_note_step(const cli_job *job, int64_t step);

/* Local, for rank 0 of a job that has stopped. The second is true if launch will start it again at once. */
cli_stop_cause cli_supervised_stop_cause(const cli_job *job);
bool cli_supervised_regroups(const cli_job *job);

/* The briefing's list of restarts, or NULL. */
struct json_t *cli_supervised_restarts(void);

#endif
