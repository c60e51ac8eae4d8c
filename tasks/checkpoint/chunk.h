/* A chunk: the buffer in which a bounded piece of a part travels between a rank that sees a checkpoint's
 * folder and one that does not. The receiver asks for each, so nothing piles up inside MPI. */
#ifndef SW_TASKS_CHECKPOINT_CHUNK_H
#define SW_TASKS_CHECKPOINT_CHUNK_H

#include "context/context.h"
#include "formats/checkpoint/intersection.h"

/* A rank has at most SW_MOST_CHUNKS, which fit the room that every plan leaves for reading and writing files.
 */
enum { SW_CHUNK_BYTES = 512 << 10, SW_MOST_CHUNKS = 3 };

typedef struct sw_chunk {
    struct sw_chunk *next_abandoned;

    struct sw_chunk_request {
        bool is_wanted; /* false ends the transfer, and gets no answer */
        size_t part;    /* on loading, this and the next say what is wanted */
        sw_intersection intersection;
    } request;

    /* The answer. */
    int64_t bytes; /* negative if the sender has failed, which ends the transfer too */
    uint32_t checksum;
    float data[SW_CHUNK_BYTES / sizeof(float)];
} sw_chunk;

/* Returns `n` zeroed chunks in a row, or NULL without memory. */
sw_chunk *sw_chunks_create(int n);

/* In a job that has failed they stay until the process ends, as MPI may yet write there. */
void sw_chunks_destroy(sw_chunk *chunks, const sw_context *context);

/* The messages for sw_transport_exchange(), whose one address is that of the first chunk. `bytes` is the
 * most data that the answer can have. */
sw_message sw_chunk_request(int index, int peer, bool send);
sw_message sw_chunk_answer(int index, int peer, bool send, int64_t bytes);

#endif
