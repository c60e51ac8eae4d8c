#include "tests/unit/fixture.h"

#include <shardweave/mpi.h>

#include "base/random.h"

#include <math.h>
#include <stdio.h>

const sw_grain tiny_grain = {.slab_elements = 500,
                             .bucket_elements = 320,
                             .logit_elements = 5,
                             .tile_rows = 3,
                             .slice_flops = 2000,
                             .long_sequence = 2};

static sw_value *parameter(sw_graph *graph, const char *unit, const char *name, sw_shape shape, double mean)
{
    char full[64];
    snprintf(full, sizeof full, "%s.%s", unit, name);
    return sw_parameter(graph, full, shape, sw_init_normal(mean, 0.3));
}

static sw_value *split(sw_graph *graph, sw_value *parameter, int axis)
{
    sw_split(graph, parameter, axis, NULL);
    return parameter;
}

static sw_value *norm(sw_graph *graph, const char *unit, sw_value *x)
{
    sw_value *gain = parameter(graph, unit, "gain", SW_SHAPE(TINY_WIDTH), 1);
    return sw_layer_norm(graph, x, gain, parameter(graph, unit, "shift", SW_SHAPE(TINY_WIDTH), 0), 1e-5);
}

static sw_value *block(sw_graph *graph, const char *unit, sw_value *x, double dropout)
{
    enum { C = TINY_WIDTH, HIDDEN = 23 };
    sw_unit(graph, unit);
    sw_value *h = norm(graph, unit, x), *weight = parameter(graph, unit, "qkv", SW_SHAPE(C, 3L * C), 0);
    h = sw_linear_transposed(graph, h, split(graph, weight, 1),
                             parameter(graph, unit, "qkv_bias", SW_SHAPE(3L * C), 0));
    sw_attention_options attention = {sizeof attention, .heads = 2, .causal = true, .dropout = dropout};
    x = sw_add(graph, x, sw_dropout(graph, sw_packed_attention(graph, h, &attention), dropout));
    weight = split(graph, parameter(graph, unit, "up", SW_SHAPE(HIDDEN, C), 0), 0);
    h = sw_gelu_tanh(graph, sw_linear(graph, x, weight, NULL));
    weight = split(graph, parameter(graph, unit, "down", SW_SHAPE(C, HIDDEN), 0), 1);
    return sw_add(graph, x, sw_linear(graph, h, weight, parameter(graph, unit, "down_bias", SW_SHAPE(C), 0)));
}

sw_graph *tiny_model(int n_blocks, double dropout)
{
    sw_graph *graph = NULL;
    REQUIRE_OK(sw_graph_create(&graph));
    sw_unit(graph, "embed");
    sw_value *ids = sw_input(graph, "ids", SW_I32, SW_SHAPE(TINY_LENGTH));
    sw_value *targets = sw_input(graph, "targets", SW_I32, SW_SHAPE(TINY_LENGTH));
    sw_value *tokens = parameter(graph, "embed", "tokens", SW_SHAPE(TINY_VOCABULARY, TINY_WIDTH), 0);
    sw_value *places = parameter(graph, "embed", "places", SW_SHAPE(TINY_LENGTH + 2, TINY_WIDTH), 0);
    sw_value *x = sw_embedding(graph, split(graph, tokens, 0), ids);
    x = sw_add(graph, x, sw_embedding(graph, places, sw_positions(graph, ids)));
    for (int i = 0; i < n_blocks; i++) {
        char unit[32];
        snprintf(unit, sizeof unit, "block.%d", i);
        x = block(graph, unit, x, dropout);
    }
    sw_unit(graph, "head");
    x = norm(graph, "head", x);
    sw_value *logits =
        sw_linear(graph, x, tokens, parameter(graph, "head", "bias", SW_SHAPE(TINY_VOCABULARY), 0));
    REQUIRE_OK(sw_graph_set_loss(graph, sw_cross_entropy(graph, logits, targets)));
    return graph;
}

sw_settings *settings_from(const char *assignments)
{
    sw_settings *settings = NULL;
    REQUIRE_OK(sw_settings_create(&settings));
    char copy[512], *rest = copy;
    snprintf(copy, sizeof copy, "%s", assignments ? assignments : "");
    for (char *value; (value = strsep(&rest, " "));)
        if (*value) {
            const char *name = strsep(&value, "=");
            REQUIRE_OK(sw_settings_set(settings, name, value));
        }
    return settings;
}

sw_context *context_with(const char *assignments, bool alone)
{
    sw_settings *settings = settings_from(assignments);
    if (!assignments || !strstr(assignments, "SHARDWEAVE_SHARES="))
        REQUIRE_OK(sw_settings_set(settings, "SHARDWEAVE_SHARES", "equal"));
    sw_context *context = NULL;
    int n_ranks = 0;
    REQUIRE_OK(sw_job_join(NULL, &n_ranks));
    REQUIRE_OK(alone && n_ranks > 1 ? sw_context_create_on(MPI_COMM_SELF, settings, &context)
                                    : sw_context_create(settings, &context));
    sw_settings_destroy(settings);
    return context;
}

void tiny_batch_fill(tiny_batch *batch, const sw_trainer *trainer, int64_t n_samples, int step)
{
    int64_t first, count;
    sw_trainer_samples(trainer, n_samples, &first, &count);
    for (int64_t i = 0; i < count * TINY_LENGTH; i++) {
        uint64_t bits = sw_random((uint64_t)step, (uint64_t)(first * TINY_LENGTH + i));
        batch->ids[i] = (int32_t)(bits % TINY_VOCABULARY);
        batch->targets[i] = bits >> 61 ? (int32_t)((bits >> 20) % TINY_VOCABULARY) : SW_IGNORE;
    }
    batch->inputs[0] = batch->ids;
    batch->inputs[1] = batch->targets;
}

size_t read_all_weights(sw_trainer *trainer, float *weights, size_t capacity)
{
    size_t n = 0;
    SW_EACH (each, trainer->job.graph->parameters) {
        int64_t count = sw_value_n_elements(*each);
        CU_ASSERT_FATAL(n + (size_t)count <= capacity);
        REQUIRE_OK(sw_trainer_read(trainer, *each, 0, count, weights + n));
        n += (size_t)count;
    }
    return n;
}

void train_tiny(training how, outcome *result)
{
    sw_context *context = context_with(how.settings, how.alone);
    sw_graph *graph = tiny_model(3, 0.1);
    sw_trainer_options options = how.options;
    options.size = sizeof options;
    options.batch = options.batch ? options.batch : TINY_BATCH;
    options.optimizer = options.optimizer ? options.optimizer : "sgd:lr=0.5,momentum=0.9";
    options.precision = options.precision ? options.precision : SW_PRECISION_FP32;
    options.clip_norm = 1;
    sw_mesh *mesh = NULL;
    REQUIRE_OK(sw_mesh_create(context, how.mesh, &mesh));
    options.mesh = mesh;
    sw_trainer *trainer = NULL;
    REQUIRE_OK(
        sw_trainer_create_with(context, graph, &options, how.grain ? how.grain : &tiny_grain, &trainer));
    sw_mesh_destroy(mesh);
    if (how.tamper)
        how.tamper(&trainer->plan);

    memset(result, 0, sizeof *result);
    tiny_batch batch;
    sw_ticket tickets[TINY_STEPS];
    sw_step_result step = {.size = sizeof step};
    for (int i = 0; i < TINY_STEPS; i++) {
        int64_t n_samples = i == 1 ? (options.batch + 1) / 2 : options.batch;
        if (how.before_step)
            how.before_step(trainer, i);
        tiny_batch_fill(&batch, trainer, n_samples, i);
        REQUIRE_OK(sw_trainer_submit(trainer, n_samples, batch.inputs, &tickets[i]));
    }
    for (int i = 0; i < TINY_STEPS; i++) {
        REQUIRE_OK(sw_trainer_wait(trainer, tickets[i], &step));
        result->losses[i] = step.loss;
        result->norms[i] = step.grad_norm;
    }
    if (how.before_step)
        how.before_step(trainer, TINY_STEPS);
    tiny_batch_fill(&batch, trainer, options.batch, TINY_STEPS - 1);
    REQUIRE_OK(sw_trainer_evaluate(trainer, options.batch, batch.inputs, &step));
    result->losses[TINY_STEPS] = step.loss;
    result->n_weights = read_all_weights(trainer, result->weights, SW_COUNT(result->weights));
    sw_trainer_destroy(trainer);
    sw_graph_destroy(graph);
    sw_context_destroy(context);
}

bool same_bits(const outcome *a, const outcome *b)
{
    return memcmp((const char *)a, (const char *)b, sizeof *a) == 0;
}

static double worse(double so_far, double relative)
{
    return isnan(relative) ? INFINITY : fmax(so_far, fabs(relative));
}

double difference(const outcome *a, const outcome *b)
{
    double apart = 0, size = 0;
    for (size_t i = 0; i < a->n_weights; i++) {
        apart += pow((double)a->weights[i] - b->weights[i], 2);
        size += pow(a->weights[i], 2);
    }
    double worst = worse(0, sqrt(apart / size));
    for (size_t i = 0; i < SW_COUNT(a->losses); i++)
        worst = worse(worst, b->losses[i] / a->losses[i] - 1);
    for (size_t i = 0; i < SW_COUNT(a->norms); i++)
        worst = worse(worst, b->norms[i] / a->norms[i] - 1);
    return worst;
}
