/* A text file as a stream of valid UTF-8. This is the one place where a file's bytes become text. They are
 * UTF-8 unless a byte-order mark says UTF-16 or UTF-32, and they may be compressed. */
#ifndef SW_FORMATS_SOURCE_H
#define SW_FORMATS_SOURCE_H

#include "formats/unpack.h"
#include "formats/utf8.h"

#include <iconv.h>

/* The most text that is held at once: a JSON record, or a stretch of plain text with no break in it. */
enum { SW_MAX_LINE_MIB = 64, SW_MAX_LINE_BYTES = SW_MAX_LINE_MIB << 20 };

/* A zeroed one is closed. */
typedef struct sw_source {
    sw_file file;
    sw_unpacker *unpacker;
    const char *encoding; /* NULL for UTF-8 */
    iconv_t converter;
    sw_bytes stored; /* read, but not yet a whole character */
    int64_t line;    /* of the end of `text`, from 1 */

    sw_bytes text; /* the caller drops from its front what it has used */
    bool ended;
} sw_source;

/* Reads the first run. Do not move the source, and close it whatever the result. `meter` counts the file's
 * bytes, and must outlive it. */
sw_status sw_source_open(sw_source *source, const char *path, sw_meter *meter);
void sw_source_close(sw_source *source);

/* Appends a run of the file to `text`, without a leading byte-order mark, and sets `ended` after the last. */
sw_status sw_source_read(sw_source *source);

int64_t sw_count_lines(sw_string_view text);

#endif
