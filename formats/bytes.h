/* Runs of bytes, borrowed and owned. */
#ifndef SW_FORMATS_BYTES_H
#define SW_FORMATS_BYTES_H

#include <shardweave/status.h>

#include "formats/budget.h"

#include <string.h>

/* Somebody else's bytes. No zero need follow them. */
typedef struct sw_span {
    const char *at;
    size_t n;
} sw_span;

#define SW_SPAN(list) ((sw_span){(list).at, (list).n})

static inline sw_span sw_span_of(const char *text)
{
    return (sw_span){text, strlen(text)};
}

/* The bytes [begin, end). */
static inline sw_span sw_span_part(sw_span text, size_t begin, size_t end)
{
    return begin < end ? (sw_span){text.at + begin, end - begin} : (sw_span){"", 0};
}

static inline bool sw_span_starts(sw_span text, sw_span start)
{
    return text.n >= start.n && (start.n == 0 || memcmp(text.at, start.at, start.n) == 0);
}

static inline bool sw_span_ends(sw_span text, sw_span end)
{
    return text.n >= end.n && sw_span_starts(sw_span_part(text, text.n - end.n, text.n), end);
}

static inline bool sw_span_equals(sw_span a, sw_span b)
{
    return a.n == b.n && sw_span_starts(a, b);
}

/* Where `wanted` first occurs at or after `from`, or text.n. */
size_t sw_span_find(sw_span text, size_t from, sw_span wanted);

/* The bytes [begin, end) of a text. */
typedef struct sw_byte_range {
    size_t begin, end;
} sw_byte_range;

typedef SW_LIST(sw_byte_range) sw_byte_ranges;

typedef SW_LIST(char) sw_bytes;

/* Both keep a zero after the bytes. The second puts `to` for each `from`, which must not be empty. */
sw_status sw_bytes_append(sw_bytes *bytes, sw_span more);
sw_status sw_bytes_append_replacing(sw_bytes *bytes, sw_span more, sw_span from, sw_span to);
void sw_bytes_drop_front(sw_bytes *bytes, size_t n);

#endif
