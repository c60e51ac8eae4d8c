/* The results and derivatives of collective nodes, with uneven and empty parts. Runs on three ranks. */
#include "tests/unit/fixture.h"

#include "base/random.h"
#include "tests/unit/slopes.h"

#include <math.h>

enum { PEERS = 3, ROWS = 4, COLUMNS = 5, SIZE = ROWS * COLUMNS, BATCH = 4 };

static const int64_t column_sizes[PEERS] = {3, 0, 2}, column_cuts[] = {0, 3, 3, 5}, row_cuts[] = {0, 2, 3, 4};
static const sw_cut by_columns = {-1, .sizes = column_sizes}, by_rows = {0, .total = ROWS};

/* Every rank can compute every peer's value [ROWS, COLUMNS], and so what a collective must give. */
typedef struct scene {
    sw_graph *g;
    const sw_mesh *over;
    int self;
    sw_value *of[PEERS];
} scene;

typedef struct pair {
    sw_value *got, *wanted;
} pair;

static sw_value *columns(const scene *s, sw_value *x, int peer)
{
    return sw_slice(s->g, x, 1, column_cuts[peer], column_cuts[peer + 1]);
}

static sw_value *rows(const scene *s, sw_value *x, int peer)
{
    return sw_slice(s->g, x, 0, row_cuts[peer], row_cuts[peer + 1]);
}

static sw_value *total(const scene *s)
{
    return sw_add(s->g, sw_add(s->g, s->of[0], s->of[1]), s->of[2]);
}

static sw_value *joined(const scene *s, sw_value *(*part)(const scene *, sw_value *, int), int axis)
{
    return sw_concat(s->g, (sw_value *[]){part(s, s->of[0], 0), part(s, s->of[1], 1), part(s, s->of[2], 2)},
                     PEERS, axis);
}

static sw_value *end_to_end(const scene *s, sw_value *a, sw_value *b)
{
    a = sw_reshape(s->g, a, SW_SHAPE(sw_value_n_elements(a)));
    return sw_concat(s->g, (sw_value *[]){a, sw_reshape(s->g, b, SW_SHAPE(sw_value_n_elements(b)))}, 2, 0);
}

static pair all_gather(const scene *s)
{
    sw_value *got = sw_all_gather(s->g, columns(s, s->of[s->self], s->self), s->over, by_columns);
    return (pair){got, joined(s, columns, 1)};
}

static pair reduce_scatter(const scene *s)
{
    sw_value *got = sw_reduce_scatter(s->g, s->of[s->self], s->over, by_columns);
    return (pair){got, columns(s, total(s), s->self)};
}

static pair all_reduce(const scene *s)
{
    sw_value *got = sw_all_reduce(s->g, s->of[s->self], s->over);
    return (pair){got, total(s)};
}

static pair all_to_all(const scene *s)
{
    sw_value *got = sw_all_to_all(s->g, rows(s, s->of[s->self], s->self), s->over, by_columns, by_rows);
    return (pair){got, columns(s, joined(s, rows, 0), s->self)};
}

static pair broadcast(const scene *s)
{
    return (pair){sw_broadcast_from(s->g, s->of[s->self], s->over, 1), s->of[1]};
}

static pair all_gather_coalesced(const scene *s)
{
    sw_value *values[2];
    values[0] = columns(s, s->of[s->self], s->self);
    values[1] = rows(s, s->of[s->self], s->self);
    sw_all_gather_coalesced(s->g, values, 2, s->over, (sw_cut[]){by_columns, by_rows});
    sw_value *got = end_to_end(s, values[0], values[1]), *first = joined(s, columns, 1);
    return (pair){got, end_to_end(s, first, joined(s, rows, 0))};
}

static pair reduce_scatter_coalesced(const scene *s)
{
    sw_value *values[] = {s->of[s->self], s->of[s->self]};
    sw_reduce_scatter_coalesced(s->g, values, 2, s->over, (sw_cut[]){by_columns, by_rows});
    sw_value *got = end_to_end(s, values[0], values[1]), *first = columns(s, total(s), s->self);
    return (pair){got, end_to_end(s, first, rows(s, total(s), s->self))};
}

static pair all_reduce_coalesced(const scene *s)
{
    sw_value *values[] = {s->of[s->self], rows(s, s->of[s->self], 0)};
    sw_all_reduce_coalesced(s->g, values, 2, s->over);
    sw_value *got = end_to_end(s, values[0], values[1]), *first = total(s);
    return (pair){got, end_to_end(s, first, rows(s, first, 0))};
}

static const struct {
    const char *name;
    pair (*declare)(const scene *s);
} cases[] = {
    {"all_gather", all_gather},
    {"reduce_scatter", reduce_scatter},
    {"all_reduce", all_reduce},
    {"all_to_all", all_to_all},
    {"broadcast", broadcast},
    {"all_gather_coalesced", all_gather_coalesced},
    {"reduce_scatter_coalesced", reduce_scatter_coalesced},
    {"all_reduce_coalesced", all_reduce_coalesced},
};

typedef struct trial {
    sw_context *context;
    const sw_mesh *mesh;
    size_t index;
    bool batched; /* the values exchanged */
    sw_graph *graph;
    sw_trainer *trainer;
    float weights[SIZE];
} trial;

/* The loss is either the result's error or a curved function of the result. */
static void start(trial *t, bool measures_error)
{
    REQUIRE_OK(sw_graph_create(&t->graph));
    scene s = {t->graph, t->mesh, sw_mesh_index(t->mesh, NULL), {0}};
    sw_value *x = sw_input(s.g, "x", SW_F32, SW_SHAPE(ROWS, COLUMNS));
    sw_value *w = sw_parameter(s.g, "w", SW_SHAPE(ROWS, COLUMNS), sw_init_normal(0, 1));
    sw_value *h = t->batched ? sw_multiply(s.g, x, w) : w;
    for (int peer = 0; peer < PEERS; peer++)
        s.of[peer] = sw_tanh(s.g, sw_scale(s.g, h, 0.4 * (peer + 1)));
    pair result = cases[t->index].declare(&s);
    sw_value *terms = measures_error ? sw_squared_error(s.g, result.got, result.wanted)
                                     : sw_exp(s.g, sw_scale(s.g, result.got, 0.3 * (s.self + 1)));
    REQUIRE_OK(sw_graph_set_loss(s.g, t->batched ? terms : sw_expand_batch(s.g, terms)));
    sw_trainer_options options = {sizeof options, BATCH, .optimizer = "sgd:lr=1",
                                  .precision = SW_PRECISION_FP32, .mesh = t->mesh};
    REQUIRE_OK(sw_trainer_create(t->context, s.g, &options, &t->trainer));
    read_all_weights(t->trainer, t->weights, SIZE);
}

static void stop(trial *t)
{
    sw_trainer_destroy(t->trainer);
    sw_graph_destroy(t->graph);
}

/* On a short batch, from the trial's weights. */
static double descend(void *user)
{
    trial *t = user;
    float x[BATCH * SIZE];
    int64_t first, count;
    sw_trainer_samples(t->trainer, BATCH - 1, &first, &count);
    for (int64_t i = 0; i < count * SIZE; i++)
        x[i] = (float)(2 * sw_random_unit(3, (uint64_t)(first * SIZE + i)) - 1);
    sw_step_result result = {.size = sizeof result};
    REQUIRE_OK(
        sw_trainer_write_content(t->trainer, sw_graph_parameter(t->graph, 0), "weight", 0, SIZE, t->weights));
    REQUIRE_OK(sw_trainer_step(t->trainer, BATCH - 1, (const void *[]){x}, &result));
    return result.loss;
}

static void check_result(trial *t)
{
    start(t, true);
    double error = descend(t);
    CHECK(error < 1e-12, "%s is off by %g", cases[t->index].name, sqrt(error));
    stop(t);
}

static void check_derivative(trial *t)
{
    float after[SIZE];
    start(t, false);
    descend(t);
    read_all_weights(t->trainer, after, SIZE);
    slopes s = {cases[t->index].name, descend,         t, t->weights, .distance = 0x1p-6F,
                .absolute = 1e-5,     .relative = 1e-3};
    for (size_t i = 0; i < SIZE; i++)
        check_slope(&s, i, t->weights[i] - after[i]);
    CHECK(s.largest > 2e-3, "%s: slopes of at most %g prove little", s.name, s.largest);
    stop(t);
}

static void check_all(const char *dimensions, const char *settings, bool batched, bool has_local_twin)
{
    sw_mesh *mesh = NULL;
    trial t = {context_with(settings, false), .batched = batched};
    REQUIRE_OK(sw_mesh_create(t.context, dimensions, &mesh));
    CU_ASSERT_EQUAL_FATAL(sw_mesh_size(mesh, NULL), PEERS);
    t.mesh = mesh;
    for (t.index = 0; t.index < SW_COUNT(cases); t.index++) {
        if (has_local_twin)
            check_result(&t);
        check_derivative(&t);
    }
    sw_mesh_destroy(mesh);
    sw_context_destroy(t.context);
}

TEST(collectives_on_the_same_samples)
{
    check_all("tensor", "SHARDWEAVE_TILES=3 SHARDWEAVE_MICRO_BATCH=2 SHARDWEAVE_RECOMPUTE=always", true,
              true);
}

TEST(collectives_on_unbatched_values)
{
    check_all("shard", "SHARDWEAVE_MICRO_BATCH=1", false, true);
}

TEST(collectives_between_unequal_batches)
{
    check_all("shard", "", true, false);
}

TEST(a_coalesced_collective_is_one_each_way)
{
    sw_mesh *mesh = NULL;
    trial t = {context_with("", false), .index = 6, .batched = true};
    REQUIRE_OK(sw_mesh_create(t.context, "tensor", &mesh));
    t.mesh = mesh;
    start(&t, false);
    int counts[SW_N_TASK_KINDS] = {0};
    const sw_plan *plan = &t.trainer->plan;
    for (int64_t i = plan->routines[SW_TRAIN].begin; i < plan->routines[SW_TRAIN].end; i++)
        counts[plan->tasks.at[i].task.kind] += plan->tasks.at[i].task.collective;
    CU_ASSERT(counts[SW_FORWARD] == 1 && counts[SW_BACKWARD] == 1);
    stop(&t);
    sw_mesh_destroy(mesh);
    sw_context_destroy(t.context);
}

static sw_status declare_gather(sw_context *context, const sw_mesh *over, const sw_mesh *trainers,
                                int64_t length, sw_cut cut)
{
    sw_graph *g = NULL;
    sw_trainer *trainer = NULL;
    REQUIRE_OK(sw_graph_create(&g));
    sw_value *part = sw_slice(g, sw_input(g, "x", SW_F32, SW_SHAPE(9)), 0, 0, length);
    sw_graph_set_loss(g, sw_all_gather(g, part, over, cut));
    sw_status status = sw_trainer_create(
        context, g, &(sw_trainer_options){sizeof(sw_trainer_options), 1, .mesh = trainers}, &trainer);
    sw_trainer_destroy(trainer);
    sw_graph_destroy(g);
    return status;
}

TEST(collectives_that_do_not_fit_fail_on_every_rank)
{
    sw_context *context = context_with("", false);
    sw_mesh *mesh = NULL;
    REQUIRE_OK(sw_mesh_create(context, "tensor", &mesh));
    int64_t own = sw_context_rank(context) + 1;
    CU_ASSERT_EQUAL(declare_gather(context, mesh, mesh, own, (sw_cut){.sizes = (int64_t[]){1, 2, 3}}), SW_OK);
    CHECK_FAILS(declare_gather(context, mesh, mesh, own, (sw_cut){0}), SW_ERR_MISMATCH, "all_gather of [6]");
    CHECK_FAILS(declare_gather(context, mesh, mesh, own, (sw_cut){.sizes = (int64_t[]){1, 2, 4}}),
                SW_ERR_SHAPE, "must have [4]");
    CHECK_FAILS(declare_gather(context, mesh, mesh, 2, (sw_cut){.axis = 1}), SW_ERR_SHAPE, "no axis 1");
    CHECK_FAILS(declare_gather(context, mesh, NULL, 2, (sw_cut){0}), SW_ERR_ARGUMENT, "not the trainer's");
    CHECK_FAILS(declare_gather(context, NULL, mesh, 2, (sw_cut){0}), SW_ERR_ARGUMENT, "NULL");
    sw_mesh_destroy(mesh);
    sw_context_destroy(context);
}

TEST(a_collective_that_only_some_losses_reach_is_refused)
{
    sw_context *context = context_with("", false);
    sw_mesh *mesh = NULL;
    sw_graph *g = NULL;
    sw_trainer *trainer = NULL;
    REQUIRE_OK(sw_mesh_create(context, NULL, &mesh));
    REQUIRE_OK(sw_graph_create(&g));
    sw_value *x = sw_input(g, "x", SW_F32, SW_SHAPE(2)), *sum = sw_all_reduce(g, x, mesh);
    REQUIRE_OK(sw_graph_set_loss(g, sw_context_rank(context) == 1 ? sw_scale(g, x, 2) : sum));
    sw_trainer_options options = {sizeof options, .batch = PEERS};
    CHECK_FAILS(sw_trainer_create(context, g, &options, &trainer), SW_ERR_MISMATCH,
                "do not send what the others expect");
    sw_graph_destroy(g);
    sw_mesh_destroy(mesh);
    sw_context_destroy(context);
}
