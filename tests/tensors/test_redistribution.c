/* A tensor keeps its value through any change of placements. Runs on three ranks, and on four. */
#include "tests/unit/fixture.h"

#include "base/random.h"
#include "tasks/trainer/tensor.h"

enum { N_TRIALS = 120, MOST_AXES = 3, LONGEST_AXIS = 5, MOST_ELEMENTS = 125, MOST_RANKS = 4 };

typedef struct dice {
    uint64_t key, n_thrown;
} dice;

static int throw_below(dice *d, int64_t end)
{
    return (int)(sw_random(d->key, d->n_thrown++) % (uint64_t)end);
}

typedef struct drawn {
    sw_tensor_placement at[SW_GRID_MAX_DIMS];
    int64_t sizes[MOST_AXES][MOST_RANKS];
    size_t n;
} drawn;

static void draw_placements(dice *d, const sw_mesh *mesh, sw_shape shape, drawn *placements)
{
    *placements = (drawn){.n = (size_t)sw_mesh_n_dims(mesh)};
    sw_tensor_placement *first[MOST_AXES] = {0};
    for (size_t dim = 0; dim < placements->n; dim++) {
        sw_tensor_placement *p = &placements->at[dim];
        int choice = throw_below(d, shape.n_dims ? 4 : 2);
        if (choice < 2) {
            p->kind = choice ? SW_PARTIAL : SW_REPLICATE;
            continue;
        }
        *p = (sw_tensor_placement){SW_SHARD, .axis = throw_below(d, shape.n_dims)};
        if (!first[p->axis])
            (first[p->axis] = p)->n_sizes = (size_t)throw_below(d, 2);
        first[p->axis]->n_sizes *= (size_t)sw_mesh_size(mesh, sw_mesh_dim_name(mesh, (int)dim));
    }
    for (int axis = 0; axis < shape.n_dims; axis++)
        if (first[axis] && first[axis]->n_sizes) {
            first[axis]->sizes = placements->sizes[axis];
            for (int64_t i = 0; i < shape.dims[axis]; i++)
                placements->sizes[axis][throw_below(d, (int64_t)first[axis]->n_sizes)]++;
        }
}

/* The number in the whole tensor of a local element. */
static int64_t global_index(sw_tensor *tensor, int64_t local)
{
    sw_shape shape, whole = sw_tensor_shape(tensor);
    int64_t offsets[SW_MAX_DIMS], index = 0, stride = 1;
    sw_tensor_local(tensor, &shape, offsets);
    for (int axis = shape.n_dims; axis-- > 0; local /= shape.dims[axis], stride *= whole.dims[axis])
        index += (offsets[axis] + local % shape.dims[axis]) * stride;
    return index;
}

static int64_t n_local(sw_tensor *tensor)
{
    sw_shape shape;
    sw_tensor_local(tensor, &shape, NULL);
    return sw_shape_size(shape);
}

/* Which term of the sum this rank has, and how many there are. */
static int term_of(const sw_tensor *tensor, int *n_terms)
{
    const sw_mesh *mesh = sw_tensor_mesh(tensor);
    int term = 0;
    *n_terms = 1;
    for (int dim = 0; dim < sw_mesh_n_dims(mesh); dim++)
        if (sw_tensor_placement_of(tensor, dim).kind == SW_PARTIAL) {
            const char *name = sw_mesh_dim_name(mesh, dim);
            term = term * sw_mesh_size(mesh, name) + sw_mesh_index(mesh, name);
            *n_terms *= sw_mesh_size(mesh, name);
        }
    return term;
}

/* Whole numbers add up exactly in any order; fractions show the order. */
static float term_value(uint64_t key, int term, int64_t index, bool whole_number)
{
    double unit = sw_random_unit(sw_random(key, (uint64_t)term), (uint64_t)index);
    return whole_number ? (float)(int)(unit * 1000) : (float)(unit - 0.5);
}

static void check_value(sw_tensor *tensor, const float *wanted, bool reads, uint64_t trial)
{
    float whole[MOST_ELEMENTS];
    int n_terms, n_wrong = 0;
    term_of(tensor, &n_terms);
    REQUIRE_OK(sw_tensor_read(tensor, reads ? whole : NULL));
    for (int64_t i = 0; reads && i < sw_shape_size(sw_tensor_shape(tensor)); i++)
        n_wrong += whole[i] != wanted[i];
    for (int64_t i = 0; n_terms == 1 && i < n_local(tensor); i++)
        n_wrong += sw_tensor_local(tensor, NULL, NULL)[i] != wanted[global_index(tensor, i)];
    CHECK(n_wrong == 0, "trial %llu: %d elements are wrong", (unsigned long long)trial, n_wrong);
}

static void run_trial(sw_context *context, const sw_mesh *mesh, uint64_t trial)
{
    dice d = {trial, 0};
    sw_shape shape = {.n_dims = throw_below(&d, MOST_AXES + 1)};
    for (int axis = 0; axis < shape.n_dims; axis++)
        shape.dims[axis] = throw_below(&d, 20) ? 1 + throw_below(&d, LONGEST_AXIS) : 0;
    drawn before, after;
    draw_placements(&d, mesh, shape, &before);
    draw_placements(&d, mesh, shape, &after);
    sw_tensor *from = NULL, *to = NULL;
    REQUIRE_OK(sw_tensor_create(context, mesh, shape, before.at, before.n, &from));
    REQUIRE_OK(sw_tensor_create(context, mesh, shape, after.at, after.n, &to));

    int n_terms, n_terms_after, term = term_of(from, &n_terms);
    term_of(to, &n_terms_after);
    uint64_t key = sw_random(trial, sw_mesh_hash(mesh)); /* each slice has values of its own */
    float wanted[MOST_ELEMENTS] = {0};
    for (int64_t i = 0; i < sw_shape_size(shape); i++)
        for (int t = 0; t < n_terms; t++)
            wanted[i] += term_value(key, t, i, n_terms_after > 1);
    for (int64_t i = 0; i < n_local(from); i++)
        sw_tensor_local(from, NULL, NULL)[i] =
            term_value(key, term, global_index(from, i), n_terms_after > 1);
    for (int64_t i = 0; i < n_local(to); i++)
        sw_tensor_local(to, NULL, NULL)[i] = -7;

    REQUIRE_OK(sw_tensor_copy_with(to, from, throw_below(&d, 2) ? SW_STAGING_BYTES : throw_below(&d, 400)));
    check_value(to, wanted, throw_below(&d, 8) != sw_context_rank(context), trial);
    REQUIRE_OK(sw_tensor_write(from, wanted));
    check_value(from, wanted, true, trial);
    sw_tensor_destroy(from);
    sw_tensor_destroy(to);
}

TEST(random_placements_keep_the_value)
{
    sw_context *context = context_with("SHARDWEAVE_WORKERS=1", false);
    sw_mesh *meshes[4] = {0};
    REQUIRE_OK(
        sw_mesh_create(context, sw_context_n_ranks(context) == 4 ? "rows=2,columns" : "columns", &meshes[0]));
    REQUIRE_OK(sw_mesh_create(context, sw_context_n_ranks(context) == 4 ? "a=2,b=1,c" : "a=1,b", &meshes[1]));
    REQUIRE_OK(sw_mesh_slice(meshes[1], sw_context_n_ranks(context) == 4 ? "a,b" : "b", &meshes[2]));
    REQUIRE_OK(sw_mesh_flatten(meshes[1], "all", &meshes[3]));
    for (uint64_t trial = 0; trial < SW_COUNT(meshes) * N_TRIALS; trial++)
        run_trial(context, meshes[trial % SW_COUNT(meshes)], trial);
    for (size_t i = 0; i < SW_COUNT(meshes); i++)
        sw_mesh_destroy(meshes[i]);
    sw_context_destroy(context);
}

static sw_tensor *vector_on_all(sw_context *context, int64_t length, sw_tensor_placement placement)
{
    sw_mesh *mesh = NULL;
    sw_tensor *tensor = NULL;
    REQUIRE_OK(sw_mesh_create(context, NULL, &mesh));
    REQUIRE_OK(sw_tensor_create(context, mesh, SW_SHAPE(length), &placement, 1, &tensor));
    sw_mesh_destroy(mesh);
    return tensor;
}

TEST(parts_have_the_sizes_asked_for)
{
    sw_context *context = context_with("SHARDWEAVE_WORKERS=1", false);
    int rank = sw_context_rank(context), n_ranks = sw_context_n_ranks(context);
    const int64_t sizes[MOST_RANKS] = {0, n_ranks, 1, 0}, starts[MOST_RANKS] = {0, 0, n_ranks, n_ranks + 1};
    sw_tensor *even = vector_on_all(context, n_ranks + 1, (sw_tensor_placement){.kind = SW_SHARD}),
              *uneven = NULL;
    sw_context_destroy(context); /* the tensors keep it */
    sw_shape shape;
    int64_t offsets[SW_MAX_DIMS];
    sw_tensor_local(even, &shape, offsets)[0] = 9;
    CHECK(shape.dims[0] == 1 + (rank == 0) && offsets[0] == rank + (rank > 0), "the even parts are wrong");
    REQUIRE_OK(sw_tensor_copy(even, even));
    REQUIRE_OK(sw_tensor_redistribute(even, &(sw_tensor_placement){SW_SHARD, -1, sizes, (size_t)n_ranks}, 1,
                                      &uneven));
    const float *local = sw_tensor_local(uneven, &shape, offsets);
    CHECK(shape.dims[0] == sizes[rank] && offsets[0] == starts[rank], "the given sizes were not kept");
    CHECK(rank != 1 || (local[0] == 9 && local[1] == 0 && local[2] == 9), "the values did not move");
    sw_tensor_placement kept = sw_tensor_placement_of(uneven, 0);
    CHECK(kept.kind == SW_SHARD && kept.n_sizes == (size_t)n_ranks && kept.sizes[1] == n_ranks,
          "the placement is lost");
    sw_tensor_destroy(even);
    sw_tensor_destroy(uneven);
}

TEST(one_ranks_wrong_argument_fails_on_all)
{
    sw_context *context = context_with("SHARDWEAVE_WORKERS=1", false);
    size_t n_ranks = (size_t)sw_context_n_ranks(context);
    const struct {
        sw_shape shape;
        sw_tensor_placement placement;
        size_t n;
        sw_status status;
        const char *words;
    } cases[] = {
        {SW_SHAPE(4), {0}, 2, SW_ERR_ARGUMENT, "2 placements were given for a mesh of 1"},
        {SW_SHAPE(4), {.kind = 7}, 1, SW_ERR_ARGUMENT, "unknown kind 7"},
        {SW_SHAPE(4), {SW_SHARD, .axis = 1}, 1, SW_ERR_SHAPE, "shard axis 1"},
        {SW_SHAPE(4), {SW_SHARD, .axis = -2}, 1, SW_ERR_SHAPE, "shard axis -2"},
        {SW_SHAPE(4), {SW_SHARD, 0, (int64_t[]){2, 2}, 2}, 1, SW_ERR_SHAPE, "2 sizes were given"},
        {SW_SHAPE(4), {SW_SHARD, 0, NULL, n_ranks}, 1, SW_ERR_SHAPE, "0 sizes were given"},
        {SW_SHAPE(4), {SW_SHARD, 0, (int64_t[]){1, 1, 1, 0}, n_ranks}, 1, SW_ERR_SHAPE, "add up to its 4"},
        {SW_SHAPE(4), {SW_SHARD, 0, (int64_t[]){-1, 5, 0, 0}, n_ranks}, 1, SW_ERR_SHAPE, "0 or more"},
        {SW_SHAPE(4), {SW_PARTIAL, 0, (int64_t[]){4, 0, 0, 0}, n_ranks}, 1, SW_ERR_ARGUMENT, "has sizes"},
        {SW_SHAPE(4, -1), {0}, 1, SW_ERR_SHAPE, "the size -1"},
        {{.n_dims = 7}, {0}, 1, SW_ERR_SHAPE, "not 7"},
        {SW_SHAPE(INT64_MAX, 3), {0}, 1, SW_ERR_SHAPE, "2^50"},
        {SW_SHAPE(INT64_C(1) << 49), {0}, 1, SW_ERR_MEMORY, "a tensor's values"},
    };
    sw_tensor *good = vector_on_all(context, 4, (sw_tensor_placement){0}), *made = good;
    bool errs = sw_context_rank(context) == 1;
    for (size_t i = 0; i < SW_COUNT(cases); i++) {
        CHECK_FAILS(sw_tensor_create(context, sw_tensor_mesh(good), errs ? cases[i].shape : SW_SHAPE(4),
                                     errs ? &cases[i].placement : &(sw_tensor_placement){0},
                                     errs ? cases[i].n : 1, &made),
                    cases[i].status, cases[i].words);
        CHECK(made == NULL, "case %zu left a tensor", i);
    }
    sw_mesh *other = NULL;
    REQUIRE_OK(sw_mesh_create(context, "other", &other));
    REQUIRE_OK(sw_tensor_create(context, other, SW_SHAPE(4), &(sw_tensor_placement){0}, 1, &made));
    sw_tensor *longer = vector_on_all(context, 5, (sw_tensor_placement){0});
    CHECK_FAILS(sw_tensor_copy(errs ? made : good, good), SW_ERR_ARGUMENT, "another mesh, 'other=");
    CHECK_FAILS(sw_tensor_copy(errs ? longer : good, good), SW_ERR_SHAPE,
                "[4] cannot be copied to one of [5]");
    CHECK_FAILS(sw_tensor_copy(good, errs ? NULL : good), SW_ERR_ARGUMENT, "NULL");
    CHECK_FAILS(sw_tensor_redistribute(good, &(sw_tensor_placement){0}, 1, NULL), SW_ERR_ARGUMENT, "NULL");
    CHECK_FAILS(sw_tensor_read(errs ? longer : good, NULL), SW_ERR_MISMATCH, "with other arguments");
    sw_tensor_destroy(longer);
    sw_tensor_destroy(made);
    sw_tensor_destroy(good);
    sw_mesh_destroy(other);
    sw_context_destroy(context);
}
