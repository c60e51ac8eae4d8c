#include "tasks/checkpoint/download.h"

static sw_status exchange(sw_context *context, sw_chunk *chunks, const sw_message *messages, size_t n)
{
    SW_TRY(sw_context_check(context));
    return sw_context_break(context,
                            sw_transport_exchange(context->transport, messages, n, (void *[]){chunks}));
}

/* ---- Asking ---- */

static sw_status fetch_chunk(const sw_download *download, size_t part, sw_intersection intersection,
                             float *out)
{
    sw_chunk *chunk = download->chunk;
    int64_t bytes = sw_intersection_count(intersection) * (int64_t)sizeof *out;
    if (bytes == 0)
        return SW_OK;
    chunk->request = (struct sw_chunk_request){true, part, intersection};
    const sw_message messages[] = {sw_chunk_request(0, download->server, true),
                                   sw_chunk_answer(0, download->server, false, bytes)};
    SW_TRY(exchange(download->context, chunk, messages, SW_COUNT(messages)));
    if (chunk->bytes < 0)
        return sw_fail(SW_ERR_IO, "rank %d could not read the checkpoint for this rank", download->server);
    if (chunk->bytes != bytes || chunk->checksum != sw_checksum_extend(0, chunk->data, bytes))
        return sw_fail(SW_ERR_IO, "values of the checkpoint were damaged on their way from rank %d",
                       download->server);
    sw_intersection_unpack(intersection, chunk->data, out);
    return SW_OK;
}

sw_status sw_download_read(const sw_download *download, size_t part, sw_intersection intersection, float *out)
{
    const sw_range wanted = intersection.wanted;
    for (int64_t at = wanted.begin; at < wanted.end; at = intersection.wanted.end) {
        intersection.wanted =
            (sw_range){at, sw_min(at + (int64_t)SW_COUNT(download->chunk->data), wanted.end)};
        SW_TRY(fetch_chunk(download, part, intersection, out + (at - wanted.begin)));
    }
    return SW_OK;
}

sw_status sw_download_end(const sw_download *download)
{
    SW_TRY(sw_context_check(download->context)); /* otherwise MPI may still have the chunk */
    download->chunk->request.is_wanted = false;
    return exchange(download->context, download->chunk,
                    (sw_message[]){sw_chunk_request(0, download->server, true)}, 1);
}

/* ---- Serving. Each chunk serves one rank to its end, and then the next that waits. ---- */

typedef struct server {
    sw_context *context;
    const sw_checkpoint *checkpoint;
    const bool *sees;
    sw_chunk *chunks;
    int next_rank;
    struct client {
        bool is_active;
        int rank;
        sw_part_reader reader;
    } clients[SW_MOST_CHUNKS];
    sw_error failure; /* of reading, after which the ranks are still answered */
} server;

static sw_status fill_chunk(const server *s, sw_part_reader *reader, sw_chunk *chunk)
{
    const sw_intersection intersection = chunk->request.intersection;
    chunk->bytes = -1;
    SW_TRY(
        sw_part_reader_open(reader, &s->checkpoint->manifest, s->checkpoint->path.text, chunk->request.part));
    SW_TRY(sw_intersection_pack(&reader->file, intersection, chunk->data));
    chunk->bytes = sw_intersection_count(intersection) * (int64_t)sizeof *chunk->data;
    chunk->checksum = sw_checksum_extend(0, chunk->data, chunk->bytes);
    return SW_OK;
}

static sw_status take_requests(server *s, size_t *n)
{
    sw_message messages[SW_MOST_CHUNKS];
    *n = 0;
    for (int i = 0; i < SW_MOST_CHUNKS; i++) {
        struct client *client = &s->clients[i];
        while (!client->is_active && s->next_rank < s->context->n_ranks) {
            client->rank = s->next_rank++;
            client->is_active = !s->sees[client->rank];
        }
        if (client->is_active)
            messages[(*n)++] = sw_chunk_request(i, client->rank, false);
    }
    return exchange(s->context, s->chunks, messages, *n);
}

static sw_status answer_requests(server *s)
{
    sw_message messages[SW_MOST_CHUNKS];
    size_t n = 0;
    for (int i = 0; i < SW_MOST_CHUNKS; i++) {
        struct client *client = &s->clients[i];
        client->is_active &= s->chunks[i].request.is_wanted;
        if (!client->is_active)
            continue;
        sw_error_keep(&s->failure, fill_chunk(s, &client->reader, &s->chunks[i]));
        messages[n++] = sw_chunk_answer(i, client->rank, true, s->chunks[i].bytes);
    }
    return exchange(s->context, s->chunks, messages, n);
}

sw_status sw_download_serve(sw_context *context, const sw_checkpoint *checkpoint, const bool *sees,
                            sw_chunk *chunks)
{
    server s = {context, checkpoint, sees, .chunks = chunks};
    sw_status status = SW_OK;
    for (size_t n_requests = 1; status == SW_OK && n_requests > 0;)
        if ((status = take_requests(&s, &n_requests)) == SW_OK)
            status = answer_requests(&s);
    for (int i = 0; i < SW_MOST_CHUNKS; i++)
        sw_file_close(&s.clients[i].reader.file);
    return status == SW_OK ? sw_error_raise(&s.failure) : status;
}
