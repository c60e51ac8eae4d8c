/* Reading numbers from text, suggesting spellings, and building messages. */
#ifndef SW_BASE_TEXT_H
#define SW_BASE_TEXT_H

#include <shardweave/types.h>

/* Each takes the whole of `text`, whatever the locale, and is false if that is not one value of its kind. */
bool sw_parse_count(const char *text, int64_t *count);     /* 0, 1, 2, ... */
bool sw_parse_real(const char *text, double *value);       /* finite */
bool sw_parse_bytes(const char *text, int64_t *bytes);     /* 4096, 1500M, 1.5GiB: binary units */
bool sw_parse_duration(const char *text, double *seconds); /* 2, 2s, 5ms, 100us */

/* Finds the candidate that is fewest edits from a misspelt word. Start with {.word = ...}. */
typedef struct sw_nearest {
    const char *word, *best;
    size_t edits;
} sw_nearest;

void sw_nearest_offer(sw_nearest *nearest, const char *candidate);

/* Whether the best is near enough to be worth suggesting. */
bool sw_nearest_is_close(const sw_nearest *nearest);

/* Appends to the string in `text`, cutting what does not fit in its `capacity`. */
void sw_append(char *text, size_t capacity, const char *format, ...) __attribute__((format(printf, 3, 4)));

#endif
