#include "formats/chat/jinja/run.h"

#include "base/error.h"
#include "formats/utf8.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <utf8proc.h>

enum { MAX_DEPTH = 500, BYTES_A_STEP = 16, MAX_EXCERPT_BYTES = 400 };

struct sw_allocation {
    struct sw_allocation *next;
    max_align_t bytes[];
};

/* ---- Failing ---- */

sw_status sw_jinja_try(sw_jinja *j, void (*work)(sw_jinja *j, void *state), void *state)
{
    switch (setjmp(j->on_failure)) {
    case 0:
        work(j, state);
        return SW_OK;
    case SW_ERR_MEMORY:
        return SW_ERR_MEMORY;
    default:
        return SW_ERR_UNSUPPORTED;
    }
}

static void describe(const sw_jinja *j, const char *format, va_list arguments, const char *ending)
{
    char cause[SW_MESSAGE_BYTES];
    vsnprintf(cause, sizeof cause, format, arguments);
    (void)sw_fail(SW_ERR_UNSUPPORTED, "line %d of the chat template: %s%s", j->line, cause, ending);
}

void sw_jinja_fail(sw_jinja *j, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    describe(j, format, arguments, "");
    va_end(arguments);
    longjmp(j->on_failure, SW_ERR_UNSUPPORTED);
}

void sw_jinja_refuse(sw_jinja *j, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    describe(j, format, arguments, " is not supported");
    va_end(arguments);
    longjmp(j->on_failure, SW_ERR_UNSUPPORTED);
}

size_t sw_jinja_excerpt(sw_string_view text)
{
    return text.n <= MAX_EXCERPT_BYTES ? text.n
                                       : sw_utf8_valid_bytes((sw_string_view){text.at, MAX_EXCERPT_BYTES});
}

/* ---- Limits ---- */

void sw_jinja_spend(sw_jinja *j, size_t steps)
{
    if (j->budget.steps >= 0 && steps <= (size_t)j->budget.steps) {
        j->budget.steps -= (int64_t)steps;
        return;
    }
    j->budget.steps = -1;
    sw_jinja_fail(j, "it takes too much time");
}

void sw_jinja_spend_bytes(sw_jinja *j, size_t bytes)
{
    sw_jinja_spend(j, 1 + bytes / BYTES_A_STEP);
}

void sw_jinja_enter(sw_jinja *j)
{
    sw_jinja_spend(j, 1);
    if (++j->depth > MAX_DEPTH)
        sw_jinja_fail(j, "it is nested too deeply");
}

void sw_jinja_leave(sw_jinja *j)
{
    j->depth--;
}

/* ---- Memory ---- */

void *sw_jinja_allocate(sw_jinja *j, size_t bytes)
{
    const size_t overhead = 2 * sizeof(struct sw_allocation); /* ours and malloc's */
    if (j->budget.bytes < 0 || bytes > (size_t)j->budget.bytes)
        sw_jinja_fail(j, "it takes too much memory");
    j->budget.bytes -= (int64_t)(bytes + overhead);
    sw_jinja_spend_bytes(j, bytes + overhead);
    if (sw_budget_take(bytes + overhead, "the chat template's work") != SW_OK)
        longjmp(j->on_failure, SW_ERR_MEMORY);
    struct sw_allocation *allocation = malloc(sizeof *allocation + bytes);
    if (!allocation) {
        (void)sw_fail_memory("a chat template");
        longjmp(j->on_failure, SW_ERR_MEMORY);
    }
    explicit_bzero(allocation->bytes, bytes); /* unlike calloc(), it makes them resident */
    allocation->next = j->allocations;
    j->allocations = allocation;
    return allocation->bytes;
}

void sw_jinja_free(sw_jinja *j)
{
    while (j->allocations) {
        struct sw_allocation *next = j->allocations->next;
        free(j->allocations);
        j->allocations = next;
    }
}

void sw_jinja_reserve(sw_jinja *j, void *items, size_t *capacity, size_t n, size_t more, size_t item_bytes)
{
    if (more <= *capacity - n)
        return;
    size_t wanted = 2 * n + more + 32 / item_bytes;
    void *old, *larger = sw_jinja_allocate(j, wanted * item_bytes);
    memcpy(&old, items, sizeof old);
    if (n > 0)
        memcpy(larger, old, n * item_bytes);
    memcpy(items, &larger, sizeof larger);
    *capacity = wanted;
}

/* ---- Text ---- */

void sw_jinja_write(sw_jinja *j, sw_bytes *out, sw_string_view text)
{
    sw_jinja_spend_bytes(j, text.n);
    if (text.n == 0)
        return;
    sw_jinja_reserve(j, &out->at, &out->capacity, out->n, text.n, 1);
    memcpy(out->at + out->n, text.at, text.n);
    out->n += text.n;
}

void sw_jinja_write_character(sw_jinja *j, sw_bytes *out, int32_t code)
{
    uint8_t bytes[4];
    if (!utf8proc_codepoint_valid(code))
        sw_jinja_refuse(j, "the character U+%04X", (unsigned)code);
    size_t n = (size_t)utf8proc_encode_char(code, bytes);
    sw_jinja_write(j, out, (sw_string_view){(const char *)bytes, n});
}

void sw_jinja_print(sw_jinja *j, sw_bytes *out, const char *format, ...)
{
    char text[64];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    sw_jinja_spend(j, 4);
    sw_jinja_write(j, out, sw_string_view_of(text));
}

bool sw_string_view_is_among(sw_string_view text, const char *words)
{
    for (const char *word = words; *word;) {
        size_t n = (size_t)(strchrnul(word, ' ') - word);
        if (sw_string_view_equals(text, (sw_string_view){word, n}))
            return true;
        word += n + (word[n] == ' ');
    }
    return false;
}
