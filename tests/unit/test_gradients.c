/* Every derivative against finite differences, through the planner as a user would reach it. */
#include "tests/ops/cases.h"

#include "base/random.h"
#include "tests/unit/slopes.h"

enum { T = 5, C = 6, CLASSES = 7, BATCH = 3, MOST_WEIGHTS = 512 };

static sw_value *weight(sw_graph *graph, const char *name, sw_shape shape)
{
    return sw_parameter(graph, name, shape, sw_init_normal(0, 0.7));
}

/* Each case maps x [T, C], which comes from a table so that its gradient is checked too, to [T, CLASSES] or
 * less. */
static sw_value *linear(sw_graph *g, sw_value *x)
{
    sw_value *w = weight(g, "w", SW_SHAPE(C, C));
    return sw_gelu(g, sw_linear(g, x, w, weight(g, "b", SW_SHAPE(C))));
}

static sw_value *linear_transposed(sw_graph *g, sw_value *x)
{
    sw_value *w = weight(g, "w", SW_SHAPE(C, CLASSES));
    return sw_linear_transposed(g, x, w, weight(g, "b", SW_SHAPE(CLASSES)));
}

static sw_value *fused_head(sw_graph *g, sw_value *x)
{
    sw_value *w = weight(g, "w", SW_SHAPE(CLASSES, C));
    return sw_linear(g, x, w, weight(g, "b", SW_SHAPE(CLASSES)));
}

static sw_value *tied_head(sw_graph *g, sw_value *x)
{
    return sw_linear(g, x, sw_graph_find_parameter(g, "table"), NULL);
}

static sw_value *computed_weight(sw_graph *g, sw_value *x)
{
    sw_value *w = weight(g, "w", SW_SHAPE(CLASSES, C));
    return sw_linear(g, x, sw_add(g, sw_gelu(g, w), w), NULL);
}

static sw_value *layer_norm(sw_graph *g, sw_value *x)
{
    sw_value *gain = weight(g, "gain", SW_SHAPE(C));
    return sw_layer_norm(g, x, gain, weight(g, "bias", SW_SHAPE(C)), 1e-2);
}

static sw_value *residual(sw_graph *g, sw_value *x)
{
    return sw_add(g, sw_add(g, x, x), sw_gelu_tanh(g, x));
}

static sw_value *dropout(sw_graph *g, sw_value *x)
{
    return sw_dropout(g, x, 0.3);
}

static sw_value *attend(sw_graph *g, sw_value *x, bool causal, double rate)
{
    sw_attention_options options = {sizeof options, .heads = 2, .causal = causal, .dropout = rate};
    return sw_packed_attention(g, sw_linear(g, x, weight(g, "qkv", SW_SHAPE(3L * C, C)), NULL), &options);
}

static sw_value *causal_attention(sw_graph *g, sw_value *x)
{
    return attend(g, x, true, 0);
}

static sw_value *attention_with_dropout(sw_graph *g, sw_value *x)
{
    return attend(g, x, false, 0.3);
}

static const struct {
    const char *name;
    sw_value *(*apply)(sw_graph *graph, sw_value *x);
} cases[] = {
    {"linear", linear},
    {"linear_transposed", linear_transposed},
    {"fused_head", fused_head},
    {"tied_head", tied_head},
    {"computed_weight", computed_weight},
    {"layer_norm", layer_norm},
    {"gelu", sw_gelu},
    {"gelu_tanh", sw_gelu_tanh},
    {"residual", residual},
    {"dropout", dropout},
    {"causal_attention", causal_attention},
    {"attention_with_dropout", attention_with_dropout},
};

typedef struct descent {
    sw_trainer *trainer;
    float weights[MOST_WEIGHTS];
} descent;

/* One step at rate 1, always the first so that dropout draws the same masks. */
static double descend(void *user)
{
    descent *d = user;
    int32_t ids[BATCH * T], targets[BATCH * T];
    for (uint64_t i = 0; i < SW_COUNT(ids); i++) {
        ids[i] = (int32_t)(sw_random(1, i) % CLASSES);
        targets[i] = i == 4 ? SW_IGNORE : (int32_t)(sw_random(2, i) % C);
    }
    sw_step_result result = {.size = sizeof result};
    REQUIRE_OK(sw_trainer_fill(d->trainer, NULL, from_array, d->weights));
    d->trainer->n_trained = 0;
    REQUIRE_OK(sw_trainer_step(d->trainer, BATCH, (const void *[]){ids, targets}, &result));
    return result.loss;
}

static void check_case(sw_context *context, size_t index)
{
    sw_graph *g = NULL;
    REQUIRE_OK(sw_graph_create(&g));
    sw_value *ids = sw_input(g, "ids", SW_I32, SW_SHAPE(T)),
             *targets = sw_input(g, "targets", SW_I32, SW_SHAPE(T));
    sw_value *x = sw_embedding(g, weight(g, "table", SW_SHAPE(CLASSES, C)), ids);
    REQUIRE_OK(sw_graph_set_loss(g, sw_cross_entropy(g, cases[index].apply(g, x), targets)));
    sw_trainer_options options = {sizeof options, BATCH, .optimizer = "sgd:lr=1",
                                  .precision = SW_PRECISION_FP32};
    descent d = {0};
    REQUIRE_OK(sw_trainer_create_with(
        context, g, &options, &(sw_grain){16, 16, 4, .tile_rows = 1, .slice_flops = 100}, &d.trainer));

    float after[MOST_WEIGHTS];
    size_t n = read_all_weights(d.trainer, d.weights, MOST_WEIGHTS);
    descend(&d);
    read_all_weights(d.trainer, after, MOST_WEIGHTS);
    slopes s = {cases[index].name, descend,         &d, d.weights, .distance = 0x1p-8F,
                .absolute = 1e-4,  .relative = 2e-3};
    for (size_t i = 0; i < n; i++)
        check_slope(&s, i, d.weights[i] - after[i]);
    CHECK(s.largest > 0.02, "%s: slopes of at most %g prove little", s.name, s.largest);
    sw_trainer_destroy(d.trainer);
    sw_graph_destroy(g);
}

TEST(derivatives_match_finite_differences)
{
    sw_context *context = context_with("SHARDWEAVE_WORKERS=1 SHARDWEAVE_TILES=4", true);
    for (size_t i = 0; i < SW_COUNT(cases); i++)
        check_case(context, i);
    sw_context_destroy(context);
}

typedef struct form {
    op_case *c;
    sw_trainer *trainer;
} form;

static double evaluate(void *user)
{
    const form *f = user;
    return run_case(f->c, f->trainer, NULL);
}

static void check_form(op_case *c, sw_trainer *trainer)
{
    enum { TRIED = 4 }; /* elements of each operand; tests/ops compares all with PyTorch's */
    float gradients[CASE_WEIGHTS];
    run_case(c, trainer, gradients);
    slopes s = {c->name,          evaluate,        &(form){c, trainer}, c->weights, .distance = 0x1p-7F,
                .absolute = 5e-4, .relative = 2e-3};
    size_t first = 0, n_operands = strstr(c->name, "stopped") ? 1 : c->graph->parameters.n - 1;
    for (size_t p = 0; p < n_operands; p++) {
        size_t size = (size_t)sw_value_n_elements(c->graph->parameters.at[p]);
        for (uint64_t trial = 0; trial < TRIED; trial++) {
            size_t i = first + sw_random(first, trial) % size;
            check_slope(&s, i, gradients[i]);
        }
        first += size;
    }
}

TEST(every_form_of_every_operation_matches_finite_differences)
{
    for_each_case("SHARDWEAVE_WORKERS=1 SHARDWEAVE_TILES=4",
                  (sw_trainer_options){.batch = CASE_BATCH, .precision = SW_PRECISION_FP32}, check_form);
}
