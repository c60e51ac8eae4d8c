/* A block of b is packed into squares, each one register's worth, and stays in the second-level cache while
 * strips of a pass by it. a is read where it lies if it is made of whole squares. AMX multiplies so fast that
 * all else must happen in its shadow: while it sums one tile of c, the vector units store the tile before,
 * and the next strip and block are fetched. */
#include "codelets/cpu/vector/product.h"

#include "codelets/cpu/vector/amx.h"
#include "codelets/cpu/vector/packing.h"

enum { EDGE = 2 * LANES }; /* of a tile, which is four squares; and the elements along k in a square */
enum { B_WORDS = 192 * 1024, A_WORDS = SW_PACKING_FLOATS - B_WORDS };

/* An fp32 c can hold partial sums, so its runs of k are cut for a strip of a to fit the first-level cache. */
enum { SHORT_DEPTH = 512 };

/* Where the squares of a lie. All in words: from row to row of the matrix, from row to row within a square,
 * and from a square to the next along k. */
typedef struct squares {
    const float *data;
    int64_t pitch, stride, step;
} squares;

typedef struct block {
    int64_t rows, cols, pitch;
    squares a;
    const float *b; /* packed */
    sw_matrix c;
    sw_array bias, addend;
    bool adds;
    fetcher next;
} block;

/* ---- Storing ---- */

/* The sums of a tile that have left the registers, and where the rest of its rows go. */
typedef struct outbox {
    const float *sums;
    sw_array c, addend;
    int64_t rows, cols;
    vec bias[2];
} outbox;

INLINE outbox outbox_at(const block *p, int64_t i, int64_t j, const float *sums, sw_dtype dtype)
{
    int64_t at = i * p->c.stride + j;
    outbox out = {sums,
                  sw_array_at((sw_array){p->c.array.data, dtype}, at),
                  sw_array_at((sw_array){p->addend.data, dtype}, at),
                  sw_min(EDGE, p->rows - i),
                  p->cols - j,
                  {{0}}};
    for (int64_t v = 0; v < 2 && p->bias.data; v++)
        out.bias[v] = load_floats(sw_array_at(p->bias, j + v * LANES), out.cols - v * LANES);
    return out;
}

INLINE void store_rows(outbox *out, int64_t count, int64_t stride, bool adds, sw_dtype dtype)
{
    const __mmask16 masks[2] = {first_lanes(out->cols), first_lanes(out->cols - LANES)};
    out->c.dtype = out->addend.dtype = dtype;
    for (; count > 0 && out->rows > 0; count--, out->rows--) {
        vec sums[2];
#pragma GCC unroll 2
        for (int64_t v = 0; v < 2; v++) {
            sums[v] = vec_read(out->sums + v * LANES) + out->bias[v];
            if (adds)
                sums[v] += load_floats(sw_array_at(out->addend, v * LANES), out->cols - v * LANES);
        }
        if (dtype == SW_BF16) {
            _mm512_mask_storeu_epi16(out->c.data, _mm512_kunpackw(masks[1], masks[0]),
                                     (__m512i)round_along(sums[0], sums[1]));
        } else {
            _mm512_mask_storeu_ps(out->c.data, masks[0], sums[0]);
            _mm512_mask_storeu_ps(sw_array_at(out->c, LANES).data, masks[1], sums[1]);
        }
        out->sums += EDGE;
        out->c = sw_array_at(out->c, stride);
        out->addend = sw_array_at(out->addend, stride);
    }
}

/* ---- Multiplying ---- */

INLINE void fetch_rows(sw_array rows, int64_t count, int64_t stride)
{
    for (; count > 0; count--, rows = sw_array_at(rows, stride)) {
        __builtin_prefetch(rows.data, 0, 2);
        if (rows.dtype == SW_F32)
            __builtin_prefetch(sw_array_at(rows, LANES).data, 0, 2);
    }
}

/* Registers 0 to 3 hold the sums, 4 and 5 a, and 6 and 7 b. */
INLINE void add_squares(squares a, const float *b, int64_t panel)
{
    AMX_LOAD(4, a.data, a.stride);
    AMX_STREAM(6, b, LANES);
    AMX_ADD_PRODUCT(0, 4, 6);
    AMX_STREAM(7, b + panel, LANES);
    AMX_ADD_PRODUCT(1, 4, 7);
    AMX_LOAD(5, a.data + LANES * a.pitch, a.stride);
    AMX_ADD_PRODUCT(2, 5, 6);
    AMX_ADD_PRODUCT(3, 5, 7);
}

INLINE void take_sums(float *sums) /* NOLINT(readability-non-const-parameter): the assembly writes it */
{
    AMX_STORE(0, sums, EDGE);
    AMX_ZERO(0);
    AMX_STORE(1, sums + LANES, EDGE);
    AMX_ZERO(1);
    AMX_STORE(2, sums + 2 * SQUARE, EDGE);
    AMX_ZERO(2);
    AMX_STORE(3, sums + 2 * SQUARE + LANES, EDGE);
    AMX_ZERO(3);
}

/* A tile on c's edge may read a panel that was not packed. The sums that come of it are not stored. */
INLINE void multiply_tiles(block p, sw_dtype dtype)
{
    _Alignas(CACHE_LINE) float sums[EDGE * EDGE];
    const int64_t panel = LANES * p.pitch, steps = p.pitch / LANES, stride = p.c.stride;
    const int64_t rows_a_step = sw_ceil_div(EDGE, steps);
    const int64_t a_lines = sw_ceil_div(EDGE, sw_ceil_div(p.cols, EDGE));
    const int64_t b_lines = sw_min(sw_ceil_div(EDGE, sw_ceil_div(p.rows, EDGE)), 2);
    outbox before = {0};
    for (int64_t i = 0; i < p.rows; i += EDGE) {
        const float *ahead = p.a.data + (i + EDGE < p.rows ? i + EDGE : 0) * p.a.pitch;
        for (int64_t j = 0; j < p.cols; j += EDGE, ahead += a_lines * p.a.pitch) {
            squares a = p.a;
            a.data += i * a.pitch;
            const outbox now = outbox_at(&p, i, j, sums, dtype);
            for (int64_t step = 0, row = 0; step < steps; step++, row += rows_a_step) {
                add_squares(a, p.b + j * p.pitch + step * SQUARE, panel);
                a.data += a.step;
                store_rows(&before, rows_a_step, stride, p.adds, dtype);
                fetch_rows(sw_array_at(now.c, row * stride), sw_min(rows_a_step, now.rows - row), stride);
                if (now.addend.data != now.c.data)
                    fetch_rows(sw_array_at(now.addend, row * stride), sw_min(rows_a_step, now.rows - row),
                               stride);
                for (int64_t line = 0; line < a_lines; line++)
                    __builtin_prefetch(ahead + line * a.pitch + step * LANES, 0, 2);
                for (int64_t line = 0; line < b_lines; line++)
                    fetch_line(&p.next);
            }
            take_sums(sums);
            before = now;
        }
    }
    store_rows(&before, EDGE, stride, p.adds, dtype);
}

__attribute__((noinline)) static void multiply_block(const block *p)
{
    if (p->c.array.dtype == SW_BF16)
        multiply_tiles(*p, SW_BF16);
    else
        multiply_tiles(*p, SW_F32);
}

/* ---- The whole ---- */

__attribute__((noinline)) static void pack(float *to, int64_t pitch, const factor *f, bool is_a)
{
    if (is_a)
        pack_panels((panels){to, pitch, LANES, true}, *f, true);
    else
        pack_panels((panels){to, pitch, LANES, false}, *f, true);
}

/* Rows of a against all of b, over one run of k. `part` has all but b, from the first column on. */
static void multiply_rows(block part, factor b, float *packed)
{
    const block whole = part;
    part.b = packed;
    int64_t width = even_run(b.count, B_WORDS / part.pitch, EDGE);
    for (int64_t j = 0; j < b.count; j += width) {
        part.cols = sw_min(width, b.count - j);
        part.c = sw_matrix_at(whole.c, 0, j);
        part.bias = whole.bias.data ? sw_array_at(whole.bias, j) : whole.bias;
        part.addend = sw_array_at(whole.addend, j);
        int64_t end = j + part.cols, next_cols = sw_min(width, b.count - end);
        part.next = end < b.count ? fetcher_of((factor){sw_matrix_at(b.matrix, 0, end), b.depth, next_cols})
                                  : (fetcher){0};
        pack(packed, part.pitch, &(factor){sw_matrix_at(b.matrix, 0, j), b.depth, part.cols}, false);
        multiply_block(&part);
    }
}

void sw_multiply_amx(const sw_product *product, float *memory)
{
    const sw_product *p = product;
    int64_t depth =
        even_run(p->k, p->c.array.dtype == SW_BF16 ? SW_STAGING_DEEPEST_BF16_SUM : SHORT_DEPTH, EDGE);
    bool in_place = !p->a.transposed && p->a.array.dtype == SW_BF16 && p->a.stride % EDGE == 0 &&
                    p->m % EDGE == 0 && p->k % EDGE == 0;
    int64_t height = in_place ? p->m : even_run(p->m, A_WORDS / (depth / 2), EDGE);
    amx_begin();
    for (int64_t i = 0; i < p->m; i += height)
        for (int64_t k = 0; k < p->k; k += depth) {
            factor a = {sw_matrix_at(p->a, i, k), sw_min(depth, p->k - k), sw_min(height, p->m - i)};
            a.matrix.transposed = !a.matrix.transposed;
            block part = {.rows = a.count,
                          .pitch = sw_round_up(a.depth, EDGE) / 2,
                          .a = {a.matrix.array.data, a.matrix.stride / 2, a.matrix.stride / 2, LANES},
                          .c = sw_matrix_at(p->c, i, 0),
                          .bias = k == 0 ? p->bias : (sw_array){0},
                          .addend = sw_addend_at(p, i, 0, k),
                          .adds = p->accumulate || k > 0};
            if (!in_place) {
                pack(memory + B_WORDS, part.pitch, &a, true);
                part.a = (squares){memory + B_WORDS, part.pitch, LANES, SQUARE};
            }
            multiply_rows(part, (factor){sw_matrix_at(p->b, k, 0), a.depth, p->n}, memory);
        }
    amx_end();
}
