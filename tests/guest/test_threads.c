/* A program's threads, which take turns in the library's calls. */
#include "tests/checkpoints/session.h"

#include <sched.h>
#include <stdio.h>
#include <unistd.h>

enum { N_WEIGHTS = 32 };

/* The weights start at zero, and each step lowers every one of them by 1. */
typedef struct counter {
    sw_graph *graph;
    sw_trainer *trainer;

    pthread_t thread; /* another one that uses the trainer */
    _Atomic pid_t thread_id;
    atomic_bool should_end;
    sw_status status;
    float seen;
} counter;

static void counter_begin(counter *c, sw_context *context)
{
    REQUIRE_OK(sw_graph_create(&c->graph));
    sw_value *sum = sw_input(c->graph, "x", SW_F32, SW_SHAPE(1));
    for (int i = 0; i < N_WEIGHTS; i++) {
        char name[16];
        snprintf(name, sizeof name, "w%d", i);
        sum = sw_add(c->graph, sum, sw_parameter(c->graph, name, SW_SHAPE(1), sw_init_constant(0)));
    }
    REQUIRE_OK(sw_graph_set_loss(c->graph, sum));
    const sw_trainer_options options = {sizeof options, .batch = 1, .optimizer = "sgd:lr=1"};
    REQUIRE_OK(sw_trainer_create(context, c->graph, &options, &c->trainer));
}

static void counter_end(counter *c)
{
    sw_trainer_destroy(c->trainer);
    sw_graph_destroy(c->graph);
}

static sw_status read_weight(const counter *c, size_t index, float *weight)
{
    return sw_trainer_read(c->trainer, sw_graph_parameter(c->graph, index), 0, 1, weight);
}

/* ---- Saving during training ---- */

static void *keep_training(void *argument)
{
    counter *c = argument;
    while (c->status == SW_OK && !c->should_end) {
        c->status = sw_trainer_step(c->trainer, 1, (const void *[]){&(float){0}}, NULL);
        sched_yield();
    }
    return NULL;
}

TEST(a_file_saved_during_another_threads_training_holds_one_steps_weights)
{
    sw_context *context = context_with("SHARDWEAVE_WORKERS=1", false);
    sw_path folder = make_folder(context), path;
    REQUIRE_OK(sw_path_join(&path, folder.text, "weights.safetensors"));
    counter trained = {0}, loaded = {0};
    counter_begin(&trained, context);
    counter_begin(&loaded, context);
    CU_ASSERT_FATAL(pthread_create(&trained.thread, NULL, keep_training, &trained) == 0);
    float first = 0, last = 0;
    for (int round = 0; round < 10 && first == last; round++) {
        REQUIRE_OK(sw_trainer_save(trained.trainer, path.text, SW_F32));
        REQUIRE_OK(sw_trainer_load(loaded.trainer, path.text, NULL));
        REQUIRE_OK(read_weight(&loaded, 0, &first));
        REQUIRE_OK(read_weight(&loaded, N_WEIGHTS - 1, &last));
    }
    trained.should_end = true;
    pthread_join(trained.thread, NULL);
    REQUIRE_OK(trained.status);
    CHECK(first == last, "the file has weights of the steps %g and %g", -first, -last);
    counter_end(&trained);
    counter_end(&loaded);
    remove_folder(context, &folder);
    sw_context_destroy(context);
}

/* ---- The order of turns ---- */

static void *read_once(void *argument)
{
    counter *c = argument;
    c->thread_id = gettid();
    c->status = read_weight(c, 0, &c->seen);
    return NULL;
}

static bool is_asleep(pid_t thread_id)
{
    char path[64], letter = 0;
    snprintf(path, sizeof path, "/proc/self/task/%d/stat", (int)thread_id);
    FILE *file = fopen(path, "re");
    bool is_known = file && fscanf(file, "%*[^)]) %c", &letter) == 1;
    if (file)
        fclose(file);
    return is_known && letter == 'S';
}

/* Gives the weight 1 once another thread waits to read it. */
static sw_status give_one(void *user, const sw_value *parameter, int64_t first, int64_t count, float *out)
{
    (void)parameter, (void)first, (void)count;
    counter *c = user;
    c->thread_id = 0;
    if (pthread_create(&c->thread, NULL, read_once, c) != 0)
        return sw_fail(SW_ERR_RUNTIME, "cannot start a thread");
    for (int n_looks = 0; n_looks < 5; usleep(200))
        n_looks = is_asleep(c->thread_id) ? n_looks + 1 : 0;
    *out = 1;
    return SW_OK;
}

TEST(a_thread_that_waits_goes_before_one_that_calls_again)
{
    sw_context *context = context_with("SHARDWEAVE_WORKERS=1", false);
    counter c = {.seen = 1};
    counter_begin(&c, context);
    const sw_value *weight = sw_graph_parameter(c.graph, 0);
    for (int round = 0; round < 20 && c.seen == 1; round++) {
        REQUIRE_OK(sw_trainer_fill(c.trainer, weight, give_one, &c));
        REQUIRE_OK(sw_trainer_write_content(c.trainer, weight, "weight", 0, 1, &(float){2}));
        pthread_join(c.thread, NULL);
        REQUIRE_OK(c.status);
    }
    CHECK(c.seen == 1, "the thread that waited was overtaken");
    counter_end(&c);
    sw_context_destroy(context);
}

/* ---- Asking for the rank ---- */

static void *ask_for_rank(void *argument)
{
    counter *c = argument;
    c->status = sw_job_join(&(int){0}, NULL);
    return NULL;
}

/* Waits for another thread, as a call may wait for a kernel, a callback or the last resort. */
static sw_status await_asker(void *user, const sw_value *parameter, int64_t first, int64_t count, float *out)
{
    (void)parameter, (void)first, (void)count;
    counter *c = user;
    struct timespec until;
    clock_gettime(CLOCK_REALTIME, &until);
    until.tv_sec += 10;
    *out = 0;
    if (pthread_create(&c->thread, NULL, ask_for_rank, c) != 0 ||
        pthread_timedjoin_np(c->thread, NULL, &until) != 0)
        return sw_fail(SW_ERR_RUNTIME, "the thread has no answer");
    return c->status;
}

TEST(a_thread_learns_its_rank_during_a_call_that_waits_for_it)
{
    sw_context *context = context_with("SHARDWEAVE_WORKERS=1", false);
    static counter c;
    counter_begin(&c, context);
    sw_status status = sw_trainer_fill(c.trainer, sw_graph_parameter(c.graph, 0), await_asker, &c);
    CHECK(status == SW_OK, "%s", sw_last_error());
    counter_end(&c);
    sw_context_destroy(context);
}
