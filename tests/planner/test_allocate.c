/* The Allocate pass. */
#include "tests/planner/described.h"

#include "base/random.h"
#include "tasks/allocate/gaps.h"

#include <stdlib.h>

static int64_t slack_of(sw_range gap, sw_range life)
{
    return gap.end >= life.end ? life.begin - gap.begin : -1;
}

static sw_range draw_time(uint64_t key, uint64_t longest)
{
    int64_t begin = (int64_t)(sw_random(key, 0) % 200);
    return (sw_range){begin, begin + 1 + (int64_t)(sw_random(key, 1) % longest)};
}

TEST(the_latest_gap_is_the_one_that_a_search_of_all_finds)
{
    enum { N = 2000 };
    static bool is_present[N + 2];
    sw_gaps gaps = {0};
    int n_found = 0, n_faults = 0;
    for (int32_t i = 0; i < N; i++) {
        CU_ASSERT_FATAL(sw_gaps_add(&gaps, i, draw_time(sw_random(1, (uint64_t)i), 60)));
        is_present[gaps.all.n - 1] = true;
        sw_range life = draw_time(sw_random(2, (uint64_t)i), 40);
        int64_t least = -1;
        for (size_t gap = 0; gap < gaps.all.n; gap++) {
            int64_t slack = is_present[gap] ? slack_of(gaps.all.at[gap].time, life) : -1;
            least = slack >= 0 && (least < 0 || slack < least) ? slack : least;
        }
        int32_t found = sw_gaps_find_latest(&gaps, life);
        n_faults +=
            found ? !is_present[found] || slack_of(gaps.all.at[found].time, life) != least : least >= 0;
        n_found += found != 0;
        if (found)
            sw_gaps_remove(&gaps, found);
        is_present[found] = false;
    }
    CHECK(n_faults == 0 && n_found > N / 4 && n_found < N, "%d faults in %d gaps found", n_faults, n_found);
    free(gaps.all.at);
}

static int64_t weight_bytes(int n_blocks, int64_t prefetch)
{
    described d;
    passes p;
    describe_job((description){"SHARDWEAVE_COLLECTIVE=1", .n_ranks = 2, .batch = 6, .n_blocks = n_blocks},
                 &d);
    run_passes(&d.job, 0, (sw_choice){1, prefetch, .reshard = SW_ALWAYS}, SW_ALLOCATE_PASS, &p);
    REQUIRE_OK(sw_allocation_check(&p.grouped, &p.allocation, true));
    int64_t bytes = p.allocation.pool_bytes[SW_POOL_WEIGHTS];
    forget_passes(&p);
    forget_job(&d);
    return bytes;
}

TEST(gathered_weights_take_room_by_the_prefetch_depth_and_not_by_the_layers)
{
    CU_ASSERT_EQUAL(weight_bytes(8, 1), weight_bytes(24, 1));
    CU_ASSERT(weight_bytes(24, 6) > weight_bytes(24, 1));
}

TEST(the_printout_lists_each_slot_once_with_its_buffers_in_turn)
{
    described d;
    describe_job((description){"SHARDWEAVE_COLLECTIVE=1", .n_ranks = 2}, &d);
    sw_choice choice = {1, .reshard = SW_ALWAYS};
    sw_plan plan;
    REQUIRE_OK(sw_plan_build(&d.job, 0, choice, &plan));
    char *text = printout(&d.job, choice, SW_ALLOCATE_PASS);
    size_t n_slots = 0, n_reuses = 0;
    long slot = -1;
    int64_t free_from = 0;
    for (char *rest = text, *line; (line = strsep(&rest, "\n"));) {
        if (strncmp(line, "  slot ", 7) == 0) {
            slot = strtol(line + 7, NULL, 10);
            free_from = 0;
            n_slots++;
        } else if (strncmp(line, "    b", 5) == 0) {
            const sw_buffer *buffer = &plan.buffers.at[strtol(line + 5, NULL, 10)];
            CHECK(buffer->slot == slot && buffer->life.begin >= free_from, "out of place: %s", line);
            n_reuses += free_from > 0;
            free_from = buffer->life.end;
        }
    }
    CHECK(n_slots == plan.slot_bytes.n && n_reuses > 0, "%zu of %zu slots are listed", n_slots,
          plan.slot_bytes.n);
    free(text);
    sw_plan_free(&plan);
    forget_job(&d);
}

TEST(the_checker_of_slots_finds_a_slot_that_is_too_small_or_taken)
{
    described d;
    passes p;
    describe_job((description){0}, &d);
    run_passes(&d.job, 0, (sw_choice){.micro_batch = 1}, SW_ALLOCATE_PASS, &p);
    sw_grouped *g = &p.grouped;
    sw_planned_call *norm = g->calls.at;
    while (strcmp(norm->codelet->name, "norm") != 0)
        norm++;
    sw_view *result = &g->views.at[norm->views.begin], *statistics = result + 1;
    int64_t *slot_bytes = &p.allocation.slot_bytes.at[g->buffers.at[result->buffer].slot];
    sw_access *access = &p.allocation.accesses.at[g->tasks.at[norm->task].accesses.begin + result->access];
    CHECK_CAUGHT(*slot_bytes, 1, sw_allocation_check(g, &p.allocation, false), "larger than its slot");
    CHECK_CAUGHT(access->mode, SW_READS, sw_allocation_check(g, &p.allocation, false), "does not declare");
    CHECK_CAUGHT(*result, *statistics, sw_allocation_check(g, &p.allocation, false), "but its slot holds");
    forget_passes(&p);
    forget_job(&d);
}
