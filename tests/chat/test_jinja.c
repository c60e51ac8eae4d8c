/* The interpreter gives transformers' text, refuses by name what it cannot, and is bounded. */
#include "base/error.h"
#include "base/numbers.h"
#include "formats/chat/jinja/template.h"
#include "formats/file.h"
#include "tests/harness.h"

#include <stdlib.h>
#include <time.h>

static sw_rendering rendering;

static sw_status render(sw_string_view source, const json_t *variables)
{
    sw_template *template;
    struct tm noon = {.tm_year = 2024 - 1900, .tm_mon = 2, .tm_mday = 5, .tm_hour = 12, .tm_isdst = -1};
    sw_template_budget budget = {.steps = 5000000, .bytes = 16 * SW_MIB};
    SW_TRY(sw_template_parse(source, &template));
    sw_status status = sw_template_render(template, variables, mktime(&noon), &budget, &rendering);
    sw_template_destroy(template);
    return status;
}

static sw_status render_alone(const char *source)
{
    json_t *variables = json_object();
    sw_status status = render(sw_string_view_of(source), variables);
    json_decref(variables);
    return status;
}

static void check_case(const json_t *each, const json_t *variables)
{
    sw_string_view source = sw_json_text(json_object_get(each, "source"));
    const json_t *text = json_object_get(each, "text"), *generated = json_object_get(each, "generated");
    sw_status status = render(source, variables);
    if (!text) {
        CHECK(status == SW_ERR_UNSUPPORTED, "%s does not fail", source.at);
        return;
    }
    CHECK(status == SW_OK && sw_string_view_equals(SW_STRING_VIEW(rendering.text), sw_json_text(text)),
          "%s gives %s, not %s", source.at, status == SW_OK ? rendering.text.at : sw_last_error(),
          json_string_value(text));
    CHECK(2 * rendering.generated.n == json_array_size(generated), "%s: the number of marks", source.at);
    for (size_t i = 0; i < 2 * rendering.generated.n; i++) {
        sw_byte_range mark = rendering.generated.at[i / 2];
        CHECK((json_int_t)(i % 2 ? mark.end : mark.begin) == json_integer_value(json_array_get(generated, i)),
              "%s: mark %zu", source.at, i / 2);
    }
}

TEST(templates_give_the_text_of_transformers_or_fail_where_it_does)
{
    sw_path path;
    json_t *expected;
    REQUIRE_OK(sw_path_join(&path, getenv("SW_TEST_DATA"), "templates.json"));
    REQUIRE_OK(sw_json_load(path.text, &expected));
    const json_t *cases = json_object_get(expected, "cases");
    CHECK(json_array_size(cases) > 50, "there are cases");
    for (size_t i = 0; i < json_array_size(cases); i++)
        check_case(json_array_get(cases, i), json_object_get(expected, "variables"));
    json_decref(expected);
}

TEST(what_is_not_implemented_is_refused_by_name)
{
    static const char *const cases[][2] = {
        {"\n\n{{ 'a' | wordwrap }}", "line 3 of the chat template: the filter 'wordwrap' is not supported"},
        {"{{ 'a' is lower }}", "the test 'lower'"},
        {"{{ 'a'.zfill(3) }}", "the string method 'zfill'"},
        {"{{ 'abc'.find('b', 1) }}", "'find' with these arguments"},
        {"{{ joiner() }}", "the function 'joiner'"},
        {"{% include 'a' %}", "the statement 'include'"},
        {"{% for a in [] recursive %}{% endfor %}", "a recursive loop"},
        {"{% macro m() %}{{ varargs }}{% endmacro %}{{ m() }}", "'varargs' in a macro"},
        {"{% macro m() %}{% generation %}{% endgeneration %}{% endmacro %}{{ m() }}", "'generation' inside"},
        {"{% set a = [1] | select %}{{ a | list }}{{ a | list }}", "reading a generator twice"},
        {"{{ 2 ** 64 }}", "over 64 bits"},
        {"{{ '%5s' % 'a' }}", "the format '%5'"},
        {"{{ '1_0' | int }}", "reading '1_0' as a number"},
        {"{{ '\\u03a3' | lower }}", "changing the case of U+03A3"},
        {"{{ ''.__class__ }}", "the attribute '__class__'"},
        {"{{ namespace() }}", "writing a namespace"},
        {"{{ raise_exception('Roles must alternate') }}", "\"Roles must alternate\""},
    };
    for (size_t i = 0; i < SW_COUNT(cases); i++)
        CHECK_FAILS(render_alone(cases[i][0]), SW_ERR_UNSUPPORTED, cases[i][1]);
    CHECK_FAILS(render_alone("\xff"), SW_ERR_FORMAT, "UTF-8");
}

#define AGAIN(start, step)                                                                                   \
    "{% set n = namespace(a=" start ") %}{% for i in range(20000) %}{% set n.a = " step " %}{% endfor %}"

TEST(time_memory_and_depth_are_bounded)
{
    static const char *const cases[][2] = {
        {"{% set r = range(9999) %}{% for a in r %}{% for b in r %}{% endfor %}{% endfor %}",
         "too much time"},
        {"{{ '' * 10 ** 18 }}", "too much time"},
        {AGAIN("'a'", "n.a + n.a"), "too much memory"},
        {AGAIN("[]", "[n.a, n.a] if i < 99 else n.a") "{{ n.a == n.a }}", "too much time"},
        {AGAIN("[]", "[n.a]") "{{ n.a | tojson }}", "nested too deeply"},
        {"{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", "nested too deeply"},
    };
    for (size_t i = 0; i < SW_COUNT(cases); i++)
        CHECK_FAILS(render_alone(cases[i][0]), SW_ERR_UNSUPPORTED, cases[i][1]);

    static const char *const nestings[][2] = {{"(", ")"}, {"-", ""}, {"1+", ""}, {"{1:", "}"}};
    for (size_t i = 0; i < SW_COUNT(nestings); i++) {
        sw_bytes source = {0};
        for (size_t side = 0; side < 2; side++) {
            REQUIRE_OK(sw_bytes_append(&source, sw_string_view_of(side ? "1" : "{{ ")));
            for (int k = 0; k < 30000; k++)
                REQUIRE_OK(sw_bytes_append(&source, sw_string_view_of(nestings[i][side])));
        }
        REQUIRE_OK(sw_bytes_append(&source, sw_string_view_of(" }}")));
        CHECK_FAILS(render_alone(source.at), SW_ERR_UNSUPPORTED, "nested too deeply");
        free(source.at);
    }
}

TEST(sums_and_ranges_in_a_loop_take_linear_memory)
{
    REQUIRE_OK(render_alone(AGAIN("''", "n.a + 'abcde' ~ 'fghij'") "{{ n.a | length }}"));
    CHECK(strcmp(rendering.text.at, "200000") == 0, "%s", rendering.text.at);
    REQUIRE_OK(render_alone(AGAIN("[]", "n.a + [i]") "{{ n.a | sum }}"));
    CHECK(strcmp(rendering.text.at, "199990000") == 0, "%s", rendering.text.at);
    REQUIRE_OK(render_alone(AGAIN("0", "n.a + range(i, -1, -1) | length") "{{ n.a }}"));
    CHECK(strcmp(rendering.text.at, "200010000") == 0, "%s", rendering.text.at);
}
