/* Each misuse gives a status and a message. The sanitizers' build shows that none leaks. */
#include "tests/api/support.h"

#include <shardweave/mpi.h>
#include <shardweave/starpu.h>

#include <math.h>

#define REFUSED(call) CHECK_FAILS(call, SW_ERR_ARGUMENT, "NULL")

/* The statement, on a new network `n` whose graph is `g`, leaves that graph with this error. */
#define SPOILS(statement, status, words)                                                                     \
    do {                                                                                                     \
        network n = declare_network((mixer_attributes){0});                                                  \
        sw_graph *g = n.graph;                                                                               \
        statement;                                                                                           \
        CHECK(!sw_gelu(g, n.x), "the graph goes on after an error");                                         \
        CHECK_FAILS(sw_graph_status(g), status, words);                                                      \
        sw_graph_destroy(g);                                                                                 \
    } while (0)

static sw_status zeros(void *user, const sw_value *parameter, int64_t first, int64_t count, float *out)
{
    (void)user, (void)parameter, (void)first;
    memset(out, 0, (size_t)count * sizeof *out);
    return SW_OK;
}

static sw_trainer *small_trainer(sw_context *context, network *n)
{
    *n = declare_network((mixer_attributes){0});
    REQUIRE_OK(sw_graph_set_loss(n->graph, n->terms));
    return trainer_for(context, n->graph, (sw_trainer_options){0});
}

/* ---- NULL and foreign handles ---- */

TEST(null_handles_are_refused)
{
    int64_t number;
    REFUSED(sw_settings_create(NULL));
    REFUSED(sw_settings_status(NULL));
    REFUSED(sw_settings_set(NULL, "SHARDWEAVE_TILES", "1"));
    REFUSED(sw_settings_describe(NULL, 0, NULL));
    REFUSED(sw_context_create(NULL, NULL));
    REFUSED(sw_context_create_on(MPI_COMM_SELF, NULL, NULL));
    REFUSED(sw_agree(NULL, SW_OK));
    REFUSED(sw_broadcast(NULL, &number, sizeof number));
    REFUSED(sw_mesh_create(NULL, NULL, NULL));
    REFUSED(sw_mesh_slice(NULL, NULL, NULL));
    REFUSED(sw_mesh_flatten(NULL, NULL, NULL));
    REFUSED(sw_graph_create(NULL));
    REFUSED(sw_graph_status(NULL));
    REFUSED(sw_graph_set_loss(NULL, NULL));
    REFUSED(sw_predict(NULL, NULL, NULL, NULL, NULL));
    REFUSED(sw_predict_fit(NULL, NULL, NULL, NULL, NULL));
    REFUSED(sw_predict_dump(NULL, NULL, NULL, NULL, NULL, 0, NULL, NULL));
    REFUSED(sw_context_describe_hosts(NULL, NULL, NULL));
    REFUSED(sw_trainer_create(NULL, NULL, NULL, NULL));
    REFUSED(sw_trainer_unit_order(NULL, SW_PASS_FORWARD, NULL, 0, NULL));
    REFUSED(sw_trainer_submit(NULL, 0, NULL, NULL));
    REFUSED(sw_trainer_wait(NULL, 1, NULL));
    REFUSED(sw_trainer_step(NULL, 0, NULL, NULL));
    REFUSED(sw_trainer_evaluate(NULL, 0, NULL, NULL));
    REFUSED(sw_trainer_forward(NULL, 0, NULL, NULL));
    REFUSED(sw_trainer_backward(NULL, 0, NULL, NULL));
    REFUSED(sw_trainer_update(NULL, NULL));
    REFUSED(sw_trainer_wait_for_callbacks(NULL));
    REFUSED(sw_trainer_set_lr(NULL, SW_ALL_GROUPS, 1));
    REFUSED(sw_trainer_shard(NULL, NULL, &number, &number));
    REFUSED(sw_trainer_fill(NULL, NULL, zeros, NULL));
    REFUSED(sw_trainer_read(NULL, NULL, 0, 0, NULL));
    REFUSED(sw_trainer_content_shard(NULL, NULL, "grad", NULL, NULL, NULL));
    REFUSED(sw_trainer_read_shard(NULL, NULL, "grad", NULL));
    REFUSED(sw_trainer_read_content(NULL, NULL, "grad", 0, 0, NULL));
    REFUSED(sw_trainer_fill_content(NULL, NULL, "grad", zeros, NULL));
    REFUSED(sw_trainer_write_content(NULL, NULL, "grad", 0, 0, NULL));
    REFUSED(sw_tensor_create(NULL, NULL, SW_SCALAR, NULL, 0, NULL));
    REFUSED(sw_tensor_copy(NULL, NULL));
    REFUSED(sw_tensor_redistribute(NULL, NULL, 0, NULL));
    REFUSED(sw_tensor_read(NULL, NULL));
    REFUSED(sw_tensor_write(NULL, NULL));
    REFUSED(sw_trainer_read_tensor(NULL, NULL, "grad", NULL));
    REFUSED(sw_trainer_write_tensor(NULL, NULL, "grad", NULL));
    REFUSED(sw_trainer_load(NULL, "weights", NULL));
    REFUSED(sw_trainer_save(NULL, "weights", SW_F32));
    REFUSED(sw_trainer_summarise(NULL, NULL));
    REFUSED(sw_check_gradients(NULL, NULL, NULL, NULL, NULL));
    REFUSED(sw_check_operation(NULL, NULL, NULL, NULL, 0, 0, 1, NULL, NULL));
    REFUSED(sw_model_open(NULL, NULL, NULL));
    REFUSED(sw_model_describe(NULL, NULL));
    REFUSED(sw_model_declare(NULL, NULL, NULL));
    REFUSED(sw_model_load(NULL, NULL));
    REFUSED(sw_model_prepare_output(NULL, NULL, NULL));
    REFUSED(sw_model_save(NULL, NULL, NULL, NULL));
    REFUSED(sw_model_add_lora(NULL, NULL));
    REFUSED(sw_generator_create(NULL, NULL, NULL));
    REFUSED(sw_generate(NULL, NULL, NULL));
    REFUSED(sw_tokenizer_open(NULL, NULL));
    REFUSED(sw_tokenizer_describe(NULL, NULL));
    REFUSED(sw_tokenizer_encode(NULL, NULL, 0, false, NULL, NULL));
    REFUSED(sw_tokenizer_decode(NULL, 0, NULL, NULL));
    CHECK_FAILS(sw_tokenize_files(NULL, NULL, NULL), SW_ERR_ARGUMENT, "");
    REFUSED(sw_hub_locate(NULL, NULL, NULL, NULL, 0));
    REFUSED(sw_dataset_open(NULL, NULL, NULL));
    REFUSED(sw_dataset_describe(NULL, NULL));
    REFUSED(sw_dataset_read(NULL, 1, 0, 0, NULL, NULL));
    REFUSED(sw_dataset_measure(NULL, 1, NULL, NULL));
    REFUSED(sw_dataset_read_sequence(NULL, 1, 0, NULL, NULL));
    REFUSED(sw_dataset_visit(NULL, 0, NULL, NULL));
    REFUSED(sw_dataset_read_item(NULL, NULL, 0, 1, NULL, NULL));
}

TEST(null_handles_answer_queries_with_nothing)
{
    int64_t first = 1, count = 1;
    sw_trainer_samples(NULL, 5, &first, &count);
    CHECK(first == 0 && count == 0, "no trainer has samples");
    sw_mesh_part(NULL, 5, NULL, NULL);
    CHECK(!sw_context_rank(NULL) && !sw_context_n_ranks(NULL) && !sw_context_n_workers(NULL) &&
              !sw_context_settings(NULL),
          "context");
    CHECK(!sw_mesh_n_dims(NULL) && !sw_mesh_dim_name(NULL, 0) && !sw_mesh_size(NULL, NULL) &&
              sw_mesh_index(NULL, NULL) == -1 && !sw_mesh_equal(NULL, NULL) && !sw_mesh_hash(NULL),
          "mesh");
    CHECK(!sw_graph_n_parameters(NULL) && !sw_graph_parameter(NULL, 0) &&
              !sw_graph_find_parameter(NULL, NULL) && !sw_graph_n_units(NULL) && !sw_graph_unit_name(NULL, 0),
          "graph");
    CHECK(!sw_value_name(NULL) && !sw_value_shape(NULL).n_dims && !sw_value_n_elements(NULL) &&
              sw_value_unit(NULL) == SIZE_MAX,
          "value");
    CHECK(!*sw_trainer_layout(NULL) && !*sw_trainer_choice(NULL) && !sw_trainer_context(NULL) &&
              !sw_trainer_graph(NULL) && isnan(sw_trainer_lr(NULL, 0)) &&
              !sw_trainer_content_name(NULL, NULL, 0),
          "trainer");
    CHECK(!sw_tensor_shape(NULL).n_dims && !sw_tensor_mesh(NULL) && !sw_tensor_local(NULL, NULL, NULL),
          "tensor");
    sw_tensor_placement_of(NULL, 0);
    CHECK(!sw_dataset_n_samples(NULL, 1) && isnan(sw_tile_random(NULL, 0, 0)), "the rest");
    destroy_all(NULL, NULL, NULL);
    sw_mesh_destroy(NULL);
    sw_settings_destroy(NULL);
    sw_model_destroy(NULL);
    sw_dataset_destroy(NULL);
    sw_tokenizer_destroy(NULL);
    sw_generator_destroy(NULL);
    sw_tensor_destroy(NULL);
}

/* Makes the call of this number that takes a value, with `v` for each. False past the last. */
static bool declare_with(int number, sw_graph *g, sw_value *v, const sw_mesh *mesh)
{
    static sw_value *(*const unary[])(sw_graph *, sw_value *) = {
        sw_exp,  sw_log,       sw_sqrt,          sw_relu,    sw_sigmoid,     sw_tanh,         sw_silu,
        sw_gelu, sw_gelu_tanh, sw_stop_gradient, sw_softmax, sw_log_softmax, sw_expand_batch, sw_positions};
    static sw_value *(*const binary[])(sw_graph *, sw_value *, sw_value *) = {
        sw_add,          sw_subtract,  sw_multiply,      sw_divide,
        sw_swiglu,       sw_embedding, sw_cross_entropy, sw_binary_cross_entropy,
        sw_squared_error};
    static sw_value *(*const with_number[])(sw_graph *, sw_value *, double) = {sw_scale, sw_add_constant,
                                                                               sw_leaky_relu, sw_dropout};
    static const struct starpu_codelet codelet = {
        .cpu_funcs = {leave_as_it_is}, .nbuffers = 1, .modes = {STARPU_RW}};
    sw_value *all[] = {v, v, v, v};
    sw_attention_options attention = {sizeof attention, .heads = 1};
    sw_rope_options rope = {sizeof rope, .head_dim = 2};
    sw_starpu_operation wrapped = {sizeof wrapped, &mixer, .forward = &codelet};
    sw_cut cut = {0};
#define CASE(call) (number-- == 0 && ((void)(call), true))
    for (size_t i = 0; i < SW_COUNT(unary); i++)
        if (CASE(unary[i](g, v)) || (i < SW_COUNT(binary) && CASE(binary[i](g, v, v))) ||
            (i < SW_COUNT(with_number) && CASE(with_number[i](g, v, 0.5))))
            return true;
    return CASE(sw_linear(g, v, v, v)) || CASE(sw_linear_transposed(g, v, v, v)) ||
           CASE(sw_dense(g, "d", v, 1)) || CASE(sw_matmul(g, v, v, 0)) ||
           CASE(sw_layer_norm(g, v, v, v, 0)) || CASE(sw_rms_norm(g, v, v, 0)) || CASE(sw_sum(g, v, 0)) ||
           CASE(sw_mean(g, v, 0)) || CASE(sw_reshape(g, v, SW_SHAPE(-1))) || CASE(sw_transpose(g, v, 0, 1)) ||
           CASE(sw_slice(g, v, 0, 0, 1)) || CASE(sw_concat(g, all, 1, 0)) || CASE(sw_concat(g, all, 4, 0)) ||
           CASE(sw_gather(g, v, v, 0)) || CASE(sw_attention(g, v, v, v, NULL, &attention)) ||
           CASE(sw_packed_attention(g, v, &attention)) || CASE(sw_rope(g, v, &rope)) ||
           CASE(sw_rope_at(g, v, v, &rope)) || CASE(sw_all_gather(g, v, mesh, cut)) ||
           CASE(sw_reduce_scatter(g, v, mesh, cut)) || CASE(sw_all_reduce(g, v, mesh)) ||
           CASE(sw_all_to_all(g, v, mesh, cut, (sw_cut){.axis = 1})) ||
           CASE(sw_broadcast_from(g, v, mesh, 0)) || CASE(sw_all_gather_coalesced(g, all, 1, mesh, &cut)) ||
           CASE(sw_reduce_scatter_coalesced(g, all, 1, mesh, &cut)) ||
           CASE(sw_all_reduce_coalesced(g, all, 2, mesh)) || CASE(sw_apply(g, &mixer, all, NULL, 0)) ||
           CASE(sw_apply_starpu(g, &wrapped, all, NULL, 0)) ||
           CASE(sw_callback(g, ignore_event, NULL, all, 2)) || CASE(sw_output(g, v)) ||
           CASE(sw_freeze(g, v)) || CASE(sw_shard_over(g, v, "")) || CASE(sw_graph_set_loss(g, v));
}

TEST(graphs_refuse_null_and_foreign_values)
{
    sw_context *context = context_with(NULL, true);
    sw_mesh *mesh = NULL;
    REQUIRE_OK(sw_mesh_create(context, NULL, &mesh));
    network other = declare_network((mixer_attributes){0});
    for (int call = 0; declare_with(call, NULL, other.x, mesh); call++) {
        declare_with(call, NULL, NULL, NULL);
        SPOILS(declare_with(call, g, NULL, mesh), SW_ERR_ARGUMENT, "NULL");
        SPOILS(declare_with(call, g, other.x, mesh), SW_ERR_ARGUMENT, "'x' belongs to another graph");
    }
    REQUIRE_OK(sw_graph_status(other.graph));
    sw_unit(NULL, "unit");
    CHECK(!sw_input(NULL, "x", SW_F32, SW_SCALAR) && !sw_parameter(NULL, "w", SW_SCALAR, sw_init_constant(0)),
          "no graph gives values");
    SPOILS(sw_unit(g, NULL), SW_ERR_ARGUMENT, "needs a name");
    SPOILS(sw_input(g, NULL, SW_F32, SW_SCALAR), SW_ERR_ARGUMENT, "needs a name");
    SPOILS(sw_parameter(g, NULL, SW_SCALAR, sw_init_constant(0)), SW_ERR_ARGUMENT, "needs a name");
    SPOILS(sw_dense(g, NULL, n.x, 1), SW_ERR_ARGUMENT, "name");
    SPOILS(sw_concat(g, NULL, 2, 0), SW_ERR_ARGUMENT, "");
    SPOILS(sw_all_reduce(g, n.x, NULL), SW_ERR_ARGUMENT, "NULL");
    SPOILS(sw_all_reduce_coalesced(g, NULL, 2, mesh), SW_ERR_ARGUMENT, "NULL");
    SPOILS(sw_all_gather_coalesced(g, &n.x, 1, mesh, NULL), SW_ERR_ARGUMENT, "NULL");
    SPOILS(sw_apply(g, NULL, &n.x, NULL, 0), SW_ERR_ARGUMENT, "NULL");
    SPOILS(sw_apply(g, &mixer, NULL, NULL, 0), SW_ERR_ARGUMENT, "NULL");
    SPOILS(sw_apply(g, &mixer, NULL, NULL, 8), SW_ERR_ARGUMENT, "NULL, but of 8 bytes");
    SPOILS(sw_apply_starpu(g, NULL, &n.x, NULL, 0), SW_ERR_ARGUMENT, "NULL");
    SPOILS(sw_callback(g, NULL, NULL, &n.x, 1), SW_ERR_ARGUMENT, "NULL");
    SPOILS(sw_callback(g, ignore_event, NULL, NULL, 1), SW_ERR_ARGUMENT, "takes 1 to 4");
    sw_mesh_destroy(mesh);
    destroy_all(NULL, other.graph, context);
}

TEST(trainers_refuse_null_and_foreign_arguments)
{
    sw_context *context = context_with(NULL, true);
    network n, other = declare_network((mixer_attributes){0});
    sw_trainer *trainer = small_trainer(context, &n), *none = NULL;
    const sw_value *own = sw_graph_parameter(n.graph, 0),
                   *wrong[] = {NULL, sw_graph_parameter(other.graph, 0), n.logits};
    const char *words[] = {"NULL", "another graph", "not a parameter"};
    int64_t number;
    float weights[WIDTH * WIDTH] = {0};
    for (size_t i = 0; i < SW_COUNT(wrong); i++) {
        CHECK_FAILS(sw_trainer_shard(trainer, wrong[i], &number, &number), SW_ERR_ARGUMENT, words[i]);
        CHECK_FAILS(sw_trainer_read(trainer, wrong[i], 0, 1, weights), SW_ERR_ARGUMENT, words[i]);
        CHECK_FAILS(sw_trainer_content_shard(trainer, wrong[i], "weight", NULL, NULL, NULL), SW_ERR_ARGUMENT,
                    words[i]);
        CHECK_FAILS(sw_trainer_read_shard(trainer, wrong[i], "weight", weights), SW_ERR_ARGUMENT, words[i]);
        CHECK_FAILS(sw_trainer_write_content(trainer, wrong[i], "weight", 0, 16, weights), SW_ERR_ARGUMENT,
                    words[i]);
        CHECK(!sw_trainer_content_name(trainer, wrong[i], 0), "it has contents");
        if (wrong[i])
            CHECK_FAILS(sw_trainer_fill(trainer, wrong[i], zeros, NULL), SW_ERR_ARGUMENT, words[i]);
    }
    REFUSED(sw_trainer_create(context, NULL, NULL, &none));
    REFUSED(sw_trainer_create(context, n.graph, NULL, NULL));
    REFUSED(sw_broadcast(context, NULL, 1));
    REFUSED(sw_trainer_step(trainer, 1, NULL, NULL));
    REFUSED(sw_trainer_evaluate(trainer, 1, (const void *[]){weights, NULL, NULL}, NULL));
    REFUSED(sw_trainer_shard(trainer, own, NULL, NULL));
    REFUSED(sw_trainer_fill(trainer, own, NULL, NULL));
    REFUSED(sw_trainer_read_shard(trainer, own, "weight", NULL));
    CHECK_FAILS(sw_trainer_read_content(trainer, own, NULL, 0, 1, weights), SW_ERR_ARGUMENT, "it has weight");
    CHECK_FAILS(sw_trainer_write_content(trainer, own, "weight", 0, 16, NULL), SW_ERR_ARGUMENT,
                "only [0, 0) were given");
    REFUSED(sw_trainer_unit_order(trainer, SW_PASS_FORWARD, NULL, 1, &(size_t){0}));
    REFUSED(sw_trainer_load(trainer, NULL, NULL));
    REFUSED(sw_trainer_summarise(trainer, NULL));
    REFUSED(sw_check_gradients(context, NULL, NULL, NULL, NULL));
    REFUSED(sw_check_gradients(context, n.graph, NULL, NULL, NULL));
    REFUSED(sw_check_operation(context, NULL, NULL, NULL, 0, 0, 1, NULL, NULL));
    REFUSED(sw_check_operation(context, &mixer, NULL, NULL, 0, 0, 1, NULL, NULL));
    CHECK_FAILS(sw_trainer_save(trainer, NULL, SW_F32), SW_ERR_ARGUMENT, "names no file");
    static outcome result;
    train_briefly(trainer, &result);
    sw_graph_destroy(other.graph);
    destroy_all(trainer, n.graph, context);
}

/* ---- Shapes and sizes ---- */

static sw_status decide_as_told(sw_shapes *shapes)
{
    const sw_shapes *told = shapes->attributes;
    shapes->out = told->out;
    shapes->tiled_axes = told->tiled_axes;
    shapes->extra_width = told->extra_width;
    shapes->scratch_bytes = told->scratch_bytes;
    shapes->forward_flops = told->forward_flops;
    return told->size ? SW_ERR_UNSUPPORTED : SW_OK;
}

static void apply_deciding(sw_graph *g, sw_value *x, sw_shapes decisions)
{
    sw_operation operation = {
        sizeof operation, "told", {SW_TAKE_ROWS}, .shape_rule = decide_as_told, .cpu = mixer.cpu};
    sw_apply(g, &operation, &x, &decisions, sizeof decisions);
}

static void apply_defined(sw_graph *g, sw_value *a, sw_value *b, sw_operation operation)
{
    operation.size = sizeof operation;
    sw_apply(g, &operation, (sw_value *[]){a, b}, NULL, 0);
}

TEST(own_operations_that_make_no_sense_are_refused)
{
    const sw_kernels cpu = mixer.cpu;
    SPOILS(apply_deciding(g, n.x, (sw_shapes){.out = {.n_dims = 7}}), SW_ERR_SHAPE, "7 axes");
    SPOILS(apply_deciding(g, n.x, (sw_shapes){.out = SW_SHAPE(-1)}), SW_ERR_SHAPE, "[-1]");
    SPOILS(apply_deciding(g, n.x, (sw_shapes){.out = SW_SHAPE(INT64_MAX, 3)}), SW_ERR_SHAPE, "2^40");
    SPOILS(apply_deciding(g, n.x, (sw_shapes){.tiled_axes = 1}), SW_ERR_SHAPE, "tiles 1 axes");
    SPOILS(apply_deciding(g, n.x, (sw_shapes){.out = SW_SHAPE(2), .tiled_axes = 1}), SW_ERR_SHAPE,
           "'x' has shape [3, 4], but must start with the tiled axes, [2]");
    SPOILS(apply_deciding(g, n.x, (sw_shapes){.extra_width = INT64_MAX}), SW_ERR_SHAPE, "extra floats");
    SPOILS(apply_deciding(g, n.x, (sw_shapes){.scratch_bytes = -1}), SW_ERR_SHAPE, "-1 bytes of scratch");
    SPOILS(apply_deciding(g, n.x, (sw_shapes){.forward_flops = NAN}), SW_ERR_ARGUMENT, "flops");
    SPOILS(apply_deciding(g, n.x, (sw_shapes){.size = 1}), SW_ERR_UNSUPPORTED, "without calling sw_fail()");
    SPOILS(sw_apply(g, &mixer, (sw_value *[]){n.logits, n.ids, sw_graph_parameter(g, 0)}, NULL, 0),
           SW_ERR_SHAPE, "in unit 'last': the table does not fit");
    SPOILS(sw_apply(g, &mixer, (sw_value *[]){n.x, n.x, n.x}, NULL, 0), SW_ERR_SHAPE,
           "where integers are needed");
    SPOILS(sw_apply(g, &mixer, (sw_value *[]){n.x, n.ids, n.x}, NULL, 0), SW_ERR_SHAPE,
           "from parameters alone");
    SPOILS(sw_apply(g, &mixer, &n.x, &cpu, SIZE_MAX), SW_ERR_MEMORY, "out of memory");
    SPOILS(sw_apply(g, &(sw_operation){0}, &n.x, NULL, 0), SW_ERR_ARGUMENT, "sw_operation.size");
    SPOILS(apply_defined(g, n.x, NULL, (sw_operation){.name = "a\"b"}), SW_ERR_ARGUMENT, "needs a name");
    SPOILS(apply_defined(g, n.x, NULL, (sw_operation){.name = "f", .cpu = cpu}), SW_ERR_ARGUMENT,
           "list its inputs");
    SPOILS(apply_defined(g, n.x, NULL, (sw_operation){0, "f", {SW_TAKE_ROWS}, .cuda = cpu}), SW_ERR_ARGUMENT,
           "no forward kernel");
    SPOILS(apply_defined(g, n.x, NULL, (sw_operation){0, "f", {SW_TAKE_ROWS}, SW_SAVE_INPUT(1), .cpu = cpu}),
           SW_ERR_ARGUMENT, "only 1 inputs");
    SPOILS(apply_defined(g, n.x, n.logits, (sw_operation){0, "f", {SW_TAKE_ROWS, SW_TAKE_ROWS}, .cpu = cpu}),
           SW_ERR_SHAPE, "not [3, 4] and [3, 6]");
}

static sw_status create_with(sw_context *context, sw_shape input, sw_shape parameter,
                             sw_trainer_options options)
{
    sw_graph *g = NULL;
    sw_trainer *trainer = NULL;
    REQUIRE_OK(sw_graph_create(&g));
    sw_parameter(g, "w", parameter, sw_init_constant(0));
    sw_value *x = sw_input(g, "x", SW_F32, input);
    sw_callback(g, ignore_event, NULL, &x, 1);
    sw_graph_set_loss(g, x);
    options.size = sizeof options;
    sw_status status = sw_trainer_create(context, g, &options, &trainer);
    CHECK(!trainer == (status != SW_OK), "the trainer and the status disagree");
    destroy_all(trainer, g, NULL);
    return status;
}

TEST(wrong_shapes_and_sizes_that_overflow_are_refused)
{
    const int64_t huge = INT64_C(1) << 40;
    SPOILS(sw_input(g, "y", SW_F32, SW_SHAPE(huge, huge)), SW_ERR_SHAPE, "more than 2^40");
    SPOILS(sw_input(g, "y", SW_F32, SW_SHAPE(0)), SW_ERR_SHAPE, "at least 1");
    SPOILS(sw_input(g, "y", SW_F32, (sw_shape){.n_dims = -1}), SW_ERR_SHAPE, "-1 axes");
    SPOILS(sw_input(g, "y", SW_BF16, SW_SCALAR), SW_ERR_ARGUMENT, "SW_F32 or SW_I32");
    SPOILS(sw_parameter(g, "last", SW_SCALAR, sw_init_constant(0)), SW_ERR_ARGUMENT, "two parameters");
    SPOILS(sw_parameter(g, "w", SW_SCALAR, sw_init_constant(NAN)), SW_ERR_ARGUMENT, "initialiser");
    SPOILS(sw_linear(g, n.logits, sw_graph_parameter(g, 0), NULL), SW_ERR_SHAPE, "[4, 4]");
    SPOILS(sw_add(g, n.x, n.logits), SW_ERR_SHAPE, "[3, 6]");
    SPOILS(sw_dense(g, "d", n.x, INT64_MAX), SW_ERR_SHAPE, "2^40");
    SPOILS(sw_reshape(g, n.x, SW_SHAPE(INT64_MAX, INT64_MAX, -1)), SW_ERR_SHAPE, "");
    SPOILS(sw_slice(g, n.x, 0, INT64_MIN, INT64_MAX), SW_ERR_SHAPE, "");
    SPOILS(sw_add(g, sw_input(g, "a", SW_F32, SW_SHAPE(huge, 1)), sw_input(g, "b", SW_F32, SW_SHAPE(huge))),
           SW_ERR_SHAPE, "");
    SPOILS(sw_linear(g, sw_input(g, "a", SW_F32, SW_SHAPE(huge, 1)),
                     sw_parameter(g, "w", SW_SHAPE(huge, 1), sw_init_constant(0)), NULL),
           SW_ERR_SHAPE, "");
    SPOILS(sw_graph_set_loss(g, n.ids), SW_ERR_SHAPE, "must be floats");
    SPOILS(sw_output(g, sw_graph_parameter(g, 0)), SW_ERR_SHAPE, "not batched");
    SPOILS(sw_callback(g, ignore_event, NULL, &n.x, SIZE_MAX), SW_ERR_ARGUMENT, "takes 1 to 4");

    sw_context *context = context_with(NULL, true);
    sw_trainer_options one = {.batch = 1};
    REQUIRE_OK(create_with(context, SW_SCALAR, SW_SCALAR, one));
    CHECK_FAILS(create_with(context, SW_SCALAR, SW_SCALAR, (sw_trainer_options){0}), SW_ERR_ARGUMENT,
                "at least 1");
    CHECK_FAILS(create_with(context, SW_SCALAR, SW_SCALAR, (sw_trainer_options){.batch = 1, .tiles = -1}),
                SW_ERR_ARGUMENT, "tiles is -1");
    CHECK_FAILS(create_with(context, SW_SHAPE(2), SW_SCALAR, (sw_trainer_options){.batch = INT64_MAX}),
                SW_ERR_SHAPE, "2^50");
    CHECK_FAILS(create_with(context, SW_SCALAR, SW_SCALAR, (sw_trainer_options){.batch = huge}),
                SW_ERR_MEMORY, "the job needs");
    CHECK_FAILS(create_with(context, SW_SHAPE(huge), SW_SCALAR, one), SW_ERR_MEMORY, "the job needs");
    CHECK_FAILS(create_with(context, SW_SCALAR, SW_SHAPE(1, huge), one), SW_ERR_MEMORY, "the job needs");
    CHECK_FAILS(
        create_with(context, SW_SCALAR, SW_SCALAR, (sw_trainer_options){.batch = 1, .n_groups = SIZE_MAX}),
        SW_ERR_ARGUMENT, "n_groups");

    network n;
    sw_trainer *trainer = small_trainer(context, &n);
    const sw_value *first = sw_graph_parameter(n.graph, 0);
    CHECK_FAILS(sw_trainer_step(trainer, BATCH + 1, NULL, NULL), SW_ERR_ARGUMENT, "has 8 samples");
    CHECK_FAILS(sw_trainer_step(trainer, INT64_MIN, NULL, NULL), SW_ERR_ARGUMENT, "made for 0 to 7");
    CHECK_FAILS(sw_trainer_read(trainer, first, 1, INT64_MAX, NULL), SW_ERR_ARGUMENT, "has 16 elements");
    CHECK_FAILS(sw_trainer_step(trainer, 0, NULL, &(sw_step_result){0}), SW_ERR_ARGUMENT,
                "sw_step_result.size");
    CHECK_FAILS(sw_trainer_set_lr(trainer, INT32_MAX, 1), SW_ERR_ARGUMENT, "no group");
    REQUIRE_OK(sw_trainer_set_lr(trainer, SW_ALL_GROUPS, 1e300));
    REQUIRE_OK(sw_trainer_step(trainer, 0, NULL, NULL));
    destroy_all(trainer, n.graph, context);
}

/* ---- Calls out of order ---- */

TEST(calls_out_of_order_are_refused)
{
    sw_context *context = context_with(NULL, true), *second = NULL;
    CHECK_FAILS(sw_context_create(NULL, &second), SW_ERR_STATE, "already has a context");
    network n = declare_network((mixer_attributes){0});
    sw_trainer *trainer = NULL;
    sw_trainer_options options = {sizeof options, .batch = BATCH};
    sw_output(n.graph, n.logits);
    CHECK_FAILS(sw_trainer_create(context, n.graph, &options, &trainer), SW_ERR_STATE, "no loss");
    REQUIRE_OK(sw_graph_set_loss(n.graph, n.terms));
    trainer = trainer_for(context, n.graph, (sw_trainer_options){.forward_only = true});
    CHECK_FAILS(sw_trainer_step(trainer, 0, NULL, NULL), SW_ERR_STATE, "forward_only");
    CHECK_FAILS(sw_trainer_wait(trainer, 1, NULL), SW_ERR_STATE, "no result for ticket 1");
    for (int i = 0; i <= SW_RESULTS_KEPT; i++)
        REQUIRE_OK(sw_trainer_evaluate(trainer, 0, NULL, NULL));
    CHECK_FAILS(sw_trainer_wait(trainer, 1, NULL), SW_ERR_STATE, "16 are kept");

    sw_freeze(n.graph, sw_graph_parameter(n.graph, 0));
    CHECK(!sw_apply(n.graph, &mixer, (sw_value *[]){n.x, n.ids, sw_graph_parameter(n.graph, 1)}, NULL, 0),
          "it changed");
    CHECK_FAILS(sw_graph_status(n.graph), SW_ERR_STATE, "cannot change");
    REQUIRE_OK(sw_trainer_forward(trainer, 0, NULL, NULL));
    destroy_all(trainer, n.graph, context);
}

TEST(a_trainer_outlives_the_destruction_of_its_graph_and_context)
{
    static outcome results[2];
    for (int early = 0; early < 2; early++) {
        sw_context *context = context_with("SHARDWEAVE_DELAY=forward=1ms", true), *next = NULL;
        network n;
        sw_trainer *trainer = small_trainer(context, &n),
                   *sibling = trainer_for(context, n.graph, (sw_trainer_options){0});
        batch b;
        fill_batch(&b, sibling, BATCH, 0);
        REQUIRE_OK(sw_trainer_submit(sibling, BATCH, b.inputs, NULL));
        destroy_all(NULL, early ? n.graph : NULL, early ? context : NULL);
        sw_trainer_destroy(sibling);
        CHECK_FAILS(sw_context_create(NULL, &next), SW_ERR_STATE, "already has a context");
        train_briefly(trainer, &results[early]);
        destroy_all(trainer, early ? NULL : n.graph, early ? NULL : context);
    }
    CHECK(same_bits(&results[0], &results[1]), "the order of destruction changes training");
    sw_context_destroy(context_with(NULL, true));
}
