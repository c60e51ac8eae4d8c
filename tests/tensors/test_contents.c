/* Weights, gradients and state, read and written between steps. Runs on three ranks, and on four. */
#include "tests/optimizers/network.h"

#include <math.h>

static sw_context *small_context(void)
{
    return context_with("SHARDWEAVE_WORKERS=1 SHARDWEAVE_TILES=2", false);
}

static network network_with(sw_context *context, const char *optimizer, double clip_norm)
{
    return network_create(context, sw_context_n_ranks(context) == 4 ? "replicate=2,shard=2" : NULL,
                          (sw_trainer_options){.optimizer = optimizer, .clip_norm = clip_norm});
}

static bool same_floats(const float *a, const float *b, int64_t n)
{
    return memcmp((const char *)a, (const char *)b, (size_t)n * sizeof *a) == 0;
}

static void check_forms(sw_trainer *trainer, const sw_value *parameter, const char *content)
{
    values whole, shard, again;
    sw_shape shape, local_shape;
    int64_t first, count, first_weight, n_weights, offsets[SW_MAX_DIMS];
    sw_tensor *tensor = NULL;
    REQUIRE_OK(sw_trainer_content_shard(trainer, parameter, content, &shape, &first, &count));
    REQUIRE_OK(sw_trainer_shard(trainer, parameter, &first_weight, &n_weights));
    REQUIRE_OK(sw_trainer_read_content(trainer, parameter, content, 0, sw_shape_size(shape), whole.at));
    REQUIRE_OK(sw_trainer_read_shard(trainer, parameter, content, shard.at));
    REQUIRE_OK(sw_trainer_read_tensor(trainer, parameter, content, &tensor));
    REQUIRE_OK(sw_tensor_read(tensor, again.at));
    CHECK(same_floats(shard.at, whole.at + first, count) &&
              same_floats(again.at, whole.at, sw_shape_size(shape)),
          "the forms of the %s of '%s' differ", content, sw_value_name(parameter));
    sw_tensor_local(tensor, &local_shape, offsets);
    if (strcmp(content, "weight") == 0 || strcmp(content, "grad") == 0)
        CHECK(first == first_weight && count == n_weights && sw_shape_size(local_shape) == count &&
                  offsets[0] * (sw_shape_size(shape) / shape.dims[0]) == first,
              "the %s of '%s' does not lie as the parameter does", content, sw_value_name(parameter));
    sw_tensor_destroy(tensor);
}

TEST(shards_wholes_and_tensors_agree)
{
    static const char *const meshes[] = {NULL, "replicate", "replicate=2,shard=2", "rows=2,columns=2"};
    sw_context *context = small_context();
    for (int i = 0; i < (sw_context_n_ranks(context) == 4 ? 4 : 2); i++) {
        network net = network_create(context, meshes[i], (sw_trainer_options){.optimizer = "adafactor"});
        REQUIRE_OK(
            sw_trainer_submit(net.trainer, BATCH, network_batch(&net, 0, false), NULL)); /* still in flight */
        SW_EACH (parameter, net.graph->parameters) {
            const char *content;
            for (size_t c = 0; (content = sw_trainer_content_name(net.trainer, *parameter, c)); c++)
                check_forms(net.trainer, *parameter, content);
        }
        network_destroy(&net);
    }
    sw_context_destroy(context);
}

/* In turn as a whole, as shards, and as a tensor that lies otherwise. */
static void carry_over(network *to, network *from, size_t index, const char *content, size_t way)
{
    const sw_value *source = sw_graph_parameter(from->graph, index),
                   *target = sw_graph_parameter(to->graph, index);
    values carried;
    sw_shape shape;
    int64_t first, count;
    REQUIRE_OK(sw_trainer_content_shard(from->trainer, source, content, &shape, &first, &count));
    if (way == 0) {
        REQUIRE_OK(
            sw_trainer_read_content(from->trainer, source, content, 0, sw_shape_size(shape), carried.at));
        REQUIRE_OK(
            sw_trainer_write_content(to->trainer, target, content, 0, sw_shape_size(shape), carried.at));
    } else if (way == 1) {
        REQUIRE_OK(sw_trainer_read_shard(from->trainer, source, content, carried.at));
        REQUIRE_OK(sw_trainer_write_content(to->trainer, target, content, first, count, carried.at));
    } else {
        sw_tensor *tensor = NULL, *moved = NULL;
        sw_tensor_placement placements[] = {{SW_SHARD, .axis = shape.n_dims - 1}, {.kind = SW_PARTIAL}};
        REQUIRE_OK(sw_trainer_read_tensor(from->trainer, source, content, &tensor));
        REQUIRE_OK(sw_tensor_redistribute(tensor, placements, (size_t)sw_mesh_n_dims(sw_tensor_mesh(tensor)),
                                          &moved));
        REQUIRE_OK(sw_trainer_write_tensor(to->trainer, target, content, moved));
        sw_tensor_destroy(tensor);
        sw_tensor_destroy(moved);
    }
}

TEST(the_contents_are_all_that_a_trainer_needs_to_go_on)
{
    sw_context *context = small_context();
    for (size_t i = 0; all_optimizers[i]; i++) {
        network old = network_with(context, all_optimizers[i], 0),
                new = network_with(context, all_optimizers[i], 0);
        network_train(&old, 0, 3);
        const char *content;
        for (size_t p = 0; p < sw_graph_n_parameters(old.graph); p++)
            for (size_t c = 0;
                 (content = sw_trainer_content_name(old.trainer, sw_graph_parameter(old.graph, p), c)); c++)
                if (strcmp(content, "grad") != 0)
                    carry_over(&new, &old, p, content, (p + c) % 3);
        network_train(&old, 3, 5);
        values wanted = network_snapshot(&old);
        network_train(&new, 3, 5);
        values got = network_snapshot(&new);
        CHECK(same_values(&wanted, &got), "%s went another way", all_optimizers[i]);
        network_destroy(&old);
        network_destroy(&new);
    }
    sw_context_destroy(context);
}

TEST(backward_and_update_apart_give_the_bits_of_a_step)
{
    static const char *const optimizers[] = {"nadam", "adafactor", "muon"};
    sw_context *context = small_context();
    for (size_t i = 0; i < SW_COUNT(optimizers); i++) {
        network whole = network_with(context, optimizers[i], 0.3),
                halved = network_with(context, optimizers[i], 0.3);
        for (int step = 0; step < 2; step++) {
            sw_step_result wanted = {.size = sizeof wanted}, first = wanted, second = wanted;
            REQUIRE_OK(sw_trainer_set_lr(whole.trainer, SW_ALL_GROUPS, 0.01 * (step + 1)));
            REQUIRE_OK(sw_trainer_step(whole.trainer, BATCH, network_batch(&whole, step, false), &wanted));
            values gradient = network_read(&whole, "grad"), before = network_snapshot(&halved);
            REQUIRE_OK(
                sw_trainer_backward(halved.trainer, BATCH, network_batch(&halved, step, false), &first));
            values between = network_snapshot(&halved), early = network_read(&halved, "grad");
            REQUIRE_OK(sw_trainer_set_lr(halved.trainer, SW_ALL_GROUPS, 0.01 * (step + 1)));
            REQUIRE_OK(sw_trainer_update(halved.trainer, &second));
            values late = network_read(&halved, "grad");
            CHECK(same_values(&before, &between), "backward alone changed %s", optimizers[i]);
            CHECK(same_values(&gradient, &early) && same_values(&gradient, &late), "%s spoils the gradient",
                  optimizers[i]);
            CHECK(first.loss == wanted.loss && second.loss == wanted.loss &&
                      first.grad_norm == wanted.grad_norm && second.grad_norm == wanted.grad_norm &&
                      !first.skipped && !second.skipped,
                  "backward and update apart differ from the step");
        }
        network_train(&whole, 2, 4);
        values wanted = network_snapshot(&whole);
        network_train(&halved, 2, 4);
        values got = network_snapshot(&halved);
        CHECK(same_values(&wanted, &got), "%s differs", optimizers[i]);
        network_destroy(&whole);
        network_destroy(&halved);
    }
    sw_context_destroy(context);
}

static sw_status constant(void *value, const sw_value *parameter, int64_t first, int64_t count, float *out)
{
    (void)parameter, (void)first;
    for (int64_t i = 0; i < count; i++)
        out[i] = *(const float *)value;
    return SW_OK;
}

TEST(the_update_judges_the_gradient_as_it_was_written)
{
    sw_context *context = small_context();
    network net = network_with(context, "sgd:lr=1", 1);
    sw_value *table = sw_graph_parameter(net.graph, 0);
    sw_step_result result = {.size = sizeof result};
    values before = network_read(&net, "weight");
    REQUIRE_OK(sw_trainer_backward(net.trainer, BATCH, network_batch(&net, 0, false), NULL));
    values gradient = network_read(&net, "grad");
    REQUIRE_OK(sw_trainer_fill_content(net.trainer, table, "grad", constant, &(float){0.7F}));
    REQUIRE_OK(sw_trainer_update(net.trainer, &result));
    double squares = 0;
    for (int64_t i = 0; i < gradient.n; i++) {
        gradient.at[i] = i < sw_value_n_elements(table) ? 0.7F : gradient.at[i];
        squares += pow(gradient.at[i], 2);
    }
    values after = network_read(&net, "weight"), kept = network_read(&net, "grad");
    CHECK(same_values(&gradient, &kept), "the gradient is not what was written and what was left");
    CHECK(fabs(result.grad_norm / sqrt(squares) - 1) < 1e-6, "the norm is %g, not %g", result.grad_norm,
          sqrt(squares));
    for (int64_t i = 0; i < gradient.n; i++)
        CHECK(fabs(before.at[i] - gradient.at[i] / sqrt(squares) - after.at[i]) < 1e-6,
              "weight %lld is wrong", (long long)i);

    REQUIRE_OK(sw_trainer_backward(net.trainer, BATCH, network_batch(&net, 1, false), NULL));
    REQUIRE_OK(sw_trainer_fill_content(net.trainer, table, "grad", constant,
                                       &(float){sw_context_rank(context) == 2 ? NAN : 0}));
    REQUIRE_OK(sw_trainer_update(net.trainer, &result));
    before = network_read(&net, "weight");
    CHECK(result.skipped && same_values(&before, &after), "a NaN written on one rank was applied");

    REQUIRE_OK(sw_trainer_backward(net.trainer, BATCH, network_batch(&net, 1, true), &result));
    CHECK(result.skipped, "the poisoned batch has a finite gradient");
    REQUIRE_OK(sw_trainer_fill_content(net.trainer, NULL, "grad", constant, &(float){0.01F}));
    REQUIRE_OK(sw_trainer_update(net.trainer, &result));
    after = network_read(&net, "weight");
    CHECK(!result.skipped && after.at[after.n - 1] == before.at[after.n - 1] - 0.01F,
          "a mended gradient was not applied");
    network_destroy(&net);
    sw_context_destroy(context);
}

TEST(a_gradient_is_there_only_for_a_while)
{
    sw_context *context = small_context();
    network net = network_with(context, "adamw", 0);
    sw_trainer *trainer = net.trainer;
    sw_value *gain = sw_graph_find_parameter(net.graph, "gain");
    float some[WIDTH] = {0};
    sw_tensor *tensor = NULL;
    CHECK_FAILS(sw_trainer_read_content(trainer, gain, "grad", 0, WIDTH, some), SW_ERR_STATE, "no gradient");
    CHECK_FAILS(sw_trainer_update(trainer, NULL), SW_ERR_STATE, "sw_trainer_backward() first");
    network_train(&net, 0, 1);
    CHECK_FAILS(sw_trainer_write_content(trainer, gain, "grad", 0, WIDTH, some), SW_ERR_STATE,
                "awaits an update");
    CHECK_FAILS(sw_trainer_update(trainer, NULL), SW_ERR_STATE, "awaits an update");
    REQUIRE_OK(sw_trainer_backward(trainer, BATCH, network_batch(&net, 1, false), NULL));
    REQUIRE_OK(sw_trainer_update(trainer, NULL));
    CHECK_FAILS(sw_trainer_update(trainer, NULL), SW_ERR_STATE, "awaits an update");

    REQUIRE_OK(sw_trainer_backward(trainer, BATCH, network_batch(&net, 2, false), NULL));
    REQUIRE_OK(sw_trainer_evaluate(trainer, BATCH, net.batch.inputs, NULL));
    CHECK_FAILS(sw_trainer_update(trainer, NULL), SW_ERR_STATE, "awaits an update");
    CHECK_FAILS(sw_trainer_read_shard(trainer, gain, "grad", some), SW_ERR_STATE, "no gradient");
    CHECK_FAILS(sw_trainer_read_tensor(trainer, gain, "grad", &tensor), SW_ERR_STATE, "no gradient");

    net.batch.ids[0] = sw_context_rank(context) == 1 ? 1000 : 0;
    CHECK(sw_trainer_backward(trainer, BATCH, net.batch.inputs, NULL) != SW_OK, "a wrong id passed");
    CHECK_FAILS(sw_trainer_read_shard(trainer, gain, "grad", some), SW_ERR_STATE, "did not fail");
    network_train(&net, 2, 3);
    REQUIRE_OK(sw_trainer_read_shard(trainer, gain, "step", some));
    CHECK(some[0] == 3, "%g updates were counted", some[0]);
    network_destroy(&net);
    sw_context_destroy(context);
}

TEST(a_wrong_request_for_a_content_fails_on_all_ranks)
{
    sw_context *context = small_context();
    network net = network_with(context, "muon", 0);
    sw_trainer *trainer = net.trainer;
    sw_value *table = sw_graph_parameter(net.graph, 0), *up = sw_graph_find_parameter(net.graph, "up");
    values some = {0};
    sw_tensor *tensor = NULL;
    CHECK_FAILS(sw_trainer_read_content(trainer, up, "exp_avg", 0, 1, some.at), SW_ERR_ARGUMENT,
                "it has weight, grad, step, momentum_buffer");
    CHECK_FAILS(sw_trainer_read_content(trainer, table, NULL, 0, 1, some.at), SW_ERR_ARGUMENT, "exp_avg_sq");
    CHECK_FAILS(sw_trainer_read_content(trainer, up, "step", 0, 2, some.at), SW_ERR_ARGUMENT,
                "has 1 elements");
    CHECK_FAILS(sw_trainer_fill_content(trainer, NULL, "ax", constant, some.at), SW_ERR_ARGUMENT,
                "no parameter has a 'ax'");
    CHECK_FAILS(sw_trainer_write_content(trainer, table, "weight", 0,
                                         sw_context_rank(context) == 1 ? 1 : sw_value_n_elements(table),
                                         some.at),
                SW_ERR_ARGUMENT, "only [0, 1) were given");
    CHECK_FAILS(sw_trainer_write_content(trainer, table, "weight", 0, sw_value_n_elements(table), NULL),
                SW_ERR_ARGUMENT, "only [0, 0)");
    REQUIRE_OK(sw_trainer_read_tensor(trainer, up, "weight", &tensor));
    CHECK_FAILS(sw_trainer_write_tensor(trainer, table, "weight", tensor), SW_ERR_SHAPE, "[7, 4]");
    CHECK_FAILS(sw_trainer_write_tensor(trainer, up, "weight", NULL), SW_ERR_ARGUMENT, "NULL");
    sw_tensor_destroy(tensor);
    CHECK_FAILS(sw_trainer_read_content(trainer, table, sw_context_rank(context) ? "weight" : "exp_avg", 0, 1,
                                        some.at),
                SW_ERR_MISMATCH, "other arguments");
    network_destroy(&net);
    sw_context_destroy(context);
}
