#include "cli/facts.h"

#include "cli/print.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#define CONFIG "the model's config.json"
#define WEIGHTS "the digest of the model's weights"
#define UNSET "the default"

__attribute__((format(printf, 3, 4))) static void add(cli_facts *facts, const char *name, const char *format,
                                                      ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(facts->values[facts->n], sizeof *facts->values, format, arguments);
    va_end(arguments);
    facts->at[facts->n] = (sw_fact){name, facts->values[facts->n]};
    facts->n++;
}

static void add_real(cli_facts *facts, const char *name, double value)
{
    add(facts, name, "%s", isnan(value) ? UNSET : cli_json_real(value).text);
}

static void add_model(cli_facts *facts, const sw_model_info *model)
{
    facts->at[facts->n++] = (sw_fact){CONFIG, model->config};
    add(facts, WEIGHTS, model->has_weights ? "%016" PRIx64 : "none", model->weights_digest);
}

/* Causes come before their effects: another --seq-len also changes how the data is cut. */
void cli_facts_gather(const cli_job *job, cli_facts *facts)
{
    const cli_flags *flags = &job->flags;
    add_model(facts, &job->model_info);
    add(facts, "--seq-len", "%" PRId64, job->seq_len);
    add(facts, "--batch", "%" PRId64, flags->batch);
    add(facts, "--no-shuffle", "%s", flags->no_shuffle ? "true" : "false");
    add(facts, "the data", "%" PRId64 " targets with the digest %016" PRIx64, job->data_info.n_targets,
        job->data_info.digest);
    add_real(facts, "--dropout", flags->dropout);
    add_real(facts, "--lr", flags->lr);
    add(facts, "--schedule", "%s",
        flags->schedule == SW_SCHEDULE_CONSTANT ? "constant"
        : flags->schedule == SW_SCHEDULE_LINEAR ? "linear"
                                                : "cosine");
    add(facts, "--warmup", "%" PRId64, flags->warmup);
    add(facts, "--lora-rank", "%" PRId64, flags->lora_rank);
    add_real(facts, "--lora-alpha", flags->lora_alpha);
    facts->at[facts->n++] = (sw_fact){"--lora-targets", flags->lora_targets ? flags->lora_targets : UNSET};
}

/* NULL if the checkpoint has none, as when a program of the user's wrote it. */
static const char *recall(const sw_checkpoint_info *checkpoint, const char *name)
{
    for (const sw_fact *fact = checkpoint->facts; fact < checkpoint->facts + checkpoint->n_facts; fact++)
        if (strcmp(fact->name, name) == 0 && strcmp(fact->value, UNSET) != 0)
            return fact->value;
    return NULL;
}

void cli_facts_recall_adapters(const sw_checkpoint_info *checkpoint, cli_flags *flags)
{
    const char *rank = recall(checkpoint, "--lora-rank"), *alpha = recall(checkpoint, "--lora-alpha");
    flags->lora_rank = rank ? strtoll(rank, NULL, 10) : 0;
    flags->lora_alpha = alpha ? strtod(alpha, NULL) : NAN;
    flags->lora_targets = recall(checkpoint, "--lora-targets");
}

sw_status cli_facts_check_model(const cli_job *job)
{
    const sw_checkpoint_info *checkpoint = &job->checkpoint_info;
    bool has_all_weights = cli_job_checkpoint_has_all_weights(job);
    cli_facts facts = {0};
    add_model(&facts, &job->model_info);
    for (const sw_fact *fact = facts.at; fact < facts.at + facts.n; fact++) {
        const char *then = recall(checkpoint, fact->name);
        if (then && strcmp(then, fact->value) != 0 && !(has_all_weights && strcmp(fact->name, WEIGHTS) == 0))
            return sw_fail(
                SW_ERR_MISMATCH,
                "'%s' is not the model that '%s' was trained from: %s differs; give that one as --model",
                job->flags.model, checkpoint->path, fact->name);
    }
    return SW_OK;
}
