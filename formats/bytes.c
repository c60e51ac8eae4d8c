#include "formats/bytes.h"

#include "base/error.h"

size_t sw_string_view_find(sw_string_view text, size_t from, sw_string_view wanted)
{
    const char *found = from < text.n ? memmem(text.at + from, text.n - from, wanted.at, wanted.n) : NULL;
    return found ? (size_t)(found - text.at) : text.n;
}

sw_status sw_bytes_append(sw_bytes *bytes, sw_string_view more)
{
    SW_TRY(SW_RESERVE(*bytes, bytes->n + more.n + 1, "the text"));
    if (more.n > 0)
        memcpy(bytes->at + bytes->n, more.at, more.n);
    bytes->n += more.n;
    bytes->at[bytes->n] = '\0';
    return SW_OK;
}

sw_status sw_bytes_append_replacing(sw_bytes *bytes, sw_string_view more, sw_string_view from,
                                    sw_string_view to)
{
    size_t done = 0;
    for (size_t found; (found = sw_string_view_find(more, done, from)) < more.n; done = found + from.n) {
        SW_TRY(sw_bytes_append(bytes, sw_string_view_part(more, done, found)));
        SW_TRY(sw_bytes_append(bytes, to));
    }
    return sw_bytes_append(bytes, sw_string_view_part(more, done, more.n));
}

void sw_bytes_drop_front(sw_bytes *bytes, size_t n)
{
    if (n == 0)
        return;
    bytes->n -= n;
    memmove(bytes->at, bytes->at + n, bytes->n);
    bytes->at[bytes->n] = '\0';
}
