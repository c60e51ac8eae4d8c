/* Slices do not change the answer, and their bits do not depend on who runs them. The model is wide enough
 * for products to be cut along both axes, and has sizes that fill no slice evenly. Runs on three ranks. */
#include "tests/unit/fixture.h"

#include "base/random.h"

#include <math.h>
#include <stdio.h>

enum { CLASSES = 150, LENGTH = 100, HEADS = 6, KV_HEADS = 2, HEAD_DIM = 22, WIDTH = 132, HIDDEN = 135 };
enum { BATCH = 4, STEPS = 2, MOST_WEIGHTS = 1 << 17 };

static const sw_grain grain = {.slab_elements = 12000,
                               .bucket_elements = 24000,
                               .logit_elements = 1 << 20,
                               .tile_rows = 70,
                               .slice_flops = 60000,
                               .long_sequence = LENGTH};

typedef struct variant {
    const char *settings;
    bool is_packed, is_alone;
    int64_t window;
    sw_precision precision;
} variant;

typedef struct answer {
    double losses[STEPS], norms[STEPS];
    float weights[MOST_WEIGHTS];
} answer;

static sw_value *layer(sw_graph *g, const char *name, sw_value *x, int64_t in, int64_t out)
{
    char bias[32];
    snprintf(bias, sizeof bias, "%s.bias", name);
    sw_value *weight = sw_parameter(g, name, SW_SHAPE(out, in), sw_init_normal(0, 0.1));
    return sw_linear(g, x, weight, sw_parameter(g, bias, SW_SHAPE(out), sw_init_normal(0, 0.1)));
}

static sw_graph *make_model(variant v)
{
    sw_graph *g = NULL;
    REQUIRE_OK(sw_graph_create(&g));
    if (v.is_packed)
        sw_graph_pack(g, LENGTH);
    sw_unit(g, "embed");
    sw_value *ids = sw_input(g, "ids", SW_I32, SW_SHAPE(v.is_packed ? 1 : LENGTH));
    sw_value *targets = sw_input(g, "targets", SW_I32, SW_SHAPE(v.is_packed ? 1 : LENGTH));
    sw_value *table = sw_parameter(g, "table", SW_SHAPE(CLASSES, WIDTH), sw_init_normal(0, 0.3));
    sw_value *x = sw_embedding(g, table, ids);

    sw_unit(g, "block");
    sw_value *q = layer(g, "q", x, WIDTH, WIDTH), *k = layer(g, "k", x, WIDTH, (int64_t)KV_HEADS * HEAD_DIM);
    sw_value *values = layer(g, "v", x, WIDTH, (int64_t)KV_HEADS * HEAD_DIM);
    sw_attention_options options = {
        sizeof options, HEADS, .causal = true, .dropout = 0.1, .kv_heads = KV_HEADS, .window = v.window};
    x = sw_add(g, x, sw_dropout(g, sw_attention(g, q, k, values, NULL, &options), 0.1));
    sw_value *hidden = sw_gelu_tanh(g, layer(g, "up", x, WIDTH, HIDDEN));
    sw_value *down = sw_parameter(g, "down", SW_SHAPE(HIDDEN, WIDTH), sw_init_normal(0, 0.1));
    x = sw_add(g, x, sw_linear_transposed(g, hidden, down, NULL));

    sw_unit(g, "head");
    REQUIRE_OK(sw_graph_set_loss(g, sw_cross_entropy(g, sw_linear(g, x, table, NULL), targets)));
    return g;
}

/* The second batch is short, so some tiles and ranks have nothing to add to the gradients. */
static sw_step_result take_step(sw_trainer *trainer, bool is_packed, int step)
{
    static const int64_t lengths[STEPS][BATCH] = {{LENGTH, 3, 67, 41}, {2}};
    int64_t n_samples = step ? 1 : BATCH, own[BATCH], n_own, first = 0, n = 0;
    if (is_packed)
        REQUIRE_OK(sw_trainer_pack(trainer, n_samples, lengths[step], NULL, own, &n_own));
    else
        sw_trainer_samples(trainer, n_samples, &first, &n_own);
    int32_t ids[BATCH * LENGTH], targets[BATCH * LENGTH];
    for (int64_t i = 0; i < n_own; i++) {
        int64_t sample = is_packed ? own[i] : first + i;
        for (int64_t place = 0; place < (is_packed ? lengths[step][sample] : LENGTH); place++, n++) {
            uint64_t bits = sw_random((uint64_t)step, (uint64_t)(sample * LENGTH + place));
            ids[n] = (int32_t)(bits % CLASSES);
            targets[n] = place % 5 == 4 ? SW_IGNORE : (int32_t)((bits >> 20) % CLASSES);
        }
    }
    sw_step_result result = {.size = sizeof result};
    REQUIRE_OK(sw_trainer_step(trainer, n_samples, (const void *[]){ids, targets}, &result));
    return result;
}

/* Returns how many of a step's products and attention calls are cut along both axes. */
static int train(variant v, answer *got)
{
    sw_context *context = context_with(v.settings, v.is_alone);
    sw_graph *graph = make_model(v);
    sw_trainer_options options = {sizeof options, BATCH, .optimizer = "sgd:lr=0.5,momentum=0.9",
                                  .precision = v.precision ? v.precision : SW_PRECISION_FP32};
    sw_trainer *trainer = NULL;
    REQUIRE_OK(sw_trainer_create_with(context, graph, &options, &grain, &trainer));
    memset(got, 0, sizeof *got);
    for (int step = 0; step < STEPS; step++) {
        sw_step_result result = take_step(trainer, v.is_packed, step);
        got->losses[step] = result.loss;
        got->norms[step] = result.grad_norm;
    }
    read_all_weights(trainer, got->weights, MOST_WEIGHTS);
    int n_grids = 0;
    SW_EACH (call, trainer->plan.calls)
        n_grids += call->grid.down > 1 && call->grid.across > 1;
    sw_trainer_destroy(trainer);
    sw_graph_destroy(graph);
    sw_context_destroy(context);
    return n_grids;
}

static bool are_close(const answer *a, const answer *b, double tolerance)
{
    bool close = true;
    for (int step = 0; step < STEPS; step++)
        close &= fabs(a->losses[step] / b->losses[step] - 1) < tolerance &&
                 fabs(a->norms[step] / b->norms[step] - 1) < tolerance;
    for (size_t i = 0; i < MOST_WEIGHTS; i++)
        close &= fabsf(a->weights[i] - b->weights[i]) < tolerance;
    return close;
}

static answer wanted, got;

TEST(slices_give_the_answer_of_whole_calls)
{
    static const char *const layouts[] = {
        "SHARDWEAVE_TILES=2,64,1 SHARDWEAVE_WORKERS=2 SHARDWEAVE_RESHARD=always",
        "SHARDWEAVE_TILES=64 SHARDWEAVE_WORKERS=1 SHARDWEAVE_RECOMPUTE=always SHARDWEAVE_ISA=avx2",
        "SHARDWEAVE_TILES=24 SHARDWEAVE_WORKERS=2 SHARDWEAVE_MICRO_BATCH=1 SHARDWEAVE_ISA=plain"};
    for (int kind = 0; kind < 3; kind++) {
        variant v = {"SHARDWEAVE_TILES=1", .is_packed = kind == 1, .is_alone = true,
                     .window = kind == 2 ? 45 : 0};
        CU_ASSERT_EQUAL(train(v, &wanted), 0);
        v.settings = "SHARDWEAVE_TILES=64 SHARDWEAVE_WORKERS=2";
        CU_ASSERT(train(v, &got) > 10);
        CHECK(are_close(&wanted, &got, 1e-5), "kind %d is off on one rank", kind);
        v.is_alone = false;
        for (size_t i = 0; i < SW_COUNT(layouts); i++) {
            v.settings = layouts[i];
            train(v, &got);
            CHECK(are_close(&wanted, &got, 1e-5), "kind %d is off with %s", kind, layouts[i]);
        }
    }
}

/* Where the processor multiplies in bf16, these slices share packed operands. */
TEST(slices_in_bf16_are_close_to_whole_calls)
{
    for (int is_packed = 0; is_packed < 2; is_packed++) {
        variant v = {"SHARDWEAVE_TILES=1", is_packed, .precision = SW_PRECISION_BF16};
        train(v, &wanted);
        v.settings = "SHARDWEAVE_TILES=64 SHARDWEAVE_WORKERS=2";
        train(v, &got);
        CHECK(are_close(&wanted, &got, 2e-3), "it is off, %s", is_packed ? "packed" : "padded");
    }
}

TEST(slices_have_the_same_bits_on_any_workers)
{
    static const char *const schedules[] = {
        "SHARDWEAVE_TILES=16 SHARDWEAVE_WORKERS=3",
        "SHARDWEAVE_TILES=16 SHARDWEAVE_WORKERS=2 STARPU_SCHED=random SHARDWEAVE_RECOMPUTE=always",
        "SHARDWEAVE_TILES=16 SHARDWEAVE_WORKERS=2 STARPU_SCHED=lws SHARDWEAVE_FOREACH=0",
        "SHARDWEAVE_TILES=16 SHARDWEAVE_WORKERS=2 STARPU_SCHED=dmdas SHARDWEAVE_COLLECTIVE=1"};
    variant v = {"SHARDWEAVE_TILES=16 SHARDWEAVE_WORKERS=1", .precision = SW_PRECISION_BF16};
    train(v, &wanted);
    for (size_t i = 0; i < SW_COUNT(schedules); i++) {
        v.settings = schedules[i];
        train(v, &got);
        CHECK(memcmp((const char *)&wanted, (const char *)&got, sizeof got) == 0, "%s changes the bits",
              schedules[i]);
    }
}

TEST(a_list_of_tiles_must_suit_the_ranks)
{
    static const char *const cases[][2] = {{"SHARDWEAVE_TILES=2,4", "has 2 numbers"},
                                           {"SHARDWEAVE_TILES=2,0,2", "gives rank 1 0 tiles"},
                                           {"SHARDWEAVE_TILES=2,2,1.5", "gives rank 2 1.5 tiles"},
                                           {"SHARDWEAVE_TILES=1025x3", "from 1 to 1024"}};
    for (size_t i = 0; i < SW_COUNT(cases); i++) {
        sw_context *context = context_with(cases[i][0], false);
        sw_graph *graph = tiny_model(1, 0);
        sw_trainer *trainer = NULL;
        sw_trainer_options options = {sizeof options, .batch = TINY_BATCH};
        CHECK_FAILS(sw_trainer_create(context, graph, &options, &trainer), SW_ERR_SETTING, cases[i][1]);
        sw_graph_destroy(graph);
        sw_context_destroy(context);
    }
}
