/* Attention that never stores its weights, in fp32 and through shared memory.
 *
 * A group has a block of one sample's rows, which are queries or keys, and a chunk of one head. The other
 * side's rows pass by, STEP_ROWS at a time. Each step is two kinds of product: the block's rows by those
 * rows, which gives scores, and then weights by those rows, which adds to the block's sums.
 *
 * The work is laid out for SW_GROUP cells. Each has 4 rows of the block, with 4 scores and 8 sums in each,
 * which stay in registers. A lane is one cell or, where a group has fewer lanes, several. */

#define STEP_ROWS 32
#define STEP_DEPTH 32 /* elements of a head that are in shared memory at once, for the scores */
#define CELLS (SW_GROUP / LANES)
#define CELLS_ACROSS 8

#define EACH_CELL(c) UNROLL for (int c = 0; c < CELLS; c++)
#define EACH_OF(i, n) UNROLL for (int i = 0; i < (n); i++)
#define CELL(c) ((c)*LANES + (int)LANE)
#define ROW_OF(c, i) (CELL(c) / CELLS_ACROSS + (i) * (SW_GROUP / CELLS_ACROSS))
#define OTHER_ROW_OF(c, j) (CELL(c) % CELLS_ACROSS + (j)*CELLS_ACROSS)
#define COLUMN_OF(c, j) (CELL(c) % CELLS_ACROSS * 4 + (j) / 4 * 4 * CELLS_ACROSS + (j) % 4)

/* Rows are padded, so that neighbouring ones start in different banks. */
#define NARROW (STEP_DEPTH + 4)
#define BROAD (SW_HEAD_CHUNK + 4)

typedef struct __attribute__((aligned(16))) shared_tiles {
    float own[SW_BLOCK_ROWS * NARROW], other[STEP_ROWS * BROAD], weights[SW_BLOCK_ROWS * NARROW];
    float by_row[SW_BLOCK_ROWS][CELLS_ACROSS]; /* each cell's part of a row's maximum or sum */
} shared_tiles;

typedef struct cell_scores {
    float at[CELLS][4][4];
} cell_scores;

typedef struct cell_sums {
    float at[CELLS][4][8];
} cell_sums;

/* ---- Blocks ---- */

typedef struct block {
    long sample, first_query, first_key; /* its number in the job, and its first rows in what is read */
    int n_queries, n_keys;
    int first, n_rows; /* the block's, within the sample */
    int head, column, n_columns;
} block;

/* Packed sample i has the blocks from first / SW_BLOCK_ROWS + i on, which are enough for any lengths. */
FUNCTION long packed_sample_of(GLOBAL sw_sample_span *samples, long n_samples, long number)
{
    long low = 0;
    for (long high = n_samples; high - low > 1;) {
        long middle = (low + high) / 2;
        if (samples[middle].first / SW_BLOCK_ROWS + middle <= number)
            low = middle;
        else
            high = middle;
    }
    return low;
}

/* Returns this group's block, cut down to the tile. It may have no rows. Under a causal mask the blocks with
 * the most work come first. */
FUNCTION block block_of(const sw_attention_arguments *p, GLOBAL sw_sample_span *samples, int of_keys)
{
    int chunks = ((int)p->head_dim + SW_HEAD_CHUNK - 1) / SW_HEAD_CHUNK,
        heads = (int)(of_keys ? p->kv_heads : p->heads);
    int number = (int)(of_keys ? GROUP : GROUPS - 1 - GROUP) / chunks / heads;
    block b;
    b.head = (int)GROUP / chunks % heads;
    b.column = (int)GROUP % chunks * SW_HEAD_CHUNK;
    b.n_columns = (int)least_of(SW_HEAD_CHUNK, p->head_dim - b.column);
    if (samples) {
        long i = packed_sample_of(samples, p->n_samples, number);
        b.sample = samples[i].index;
        b.first_query = b.first_key = samples[i].first;
        b.n_queries = b.n_keys = (int)samples[i].length;
        number -= (int)(b.first_key / SW_BLOCK_ROWS + i);
    } else {
        int each = ((int)(of_keys ? p->n_keys : p->n_queries) + SW_BLOCK_ROWS - 1) / SW_BLOCK_ROWS,
            i = number / each;
        b.sample = p->first_sample + i;
        b.first_query = i * p->n_queries;
        b.first_key = i * p->n_keys;
        b.n_queries = (int)p->n_queries;
        b.n_keys = (int)p->n_keys;
        number %= each;
    }
    long begin = of_keys ? p->first_key - b.first_key : p->first_query - b.first_query;
    long end = least_of(begin + (of_keys ? p->own_keys : p->own_queries), of_keys ? b.n_keys : b.n_queries);
    long first = (long)number * SW_BLOCK_ROWS;
    end = least_of(end, first + SW_BLOCK_ROWS);
    first = first < begin ? begin : first;
    b.first = first < end ? (int)first : 0;
    b.n_rows = first < end ? (int)(end - first) : 0;
    return b;
}

FUNCTION int first_key_seen(const sw_attention_arguments *p, block b)
{
    return p->window > 0 && b.first >= p->window ? (int)(b.first - p->window + 1) : 0;
}

FUNCTION int end_of_keys_seen(const sw_attention_arguments *p, block b)
{
    return b.n_rows == 0 ? 0 : p->causal ? (int)least_of(b.first + b.n_rows, b.n_keys) : b.n_keys;
}

FUNCTION int is_seen(const sw_attention_arguments *p, block b, GLOBAL int *mask, int query, int key)
{
    if (query >= b.n_queries || key >= b.n_keys || (mask && !mask[b.first_key + key]))
        return 0;
    return !p->causal || (key <= query && (p->window == 0 || query - key < p->window));
}

FUNCTION float weight_factor(const sw_attention_arguments *p, block b, int head, int query, int key)
{
    if (p->dropout == 0)
        return 1;
    unsigned long of_head = random_at(random_at(p->key, b.sample), p->first_head + head);
    return dropout_factor(p->dropout, random_at(of_head, key), query);
}

/* Counts from the start of the first sample. */
FUNCTION long lse_index(const sw_attention_arguments *p, block b, int head, int query)
{
    return b.first_query * p->heads +
           (p->lse_by_head ? (long)head * b.n_queries + query : query * p->heads + head);
}

/* ---- Products ---- */

/* One head of some neighbouring rows. */
typedef struct head_rows {
    array x;
    long first, stride; /* in elements */
    int n;
} head_rows;

FUNCTION head_rows rows_in(const sw_attention_arguments *p, array x, long stride, int head, long first_row,
                           int n)
{
    head_rows made = {x, first_row * stride + head * p->head_dim, stride, n};
    return made;
}

/* Fills `height` rows of `width` elements, with zeros beyond the rows and columns that there are. */
FUNCTION void stage(LOCAL float *tile, int height, int width, head_rows from, int column, int n_columns)
{
    for (int i = (int)LANE; i < height * width; i += LANES) {
        int row = i / width, at = i % width;
        tile[row * (width + 4) + at] =
            row < from.n && at < n_columns ? get(from.x, from.first + row * from.stride + column + at) : 0;
    }
}

/* Sets the scores to the dot products of the block's rows with the step's. */
FUNCTION void find_dots(LOCAL shared_tiles *tiles, cell_scores *s, head_rows own, head_rows other,
                        int head_dim)
{
    EACH_CELL (c)
        EACH_OF (i, 16)
            s->at[c][i / 4][i % 4] = 0;
    for (int column = 0; column < head_dim; column += STEP_DEPTH) {
        int depth = (int)least_of(STEP_DEPTH, head_dim - column);
        BARRIER();
        stage(tiles->own, SW_BLOCK_ROWS, STEP_DEPTH, own, column, depth);
        stage(tiles->other, STEP_ROWS, STEP_DEPTH, other, column, depth);
        BARRIER();
        EACH_CELL (c)
            for (int d = 0; d < depth && ROW_OF(c, 0) < own.n; d += 4)
                EACH_OF (i, 4)
                    EACH_OF (j, 4)
                        EACH_OF (e, 4)
                            s->at[c][i][j] =
                                fma(tiles->own[ROW_OF(c, i) * NARROW + d + e],
                                    tiles->other[OTHER_ROW_OF(c, j) * NARROW + d + e], s->at[c][i][j]);
    }
}

/* Adds the product of the weights and the block's chunk of the step's rows to the sums. */
FUNCTION void add_weighted(LOCAL shared_tiles *tiles, cell_sums *sums, const cell_scores *weights,
                           head_rows other, block b)
{
    BARRIER();
    EACH_CELL (c)
        EACH_OF (i, 16)
            tiles->weights[ROW_OF(c, i / 4) * NARROW + OTHER_ROW_OF(c, i % 4)] = weights->at[c][i / 4][i % 4];
    stage(tiles->other, STEP_ROWS, SW_HEAD_CHUNK, other, b.column, b.n_columns);
    BARRIER();
    EACH_CELL (c) {
        int n =
            ROW_OF(c, 0) < b.n_rows && COLUMN_OF(c, 0) < b.n_columns ? (int)least_of(other.n, STEP_ROWS) : 0;
        for (int row = 0; row < n; row += 4)
            EACH_OF (e, 4)
                EACH_OF (i, 4)
                    EACH_OF (j, 8)
                        sums->at[c][i][j] =
                            fma(tiles->weights[ROW_OF(c, i) * NARROW + row + e],
                                tiles->other[(row + e) * BROAD + COLUMN_OF(c, j)], sums->at[c][i][j]);
    }
}

FUNCTION void put_sums(head_rows to, const cell_sums *sums, block b)
{
    EACH_CELL (c)
        EACH_OF (i, 4)
            EACH_OF (j, 8)
                if (ROW_OF(c, i) < to.n && COLUMN_OF(c, j) < b.n_columns)
                    put(to.x, to.first + ROW_OF(c, i) * to.stride + b.column + COLUMN_OF(c, j),
                        sums->at[c][i][j]);
}

/* ---- Forward ---- */

/* The softmax of a cell's rows so far. Each total is over the cell's own keys. */
typedef struct running_softmax {
    float largest[CELLS][4], total[CELLS][4];
} running_softmax;

/* Turns the step's scores into weights, and scales down what came before if there is a new maximum. */
FUNCTION void weigh(LOCAL shared_tiles *tiles, running_softmax *so_far, cell_sums *sums, cell_scores *s)
{
    EACH_CELL (c)
        EACH_OF (i, 4) {
            float largest = so_far->largest[c][i];
            EACH_OF (j, 4)
                largest = fmax(largest, s->at[c][i][j]);
            tiles->by_row[ROW_OF(c, i)][CELL(c) % CELLS_ACROSS] = largest;
        }
    BARRIER();
    EACH_CELL (c)
        EACH_OF (i, 4) {
            float largest = -FLT_MAX;
            EACH_OF (j, CELLS_ACROSS)
                largest = fmax(largest, tiles->by_row[ROW_OF(c, i)][j]);
            float fade = exp(so_far->largest[c][i] - largest);
            so_far->largest[c][i] = largest;
            so_far->total[c][i] *= fade;
            EACH_OF (j, 8)
                sums->at[c][i][j] *= fade;
            EACH_OF (j, 4) {
                s->at[c][i][j] = s->at[c][i][j] == -FLT_MAX ? 0 : exp(s->at[c][i][j] - largest);
                so_far->total[c][i] += s->at[c][i][j];
            }
        }
}

KERNEL(attention_forward, sw_attention_arguments)
{
    SHARED shared_tiles tiles;
    block b = block_of(&a, SPANS(a.samples), 0);
    GLOBAL int *mask = INTEGERS(a.mask);
    int kv_head = b.head / (int)(a.heads / a.kv_heads), end = end_of_keys_seen(&a, b);
    head_rows q = rows_in(&a, ARRAY(a.q), a.q_stride, b.head, b.first_query + b.first, b.n_rows);
    cell_sums sums = {{{{0}}}};
    running_softmax so_far;
    EACH_CELL (c)
        EACH_OF (i, 4) {
            so_far.largest[c][i] = -FLT_MAX;
            so_far.total[c][i] = 0;
        }
    for (int key = first_key_seen(&a, b); key < end; key += STEP_ROWS) {
        cell_scores s;
        find_dots(&tiles, &s, q, rows_in(&a, ARRAY(a.k), a.kv_stride, kv_head, b.first_key + key, end - key),
                  (int)a.head_dim);
        EACH_CELL (c)
            EACH_OF (j, 4)
                EACH_OF (i, 4)
                    s.at[c][i][j] = is_seen(&a, b, mask, b.first + ROW_OF(c, i), key + OTHER_ROW_OF(c, j))
                                        ? a.scale * s.at[c][i][j]
                                        : -FLT_MAX;
        weigh(&tiles, &so_far, &sums, &s);
        EACH_CELL (c)
            EACH_OF (j, 4)
                EACH_OF (i, 4)
                    s.at[c][i][j] *=
                        weight_factor(&a, b, b.head, b.first + ROW_OF(c, i), key + OTHER_ROW_OF(c, j));
        add_weighted(&tiles, &sums, &s,
                     rows_in(&a, ARRAY(a.v), a.kv_stride, kv_head, b.first_key + key, end - key), b);
    }

    EACH_CELL (c)
        EACH_OF (i, 4)
            tiles.by_row[ROW_OF(c, i)][CELL(c) % CELLS_ACROSS] = so_far.total[c][i];
    BARRIER();
    EACH_CELL (c)
        EACH_OF (i, 4) {
            float total = 0;
            EACH_OF (j, CELLS_ACROSS)
                total += tiles.by_row[ROW_OF(c, i)][j];
            float share = total == 0 ? 0 : 1 / total;
            EACH_OF (j, 8)
                sums.at[c][i][j] *= share;
            if (b.column + COLUMN_OF(c, 0) == 0 && ROW_OF(c, i) < b.n_rows)
                FLOATS(a.lse)
            [lse_index(&a, b, b.head, b.first + ROW_OF(c, i)) - a.first_query * a.heads] =
                so_far.largest[c][i] + log(total);
        }
    put_sums(rows_in(&a, ARRAY(a.out), a.heads * a.head_dim, b.head, b.first_query + b.first - a.first_query,
                     b.n_rows),
             &sums, b);
}

/* ---- Backward ---- */

/* The weighted mean of a query's weights' gradients is the dot product of its output and that one's gradient.
 */
KERNEL(attention_means, sw_attention_arguments)
{
    array out = ARRAY(a.out), d_out = ARRAY(a.d_out);
    EACH_ITEM (i, a.n_rows * a.heads) {
        float sum = 0;
        for (long at = i * a.head_dim; at < (i + 1) * a.head_dim; at++)
            sum = fma(get(out, at), get(d_out, at), sum);
        FLOATS(a.means)[i] = sum;
    }
}

/* What the backward pass reads for a pair of a query and a key. */
typedef struct saved_rows {
    GLOBAL int *mask;
    GLOBAL float *lse, *means;
} saved_rows;

/* Turns a pair's dot product into its weight after dropout, and that weight's gradient into the dot
 * product's. */
FUNCTION void differentiate(const sw_attention_arguments *p, block b, saved_rows saved, int head, int query,
                            int key, float *value, float *gradient)
{
    float weight = 0, mean = 0, factor = weight_factor(p, b, head, query, key);
    if (is_seen(p, b, saved.mask, query, key)) {
        weight = exp(p->scale * *value - saved.lse[lse_index(p, b, head, query)]);
        mean = saved.means[(b.first_query + query) * p->heads + head];
    }
    *value = weight * factor;
    *gradient = p->scale * weight * (factor * *gradient - mean);
}

KERNEL(attention_backward_queries, sw_attention_arguments)
{
    SHARED shared_tiles tiles;
    block b = block_of(&a, SPANS(a.samples), 0);
    saved_rows saved = {INTEGERS(a.mask), FLOATS(a.lse), FLOATS(a.means)};
    int kv_head = b.head / (int)(a.heads / a.kv_heads), end = end_of_keys_seen(&a, b);
    long row = b.first_query + b.first;
    cell_sums sums = {{{{0}}}};
    for (int key = first_key_seen(&a, b); key < end; key += STEP_ROWS) {
        head_rows k = rows_in(&a, ARRAY(a.k), a.kv_stride, kv_head, b.first_key + key, end - key);
        cell_scores s, d_s;
        find_dots(&tiles, &s, rows_in(&a, ARRAY(a.q), a.q_stride, b.head, row, b.n_rows), k, (int)a.head_dim);
        find_dots(&tiles, &d_s, rows_in(&a, ARRAY(a.d_out), a.heads * a.head_dim, b.head, row, b.n_rows),
                  rows_in(&a, ARRAY(a.v), a.kv_stride, kv_head, b.first_key + key, end - key),
                  (int)a.head_dim);
        EACH_CELL (c)
            EACH_OF (j, 4)
                EACH_OF (i, 4)
                    differentiate(&a, b, saved, b.head, b.first + ROW_OF(c, i), key + OTHER_ROW_OF(c, j),
                                  &s.at[c][i][j], &d_s.at[c][i][j]);
        add_weighted(&tiles, &sums, &d_s, k, b);
    }
    put_sums(rows_in(&a, ARRAY(a.dq), a.q_stride, b.head, row - a.first_query, b.n_rows), &sums, b);
}

KERNEL(attention_backward_keys, sw_attention_arguments)
{
    SHARED shared_tiles tiles;
    block b = block_of(&a, SPANS(a.samples), 1);
    saved_rows saved = {INTEGERS(a.mask), FLOATS(a.lse), FLOATS(a.means)};
    int sharing = (int)(a.heads / a.kv_heads), end = b.n_rows ? b.n_queries : 0;
    end = a.window > 0 && a.window < end ? (int)least_of(end, b.first + b.n_rows - 1 + a.window) : end;
    long row = b.first_key + b.first;
    cell_sums dk = {{{{0}}}}, dv = {{{{0}}}};
    for (int head = b.head * sharing; head < (b.head + 1) * sharing; head++)
        for (int query = a.causal ? b.first : 0; query < end; query += STEP_ROWS) {
            head_rows q = rows_in(&a, ARRAY(a.q), a.q_stride, head, b.first_query + query, end - query);
            head_rows d_out =
                rows_in(&a, ARRAY(a.d_out), a.heads * a.head_dim, head, b.first_query + query, end - query);
            cell_scores s, d_s;
            find_dots(&tiles, &s, rows_in(&a, ARRAY(a.k), a.kv_stride, b.head, row, b.n_rows), q,
                      (int)a.head_dim);
            find_dots(&tiles, &d_s, rows_in(&a, ARRAY(a.v), a.kv_stride, b.head, row, b.n_rows), d_out,
                      (int)a.head_dim);
            EACH_CELL (c)
                EACH_OF (i, 4)
                    EACH_OF (j, 4)
                        differentiate(&a, b, saved, head, query + OTHER_ROW_OF(c, j), b.first + ROW_OF(c, i),
                                      &s.at[c][i][j], &d_s.at[c][i][j]);
            add_weighted(&tiles, &dv, &s, d_out, b);
            add_weighted(&tiles, &dk, &d_s, q, b);
        }
    put_sums(rows_in(&a, ARRAY(a.dk), a.kv_stride, b.head, row - a.first_key, b.n_rows), &dk, b);
    put_sums(rows_in(&a, ARRAY(a.dv), a.kv_stride, b.head, row - a.first_key, b.n_rows), &dv, b);
}
