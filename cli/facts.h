/* What the command's checkpoints record besides the trainer, and a resumed run must repeat. The names and the
 * values' spellings are part of the format. */
#ifndef SW_CLI_FACTS_H
#define SW_CLI_FACTS_H

#include "cli/job.h"

enum { CLI_MOST_FACTS = 16 };

/* It starts zeroed, stays where it was made, and points into the job. */
typedef struct cli_facts {
    sw_fact at[CLI_MOST_FACTS];
    size_t n;
    char values[CLI_MOST_FACTS][128];
} cli_facts;

/* Of a job that has its model and its data. */
void cli_facts_gather(const cli_job *job, cli_facts *facts);

/* Sets the LoRA flags as the checkpoint's run had them. They then point into the checkpoint. */
void cli_facts_recall_adapters(const sw_checkpoint_info *checkpoint, cli_flags *flags);

/* Fails if the job's model is not the one that its checkpoint's run started from. */
sw_status cli_facts_check_model(const cli_job *job);

#endif
