#include "tasks/checkpoint/record.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <time.h>

bool sw_is_trained(const sw_trainer *trainer, const sw_value *parameter)
{
    return trainer->plan.sharding.parameters[parameter->ordinal].storage.is_trainable;
}

size_t sw_saved_contents(const sw_trainer *trainer, const sw_value *parameter, bool omit_frozen,
                         sw_content *all)
{
    size_t n_listed = sw_contents_list(trainer, parameter, all), n = 0;
    for (size_t i = 0; i < n_listed; i++)
        if (all[i].kind != SW_HOLDS_GRADIENT)
            all[n++] = all[i];
    return omit_frozen && !sw_is_trained(trainer, parameter) ? 0 : n;
}

static sw_slot *decision_slot(const sw_trainer *trainer)
{
    return &trainer->slots.at[trainer->plan.buffers.at[trainer->plan.decision].slot];
}

/* ---- Writing. A NULL result means no memory. ---- */

static json_t *unless_failed(json_t *value, bool failed)
{
    if (failed)
        json_decref(value);
    return failed ? NULL : value;
}

json_t *sw_option_to_json(const sw_optimizer_kind *kind, size_t option, double value)
{
    if (kind->options[option].kind == SW_NOT_NEGATIVE && value == SW_NOT_GIVEN)
        return json_null();
    return kind->options[option].kind == SW_FLAG   ? json_boolean(value != 0)
           : kind->options[option].kind == SW_WORD ? json_string(kind->words[(int)value])
                                                   : json_real(value);
}

static json_t *optimizer_entry(const sw_optimizer *optimizer, double group_lr)
{
    const sw_optimizer_kind *kind = optimizer->kind;
    json_t *options = json_object();
    int failed = 0;
    for (size_t i = 0; i < SW_MAX_OPTIONS && kind->options[i].key; i++)
        failed |= json_object_set_new(options, kind->options[i].key,
                                      sw_option_to_json(kind, i, optimizer->options[i]));
    json_t *entry = json_pack("{ss,sO,sf}", "name", kind->name, "options", options, "lr",
                              group_lr * optimizer->lr_factor);
    if (optimizer->lr_factor != 1)
        failed |= json_object_set_new(entry, "group_lr", json_real(group_lr));
    json_decref(options);
    return unless_failed(entry, failed);
}

/* Where `list` has an equal of `entry`, which it takes. */
static json_t *index_in(json_t *list, json_t *entry)
{
    size_t index = 0;
    while (index < json_array_size(list) && !json_equal(json_array_get(list, index), entry))
        index++;
    bool failed = index == json_array_size(list) && json_array_append(list, entry) != 0;
    json_decref(entry);
    return failed ? NULL : json_integer((json_int_t)index);
}

static json_t *parameter_entry(const sw_trainer *trainer, const sw_value *parameter, bool omit_frozen,
                               json_t *optimizers)
{
    const sw_membership *membership = &trainer->job.memberships[parameter->ordinal];
    json_t *entry = json_object(), *contents = json_object();
    int failed = json_object_set_new(entry, "shape", sw_shape_to_json(parameter->signature.shape));
    if (sw_is_trained(trainer, parameter))
        failed |= json_object_set_new(
            entry, "optimizer",
            index_in(optimizers, optimizer_entry(membership->optimizer, trainer->lr[membership->group])));
    sw_content all[SW_MOST_CONTENTS];
    for (size_t i = 0, n = sw_saved_contents(trainer, parameter, omit_frozen, all); i < n; i++)
        failed |= json_object_set_new(contents, all[i].name, sw_shape_to_json(all[i].shape));
    failed |= json_object_set_new(entry, "contents", contents);
    return unless_failed(entry, failed);
}

/* The seed is text, as JSON's readers seldom keep 64 bits. */
json_t *sw_training_to_json(const sw_job *job)
{
    char seed[24];
    snprintf(seed, sizeof seed, "%" PRIu64, job->seed);
    return json_pack("{ss,sf,sf}", "seed", seed, "clip_norm", fmin(job->clip_norm, DBL_MAX), "clip_value",
                     fmin(job->clip_value, DBL_MAX));
}

static json_t *make_fields(sw_trainer *trainer, const json_t *facts, bool omit_frozen)
{
    char now[32] = "";
    struct tm parts;
    if (gmtime_r(&(time_t){time(NULL)}, &parts))
        strftime(now, sizeof now, "%Y-%m-%dT%H:%M:%SZ", &parts);
    int n_not_finite = ((const sw_decision *)sw_slot_acquire(decision_slot(trainer), SW_READS))->n_not_finite;
    sw_slot_release(decision_slot(trainer));
    json_t *fields =
        json_pack("{ss,ss,sI,si,si,ss,ss}", "release", sw_version(), "time", now, "step",
                  (json_int_t)trainer->n_trained, "not_finite", n_not_finite, "ranks",
                  trainer->context->n_ranks, "layout", trainer->layout, "choice", trainer->choice);
    json_t *optimizers = json_array(), *parameters = json_object();
    int failed = 0;
    SW_EACH (each, trainer->job.graph->parameters)
        failed |= json_object_set_new(parameters, sw_value_name(*each),
                                      parameter_entry(trainer, *each, omit_frozen, optimizers));
    failed |= json_object_set_new(fields, "auto_shares",
                                  json_boolean(strcmp(trainer->context->config->shares, "auto") == 0));
    failed |= json_object_set_new(fields, "facts", json_deep_copy(facts));
    failed |= json_object_set_new(fields, "training", sw_training_to_json(&trainer->job));
    failed |= json_object_set_new(fields, "optimizers", optimizers);
    failed |= json_object_set_new(fields, "parameters", parameters);
    return unless_failed(fields, failed);
}

sw_status sw_record_make(sw_trainer *trainer, const json_t *facts, bool omit_frozen, json_t **fields)
{
    *fields = make_fields(trainer, facts, omit_frozen);
    return *fields ? SW_OK : sw_fail_memory("a checkpoint's manifest");
}

/* ---- Restoring ---- */

const json_t *sw_recorded_optimizer(const sw_manifest *manifest, const sw_value *parameter)
{
    return json_array_get(manifest->optimizers, sw_manifest_optimizer_of(manifest, sw_value_name(parameter)));
}

static double given_lr(const json_t *recorded)
{
    return json_number_value(json_object_get(json_object_get(recorded, "options"), "lr"));
}

static double current_group_lr(const json_t *recorded)
{
    const json_t *group_lr = json_object_get(recorded, "group_lr");
    return json_number_value(group_lr ? group_lr : json_object_get(recorded, "lr"));
}

/* A stand-in whose rate was not given takes the
 * checkpoint's, so a run of release 0.1.0 goes on with one rate for both optimizers. */
static void restore_rates(sw_trainer *trainer, const sw_value *parameter, const json_t *recorded)
{
    const sw_membership *membership = &trainer->job.memberships[parameter->ordinal];
    sw_parameter_group *group = &trainer->job.groups[membership->group];
    if (sw_takes_recorded_lr(&trainer->job, membership)) {
        sw_optimizer resumed = group->optimizer;
        resumed.options[resumed.kind->stand_in_lr] = given_lr(recorded);
        group->stand_in = sw_optimizer_stand_in(&resumed);
    }
    trainer->lr[membership->group] = current_group_lr(recorded);
}

static bool has_other_lr(const sw_trainer *trainer, const sw_value *parameter, const json_t *recorded)
{
    return trainer->job.memberships[parameter->ordinal].optimizer->options[SW_LR] != given_lr(recorded);
}

void sw_record_restore(const sw_checkpoint *checkpoint, sw_trainer *trainer)
{
    const sw_manifest *manifest = &checkpoint->manifest;
    SW_EACH (parameter, trainer->job.graph->parameters)
        if (sw_is_trained(trainer, *parameter))
            restore_rates(trainer, *parameter, sw_recorded_optimizer(manifest, *parameter));
    SW_EACH (parameter, trainer->job.graph->parameters) {
        size_t group = trainer->job.memberships[(*parameter)->ordinal].group;
        if (sw_is_trained(trainer, *parameter) &&
            has_other_lr(trainer, *parameter, sw_recorded_optimizer(manifest, *parameter)))
            trainer->lr[group] = trainer->job.groups[group].optimizer.options[SW_LR];
    }
    ((sw_decision *)sw_slot_acquire(decision_slot(trainer), SW_UPDATES))->n_not_finite =
        manifest->n_not_finite;
    sw_slot_release(decision_slot(trainer));
    trainer->n_trained = manifest->step;
    for (sw_step *step = trainer->steps; step < trainer->steps + SW_STEPS_IN_FLIGHT; step++)
        step->data.gradient = (struct sw_gradient_status){0};
}
