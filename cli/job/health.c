#include "cli/job/health.h"

#include "cli/common/print.h"

#include <inttypes.h>
#include <math.h>

/* Batches differ, so a loss must exceed its mark by this many nats to count as worse. */
static const double BATCH_MARGIN = 1;

/* A validation is far worse than the best once it exceeds that by a tenth, and by 0.1 nats besides. */
static const double VALIDATION_MARGIN = 0.1;

cli_health cli_health_of_new_run(void)
{
    return (cli_health){.first_loss = NAN, .best_val_loss = NAN};
}

/* The worse of the first step's loss and that of guessing. */
static double worst_expected(const cli_health *health, const cli_job *job)
{
    return fmax(log((double)job->model_info.vocabulary), health->first_loss);
}

bool cli_health_is_ruined(const cli_health *health, const cli_job *job, int64_t step, double loss)
{
    return cli_health_n_troubled(health, step) >= CLI_TROUBLED_STEPS_OF_DIVERGENCE &&
           loss > 2 * worst_expected(health, job) + BATCH_MARGIN;
}

bool cli_health_note_loss(cli_health *health, const cli_job *job, int64_t step, double loss)
{
    bool is_sound = loss <= worst_expected(health, job) + BATCH_MARGIN;
    if (is_sound)
        health->sound_step = step;
    return is_sound;
}

void cli_health_note_step(cli_health *health, const cli_job *job, const cli_step *step)
{
    if (isnan(health->first_loss) && isfinite(step->result.loss))
        health->first_loss = step->result.loss;
    if (!step->result.skipped)
        cli_health_note_loss(health, job, step->number - 1, step->result.loss);
    if (step->is_validated && isfinite(step->val_loss) && !(step->val_loss >= health->best_val_loss)) {
        health->best_val_loss = step->val_loss;
        health->best_val_step = step->number;
    }
}

int64_t cli_health_n_troubled(const cli_health *health, int64_t step)
{
    return sw_max(step - health->sound_step - 1, 0);
}

void cli_health_judge_validation(const cli_health *health, const cli_step *last)
{
    if (last->is_validated &&
        last->val_loss > health->best_val_loss * (1 + VALIDATION_MARGIN) + VALIDATION_MARGIN)
        cli_say("warning: the validation loss ended at %.4f, far worse than its %.4f after step %" PRId64
                "; the model has overfitted or diverged, so train for fewer steps or at a lower --lr",
                last->val_loss, health->best_val_loss, health->best_val_step);
}
