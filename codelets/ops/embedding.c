/* Table look-ups, and the ids that a graph makes for them: positions, and ids within a part of a table. */
#include "codelets/accelerator/launch.h"
#include "codelets/cpu_device.h"
#include "codelets/ops/ops.h"

enum { TABLE, IDS, ROWS };

/* Adds each row that the ids name within the call's part of the table to its place in the batch, or back. */
static void add_named_rows(const sw_call *call, bool into_table)
{
    const int32_t *ids = call->operands[IDS].data;
    int64_t width = call->widths[TABLE];
    for (int64_t i = 0; i < sw_call_elements(call, IDS); i++) {
        if (ids[i] < call->part.begin || ids[i] >= call->part.end)
            continue;
        sw_array entry = sw_array_at(call->operands[TABLE], (ids[i] - call->part.begin) * width);
        sw_array row = sw_array_at(call->operands[ROWS], i * width);
        sw_cpu(call)->add(into_table ? entry : row, entry, row, width);
    }
}

static sw_status look_up(const sw_call *call)
{
    add_named_rows(call, false);
    return SW_OK;
}

static sw_status scatter(const sw_call *call)
{
    add_named_rows(call, true);
    return SW_OK;
}

static sw_status launch_look_up(const sw_call *call)
{
    return sw_launch_over(call, "look_up", sw_call_elements(call, IDS) * call->widths[TABLE],
                          (sw_arguments){0});
}

static sw_status launch_scatter(const sw_call *call)
{
    return sw_scatter_rows(call, call->operands[TABLE], call->operands[IDS].data, call->operands[ROWS]);
}

static const sw_codelet look_up_codelet = {
    "embedding", SW_ANY_FLOAT | SW_INDEXED, {[SW_CPU] = look_up, SW_ON_ACCELERATORS(launch_look_up)}};
static const sw_codelet scatter_codelet = {
    "embedding", SW_ANY_FLOAT | SW_INDEXED, {[SW_CPU] = scatter, SW_ON_ACCELERATORS(launch_scatter)}};

static sw_status infer_embedding(sw_node *node)
{
    sw_shape table = node->in[TABLE].shape, ids = node->in[IDS].shape;
    if (table.n_dims != 2 || table.dims[0] == 0)
        return sw_fail(SW_ERR_SHAPE,
                       "the table '%s' has shape %s, but must have two axes and at least one row",
                       node->in[TABLE].name, sw_shape_show(table).text);
    if (ids.n_dims == SW_MAX_DIMS)
        return sw_fail(SW_ERR_SHAPE, "the result would have more than %d axes", SW_MAX_DIMS);
    SW_TRY(sw_expect_weight(node, TABLE, "table", table));
    node->positions = sw_shape_size(ids);
    node->limits[IDS].end = table.dims[0];
    ids.dims[ids.n_dims++] = table.dims[1];
    node->out.shape = ids;
    return SW_OK;
}

static void embedding_forward(sw_program *program, const sw_node *node, sw_wiring *w)
{
    sw_program_add(program,
                   (sw_program_op){&look_up_codelet,
                                   {{w->in[TABLE], SW_READ_WEIGHT}, {w->in[IDS], SW_READ}, {w->out, SW_ADD}},
                                   .positions = node->positions});
}

static void embedding_backward(sw_program *program, const sw_node *node, sw_wiring *w)
{
    sw_program_add(program,
                   (sw_program_op){&scatter_codelet,
                                   {{w->d_in[TABLE], SW_ADD}, {w->in[IDS], SW_READ}, {w->d_out, SW_READ}},
                                   .positions = node->positions});
}

const sw_op sw_embedding_op = {
    .name = "embedding",
    .n_inputs = 2,
    .integer = 1U << IDS,
    .in_blocks = 1U << TABLE,
    .in_slabs = 1U << TABLE,
    .infer = infer_embedding,
    .forward = embedding_forward,
    .backward = embedding_backward,
};

/* Rows that were looked up pass as they are, but those of the padding's id pass no gradient back. */
static sw_status clear_padding(const sw_call *call)
{
    const int32_t *ids = call->operands[2].data;
    int64_t width = call->widths[0];
    for (int64_t row = 0; row < call->rows; row++) {
        sw_array gradient = sw_array_at(call->operands[0], row * width);
        if (ids[row] == *(const int64_t *)call->attributes)
            memset(gradient.data, 0, (size_t)(width * sw_dtype_bytes(gradient.dtype)));
        else
            sw_cpu(call)->convert(gradient, sw_array_at(call->operands[1], row * width), width);
    }
    return SW_OK;
}

static sw_status launch_clear_padding(const sw_call *call)
{
    return sw_launch_over(call, "clear_rows", sw_call_elements(call, 0),
                          (sw_arguments){.number = *(const int64_t *)call->attributes});
}

static const sw_codelet clear_padding_codelet = {
    "embedding", SW_ANY_FLOAT, {[SW_CPU] = clear_padding, SW_ON_ACCELERATORS(launch_clear_padding)}};

static sw_status infer_padding(sw_node *node)
{
    sw_shape ids = node->in[0].shape;
    ids.n_dims = (int)sw_max(0, ids.n_dims - 1);
    SW_TRY(sw_expect_batched(node, 0, "value"));
    SW_TRY(sw_expect_batched(node, IDS, "ids"));
    SW_TRY(sw_expect_shape(node, IDS, "ids", ids));
    return sw_infer_like_input(node);
}

static void padding_forward(sw_program *program, const sw_node *node, sw_wiring *w)
{
    (void)program, (void)node;
    w->out = w->in[0];
}

static void padding_backward(sw_program *program, const sw_node *node, sw_wiring *w)
{
    sw_program_add(program,
                   (sw_program_op){&clear_padding_codelet,
                                   {{w->d_in[0], SW_WRITE}, {w->d_out, SW_READ}, {w->in[IDS], SW_READ}},
                                   .positions = node->positions});
}

static void describe_padding(const sw_node *node, FILE *text)
{
    fprintf(text, "id %lld", (long long)*(const int64_t *)node->attributes);
}

const sw_op sw_padding_op = {
    .name = "stop_gradient_at",
    .n_inputs = 2,
    .integer = 1U << IDS,
    .infer = infer_padding,
    .describe = describe_padding,
    .forward = padding_forward,
    .backward = padding_backward,
};

/* A selection is a look-up whose table is a value over the whole micro-batch. Backward looks the gradient up
 * in the same way, and a position that was not selected names no row. */
enum { VALUE, POSITION_OF_TARGET, TARGET_OF_POSITION };

static sw_status select_rows(const sw_call *call)
{
    sw_call in_whole_table = *call;
    in_whole_table.part = (sw_range){0, INT32_MAX};
    return look_up_codelet.run[call->worker->device->kind](&in_whole_table);
}

static const sw_codelet select_codelet = {
    "loss", SW_ANY_FLOAT, {[SW_CPU] = select_rows, SW_ON_ACCELERATORS(select_rows)}};

static sw_status infer_select(sw_node *node)
{
    node->out.shape = node->in[VALUE].shape;
    node->positions = 1;
    return SW_OK;
}

static void add_selection(sw_program *program, sw_id to, sw_id from, sw_id rows)
{
    sw_program_add(program, (sw_program_op){&select_codelet,
                                            {{from, SW_READ_SAMPLES}, {rows, SW_READ}, {to, SW_ADD}},
                                            .positions = 1});
}

static void select_forward(sw_program *program, const sw_node *node, sw_wiring *w)
{
    (void)node;
    w->out = sw_program_like(program, w->in[VALUE], sw_type_of(program, w->in[VALUE]).dtype);
    add_selection(program, w->out, w->in[VALUE], w->in[POSITION_OF_TARGET]);
}

static void select_backward(sw_program *program, const sw_node *node, sw_wiring *w)
{
    (void)node;
    program->origin.selected = false;
    add_selection(program, w->d_in[VALUE], w->d_out, w->in[TARGET_OF_POSITION]);
}

const sw_op sw_select_op = {
    .name = "select",
    .n_inputs = 3,
    .integer = 1U << POSITION_OF_TARGET | 1U << TARGET_OF_POSITION,
    .infer = infer_select,
    .forward = select_forward,
    .backward = select_backward,
};

static sw_status count(const sw_call *call)
{
    int32_t *positions = call->operands[0].data;
    for (int64_t i = 0; i < call->rows; i++)
        positions[i] = (int32_t)((call->first_row + i) % call->positions);
    return SW_OK;
}

static sw_status launch_count(const sw_call *call)
{
    return sw_launch_over(call, "count_positions", call->rows, (sw_arguments){0});
}

static const sw_codelet count_codelet = {
    "embedding", SW_BY_SAMPLE | SW_ALL_SAMPLES, {[SW_CPU] = count, SW_ON_ACCELERATORS(launch_count)}};

static sw_status infer_positions(sw_node *node)
{
    SW_TRY(sw_expect_batched(node, 0, "value"));
    SW_TRY(sw_expect_sequence(node, 0));
    sw_shape like = node->in[0].shape;
    if (like.n_dims == 0 || like.dims[0] > INT32_MAX)
        return sw_fail(SW_ERR_SHAPE, "'%s' has shape %s, with no first axis that 32 bits can count",
                       node->in[0].name, sw_shape_show(like).text);
    node->positions = like.dims[0];
    node->out.dtype = SW_I32;
    node->out.shape = SW_SHAPE(like.dims[0]);
    node->out.index_end = sw_max(like.dims[0], node->packed_length);
    return SW_OK;
}

static void positions_forward(sw_program *program, const sw_node *node, sw_wiring *w)
{
    sw_program_add(program,
                   (sw_program_op){&count_codelet, {{w->out, SW_WRITE}}, .positions = node->positions});
}

const sw_op sw_positions_op = {
    .name = "positions",
    .n_inputs = 1,
    .untyped = 1U,
    .infer = infer_positions,
    .forward = positions_forward,
};

/* For a part of a table: ids that then lie outside it name no row, and get zeros. */
static sw_status shift(const sw_call *call)
{
    int32_t *shifted = call->operands[0].data, first = (int32_t) * (const int64_t *)call->attributes;
    const int32_t *ids = call->operands[1].data;
    for (int64_t i = 0; i < sw_call_elements(call, 0); i++)
        shifted[i] = ids[i] < first ? -1 : ids[i] - first;
    return SW_OK;
}

static sw_status launch_shift(const sw_call *call)
{
    return sw_launch_over(call, "shift_ids", sw_call_elements(call, 0),
                          (sw_arguments){.number = *(const int64_t *)call->attributes});
}

static const sw_codelet shift_codelet = {
    "embedding", 0, {[SW_CPU] = shift, SW_ON_ACCELERATORS(launch_shift)}};

static sw_status infer_shift(sw_node *node)
{
    node->out.dtype = SW_I32;
    return sw_infer_like_input(node);
}

static void shift_forward(sw_program *program, const sw_node *node, sw_wiring *w)
{
    sw_program_add(program, (sw_program_op){&shift_codelet,
                                            {{w->out, SW_WRITE}, {w->in[0], SW_READ}},
                                            .positions = node->positions});
}

const sw_op sw_shift_op = {
    .name = "shift",
    .n_inputs = 1,
    .integer = 1U,
    .infer = infer_shift,
    .forward = shift_forward,
};
