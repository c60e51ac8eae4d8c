/* Turns an op into calls: one for each tile, and for each piece of a gradient or bucket of a table. A tile is
 * a run of whole samples, or one of several equal parts of a sample. */
#include "tasks/tile/gradients.h"

#include "tasks/program/packing.h"
#include "tasks/program/step_codelets.h"

/* ---- Tiles ---- */

static int64_t capacity_of(const sw_tiler *t, int rank)
{
    return sw_packing_capacity(t->job, t->choice, sw_job_share_index(t->job, rank));
}

/* Adaptive shares may leave a part of the room empty, so each part is cut for all the workers. */
static void choose_counts(sw_tiler *t)
{
    const sw_job *job = t->job;
    int share = sw_job_share_index(job, t->rank);
    int64_t n_parts = sw_job_parts_of_room(job, t->choice, share);
    t->work->n_workers = n_parts * sw_job_workers_cut_for(job, share);
    if (sw_job_packs(job)) {
        t->work->n_tiles = sw_packing_count_tiles(job, t->choice, share);
        return;
    }
    int64_t samples = sw_ceil_div(sw_job_room(job, t->choice, share), n_parts);
    t->work->n_tiles = n_parts * sw_job_count_tiles(job, share, samples);
}

void sw_choose_tilings(sw_tiler *t)
{
    choose_counts(t);
    int64_t capacity = sw_job_packs(t->job) ? capacity_of(t, t->rank) : 0, n_tiles = t->work->n_tiles;
    if (capacity == 0)
        return;
    int64_t size = capacity / n_tiles, loop_rows = t->program->loop_rows;
    int64_t selected_size = loop_rows ? sw_min(size, loop_rows) : size;
    sw_tiling *tilings = t->tiled->tilings;
    tilings[false] = (sw_tiling){n_tiles, size};
    tilings[true] = (sw_tiling){sw_round_up(sw_ceil_div(capacity, selected_size), n_tiles), selected_size};

    const sw_packing *packing = &t->job->packing;
    double fill = packing->mean_positions / (double)(t->choice->micro_batch * t->n_micro_batches);
    t->work->fills[false] = fill;
    t->work->fills[true] = fill * packing->target_fraction * (double)sw_tiling_room(&tilings[false]) /
                           (double)sw_tiling_room(&tilings[true]);
}

sw_range sw_micro_samples(const sw_tiler *t, int rank)
{
    if (sw_job_packs(t->job)) /* Only ranks with the same samples exchange what is selected. */
        return (sw_range){0, t->op->origin.selected ? sw_tiling_room(&t->tiled->tilings[true])
                                                    : capacity_of(t, rank)};
    int64_t first = sw_job_samples(t->job, rank).begin;
    return (sw_range){first, first + sw_job_room(t->job, t->choice, sw_job_share_index(t->job, rank))};
}

int64_t sw_count_tiles(const sw_tiler *t)
{
    int64_t samples = sw_length(sw_micro_samples(t, t->rank)), wanted = t->work->n_tiles;
    if (samples == 0)
        return 1;
    /* Tiles that share a sample would repeat some of attention's work, and have unequal amounts of it. */
    if (t->op->heads > 1 && sw_is_worth_slicing(t))
        return sw_job_packs(t->job) ? 1 : sw_min(wanted, samples);
    if (t->op->origin.loop)
        wanted = sw_max(wanted, sw_ceil_div(samples * t->op->positions, t->program->loop_rows));
    if (sw_job_packs(t->job))
        return t->op->origin.selected ? t->tiled->tilings[true].n_tiles : sw_min(wanted, samples);
    return wanted <= samples ? wanted : sw_round_up(wanted, samples);
}

static sw_range tile_rows(int64_t samples, int64_t positions, int64_t index, int64_t count)
{
    if (count <= samples) {
        sw_range run = sw_part(samples, count, index);
        return (sw_range){run.begin * positions, run.end * positions};
    }
    int64_t parts = count / samples, first = index / parts * positions;
    sw_range run = sw_part(positions, parts, index % parts);
    return (sw_range){first + run.begin, first + run.end};
}

/* ---- Calls ---- */

/* This is one tile of the op. */
typedef struct tile {
    int32_t chain;
    sw_range rows; /* These count from the start of the micro-batch. */
    sw_planned_call call;
    size_t n_operands;
    bool writes;               /* The op has a result that is not empty. */
    bool shares_sample;        /* The tile is part of a sample, and reads the whole sample. */
    const sw_operand *divided; /* This is a gradient or a table, of which each call takes a part. */
    bool is_row_wise;          /* Any run of its rows needs only the same rows of the batched operands. */
} tile;

sw_planned_call sw_call_for(const sw_program_op *op, int64_t first_row, int64_t rows)
{
    return (sw_planned_call){.codelet = op->codelet,
                             .attributes = op->origin.attributes,
                             .node = op->origin.node,
                             .batched = true,
                             .selected = op->origin.selected,
                             .first_row = first_row,
                             .rows = rows,
                             .positions = op->positions,
                             .slab = op->slab};
}

static sw_view weight_operand(sw_tiler *t, int32_t chain, sw_tensor_type type, sw_range rows)
{
    sw_view view = sw_weight_view(t, type.parameter, rows);
    if (view.dtype == SW_F32 || t->op->codelet->flags & SW_ANY_FLOAT)
        return view;
    sw_view wide = sw_new_view(t->work, SW_F32, view.count, SW_POOL_WORK);
    sw_add_conversion(t->work, sw_tag_of_op(t, chain), wide, view);
    return sw_with_mode(wide, SW_READS);
}

static sw_view operand_view(sw_tiler *t, const tile *at, const sw_operand *operand)
{
    sw_tensor_type type = sw_type_of(t->program, operand->tensor);
    if (type.role == SW_TALLY)
        return sw_record_view(t->tiled->report, sw_tally_offset(type.term), sizeof(sw_tally), SW_UPDATES);
    if (type.role == SW_TERM_COUNT)
        return sw_record_view(t->term_counts, type.term * (int64_t)sizeof(double), sizeof(double), SW_READS);

    int64_t positions = t->op->positions, width = type.size / positions;
    sw_range rows = at->rows;
    if (operand->use == SW_READ_SAMPLES && sw_holds_positions(t, operand->tensor)) {
        rows =
            (sw_range){0, sw_tiling_room(&t->tiled->tilings[sw_is_selected(t, operand->tensor)]) * positions};
    } else if (operand->use == SW_READ_SAMPLES) {
        rows = (sw_range){rows.begin / positions * positions, sw_round_up(rows.end, positions)};
    } else if (type.role != SW_BATCHED && (operand->use == SW_READ_WEIGHT || operand->use == SW_ADD)) {
        rows = sw_op_rows(t->op, type);
        width = type.size / sw_max(type.rows, 1);
    } else if (type.role != SW_BATCHED && at->call.batched) {
        rows = (sw_range){0, 1};
        width = type.size;
    }
    sw_range elements = {rows.begin * width, rows.end * width};
    sw_view view;
    if (type.role == SW_WEIGHT)
        view = weight_operand(t, at->chain, type,
                              operand->use == SW_READ_WEIGHT ? rows : (sw_range){0, type.rows});
    else if (operand->use == SW_WRITE)
        view = sw_store(t, operand->tensor, elements);
    else if (operand->use == SW_ADD)
        view = sw_sum_view(t, operand->tensor, elements);
    else
        view = sw_fetch(t, at->chain, operand->tensor, elements, t->op->codelet->flags & SW_ANY_FLOAT);
    view.width = width;
    view.whole = operand->use == SW_READ_SAMPLES;
    view.is_cut = at->is_row_wise && type.role == SW_BATCHED;
    return view;
}

/* `divided` is the view of the tile's divided operand, if it has one. */
static void add_call(sw_tiler *t, tile *at, sw_range part, sw_view divided)
{
    const sw_program_op *op = t->op;
    sw_view views[SW_MAX_OPERANDS] = {0};
    size_t n_calls = t->work->calls.n;
    SW_EACH_OPERAND (operand, op)
        views[operand - op->operands] = operand == at->divided ? divided : operand_view(t, at, operand);
    /* The sample's other tiles need the copies just made, and must not wait for this call as well. */
    if (at->shares_sample && t->work->calls.n > n_calls)
        sw_add_item(t->work, SW_WORK_END_TASK, at->chain);
    double fraction = at->divided ? (double)sw_length(part) / (double)sw_length(at->call.slab) : 1;
    at->call.part = part;
    at->call.flops = sw_op_flops(t, at->call.rows) * fraction;
    if (op->codelet->flags & SW_SLICES_ITSELF && at->call.batched)
        sw_add_in_slices(t, at->chain, at->call, views, at->n_operands);
    else
        sw_add_call(t->work, sw_tag_of_op(t, at->chain), at->call, views, at->n_operands);
}

static void add_gradient_calls(sw_tiler *t, tile *at, int64_t parameter)
{
    sw_range buckets = sw_buckets_of(t->sharding, parameter, at->call.slab);
    sw_range pieces = sw_overlap(t->sharding->parameters[parameter].pieces,
                                 (sw_range){t->sharding->buckets.at[buckets.begin].pieces.begin,
                                            t->sharding->buckets.at[buckets.end - 1].pieces.end});
    for (int64_t piece = pieces.begin; piece < pieces.end; piece++) {
        sw_range part = sw_overlap(t->sharding->pieces.at[piece].rows, at->call.slab);
        if (sw_length(part))
            add_call(t, at, part, sw_gradient_view(t, sw_tag_of_op(t, at->chain), piece, part));
    }
}

static void add_table_calls(sw_tiler *t, tile *at, int64_t parameter)
{
    const sw_placed_parameter *table = &t->sharding->parameters[parameter];
    for (int64_t b = table->buckets.begin; b < table->buckets.end; b++) {
        sw_range part = sw_rows_of_elements(table, t->sharding->buckets.at[b].elements);
        add_call(t, at, part, sw_weight_view(t, parameter, part));
    }
}

static void classify(const sw_tiler *t, tile *at)
{
    at->is_row_wise = !(t->op->codelet->flags & SW_SLICES_ITSELF);
    SW_EACH_OPERAND (operand, t->op) {
        sw_tensor_type type = sw_type_of(t->program, operand->tensor);
        bool is_sum = operand->use == SW_ADD && type.role != SW_BATCHED;
        bool is_table = operand == t->op->operands && t->op->codelet->flags & SW_INDEXED;
        at->n_operands = (size_t)(operand - t->op->operands) + 1;
        at->writes |= sw_is_written(operand->use) && (type.size > 0 || type.role == SW_TALLY);
        at->call.batched |= type.role == SW_BATCHED;
        if (operand->use == SW_READ_SAMPLES || (sw_is_written(operand->use) && type.role != SW_BATCHED))
            at->is_row_wise = false;
        if (is_sum || is_table)
            at->call.slab = sw_op_rows(t->op, type);
        if (type.role == SW_GRADIENT || (is_table && type.role == SW_WEIGHT))
            at->divided = operand;
        /* In a tile's chain a sum would tie the tiles' tasks to each other. */
        if (is_sum && t->work->n_workers > 1)
            at->chain = SW_CHAIN_SUMS;
    }
}

void sw_add_tile(sw_tiler *t, int64_t index, int64_t count)
{
    const sw_program_op *op = t->op;
    sw_range samples = sw_micro_samples(t, t->rank);
    tile at = {(int32_t)(SW_TILE_CHAINS + index % t->work->n_tiles), .call = sw_call_for(op, 0, 0)};
    at.call.batched = false;
    classify(t, &at);
    if (!at.writes || op->positions == 0 || (at.call.batched ? sw_length(samples) == 0 : index > 0))
        return;
    at.rows = at.call.batched ? tile_rows(sw_length(samples), op->positions, index, count)
                              : (sw_range){0, op->positions};
    at.call.first_row = at.call.batched ? samples.begin * op->positions + at.rows.begin : 0;
    at.call.rows = sw_length(at.rows);
    if (at.call.rows == 0)
        return;
    SW_EACH_OPERAND (operand, op)
        at.shares_sample |= operand->use == SW_READ_SAMPLES &&
                            (sw_job_packs(t->job) ? count > 1 : at.call.rows < op->positions);
    t->tiled->scratch_bytes = sw_max(t->tiled->scratch_bytes, op->scratch_bytes);

    sw_tensor_type type = sw_type_of(t->program, at.divided ? at.divided->tensor : 0);
    if (!at.divided)
        add_call(t, &at, at.call.slab, (sw_view){0});
    else if (type.role == SW_GRADIENT)
        add_gradient_calls(t, &at, type.parameter);
    else
        add_table_calls(t, &at, type.parameter);
}

/* The call reads the report, so that the step's decision knows of a failure in whatever the leaf depends on.
 * It has a task of its own, so that nothing else waits for the report with it. */
void sw_add_leaf(sw_tiler *t)
{
    sw_range samples = sw_micro_samples(t, t->rank);
    if (sw_length(samples) == 0)
        return;
    sw_add_item(t->work, SW_WORK_END_TASK, SW_CHAIN_SUMS);
    sw_view views[] = {[SW_MAX_INPUTS] = sw_record_view(t->tiled->report, 0, sizeof(sw_report), SW_READS)};
    SW_EACH_OPERAND (operand, t->op) {
        int64_t width = sw_type_of(t->program, operand->tensor).size;
        sw_view *view = &views[operand - t->op->operands];
        *view = sw_fetch(t, SW_CHAIN_SUMS, operand->tensor, (sw_range){0, sw_length(samples) * width}, false);
        view->width = width;
    }
    sw_add_call(t->work, sw_tag_of_op(t, SW_CHAIN_SUMS),
                sw_call_for(t->op, samples.begin, sw_length(samples)), views, SW_COUNT(views));
    sw_add_item(t->work, SW_WORK_END_TASK, SW_CHAIN_SUMS);
}
