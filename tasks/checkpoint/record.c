#include "tasks/checkpoint/record.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <time.h>

static bool is_trained(const sw_trainer *trainer, const sw_value *parameter)
{
    const sw_sharding *sharding = &trainer->plan.sharding;
    return sharding->banks.at[sharding->placements[parameter->ordinal].bank].trainable;
}

size_t sw_saved_contents(const sw_trainer *trainer, const sw_value *parameter, bool omit_frozen,
                         sw_content *all)
{
    size_t n_listed = sw_contents_list(trainer, parameter, all), n = 0;
    for (size_t i = 0; i < n_listed; i++)
        if (all[i].kind != SW_HOLDS_GRADIENT)
            all[n++] = all[i];
    return omit_frozen && !is_trained(trainer, parameter) ? 0 : n;
}

static sw_slot *verdict_slot(const sw_trainer *trainer)
{
    return &trainer->slots.at[trainer->plan.buffers.at[trainer->plan.verdict].slot];
}

/* ---- Writing. A NULL result means no memory. ---- */

static json_t *unless_failed(json_t *value, bool failed)
{
    if (failed)
        json_decref(value);
    return failed ? NULL : value;
}

static json_t *option_value(const sw_optimizer_kind *kind, size_t option, double value)
{
    return kind->options[option].kind == SW_FLAG   ? json_boolean(value != 0)
           : kind->options[option].kind == SW_WORD ? json_string(kind->words[(int)value])
                                                   : json_real(value);
}

static json_t *optimizer_entry(const sw_optimizer *optimizer, double lr)
{
    const sw_optimizer_kind *kind = optimizer->kind;
    json_t *options = json_object();
    int failed = 0;
    for (size_t i = 0; i < SW_MAX_OPTIONS && kind->options[i].key; i++)
        failed |=
            json_object_set_new(options, kind->options[i].key, option_value(kind, i, optimizer->options[i]));
    json_t *entry = json_pack("{ss,sO,sf}", "name", kind->name, "options", options, "lr", lr);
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
    const sw_treatment *treatment = &trainer->job.treatments[parameter->ordinal];
    json_t *entry = json_object(), *contents = json_object();
    int failed = json_object_set_new(entry, "shape", sw_shape_to_json(parameter->signature.shape));
    if (is_trained(trainer, parameter))
        failed |= json_object_set_new(
            entry, "optimizer",
            index_in(optimizers, optimizer_entry(treatment->optimizer, trainer->lr[treatment->rule])));
    sw_content all[SW_MOST_CONTENTS];
    for (size_t i = 0, n = sw_saved_contents(trainer, parameter, omit_frozen, all); i < n; i++)
        failed |= json_object_set_new(contents, all[i].name, sw_shape_to_json(all[i].shape));
    failed |= json_object_set_new(entry, "contents", contents);
    return unless_failed(entry, failed);
}

/* The seed is text, as JSON's readers seldom keep 64 bits. */
static json_t *training_entry(const sw_job *job)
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
    int n_not_finite = ((const sw_verdict *)sw_slot_acquire(verdict_slot(trainer), SW_READS))->n_not_finite;
    sw_slot_release(verdict_slot(trainer));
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
    failed |= json_object_set_new(fields, "training", training_entry(&trainer->job));
    failed |= json_object_set_new(fields, "optimizers", optimizers);
    failed |= json_object_set_new(fields, "parameters", parameters);
    return unless_failed(fields, failed);
}

sw_status sw_record_make(sw_trainer *trainer, const json_t *facts, bool omit_frozen, json_t **fields)
{
    *fields = make_fields(trainer, facts, omit_frozen);
    return *fields ? SW_OK : sw_fail_memory("a checkpoint's manifest");
}

/* ---- Comparing ---- */

__attribute__((format(printf, 2, 3))) static sw_status refuse(const sw_checkpoint *checkpoint,
                                                              const char *format, ...)
{
    char difference[SW_MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(difference, sizeof difference, format, arguments);
    va_end(arguments);
    return sw_fail(SW_ERR_MISMATCH, "%s; to go on from '%s', that must be as it was", difference,
                   checkpoint->path.text);
}

/* Shows the first line that differs. */
static sw_status compare_fact(const sw_checkpoint *checkpoint, const char *name, const char *now,
                              const char *then)
{
    size_t line = 0;
    for (size_t at = 0; now[at] == then[at]; at++) {
        if (!now[at])
            return SW_OK;
        line = now[at] == '\n' ? at + 1 : line;
    }
    now = now[line] ? now + line : "nothing";
    then = then[line] ? then + line : "nothing";
    return refuse(checkpoint, "%s has changed: the checkpoint has %.*s, and this run %.*s", name,
                  (int)sw_min(300, (int64_t)strcspn(then, "\n")), then,
                  (int)sw_min(300, (int64_t)strcspn(now, "\n")), now);
}

sw_status sw_record_compare_facts(const sw_checkpoint *checkpoint, json_t *facts)
{
    const char *name;
    json_t *value;
    json_object_foreach (facts, name, value) {
        const json_t *recorded = json_object_get(checkpoint->manifest.facts, name);
        if (recorded)
            SW_TRY(compare_fact(checkpoint, name, json_string_value(value), json_string_value(recorded)));
    }
    return SW_OK;
}

/* Takes `now`. */
static sw_status compare_value(const sw_checkpoint *checkpoint, const char *what, json_t *now,
                               const json_t *then)
{
    sw_status status = !now ? sw_fail_memory("comparing a checkpoint")
                       : json_equal(now, then)
                           ? SW_OK
                           : refuse(checkpoint, "%s has changed: the checkpoint has %s, and this run %s",
                                    what, sw_json_quote(then).text, sw_json_quote(now).text);
    json_decref(now);
    return status;
}

static const json_t *recorded_optimizer(const sw_manifest *manifest, const sw_value *parameter)
{
    const json_t *index =
        json_object_get(json_object_get(manifest->parameters, sw_value_name(parameter)), "optimizer");
    return index ? json_array_get(manifest->optimizers, (size_t)json_integer_value(index)) : NULL;
}

/* An option that the checkpoint's release did not have yet was at its default. */
static sw_status compare_optimizer(const sw_checkpoint *checkpoint, const char *parameter,
                                   const sw_optimizer *optimizer, const json_t *recorded)
{
    const sw_optimizer_kind *kind = optimizer->kind;
    char what[256];
    snprintf(what, sizeof what, "the optimizer of '%s'", parameter);
    SW_TRY(compare_value(checkpoint, what, json_string(kind->name), json_object_get(recorded, "name")));
    for (size_t i = 0; i < SW_MAX_OPTIONS && kind->options[i].key; i++) {
        const json_t *then = json_object_get(json_object_get(recorded, "options"), kind->options[i].key);
        snprintf(what, sizeof what, "the optimizer's %s for '%s'", kind->options[i].key, parameter);
        if (then || optimizer->options[i] != kind->options[i].fallback)
            SW_TRY(compare_value(checkpoint, what, option_value(kind, i, optimizer->options[i]), then));
    }
    return SW_OK;
}

static sw_status compare_parameter(const sw_checkpoint *checkpoint, const sw_trainer *trainer,
                                   const sw_value *parameter)
{
    const sw_manifest *manifest = &checkpoint->manifest;
    const char *name = sw_value_name(parameter);
    sw_shape shape;
    if (!sw_shape_from_json(json_object_get(json_object_get(manifest->parameters, name), "shape"), &shape))
        return refuse(checkpoint, "the model has changed: the checkpoint has no parameter '%s'", name);
    if (!sw_shape_equal(shape, parameter->signature.shape))
        return refuse(checkpoint, "the model has changed: '%s' is %s in the checkpoint, and %s in this run",
                      name, sw_shape_show(shape).text, sw_shape_show(parameter->signature.shape).text);
    const json_t *optimizer = recorded_optimizer(manifest, parameter);
    if (trainer->job.training && is_trained(trainer, parameter) != (optimizer != NULL))
        return refuse(checkpoint, "'%s' is %s in the checkpoint, and %s in this run", name,
                      optimizer ? "trained" : "frozen", optimizer ? "frozen" : "trained");
    if (trainer->job.training && optimizer)
        SW_TRY(compare_optimizer(checkpoint, name, trainer->job.treatments[parameter->ordinal].optimizer,
                                 optimizer));

    sw_content all[SW_MOST_CONTENTS];
    bool is_omitted = !optimizer && !sw_checkpoint_has(checkpoint, name, "weight", NULL);
    for (size_t i = 0, n = sw_saved_contents(trainer, parameter, is_omitted, all); i < n; i++)
        if (!sw_manifest_has(manifest, name, all[i].name, &shape) || !sw_shape_equal(shape, all[i].shape))
            return sw_fail(SW_ERR_FORMAT, "'%s' is malformed: it holds no %s of '%s' in the shape %s",
                           checkpoint->path.text, all[i].name, name, sw_shape_show(all[i].shape).text);
    return SW_OK;
}

static sw_status compare_training(const sw_checkpoint *checkpoint, const sw_job *job)
{
    json_t *training = training_entry(job), *value;
    sw_status status = training ? SW_OK : sw_fail_memory("comparing a checkpoint");
    const char *name;
    json_object_foreach (training, name, value)
        if (status == SW_OK)
            status = compare_value(checkpoint, name, json_incref(value),
                                   json_object_get(checkpoint->manifest.training, name));
    json_decref(training);
    return status;
}

sw_status sw_record_compare(const sw_checkpoint *checkpoint, const sw_trainer *trainer)
{
    SW_EACH (parameter, trainer->job.graph->parameters)
        SW_TRY(compare_parameter(checkpoint, trainer, *parameter));
    const char *name;
    json_t *entry;
    json_object_foreach (checkpoint->manifest.parameters, name, entry)
        if (!sw_graph_find_parameter(trainer->job.graph, name))
            return refuse(checkpoint, "the model has changed: this run has no parameter '%.200s'", name);
    return trainer->job.training ? compare_training(checkpoint, &trainer->job) : SW_OK;
}

/* ---- Restoring ---- */

void sw_record_restore(const sw_checkpoint *checkpoint, sw_trainer *trainer)
{
    const sw_manifest *manifest = &checkpoint->manifest;
    SW_EACH (parameter, trainer->job.graph->parameters)
        if (is_trained(trainer, *parameter))
            trainer->lr[trainer->job.treatments[(*parameter)->ordinal].rule] =
                json_number_value(json_object_get(recorded_optimizer(manifest, *parameter), "lr"));
    ((sw_verdict *)sw_slot_acquire(verdict_slot(trainer), SW_UPDATES))->n_not_finite = manifest->n_not_finite;
    sw_slot_release(verdict_slot(trainer));
    trainer->n_trained = manifest->step;
    for (sw_step *step = trainer->steps; step < trainer->steps + SW_STEPS_IN_FLIGHT; step++)
        step->data.gradient = (struct sw_gradient_status){0};
}
