/* A text file as a stream of valid UTF-8, whether it is stored so, as UTF-16 or UTF-32, or behind gzip. */
#ifndef SW_FORMATS_FILES_SOURCE_H
#define SW_FORMATS_FILES_SOURCE_H

#include "formats/file.h"
#include "formats/meter.h"
#include "formats/utf8.h"

#include <iconv.h>
#include <zlib.h>

/* The most text that is held at once: a JSON record, or a stretch of plain text with no break in it. */
enum { SW_MAX_LINE_MIB = 64, SW_MAX_LINE_BYTES = SW_MAX_LINE_MIB << 20 };

/* A zeroed one is closed. */
typedef struct sw_source {
    sw_file file;
    int64_t offset; /* of the file's next run */
    sw_meter *meter;
    unsigned char *packed; /* a run of a gzip file; NULL for any other */
    z_stream inflater;
    const char *encoding; /* NULL for UTF-8 */
    iconv_t converter;
    sw_bytes stored; /* read, but not yet a whole character */
    int64_t line;    /* of the end of `text`, from 1 */

    sw_bytes text; /* the caller drops from its front what it has used */
    bool ended;
} sw_source;

/* Close it whatever the result. `meter` counts the file's bytes, and must outlive it. */
sw_status sw_source_open(sw_source *source, const char *path, sw_meter *meter);
void sw_source_close(sw_source *source);

/* Appends a run of the file to `text`, without a leading byte-order mark, and sets `ended` after the last. */
sw_status sw_source_read(sw_source *source);

int64_t sw_count_lines(sw_span text);

#endif
