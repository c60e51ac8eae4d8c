#include "models/kv_cache.h"

#include <shardweave/context.h>
#include <shardweave/custom.h>

#include "base/error.h"
#include "base/numbers.h"
#include "models/vectors.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { QUERIES, KEYS, VALUES, POSITIONS };

/* A ring: position p is in slot p % slots. With a sliding window, a query thus sees all that is there. */
typedef struct sw_kv_layer {
    int64_t heads, kv_heads, head_dim, slots;
    float scale;
    float *keys, *values; /* [kv_heads, slots, head_dim] */
} sw_kv_layer;

typedef struct attributes {
    const sw_kv_cache *cache;
    size_t layer;
} attributes;

static const sw_kv_layer *layer_of(const attributes *node)
{
    return &node->cache->layers.at[node->layer];
}

/* `to` is the layer's keys or values, and `row` is [kv_heads, head_dim]. */
static void remember(const sw_kv_layer *layer, float *to, int64_t position, const float *row)
{
    for (int64_t head = 0; head < layer->kv_heads; head++)
        memcpy(to + (head * layer->slots + position % layer->slots) * layer->head_dim,
               row + head * layer->head_dim, (size_t)layer->head_dim * sizeof *row);
}

/* One head of one query, over the first n slots. */
static void attend(const sw_kv_layer *layer, int64_t head, int64_t n, const float *query, float *weights,
                   float *out)
{
    int64_t dim = layer->head_dim, first = head / (layer->heads / layer->kv_heads) * layer->slots * dim;
    float largest = -INFINITY, sum = 0;
    for (int64_t slot = 0; slot < n; slot++) {
        weights[slot] = layer->scale * sw_dot(query, layer->keys + first + slot * dim, dim);
        largest = weights[slot] > largest ? weights[slot] : largest;
    }
    for (int64_t slot = 0; slot < n; slot++) /* the floor keeps subnormals, which are slow, out of the sums */
        sum += weights[slot] = weights[slot] < largest - 64 ? 0 : expf(weights[slot] - largest);
    memset(out, 0, (size_t)dim * sizeof *out);
    for (int64_t slot = 0; slot < n; slot++)
        sw_add_scaled(out, weights[slot] / sum, layer->values + first + slot * dim, dim);
}

static sw_status forward(const sw_tile *tile)
{
    const sw_kv_layer *layer = layer_of(tile->attributes);
    if (tile->first_row != 0 || !layer->keys)
        return sw_fail(SW_ERR_STATE, "the tokens of one run are spread over several tiles or ranks");
    for (int64_t row = 0; row < tile->rows; row++) {
        int64_t position = tile->integers[POSITIONS][row];
        remember(layer, layer->keys, position, tile->in[KEYS] + row * tile->width[KEYS]);
        remember(layer, layer->values, position, tile->in[VALUES] + row * tile->width[VALUES]);
        for (int64_t head = 0; head < layer->heads; head++) {
            int64_t at = row * tile->out_width + head * layer->head_dim;
            attend(layer, head, sw_min(position + 1, layer->slots), tile->in[QUERIES] + at, tile->scratch,
                   tile->out + at);
        }
    }
    return SW_OK;
}

static sw_status shape_rule(sw_shapes *shapes)
{
    const attributes *node = shapes->attributes;
    shapes->tiled_axes = 1;
    shapes->index_end[POSITIONS] = node->cache->length;
    shapes->scratch_bytes = layer_of(node)->slots * (int64_t)sizeof(float);
    return SW_OK;
}

static const sw_operation cached_attention = {
    .size = sizeof cached_attention,
    .name = "attention",
    .inputs = {SW_TAKE_ROWS, SW_TAKE_ROWS, SW_TAKE_ROWS, [POSITIONS] = SW_TAKE_INTEGERS},
    .shape_rule = shape_rule,
    .cpu = {.forward = forward},
};

sw_value *sw_cached_attention(sw_graph *graph, sw_kv_cache *cache, sw_value *q, sw_value *k, sw_value *v,
                              sw_value *positions, const sw_attention_options *options)
{
    sw_kv_layer layer = {.heads = options->heads,
                         .kv_heads = options->kv_heads,
                         .head_dim = sw_value_n_elements(q) / options->heads,
                         .slots = options->window ? sw_min(options->window, cache->length) : cache->length,
                         .scale = (float)options->scale};
    const attributes node = {cache, cache->layers.n};
    if (!SW_PUSH(cache->layers, layer)) {
        cache->out_of_memory = true;
        return q;
    }
    return sw_apply(graph, &cached_attention, (sw_value *[]){q, k, v, positions}, &node, sizeof node);
}

static sw_status check_budget(const sw_kv_cache *cache)
{
    double bytes = 0;
    SW_EACH (layer, cache->layers)
        bytes += 2.0 * (double)layer->slots * (double)(layer->kv_heads * layer->head_dim) * sizeof(float);
    char what[96];
    snprintf(what, sizeof what, "a text of %" PRId64 " positions (the prompt and --max-tokens)",
             cache->length);
    return bytes > SW_MIB ? sw_memory_check((int64_t)fmin(bytes, 0x1p62), what) : SW_OK;
}

sw_status sw_kv_cache_allocate(sw_kv_cache *cache, bool is_resident)
{
    if (is_resident)
        SW_TRY(check_budget(cache));
    SW_EACH (layer, cache->layers) {
        size_t slot_bytes = (size_t)(layer->kv_heads * layer->head_dim) * sizeof(float);
        layer->keys = calloc((size_t)layer->slots, slot_bytes);
        layer->values = calloc((size_t)layer->slots, slot_bytes);
        cache->out_of_memory |= !layer->keys || !layer->values;
        if (is_resident && !cache->out_of_memory) {
            explicit_bzero(layer->keys, (size_t)layer->slots * slot_bytes);
            explicit_bzero(layer->values, (size_t)layer->slots * slot_bytes);
        }
    }
    if (cache->out_of_memory)
        return sw_fail(SW_ERR_MEMORY,
                       "out of memory for the keys and values of %" PRId64
                       " positions; ask for a shorter text",
                       cache->length);
    return SW_OK;
}

void sw_kv_cache_free(sw_kv_cache *cache)
{
    SW_EACH (layer, cache->layers) {
        free(layer->keys);
        free(layer->values);
    }
    free(cache->layers.at);
    *cache = (sw_kv_cache){0};
}
