/* Meshes, and what lies or runs on them, as a program sees it. Runs on three ranks, and on four. */
#include "tests/unit/fixture.h"

#include <math.h>

static sw_mesh *mesh_of(const sw_context *context, const char *dimensions)
{
    sw_mesh *mesh = NULL;
    REQUIRE_OK(sw_mesh_create(context, dimensions, &mesh));
    return mesh;
}

/* Two dimensions on four ranks, and one on three. */
static sw_mesh *mesh_with_tensor(const sw_context *context)
{
    return mesh_of(context, sw_context_n_ranks(context) == 4 ? "tensor=2" : "tensor");
}

static void check_equality(const sw_mesh *a, const sw_mesh *b, bool wanted)
{
    CU_ASSERT_EQUAL(sw_mesh_equal(a, b), wanted);
    CU_ASSERT_EQUAL(sw_mesh_hash(a) == sw_mesh_hash(b), wanted);
}

TEST(a_flattened_mesh_has_the_same_ranks_along_one_dimension)
{
    sw_context *context = context_with("SHARDWEAVE_WORKERS=1", false);
    bool four = sw_context_n_ranks(context) == 4;
    sw_mesh *mesh = mesh_of(context, four ? "a=2,b=1,c" : "a=1,b=1,c"), *slice, *flat, *same, *other, *none;
    REQUIRE_OK(sw_mesh_slice(mesh, "c,a", &slice));
    REQUIRE_OK(sw_mesh_flatten(slice, "both", &flat));
    REQUIRE_OK(sw_mesh_flatten(slice, "other", &other));
    REQUIRE_OK(sw_mesh_flatten(other, "both", &same));
    check_equality(flat, same, true);
    check_equality(flat, other, false);
    check_equality(flat, slice, false);
    check_equality(slice, mesh, false);

    int index = sw_mesh_index(mesh, "a") * sw_mesh_size(mesh, "c") + sw_mesh_index(mesh, "c");
    CU_ASSERT(sw_mesh_n_dims(flat) == 1 && !sw_mesh_dim_name(flat, 1) && sw_mesh_size(flat, "a") == 0);
    CU_ASSERT_STRING_EQUAL(sw_mesh_dim_name(flat, 0), "both");
    CU_ASSERT_EQUAL(sw_mesh_size(flat, "both"), sw_context_n_ranks(context));
    CU_ASSERT_EQUAL(sw_mesh_index(flat, "both"), index);
    CU_ASSERT_EQUAL(sw_mesh_rank(flat, index), sw_context_rank(context));

    sw_graph *graph = tiny_model(1, 0);
    sw_trainer *trainer = NULL;
    sw_trainer_options options = {sizeof options, .batch = 1, .mesh = flat};
    CHECK_FAILS(sw_trainer_create(context, graph, &options, &trainer), SW_ERR_ARGUMENT, "flattened");
    CHECK_FAILS(sw_mesh_slice(flat, "a", &none), SW_ERR_ARGUMENT, "flattened");
    CHECK_FAILS(sw_mesh_flatten(mesh, "a,b", &none), SW_ERR_SETTING, "named 'a,b'");
    sw_mesh *const all[] = {mesh, slice, flat, same, other};
    for (size_t i = 0; i < SW_COUNT(all); i++)
        sw_mesh_destroy(all[i]);
    sw_graph_destroy(graph);
    sw_context_destroy(context);
}

TEST(a_tensor_refuses_the_mesh_of_an_earlier_context)
{
    sw_context *context = context_with("SHARDWEAVE_WORKERS=1", false);
    sw_mesh *mesh = mesh_of(context, NULL);
    sw_context_destroy(context);
    context = context_with("SHARDWEAVE_WORKERS=1", false);
    sw_tensor *tensor = NULL;
    CHECK_FAILS(sw_tensor_create(context, mesh, SW_SCALAR, &(sw_tensor_placement){0}, 1, &tensor),
                SW_ERR_ARGUMENT, "another context");
    sw_tensor_destroy(tensor);
    sw_mesh_destroy(mesh);
    sw_context_destroy(context);
}

/* In bf16 a ReLU's result has the compute type, and a scaling's stays fp32. */
TEST(the_terms_of_an_all_reduce_may_differ_in_type)
{
    sw_context *context = context_with("SHARDWEAVE_WORKERS=1", false);
    sw_mesh *mesh = mesh_with_tensor(context), *slice, *peers;
    REQUIRE_OK(sw_mesh_slice(mesh, "tensor", &slice));
    REQUIRE_OK(sw_mesh_flatten(slice, "peers", &peers));
    sw_graph *g = NULL;
    REQUIRE_OK(sw_graph_create(&g));
    sw_value *x = sw_input(g, "x", SW_F32, SW_SHAPE(2));
    x = sw_mesh_index(peers, NULL) == 0 ? sw_relu(g, x) : sw_scale(g, x, 1);
    REQUIRE_OK(sw_graph_set_loss(g, sw_all_reduce(g, x, peers)));
    sw_trainer_options options = {sizeof options, .batch = 1, .precision = SW_PRECISION_BF16, .mesh = mesh};
    sw_trainer *trainer = NULL;
    REQUIRE_OK(sw_trainer_create(context, g, &options, &trainer));
    sw_step_result result = {.size = sizeof result};
    REQUIRE_OK(sw_trainer_evaluate(trainer, 1, (const void *[]){(float[]){1, 2}}, &result));
    CHECK(result.loss == 1.5 * sw_mesh_size(peers, NULL), "the mean is %g", result.loss);
    sw_trainer_destroy(trainer);
    sw_graph_destroy(g);
    sw_mesh_destroy(peers);
    sw_mesh_destroy(slice);
    sw_mesh_destroy(mesh);
    sw_context_destroy(context);
}

/* ---- The contents of split parameters ---- */

enum { MOST_ELEMENTS = TINY_VOCABULARY * TINY_WIDTH };

/* Returns whether the parameter is divided. */
static bool check_shard(sw_trainer *trainer, const sw_value *parameter, const char *content,
                        const float *whole)
{
    static float shard[MOST_ELEMENTS];
    int64_t period, kept_first, n_kept, first, count, n_wrong = 0;
    REQUIRE_OK(sw_trainer_part(trainer, parameter, &period, &kept_first, &n_kept));
    REQUIRE_OK(sw_trainer_content_shard(trainer, parameter, content, NULL, &first, &count));
    REQUIRE_OK(sw_trainer_read_shard(trainer, parameter, content, shard));
    for (int64_t at = first; at < first + count; at++)
        n_wrong += shard[at - first] != whole[at / n_kept * period + kept_first + at % n_kept];
    CHECK(n_wrong == 0, "%lld elements of %s's %s are not where its part says", (long long)n_wrong,
          sw_value_name(parameter), content);
    return n_kept < period;
}

static void negate_as_a_tensor(sw_trainer *trainer, const sw_value *parameter, const char *content)
{
    sw_tensor *tensor = NULL;
    sw_shape shape;
    REQUIRE_OK(sw_trainer_read_tensor(trainer, parameter, content, &tensor));
    float *local = sw_tensor_local(tensor, &shape, NULL);
    for (int64_t i = 0; i < sw_shape_size(shape); i++)
        local[i] = -local[i];
    REQUIRE_OK(sw_trainer_write_tensor(trainer, parameter, content, tensor));
    sw_tensor_destroy(tensor);
}

TEST(split_parameters_are_read_and_written_by_positions_in_the_whole)
{
    static const char *const contents[] = {"weight", "grad", "exp_avg"};
    static float whole[MOST_ELEMENTS];
    sw_context *context = context_with("SHARDWEAVE_WORKERS=1", false);
    sw_mesh *mesh = mesh_with_tensor(context);
    sw_graph *graph = tiny_model(1, 0);
    sw_trainer *trainer = NULL;
    sw_trainer_options options = {sizeof options, TINY_BATCH, .mesh = mesh};
    REQUIRE_OK(sw_trainer_create_with(context, graph, &options, &tiny_grain, &trainer));
    check_equality(sw_trainer_mesh(trainer), mesh, true);
    tiny_batch batch;
    tiny_batch_fill(&batch, trainer, TINY_BATCH, 0);
    REQUIRE_OK(sw_trainer_step(trainer, TINY_BATCH, batch.inputs, NULL));
    REQUIRE_OK(sw_trainer_backward(trainer, TINY_BATCH, batch.inputs, NULL));

    SW_EACH (parameter, graph->parameters)
        for (size_t c = 0; c < SW_COUNT(contents); c++) {
            int64_t n = sw_value_n_elements(*parameter), n_wrong = 0;
            REQUIRE_OK(sw_trainer_read_content(trainer, *parameter, contents[c], 0, n, whole));
            CU_ASSERT_EQUAL(check_shard(trainer, *parameter, contents[c], whole),
                            (*parameter)->split.groups > 0);
            static float negated[MOST_ELEMENTS];
            negate_as_a_tensor(trainer, *parameter, contents[c]);
            REQUIRE_OK(sw_trainer_read_content(trainer, *parameter, contents[c], 0, n, negated));
            for (int64_t i = 0; i < n; i++) /* a gradient is kept as a sum, so writing one rounds it */
                n_wrong += fabsf(negated[i] + whole[i]) > 1e-6F * fabsf(whole[i]);
            CHECK(n_wrong == 0, "%s's %s was not written", sw_value_name(*parameter), contents[c]);
        }
    sw_trainer_destroy(trainer);
    sw_graph_destroy(graph);
    sw_mesh_destroy(mesh);
    sw_context_destroy(context);
}
