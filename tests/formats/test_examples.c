/* Records with a prompt and a completion, or with messages, as a dataset gives them. */
#include <shardweave.h>

#include "base/error.h"
#include "base/numbers.h"
#include "formats/file.h"
#include "formats/json.h"
#include "tests/formats/scratch.h"
#include "tests/harness.h"

#include <stdio.h>
#include <stdlib.h>

enum { T = 256 };

static int32_t ids[T], targets[T];

static const char *data_path(const char *format, const char *name)
{
    static sw_path path;
    char relative[64];
    snprintf(relative, sizeof relative, format, name);
    REQUIRE_OK(sw_path_join(&path, getenv("SW_TEST_DATA"), relative));
    return path.text;
}

/* Makes the working directory a model's folder. */
static void use_model(const char *kind, const char *template)
{
    REQUIRE_OK(sw_file_copy(data_path("tokenizers/%s/tokenizer.json", kind), ".", "tokenizer.json"));
    REQUIRE_OK(sw_file_copy(data_path("tokenizers/%s/config.json", kind), ".", "config.json"));
    REQUIRE_OK(sw_file_copy(data_path("fuzz/template/%s.jinja", template), ".", "chat_template.jinja"));
    put_text("tokenizer_config.json", "{\"bos_token\": {\"content\": \"<|begin_of_text|>\"}, "
                                      "\"model_max_length\": 1000000000000000019884624838656}");
}

/* Reads one sequence of the records into `ids` and `targets`. */
static sw_status read_sequence(const char *records, int64_t seq_len, int64_t sequence, sw_dataset_info *info)
{
    const char *file = put_text("data.jsonl", records);
    const sw_dataset_options options = {sizeof options, &file,           1, 700, seq_len, 1,
                                        .model = ".",   .cache = "cache"};
    sw_dataset *dataset;
    SW_TRY(sw_dataset_open(NULL, &options, &dataset));
    *info = (sw_dataset_info){.size = sizeof *info};
    REQUIRE_OK(sw_dataset_describe(dataset, info));
    REQUIRE_OK(sw_dataset_read(dataset, sequence + 1, 0, 1, ids, targets));
    sw_dataset_destroy(dataset);
    return SW_OK;
}

static void check_text(const int32_t *some, int64_t n, const char *wanted)
{
    sw_tokenizer *tokenizer;
    sw_bytes text = {0};
    REQUIRE_OK(sw_tokenizer_open(".", &tokenizer));
    for (int64_t t = 0; t < n; t++) {
        sw_string_view part;
        REQUIRE_OK(sw_tokenizer_decode(tokenizer, some[t], &part.at, &part.n));
        REQUIRE_OK(sw_bytes_append(&text, part));
    }
    CHECK(sw_string_view_equals(SW_STRING_VIEW(text), sw_string_view_of(wanted)), "'%s', not '%s'", text.at,
          wanted);
    sw_tokenizer_destroy(tokenizer);
    free(text.at);
}

static void check_conversation(const json_t *messages, const json_t *wanted, const char *answers)
{
    sw_dataset_info info = {0};
    char record[1024], *text = json_dumps(messages, 0);
    snprintf(record, sizeof record, "{\"messages\": %s}", text);
    free(text);
    REQUIRE_OK(read_sequence(record, T, 0, &info));
    size_t n = json_array_size(wanted);
    int64_t n_targets = 0;
    CHECK(n > 2 && n <= T && info.n_sequences == 1, "%zu ids", n);
    for (size_t t = 0; t < T; t++) {
        json_int_t id = t + 1 < n ? json_integer_value(json_array_get(wanted, t)) : 0;
        bool follows = t + 1 < n && targets[t] == json_integer_value(json_array_get(wanted, t + 1));
        CHECK(ids[t] == id && (follows || targets[t] == SW_IGNORE), "position %zu of %s", t, record);
        n_targets += follows;
    }
    CHECK(info.n_targets == n_targets, "the targets are counted");
    check_text(targets, T, answers);
}

TEST(conversations_have_the_ids_of_transformers_and_only_answers_are_targets)
{
    static const struct {
        const char *template, *kind, *answers[3];
    } cases[] = {
        {"chatml",
         "qwen",
         {"No.<|im_end|>",
          "<think>\nhm\n</think>\n\nyes <|im_end|><think>\nwhy\n</think>\n\n<|im_end|><|eot_id|> "
          "there<|im_end|>",
          "\n\n<think>\nso\n</think>\n 12<|im_end|>"}},
        {"thinking",
         "smollm2",
         {"<think>\n\n</think>\n\nNo.<|im_end|>", "yes <|im_end|><|im_end|><|eot_id|> there<|im_end|>",
          "<think>\nso\n</think>\n\n 12<|im_end|>"}},
        {"headers",
         "llama3",
         {"No.<|eot_id|>",
          "<think>\nhm\n</think>\n\nyes<|eot_id|><think>\nwhy\n</think>\n\n<|im_end|><|eot_id|> "
          "there<|eot_id|>",
          "<think>\nso\n</think>\n 12<|eot_id|>"}},
    };
    json_t *expected;
    REQUIRE_OK(sw_json_load(data_path("%s", "chats.json"), &expected));
    for (size_t i = 0; i < SW_COUNT(cases); i++) {
        use_model(cases[i].kind, cases[i].template);
        for (size_t k = 0; k < 3; k++)
            check_conversation(
                json_array_get(json_object_get(expected, "chats"), k),
                json_array_get(json_object_get(json_object_get(expected, "ids"), cases[i].template), k),
                cases[i].answers[k]);
    }
    json_decref(expected);
}

TEST(a_completion_and_its_end_token_are_the_targets)
{
    static const char records[] = "{\"prompt\": \"Z\", \"completion\": \"QZ\"}\n{\"text\": \"XZ\"}\n"
                                  "{\"prompt\": \"\", \"completion\": \"Q\"}\n";
    sw_dataset_info info = {0};
    use_model("qwen", "chatml");
    REQUIRE_OK(read_sequence(records, 3, 0, &info));
    CHECK(info.n_sequences == 3 && info.n_examples == 2 && info.n_targets == 8 && info.n_truncated == 0,
          "counts");
    check_text(targets, 3, "XZ<|im_end|>");
    REQUIRE_OK(read_sequence(records, 3, 1, &info));
    check_text(ids, 3, "ZQZ");
    check_text(targets, 3, "QZ<|im_end|>");
    REQUIRE_OK(read_sequence(records, 3, 2, &info));
    check_text(ids, 2, "<|im_end|>Q");
    check_text(targets, 3, "Q<|im_end|>");

    REQUIRE_OK(read_sequence(records, 2, 2, &info));
    CHECK(info.n_targets == 7 && info.n_truncated == 1, "counts when truncated");
    check_text(targets, 2, "QZ");

    use_model("llama3", "headers");
    REQUIRE_OK(read_sequence(records, 4, 1, &info));
    check_text(ids, 4, "<|begin_of_text|>ZQZ");
    check_text(targets, 4, "QZ<|eot_id|>");
    CHECK_FAILS(read_sequence("{\"prompt\": \"ZZZZ\", \"completion\": \"Q\"}", 2, 0, &info), SW_ERR_FORMAT,
                "lose 2 of 2 targets");
}

static void open_on_day(const char *file, int64_t day, sw_dataset_info *info)
{
    const sw_dataset_options options = {
        sizeof options, &file, 1, 700, T, 1, .model = ".", .cache = "dated", .today = day * 24 * 3600};
    sw_dataset *dataset;
    *info = (sw_dataset_info){.size = sizeof *info};
    REQUIRE_OK(sw_dataset_open(NULL, &options, &dataset));
    REQUIRE_OK(sw_dataset_describe(dataset, info));
    sw_dataset_destroy(dataset);
}

TEST(only_conversations_are_tokenized_anew_for_another_date)
{
    sw_dataset_info first, again, later;
    use_model("qwen", "chatml");
    put_text("chat_template.jinja",
             "{{ strftime_now('%d') }}{% for m in messages %}<|im_start|>{{ m.role }}\n"
             "{{ m.content }}<|im_end|>{% endfor %}"
             "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}");
    open_on_day(put_text("text.jsonl", "{\"text\": \"a\"}"), 2, &first);
    open_on_day("text.jsonl", 3, &later);
    CHECK(count_files("dated") == 1 && first.n_conversations == 0, "documents have one entry");

    open_on_day(put_text("chat.jsonl", "{\"instruction\": \"a\", \"output\": \"b\"}"), 2, &first);
    open_on_day("chat.jsonl", 3, &later);
    open_on_day("chat.jsonl", 2, &again);
    CHECK(count_files("dated") == 3 && again.n_conversations == 1, "conversations have one for each date");
    CHECK(first.digest == again.digest && first.digest != later.digest, "the date is in the ids");
}

TEST(conversations_that_cannot_be_learnt_are_refused)
{
    static const char answer[] = "\n{\"messages\": [{\"role\": \"assistant\", \"content\": \"a\"}]}";
    sw_dataset_info info = {0};
    use_model("llama3", "headers");
    CHECK_FAILS(read_sequence(answer, T, 0, &info), SW_ERR_UNSUPPORTED, "roles must alternate");
    CHECK_FAILS(read_sequence("{\"messages\": [{\"role\": \"user\", \"content\": \"a\"}]}", T, 0, &info),
                SW_ERR_FORMAT, "nothing to learn");
    CHECK_FAILS(read_sequence("{\"messages\": [{\"role\": \"user\"}]}", T, 0, &info), SW_ERR_FORMAT,
                "line 1: messages[0].content is missing");
    put_text("chat_template.jinja", "[INST] {{ messages[0].content }} [/INST]");
    CHECK_FAILS(read_sequence(answer, T, 0, &info), SW_ERR_UNSUPPORTED,
                "does not write the assistant's answer");
}
