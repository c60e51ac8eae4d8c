#include "tasks/checkpoint/needs.h"

#include "formats/budget.h"

/* Excerpts that one rank tells the others of. A batch that is not full is that rank's last. */
typedef struct batch {
    size_t n;
    sw_need at[64];
} batch;

typedef struct finder {
    const sw_trainer *trainer;
    sw_needs *needs;
    batch batch;
    sw_error failure; /* this rank's own, after which it still takes part */
} finder;

sw_content sw_need_content(const sw_need *need, const sw_trainer *trainer)
{
    sw_content all[SW_MOST_CONTENTS];
    sw_saved_contents(trainer, trainer->job.graph->parameters.at[need->parameter], false, all);
    return all[need->content];
}

static void keep_if_needed(finder *f, sw_need need)
{
    sw_content content = sw_need_content(&need, f->trainer);
    need.intersection =
        sw_intersection_for(need.intersection, content.stripe, sw_content_own_shard(&content));
    if (sw_intersection_count(need.intersection) > 0 && !SW_PUSH(*f->needs, need))
        sw_error_keep(&f->failure, sw_fail_memory("a checkpoint's contents"));
}

/* Collective. It fails only if the job has, and so do the next three. */
static sw_status share_batch(finder *f, int teller)
{
    sw_context *context = f->trainer->context;
    SW_TRY(sw_context_break(context,
                            sw_transport_broadcast(context->transport, teller, &f->batch, sizeof f->batch)));
    for (size_t i = 0; i < f->batch.n; i++)
        keep_if_needed(f, f->batch.at[i]);
    return SW_OK;
}

static sw_status listen_to(finder *f, int teller)
{
    do
        SW_TRY(share_batch(f, teller));
    while (f->batch.n == SW_COUNT(f->batch.at));
    return SW_OK;
}

static sw_status tell_of_part(finder *f, const sw_part_file *part, size_t index)
{
    SW_EACH (excerpt, part->excerpts) {
        const sw_value *parameter = sw_graph_find_parameter(f->trainer->job.graph, excerpt->parameter);
        sw_content all[SW_MOST_CONTENTS];
        for (size_t i = 0, n = sw_saved_contents(f->trainer, parameter, false, all); i < n; i++)
            if (strcmp(all[i].name, excerpt->content) == 0)
                f->batch.at[f->batch.n++] =
                    (sw_need){index, parameter->ordinal, (int32_t)i, sw_intersection_of(excerpt)};
        if (f->batch.n == SW_COUNT(f->batch.at)) {
            SW_TRY(share_batch(f, f->trainer->context->rank));
            f->batch.n = 0;
        }
    }
    return SW_OK;
}

/* A part's header falls to the rank that has checked its first block. */
static sw_status tell(finder *f, const sw_checkpoint *checkpoint, sw_range blocks)
{
    const sw_manifest *manifest = &checkpoint->manifest;
    f->batch.n = 0;
    int64_t first = 0;
    for (size_t i = 0; first < blocks.end; first += sw_manifest_n_blocks(manifest, i++)) {
        if (first < blocks.begin)
            continue;
        sw_part_file part;
        sw_budget_suspend(true);
        sw_error_keep(&f->failure, sw_part_open(&part, manifest, checkpoint->path.text, i));
        sw_budget_suspend(false);
        sw_status status = f->failure.status == SW_OK ? tell_of_part(f, &part, i) : SW_OK;
        sw_part_close(&part);
        SW_TRY(status);
    }
    return share_batch(f, f->trainer->context->rank);
}

sw_status sw_needs_find(const sw_checkpoint *checkpoint, const sw_trainer *trainer, const bool *sees,
                        sw_needs *needs)
{
    sw_context *context = trainer->context;
    finder f = {trainer, .needs = needs};
    int n_seeing = 0, index = 0;
    for (int rank = 0; rank < context->n_ranks; rank++) {
        n_seeing += sees[rank];
        index += sees[rank] && rank < context->rank;
    }
    for (int rank = 0; rank < context->n_ranks; rank++)
        if (sees[rank])
            SW_TRY(rank == context->rank
                       ? tell(&f, checkpoint,
                              sw_manifest_partition_blocks(&checkpoint->manifest, n_seeing, index))
                       : listen_to(&f, rank));
    return sw_agree(context, sw_error_raise(&f.failure));
}
