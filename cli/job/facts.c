#include "cli/job/facts.h"

#include "base/text.h"
#include "cli/common/print.h"
#include "cli/job/optimizer.h"

#include <errno.h>
#include <inttypes.h>
#include <jansson.h>
#include <math.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define CONFIG "the model's config.json"
#define WEIGHTS "the digest of the model's weights"
#define TEMPLATE "--chat-template"
#define TODAY "the date for chat templates"
#define CONVERSATIONS "trained on conversations"
#define KEPT_UNTIL "checkpoints are temporary after step"
#define UNSET "the default"

/* Causes come before their effects: another --seq-len also changes how the data is cut. */
static const struct recorded_flag {
    const char *name;
    cli_fact_kind kind;
    const char *unset; /* its value when it has none */
} recorded_flags[] = {
    {"--dropout", CLI_FIXED, UNSET},
    {"--lora-rank", CLI_FIXED, "0"},
    {"--lora-alpha", CLI_FIXED, UNSET},
    {"--lora-targets", CLI_FIXED, UNSET},
    {"--schedule", CLI_CHANGEABLE, UNSET},
    {"--warmup", CLI_CHANGEABLE, UNSET},
    {"--seq-len", CLI_CHANGEABLE, UNSET},
    {"--batch", CLI_CHANGEABLE, UNSET},
    {"--no-shuffle", CLI_CHANGEABLE, "false"},
    {"--seed", CLI_IN_RESULT, UNSET},
    {"--clip-norm", CLI_IN_RESULT, UNSET},
    {"--freeze", CLI_IN_RESULT, UNSET},
    {"--unfreeze", CLI_IN_RESULT, UNSET},
    {"--steps", CLI_FREE, UNSET},
    {"--epochs", CLI_FREE, UNSET},
    {"--precision", CLI_FREE, UNSET},
    {"--format", CLI_FREE, UNSET},
    {"--fields", CLI_FREE, UNSET},
    {"--save-every", CLI_FREE, UNSET},
    {"--save-minutes", CLI_FREE, UNSET},
    {"--keep-checkpoints", CLI_FREE, UNSET},
    {"--no-autosave", CLI_FREE, "false"},
    {"--save-dtype", CLI_IN_RESULT, UNSET},
};

/* A flag that repeats has a fact for each value: "--freeze", "--freeze 2" and so on. */
static cli_word name_of_value(const char *flag, size_t index)
{
    cli_word name;
    snprintf(name.text, sizeof name.text, index ? "%s %zu" : "%s", flag, index + 1);
    return name;
}

/* ---- Gathering ---- */

__attribute__((format(printf, 3, 4))) static void add(cli_facts *facts, const char *name, const char *format,
                                                      ...)
{
    char *own_name = strdup(name), *value = NULL;
    va_list arguments;
    va_start(arguments, format);
    if (vasprintf(&value, format, arguments) < 0)
        value = NULL;
    va_end(arguments);
    if (own_name && value && SW_PUSH(facts->list, (sw_fact){own_name, value}))
        return;
    free(own_name);
    free(value);
    facts->lacks_memory = true;
}

static void add_real(cli_facts *facts, const char *name, double value)
{
    add(facts, name, "%s", isnan(value) ? UNSET : cli_json_real(value).text);
}

static void add_flag(cli_facts *facts, const cli_flags *flags, const struct recorded_flag *recorded)
{
    const char *name = recorded->name;
    const cli_flag *flag = cli_flag_named(name);
    const void *field = (const char *)flags + flag->offset;
    size_t n_before = facts->list.n;
    switch (flag->kind) {
    case CLI_SWITCH:
        if (*(const bool *)field)
            add(facts, name, "true");
        break;
    case CLI_TEXT:
        if (*(const char *const *)field)
            add(facts, name, "%s", *(const char *const *)field);
        break;
    case CLI_REPEATED:
    case CLI_SEVERAL:
        for (size_t i = 0; i < ((const cli_texts *)field)->n; i++)
            add(facts, name_of_value(name, i).text, "%s", ((const cli_texts *)field)->at[i]);
        break;
    case CLI_COUNT:
    case CLI_WHOLE:
        if (*(const int64_t *)field || flag->kind == CLI_WHOLE)
            add(facts, name, "%" PRId64, *(const int64_t *)field);
        break;
    case CLI_REAL:
    case CLI_FRACTION:
        add_real(facts, name, *(const double *)field);
        break;
    case CLI_CHOICE:
        for (const cli_choice *choice = flag->choices; choice->name; choice++)
            if (choice->value == *(const int *)field)
                add(facts, name, "%s", choice->name);
        break;
    }
    if (facts->list.n == n_before)
        add(facts, name, "%s", recorded->unset);
}

static void add_model(cli_facts *facts, const sw_model_info *model)
{
    add(facts, CONFIG, "%s", model->config);
    add(facts, WEIGHTS, model->has_weights ? "%016" PRIx64 : "none", model->weights_digest);
}

/* The text is recorded, as the file may have changed or gone when the run is resumed or exported. */
static sw_status add_template(cli_facts *facts, const char *path)
{
    FILE *file = fopen(path, "re");
    if (!file)
        return sw_fail(SW_ERR_IO, "cannot read " TEMPLATE " '%s': %s", path, strerror(errno));
    char *text = NULL;
    size_t capacity = 0;
    ssize_t bytes = getdelim(&text, &capacity, '\0', file);
    fclose(file);
    json_t *checked = bytes > 0 && text[bytes - 1] ? json_string(text) : NULL;
    if (checked)
        add(facts, TEMPLATE, "%s", text);
    sw_status status = checked ? SW_OK
                               : sw_fail(SW_ERR_FORMAT,
                                         TEMPLATE " '%s' is empty or not in UTF-8, so no "
                                                  "checkpoint could keep it; save it as UTF-8",
                                         path);
    json_decref(checked);
    free(text);
    return status;
}

static void add_optimizer(cli_facts *facts, const cli_job *job)
{
    cli_optimizer optimizer;
    cli_optimizer_choose(job, &optimizer);
    add(facts, CLI_OPTIMIZER_FACT, "%s", optimizer.name);
    add_real(facts, CLI_LR_FACT, optimizer.rates.lr);
    if (optimizer.rates.whole_lr != optimizer.rates.lr)
        add_real(facts, CLI_WHOLE_LR_FACT, optimizer.rates.whole_lr);
    if (!isnan(optimizer.rates.adamw_lr))
        add_real(facts, CLI_ADAMW_LR_FACT, optimizer.rates.adamw_lr);
}

static void add_optimizer_keys(cli_facts *facts, const cli_job *job)
{
    cli_optimizer optimizer;
    cli_optimizer_choose(job, &optimizer);
    add(facts, CLI_OPTIMIZER_KEYS_FACT, "%s", optimizer.text);
}

static void add_free_facts(cli_facts *facts, const cli_job *job)
{
    if (!cli_keeps_checkpoints(&job->flags))
        add(facts, KEPT_UNTIL, "%" PRId64, cli_facts_kept_until(job));
    add(facts, CLI_SEQUENCES_FACT, "%" PRId64, job->data_info.n_sequences);
    if (job->data_offset)
        add(facts, CLI_DATA_OFFSET_FACT, "%" PRId64, job->data_offset);
    add(facts, CONVERSATIONS, "%s", cli_facts_has_conversations(job) ? "true" : "false");
    add(facts, TODAY, "%" PRId64, job->today);
}

static sw_status status_of(const cli_facts *facts)
{
    return facts->lacks_memory ? sw_fail_memory("a checkpoint's facts") : SW_OK;
}

sw_status cli_facts_gather(const cli_job *job, unsigned kinds, cli_facts *facts)
{
    if (kinds & CLI_FIXED)
        add_model(facts, &job->model_info);
    for (size_t i = 0; i < SW_COUNT(recorded_flags); i++)
        if (kinds & recorded_flags[i].kind)
            add_flag(facts, &job->flags, &recorded_flags[i]);
    if (kinds & CLI_CHANGEABLE)
        add(facts, "the data", "%" PRId64 " targets with the digest %016" PRIx64, job->data_info.n_targets,
            job->data_info.digest);
    if (kinds & CLI_CHANGEABLE && job->data_info.full_digest != job->data_info.digest)
        add(facts, "the digest of all the data", "%016" PRIx64, job->data_info.full_digest);
    if (kinds & CLI_IN_RESULT)
        add_optimizer(facts, job);
    if (kinds & CLI_IN_MARK)
        add_optimizer_keys(facts, job);
    if (kinds & CLI_FREE)
        add_free_facts(facts, job);
    if (kinds & CLI_FREE && job->flags.chat_template)
        SW_TRY(add_template(facts, job->flags.chat_template));
    return status_of(facts);
}

void cli_facts_free(cli_facts *facts)
{
    SW_EACH (fact, facts->list) {
        free((char *)fact->name);
        free((char *)fact->value);
    }
    free(facts->list.at);
    *facts = (cli_facts){0};
}

/* ---- Recalling ---- */

static const char *recorded_value(const cli_job *job, const char *name)
{
    return job->checkpoint ? sw_checkpoint_fact(job->checkpoint, name)
                           : json_string_value(json_object_get(job->marked_facts, name));
}

const char *cli_facts_find(const cli_job *job, const char *name)
{
    const char *value = recorded_value(job, name);
    return value && strcmp(value, UNSET) != 0 ? value : NULL;
}

static const char *source_of(const cli_job *job)
{
    return job->checkpoint ? job->checkpoint_info.path : job->flags.out;
}

static sw_status recall_flag(cli_job *job, const struct recorded_flag *recorded)
{
    const cli_flag *flag = cli_flag_named(recorded->name);
    const char *value;
    for (size_t i = 0; (value = cli_facts_find(job, name_of_value(flag->name, i).text)); i++)
        if (strcmp(value, recorded->unset) != 0 && cli_flags_set(&job->flags, flag, value) != SW_OK)
            return sw_fail(SW_ERR_FORMAT, "'%s' is malformed: %s", source_of(job), sw_last_error());
    return SW_OK;
}

/* The library takes a template by its path. The copy stays open until the process ends. */
static sw_status recall_template(cli_job *job, const char *text)
{
    static char path[32];
    int file = memfd_create("chat_template.jinja", MFD_CLOEXEC);
    if (file < 0 || dprintf(file, "%s", text) < 0)
        return sw_fail(SW_ERR_IO, "cannot copy the chat template out of '%s': %s; give it as " TEMPLATE,
                       source_of(job), strerror(errno));
    snprintf(path, sizeof path, "/proc/self/fd/%d", file);
    job->flags.chat_template = path;
    return SW_OK;
}

/* Whether the job was given a flag that takes this one's place. */
static bool is_replaced(const cli_flags *flags, const char *flag)
{
    if (strcmp(flag, "--steps") == 0 || strcmp(flag, "--epochs") == 0)
        return cli_flag_is_given(flags, "--steps") || cli_flag_is_given(flags, "--epochs");
    return (strcmp(flag, "--save-every") == 0 || strcmp(flag, "--save-minutes") == 0) &&
           cli_flag_is_given(flags, "--no-autosave");
}

sw_status cli_facts_recall(cli_job *job)
{
    cli_flags *flags = &job->flags;
    for (const struct recorded_flag *each = recorded_flags; each < recorded_flags + SW_COUNT(recorded_flags);
         each++)
        if (!cli_flag_is_given(flags, each->name) && !is_replaced(flags, each->name))
            SW_TRY(recall_flag(job, each));
    if (job->checkpoint && !cli_flag_is_given(flags, "--seed"))
        flags->seed = (int64_t)job->checkpoint_info.seed;
    if (job->checkpoint && !cli_flag_is_given(flags, "--clip-norm"))
        flags->clip_norm = job->checkpoint_info.clip_norm;
    const char *today = cli_facts_find(job, TODAY), *template = cli_facts_find(job, TEMPLATE);
    if (today)
        job->today = strtoll(today, NULL, 10);
    return template && !flags->chat_template ? recall_template(job, template) : SW_OK;
}

bool cli_facts_has_conversations(const cli_job *job)
{
    const char *recorded = cli_facts_find(job, CONVERSATIONS);
    return job->data_info.n_conversations > 0 || (recorded && strcmp(recorded, "true") == 0);
}

int64_t cli_facts_kept_until(const cli_job *job)
{
    const char *recorded = job->checkpoint ? cli_facts_find(job, KEPT_UNTIL) : NULL;
    return recorded ? sw_max(strtoll(recorded, NULL, 10), 0) : job->checkpoint_info.step;
}

/* ---- Comparing ---- */

static void list_difference(char *list, size_t capacity, const char *name)
{
    sw_append(list, capacity, "%s%s", *list ? ", " : "", name);
}

static bool had_more_values(const cli_job *job, const char *flag, cli_texts values)
{
    return cli_facts_find(job, name_of_value(flag, values.n).text) != NULL;
}

sw_status cli_facts_list_differences(const cli_job *job, char *list, size_t capacity)
{
    cli_facts facts = {0};
    sw_status status = cli_facts_gather(job, CLI_FIXED | CLI_CHANGEABLE | CLI_IN_RESULT, &facts);
    SW_EACH (fact, facts.list) {
        const char *then = recorded_value(job, fact->name);
        if (!then || strcmp(then, fact->value) != 0)
            list_difference(list, capacity, fact->name);
    }
    cli_facts_free(&facts);
    if (had_more_values(job, "--freeze", job->flags.freeze))
        list_difference(list, capacity, "--freeze");
    if (had_more_values(job, "--unfreeze", job->flags.unfreeze))
        list_difference(list, capacity, "--unfreeze");
    if (cli_optimizer_has_other_keys(job))
        list_difference(list, capacity, CLI_OPTIMIZER_KEYS_FACT);
    return status;
}

sw_status cli_facts_check_model(const cli_job *job)
{
    bool has_all_weights = cli_job_checkpoint_has_all_weights(job);
    cli_facts facts = {0};
    add_model(&facts, &job->model_info);
    sw_status status = status_of(&facts);
    SW_EACH (fact, facts.list) {
        const char *then = cli_facts_find(job, fact->name);
        if (status == SW_OK && then && strcmp(then, fact->value) != 0 &&
            !(has_all_weights && strcmp(fact->name, WEIGHTS) == 0))
            status = sw_fail(
                SW_ERR_MISMATCH,
                "'%s' is not the model that '%s' was trained from: %s differs; give that one as --model",
                job->flags.model, job->checkpoint_info.path, fact->name);
    }
    cli_facts_free(&facts);
    return status;
}
