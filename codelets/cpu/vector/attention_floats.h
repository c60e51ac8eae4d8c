/* Attention with fp32 products. Keys and queries are loaded as dense rows. */
#ifndef SW_CODELETS_CPU_VECTOR_ATTENTION_FLOATS_H
#define SW_CODELETS_CPU_VECTOR_ATTENTION_FLOATS_H

#include "codelets/cpu/vector/attention.h"

static void load_rows(const head *h, float *to, head_rows from, sw_range rows)
{
    const int64_t d = h->problem->head_dim, width = h->width;
    for (int64_t r = rows.begin; r < rows.end; r++) {
        fetch_next_head(row_at(from, r), d);
        for (int64_t i = 0; i < width; i += LANES)
            vec_write(to + r * width + i, i < d ? vec_load(row_at(from, r), i, d) : vec_all(0));
    }
}

static void load_keys(const head *h, float *keyed, head_rows from, sw_range keys)
{
    load_rows(h, keyed, from, keys);
    for (int64_t key = keys.begin; h->problem->key_mask && key < keys.end; key++)
        if (!h->problem->key_mask[key])
            clear_rows(h, keyed + key * h->width, 1);
}

static void load_block(const head *h, float *queried, float *queried_t, head_rows from, int64_t count)
{
    load_rows(h, queried, from, (sw_range){0, count});
    clear_rows(h, queried + count * h->width, QUERIES - count);
    transpose(queried_t, queried, QUERIES, h->width);
}

static void dot_keys(const head *h, float *block, const float *keyed, sw_range keys, const float *queried_t,
                     float factor)
{
    multiply_blocks(&(block_product){block, keyed + keys.begin * h->width, queried_t, h->width, 1,
                                     sw_length(keys), h->problem->head_dim, QUERIES, .factor = factor});
}

static void sum_over_keys(const head *h, const float *keyed, sw_range keys, const float *block)
{
    multiply_blocks(&(block_product){h->sums_t, keyed + keys.begin * h->width, block, 1, h->width,
                                     h->problem->head_dim, sw_length(keys), QUERIES, .adds = true});
}

static void sum_over_queries(const head *h, float *sums, sw_range keys, const float *block,
                             const float *queried, int64_t count)
{
    multiply_blocks(&(block_product){sums + keys.begin * h->width, block, queried, QUERIES, 1,
                                     sw_length(keys), count, h->width, .adds = true});
}

#endif
