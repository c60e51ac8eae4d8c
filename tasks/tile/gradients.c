/* Keeps track of the buffers that hold gradients, and finds where a program is done with each. */
#include "tasks/tile/gradients.h"

#include <stdlib.h>

sw_range sw_gradient_buckets(const sw_tiler *t, const sw_program_op *op, const sw_operand *operand)
{
    sw_tensor_type type = sw_type_of(t->program, operand->tensor);
    return type.role == SW_GRADIENT ? sw_buckets_of(t->sharding, type.parameter, sw_op_rows(op, type))
                                    : (sw_range){0};
}

/* This goes by units, even where a visit has several, so that the order of sums does not depend on the size
 * of collectives. `seen` has room for a mark for each bucket. */
static bool find_completions(const sw_tiler *t, sw_gradients *g, int64_t *seen)
{
    int64_t mark = -1;
    for (int64_t i = (int64_t)t->program->ops.n; i-- > 0;) {
        const sw_program_op *op = &t->program->ops.at[i];
        g->completed[i].begin = (int64_t)g->closed.n;
        SW_EACH_OPERAND (operand, op) {
            sw_range buckets = sw_gradient_buckets(t, op, operand);
            for (int64_t b = buckets.begin; b < buckets.end; seen[b++] = mark) {
                g->last_ops[b] = sw_max(g->last_ops[b], i);
                if (seen[b] != mark && !SW_PUSH(g->closed, b))
                    return false;
            }
        }
        g->completed[i].end = (int64_t)g->closed.n;
        mark -= i > 0 && op[-1].origin.visit != op->origin.visit;
    }
    return true;
}

/* A schedule gives a gradient some visits' time to travel. The last visits of a micro-batch get that time
 * from the start of the next one. Their accumulations are those that trail the last backward pass. */
static void read_schedule(const sw_step_schedule *schedule, sw_gradients *g)
{
    int64_t n_trailing = 0;
    SW_EACH (action, schedule->actions) {
        if (action->kind == SW_DO_BACKWARD) {
            g->last_backward = action->visit;
            n_trailing = 0;
        } else if (action->kind == SW_DO_ACCUMULATE) {
            g->when = action->when;
            n_trailing++;
        }
    }
    g->n_outlasting = schedule->repeats && g->when == SW_IN_EVERY ? sw_max(0, n_trailing - 1) : 0;
}

bool sw_gradients_create(sw_tiler *t)
{
    sw_gradients *g = t->gradients = calloc(1, sizeof *g);
    if (!g)
        return false;
    size_t n_buckets = t->sharding->buckets.n + 1;
    int64_t *seen = calloc(n_buckets, sizeof *seen);
    g->completed = calloc(t->program->ops.n + 1, sizeof *g->completed);
    g->last_ops = calloc(n_buckets, sizeof *g->last_ops);
    g->buckets = calloc(n_buckets, sizeof *g->buckets);
    g->blocks = calloc(t->sharding->blocks.n + 1, sizeof *g->blocks);
    g->is_written = calloc(t->sharding->pieces.n + 1, sizeof *g->is_written);
    bool created = seen && g->completed && g->last_ops && g->buckets && g->blocks && g->is_written &&
                   find_completions(t, g, seen);
    free(seen);
    read_schedule(t->schedule, g);
    return created;
}

void sw_gradients_destroy(sw_tiler *t)
{
    sw_gradients *g = t->gradients;
    if (!g)
        return;
    free(g->completed);
    free(g->closed.at);
    free(g->last_ops);
    free(g->buckets);
    free(g->blocks);
    free(g->is_written);
    free(g->reductions.at);
    free(g->replications.at);
    free(g);
}

sw_view sw_block_gradient(const sw_tiler *t, int64_t block, sw_mode mode)
{
    return sw_subview((sw_view){t->gradients->blocks[block].buffer, .dtype = SW_F32}, 0,
                      sw_length(t->sharding->blocks.at[block].elements), mode);
}

/* Says whether a piece's sum goes on from one micro-batch to the next. */
static bool is_carried(const sw_tiler *t, int64_t piece)
{
    return t->schedule->repeats && (t->sharding->blocks.at[t->sharding->pieces.at[piece].block].own ||
                                    t->gradients->when == SW_IN_LAST);
}

sw_view sw_piece_gradient(sw_tiler *t, int64_t piece, sw_range elements, sw_mode mode)
{
    int64_t block = t->sharding->pieces.at[piece].block;
    sw_range whole = t->sharding->blocks.at[block].elements;
    sw_buffer_id *buffer = &t->gradients->blocks[block].buffer;
    if (!*buffer)
        *buffer = sw_new_view(t->work, SW_F32, sw_length(whole),
                              is_carried(t, piece) ? SW_POOL_STATE : SW_POOL_WORK)
                      .buffer;
    return sw_subview(sw_block_gradient(t, block, mode), elements.begin - whole.begin, sw_length(elements),
                      mode);
}

void sw_zero_if_unwritten(sw_tiler *t, sw_tag tag, int64_t piece)
{
    if (t->gradients->is_written[piece])
        return;
    tag.when = is_carried(t, piece) ? SW_IN_FIRST : SW_IN_EVERY;
    SW_ADD_FLAT(t->work, tag, &sw_zero_codelet, NULL,
                sw_cut_view(sw_piece_gradient(t, piece, t->sharding->pieces.at[piece].elements, SW_WRITES)));
    t->gradients->is_written[piece] = true;
}

sw_view sw_gradient_view(sw_tiler *t, sw_tag tag, int64_t piece, sw_range rows)
{
    const sw_placed_parameter *parameter = &t->sharding->parameters[t->sharding->pieces.at[piece].parameter];
    if (sw_length(rows) < sw_length(t->sharding->pieces.at[piece].rows))
        sw_zero_if_unwritten(t, tag, piece);
    sw_view view = sw_piece_gradient(t, piece, sw_elements_of_rows(parameter, rows), SW_UPDATES);
    view.width = parameter->width;
    view.fresh = !t->gradients->is_written[piece];
    view.carries = is_carried(t, piece);
    t->gradients->is_written[piece] = true;
    return view;
}
