/* Keeping the ranks together while each reads its own copy of a file. A NULL context is a job of one rank. */
#ifndef SW_FORMATS_RANKS_H
#define SW_FORMATS_RANKS_H

#include <shardweave/context.h>

int sw_ranks_own(const sw_context *context);
int sw_ranks_count(const sw_context *context);

/* Collective. As sw_agree(). */
sw_status sw_ranks_agree(sw_context *context, sw_status status);

/* Collective. As sw_broadcast(). */
sw_status sw_ranks_broadcast(sw_context *context, void *data, size_t bytes);

/* Collective. SW_ERR_MISMATCH unless every rank has rank 0's `digest`. `what` ends the sentence "rank 1
 * differs from rank 0 in". */
sw_status sw_ranks_compare(sw_context *context, uint64_t digest, const char *what);

/* Collective. Replaces `value` by its sum over the ranks, modulo 2^64. */
sw_status sw_ranks_sum(sw_context *context, uint64_t *value);

/* Extends a digest. It tells files apart, but not against someone who sets out to forge one. */
uint64_t sw_digest(uint64_t digest, const void *data, size_t bytes);

/* The digests of data that may be too large for every rank to read it all. Each rank reads the same sample,
 * and its own share of the other blocks. */
typedef struct sw_shared_digest {
    int rank, n_ranks;
    uint64_t sample;
    uint64_t rest; /* a sum over this rank's blocks, so the total does not depend on who read which */
} sw_shared_digest;

/* Adds a block that is not part of the sample. `index` is its place in the data. */
void sw_digest_add_to_rest(sw_shared_digest *digest, int64_t index, const void *data, size_t bytes);

#endif
