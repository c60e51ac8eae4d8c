/* Attention's bf16 products on AVX-512. */
#include "codelets/cpu/vector/attention_pairs.h"

static void load_keys(const head *h, float *keyed, head_rows from, sw_range keys)
{
    if (sw_length(keys) > 0)
        load_forms(h, keyed, across_at(h, keyed, 0), from, widened(keys, 2), keys, h->problem->key_mask);
}

static void dot_keys(const head *h, float *block, const float *keyed, sw_range keys, const float *queried_t,
                     float factor)
{
    int64_t words = h->width / 2;
    multiply_blocks(&(block_product){block, keyed + keys.begin * words, queried_t, words, 1, sw_length(keys),
                                     sw_ceil_div(h->problem->head_dim, 2), QUERIES, .factor = factor});
}

static void sum_over_keys(const head *h, const float *keyed, sw_range keys, const float *block)
{
    sw_range span = widened(keys, 2);
    pair_keys(h, block, keys, span);
    multiply_blocks(&(block_product){h->sums_t, across_at(h, keyed, span.begin), h->spare, 1, h->width,
                                     h->problem->head_dim, sw_length(span) / 2, QUERIES, .adds = true});
}

static void sum_over_queries(const head *h, float *sums, sw_range keys, const float *block,
                             const float *queried, int64_t count)
{
    pair_queries(h, block, sw_length(keys), count);
    multiply_blocks(&(block_product){sums + keys.begin * h->width, h->spare, queried, QUERIES / 2, 1,
                                     sw_length(keys), sw_ceil_div(count, 2), h->width, .adds = true});
}

const sw_attention_kernels sw_attention_in_pairs = {attention_forward, attention_backward};
