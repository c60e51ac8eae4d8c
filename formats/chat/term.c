/* What a template's operators, filters and tests do, as Python would. */
#include "formats/chat/template.h"

#include "base/numbers.h"

#include <stdio.h>
#include <stdlib.h>

enum { VALUE_EFFORT = 48 };

sw_term sw_term_keep(sw_template *template, json_t *json)
{
    sw_template_spend(template, VALUE_EFFORT);
    if (json_array_append_new(template->made, json) == 0)
        return (sw_term){.json = json};
    sw_error_keep(&template->error, sw_fail_memory("a chat template"));
    return (sw_term){0};
}

sw_term sw_term_text(sw_template *template, sw_span text)
{
    if (!sw_template_spend(template, text.n))
        return (sw_term){0};
    return sw_term_keep(template, json_stringn_nocheck(text.n ? text.at : "", text.n));
}

sw_term sw_term_fault(sw_template *template, const char *what, const char *name)
{
    char text[256];
    snprintf(text, sizeof text, "%s: %s", what, name);
    return (sw_term){.fault = sw_json_text(sw_term_text(template, sw_span_of(text)).json).at};
}

static sw_term truth(bool value)
{
    return (sw_term){.json = json_boolean(value)};
}

static bool is(const char *name, const char *other)
{
    return strcmp(name, other) == 0;
}

sw_term sw_term_to_text(sw_template *template, sw_term term)
{
    if (term.fault || json_is_string(term.json))
        return term;
    char digits[32] = "";
    if (json_is_integer(term.json))
        snprintf(digits, sizeof digits, "%" JSON_INTEGER_FORMAT, json_integer_value(term.json));
    else if (term.json)
        return (sw_term){.fault = "only strings and whole numbers can be written"};
    return sw_term_text(template, sw_span_of(digits));
}

/* ---- Operators ---- */

static sw_term concatenate(sw_template *template, sw_term left, sw_term right)
{
    if (left.fault || right.fault)
        return left.fault ? left : right;
    sw_bytes both = {0};
    sw_error_keep(&template->error, sw_bytes_append(&both, sw_json_text(left.json)));
    sw_error_keep(&template->error, sw_bytes_append(&both, sw_json_text(right.json)));
    sw_term term = sw_term_text(template, SW_SPAN(both));
    free(both.at);
    return term;
}

static sw_term equal(sw_template *template, const json_t *left, const json_t *right)
{
    bool alike = left && right && json_typeof(left) == json_typeof(right);
    if (alike && (json_is_array(left) || json_is_object(left)))
        return (sw_term){.fault = "lists and objects cannot be compared"};
    sw_template_spend(template, 1 + json_string_length(left) / 16);
    if ((json_is_number(left) || json_is_boolean(left)) && (json_is_number(right) || json_is_boolean(right)))
        return truth(json_number_value(left) + json_is_true(left) ==
                     json_number_value(right) + json_is_true(right));
    return truth(left == right || json_equal(left, right));
}

static sw_term contains(sw_template *template, const json_t *whole, const json_t *part)
{
    sw_span text = sw_json_text(whole), wanted = sw_json_text(part);
    sw_template_spend(template, (text.n + wanted.n) / 16);
    if (json_is_string(whole) && json_is_string(part))
        return truth(wanted.n == 0 || sw_span_find(text, 0, wanted) < text.n);
    if (json_is_object(whole))
        return truth(json_is_string(part) && json_object_get(whole, wanted.at));
    if (whole && !json_is_array(whole))
        return (sw_term){.fault = "'in' needs a string, a list or an object"};
    sw_term found = truth(false);
    for (size_t i = 0; i < json_array_size(whole) && json_is_false(found.json); i++)
        found = equal(template, json_array_get(whole, i), part);
    return found;
}

static sw_term calculate(sw_template *template, json_int_t a, const char *operation, json_int_t b)
{
    if (*operation == '<' || *operation == '>')
        return truth(a == b ? operation[1] == '=' : (a < b) == (*operation == '<'));
    json_int_t result = 0;
    bool fails = *operation == '%' && (a < 0 || b <= 0);
    if (*operation == '%' && !fails)
        result = a % b;
    else if (!fails)
        fails =
            *operation == '+' ? __builtin_add_overflow(a, b, &result) : __builtin_sub_overflow(a, b, &result);
    return fails ? sw_term_fault(template, "numbers are out of range for", operation)
                 : sw_term_keep(template, json_integer(result));
}

sw_term sw_term_operate(sw_template *template, sw_term left, const char *operation, sw_term right)
{
    if (left.fault || right.fault)
        return left.fault ? left : right;
    if (is(operation, "==") || is(operation, "!=")) {
        sw_term same = equal(template, left.json, right.json);
        return same.fault ? same : truth(json_is_true(same.json) == is(operation, "=="));
    }
    if (is(operation, "in"))
        return contains(template, right.json, left.json);
    if (is(operation, "~") || (is(operation, "+") && json_is_string(left.json) && json_is_string(right.json)))
        return concatenate(template, sw_term_to_text(template, left), sw_term_to_text(template, right));
    if (json_is_integer(left.json) && json_is_integer(right.json))
        return calculate(template, json_integer_value(left.json), operation, json_integer_value(right.json));
    return sw_term_fault(template, "these operands are not supported for", operation);
}

/* ---- Parts ---- */

sw_term sw_term_item(sw_template *template, sw_term term, sw_term key)
{
    if (term.fault || key.fault)
        return term.fault ? term : key;
    if (!term.json || (json_is_string(term.json) && !json_is_string(key.json)))
        return (sw_term){.fault = "only lists and objects have items"};
    json_t *item = json_object_get(term.json, sw_json_text(key.json).at);
    if (json_is_integer(key.json)) {
        json_int_t index = json_integer_value(key.json);
        item = json_array_get(term.json, (size_t)index + (index < 0 ? json_array_size(term.json) : 0));
    }
    sw_template_spend(template, json_string_length(key.json));
    return item ? sw_term_keep(template, json_incref(item)) : (sw_term){0};
}

static int64_t clamp_bound(sw_term bound, int64_t n, int64_t fallback)
{
    int64_t index = bound.json ? json_integer_value(bound.json) : fallback;
    return index < 0 ? sw_max(0, index + n) : sw_min(index, n);
}

sw_term sw_term_slice(sw_template *template, sw_term term, const sw_term bounds[3])
{
    bool reverses = !bounds[0].json && !bounds[1].json && json_integer_value(bounds[2].json) == -1;
    bool supported = !term.fault && json_is_array(term.json) && (reverses || !bounds[2].json);
    for (size_t i = 0; i < 3; i++)
        supported &= !bounds[i].fault && (!bounds[i].json || json_is_integer(bounds[i].json));
    if (!supported)
        return (sw_term){.fault = "only the slices [a:b] and [::-1] of lists are supported"};

    int64_t n = (int64_t)json_array_size(term.json), end = clamp_bound(bounds[1], n, n);
    sw_term part = sw_term_keep(template, json_array());
    for (int64_t i = clamp_bound(bounds[0], n, 0); i < end && sw_template_spend(template, 16); i++)
        if (json_array_append(part.json, json_array_get(term.json, (size_t)(reverses ? n - 1 - i : i))) != 0)
            sw_error_keep(&template->error, sw_fail_memory("a chat template"));
    return part;
}

/* ---- Tests, filters and methods ---- */

sw_term sw_term_test(sw_template *template, sw_term term, const char *name)
{
    const json_t *json = term.json;
    const struct {
        const char *name;
        bool holds;
    } tests[] = {
        {"defined", json != NULL},
        {"undefined", !json},
        {"none", json_is_null(json)},
        {"true", json_is_true(json)},
        {"false", json_is_false(json)},
        {"string", json_is_string(json)},
        {"mapping", json_is_object(json)},
        {"iterable", !json || json_is_string(json) || json_is_array(json) || json_is_object(json)},
    };
    for (size_t i = 0; i < SW_COUNT(tests) && !term.fault; i++)
        if (is(name, tests[i].name))
            return truth(tests[i].holds);
    return term.fault ? term : sw_term_fault(template, "this test is not supported", name);
}

static bool is_python_space(int32_t code)
{
    return sw_is_white_space(code) || (code >= 0x1c && code <= 0x1f);
}

/* Of white space, or of the ASCII characters in `set`. */
static sw_term strip(sw_template *template, sw_span text, const json_t *set, bool left, bool right)
{
    sw_span signs = sw_json_text(set);
    for (size_t i = 0; i < signs.n; i++)
        if ((unsigned char)signs.at[i] >= 0x80 || i >= 128)
            return (sw_term){.fault = "only ASCII characters can be stripped"};
    sw_template_spend(template, text.n);
    size_t begin = left && !set ? sw_utf8_leading(text, is_python_space) : 0;
    size_t end = text.n - (right && !set ? sw_utf8_trailing(text, is_python_space) : 0);
    while (left && begin < end && memchr(signs.at, text.at[begin], signs.n))
        begin++;
    while (right && begin < end && memchr(signs.at, text.at[end - 1], signs.n))
        end--;
    return sw_term_text(template, sw_span_part(text, begin, end));
}

static sw_term split(sw_template *template, sw_span text, sw_span separator)
{
    sw_term parts = sw_term_keep(template, json_array());
    for (size_t done = 0, found = 0; done <= text.n && sw_template_spend(template, separator.n);
         done = found + separator.n) {
        found = sw_span_find(text, done, separator);
        if (json_array_append(parts.json, sw_term_text(template, sw_span_part(text, done, found)).json) != 0)
            sw_error_keep(&template->error, sw_fail_memory("a chat template"));
    }
    return parts;
}

static sw_term call_on_text(sw_template *template, sw_span text, const char *name, const json_t *argument)
{
    sw_span other = sw_json_text(argument);
    if (is(name, "trim") || is(name, "strip") || is(name, "lstrip") || is(name, "rstrip"))
        return strip(template, text, argument, *name != 'r', *name != 'l');
    sw_template_spend(template, text.n / 16);
    if (argument && (is(name, "startswith") || is(name, "endswith")))
        return truth(*name == 's' ? sw_span_starts(text, other) : sw_span_ends(text, other));
    if (is(name, "split") && other.n > 0)
        return split(template, text, other);
    if (!is(name, "length"))
        return sw_term_fault(template, "this filter or method is not supported", name);
    json_int_t length = 0;
    for (size_t i = 0; i < text.n; i++)
        length += !sw_utf8_continues(text.at[i]);
    return sw_term_keep(template, json_integer(length));
}

sw_term sw_term_call(sw_template *template, sw_term term, const char *name, sw_term argument)
{
    if (term.fault || argument.fault)
        return term.fault ? term : argument;
    if (is(name, "default") && argument.json)
        return term.json ? term : argument;
    if (json_is_string(term.json) && (!argument.json || json_is_string(argument.json)))
        return call_on_text(template, sw_json_text(term.json), name, argument.json);
    if (json_is_object(term.json) && is(name, "get")) {
        sw_term item = sw_term_item(template, term, argument);
        return item.json ? item : (sw_term){.json = json_null()};
    }
    size_t n = json_array_size(term.json);
    if (json_is_array(term.json) && is(name, "length"))
        return sw_term_keep(template, json_integer((json_int_t)n));
    if (json_is_array(term.json) && (is(name, "first") || is(name, "last")))
        return (sw_term){.json = json_array_get(term.json, *name == 'f' ? 0 : n - 1)};
    return sw_term_fault(template, "this filter or method is not supported here", name);
}
