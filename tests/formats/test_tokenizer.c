#include "base/numbers.h"
#include "base/random.h"
#include "formats/file.h"
#include "formats/tokenizer/tokenizer.h"
#include "tests/formats/scratch.h"
#include "tests/harness.h"

#include <stdio.h>
#include <stdlib.h>

static const char *const kinds[] = {"gpt2", "smollm2", "llama3", "qwen", "llama2", "mistral", "oddities"};

/* A tokenizer of tests/data, and what `tokenizers` made of some texts with it. */
typedef struct sample {
    const char *kind;
    sw_tokenizer *tokenizer;
    json_t *expected, *cases;
} sample;

static void for_each_kind(void (*check)(const sample *))
{
    for (size_t i = 0; i < SW_COUNT(kinds); i++) {
        char folder[PATH_MAX - 32], path[PATH_MAX];
        snprintf(folder, sizeof folder, "%s/tokenizers/%s", getenv("SW_TEST_DATA"), kinds[i]);
        snprintf(path, sizeof path, "%s/expected.json", folder);
        sample one = {kinds[i], .expected = json_load_file(path, JSON_ALLOW_NUL, NULL)};
        one.cases = json_object_get(one.expected, "cases");
        REQUIRE_OK(sw_tokenizer_open(folder, &one.tokenizer));
        if (CHECK(json_array_size(one.cases) > 0, "no cases in %s", path))
            check(&one);
        sw_tokenizer_destroy(one.tokenizer);
        json_decref(one.expected);
    }
}

static bool encodes_to(sw_tokenizer *tokenizer, sw_string_view text, bool framed, const json_t *wanted)
{
    const int32_t *ids;
    size_t n;
    REQUIRE_OK(sw_tokenizer_encode(tokenizer, text.at, text.n, framed, &ids, &n));
    bool same = n == json_array_size(wanted);
    for (size_t i = 0; same && i < n; i++)
        same = ids[i] == json_integer_value(json_array_get(wanted, i));
    return same;
}

static void check_encoding(const sample *one)
{
    for (size_t i = 0; i < 2 * json_array_size(one->cases); i++) { /* each again, from the cache */
        const json_t *test = json_array_get(one->cases, i / 2);
        CHECK(encodes_to(one->tokenizer, sw_json_text(json_object_get(test, "text")), false,
                         json_object_get(test, "ids")),
              "%s, case %zu", one->kind, i / 2);
    }
    CHECK(encodes_to(one->tokenizer, sw_string_view_of(""), true, json_object_get(one->expected, "frame")),
          "%s", one->kind);
}

TEST(ids_are_those_of_tokenizers)
{
    for_each_kind(check_encoding);
}

static void check_decoding(const sample *one)
{
    for (size_t i = 0; i < json_array_size(one->cases); i++) {
        const json_t *test = json_array_get(one->cases, i), *ids = json_object_get(test, "ids");
        sw_bytes whole = {0};
        for (size_t k = 0; k <= json_array_size(ids); k++) {
            sw_string_view part;
            const json_t *id = json_array_get(ids, k);
            REQUIRE_OK(sw_tokenizer_decode(
                one->tokenizer, id ? (int32_t)json_integer_value(id) : SW_END_OF_TEXT, &part.at, &part.n));
            CHECK(sw_utf8_valid_bytes(part) == part.n, "%s, case %zu: id %zu splits a character", one->kind,
                  i, k);
            REQUIRE_OK(sw_bytes_append(&whole, part));
        }
        const json_t *wanted = json_object_get(test, json_object_get(test, "decoded") ? "decoded" : "text");
        CHECK(sw_string_view_equals(SW_STRING_VIEW(whole), sw_json_text(wanted)), "%s, case %zu: %s",
              one->kind, i, whole.at);
        free(whole.at);
    }
}

TEST(decoding_gives_the_text_in_whole_characters)
{
    for_each_kind(check_decoding);
}

static void check_order_of_offsets(const sample *one, sw_string_view text, const sw_ids *plain)
{
    sw_ids ids = {0};
    sw_byte_ranges offsets = {0};
    REQUIRE_OK(sw_tokenizer_append_with_offsets(one->tokenizer, text, SW_TEXT_START, &ids, &offsets));
    bool is_right = ids.n == plain->n && offsets.n == ids.n;
    for (size_t i = 0; is_right && i < ids.n; i++)
        is_right = ids.at[i] == plain->at[i] && offsets.at[i].begin < offsets.at[i].end &&
                   offsets.at[i].end <= text.n && (i == 0 || offsets.at[i - 1].begin <= offsets.at[i].begin);
    CHECK(is_right, "%s", one->kind);
    free(ids.at);
    free(offsets.at);
}

static void check_pieces(const sample *one)
{
    sw_bytes text = {0};
    for (uint64_t i = 0; text.n < 60000; i++) {
        const json_t *test = json_array_get(one->cases, sw_random(1, i) % json_array_size(one->cases));
        REQUIRE_OK(sw_bytes_append(&text, sw_json_text(json_object_get(test, "text"))));
    }
    sw_ids whole = {0}, pieces = {0};
    REQUIRE_OK(sw_tokenizer_append(one->tokenizer, SW_STRING_VIEW(text), SW_TEXT_START, &whole));
    size_t done = 0, n_cuts = 0;
    for (size_t end = 0, bytes; end < text.n; end += 1 + sw_random(2, end) % 500) {
        if (sw_utf8_continues(text.at[end]))
            continue;
        REQUIRE_OK(sw_tokenizer_append_start(one->tokenizer,
                                             sw_string_view_part(SW_STRING_VIEW(text), done, end),
                                             done ? SW_MID_PIECE : SW_TEXT_START, &pieces, &bytes));
        done += bytes;
        n_cuts += bytes > 0;
    }
    REQUIRE_OK(sw_tokenizer_append(one->tokenizer, sw_string_view_part(SW_STRING_VIEW(text), done, text.n),
                                   SW_MID_PIECE, &pieces));
    check_order_of_offsets(one, SW_STRING_VIEW(text), &whole);
    CHECK(n_cuts > 100, "%s: only %zu cuts", one->kind, n_cuts);
    CHECK(pieces.n == whole.n && memcmp(pieces.at, whole.at, whole.n * sizeof *whole.at) == 0, "%s",
          one->kind);
    free(text.at);
    free(whole.at);
    free(pieces.at);
}

TEST(a_text_in_pieces_has_the_ids_of_the_whole)
{
    for_each_kind(check_pieces);
}

/* ---- Long words ---- */

static void check_windows_on(sw_bpe *bpe, sw_string_view word, const char *kind)
{
    sw_ids whole = {0}, windowed = {0};
    bpe->window_bytes = word.n;
    REQUIRE_OK(sw_bpe_encode(bpe, word, &whole));
    for (bpe->window_bytes = 1; bpe->window_bytes < 100; bpe->window_bytes += 1 + bpe->window_bytes / 2) {
        windowed.n = 0;
        REQUIRE_OK(sw_bpe_encode(bpe, word, &windowed));
        CHECK(windowed.n == whole.n &&
                  (!whole.n || !memcmp(windowed.at, whole.at, whole.n * sizeof *whole.at)),
              "%s, in windows of %zu bytes: %.60s", kind, bpe->window_bytes, word.at);
    }
    free(whole.at);
    free(windowed.at);
}

static void check_windows(const sample *one)
{
    for (size_t i = 0; i < json_array_size(one->cases); i++) {
        sw_string_view text = sw_json_text(json_object_get(json_array_get(one->cases, i), "text"));
        check_windows_on(&one->tokenizer->bpe, text, one->kind);
    }
}

/* Merges in any order, unlike those of a trained vocabulary, let a letter change tokens far before it. */
static void make_random_merges(sw_vocabulary *vocabulary, uint64_t seed)
{
    enum { N_LETTERS = 3, N_TOKENS = 24 };
    sw_merge merges[N_TOKENS];
    REQUIRE_OK(sw_vocabulary_open(vocabulary, N_TOKENS, N_TOKENS));
    for (int32_t id = 0; id < N_TOKENS; id++) {
        REQUIRE_OK(sw_vocabulary_add(vocabulary, (sw_string_view){&(char){(char)('a' + id)}, 1}, id, false));
        uint64_t bits = sw_random(seed, (uint64_t)id), n_parts = (uint64_t)sw_max(N_LETTERS, id / 2);
        size_t place = (bits >> 32) % (size_t)(id + 1);
        merges[id] = (sw_merge){0};
        merges[id] = merges[place];
        merges[place] =
            (sw_merge){(int32_t)(bits % n_parts), (int32_t)((bits >> 16) % n_parts), .result = id};
    }
    for (size_t i = 0; i < N_TOKENS; i++)
        if (merges[i].result >= N_LETTERS)
            sw_vocabulary_add_merge(vocabulary, merges[i].left, merges[i].right, merges[i].result);
}

TEST(a_word_that_is_merged_in_windows_has_the_ids_of_the_whole)
{
    for_each_kind(check_windows);
    for (uint64_t seed = 0; seed < 300; seed++) {
        sw_bpe bpe = {.unknown = SW_NO_TOKEN};
        char word[400] = "";
        make_random_merges(&bpe.vocabulary, seed);
        for (size_t i = 0; i + 1 < sizeof word; i++)
            word[i] = (char)('a' + sw_random(~seed, i) % (1 + seed % 3));
        check_windows_on(&bpe, sw_string_view_of(word), "random merges");
        sw_bpe_close(&bpe);
    }
}

static json_t *load_data(const char *folder, const char *name)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/tokenizers/%s/%s", getenv("SW_TEST_DATA"), folder, name);
    json_t *data = json_load_file(path, 0, NULL);
    CHECK(data, "cannot read %s", path);
    return data;
}

static void check_offsets(const sample *one)
{
    json_t *data = load_data(".", "offsets.json");
    const json_t *wanted = json_object_get(json_object_get(data, "offsets"), one->kind);
    sw_ids ids = {0};
    sw_byte_ranges offsets = {0};
    REQUIRE_OK(sw_tokenizer_append_with_offsets(one->tokenizer, sw_json_text(json_object_get(data, "text")),
                                                SW_TEXT_START, &ids, &offsets));
    CHECK(offsets.n == ids.n && 2 * offsets.n == json_array_size(wanted), "%s: %zu offsets", one->kind,
          offsets.n);
    for (size_t i = 0; i < offsets.n; i++)
        CHECK((json_int_t)offsets.at[i].begin == json_integer_value(json_array_get(wanted, 2 * i)) &&
                  (json_int_t)offsets.at[i].end == json_integer_value(json_array_get(wanted, 2 * i + 1)),
              "%s: token %zu is at [%zu, %zu)", one->kind, i, offsets.at[i].begin, offsets.at[i].end);
    free(ids.at);
    free(offsets.at);
    json_decref(data);
}

TEST(offsets_are_those_of_tokenizers)
{
    for_each_kind(check_offsets);
}

static void check_composed(const sample *one)
{
    if (strcmp(one->kind, "qwen") != 0)
        return;
    sw_ids ids = {0};
    sw_byte_ranges offsets = {0};
    REQUIRE_OK(sw_tokenizer_append_with_offsets(one->tokenizer,
                                                sw_string_view_of("1e\xcc\x81"
                                                                  "2"),
                                                SW_TEXT_START, &ids, &offsets));
    CHECK(offsets.n >= 3 && offsets.at[offsets.n - 1].begin == 4, "%zu offsets", offsets.n);
    for (size_t i = 1; i + 1 < offsets.n; i++)
        CHECK(offsets.at[i].begin == 1 && offsets.at[i].end == 4, "token %zu", i);
    free(ids.at);
    free(offsets.at);
}

/* `tokenizers` gives the accent to no token. */
TEST(a_composed_character_stands_for_its_letter_and_its_accent)
{
    for_each_kind(check_composed);
}

static sw_status put_json(const json_t *value, const char *folder, const char *name)
{
    char *text = sw_json_dump(value, 0);
    sw_status status = text ? sw_file_put(folder, name, text, strlen(text)) : SW_ERR_MEMORY;
    free(text);
    return status;
}

static void write_folder(const char *folder, const json_t *described)
{
    const char *name;
    json_t *content, *files = json_object_get(described, "files");
    REQUIRE_OK(sw_make_folder(folder));
    json_object_foreach (files, name, content)
        REQUIRE_OK(put_json(content, folder, name));
    content = load_data(json_string_value(json_object_get(described, "kind")), "tokenizer.json");
    json_object_update(content, json_object_get(files, "tokenizer.json"));
    REQUIRE_OK(put_json(content, folder, "tokenizer.json"));
    json_decref(content);
}

TEST(a_folder_has_the_tokens_that_transformers_gives_it)
{
    size_t i;
    json_t *described, *data = load_data(".", "folders.json");
    json_array_foreach (json_object_get(data, "folders"), i, described) {
        char folder[32];
        sw_tokenizer *tokenizer;
        snprintf(folder, sizeof folder, "folder-%zu", i);
        write_folder(folder, described);
        REQUIRE_OK(sw_tokenizer_open(folder, &tokenizer));
        const json_t *ids = json_object_get(described, "ids");
        CHECK(encodes_to(tokenizer, sw_json_text(json_object_get(data, "text")), true, ids), "%s", folder);
        CHECK(json_equal(tokenizer->named, json_object_get(described, "named")), "%s: %s", folder,
              sw_json_quote(tokenizer->named).text);
        CHECK(tokenizer->end == json_integer_value(json_object_get(described, "end")), "%s: %d", folder,
              tokenizer->end);
        json_t *cases = json_pack("[O]", described);
        check_decoding(&(sample){folder, tokenizer, NULL, cases});
        json_decref(cases);
        sw_tokenizer_destroy(tokenizer);
    }
    CHECK(i > 0, "no folders");
    json_decref(data);
}

/* ---- Files of our own ---- */

#define MODEL "\"model\": {\"vocab\": {\"a\": 0, \"b\": 1, \"ab\": 2, \"\xc3\x83\": 3}, \"merges\": [\"a b\"]"
#define BYTE_LEVEL "\"pre_tokenizer\": {\"type\": \"ByteLevel\", \"add_prefix_space\": false}"
#define SPLIT(pattern)                                                                                       \
    "\"pre_tokenizer\": {\"type\": \"Split\", \"behavior\": \"Isolated\", \"pattern\": {\"Regex\": "         \
    "\"" pattern "\"}}"

static sw_status open_text(const char *text, sw_tokenizer **tokenizer)
{
    put_text("tokenizer.json", text);
    return sw_tokenizer_open(".", tokenizer);
}

TEST(what_would_change_the_ids_is_refused_by_name)
{
    static const char *const cases[][2] = {
        {"{\"model\": {\"type\": \"Unigram\"}}", "model.type is \"Unigram\""},
        {"{" MODEL ", \"dropout\": 0.1}}", "model.dropout is 0.1"},
        {"{" MODEL ", \"end_of_word_suffix\": \"</w>\"}}", "end_of_word_suffix"},
        {"{" MODEL "}, \"normalizer\": {\"type\": \"Lowercase\"}}", "Lowercase"},
        {"{" MODEL "}, \"pre_tokenizer\": {\"type\": \"Whitespace\"}}", "Whitespace"},
        {"{" MODEL "}, \"post_processor\": {\"type\": \"BertProcessing\"}}", "BertProcessing"},
        {"{" MODEL "}, \"decoder\": {\"type\": \"WordPiece\"}}", "token files"},
        {"{" MODEL "}, \"added_tokens\": [{\"content\": \"x\", \"single_word\": true}]}", "single_word"},
        {"{" MODEL "}, " SPLIT("a{1,3}+") "}", "syntax at byte 5"},
        {"{" MODEL "}, " SPLIT("a*") "}", "empty"},
    };
    sw_tokenizer *tokenizer;
    for (size_t i = 0; i < SW_COUNT(cases); i++)
        CHECK_FAILS(open_text(cases[i][0], &tokenizer), SW_ERR_UNSUPPORTED, cases[i][1]);
    CHECK_FAILS(open_text("{\"model\": {\"vocab\": {\"a\": 0}, \"merges\": [\"a a\"]}}", &tokenizer),
                SW_ERR_FORMAT, "merges[0]");
    CHECK_FAILS(open_text("{\"model\": {\"vocab\": {\"a\": 0, \"b\": 0}, \"merges\": []}}", &tokenizer),
                SW_ERR_FORMAT, "id 0");
    CHECK_FAILS(sw_tokenizer_open("nowhere", &tokenizer), SW_ERR_IO, "no tokenizer.json");
}

TEST(special_ids_and_broken_characters)
{
    sw_tokenizer *tokenizer;
    put_text("config.json", "{\"bos_token_id\": null, \"eos_token_id\": [2, 1]}");
    put_text("generation_config.json", "{\"eos_token_id\": [1, 0]}");
    REQUIRE_OK(open_text("{" MODEL "}, " BYTE_LEVEL "}", &tokenizer));
    sw_tokenizer_info info = {.size = sizeof info};
    REQUIRE_OK(sw_tokenizer_describe(tokenizer, &info));
    CHECK(info.vocabulary == 4 && info.separator == 2 && info.n_end_ids == 3 && info.end_ids[2] == 0 &&
              info.end_token == 2,
          "special ids");

    const int32_t *ids;
    size_t n;
    CHECK_FAILS(sw_tokenizer_encode(tokenizer, "ab\xed\xa0\x80", 5, false, &ids, &n), SW_ERR_FORMAT,
                "byte 2");

    /* Id 3 is the byte 0xc3, half of a character. */
    const struct {
        int32_t id;
        const char *text;
    } steps[] = {{3, ""},
                 {0, "\xef\xbf\xbd"
                     "a"},
                 {99, ""},
                 {3, ""},
                 {SW_END_OF_TEXT, "\xef\xbf\xbd"},
                 {2, "ab"}};
    for (size_t i = 0; i < SW_COUNT(steps); i++) {
        const char *text;
        REQUIRE_OK(sw_tokenizer_decode(tokenizer, steps[i].id, &text, &n));
        CHECK(strcmp(text, steps[i].text) == 0, "step %zu gives '%s'", i, text);
    }
    sw_tokenizer_destroy(tokenizer);
}
