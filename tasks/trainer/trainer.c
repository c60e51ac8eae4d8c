/* Creating and destroying a trainer, and its small queries. */
#include "tasks/trainer/trainer.h"

#include "base/clock.h"
#include "context/memory_loan.h"
#include "mesh/host_memory.h"
#include "tasks/choice/priorities.h"
#include "tasks/choice/refusal.h"
#include "tasks/choice/survey.h"
#include "tasks/choice/trial.h"
#include "tasks/program/lower.h"

#include <malloc.h>
#include <math.h>
#include <stdlib.h>

/* Collective. The room for packed samples follows the tiles, so each rank must know the others'. */
static sw_status gather_tiles(sw_context *context, sw_job *job)
{
    double own = job->tiles ? job->tiles[context->rank] : (double)job->most_tiles;
    double *by_rank = calloc((size_t)context->n_ranks, sizeof *by_rank);
    sw_status status = sw_agree(context, by_rank ? SW_OK : sw_fail_memory("the ranks' tiles"));
    if (status == SW_OK)
        status =
            sw_context_break(context, sw_transport_all_gather(context->transport, &own, sizeof own, by_rank));
    if (status == SW_OK)
        sw_job_set_tiles(job, by_rank);
    else
        free(by_rank);
    return status;
}

/* Collective. Ranks may differ in workers and processors; the job takes what suits them all. */
static sw_status settle_job(sw_trainer *trainer, const sw_trainer_options *options, const sw_grain *grain)
{
    sw_context *context = trainer->context;
    sw_job *job = &trainer->job;
    sw_trainer_options given;
    sw_struct_import(&given, sizeof given, options, "sw_trainer_options");
    enum { ANY_FP32, ANY_ACCELERATOR, N };
    int64_t over_ranks[N] = {
        [ANY_FP32] = job->compute_type == SW_F32, [ANY_ACCELERATOR] = job->device->driver != NULL};
    SW_TRY(sw_context_break(context, sw_transport_max(context->transport, over_ranks, N)));
    SW_TRY(gather_tiles(context, job));
    sw_job_set_grain(job, over_ranks[ANY_ACCELERATOR]);
    if (grain)
        job->grain = *grain;
    if (given.precision == SW_PRECISION_AUTO)
        sw_job_set_precision(job, !over_ranks[ANY_FP32]);
    return sw_agree(context, sw_compare_jobs(context, job));
}

static sw_status vote(void *voters, int64_t *values, int n)
{
    sw_context *context = voters;
    return sw_context_break(context, sw_transport_max(context->transport, values, n));
}

static sw_status tune_job(sw_trainer *trainer, const sw_budget *budget)
{
    sw_survey survey;
    sw_status status = sw_survey_take(trainer->context, &trainer->job, &survey, &budget->ranks[0].machine);
    if (status == SW_OK)
        status = sw_tune(&trainer->job, &survey, budget, trainer->reasons);
    free(survey.speeds);
    return status;
}

static sw_status choose_plan(sw_trainer *trainer, const sw_budget *budget)
{
    const sw_job *job = &trainer->job;
    sw_search_result found;
    SW_TRY(sw_budget_search(job, budget, &found));
    if (!found.fits)
        return sw_budget_refuse(job, budget, &found);
    SW_TRY(sw_plan_build(job, trainer->context->rank, found.choice, &trainer->plan));
    SW_TRY(sw_plan_prioritise(job, &trainer->plan));
    malloc_trim(0); /* what the search freed would otherwise stay resident beside the tensors */
    return SW_OK;
}

/* How much a process's resident memory may differ between two launches of one job. */
static const int64_t NOISE_BYTES = SW_MIB;

/* Memory above the typical counts in coarse steps, so that the choice does not turn on a page more or less. A
 * run that repeats a checkpoint's layout must fit wherever the run that saved did. So its count is not
 * rounded up, and leaves out the manifest, for which every plan has room. */
static int64_t count_extra_bytes(const sw_trainer *trainer, int64_t bytes)
{
    const int64_t step_bytes = 8 * SW_MIB;
    return trainer->saved_layout.layout ? sw_max(0, bytes - sw_manifest_bytes(&trainer->job) - NOISE_BYTES)
                                        : sw_round_up(sw_max(0, bytes), step_bytes);
}

static sw_status make_plan(sw_trainer *trainer)
{
    sw_context *context = trainer->context;
    int64_t typical = sw_typical_process_bytes(context->n_ranks);
    int ranks_on_host = sw_ranks_on_host(context->localities, context->n_ranks, context->rank);
    int64_t shared = sw_transport_shared_bytes(ranks_on_host);
    sw_memory_loans_await(); /* so that a save in flight does not change the plan */
    int64_t resident = sw_resident_bytes() - shared / 32; /* MPI has touched that much of it as it started */
    int64_t extra = count_extra_bytes(trainer, resident - typical);
    trainer->process_bytes = typical + extra + shared;
    trainer->job.stages_messages = context->attachment.stages_messages;
    sw_rank_budget own = {context->rank,
                          context->budget_bytes,
                          context->attachment.budget_bytes,
                          trainer->process_bytes,
                          count_extra_bytes(trainer, resident + NOISE_BYTES - typical) - extra,
                          ranks_on_host,
                          trainer->job.device,
                          trainer->job.n_cpu_workers,
                          trainer->job.offloads,
                          .stages_messages = trainer->job.stages_messages};
    sw_budget budget = {&own, 1, vote, .user = context};
    SW_TRY(sw_agree(context, sw_budget_choose_offload(&trainer->job, &budget))); /* for the tuner's trials */
    SW_TRY(tune_job(trainer, &budget));
    SW_TRY(sw_agree(context, sw_budget_choose_offload(&trainer->job, &budget)));
    SW_TRY(sw_agree(context, choose_plan(trainer, &budget)));
    sw_job_describe_layout(&trainer->job, &trainer->plan.choice, trainer->layout, sizeof trainer->layout);
    SW_TRY(sw_settle_attention(trainer));
    sw_job_describe_choice(&trainer->job, &trainer->plan.choice, trainer->choice, sizeof trainer->choice);
    if (context->rank != 0)
        return SW_OK;
    SW_TRY(sw_saved_layout_check(&trainer->saved_layout, trainer->layout));
    SW_TRY(sw_check_trace_and_graph(trainer));
    const char *path = context->config->graph_path;
    return *path ? sw_write_dot(&trainer->plan, path) : SW_OK;
}

static sw_status allocate(void *argument)
{
    sw_trainer *trainer = argument;
    const sw_job *job = &trainer->job;
    trainer->lr = calloc(job->n_groups, sizeof *trainer->lr);
    trainer->initialised = calloc(job->graph->parameters.n + 1, sizeof *trainer->initialised);
    if (!trainer->lr || !trainer->initialised)
        return sw_fail_memory("the trainer");
    for (size_t group = 0; group < job->n_groups; group++)
        trainer->lr[group] = job->groups[group].optimizer.options[SW_LR];
    SW_TRY(sw_steps_create(trainer));
    SW_TRY(sw_trace_create(trainer));
    return sw_workplaces_create(trainer);
}

static sw_status set_up(sw_trainer *trainer, sw_graph *graph, const sw_trainer_options *options,
                        const sw_grain *grain)
{
    sw_context *context = trainer->context;
    sw_grid world = sw_grid_plain(context->n_ranks);
    world.order = context->order;
    const sw_config *config = trainer->saved_layout.layout ? &trainer->saved_layout.config : context->config;
    sw_status status = sw_job_init(&trainer->job, graph, options, config, world, context->runtime.n_workers);
    SW_TRY(sw_context_meet(context, SW_IN_CREATE, trainer->saved_layout.layout != NULL, status));
    trainer->serial = context->n_trainers_made++;
    trainer->graph = graph;
    graph->n_holders++;
    trainer->n_inputs = graph->inputs.n;
    SW_TRY(settle_job(trainer, options, grain));
    SW_TRY(sw_agree(context, make_plan(trainer)));
    trainer->mesh = (sw_mesh){trainer->job.grid, sw_grid_all_dims(&trainer->job.grid), .rank = context->rank};
    SW_TRY(sw_compare_plans(context, &trainer->plan));
    SW_TRY(sw_agree(context, sw_context_on_own_cores(context, allocate, trainer)));
    sw_trace_start(trainer->trace);
    trainer->created = true;
    return SW_OK;
}

/* Creates a trainer with the layout of the checkpoint `repeated`, unless that is NULL. */
static sw_status create(sw_context *context, sw_graph *graph, const sw_trainer_options *options,
                        const sw_grain *grain, const sw_checkpoint *repeated, sw_trainer **trainer)
{
    *trainer = calloc(1, sizeof **trainer);
    if (!*trainer)
        return sw_context_meet(context, SW_IN_CREATE, repeated != NULL, sw_fail_memory("the trainer"));
    if (repeated)
        sw_saved_layout_set(&(*trainer)->saved_layout, repeated, context->config);
    (*trainer)->context = context;
    context->n_holders++;
    pthread_mutex_init(&(*trainer)->mutex, NULL);
    sw_cond_init(&(*trainer)->changed);
    pthread_cond_init(&(*trainer)->has_room, NULL);
    sw_error failure = {0};
    sw_error_keep(&failure, set_up(*trainer, graph, options, grain));
    if (failure.status != SW_OK) {
        sw_trainer_destroy(*trainer);
        *trainer = NULL;
    }
    return sw_error_raise(&failure);
}

sw_status sw_trainer_create_with(sw_context *context, sw_graph *graph, const sw_trainer_options *options,
                                 const sw_grain *grain, sw_trainer **trainer)
{
    SW_WITH_TURN;
    if (!context)
        return sw_fail(SW_ERR_ARGUMENT, "sw_trainer_create: the context is NULL");
    if (!trainer)
        return sw_context_meet(
            context, SW_IN_CREATE, 0,
            sw_fail(SW_ERR_ARGUMENT, "sw_trainer_create: the place for the result is NULL"));
    sw_trainer_options given;
    if (sw_struct_import(&given, sizeof given, options, "sw_trainer_options") == SW_OK &&
        sw_saved_layout_may_hold(given.resumes, context) &&
        create(context, graph, options, grain, given.resumes, trainer) == SW_OK)
        return SW_OK;
    return create(context, graph, options, grain, NULL, trainer);
}

sw_status sw_trainer_create(sw_context *context, sw_graph *graph, const sw_trainer_options *options,
                            sw_trainer **trainer)
{
    return sw_trainer_create_with(context, graph, options, NULL, trainer);
}

void sw_trainer_destroy(sw_trainer *trainer)
{
    SW_WITH_TURN;
    if (!trainer)
        return;
    sw_error earlier = {0}; /* a program that cleans up after a failure still wants its message */
    sw_error_keep(&earlier, SW_ERR_STATE);
    if (trainer->created) {
        sw_status status = sw_context_meet(trainer->context, SW_IN_DESTROY, 0, SW_OK);
        if (sw_steps_drain(trainer) == SW_OK && status == SW_OK)
            sw_trace_write(trainer);
    }
    sw_workplaces_destroy(trainer);
    sw_trace_destroy(trainer->trace);
    sw_steps_destroy(trainer);
    free(trainer->initialised);
    free(trainer->lr);
    sw_plan_free(&trainer->plan);
    sw_job_free(&trainer->job);
    sw_graph_destroy(trainer->graph);
    pthread_cond_destroy(&trainer->has_room);
    pthread_cond_destroy(&trainer->changed);
    pthread_mutex_destroy(&trainer->mutex);
    sw_context_destroy(trainer->context);
    free(trainer);
    sw_error_raise(&earlier);
}

const char *sw_trainer_layout(const sw_trainer *trainer)
{
    return trainer ? trainer->layout : "";
}

const char *sw_trainer_choice(const sw_trainer *trainer)
{
    return trainer ? trainer->choice : "";
}

const char *sw_trainer_reasons(const sw_trainer *trainer)
{
    return trainer ? trainer->reasons : "";
}

sw_context *sw_trainer_context(const sw_trainer *trainer)
{
    return trainer ? trainer->context : NULL;
}

const sw_mesh *sw_trainer_mesh(const sw_trainer *trainer)
{
    return trainer ? &trainer->mesh : NULL;
}

const sw_graph *sw_trainer_graph(const sw_trainer *trainer)
{
    return trainer ? trainer->graph : NULL;
}

sw_status sw_trainer_unit_order(const sw_trainer *trainer, sw_pass pass, size_t *units, size_t capacity,
                                size_t *n_visits)
{
    SW_AS_GUEST;
    if (!trainer || !n_visits || (capacity && !units))
        return sw_fail(SW_ERR_ARGUMENT, "sw_trainer_unit_order: an argument is NULL");
    if ((unsigned)pass > SW_PASS_BACKWARD)
        return sw_fail(SW_ERR_ARGUMENT, "sw_trainer_unit_order: %d is not an sw_pass", (int)pass);
    unsigned goals = sw_goals_of(&trainer->job);
    sw_program program;
    sw_status status = sw_lower(&trainer->job, trainer->job.graph,
                                goals & SW_FOR_LOSS ? goals & ~(unsigned)SW_FOR_OUTPUTS : goals, &program);
    int32_t latest = -1;
    *n_visits = 0;
    SW_EACH (op, program.ops)
        if (status == SW_OK && op->origin.backward == (pass == SW_PASS_BACKWARD) &&
            op->origin.unit != latest) {
            latest = op->origin.unit;
            if (*n_visits < capacity)
                units[*n_visits] = (size_t)latest;
            ++*n_visits;
        }
    sw_program_free(&program);
    return status;
}

/* ---- The learning rate ---- */

static sw_range groups_of(const sw_trainer *trainer, int group)
{
    int64_t n_groups = trainer ? (int64_t)trainer->job.n_groups - 1 : -1;
    if (group == SW_ALL_GROUPS)
        return (sw_range){0, n_groups + 1};
    if (group == SW_UNGROUPED && trainer)
        return (sw_range){n_groups, n_groups + 1};
    return sw_overlap((sw_range){group, (int64_t)group + 1}, (sw_range){0, n_groups});
}

sw_status sw_trainer_set_lr(sw_trainer *trainer, int group, double lr)
{
    SW_AS_GUEST;
    sw_range groups = groups_of(trainer, group);
    if (!trainer || sw_length(groups) == 0)
        return sw_fail(SW_ERR_ARGUMENT, "sw_trainer_set_lr: the trainer is NULL or has no group %d", group);
    if (!(lr >= 0 && isfinite(lr)))
        return sw_fail(SW_ERR_ARGUMENT, "the learning rate is %g, but must be a number from 0", lr);
    for (int64_t g = groups.begin; g < groups.end; g++)
        trainer->lr[g] = lr;
    return SW_OK;
}

double sw_trainer_lr(const sw_trainer *trainer, int group)
{
    sw_range groups = groups_of(trainer, group);
    return trainer && sw_length(groups) == 1 ? trainer->lr[groups.begin] : NAN;
}
