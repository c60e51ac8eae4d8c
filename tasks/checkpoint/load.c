/* From a checkpoint into a trainer, whatever the layouts of the two. Each rank goes through the parts, and
 * takes from each excerpt what lies in its own shard. */
#include "tasks/checkpoint/changes.h"

#include "formats/budget.h"

typedef struct taking {
    const sw_part_file *part;
    const sw_excerpt *excerpt;
    const sw_content *content;
    sw_cover *cover;
} taking;

static sw_status take_run(void *user, const sw_value *parameter, int64_t first, int64_t count, float *stored)
{
    (void)parameter;
    const taking *t = user;
    return sw_excerpt_read(t->part, t->excerpt, t->content->stripe, (sw_range){first, first + count}, stored,
                           t->cover);
}

static sw_status take_part(const sw_part_file *part, sw_trainer *trainer, sw_cover *cover)
{
    SW_EACH (excerpt, part->excerpts) {
        const sw_value *parameter = sw_graph_find_parameter(trainer->job.graph, excerpt->parameter);
        sw_content all[SW_MOST_CONTENTS];
        const sw_content *end = all + sw_saved_contents(trainer, parameter, false, all);
        for (const sw_content *content = all; content < end; content++) {
            if (strcmp(content->name, excerpt->content) != 0)
                continue;
            sw_range near = sw_stripe_part(content->stripe, sw_excerpt_extent(excerpt));
            SW_TRY(sw_content_visit(trainer, content, sw_overlap(near, sw_content_own_shard(content)),
                                    SW_UPDATES, take_run, &(taking){part, excerpt, content, cover}));
        }
    }
    return SW_OK;
}

static sw_status expect_run(void *user, const sw_stored_run *run)
{
    const taking *t = user;
    sw_cover_add(t->cover, sw_value_name(t->content->parameter), t->content->name, run->elements);
    return SW_OK;
}

/* Returns what the parts must cover. */
static sw_cover give_up_contents(const sw_checkpoint *checkpoint, sw_trainer *trainer)
{
    sw_cover cover = {0};
    trainer->published = false;
    SW_EACH (parameter, trainer->job.graph->parameters) {
        if (!sw_checkpoint_has(checkpoint, sw_value_name(*parameter), "weight", NULL))
            continue;
        trainer->initialised[(*parameter)->ordinal] = true;
        sw_content all[SW_MOST_CONTENTS];
        for (size_t i = 0, n = sw_saved_contents(trainer, *parameter, false, all); i < n; i++)
            sw_content_locate(trainer, &all[i], sw_content_own_shard(&all[i]), expect_run,
                              &(taking){.content = &all[i], .cover = &cover});
    }
    return cover;
}

static sw_status take_shards(const sw_checkpoint *checkpoint, sw_trainer *trainer)
{
    sw_cover expected = give_up_contents(checkpoint, trainer), found = {0};
    size_t n_parts = json_array_size(checkpoint->manifest.parts);
    for (size_t i = 0; i < n_parts; i++) { /* each rank starts elsewhere, so that they do not queue at one */
        sw_part_file part;
        sw_budget_suspend(true);
        sw_status status = sw_part_open(&part, &checkpoint->manifest, checkpoint->path.text,
                                        (i + (size_t)trainer->context->rank) % n_parts);
        sw_budget_suspend(false);
        if (status == SW_OK)
            status = take_part(&part, trainer, &found);
        sw_part_close(&part);
        SW_TRY(status);
    }
    return sw_cover_equals(found, expected) ? SW_OK : sw_checkpoint_fail_cover(checkpoint);
}

sw_status sw_checkpoint_load_with(const sw_checkpoint *checkpoint, sw_trainer *trainer,
                                  const sw_resume_options *options)
{
    SW_WITH_TURN;
    if (!trainer)
        return sw_fail(SW_ERR_ARGUMENT, "sw_checkpoint_load: the trainer is NULL");
    sw_context *context = trainer->context;
    if (!checkpoint)
        return sw_context_meet(context, SW_IN_RESUME, 0,
                               sw_fail(SW_ERR_ARGUMENT, "sw_checkpoint_load: the checkpoint is NULL"));
    SW_TRY(sw_context_meet(context, SW_IN_RESUME, checkpoint->manifest.checksum + trainer->serial,
                           sw_compare_trainer(checkpoint, trainer, options)));
    SW_TRY(sw_failures_settle(trainer));
    if (trainer->job.training)
        sw_record_restore(checkpoint, trainer);
    return sw_agree(context, take_shards(checkpoint, trainer));
}

sw_status sw_checkpoint_load(const sw_checkpoint *checkpoint, sw_trainer *trainer)
{
    return sw_checkpoint_load_with(checkpoint, trainer, NULL);
}
