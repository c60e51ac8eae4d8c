/* On any graph, three ranks give one rank's loss and gradients, whatever the layout; and within a layout, the
 * schedule leaves the bits alone. SW_TEST_ROUNDS and SW_TEST_FIRST_ROUND move or lengthen the search. */
#include "tests/ops/cases.h"
#include "tests/ops/random_graph.h"

#include "base/text.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#ifdef __SANITIZE_ADDRESS__
enum { ROUNDS = 3 }; /* tracing every allocation makes a round many times slower */
#else
enum { ROUNDS = 12 };
#endif
enum { GRAPHS_A_ROUND = 10, STEPS = 2, MOST_WEIGHTS = 1 << 16 };

/* What a graph's seed decides besides the graph. */
typedef struct job {
    sw_trainer_options options;
    int64_t n_samples[STEPS];
    sw_grain grain;
    const char *mesh;
    double shares[3];
} job;

typedef struct answer {
    double losses[STEPS + 1]; /* the last is an evaluation's */
    float gradients[STEPS][MOST_WEIGHTS];
} answer;

static job job_for(uint64_t seed)
{
    dice d = {.seed = ~seed};
    job j = {
        .options = {sizeof j.options, .batch = 1 + roll(&d, 7), .optimizer = "sgd:lr=65536", .seed = seed}};
    j.options.precision = roll(&d, 5) ? SW_PRECISION_FP32 : SW_PRECISION_BF16;
    j.n_samples[0] = j.options.batch;
    j.n_samples[1] = 1 + roll(&d, j.options.batch);
    j.grain = sw_default_grain;
    if (roll(&d, 4)) {
        j.grain.slab_elements = 8 + roll(&d, 200);
        j.grain.bucket_elements = 8 + roll(&d, 200);
        j.grain.slice_flops = 1 << roll(&d, 12);
        j.grain.tile_rows = 1 + roll(&d, 4);
        j.grain.long_sequence = roll(&d, 3);
        j.grain.logit_elements = 1 + roll(&d, 8);
    }
    j.mesh = roll(&d, 6) ? NULL : "replicate";
    j.options.n_shares = roll(&d, 4) ? 0 : SW_COUNT(j.shares);
    for (size_t i = 0; i < j.options.n_shares; i++)
        j.shares[i] = roll(&d, 3) + (i == seed % 3);
    if (seed % 3 == 0 && j.options.precision == SW_PRECISION_FP32) {
        j.mesh = "tensor";
        j.options.n_shares = 0;
    }
    return j;
}

/* Splits most parameters along some axis that has a group for each of three ranks. */
static void split_at_random(sw_graph *graph, uint64_t seed)
{
    dice d = {.seed = sw_random(seed, 1)};
    SW_EACH (parameter, graph->parameters) {
        sw_shape shape = sw_value_shape(*parameter);
        int axis = roll(&d, shape.n_dims);
        int64_t length = shape.n_dims ? shape.dims[axis] : 0, sections = 1 + roll(&d, 3),
                granule = 1 + roll(&d, 4);
        sections = length % sections == 0 && length / sections >= 3 ? sections : 1;
        granule = length % (sections * granule) == 0 && length / (sections * granule) >= 3 ? granule : 1;
        if (length >= 3 && roll(&d, 5))
            sw_split(graph, *parameter, axis,
                     &(sw_split_options){sizeof(sw_split_options), length / (sections * granule), sections});
    }
}

static sw_status of_graph(uint64_t seed, sw_status status)
{
    return status == SW_OK ? SW_OK
                           : sw_fail(status, "graph %llu: %s", (unsigned long long)seed, sw_last_error());
}

/* Each step starts from the same weights, at a rate so large that rounding spares the gradient. */
static void solve(sw_context *context, uint64_t seed, bool alone, answer *result)
{
    static float weights[MOST_WEIGHTS];
    job j = job_for(seed);
    sw_graph *graph = random_graph(seed);
    split_at_random(graph, seed);
    sw_mesh *mesh = NULL;
    REQUIRE_OK(sw_mesh_create(context, alone ? NULL : j.mesh, &mesh));
    j.options.mesh = mesh;
    j.options.n_shares = alone ? 0 : j.options.n_shares;
    j.options.shares = j.options.n_shares ? j.shares : NULL;
    sw_trainer *trainer = NULL;
    REQUIRE_OK(of_graph(seed, sw_trainer_create_with(context, graph, &j.options,
                                                     alone ? &sw_default_grain : &j.grain, &trainer)));
    sw_mesh_destroy(mesh);

    size_t n = read_all_weights(trainer, weights, MOST_WEIGHTS);
    for (int step = 0; step <= STEPS; step++) {
        int64_t n_samples = j.n_samples[step % STEPS], first, count;
        sw_trainer_samples(trainer, n_samples, &first, &count);
        void **inputs = random_batch(graph, first, count);
        sw_step_result done = {.size = sizeof done};
        REQUIRE_OK(of_graph(seed, (step < STEPS ? sw_trainer_step : sw_trainer_evaluate)(
                                      trainer, n_samples, (const void *const *)inputs, &done)));
        free_batch(inputs);
        result->losses[step] = done.loss;
        if (step == STEPS)
            break;
        CHECK(!done.skipped, "graph %llu has a gradient that is not finite", (unsigned long long)seed);
        read_all_weights(trainer, result->gradients[step], MOST_WEIGHTS);
        for (size_t i = 0; i < n; i++)
            result->gradients[step][i] = (weights[i] - result->gradients[step][i]) / 65536;
        REQUIRE_OK(sw_trainer_fill(trainer, NULL, from_array, weights));
    }
    sw_trainer_destroy(trainer);
    sw_graph_destroy(graph);
}

static void solve_round(const char *settings, uint64_t round, bool alone, answer *results)
{
    sw_context *context = context_with(settings, alone);
    memset(results, 0, GRAPHS_A_ROUND * sizeof *results);
    for (uint64_t i = 0; i < GRAPHS_A_ROUND; i++)
        solve(context, round * GRAPHS_A_ROUND + i, alone, &results[i]);
    sw_context_destroy(context);
}

static double distance(const float *a, const float *b, size_t n)
{
    double squares = 0;
    for (size_t i = 0; i < n; i++)
        squares += pow((double)a[i] - (b ? b[i] : 0), 2);
    return sqrt(squares);
}

/* Each parameter is judged by its own gradient's size. Where terms cancel that is no measure, so a little of
 * the loss and of the whole gradient count too. Returns whether there was a gradient to compare. */
static bool compare(uint64_t seed, const answer *wanted, const answer *got, const char *settings)
{
    double tolerance = job_for(seed).options.precision == SW_PRECISION_BF16 ? 0x1p-6 : 2e-5;
    for (int step = 0; step <= STEPS; step++)
        CHECK(fabs(got->losses[step] - wanted->losses[step]) <=
                  tolerance * (fabs(wanted->losses[step]) + 0.01),
              "graph %llu, step %d, with %s: the loss is %.9g, not %.9g", (unsigned long long)seed, step,
              settings, got->losses[step], wanted->losses[step]);
    sw_graph *graph = random_graph(seed);
    for (int step = 0; step < STEPS; step++) {
        const float *ours = got->gradients[step], *theirs = wanted->gradients[step];
        double floor = 0.01 * (distance(theirs, NULL, MOST_WEIGHTS) + fabs(wanted->losses[step]));
        SW_EACH (parameter, graph->parameters) {
            size_t n = (size_t)sw_value_n_elements(*parameter);
            double apart = distance(ours, theirs, n), size = distance(theirs, NULL, n);
            CHECK(apart <= tolerance * (size + floor),
                  "graph %llu, step %d, with %s: the gradient of %s is off by %g in %g",
                  (unsigned long long)seed, step, settings, sw_value_name(*parameter), apart, size);
            ours += n;
            theirs += n;
        }
    }
    sw_graph_destroy(graph);
    return distance(wanted->gradients[0], NULL, MOST_WEIGHTS) > 1e-3;
}

#define ONE_OF(d, ...) ((const char *[]){__VA_ARGS__})[roll(d, SW_COUNT(((const char *[]){__VA_ARGS__})))]

/* The layout is the round's, and the schedule the variant's. */
static void draw_settings(uint64_t round, uint64_t variant, char *text, size_t capacity)
{
    dice layout = {.seed = round}, schedule = {.seed = sw_random(round, 100 + variant)};
    *text = '\0';
    sw_append(text, capacity, "SHARDWEAVE_TILES=%s", ONE_OF(&layout, "1", "2", "3", "5", "8"));
    sw_append(text, capacity, " SHARDWEAVE_MICRO_BATCH=%s", ONE_OF(&layout, "1", "2", "7"));
    sw_append(text, capacity, " SHARDWEAVE_WORKERS=%s", ONE_OF(&schedule, "1", "2"));
    sw_append(text, capacity, " SHARDWEAVE_RESHARD=%s", ONE_OF(&schedule, "never", "always", "1"));
    sw_append(text, capacity, " SHARDWEAVE_RECOMPUTE=%s", ONE_OF(&schedule, "never", "always", "1,2", "0,4"));
    sw_append(text, capacity, " SHARDWEAVE_COLLECTIVE=%s", ONE_OF(&schedule, "1", "1", "512", "1M"));
    sw_append(text, capacity, " SHARDWEAVE_PREFETCH=%s", ONE_OF(&schedule, "0", "1", "3"));
}

static int64_t count_from(const char *variable, int64_t otherwise)
{
    const char *text = getenv(variable);
    CU_ASSERT_FATAL(!text || sw_parse_count(text, &otherwise));
    return otherwise;
}

TEST(three_ranks_give_one_ranks_loss_and_gradients_on_random_graphs)
{
    static answer wanted[GRAPHS_A_ROUND], got[GRAPHS_A_ROUND], again[GRAPHS_A_ROUND];
    int64_t first = count_from("SW_TEST_FIRST_ROUND", 0), n_rounds = count_from("SW_TEST_ROUNDS", ROUNDS);
    int64_t n_telling = 0;
    for (uint64_t round = (uint64_t)first; round < (uint64_t)(first + n_rounds); round++) {
        char settings[2][256];
        draw_settings(round, 0, settings[0], sizeof settings[0]);
        draw_settings(round, 1, settings[1], sizeof settings[1]);
        solve_round("SHARDWEAVE_WORKERS=1 SHARDWEAVE_TILES=1 SHARDWEAVE_RECOMPUTE=never", round, true,
                    wanted);
        solve_round(settings[0], round, false, got);
        solve_round(settings[1], round, false, again);
        for (uint64_t i = 0, seed = round * GRAPHS_A_ROUND; i < GRAPHS_A_ROUND; i++, seed++) {
            n_telling += compare(seed, &wanted[i], &got[i], settings[0]);
            CHECK(memcmp((const char *)&got[i], (const char *)&again[i], sizeof got[i]) == 0,
                  "graph %llu has other bits with %s than with %s", (unsigned long long)seed, settings[1],
                  settings[0]);
        }
    }
    CHECK(n_telling > n_rounds * GRAPHS_A_ROUND * 3 / 4, "only %lld graphs had a gradient to speak of",
          (long long)n_telling);
}

/* In the second micro-batch, rank 0's loss has two tiles and the others' have one, without a sample. The
 * head's slabs are still on their way from the first, and the embedding's exchange comes right after. */
TEST(ranks_pair_up_when_their_losses_have_unequal_numbers_of_tiles)
{
    sw_context *context =
        context_with("SHARDWEAVE_TILES=2 SHARDWEAVE_MICRO_BATCH=1 SHARDWEAVE_PREFETCH=3", false);
    sw_graph *g = NULL;
    REQUIRE_OK(sw_graph_create(&g));
    sw_value *ids = sw_input(g, "ids", SW_I32, SW_SHAPE(4));
    sw_value *x = sw_embedding(g, sw_parameter(g, "table", SW_SHAPE(101, 4), sw_init_normal(0, 1)), ids);
    sw_value *logits = sw_linear(g, x, sw_parameter(g, "head", SW_SHAPE(101, 4), sw_init_constant(0)), NULL);
    REQUIRE_OK(sw_graph_set_loss(g, sw_cross_entropy(g, logits, ids)));
    sw_trainer *trainer = NULL;
    REQUIRE_OK(
        sw_trainer_create_with(context, g, &(sw_trainer_options){sizeof(sw_trainer_options), .batch = 4},
                               &(sw_grain){50, 50, 1000, .tile_rows = 1, .slice_flops = 100}, &trainer));
    sw_step_result result = {.size = sizeof result};
    REQUIRE_OK(sw_trainer_step(trainer, 4, (const void *[]){(int32_t[8]){0}}, &result));
    CHECK(fabs(result.loss - log(101)) < 1e-6, "the loss is %g", result.loss);
    sw_trainer_destroy(trainer);
    sw_graph_destroy(g);
    sw_context_destroy(context);
}
