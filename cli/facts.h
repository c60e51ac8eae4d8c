/* What the command's checkpoints record besides the trainer. The names and the values' spellings are part of
 * the format. All of these functions are local. */
#ifndef SW_CLI_FACTS_H
#define SW_CLI_FACTS_H

#include "base/list.h"
#include "cli/job.h"

#define CLI_SEQUENCES_FACT "sequences in an epoch"
#define CLI_DATA_OFFSET_FACT "the batch's number less the step's"

/* A list that owns its texts. It starts zeroed. */
typedef struct cli_facts {
    SW_LIST(sw_fact) list;
    bool lacks_memory;
} cli_facts;

/* Bits, for what a resumed run may do with a fact. */
typedef enum cli_fact_kind {
    CLI_FIXED = 1 << 0,      /* must repeat it */
    CLI_CHANGEABLE = 1 << 1, /* may change it with --accept-changes */
    CLI_FREE = 1 << 2,       /* may change it, or has it compared in another way */
} cli_fact_kind;

/* Lists the facts of some kinds, for a job that has its model and its data. Free them even after a failure.
 */
sw_status cli_facts_gather(const cli_job *job, unsigned kinds, cli_facts *facts);
void cli_facts_free(cli_facts *facts);

/* Returns a fact of the job's checkpoint. It is NULL for a flag that was left out, without a checkpoint, or
 * if that lacks the fact, as when a program of the user's wrote it. */
const char *cli_facts_find(const cli_job *job, const char *name);

/* Gives the flags that were left out the values of the checkpoint's run, and the job that run's date. Call it
 * before the model is opened. The flags then point into the checkpoint, and --chat-template names a copy in
 * memory of the run's template. */
sw_status cli_facts_recall(cli_job *job);

/* Whether the job's data, or any that its checkpoint was trained on, has conversations. */
bool cli_facts_has_conversations(const cli_job *job);

/* Fails if the job's model is not the one that its checkpoint's run started from. */
sw_status cli_facts_check_model(const cli_job *job);

#endif
