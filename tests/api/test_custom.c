/* Own operations and wrapped codelets, on however many ranks the job has. */
#include "tests/api/support.h"

#include <shardweave/starpu.h>

#include <math.h>

static long train_mixer(const char *settings, bool alone, sw_trainer_options options, outcome *result)
{
    atomic_long n_rows = 0;
    sw_context *context = context_with(settings, alone);
    network n = declare_network((mixer_attributes){.n_forward_rows = &n_rows});
    REQUIRE_OK(sw_graph_set_loss(n.graph, n.terms));
    sw_trainer *trainer = trainer_for(context, n.graph, options);
    train_briefly(trainer, result);
    destroy_all(trainer, n.graph, context);
    return n_rows;
}

TEST(own_operation_gives_one_answer_in_every_layout)
{
    static outcome plain, cut, recomputed, in_bf16;
    sw_trainer_options options = {.micro_batch = 2};
    train_mixer("SHARDWEAVE_WORKERS=1", true, (sw_trainer_options){0}, &plain);
    long once = train_mixer("SHARDWEAVE_WORKERS=2 SHARDWEAVE_TILES=4", false, options, &cut);
    long twice = train_mixer("SHARDWEAVE_WORKERS=2 SHARDWEAVE_TILES=4 SHARDWEAVE_RECOMPUTE=always "
                             "SHARDWEAVE_RESHARD=always SHARDWEAVE_DELAY=random",
                             false, options, &recomputed);
    train_mixer(NULL, false, (sw_trainer_options){.precision = SW_PRECISION_BF16}, &in_bf16);
    CHECK(difference(&plain, &cut) < 1e-5, "tiles and ranks change it by %g", difference(&plain, &cut));
    CHECK(twice > once, "recomputation ran %ld rows, against %ld", twice, once);
    CHECK(same_bits(&cut, &recomputed), "recomputation changes the bits");
    CHECK(difference(&plain, &in_bf16) < 0.03, "bf16 changes it by %g", difference(&plain, &in_bf16));
}

TEST(failing_kernel_fails_the_step_on_all_ranks_and_changes_nothing)
{
    _Atomic int64_t failing_row = 0;
    sw_context *context = context_with(NULL, false);
    network n = declare_network((mixer_attributes){.failing_row = &failing_row});
    sw_output(n.graph, n.mixed);
    REQUIRE_OK(sw_graph_set_loss(n.graph, n.terms));
    sw_trainer *trainer = trainer_for(context, n.graph, (sw_trainer_options){0});
    float before[MOST_WEIGHTS], after[MOST_WEIGHTS];
    size_t bytes = read_all_weights(trainer, before, MOST_WEIGHTS) * sizeof *before;
    batch b;
    fill_batch(&b, trainer, BATCH, 0);
    for (int sign = -1; sign <= 1; sign += 2) {
        failing_row = sign * (BATCH * LENGTH - 1L);
        CHECK_FAILS(sw_trainer_step(trainer, BATCH, b.inputs, NULL), SW_ERR_RUNTIME, "row 20 is cursed");
        CHECK(strstr(sw_last_error(), "mixer in unit"), "%s", sw_last_error());
    }
    CHECK_FAILS(sw_trainer_forward(trainer, BATCH, b.inputs, NULL), SW_ERR_RUNTIME, "row 20 is cursed");
    failing_row = 0;
    b.ids[0][1] = KINDS;
    CHECK_FAILS(sw_trainer_step(trainer, BATCH, b.inputs, NULL), SW_ERR_ARGUMENT, "'ids' holds 5");
    read_all_weights(trainer, after, MOST_WEIGHTS);
    CHECK(memcmp((char *)before, (char *)after, bytes) == 0, "a failed step changed the weights");
    b.ids[0][1] = 0;
    REQUIRE_OK(sw_trainer_step(trainer, BATCH, b.inputs, NULL));
    read_all_weights(trainer, after, MOST_WEIGHTS);
    CHECK(memcmp((char *)before, (char *)after, bytes) != 0, "training does not go on");
    destroy_all(trainer, n.graph, context);
}

/* ---- What is saved ---- */

static sw_status halve(const sw_tile *tile)
{
    for (int64_t i = 0; i < tile->rows * tile->out_width; i++)
        tile->out[i] = tile->in[0][i] / 2;
    return SW_OK;
}

static sw_status halve_backward(const sw_tile *tile)
{
    unsigned saves = *(const unsigned *)tile->attributes;
    if (!tile->in[0] != !(saves & SW_SAVE_INPUT(0)) || !tile->out != !(saves & SW_SAVE_OUTPUT))
        return sw_fail(SW_ERR_RUNTIME, "backward is not given just what was saved");
    for (int64_t i = 0; i < tile->rows * tile->out_width; i++)
        tile->d_in[0][i] = tile->d_out[i] / 2;
    return SW_OK;
}

/* Of a chain that starts from a parameter's row and halves it 20 times. */
static int64_t work_bytes(sw_context *context, unsigned saves)
{
    enum { WIDE = 4096 };
    sw_operation halving = {sizeof halving, "halve", {SW_TAKE_ROWS}, saves, .cpu = {halve, halve_backward}};
    sw_graph *g = NULL;
    REQUIRE_OK(sw_graph_create(&g));
    sw_value *id = sw_input(g, "id", SW_I32, SW_SCALAR);
    sw_value *x = sw_embedding(g, sw_parameter(g, "row", SW_SHAPE(1, WIDE), sw_init_constant(0x1p20)), id);
    for (int i = 0; i < 20; i++)
        x = sw_apply(g, &halving, &x, &saves, sizeof saves);
    REQUIRE_OK(sw_graph_set_loss(g, x));
    sw_trainer *trainer = trainer_for(context, g, (sw_trainer_options){.batch = 1});
    sw_step_result result = {.size = sizeof result};
    REQUIRE_OK(sw_trainer_step(trainer, 1, (const void *[]){&(int32_t){0}}, &result));
    CHECK(result.loss == 1 && result.grad_norm == 0x1p-26, "loss %g, norm %g", result.loss, result.grad_norm);
    int64_t bytes = trainer->plan.pool_bytes[SW_POOL_WORK];
    destroy_all(trainer, g, NULL);
    return bytes;
}

TEST(what_an_operation_does_not_save_is_freed)
{
    sw_context *context = context_with("SHARDWEAVE_WORKERS=1", true);
    int64_t lean = work_bytes(context, 0);
    CHECK(4 * lean < work_bytes(context, SW_SAVE_INPUT(0)), "inputs that are not saved are kept");
    CHECK(4 * lean < work_bytes(context, SW_SAVE_OUTPUT), "results that are not saved are kept");
    sw_context_destroy(context);
}

/* ---- StarPU codelets ---- */

/* NOLINTBEGIN(performance-no-int-to-ptr): StarPU gives addresses as integers */
static void scale_in_place(void *buffers[], void *cl_arg)
{
    float factor, *x = (float *)STARPU_VECTOR_GET_PTR(buffers[0]);
    starpu_codelet_unpack_args(cl_arg, &factor);
    for (size_t i = 0; i < STARPU_VECTOR_GET_NX(buffers[0]); i++)
        x[i] *= factor;
}

static float *entry(void *matrix, size_t y, size_t x)
{
    return (float *)STARPU_MATRIX_GET_PTR(matrix) + y * STARPU_MATRIX_GET_LD(matrix) + x;
}
/* NOLINTEND(performance-no-int-to-ptr) */

/* y, x, w */
static void product(void *buffers[], void *cl_arg)
{
    (void)cl_arg;
    for (size_t r = 0; r < STARPU_MATRIX_GET_NY(buffers[0]); r++)
        for (size_t o = 0; o < STARPU_MATRIX_GET_NY(buffers[2]); o++) {
            *entry(buffers[0], r, o) = 0;
            for (size_t i = 0; i < STARPU_MATRIX_GET_NX(buffers[1]); i++)
                *entry(buffers[0], r, o) += *entry(buffers[1], r, i) * *entry(buffers[2], o, i);
        }
}

/* dy, x, w, dx, dw */
static void product_backward(void *buffers[], void *cl_arg)
{
    (void)cl_arg;
    for (size_t r = 0; r < STARPU_MATRIX_GET_NY(buffers[0]); r++)
        for (size_t i = 0; i < STARPU_MATRIX_GET_NX(buffers[1]); i++) {
            *entry(buffers[3], r, i) = 0;
            for (size_t o = 0; o < STARPU_MATRIX_GET_NX(buffers[0]); o++) {
                *entry(buffers[3], r, i) += *entry(buffers[0], r, o) * *entry(buffers[2], o, i);
                *entry(buffers[4], o, i) += *entry(buffers[0], r, o) * *entry(buffers[1], r, i);
            }
        }
}

static sw_status product_shapes(sw_shapes *shapes)
{
    shapes->tiled_axes = shapes->out.n_dims - 1;
    shapes->out.dims[shapes->tiled_axes] = shapes->in[1].dims[0];
    return SW_OK;
}

static const struct starpu_codelet
    scale_codelet = {.cpu_funcs = {scale_in_place}, .nbuffers = 1, .modes = {STARPU_RW}},
    product_codelet = {.cpu_funcs = {product}, .nbuffers = 3, .modes = {STARPU_W, STARPU_R, STARPU_R}},
    product_backward_codelet = {.cpu_funcs = {product_backward},
                                .nbuffers = 5,
                                .modes = {STARPU_R, STARPU_R, STARPU_R, STARPU_W, STARPU_RW}};

static const sw_operation scaling = {sizeof scaling, "scale", .inputs = {SW_TAKE_ROWS}},
                          multiplying = {sizeof multiplying,
                                         "product",
                                         {SW_TAKE_ROWS, SW_TAKE_WHOLE},
                                         SW_SAVE_INPUT(0) | SW_SAVE_INPUT(1),
                                         .shape_rule = product_shapes};

static sw_value *wrapped_linear(sw_graph *g, sw_value *x, sw_value *weight, sw_value *no_bias)
{
    sw_starpu_operation wrapped = {sizeof wrapped, &multiplying, &product_codelet,
                                   .backward = &product_backward_codelet};
    return sw_apply_starpu(g, &wrapped, (sw_value *[]){x, weight, no_bias}, NULL, 0);
}

static sw_value *wrapped_doubling(sw_graph *g, sw_value *x)
{
    void *cl_arg;
    size_t bytes;
    starpu_codelet_pack_args(&cl_arg, &bytes, STARPU_VALUE, &(float){2}, sizeof(float), 0);
    sw_starpu_operation wrapped = {sizeof wrapped, &scaling, &scale_codelet, &scale_codelet, .vectors = true};
    x = sw_apply_starpu(g, &wrapped, &x, cl_arg, bytes);
    free(cl_arg);
    return x;
}

/* The first product's input and the third's weight need no gradient, and the second's weight is computed. */
static void train_products(sw_context *context, bool wrapped, outcome *result)
{
    network n = declare_network((mixer_attributes){0});
    sw_graph *g = n.graph;
    sw_value *x = n.x;
    for (int i = 0; i < 3; i++) {
        sw_value *w = sw_parameter(g, (char[]){(char)('a' + i), 0}, SW_SHAPE(WIDTH + i + 1, WIDTH + i),
                                   sw_init_normal(0, 0.2));
        if (i == 2)
            sw_freeze(g, w);
        if (i == 1)
            w = wrapped ? wrapped_doubling(g, w) : sw_add(g, w, w);
        x = (wrapped ? wrapped_linear : sw_linear)(g, x, w, NULL);
        x = wrapped ? wrapped_doubling(g, x) : sw_add(g, x, x);
    }
    REQUIRE_OK(sw_graph_set_loss(g, sw_cross_entropy(g, x, n.targets)));
    sw_trainer *trainer = trainer_for(context, g, (sw_trainer_options){0});
    train_briefly(trainer, result);
    destroy_all(trainer, g, NULL);
}

TEST(starpu_codelets_train_as_built_in_operations_do)
{
    static outcome built_in, wrapped;
    sw_context *context = context_with("SHARDWEAVE_WORKERS=2 SHARDWEAVE_TILES=4", false);
    train_products(context, false, &built_in);
    train_products(context, true, &wrapped);
    CHECK(difference(&built_in, &wrapped) < 1e-5, "they differ by %g", difference(&built_in, &wrapped));
    sw_context_destroy(context);
}

static sw_status wrap_product(struct starpu_codelet forward, struct starpu_codelet backward)
{
    network n = declare_network((mixer_attributes){0});
    sw_starpu_operation wrapped = {sizeof wrapped, &multiplying, &forward, .backward = &backward};
    sw_apply_starpu(n.graph, &wrapped, (sw_value *[]){n.x, sw_graph_find_parameter(n.graph, "last")}, NULL,
                    0);
    sw_status status = sw_graph_status(n.graph);
    sw_graph_destroy(n.graph);
    return status;
}

TEST(codelets_whose_buffers_do_not_fit_are_refused)
{
    struct starpu_codelet forward = product_codelet, backward = product_backward_codelet;
    REQUIRE_OK(wrap_product(forward, backward));
    CHECK_FAILS(wrap_product(scale_codelet, backward), SW_ERR_SHAPE, "not rows of floats of one shape");
    CHECK_FAILS(wrap_product(forward, forward), SW_ERR_ARGUMENT,
                "reads 2 buffers and writes 1, but must read 3 and write 2");
    backward.modes[4] = STARPU_W;
    CHECK_FAILS(wrap_product(forward, backward), SW_ERR_ARGUMENT, "buffer 4 is a sum");
    forward.modes[0] = STARPU_REDUX;
    CHECK_FAILS(wrap_product(forward, backward), SW_ERR_UNSUPPORTED, "buffer 0");
    forward.nbuffers = STARPU_VARIABLE_NBUFFERS;
    CHECK_FAILS(wrap_product(forward, backward), SW_ERR_ARGUMENT, "a fixed number");
    CHECK_FAILS(wrap_product((struct starpu_codelet){0}, backward), SW_ERR_ARGUMENT, "cpu_funcs[0]");
}
