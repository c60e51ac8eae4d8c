/* The files that say how far the run in --out has come.
 *
 * STARTED and FINISHED have the run's number of steps on their first line, and then its facts as JSON, so a
 * resumed job knows the run even without a checkpoint. FINISHED appears after the weights, and goes before
 * another step is made. It is made by renaming STARTED, which takes no room. While the weights are being
 * saved, an empty hidden file tells a resumed run that they are its own. */
#ifndef SW_CLI_JOB_MARKS_H
#define SW_CLI_JOB_MARKS_H

#include "cli/job/job.h"

#define CLI_STARTED "STARTED"
#define CLI_FINISHED "FINISHED"
#define CLI_STOP "STOP" /* the user's, which the saver looks for */

typedef struct cli_path {
    char text[PATH_MAX + 64];
} cli_path;

cli_path cli_path_in_out(const cli_flags *flags, const char *name);

typedef struct cli_mark {
    int64_t n_steps;      /* 0 if there is no such mark */
    struct json_t *facts; /* the caller's to release; NULL in a mark of release 0.1.0 */
} cli_mark;

/* Collective. Rank 0 reads it for all. */
sw_status cli_mark_read(const cli_job *job, const char *name, cli_mark *mark);

/* Local. The number of steps in FINISHED as this rank sees --out, or 0. */
int64_t cli_finished_step_here(const cli_job *job);

/* The rest are for rank 0. */
sw_status cli_mark_start(const cli_job *job, int64_t n_steps);
void cli_mark_saving(const cli_job *job);
sw_status cli_mark_finish(const cli_job *job, int64_t n_steps);

void cli_unmark(const cli_job *job, const char *name);

bool cli_was_saving(const cli_job *job);

#endif
