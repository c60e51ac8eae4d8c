#include "tasks/checkpoint/saver.h"

#include "base/clock.h"
#include "base/random.h"
#include "base/text.h"
#include "formats/utf8.h"
#include "tasks/checkpoint/interval.h"
#include "tasks/checkpoint/preflight.h"

#include <inttypes.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

enum { DEFAULT_KEEP = 3 };

/* ---- Opening and closing ---- */

static bool is_text(const char *text)
{
    return text && sw_utf8_valid_bytes(sw_string_view_of(text)) == strlen(text);
}

static sw_status check_options(sw_saver_options *options, const sw_saver_options *theirs)
{
    SW_TRY(sw_struct_import(options, sizeof *options, theirs, "sw_saver_options"));
    if (options->keep < 0 || !(options->interval_s >= 0))
        return sw_fail(SW_ERR_ARGUMENT, "keep is %" PRId64 " and interval_s %g, but both must be 0 or more",
                       options->keep, options->interval_s);
    if (!(options->lock_patience_s >= 0))
        return sw_fail(SW_ERR_ARGUMENT, "lock_patience_s is %g, but must be 0 or more",
                       options->lock_patience_s);
    if (options->auto_interval && options->interval_s > 0)
        return sw_fail(SW_ERR_ARGUMENT, "a saver takes interval_s or auto_interval, but not both");
    for (size_t i = 0; i < options->n_facts; i++)
        if (!options->facts || !is_text(options->facts[i].name) || !is_text(options->facts[i].value))
            return sw_fail(SW_ERR_ARGUMENT, "fact %zu has a name or a value that is NULL or not UTF-8", i);
    return SW_OK;
}

/* With the mutex held. */
static void restart_clock(sw_saver *saver)
{
    saver->started_s = saver->saved_s = sw_now_s();
    if (saver->auto_interval)
        saver->interval_s = sw_first_interval_s(saver->checkpoint_bytes);
    sw_withdraw_requests(SW_REQUEST_SAVE);
}

/* Collective. `own` is this rank's result so far. The saver changes only if all ranks succeed. */
static sw_status take_options(sw_saver *saver, const sw_saver_options *options, uint64_t detail,
                              sw_status own)
{
    sw_save_rules *rules = &saver->rules;
    json_t *facts = json_object();
    int failed = !facts;
    for (size_t i = 0; own == SW_OK && i < options->n_facts; i++)
        failed |= json_object_set_new(facts, options->facts[i].name, json_string(options->facts[i].value));
    sw_status status = sw_context_meet(rules->context, SW_IN_OPEN_SAVER, detail,
                                       failed ? sw_fail_memory("a saver's facts") : own);
    if (status != SW_OK) {
        json_decref(facts);
        return status;
    }
    json_decref(rules->facts);
    rules->facts = facts;
    rules->retention.keep = options->keep ? options->keep : DEFAULT_KEEP;
    rules->retention.spares_until = options->spares_until;
    rules->omit_frozen = options->omit_frozen;
    pthread_mutex_lock(&saver->mutex);
    saver->auto_interval = rules->context->rank == 0 && options->auto_interval;
    saver->interval_s = rules->context->rank == 0 ? options->interval_s : 0;
    restart_clock(saver);
    pthread_mutex_unlock(&saver->mutex);
    return SW_OK;
}

static sw_status name_paths(sw_saver *saver, const char *folder)
{
    if (!folder || !*folder)
        return sw_fail(SW_ERR_ARGUMENT, "sw_saver_open: the folder is NULL or empty");
    SW_TRY(sw_path_join(&saver->folder, "", folder));
    SW_TRY(sw_path_join(&saver->stop_file, folder, "STOP"));
    return sw_path_join(&saver->rules.checkpoints, folder, SW_CHECKPOINTS_FOLDER);
}

/* On rank 0. */
static sw_status take_folder(sw_saver *saver, double patience_s)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    saver->rules.job =
        sw_random(sw_random((uint64_t)getpid(), (uint64_t)now.tv_sec), (uint64_t)now.tv_nsec) >> 32;
    SW_TRY(sw_make_folder(saver->folder.text));
    return sw_lock_take(&saver->lock, saver->folder.text, patience_s);
}

static sw_status check_vacant(const sw_saver *saver)
{
    int64_t step;
    SW_TRY(sw_checkpoints_latest(saver->rules.checkpoints.text, INT64_MAX, &step));
    if (step == SW_NO_STEP)
        return SW_OK;
    return sw_fail(SW_ERR_STATE,
                   "the folder '%s' already holds a checkpoint, of step %" PRId64
                   "; resume that run, or choose another folder",
                   saver->folder.text, step);
}

/* Collective. Another rank's own folder is never used, as it may be of any run. But one that is ahead is also
 * how a run looks whose hosts have been given in another order, and going on without it would repeat its
 * steps. */
static sw_status check_other_folders(const sw_saver *saver, int64_t reached_step)
{
    sw_context *context = saver->rules.context;
    int64_t own = SW_NO_STEP;
    sw_checkpoints_latest(saver->rules.checkpoints.text, INT64_MAX, &own);
    own = sw_max(own, sw_max(reached_step, 0));
    enum { FURTHEST, FIRST };
    int64_t steps[] = {[FURTHEST] = own, [FIRST] = context->rank == 0 ? own : 0};
    SW_TRY(sw_agree_max(context, steps, SW_COUNT(steps)));
    const char *host = context->localities[context->rank].host;
    sw_status status = SW_OK;
    if (own == steps[FURTHEST] && own > steps[FIRST])
        status =
            sw_fail(SW_ERR_MISMATCH,
                    "the run in '%s' on %s has reached step %" PRId64
                    ", but rank 0 on %s would go on from step %" PRId64
                    "; move the folder on %s away if you do not want its run, or else make %s the first host",
                    saver->folder.text, host, own, context->localities[0].host, steps[FIRST], host, host);
    return sw_agree(context, status);
}

static sw_status find_latest(sw_saver *saver, const sw_saver_options *options, sw_checkpoint **latest)
{
    sw_save_rules *rules = &saver->rules;
    SW_TRY(check_other_folders(saver, options->reached_step));
    SW_TRY(sw_checkpoint_find(rules->context, rules->checkpoints.text, INT64_MAX, latest,
                              &rules->retention.damaged));
    saver->newest_step = *latest ? (*latest)->manifest.step : SW_NO_STEP;
    return sw_agree(rules->context,
                    *latest ? sw_checkpoint_compare_facts(*latest, options->facts, options->n_facts, NULL)
                            : SW_OK);
}

static sw_status set_up(sw_saver *saver, const char *folder, const sw_saver_options *theirs,
                        sw_checkpoint **latest)
{
    sw_context *context = saver->rules.context;
    bool leads = context->rank == 0;
    sw_saver_options options;
    sw_status own = check_options(&options, theirs);
    SW_TRY(take_options(saver, &options, latest != NULL, own == SW_OK ? name_paths(saver, folder) : own));
    SW_TRY(sw_agree(context, leads ? take_folder(saver, options.lock_patience_s) : SW_OK));
    SW_TRY(sw_broadcast(context, &saver->rules.job, sizeof saver->rules.job));
    SW_TRY(latest ? find_latest(saver, &options, latest)
                  : sw_agree(context, leads ? check_vacant(saver) : SW_OK));
    if (leads) {
        sw_sweep_drafts(saver->folder.text);
        sw_sweep_drafts(saver->rules.checkpoints.text);
    }
    return sw_agree(context, sw_saver_start_thread(saver));
}

static void release(sw_saver *saver)
{
    sw_saver_stop_thread(saver);
    sw_withdraw_requests(SW_REQUEST_SAVE);
    sw_lock_release(&saver->lock);
    sw_save_free(&saver->save);
    sw_transport_destroy(saver->rules.transport);
    json_decref(saver->rules.facts);
    free(saver->rules.retention.damaged.at);
    pthread_cond_destroy(&saver->changed);
    pthread_mutex_destroy(&saver->mutex);
    sw_context_destroy(saver->rules.context);
    free(saver);
}

sw_status sw_saver_open(sw_context *context, const char *folder, const sw_saver_options *options,
                        sw_saver **saver, sw_checkpoint **latest)
{
    SW_WITH_TURN;
    if (saver)
        *saver = NULL;
    if (latest)
        *latest = NULL;
    if (!context)
        return sw_fail(SW_ERR_ARGUMENT, "sw_saver_open: the context is NULL");
    sw_saver *made = saver ? calloc(1, sizeof *made) : NULL;
    if (!made)
        return sw_context_meet(context, SW_IN_OPEN_SAVER, latest != NULL,
                               saver ? sw_fail_memory("a saver")
                                     : sw_fail(SW_ERR_ARGUMENT, "sw_saver_open: the place for it is NULL"));
    made->rules.context = context;
    made->newest_step = SW_NO_STEP;
    context->n_holders++;
    pthread_mutex_init(&made->mutex, NULL);
    sw_cond_init(&made->changed);
    sw_error failure = {0};
    sw_error_keep(&failure, set_up(made, folder, options, latest));
    if (failure.status == SW_OK) {
        *saver = made;
        return SW_OK;
    }
    if (latest) {
        sw_checkpoint_destroy(*latest);
        *latest = NULL;
    }
    release(made);
    return sw_error_raise(&failure);
}

sw_status sw_saver_set_options(sw_saver *saver, const sw_saver_options *options)
{
    SW_WITH_TURN;
    enum { SETS_OPTIONS = 2 }; /* in the roll call, where sw_saver_open() answers 0 or 1 */
    if (!saver)
        return sw_fail(SW_ERR_ARGUMENT, "sw_saver_set_options: the saver is NULL");
    sw_saver_options ours;
    sw_status own = check_options(&ours, options);
    if (saver->has_saved)
        own = sw_fail(SW_ERR_STATE, "sw_saver_set_options: the saver has already started a checkpoint");
    return take_options(saver, &ours, SETS_OPTIONS, own);
}

void sw_saver_destroy(sw_saver *saver)
{
    SW_WITH_TURN;
    if (!saver)
        return;
    sw_error earlier = {0}; /* a program that cleans up after a failure still wants its message */
    sw_error_keep(&earlier, SW_ERR_STATE);
    sw_saver_await_thread(saver);
    sw_saver_stop_thread(saver);
    if (saver->rules.context->rank == 0 && unlink(saver->stop_file.text) == 0)
        sw_withdraw_requests(SW_REQUEST_STOP);
    release(saver);
    sw_error_raise(&earlier);
}

/* ---- Saving ---- */

static sw_status check_trainer(const sw_saver *saver, const sw_trainer *trainer)
{
    if (!trainer || trainer->context != saver->rules.context)
        return sw_fail(SW_ERR_ARGUMENT, "the trainer to save is NULL, or of another context than the saver");
    if (!trainer->job.training)
        return sw_fail(SW_ERR_STATE, "the trainer is forward_only; sw_trainer_save() writes its weights");
    return SW_OK;
}

sw_status sw_saver_check(sw_saver *saver, const sw_trainer *trainer)
{
    SW_WITH_TURN;
    if (!saver)
        return sw_fail(SW_ERR_ARGUMENT, "sw_saver_check: the saver is NULL");
    sw_context *context = saver->rules.context;
    SW_TRY(sw_context_meet(context, SW_IN_CHECK_SAVER, 0, check_trainer(saver, trainer)));
    sw_error failure = {0};
    sw_error_keep(&failure,
                  sw_preflight(&saver->rules, saver->folder.text, trainer, &saver->checkpoint_bytes));
    if (context->rank == 0 && saver->checkpoint_bytes)
        saver->n_found = sw_checkpoints_count(saver->rules.checkpoints.text, &saver->rules.retention);
    sw_error_keep(&failure, sw_broadcast(context, &saver->n_found, sizeof saver->n_found));
    pthread_mutex_lock(&saver->mutex);
    if (saver->auto_interval && !saver->has_saved)
        restart_clock(saver);
    pthread_mutex_unlock(&saver->mutex);
    return sw_error_raise(&failure);
}

static sw_status check_moment(const sw_saver *saver, const sw_trainer *trainer)
{
    for (const sw_step *step = trainer->steps; step < trainer->steps + SW_STEPS_IN_FLIGHT; step++)
        if (step->ticket == trainer->n_submitted && step->data.gradient.awaits_update)
            return sw_fail(SW_ERR_STATE, "a checkpoint holds no gradient; call sw_trainer_update() first");
    if (trainer->n_trained >= saver->newest_step)
        return SW_OK;
    return sw_fail(SW_ERR_STATE,
                   "the trainer is at step %" PRId64 ", but '%s' has a checkpoint of step %" PRId64
                   "; load that first, or choose another folder",
                   trainer->n_trained, saver->folder.text, saver->newest_step);
}

/* The weights that gave a skipped step its gradient came from the step before it. Only rank 0 has the count.
 */
static int64_t guess_sound_step(const sw_save *save)
{
    int64_t n_not_finite = json_integer_value(json_object_get(save->fields, "not_finite"));
    return n_not_finite > 0 ? save->step - n_not_finite - 1 : save->step;
}

sw_status sw_saver_save(sw_saver *saver, sw_trainer *trainer, const void *caller_data, size_t caller_bytes)
{
    SW_WITH_TURN;
    if (!saver)
        return sw_fail(SW_ERR_ARGUMENT, "sw_saver_save: the saver is NULL");
    SW_TRY(sw_context_meet(saver->rules.context, SW_IN_SAVE,
                           sw_random(trainer ? trainer->serial : 0, saver->rules.omit_frozen),
                           check_trainer(saver, trainer)));
    if (trainer->n_submitted > 0)
        SW_TRY(sw_steps_await_decision(trainer, trainer->n_submitted));
    SW_TRY(sw_saver_await_thread(saver));
    SW_TRY(sw_failures_settle(trainer));
    SW_TRY(check_moment(saver, trainer));
    sw_parameters_initialise(trainer);
    SW_TRY(sw_save_prepare(&saver->save, &saver->rules, trainer, caller_data, caller_bytes));
    pthread_mutex_lock(&saver->mutex);
    saver->busy = saver->has_saved = true;
    if (!saver->is_told_sound)
        saver->sound_step = guess_sound_step(&saver->save);
    saver->saved_s = sw_now_s();
    saver->n_ended_steps = trainer->context->n_ended_steps;
    saver->shortest_step_s = atomic_exchange(&trainer->context->shortest_step_s, 0);
    sw_withdraw_requests(SW_REQUEST_SAVE);
    pthread_cond_broadcast(&saver->changed);
    pthread_mutex_unlock(&saver->mutex);
    return SW_OK;
}

sw_status sw_saver_wait(sw_saver *saver)
{
    SW_WITH_TURN;
    if (!saver)
        return sw_fail(SW_ERR_ARGUMENT, "sw_saver_wait: the saver is NULL");
    SW_TRY(sw_context_meet(saver->rules.context, SW_IN_AWAIT_SAVE, 0, SW_OK));
    return sw_saver_await_thread(saver);
}

sw_status sw_saver_describe(sw_saver *saver, sw_saver_info *info)
{
    SW_WITH_TURN;
    if (!saver)
        return sw_fail(SW_ERR_ARGUMENT, "sw_saver_describe: the saver is NULL");
    pthread_mutex_lock(&saver->mutex);
    const sw_saver_info ours = {.newest_step = saver->newest_step,
                                .interval_s = saver->interval_s,
                                .checkpoint_bytes = saver->checkpoint_bytes,
                                .n_found = saver->n_found};
    pthread_mutex_unlock(&saver->mutex);
    return sw_struct_export(info, &ours, sizeof ours, "sw_saver_info");
}

/* ---- Going back ---- */

void sw_saver_set_sound_step(sw_saver *saver, int64_t step)
{
    if (!saver)
        return;
    saver->is_told_sound = true;
    pthread_mutex_lock(&saver->mutex);
    saver->sound_step = step;
    pthread_mutex_unlock(&saver->mutex);
}

sw_status sw_saver_find(sw_saver *saver, int64_t step, sw_checkpoint **checkpoint)
{
    SW_WITH_TURN;
    if (!saver)
        return sw_fail(SW_ERR_ARGUMENT, "sw_saver_find: the saver is NULL");
    sw_save_rules *rules = &saver->rules;
    SW_TRY(sw_context_meet(rules->context, SW_IN_FIND_CHECKPOINT, (uint64_t)step,
                           checkpoint ? SW_OK
                                      : sw_fail(SW_ERR_ARGUMENT, "sw_saver_find: the place for it is NULL")));
    SW_TRY(sw_saver_await_thread(saver));
    return sw_checkpoint_find(rules->context, rules->checkpoints.text, sw_min(step, INT64_MAX - 1) + 1,
                              checkpoint, &rules->retention.damaged);
}

/* On rank 0. */
static sw_status remove_here(const sw_save_rules *rules, int64_t step, int64_t *newest_step)
{
    SW_TRY(sw_checkpoints_remove_after(rules->checkpoints.text, step, rules->job));
    return sw_checkpoints_latest(rules->checkpoints.text, INT64_MAX, newest_step);
}

sw_status sw_saver_remove_after(sw_saver *saver, int64_t step)
{
    SW_WITH_TURN;
    if (!saver)
        return sw_fail(SW_ERR_ARGUMENT, "sw_saver_remove_after: the saver is NULL");
    sw_context *context = saver->rules.context;
    SW_TRY(sw_context_meet(context, SW_IN_REMOVE_CHECKPOINTS, (uint64_t)step, SW_OK));
    SW_TRY(sw_saver_await_thread(saver));
    int64_t newest_step = SW_NO_STEP;
    SW_TRY(sw_agree(context, context->rank == 0 ? remove_here(&saver->rules, step, &newest_step) : SW_OK));
    SW_TRY(sw_broadcast(context, &newest_step, sizeof newest_step));
    pthread_mutex_lock(&saver->mutex);
    saver->newest_step = newest_step;
    saver->has_surplus = false;
    pthread_mutex_unlock(&saver->mutex);
    return SW_OK;
}
