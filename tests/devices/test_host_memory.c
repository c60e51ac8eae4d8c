/* The host's memory beside an accelerator, on however many ranks the job has. */
#include "tests/unit/fixture.h"

#include "base/random.h"
#include "sched/staging.h"

#include <stdio.h>

TEST(the_host_maps_no_place_for_what_only_the_accelerator_uses)
{
    enum { LAYERS = 24, WIDTH = 384 };
    sw_context *context = context_with("SHARDWEAVE_NCCL=0 SHARDWEAVE_COLLECTIVE=1", false);
    sw_graph *g = NULL;
    REQUIRE_OK(sw_graph_create(&g));
    sw_value *input = sw_input(g, "x", SW_F32, SW_SHAPE(WIDTH)), *x = input;
    for (int layer = 0; layer < LAYERS; layer++) {
        char name[32];
        snprintf(name, sizeof name, "layer%d", layer);
        sw_unit(g, name);
        x = sw_dense(g, name, x, WIDTH);
    }
    REQUIRE_OK(sw_graph_set_loss(g, sw_squared_error(g, x, input)));
    sw_trainer *trainer = NULL;
    sw_trainer_options options = {sizeof options, context->n_ranks, .precision = SW_PRECISION_FP32};
    REQUIRE_OK(sw_trainer_create(context, g, &options, &trainer));
    static const float batch[8 * WIDTH];
    CU_ASSERT_FATAL(context->n_ranks <= 8);
    REQUIRE_OK(sw_trainer_step(trainer, context->n_ranks, (const void *[]){batch}, NULL));

    int64_t weight_bytes = (int64_t)sizeof(float) * LAYERS * WIDTH * WIDTH;
    CHECK((int64_t)trainer->slots.mapping_bytes < weight_bytes / 3,
          "%zu bytes are mapped for %lld of weights", trainer->slots.mapping_bytes, (long long)weight_bytes);
    CU_ASSERT_EQUAL(trainer->slots.staging_bytes > 0, context->n_ranks > 1);
    sw_trainer_destroy(trainer);
    sw_graph_destroy(g);
    sw_context_destroy(context);
}

/* Runs of random sizes start whenever there is room, and otherwise a random one of those in flight ends. */
TEST(collectives_in_flight_hold_separate_parts_of_the_staging_area)
{
    enum { N = 2000, AREA = 100 };
    static sw_task tasks[N];
    static sw_run runs[N];
    char area[AREA];
    sw_slots slots = {.staging = area, .staging_bytes = AREA};
    sw_run_owner owner = {.slots = &slots};
    sw_run *in_flight = NULL;
    int n_in_flight = 0, most_in_flight = 0, n_faults = 0;
    for (uint64_t i = 0; i < N; i++) {
        tasks[i].staged_bytes = 1 + (int64_t)(sw_random(1, i) % (i % 16 ? AREA / 4 : AREA));
        sw_run *run = &runs[i];
        *run = (sw_run){&tasks[i], .owner = &owner};
        while (!(run->staging = sw_staging_find(run, in_flight))) {
            CU_ASSERT_FATAL(n_in_flight > 0);
            sw_run **ended = &in_flight;
            for (uint64_t skipped = sw_random(2, i) % (uint64_t)sw_max(1, n_in_flight--);
                 skipped > 0 && *ended; skipped--)
                ended = &(*ended)->next;
            *ended = *ended ? (*ended)->next : NULL;
        }
        char *end = run->staging + tasks[i].staged_bytes;
        n_faults += run->staging < area || end > area + AREA;
        for (const sw_run *other = in_flight; other; other = other->next)
            n_faults += other->staging < end && run->staging < other->staging + other->task->staged_bytes;
        run->next = in_flight;
        in_flight = run;
        most_in_flight = (int)sw_max(most_in_flight, ++n_in_flight);
    }
    CU_ASSERT_EQUAL(n_faults, 0);
    CU_ASSERT(most_in_flight > 4);
}
