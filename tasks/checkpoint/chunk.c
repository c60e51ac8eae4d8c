#include "tasks/checkpoint/chunk.h"

#include <stdatomic.h>
#include <stddef.h>
#include <stdlib.h>

static sw_chunk *_Atomic abandoned;

sw_chunk *sw_chunks_create(int n)
{
    return calloc((size_t)n, sizeof(sw_chunk));
}

void sw_chunks_destroy(sw_chunk *chunks, const sw_context *context)
{
    if (chunks && sw_watchdog_has_failed(context->watchdog))
        chunks->next_abandoned = atomic_exchange(&abandoned, chunks);
    else
        free(chunks);
}

static sw_message message_of(int index, int peer, bool send, size_t begin, size_t end)
{
    return (sw_message){peer, send, .offset_bytes = (int64_t)((size_t)index * sizeof(sw_chunk) + begin),
                        .bytes = (int64_t)(end - begin)};
}

sw_message sw_chunk_request(int index, int peer, bool send)
{
    return message_of(index, peer, send, offsetof(sw_chunk, request), offsetof(sw_chunk, bytes));
}

sw_message sw_chunk_answer(int index, int peer, bool send, int64_t bytes)
{
    return message_of(index, peer, send, offsetof(sw_chunk, bytes),
                      offsetof(sw_chunk, data) + (size_t)sw_max(bytes, 0));
}
