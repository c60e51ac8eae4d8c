/* Attention with bf16 products, on AVX-512. A word holds two elements that are neighbours in the sum, so rows
 * are loaded in two forms, each half the size of the fp32 one: paired along the row, for sums over a head's
 * elements, and paired with the next row, for sums over keys or queries. */
#include "codelets/cpu/vector/words.h"

#define TILE_MULTIPLY_ADD(a, b, sum) add_products(sum, a, b, true)
#include "codelets/cpu/vector/attention.h"

/* The elements of a row that count: none if it is not wanted, or is padding. */
INLINE int64_t length_of(const head *h, int64_t row, sw_range wanted, const int32_t *mask)
{
    return row >= wanted.begin && row < wanted.end && (!mask || mask[row]) ? h->problem->head_dim : 0;
}

/* Rows r and r + 1, of which so many elements count, unless they are `whole`. */
INLINE void load_pair(float *along, float *across, int64_t width, head_rows from, int64_t r,
                      const int64_t lengths[2], bool whole)
{
    for (int64_t i = 0; i < width; i += LANES) {
        __m256i first = load_halves(sw_array_at(row_at(from, r), i), whole ? LANES : lengths[0] - i);
        __m256i second = load_halves(sw_array_at(row_at(from, r + 1), i), whole ? LANES : lengths[1] - i);
        memcpy((char *)along + 2 * i, &first, sizeof first);
        memcpy((char *)along + 2 * (width + i), &second, sizeof second);
        vec_write(across + i, interleave(first, second));
    }
}

/* Fills `rows`, which begin and end at even numbers, of along [., width / 2] and across [. / 2, width]. */
static void load_forms(const head *h, float *along, float *across, head_rows from, sw_range rows,
                       sw_range wanted, const int32_t *mask)
{
    const int64_t width = h->width, d = h->problem->head_dim;
    head_rows narrow = {{from.first.data, SW_BF16}, from.stride};
    for (int64_t r = rows.begin; r < rows.end; r += 2) {
        int64_t lengths[2] = {length_of(h, r, wanted, mask), length_of(h, r + 1, wanted, mask)},
                at = r / 2 * width;
        fetch_next_head(row_at(from, r), d);
        fetch_next_head(row_at(from, r + 1), d);
        if (from.first.dtype == SW_BF16 &&
            lengths[0] + lengths[1] == 2 * width) /* the usual, without masks */
            load_pair(along + at, across + at, width, narrow, r, lengths, true);
        else
            load_pair(along + at, across + at, width, from, r, lengths, false);
    }
}

static sw_range whole_pairs(sw_range rows)
{
    return (sw_range){rows.begin / 2 * 2, sw_round_up(rows.end, 2)};
}

/* Where the second form of the keys or values begins. */
static int64_t across_at(const head *h)
{
    return sw_ceil_div(h->problem->n_keys, 2) * h->width;
}

static void load_keys(const head *h, float *keyed, head_rows from, sw_range keys)
{
    if (sw_length(keys) > 0)
        load_forms(h, keyed, keyed + across_at(h), from, whole_pairs(keys), keys, h->problem->key_mask);
}

static void load_block(const head *h, float *queried, float *queried_t, head_rows from, int64_t count)
{
    load_forms(h, h->rows, queried, from, (sw_range){0, QUERIES}, (sw_range){0, count}, NULL);
    transpose(queried_t, h->rows, QUERIES, h->width / 2);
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
    sw_range pairs = whole_pairs(keys);
    for (int64_t key = pairs.begin; key < pairs.end; key += 2)
        for (int64_t i = 0; i < QUERIES; i += LANES) {
            int64_t at = (key - keys.begin) * QUERIES + i;
            vec first = key >= keys.begin ? vec_read(block + at) : vec_all(0);
            vec second = key + 1 < keys.end ? vec_read(block + at + QUERIES) : vec_all(0);
            vec_write(h->spare + (key - pairs.begin) / 2 * QUERIES + i, round_across(first, second));
        }
    multiply_blocks(&(block_product){h->sums_t, keyed + across_at(h) + pairs.begin / 2 * h->width, h->spare,
                                     1, h->width, h->problem->head_dim, sw_length(pairs) / 2, QUERIES,
                                     .adds = true});
}

static void sum_over_queries(const head *h, float *sums, sw_range keys, const float *block,
                             const float *queried, int64_t count)
{
    for (int64_t i = 0; i < sw_length(keys) * QUERIES / 2; i += LANES)
        vec_write(h->spare + i, round_along(vec_read(block + 2 * i), vec_read(block + 2 * i + LANES)));
    multiply_blocks(&(block_product){sums + keys.begin * h->width, h->spare, queried, QUERIES / 2, 1,
                                     sw_length(keys), sw_ceil_div(count, 2), h->width, .adds = true});
}

const sw_attention_kernels sw_attention_in_pairs = {attention_forward, attention_backward};
