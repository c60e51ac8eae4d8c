/* Calling a builtin by its row, and the global functions. */
#include "formats/chat/jinja/builtins.h"
#include "formats/utf8.h"

#include <locale.h>
#include <time.h>

/* ---- Calling ---- */

const sw_builtin *sw_builtin_find(const sw_builtin *table, sw_string_view name)
{
    for (const sw_builtin *row = table; row->name; row++)
        if (name.n > 0 && *name.at == *row->name && sw_string_view_is(name, row->name))
            return row;
    return NULL;
}

/* Fills call->argument, and says whether the arguments fit the row's parameters. */
static bool bind_arguments(sw_jinja *j, const sw_builtin *row, sw_call *call)
{
    size_t n_taken = 0, i = 0;
    for (const char *at = row->parameters; *at; i++) {
        sw_string_view name = {at, strcspn(at, " ")};
        at += name.n + (at[name.n] == ' ');
        const sw_term *argument = i < call->positional.n
                                      ? &call->positional.at[i]
                                      : sw_table_find(j, &call->named, sw_term_string(name));
        if (!argument && i < row->n_required)
            return false;
        call->argument[i] = argument ? *argument : SW_TERM(ABSENT);
        n_taken += argument != NULL;
    }
    return n_taken == call->positional.n + call->named.n;
}

sw_term sw_builtin_run(sw_jinja *j, const sw_builtin *table, const char *kind, sw_call *call)
{
    const sw_builtin *row = sw_builtin_find(table, call->name);
    if (!row)
        sw_jinja_refuse(j, "the %s '%.*s'", kind, SW_QUOTED(call->name));
    if (row->parameters && !bind_arguments(j, row, call))
        sw_jinja_refuse(j, "the %s '%s' with these arguments", kind, row->name);
    call->variant = row->variant;
    sw_jinja_spend(j, 4);
    sw_jinja_enter(j);
    sw_term result = row->run(j, call);
    sw_jinja_leave(j);
    return result;
}

/* ---- Functions ---- */

enum { MAX_RANGE = 100000 }; /* the sandbox's */

/* The `n` integers from `start`, up or down. Templates make such a range of indices for each message, so all
 * share one array, or they would take quadratic memory. */
static sw_term count_from(sw_jinja *j, size_t start, size_t n, bool goes_down)
{
    size_t needed = start + (goes_down ? 1 : n);
    if (needed > j->n_counted) {
        size_t larger = needed + j->n_counted;
        sw_term *counting = sw_jinja_allocate(j, 2 * larger * sizeof *counting);
        for (size_t i = 0; i < larger; i++)
            counting[i] = counting[2 * larger - 1 - i] = sw_term_int((int64_t)i);
        j->counting = counting;
        j->n_counted = larger;
    }
    return SW_TERM(RANGE, .items = {j->counting + (goes_down ? 2 * j->n_counted - 1 - start : start), n});
}

static sw_term make_range(sw_jinja *j, const sw_call *call)
{
    bool has_start = call->argument[1].kind != SW_TERM_ABSENT;
    int64_t at = has_start ? sw_term_integer(j, call->argument[0]) : 0;
    int64_t stop = sw_term_integer(j, call->argument[has_start]);
    int64_t step = call->argument[2].kind == SW_TERM_ABSENT ? 1 : sw_term_integer(j, call->argument[2]);
    if (step == 0)
        sw_jinja_fail(j, "a range's step is zero");
    bool has_indices = at >= 0 && at < MAX_RANGE && stop >= -1 && stop < MAX_RANGE;
    if (has_indices && at != stop && step == (at < stop ? 1 : -1))
        return count_from(j, (size_t)at, (size_t)((stop - at) * step), step < 0);
    sw_terms items = {0};
    while (step > 0 ? at < stop : at > stop) {
        if (items.n == MAX_RANGE)
            sw_jinja_fail(j, "a range has more than %d items", MAX_RANGE);
        SW_JINJA_PUSH(j, items, sw_term_int(at));
        if (!sw_checked_add(at, step, &at))
            break;
    }
    return sw_term_sequence(j, SW_TERM_RANGE, items);
}

static sw_term make_dict(sw_jinja *j, const sw_call *call)
{
    sw_term dict = sw_term_empty_dict(j);
    if (call->positional.n > 1)
        sw_jinja_fail(j, "'%.*s' takes at most one argument without a name", SW_QUOTED(call->name));
    sw_term source = call->positional.n ? call->positional.at[0] : SW_TERM(LIST);
    if (source.kind == SW_TERM_DICT) {
        SW_EACH (entry, *source.table)
            SW_JINJA_PUSH(j, *dict.table, *entry);
    } else {
        sw_items pairs = sw_term_items(j, source);
        SW_EACH (pair, pairs) {
            if (!sw_term_is_indexed(*pair) || pair->items.n != 2)
                sw_term_reject(j, *pair, "a pair of key and value");
            sw_table_set(j, dict.table, pair->items.at[0], pair->items.at[1]);
        }
    }
    SW_EACH (entry, call->named)
        sw_table_set(j, dict.table, entry->key, entry->value);
    return dict;
}

void sw_namespace_set(sw_jinja *j, sw_term namespace, sw_string_view name, sw_term value)
{
    if (sw_string_view_starts(name, sw_string_view_of("_")))
        sw_jinja_fail(j, "a namespace cannot hold '%.*s', which starts with an underscore", SW_QUOTED(name));
    sw_table_set(j, namespace.table, sw_term_string(name), value);
}

static sw_term make_namespace(sw_jinja *j, const sw_call *call)
{
    sw_term dict = make_dict(j, call), namespace = sw_term_empty_dict(j);
    namespace.kind = SW_TERM_NAMESPACE;
    SW_EACH (entry, *dict.table)
        sw_namespace_set(j, namespace, sw_term_text(j, entry->key), entry->value);
    return namespace;
}

static sw_term raise_exception(sw_jinja *j, const sw_call *call)
{
    sw_string_view message = sw_term_str(j, call->argument[0]);
    sw_jinja_fail(j, "it raises the error \"%.*s\"", SW_QUOTED(message));
}

/* Python's now() has no time zone, so it writes nothing for one. The date has no microseconds. */
static void write_date_field(sw_jinja *j, sw_bytes *out, const struct tm *date, sw_string_view field)
{
    char format[4] = "", text[64], letter = field.at[field.n - 1];
    if (field.n == 2 && (letter == 'z' || letter == 'Z' || letter == 'f')) {
        sw_jinja_write(j, out, sw_string_view_of(letter == 'f' ? "000000" : ""));
        return;
    }
    if (field.n == 1 || !letter || !strchr("aAbBcCdDeFgGhHIjklmMnpPrRsStTuUVwWxXyY%", letter))
        sw_jinja_refuse(j, "the date format '%.*s'", (int)sw_utf8_valid_bytes(field), field.at);
    memcpy(format, field.at, field.n);
    sw_jinja_spend(j, 50);
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0); /* names of months are English, as Python's */
    size_t n = plain ? strftime_l(text, sizeof text, format, date, plain) : 0;
    if (plain)
        freelocale(plain);
    if (n == 0)
        sw_jinja_fail(j, "the date cannot be written as '%s'", format);
    sw_jinja_write(j, out, (sw_string_view){text, n});
}

static sw_term format_date(sw_jinja *j, const sw_call *call)
{
    sw_string_view format = sw_term_text(j, call->argument[0]);
    struct tm date;
    sw_bytes out = {0};
    if (!localtime_r(&(time_t){j->date}, &date))
        sw_jinja_fail(j, "the date is out of range");
    for (size_t at = 0, n; at < format.n; at += n) {
        n = 1;
        if (format.at[at] != '%') {
            sw_jinja_write(j, &out, (sw_string_view){format.at + at, 1});
            continue;
        }
        n += at + n < format.n && format.at[at + n] == '-';
        n += at + n < format.n;
        write_date_field(j, &out, &date, (sw_string_view){format.at + at, n});
    }
    return sw_term_string(SW_STRING_VIEW(out));
}

static const sw_builtin functions[] = {
    {"range", make_range, "start stop step", 1, 0}, {"dict", make_dict, NULL, 0, 0},
    {"namespace", make_namespace, NULL, 0, 0},      {"raise_exception", raise_exception, "message", 1, 0},
    {"strftime_now", format_date, "format", 1, 0},  {0},
};

bool sw_jinja_has_function(sw_string_view name)
{
    return sw_builtin_find(functions, name) || sw_string_view_is_among(name, "cycler joiner lipsum");
}

sw_term sw_jinja_function(sw_jinja *j, sw_call *call)
{
    return sw_builtin_run(j, functions, "function", call);
}
