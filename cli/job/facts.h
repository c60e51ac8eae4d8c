/* What the command's checkpoints record besides the trainer. The names and the values' spellings are part of
 * the format. All of these functions are local. */
#ifndef SW_CLI_JOB_FACTS_H
#define SW_CLI_JOB_FACTS_H

#include "base/list.h"
#include "cli/job/job.h"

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
    CLI_IN_RESULT = 1 << 2,  /* must repeat it if finished; otherwise the trainer judges it */
    CLI_FREE = 1 << 3,       /* may change it */
    CLI_IN_MARK = 1 << 4,    /* needs it only from a mark, as a checkpoint has it elsewhere */
    CLI_IN_CHECKPOINT = CLI_FIXED | CLI_CHANGEABLE | CLI_IN_RESULT | CLI_FREE,
} cli_fact_kind;

/* Lists the facts of some kinds, for a job that has its model and its data. Free them even after a failure.
 */
sw_status cli_facts_gather(const cli_job *job, unsigned kinds, cli_facts *facts);
void cli_facts_free(cli_facts *facts);

/* Returns a fact of the job's checkpoint or, without one, of the mark that an earlier job left. It is NULL
 * for a flag that was left out, and for a fact that was not recorded, as when a program of the user's wrote
 * the checkpoint. */
const char *cli_facts_find(const cli_job *job, const char *name);

/* Gives the flags that were left out the values of the checkpoint's run, and the job that run's date. Call it
 * before the model is opened. The flags then point into the checkpoint, and --chat-template names a copy in
 * memory of the run's template. */
sw_status cli_facts_recall(cli_job *job);

/* Whether the job's data, or any that its checkpoint was trained on, has conversations. */
bool cli_facts_has_conversations(const cli_job *job);

/* The checkpoints up to this step were asked for, so a run that takes temporary ones leaves them alone. */
int64_t cli_facts_kept_until(const cli_job *job);

/* Appends to `list` the names of all that shapes the job's result and differs from its marked facts. */
sw_status cli_facts_list_differences(const cli_job *job, char *list, size_t capacity);

/* Fails if the job's model is not the one that its checkpoint's run started from. */
sw_status cli_facts_check_model(const cli_job *job);

#endif
