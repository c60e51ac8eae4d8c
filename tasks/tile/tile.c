/* Carries out a schedule's actions, one after another. */
#include "tasks/tile/gradients.h"

#include <stdlib.h>

/* The ops go tile after tile. Every rank passes through, with samples or without, for the collectives' sake.
 * The ops before *exchanged_until have been added already, along with an earlier exchange. */
static void add_tiles(sw_tiler *t, sw_range ops, const sw_program_op **exchanged_until)
{
    const sw_program_op *first = t->program->ops.at + ops.begin, *end = t->program->ops.at + ops.end;
    /* Opening a gradient may start a collective, whose place must not depend on the rank's tiles. */
    for (t->op = first; t->op < end; t->op++)
        sw_open_gradients(t);
    t->op = first;
    int64_t n_tiles = sw_count_tiles(t);
    for (int64_t tile = 0; tile < n_tiles && !t->work->out_of_memory; tile++)
        for (t->op = first; t->op < end; t->op++) {
            unsigned flags = t->op->codelet->flags;
            bool is_at_owners = sw_is_lookup_at_owners(t->sharding, t->program, t->op);
            if (flags & SW_COLLECTIVE)
                *exchanged_until = t->op < *exchanged_until ? *exchanged_until : sw_add_exchanges(t);
            else if (!is_at_owners && !(flags & SW_LEAF))
                sw_add_tile(t, tile, n_tiles);
            else if (tile == 0)
                (is_at_owners ? sw_add_lookup_at_owners : sw_add_leaf)(t);
            if (tile < n_tiles - 1)
                continue;
            sw_add_joined_terms(t);
            sw_close_gradients(t);
        }
}

/* The ops of a loop are tiled together, and any other op by itself. */
static void add_ops(sw_tiler *t, sw_range ops, const sw_program_op **exchanged_until)
{
    const sw_program_op *all = t->program->ops.at;
    for (sw_range run = {ops.begin, ops.begin}; run.begin < ops.end && !t->work->out_of_memory;
         run.begin = run.end) {
        int32_t loop = all[run.end++].origin.loop;
        while (loop && run.end < ops.end && all[run.end].origin.loop == loop)
            run.end++;
        add_tiles(t, run, exchanged_until);
    }
}

static void add_actions(sw_tiler *t)
{
    const sw_program_op *exchanged_until = t->program->ops.at;
    int64_t computing = -1; /* This is the visit that computed last. */
    SW_EACH (action, t->schedule->actions) {
        const sw_visit *visit = action->kind < SW_DO_BEGIN ? &t->schedule->visits.at[action->visit] : NULL;
        if (t->work->out_of_memory)
            return;
        switch (action->kind) {
        case SW_DO_UNSHARD:
        case SW_DO_PREFETCH:
            sw_add_unshard(t, action);
            break;
        case SW_DO_FORWARD:
        case SW_DO_BACKWARD:
            if (action->visit != computing)
                sw_add_item(t->work, SW_WORK_VISIT, computing = action->visit);
            sw_gradients_enter(t, action);
            add_ops(t, action->kind == SW_DO_FORWARD ? visit->forward : visit->backward, &exchanged_until);
            break;
        case SW_DO_RESHARD:
            sw_reshard(t, visit);
            break;
        case SW_DO_REDUCE_SCATTER:
            sw_add_reduce_scatter(t, action->visit);
            break;
        case SW_DO_ACCUMULATE:
            sw_add_accumulation(t, action);
            break;
        case SW_DO_BEGIN:
            sw_add_beginning(t);
            break;
        case SW_DO_NORM:
            sw_add_replica_sums(t, INT64_MAX);
            sw_hand_weights_on(t);
            sw_add_norm(t);
            break;
        case SW_DO_UPDATE:
            sw_add_updates(t);
            break;
        default:
            sw_add_publishing(t);
        }
    }
}

static void add_routine(sw_tiler t, sw_routine routine)
{
    sw_add_item(t.work, SW_WORK_ROUTINE, routine);
    if (sw_activations_create(&t) && sw_gathered_create(&t) && sw_gradients_create(&t))
        add_actions(&t);
    else
        t.work->out_of_memory = true;
    free(t.terms.at);
    sw_activations_destroy(&t);
    sw_gathered_destroy(&t);
    sw_gradients_destroy(&t);
}

sw_status sw_tile_schedules(const sw_job *job, int rank, const sw_choice *choice, const sw_sharding *sharding,
                            const sw_program *programs, const sw_step_schedule *schedules, sw_tiled *tiled)
{
    *tiled = (sw_tiled){.work = {job, .fills = {1, 1}},
                        .shards = calloc(sharding->buckets.n + 1, sizeof(sw_shard_storage))};
    if (!tiled->shards || !SW_PUSH(tiled->work.buffers, (sw_buffer){0}))
        return sw_fail_memory("the plan");
    sw_tiler t = {job,
                  rank,
                  choice,
                  sw_job_n_micro_batches(job, choice),
                  sharding,
                  &programs[SW_PUBLISH],
                  .tiled = tiled,
                  .work = &tiled->work};
    sw_choose_tilings(&t);
    sw_add_shards(&t);
    for (sw_routine routine = 0; routine < SW_N_ROUTINES; routine++) {
        t.program = &programs[routine];
        t.schedule = &schedules[routine];
        if (t.schedule->actions.n && !tiled->work.out_of_memory)
            add_routine(t, routine);
    }
    return tiled->work.out_of_memory ? sw_fail_memory("the plan") : SW_OK;
}

void sw_tiled_free(sw_tiled *tiled)
{
    sw_work_free(&tiled->work);
    free(tiled->collectives.at);
    free(tiled->payloads.at);
    free(tiled->waits.at);
    free(tiled->messages.at);
    free(tiled->shards);
    *tiled = (sw_tiled){0};
}
