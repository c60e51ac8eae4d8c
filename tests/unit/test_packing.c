/* How packed samples are assigned to ranks, micro-batches and tiles. */
#include "tests/unit/fixture.h"

#include "base/random.h"

#include <math.h>
#include <time.h>

enum { LONGEST = 500, SAMPLES = 40, RANKS = 3, WIDTH = 8, CLASSES = 64 };

typedef struct setup {
    sw_settings *settings;
    sw_graph *graph;
    sw_job job;
    sw_plan plan;
    sw_packed_batch batch;
    sw_micro_batch micro_batch;
} setup;

static sw_graph *declare(void)
{
    sw_graph *g = NULL;
    REQUIRE_OK(sw_graph_create(&g));
    sw_graph_pack(g, LONGEST);
    sw_value *x = sw_dense(g, "qkv", sw_input(g, "x", SW_F32, SW_SHAPE(1, WIDTH)), 3L * WIDTH);
    x = sw_packed_attention(g, x, &(sw_attention_options){sizeof(sw_attention_options), 1, .causal = true});
    sw_value *targets = sw_input(g, "targets", SW_I32, SW_SHAPE(1));
    REQUIRE_OK(sw_graph_set_loss(g, sw_cross_entropy(g, sw_dense(g, "head", x, CLASSES), targets)));
    return g;
}

static void set_up_for(setup *d, int64_t n_samples, const char *settings, int n_ranks, int64_t capacity)
{
    *d = (setup){settings_from(settings), .graph = declare()};
    const sw_trainer_options options = {sizeof options, .batch = n_samples};
    REQUIRE_OK(
        sw_job_init(&d->job, d->graph, &options, sw_settings_config(d->settings), sw_grid_plain(n_ranks), 1));
    REQUIRE_OK(sw_plan_build(&d->job, 0, (sw_choice){.micro_batch = capacity}, &d->plan));
    CU_ASSERT_FATAL(sw_packed_batch_create(&d->job, &d->batch) &&
                    sw_micro_batch_create(&d->job, &d->plan, &d->micro_batch));
}

static void set_up(setup *d, const char *settings, int n_ranks, int64_t capacity)
{
    set_up_for(d, SAMPLES, settings, n_ranks, capacity);
}

static void tear_down(setup *d)
{
    sw_micro_batch_free(&d->micro_batch);
    sw_packed_batch_free(&d->batch);
    sw_plan_free(&d->plan);
    sw_job_free(&d->job);
    sw_graph_destroy(d->graph);
    sw_settings_destroy(d->settings);
}

static void partition(setup *d, int64_t n_samples, const int64_t *lengths, const int64_t *n_targets)
{
    sw_packed_batch *b = &d->batch;
    REQUIRE_OK(sw_packing_describe(&d->job.packing, n_samples, lengths, n_targets, b->samples));
    b->n_samples = n_samples;
    b->n_micro_batches =
        sw_packing_partition(&d->job, &d->plan.choice, d->job.first_samples, b->samples, n_samples, b->bins);
}

static void partition_at_random(setup *d, uint64_t seed)
{
    int64_t lengths[SAMPLES];
    for (uint64_t i = 0; i < SAMPLES; i++)
        lengths[i] = (int64_t)pow(LONGEST, sw_random_unit(seed, i));
    partition(d, SAMPLES, lengths, NULL);
}

TEST(one_long_sample_has_a_rank_to_itself)
{
    setup d;
    set_up(&d, "", 2, 1000);
    partition(&d, 5, (int64_t[]){60, 70, 300, 80, 90}, NULL);
    CHECK(d.batch.n_micro_batches == 1, "%lld micro-batches", (long long)d.batch.n_micro_batches);
    for (const sw_packed_sample *s = d.batch.samples; s < d.batch.samples + 5; s++)
        CHECK(s->share == (s->index == 2 ? 0 : 1), "sample %lld is on rank %d", (long long)s->index,
              s->share);
    tear_down(&d);
}

TEST(a_swap_evens_out_what_the_greedy_rule_leaves)
{
    setup d;
    set_up(&d, "", 2, 1000);
    partition(&d, 5, (int64_t[]){30, 20, 20, 30, 20}, NULL);
    CHECK(d.batch.bins[0].n_positions == 60 && d.batch.bins[1].n_positions == 60,
          "rank 0 has %lld of 120 positions", (long long)d.batch.bins[0].n_positions);
    tear_down(&d);
}

TEST(ranks_get_work_by_their_shares_to_within_one_sample)
{
    const double shares[RANKS] = {3, 1, 2};
    setup d;
    set_up(&d, "SHARDWEAVE_SHARES=3,1,2", RANKS, (int64_t)SAMPLES * LONGEST);
    for (uint64_t seed = 0; seed < 50; seed++) {
        partition_at_random(&d, seed);
        double costs[RANKS] = {0}, cheapest[RANKS] = {INFINITY, INFINITY, INFINITY};
        for (const sw_packed_sample *s = d.batch.samples; s < d.batch.samples + SAMPLES; s++) {
            costs[s->share] += s->cost;
            cheapest[s->share] = fmin(cheapest[s->share], s->cost);
        }
        for (int from = 0; from < RANKS; from++)
            for (int to = 0; to < RANKS; to++)
                CHECK(costs[from] / shares[from] <= 1.001 * (costs[to] + cheapest[from]) / shares[to],
                      "seed %d: rank %d would be done sooner with a sample of rank %d", (int)seed, to, from);
    }
    tear_down(&d);
}

TEST(a_limit_on_samples_does_not_overload_a_slow_rank)
{
    const char *const settings[] = {"SHARDWEAVE_SHARES=1,4 SHARDWEAVE_MICRO_BATCH=4",
                                    "SHARDWEAVE_SHARES=1,1 SHARDWEAVE_MICRO_BATCH=4"};
    const int wanted[] = {SAMPLES / 5, SAMPLES / 2};
    int64_t lengths[SAMPLES];
    for (int i = 0; i < SAMPLES; i++)
        lengths[i] = 20;
    for (size_t i = 0; i < SW_COUNT(settings); i++) {
        setup d;
        set_up(&d, settings[i], 2, (int64_t)SAMPLES * LONGEST);
        partition(&d, SAMPLES, lengths, NULL);
        int n_on_first = 0;
        for (const sw_packed_sample *s = d.batch.samples; s < d.batch.samples + SAMPLES; s++)
            n_on_first += s->share == 0;
        CHECK(n_on_first == wanted[i], "%s: rank 0 has %d samples", settings[i], n_on_first);
        CHECK(sw_job_n_micro_batches(&d.job, &d.plan.choice) == d.batch.n_micro_batches,
              "%s: the planner does not expect %lld micro-batches", settings[i],
              (long long)d.batch.n_micro_batches);
        tear_down(&d);
    }
}

TEST(every_sample_is_placed_once_and_no_tile_overflows)
{
    setup d;
    set_up(&d, "SHARDWEAVE_TILES=3", RANKS, LONGEST);
    for (uint64_t seed = 0; seed < 50; seed++) {
        partition_at_random(&d, seed);
        uint64_t seen = 0;
        for (const sw_packed_sample *s = d.batch.samples; s < d.batch.samples + SAMPLES; s++)
            seen |= UINT64_C(1) << s->index;
        CHECK(seen == (UINT64_C(1) << SAMPLES) - 1, "seed %d: a sample is missing", (int)seed);
        sw_batch_cursor cursors[RANKS] = {0};
        for (int64_t i = 0; i < d.batch.n_micro_batches * RANKS; i++) {
            sw_micro_batch_fill(&d.micro_batch, &d.job, &d.plan, &d.batch, (int)(i % RANKS),
                                &cursors[i % RANKS]);
            for (int selected = 0; selected < 2; selected++) {
                const int64_t *cuts = d.micro_batch.cuts[selected];
                sw_tiling tiling = d.plan.tilings[selected];
                CHECK(cuts[tiling.n_tiles] == d.micro_batch.n_positions[i % RANKS],
                      "seed %d: positions are lost", (int)seed);
                for (int64_t t = 0; t < tiling.n_tiles; t++)
                    CHECK(cuts[t] <= cuts[t + 1] && cuts[t + 1] - cuts[t] <= tiling.tile_size,
                          "seed %d: tile %lld does not fit", (int)seed, (long long)t);
            }
        }
    }
    tear_down(&d);
}

/* Returns the processor time that it takes to partition a batch and to describe all of its micro-batches. */
static double time_partitioning(int64_t n_samples, const int64_t *lengths)
{
    setup d;
    set_up_for(&d, n_samples, "", 1, LONGEST);
    clock_t start = clock();
    partition(&d, n_samples, lengths, NULL);
    sw_batch_cursor cursor = {0};
    while (cursor.micro_batch < d.batch.n_micro_batches)
        sw_micro_batch_fill(&d.micro_batch, &d.job, &d.plan, &d.batch, 0, &cursor);
    double seconds = (double)(clock() - start) / CLOCKS_PER_SEC;
    CHECK(cursor.sample == n_samples, "%lld samples were placed", (long long)cursor.sample);
    tear_down(&d);
    return seconds;
}

/* A time that grew with the square would be 256 times as long. */
TEST(the_time_to_partition_grows_no_faster_than_the_batch)
{
    enum { FEW = 4096, MANY = 16 * FEW };
    static int64_t lengths[MANY];
    for (uint64_t i = 0; i < MANY; i++)
        lengths[i] = 1 + (int64_t)(sw_random(0, i) % LONGEST);
    double few_s = time_partitioning(FEW, lengths), many_s = time_partitioning(MANY, lengths);
    CHECK(many_s < 64 * few_s, "16 times the samples take %g s against %g s", many_s, few_s);
}

TEST(tiles_follow_the_cost_and_the_head_follows_the_targets)
{
    setup d;
    set_up(&d, "SHARDWEAVE_TILES=2", 1, 4000);
    partition(&d, 5, (int64_t[]){400, 100, 100, 100, 100}, (int64_t[]){4, 1, 1, 0, 2});
    sw_micro_batch_fill(&d.micro_batch, &d.job, &d.plan, &d.batch, 0, &(sw_batch_cursor){0});
    const int64_t *positions = d.micro_batch.cuts[false], *targets = d.micro_batch.cuts[true];
    double dear = sw_position_cost(&d.job.packing, 400), cheap = sw_position_cost(&d.job.packing, 100);
    CHECK(dear > 1.5 * cheap && fabs((double)positions[1] - 200 * (dear + cheap) / dear) <= 1,
          "the first tile has %lld positions", (long long)positions[1]);
    CHECK(targets[1] == 4 && targets[2] == 8 && targets[d.plan.tilings[true].n_tiles] == 8,
          "the targets are cut at %lld and %lld", (long long)targets[1], (long long)targets[2]);
    int n_head_calls = 0;
    SW_EACH (call, d.plan.calls)
        if (sw_length(call->slab) == CLASSES) {
            CHECK(call->selected, "'%s' runs on all positions", call->codelet->name);
            n_head_calls++;
        }
    CHECK(n_head_calls > 0, "the plan has no head");
    tear_down(&d);
}
