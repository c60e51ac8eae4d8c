#include "tests/optimizers/network.h"

#include "formats/safetensors.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { VOCABULARY = 13, CLASSES = 9 };

const char *const all_optimizers[] = {"sgd:lr=0.1,momentum=0.9,dampening=0.1",
                                      "adam:lr=0.01,amsgrad=true",
                                      "adamw:lr=0.01",
                                      "adamax:lr=0.01",
                                      "nadam:lr=0.01",
                                      "radam:lr=0.1,beta2=0.9",
                                      "adagrad:lr=0.03,initial_accumulator_value=0.001",
                                      "adadelta:lr=3",
                                      "rmsprop:lr=0.003,momentum=0.5,centered=true",
                                      "rprop",
                                      "asgd:lr=0.1,lambd=0.1,t0=1",
                                      "adafactor:lr=0.03",
                                      "muon:lr=0.02",
                                      NULL};

const char *reference_path(const char *file)
{
    static char path[4096];
    const char *data = getenv("SW_TEST_DATA");
    snprintf(path, sizeof path, "%s/optimizers/%s", data ? data : "tests/data", file);
    return path;
}

values reference(const char *name)
{
    static sw_safetensors set;
    if (set.files.n == 0)
        REQUIRE_OK(sw_safetensors_add_file(&set, reference_path("values.safetensors")));
    const sw_stored_tensor *tensor = sw_safetensors_find(&set, name);
    values found = {.n = tensor ? tensor->n_elements : 0};
    CU_ASSERT_FATAL(found.n <= MOST_VALUES);
    if (tensor)
        REQUIRE_OK(sw_safetensors_read(&set, tensor, 0, found.n, found.at));
    return found;
}

static sw_value *weight(sw_graph *graph, const char *name, sw_shape shape)
{
    return sw_parameter(graph, name, shape, sw_init_constant(0));
}

static sw_graph *declare(void)
{
    sw_graph *g = NULL;
    REQUIRE_OK(sw_graph_create(&g));
    sw_unit(g, "embed");
    sw_value *ids = sw_input(g, "ids", SW_I32, SW_SHAPE(POSITIONS));
    sw_value *targets = sw_input(g, "targets", SW_I32, SW_SHAPE(POSITIONS));
    sw_value *offsets = sw_input(g, "offsets", SW_F32, SW_SHAPE(POSITIONS, WIDTH));
    sw_value *x = sw_add(g, sw_embedding(g, weight(g, "table", SW_SHAPE(VOCABULARY, WIDTH)), ids), offsets);
    x = sw_add(g, x, sw_reshape(g, weight(g, "cube", SW_SHAPE(2, 3, 2)), SW_SHAPE(POSITIONS, WIDTH)));
    sw_unit(g, "block");
    sw_value *gain = weight(g, "gain", SW_SHAPE(WIDTH));
    x = sw_layer_norm(g, x, gain, weight(g, "shift", SW_SHAPE(WIDTH)), 1e-2);
    sw_value *up = weight(g, "up", SW_SHAPE(7, WIDTH));
    sw_value *h = sw_gelu(g, sw_linear(g, x, up, weight(g, "up_bias", SW_SHAPE(7))));
    x = sw_add(g, x, sw_linear(g, h, weight(g, "down", SW_SHAPE(WIDTH, 7)), NULL));
    sw_unit(g, "neck"); /* two rows, so a third rank has nothing of the whole unit */
    h = sw_gelu(g, sw_linear(g, x, weight(g, "squeeze", SW_SHAPE(2, WIDTH)), NULL));
    sw_unit(g, "head");
    x = sw_add(g, x, sw_linear(g, h, weight(g, "widen", SW_SHAPE(WIDTH, 2)), NULL));
    x = sw_multiply(g, x, weight(g, "scalar", SW_SCALAR));
    x = sw_linear(g, x, weight(g, "head", SW_SHAPE(CLASSES, WIDTH)), NULL);
    REQUIRE_OK(sw_graph_set_loss(g, sw_cross_entropy(g, x, targets)));
    return g;
}

static sw_status first_weights(void *graph, const sw_value *parameter, int64_t first, int64_t count,
                               float *out)
{
    values all = reference("weight");
    for (size_t before = 0; sw_graph_parameter(graph, before) != parameter; before++)
        first += sw_value_n_elements(sw_graph_parameter(graph, before));
    memcpy(out, all.at + first, (size_t)count * sizeof *out);
    return SW_OK;
}

network network_create(sw_context *context, const char *mesh, sw_trainer_options options)
{
    static const sw_grain grain = {
        .slab_elements = 16, .bucket_elements = 3, .logit_elements = 5, .tile_rows = 2, .slice_flops = 100};
    network net = {context, .graph = declare()};
    sw_mesh *made = NULL;
    REQUIRE_OK(sw_mesh_create(context, mesh, &made));
    options.size = sizeof options;
    options.batch = BATCH;
    options.mesh = made;
    options.precision = options.precision ? options.precision : SW_PRECISION_FP32;
    REQUIRE_OK(sw_trainer_create_with(context, net.graph, &options, &grain, &net.trainer));
    sw_mesh_destroy(made);
    REQUIRE_OK(sw_trainer_fill(net.trainer, NULL, first_weights, net.graph));
    return net;
}

void network_destroy(network *net)
{
    sw_trainer_destroy(net->trainer);
    sw_graph_destroy(net->graph);
}

const void *const *network_batch(network *net, int step, bool poisoned)
{
    values ids = reference("ids"), targets = reference("targets"), offsets = reference("offsets");
    int64_t first, count;
    sw_trainer_samples(net->trainer, BATCH, &first, &count);
    for (int64_t i = 0, at = (step * BATCH + first) * POSITIONS; i < count * POSITIONS; i++, at++) {
        net->batch.ids[i] = (int32_t)ids.at[at];
        net->batch.targets[i] = (int32_t)targets.at[at];
        memcpy(net->batch.offsets + i * WIDTH, offsets.at + at * WIDTH, sizeof(float[WIDTH]));
    }
    if (poisoned && count > 0 && first + count == BATCH)
        net->batch.offsets[count * POSITIONS * WIDTH - 1] = INFINITY;
    net->batch.inputs[0] = net->batch.ids;
    net->batch.inputs[1] = net->batch.targets;
    net->batch.inputs[2] = net->batch.offsets;
    return net->batch.inputs;
}

void network_train(network *net, int first_step, int end_step)
{
    sw_ticket ticket = 0;
    for (int step = first_step; step < end_step; step++)
        REQUIRE_OK(sw_trainer_submit(net->trainer, BATCH, network_batch(net, step, false), &ticket));
    REQUIRE_OK(sw_trainer_wait(net->trainer, ticket, NULL));
}

values network_read(network *net, const char *content)
{
    values all = {0};
    SW_EACH (parameter, net->graph->parameters) {
        sw_shape shape;
        if (sw_trainer_content_shard(net->trainer, *parameter, content, &shape, NULL, NULL) != SW_OK)
            continue;
        int64_t count = sw_shape_size(shape);
        CU_ASSERT_FATAL(all.n + count <= MOST_VALUES);
        REQUIRE_OK(sw_trainer_read_content(net->trainer, *parameter, content, 0, count, all.at + all.n));
        all.n += count;
    }
    return all;
}

values network_snapshot(network *net)
{
    values all = {0};
    const char *name;
    SW_EACH (parameter, net->graph->parameters)
        for (size_t i = 0; (name = sw_trainer_content_name(net->trainer, *parameter, i)); i++) {
            int64_t count;
            if (strcmp(name, "grad") == 0)
                continue;
            REQUIRE_OK(sw_trainer_content_shard(net->trainer, *parameter, name, NULL, NULL, &count));
            CU_ASSERT_FATAL(all.n + count <= MOST_VALUES);
            REQUIRE_OK(sw_trainer_read_shard(net->trainer, *parameter, name, all.at + all.n));
            all.n += count;
        }
    return all;
}

bool same_values(const values *a, const values *b)
{
    return a->n == b->n && a->n > 0 &&
           memcmp((const char *)a->at, (const char *)b->at, (size_t)a->n * sizeof(float)) == 0;
}

double relative_to_movement(const values *got, const values *wanted)
{
    values first = reference("weight");
    double apart = 0, moved = 0;
    for (int64_t i = 0; i < first.n; i++) {
        apart += pow((double)got->at[i] - wanted->at[i], 2);
        moved += pow((double)wanted->at[i] - first.at[i], 2);
    }
    return sqrt(apart / moved);
}
