/* Graphs that would run, but not compute what their author meant. */
#include "tests/api/support.h"

static sw_status copy_rows(const sw_tile *tile)
{
    memcpy(tile->out, tile->in[0], (size_t)(tile->rows * tile->out_width) * sizeof(float));
    return SW_OK;
}

static sw_status take_whole_samples(sw_shapes *shapes)
{
    shapes->tiled_axes = 0;
    return SW_OK;
}

static const sw_operation forward_alone = {
    sizeof forward_alone, "copy", {SW_TAKE_ROWS}, .cpu.forward = copy_rows};

static sw_status try_without_backward(sw_context *context, int form, bool forward_only)
{
    network n = declare_network((mixer_attributes){0});
    sw_graph *g = n.graph;
    sw_value *x = form == 1 ? n.x : form == 2 ? sw_stop_gradient(g, n.mixed) : n.mixed;
    sw_value *y = sw_apply(g, &forward_alone, &x, NULL, 0);
    sw_output(g, y);
    y = form == 3 ? sw_stop_gradient(g, sw_tanh(g, y)) : y;
    REQUIRE_OK(sw_graph_set_loss(g, form == 4 ? n.terms : sw_add(g, n.mixed, y)));
    sw_trainer *trainer = NULL;
    sw_trainer_options options = {sizeof options, BATCH, .forward_only = forward_only};
    sw_status status = sw_trainer_create(context, g, &options, &trainer);
    destroy_all(trainer, g, NULL);
    return status;
}

TEST(a_gradient_is_not_dropped_at_an_operation_without_backward)
{
    sw_context *context = context_with(NULL, false);
    CHECK_FAILS(try_without_backward(context, 0, false), SW_ERR_ARGUMENT, "has no backward kernel");
    REQUIRE_OK(try_without_backward(context, 0, true));
    for (int form = 1; form <= 4; form++)
        REQUIRE_OK(try_without_backward(context, form, false));
    sw_context_destroy(context);
}

enum { N_ALONG_POSITIONS = 7 };

static sw_status work_along_positions(bool packed, int form)
{
    sw_graph *g = NULL;
    REQUIRE_OK(sw_graph_create(&g));
    if (packed)
        sw_graph_pack(g, LENGTH);
    sw_value *x = sw_input(g, "x", SW_F32, SW_SHAPE(1, WIDTH));
    sw_value *token = sw_parameter(g, "token", SW_SHAPE(1, WIDTH), sw_init_constant(0));
    sw_operation mixing = forward_alone;
    mixing.shape_rule = take_whole_samples;
    if (form == 0)
        sw_mean(g, x, 0);
    else if (form == 1)
        sw_slice(g, x, -2, 0, 1);
    else if (form == 2)
        sw_concat(g, (sw_value *[]){token, x}, 2, 0);
    else if (form == 3)
        sw_gather(g, x, sw_input(g, "last", SW_I32, SW_SHAPE(1, 1)), 0);
    else if (form == 4)
        sw_softmax(g, sw_matmul(g, x, x, SW_TRANSPOSE_B));
    else if (form == 5)
        sw_log_softmax(g, sw_sum(g, x, 1));
    else if (form == 6)
        sw_apply(g, &mixing, &x, NULL, 0);
    else if (form == 7) /* from here on within one position, or not batched */
        sw_apply(g, &forward_alone, (sw_value *[]){sw_sum(g, x, 1)}, NULL, 0);
    else
        sw_add(g, sw_sum(g, token, 0), sw_sum(g, sw_reshape(g, sw_softmax(g, x), SW_SHAPE(WIDTH, 1)), 0));
    sw_status status = sw_graph_status(g);
    sw_graph_destroy(g);
    return status;
}

TEST(a_packed_graph_refuses_work_along_positions_that_it_cannot_see)
{
    for (int form = 0; form < N_ALONG_POSITIONS; form++) {
        CHECK_FAILS(work_along_positions(true, form), SW_ERR_UNSUPPORTED, "sees one position");
        REQUIRE_OK(work_along_positions(false, form));
    }
    REQUIRE_OK(work_along_positions(true, N_ALONG_POSITIONS));
    REQUIRE_OK(work_along_positions(true, N_ALONG_POSITIONS + 1));
}
