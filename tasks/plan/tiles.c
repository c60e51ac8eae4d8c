/* From an op to its calls: one for each tile, and for each block of a gradient or bucket of a table. */
#include "tasks/plan/planner.h"

#include "tasks/program/packing.h"
#include "tasks/program/step_codelets.h"

/* ---- Tiles: runs of whole samples, or equal parts of one ---- */

static int64_t capacity_of(const sw_planner *p, int rank)
{
    return sw_packing_capacity(p->job, &p->plan->choice, sw_job_share_index(p->job, rank));
}

void sw_choose_tilings(sw_planner *p)
{
    int64_t capacity = sw_job_packs(p->job) ? capacity_of(p, p->rank) : 0, n_tiles = p->job->tiles;
    if (capacity == 0)
        return;
    int64_t size = capacity / n_tiles, loop_rows = p->program->loop_rows;
    int64_t selected_size = loop_rows ? sw_min(size, loop_rows) : size;
    p->plan->tilings[false] = (sw_tiling){n_tiles, size};
    p->plan->tilings[true] =
        (sw_tiling){sw_round_up(sw_ceil_div(capacity, selected_size), n_tiles), selected_size};
}

sw_range sw_micro_samples(const sw_planner *p, int rank)
{
    if (sw_job_packs(p->job)) /* only ranks with the same samples exchange what is selected */
        return (sw_range){0, p->selected ? sw_tiling_room(&p->plan->tilings[true]) : capacity_of(p, rank)};
    sw_range all = sw_job_samples(p->job, rank),
             part = sw_part(sw_length(all), p->n_micro_batches, p->micro_batch);
    return (sw_range){all.begin + part.begin, all.begin + part.end};
}

int64_t sw_count_tiles(const sw_planner *p, int64_t wanted)
{
    int64_t samples = sw_length(sw_micro_samples(p, p->rank));
    if (samples > 0 && sw_job_packs(p->job))
        return p->selected ? p->plan->tilings[true].n_tiles : sw_min(wanted, samples);
    return samples == 0 ? 1 : wanted <= samples ? wanted : sw_round_up(wanted, samples);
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

/* ---- Where tensors are ---- */

static sw_view view_of(const sw_stored *stored, sw_range elements, sw_mode mode)
{
    return sw_subview((sw_view){stored->buffer, .dtype = stored->dtype},
                      elements.begin - stored->elements.begin, sw_length(elements), mode);
}

/* Whether a tensor exists only at the targets. The op that first stores it decides. */
static bool is_selected(const sw_planner *p, sw_id tensor)
{
    const sw_storage *storage = &p->tensors[tensor];
    return storage->n ? p->plan->buffers.at[storage->at[0].buffer].selected : p->selected;
}

static bool holds_positions(const sw_planner *p, sw_id tensor)
{
    return sw_job_packs(p->job) && sw_type_of(p->program, tensor).role == SW_BATCHED;
}

void sw_add_element_call(sw_planner *p, int64_t strand, const sw_codelet *codelet, sw_id tensor,
                         sw_range elements, sw_view *views, size_t n)
{
    sw_planned_call call = {.codelet = codelet, .rows = 1, .positions = 1};
    if (holds_positions(p, tensor)) {
        int64_t size = sw_type_of(p->program, tensor).size;
        call.batched = true;
        call.selected = is_selected(p, tensor);
        call.first_row = elements.begin / size;
        call.rows = sw_length(elements) / size;
        for (size_t i = 0; i < n; i++)
            views[i].width = size;
    }
    sw_add_call(p, strand, call, views, n, 0);
}

static sw_view remember(sw_planner *p, sw_id tensor, sw_stored stored, sw_pool pool)
{
    stored.buffer = sw_new_view(p, stored.dtype, sw_length(stored.elements), pool).buffer;
    if (stored.buffer && holds_positions(p, tensor)) {
        sw_buffer *buffer = &p->plan->buffers.at[stored.buffer];
        buffer->position_elements = sw_type_of(p->program, tensor).size;
        buffer->first_position = stored.elements.begin / buffer->position_elements;
        buffer->selected = is_selected(p, tensor);
    }
    p->out_of_memory = p->out_of_memory || !SW_PUSH(p->tensors[tensor], stored);
    return view_of(&stored, stored.elements, SW_WRITES);
}

sw_view sw_store(sw_planner *p, sw_id tensor, sw_range elements, sw_pool pool)
{
    sw_view view =
        remember(p, tensor, (sw_stored){elements, .dtype = sw_type_of(p->program, tensor).dtype}, pool);
    p->last_written = view.buffer ? view.buffer : p->last_written;
    return view;
}

static const sw_stored *find(const sw_storage *storage, sw_range elements, bool any_float)
{
    for (size_t i = storage->n; i-- > 0;) {
        const sw_stored *stored = &storage->at[i];
        if (stored->elements.begin <= elements.begin && elements.end <= stored->elements.end &&
            (any_float ? stored->dtype == storage->at[0].dtype : stored->dtype != SW_BF16))
            return stored;
    }
    return NULL;
}

sw_view sw_fetch(sw_planner *p, int64_t strand, sw_id tensor, sw_range elements, bool any_float)
{
    if (sw_length(elements) == 0)
        return (sw_view){0};
    const sw_stored *found = find(&p->tensors[tensor], elements, any_float);
    if (found)
        return view_of(found, elements, SW_READS);
    sw_dtype dtype = sw_type_of(p->program, tensor).dtype;
    sw_stored copy = {elements, .dtype = dtype == SW_BF16 && !any_float ? SW_F32 : dtype, .is_copy = true};
    sw_view joined = remember(p, tensor, copy, SW_POOL_WORK);
    if (!p->out_of_memory && p->tensors[tensor].at[0].is_copy) /* it is a sum without a term */
        SW_ADD_FLAT(p, strand, &sw_zero_codelet, NULL, joined);
    SW_EACH (stored, p->tensors[tensor]) {
        sw_range common = sw_overlap(stored->elements, elements);
        if (!stored->is_copy && sw_length(common))
            sw_add_element_call(
                p, strand, &sw_copy_codelet, tensor, common,
                (sw_view[]){sw_subview(joined, common.begin - elements.begin, sw_length(common), SW_WRITES),
                            view_of(stored, common, SW_READS)},
                2);
    }
    return sw_with_mode(joined, SW_READS);
}

/* A sum's buffer is made by the first call that adds to it. */
static sw_view sum_view(sw_planner *p, sw_id tensor, sw_range elements)
{
    const sw_stored *found = find(&p->tensors[tensor], elements, true);
    sw_view view = found ? view_of(found, elements, SW_UPDATES) : sw_store(p, tensor, elements, SW_POOL_WORK);
    view.fresh = !found;
    return view;
}

/* ---- Calls ---- */

/* One tile of one op. */
typedef struct tiling {
    sw_planner *planner;
    const sw_program_op *op;
    int64_t strand;
    sw_range rows; /* within the micro-batch */
    sw_planned_call call;
    size_t n_operands;
    bool writes;               /* anything at all: its results may be empty */
    bool shares_sample;        /* it is part of a sample, and reads the whole */
    const sw_operand *divided; /* a gradient or table, of which each call takes a part */
} tiling;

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

static sw_view weight_view(const tiling *t, sw_tensor_type type, sw_range rows)
{
    sw_view view = sw_weight_view(t->planner, type.parameter, rows);
    if (view.dtype == SW_F32 || t->op->codelet->flags & SW_ANY_FLOAT)
        return view;
    sw_view wide = sw_new_view(t->planner, SW_F32, view.count, SW_POOL_WORK);
    SW_ADD_FLAT(t->planner, t->strand, &sw_copy_codelet, NULL, wide, view);
    return sw_with_mode(wide, SW_READS);
}

static sw_view operand_view(const tiling *t, const sw_operand *operand)
{
    sw_planner *p = t->planner;
    sw_tensor_type type = sw_type_of(p->program, operand->tensor);
    if (type.role == SW_TALLY)
        return sw_record_view(p->report, sw_tally_offset(type.term), sizeof(sw_tally), SW_UPDATES);
    if (type.role == SW_TERM_COUNT)
        return sw_record_view(p->term_counts, type.term * (int64_t)sizeof(double), sizeof(double), SW_READS);

    int64_t positions = t->op->positions, width = type.size / positions;
    sw_range rows = t->rows;
    if (operand->use == SW_READ_SAMPLES && holds_positions(p, operand->tensor)) {
        rows = (sw_range){0, sw_tiling_room(&p->plan->tilings[is_selected(p, operand->tensor)]) * positions};
    } else if (operand->use == SW_READ_SAMPLES) {
        rows = (sw_range){rows.begin / positions * positions, sw_round_up(rows.end, positions)};
    } else if (type.role != SW_BATCHED && (operand->use == SW_READ_WEIGHT || operand->use == SW_ADD)) {
        rows = sw_stage_rows(t->op, type);
        width = type.size / sw_max(type.rows, 1);
    } else if (type.role != SW_BATCHED && t->call.batched) {
        rows = (sw_range){0, 1};
        width = type.size;
    }
    sw_range elements = {rows.begin * width, rows.end * width};
    sw_view view;
    if (type.role == SW_WEIGHT)
        view = weight_view(t, type, operand->use == SW_READ_WEIGHT ? rows : (sw_range){0, type.rows});
    else if (operand->use == SW_WRITE)
        view = sw_store(p, operand->tensor, elements, SW_POOL_WORK);
    else if (operand->use == SW_ADD)
        view = sum_view(p, operand->tensor, elements);
    else
        view = sw_fetch(p, t->strand, operand->tensor, elements, t->op->codelet->flags & SW_ANY_FLOAT);
    view.width = width;
    view.whole = operand->use == SW_READ_SAMPLES;
    return view;
}

/* `divided` is the view of the operand of that name, if there is one. */
static void add_call(tiling *t, sw_range part, sw_view divided)
{
    sw_view views[SW_MAX_OPERANDS] = {0};
    size_t n_calls = t->planner->plan->calls.n;
    SW_EACH_OPERAND (operand, t->op)
        views[operand - t->op->operands] = operand == t->divided ? divided : operand_view(t, operand);
    /* The sample's other tiles need the copies just made, and must not wait for this call as well. */
    if (t->shares_sample && t->planner->plan->calls.n > n_calls)
        sw_end_task(t->planner, t->strand);
    t->call.part = part;
    double share = t->divided ? (double)sw_length(part) / (double)sw_length(t->call.slab) : 1;
    double flops = t->op->flops + t->op->flops_per_length * t->planner->job->packing.mean_length;
    sw_add_call(t->planner, t->strand, t->call, views, t->n_operands, flops * (double)t->call.rows * share);
}

static void add_gradient_calls(tiling *t, const sw_placement *placement)
{
    for (int64_t piece = placement->pieces.begin; piece < placement->pieces.end; piece++) {
        sw_range part = sw_overlap(t->planner->sharding->pieces.at[piece].rows, t->call.slab);
        if (sw_length(part))
            add_call(t, part, sw_gradient_view(t->planner, t->strand, piece, part));
    }
}

static void add_table_calls(tiling *t, const sw_placement *placement, int64_t parameter)
{
    for (int64_t b = placement->buckets.begin; b < placement->buckets.end; b++) {
        sw_range part = sw_rows_of_span(placement, t->planner->sharding->buckets.at[b].span);
        add_call(t, part, sw_weight_view(t->planner, parameter, part));
    }
}

static void classify(tiling *t)
{
    SW_EACH_OPERAND (operand, t->op) {
        sw_tensor_type type = sw_type_of(t->planner->program, operand->tensor);
        bool is_sum = operand->use == SW_ADD && type.role != SW_BATCHED;
        bool is_table = operand == t->op->operands && t->op->codelet->flags & SW_INDEXED;
        t->n_operands = (size_t)(operand - t->op->operands) + 1;
        t->writes |= sw_is_written(operand->use) && (type.size > 0 || type.role == SW_TALLY);
        t->call.batched |= type.role == SW_BATCHED;
        if (is_sum || is_table)
            t->call.slab = sw_stage_rows(t->op, type);
        if (type.role == SW_GRADIENT || (is_table && type.role == SW_WEIGHT))
            t->divided = operand;
        if (is_sum && t->planner->job->tiles > 1) /* or it would tie the tiles' tasks to one another */
            t->strand = SW_STRAND_SUMS;
    }
}

void sw_add_tile(sw_planner *p, const sw_program_op *op, int64_t index, int64_t count)
{
    sw_range samples = sw_micro_samples(p, p->rank);
    tiling t = {p, op, SW_TILE_STRANDS + index % p->job->tiles, .call = sw_call_for(op, 0, 0)};
    t.call.batched = false;
    classify(&t);
    if (!t.writes || op->positions == 0 || (t.call.batched ? sw_length(samples) == 0 : index > 0))
        return;
    t.rows = t.call.batched ? tile_rows(sw_length(samples), op->positions, index, count)
                            : (sw_range){0, op->positions};
    t.call.first_row = t.call.batched ? samples.begin * op->positions + t.rows.begin : 0;
    t.call.rows = sw_length(t.rows);
    if (t.call.rows == 0)
        return;
    SW_EACH_OPERAND (operand, op)
        t.shares_sample |= operand->use == SW_READ_SAMPLES &&
                           (sw_job_packs(p->job) ? count > 1 : t.call.rows < op->positions);
    p->plan->scratch_bytes = sw_max(p->plan->scratch_bytes, op->scratch_bytes);

    sw_tensor_type type = sw_type_of(p->program, t.divided ? t.divided->tensor : 0);
    if (!t.divided)
        add_call(&t, t.call.slab, (sw_view){0});
    else if (type.role == SW_GRADIENT)
        add_gradient_calls(&t, &p->sharding->placements[type.parameter]);
    else
        add_table_calls(&t, &p->sharding->placements[type.parameter], type.parameter);
}

/* It reads the report, so that the step's decision knows of a failure in whatever the leaf depends on. It has
 * a task of its own, so that nothing else waits for the report with it. */
void sw_add_leaf(sw_planner *p, const sw_program_op *op)
{
    sw_range samples = sw_micro_samples(p, p->rank);
    if (sw_length(samples) == 0)
        return;
    sw_end_task(p, SW_STRAND_SUMS);
    sw_view views[] = {[SW_MAX_INPUTS] = sw_record_view(p->report, 0, sizeof(sw_report), SW_READS)};
    SW_EACH_OPERAND (operand, op) {
        int64_t width = sw_type_of(p->program, operand->tensor).size;
        sw_view *view = &views[operand - op->operands];
        *view =
            sw_fetch(p, SW_STRAND_SUMS, operand->tensor, (sw_range){0, sw_length(samples) * width}, false);
        view->width = width;
    }
    sw_add_call(p, SW_STRAND_SUMS, sw_call_for(op, samples.begin, sw_length(samples)), views, SW_COUNT(views),
                0);
    sw_end_task(p, SW_STRAND_SUMS);
}
