#include "tests/planner/described.h"

#include "tasks/program/lower.h"

#include <stdlib.h>

static sw_rank_order *deal_to_hosts(int n_ranks, int n_hosts)
{
    sw_locality *localities = calloc((size_t)n_ranks, sizeof *localities);
    int *first_cores = calloc((size_t)n_ranks, sizeof *first_cores);
    for (int rank = 0; localities && rank < n_ranks; rank++)
        snprintf(localities[rank].host, sizeof localities[rank].host, "host%d", rank % n_hosts);
    sw_rank_order *order = NULL;
    sw_status status = localities && first_cores
                           ? sw_rank_order_create(localities, first_cores, n_ranks, &order)
                           : SW_ERR_MEMORY;
    free(localities);
    free(first_cores);
    REQUIRE_OK(status);
    return order;
}

void describe_job(description wanted, described *d)
{
    int n_ranks = (int)sw_max(1, wanted.n_ranks);
    *d = (described){settings_from(wanted.settings),
                     wanted.graph ? wanted.graph : tiny_model(wanted.n_blocks ? wanted.n_blocks : 4, 0),
                     .order = deal_to_hosts(n_ranks, (int)sw_max(1, wanted.n_hosts))};
    sw_grid world = sw_grid_plain(n_ranks);
    sw_mesh whole = {0};
    REQUIRE_OK(sw_grid_parse(wanted.mesh, n_ranks, &whole.grid));
    world.order = whole.grid.order = d->order;
    whole.dims = sw_grid_all_dims(&whole.grid);
    sw_trainer_options options = {sizeof options, wanted.batch ? wanted.batch : n_ranks,
                                  .precision = SW_PRECISION_FP32, .mesh = &whole,
                                  .optimizer = wanted.optimizer};
    REQUIRE_OK(sw_job_init(&d->job, d->graph, &options, sw_settings_config(d->settings), world, 1));
    if (!wanted.graph)
        d->job.grain = tiny_grain;
}

void forget_job(described *d)
{
    sw_job_free(&d->job);
    sw_rank_order_destroy(d->order);
    sw_graph_destroy(d->graph);
    sw_settings_destroy(d->settings);
}

void run_passes(const sw_job *job, int rank, sw_choice choice, sw_planner_pass last, passes *p)
{
    *p = (passes){.choice = choice};
    sw_program *step = &p->programs[SW_TRAIN];
    REQUIRE_OK(sw_lower(job, job->graph, sw_goals_of(job), &p->programs[SW_PUBLISH]));
    REQUIRE_OK(sw_lower(job, job->graph, SW_FOR_LOSS | SW_FOR_GRADIENTS, step));
    REQUIRE_OK(sw_add_recomputation(step, choice.recompute));
    if (last >= SW_PLACE_PASS)
        REQUIRE_OK(
            sw_place_parameters(job, job->graph, &p->programs[SW_PUBLISH], rank, &choice, &p->sharding));
    if (last >= SW_SCHEDULE_PASS)
        REQUIRE_OK(sw_schedule_step(job, &choice, step, &p->sharding, &p->schedules[SW_TRAIN]));
    if (last >= SW_TILE_PASS)
        REQUIRE_OK(sw_tile_schedules(job, rank, &choice, &p->sharding, p->programs, p->schedules, &p->tiled));
    if (last >= SW_ROUTE_PASS)
        REQUIRE_OK(sw_route_collectives(&p->tiled, rank, &p->routed));
    if (last >= SW_GROUP_PASS)
        REQUIRE_OK(sw_group_calls(&p->routed, rank, &p->grouped));
    if (last >= SW_ALLOCATE_PASS)
        REQUIRE_OK(sw_allocate(job, rank, &p->grouped, &p->allocation));
}

void forget_passes(passes *p)
{
    for (sw_routine routine = 0; routine < SW_N_ROUTINES; routine++) {
        sw_program_free(&p->programs[routine]);
        sw_step_schedule_free(&p->schedules[routine]);
    }
    sw_sharding_free(&p->sharding);
    sw_tiled_free(&p->tiled);
    sw_routed_free(&p->routed);
    free(p->grouped.tasks.at);
    free(p->grouped.calls.at);
    free(p->grouped.views.at);
    free(p->grouped.messages.at);
    free(p->grouped.buffers.at);
    free(p->grouped.kept_until);
    free(p->allocation.slot_bytes.at);
    free(p->allocation.slot_nodes);
    free(p->allocation.accesses.at);
}

char *printout(const sw_job *job, sw_choice choice, sw_planner_pass pass)
{
    char *text = NULL;
    size_t size;
    FILE *out = open_memstream(&text, &size);
    CU_ASSERT_PTR_NOT_NULL_FATAL(out);
    REQUIRE_OK(sw_plan_dump(job, 0, choice, pass, out));
    fclose(out);
    return text;
}
