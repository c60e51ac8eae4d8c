/* The saver's thread. It looks for the STOP file, and between saves it watches the clock. */
#include "tasks/checkpoint/saver.h"

#include "base/clock.h"
#include "base/guest.h"
#include "tasks/checkpoint/interval.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/prctl.h>

static const double TICK_S = 0.1, CHECK_INTERVAL_S = 20e-3;

static void look_for_stop_file(sw_saver *saver)
{
    saver->looked_s = sw_now_s();
    if (saver->rules.context->rank == 0 && sw_path_exists(saver->stop_file.text))
        sw_request(SW_REQUEST_STOP);
}

/* The mutex is held in this function and the next three. */
static double find_cost_s(const sw_saver *saver)
{
    double save_s = sw_now_s() - saver->saved_s;
    if (!sw_save_has_uploads(&saver->save, &saver->rules))
        return save_s;
    return sw_upload_cost_s(save_s, saver->rules.context->n_ended_steps - saver->n_ended_steps,
                            saver->shortest_step_s);
}

static void note_success(sw_saver *saver, int64_t step)
{
    saver->newest_step = step;
    saver->has_surplus = saver->rules.context->rank == 0 && saver->rules.retention.sound_step < step;
    if (saver->auto_interval)
        saver->interval_s = sw_next_interval_s(saver->saved_s - saver->started_s, find_cost_s(saver));
}

static bool has_work(const sw_saver *saver)
{
    return saver->busy || (saver->has_surplus && saver->sound_step >= saver->newest_step);
}

static void note_outcome(sw_saver *saver, int64_t step, sw_status status)
{
    char rest[80] = "there is no earlier one";
    if (saver->newest_step != SW_NO_STEP)
        snprintf(rest, sizeof rest, "the earlier ones are whole, up to step %" PRId64, saver->newest_step);
    SW_EACH (damaged, saver->rules.retention.damaged) /* it has been replaced */
        *damaged = status == SW_OK && *damaged == step ? SW_NO_STEP : *damaged;
    if (status == SW_OK)
        note_success(saver, step);
    else
        sw_error_keep(&saver->failure,
                      sw_fail(status, "the checkpoint of step %" PRId64 " was not saved (%s): %s", step, rest,
                              sw_last_error()));
    saver->busy = false;
}

static void *serve(void *argument)
{
    sw_saver *saver = argument;
    sw_save_rules *rules = &saver->rules;
    prctl(PR_SET_NAME, "sw-saver");
    pthread_mutex_lock(&saver->mutex);
    while (has_work(saver) || !saver->leaving) {
        bool saves = saver->busy, prunes = !saves && has_work(saver);
        int64_t newest_step = saver->newest_step;
        rules->retention.sound_step = saver->sound_step;
        pthread_mutex_unlock(&saver->mutex);
        look_for_stop_file(saver);
        sw_status status = saves ? sw_save_carry_out(&saver->save, rules) : SW_OK;
        if (prunes)
            sw_checkpoints_prune(rules->checkpoints.text, newest_step, &rules->retention, rules->job);
        pthread_mutex_lock(&saver->mutex);
        saver->has_surplus &= !prunes;
        if (saves)
            note_outcome(saver, saver->save.step, status);
        pthread_cond_broadcast(&saver->changed);
        bool is_due = saver->interval_s > 0 && sw_now_s() - saver->saved_s > saver->interval_s;
        if (is_due || saver->failure.status != SW_OK)
            sw_request(SW_REQUEST_SAVE);
        if (!has_work(saver) && !saver->leaving)
            sw_cond_wait_s(&saver->changed, &saver->mutex, TICK_S);
    }
    pthread_mutex_unlock(&saver->mutex);
    return NULL;
}

void sw_saver_stop_thread(sw_saver *saver)
{
    if (!saver->running)
        return;
    pthread_mutex_lock(&saver->mutex);
    saver->leaving = true;
    pthread_cond_broadcast(&saver->changed);
    pthread_mutex_unlock(&saver->mutex);
    pthread_join(saver->thread, NULL);
    saver->running = false;
}

static void stop(void *saver)
{
    sw_saver_stop_thread(saver);
}

/* Uploads may take minutes while training goes on, and a stop must not wait for their end to be noticed. */
static sw_status await_parts(void *argument)
{
    sw_saver *saver = argument;
    if (sw_now_s() - saver->looked_s > TICK_S)
        look_for_stop_file(saver);
    return sw_watchdog_check(saver->rules.context->watchdog, SW_OTHER_RANKS,
                             "waits for the other ranks to write a checkpoint");
}

sw_status sw_saver_start_thread(sw_saver *saver)
{
    sw_save_rules *rules = &saver->rules;
    SW_TRY(sw_transport_duplicate(rules->context->transport, &rules->transport));
    sw_transport_set_patience(rules->transport, await_parts, saver);
    look_for_stop_file(saver);
    int code = sw_thread_start(&saver->thread, serve, saver);
    if (code != 0)
        return sw_fail(SW_ERR_RUNTIME, "cannot start the saver's thread: %s", strerror(code));
    saver->running = true;
    sw_transport_before_finalising(rules->transport, stop, saver);
    return SW_OK;
}

/* A disk that never answers holds the thread for good; the watchdog then fails the job. */
sw_status sw_saver_await_thread(sw_saver *saver)
{
    sw_context *context = saver->rules.context;
    sw_status status = SW_OK;
    pthread_mutex_lock(&saver->mutex);
    while (has_work(saver) && status == SW_OK) {
        sw_cond_wait_s(&saver->changed, &saver->mutex, CHECK_INTERVAL_S);
        sw_watchdog_check(context->watchdog, SW_OWN_WORK, "waits for the disk to take a checkpoint");
        status = sw_watchdog_status(context->watchdog);
    }
    sw_error failure = saver->failure;
    saver->failure.status = SW_OK;
    sw_withdraw_requests(SW_REQUEST_SAVE);
    pthread_mutex_unlock(&saver->mutex);
    SW_TRY(sw_context_check(context));
    sw_save_free(&saver->save);
    return sw_error_raise(&failure);
}
