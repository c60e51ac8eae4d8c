#include "formats/files/prose.h"

#include "base/error.h"
#include "formats/files/columns.h"
#include "formats/files/header.h"
#include "formats/json.h"
#include "formats/source.h"

static size_t skip(sw_string_view text, size_t at, const char *bytes)
{
    while (at < text.n && text.at[at] && strchr(bytes, text.at[at]))
        at++;
    return at;
}

/* Whether the text opens an object with its first key, or an array with its first string. Python's single
 * quotes count too, so that the reader can name them. The rest may be broken. */
static bool starts_like_json(sw_string_view text)
{
    size_t start = skip(text, 0, " \t\r\n"), at = skip(text, start, "[ \t\r\n");
    bool in_object = at < text.n && text.at[at] == '{';
    at = skip(text, at + in_object, " \t\r\n");
    if (at == start || at >= text.n || (text.at[at] != '"' && text.at[at] != '\''))
        return false;
    for (char quote = text.at[at++]; at < text.n && text.at[at] != quote && text.at[at] != '\n';)
        at += text.at[at] == '\\' ? 2 : 1;
    at = skip(text, at + 1, " \t\r\n");
    return at < text.n && text.at[at] == (in_object ? ':' : ',');
}

/* One that the budget has no room for starts like JSON and has a great many values, so it counts. */
static bool is_record(sw_string_view line, const sw_read_options *options)
{
    json_t *record = NULL, *value;
    sw_budget_start();
    if (starts_like_json(line) && sw_json_parse(line, &record, &(json_error_t){0}) != SW_OK)
        return true;
    const char *key;
    bool known = false;
    json_object_foreach (record, key, value)
        known |= sw_column_use_of(sw_string_view_of(key), options) > SW_COLUMN_OPTIONAL;
    json_decref(record);
    return known;
}

/* A title, a comment or a Markdown fence may stand above records. Prose may quote a few, so they must make up
 * at least half of the lines. */
static bool is_mostly_records(sw_string_view text, const sw_read_options *options)
{
    enum { MOST_LINES = 20 };
    size_t n_lines = 0, n_records = 0;
    for (size_t at = 0, end; (at = skip(text, at, " \t\r\n")) < text.n && n_lines < MOST_LINES; at = end) {
        end = sw_string_view_find(text, at, sw_string_view_of("\n"));
        n_lines++;
        n_records += is_record(sw_string_view_part(text, at, end), options);
    }
    return n_records > 0 && 2 * n_records >= n_lines;
}

/* Returns the word for --format, or NULL for prose. */
static const char *likely_format(const sw_source *source, const sw_read_options *options)
{
    sw_string_view text = SW_STRING_VIEW(source->text);
    if (starts_like_json(text))
        return text.at[skip(text, 0, " \t\r\n")] == '[' ? "json" : "jsonl";
    if (is_mostly_records(text, options))
        return "jsonl";
    sw_table_header header = sw_find_table_header(text, source->ended, ',', options);
    if (header.is_certain)
        return header.dialect.delimiter == '\t' ? "tsv" : "csv";
    return NULL;
}

sw_status sw_check_prose(const char *path, const sw_read_options *options)
{
    sw_source source;
    sw_meter unshown = {0};
    sw_status status = sw_source_open(&source, path, &unshown);
    const char *format = status == SW_OK ? likely_format(&source, options) : NULL;
    sw_source_close(&source);
    if (format)
        return sw_fail(
            SW_ERR_FORMAT,
            "'%s' seems to hold records, but its name does not say so; give --format %s to read them, "
            "or --format text to learn the file as prose",
            path, format);
    return status;
}
