/* Hugging Face folders, opened and declared without a context. */
#include <shardweave.h>

#include "base/numbers.h"
#include "formats/safetensors.h"
#include "tests/formats/scratch.h"
#include "tests/harness.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#define P "transformer."

/* A model of one layer as transformers saves it, written out so that it does not depend on our declaration.
 */
static const sw_tensor_entry tiny[] = {
    {P "wte.weight", {2, {7, 4}}},
    {P "wpe.weight", {2, {5, 4}}},
    {P "h.0.ln_1.weight", {1, {4}}},
    {P "h.0.ln_1.bias", {1, {4}}},
    {P "h.0.attn.c_attn.weight", {2, {4, 12}}},
    {P "h.0.attn.c_attn.bias", {1, {12}}},
    {P "h.0.attn.c_proj.weight", {2, {4, 4}}},
    {P "h.0.attn.c_proj.bias", {1, {4}}},
    {P "h.0.ln_2.weight", {1, {4}}},
    {P "h.0.ln_2.bias", {1, {4}}},
    {P "h.0.mlp.c_fc.weight", {2, {4, 16}}},
    {P "h.0.mlp.c_fc.bias", {1, {16}}},
    {P "h.0.mlp.c_proj.weight", {2, {16, 4}}},
    {P "h.0.mlp.c_proj.bias", {1, {4}}},
    {P "ln_f.weight", {1, {4}}},
    {P "ln_f.bias", {1, {4}}},
};
enum { TINY_ELEMENTS = 300 };

static sw_model_info info;

static void put_config(const char *more_fields)
{
    char text[512];
    snprintf(
        text, sizeof text,
        "{\"model_type\": \"gpt2\", \"vocab_size\": 7, \"n_positions\": 5, \"n_embd\": 4, \"n_layer\": 1, "
        "\"n_head\": 2%s%s}",
        *more_fields ? ", " : "", more_fields);
    put_text("config.json", text);
    unlink("model.safetensors");
}

typedef struct variant {
    bool bare;           /* names without the prefix */
    const char *without; /* a tensor to leave out */
    sw_tensor_entry with;
    float last_value; /* all others are zero */
} variant;

static void put_weights(variant v)
{
    sw_tensor_entry tensors[SW_COUNT(tiny) + 1];
    size_t n = 0;
    for (size_t i = 0; i < SW_COUNT(tiny); i++)
        if (!v.without || strcmp(tiny[i].name, v.without) != 0)
            tensors[n++] = (sw_tensor_entry){tiny[i].name + (v.bare ? strlen(P) : 0), tiny[i].shape};
    if (v.with.name)
        tensors[n++] = v.with;

    sw_safetensors_writer writer;
    REQUIRE_OK(sw_safetensors_begin(&writer, ".", "model.safetensors", tensors, n, SW_F32));
    while (writer.n_missing > 0)
        REQUIRE_OK(sw_safetensors_append(&writer, &(float){writer.n_missing == 1 ? v.last_value : 0}, 1));
    REQUIRE_OK(sw_draft_publish(&writer.draft));
    sw_draft_close(&writer.draft);
}

static sw_status describe(const char *folder)
{
    sw_model *model;
    info = (sw_model_info){.size = sizeof info};
    sw_status status = sw_model_open(NULL, folder, &model);
    if (status == SW_OK)
        status = sw_model_describe(model, &info);
    sw_model_destroy(model);
    return status;
}

static sw_status describe_variant(variant v)
{
    put_weights(v);
    return describe(".");
}

TEST(the_default_config_is_gpt2_124m)
{
    put_config("");
    put_text("config.json", "{\"model_type\": \"gpt2\"}");
    REQUIRE_OK(describe("."));
    CHECK(info.n_parameters == 124439808, "%" PRId64, info.n_parameters);
    CHECK(info.vocabulary == 50257 && info.positions == 1024 && !info.has_weights, "the other facts");
}

TEST(fields_shape_the_model)
{
    static const struct {
        const char *fields;
        int64_t more_elements;
    } cases[] = {
        {"\"n_inner\": null, \"pruned_heads\": {}, \"add_cross_attention\": false", 0},
        {"\"n_inner\": 17", 9},
        {"\"tie_word_embeddings\": false", 28},
        {"\"max_position_embeddings\": 6", 4},
        {"\"num_hidden_layers\": 2", 244},
    };
    for (size_t i = 0; i < SW_COUNT(cases); i++) {
        put_config(cases[i].fields);
        REQUIRE_OK(describe("."));
        CHECK(info.n_parameters == TINY_ELEMENTS + cases[i].more_elements, "%s: %" PRId64, cases[i].fields,
              info.n_parameters);
    }
}

TEST(fields_that_are_not_implemented_are_refused_by_name)
{
    static const char *const cases[][2] = {
        {"\"activation_function\": \"relu\"", "activation_function is \"relu\""},
        {"\"add_cross_attention\": true", "add_cross_attention is true"},
        {"\"pruned_heads\": {\"0\": [1]}", "pruned_heads is"},
        {"\"quantization_config\": {\"bits\": 4}", "quantization_config is"},
        {"\"auto_map\": {\"AutoModel\": \"mine.Model\"}", "auto_map is"},
        {"\"is_causal\": false", "is_causal is false"},
    };
    for (size_t i = 0; i < SW_COUNT(cases); i++) {
        put_config(cases[i][0]);
        CHECK_FAILS(describe("."), SW_ERR_UNSUPPORTED, cases[i][1]);
    }
    put_config("\"num_attention_heads\": 3");
    CHECK_FAILS(describe("."), SW_ERR_FORMAT, "must divide n_embd, which is 4");
    put_text("config.json", "{\"model_type\": \"bert\"}");
    CHECK_FAILS(describe("."), SW_ERR_UNSUPPORTED, "model_type is \"bert\"; it must be one of: gpt2");
}

TEST(weights_are_found_under_each_spelling)
{
    const variant cases[] = {
        {0},
        {.bare = true},
        {.bare = true, .with = {"h.0.attn.bias", {4, {1, 1, 5, 5}}}},
        {.with = {P "h.0.attn.masked_bias", {0}}},
        {.with = {"lm_head.weight", {2, {7, 4}}}},
        {.with = {"lm_head.weight", {2, {7, 4}}}, .without = P "wte.weight"},
    };
    put_config("");
    for (size_t i = 0; i < SW_COUNT(cases); i++)
        CHECK(describe_variant(cases[i]) == SW_OK && info.has_weights, "case %zu: %s", i, sw_last_error());
}

TEST(weights_that_do_not_fit_are_named)
{
    put_config("");
    CHECK_FAILS(describe_variant((variant){.without = P "h.0.attn.c_attn.bias"}), SW_ERR_FORMAT,
                "'transformer.h.0.attn.c_attn.bias' is missing");
    CHECK_FAILS(describe_variant((variant){.with = {P "h.1.attn.c_attn.bias", {1, {12}}}}), SW_ERR_FORMAT,
                "'transformer.h.1.attn.c_attn.bias' is extra");
    CHECK_FAILS(describe_variant((variant){.with = {"wte.weight", {2, {7, 4}}}}), SW_ERR_FORMAT,
                "'wte.weight' is extra");
    CHECK_FAILS(describe_variant((variant){.without = P "wpe.weight", .with = {P "wpe.weight", {2, {4, 5}}}}),
                SW_ERR_SHAPE, "has shape [4, 5], but config.json makes it [5, 4]");
    CHECK_FAILS(describe_variant((variant){.with = {"lm_head.weight", {2, {7, 4}}}, .last_value = 1}),
                SW_ERR_FORMAT, "set tie_word_embeddings to false");
    put_config("\"tie_word_embeddings\": false");
    CHECK_FAILS(describe_variant((variant){0}), SW_ERR_FORMAT, "'lm_head.weight' is missing");
}

TEST(unreadable_weights_never_mean_random_ones)
{
    static const char *const names[] = {"pytorch_model.bin", "model-00001-of-00002.safetensors",
                                        "Model.SAFETENSORS", "model.safetensors.part", "tf_model.h5"};
    put_config("");
    for (size_t i = 0; i < SW_COUNT(names); i++) {
        put_text(names[i], "");
        CHECK_FAILS(describe("."), SW_ERR_UNSUPPORTED, names[i]);
        unlink(names[i]);
    }
    put_counting_tokens("tokens.bin", 2, 0, 2);
    REQUIRE_OK(describe("."));
    CHECK(symlink("blobs/gone", "model.safetensors") == 0, "set-up");
    CHECK_FAILS(describe("."), SW_ERR_IO, "link to a file that does not exist");
    CHECK_FAILS(describe("absent"), SW_ERR_IO, "'absent'");
    CHECK_FAILS(describe("config.json"), SW_ERR_IO, "name the folder");
}

TEST(declaring_needs_no_context_but_loading_does)
{
    sw_model *model = NULL;
    sw_graph *graph = NULL;
    put_config("");
    REQUIRE_OK(sw_model_open(NULL, ".", &model));
    REQUIRE_OK(sw_graph_create(&graph));
    CHECK_FAILS(sw_model_declare(
                    model, &(sw_declare_options){.size = sizeof(sw_declare_options), .seq_len = 6}, graph),
                SW_ERR_ARGUMENT, "has 5 positions");
    REQUIRE_OK(sw_model_declare(model, NULL, graph));
    CHECK(sw_graph_n_parameters(graph) == SW_COUNT(tiny), "%zu parameters", sw_graph_n_parameters(graph));
    for (size_t i = 0; i < SW_COUNT(tiny); i++)
        CHECK(sw_graph_find_parameter(graph, tiny[i].name), "%s", tiny[i].name);
    CHECK_FAILS(sw_model_load(model, NULL), SW_ERR_STATE, "without a context");
    CHECK_FAILS(sw_model_prepare_output(model, "out", NULL), SW_ERR_STATE, "without a context");
    sw_graph_destroy(graph);
    sw_model_destroy(model);
}
