#include "formats/text/sink.h"

#include "base/error.h"

#include <stdlib.h>

enum { MOST_PENDING_BYTES = 128 * 1024 };

sw_status sw_sink_flush(sw_sink *sink)
{
    SW_TRY(sw_draft_write(&sink->draft, sink->pending.at, sink->pending.n));
    sink->pending.n = 0;
    return SW_OK;
}

sw_status sw_sink_write(sw_sink *sink, const void *data, size_t bytes)
{
    sink->bytes += (int64_t)bytes;
    if (sink->pending.n + bytes < MOST_PENDING_BYTES)
        return sw_bytes_append(&sink->pending, (sw_string_view){data, bytes});
    SW_TRY(sw_sink_flush(sink));
    return sw_draft_write(&sink->draft, data, bytes);
}

void sw_sink_close(sw_sink *sink)
{
    sw_draft_close(&sink->draft);
    free(sink->pending.at);
    *sink = (sw_sink){0};
}
