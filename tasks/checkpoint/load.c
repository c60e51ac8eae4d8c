/* From a checkpoint into a trainer, whatever the layouts of the two. Each rank takes what lies in its own
 * shards: from the parts if it sees them, and otherwise from the first rank that does. */
#include "tasks/checkpoint/changes.h"

#include "tasks/checkpoint/download.h"
#include "tasks/checkpoint/needs.h"

#include <stdlib.h>

typedef struct loader {
    const sw_checkpoint *checkpoint;
    sw_trainer *trainer;
    bool *sees; /* by rank */
    sw_needs needs;
    sw_part_reader reader;
    sw_download download;
} loader;

typedef struct taking {
    loader *from;
    const sw_need *need;
    const sw_content *content;
    sw_cover *cover;
} taking;

static sw_status take_run(void *user, const sw_value *parameter, int64_t first, int64_t count, float *stored)
{
    const taking *t = user;
    const sw_checkpoint *checkpoint = t->from->checkpoint;
    sw_intersection intersection = t->need->intersection;
    intersection.wanted = (sw_range){first, first + count};
    sw_intersection_cover(intersection, sw_value_name(parameter), t->content->name, t->cover);
    if (!checkpoint->is_visible)
        return sw_download_read(&t->from->download, t->need->part, intersection, stored);
    SW_TRY(
        sw_part_reader_open(&t->from->reader, &checkpoint->manifest, checkpoint->path.text, t->need->part));
    return sw_intersection_read(&t->from->reader.file, intersection, stored);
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

static sw_status take_shards(loader *l)
{
    sw_cover expected = give_up_contents(l->checkpoint, l->trainer), found = {0};
    SW_EACH (need, l->needs) {
        sw_content content = sw_need_content(need, l->trainer);
        SW_TRY(sw_content_visit(l->trainer, &content, need->intersection.wanted, SW_UPDATES, take_run,
                                &(taking){l, need, &content, &found}));
    }
    return sw_cover_equals(found, expected) ? SW_OK : sw_checkpoint_fail_cover(l->checkpoint);
}

/* Collective. The checkpoint may have been opened by other ranks than the trainer's, or by each alone. */
static sw_status find_server(loader *l)
{
    sw_context *context = l->trainer->context;
    if (!(l->sees = calloc((size_t)context->n_ranks, sizeof *l->sees)))
        return sw_agree(context, sw_fail_memory("the list of ranks"));
    SW_TRY(sw_agree(context, SW_OK));
    SW_TRY(sw_context_break(context, sw_transport_all_gather(context->transport, &l->checkpoint->is_visible,
                                                             sizeof *l->sees, l->sees)));
    const bool *first = memchr(l->sees, true, (size_t)context->n_ranks);
    if (!first)
        return sw_fail(SW_ERR_IO, "no rank of the trainer sees '%s'; open it with the trainer's context",
                       l->checkpoint->path.text);
    if (!memchr(l->sees, false, (size_t)context->n_ranks))
        return SW_OK;
    int server = (int)(first - l->sees);
    int n_chunks = context->rank == server ? SW_MOST_CHUNKS : !l->checkpoint->is_visible;
    l->download = (sw_download){context, server, n_chunks ? sw_chunks_create(n_chunks) : NULL};
    return sw_agree(context, n_chunks && !l->download.chunk ? sw_fail_memory("loading a checkpoint") : SW_OK);
}

/* Collective. */
static sw_status load_shards(loader *l)
{
    sw_context *context = l->trainer->context;
    SW_TRY(find_server(l));
    SW_TRY(sw_needs_find(l->checkpoint, l->trainer, l->sees, &l->needs));
    sw_error failure = {0};
    sw_error_keep(&failure, take_shards(l));
    if (l->download.chunk)
        sw_error_keep(&failure, l->checkpoint->is_visible
                                    ? sw_download_serve(context, l->checkpoint, l->sees, l->download.chunk)
                                    : sw_download_end(&l->download));
    return sw_agree(context, sw_error_raise(&failure));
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
    loader l = {checkpoint, .trainer = trainer};
    sw_status status = load_shards(&l);
    sw_chunks_destroy(l.download.chunk, context);
    sw_file_close(&l.reader.file);
    free(l.needs.at);
    free(l.sees);
    return status;
}

sw_status sw_checkpoint_load(const sw_checkpoint *checkpoint, sw_trainer *trainer)
{
    return sw_checkpoint_load_with(checkpoint, trainer, NULL);
}
