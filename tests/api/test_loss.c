/* Losses of several terms, against a reference in double whose gradients are central differences. */
#include "tests/api/support.h"

#include "base/random.h"

#include <math.h>

enum { POSITIONS = BATCH * LENGTH, OTHERS = 3 };

/* ---- The network: a trunk with two heads ---- */

enum {
    TRUNK,
    HEAD_A = TRUNK + WIDTH * WIDTH,
    HEAD_B = HEAD_A + CLASSES * WIDTH,
    LEARNT = HEAD_B + CLASSES * WIDTH,
    N_WEIGHTS
};

typedef struct heads {
    sw_graph *g;
    sw_value *trunk, *learnt, *importance, *targets_a, *hidden, *logits_a, *a, *b;
} heads;

static sw_value *split_matrix(sw_graph *g, const char *name, int64_t rows)
{
    sw_value *matrix = sw_parameter(g, name, SW_SHAPE(rows, WIDTH), sw_init_normal(0, 0.7));
    sw_split(g, matrix, 0, NULL);
    return matrix;
}

/* The second head's targets are the middle column of an input. */
static heads declare_heads(bool packed)
{
    heads n = {0};
    REQUIRE_OK(sw_graph_create(&n.g));
    sw_graph *g = n.g;
    int64_t length = packed ? 1 : LENGTH;
    if (packed)
        sw_graph_pack(g, LENGTH);
    sw_value *x = sw_input(g, "x", SW_F32, SW_SHAPE(length, WIDTH));
    n.importance = sw_input(g, "importance", SW_F32, SW_SHAPE(length));
    n.targets_a = sw_input(g, "targets", SW_I32, SW_SHAPE(length));
    sw_value *others = sw_transpose(g, sw_input(g, "others", SW_I32, SW_SHAPE(length, OTHERS)), 0, 1);
    n.trunk = split_matrix(g, "trunk", WIDTH);
    n.hidden = sw_tanh(g, sw_linear(g, x, n.trunk, NULL));
    n.logits_a = sw_linear(g, n.hidden, split_matrix(g, "a", CLASSES), NULL);
    n.a = sw_cross_entropy(g, n.logits_a, n.targets_a);
    n.b = sw_cross_entropy(g, sw_linear(g, n.hidden, split_matrix(g, "b", CLASSES), NULL),
                           sw_reshape(g, sw_slice(g, others, 0, 1, 2), SW_SHAPE(length)));
    n.learnt = sw_parameter(g, "learnt", SW_SCALAR, sw_init_constant(0.8));
    return n;
}

/* ---- Batches ---- */

typedef struct rows {
    float x[POSITIONS][WIDTH], importance[POSITIONS];
    int32_t a[POSITIONS], others[POSITIONS][OTHERS];
} rows;

typedef struct trial {
    int64_t n_samples;
    double share_a, share_b; /* of the targets that are not ignored */
} trial;

typedef struct drawn {
    int64_t n_samples, lengths[BATCH];
    rows all, own;
    const void *inputs[4];
} drawn;

static int32_t draw_target(uint64_t key, uint64_t *at, double share)
{
    return sw_random_unit(key, (*at)++) < share ? (int32_t)(sw_random(key, (*at)++) % CLASSES) : SW_IGNORE;
}

static void draw(drawn *d, sw_trainer *trainer, trial t, uint64_t key)
{
    bool packed = sw_trainer_graph(trainer)->packed_length;
    uint64_t at = 0;
    *d = (drawn){t.n_samples, .inputs = {d->own.x, d->own.importance, d->own.a, d->own.others}};
    for (int i = 0; i < POSITIONS; i++) {
        d->lengths[i / LENGTH] = packed ? 1 + (int64_t)(sw_random(key, at++) % LENGTH) : LENGTH;
        for (int c = 0; c < WIDTH; c++)
            d->all.x[i][c] = (float)(2 * sw_random_unit(key, at++) - 1);
        d->all.importance[i] = (float)(2 * sw_random_unit(key, at++));
        d->all.a[i] = draw_target(key, &at, t.share_a);
        for (int c = 0; c < OTHERS; c++)
            d->all.others[i][c] = draw_target(key, &at, c == 1 ? t.share_b : 0.5);
    }
    int64_t own[BATCH], first, n_own;
    sw_trainer_samples(trainer, t.n_samples, &first, &n_own);
    for (int64_t s = 0; s < n_own; s++)
        own[s] = first + s;
    if (packed)
        REQUIRE_OK(sw_trainer_pack(trainer, t.n_samples, d->lengths, NULL, own, &n_own));
    for (int64_t s = 0, to = 0; s < n_own; s++)
        for (int64_t from = own[s] * LENGTH; from < own[s] * LENGTH + d->lengths[own[s]]; from++, to++) {
            memcpy(d->own.x[to], d->all.x[from], sizeof d->own.x[to]);
            memcpy(d->own.others[to], d->all.others[from], sizeof d->own.others[to]);
            d->own.importance[to] = d->all.importance[from];
            d->own.a[to] = d->all.a[from];
        }
}

/* ---- The reference ---- */

typedef enum quantity {
    A,
    B,
    ACTIVITY,
    PENALTY,
    IMPORTANT_A,
    A_OVER_ALL,
    LEARNT_B,
    LOGITS_A,
    N_MEANS
} quantity;

typedef struct sums {
    double of[N_MEANS];
    int64_t counts[N_MEANS];
} sums;

typedef struct recipe {
    const char *name;
    void (*declare)(const heads *n);
    double constant;
    size_t n_terms;
    struct {
        quantity mean;
        double weight;
    } terms[5];
} recipe;

static void count(sums *s, quantity q, bool counts, double value)
{
    s->of[q] += counts ? value : 0;
    s->counts[q] += counts;
}

static double cross_entropy(const double *head, const double *hidden, int32_t target, double *squares)
{
    double total = 0, picked = 0;
    for (int v = 0; v < CLASSES; v++) {
        double logit = 0;
        for (int c = 0; c < WIDTH; c++)
            logit += head[v * WIDTH + c] * hidden[c];
        total += exp(logit);
        picked += v == target ? logit : 0;
        *squares += logit * logit;
    }
    return target == SW_IGNORE ? 0 : log(total) - picked;
}

static void add_position(sums *s, const double *w, const rows *r, int64_t i)
{
    double hidden[WIDTH] = {0}, penalty = 0, squares = 0;
    for (int h = 0; h < WIDTH; h++) {
        for (int c = 0; c < WIDTH; c++) {
            hidden[h] += w[TRUNK + h * WIDTH + c] * r->x[i][c];
            penalty += pow(w[TRUNK + h * WIDTH + c], 2) / (WIDTH * WIDTH);
        }
        hidden[h] = tanh(hidden[h]);
        count(s, ACTIVITY, true, hidden[h] * hidden[h]);
    }
    double a = cross_entropy(w + HEAD_A, hidden, r->a[i], &squares);
    double b = cross_entropy(w + HEAD_B, hidden, r->others[i][1], &(double){0});
    bool has_a = r->a[i] != SW_IGNORE, has_b = r->others[i][1] != SW_IGNORE;
    count(s, A, has_a, a);
    count(s, B, has_b, b);
    count(s, PENALTY, true, penalty);
    count(s, IMPORTANT_A, has_a, r->importance[i] * a);
    count(s, A_OVER_ALL, true, a);
    count(s, LEARNT_B, has_b, w[LEARNT] * b);
    count(s, LOGITS_A, has_a, squares);
}

/* NaN if nothing counts. */
static double reference_loss(const recipe *r, const double *w, const drawn *d, sums *s)
{
    *s = (sums){0};
    for (int64_t i = 0; i < d->n_samples * LENGTH; i++)
        if (i % LENGTH < d->lengths[i / LENGTH])
            add_position(s, w, &d->all, i);
    double loss = NAN;
    for (size_t t = 0; t < r->n_terms; t++) {
        quantity q = r->terms[t].mean;
        if (s->counts[q])
            loss = (isnan(loss) ? r->constant : loss) + r->terms[t].weight * s->of[q] / (double)s->counts[q];
    }
    return loss;
}

static double reference_slope(const recipe *r, double *w, const drawn *d, int weight)
{
    const double middle = w[weight], distance = 1e-6;
    w[weight] = middle + distance;
    double above = reference_loss(r, w, d, &(sums){0});
    w[weight] = middle - distance;
    double below = reference_loss(r, w, d, &(sums){0});
    w[weight] = middle;
    return isnan(above) ? 0 : (above - below) / (2 * distance);
}

/* ---- The losses ---- */

static sw_value *square(const heads *n, sw_value *x)
{
    return sw_multiply(n->g, x, x);
}

static void scaled_by_one(const heads *n)
{
    sw_graph_set_loss(n->g, sw_scale(n->g, n->a, 1));
}

static void scaled_and_moved(const heads *n)
{
    sw_value *flat = sw_reshape(n->g, n->b, SW_SHAPE(-1, 1));
    sw_graph_set_loss(n->g, sw_scale(n->g, sw_add_constant(n->g, sw_transpose(n->g, flat, 0, 1), 3), 0.5));
}

static void one_sum(const heads *n)
{
    sw_graph *g = n->g;
    sw_value *both = sw_reshape(g, sw_add(g, n->a, sw_scale(g, n->b, 0.1)), SW_SHAPE(-1, 1));
    sw_graph_set_loss(g, sw_scale(g, sw_subtract(g, sw_scale(g, both, -4), square(n, n->hidden)), -0.25));
}

static void learnt_weight(const heads *n)
{
    sw_graph_set_loss(n->g, sw_add(n->g, sw_multiply(n->g, n->learnt, n->b), sw_add(n->g, n->a, n->a)));
}

static void term_by_term(const heads *n)
{
    sw_graph_set_loss(n->g, n->a);
    sw_graph_add_loss(n->g, n->b, 0.1);
    sw_graph_add_loss(n->g, square(n, n->hidden), 0.25);
    sw_graph_add_loss(n->g, square(n, n->trunk), 0.5);
}

static void only_targets(const heads *n)
{
    sw_graph_add_loss(n->g, n->b, 2);
    sw_graph_add_loss(n->g, n->a, 0.5);
}

static void stated_counts(const heads *n)
{
    sw_graph *g = n->g;
    sw_graph_add_loss_at(g, sw_multiply(g, n->a, n->importance), n->targets_a, 1);
    sw_graph_add_loss_at(g, n->a, NULL, 0.5);
    sw_graph_add_loss_at(g, sw_sum(g, square(n, n->logits_a), -1), n->targets_a, 0.1);
    sw_graph_add_loss_at(g, n->a, n->targets_a, 0.3);
}

static void one_stated_count(const heads *n)
{
    sw_graph_add_loss_at(n->g, sw_sum(n->g, square(n, n->logits_a), -1), n->targets_a, 0.1);
}

static const recipe recipes[] = {
    {"scaled by one", scaled_by_one, 0, 1, {{A, 1}}},
    {"scaled and moved", scaled_and_moved, 1.5, 1, {{B, 0.5}}},
    {"one sum", one_sum, 0, 3, {{A, 1}, {B, 0.1}, {ACTIVITY, 0.25}}},
    {"a learnt weight", learnt_weight, 0, 3, {{LEARNT_B, 1}, {A, 1}, {A, 1}}},
    {"term by term", term_by_term, 0, 4, {{A, 1}, {B, 0.1}, {ACTIVITY, 0.25}, {PENALTY, 0.5}}},
    {"only targets", only_targets, 0, 2, {{B, 2}, {A, 0.5}}},
    {"stated counts", stated_counts, 0, 4, {{IMPORTANT_A, 1}, {A_OVER_ALL, 0.5}, {LOGITS_A, 0.1}, {A, 0.3}}},
    {"one stated count", one_stated_count, 0, 1, {{LOGITS_A, 0.1}}},
};

/* ---- Comparing ---- */

static const double RATE = 0.5; /* trainer_for()'s */

static bool is_close(double got, double wanted)
{
    return isnan(wanted) ? isnan(got) : fabs(got - wanted) <= 1e-5 * (1 + fabs(wanted));
}

static void check_result(const recipe *r, const sw_step_result *got, double loss, const sums *s)
{
    CHECK(is_close(got->loss, loss), "%s: the loss is %.7g, not %.7g", r->name, got->loss, loss);
    CHECK(got->n_targets == s->counts[r->terms[0].mean], "%s: %lld targets", r->name,
          (long long)got->n_targets);
    CHECK(got->n_terms == r->n_terms, "%s has %zu terms", r->name, got->n_terms);
    for (size_t t = 0; t < r->n_terms; t++) {
        quantity q = r->terms[t].mean;
        CHECK(is_close(got->terms[t].mean, s->counts[q] ? s->of[q] / (double)s->counts[q] : NAN) &&
                  (q == PENALTY || got->terms[t].count == s->counts[q]),
              "%s: term %zu is %g over %lld", r->name, t, got->terms[t].mean, (long long)got->terms[t].count);
    }
}

static void check_step(const recipe *r, sw_trainer *trainer, trial t, uint64_t key, bool updates_apart)
{
    float before[N_WEIGHTS], after[N_WEIGHTS], trunk_gradient[HEAD_A];
    double w[N_WEIGHTS], squares = 0;
    read_all_weights(trainer, before, N_WEIGHTS);
    for (int i = 0; i < N_WEIGHTS; i++)
        w[i] = before[i];
    drawn d;
    sums s;
    sw_step_result result = {.size = sizeof result};
    draw(&d, trainer, t, key);
    double loss = reference_loss(r, w, &d, &s);
    REQUIRE_OK(sw_trainer_evaluate(trainer, t.n_samples, d.inputs, &result));
    check_result(r, &result, loss, &s);

    draw(&d, trainer, t, key);
    REQUIRE_OK(
        (updates_apart ? sw_trainer_backward : sw_trainer_step)(trainer, t.n_samples, d.inputs, &result));
    REQUIRE_OK(sw_trainer_read_content(trainer, sw_graph_parameter(sw_trainer_graph(trainer), 0), "grad", 0,
                                       HEAD_A, trunk_gradient));
    if (updates_apart)
        REQUIRE_OK(sw_trainer_update(trainer, &result));
    check_result(r, &result, loss, &s);
    read_all_weights(trainer, after, N_WEIGHTS);
    int n_wrong = 0;
    for (int i = 0; i < N_WEIGHTS; i++) {
        double slope = reference_slope(r, w, &d, i);
        n_wrong +=
            !is_close(after[i], w[i] - RATE * slope) || (i < HEAD_A && !is_close(trunk_gradient[i], slope));
        squares += slope * slope;
    }
    CHECK(n_wrong == 0 && is_close(result.grad_norm, sqrt(squares)) && result.skipped == !!isnan(loss),
          "%s, %s, batch %d: %d weights are wrong, and the norm is %g for %g", r->name,
          sw_trainer_layout(trainer), (int)key, n_wrong, result.grad_norm, sqrt(squares));
}

static void check_recipes(const char *settings, bool packed, bool split, sw_trainer_options options)
{
    static const trial trials[] = {{BATCH, 0.25, 0.7}, {2, 0.8, 0.5}, {BATCH, 0, 0.5},
                                   {0, 1, 1},          {5, 0, 0},     {BATCH, 1, 0.1}};
    sw_context *context = context_with(settings, false);
    int n_ranks = sw_context_n_ranks(context);
    sw_mesh *mesh = NULL;
    REQUIRE_OK(sw_mesh_create(context, !split ? "shard" : n_ranks % 2 ? "tensor" : "shard,tensor=2", &mesh));
    options.mesh = mesh;
    for (const recipe *r = recipes; r < recipes + SW_COUNT(recipes); r++) {
        heads n = declare_heads(packed);
        r->declare(&n);
        sw_trainer *trainer = trainer_for(context, n.g, options);
        for (size_t t = 0; t < SW_COUNT(trials); t++)
            check_step(r, trainer, trials[t], t, (t + (size_t)(r - recipes)) % 2);
        destroy_all(trainer, n.g, NULL);
    }
    sw_mesh_destroy(mesh);
    sw_context_destroy(context);
}

TEST(loss_terms_have_their_own_counts_in_micro_batches)
{
    check_recipes("SHARDWEAVE_RECOMPUTE=always SHARDWEAVE_RESHARD=always", false, false,
                  (sw_trainer_options){.micro_batch = 2, .tiles = 2});
}

TEST(loss_terms_have_their_own_counts_when_packed)
{
    check_recipes(NULL, true, false, (sw_trainer_options){.micro_batch = 2, .tiles = 2});
}

TEST(loss_terms_have_their_own_counts_under_tensor_parallelism)
{
    check_recipes(NULL, false, true, (sw_trainer_options){0});
    check_recipes(NULL, true, true, (sw_trainer_options){.micro_batch = 4});
}

static void train_on_trials(const char *settings, bool waits, outcome *result)
{
    sw_context *context = context_with(settings, false);
    heads n = declare_heads(false);
    term_by_term(&n);
    sw_trainer *trainer = trainer_for(context, n.g, (sw_trainer_options){.micro_batch = 2, .tiles = 2});
    for (int step = 0; step < 5; step++) {
        drawn d;
        draw(&d, trainer, (trial){BATCH - step, 0.2 * step, 0.6}, (uint64_t)step);
        REQUIRE_OK(waits ? sw_trainer_step(trainer, d.n_samples, d.inputs, NULL)
                         : sw_trainer_submit(trainer, d.n_samples, d.inputs, NULL));
    }
    result->n_weights = read_all_weights(trainer, result->weights, SW_COUNT(result->weights));
    destroy_all(trainer, n.g, context);
}

TEST(loss_counts_stay_with_their_step_while_two_are_in_flight)
{
    static outcome one_by_one, in_flight;
    train_on_trials(NULL, true, &one_by_one);
    train_on_trials("SHARDWEAVE_DELAY=random", false, &in_flight);
    CHECK(same_bits(&one_by_one, &in_flight), "they differ by %g", difference(&one_by_one, &in_flight));
}

TEST(loss_terms_may_be_the_results_of_one_collective)
{
    sw_context *context = context_with(NULL, false);
    sw_mesh *mesh = NULL;
    REQUIRE_OK(sw_mesh_create(context, "tensor", &mesh));
    network n = declare_network((mixer_attributes){0});
    sw_value *pair[] = {n.mixed, n.logits};
    sw_all_reduce_coalesced(n.graph, pair, 2, mesh);
    sw_graph_add_loss(n.graph, pair[0], 2);
    sw_graph_add_loss(n.graph, pair[1], 3);
    sw_graph_add_loss(n.graph, n.terms, 1);
    batch b;
    fill_batch(&b, NULL, 0, 1);
    b.targets[0][1] = SW_IGNORE;
    sw_check_options options = {sizeof options, .most_elements = 4, .mesh = mesh};
    REQUIRE_OK(sw_check_gradients(context, n.graph, b.inputs, &options, NULL));
    sw_mesh_destroy(mesh);
    destroy_all(NULL, n.graph, context);
}

/* ---- What is refused ---- */

TEST(loss_whose_count_is_ambiguous_takes_no_ignored_target)
{
    sw_context *context = context_with(NULL, false);
    for (int form = 0; form < 3; form++) {
        heads n = declare_heads(false);
        sw_value *unclear = form == 0   ? sw_multiply(n.g, n.a, n.importance)
                            : form == 1 ? sw_mean(n.g, n.b, 0)
                                        : sw_add(n.g, n.a, sw_exp(n.g, sw_scale(n.g, n.b, -1)));
        sw_output(n.g, unclear);
        REQUIRE_OK(sw_graph_set_loss(n.g, unclear));
        sw_trainer *trainer = trainer_for(context, n.g, (sw_trainer_options){0});
        drawn d;
        draw(&d, trainer, (trial){BATCH, 0.5, 0.5}, 1);
        CHECK_FAILS(sw_trainer_step(trainer, BATCH, d.inputs, NULL), SW_ERR_ARGUMENT,
                    "sw_graph_add_loss_at()");
        CHECK_FAILS(sw_trainer_evaluate(trainer, BATCH, d.inputs, NULL), SW_ERR_ARGUMENT,
                    form ? "'others' holds SW_IGNORE" : "'targets' holds SW_IGNORE");
        REQUIRE_OK(sw_trainer_forward(trainer, BATCH, d.inputs, NULL));
        draw(&d, trainer, (trial){BATCH, form ? 0.5 : 1, 1}, 1);
        memset(d.own.others, 0, sizeof d.own.others);
        REQUIRE_OK(sw_trainer_step(trainer, BATCH, d.inputs, NULL));
        destroy_all(trainer, n.g, NULL);
    }
    sw_context_destroy(context);
}

TEST(loss_is_not_replaced_by_a_second)
{
    heads n = declare_heads(false);
    REQUIRE_OK(sw_graph_set_loss(n.g, n.a));
    CHECK_FAILS(sw_graph_set_loss(n.g, n.b), SW_ERR_STATE, "call sw_graph_add_loss()");
    sw_graph_destroy(n.g);
}

/* `call` must fail on a new network `n`. */
#define REFUSES(call, status, words)                                                                         \
    do {                                                                                                     \
        heads n = declare_heads(false);                                                                      \
        CHECK_FAILS(call, status, words);                                                                    \
        sw_graph_destroy(n.g);                                                                               \
    } while (0)

static sw_value *doubled(sw_graph *g, sw_value *x, int times)
{
    while (times-- > 0)
        x = sw_add(g, x, x);
    return x;
}

TEST(loss_terms_are_checked)
{
    REFUSES(sw_graph_add_loss(n.g, n.a, NAN), SW_ERR_ARGUMENT, "must be finite");
    REFUSES(sw_graph_add_loss(n.g, sw_scale(n.g, n.a, 1e30), 1e30), SW_ERR_ARGUMENT, "must be finite");
    REFUSES(sw_graph_add_loss(n.g, NULL, 1), SW_ERR_ARGUMENT, "NULL");
    REFUSES(sw_graph_add_loss_at(NULL, n.a, NULL, 1), SW_ERR_ARGUMENT, "NULL");
    REFUSES(sw_graph_add_loss(n.g, n.trunk, 1), SW_ERR_SHAPE, "depend on an input");
    REFUSES(sw_graph_add_loss_at(n.g, n.hidden, n.targets_a, 1), SW_ERR_SHAPE, "of one shape");
    REFUSES(sw_graph_add_loss_at(n.g, n.a, n.importance, 1), SW_ERR_SHAPE, "integers");
    REFUSES(sw_graph_add_loss(n.g, doubled(n.g, n.a, 60), 1), SW_ERR_UNSUPPORTED, "32 terms");
}

TEST(loss_weights_must_agree_between_ranks)
{
    sw_context *context = context_with(NULL, false);
    heads n = declare_heads(false);
    REQUIRE_OK(sw_graph_add_loss(n.g, n.a, 1 + sw_context_rank(context)));
    sw_trainer *trainer = NULL;
    sw_status status = sw_trainer_create(
        context, n.g, &(sw_trainer_options){sizeof(sw_trainer_options), .batch = BATCH}, &trainer);
    if (sw_context_n_ranks(context) > 1)
        CHECK_FAILS(status, SW_ERR_MISMATCH, "with the weight 2");
    else
        REQUIRE_OK(status);
    destroy_all(trainer, n.g, context);
}

/* ---- What the loss does not reach ---- */

TEST(loss_leaves_alone_the_parameters_that_it_does_not_reach)
{
    sw_context *context = context_with(NULL, false);
    heads n = declare_heads(false);
    sw_output(n.g, n.b);
    REQUIRE_OK(sw_graph_set_loss(n.g, sw_multiply(n.g, n.a, sw_stop_gradient(n.g, n.learnt))));
    sw_trainer *trainer =
        trainer_for(context, n.g, (sw_trainer_options){.optimizer = "adamw:lr=0.1,weight_decay=0.5"});
    float before[N_WEIGHTS], after[N_WEIGHTS];
    drawn d;
    read_all_weights(trainer, before, N_WEIGHTS);
    draw(&d, trainer, (trial){BATCH, 1, 1}, 1);
    REQUIRE_OK(sw_trainer_step(trainer, BATCH, d.inputs, NULL));
    read_all_weights(trainer, after, N_WEIGHTS);
    for (int i = 0; i < N_WEIGHTS; i++)
        CHECK((after[i] == before[i]) == (i >= HEAD_B), "weight %d went from %g to %g", i, before[i],
              after[i]);
    CHECK(!sw_trainer_content_name(trainer, n.learnt, 1), "it has a gradient");
    destroy_all(trainer, n.g, context);
}
