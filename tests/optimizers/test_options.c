/* Descriptions of optimizers, the tasks that they get, and matrices too large for the references. */
#include "tests/optimizers/network.h"

#include "base/random.h"

#include <math.h>

TEST(a_wrong_description_says_what_is_wrong)
{
    static const char *const cases[][2] = {
        {"nadan", "did you mean 'nadam'"},
        {"adamw:learning_rate=1", "no option 'learning_rate'; it has lr,"},
        {"rmsprop:centred=true", "did you mean 'centered'"},
        {"rmsprop:alpha=1.5", "from 0 to 1"},
        {"adamax:beta2=1", "below 1"},
        {"adagrad:eps", "takes a number"},
        {"adamw:amsgrad=2", "true or false"},
        {"rprop:weight_decay=0.1", "no weight decay"},
        {"rprop:eta2=1", "0 < eta1 < 1 < eta2"},
        {"rprop:step_size1=2,step_size2=1", "above its step_size2"},
        {"adafactor:beta2_decay=0.8", "0 or less"},
        {"adafactor:d=0.5", "1 or more"},
        {"muon:ns_steps=2.5", "whole number from 1 to 99"},
        {"muon:adjust_lr_fn=rms", "one of original, match_rms_adamw, spectral_unclamped"},
    };
    sw_optimizer optimizer;
    for (size_t i = 0; i < SW_COUNT(cases); i++)
        CHECK_FAILS(sw_optimizer_parse(cases[i][0], NULL, &optimizer), SW_ERR_SETTING, cases[i][1]);
}

TEST(a_negative_clip_value_is_refused)
{
    sw_context *context = context_with(NULL, false);
    sw_graph *graph = tiny_model(1, 0);
    sw_trainer_options options = {sizeof options, 1, .clip_value = -1};
    sw_trainer *trainer = NULL;
    CHECK_FAILS(sw_trainer_create(context, graph, &options, &trainer), SW_ERR_ARGUMENT, "clip_value is -1");
    sw_graph_destroy(graph);
    sw_context_destroy(context);
}

static size_t count_update_tasks(const char *settings, size_t *n_parameters)
{
    sw_context *context = context_with(settings, false);
    network net = network_create(context, NULL, (sw_trainer_options){0});
    const sw_plan *plan = &net.trainer->plan;
    size_t n = 0;
    for (int64_t task = plan->routines[SW_TRAIN].begin; task < plan->routines[SW_TRAIN].end; task++)
        n += plan->tasks.at[task].task.kind == SW_UPDATE;
    *n_parameters = sw_graph_n_parameters(net.graph);
    network_destroy(&net);
    sw_context_destroy(context);
    return n;
}

TEST(foreach_makes_one_task_of_many_small_parameters)
{
    size_t n_parameters;
    CHECK(count_update_tasks("SHARDWEAVE_TILES=1 SHARDWEAVE_FOREACH=1", &n_parameters) == 1,
          "foreach has several tasks");
    size_t apart = count_update_tasks("SHARDWEAVE_TILES=1 SHARDWEAVE_FOREACH=0", &n_parameters);
    CHECK(apart == n_parameters, "%zu tasks update %zu parameters", apart, n_parameters);
}

/* ---- Rows and runs longer than the strips that the loops work in ---- */

enum { LONG = 2500, SHORT = 3 };

typedef struct matrix {
    bool tall;
    uint64_t key;
} matrix;

static int64_t place_when_wide(bool tall, int64_t element)
{
    return tall ? element % SHORT * LONG + element / SHORT : element;
}

static sw_status draw(void *user, const sw_value *parameter, int64_t first, int64_t count, float *out)
{
    (void)parameter;
    const matrix *m = user;
    for (int64_t i = 0; i < count; i++)
        out[i] = (float)(sw_random_unit(m->key, (uint64_t)place_when_wide(m->tall, first + i)) - 0.5);
    return SW_OK;
}

/* A tall one is cut into short runs. */
static void train_matrix(sw_context *context, const char *optimizer, bool tall, float *weights)
{
    static const float x[LONG];
    sw_graph *graph = NULL;
    REQUIRE_OK(sw_graph_create(&graph));
    sw_value *w =
        sw_parameter(graph, "w", tall ? SW_SHAPE(LONG, SHORT) : SW_SHAPE(SHORT, LONG), sw_init_constant(0));
    sw_value *input = sw_input(graph, "x", SW_F32, SW_SHAPE(LONG));
    REQUIRE_OK(sw_graph_set_loss(graph, (tall ? sw_linear_transposed : sw_linear)(graph, input, w, NULL)));
    sw_trainer_options options = {sizeof options, 1, .optimizer = optimizer, .precision = SW_PRECISION_FP32,
                                  .clip_value = 0.4};
    sw_trainer *trainer = NULL;
    REQUIRE_OK(
        sw_trainer_create_with(context, graph, &options, tall ? &tiny_grain : &sw_default_grain, &trainer));
    REQUIRE_OK(sw_trainer_fill(trainer, w, draw, &(matrix){tall, 0}));
    for (uint64_t step = 1; step <= 3; step++) {
        REQUIRE_OK(sw_trainer_backward(trainer, 1, (const void *[]){x}, NULL));
        REQUIRE_OK(sw_trainer_fill_content(trainer, w, "grad", draw, &(matrix){tall, step}));
        REQUIRE_OK(sw_trainer_update(trainer, NULL));
    }
    REQUIRE_OK(sw_trainer_read_shard(trainer, w, "weight", weights));
    sw_trainer_destroy(trainer);
    sw_graph_destroy(graph);
}

/* An element-wise optimizer must give the same bits, wherever in a loop an element stands. */
TEST(a_matrix_and_its_transpose_train_alike)
{
    static float wide[LONG * SHORT], tall[LONG * SHORT];
    sw_context *context = context_with("SHARDWEAVE_WORKERS=1 SHARDWEAVE_TILES=7", false);
    for (const char *const *each = all_optimizers; *each; each++) {
        bool is_muon = strncmp(*each, "muon", 4) == 0, sums = is_muon || strncmp(*each, "adafactor", 9) == 0;
        const char *optimizer = is_muon ? "muon:lr=0.02,adjust_lr_fn=match_rms_adamw" : *each;
        train_matrix(context, optimizer, false, wide);
        train_matrix(context, optimizer, true, tall);
        int64_t n_wrong = 0;
        for (int64_t i = 0; i < LONG * SHORT; i++)
            n_wrong += !(fabsf(tall[i] - wide[place_when_wide(true, i)]) <= (sums ? 1e-6 : 0));
        CHECK(n_wrong == 0, "%s: %lld elements differ", optimizer, (long long)n_wrong);
    }
    sw_context_destroy(context);
}
