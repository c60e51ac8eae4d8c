/* Attention with bf16 products: what AVX-512 and AMX share. A word holds two elements that are neighbours in
 * the sum, so rows are loaded in two forms, each half the size of the fp32 one: paired along the row, for
 * sums over a head's elements, and paired with the next row, for sums over keys or queries. */
#ifndef SW_CODELETS_CPU_VECTOR_ATTENTION_PAIRS_H
#define SW_CODELETS_CPU_VECTOR_ATTENTION_PAIRS_H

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

/* The least range that holds `rows` and begins and ends at multiples of `unit`. */
static sw_range widened(sw_range rows, int64_t unit)
{
    return (sw_range){rows.begin / unit * unit, sw_round_up(rows.end, unit)};
}

/* The second form of the keys or values, from an even key on. */
static float *across_at(const head *h, const float *keyed, int64_t key)
{
    return (float *)keyed + (sw_attention_key_rows(h->problem->n_keys) + key) / 2 * h->width;
}

static void load_block(const head *h, float *queried, float *queried_t, head_rows from, int64_t count)
{
    load_forms(h, h->rows, queried, from, (sw_range){0, QUERIES}, (sw_range){0, count}, NULL);
    transpose(queried_t, h->rows, QUERIES, h->width / 2);
}

/* `spare` [keys / 2, QUERIES] gets the block, paired across keys, with zeros for the rest of the `span`. */
static void pair_keys(const head *h, const float *block, sw_range keys, sw_range span)
{
    for (int64_t key = span.begin; key < span.end; key += 2)
        for (int64_t i = 0; i < QUERIES; i += LANES) {
            int64_t at = (key - keys.begin) * QUERIES + i;
            vec first = key >= keys.begin && key < keys.end ? vec_read(block + at) : vec_all(0);
            vec second =
                key + 1 >= keys.begin && key + 1 < keys.end ? vec_read(block + at + QUERIES) : vec_all(0);
            vec_write(h->spare + (key - span.begin) / 2 * QUERIES + i, round_across(first, second));
        }
}

/* `spare` [n_keys, QUERIES / 2] gets the block, paired along queries, with zeros past the first `count`. */
static void pair_queries(const head *h, const float *block, int64_t n_keys, int64_t count)
{
    const __mmask16 low = first_lanes(count), high = first_lanes(count - LANES);
    for (int64_t key = 0; key < n_keys; key++, block += QUERIES)
        vec_write(h->spare + key * LANES,
                  round_along(_mm512_maskz_loadu_ps(low, block), _mm512_maskz_loadu_ps(high, block + LANES)));
}

#endif
