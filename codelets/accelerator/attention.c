#include "codelets/accelerator/attention.h"

sw_status sw_attend(sw_worker *worker, const sw_attention_arguments *p)
{
    sw_stream *stream = (sw_stream *)worker;
    bool done = false;
    SW_TRY(sw_stream_flush(worker));
    if (stream->driver->attend && !stream->is_plain)
        sw_error_keep(&stream->failure, stream->driver->attend(stream, p, &done));
    SW_TRY(sw_error_raise(&stream->failure));
    if (done)
        return SW_OK;
    int64_t chunks = sw_ceil_div(p->head_dim, SW_HEAD_CHUNK);
    int64_t for_queries = sw_groups_for(p->own_queries * p->heads * chunks);
    if (!p->d_out.address)
        return sw_launch(worker, "attention_forward", for_queries, p, sizeof *p);
    sw_launch(worker, "attention_backward_queries", for_queries, p, sizeof *p);
    return sw_launch(worker, "attention_backward_keys", sw_groups_for(p->own_keys * p->kv_heads * chunks), p,
                     sizeof *p);
}
