/* Ten steps of each optimizer against torch.optim: see tests/reference/make_optimizer_references.py. */
#include "tests/optimizers/network.h"

#include "formats/json.h"

#include <float.h>
#include <math.h>
#include <stdio.h>

static const double TOLERANCE = 1e-4;

/* bf16 has eight bits, and each of Muon's five iterations rounds three products. */
static const double MUON_TOLERANCE = 15 * 0x1p-8;

static const char *text_of(const json_t *entry, const char *key)
{
    return json_string_value(json_object_get(entry, key));
}

static double number_of(const json_t *entry, const char *key, int step)
{
    const json_t *value = json_object_get(entry, key);
    return json_number_value(json_is_array(value) ? json_array_get(value, (size_t)step) : value);
}

static values reference_of(size_t index, const char *content)
{
    char name[64];
    snprintf(name, sizeof name, "%zu/%s", index, content);
    return reference(name);
}

/* Each parameter is judged by its own largest element; weights by the largest change, as a default rate moves
 * them little, give or take their own rounding. */
static void check_content(network *net, size_t index, const char *optimizer, const char *content)
{
    bool is_weight = strcmp(content, "weight") == 0;
    values got = network_read(net, content), wanted = reference_of(index, content),
           first = reference("weight");
    if (!CHECK(got.n == wanted.n, "%s: %s has %lld elements, not %lld", optimizer, content, (long long)got.n,
               (long long)wanted.n))
        return;
    int64_t at = 0;
    SW_EACH (parameter, net->graph->parameters) {
        sw_shape shape;
        if (sw_trainer_content_shard(net->trainer, *parameter, content, &shape, NULL, NULL) != SW_OK)
            continue;
        double error = 0, size = 0, rounding = 0;
        for (int64_t end = at + sw_shape_size(shape); at < end; at++) {
            error = isnan(got.at[at]) ? INFINITY : fmax(error, fabs((double)got.at[at] - wanted.at[at]));
            size = fmax(size, fabs((double)wanted.at[at] - (is_weight ? first.at[at] : 0)));
            rounding = is_weight ? fmax(rounding, 4 * FLT_EPSILON * fabsf(wanted.at[at])) : 0;
        }
        CHECK(error <= TOLERANCE * size + rounding, "%s: the %s of '%s' is off by %g of %g", optimizer,
              content, sw_value_name(*parameter), error, size);
    }
}

static void train_as(network *net, const json_t *entry, bool grouped)
{
    double rate = sw_trainer_lr(net->trainer, SW_UNGROUPED), group_rate = sw_trainer_lr(net->trainer, 0);
    sw_ticket tickets[STEPS];
    for (int step = 0; step < STEPS; step++) {
        double factor =
            json_is_true(json_object_get(entry, "scheduled")) ? (step + 1) * (STEPS - step) / 30.0 : 1;
        REQUIRE_OK(sw_trainer_set_lr(net->trainer, SW_UNGROUPED, rate * factor));
        if (grouped)
            REQUIRE_OK(sw_trainer_set_lr(net->trainer, 0, group_rate * factor));
        REQUIRE_OK(sw_trainer_submit(net->trainer, BATCH, network_batch(net, step, false), &tickets[step]));
    }
    for (int step = 0; step < STEPS; step++) {
        sw_step_result result = {.size = sizeof result};
        REQUIRE_OK(sw_trainer_wait(net->trainer, tickets[step], &result));
        CHECK(fabs(result.loss / number_of(entry, "losses", step) - 1) < TOLERANCE &&
                  fabs(result.grad_norm / number_of(entry, "norms", step) - 1) < TOLERANCE,
              "%s: step %d has the loss %.7g and the norm %.7g", text_of(entry, "optimizer"), step + 1,
              result.loss, result.grad_norm);
    }
}

static void check_case(sw_context *context, size_t index, const json_t *entry)
{
    const char *optimizer = text_of(entry, "optimizer"), *vectors = text_of(entry, "vectors");
    sw_group groups[] = {{.min_dims = 2, .settings = optimizer}};
    network net = network_create(context, NULL,
                                 (sw_trainer_options){.optimizer = *vectors ? vectors : optimizer,
                                                      .groups = groups,
                                                      .n_groups = *vectors != 0,
                                                      .clip_norm = number_of(entry, "clip_norm", 0),
                                                      .clip_value = number_of(entry, "clip_value", 0)});
    train_as(&net, entry, *vectors);
    const json_t *contents = json_object_get(entry, "contents");
    CHECK(json_array_size(contents) >= 3, "%s: the reference lists too few contents", optimizer);
    for (size_t i = 0; i < json_array_size(contents); i++)
        check_content(&net, index, optimizer, json_string_value(json_array_get(contents, i)));
    const char *name;
    SW_EACH (parameter, net.graph->parameters)
        for (size_t i = 0; (name = sw_trainer_content_name(net.trainer, *parameter, i)); i++)
            CHECK(reference_of(index, name).n > 0, "%s keeps a %s, and PyTorch does not", optimizer, name);
    if (strncmp(optimizer, "muon", 4) == 0) {
        values weights = network_read(&net, "weight"), rounded = reference_of(index, "rounded weight");
        double apart = relative_to_movement(&weights, &rounded);
        CHECK(apart < MUON_TOLERANCE, "%s is off PyTorch's own by %g", optimizer, apart);
    }
    network_destroy(&net);
}

TEST(every_optimizer_matches_pytorch)
{
    json_t *file = NULL;
    REQUIRE_OK(sw_json_load(reference_path("cases.json"), &file));
    const json_t *cases = json_object_get(file, "cases");
    CHECK(json_array_size(cases) > 0, "there are no cases");
    sw_context *context = context_with("SHARDWEAVE_WORKERS=1 SHARDWEAVE_TILES=2", false);
    for (size_t i = 0; i < json_array_size(cases); i++)
        check_case(context, i, json_array_get(cases, i));
    sw_context_destroy(context);
    json_decref(file);
}

/* What the other tests take the network to be. */
TEST(the_network_has_empty_shards_and_scattered_matrices)
{
    sw_context *context = context_with("SHARDWEAVE_WORKERS=1 SHARDWEAVE_TILES=2", false);
    network net = network_create(context, NULL, (sw_trainer_options){0});
    const sw_placed_parameter *head =
        &net.trainer->plan.sharding.parameters[sw_graph_find_parameter(net.graph, "head")->ordinal];
    CHECK(sw_length(head->buckets) > 1, "the head is in one piece");
    int64_t n_empty = 0;
    SW_EACH (parameter, net.graph->parameters) {
        int64_t first, count;
        REQUIRE_OK(sw_trainer_shard(net.trainer, *parameter, &first, &count));
        n_empty += count == 0;
    }
    REQUIRE_OK(sw_agree_max(context, &n_empty, 1));
    CHECK((n_empty > 0) == (sw_context_n_ranks(context) > 1), "%lld shards are empty", (long long)n_empty);
    network_destroy(&net);
    sw_context_destroy(context);
}
