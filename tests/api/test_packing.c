/* Packed graphs give what padded ones do, dropout and an own operation's noise included. */
#include "tests/api/support.h"

#include "base/random.h"

#include <math.h>

enum { LONGEST = 11, POSITIONS = BATCH * LONGEST, STEPS = 5 };

/* The three losses take the planner's three ways: selected targets, a fused loss on all positions, and
 * neither. */
typedef enum loss_kind { SELECTED, FUSED, PLAIN } loss_kind;

static sw_value *table(sw_graph *graph, const char *name, int64_t rows)
{
    return sw_parameter(graph, name, SW_SHAPE(rows, WIDTH), sw_init_normal(0, 0.7));
}

/* Its inputs are floats, ids and targets, and its outputs the hidden states and the terms of the loss. */
static sw_graph *declare(bool packed, loss_kind loss)
{
    sw_graph *g = NULL;
    REQUIRE_OK(sw_graph_create(&g));
    int64_t length = packed ? 1 : LONGEST;
    if (packed)
        sw_graph_pack(g, LONGEST);
    sw_value *x = sw_input(g, "x", SW_F32, SW_SHAPE(length, WIDTH));
    sw_value *ids = sw_input(g, "ids", SW_I32, SW_SHAPE(length));
    sw_value *targets = sw_input(g, "targets", SW_I32, SW_SHAPE(length));
    x = sw_add(g, x, sw_embedding(g, table(g, "places", 40L * LONGEST), sw_positions(g, ids)));
    x = sw_apply(g, &mixer, (sw_value *[]){x, ids, table(g, "kinds", KINDS)}, NULL, 0);
    sw_value *q =
        sw_rope(g, sw_dense(g, "q", x, WIDTH), &(sw_rope_options){sizeof(sw_rope_options), .head_dim = 2});
    const sw_attention_options attention = {sizeof attention, .heads = 2, .causal = true, .dropout = 0.2,
                                            .window = 6};
    x = sw_add(g, x, sw_dropout(g, sw_attention(g, q, x, sw_dense(g, "v", x, WIDTH), NULL, &attention), 0.3));
    sw_output(g, x);
    sw_value *logits = sw_dense(g, "head", x, CLASSES);
    sw_value *terms = sw_cross_entropy(g, loss == PLAIN ? sw_tanh(g, logits) : logits,
                                       loss == FUSED ? sw_reshape(g, targets, SW_SHAPE(length)) : targets);
    sw_output(g, terms);
    REQUIRE_OK(sw_graph_set_loss(g, terms));
    return g;
}

typedef struct rows {
    float x[POSITIONS][WIDTH];
    int32_t ids[POSITIONS], targets[POSITIONS];
} rows;

/* One random batch in both forms. */
typedef struct ragged {
    int64_t n_samples, lengths[BATCH];
    rows padded;

    int64_t own[BATCH], n_own;
    rows packed;
    const void *inputs[3];
} ragged;

/* Some samples have no target, and some batches have fewer samples than there are ranks. */
static void draw(ragged *b, uint64_t seed)
{
    uint64_t at = 0;
    b->n_samples = seed % 4 == 3 ? 2 : BATCH;
    for (int s = 0; s < BATCH; s++) {
        double share = sw_random_unit(seed, at++);
        b->lengths[s] = 1 + (int64_t)(LONGEST * (seed % 2 ? share * share : sqrt(share)));
        for (int t = 0, i = s * LONGEST; t < LONGEST; t++, i++) {
            for (int c = 0; c < WIDTH; c++)
                b->padded.x[i][c] = (float)(2 * sw_random_unit(seed, at++) - 1);
            b->padded.ids[i] = (int32_t)(sw_random(seed, at++) % KINDS);
            bool is_learnt = t < b->lengths[s] && s != 2 && (t == 0 || sw_random(seed, at++) % 3);
            b->padded.targets[i] = is_learnt ? (int32_t)(sw_random(seed, at++) % CLASSES) : SW_IGNORE;
        }
    }
}

static void point_at(ragged *b, const rows *from, int64_t first)
{
    b->inputs[0] = from->x + first;
    b->inputs[1] = from->ids + first;
    b->inputs[2] = from->targets + first;
}

static void pack(ragged *b, sw_trainer *trainer)
{
    REQUIRE_OK(sw_trainer_pack(trainer, b->n_samples, b->lengths, NULL, b->own, &b->n_own));
    for (int64_t i = 0, to = 0; i < b->n_own; i++)
        for (int64_t t = 0, from = b->own[i] * LONGEST; t < b->lengths[b->own[i]]; t++, from++, to++) {
            memcpy(b->packed.x[to], b->padded.x[from], sizeof *b->packed.x);
            b->packed.ids[to] = b->padded.ids[from];
            b->packed.targets[to] = b->padded.targets[from];
        }
    point_at(b, &b->packed, 0);
}

static bool is_close(double got, double wanted)
{
    return fabs(got - wanted) <= 1e-4 * fmax(fabs(wanted), 0.1);
}

/* Rank 0 has all of the padded trainer's samples. */
typedef struct pair {
    sw_context *context;
    sw_graph *graphs[2];
    sw_trainer *padded, *packed;
} pair;

static pair make_pair(const char *settings, loss_kind loss, sw_trainer_options options)
{
    pair p = {context_with(settings, false), .graphs = {declare(false, loss), declare(true, loss)}};
    p.padded = trainer_for(p.context, p.graphs[0],
                           (sw_trainer_options){.optimizer = options.optimizer,
                                                .shares = (double[8]){1},
                                                .n_shares = (size_t)sw_context_n_ranks(p.context)});
    p.packed = trainer_for(p.context, p.graphs[1], options);
    return p;
}

static void destroy_pair(pair p)
{
    destroy_all(p.packed, p.graphs[1], NULL);
    destroy_all(p.padded, p.graphs[0], p.context);
}

static void check_outputs(pair p, ragged *b)
{
    float hidden[2][POSITIONS][WIDTH], terms[2][POSITIONS];
    point_at(b, &b->padded, 0);
    REQUIRE_OK(sw_trainer_forward(p.padded, b->n_samples, b->inputs, (void *[]){hidden[0], terms[0]}));
    REQUIRE_OK(sw_broadcast(p.context, hidden[0], sizeof *hidden));
    REQUIRE_OK(sw_broadcast(p.context, terms[0], sizeof *terms));
    pack(b, p.packed);
    REQUIRE_OK(sw_trainer_forward(p.packed, b->n_samples, b->inputs, (void *[]){hidden[1], terms[1]}));
    for (int64_t i = 0, got = 0; i < b->n_own; i++)
        for (int64_t t = 0, wanted = b->own[i] * LONGEST; t < b->lengths[b->own[i]]; t++, got++, wanted++)
            CHECK(is_close(terms[1][got], terms[0][wanted]) &&
                      is_close(hidden[1][got][1], hidden[0][wanted][1]),
                  "the outputs at position %lld of sample %lld", (long long)t, (long long)b->own[i]);
}

/* The packed steps are all submitted before any is awaited. */
static void check_like_padded(const char *settings, loss_kind loss, sw_trainer_options options)
{
    pair p = make_pair(settings, loss, options);
    ragged b;
    sw_ticket tickets[STEPS];
    for (uint64_t step = 0; step < STEPS; step++) {
        draw(&b, step);
        pack(&b, p.packed);
        REQUIRE_OK(sw_trainer_submit(p.packed, b.n_samples, b.inputs, &tickets[step]));
    }
    sw_step_result got[STEPS], wanted = {.size = sizeof wanted};
    for (int step = 0; step < STEPS; step++) {
        got[step].size = sizeof *got;
        REQUIRE_OK(sw_trainer_wait(p.packed, tickets[step], &got[step]));
    }
    for (uint64_t step = 0; step < STEPS; step++) {
        draw(&b, step);
        point_at(&b, &b.padded, 0);
        REQUIRE_OK(sw_trainer_step(p.padded, b.n_samples, b.inputs, &wanted));
        CHECK(is_close(got[step].loss, wanted.loss) && is_close(got[step].grad_norm, wanted.grad_norm) &&
                  got[step].n_targets == wanted.n_targets,
              "%s, step %d: the loss is %g and the norm %g, but padded they are %g and %g", settings,
              (int)step, got[step].loss, got[step].grad_norm, wanted.loss, wanted.grad_norm);
    }
    check_outputs(p, &b);
    destroy_pair(p);
}

TEST(packed_steps_and_outputs_are_those_of_padded_ones)
{
    const char *const lean = "SHARDWEAVE_TILES=2 SHARDWEAVE_MICRO_POSITIONS=17 SHARDWEAVE_RESHARD=always "
                             "SHARDWEAVE_RECOMPUTE=always";
    const char *const settings[] = {"SHARDWEAVE_TILES=1", "SHARDWEAVE_TILES=3 SHARDWEAVE_MICRO_POSITIONS=1",
                                    lean};
    for (loss_kind loss = SELECTED; loss <= PLAIN; loss++)
        for (size_t i = 0; i < SW_COUNT(settings); i++)
            check_like_padded(settings[i], loss, (sw_trainer_options){0});
}

TEST(packed_batches_may_be_larger_than_those_expected)
{
    const int64_t lengths[BATCH] = {1, 2, 1, 1, 3, 1, 1};
    check_like_padded("SHARDWEAVE_TILES=16", SELECTED,
                      (sw_trainer_options){.optimizer = "adafactor", .lengths = lengths, .n_lengths = BATCH});
    check_like_padded("", SELECTED, (sw_trainer_options){.micro_batch = 1});
}

TEST(a_packed_backward_alone_has_the_gradient_of_all_micro_batches)
{
    pair p = make_pair("SHARDWEAVE_MICRO_POSITIONS=1", SELECTED, (sw_trainer_options){0});
    sw_trainer *trainers[] = {p.padded, p.packed};
    float gradients[2][CLASSES * WIDTH], weights[2][CLASSES * WIDTH];
    ragged b;
    draw(&b, 0);
    point_at(&b, &b.padded, 0);
    for (int i = 0; i < 2; i++) {
        const sw_value *head = sw_graph_find_parameter(p.graphs[i], "head.weight");
        if (i == 1)
            pack(&b, p.packed);
        REQUIRE_OK(sw_trainer_backward(trainers[i], b.n_samples, b.inputs, NULL));
        REQUIRE_OK(sw_trainer_read_content(trainers[i], head, "grad", 0, SW_COUNT(*gradients), gradients[i]));
        REQUIRE_OK(sw_trainer_update(trainers[i], NULL));
        REQUIRE_OK(sw_trainer_read(trainers[i], head, 0, SW_COUNT(*weights), weights[i]));
    }
    for (int i = 0; i < CLASSES * WIDTH; i++)
        CHECK(is_close(gradients[1][i], gradients[0][i]) && is_close(weights[1][i], weights[0][i]),
              "element %d", i);
    destroy_pair(p);
}

typedef struct task_counts {
    int64_t all, forward, update;
} task_counts;

static void count_task(void *user, const sw_task_time *task)
{
    task_counts *counts = user;
    CHECK(0 <= task->start_s && task->start_s <= task->end_s, "a task ran from %g to %g s", task->start_s,
          task->end_s);
    counts->all++;
    counts->forward += strcmp(task->kind, "forward") == 0 && task->worker >= 0;
    counts->update += strcmp(task->kind, "update") == 0;
}

/* Each rank gets `n_micro_batches` samples, and each of those fills a micro-batch. */
static task_counts count_tasks_of_step(sw_trainer *trainer, int64_t n_micro_batches)
{
    ragged b;
    draw(&b, 0);
    b.n_samples = n_micro_batches * sw_context_n_ranks(sw_trainer_context(trainer));
    for (int i = 0; i < BATCH; i++)
        b.lengths[i] = LONGEST;
    pack(&b, trainer);
    sw_ticket ticket = 0;
    task_counts counts = {0};
    REQUIRE_OK(sw_trainer_submit(trainer, b.n_samples, b.inputs, &ticket));
    REQUIRE_OK(sw_trainer_timeline(trainer, ticket, count_task, &counts));
    return counts;
}

TEST(a_timeline_has_every_micro_batch_or_else_the_latest_tasks)
{
    pair p = make_pair("SHARDWEAVE_MICRO_POSITIONS=1", SELECTED, (sw_trainer_options){0});
    int64_t most = BATCH / sw_context_n_ranks(p.context);
    task_counts one = count_tasks_of_step(p.packed, 1);
    CU_ASSERT(one.forward > 0 && one.update > 0);
    /* The first micro-batch also clears the report, which may be a task of its own. */
    int64_t each = count_tasks_of_step(p.packed, 2).forward - one.forward;
    CU_ASSERT(each == one.forward || each == one.forward - 1);
    for (int64_t n = most; n > 0; n--) {
        task_counts got = count_tasks_of_step(p.packed, n);
        CHECK(got.forward == one.forward + (n - 1) * each && got.update == one.update,
              "%d micro-batches have %d forward tasks and %d updates", (int)n, (int)got.forward,
              (int)got.update);
    }
    for (int i = 0; i < SW_STEPS_IN_FLIGHT; i++)
        p.packed->steps[i].timeline.capacity = one.all;
    task_counts latest = count_tasks_of_step(p.packed, most);
    CU_ASSERT(latest.all == one.all && latest.update == one.update);
    destroy_pair(p);
}

TEST(a_bad_packed_batch_fails_and_training_goes_on)
{
    pair p = make_pair("SHARDWEAVE_MICRO_POSITIONS=1", SELECTED, (sw_trainer_options){0});
    ragged b;
    draw(&b, 0);
    CHECK_FAILS(sw_trainer_pack(p.padded, 1, b.lengths, NULL, b.own, &b.n_own), SW_ERR_STATE, "not packed");
    CHECK_FAILS(sw_trainer_pack(p.packed, 2, (int64_t[]){1, LONGEST + 1}, NULL, b.own, &b.n_own),
                SW_ERR_ARGUMENT, "sample 1 has 12 positions");
    CHECK_FAILS(sw_trainer_pack(p.packed, 1, (int64_t[]){2}, (int64_t[]){3}, b.own, &b.n_own),
                SW_ERR_ARGUMENT, "3 targets");
    CHECK_FAILS(sw_trainer_step(p.packed, 1, NULL, NULL), SW_ERR_STATE, "sw_trainer_pack()");

    sw_step_result before = {.size = sizeof before}, after = before;
    pack(&b, p.packed);
    REQUIRE_OK(sw_trainer_evaluate(p.packed, b.n_samples, b.inputs, &before));
    CHECK_FAILS(sw_trainer_step(p.packed, b.n_samples, b.inputs, NULL), SW_ERR_STATE, "sw_trainer_pack()");
    b.padded.targets[4L * LONGEST] = CLASSES;
    pack(&b, p.packed);
    CHECK_FAILS(sw_trainer_step(p.packed, b.n_samples, b.inputs, NULL), SW_ERR_ARGUMENT,
                "element 0 of sample 4");
    draw(&b, 0);
    pack(&b, p.packed);
    REQUIRE_OK(sw_trainer_evaluate(p.packed, b.n_samples, b.inputs, &after));
    CHECK(after.loss == before.loss, "the loss went from %g to %g", before.loss, after.loss);
    destroy_pair(p);
}

TEST(a_packed_batch_may_have_no_target_or_no_sample)
{
    pair p = make_pair("SHARDWEAVE_MICRO_POSITIONS=1 SHARDWEAVE_TILES=2", SELECTED, (sw_trainer_options){0});
    ragged b;
    for (int step = 0; step < 4; step++) {
        sw_step_result got = {.size = sizeof got}, wanted = got;
        draw(&b, 0);
        for (int i = 0; step == 1 && i < POSITIONS; i++)
            b.padded.targets[i] = SW_IGNORE;
        b.n_samples = step == 2 ? 0 : BATCH;
        point_at(&b, &b.padded, 0);
        REQUIRE_OK(sw_trainer_step(p.padded, b.n_samples, b.inputs, &wanted));
        pack(&b, p.packed);
        REQUIRE_OK(sw_trainer_step(p.packed, b.n_samples, b.inputs, &got));
        CHECK(got.n_targets == wanted.n_targets && is_close(got.grad_norm, wanted.grad_norm),
              "step %d: the norm is %g, but padded it is %g", step, got.grad_norm, wanted.grad_norm);
    }
    destroy_pair(p);
}

/* The last rank gives a length that is valid but not the others', or one that it alone is refused. */
TEST(ranks_that_pack_different_lengths_are_told_so)
{
    for (int64_t length = LONGEST; length <= LONGEST + 1; length++) {
        sw_context *context = context_with("SHARDWEAVE_MICRO_POSITIONS=1 SHARDWEAVE_TIMEOUT=3600", false);
        sw_graph *graph = declare(true, SELECTED);
        sw_trainer *trainer = trainer_for(context, graph, (sw_trainer_options){0});
        int last = sw_context_n_ranks(context) - 1;
        ragged b = {.n_samples = BATCH};
        for (int i = 0; i < BATCH; i++)
            b.lengths[i] = sw_context_rank(context) == last ? length : 1;
        point_at(&b, &b.packed, 0);
        sw_trainer_pack(trainer, BATCH, b.lengths, NULL, b.own, &b.n_own);
        if (last > 0)
            CHECK_FAILS(sw_trainer_step(trainer, BATCH, b.inputs, NULL), SW_ERR_MISMATCH,
                        "the lengths of its");
        destroy_all(trainer, graph, context);
    }
}

TEST(a_packed_graph_describes_one_position)
{
    sw_graph *g = NULL;
    REQUIRE_OK(sw_graph_create(&g));
    sw_graph_pack(g, LONGEST);
    sw_positions(g, sw_input(g, "ids", SW_I32, SW_SHAPE(LONGEST)));
    CHECK_FAILS(sw_graph_status(g), SW_ERR_SHAPE, "one position");
    sw_graph_destroy(g);

    REQUIRE_OK(sw_graph_create(&g));
    sw_input(g, "ids", SW_I32, SW_SHAPE(1));
    sw_graph_pack(g, LONGEST);
    CHECK_FAILS(sw_graph_status(g), SW_ERR_STATE, "before the first");
    sw_graph_destroy(g);
}
