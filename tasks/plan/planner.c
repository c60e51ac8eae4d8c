/* The algorithm: sharded data-parallel training, written as if it ran in sequence. */
#include "tasks/plan/planner.h"

#include "tasks/program/lower.h"
#include "tasks/program/split.h"

#include <stdlib.h>

static void check_size(sw_planner *p)
{
    const sw_plan *plan = p->plan;
    size_t bytes = plan->tasks.n * sizeof(sw_planned_task) + plan->calls.n * 2 * sizeof(sw_planned_call) +
                   plan->views.n * sizeof(sw_view) + plan->messages.n * sizeof(sw_message) +
                   plan->buffers.n * sizeof(sw_buffer);
    if (p->job->most_list_bytes && (int64_t)bytes > p->job->most_list_bytes)
        p->out_of_memory = p->plan->is_too_large = true;
}

static void enter_op(sw_planner *p, const sw_program_op *op)
{
    p->kind = op->origin.backward ? SW_BACKWARD : SW_FORWARD;
    p->unit = op->origin.unit;
    p->selected = op->origin.selected;
}

/* Ops go tile after tile. Every rank passes through, with samples or without, for the collectives' sake.
 */
static void add_ops(sw_planner *p, sw_range ops, int64_t n_tiles)
{
    /* Opening a gradient may start a collective, whose place must not depend on the rank's tiles. */
    for (int64_t s = ops.begin; s < ops.end; s++)
        sw_open_gradients(p, &p->program->ops.at[s], !sw_is_remote_lookup(p, &p->program->ops.at[s]));
    for (int64_t tile = 0; tile < n_tiles && !p->out_of_memory; tile++)
        for (int64_t s = ops.begin; s < ops.end; s++) {
            const sw_program_op *op = &p->program->ops.at[s];
            bool remote = sw_is_remote_lookup(p, op), leaf = op->codelet->flags & SW_LEAF;
            enter_op(p, op);
            if (op->codelet->flags & SW_COLLECTIVE)
                sw_add_exchanges(p, op);
            else if (!remote && !leaf)
                sw_add_tile(p, op, tile, n_tiles);
            else if (tile == 0)
                (leaf ? sw_add_leaf : sw_add_remote_lookup)(p, op);
            if (tile == n_tiles - 1)
                sw_close_gradients(p, s);
            check_size(p);
        }
}

static void add_span(sw_planner *p, const sw_span *span)
{
    const sw_program *program = p->program;
    int64_t prefetch = sw_min(p->plan->choice.prefetch, (int64_t)p->outline.spans.n);
    /* Nothing may queue ahead of a step's first need. */
    sw_add_unshards(p, p->span == 0 && span->looks_up ? 0 : p->span + prefetch);
    for (int64_t s = span->ops.begin; s < span->ops.end;) {
        int32_t loop = program->ops.at[s].origin.loop;
        sw_range ops = {s, s + 1};
        while (loop && ops.end < span->ops.end && program->ops.at[ops.end].origin.loop == loop)
            ops.end++;
        p->selected = program->ops.at[s].origin.selected;
        int64_t rows = sw_length(sw_micro_samples(p, p->rank)) * program->ops.at[s].positions;
        int64_t wanted = sw_max(p->job->tiles, loop ? sw_ceil_div(rows, program->loop_rows) : 1);
        add_ops(p, ops, sw_count_tiles(p, wanted));
        if (p->out_of_memory)
            return;
        s = ops.end;
    }
    sw_add_reduce_scatter(p);
    sw_add_sums(p, p->span - prefetch); /* gradients get as long on the wire as weights do */
}

static void add_step(sw_planner *p)
{
    sw_add_empty_report(p);
    if (p->program->training && p->job->graph->loss.n_terms > 1)
        sw_add_term_counts(p);
    for (p->micro_batch = 0; p->micro_batch < p->n_planned && !p->out_of_memory; p->micro_batch++) {
        for (size_t t = 0; t <= p->program->tensors.n; t++)
            p->tensors[t].n = 0;
        p->exchanged_until = NULL;
        SW_EACH (span, p->outline.spans) {
            add_span(p, span);
            if (p->out_of_memory)
                return;
            p->span++;
        }
    }
    sw_add_sums(p, INT64_MAX);
    sw_add_global_norm(p);
    if (p->program->training)
        sw_add_updates(p);
}

/* ---- Bookkeeping around it ---- */

static bool start_routine(sw_planner *p)
{
    const sw_sharding *sharding = p->sharding;
    p->open = calloc((size_t)(SW_TILE_STRANDS + p->job->tiles), sizeof *p->open);
    p->tensors = calloc(p->program->tensors.n + 1, sizeof *p->tensors);
    p->buckets = calloc(sharding->buckets.n + 1, sizeof *p->buckets);
    p->blocks = calloc(sharding->blocks.n + 1, sizeof *p->blocks);
    p->written = calloc(sharding->pieces.n + 1, sizeof *p->written);
    if (!p->open || !p->tensors || !p->buckets || !p->blocks || !p->written)
        return false;
    for (int64_t strand = 0; strand < SW_TILE_STRANDS + p->job->tiles; strand++)
        sw_end_task(p, strand);
    return sw_outline_build(p);
}

static void end_routine(sw_planner *p)
{
    for (size_t t = 0; p->tensors && t <= p->program->tensors.n; t++)
        free(p->tensors[t].at);
    free(p->open);
    free(p->tensors);
    free(p->buckets);
    free(p->blocks);
    free(p->written);
    free(p->gatherings.at);
    free(p->reductions.at);
    free(p->replications.at);
    free(p->queued_sums.at);
    sw_outline_free(&p->outline);
}

static bool add_routine(sw_planner p, sw_routine routine, const sw_program *program)
{
    p.routine = routine;
    p.program = program;
    p.plan->routines[routine].begin = (int64_t)p.plan->tasks.n;
    p.out_of_memory |= !start_routine(&p);
    if (!p.out_of_memory)
        (routine == SW_PUBLISH ? sw_add_publishing : add_step)(&p);
    p.plan->routines[routine].end = (int64_t)p.plan->tasks.n;
    end_routine(&p);
    return !p.out_of_memory;
}

static sw_status add_routines(sw_planner *p, sw_program *programs)
{
    const sw_job *job = p->job;
    sw_plan *plan = p->plan;
    unsigned all = sw_goals_of(job);
    const unsigned goals[SW_N_ROUTINES] = {[SW_PUBLISH] = all, /* the sharding must suit every routine */
                                           [SW_INFER] = all & SW_FOR_OUTPUTS,
                                           [SW_EVALUATE] = all & SW_FOR_LOSS,
                                           [SW_TRAIN] = job->training ? SW_FOR_LOSS | SW_FOR_GRADIENTS : 0};
    SW_TRY(sw_graph_split(job, p->rank, &plan->part));
    const sw_graph *graph = plan->part ? plan->part : job->graph;
    for (int routine = 0; routine < SW_N_ROUTINES; routine++)
        if (goals[routine])
            SW_TRY(sw_lower(job, graph, goals[routine], &programs[routine]));
    SW_TRY(sw_sharding_build(job, graph, &programs[SW_PUBLISH], p->rank, &plan->sharding));
    if (job->training)
        SW_TRY(sw_add_recomputation(&programs[SW_TRAIN], plan->choice.recompute));

    plan->homes = calloc(plan->sharding.buckets.n + 1, sizeof *plan->homes);
    if (!plan->homes || !SW_PUSH(plan->buffers, (sw_buffer){0}))
        return sw_fail_memory("the plan");
    p->program = &programs[SW_PUBLISH];
    sw_choose_tilings(p);
    sw_add_homes(p);
    for (sw_routine routine = 0; routine < SW_N_ROUTINES; routine++)
        if (goals[routine] && !add_routine(*p, routine, &programs[routine]))
            return sw_fail_memory("the plan");
    int n_at_once = job->n_workers + job->offloads; /* a gradient crosses while the next is computed */
    return sw_lay_out_memory(plan, n_at_once) && sw_find_memory_nodes(job, p->rank, plan)
               ? SW_OK
               : sw_fail_memory("the plan");
}

sw_status sw_plan_build(const sw_job *job, int rank, sw_choice choice, int64_t micro_batch_limit,
                        sw_plan *plan)
{
    *plan = (sw_plan){.choice = choice, .is_trial = micro_batch_limit < INT64_MAX};
    int64_t n_micro_batches = sw_job_n_micro_batches(job, &choice);
    if (job->most_planned)
        micro_batch_limit = sw_min(micro_batch_limit, job->most_planned);
    sw_planner planner = {.job = job,
                          .rank = rank,
                          .plan = plan,
                          .sharding = &plan->sharding,
                          .n_micro_batches = n_micro_batches,
                          .n_planned = sw_job_packs(job) ? 1 : sw_min(n_micro_batches, micro_batch_limit)};
    plan->n_micro_batches = planner.n_planned;
    sw_program programs[SW_N_ROUTINES] = {0};
    sw_status status = add_routines(&planner, programs);
    for (int routine = 0; routine < SW_N_ROUTINES; routine++)
        sw_program_free(&programs[routine]);
    return status;
}
