/* Runs of bytes, borrowed and owned. */
#ifndef SW_FORMATS_BYTES_H
#define SW_FORMATS_BYTES_H

#include <shardweave/status.h>

#include "formats/budget.h"

#include <string.h>

/* Bytes that are borrowed from their owner. They need not end with a zero. */
typedef struct sw_string_view {
    const char *at;
    size_t n;
} sw_string_view;

#define SW_STRING_VIEW(list) ((sw_string_view){(list).at, (list).n})

static inline sw_string_view sw_string_view_of(const char *text)
{
    return (sw_string_view){text, strlen(text)};
}

/* The bytes [begin, end). */
static inline sw_string_view sw_string_view_part(sw_string_view text, size_t begin, size_t end)
{
    return begin < end ? (sw_string_view){text.at + begin, end - begin} : (sw_string_view){"", 0};
}

static inline bool sw_string_view_starts(sw_string_view text, sw_string_view start)
{
    return text.n >= start.n && (start.n == 0 || memcmp(text.at, start.at, start.n) == 0);
}

static inline bool sw_string_view_ends(sw_string_view text, sw_string_view end)
{
    return text.n >= end.n && sw_string_view_starts(sw_string_view_part(text, text.n - end.n, text.n), end);
}

static inline bool sw_string_view_equals(sw_string_view a, sw_string_view b)
{
    return a.n == b.n && sw_string_view_starts(a, b);
}

/* Where `wanted` first occurs at or after `from`, or text.n. */
size_t sw_string_view_find(sw_string_view text, size_t from, sw_string_view wanted);

/* The bytes [begin, end) of a text. */
typedef struct sw_byte_range {
    size_t begin, end;
} sw_byte_range;

typedef SW_LIST(sw_byte_range) sw_byte_ranges;

typedef SW_LIST(char) sw_bytes;

/* Both keep a zero after the bytes. The second puts `to` for each `from`, which must not be empty. */
sw_status sw_bytes_append(sw_bytes *bytes, sw_string_view more);
sw_status sw_bytes_append_replacing(sw_bytes *bytes, sw_string_view more, sw_string_view from,
                                    sw_string_view to);
void sw_bytes_drop_front(sw_bytes *bytes, size_t n);

#endif
