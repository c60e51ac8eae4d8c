#include "tests/ops/cases.h"

#include "formats/safetensors.h"

#include <stdio.h>
#include <stdlib.h>

/* ---- From a case's name to its nodes ---- */

typedef struct application {
    sw_graph *g;
    sw_value *x[CASE_OPERANDS];
    size_t n;
    double reals[6]; /* the arguments in its name */
    int ints[6];
} application;

static sw_value *linear(const application *a)
{
    return sw_linear(a->g, a->x[0], a->x[1], a->x[2]);
}

static sw_value *linear_reshaped(const application *a)
{
    return sw_linear(a->g, a->x[0], sw_reshape(a->g, a->x[1], SW_SHAPE(a->ints[0], a->ints[1])), NULL);
}

static sw_value *matmul(const application *a)
{
    return sw_matmul(a->g, a->x[0], a->x[1], (unsigned)a->ints[0]);
}

static sw_value *times_stopped(const application *a)
{
    return sw_multiply(a->g, a->x[0], sw_stop_gradient(a->g, a->x[1]));
}

static sw_value *rms_norm(const application *a)
{
    return sw_rms_norm(a->g, a->x[0], a->x[1], a->reals[0]);
}

static sw_value *reshape(const application *a)
{
    return sw_reshape(a->g, a->x[0], SW_SHAPE(a->ints[0], a->ints[1]));
}

static sw_value *transpose(const application *a)
{
    return sw_transpose(a->g, a->x[0], a->ints[0], a->ints[1]);
}

static sw_value *slice(const application *a)
{
    return sw_slice(a->g, a->x[0], a->ints[0], a->ints[1], a->ints[2]);
}

static sw_value *concat(const application *a)
{
    return sw_concat(a->g, a->x, a->n, a->ints[0]);
}

static sw_value *gather(const application *a)
{
    return sw_gather(a->g, a->x[0], a->x[1], a->ints[0]);
}

static sw_value *embed_rearranged(const application *a)
{
    sw_value *ids = sw_slice(a->g, sw_transpose(a->g, a->x[1], 0, 1), 0, 1, 3);
    return sw_embedding(a->g, a->x[0], sw_reshape(a->g, ids, SW_SHAPE(-1)));
}

static sw_value *attention(const application *a)
{
    sw_attention_options options = {sizeof options, .heads = a->ints[0], .kv_heads = a->ints[1],
                                    .causal = a->ints[2], .window = a->ints[3]};
    return a->n == 1 ? sw_packed_attention(a->g, a->x[0], &options)
                     : sw_attention(a->g, a->x[0], a->x[1], a->x[2], a->x[3], &options);
}

static sw_value *rope(const application *a)
{
    const double *r = a->reals;
    sw_rope_options options = {sizeof options,    a->ints[0],        r[1], r[2], a->ints[3],
                               .low_turns = r[4], .high_turns = r[5]};
    return a->n == 1 ? sw_rope(a->g, a->x[0], &options) : sw_rope_at(a->g, a->x[0], a->x[1], &options);
}

static const struct operation {
    const char *name;
    sw_value *(*unary)(sw_graph *, sw_value *);
    sw_value *(*binary)(sw_graph *, sw_value *, sw_value *);
    sw_value *(*with_real)(sw_graph *, sw_value *, double);
    sw_value *(*with_axis)(sw_graph *, sw_value *, int);
    sw_value *(*other)(const application *);
} operations[] = {
    {"exp", .unary = sw_exp},
    {"log", .unary = sw_log},
    {"sqrt", .unary = sw_sqrt},
    {"relu", .unary = sw_relu},
    {"sigmoid", .unary = sw_sigmoid},
    {"tanh", .unary = sw_tanh},
    {"silu", .unary = sw_silu},
    {"softmax", .unary = sw_softmax},
    {"log_softmax", .unary = sw_log_softmax},
    {"expand_batch", .unary = sw_expand_batch},
    {"add", .binary = sw_add},
    {"subtract", .binary = sw_subtract},
    {"multiply", .binary = sw_multiply},
    {"divide", .binary = sw_divide},
    {"swiglu", .binary = sw_swiglu},
    {"squared_error", .binary = sw_squared_error},
    {"binary_cross_entropy", .binary = sw_binary_cross_entropy},
    {"scale", .with_real = sw_scale},
    {"add_constant", .with_real = sw_add_constant},
    {"leaky_relu", .with_real = sw_leaky_relu},
    {"sum", .with_axis = sw_sum},
    {"mean", .with_axis = sw_mean},
    {"linear", .other = linear},
    {"linear_reshaped", .other = linear_reshaped},
    {"matmul", .other = matmul},
    {"times_stopped", .other = times_stopped},
    {"rms_norm", .other = rms_norm},
    {"reshape", .other = reshape},
    {"transpose", .other = transpose},
    {"slice", .other = slice},
    {"concat", .other = concat},
    {"gather", .other = gather},
    {"embed_rearranged", .other = embed_rearranged},
    {"attention", .other = attention},
    {"packed_attention", .other = attention},
    {"rope", .other = rope},
};

/* NULL for an unknown name. */
static sw_value *apply(char *name, application *a)
{
    size_t length = strcspn(name, " :");
    char *rest = name + length;
    for (size_t i = 0; *rest == ' ' && i < SW_COUNT(a->reals); i++)
        a->ints[i] = (int)(a->reals[i] = strtod(rest, &rest));
    for (const struct operation *op = operations; op < operations + SW_COUNT(operations); op++)
        if (strlen(op->name) == length && strncmp(op->name, name, length) == 0)
            return op->unary       ? op->unary(a->g, a->x[0])
                   : op->binary    ? op->binary(a->g, a->x[0], a->x[1])
                   : op->with_real ? op->with_real(a->g, a->x[0], a->reals[0])
                   : op->with_axis ? op->with_axis(a->g, a->x[0], a->ints[0])
                                   : op->other(a);
    return NULL;
}

/* ---- From the file to a graph ---- */

static const sw_stored_tensor *read_part(const sw_safetensors *file, const op_case *c, size_t operand,
                                         const char *part, float *out)
{
    char name[128];
    snprintf(name, sizeof name, "%s/%zu.%s", c->name, operand, part);
    const sw_stored_tensor *tensor = sw_safetensors_find(file, name);
    CU_ASSERT_FATAL(!tensor || c->n_weights + (size_t)tensor->n_elements <= CASE_WEIGHTS);
    if (tensor)
        REQUIRE_OK(sw_safetensors_read(file, tensor, 0, tensor->n_elements, out));
    return tensor;
}

static sw_shape sample_shape(sw_shape whole)
{
    sw_shape shape = {.n_dims = whole.n_dims - 1};
    memcpy(shape.dims, whole.dims + 1, (size_t)shape.n_dims * sizeof *shape.dims);
    return shape;
}

/* NULL past the last. */
static sw_value *add_operand(const sw_safetensors *file, op_case *c, size_t index, sw_value *sample)
{
    sw_graph *g = c->graph;
    float *values = c->weights + c->n_weights;
    const sw_stored_tensor *tensor = read_part(file, c, index, "integers", values);
    if (tensor) {
        for (int64_t i = 0; i < tensor->n_elements; i++)
            c->integers[g->inputs.n][i] = (int32_t)values[i];
        return sw_input(g, tensor->name, SW_I32, sample_shape(tensor->shape));
    }
    if (!(tensor = read_part(file, c, index, "gradient", c->gradients + c->n_weights)))
        return NULL;
    bool batched = read_part(file, c, index, "batched", values);
    read_part(file, c, index, "unbatched", values);
    c->n_weights += (size_t)tensor->n_elements;
    sw_shape shape = batched ? SW_SHAPE(CASE_BATCH, tensor->n_elements / CASE_BATCH) : tensor->shape;
    sw_value *x = sw_parameter(g, tensor->name, shape, sw_init_constant(0));
    if (!batched)
        return x;
    x = sw_reshape(g, sw_embedding(g, x, sample), sample_shape(tensor->shape));
    return index == 0 ? sw_leaky_relu(g, x, 1) : x; /* so that in bf16 the operands' types differ */
}

static void build(const sw_safetensors *file, op_case *c)
{
    REQUIRE_OK(sw_graph_create(&c->graph));
    for (size_t i = 0; i < SW_COUNT(c->inputs); i++)
        c->inputs[i] = c->integers[i];
    for (int32_t i = 0; i < CASE_BATCH; i++)
        c->integers[0][i] = i;
    application a = {.g = c->graph};
    sw_unit(a.g, "all");
    sw_value *sample = sw_input(a.g, "sample", SW_I32, SW_SCALAR), *probe = add_operand(file, c, 0, sample);
    for (sw_value *next; a.n < CASE_OPERANDS && (next = add_operand(file, c, a.n + 1, sample)); probe = next)
        a.x[a.n++] = probe;
    sw_value *result = apply(c->name, &a);
    CHECK(result && sw_shape_equal(sw_value_shape(result), sw_value_shape(probe)), "%s has the shape %s",
          c->name, sw_shape_show(sw_value_shape(result)).text);
    REQUIRE_OK(sw_graph_set_loss(a.g, sw_multiply(a.g, result, probe)));
}

/* ---- Running ---- */

/* So large a step rounds the weights away, and not the gradient. */
static const float RATE = 65536;

void for_each_case(const char *settings, sw_trainer_options options, void (*check)(op_case *, sw_trainer *))
{
    char path[4096], optimizer[32];
    const char *folder = getenv("SW_TEST_DATA");
    snprintf(path, sizeof path, "%s/operations.safetensors", folder ? folder : "tests/data");
    snprintf(optimizer, sizeof optimizer, "sgd:lr=%g", RATE);
    options.size = sizeof options;
    options.optimizer = optimizer;
    sw_safetensors file = {0};
    REQUIRE_OK(sw_safetensors_add_file(&file, path));
    sw_context *context = context_with(settings, true);
    size_t n_cases = 0;
    SW_EACH (tensor, file.tensors) {
        const char *end = strstr(tensor->name, "/0.gradient");
        if (!end)
            continue;
        op_case c = {0};
        snprintf(c.name, sizeof c.name, "%.*s", (int)(end - tensor->name), tensor->name);
        build(&file, &c);
        sw_trainer *trainer = NULL;
        REQUIRE_OK(sw_trainer_create_with(context, c.graph, &options,
                                          &(sw_grain){16, 16, 4, .tile_rows = 1, .slice_flops = 100},
                                          &trainer));
        check(&c, trainer);
        sw_trainer_destroy(trainer);
        sw_graph_destroy(c.graph);
        n_cases++;
    }
    CHECK(n_cases > SW_COUNT(operations), "%s has only %zu cases", path, n_cases);
    sw_context_destroy(context);
    sw_safetensors_close(&file);
}

sw_status from_array(void *weights, const sw_value *parameter, int64_t first, int64_t count, float *out)
{
    const float *start = weights;
    for (int32_t p = 0; p < parameter->ordinal; p++)
        start += sw_value_n_elements(parameter->graph->parameters.at[p]);
    memcpy(out, start + first, (size_t)count * sizeof *out);
    return SW_OK;
}

double run_case(op_case *c, sw_trainer *trainer, float *gradients)
{
    sw_step_result result = {.size = sizeof result};
    REQUIRE_OK(sw_trainer_fill(trainer, NULL, from_array, c->weights));
    REQUIRE_OK((gradients ? sw_trainer_step : sw_trainer_evaluate)(trainer, CASE_BATCH, c->inputs, &result));
    size_t n = gradients ? read_all_weights(trainer, gradients, CASE_WEIGHTS) : 0;
    for (size_t i = 0; i < n; i++)
        gradients[i] = (c->weights[i] - gradients[i]) / RATE * (float)result.n_targets;
    return result.loss * (double)result.n_targets;
}
