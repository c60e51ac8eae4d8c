#include "cli/job/job.h"

#include "cli/common/print.h"
#include "cli/common/signals.h"
#include "cli/job/resumption.h"

#include <inttypes.h>
#include <jansson.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { DEFAULT_SEQ_LEN = 256 };

/* ---- Failures ---- */

sw_status cli_job_agree(const cli_job *job, sw_status status)
{
    return job->context ? sw_agree(job->context, status) : status;
}

/* ---- Starting and ending ---- */

static sw_status read_flags_and_settings(cli_job *job, int argc, char **argv)
{
    SW_TRY(cli_parse(argc, argv, &job->flags));
    SW_TRY(cli_flags_make_settings(&job->flags, &job->settings));
    return cli_resumption_adapt(job);
}

/* The trainer would refuse it too, but only once a model has been fetched and the data read. */
static sw_status check_mesh(const cli_job *job)
{
    sw_mesh *mesh = NULL;
    sw_status status = cli_job_make_mesh(job, &mesh);
    sw_mesh_destroy(mesh);
    return status;
}

sw_status cli_job_start(cli_job *job, int argc, char **argv)
{
    job->argv = argv;
    job->today = time(NULL);
    sw_error own = {0};
    sw_error_keep(&own, read_flags_and_settings(job, argc, argv));
    const cli_flags *flags = &job->flags;
    if (flags->command && flags->command->id == CLI_TRAIN)
        cli_catch_notice();
    SW_TRY(sw_job_join(&job->rank, &job->n_ranks));

    bool idle = own.status != SW_OK || flags->help || flags->version;
    if (job->n_ranks == 1 && (idle || !flags->command->needs_context))
        return sw_error_raise(&own);

    /* Even a rank with a wrong flag joins the context: the others may have none, and would wait for it. */
    SW_TRY(sw_context_create(job->settings, &job->context));
    SW_TRY(sw_agree(job->context, sw_error_raise(&own)));
    SW_TRY(cli_compare_flags(job->context, flags));
    SW_TRY(sw_broadcast(job->context, &job->today, sizeof job->today));
    return !idle && flags->command->needs_context ? check_mesh(job) : SW_OK;
}

const char *cli_job_setting(const cli_job *job, const char *name)
{
    return cli_setting(sw_context_settings(job->context), name);
}

void cli_job_end(cli_job *job)
{
    cli_batch_free(&job->batch);
    sw_saver_destroy(job->saver);
    sw_checkpoint_destroy(job->checkpoint);
    json_decref(job->marked_facts);
    sw_trainer_destroy(job->trainer);
    sw_dataset_destroy(job->val_dataset);
    sw_dataset_destroy(job->dataset);
    sw_graph_destroy(job->graph);
    sw_model_destroy(job->model);
    sw_context_destroy(job->context);
    sw_settings_destroy(job->settings);
    cli_flags_free(&job->flags);
}

/* ---- The graph ---- */

sw_status cli_job_declare_graph(const cli_job *job, int64_t seq_len, bool packed, sw_graph **graph)
{
    const cli_flags *flags = &job->flags;
    const sw_declare_options options = {
        .size = sizeof options,
        .seq_len = seq_len,
        .set_dropout = !isnan(flags->dropout),
        .dropout = flags->dropout,
        .packed = packed,
    };
    sw_graph_destroy(*graph);
    *graph = NULL;
    SW_TRY(sw_graph_create(graph));
    SW_TRY(sw_model_declare(job->model, &options, *graph));
    return cli_freeze(*graph, flags);
}

/* This comes before the data is read, so that a wrong flag is found at once. */
static sw_status declare_here(cli_job *job)
{
    const cli_flags *flags = &job->flags;
    int64_t positions = job->model_info.positions;
    if (flags->seq_len > positions)
        return sw_fail(SW_ERR_SETTING,
                       "--seq-len is %" PRId64 ", but the model '%s' has only %" PRId64
                       " positions; choose at most that",
                       flags->seq_len, flags->model, positions);
    int64_t fallback = positions < DEFAULT_SEQ_LEN ? positions : DEFAULT_SEQ_LEN;
    job->seq_len = flags->seq_len ? flags->seq_len : fallback;
    job->example_len = flags->seq_len ? flags->seq_len : positions;
    return cli_job_declare_graph(job, job->seq_len, false, &job->graph);
}

sw_status cli_job_declare(cli_job *job)
{
    SW_TRY(cli_job_open_model(job));
    return cli_job_agree(job, declare_here(job));
}

static sw_status fit_data(cli_job *job)
{
    SW_TRY(cli_batch_prepare(job));
    return job->batch.longest ? cli_job_declare_graph(job, job->example_len, true, &job->graph) : SW_OK;
}

sw_status cli_job_take_data(cli_job *job, bool shuffle)
{
    SW_TRY(cli_job_open_data(job, shuffle));
    return cli_job_agree(job, fit_data(job));
}

/* ---- Checkpoints ---- */

sw_status cli_job_describe_checkpoint(cli_job *job)
{
    job->checkpoint_info.size = sizeof job->checkpoint_info;
    SW_TRY(sw_checkpoint_describe(job->checkpoint, &job->checkpoint_info));
    if (job->rank == 0 && job->checkpoint_info.warning)
        cli_say("warning: %s", job->checkpoint_info.warning);
    return SW_OK;
}

sw_status cli_job_open_checkpoint(cli_job *job)
{
    SW_TRY(sw_checkpoint_open(job->context, job->flags.checkpoint, &job->checkpoint));
    return cli_job_describe_checkpoint(job);
}

bool cli_job_checkpoint_has_all_weights(const cli_job *job)
{
    const sw_model_info *model = &job->model_info;
    return job->checkpoint_info.n_parameters == model->n_parameters + model->n_adapter_parameters;
}

/* ---- The trainer ---- */

sw_status cli_job_create_trainer(cli_job *job)
{
    const cli_flags *flags = &job->flags;
    int64_t batch = sw_dataset_n_samples(job->dataset, 1); /* less than --batch if the data has no more */
    cli_options options;
    cli_options_make(job, batch, &options);
    cli_batch_describe(&job->batch, &options.trainer);
    SW_TRY(sw_trainer_create(job->context, job->graph, &options.trainer, &job->trainer));
    if (!cli_job_checkpoint_has_all_weights(job))
        SW_TRY(sw_model_load(job->model, job->trainer));

    const sw_model_info *model = &job->model_info;
    if (job->rank == 0) {
        cli_say("model: %s, %s parameters", model->family, cli_quantity((double)model->n_parameters).text);
        if (model->n_adapter_parameters)
            cli_say("lora: %s parameters in adapters of rank %" PRId64,
                    cli_quantity((double)model->n_adapter_parameters).text, flags->lora_rank);
        if (!model->has_weights && !job->checkpoint)
            cli_say("note: '%s' has no weights, so the model starts from random weights", flags->model);
        cli_say("data: %" PRId64 " targets in %" PRId64 " sequences of %s%" PRId64, job->data_info.n_targets,
                job->data_info.n_sequences, job->batch.longest ? "up to " : "",
                job->batch.longest ? job->data_info.longest : job->seq_len);
        cli_note_stranded_cores(job->context);
        if (*sw_trainer_reasons(job->trainer))
            cli_say("chosen: %s", sw_trainer_reasons(job->trainer));
        cli_say("layout: %s", sw_trainer_layout(job->trainer));
        cli_say("settings: %s", sw_trainer_choice(job->trainer));
    }
    return SW_OK;
}

sw_status cli_job_make_mesh(const cli_job *job, sw_mesh **mesh)
{
    const char *text = "auto";
    for (size_t i = 0; i < sw_settings_count(); i++) {
        sw_setting_info info = {.size = sizeof info};
        SW_TRY(sw_settings_describe(sw_context_settings(job->context), i, &info));
        text = strcmp(info.name, "SHARDWEAVE_MESH") == 0 ? info.value : text;
    }
    return cli_job_agree(job, sw_mesh_create(job->context, strcmp(text, "auto") == 0 ? NULL : text, mesh));
}

sw_rank_info cli_rank_info(const sw_context *context, int rank)
{
    sw_rank_info info = {.size = sizeof info};
    sw_context_describe_rank(context, rank, &info);
    return info;
}
