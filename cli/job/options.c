/* From flags to a trainer's options, the same for the subcommands that run a step and the one that predicts
 * it. */
#include "cli/common/print.h"
#include "cli/job/optimizer.h"

#include <string.h>

/* The groups are the adapters, the other matrices, and the norms and biases. */
static void choose_optimizer(const cli_job *job, cli_options *options)
{
    cli_optimizer optimizer;
    cli_optimizer_choose(job, &optimizer);
    memcpy(options->optimizer, optimizer.text, sizeof options->optimizer);
    cli_word whole_lr = cli_json_real(optimizer.rates.whole_lr);
    snprintf(options->matrices, sizeof options->matrices, "lr=%s", whole_lr.text);
    snprintf(options->vectors, sizeof options->vectors, "lr=%s%s", whole_lr.text,
             optimizer.decays_all ? "" : ",weight_decay=0");
    options->groups[0] = (sw_group){.pattern = "*.lora_[AB].weight"};
    options->groups[1] = (sw_group){.min_dims = 2, .settings = options->matrices};
    options->groups[2] = (sw_group){.settings = options->vectors};
    options->trainer.optimizer = options->optimizer;
    options->trainer.groups = options->groups;
    options->trainer.n_groups = CLI_N_GROUPS;
    options->trainer.clip_norm = job->flags.clip_norm;
}

void cli_options_make(const cli_job *job, int64_t batch, cli_options *options)
{
    const cli_flags *flags = &job->flags;
    sw_trainer_options *trainer = &options->trainer;
    *trainer = (sw_trainer_options){.size = sizeof *trainer,
                                    .batch = batch,
                                    .micro_batch = flags->micro_batch,
                                    .precision = (sw_precision)flags->precision,
                                    .seed = (uint64_t)flags->seed,
                                    .forward_only = flags->command->id == CLI_EVAL,
                                    .resumes = job->checkpoint};
    if (!trainer->forward_only)
        choose_optimizer(job, options);
}
