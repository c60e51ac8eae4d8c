/* Cuts products by rows and columns, and attention by rows and heads. */
#include "tasks/tile/tiler.h"

#include "codelets/ops/fusions.h"

#include <math.h>

/* Reading an element of a product's left operand again takes as long as so many multiplications, and so does
 * packing one of the right operand. */
static const double READING_COST = 8, PACKING_COST = 40;

/* A grid whose largest slice is twice as large as was wanted is as bad as this much more work. */
static const double COARSENESS_COST = 0.2;

/* Operands that a slice reads again come from a shared cache, which is so many times as fast as memory. */
static const double CACHE_SPEED = 4;

/* From so many columns of slices on, one packed copy of the left operand is cheaper than a copy in each. */
enum { FEWEST_SHARERS = 3 };

/* Returns how many slices are wanted of so many of the op's flops. */
static int64_t count_slices(const sw_tiler *t, double flops, int64_t n_side_by_side)
{
    return sw_count_wanted_slices(t->work, flops * t->work->fills[t->op->origin.selected], 0, n_side_by_side);
}

static double all_flops(const sw_tiler *t)
{
    return sw_op_flops(t, sw_length(sw_micro_samples(t, t->rank)) * t->op->positions);
}

bool sw_is_worth_slicing(const sw_tiler *t)
{
    return count_slices(t, all_flops(t), 1) > 1;
}

/* Returns the fewest parts of `units` that are no longer than those of `most` parts. They are nearer equal.
 */
static int64_t even_parts(int64_t units, int64_t most)
{
    return sw_ceil_div(units, sw_ceil_div(units, most));
}

/* ---- Attention ---- */

/* In the backward pass, two slices of one head both work out the scores between their rows. Those pairs take
 * seven products in place of five. Returns the work of so many slices along the rows, over that of one. */
static double repeated_work(int64_t down)
{
    return 1 + 0.4 * (1 - 1 / (double)down);
}

/* Returns the number of slices along the rows with which the workers are done soonest. */
static int64_t backward_rows(int64_t n_slices_a_row, int64_t n_workers, int64_t most)
{
    int64_t best = 1;
    double least = INFINITY;
    for (int64_t down = 1; down <= sw_min(most, n_workers); down++) {
        double time =
            (double)sw_ceil_div(n_slices_a_row * down, n_workers) / (double)down * repeated_work(down);
        if (time < least) {
            best = down;
            least = 0.95 * time; /* A small gain is not worth more, as other work can fill the gap. */
        }
    }
    return best;
}

/* Heads share no work, so they are cut first. Cutting rows too costs the forward pass little. */
static void cut_attention(const sw_tiler *t, sw_planned_call *call, int64_t n, int64_t n_side_by_side)
{
    int64_t heads = t->op->heads, across = 2 * n > heads ? heads : even_parts(heads, n);
    int64_t length = t->op->positions * (sw_job_packs(t->job) ? (int64_t)t->job->packing.mean_length : 1);
    int64_t most_down = sw_max(1, sw_min(length, call->rows) * 4 / t->job->grain.tile_rows);
    int64_t down = sw_max(1, sw_min(3 * n / across, most_down));
    if (t->op->origin.backward) {
        down = backward_rows(across * n_side_by_side, t->work->n_workers, most_down);
        call->flops *= repeated_work(down);
    }
    call->grid = sw_grid_of_slices(down, across);
}

/* ---- Products ---- */

/* Returns the grid of about `n` slices that best trades fetching operands again against coarse slices. */
static sw_slice_grid product_grid(int64_t rows, int64_t columns, int64_t n, double left_cost)
{
    int64_t row_units = sw_ceil_div(rows, SW_SLICE_ROWS),
            column_units = sw_ceil_div(columns, SW_SLICE_COLUMNS);
    int64_t most = n + n / 4;
    sw_slice_grid best = {0};
    double least = INFINITY;
    for (int64_t down = 1; down <= sw_min(most, row_units); down++) {
        int64_t across = even_parts(column_units, most / down);
        double largest = (double)(sw_ceil_div(row_units, down) * sw_ceil_div(column_units, across)) /
                         (double)(row_units * column_units);
        double cost = left_cost * (double)across / (double)columns +
                      PACKING_COST * (double)down / (double)rows + COARSENESS_COST * largest * (double)n;
        best = cost < least ? sw_grid_of_slices(down, across) : best;
        least = fmin(least, cost);
    }
    return best;
}

/* Makes the product read a packed copy of its left operand [m, k], which a call before it writes. */
static void share_left_operand(sw_tiler *t, int32_t chain, sw_planned_call product, sw_view *views, int64_t m,
                               int64_t k)
{
    int64_t pitch =
        sw_round_up(k, SW_PACKED_EDGE) | SW_PACKED_EDGE; /* Rows then share no set of the cache. */
    sw_view packed = sw_new_view(t->work, SW_BF16, sw_round_up(m, SW_PACKED_EDGE) * pitch, SW_POOL_WORK);
    packed.width = pitch;
    double bytes = (double)(m * k * (sw_dtype_bytes(views[1].dtype) + sw_dtype_bytes(SW_BF16)));
    int64_t n = sw_count_wanted_slices(t->work, 0, bytes, t->work->n_tiles);

    sw_planned_call call = product;
    call.codelet = t->op->operands[0].use == SW_ADD ? &sw_pack_columns_codelet : &sw_pack_rows_codelet;
    call.flops = call.memory_bytes = 0;
    call.grid = sw_grid_of_slices(sw_min(n, sw_ceil_div(m, SW_PACKED_EDGE)), 1);
    sw_add_call(t->work, sw_tag_of_op(t, chain), call, (sw_view[]){packed, views[1]}, 2);
    views[SW_PACKED_LEFT] = sw_with_mode(packed, SW_READS);
    views[1] = (sw_view){.width = views[1].width};
}

/* Cuts a product into about `n` slices. Returns its number of views, which sharing may raise. */
static size_t cut_product(sw_tiler *t, int32_t chain, sw_planned_call *call, sw_view *views, size_t n_views,
                          int64_t n)
{
    const sw_job *job = t->job;
    bool is_transposed = t->op->operands[0].use == SW_ADD;
    bool reads_in_place = !is_transposed && views[1].dtype == job->compute_type;
    bool can_share = job->compute_type == SW_BF16 && job->device->prefers_bf16(job->config->isa);
    int64_t columns = views[0].width, rows = views[0].count / columns;
    int64_t depth = is_transposed ? call->rows : views[1].width;
    call->grid = product_grid(rows, columns, n, reads_in_place || can_share ? READING_COST : PACKING_COST);
    if (!call->grid.down)
        return n_views;
    int64_t lines_again = rows * (call->grid.across - 1) + columns * (call->grid.down - 1);
    call->memory_bytes = (double)(lines_again * depth * sw_dtype_bytes(job->compute_type)) / CACHE_SPEED;
    if (reads_in_place || !can_share || call->grid.across < FEWEST_SHARERS)
        return n_views;
    share_left_operand(t, chain, *call, views, rows, depth);
    return (size_t)sw_max((int64_t)n_views, SW_PACKED_LEFT + 1);
}

/* ---- Calls ---- */

/* Nothing but memory waits for a weight's gradient, so it runs beside the ops that follow, and needs only
 * some of the workers. Its grid depends on all the tiles, so that a slice has the same part of it in each. */
static void add_term(sw_tiler *t, int32_t chain, sw_planned_call call, sw_view *views, size_t n_views)
{
    double fraction = (double)sw_length(call.part) / (double)sw_length(call.slab);
    int64_t n = count_slices(t, all_flops(t) * fraction, 2);
    sw_gradient_term term = {.n_views = n > 1 ? cut_product(t, chain, &call, views, n_views, n) : n_views};
    term.call = call;
    memcpy(term.views, views, sizeof term.views);
    SW_APPEND(t->work, t->terms, term);
}

void sw_add_in_slices(sw_tiler *t, int32_t chain, sw_planned_call call, sw_view *views, size_t n_views)
{
    bool is_gradient = sw_type_of(t->program, t->op->operands[0].tensor).role == SW_GRADIENT;
    if (is_gradient && !t->op->origin.loop && sw_is_worth_slicing(t)) {
        add_term(t, chain, call, views, n_views);
        return;
    }
    int64_t n_side_by_side = sw_min(sw_count_tiles(t), t->work->n_tiles);
    int64_t n = count_slices(t, call.flops, n_side_by_side);
    if (n > 1 && t->op->heads)
        cut_attention(t, &call, n, n_side_by_side);
    else if (n > 1)
        n_views = cut_product(t, chain, &call, views, n_views, n);
    sw_add_call(t->work, sw_tag_of_op(t, chain), call, views, n_views);
}

/* In one task, a slice of the gradient stays in its worker's cache while all the tiles add to it. */
void sw_add_joined_terms(sw_tiler *t)
{
    SW_EACH (term, t->terms) {
        sw_add_item(t->work, term == t->terms.at ? SW_WORK_END_TASK : SW_WORK_HOLD_TASK, SW_CHAIN_SUMS);
        sw_add_call(t->work, sw_tag_of_op(t, SW_CHAIN_SUMS), term->call, term->views, term->n_views);
    }
    t->terms.n = 0;
}
