/* Properties of the plans of all ranks together. */
#include "tests/planner/described.h"

#include "base/random.h"
#include "tasks/plan/dependencies.h"

#include <stdio.h>

enum { MOST_RANKS = 12 };

typedef struct planned {
    described on;
    int n_ranks;
    sw_plan plans[MOST_RANKS];
} planned;

static void plan_on_hosts(planned *p, const char *settings, const char *mesh, int n_ranks, int n_hosts,
                          int64_t batch, sw_choice choice)
{
    describe_job((description){settings, mesh, n_ranks, n_hosts, .batch = batch}, &p->on);
    p->n_ranks = n_ranks;
    p->on.job.grain.is_for_accelerators = p->on.job.device->driver != NULL;
    for (int rank = 0; rank < n_ranks; rank++)
        REQUIRE_OK(sw_plan_build(&p->on.job, rank, choice, &p->plans[rank]));
}

static void plan_all(planned *p, const char *settings, const char *mesh, int n_ranks, int64_t batch,
                     sw_choice choice)
{
    plan_on_hosts(p, settings, mesh, n_ranks, 1, batch, choice);
}

static void forget(planned *p)
{
    for (int rank = 0; rank < p->n_ranks; rank++)
        sw_plan_free(&p->plans[rank]);
    forget_job(&p->on);
}

static void check_shards_tile_every_bucket(const planned *p)
{
    const sw_sharding *first = &p->plans[0].sharding;
    for (size_t b = 0; b < first->buckets.n; b++) {
        const sw_bucket *bucket = &first->buckets.at[b];
        int64_t next = bucket->elements.begin;
        for (int owner = 0; owner < bucket->flat->storage->owners->peers.size; owner++) {
            sw_range own = p->plans[sw_peer_rank(&bucket->flat->storage->owners->peers, owner)]
                               .sharding.buckets.at[b]
                               .own;
            CU_ASSERT(sw_length(own) == 0 || own.begin == next);
            next += sw_length(own);
        }
        CU_ASSERT_EQUAL(next, bucket->elements.end);
    }
}

static void check_slots_hold_one_buffer_at_a_time(const sw_plan *plan)
{
    int n_clashes = 0;
    SW_EACH (a, plan->buffers) {
        n_clashes += sw_length(a->life) && a->bytes > plan->slot_bytes.at[a->slot];
        for (const sw_buffer *b = plan->buffers.at; b < a; b++)
            n_clashes += sw_length(a->life) && sw_length(b->life) && a->slot == b->slot &&
                         (a->pool == SW_POOL_STATE || sw_length(sw_overlap(a->life, b->life)));
    }
    SW_EACH (view, plan->views)
        n_clashes += view->buffer && (view->first + view->count) * sw_dtype_bytes(view->dtype) >
                                         plan->buffers.at[view->buffer].bytes;
    SW_EACH (message, plan->messages)
        n_clashes += message->offset_bytes + message->bytes > plan->buffers.at[message->buffer].bytes;
    CU_ASSERT_EQUAL(n_clashes, 0);
}

/* The next message of a plan between it and a peer, in one direction, or -1. */
static int64_t next_message(const sw_plan *plan, int64_t from, int peer, bool send)
{
    while (from < (int64_t)plan->messages.n &&
           (plan->messages.at[from].peer != peer || plan->messages.at[from].send != send))
        from++;
    return from < (int64_t)plan->messages.n ? from : -1;
}

/* Plays the harshest transport: each rank is in one collective at a time, and a message passes only while
 * both of its ranks are in theirs. Messages must pair up by size, and all ranks must reach their ends. */
static void check_collectives_meet(const planned *p)
{
    size_t task[MOST_RANKS] = {0};
    int64_t cursors[MOST_RANKS][MOST_RANKS][2] = {0}, n_passed[MOST_RANKS] = {0};
    for (bool moved = true; moved;) {
        moved = false;
        for (int a = 0; a < p->n_ranks; a++) {
            const sw_plan *ours = &p->plans[a];
            while (task[a] < ours->tasks.n && ours->tasks.at[task[a]].messages.end <= n_passed[a]) {
                task[a]++;
                moved = true;
            }
            for (int b = 0; b < p->n_ranks && task[a] < ours->tasks.n; b++) {
                const sw_plan *theirs = &p->plans[b];
                int64_t send = next_message(ours, cursors[a][b][1], b, true);
                int64_t receive = next_message(theirs, cursors[b][a][0], a, false);
                if (send < 0 || receive < 0 || send >= ours->tasks.at[task[a]].messages.end ||
                    receive >= theirs->tasks.at[task[b]].messages.end)
                    continue;
                CU_ASSERT_EQUAL_FATAL(ours->messages.at[send].bytes, theirs->messages.at[receive].bytes);
                cursors[a][b][1] = send + 1;
                cursors[b][a][0] = receive + 1;
                n_passed[a]++;
                n_passed[b]++;
                moved = true;
            }
        }
    }
    for (int rank = 0; rank < p->n_ranks; rank++)
        CHECK(task[rank] == p->plans[rank].tasks.n, "rank %d is stuck in task %zu", rank, task[rank]);
}

TEST(random_jobs_have_sound_plans)
{
    static const struct {
        const char *mesh;
        int n_ranks;
    } meshes[] = {{NULL, 1},      {NULL, 2},          {NULL, 5},
                  {NULL, 11},     {"replicate=2", 6}, {"replicate=3,shard,tensor=2", 12},
                  {"tensor=3", 6}};
    static planned p;
    for (uint64_t seed = 0; seed < 2 * 56; seed++) {
        int64_t draw[9];
        for (uint64_t i = 0; i < SW_COUNT(draw); i++)
            draw[i] = (int64_t)(sw_random(seed, i) >> 8);
        char settings[160];
        snprintf(settings, sizeof settings,
                 "SHARDWEAVE_DEVICE=%s SHARDWEAVE_TILES=%d SHARDWEAVE_COLLECTIVE=%d SHARDWEAVE_WIRE=%s",
                 seed < 56 ? "cpu" : "cuda", (int)(1 + draw[0] % 3), (int)(1 + draw[1] % 12000),
                 seed % 5 ? "fp32" : "bf16");
        sw_choice choice = {2 + draw[2] % 3, draw[3] % 3, draw[4] % 7, {draw[5] % 3, draw[6] % 3}};
        size_t m = seed % SW_COUNT(meshes);
        plan_on_hosts(&p, settings, meshes[m].mesh, meshes[m].n_ranks, 1 + (int)(draw[8] % 4),
                      1 + draw[7] % 7, choice);
        check_shards_tile_every_bucket(&p);
        check_slots_hold_one_buffer_at_a_time(&p.plans[(int)seed % p.n_ranks]);
        check_collectives_meet(&p);
        forget(&p);
    }
}

static bool is(const sw_planned_task *task, sw_task_kind kind, const char *unit)
{
    return task->task.kind == kind && strcmp(task->task.unit, unit) == 0;
}

/* Whether the first or the last task of a kind and a unit waits for any of another kind and unit, directly or
 * not. */
static bool one_waits_for(const sw_plan *plan, bool last, sw_task_kind kind, const char *unit,
                          sw_task_kind cause, const char *cause_unit)
{
    sw_dependencies graph;
    REQUIRE_OK(sw_dependencies_find(plan, plan->routines[SW_TRAIN], 1, &graph));
    static bool tainted[4096];
    CU_ASSERT_FATAL(graph.n_nodes <= (int64_t)SW_COUNT(tainted));
    int64_t found = -1;
    for (int64_t node = 0; node < graph.n_nodes && (last || found < 0); node++) {
        tainted[node] = is(sw_task_of(&graph, node), cause, cause_unit);
        for (int64_t edge = graph.first[node]; edge < graph.first[node + 1]; edge++)
            tainted[node] |= tainted[graph.before.at[edge]];
        found = is(sw_task_of(&graph, node), kind, unit) ? node : found;
    }
    sw_dependencies_free(&graph);
    CU_ASSERT(found >= 0);
    return found >= 0 && tainted[found];
}

#define waits_for(plan, ...) one_waits_for(plan, false, __VA_ARGS__)
#define last_waits_for(plan, ...) one_waits_for(plan, true, __VA_ARGS__)

TEST(overlap_follows_from_the_dependencies)
{
    static planned p;
    plan_all(&p, "SHARDWEAVE_COLLECTIVE=3K", NULL, 2, 4, (sw_choice){2, .prefetch = 1, .reshard = SW_ALWAYS});
    const sw_plan *plan = &p.plans[0];
    CU_ASSERT_FALSE(waits_for(plan, SW_UNSHARD, "block.2", SW_FORWARD, "block.1"));
    CU_ASSERT(waits_for(plan, SW_UNSHARD, "block.3", SW_FORWARD, "block.1") ||
              waits_for(plan, SW_UNSHARD, "block.3", SW_FORWARD, "block.0")); /* for a buffer */
    CU_ASSERT_FALSE(waits_for(plan, SW_BACKWARD, "block.1", SW_REDUCE, "block.2"));
    forget(&p);

    plan_all(&p, "SHARDWEAVE_COLLECTIVE=3K", NULL, 2, 4, (sw_choice){2, .prefetch = 0, .reshard = SW_ALWAYS});
    CU_ASSERT(waits_for(plan, SW_UNSHARD, "block.2", SW_FORWARD, "block.1"));
    forget(&p);
}

TEST(the_tiles_of_one_sequence_attend_side_by_side)
{
    static planned p;
    sw_choice choice = {1, .prefetch = 1};
    plan_all(&p, "SHARDWEAVE_TILES=2", NULL, 1, 1, choice);
    sw_device slow = *p.on.job.device; /* as with a real model, arithmetic is long and copies are short */
    slow.nominal_speed.flops_per_s = 1;
    p.on.job.device = &slow;
    sw_plan *plan = &p.plans[0];
    sw_plan_free(plan);
    REQUIRE_OK(sw_plan_build(&p.on.job, 0, choice, plan));

    sw_range routine = plan->routines[SW_TRAIN];
    sw_dependencies graph;
    REQUIRE_OK(sw_dependencies_find(plan, routine, 1, &graph));
    int64_t first_tile = 0, n_pairs = 0, n_waits = 0;
    SW_EACH (call, plan->calls) {
        int64_t node = call->task - routine.begin;
        if (node < 0 || node >= graph.n_nodes || strcmp(call->codelet->name, "attention") != 0)
            continue;
        if (call->first_row == 0) {
            first_tile = node;
            continue;
        }
        n_pairs++;
        for (int64_t edge = graph.first[node]; edge < graph.first[node + 1]; edge++)
            n_waits += graph.before.at[edge] == first_tile;
    }
    CU_ASSERT_EQUAL(n_pairs, 2 * 4);
    CU_ASSERT_EQUAL(n_waits, 0);
    sw_dependencies_free(&graph);
    forget(&p);
}

TEST(tensor_parallelism_does_not_hold_up_the_next_unshard)
{
    static planned p;
    for (int prefetch = 0; prefetch < 2; prefetch++) {
        plan_all(&p, "SHARDWEAVE_COLLECTIVE=3K", "shard=2,tensor=2", 4, 4,
                 (sw_choice){2, prefetch, .reshard = SW_ALWAYS});
        for (const sw_plan *plan = p.plans; plan < p.plans + p.n_ranks; plan++) {
            CU_ASSERT_EQUAL(waits_for(plan, SW_UNSHARD, "block.2", SW_FORWARD, "block.1"), !prefetch);
            CU_ASSERT_EQUAL(last_waits_for(plan, SW_UNSHARD, "block.1", SW_BACKWARD, "block.2"), !prefetch);
            CU_ASSERT(last_waits_for(plan, SW_UNSHARD, "block.1", SW_FORWARD, "block.1"));
        }
        forget(&p);
    }
}

static int64_t bytes_between_hosts(const planned *p)
{
    int64_t bytes = 0;
    for (int rank = 0; rank < p->n_ranks; rank++) {
        const sw_plan *plan = &p->plans[rank];
        for (int64_t t = plan->routines[SW_TRAIN].begin; t < plan->routines[SW_TRAIN].end; t++)
            for (int64_t m = plan->tasks.at[t].messages.begin; m < plan->tasks.at[t].messages.end; m++)
                if (plan->messages.at[m].send &&
                    p->on.order->hosts[plan->messages.at[m].peer] != p->on.order->hosts[rank] &&
                    plan->tasks.at[t].task.kind == SW_UNSHARD)
                    bytes += plan->messages.at[m].bytes;
    }
    return bytes;
}

TEST(weights_cross_a_link_once_however_many_ranks_a_host_has)
{
    static planned p;
    int64_t bytes[2];
    for (int crowded = 0; crowded < 2; crowded++) {
        plan_on_hosts(&p, NULL, NULL, crowded ? 12 : 3, 3, 24, (sw_choice){.micro_batch = 8});
        bytes[crowded] = bytes_between_hosts(&p);
        forget(&p);
    }
    CHECK(bytes[0] > 0 && bytes[0] == bytes[1], "%lld and %lld bytes", (long long)bytes[0],
          (long long)bytes[1]);
}

static int64_t count_collectives(const sw_plan *plan, int64_t *wire_bytes)
{
    int64_t n = 0;
    for (int64_t t = plan->routines[SW_TRAIN].begin; t < plan->routines[SW_TRAIN].end; t++) {
        n += plan->tasks.at[t].task.collective;
        *wire_bytes += plan->tasks.at[t].task.wire_bytes;
    }
    return n;
}

TEST(the_size_of_a_collective_splits_and_merges_units)
{
    static planned p;
    int64_t counts[2], bytes[2] = {0};
    for (int large = 0; large < 2; large++) {
        plan_all(&p, large ? "SHARDWEAVE_COLLECTIVE=1M" : "SHARDWEAVE_COLLECTIVE=1", NULL, 2, 4,
                 (sw_choice){.micro_batch = 2});
        counts[large] = count_collectives(&p.plans[0], &bytes[large]);
        forget(&p);
    }
    CHECK(counts[0] > 2L * 6 && counts[1] < 8, "%lld and %lld collectives for 6 units", (long long)counts[0],
          (long long)counts[1]);
    CU_ASSERT_EQUAL(bytes[0], bytes[1]);
}

TEST(a_plan_does_not_grow_with_the_micro_batches)
{
    static planned p;
    int64_t n_tasks[2], host_bytes[2];
    for (int many = 0; many < 2; many++) {
        plan_all(&p, NULL, NULL, 2, many ? 800 : 8, (sw_choice){1, .prefetch = 1, .reshard = SW_ALWAYS});
        CU_ASSERT_EQUAL(p.plans[0].n_micro_batches, many ? 400 : 4);
        n_tasks[many] = (int64_t)p.plans[0].tasks.n;
        host_bytes[many] = p.plans[0].host_bytes;
        forget(&p);
    }
    CU_ASSERT_EQUAL(n_tasks[0], n_tasks[1]);
    CU_ASSERT_EQUAL(host_bytes[0], host_bytes[1]);
}

static int64_t most_messages(int n_ranks, int ranks_a_host)
{
    described d;
    describe_job((description){.n_ranks = n_ranks, .n_hosts = n_ranks / ranks_a_host}, &d);
    d.job.grain = sw_default_grain;
    int64_t most = 0;
    for (int rank = 0; rank < n_ranks; rank += 1 + n_ranks / 33) {
        sw_plan plan;
        REQUIRE_OK(sw_plan_build(&d.job, rank, (sw_choice){1, .reshard = SW_ALWAYS}, &plan));
        int64_t n_sent = 0;
        for (int64_t t = plan.routines[SW_TRAIN].begin; t < plan.routines[SW_TRAIN].end; t++)
            for (int64_t m = plan.tasks.at[t].messages.begin; m < plan.tasks.at[t].messages.end; m++)
                n_sent += plan.messages.at[m].send && plan.messages.at[m].peer != rank;
        most = sw_max(most, n_sent);
        sw_plan_free(&plan);
    }
    forget_job(&d);
    return most;
}

TEST(messages_grow_with_the_logarithm_of_the_ranks)
{
    for (int ranks_a_host = 1; ranks_a_host <= 8; ranks_a_host *= 8) {
        int64_t few = most_messages(32, ranks_a_host), many = most_messages(1024, ranks_a_host);
        CHECK(few > 0 && many <= 4 * few,
              "with %d ranks a host, a rank of 32 sends %lld and one of 1,024 %lld", ranks_a_host,
              (long long)few, (long long)many);
    }
}
