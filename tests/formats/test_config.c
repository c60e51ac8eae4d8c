#include "base/numbers.h"
#include "formats/model/config.h"
#include "tests/formats/scratch.h"
#include "tests/harness.h"

#include <stdio.h>
#include <stdlib.h>
#include <uchar.h>

static sw_config_file config;

static sw_status open_text(const char *text)
{
    sw_config_close(&config);
    put_text("config.json", text);
    return sw_config_open(&config, ".");
}

TEST(getters_give_values_or_fallbacks)
{
    REQUIRE_OK(open_text("{\"a\": 7, \"b\": 768.0, \"c\": 1e-5, \"d\": false, \"e\": \"x\", \"f\": null}"));
    CHECK(sw_config_integer(&config, "a", 1, 1, 7) == 7, "an integer");
    CHECK(sw_config_integer(&config, "b", 1, 1, 1000) == 768, "a whole real");
    CHECK(sw_config_real(&config, "a", 0, 0, 10) == 7, "an integer as a real");
    CHECK(sw_config_real(&config, "c", 0, 0, 1) == 1e-5, "a real");
    CHECK(!sw_config_boolean(&config, "d", true), "a boolean");
    CHECK(strcmp(sw_config_string(&config, "e", ""), "x") == 0, "a string");
    CHECK(sw_config_integer(&config, "z", 3, 1, 7) == 3 && sw_config_boolean(&config, "z", true),
          "fallbacks");
    CHECK(sw_config_has(&config, "d") && !sw_config_has(&config, "f"), "null is not a value");
    CHECK(sw_config_enables(&config, "e") && !sw_config_enables(&config, "d"), "truth");
    REQUIRE_OK(sw_config_status(&config));
}

TEST(the_first_wrong_field_is_named_with_its_value)
{
    static const char *const cases[][2] = {
        {"{\"n\": \"12\", \"p\": 2}", "'./config.json': n is \"12\"; it must be a whole number from 1 to 99"},
        {"{\"n\": 1.5}", "n is 1.5;"},
        {"{\"n\": 1e300}", "n is 1e300;"},
        {"{\"n\": 0}", "n is 0;"},
        {"{\"n\": 100}", "n is 100;"},
        {"{\"n\": null}", "n is null;"},
        {"{\"n\": true}", "n is true;"},
        {"{\"p\": 1.1}", "p is 1.1; it must be a number from 0 to 1"},
        {"{\"b\": \"false\"}", "b is \"false\"; it must be true or false"},
        {"{\"s\": [1]}", "s is [1]; it must be a string"},
    };
    for (size_t i = 0; i < SW_COUNT(cases); i++) {
        REQUIRE_OK(open_text(cases[i][0]));
        CHECK(sw_config_integer(&config, "n", 5, 1, 99) == 5, "%s", cases[i][0]);
        sw_config_real(&config, "p", 0, 0, 1);
        sw_config_boolean(&config, "b", true);
        sw_config_string(&config, "s", "");
        CHECK_FAILS(sw_config_status(&config), SW_ERR_FORMAT, cases[i][1]);
    }
}

static sw_status open_encoded(const void *text, size_t bytes, size_t unit_bytes, bool swapped)
{
    char stored[256];
    for (size_t i = 0; i < bytes; i++)
        stored[i] = ((const char *)text)[swapped ? i ^ (unit_bytes - 1) : i];
    sw_config_close(&config);
    put_bytes("config.json", stored, bytes);
    return sw_config_open(&config, ".");
}

static void check_encoding(const void *text, size_t bytes, size_t unit_bytes, bool swapped)
{
    REQUIRE_OK(open_encoded(text, bytes, unit_bytes, swapped));
    CHECK(strcmp(sw_config_string(&config, "s", ""), u8"\u00e9\U0001f600") == 0, "units of %zu", unit_bytes);
}

TEST(a_byte_order_mark_names_the_encoding)
{
#define DOCUMENT "\ufeff{\r\n\"s\": \"\u00e9\U0001f600\"}"
    static const char utf8[] = u8"" DOCUMENT;
    static const char16_t utf16[] = u"" DOCUMENT;
    static const char32_t utf32[] = U"" DOCUMENT;
    check_encoding(utf8, sizeof utf8 - 1, 1, false);
    for (int swapped = 0; swapped < 2; swapped++) {
        check_encoding(utf16, sizeof utf16 - 2, 2, swapped);
        check_encoding(utf32, sizeof utf32 - 4, 4, swapped);
        CHECK_FAILS(open_encoded(utf16 + 1, sizeof utf16 - 4, 2, swapped), SW_ERR_FORMAT, "byte-order mark");
        CHECK_FAILS(open_encoded(utf32 + 1, sizeof utf32 - 8, 4, swapped), SW_ERR_FORMAT, "byte-order mark");
    }
}

TEST(broken_json_is_reported_with_its_cause)
{
    static const char *const cases[][2] = {
        {"", "empty or cut short"},
        {"{\"a\": 1", "empty or cut short"},
        {"{\n\"a\": 1,\n}", "line 3"},
        {"{\n\"a\": 1,\n}", "no trailing comma"},
        {"{\"a\": [1, ]}", "no trailing comma"},
        {"{\"a\": 1 // one\n}", "no comments"},
        {"# mine\n{}", "no comments"},
        {"{'a': 1}", "double quotes"},
        {u8"{\u201ca\u201d: 1}", "double quotes"},
        {"{\"a\": \"\xe9\"}", "save the file as UTF-8"},
        {"{\"a\": 1, \"a\": 2}", "duplicate"},
        {"[1]", "must hold a JSON object"},
        {"\xff\xfe{ {", "invalid UTF-16LE"},
        {"{\"a\": NaN}", "NaN"},
    };
    for (size_t i = 0; i < SW_COUNT(cases); i++)
        CHECK_FAILS(open_text(cases[i][0]), SW_ERR_FORMAT, cases[i][1]);

    static char deep[100000];
    memset(deep, '[', sizeof deep - 1);
    CHECK_FAILS(open_text(deep), SW_ERR_FORMAT, "depth");
}

/* The config as a saved model has it. The text is valid until the next call. */
static const char *dumped(void)
{
    static char copy[256];
    char *text = sw_json_dump(config.fields, JSON_INDENT(2));
    snprintf(copy, sizeof copy, "%s", text ? text : "");
    free(text);
    return copy;
}

TEST(saved_numbers_are_short_where_that_is_exact)
{
    REQUIRE_OK(open_text("{\"p\": 0.1, \"a\": 1}"));
    CHECK(strcmp(dumped(), "{\n  \"p\": 0.1,\n  \"a\": 1\n}") == 0, "%s", dumped());
    REQUIRE_OK(open_text("{\"p\": 0.30000000000000004}"));
    CHECK(strstr(dumped(), "0.30000000000000004"), "%s", dumped());
}

/* transformers refuses a size of 768.0. */
TEST(an_integer_that_overflows_leaves_the_others_integers)
{
    REQUIRE_OK(open_text(
        "{\"a\": 1000000000000000019884624838656, \"n\": 768, \"x\": 1.0,\n\"b\":[-9223372036854775809]}"));
    CHECK(json_real_value(json_object_get(config.fields, "a")) == 1e30, "the large one");
    CHECK(json_real_value(json_array_get(json_object_get(config.fields, "b"), 0)) == -0x1p63,
          "the small one");
    CHECK(strstr(dumped(), "\"n\": 768,\n  \"x\": 1.0,"), "%s", dumped());
    CHECK_FAILS(open_text("{\"the_largest_real_of_all\": 1e999}"), SW_ERR_FORMAT, "overflow");
}
