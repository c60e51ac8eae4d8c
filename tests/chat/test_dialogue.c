/* A dialogue's prompts, and where its answers end. The tests stand in for sw_generate(). */
#include <shardweave.h>

#include "base/numbers.h"
#include "formats/chat/chat.h"
#include "formats/file.h"
#include "tests/formats/scratch.h"
#include "tests/harness.h"

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static sw_tokenizer *tokenizer;
static sw_dialogue *dialogue;
static sw_text_options text;
static sw_bytes shown;

static sw_status show(void *user, const char *part, size_t bytes)
{
    return sw_bytes_append(user, (sw_string_view){part, bytes});
}

/* Makes the working directory a model's folder. Its only end token is <|endoftext|>. */
static void use_template(const char *after_answer)
{
    sw_path path;
    char source[400];
    REQUIRE_OK(sw_path_join(&path, getenv("SW_TEST_DATA"), "tokenizers/qwen/tokenizer.json"));
    REQUIRE_OK(sw_file_copy(path.text, ".", "tokenizer.json"));
    put_text("tokenizer_config.json", "{\"eos_token\": \"<|endoftext|>\"}");
    snprintf(
        source, sizeof source,
        "{{ title }}{%% for m in messages %%}{{ 'Q: ' + m.content + '\\n' if m.role == 'user' else 'A: ' + "
        "m.content + '%s' }}{%% endfor %%}{{ 'A:' if add_generation_prompt }}",
        after_answer);
    put_text("chat_template.jinja", source);
    sw_tokenizer_destroy(tokenizer);
    REQUIRE_OK(sw_tokenizer_open(".", &tokenizer));
}

static void start_dialogue(const char *after_answer)
{
    use_template(after_answer);
    const sw_dialogue_options options = {sizeof options, .variables = "{\"title\": \"# \"}", .on_text = show,
                                         .user = &shown};
    sw_dialogue_destroy(dialogue);
    REQUIRE_OK(sw_dialogue_create(".", &options, &dialogue));
}

/* Asks a question, lets the model write `written` until it is stopped, and says whether it was. */
static bool ask(const char *written, const char *wanted)
{
    const int32_t *ids;
    size_t n_ids;
    text = (sw_text_options){.size = sizeof text, .max_tokens = 77};
    shown.n = 0;
    REQUIRE_OK(sw_dialogue_add(dialogue, "user", "Why?", 4));
    REQUIRE_OK(sw_dialogue_start_answer(dialogue, &text));
    CHECK(text.max_tokens == 77, "the caller's fields stay");
    REQUIRE_OK(sw_tokenizer_encode(tokenizer, written, strlen(written), false, &ids, &n_ids));
    for (size_t i = 0; i < n_ids && !*text.stop; i++)
        REQUIRE_OK(text.on_token(text.user, ids[i]));
    sw_string_view answer;
    REQUIRE_OK(sw_dialogue_end_answer(dialogue, &answer.at, &answer.n));
    CHECK(strcmp(answer.at, wanted) == 0, "the answer is '%s', not '%s'", answer.at, wanted);
    CHECK(sw_string_view_equals(SW_STRING_VIEW(shown), answer), "'%.*s' was shown of '%s'", (int)shown.n,
          shown.at, wanted);
    return *text.stop;
}

TEST(an_answer_ends_at_the_marker_or_an_end_token_and_shows_neither)
{
    static const char *const cases[][3] = {
        {"<|im_end|>\\n", " So.<|im_end|>More", "So."},
        {"<|im_end|>\\n", "So.<|endoftext|>More", "So."},
        {"\\n### End\\n", "a ### En b\n### End.More", "a ### En b"},
        {"\\n### End\\n", "a ##<|endoftext|>", "a ##"},
        {"[over]<|endoftext|>", "\xe7\xb9\x94[over][over]<|endoftext|>More", "\xe7\xb9\x94[over]"},
        {"\\n\\n", "One.\n\nTwo.\n\nQ: More", "One.\n\nTwo."},
    };
    for (size_t i = 0; i < SW_COUNT(cases); i++) {
        start_dialogue(cases[i][0]);
        CHECK(ask(cases[i][1], cases[i][2]), "case %zu does not stop", i);
    }
}

TEST(an_answer_that_is_cut_off_is_whole_and_joins_the_next_prompt)
{
    static const char wanted[] = "# Q: Why?\nA: So\n### E\n### End\nQ: Why?\nA:";
    start_dialogue("\\n### End\\n");
    CHECK(!ask("So\n### E", "So\n### E"), "it stops");
    ask("", "");
    const int32_t *ids;
    size_t n_ids;
    REQUIRE_OK(sw_tokenizer_encode(tokenizer, wanted, strlen(wanted), false, &ids, &n_ids));
    CHECK(n_ids == text.n_prompt && memcmp(ids, text.prompt, n_ids * sizeof *ids) == 0, "the second prompt");
}

TEST(misuse_is_named)
{
    sw_dialogue *other;
    start_dialogue("<|im_end|>");
    text = (sw_text_options){.size = sizeof text};
    CHECK_FAILS(sw_dialogue_start_answer(dialogue, &text), SW_ERR_ARGUMENT, "no message");
    CHECK_FAILS(sw_dialogue_end_answer(dialogue, NULL, NULL), SW_ERR_ARGUMENT, "no answer has started");
    CHECK_FAILS(sw_dialogue_add(dialogue, "user", "a\xff", 2), SW_ERR_FORMAT, "byte 1");
    CHECK_FAILS(sw_dialogue_create(
                    ".", &(sw_dialogue_options){sizeof(sw_dialogue_options), .variables = "[]"}, &other),
                SW_ERR_ARGUMENT, "JSON object");
    remove("chat_template.jinja");
    CHECK_FAILS(sw_dialogue_create(".", NULL, &other), SW_ERR_UNSUPPORTED, "need a chat template");
}

TEST(the_end_marker_leaves_out_what_only_follows_it)
{
    static const struct {
        const char *after_answer, *marker;
        bool is_token;
    } cases[] = {
        {"<|im_end|>\\n", "<|im_end|>", true},
        {" <|im_end|>' + ('<|endoftext|>' if loop.last else '') + '", "<|im_end|>", true},
        {"\\n### End\\n", "### End", false},
        {"\\n", "", false},
    };
    for (size_t i = 0; i < SW_COUNT(cases); i++) {
        sw_chat *chat;
        sw_chat_marker marker;
        use_template(cases[i].after_answer);
        REQUIRE_OK(sw_chat_open(&(sw_chat_origin){.folder = "."}, tokenizer, &chat));
        REQUIRE_OK(sw_chat_end_marker(chat, &marker));
        CHECK(sw_string_view_equals(marker.text, sw_string_view_of(cases[i].marker)), "case %zu: '%.*s'", i,
              (int)marker.text.n, marker.text.at);
        json_int_t id = json_integer_value(json_object_get(tokenizer->added_ids, cases[i].marker));
        CHECK(marker.id == (cases[i].is_token ? id : SW_NO_TOKEN), "case %zu: the id is %d", i, marker.id);
        sw_chat_close(chat);
    }
}

static uint64_t date_digest(const char *source, int day, int hour)
{
    sw_chat_facts facts;
    struct tm date = {.tm_year = 124, .tm_mday = day, .tm_hour = hour, .tm_isdst = -1};
    REQUIRE_OK(sw_chat_look(&(sw_chat_origin){".", put_text("dated.jinja", source), mktime(&date)}, &facts));
    return facts.date_digest;
}

TEST(a_digest_has_as_much_of_the_date_as_the_template_writes)
{
    const char *day = "{%set a = strftime_now('%d') %}", *hour = "{{ strftime_now('%-H') }}";
    CHECK(date_digest("%d", 1, 9) == 0, "no date");
    CHECK(date_digest(day, 1, 9) == date_digest(day, 1, 10), "one day");
    CHECK(date_digest(day, 1, 9) != date_digest(day, 2, 9), "two days");
    CHECK(date_digest(hour, 1, 9) != date_digest(hour, 1, 10), "two hours");
}
