#include "tests/fuzz/targets.h"

#include <shardweave.h>

#include "base/numbers.h"
#include "codelets/optimizers/optimizer.h"
#include "formats/chat/targets.h"
#include "formats/hub/hub.h"
#include "formats/safetensors.h"
#include "formats/text/examples.h"
#include "tests/formats/scratch.h"

#include <stdio.h>
#include <stdlib.h>
#include <zlib.h>

enum { VOCABULARY = 700, SEQ_LEN = 5 };

static void require(bool holds, const char *what)
{
    if (!holds) {
        fprintf(stderr, "broken: %s (the latest message: %s)\n", what, sw_last_error());
        abort();
    }
}

/* The input up to its first zero, as a string to free. */
static char *string_of(sw_string_view input)
{
    char *string = strndup(input.n ? input.at : "", input.n);
    require(string, "memory");
    return string;
}

static sw_string_view after_first_byte(sw_string_view input, size_t n_choices, size_t *choice)
{
    *choice = input.n ? (unsigned char)input.at[0] % n_choices : 0;
    return sw_string_view_part(input, 1, input.n);
}

/* ---- Weights and configs ---- */

/* An input that starts as JSON is an index. */
static sw_status fuzz_safetensors(sw_string_view input)
{
    sw_safetensors set = {0};
    sw_status status;
    if (sw_string_view_starts(input, sw_string_view_of("{\""))) {
        put_safetensors("part", "{\"a\": {\"dtype\": \"F32\", \"shape\": [1], \"data_offsets\": [0, 4]}}",
                        NULL, 4);
        status = sw_safetensors_add_index(&set, ".", put_bytes("index.json", input.at, input.n));
    } else {
        status = sw_safetensors_add_file(&set, put_bytes("weights", input.at, input.n));
    }
    SW_EACH (tensor, set.tensors) {
        float values[16];
        int64_t count = sw_min(tensor->n_elements, SW_COUNT(values));
        if (status == SW_OK && tensor->type->widen)
            require(sw_safetensors_read(&set, tensor, tensor->n_elements - count, count, values) == SW_OK,
                    "a listed tensor can be read");
    }
    sw_safetensors_close(&set);
    return status;
}

static sw_status fuzz_config(sw_string_view input)
{
    sw_model *model = NULL;
    sw_graph *graph = NULL;
    require(sw_make_folder("model") == SW_OK && sw_graph_create(&graph) == SW_OK, "setting up");
    put_bytes("model/config.json", input.at, input.n);
    sw_status status = sw_model_open(NULL, "model", &model);
    if (status == SW_OK)
        status = sw_model_declare(model, NULL, graph);
    sw_graph_destroy(graph);
    sw_model_destroy(model);
    return status;
}

static void require_inside(const char *name)
{
    require(*name && *name != '.' && !strchr(name, '/'), "what a server names stays in its folder");
}

/* An index if it starts as JSON, and otherwise the header lines of an answer. */
static sw_status fuzz_hub(sw_string_view input)
{
    if (sw_string_view_starts(input, sw_string_view_of("{"))) {
        sw_hub_files files = {0};
        sw_status status = sw_hub_read_index(put_bytes("index.json", input.at, input.n), &files);
        SW_EACH (file, files)
            require_inside(file->name);
        free(files.at);
        return status;
    }
    sw_hub_answer answer = {.code = 200};
    char *text = string_of(input);
    for (char *rest = text, *line; (line = strsep(&rest, "\n"));)
        sw_hub_answer_add(&answer, line, strlen(line));
    free(text);
    sw_hub_repo repo = {0};
    sw_hub_file file = {.name = "config.json"};
    SW_TRY(sw_hub_answer_read(&answer, &repo, &file));
    require_inside(repo.commit);
    require_inside(file.etag);
    require(file.bytes >= 0, "a size is not negative");
    return SW_OK;
}

/* ---- Data ---- */

static void check_sequence(const int32_t *ids, const int32_t *targets)
{
    for (size_t t = 0; t < SEQ_LEN; t++)
        require(ids[t] >= 0 && ids[t] < VOCABULARY && targets[t] < VOCABULARY &&
                    (targets[t] >= 0 || targets[t] == SW_IGNORE),
                "ids are in the vocabulary");
}

static sw_status fuzz_tokens(sw_string_view input)
{
    const char *file = put_bytes("tokens.bin", input.at, input.n);
    const sw_dataset_options options = {sizeof options, &file,          1, VOCABULARY, SEQ_LEN,
                                        .batch = 1,     .shuffle = true};
    sw_dataset *dataset;
    SW_TRY(sw_dataset_open(NULL, &options, &dataset));
    for (int64_t step = 1; step <= 4; step++) {
        int32_t ids[SEQ_LEN], targets[SEQ_LEN];
        require(sw_dataset_read(dataset, step, 0, 1, ids, targets) == SW_OK, "checked data can be read");
        check_sequence(ids, targets);
    }
    sw_dataset_destroy(dataset);
    return SW_OK;
}

static sw_status fuzz_cache(sw_string_view input)
{
    sw_entry entry;
    sw_examples examples = {.vocabulary = VOCABULARY, .max_length = SEQ_LEN};
    const uint32_t checksum = (uint32_t)crc32_z(0, (const unsigned char *)input.at, input.n);
    patch(put_bytes("entry", input.at, input.n), (long)input.n, &checksum, sizeof checksum);
    SW_TRY(sw_entry_open(&entry, "entry", 0));
    sw_status status = sw_examples_add(&examples, &entry);
    for (size_t i = 0; i < examples.kept.n && status == SW_OK; i++) {
        int32_t ids[SEQ_LEN] = {0}, targets[SEQ_LEN] = {0};
        status = sw_examples_read(&examples, &examples.kept.at[i], ids, targets);
        if (status == SW_OK)
            check_sequence(ids, targets);
    }
    sw_examples_close(&examples);
    return status;
}

/* The first byte picks the extension. */
static sw_status fuzz_text(sw_string_view input)
{
    static const char *const names[] = {"data.txt", "data.jsonl", "data.json", "data.csv"};
    static sw_tokenizer *tokenizer;
    sw_path model;
    require(sw_path_join(&model, getenv("SW_TEST_DATA"), "tokenizers/qwen") == SW_OK, "setting up");
    require(tokenizer || sw_tokenizer_open(model.text, &tokenizer) == SW_OK, "setting up");

    sw_corpus corpus = {{.folder = model.text}, VOCABULARY, .tokenizer = tokenizer};
    require(sw_corpus_start(&corpus) == SW_OK, "setting up");
    for (sw_section section = 0; section < SW_N_SECTIONS; section++)
        require(sw_draft_open(&corpus.sinks[section].draft, ".", "sink") == SW_OK, "setting up");
    size_t choice;
    input = after_first_byte(input, SW_COUNT(names), &choice);
    put_bytes(names[choice], input.at, input.n);
    sw_inputs inputs;
    sw_status status = sw_inputs_open(&inputs, &names[choice], 1, NULL, NULL);
    if (status == SW_OK)
        status = sw_corpus_add_files(&corpus, &inputs.all);
    sw_inputs_close(&inputs);
    corpus.tokenizer = NULL;
    sw_corpus_close(&corpus);
    return status;
}

/* ---- Tokenizers and templates ---- */

/* A tokenizer.json, a zero, and a text. */
static sw_status fuzz_tokenizer(sw_string_view input)
{
    size_t end = sw_string_view_find(input, 0, (sw_string_view){"", 1}), n_ids = 0;
    sw_string_view text = sw_string_view_part(input, end + 1, input.n);
    text.n = sw_utf8_valid_bytes(text);
    put_bytes("tokenizer.json", input.at, end);
    sw_tokenizer *tokenizer;
    SW_TRY(sw_tokenizer_open(".", &tokenizer));
    sw_tokenizer_info info = {.size = sizeof info};
    require(sw_tokenizer_describe(tokenizer, &info) == SW_OK, "describing");
    const int32_t *ids;
    sw_status status = sw_tokenizer_encode(tokenizer, text.at, text.n, true, &ids, &n_ids);
    for (size_t i = 0; i <= n_ids; i++) {
        sw_string_view part;
        require(i == n_ids || (ids[i] >= 0 && ids[i] < info.vocabulary), "ids are in the vocabulary");
        require(sw_tokenizer_decode(tokenizer, i < n_ids ? ids[i] : SW_END_OF_TEXT, &part.at, &part.n) ==
                        SW_OK &&
                    sw_utf8_valid_bytes(part) == part.n,
                "decoded text is valid");
    }
    sw_tokenizer_destroy(tokenizer);
    return status;
}

static const char conversation[] =
    "{\"messages\": [{\"role\": \"system\", \"content\": \"Be brief.\"},"
    " {\"role\": \"user\", \"content\": [{\"type\": \"text\", \"text\": \" caf\\u00e9?\\n\"}]},"
    " {\"role\": \"assistant\", \"content\": \"<think>\\nno</think>\\nyes<|im_end|>\", \"weight\": 0},"
    " {\"role\": \"user\", \"content\": \"\"}, {\"role\": \"assistant\", \"content\": \"\\u0000 \\u7e54\"}],"
    " \"tools\": [{\"name\": \"f\", \"parameters\": {\"items\": [1, -2.5e-7, null, true]}}]}";

/* Finds a conversation's targets as sw_chat_encode() does, within a smaller budget. */
static sw_status find_targets(sw_renderer *renderer, const json_t *given)
{
    sw_layout layout = {0};
    sw_rendering rendering = {0};
    sw_byte_ranges targets = {0};
    json_t *messages = NULL;
    sw_status status = sw_layout_learn(&layout, renderer);
    if (status == SW_OK)
        status = sw_messages_render(renderer, &layout, given, false, &messages, &rendering);
    const sw_transcript transcript = {renderer, &layout, messages, SW_STRING_VIEW(rendering.text)};
    if (status == SW_OK)
        status = sw_transcript_find_targets(&transcript, &rendering.generated, 0, &targets);
    size_t done = 0;
    SW_EACH (target, targets) {
        require(done <= target->begin && target->begin <= target->end && target->end <= rendering.text.n,
                "the targets lie in the text, in order");
        done = target->end;
    }
    free(targets.at);
    json_decref(messages);
    sw_rendering_free(&rendering);
    sw_layout_free(&layout);
    return status;
}

static sw_status fuzz_template(sw_string_view input)
{
    static sw_tokenizer *tokenizer;
    static json_t *variables, *long_conversation;
    if (!tokenizer) {
        sw_path folder;
        require(sw_json_parse(sw_string_view_of(conversation), &variables, &(json_error_t){0}) == SW_OK,
                "setting up");
        long_conversation = json_array();
        for (int i = 0; i < 7; i++)
            long_conversation =
                sw_messages_append(long_conversation, json_object_get(variables, "messages"), i > 0, 5);
        require(long_conversation &&
                    sw_path_join(&folder, getenv("SW_TEST_DATA"), "tokenizers/qwen") == SW_OK &&
                    sw_tokenizer_open(folder.text, &tokenizer) == SW_OK,
                "setting up");
    }
    sw_template *template;
    SW_TRY(sw_template_parse(input, &template));
    sw_renderer renderer = {template, tokenizer, variables, .budget = {.steps = 500000, .bytes = SW_MIB}};
    sw_rendering rendering = {0};
    (void)sw_template_render(template, variables, 0, &renderer.budget, &rendering);
    require(rendering.text.n <= SW_MIB, "the budget bounds the text");
    require(sw_utf8_valid_bytes(SW_STRING_VIEW(rendering.text)) == rendering.text.n, "the text is valid");
    sw_status status =
        find_targets(&renderer, input.n % 4 ? json_object_get(variables, "messages") : long_conversation);
    sw_rendering_free(&rendering);
    free(renderer.ids.at);
    free(renderer.offsets.at);
    sw_template_destroy(template);
    return status;
}

/* ---- Descriptions ---- */

/* NAME=value */
static sw_status fuzz_settings(sw_string_view input)
{
    static sw_settings *settings;
    require(settings || sw_settings_create(&settings) == SW_OK, "setting up");
    char *name = string_of(input), *value = name;
    strsep(&value, "=");
    sw_status status = sw_settings_set(settings, name, value ? value : "");
    free(name);
    return status;
}

/* An optimizer, and after a semicolon a group's changes to it. */
static sw_status fuzz_optimizer(sw_string_view input)
{
    char *text = string_of(input), *changes = text;
    strsep(&changes, ";");
    sw_optimizer base, changed;
    sw_status status = sw_optimizer_parse(text, NULL, &base);
    if (status == SW_OK && changes)
        status = sw_optimizer_parse(changes, &base, &changed);
    free(text);
    return status;
}

const fuzz_target fuzz_targets[] = {
    {"safetensors", fuzz_safetensors},
    {"config", fuzz_config},
    {"hub", fuzz_hub},
    {"tokens", fuzz_tokens},
    {"cache", fuzz_cache},
    {"text", fuzz_text},
    {"tokenizer", fuzz_tokenizer},
    {"template", fuzz_template},
    {"settings", fuzz_settings},
    {"optimizer", fuzz_optimizer},
    {0},
};
