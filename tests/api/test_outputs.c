/* Outputs, callbacks and the order of units, on however many ranks the job has. */
#include "tests/api/support.h"

#include "base/clock.h"
#include "base/text.h"

#include <math.h>

/* ---- Outputs ---- */

/* The network's logits for one position, from its weights in the order of their declaration. */
static void compute_logits(const float *weights, const float *x, int32_t id, double *logits)
{
    const float(*first)[WIDTH] = (const void *)weights, (*table)[WIDTH] = first + WIDTH,
          (*last)[WIDTH] = table + KINDS;
    memset(logits, 0, CLASSES * sizeof *logits);
    for (int c = 0; c < WIDTH; c++) {
        double h = 0;
        for (int i = 0; i < WIDTH; i++)
            h += (double)first[c][i] * x[i];
        h = tanh(h * table[id][c]);
        for (int k = 0; k < CLASSES; k++)
            logits[k] += last[k][c] * h * (1 + erf(h / sqrt(2))) / 2;
    }
}

static void check_outputs(sw_trainer *trainer, int64_t n_samples, double tolerance)
{
    float weights[MOST_WEIGHTS], logits[BATCH + 1][LENGTH][CLASSES];
    int32_t ids[BATCH][LENGTH];
    batch b;
    fill_batch(&b, trainer, n_samples, 9);
    b.inputs[2] = NULL;
    logits[b.count][0][0] = 123;
    REQUIRE_OK(sw_trainer_forward(trainer, n_samples, b.inputs, (void *[]){logits, NULL, ids}));
    CHECK(logits[b.count][0][0] == 123, "it wrote past this rank's samples");
    CHECK(memcmp(ids, b.inputs[1], (size_t)b.count * sizeof *ids) == 0, "integers come out changed");
    read_all_weights(trainer, weights, MOST_WEIGHTS);
    for (int64_t s = 0; s < b.count; s++)
        for (int t = 0; t < LENGTH; t++) {
            double wanted[CLASSES];
            compute_logits(weights, b.x[b.first + s][t], b.ids[b.first + s][t], wanted);
            for (int k = 0; k < CLASSES; k++)
                CHECK(fabs(logits[s][t][k] - wanted[k]) < tolerance, "a logit is %g, not %g", logits[s][t][k],
                      wanted[k]);
        }
}

TEST(forward_gives_each_rank_its_outputs_without_targets)
{
    sw_context *context =
        context_with("SHARDWEAVE_WORKERS=2 SHARDWEAVE_TILES=4 SHARDWEAVE_RESHARD=always", false);
    for (int variant = 0; variant < 3; variant++) {
        bool trains = variant > 0, in_bf16 = variant == 2;
        network n = declare_network((mixer_attributes){0});
        sw_output(n.graph, n.logits);
        sw_output(n.graph, n.mixed);
        sw_output(n.graph, n.ids);
        if (trains)
            REQUIRE_OK(sw_graph_set_loss(n.graph, n.terms));
        sw_trainer *trainer =
            trainer_for(context, n.graph,
                        (sw_trainer_options){.micro_batch = 2,
                                             .forward_only = !trains,
                                             .precision = in_bf16 ? SW_PRECISION_BF16 : SW_PRECISION_FP32});
        static outcome unused;
        if (trains)
            train_briefly(trainer, &unused);
        else
            CHECK_FAILS(sw_trainer_evaluate(trainer, 0, NULL, NULL), SW_ERR_STATE, "no loss");
        for (int64_t n_samples = BATCH; n_samples >= 0; n_samples -= n_samples > 1 ? 3 : 1)
            check_outputs(trainer, n_samples, in_bf16 ? 0.05 : 1e-5);
        destroy_all(trainer, n.graph, NULL);
    }
    sw_context_destroy(context);
}

/* The head has a table that is large enough to be looked up where it lies, and an input of its own. */
TEST(a_head_off_the_path_of_the_loss_does_no_work_in_training)
{
    static outcome results[2];
    int64_t n_tasks[2];
    sw_context *context = context_with(NULL, false);
    for (int with_head = 0; with_head < 2; with_head++) {
        network n = declare_network((mixer_attributes){0});
        REQUIRE_OK(sw_graph_set_loss(n.graph, n.terms));
        sw_unit(n.graph, "head");
        sw_value *neighbour = sw_parameter(n.graph, "neighbour", SW_SHAPE(3), sw_init_constant(7));
        sw_value *table = sw_parameter(n.graph, "rows", SW_SHAPE(60, 2), sw_init_uniform(1, 2));
        if (with_head)
            sw_output(n.graph, sw_embedding(n.graph, table, sw_input(n.graph, "row", SW_I32, SW_SCALAR)));
        sw_trainer *trainer = trainer_for(context, n.graph, (sw_trainer_options){0});
        n_tasks[with_head] = sw_length(trainer->plan.routines[SW_TRAIN]);
        train_briefly(trainer, &results[with_head]); /* which has no fourth input to give */

        int32_t rows[BATCH] = {0, 59, 30, 1};
        float found[BATCH][2], whole[60][2];
        int64_t first, count;
        sw_trainer_samples(trainer, BATCH, &first, &count);
        sw_status status = sw_trainer_forward(
            trainer, BATCH, (const void *[]){NULL, NULL, NULL, rows + first}, (void *[]){found});
        if (with_head)
            REQUIRE_OK(status);
        else
            CHECK_FAILS(status, SW_ERR_STATE, "no outputs");
        REQUIRE_OK(sw_trainer_read(trainer, table, 0, 120, *whole));
        for (int64_t s = 0; with_head && s < count; s++)
            CHECK(found[s][0] == whole[rows[first + s]][0] && found[s][1] == whole[rows[first + s]][1],
                  "sample %lld has the wrong row, beside '%s'", (long long)(first + s),
                  sw_value_name(neighbour));
        destroy_all(trainer, n.graph, NULL);
    }
    CHECK(n_tasks[0] == n_tasks[1], "a step has %lld tasks, not %lld", (long long)n_tasks[1],
          (long long)n_tasks[0]);
    CHECK(same_bits(&results[0], &results[1]), "the output changes training");
    sw_context_destroy(context);
}

TEST(the_terms_of_the_loss_can_be_an_output)
{
    sw_context *context = context_with(NULL, true);
    network n = declare_network((mixer_attributes){0});
    sw_output(n.graph, sw_add(n.graph, n.terms, n.terms));
    REQUIRE_OK(sw_graph_set_loss(n.graph, n.terms));
    sw_trainer *trainer = trainer_for(context, n.graph, (sw_trainer_options){0});
    batch b;
    fill_batch(&b, trainer, BATCH, 0);
    float doubled[BATCH * LENGTH];
    sw_step_result result = {.size = sizeof result};
    REQUIRE_OK(sw_trainer_forward(trainer, BATCH, b.inputs, (void *[]){doubled}));
    REQUIRE_OK(sw_trainer_evaluate(trainer, BATCH, b.inputs, &result));
    double sum = 0;
    for (size_t i = 0; i < SW_COUNT(doubled); i++)
        sum += doubled[i];
    CHECK(fabs(sum / (2 * BATCH * LENGTH) - result.loss) < 1e-6, "they sum to %g, for a loss of %g", sum,
          result.loss);
    b.inputs[2] = NULL;
    CHECK_FAILS(sw_trainer_forward(trainer, BATCH, b.inputs, NULL), SW_ERR_ARGUMENT, "'targets' is NULL");
    destroy_all(trainer, n.graph, context);
}

/* ---- Callbacks ---- */

enum { MOST_STEPS = 12 };

typedef struct watcher {
    atomic_bool held;
    atomic_int n_calls;
    int64_t latest_step;
    bool out_of_order, gave_up;
    int times_seen[MOST_STEPS][BATCH];
    int32_t ids[MOST_STEPS][BATCH][LENGTH];
    double sums[MOST_STEPS];
} watcher;

/* It sees the ids, and maybe the terms of the loss. */
static void watch(void *user, const sw_event *event)
{
    watcher *w = user;
    for (double start_s = sw_now_s(); w->held && !w->gave_up; sw_sleep_s(1e-3))
        w->gave_up = sw_now_s() - start_s > 60;
    w->out_of_order |= event->step && event->step < w->latest_step;
    w->latest_step = event->step;
    memcpy(w->ids[event->step][event->first_sample], event->values[0],
           (size_t)event->n_samples * sizeof **w->ids);
    for (int64_t s = 0; s < event->n_samples; s++)
        w->times_seen[event->step][event->first_sample + s]++;
    for (int64_t i = 0; event->values[1] && i < event->n_samples * LENGTH; i++)
        w->sums[event->step] += ((const float *)event->values[1])[i];
    w->n_calls++;
}

static void check_seen(const watcher *w, const sw_trainer *trainer, int step, int64_t n_samples, int seed)
{
    batch b;
    fill_batch(&b, trainer, n_samples, seed);
    for (int64_t s = 0; s < BATCH; s++) {
        bool own = s >= b.first && s < b.first + b.count;
        CHECK(w->times_seen[step][s] == own, "step %d showed sample %lld %d times", step, (long long)s,
              w->times_seen[step][s]);
        CHECK(!own || memcmp(w->ids[step][s], b.ids[s], sizeof *b.ids) == 0, "step %d showed other ids",
              step);
    }
}

static double sum_over_ranks(const sw_trainer *trainer, double own)
{
    double all[8], sum = 0;
    CU_ASSERT_FATAL(trainer->context->n_ranks <= 8);
    REQUIRE_OK(sw_transport_all_gather(trainer->context->transport, &own, sizeof own, all));
    for (int rank = 0; rank < trainer->context->n_ranks; rank++)
        sum += all[rank];
    return sum;
}

TEST(callbacks_run_once_a_micro_batch_even_under_recomputation)
{
    static outcome results[2];
    static watcher of_loss, of_ids;
    sw_context *context =
        context_with("SHARDWEAVE_WORKERS=2 SHARDWEAVE_TILES=4 SHARDWEAVE_RECOMPUTE=always", false);
    for (int watched = 0; watched < 2; watched++) {
        network n = declare_network((mixer_attributes){0});
        sw_output(n.graph, n.mixed);
        REQUIRE_OK(sw_graph_set_loss(n.graph, n.terms));
        if (watched) {
            sw_callback(n.graph, watch, &of_loss, (sw_value *[]){n.ids, n.terms, n.mixed}, 3);
            sw_callback(n.graph, ignore_event, NULL, (sw_value *[]){n.x, sw_gelu(n.graph, n.terms)}, 2);
            sw_callback(n.graph, watch, &of_ids, &n.ids, 1);
        }
        sw_trainer *trainer = trainer_for(context, n.graph, (sw_trainer_options){.micro_batch = 2});
        train_briefly(trainer, &results[watched]);
        REQUIRE_OK(sw_trainer_wait_for_callbacks(trainer));
        for (int i = 0; watched && i <= TINY_STEPS; i++) {
            int step = (i + 1) % (TINY_STEPS + 1);
            int64_t n_samples = i == 1 ? 2 : BATCH;
            check_seen(&of_loss, trainer, step, n_samples, i);
            check_seen(&of_ids, trainer, step, n_samples, i);
            double mean = sum_over_ranks(trainer, of_loss.sums[step]) / (double)(n_samples * LENGTH);
            CHECK(fabs(mean - results[1].losses[i]) < 1e-9, "it saw %g for a loss of %g", mean,
                  results[1].losses[i]);
        }

        batch b;
        fill_batch(&b, trainer, BATCH, 0);
        of_loss.n_calls = of_ids.n_calls = 0;
        REQUIRE_OK(sw_trainer_forward(trainer, BATCH, b.inputs, NULL));
        CHECK_FAILS(sw_trainer_step(trainer, BATCH, NULL, NULL), SW_ERR_ARGUMENT, "is NULL");
        int64_t n_micro_batches = watched ? trainer->plan.n_micro_batches : 0;
        destroy_all(trainer, n.graph, NULL);
        CHECK(of_loss.n_calls == 0 && of_ids.n_calls == n_micro_batches,
              "a forward run and a failed step made %d and %d calls", of_loss.n_calls, of_ids.n_calls);
    }
    CHECK(same_bits(&results[0], &results[1]), "watching changes training");
    sw_context_destroy(context);
}

static void *release_later(void *held)
{
    sw_sleep_s(0.05);
    *(atomic_bool *)held = false;
    return NULL;
}

TEST(a_stuck_callback_stalls_no_step_until_it_is_far_behind)
{
    static watcher w = {.held = true};
    sw_context *context = context_with("SHARDWEAVE_WORKERS=1", false);
    network n = declare_network((mixer_attributes){0});
    sw_callback(n.graph, watch, &w, &n.ids, 1);
    REQUIRE_OK(sw_graph_set_loss(n.graph, n.terms));
    sw_trainer *trainer = trainer_for(context, n.graph, (sw_trainer_options){.micro_batch = 2});
    pthread_t releaser = pthread_self();
    for (int step = 1; step < MOST_STEPS; step++) {
        batch b;
        fill_batch(&b, trainer, BATCH, step);
        if (step == SW_CALLBACK_LAG + 1)
            CU_ASSERT_FATAL(pthread_create(&releaser, NULL, release_later, &w.held) == 0);
        REQUIRE_OK(sw_trainer_step(trainer, BATCH, b.inputs, NULL));
        CHECK((w.n_calls > 0) == (step > SW_CALLBACK_LAG), "after step %d, %d calls have returned", step,
              w.n_calls);
    }
    pthread_join(releaser, NULL);
    REQUIRE_OK(sw_trainer_wait_for_callbacks(trainer));
    for (int step = 1; step < MOST_STEPS; step++)
        check_seen(&w, trainer, step, BATCH, step);
    CHECK(!w.out_of_order && !w.gave_up, "the calls came out of order, or held up a step");
    destroy_all(trainer, n.graph, context);
}

/* ---- Steps and units ---- */

TEST(inputs_may_be_reused_as_soon_as_submit_returns)
{
    double losses[2][TINY_STEPS];
    sw_context *context = context_with("SHARDWEAVE_DELAY=forward=2ms", false);
    for (int eager = 0; eager < 2; eager++) {
        network n = declare_network((mixer_attributes){0});
        REQUIRE_OK(sw_graph_set_loss(n.graph, n.terms));
        sw_trainer *trainer = trainer_for(context, n.graph, (sw_trainer_options){.micro_batch = 2});
        sw_ticket tickets[TINY_STEPS];
        batch b;
        for (int i = 0; i < TINY_STEPS; i++) {
            fill_batch(&b, trainer, BATCH, i);
            REQUIRE_OK(sw_trainer_submit(trainer, BATCH, b.inputs, &tickets[i]));
            if (!eager)
                REQUIRE_OK(sw_trainer_wait(trainer, tickets[i], NULL));
            memset(&b, 0xff, sizeof b);
        }
        for (int i = 0; i < TINY_STEPS; i++) {
            sw_step_result result = {.size = sizeof result};
            REQUIRE_OK(sw_trainer_wait(trainer, tickets[i], &result));
            losses[eager][i] = result.loss;
            CHECK(result.loss == losses[0][i], "step %d has loss %g, not %g", i, result.loss, losses[0][i]);
        }
        destroy_all(trainer, n.graph, NULL);
    }
    sw_context_destroy(context);
}

static void check_order(const sw_trainer *trainer, sw_pass pass, const char *wanted)
{
    size_t units[16], n = 0, counted = 0;
    REQUIRE_OK(sw_trainer_unit_order(trainer, pass, NULL, 0, &counted));
    REQUIRE_OK(sw_trainer_unit_order(trainer, pass, units, SW_COUNT(units), &n));
    char got[128] = "";
    for (size_t i = 0; i < n; i++)
        sw_append(got, sizeof got, "%s%s", i ? " " : "",
                  sw_graph_unit_name(sw_trainer_graph(trainer), units[i]));
    CHECK(n == counted && strcmp(got, wanted) == 0, "the order is '%s', not '%s'", got, wanted);
}

TEST(units_have_an_order_that_can_be_asked_for)
{
    sw_context *context = context_with("SHARDWEAVE_RECOMPUTE=always", false);
    network n = declare_network((mixer_attributes){0});
    sw_graph *g = n.graph;
    sw_freeze(g, sw_graph_find_parameter(g, "first"));
    sw_unit(g, "unused");
    sw_unit(g, "middle");
    REQUIRE_OK(sw_graph_set_loss(g, sw_gelu(g, n.logits)));
    CHECK(sw_graph_n_units(g) == 4 && !sw_graph_unit_name(g, 4), "there are %zu units", sw_graph_n_units(g));
    CHECK(sw_value_unit(sw_graph_find_parameter(g, "table")) == 1, "the table is in another unit");
    sw_trainer *trainer = trainer_for(context, g, (sw_trainer_options){0});
    check_order(trainer, SW_PASS_FORWARD, "first middle last middle");
    check_order(trainer, SW_PASS_BACKWARD, "middle last middle");
    destroy_all(trainer, g, NULL);

    REQUIRE_OK(sw_graph_create(&g));
    sw_value *x = sw_input(g, "x", SW_F32, SW_SHAPE(2)), *w = NULL;
    for (int i = 0; i < 2; i++)
        x = sw_linear(g, x, w = sw_parameter(g, i ? "b" : "a", SW_SHAPE(2, 2), sw_init_constant(1)), NULL);
    sw_output(g, x);
    CHECK(sw_value_unit(w) == SIZE_MAX, "a parameter has a unit before there are any");
    trainer = trainer_for(context, g, (sw_trainer_options){.forward_only = true});
    CHECK(sw_value_unit(w) == 1, "it is in unit %zu", sw_value_unit(w));
    check_order(trainer, SW_PASS_FORWARD, "unit.0 unit.1");
    check_order(trainer, SW_PASS_BACKWARD, "");
    destroy_all(trainer, g, context);
}
