#include "formats/files/source.h"

#include "base/error.h"
#include "base/numbers.h"

#include <inttypes.h>
#include <stdlib.h>

enum { RUN_BYTES = 256 * 1024 };

/* ---- Stored bytes ---- */

/* The file's next run, which is short only at its end. */
static sw_status read_run(sw_source *source, void *out, size_t *n)
{
    int64_t bytes = sw_min(RUN_BYTES, source->file.bytes - source->offset);
    *n = (size_t)bytes;
    SW_TRY(sw_file_read(&source->file, source->offset, bytes, out));
    source->offset += bytes;
    source->meter->done_bytes += bytes;
    if (bytes > 0)
        sw_meter_show(source->meter);
    return SW_OK;
}

static sw_status fail_gzip(const sw_source *source, int code)
{
    if (code == Z_MEM_ERROR)
        return sw_fail_memory(source->file.path);
    return sw_fail(SW_ERR_FORMAT, "'%s' is a gzip file that %s; copy or write it again", source->file.path,
                   code == Z_BUF_ERROR ? "is cut short" : "is damaged, or has other data after it");
}

/* Likewise from gzip's members, which zeros may follow. gzread() would pass over other data in silence. */
static sw_status inflate_run(sw_source *source, void *out, size_t *n)
{
    z_stream *z = &source->inflater;
    z->next_out = out;
    for (z->avail_out = RUN_BYTES; z->avail_out > 0;) {
        if (z->avail_in == 0) {
            SW_TRY(read_run(source, source->packed, n));
            z->next_in = source->packed;
            z->avail_in = (uInt)*n;
        }
        bool in_member = z->total_in > 0;
        if (!in_member && z->avail_in == 0)
            break;
        if (!in_member && *z->next_in == 0) {
            z->next_in++;
            z->avail_in--;
            continue;
        }
        int code = inflate(z, Z_NO_FLUSH);
        if (code == Z_STREAM_END)
            code = inflateReset(z);
        if (code != Z_OK)
            return fail_gzip(source, code);
    }
    *n = RUN_BYTES - z->avail_out;
    return SW_OK;
}

static sw_status read_stored(sw_source *source)
{
    sw_bytes *stored = &source->stored;
    if (!sw_list_reserve(&stored->at, &stored->capacity, stored->n + RUN_BYTES + 1, 1))
        return sw_fail_memory(source->file.path);
    size_t n = 0;
    SW_TRY((source->packed ? inflate_run : read_run)(source, stored->at + stored->n, &n));
    stored->n += n;
    source->ended = n < RUN_BYTES;
    return SW_OK;
}

/* NULL for UTF-8. Without a mark, the zero halves of spaces, newlines and Latin letters give UTF-16 away. */
static const char *wide_encoding(sw_span start)
{
    size_t n = (size_t)sw_min((int64_t)start.n, 4096), zeros[4] = {0};
    for (size_t i = 0; i < n; i++)
        zeros[i % 4] += start.at[i] == 0;
    if (sw_span_starts(start, (sw_span){"\xff\xfe\0\0", 4}) ||
        (n >= 8 && zeros[3] == n / 4 && zeros[2] > n / 8 && zeros[0] < n / 8))
        return "UTF-32LE";
    if (sw_span_starts(start, (sw_span){"\0\0\xfe\xff", 4}) ||
        (n >= 8 && zeros[0] == n / 4 && zeros[1] > n / 8 && zeros[3] < n / 8))
        return "UTF-32BE";
    size_t even = zeros[0] + zeros[2], odd = zeros[1] + zeros[3], enough = 1 + n / 32;
    if (sw_span_starts(start, sw_span_of("\xff\xfe")) || (odd > enough && odd > 8 * even))
        return "UTF-16LE";
    if (sw_span_starts(start, sw_span_of("\xfe\xff")) || (even > enough && even > 8 * odd))
        return "UTF-16BE";
    return NULL;
}

static sw_status choose_encoding(sw_source *source)
{
    const char *encoding = wide_encoding(SW_SPAN(source->stored));
    if (!encoding)
        return SW_OK;
    source->converter = iconv_open("UTF-8", encoding);
    if ((intptr_t)source->converter == -1)
        return sw_fail(SW_ERR_UNSUPPORTED,
                       "'%s' is in %s, which this system cannot convert; save it as UTF-8", source->file.path,
                       encoding);
    source->encoding = encoding;
    return SW_OK;
}

/* ---- Text ---- */

int64_t sw_count_lines(sw_span text)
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
        if (!sw_list_reserve(&text->at, &text->capacity, text->n + out_left + 1, 1))
            return sw_fail_memory(source->file.path);
        char *in = stored->at, *out = text->at + text->n;
        iconv(source->converter, &in, &in_left, &out, &out_left);
        text->n = (size_t)(out - text->at);
        *out = '\0';
        used = stored->n - in_left;
    } else {
        used = sw_utf8_valid_bytes(SW_SPAN(*stored));
        SW_TRY(sw_bytes_append(text, (sw_span){stored->at, used}));
    }
    sw_bytes_drop_front(stored, used);
    return SW_OK;
}

sw_status sw_source_read(sw_source *source)
{
    bool first = !source->stored.at;
    size_t start = source->text.n;
    SW_TRY(read_stored(source));
    if (first)
        SW_TRY(choose_encoding(source));
    SW_TRY(decode(source));
    source->line += sw_count_lines(sw_span_part(SW_SPAN(source->text), start, source->text.n));
    if (first && sw_span_starts(SW_SPAN(source->text), sw_span_of("\xef\xbb\xbf")))
        sw_bytes_drop_front(&source->text, 3);

    /* No character takes more than four bytes, so what is shorter may only await its end. */
    if (source->stored.n >= (source->ended ? 1 : 4))
        return sw_fail(SW_ERR_FORMAT,
                       "'%s', line %" PRId64 ": invalid %s at the byte 0x%02x; save the file as UTF-8",
                       source->file.path, source->line, source->encoding ? source->encoding : "UTF-8",
                       (unsigned char)source->stored.at[0]);
    return SW_OK;
}

sw_status sw_source_open(sw_source *source, const char *path, sw_meter *meter)
{
    enum { GZIP_WRAPPER = 16 };
    char magic[2] = "";
    *source = (sw_source){.meter = meter, .line = 1};
    SW_TRY(sw_file_open(&source->file, path));
    SW_TRY(sw_file_read(&source->file, 0, sw_min(source->file.bytes, sizeof magic), magic));
    if (memcmp(magic, "\x1f\x8b", sizeof magic) == 0) {
        source->packed = malloc(RUN_BYTES);
        if (!source->packed || inflateInit2(&source->inflater, MAX_WBITS + GZIP_WRAPPER) != Z_OK)
            return sw_fail_memory(path);
    }
    return sw_source_read(source);
}

void sw_source_close(sw_source *source)
{
    sw_file_close(&source->file);
    if (source->packed)
        inflateEnd(&source->inflater);
    free(source->packed);
    if (source->encoding)
        iconv_close(source->converter);
    free(source->stored.at);
    free(source->text.at);
    *source = (sw_source){0};
}
