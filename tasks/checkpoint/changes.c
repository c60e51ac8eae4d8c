#include "tasks/checkpoint/changes.h"

#include <stdarg.h>
#include <stdio.h>

typedef struct comparison {
    const sw_checkpoint *checkpoint;
    sw_resume_options options;
    bool has_told_lr; /* a changed rate is told for the first parameter that has one */
} comparison;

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

/* Refuses a change, or tells of it if it is of a kind that `may_change` and the options accept those. */
static sw_status judge(const comparison *c, const char *what, const char *then, const char *now,
                       bool may_change)
{
    char change[SW_MESSAGE_BYTES];
    snprintf(change, sizeof change, "%s has changed: the checkpoint has %.*s, and this run %.*s", what,
             (int)sw_min(300, (int64_t)strcspn(then, "\n")), then,
             (int)sw_min(300, (int64_t)strcspn(now, "\n")), now);
    if (!may_change || !c->options.accept_changes)
        return refuse(c->checkpoint, "%s", change);
    if (c->options.on_change)
        c->options.on_change(c->options.user, change);
    return SW_OK;
}

/* ---- Facts ---- */

/* Shows the first line that differs. */
static sw_status compare_fact(const comparison *c, const char *name, const char *now, const char *then)
{
    size_t line = 0;
    for (size_t at = 0; now[at] == then[at]; at++) {
        if (!now[at])
            return SW_OK;
        line = now[at] == '\n' ? at + 1 : line;
    }
    return judge(c, name, then[line] ? then + line : "nothing", now[line] ? now + line : "nothing", true);
}

sw_status sw_checkpoint_compare_facts(const sw_checkpoint *checkpoint, const sw_fact *facts, size_t n_facts,
                                      const sw_resume_options *options)
{
    if (!checkpoint)
        return sw_fail(SW_ERR_ARGUMENT, "sw_checkpoint_compare_facts: the checkpoint is NULL");
    comparison c = {.checkpoint = checkpoint};
    SW_TRY(sw_struct_import(&c.options, sizeof c.options, options, "sw_resume_options"));
    for (size_t i = 0; i < n_facts; i++) {
        if (!facts || !facts[i].name || !facts[i].value)
            return sw_fail(SW_ERR_ARGUMENT, "fact %zu has a name or a value that is NULL", i);
        const char *recorded = sw_checkpoint_fact(checkpoint, facts[i].name);
        if (recorded)
            SW_TRY(compare_fact(&c, facts[i].name, facts[i].value, recorded));
    }
    return SW_OK;
}

/* ---- The trainer ---- */

/* Takes `now`. */
static sw_status compare_value(const comparison *c, const char *what, json_t *now, const json_t *then,
                               bool may_change)
{
    sw_status status = !now ? sw_fail_memory("comparing a checkpoint")
                       : json_equal(now, then)
                           ? SW_OK
                           : judge(c, what, sw_json_quote(then).text, sw_json_quote(now).text, may_change);
    json_decref(now);
    return status;
}

/* An option that the checkpoint's release did not have yet was at its default. A stand-in's rate is compared
 * where the stand-in is used, and not as an option of the optimizer that it stands in for. */
static sw_status compare_optimizer(comparison *c, const sw_job *job, const sw_value *parameter,
                                   const json_t *recorded)
{
    const sw_membership *membership = &job->memberships[parameter->ordinal];
    const sw_optimizer_kind *kind = membership->optimizer->kind;
    char what[256];
    snprintf(what, sizeof what, "the optimizer of '%s'", sw_value_name(parameter));
    SW_TRY(compare_value(c, what, json_string(kind->name), json_object_get(recorded, "name"), false));
    for (int i = 0; i < SW_MAX_OPTIONS && kind->options[i].key; i++) {
        const json_t *then = json_object_get(json_object_get(recorded, "options"), kind->options[i].key);
        double now = membership->optimizer->options[i];
        if ((!then && now == kind->options[i].fallback) || (kind->stand_in && i == kind->stand_in_lr) ||
            (i == SW_LR && (c->has_told_lr || sw_takes_recorded_lr(job, membership))))
            continue;
        snprintf(what, sizeof what, "the optimizer's %s for '%s'", kind->options[i].key,
                 sw_value_name(parameter));
        SW_TRY(compare_value(c, what, sw_option_to_json(kind, (size_t)i, now), then, i == SW_LR));
        c->has_told_lr |= i == SW_LR && now != json_number_value(then);
    }
    return SW_OK;
}

static sw_status compare_parameter(comparison *c, const sw_trainer *trainer, const sw_value *parameter)
{
    const sw_checkpoint *checkpoint = c->checkpoint;
    const sw_manifest *manifest = &checkpoint->manifest;
    const char *name = sw_value_name(parameter);
    sw_shape shape;
    if (!sw_shape_from_json(json_object_get(json_object_get(manifest->parameters, name), "shape"), &shape))
        return refuse(checkpoint, "the model has changed: the checkpoint has no parameter '%s'", name);
    if (!sw_shape_equal(shape, parameter->signature.shape))
        return refuse(checkpoint, "the model has changed: '%s' is %s in the checkpoint, and %s in this run",
                      name, sw_shape_show(shape).text, sw_shape_show(parameter->signature.shape).text);
    const json_t *optimizer = sw_recorded_optimizer(manifest, parameter);
    if (trainer->job.training && sw_is_trained(trainer, parameter) != (optimizer != NULL))
        return refuse(checkpoint, "'%s' is %s in the checkpoint, and %s in this run", name,
                      optimizer ? "trained" : "frozen", optimizer ? "frozen" : "trained");
    if (trainer->job.training && optimizer)
        SW_TRY(compare_optimizer(c, &trainer->job, parameter, optimizer));

    sw_content all[SW_MOST_CONTENTS];
    bool is_omitted = !optimizer && !sw_checkpoint_has(checkpoint, name, "weight", NULL);
    for (size_t i = 0, n = sw_saved_contents(trainer, parameter, is_omitted, all); i < n; i++)
        if (!sw_manifest_has(manifest, name, all[i].name, &shape) || !sw_shape_equal(shape, all[i].shape))
            return sw_fail(SW_ERR_FORMAT, "'%s' is malformed: it holds no %s of '%s' in the shape %s",
                           checkpoint->path.text, all[i].name, name, sw_shape_show(all[i].shape).text);
    return SW_OK;
}

static sw_status compare_training(const comparison *c, const sw_job *job)
{
    json_t *training = sw_training_to_json(job), *value;
    sw_status status = training ? SW_OK : sw_fail_memory("comparing a checkpoint");
    const char *name;
    json_object_foreach (training, name, value)
        if (status == SW_OK)
            status = compare_value(c, name, json_incref(value),
                                   json_object_get(c->checkpoint->manifest.training, name),
                                   strcmp(name, "seed") != 0);
    json_decref(training);
    return status;
}

sw_status sw_compare_trainer(const sw_checkpoint *checkpoint, const sw_trainer *trainer,
                             const sw_resume_options *options)
{
    comparison c = {.checkpoint = checkpoint};
    SW_TRY(sw_struct_import(&c.options, sizeof c.options, options, "sw_resume_options"));
    SW_EACH (parameter, trainer->job.graph->parameters)
        SW_TRY(compare_parameter(&c, trainer, *parameter));
    const char *name;
    json_t *entry;
    json_object_foreach (checkpoint->manifest.parameters, name, entry)
        if (!sw_graph_find_parameter(trainer->job.graph, name))
            return refuse(checkpoint, "the model has changed: this run has no parameter '%.200s'", name);
    return trainer->job.training ? compare_training(&c, &trainer->job) : SW_OK;
}
