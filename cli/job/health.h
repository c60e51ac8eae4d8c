/* Whether a run is still learning, judged from its steps' results, which are the same on every rank.
 *
 * A step is in trouble if it was skipped, or if its loss is worse than both guessing and the run's first
 * step. Its loss comes from the weights that the step before left, so those are then not sound. */
#ifndef SW_CLI_JOB_HEALTH_H
#define SW_CLI_JOB_HEALTH_H

#include "cli/job/job.h"
#include "cli/job/step.h"

/* One bad batch may put a step in trouble. So many in a row mean that the weights are at fault. */
enum { CLI_TROUBLED_STEPS_OF_DIVERGENCE = 3 };

typedef struct cli_health {
    double first_loss;    /* NaN until there is a finite one */
    int64_t sound_step;   /* the latest whose weights are known to be sound */
    double best_val_loss; /* NaN until there is one */
    int64_t best_val_step;
} cli_health;

cli_health cli_health_of_new_run(void);

/* Takes note of a step that has ended. */
void cli_health_note_step(cli_health *health, const cli_job *job, const cli_step *step);

/* Takes note of the loss that the weights give after `step`, and returns whether they are sound. */
bool cli_health_note_loss(cli_health *health, const cli_job *job, int64_t step, double loss);

/* Whether the run has ended in a series of troubled steps, with a loss that no batch could explain. */
bool cli_health_is_ruined(const cli_health *health, const cli_job *job, int64_t step, double loss);

/* How many steps in a row have been in trouble, up to and including `step`. */
int64_t cli_health_n_troubled(const cli_health *health, int64_t step);

/* Prints a warning if the run's last validation is far worse than its best. */
void cli_health_judge_validation(const cli_health *health, const cli_step *last);

#endif
