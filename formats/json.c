#include "formats/json.h"

#include "base/error.h"
#include "base/numbers.h"
#include "base/text.h"
#include "formats/source.h"

#include <ctype.h>
#include <float.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#define MAX_FILE_BYTES (64 * SW_MIB)

static sw_status read_whole(sw_source *source)
{
    while (source->file.bytes <= MAX_FILE_BYTES && source->text.n <= MAX_FILE_BYTES) {
        if (source->ended)
            return SW_OK;
        SW_TRY(sw_source_read(source));
    }
    return sw_fail(SW_ERR_FORMAT, "'%s' is too large; the limit for a JSON file is %" PRId64 " MiB",
                   source->file.path, MAX_FILE_BYTES / SW_MIB);
}

/* Jansson names the token that it stopped after. This names the habit behind it, where it is a common one. */
static const char *likely_cause(const char *text, const json_error_t *error)
{
    if (json_error_code(error) == json_error_numeric_overflow)
        return "; such a number cannot be kept exactly";
    if (json_error_code(error) == json_error_premature_end_of_input)
        return "; it is empty or cut short";
    if (error->position < 1)
        return "";
    const char *last = text + error->position - 1, *before = last;
    if (*last == '/' || *last == '#')
        return "; JSON allows no comments";
    if (*last == '\'' || (error->position >= 3 && !strncmp(last - 2, "\xe2\x80\x9c", 3)))
        return "; JSON needs plain double quotes";
    while (before > text && isspace((unsigned char)*--before))
        continue;
    return (*last == '}' || *last == ']') && *before == ',' ? "; JSON allows no trailing comma" : "";
}

static size_t run_of(sw_string_view text, size_t at, const char *bytes)
{
    size_t end = at;
    while (end < text.n && text.at[end] && strchr(bytes, text.at[end]))
        end++;
    return end - at;
}

/* Appends a word that stands outside of strings, respelt if it is a number that Jansson cannot hold. */
static sw_status append_word(sw_bytes *out, sw_string_view word, bool finite_only)
{
    size_t sign = word.at[0] == '-', n_digits = run_of(word, sign, "0123456789");
    sw_string_view size = sw_string_view_part(word, sign, word.n);
    json_error_t error;
    json_t *number = json_loadb(word.at, word.n, JSON_DECODE_ANY, &error);
    bool overflows = !number && json_error_code(&error) == json_error_numeric_overflow;
    json_decref(number);

    if (overflows && n_digits == size.n && n_digits <= DBL_MAX_10_EXP) {
        SW_TRY(sw_bytes_append(out, word));
        return sw_bytes_append(out, sw_string_view_of(".0"));
    }
    bool not_finite = overflows || sw_string_view_equals(size, sw_string_view_of("NaN")) ||
                      sw_string_view_equals(size, sw_string_view_of("Infinity"));
    return sw_bytes_append(out, not_finite && !finite_only ? sw_string_view_of("null") : word);
}

/* Chat templates write these fields out as they are, so a number within them must not change. */
static bool is_written_out(sw_string_view key)
{
    return sw_string_view_equals(key, sw_string_view_of("\"tool_calls\"")) ||
           sw_string_view_equals(key, sw_string_view_of("\"tools\"")) ||
           sw_string_view_equals(key, sw_string_view_of("\"chat_template_kwargs\""));
}

static sw_status respell_numbers(sw_string_view text, bool finite_only, sw_bytes *out)
{
    sw_string_view key = {0};
    size_t exact_depth = 0; /* of the brackets that are open within a field that is written out */
    for (size_t at = 0, n; at < text.n; at += n) {
        n = exact_depth > 0 ? 0 : run_of(text, at, "+-.0123456789EINaefinty");
        if (n > 0) {
            SW_TRY(append_word(out, sw_string_view_part(text, at, at + n), finite_only));
            continue;
        }
        char byte = text.at[at];
        n = byte == '"' ? sw_json_string_bytes(text, at) : 1;
        if (byte == '"' || byte == ',')
            key = sw_string_view_part(text, at, at + n);
        else if (byte == '[' || byte == '{')
            exact_depth += exact_depth > 0 || is_written_out(key);
        else if (byte == ']' || byte == '}')
            exact_depth -= exact_depth > 0;
        SW_TRY(sw_bytes_append(out, sw_string_view_part(text, at, at + n)));
    }
    return SW_OK;
}

/* Python writes NaN, and transformers writes 1e30 as an integer. Jansson has no flag for either. In a file of
 * settings NaN stays an error, since null would stand for the default. */
static sw_status load_text(sw_string_view text, bool is_data, json_t **value, json_error_t *error)
{
    size_t flags = JSON_REJECT_DUPLICATES | JSON_DECODE_ANY | (is_data ? JSON_ALLOW_NUL : 0);
    SW_TRY(sw_json_load_bytes(text, flags, value, error));
    if (*value)
        return SW_OK;
    sw_bytes respelt = {0};
    sw_status status = respell_numbers(text, !is_data, &respelt);
    if (status == SW_OK && respelt.at) {
        text = SW_STRING_VIEW(respelt);
        status = sw_json_load_bytes(text, flags, value, error);
    }
    if (status == SW_OK && !*value) /* the last byte of Jansson's message holds its code */
        sw_append(error->text, sizeof error->text - 1, "%s", likely_cause(text.at, error));
    free(respelt.at);
    return status;
}

sw_status sw_json_parse(sw_string_view text, json_t **value, json_error_t *error)
{
    return load_text(text, true, value, error);
}

static sw_status parse(const char *path, sw_string_view text, json_t **object)
{
    json_error_t error;
    json_t *value;
    sw_budget_start();
    sw_status status = load_text(text, false, &value, &error);
    if (status != SW_OK)
        return sw_fail(status, "'%s': %s", path, sw_last_error());
    if (!value)
        return sw_fail(SW_ERR_FORMAT, "'%s' is not valid JSON: line %d, column %d: %s", path, error.line,
                       error.column, error.text);
    if (!json_is_object(value)) {
        sw_json_excerpt found = sw_json_quote(value);
        json_decref(value);
        return sw_fail(SW_ERR_FORMAT, "'%s' must hold a JSON object, {...}, but holds %s", path, found.text);
    }
    *object = value;
    return SW_OK;
}

sw_status sw_json_load(const char *path, json_t **object)
{
    *object = NULL;
    sw_source source;
    sw_meter unshown = {0};
    sw_status status = sw_source_open(&source, path, &unshown);
    if (status == SW_OK)
        status = read_whole(&source);
    if (status == SW_OK)
        status = parse(path, sw_string_view_part(SW_STRING_VIEW(source.text), 0, source.text.n), object);
    sw_source_close(&source);
    return status;
}

const json_t *sw_json_field(const json_t *object, const char *field)
{
    const json_t *value = json_object_get(object, field);
    return json_is_null(value) ? NULL : value;
}

sw_string_view sw_json_text(const json_t *value)
{
    return json_is_string(value) ? (sw_string_view){json_string_value(value), json_string_length(value)}
                                 : (sw_string_view){"", 0};
}

bool sw_json_is_truthy(const json_t *value)
{
    return json_is_true(value) || json_number_value(value) != 0 || json_string_length(value) ||
           json_array_size(value) || json_object_size(value);
}

bool sw_json_has(const json_t *object, const char *field, const char *text)
{
    const json_t *value = json_object_get(object, field);
    return json_is_string(value) && sw_string_view_equals(sw_json_text(value), sw_string_view_of(text));
}

/* Jansson's default of 17 digits is exact but turns 0.1 into 0.10000000000000001, so 15 are tried first. */
char *sw_json_dump(const json_t *value, size_t flags)
{
    char *text = json_dumps(value, flags | JSON_ENCODE_ANY | JSON_REAL_PRECISION(15));
    json_t *read_back = text ? json_loads(text, JSON_DECODE_ANY, NULL) : NULL;
    bool exact = json_equal(value, read_back);
    json_decref(read_back);
    if (exact)
        return text;
    free(text);
    return json_dumps(value, flags | JSON_ENCODE_ANY);
}

/* Stops the dump once the excerpt is full. */
static int append_to_excerpt(const char *text, size_t bytes, void *state)
{
    sw_json_excerpt *excerpt = state;
    size_t room = sizeof excerpt->text - 1 - strlen(excerpt->text);
    strncat(excerpt->text, text, bytes < room ? bytes : room);
    return bytes <= room ? 0 : -1;
}

sw_json_excerpt sw_json_quote(const json_t *value)
{
    if (!value)
        return (sw_json_excerpt){"missing"};
    sw_json_excerpt excerpt = {""};
    size_t flags = JSON_ENSURE_ASCII | JSON_ENCODE_ANY | JSON_REAL_PRECISION(15);
    bool is_whole = json_dump_callback(value, append_to_excerpt, &excerpt, flags) == 0;
    char *exact = is_whole ? sw_json_dump(value, JSON_ENSURE_ASCII) : NULL;
    if (exact)
        is_whole = snprintf(excerpt.text, sizeof excerpt.text, "%s", exact) < (int)sizeof excerpt.text;
    if (!is_whole)
        memcpy(excerpt.text + sizeof excerpt.text - sizeof "...", "...", sizeof "...");
    free(exact);
    return excerpt;
}
