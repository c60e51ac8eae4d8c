#include "formats/ranks.h"

#include "base/error.h"
#include "base/numbers.h"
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

/* Each rank's value is the largest in its own place. */
sw_status sw_ranks_sum(sw_context *context, uint64_t *value)
{
    enum { RUN = 1024 };
    uint64_t sum = 0;
    for (int first = 0; context && first < sw_context_n_ranks(context); first += RUN) {
        int64_t values[RUN], count = sw_min(RUN, sw_context_n_ranks(context) - first);
        for (int64_t i = 0; i < count; i++)
            values[i] = first + i == sw_context_rank(context) ? (int64_t)*value : INT64_MIN;
        SW_TRY(sw_agree_max(context, values, (size_t)count));
        for (int64_t i = 0; i < count; i++)
            sum += (uint64_t)values[i];
    }
    *value = context ? sum : *value;
    return SW_OK;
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

/* No word waits for the one before it, which makes this several times as fast as sw_digest(). */
void sw_digest_add_to_rest(sw_shared_digest *digest, int64_t index, const void *data, size_t bytes)
{
    const uint64_t key_step = UINT64_C(0xd1342543de82ef95); /* unrelated to sw_random()'s own step */
    const unsigned char *at = data, *end = at + bytes;
    uint64_t key = sw_random(digest->sample, (uint64_t)index), sum = 0;
    for (uint64_t word; (size_t)(end - at) >= sizeof word; at += sizeof word, key += key_step) {
        memcpy(&word, at, sizeof word);
        sum += sw_random(key, word);
    }
    digest->rest += sw_digest(sum, at, (size_t)(end - at));
}
