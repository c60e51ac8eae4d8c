/* What follows a failed training step. It halts the trainer: the steps behind it change nothing, until the
 * program has heard of the failure on every rank. The count of steps then goes back to the last one taken.
 *
 * A rank learns of a decision at its own pace, so a call only looks at the steps that it has waited for. That
 * makes the failure come out of the same call on all ranks. */
#include "tasks/trainer/trainer.h"

static bool has_halted_by(const sw_trainer *trainer, sw_ticket ticket)
{
    sw_ticket failed = trainer->halt.ticket;
    return failed != 0 && failed <= ticket;
}

static sw_status raise_halt(const sw_halt *halt)
{
    return sw_fail(halt->failure.status, "%s (in step %lld; no later step was taken)", halt->failure.message,
                   (long long)halt->failed_step);
}

/* Once the last step submitted has its decision. */
static void lift_halt(sw_trainer *trainer)
{
    if (trainer->halt.ticket != 0)
        trainer->n_trained = trainer->halt.n_taken;
    trainer->halt.ticket = 0;
    trainer->halt.failure.status = SW_OK;
    trainer->has_heard = false;
}

void sw_failures_note_heard(sw_trainer *trainer, sw_ticket ticket)
{
    trainer->has_heard |= has_halted_by(trainer, ticket);
}

sw_status sw_failures_tell(sw_trainer *trainer)
{
    if (trainer->has_heard || !has_halted_by(trainer, trainer->n_submitted))
        return SW_OK;
    trainer->has_heard = true;
    return raise_halt(&trainer->halt);
}

sw_status sw_failures_settle(sw_trainer *trainer)
{
    SW_TRY(sw_steps_drain(trainer));
    sw_error failure = {0};
    sw_error_keep(&failure, sw_failures_tell(trainer));
    lift_halt(trainer);
    for (sw_step *step = trainer->steps; step < trainer->steps + SW_STEPS_IN_FLIGHT; step++)
        sw_error_keep(&failure, sw_step_take_late_failure(&step->data));
    return sw_agree(trainer->context, sw_error_raise(&failure));
}

sw_status sw_failures_settle_before(sw_trainer *trainer, sw_routine routine)
{
    sw_ticket latest = trainer->n_submitted;
    sw_ticket awaited = routine == SW_TRAIN && latest > 0 ? latest - (SW_STEPS_IN_FLIGHT - 1) : latest;
    bool all_have_heard = false;
    if (trainer->has_heard)
        SW_TRY(sw_context_await_votes(trainer->context, &all_have_heard));
    if (awaited > 0 && routine != SW_TRAIN)
        SW_TRY(sw_steps_await_decision(trainer, awaited));
    if (!all_have_heard && !has_halted_by(trainer, awaited))
        return SW_OK;
    SW_TRY(sw_steps_await_decision(trainer, latest));
    sw_status status = all_have_heard ? SW_OK : raise_halt(&trainer->halt);
    lift_halt(trainer);
    return status;
}

int64_t sw_trainer_n_steps(const sw_trainer *trainer)
{
    return !trainer ? 0 : trainer->has_heard ? trainer->halt.n_taken : trainer->n_trained;
}
