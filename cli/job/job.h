/* One rank's part in a run of the command: the handles that it holds, and the set-up that subcommands share.
 */
#ifndef SW_CLI_JOB_JOB_H
#define SW_CLI_JOB_JOB_H

#include "base/error.h"
#include "base/numbers.h"
#include "cli/common/flags.h"
#include "cli/job/batch.h"

#include <limits.h>

/* Starts zeroed. */
typedef struct cli_job {
    char **argv;
    cli_flags flags;
    int rank, n_ranks;
    sw_settings *settings;
    sw_context *context; /* NULL where a single rank runs a subcommand that needs none */

    const char *model_name; /* --model as it was given */
    char model_folder[PATH_MAX];
    char model_origin[PATH_MAX];  /* the folder's absolute path when the job started, or empty */
    char template_file[PATH_MAX]; /* --chat-template, or this host's copy of rank 0's */
    sw_model *model;
    sw_model_info model_info;
    sw_graph *graph;
    int64_t seq_len;     /* of the sequences that a stream of text is cut into */
    int64_t example_len; /* the most positions of an example */
    int64_t today; /* what chat templates take for the date, as a time_t; a resumed run keeps its first day */

    sw_dataset *dataset, *val_dataset;
    sw_dataset_info data_info;
    int64_t
        data_offset; /* step s trains on the dataset's batch s + this; 0 unless --accept-changes moved it */

    sw_saver *saver;
    double lock_patience_s;    /* how long it waits for an earlier job to release --out */
    bool is_restart;           /* launch has resumed the run, and knows rank 0's --out to be the run's */
    sw_checkpoint *checkpoint; /* that it resumes, or works on */
    sw_checkpoint_info checkpoint_info;
    struct json_t *marked_facts; /* of an earlier job in --out, if it left no checkpoint to take them from */
    bool has_stopped;            /* early, on request, and saved */

    sw_trainer *trainer;
    cli_batch batch;
} cli_job;

/* All of these are collective, and fail on every rank or on none. */

/* Joins the job, reads the flags and the settings, and makes the context. */
sw_status cli_job_start(cli_job *job, int argc, char **argv);
void cli_job_end(cli_job *job);

/* Leaves a folder in flags.model, fetching the model first if that names one on the Hub. On a rank that lacks
 * the model or --chat-template, those flags then name copies of rank 0's. */
sw_status cli_job_locate_model(cli_job *job);

/* Opens --model; the second also declares it into the graph. They work without a context. */
sw_status cli_job_open_model(cli_job *job);
sw_status cli_job_declare(cli_job *job);

/* Local. Replaces a graph, which may be NULL, by one of the open model for sequences of this length. */
sw_status cli_job_declare_graph(const cli_job *job, int64_t seq_len, bool packed, sw_graph **graph);

/* Local. Applies --freeze to a declared model. */
sw_status cli_freeze(sw_graph *graph, const cli_flags *flags);

/* Local. The options for saving the model, once the data is open. */
sw_save_options cli_save_options(const cli_job *job);

/* Local. Fails on rank 0 if --fields is given, but no data file has fields. */
sw_status cli_check_fields(const cli_job *job);

/* Opens --data, and --val-data if that was given. */
sw_status cli_job_open_data(cli_job *job, bool shuffle);

/* The same for a declared model. It prepares the batches, and declares the model again if they are packed. */
sw_status cli_job_take_data(cli_job *job, bool shuffle);

/* Opens --checkpoint. The second is for one that is open: it sets the info, and gives any warning. */
sw_status cli_job_open_checkpoint(cli_job *job);
sw_status cli_job_describe_checkpoint(cli_job *job);

/* Local. False without a checkpoint, or if it leaves frozen weights to the model. */
bool cli_job_checkpoint_has_all_weights(const cli_job *job);

/* Makes the trainer and loads the model's weights, unless the checkpoint will replace them all. */
sw_status cli_job_create_trainer(cli_job *job);

/* Local. The value of a setting in the job's context, or NULL without one. */
const char *cli_job_setting(const cli_job *job, const char *name);

/* As sw_agree(), with or without a context. */
sw_status cli_job_agree(const cli_job *job, sw_status status);

typedef struct cli_evaluation {
    double loss; /* the mean over the targets */
    int64_t n_targets, n_positions;
    double seconds;
} cli_evaluation;

/* Collective. The loss of one batch, without dropout. Give its status to cli_job_explain(). */
sw_status cli_evaluate_batch(cli_job *job, sw_dataset *dataset, int64_t step, sw_step_result *result);

/* Collective. One pass over a dataset of the job, without dropout. Give its status to cli_job_explain(). */
sw_status cli_evaluate(cli_job *job, sw_dataset *dataset, cli_evaluation *sum);

/* Collective. The mesh that the settings name, or plain sharding where they leave it to the planner. */
sw_status cli_job_make_mesh(const cli_job *job, sw_mesh **mesh);

/* Local. Returns what sw_context_describe_rank() says. */
sw_rank_info cli_rank_info(const sw_context *context, int rank);

/* Local. Says so if the launcher's binding or StarPU's limit on workers leaves cores unused. */
void cli_note_stranded_cores(const sw_context *context);

/* Local. Each is an sw_progress_fn. */
void cli_show_sending_data(void *user, int64_t done_bytes, int64_t total_bytes);
void cli_show_tokenizing(void *user, int64_t done_bytes, int64_t total_bytes);

enum { CLI_N_GROUPS = 3, CLI_OPTIMIZER_BYTES = 1100 };

/* Options with what they point to, so they stay where they were made. */
typedef struct cli_options {
    sw_trainer_options trainer;
    sw_group groups[CLI_N_GROUPS];
    char optimizer[CLI_OPTIMIZER_BYTES], matrices[64], vectors[64];
} cli_options;

/* Local. */
void cli_options_make(const cli_job *job, int64_t batch, cli_options *options);

/* ---- The subcommands ---- */

sw_status cli_train(cli_job *job);
sw_status cli_eval(cli_job *job);
sw_status cli_generate(cli_job *job);
sw_status cli_data(cli_job *job);
sw_status cli_tokenize(cli_job *job);
sw_status cli_inspect(cli_job *job);
sw_status cli_export(cli_job *job);
sw_status cli_plan(cli_job *job);
sw_status cli_topology(cli_job *job);
sw_status cli_env(cli_job *job);

#endif
