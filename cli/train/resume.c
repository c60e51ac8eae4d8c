#include "cli/train/resume.h"

#include "base/text.h"
#include "cli/common/print.h"
#include "cli/job/facts.h"
#include "cli/job/optimizer.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

static const int64_t MOST_DATA_OFFSET = INT64_MAX / 4;

/* A longer run stretches its schedule, and so raises the rate. A rise by the first factor is named. One by
 * the second can undo what the decay has gained, so it needs consent. */
static const double NOTABLE_RISE = 1.5, HARMFUL_RISE = 20;

sw_status cli_resume_settings(cli_job *job)
{
    if (!job->checkpoint && !job->marked_facts)
        return SW_OK;
    SW_TRY(cli_job_agree(job, cli_facts_recall(job)));
    /* One rank may have left out a flag that another gave at its default, which looked the same before. */
    return cli_compare_flags(job->context, &job->flags);
}

/* Release 0.1.0 did not record --freeze, but its checkpoints say which parameters were trained. */
static void freeze_as_before(cli_job *job)
{
    if (job->flags.freeze.n > 0 || job->flags.unfreeze.n > 0)
        return;
    for (size_t i = 0; i < sw_graph_n_parameters(job->graph); i++) {
        sw_value *parameter = sw_graph_parameter(job->graph, i);
        if (!sw_checkpoint_optimizer(job->checkpoint, sw_value_name(parameter)))
            sw_freeze(job->graph, parameter);
    }
}

/* ---- Changes ---- */

static void list_change(void *user, const char *change)
{
    cli_changes *changes = user;
    if (changes->n < SW_COUNT(changes->at))
        sw_append(changes->at[changes->n++], sizeof *changes->at, "%s", change);
}

static void compare_number(cli_changes *changes, const char *name, double then, double now)
{
    char change[sizeof *changes->at];
    snprintf(change, sizeof change, "%s has changed: the checkpoint has %s, and this run %s", name,
             cli_json_real(then).text, cli_json_real(now).text);
    if (islessgreater(then, now))
        list_change(changes, change);
}

static sw_status compare_facts(const cli_job *job, cli_fact_kind kind, cli_changes *changes)
{
    const sw_resume_options options = {sizeof options, kind == CLI_CHANGEABLE, list_change, changes};
    cli_facts facts = {0};
    sw_status status = cli_facts_gather(job, kind, &facts);
    if (status == SW_OK)
        status = sw_checkpoint_compare_facts(job->checkpoint, facts.list.at, facts.list.n, &options);
    cli_facts_free(&facts);
    return status;
}

static sw_status find_changes(const cli_job *job, cli_changes *changes)
{
    SW_TRY(compare_facts(job, CLI_FIXED, changes));
    cli_optimizer optimizer;
    cli_optimizer_choose(job, &optimizer);
    compare_number(changes, CLI_LR_FACT, optimizer.recorded.lr, optimizer.rates.lr);
    compare_number(changes, CLI_ADAMW_LR_FACT, optimizer.recorded.adamw_lr, optimizer.rates.adamw_lr);
    compare_number(changes, "clip_norm", job->checkpoint_info.clip_norm, job->flags.clip_norm);
    return compare_facts(job, CLI_CHANGEABLE, changes);
}

static void join_changes(const cli_changes *changes, char *all, size_t capacity)
{
    for (size_t i = 0; i < changes->n; i++)
        sw_append(all, capacity, "%s%s", i ? "; " : "", changes->at[i]);
}

static sw_status refuse_changes(const cli_job *job, const cli_changes *changes)
{
    char all[SW_MESSAGE_BYTES] = "";
    join_changes(changes, all, sizeof all);
    return sw_fail(SW_ERR_MISMATCH,
                   "this run differs from '%s', so it goes on only with --accept-changes: %s",
                   job->checkpoint_info.path, all);
}

/* ---- The place in the data ---- */

static int64_t recorded_or(const cli_job *job, const char *name, int64_t fallback)
{
    const char *text = cli_facts_find(job, name);
    return text ? strtoll(text, NULL, 10) : fallback;
}

/* The run stays in its epoch. While the order of the sequences is the same, it goes on with the batch that
 * holds the first one that it has not seen. In another order the place means nothing, so the epoch starts
 * again, and no sequence is missed. */
static sw_status find_place(cli_job *job)
{
    const sw_dataset_info *data = &job->data_info;
    int64_t step = job->checkpoint_info.step, n_done, place;
    int64_t old_batch = recorded_or(job, "--batch", job->flags.batch);
    int64_t old_sequences = recorded_or(job, CLI_SEQUENCES_FACT, data->n_sequences);
    const char *old_no_shuffle = cli_facts_find(job, "--no-shuffle");
    bool has_same_order = old_sequences == data->n_sequences &&
                          (!old_no_shuffle || (strcmp(old_no_shuffle, "true") == 0) == job->flags.no_shuffle);
    if (old_batch < 1 || old_sequences < 1 ||
        __builtin_add_overflow(step, recorded_or(job, CLI_DATA_OFFSET_FACT, 0), &n_done) || n_done < 0)
        return sw_fail(SW_ERR_FORMAT, "'%s' is malformed in its place in the data",
                       job->checkpoint_info.path);

    int64_t old_steps_per_epoch = (old_sequences - 1) / old_batch + 1;
    int64_t n_seen = has_same_order ? n_done % old_steps_per_epoch * old_batch : 0;
    if (!sw_checked_mul(n_done / old_steps_per_epoch, data->steps_per_epoch, &place) ||
        place > MOST_DATA_OFFSET)
        return sw_fail(SW_ERR_MISMATCH, "the epochs of '%s' make more steps in this data than can be counted",
                       job->checkpoint_info.path);
    job->data_offset = place + n_seen / job->flags.batch - step;
    return SW_OK;
}

static sw_status compare_here(cli_job *job, cli_changes *changes)
{
    freeze_as_before(job);
    SW_TRY(find_changes(job, changes));
    return changes->n > 0 && !job->flags.accept_changes ? refuse_changes(job, changes) : find_place(job);
}

sw_status cli_resume_compare(cli_job *job, cli_changes *changes)
{
    return job->checkpoint ? cli_job_agree(job, compare_here(job, changes)) : SW_OK;
}

/* ---- A run that has finished ---- */

sw_status cli_resume_compare_finished(cli_job *job, cli_differences *differences)
{
    int64_t offset = recorded_or(job, CLI_DATA_OFFSET_FACT, 0);
    job->data_offset = sw_max(-MOST_DATA_OFFSET, sw_min(offset, MOST_DATA_OFFSET));
    SW_TRY(cli_job_agree(job, cli_facts_list_differences(job, differences->list, sizeof differences->list)));
    return sw_broadcast(job->context, differences, sizeof *differences);
}

sw_status cli_resume_check_same(const cli_job *job, const cli_differences *differences,
                                const cli_changes *changes)
{
    char all[SW_MESSAGE_BYTES] = "";
    join_changes(changes, all, sizeof all);
    if (!*differences->list && !*all)
        return SW_OK;
    return sw_fail(
        SW_ERR_MISMATCH,
        "'%s' holds a finished run that is not this one, so choose another --out. They differ in this: %s",
        job->flags.out, *differences->list ? differences->list : all);
}

/* ---- Loading ---- */

/* A rate that is a fact has been compared already. Release 0.1.0 kept it out of the optimizer's options, so
 * the library would take it for a change. */
sw_status cli_resume_load(cli_job *job)
{
    const sw_resume_options options = {sizeof options, .accept_changes = job->flags.accept_changes ||
                                                                         cli_facts_find(job, CLI_LR_FACT)};
    return job->checkpoint ? sw_checkpoint_load_with(job->checkpoint, job->trainer, &options) : SW_OK;
}

sw_status cli_resume_check_rate(const cli_job *job, double last_lr, double next_lr)
{
    double rise = next_lr / last_lr;
    if (job->checkpoint_info.step <= job->flags.warmup || !(rise > NOTABLE_RISE))
        return SW_OK;
    char change[160];
    snprintf(change, sizeof change, "the new schedule multiplies the rate by %.3g, from %.2e to %.2e", rise,
             last_lr, next_lr);
    if (rise > HARMFUL_RISE && !job->flags.accept_changes)
        return sw_fail(
            SW_ERR_MISMATCH,
            "the run is longer now, so %s; add --accept-changes to go on at that rate, or with a lower --lr",
            change);
    if (job->rank == 0)
        cli_say("%s", change);
    return SW_OK;
}

void cli_resume_tell(const cli_job *job, const cli_changes *changes)
{
    for (size_t i = 0; i < changes->n; i++)
        cli_say("accepted: %s", changes->at[i]);
    int64_t n_done = job->checkpoint_info.step + job->data_offset, per_epoch = job->data_info.steps_per_epoch;
    if (changes->n > 0)
        cli_say("going on with batch %" PRId64 " of %" PRId64 " in epoch %" PRId64, n_done % per_epoch + 1,
                per_epoch, n_done / per_epoch + 1);
}
