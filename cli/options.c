/* From flags to a trainer's options, the same for the subcommands that run a step and the one that predicts
 * it. */
#include "cli/job.h"
#include "cli/print.h"

#include <math.h>

/* torch.optim's rate of 1e-3 suits random weights and ruins trained ones. This is transformers' default. */
#define FINE_TUNING_OPTIMIZER "adamw:lr=5e-5"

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
    if (!trainer->forward_only) {
        trainer->optimizer =
            !flags->optimizer && job->model_info.has_weights ? FINE_TUNING_OPTIMIZER : flags->optimizer;
        trainer->clip_norm = flags->clip_norm;
    }
    if (!trainer->forward_only && !isnan(flags->weight_decay)) {
        snprintf(options->decay, sizeof options->decay, "weight_decay=%s",
                 cli_json_real(flags->weight_decay).text);
        options->groups[0] = (sw_group){.min_dims = 2, .settings = options->decay};
        options->groups[1] = (sw_group){.settings = "weight_decay=0"};
        trainer->groups = options->groups;
        trainer->n_groups = 2;
    }
}
