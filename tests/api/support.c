#include "tests/api/support.h"

#include "base/random.h"

#include <math.h>

static sw_status mixer_shapes(sw_shapes *shapes)
{
    sw_shape x = shapes->in[MIX_X], table = shapes->in[MIX_TABLE];
    if (x.n_dims != 2 || table.n_dims != 2 || table.dims[1] != x.dims[1])
        return sw_fail(SW_ERR_SHAPE, "the table does not fit");
    shapes->tiled_axes = 1;
    shapes->index_end[MIX_IDS] = table.dims[0];
    shapes->extra_width = 1;
    shapes->scratch_bytes = x.dims[1] * (int64_t)sizeof(float);
    return SW_OK;
}

static sw_status fail_if_told(const sw_tile *tile, int sign)
{
    const mixer_attributes *told = tile->attributes;
    int64_t row = told && told->failing_row ? sign * *told->failing_row : 0;
    return row > 0 && row >= tile->first_row && row < tile->first_row + tile->rows
               ? sw_fail(SW_ERR_RUNTIME, "row %lld is cursed", (long long)row)
               : SW_OK;
}

static float noise_of(const sw_tile *tile, int64_t row)
{
    return tile->training ? (float)(0.5 + sw_tile_random(tile, row, 0)) : 1;
}

static sw_status mixer_forward(const sw_tile *tile)
{
    const mixer_attributes *told = tile->attributes;
    if (told && told->n_forward_rows)
        *told->n_forward_rows += tile->rows;
    int64_t width = tile->out_width;
    float *products = tile->scratch;
    for (int64_t r = 0; r < tile->rows; r++) {
        for (int64_t c = 0; c < width; c++)
            products[c] =
                tile->in[MIX_X][r * width + c] * tile->in[MIX_TABLE][tile->integers[MIX_IDS][r] * width + c];
        tile->extra[r] = noise_of(tile, r);
        for (int64_t c = 0; c < width; c++)
            tile->out[r * width + c] = tile->extra[r] * tanhf(products[c]);
    }
    return fail_if_told(tile, +1);
}

static sw_status mixer_backward(const sw_tile *tile)
{
    int64_t width = tile->out_width;
    for (int64_t i = 0; i < tile->rows * width; i++) {
        int64_t r = i / width, entry = tile->integers[MIX_IDS][r] * width + i % width;
        if (tile->extra[r] != noise_of(tile, r))
            return sw_fail(SW_ERR_RUNTIME, "backward draws other noise than forward saved");
        float t = tile->out[i] / tile->extra[r], d = tile->d_out[i] * tile->extra[r] * (1 - t * t);
        if (tile->d_in[MIX_X])
            tile->d_in[MIX_X][i] = d * tile->in[MIX_TABLE][entry];
        if (tile->d_in[MIX_TABLE])
            tile->d_in[MIX_TABLE][entry] += d * tile->in[MIX_X][i];
    }
    return fail_if_told(tile, -1);
}

const sw_operation mixer = {
    sizeof mixer,
    .name = "mixer",
    .inputs = {SW_TAKE_ROWS, SW_TAKE_INTEGERS, SW_TAKE_WHOLE},
    .saves = SW_SAVE_INPUT(MIX_X) | SW_SAVE_INPUT(MIX_IDS) | SW_SAVE_INPUT(MIX_TABLE) | SW_SAVE_OUTPUT,
    .shape_rule = mixer_shapes,
    .cpu = {mixer_forward, mixer_backward},
};

static sw_value *matrix(sw_graph *graph, const char *name, int64_t rows)
{
    return sw_parameter(graph, name, SW_SHAPE(rows, WIDTH), sw_init_normal(0, 0.7));
}

network declare_network(mixer_attributes attributes)
{
    network n = {0};
    sw_graph_create(&n.graph);
    sw_graph *g = n.graph;
    sw_unit(g, "first");
    n.x = sw_input(g, "x", SW_F32, SW_SHAPE(LENGTH, WIDTH));
    n.ids = sw_input(g, "ids", SW_I32, SW_SHAPE(LENGTH));
    n.targets = sw_input(g, "targets", SW_I32, SW_SHAPE(LENGTH));
    sw_value *h = sw_linear(g, n.x, matrix(g, "first", WIDTH), NULL);
    sw_unit(g, "middle");
    n.mixed = sw_apply(g, &mixer, (sw_value *[]){h, n.ids, matrix(g, "table", KINDS)}, &attributes,
                       sizeof attributes);
    h = sw_gelu(g, n.mixed);
    sw_unit(g, "last");
    n.logits = sw_linear(g, h, matrix(g, "last", CLASSES), NULL);
    n.terms = sw_cross_entropy(g, n.logits, n.targets);
    return n;
}

void fill_batch(batch *b, const sw_trainer *trainer, int64_t n_samples, int seed)
{
    uint64_t at = 0;
    for (int s = 0; s < BATCH; s++)
        for (int t = 0; t < LENGTH; t++) {
            for (int c = 0; c < WIDTH; c++)
                b->x[s][t][c] = (float)(2 * sw_random_unit((uint64_t)seed, at++) - 1);
            b->ids[s][t] = (int32_t)(sw_random((uint64_t)seed, at++) % KINDS);
            b->targets[s][t] = (int32_t)(sw_random((uint64_t)seed, at++) % CLASSES);
        }
    sw_trainer_samples(trainer, n_samples, &b->first, &b->count);
    b->inputs[0] = b->x + b->first;
    b->inputs[1] = b->ids + b->first;
    b->inputs[2] = b->targets + b->first;
}

sw_trainer *trainer_for(sw_context *context, sw_graph *graph, sw_trainer_options options)
{
    options.size = sizeof options;
    options.batch = options.batch ? options.batch : BATCH;
    options.optimizer = options.optimizer ? options.optimizer : "sgd:lr=0.5";
    options.precision = options.precision ? options.precision : SW_PRECISION_FP32;
    sw_trainer *trainer = NULL;
    REQUIRE_OK(sw_trainer_create_with(context, graph, &options,
                                      &(sw_grain){8, 16, 4, .tile_rows = 1, .slice_flops = 100}, &trainer));
    return trainer;
}

void train_briefly(sw_trainer *trainer, outcome *result)
{
    memset(result, 0, sizeof *result);
    for (int i = 0; i <= TINY_STEPS; i++) {
        int64_t n_samples = i == 1 ? 2 : BATCH;
        batch b;
        sw_step_result step = {.size = sizeof step};
        fill_batch(&b, trainer, n_samples, i);
        REQUIRE_OK(
            (i < TINY_STEPS ? sw_trainer_step : sw_trainer_evaluate)(trainer, n_samples, b.inputs, &step));
        result->losses[i] = step.loss;
        if (i < TINY_STEPS)
            result->norms[i] = step.grad_norm;
    }
    result->n_weights = read_all_weights(trainer, result->weights, SW_COUNT(result->weights));
}

void ignore_event(void *user, const sw_event *event)
{
    (void)user, (void)event;
}

void leave_as_it_is(void *buffers[], void *cl_arg)
{
    (void)buffers, (void)cl_arg;
}

void destroy_all(sw_trainer *trainer, sw_graph *graph, sw_context *context)
{
    sw_trainer_destroy(trainer);
    sw_graph_destroy(graph);
    sw_context_destroy(context);
}
