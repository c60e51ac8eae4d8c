/* A draft that is written in large runs. */
#ifndef SW_FORMATS_TEXT_SINK_H
#define SW_FORMATS_TEXT_SINK_H

#include "formats/bytes.h"
#include "formats/file.h"

/* A zeroed one is closed, and opening its draft opens it. */
typedef struct sw_sink {
    sw_draft draft;
    sw_bytes pending;
    int64_t bytes;
} sw_sink;

sw_status sw_sink_write(sw_sink *sink, const void *data, size_t bytes);
sw_status sw_sink_flush(sw_sink *sink);
void sw_sink_close(sw_sink *sink);

#endif
