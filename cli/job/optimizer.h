/* Chooses the optimizer, its rates and its weight decay, from the flags, the model and the checkpoint. */
#ifndef SW_CLI_JOB_OPTIMIZER_H
#define SW_CLI_JOB_OPTIMIZER_H

#include "cli/job/job.h"

/* The facts under which a checkpoint records the rates. Release 0.1.0 has only the first, if it was given. */
#define CLI_LR_FACT "--lr"
#define CLI_WHOLE_LR_FACT "the rate of parameters that train whole"
#define CLI_ADAMW_LR_FACT "Muon's adamw_lr"
#define CLI_OPTIMIZER_FACT "the optimizer's name"
#define CLI_OPTIMIZER_KEYS_FACT "the optimizer's options"

/* Peak rates. */
typedef struct cli_rates {
    double lr;       /* of the adapters, or without them of all parameters */
    double whole_lr; /* of the parameters that are not adapters */
    double adamw_lr; /* of what Muon leaves to AdamW; NaN with another optimizer */
} cli_rates;

typedef struct cli_optimizer {
    char name[32];
    char text[CLI_OPTIMIZER_BYTES]; /* for the trainer, with the rates and the decay */
    cli_rates rates;
    cli_rates recorded; /* the checkpoint's; NaN without one */
    const char *source; /* where the rate comes from, for people */
    bool decays_all;    /* norms and biases too, which only a run begun by release 0.1.0 does */
} cli_optimizer;

/* Local, for a job that has its graph. What is wrong in --optimizer is left for the trainer to report. */
void cli_optimizer_choose(const cli_job *job, cli_optimizer *optimizer);

/* Local. Whether --optimizer or --weight-decay sets a key to a value that the job's marked facts lack. */
bool cli_optimizer_has_other_keys(const cli_job *job);

/* Local. Prints the line that names the optimizer and its rates. */
void cli_optimizer_announce(const cli_job *job);

#endif
