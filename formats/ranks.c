#include "formats/ranks.h"

#include "base/error.h"
#include "base/random.h"

#include <string.h>

int sw_ranks_own(const sw_context *context)
{
    return context ? sw_context_rank(context) : 0;
}

int sw_ranks_count(const sw_context *context)
{
    return context ? sw_context_n_ranks(context) : 1;
}

sw_status sw_ranks_agree(sw_context *context, sw_status status)
{
    return context ? sw_agree(context, status) : status;
}

sw_status sw_ranks_broadcast(sw_context *context, void *data, size_t bytes)
{
    return context ? sw_broadcast(context, data, bytes) : SW_OK;
}

sw_status sw_ranks_compare(sw_context *context, uint64_t digest, const char *what)
{
    if (!context)
        return SW_OK;
    uint64_t rank_0s = digest;
    SW_TRY(sw_broadcast(context, &rank_0s, sizeof rank_0s));
    sw_status status = SW_OK;
    if (digest != rank_0s)
        status = sw_fail(SW_ERR_MISMATCH, "rank %d differs from rank 0 in %s; give every rank the same",
                         sw_context_rank(context), what);
    return sw_agree(context, status);
}

uint64_t sw_digest(uint64_t digest, const void *data, size_t bytes)
{
    const unsigned char *at = data, *end = at + bytes;
    for (uint64_t word; (size_t)(end - at) >= sizeof word; at += sizeof word) {
        memcpy(&word, at, sizeof word);
        digest = sw_random(digest, word);
    }
    for (; at < end; at++)
        digest = sw_random(digest, *at);
    return digest;
}
