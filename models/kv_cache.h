/* Attention for decoding: samples are consecutive tokens of one text, and see those before them in a cache.
 *
 * The operation writes to the cache, which the graph does not know of. So the samples of a run must all be in
 * one tile on one rank. Starting again at position 0 starts a new text. */
#ifndef SW_MODELS_KV_CACHE_H
#define SW_MODELS_KV_CACHE_H

#include <shardweave/ops.h>

#include "base/list.h"

/* Starts zeroed but for its length. */
typedef struct sw_kv_cache {
    int64_t length; /* positions are below it */
    SW_LIST(struct sw_kv_layer) layers;
    bool out_of_memory;
} sw_kv_cache;

/* Adds a layer to the cache. q is [1, H D], k and v are [1, G D], and `positions` is SW_I32 [1]. */
sw_value *sw_cached_attention(sw_graph *graph, sw_kv_cache *cache, sw_value *q, sw_value *k, sw_value *v,
                              sw_value *positions, const sw_attention_options *options);

/* Once the graph is declared, on the rank that has the samples. A resident cache is held against the budget,
 * and the planner then counts it. Another takes memory as it fills. */
sw_status sw_kv_cache_allocate(sw_kv_cache *cache, bool is_resident);
void sw_kv_cache_free(sw_kv_cache *cache);

#endif
