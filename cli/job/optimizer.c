#include "cli/job/optimizer.h"

#include "base/text.h"
#include "cli/common/print.h"
#include "cli/job/facts.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

/* The rates for random weights are torch.optim's, most of which ruin trained weights within a few steps. For
 * those, AdamW has transformers' default, and the others a rate that moves a weight no further in a step. */
typedef struct default_rates {
    const char *name;
    double random, trained, lora;
} default_rates;

static const default_rates defaults[] = {
    {"adamw", 1e-3, 5e-5, 2e-4}, {"adam", 1e-3, 5e-5, 2e-4},    {"adamax", 2e-3, 5e-5, 2e-4},
    {"nadam", 2e-3, 5e-5, 2e-4}, {"radam", 1e-3, 5e-5, 2e-4},   {"adagrad", 1e-2, 5e-5, 5e-4},
    {"adadelta", 1, 1e-2, 1e-1}, {"rmsprop", 1e-2, 1e-5, 5e-5}, {"rprop", 1e-2, 1e-5, 5e-5},
    {"sgd", 1e-3, 1e-3, 1e-2},   {"asgd", 1e-2, 1e-3, 1e-2},    {"adafactor", 1e-2, 2e-4, 1e-2},
    {"muon", 1e-3, 2e-4, 1e-3},
};

static const default_rates *const ADAMW = &defaults[0];

/* Rprop's steps grow from its rate up to step_size2, which is 50 in torch.optim. */
static const double RPROP_MOST_GROWTH = 5;

/* ---- Descriptions, "NAME[:key=value,...]" ---- */

static const char *keys_of(const char *description)
{
    const char *colon = description ? strchr(description, ':') : NULL;
    return colon ? colon + 1 : "";
}

static bool is_named(const char *description, const char *name)
{
    return strcspn(description, ":") == strlen(name) && strncmp(description, name, strlen(name)) == 0;
}

/* Returns where the last value of a key starts, or NULL. */
static const char *find_value(const char *keys, const char *key)
{
    const char *value = NULL;
    size_t length = strlen(key);
    for (const char *at = keys; *(at += strspn(at, ", ")); at += strcspn(at, ","))
        if (strncmp(at, key, length) == 0 && at[length] == '=')
            value = at + length + 1;
    return value;
}

static double number_or(const char *text, double fallback)
{
    return text ? strtod(text, NULL) : fallback;
}

/* The first may be followed by further keys. Numbers are the same however they are spelt. */
static bool is_same_value(const char *listed, const char *value)
{
    char *end;
    double number = strtod(value, &end);
    return end != value ? strtod(listed, NULL) == number
                        : strncasecmp(listed, value, strcspn(listed, ",")) == 0;
}

/* Removes a key from a description that has no spaces. */
static void remove_key(char *description, const char *key, size_t length)
{
    for (char *at = strchr(description, ':') + 1; *at;) {
        size_t pair_length = strcspn(at, ",");
        char *next = at + pair_length + (at[pair_length] == ',');
        if (strncmp(at, key, length) == 0 && at[length] == '=')
            memmove(at, next, strlen(next) + 1);
        else
            at = next;
    }
}

/* The new value of a key replaces the old one. */
static void append_keys(cli_optimizer *optimizer, const char *keys)
{
    for (const char *at = keys; *(at += strspn(at, ", ")); at += strcspn(at, ",")) {
        remove_key(optimizer->text, at, strcspn(at, "=,"));
        bool needs_comma = !strchr(":,", optimizer->text[strlen(optimizer->text) - 1]);
        sw_append(optimizer->text, sizeof optimizer->text, "%s%.*s", needs_comma ? "," : "",
                  (int)strcspn(at, ","), at);
    }
}

static void append_number(cli_optimizer *optimizer, const char *key, double value)
{
    char pair[64];
    snprintf(pair, sizeof pair, "%s=%s", key, cli_json_real(value).text);
    append_keys(optimizer, isnan(value) ? "" : pair);
}

/* ---- What an earlier job trained with ---- */

typedef struct earlier_run {
    const char *description; /* of its optimizer; NULL if there is no such run */
    double weight_decay;
    bool decays_all;
} earlier_run;

static earlier_run find_earlier_run(const cli_job *job)
{
    earlier_run run = {.description = cli_facts_find(job, CLI_OPTIMIZER_KEYS_FACT)};
    run.weight_decay = number_or(find_value(keys_of(run.description), "weight_decay"), NAN);
    for (size_t i = 0; i < sw_graph_n_parameters(job->graph); i++) {
        const sw_value *parameter = sw_graph_parameter(job->graph, i);
        const char *description = sw_checkpoint_optimizer(job->checkpoint, sw_value_name(parameter));
        if (!description)
            continue;
        if (!run.description || is_named(description, "muon")) /* and not the AdamW beside it */
            run.description = description;
        double decay = number_or(find_value(keys_of(description), "weight_decay"), 0);
        run.weight_decay = fmax(run.weight_decay, decay);
        run.decays_all |= decay > 0 && sw_value_shape(parameter).n_dims < 2;
    }
    return run;
}

/* Release 0.1.0 had one rate for everything, which was --lr or else the optimizer's. */
static cli_rates recorded_rates(const cli_job *job, const earlier_run *run)
{
    double own = number_or(find_value(keys_of(run->description), "lr"), NAN);
    double lr = number_or(cli_facts_find(job, CLI_LR_FACT), own);
    return (cli_rates){lr, number_or(cli_facts_find(job, CLI_WHOLE_LR_FACT), lr),
                       number_or(cli_facts_find(job, CLI_ADAMW_LR_FACT), lr)};
}

/* ---- Choosing ---- */

static bool has_adapters(const cli_job *job)
{
    return job->model_info.n_adapter_parameters > 0;
}

/* An unknown name gets AdamW's rates, and is refused later. */
static cli_rates default_rates_of(const cli_job *job, const char *name, const char *keys)
{
    const default_rates *row = ADAMW;
    for (size_t i = 0; i < SW_COUNT(defaults); i++)
        if (strcmp(defaults[i].name, name) == 0)
            row = &defaults[i];
    if (!job->model_info.has_weights)
        return (cli_rates){row->random, row->random, ADAMW->random};

    const char *adjustment = find_value(keys, "adjust_lr_fn");
    if (adjustment && strncmp(adjustment, "match_rms_adamw", strlen("match_rms_adamw")) == 0)
        row = ADAMW;
    /* RMSprop's momentum adds steps up, where Adam's averages them. */
    double momentum = strcmp(name, "rmsprop") == 0 ? number_or(find_value(keys, "momentum"), 0) : 0;
    double factor = fmin(fmax(1 - momentum, 0.01), 1);
    return (cli_rates){factor * (has_adapters(job) ? row->lora : row->trained), factor * row->trained,
                       ADAMW->trained};
}

/* When a resumed run's rate changes, its other rates change in proportion. */
static cli_rates rates_from(cli_rates before, double lr)
{
    if (lr == before.lr)
        return before;
    if (before.lr == 0)
        return (cli_rates){lr, lr, fmin(lr, ADAMW->trained)};
    return (cli_rates){lr, lr * (before.whole_lr / before.lr), lr * (before.adamw_lr / before.lr)};
}

static void choose_rates(const cli_job *job, const char *keys, cli_optimizer *optimizer)
{
    double given = isnan(job->flags.lr) ? number_or(find_value(keys, "lr"), NAN) : job->flags.lr;
    cli_rates usual = default_rates_of(job, optimizer->name, keys), *rates = &optimizer->rates;
    bool resumes = !isnan(optimizer->recorded.lr);
    if (resumes)
        *rates = rates_from(optimizer->recorded, isnan(given) ? optimizer->recorded.lr : given);
    else
        *rates = isnan(given) ? usual : (cli_rates){given, given, fmin(given, usual.adamw_lr)};
    bool is_muon = strcmp(optimizer->name, "muon") == 0;
    rates->adamw_lr = is_muon ? number_or(find_value(keys, "adamw_lr"), rates->adamw_lr) : NAN;
    optimizer->source = !isnan(given)                  ? "as given"
                        : resumes && job->checkpoint   ? "as in the checkpoint"
                        : resumes                      ? "as when the run first started"
                        : !job->model_info.has_weights ? "the default for training from scratch"
                        : has_adapters(job)            ? "the default for LoRA"
                                                       : "the default for trained weights";

    if (strcmp(optimizer->name, "rprop") == 0 && isnan(given) && !resumes && job->model_info.has_weights)
        append_number(optimizer, "step_size2",
                      fmax(RPROP_MOST_GROWTH * rates->lr, number_or(find_value(keys, "step_size1"), 0)));
}

static void choose_name(const cli_job *job, const earlier_run *run, cli_optimizer *optimizer)
{
    const char *recorded = cli_facts_find(job, CLI_OPTIMIZER_FACT);
    const char *description = job->flags.optimizer ? job->flags.optimizer
                              : recorded           ? recorded
                              : run->description   ? run->description
                                                   : ADAMW->name;
    int length = (int)strcspn(description, ":");
    snprintf(optimizer->text, sizeof optimizer->text, "%.*s:", length, description);
    snprintf(optimizer->name, sizeof optimizer->name, "%.*s", length, description);
    for (char *letter = optimizer->name; *letter; letter++)
        *letter = (char)tolower((unsigned char)*letter);
}

void cli_optimizer_choose(const cli_job *job, cli_optimizer *optimizer)
{
    const char *keys = keys_of(job->flags.optimizer);
    earlier_run run = find_earlier_run(job);
    *optimizer = (cli_optimizer){.recorded = recorded_rates(job, &run), .decays_all = run.decays_all};
    choose_name(job, &run, optimizer);
    const char *earlier_name = cli_facts_find(job, CLI_OPTIMIZER_FACT);
    if (run.description && is_named(run.description, optimizer->name))
        append_keys(optimizer, keys_of(run.description));
    else if (!job->checkpoint && earlier_name && strcmp(earlier_name, optimizer->name) != 0)
        optimizer->recorded =
            (cli_rates){NAN, NAN, NAN}; /* the run starts again, with rates that suit this one */
    append_number(optimizer, "weight_decay", run.weight_decay);
    choose_rates(job, keys, optimizer);
    append_number(optimizer, "adamw_lr", optimizer->rates.adamw_lr);
    append_keys(optimizer, keys);
    append_number(optimizer, "weight_decay", job->flags.weight_decay);
    append_number(optimizer, "lr", optimizer->rates.lr);
}

bool cli_optimizer_has_other_keys(const cli_job *job)
{
    cli_optimizer optimizer;
    cli_optimizer_choose(job, &optimizer);
    const char *earlier_keys = keys_of(cli_facts_find(job, CLI_OPTIMIZER_KEYS_FACT));
    for (char *rest = strchr(optimizer.text, ':') + 1, *value; (value = strsep(&rest, ","));) {
        const char *key = strsep(&value, "="), *then = find_value(earlier_keys, key);
        if (value && strcmp(key, "lr") != 0 && !(then && is_same_value(then, value)))
            return true;
    }
    return false;
}

void cli_optimizer_announce(const cli_job *job)
{
    cli_optimizer optimizer;
    cli_optimizer_choose(job, &optimizer);
    const cli_rates *rates = &optimizer.rates;
    bool trains_whole = !has_adapters(job) || job->flags.unfreeze.n > 0;
    char others[160] = "";
    if (trains_whole && rates->whole_lr != rates->lr)
        sw_append(others, sizeof others, "; %g for the parameters that train whole", rates->whole_lr);
    if (trains_whole && !isnan(rates->adamw_lr))
        sw_append(others, sizeof others, "; %g for those that it leaves to adamw", rates->adamw_lr);
    cli_say("optimizer: %s at a peak rate of %g, %s%s", optimizer.name, rates->lr, optimizer.source, others);
}
