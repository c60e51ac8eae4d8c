#include "formats/source.h"

#include "base/error.h"
#include "base/numbers.h"

#include <inttypes.h>
#include <stdlib.h>

static sw_status read_stored(sw_source *source)
{
    sw_bytes *stored = &source->stored;
    SW_TRY(sw_budget_reserve(&stored->at, &stored->capacity, stored->n + SW_RUN_BYTES + 1, 1, "the text"));
    size_t n = 0;
    SW_TRY(sw_unpacker_read(source->unpacker, stored->at + stored->n, &n));
    stored->n += n;
    source->ended = n < SW_RUN_BYTES;
    return SW_OK;
}

/* Returns NULL for UTF-8. */
static const char *marked_encoding(sw_string_view start)
{
    static const struct {
        sw_string_view mark;
        const char *encoding;
    } marks[] = {{{"\xff\xfe\0\0", 4}, "UTF-32LE"},
                 {{"\0\0\xfe\xff", 4}, "UTF-32BE"},
                 {{"\xff\xfe", 2}, "UTF-16LE"},
                 {{"\xfe\xff", 2}, "UTF-16BE"}};
    for (size_t i = 0; i < SW_COUNT(marks); i++)
        if (sw_string_view_starts(start, marks[i].mark))
            return marks[i].encoding;
    return NULL;
}

/* Zero bytes are valid UTF-8, so UTF-16 without a mark would pass for it. Text may hold a stray one. */
static sw_status refuse_zeros(const sw_source *source)
{
    enum { CHECKED_BYTES = 4096, ONE_IN = 128 };
    size_t n = (size_t)sw_min((int64_t)source->stored.n, CHECKED_BYTES), n_zeros = 0;
    for (size_t i = 0; i < n; i++)
        n_zeros += source->stored.at[i] == 0;
    if (n_zeros <= 1 + n / ONE_IN)
        return SW_OK;
    return sw_fail(
        SW_ERR_FORMAT,
        "'%s' is not UTF-8 text: it has zero bytes, as binary files do, and UTF-16 or UTF-32 without "
        "a byte-order mark; save it as UTF-8",
        source->file.path);
}

static sw_status choose_encoding(sw_source *source)
{
    const char *encoding = marked_encoding(SW_STRING_VIEW(source->stored));
    if (!encoding)
        return refuse_zeros(source);
    source->converter = iconv_open("UTF-8", encoding);
    if ((intptr_t)source->converter == -1)
        return sw_fail(SW_ERR_UNSUPPORTED,
                       "'%s' is in %s, which this system cannot convert; save it as UTF-8", source->file.path,
                       encoding);
    source->encoding = encoding;
    return SW_OK;
}

int64_t sw_count_lines(sw_string_view text)
{
    int64_t n = 0;
    for (size_t i = 0; i < text.n; i++)
        n += text.at[i] == '\n';
    return n;
}

/* Moves the valid start of the stored bytes to the text. */
static sw_status decode(sw_source *source)
{
    sw_bytes *stored = &source->stored, *text = &source->text;
    size_t used;
    if (source->encoding) {
        size_t in_left = stored->n, out_left = 2 * stored->n;
        SW_TRY(SW_RESERVE(*text, text->n + out_left + 1, "the text"));
        char *in = stored->at, *out = text->at + text->n;
        iconv(source->converter, &in, &in_left, &out, &out_left);
        text->n = (size_t)(out - text->at);
        *out = '\0';
        used = stored->n - in_left;
    } else {
        used = sw_utf8_valid_bytes(SW_STRING_VIEW(*stored));
        SW_TRY(sw_bytes_append(text, (sw_string_view){stored->at, used}));
    }
    sw_bytes_drop_front(stored, used);
    return SW_OK;
}

static sw_status read_run(sw_source *source)
{
    bool first = !source->stored.at;
    size_t start = source->text.n;
    SW_TRY(read_stored(source));
    if (first)
        SW_TRY(choose_encoding(source));
    SW_TRY(decode(source));
    source->line += sw_count_lines(sw_string_view_part(SW_STRING_VIEW(source->text), start, source->text.n));
    if (first && sw_string_view_starts(SW_STRING_VIEW(source->text), sw_string_view_of("\xef\xbb\xbf")))
        sw_bytes_drop_front(&source->text, 3);

    /* No character takes more than four bytes, so what is shorter may only await its end. */
    if (source->stored.n >= (source->ended ? 1 : 4))
        return sw_fail(SW_ERR_FORMAT,
                       "'%s', line %" PRId64
                       ": invalid %s at the byte 0x%02x; it is %s, so save the file as UTF-8",
                       source->file.path, source->line, source->encoding ? source->encoding : "UTF-8",
                       (unsigned char)source->stored.at[0],
                       source->encoding ? "damaged" : "damaged or in another encoding, such as Windows-1252");
    return SW_OK;
}

sw_status sw_source_read(sw_source *source)
{
    sw_status status = read_run(source);
    if (status == SW_ERR_MEMORY)
        return sw_fail(status, "'%s', line %" PRId64 ": %s", source->file.path, source->line,
                       sw_last_error());
    return status;
}

sw_status sw_source_open(sw_source *source, const char *path, sw_meter *meter)
{
    *source = (sw_source){.line = 1};
    SW_TRY(sw_file_open(&source->file, path));
    SW_TRY(sw_unpacker_create(&source->file, meter, &source->unpacker));
    return sw_source_read(source);
}

void sw_source_close(sw_source *source)
{
    sw_unpacker_destroy(source->unpacker);
    sw_file_close(&source->file);
    if (source->encoding)
        iconv_close(source->converter);
    free(source->stored.at);
    free(source->text.at);
    *source = (sw_source){0};
}
