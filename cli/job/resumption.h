/* What a job does so that launch can start it again. In a job that launch did not start, these calls do
 * nothing.
 */
#ifndef SW_CLI_JOB_RESUMPTION_H
#define SW_CLI_JOB_RESUMPTION_H

#include "cli/common/protocol.h"
#include "cli/job/job.h"

/* Local. Changes the job's settings as the briefing says. */
sw_status cli_resumption_adapt(cli_job *job);

/* Local, for rank 0. Says so if its host lacks the folder in which launch runs. */
void cli_resumption_note_folder(void);

/* A file in --out holds the id of the launch that runs there, so that a restarted job can tell the run's
 * folder from another of the same name, as on another host or under a mount that is missing. The first call
 * is collective, and fails if a restarted job does not find it. The others are local: one writes it once
 * --out is the job's, and one removes it unless a restart may follow. */
sw_status cli_resumption_check_folder(const cli_job *job);
void cli_resumption_mark_folder(const cli_job *job);
void cli_resumption_unmark_folder(const cli_job *job);

/* Local. On rank 0, tells launch that the trainer has made this many steps. */
void cli_resumption_note_step(const cli_job *job, int64_t step);

/* Local, for rank 0 of a job that has stopped. The second is true if launch will start it again at once. */
cli_stop_cause cli_resumption_stop_cause(const cli_job *job);
bool cli_resumption_regroups(const cli_job *job);

#endif
