#include "tasks/trainer/contents.h"

#include "base/random.h"
#include "base/text.h"
#include "sched/bounce_buffer.h"

#include <stdlib.h>

static sw_shape at_least_one_axis(sw_shape shape)
{
    return shape.n_dims ? shape : SW_SHAPE(1);
}

size_t sw_contents_list(const sw_trainer *trainer, const sw_value *parameter, sw_content *all)
{
    const sw_placed_parameter *placed = &trainer->plan.sharding.parameters[parameter->ordinal];
    const sw_optimizer *optimizer = trainer->job.memberships[parameter->ordinal].optimizer;
    sw_content next = {parameter,
                       "weight",
                       SW_HOLDS_WEIGHTS,
                       .shape = at_least_one_axis(parameter->signature.shape),
                       .stripe = placed->stripe,
                       .width = placed->width,
                       .placed = placed};
    size_t n = 0;
    all[n++] = next;
    if (!placed->storage.is_trainable)
        return n;
    next.name = "grad";
    next.kind = SW_HOLDS_GRADIENT;
    all[n++] = next;

    next.kind = SW_HOLDS_COUNTER;
    next.shape = SW_SHAPE(1);
    next.stripe = sw_whole_stripe(1);
    next.width = 0;
    for (next.index = 0; next.index < SW_MAX_COUNTERS; next.index++) {
        next.name = next.index == SW_STEP_COUNTER ? "step" : optimizer->kind->counters[next.index];
        if (next.name)
            all[n++] = next;
    }
    next.kind = SW_HOLDS_STATE;
    for (next.index = 0; next.index < SW_MAX_STATES; next.index++) {
        bool common;
        if (!sw_state_shape(optimizer, next.index, parameter->signature.shape, &next.shape, &common))
            continue;
        next.name = optimizer->kind->states[next.index].name;
        next.shape = at_least_one_axis(next.shape);
        bool divided = trainer->job.divided[parameter->ordinal]; /* then it has the parameter's shape */
        next.stripe = divided ? placed->stripe : sw_whole_stripe(sw_shape_size(next.shape));
        next.width = divided ? placed->width : common ? 0 : sw_shape_size(next.shape) / next.shape.dims[0];
        all[n++] = next;
    }
    return n;
}

const char *sw_trainer_content_name(const sw_trainer *trainer, const sw_value *parameter, size_t index)
{
    sw_content all[SW_MOST_CONTENTS];
    if (!trainer || sw_expect_parameter(trainer->job.graph, parameter) != SW_OK)
        return NULL;
    return index < sw_contents_list(trainer, parameter, all) ? all[index].name : NULL;
}

sw_status sw_content_find(const sw_trainer *trainer, const sw_value *parameter, const char *name,
                          sw_content *content)
{
    SW_TRY(sw_expect_parameter(trainer->job.graph, parameter));
    sw_content all[SW_MOST_CONTENTS];
    size_t n = sw_contents_list(trainer, parameter, all);
    for (size_t i = 0; name && i < n; i++)
        if (strcmp(name, all[i].name) == 0) {
            *content = all[i];
            return SW_OK;
        }
    char names[256] = "";
    for (size_t i = 0; i < n; i++)
        sw_append(names, sizeof names, "%s%s", i ? ", " : "", all[i].name);
    return sw_fail(SW_ERR_ARGUMENT, "the parameter '%s' has no '%.64s'; it %shas %s",
                   sw_value_name(parameter), name ? name : "", n == 1 ? "is not trained, and only " : "",
                   names);
}

static sw_range elements_of_rows(const sw_content *content, sw_range rows)
{
    if (content->width)
        return (sw_range){rows.begin * content->width, rows.end * content->width};
    return (sw_range){0, sw_length(rows) || content->kind == SW_HOLDS_COUNTER ? sw_shape_size(content->shape)
                                                                              : 0};
}

sw_range sw_content_shard(const sw_content *content, int owner)
{
    const sw_placed_parameter *placed = content->placed;
    return elements_of_rows(content,
                            sw_rows_of_elements(placed, sw_owned_by(placed->flat, owner, placed->elements)));
}

bool sw_content_is_spare(const sw_content *content)
{
    const sw_placed_parameter *placed = content->placed;
    int owner = placed->storage.owners->peers.index;
    return !content->width && owner > 0 &&
           (content->kind == SW_HOLDS_COUNTER ||
            sw_shard_start(placed->flat, owner) > placed->elements.begin);
}

sw_status sw_trainer_content_shard(const sw_trainer *trainer, const sw_value *parameter, const char *content,
                                   sw_shape *shape, int64_t *first, int64_t *count)
{
    if (!trainer)
        return sw_fail(SW_ERR_ARGUMENT, "sw_trainer_content_shard: the trainer is NULL");
    sw_content found;
    SW_TRY(sw_content_find(trainer, parameter, content, &found));
    sw_range shard = sw_content_own_shard(&found);
    if (shape)
        *shape = found.shape;
    if (first)
        *first = shard.begin;
    if (count)
        *count = sw_length(shard);
    return SW_OK;
}

sw_status sw_trainer_part(const sw_trainer *trainer, const sw_value *parameter, int64_t *period,
                          int64_t *first, int64_t *count)
{
    if (!trainer || !period || !first || !count)
        return sw_fail(SW_ERR_ARGUMENT, "sw_trainer_part: an argument is NULL");
    SW_TRY(sw_expect_parameter(trainer->job.graph, parameter));
    sw_stripe stripe = trainer->plan.sharding.parameters[parameter->ordinal].stripe;
    *period = stripe.period;
    *first = stripe.kept.begin;
    *count = sw_length(stripe.kept);
    return SW_OK;
}

uint64_t sw_content_key(const sw_trainer *trainer, const sw_value *parameter, const char *name)
{
    return sw_random_named(sw_random(trainer->serial, parameter ? (uint64_t)parameter->ordinal + 1 : 0),
                           name ? name : "");
}

/* ---- Visiting ---- */

typedef struct visitor {
    const sw_trainer *trainer;
    const sw_content *content;
    sw_range elements;
    sw_stored_run_fn *found;
    void *user;
} visitor;

/* `view` holds the elements `held`. */
static sw_status visit_view(const visitor *v, sw_view view, sw_range held)
{
    sw_range run = sw_overlap(held, v->elements);
    if (sw_length(run) == 0)
        return SW_OK;
    const sw_trainer *trainer = v->trainer;
    int32_t slot = trainer->plan.buffers.at[view.buffer].slot;
    const sw_attachment *away =
        trainer->plan.slot_nodes[slot] == SW_ON_ACCELERATOR ? &trainer->context->attachment : NULL;
    return v->found(v->user, &(sw_stored_run){&trainer->slots.at[slot], away,
                                              view.first + (run.begin - held.begin), run});
}

static sw_status visit_weights(const visitor *v)
{
    const sw_plan *plan = &v->trainer->plan;
    const sw_placed_parameter *placed = v->content->placed;
    for (int64_t b = placed->buckets.begin; b < placed->buckets.end; b++) {
        sw_range own = plan->sharding.buckets.at[b].own;
        SW_TRY(visit_view(v, plan->shards[b].master,
                          (sw_range){own.begin - placed->elements.begin, own.end - placed->elements.begin}));
    }
    return SW_OK;
}

sw_status sw_content_locate(const sw_trainer *trainer, const sw_content *content, sw_range elements,
                            sw_stored_run_fn *found, void *user)
{
    const sw_plan *plan = &trainer->plan;
    visitor v = {trainer, content, elements, found, user};
    if (content->kind == SW_HOLDS_WEIGHTS)
        return visit_weights(&v);
    if (content->kind == SW_HOLDS_COUNTER) {
        int64_t first =
            sw_counters_of(&trainer->job.memberships[content->parameter->ordinal]) + content->index;
        return visit_view(&v, (sw_view){plan->counters, .first = first}, (sw_range){0, 1});
    }
    int which = content->kind == SW_HOLDS_GRADIENT ? SW_GRADIENT_VIEW : SW_FIRST_STATE_VIEW + content->index;
    for (int64_t piece = content->placed->pieces.begin; piece < content->placed->pieces.end; piece++) {
        sw_view view = sw_piece_view(plan, piece, which);
        if (view.buffer)
            SW_TRY(visit_view(&v, view, elements_of_rows(content, plan->sharding.pieces.at[piece].rows)));
    }
    return SW_OK;
}

typedef struct loan {
    sw_context *context;
    float *bounce_buffer;
    const sw_value *parameter;
    sw_mode mode;
    sw_source_fn *visit;
    void *user;
} loan;

/* A run is only a part of its slot, whose rest must be kept. */
static sw_mode slot_mode(const loan *to)
{
    return to->mode | SW_READS;
}

static sw_status lend_pieces(const loan *to, const sw_stored_run *run, float *room)
{
    for (int64_t done = 0, n; done < sw_length(run->elements); done += n) {
        n = sw_min(SW_BOUNCE_FLOATS, sw_length(run->elements) - done);
        sw_range floats = {run->first + done, run->first + done + n};
        if (to->mode & SW_READS)
            SW_TRY(sw_context_break(to->context, sw_bounce_fetch(run->away, run->slot, floats, room)));
        SW_TRY(to->visit(to->user, to->parameter, run->elements.begin + done, n, room));
        if (to->mode & SW_WRITES)
            SW_TRY(sw_context_break(to->context, sw_bounce_store(run->away, run->slot, floats, room)));
    }
    return SW_OK;
}

/* Its own failures break the job, as not every caller can report one. */
static sw_status lend_through_bounce_buffer(const loan *to, const sw_stored_run *run)
{
    starpu_data_acquire_on_node(run->slot->handle, (int)run->away->node, sw_starpu_mode(slot_mode(to)));
    sw_status status = sw_context_break(to->context, sw_slot_await(run->slot, true, slot_mode(to)));
    if (status == SW_OK)
        status = lend_pieces(to, run, to->bounce_buffer);
    starpu_data_release_on_node(run->slot->handle, (int)run->away->node);
    return status;
}

static sw_status lend(void *user, const sw_stored_run *run)
{
    const loan *to = user;
    if (run->away)
        return lend_through_bounce_buffer(to, run);
    float *data = (float *)sw_slot_acquire(run->slot, slot_mode(to)) + run->first;
    sw_status status = sw_context_break(to->context, sw_slot_await(run->slot, false, slot_mode(to)));
    if (status == SW_OK)
        status = to->visit(to->user, to->parameter, run->elements.begin, sw_length(run->elements), data);
    sw_slot_release(run->slot);
    return status;
}

sw_status sw_content_visit(sw_trainer *trainer, const sw_content *content, sw_range elements, sw_mode mode,
                           sw_source_fn *visit, void *user)
{
    return sw_content_locate(
        trainer, content, elements, lend,
        &(loan){trainer->context, trainer->bounce_buffer, content->parameter, mode, visit, user});
}
