/* One parse or one rendering of a template: its memory, its budget and its failure.
 *
 * All memory belongs to the run and is freed with it. So a failure can jump straight back to
 * sw_jinja_try() without skipping any clean-up, and the interpreter's functions return plain values. */
#ifndef SW_FORMATS_CHAT_JINJA_RUN_H
#define SW_FORMATS_CHAT_JINJA_RUN_H

#include "base/numbers.h"
#include "formats/chat/jinja/template.h"

#include <setjmp.h>

/* The arguments of "%.*s" for a span in a message. */
#define SW_QUOTED(span) (int)sw_jinja_excerpt(span), (span).at

typedef struct sw_jinja {
    sw_template_budget budget;
    struct sw_allocation *allocations;
    jmp_buf on_failure;
    int line;  /* of the template, for messages */
    int depth; /* of the interpreter's recursion */

    /* While rendering */
    int64_t date;
    sw_bytes text, *out; /* `out` is `text`, unless a macro or a block is capturing what is written */
    sw_byte_ranges generated;
    struct sw_scope *scope, *spare_scopes;
    const struct sw_term *counting; /* the integers below n_counted, up and then down again */
    size_t n_counted;
} sw_jinja;

/* Calls `work`, and returns the failure that ended it, if one did. */
sw_status sw_jinja_try(sw_jinja *j, void (*work)(sw_jinja *j, void *state), void *state);
void sw_jinja_free(sw_jinja *j);

/* The second is for what Jinja can do and this interpreter cannot; its text names the construct. */
_Noreturn void sw_jinja_fail(sw_jinja *j, const char *format, ...) __attribute__((format(printf, 2, 3)));
_Noreturn void sw_jinja_refuse(sw_jinja *j, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* How many bytes of a text a message quotes. */
size_t sw_jinja_excerpt(sw_string_view text);

/* Both take from the budget, and fail when it runs out. */
void sw_jinja_spend(sw_jinja *j, size_t steps);
void sw_jinja_spend_bytes(sw_jinja *j, size_t bytes);

/* Every recursive function is bracketed by these, which bounds the stack. */
void sw_jinja_enter(sw_jinja *j);
void sw_jinja_leave(sw_jinja *j);

/* Zeroed memory. */
void *sw_jinja_allocate(sw_jinja *j, size_t bytes) __attribute__((returns_nonnull));

/* Makes room for `more` items after the first `n`. `items` is the address of the array's pointer. An array
 * that is outgrown stays valid, so a list may start on the stack and values may point into it. */
void sw_jinja_reserve(sw_jinja *j, void *items, size_t *capacity, size_t n, size_t more, size_t item_bytes);

/* As SW_PUSH, in the run's memory. */
#define SW_JINJA_PUSH(j, list, ...)                                                                          \
    do {                                                                                                     \
        __typeof__(*(list).at) pushed = (__VA_ARGS__);                                                       \
        sw_jinja_reserve(j, &(list).at, &(list).capacity, (list).n, 1, sizeof pushed);                       \
        (list).at[(list).n++] = pushed;                                                                      \
    } while (0)

/* They append to bytes in the run's memory. The last writes at most 63. */
void sw_jinja_write(sw_jinja *j, sw_bytes *out, sw_string_view text);
void sw_jinja_write_character(sw_jinja *j, sw_bytes *out, int32_t code);
void sw_jinja_print(sw_jinja *j, sw_bytes *out, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

static inline bool sw_string_view_is(sw_string_view text, const char *word)
{
    return sw_string_view_equals(text, sw_string_view_of(word));
}

/* Whether the text is one of some words, which spaces separate. */
bool sw_string_view_is_among(sw_string_view text, const char *words);

#endif
