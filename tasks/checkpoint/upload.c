#include "tasks/checkpoint/upload.h"

#include "base/progress.h"

#include <inttypes.h>

/* A chunk carries the checksum of its block up to its own end, which the sender needs anyway. */
_Static_assert(SW_CHECKSUM_BLOCK_BYTES % SW_CHUNK_BYTES == 0, "a chunk lies within one block");

/* Parts are synced this many at a time, so that few senders wait for the disk and few files are open. */
enum { MOST_OPEN_PARTS = 24 };

static sw_status exchange(const sw_save_rules *rules, sw_chunk *chunks, const sw_message *messages, size_t n)
{
    SW_TRY(sw_watchdog_status(rules->context->watchdog));
    return sw_save_tell_job(rules, sw_transport_exchange(rules->transport, messages, n, (void *[]){chunks}));
}

/* ---- Sending ---- */

typedef struct sender {
    const sw_save_rules *rules;
    sw_snapshot *snapshot;
    sw_spool *spool;
    sw_chunk *chunk;
    int64_t sent;   /* bytes of the part */
    bool has_ended; /* rank 0 will ask for no more */
} sender;

static sw_status send_chunk(sender *s)
{
    sw_chunk *chunk = s->chunk;
    s->has_ended = true;
    SW_TRY(exchange(s->rules, chunk, (sw_message[]){sw_chunk_request(0, 0, false)}, 1));
    if (!chunk->request.is_wanted)
        return sw_fail(SW_ERR_IO, "rank 0 could not take this rank's part");
    SW_TRY(exchange(s->rules, chunk, (sw_message[]){sw_chunk_answer(0, 0, true, chunk->bytes)}, 1));
    return SW_OK;
}

static sw_status send_data(sender *s)
{
    sw_chunk *chunk = s->chunk;
    uint32_t *checksum = &s->snapshot->checksums[s->sent / SW_CHECKSUM_BLOCK_BYTES];
    chunk->checksum = *checksum = sw_checksum_extend(*checksum, chunk->data, chunk->bytes);
    SW_TRY(send_chunk(s));
    s->sent += chunk->bytes;
    s->has_ended = s->sent == s->snapshot->bytes;
    chunk->bytes = 0;
    return SW_OK;
}

static sw_status send_from_spool(sender *s)
{
    s->chunk->bytes = sw_spool_take(s->spool, s->chunk->data);
    return send_data(s);
}

/* Nothing is sent until the spool is full, so the slots wait for the link as little as they can. */
static sw_status fill_spool(void *user, const void *data, int64_t bytes)
{
    sender *s = user;
    for (int64_t done = 0, n; done < bytes; done += n)
        if ((n = sw_spool_put(s->spool, (const char *)data + done, bytes - done)) == 0)
            SW_TRY(send_from_spool(s));
    sw_note_progress();
    return SW_OK;
}

/* For a rank whose spool has no capacity. */
static sw_status fill_chunks(void *user, const void *data, int64_t bytes)
{
    sender *s = user;
    sw_chunk *chunk = s->chunk;
    for (int64_t done = 0, n; done < bytes; done += n) {
        n = sw_min(bytes - done, SW_CHUNK_BYTES - chunk->bytes);
        memcpy((char *)chunk->data + chunk->bytes, (const char *)data + done, (size_t)n);
        chunk->bytes += n;
        if (chunk->bytes == SW_CHUNK_BYTES || s->sent + chunk->bytes == s->snapshot->bytes)
            SW_TRY(send_data(s));
    }
    return SW_OK;
}

sw_status sw_upload_send(sw_save *save, const sw_save_rules *rules)
{
    sender s = {rules, &save->snapshot, &save->spool, .chunk = save->chunks};
    sw_spool_open(s.spool);
    sw_status status = sw_snapshot_write(s.snapshot, s.spool->capacity ? fill_spool : fill_chunks, &s, SW_OK);
    while (status == SW_OK && !s.has_ended)
        status = send_from_spool(&s);
    sw_error failure = {0};
    sw_error_keep(&failure, status);
    sw_spool_close(s.spool);
    if (!s.has_ended) {
        s.chunk->bytes = -1;
        sw_error_keep(&failure, send_chunk(&s));
    }
    return sw_error_raise(&failure);
}

/* ---- Receiving ---- */

typedef struct arrival {
    int rank;
    int64_t left_bytes;
    sw_draft file;
    int64_t written;
    uint32_t checksum; /* of what the current block has so far */
} arrival;

typedef struct receiver {
    const sw_save_rules *rules;
    sw_chunk *chunks;
    arrival arrivals[MOST_OPEN_PARTS];
    int n_arrivals;
    sw_error failure;
} receiver;

static sw_status take_chunk(arrival *from, const sw_chunk *chunk)
{
    int64_t bytes = sw_min(from->left_bytes, SW_CHUNK_BYTES);
    from->left_bytes = chunk->bytes < 0 ? 0 : from->left_bytes - bytes;
    if (chunk->bytes < 0)
        return SW_OK;
    from->checksum =
        sw_checksum_extend(from->written % SW_CHECKSUM_BLOCK_BYTES ? from->checksum : 0, chunk->data, bytes);
    if (chunk->bytes != bytes || chunk->checksum != from->checksum)
        return sw_fail(SW_ERR_IO,
                       "bytes %" PRId64 " to %" PRId64
                       " of rank %d's part were damaged on their way to rank 0",
                       from->written, from->written + bytes - 1, from->rank);
    from->written += bytes;
    return sw_draft_write(&from->file, chunk->data, (size_t)bytes);
}

/* Takes one chunk from each of the first few senders that have any left, or after a failure tells them to
 * stop. It fails only if the job has. */
static sw_status take_turn(receiver *r, int *n_served)
{
    arrival *served[SW_MOST_CHUNKS];
    sw_message messages[2 * SW_MOST_CHUNKS];
    bool is_wanted = r->failure.status == SW_OK;
    int n = 0;
    size_t n_messages = 0;
    for (arrival *from = r->arrivals; from < r->arrivals + r->n_arrivals && n < SW_MOST_CHUNKS; from++) {
        if (from->left_bytes == 0)
            continue;
        r->chunks[n].request.is_wanted = is_wanted;
        messages[n_messages++] = sw_chunk_request(n, from->rank, true);
        if (is_wanted)
            messages[n_messages++] = sw_chunk_answer(n, from->rank, false, SW_CHUNK_BYTES);
        else
            from->left_bytes = 0;
        served[n++] = from;
    }
    SW_TRY(exchange(r->rules, r->chunks, messages, n_messages));
    for (int i = 0; is_wanted && i < n; i++)
        sw_error_keep(&r->failure, take_chunk(served[i], &r->chunks[i]));
    *n_served = n;
    return SW_OK;
}

static void take_parts(receiver *r)
{
    sw_status status = SW_OK;
    for (int n_served = r->n_arrivals; status == SW_OK && n_served > 0;)
        status = take_turn(r, &n_served);
    sw_error_keep(&r->failure, status);
    for (arrival *from = r->arrivals; from < r->arrivals + r->n_arrivals; from++)
        sw_error_keep(&r->failure, sw_part_finish(&from->file, r->failure.status));
    r->n_arrivals = 0;
}

sw_status sw_upload_receive(sw_save *save, const sw_save_rules *rules, const char *draft, sw_status status)
{
    receiver r = {rules, .chunks = save->chunks};
    sw_error_keep(&r.failure, status);
    for (int rank = 1; rank < rules->context->n_ranks; rank++) {
        if (!save->uploads[rank])
            continue;
        arrival *from = &r.arrivals[r.n_arrivals++];
        *from = (arrival){rank, .left_bytes = save->sizes[rank].bytes};
        if (r.failure.status == SW_OK)
            sw_error_keep(&r.failure, sw_draft_open(&from->file, draft, sw_part_name_of(rank).text));
        if (r.n_arrivals == MOST_OPEN_PARTS)
            take_parts(&r);
    }
    take_parts(&r);
    return sw_error_raise(&r.failure);
}
