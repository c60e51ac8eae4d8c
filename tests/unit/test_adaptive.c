/* Adaptive shares in a trainer. Runs on three ranks. */
#include "tests/unit/fixture.h"

#define ADAPTIVE "SHARDWEAVE_SHARES=adaptive "

static outcome wanted, got;

/* The steps of train_tiny() and its evaluation take these in turn. */
static void force_shares(sw_trainer *trainer, int step)
{
    static const int64_t firsts[][4] = {{0, 4, 4, 5}, {0, 0, 1, 5}, {0, 1, 5, 5}, {0, 0, 4, 5}};
    CU_ASSERT_FATAL(sw_job_adapts(&trainer->job) && sw_job_n_shares(&trainer->job) == 3);
    memcpy(trainer->shares->firsts, firsts[step], sizeof firsts[step]);
}

TEST(shares_that_change_in_every_step_give_one_ranks_answer)
{
    const training layouts[] = {
        {.settings = ADAPTIVE "SHARDWEAVE_WORKERS=1"},
        {.settings = ADAPTIVE "SHARDWEAVE_WORKERS=1", .grain = &sw_default_grain},
        {.settings = ADAPTIVE "SHARDWEAVE_WORKERS=2 SHARDWEAVE_TILES=5 SHARDWEAVE_RECOMPUTE=always"},
        {.settings = ADAPTIVE "SHARDWEAVE_WORKERS=2 SHARDWEAVE_MICRO_BATCH=1 SHARDWEAVE_RESHARD=always"},
        {.settings = ADAPTIVE "SHARDWEAVE_WORKERS=1 SHARDWEAVE_MICRO_BATCH=3 SHARDWEAVE_SHARDS=1,0,7"},
        {.settings = ADAPTIVE "SHARDWEAVE_WORKERS=1 SHARDWEAVE_MICRO_BATCH=2", .mesh = "replicate"},
    };
    train_tiny((training){"SHARDWEAVE_WORKERS=1", .alone = true, .grain = &sw_default_grain}, &wanted);
    for (size_t i = 0; i < SW_COUNT(layouts); i++) {
        training how = layouts[i];
        how.before_step = force_shares;
        train_tiny(how, &got);
        CHECK(difference(&wanted, &got) < 1e-5, "layout %zu is off by %g", i, difference(&wanted, &got));
    }
}

TEST(a_single_share_stays_as_it_is)
{
    train_tiny((training){"SHARDWEAVE_WORKERS=1", .mesh = "tensor"}, &wanted);
    train_tiny((training){ADAPTIVE "SHARDWEAVE_WORKERS=1", .mesh = "tensor"}, &got);
    CU_ASSERT(same_bits(&wanted, &got));
}

/* ---- Following the ranks' speeds ---- */

typedef struct job {
    sw_context *context;
    sw_trainer *trainer;
    tiny_batch batch;
    double shares[3];
} job;

static void start(job *j, sw_graph *graph, const char *settings)
{
    *j = (job){.context = context_with(settings, false)};
    sw_trainer_options options = {sizeof options, .batch = TINY_BATCH};
    REQUIRE_OK(sw_trainer_create(j->context, graph, &options, &j->trainer));
    sw_graph_destroy(graph);
}

static void end(job *j)
{
    sw_trainer_destroy(j->trainer);
    sw_context_destroy(j->context);
}

static void slow_down(job *j, int rank)
{
    REQUIRE_OK(sw_steps_drain(j->trainer));
    sw_delays *delays = (sw_delays *)&j->context->config->delays;
    delays->by_kind_s[SW_BACKWARD] = j->context->rank == rank ? 20e-3 : 0;
}

/* Steps until the slow rank has less than the other, which takes about ten steps on a quiet machine. */
static bool comes_to_have_less(job *j, int slow, int other)
{
    slow_down(j, slow);
    for (int step = 0; step < 300; step++) {
        CU_ASSERT_EQUAL(sw_trainer_adaptive_shares(j->trainer, j->shares, 3), 3);
        if (j->shares[slow] < j->shares[other])
            return true;
        tiny_batch_fill(&j->batch, j->trainer, TINY_BATCH, step);
        REQUIRE_OK(sw_trainer_submit(j->trainer, TINY_BATCH, j->batch.inputs, NULL));
    }
    return false;
}

TEST(work_follows_the_ranks_speeds_and_a_program_must_follow_the_work)
{
    job j;
    start(&j, tiny_model(1, 0), ADAPTIVE "SHARDWEAVE_WORKERS=1");
    CU_ASSERT(comes_to_have_less(&j, 1, 0));
    CU_ASSERT(comes_to_have_less(&j, 0, 1));
    CHECK_FAILS(sw_trainer_step(j.trainer, TINY_BATCH, j.batch.inputs, NULL), SW_ERR_STATE,
                "call sw_trainer_samples() before every step");
    tiny_batch_fill(&j.batch, j.trainer, TINY_BATCH, 0);
    REQUIRE_OK(sw_trainer_step(j.trainer, TINY_BATCH, j.batch.inputs, NULL));
    end(&j);
}

TEST(the_shares_stay_under_a_program_that_asks_once)
{
    job j;
    start(&j, tiny_model(1, 0), ADAPTIVE "SHARDWEAVE_WORKERS=1");
    slow_down(&j, 1);
    tiny_batch_fill(&j.batch, j.trainer, TINY_BATCH, 0);
    for (int step = 0; step < 16; step++) {
        if (j.context->rank != 2)
            tiny_batch_fill(&j.batch, j.trainer, TINY_BATCH, step);
        REQUIRE_OK(sw_trainer_step(j.trainer, TINY_BATCH, j.batch.inputs, NULL));
    }
    sw_trainer_adaptive_shares(j.trainer, j.shares, 3);
    CU_ASSERT(j.shares[0] == 2 && j.shares[1] == 2 && j.shares[2] == 1);
    end(&j);
}

/* ---- Callbacks, outputs and collectives ---- */

/* Each sample holds its own number. */
static void count_samples(void *n_seen, const sw_event *event)
{
    for (int64_t i = 0; i < event->n_samples; i++)
        *(int64_t *)n_seen += ((const float *)event->values[0])[i] == (float)(event->first_sample + i);
}

static sw_value *scaled_input(sw_graph *graph, sw_value **x)
{
    *x = sw_input(graph, "x", SW_F32, SW_SHAPE(1));
    return sw_linear(graph, *x, sw_parameter(graph, "w", SW_SHAPE(1, 1), sw_init_normal(2, 0)), NULL);
}

TEST(callbacks_and_outputs_get_the_samples_of_their_step)
{
    static const float numbers[TINY_BATCH] = {0, 1, 2, 3, 4};
    int64_t n_seen = 0, n_own = 0, first, count;
    sw_graph *graph = NULL;
    REQUIRE_OK(sw_graph_create(&graph));
    sw_value *x, *y = scaled_input(graph, &x);
    sw_callback(graph, count_samples, &n_seen, &x, 1);
    sw_output(graph, y);
    REQUIRE_OK(sw_graph_set_loss(graph, sw_squared_error(graph, y, x)));
    job j;
    start(&j, graph, ADAPTIVE "SHARDWEAVE_WORKERS=1 SHARDWEAVE_MICRO_BATCH=1");
    for (int step = 0; step < 4; step++) {
        float outputs[TINY_BATCH] = {0};
        force_shares(j.trainer, step);
        sw_trainer_samples(j.trainer, TINY_BATCH, &first, &count);
        REQUIRE_OK(sw_trainer_forward(j.trainer, TINY_BATCH, (const void *[]){numbers + first},
                                      (void *[]){outputs}));
        for (int64_t i = 0; i < TINY_BATCH; i++)
            CU_ASSERT_EQUAL(outputs[i], i < count ? 2 * numbers[first + i] : 0);
        n_own += count;
    }
    REQUIRE_OK(sw_trainer_wait_for_callbacks(j.trainer));
    CU_ASSERT_EQUAL(n_seen, n_own);
    end(&j);
}

TEST(a_graph_with_collectives_refuses_adaptive_shares)
{
    sw_context *context = context_with(ADAPTIVE "SHARDWEAVE_WORKERS=1", false);
    sw_mesh *mesh = NULL;
    sw_graph *graph = NULL;
    REQUIRE_OK(sw_mesh_create(context, NULL, &mesh));
    REQUIRE_OK(sw_graph_create(&graph));
    sw_value *x, *y = sw_all_reduce(graph, scaled_input(graph, &x), mesh);
    REQUIRE_OK(sw_graph_set_loss(graph, sw_squared_error(graph, y, x)));
    sw_trainer *trainer = NULL;
    sw_trainer_options options = {sizeof options, 6, .mesh = mesh};
    CHECK_FAILS(sw_trainer_create(context, graph, &options, &trainer), SW_ERR_UNSUPPORTED,
                "cannot be adaptive in a graph with collectives");
    sw_graph_destroy(graph);
    sw_mesh_destroy(mesh);
    sw_context_destroy(context);
}
