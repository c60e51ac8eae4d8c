/* A block of b is packed into panels and stays in the second-level cache while strips of a pass by it. The
 * panels are deep enough for a tile to finish its sums in registers, and a is read where it lies unless it is
 * transposed or of another type. While one block is multiplied, the next is on its way from memory. */
#include "codelets/cpu/vector/product.h"

#include "codelets/cpu/staging.h"
#include "codelets/cpu/vector/packing.h"

enum { ROWS = 6, VECTORS = 4, COLS = VECTORS * LANES };

/* In words. Sums of fp32 are cut shorter, since they round better so and their c is fp32 anyway. */
enum { PAIRED_DEPTH = SW_STAGING_DEEPEST_BF16_SUM / 2, SINGLE_DEPTH = 512 };
enum { B_WORDS = COLS * PAIRED_DEPTH, A_WORDS = SW_PACKING_FLOATS - B_WORDS, B_WORDS_WANTED = 96 * 1024 };

/* a becomes rows of `pitch` words, and b panels [pitch, COLS]. */
static void pack(float *to, int64_t pitch, const factor *f, bool is_a, bool paired)
{
    int64_t width = is_a ? 1 : COLS;
    if (paired)
        pack_panels((panels){to, pitch, width, is_a}, *f, true);
    else
        pack_panels((panels){to, pitch, width, is_a}, *f, false);
}

void sw_pack_left_avx512(sw_matrix to, sw_matrix a, int64_t m, int64_t k)
{
    a.transposed = !a.transposed;
    pack(to.array.data, to.stride / 2, &(factor){a, k, m}, true, true);
}

/* ---- Multiplying ---- */

typedef struct block {
    int64_t rows, cols, words;
    const char *a;
    int64_t a_stride_bytes;
    const float *b;
    int64_t b_pitch;
    sw_matrix c;
    sw_array bias, addend;
    bool adds;
    fetcher next;
} block;

/* c joins the sums last, which rounds better than one chain over all of k. */
INLINE void store_tile(const block *p, int64_t i, int64_t j, vec sums[ROWS][VECTORS], int vectors,
                       sw_dtype dtype)
{
    sw_array c = sw_array_at((sw_array){p->c.array.data, dtype}, i * p->c.stride + j);
    const int64_t stride = p->c.stride, rows = p->rows - i, cols = p->cols - j;
    const sw_array addend = {p->addend.data, dtype};
    const bool adds = p->adds;
#pragma GCC unroll 6
    for (int64_t r = 0; r < ROWS; r++)
#pragma GCC unroll 4
        for (int64_t v = 0; v < vectors; v++) {
            if (r >= rows)
                return;
            sw_array to = sw_array_at(c, r * stride + v * LANES);
            int64_t count = v + 1 < vectors ? LANES : cols - v * LANES;
            vec sum = sums[r][v];
            if (adds)
                sum += load_floats(sw_array_at(addend, (i + r) * stride + j + v * LANES), count);
            if (dtype == SW_BF16)
                _mm256_mask_storeu_epi16(to.data, first_lanes(count), round_to_halves(sum));
            else
                _mm512_mask_storeu_ps(to.data, first_lanes(count), sum);
        }
}

INLINE void add_word(vec sums[ROWS][VECTORS], const char *const a[ROWS], int64_t word, const float *b,
                     int vectors, bool paired)
{
    vec row[VECTORS];
#pragma GCC unroll 4
    for (int64_t v = 0; v < vectors; v++)
        row[v] = vec_read(b + word * COLS + v * LANES);
#pragma GCC unroll 6
    for (int r = 0; r < ROWS; r++) {
        float element;
        memcpy(&element, a[r] + word * (int64_t)sizeof element, sizeof element);
#pragma GCC unroll 4
        for (int v = 0; v < vectors; v++)
            sums[r][v] = add_products(sums[r][v], vec_all(element), row[v], paired);
    }
}

/* Past the last row of a, a tile repeats that row and stores nothing. */
INLINE void multiply_tile(block *p, int64_t i, int64_t j, int vectors, bool paired)
{
    const char *a[ROWS];
    const float *b = p->b + j * p->b_pitch;
    vec sums[ROWS][VECTORS];
#pragma GCC unroll 4
    for (int64_t v = 0; v < vectors; v++) {
        int64_t col = j + v * LANES;
        vec start = p->bias.data ? load_floats(sw_array_at(p->bias, col), p->cols - col) : vec_all(0);
#pragma GCC unroll 6
        for (int r = 0; r < ROWS; r++)
            sums[r][v] = start;
    }
#pragma GCC unroll 6
    for (int r = 0; r < ROWS; r++)
        a[r] = p->a + sw_min(i + r, p->rows - 1) * p->a_stride_bytes;

    fetcher c = fetcher_of((factor){sw_matrix_at(p->c, i, j), sw_min(ROWS, p->rows - i), vectors * LANES});
    fetcher addend = c;
    if (p->addend.data == p->c.array.data)
        addend.runs_left = 0;
    else
        addend.run = sw_array_at(p->addend, i * p->c.stride + j).data;
    const int64_t words = p->words, strip_bytes = ROWS * p->a_stride_bytes;
    int64_t word = 0;
    for (; word + LANES <= words; word += LANES) {
#pragma GCC unroll 6
        for (int r = 0; r < ROWS; r++)
            __builtin_prefetch(a[r] + strip_bytes + word * (int64_t)sizeof(float), 0, 2);
        fetch_line(&p->next);
        fetch_line(&c);
        fetch_line(&c);
        fetch_line(&addend);
        fetch_line(&addend);
#pragma GCC unroll 2
        for (int64_t w = word; w < word + LANES; w++)
            add_word(sums, a, w, b, vectors, paired);
    }
    for (; word < words; word++)
        add_word(sums, a, word, b, vectors, paired);

    if (paired && p->c.array.dtype == SW_BF16)
        store_tile(p, i, j, sums, vectors, SW_BF16);
    else
        store_tile(p, i, j, sums, vectors, SW_F32);
}

INLINE void multiply_tiles(block *p, bool paired)
{
    for (int64_t i = 0; i < p->rows; i += ROWS)
        for (int64_t j = 0; j < p->cols; j += COLS) {
            int64_t vectors = sw_ceil_div(p->cols - j, LANES);
            if (vectors >= 4)
                multiply_tile(p, i, j, 4, paired);
            else if (vectors == 3)
                multiply_tile(p, i, j, 3, paired);
            else if (vectors == 2)
                multiply_tile(p, i, j, 2, paired);
            else
                multiply_tile(p, i, j, 1, paired);
        }
}

/* Out of line, so that the tile has the registers to itself. */
__attribute__((noinline)) static void multiply_block(block *p, bool paired)
{
    if (paired)
        multiply_tiles(p, true);
    else
        multiply_tiles(p, false);
}

/* ---- The whole ---- */

/* Rows of a against all of b, over one run of k. `part` has all but b, from the first column on. */
static void multiply_rows(block part, factor b, float *packed, bool paired)
{
    const block whole = part;
    part.b = packed;
    part.b_pitch = sw_round_up(part.words, LANES);
    int64_t width = even_run(b.count, B_WORDS_WANTED / part.b_pitch, COLS);
    for (int64_t j = 0; j < b.count; j += width) {
        part.cols = sw_min(width, b.count - j);
        part.c = sw_matrix_at(whole.c, 0, j);
        part.bias = whole.bias.data ? sw_array_at(whole.bias, j) : whole.bias;
        part.addend = sw_array_at(whole.addend, j);
        int64_t end = j + part.cols, next_cols = sw_min(width, b.count - end);
        part.next = next_cols ? fetcher_of((factor){sw_matrix_at(b.matrix, 0, end), b.depth, next_cols})
                              : (fetcher){0};
        pack(packed, part.b_pitch, &(factor){sw_matrix_at(b.matrix, 0, j), b.depth, part.cols}, false,
             paired);
        multiply_block(&part, paired);
    }
}

void sw_multiply_avx512(const sw_product *product, float *memory, bool paired)
{
    const sw_product *p = product;
    sw_dtype dtype = paired ? SW_BF16 : SW_F32;
    int64_t step = per_word(paired);
    int64_t depth = even_run(p->k, step * (paired ? PAIRED_DEPTH : SINGLE_DEPTH), step * LANES);
    bool in_place = !p->a.transposed && p->a.array.dtype == dtype && p->k % step == 0;
    int64_t pitch = (depth / step) | LANES; /* an odd number of cache lines, so that rows share no set */
    int64_t height = in_place ? p->m : even_run(p->m, A_WORDS / pitch, 3 * LANES);
    for (int64_t i = 0; i < p->m; i += height)
        for (int64_t k = 0; k < p->k; k += depth) {
            sw_matrix a = sw_matrix_at(p->a, i, k);
            factor b = {sw_matrix_at(p->b, k, 0), sw_min(depth, p->k - k), p->n};
            block part = {.rows = sw_min(height, p->m - i),
                          .words = sw_ceil_div(b.depth, step),
                          .a = a.array.data,
                          .a_stride_bytes = a.stride * sw_dtype_bytes(dtype),
                          .c = sw_matrix_at(p->c, i, 0),
                          .bias = k == 0 ? p->bias : (sw_array){0},
                          .addend = sw_addend_at(p, i, 0, k),
                          .adds = p->accumulate || k > 0};
            if (!in_place) {
                a.transposed = !a.transposed;
                pack(memory + B_WORDS, pitch, &(factor){a, b.depth, part.rows}, true, paired);
                part.a = (const char *)(memory + B_WORDS);
                part.a_stride_bytes = pitch * (int64_t)sizeof(float);
            }
            multiply_rows(part, b, memory, paired);
        }
}
