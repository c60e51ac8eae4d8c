/* This only finds where each record ends. Jansson parses it. */
#include "formats/files/readers.h"

#include "base/error.h"

#include <inttypes.h>

enum { END = -1 };

typedef struct reader {
    sw_source *source;
    size_t at;    /* in the source's text */
    int64_t line; /* of `at` */
} reader;

static sw_status fail_at(const reader *r, sw_status status, const char *reason)
{
    return sw_fail(status, "'%s', line %" PRId64 ": %s", r->source->file.path, r->line, reason);
}

/* The byte `ahead` of the reader's place, or END. */
static sw_status peek(reader *r, size_t ahead, int *byte)
{
    sw_bytes *text = &r->source->text;
    while (r->at + ahead >= text->n && !r->source->ended) {
        sw_bytes_drop_front(text, r->at);
        r->at = 0;
        SW_TRY(sw_source_read(r->source));
    }
    *byte = r->at + ahead < text->n ? (unsigned char)text->at[r->at + ahead] : END;
    return SW_OK;
}

/* Byte-order marks count as space, since files that have been joined carry one each. */
static sw_status skip_space(reader *r, int *byte)
{
    for (;;) {
        SW_TRY(peek(r, 0, byte));
        if (*byte == 0xef && strncmp(r->source->text.at + r->at, "\xef\xbb\xbf", 3) == 0)
            r->at += 3;
        else if (*byte == ' ' || *byte == '\t' || *byte == '\r' || *byte == '\n')
            r->at++;
        else
            return SW_OK;
        r->line += *byte == '\n';
    }
}

/* The bytes up to the brace that closes the record, or else to where it is plainly broken. */
static sw_status measure_record(reader *r, bool by_line, size_t *n)
{
    bool in_string = false, escaped = false, alone = true;
    int depth = 1;
    for (*n = 1; depth > 0; ++*n) {
        int byte;
        SW_TRY(peek(r, *n, &byte));
        by_line &= !(byte == '\n' && alone);
        alone &= byte == ' ' || byte == '\r';
        if (byte == END || (byte == '\n' && (in_string || by_line)))
            break;
        if (*n == SW_MAX_LINE_BYTES)
            return fail_at(r, SW_ERR_FORMAT, "the record is longer than the limit of 64 MiB; split it");
        if (!in_string)
            depth += (byte == '{' || byte == '[') - (byte == '}' || byte == ']');
        if (depth > SW_MAX_RECORD_NESTING)
            return fail_at(r, SW_ERR_FORMAT, "the record is nested deeper than the limit of 128");
        in_string ^= byte == '"' && !escaped;
        escaped = byte == '\\' && !escaped;
    }
    return SW_OK;
}

static sw_status fail_parse(const reader *r, const json_error_t *error)
{
    const char *cause = "";
    if (json_error_code(error) == json_error_premature_end_of_input)
        cause = ", or has a line break that is not written as \\n";
    sw_fail(SW_ERR_FORMAT, "'%s', line %" PRId64 ": not valid JSON: %s%s", r->source->file.path,
            r->line + error->line - 1, error->text, cause);
    if (error->line > 1)
        sw_fail(SW_ERR_FORMAT, "%s; the record starts in line %" PRId64, sw_last_error(), r->line);
    return SW_ERR_FORMAT;
}

static sw_status fail_unexpected(const reader *r, int byte, const char *wanted)
{
    const char *cause = "";
    if (byte == '/' || byte == '#')
        cause = "; JSON allows no comments";
    else if (byte == '`')
        cause = "; remove the Markdown fence";
    else if (byte == END)
        cause = "; the file is cut short";
    else if (byte == ',')
        cause = "; JSON Lines has no trailing comma, and an array needs [ and ] around its records";
    sw_fail(SW_ERR_FORMAT, "expected %s%s", wanted, cause);
    return fail_at(r, SW_ERR_FORMAT, sw_last_error());
}

static sw_status visit_record(reader *r, int byte, bool by_line, sw_record_visitor *visit, void *state)
{
    if (byte != '{')
        return fail_unexpected(r, byte, "a JSON record such as {\"text\": \"...\"}");
    size_t n;
    SW_TRY(measure_record(r, by_line, &n));
    sw_string_view text = {r->source->text.at + r->at, n};
    json_error_t error;
    json_t *record;
    sw_budget_start();
    sw_status status = sw_json_parse(text, &record, &error);
    if (status == SW_OK && !record)
        return fail_parse(r, &error);
    if (status == SW_OK)
        status = visit(state, record, false);
    json_decref(record);
    if (status != SW_OK)
        return fail_at(r, status, sw_last_error());
    r->at += n;
    r->line += sw_count_lines(text);
    return SW_OK;
}

static sw_status visit_array(reader *r, sw_record_visitor *visit, void *state)
{
    int byte;
    r->at++;
    SW_TRY(skip_space(r, &byte));
    while (byte != ']') {
        SW_TRY(visit_record(r, byte, false, visit, state));
        SW_TRY(skip_space(r, &byte));
        if (byte == ']')
            break;
        if (byte != ',')
            return fail_unexpected(r, byte, "a comma or ] after a record");
        reader comma = *r;
        r->at++;
        SW_TRY(skip_space(r, &byte));
        if (byte == ']')
            return fail_at(&comma, SW_ERR_FORMAT, "JSON allows no trailing comma");
    }
    r->at++;
    SW_TRY(skip_space(r, &byte));
    return byte == END ? SW_OK : fail_unexpected(r, byte, "nothing after the array of records");
}

sw_status sw_json_records_visit(sw_source *source, bool by_line, sw_record_visitor *visit, void *state)
{
    reader r = {source, .line = 1};
    int byte;
    SW_TRY(skip_space(&r, &byte));
    if (byte == '[')
        return visit_array(&r, visit, state);
    while (byte != END) {
        SW_TRY(visit_record(&r, byte, by_line, visit, state));
        SW_TRY(skip_space(&r, &byte));
    }
    return SW_OK;
}
