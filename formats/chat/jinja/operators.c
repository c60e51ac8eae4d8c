/* Comparisons and arithmetic. */
#include "formats/chat/jinja/strings.h"

#include <math.h>

/* ---- Comparisons ---- */

static int order_numbers(sw_jinja *j, sw_term a, sw_term b)
{
    if (sw_term_is_whole(a) && sw_term_is_whole(b))
        return (a.integer > b.integer) - (a.integer < b.integer);
    double x = sw_term_real(j, a), y = sw_term_real(j, b);
    return (x > y) - (x < y);
}

/* The first index at which two sequences differ, or the length of the shorter. */
static size_t first_difference(sw_jinja *j, sw_items a, sw_items b)
{
    size_t i = 0;
    sw_jinja_enter(j);
    while (i < a.n && i < b.n && sw_term_equals(j, a.at[i], b.at[i]))
        i++;
    sw_jinja_leave(j);
    return i;
}

static bool tables_equal(sw_jinja *j, const sw_table *a, const sw_table *b)
{
    bool equal = a->n == b->n;
    sw_jinja_enter(j);
    for (size_t i = 0; equal && i < a->n; i++) {
        const sw_term *other = sw_table_find(j, b, a->at[i].key);
        equal = other && sw_term_equals(j, a->at[i].value, *other);
    }
    sw_jinja_leave(j);
    return equal;
}

bool sw_term_equals(sw_jinja *j, sw_term a, sw_term b)
{
    sw_jinja_spend(j, 1);
    if (sw_term_is_number(a) && sw_term_is_number(b))
        return order_numbers(j, a, b) == 0;
    if (a.kind != b.kind)
        return false;
    if (a.kind == SW_TERM_STRING) {
        sw_jinja_spend_bytes(j, a.text.n == b.text.n ? a.text.n : 0);
        return sw_string_view_equals(a.text, b.text);
    }
    if (sw_term_is_indexed(a))
        return a.items.n == b.items.n && first_difference(j, a.items, b.items) == a.items.n;
    if (a.kind == SW_TERM_DICT)
        return tables_equal(j, a.table, b.table);
    if (a.kind > SW_TERM_NONE)
        sw_jinja_refuse(j, "comparing %s with another", sw_term_describe(a));
    return true;
}

static int order_sequences(sw_jinja *j, sw_items a, sw_items b)
{
    size_t i = first_difference(j, a, b);
    if (i == a.n || i == b.n)
        return (a.n > b.n) - (a.n < b.n);
    sw_jinja_enter(j);
    int order = sw_term_order(j, a.at[i], b.at[i]);
    sw_jinja_leave(j);
    return order;
}

int sw_term_order(sw_jinja *j, sw_term a, sw_term b)
{
    sw_jinja_spend(j, 1);
    if (sw_term_is_number(a))
        return order_numbers(j, a, b);
    if (a.kind != SW_TERM_STRING && a.kind != SW_TERM_LIST && a.kind != SW_TERM_TUPLE)
        sw_term_reject(j, a, "something with an order");
    if (b.kind != a.kind)
        sw_term_reject(j, b, sw_term_describe(a));
    if (a.kind != SW_TERM_STRING)
        return order_sequences(j, a.items, b.items);
    size_t n = a.text.n < b.text.n ? a.text.n : b.text.n;
    sw_jinja_spend_bytes(j, n);
    int order = memcmp(a.text.at, b.text.at, n);
    return order ? order : (a.text.n > n) - (b.text.n > n);
}

bool sw_term_contains(sw_jinja *j, sw_term whole, sw_term part)
{
    if (whole.kind == SW_TERM_STRING)
        return sw_string_find(j, whole.text, sw_term_text(j, part), SW_SIDE_LEFT) != SIZE_MAX;
    if (whole.kind == SW_TERM_DICT)
        return sw_table_find(j, whole.table, part);
    sw_items items = sw_term_items(j, whole);
    SW_EACH (item, items)
        if (sw_term_equals(j, *item, part))
            return true;
    return false;
}

/* An insertion sort, because a comparison that fails jumps out, and qsort() would leak. */
sw_terms sw_terms_sort(sw_jinja *j, sw_items items, sw_items keys, bool descends)
{
    size_t *indices = sw_jinja_allocate(j, items.n * sizeof *indices);
    for (size_t n = 0; n < items.n; n++) {
        size_t low = 0, high = n;
        while (low < high) {
            size_t middle = low + (high - low) / 2;
            int order = sw_term_order(j, keys.at[n], keys.at[indices[middle]]);
            if (descends ? order > 0 : order < 0)
                high = middle;
            else
                low = middle + 1;
        }
        sw_jinja_spend_bytes(j, (n - low) * sizeof *indices);
        memmove(indices + low + 1, indices + low, (n - low) * sizeof *indices);
        indices[low] = n;
    }
    sw_terms sorted = {0};
    for (size_t i = 0; i < items.n; i++)
        SW_JINJA_PUSH(j, sorted, items.at[indices[i]]);
    return sorted;
}

/* ---- Strings and lists ---- */

static sw_string_view bytes_of(sw_term term)
{
    if (term.kind == SW_TERM_STRING)
        return term.text;
    return (sw_string_view){(const char *)term.items.at, term.items.n * sizeof(sw_term)};
}

/* A string or a list of the same kind as `like`, which is all of `storage`. */
static sw_term stored(sw_term like, sw_bytes *storage)
{
    like.storage = storage;
    if (like.kind == SW_TERM_STRING)
        like.text = sw_term_string(SW_STRING_VIEW(*storage)).text;
    else
        like.items = (sw_items){(const void *)storage->at, storage->n / sizeof(sw_term)};
    return like;
}

/* Templates build strings and lists by adding to them in a loop. If nothing has been put after `a` in its
 * storage, `b` goes there, so that such a loop takes linear time and memory. */
static sw_term concatenate(sw_jinja *j, sw_term a, sw_term b)
{
    if (b.kind == SW_TERM_UNDEFINED)
        sw_term_reject(j, b, sw_term_describe(a));
    if (b.kind != a.kind)
        sw_jinja_fail(j, "%s cannot be added to %s", sw_term_describe(b), sw_term_describe(a));
    if (a.is_markup || b.is_markup) {
        a = sw_term_escape(j, a);
        b = sw_term_escape(j, b);
    }
    sw_bytes *storage = a.storage;
    sw_string_view first = bytes_of(a);
    if (!storage || storage->at != first.at || storage->n != first.n) {
        storage = sw_jinja_allocate(j, sizeof *storage);
        sw_jinja_reserve(j, &storage->at, &storage->capacity, 0, first.n + bytes_of(b).n, 1);
        sw_jinja_write(j, storage, first);
    }
    sw_jinja_write(j, storage, bytes_of(b));
    return stored(a, storage);
}

static sw_term repeat(sw_jinja *j, sw_term term, int64_t times)
{
    sw_bytes *storage = sw_jinja_allocate(j, sizeof *storage);
    for (int64_t i = 0; i < times; i++)
        sw_jinja_write(j, storage, bytes_of(term));
    return stored(term, storage);
}

static sw_term as_plain_string(sw_jinja *j, sw_term term)
{
    return term.kind == SW_TERM_STRING && !term.is_markup ? term : sw_term_string(sw_term_str(j, term));
}

static bool can_be_joined(sw_term term)
{
    return term.kind >= SW_TERM_STRING && term.kind <= SW_TERM_TUPLE;
}

/* ---- Numbers ---- */

static bool raise_to(int64_t base, int64_t exponent, int64_t *power)
{
    *power = 1;
    for (; exponent > 0; exponent /= 2)
        if ((exponent % 2 && !sw_checked_mul(*power, base, power)) ||
            (exponent > 1 && !sw_checked_mul(base, base, &base)))
            return false;
    return true;
}

/* False on overflow. Division rounds down, and a remainder has the sign of the divisor. */
static bool compute_integer(int64_t a, sw_string_view sign, int64_t b, int64_t *result)
{
    if (sw_string_view_is(sign, "+"))
        return sw_checked_add(a, b, result);
    if (sw_string_view_is(sign, "-"))
        return !__builtin_sub_overflow(a, b, result);
    if (sw_string_view_is(sign, "*"))
        return sw_checked_mul(a, b, result);
    if (sw_string_view_is(sign, "**"))
        return raise_to(a, b, result);
    if (b == 0 || (a == INT64_MIN && b == -1))
        return false;
    bool rounds_up = a % b != 0 && (a < 0) != (b < 0);
    *result = sw_string_view_is(sign, "%") ? a % b + (rounds_up ? b : 0) : a / b - rounds_up;
    return true;
}

static double compute_real(sw_jinja *j, double a, sw_string_view sign, double b)
{
    if (sw_string_view_is_among(sign, "+ -"))
        return *sign.at == '+' ? a + b : a - b;
    if (sw_string_view_is_among(sign, "* /"))
        return *sign.at == '*' ? a * b : a / b;
    sw_jinja_refuse(j, "'%.*s' on floats", SW_QUOTED(sign));
}

static sw_term compute(sw_jinja *j, sw_term a, sw_string_view sign, sw_term b)
{
    if ((*sign.at == '/' || *sign.at == '%') && sw_term_is_number(b) && !sw_term_is_true(b))
        sw_jinja_fail(j, "division by zero");
    if (sw_term_is_whole(a) && sw_term_is_whole(b) && !sw_string_view_is(sign, "/") &&
        !(sw_string_view_is(sign, "**") && b.integer < 0)) {
        int64_t result;
        if (!compute_integer(a.integer, sign, b.integer, &result))
            sw_jinja_refuse(j, "an integer of over 64 bits");
        return sw_term_int(result);
    }
    double first = sw_term_real(j, a), result = compute_real(j, first, sign, sw_term_real(j, b));
    if (!isfinite(result))
        sw_jinja_refuse(j, "a float that is not finite");
    return SW_TERM(FLOAT, .real = result);
}

sw_term sw_term_operate(sw_jinja *j, sw_term a, sw_string_view sign, sw_term b)
{
    char first = *sign.at;
    if (first == '=' || first == '!')
        return sw_term_bool(sw_term_equals(j, a, b) == (first == '='));
    if (first == '<' || first == '>') {
        int order = sw_term_order(j, a, b);
        return sw_term_bool(order == 0 ? sign.n == 2 : (order < 0) == (first == '<'));
    }
    if (first == 'i' || first == 'n') /* "in" and "not in" */
        return sw_term_bool(sw_term_contains(j, b, a) == (first == 'i'));
    if (first == '~')
        return concatenate(j, as_plain_string(j, a), as_plain_string(j, b));
    if (first == '+' && can_be_joined(a))
        return concatenate(j, a, b);
    if (sw_string_view_is(sign, "*") && (can_be_joined(a) || can_be_joined(b)))
        return can_be_joined(a) ? repeat(j, a, sw_term_integer(j, b)) : repeat(j, b, sw_term_integer(j, a));
    if (first == '%' && a.kind == SW_TERM_STRING && !a.is_markup)
        return sw_term_string(
            sw_string_interpolate(j, a.text, b.kind == SW_TERM_TUPLE ? b.items : (sw_items){&b, 1}));
    return compute(j, a, sign, b);
}
