/* What a program that starts StarPU itself gets of our policy, and what StarPU's own policies see of our
 * tasks.
 */
#include "tests/checkpoints/session.h"

#include <shardweave/starpu.h>

#include "base/clock.h"
#include "formats/checkpoint/folder.h"
#include "sched/idle.h"
#include "sched/named_codelets.h"
#include "sched/policy.h"

#include <math.h>
#include <stdlib.h>

enum { N_WORKERS = 3 };

/* Returns its home folder. A NULL `name` stands for our policy. */
static sw_path start_starpu(const char *name)
{
    sw_context *context = context_with(NULL, false);
    sw_path home = make_folder(context);
    sw_context_destroy(context);
    setenv("STARPU_HOME", home.text, 1);
    setenv("STARPU_SILENT", "1", 1);
    struct starpu_conf conf;
    starpu_conf_init(&conf);
    conf.ncpus = N_WORKERS;
    conf.ncuda = conf.nopencl = conf.catch_signals = 0;
    conf.sched_policy_name = name;
    conf.sched_policy = name ? NULL : sw_starpu_policy();
    setenv("STARPU_WORKERS_NOBIND", "1", 1);
    CU_ASSERT_FATAL(starpu_init(&conf) == 0);
    return home;
}

static void stop_starpu(const sw_path *home)
{
    starpu_shutdown();
    sw_remove_tree(home->text);
}

static void note_worker(void *buffers[], void *worker)
{
    (void)buffers;
    *(atomic_int *)worker = starpu_worker_get_id();
}

static int is_last_worker(unsigned worker, struct starpu_task *task, unsigned implementation)
{
    (void)task, (void)implementation;
    return worker == N_WORKERS - 1;
}

/* Returns the worker that ran it. */
static int run_own_task(int (*can_execute)(unsigned, struct starpu_task *, unsigned))
{
    atomic_int worker = -1;
    struct starpu_codelet codelet = {.cpu_funcs = {note_worker}, .can_execute = can_execute};
    struct starpu_task *task = starpu_task_create();
    task->cl = &codelet;
    task->cl_arg = &worker;
    task->synchronous = 1;
    CU_ASSERT(starpu_task_submit(task) == 0);
    return worker;
}

static void train_on_three_workers(state *result)
{
    session s = {.context = context_with("SHARDWEAVE_WORKERS=3", false)};
    REQUIRE_OK(session_begin(&s));
    train_up_to(&s, 2);
    CU_ASSERT(run_own_task(NULL) >= 0 && run_own_task(is_last_worker) == N_WORKERS - 1);
    read_state(&s, result);
    session_end(&s);
    sw_context_destroy(s.context);
}

TEST(a_program_starts_starpu_with_our_policy_and_runs_its_own_tasks_too)
{
    static state ours, theirs;
    train_on_three_workers(&ours);
    sw_path home = start_starpu(NULL);
    CU_ASSERT(sw_policy_is_running() && run_own_task(NULL) >= 0);
    for (int round = 0; round < 2; round++) {
        train_on_three_workers(&theirs);
        CHECK(same_state(&ours, &theirs), "the bits differ in round %d", round);
    }
    CU_ASSERT(run_own_task(is_last_worker) == N_WORKERS - 1);
    stop_starpu(&home);
    CU_ASSERT(!sw_policy_is_running());
}

/* The limit makes whoever submits a task wait, which a worker that submits slices must never do. */
TEST(slices_run_under_starpus_limit_on_submitted_tasks)
{
    static outcome wanted, got;
    const training how = {.settings = "SHARDWEAVE_WORKERS=3"};
    train_tiny(how, &wanted);
    setenv("STARPU_LIMIT_MAX_SUBMITTED_TASKS", "8", 1);
    setenv("STARPU_LIMIT_MIN_SUBMITTED_TASKS", "4", 1);
    train_tiny(how, &got);
    CU_ASSERT(same_bits(&wanted, &got));
    sw_path home = start_starpu(NULL);
    train_tiny(how, &got);
    CU_ASSERT(same_bits(&wanted, &got));
    stop_starpu(&home);
    unsetenv("STARPU_LIMIT_MAX_SUBMITTED_TASKS");
    unsetenv("STARPU_LIMIT_MIN_SUBMITTED_TASKS");
}

/* ---- Wake-ups ---- */

static int count_asleep(void)
{
    int n = 0;
    for (int cpu = 0; cpu < N_WORKERS; cpu++)
        n += sw_idle_is_asleep(cpu);
    return n;
}

static void count_others_asleep(void *buffers[], void *n)
{
    (void)buffers;
    *(atomic_int *)n = count_asleep();
}

/* The workers' naps outlast the test, so that it hangs if a wake-up is missed. */
static sw_context *context_of_heavy_sleepers(const char *settings)
{
    sw_context *context = context_with(settings, false);
    sw_idle_stop();
    sw_idle_start(&context->runtime, 1e6);
    return context;
}

TEST(no_wake_up_is_missed_under_any_kind_of_policy)
{
    static const char *const settings[] = {"SHARDWEAVE_WORKERS=3", "SHARDWEAVE_WORKERS=3 STARPU_SCHED=random",
                                           "SHARDWEAVE_WORKERS=3 STARPU_SCHED=lws",
                                           "SHARDWEAVE_WORKERS=3 STARPU_SCHED=dmdas"};
    for (size_t i = 0; i < SW_COUNT(settings); i++) {
        session s = {.context = context_of_heavy_sleepers(settings[i])};
        for (int task = 0; task < 300; task++)
            CU_ASSERT(run_own_task(i < 2 && task % 2 ? is_last_worker : NULL) >= 0);
        REQUIRE_OK(session_begin(&s));
        train_up_to(&s, 2);
        session_end(&s);
        sw_context_destroy(s.context);
    }
}

TEST(a_push_wakes_one_worker)
{
    sw_context *context = context_of_heavy_sleepers("SHARDWEAVE_WORKERS=3");
    struct starpu_codelet codelet = {.cpu_funcs = {count_others_asleep}};
    int n_alone = 0;
    enum { ROUNDS = 40 };
    for (int round = 0; round < ROUNDS; round++) {
        do /* a worker says that it sleeps just before it checks whether it may */
            sw_sleep_s(1e-3);
        while (count_asleep() < N_WORKERS);
        atomic_int n_asleep = 0;
        struct starpu_task *task = starpu_task_create();
        task->cl = &codelet;
        task->cl_arg = &n_asleep;
        task->synchronous = 1;
        CU_ASSERT(starpu_task_submit(task) == 0);
        n_alone += n_asleep == N_WORKERS - 1;
    }
    CHECK(n_alone >= ROUNDS * 9 / 10, "the others slept on in only %d of %d rounds", n_alone, ROUNDS);
    sw_context_destroy(context);
}

/* ---- Cost models ---- */

static void note_run(void *buffers[], void *run)
{
    (void)buffers;
    ((sw_run *)run)->worker = starpu_worker_get_id();
}

TEST(dmda_gives_a_slow_worker_less)
{
    enum { N_TASKS = 70, SLOW_WORKER = 1 };
    sw_path home = start_starpu("dmda");
    sw_named_codelets_declare(NULL, note_run);
    sw_task planned = {SW_FORWARD, .name = "linear", .expected_s = 100}; /* real time is nothing beside it */
    static sw_run runs[N_TASKS];
    struct starpu_task sample = {.cl = sw_named_codelet(&planned), .cl_arg = &(sw_run){.task = &planned}};
    CU_ASSERT_STRING_EQUAL(sample.cl->name, "linear");
    for (int i = 0; i < 20 * N_WORKERS; i++)
        sw_named_codelets_note(&sample, i % N_WORKERS, i % N_WORKERS == SLOW_WORKER ? 600 : 200);

    starpu_pause();
    starpu_sleep(0.01F);
    for (sw_run *run = runs; run < runs + N_TASKS; run++) {
        *run = (sw_run){.task = &planned};
        struct starpu_task *task = starpu_task_create();
        task->cl = sample.cl;
        task->cl_arg = run;
        CU_ASSERT(starpu_task_submit(task) == 0);
    }
    starpu_resume();
    starpu_task_wait_for_all();
    int n_slow = 0;
    for (sw_run *run = runs; run < runs + N_TASKS; run++)
        n_slow += run->worker == SLOW_WORKER;
    CHECK(abs(n_slow - N_TASKS / 7) <= 2, "the worker with a seventh of the speed got %d of %d tasks", n_slow,
          N_TASKS);
    stop_starpu(&home);
}

static atomic_int n_begun[N_WORKERS], n_ended[N_WORKERS], n_sliced;

static void count_begun(struct starpu_task *task, unsigned context)
{
    (void)context;
    n_begun[starpu_worker_get_id()]++;
    n_sliced += sw_run_of(task) && sw_run_stays_open(sw_run_of(task));
}

static void count_ended(struct starpu_task *task, unsigned context)
{
    (void)task, (void)context;
    n_ended[starpu_worker_get_id()]++;
}

/* dmda keeps its account of each worker's load in these two hooks. */
TEST(a_policy_hears_of_a_sliced_tasks_end_on_the_worker_that_began_it)
{
    struct starpu_sched_policy **eager = starpu_sched_get_predefined_policies();
    while (strcmp((*eager)->policy_name, "eager") != 0)
        eager++;
    struct starpu_sched_policy before = **eager;
    (*eager)->pre_exec_hook = count_begun;
    (*eager)->post_exec_hook = count_ended;
    static outcome result;
    train_tiny(
        (training){"SHARDWEAVE_WORKERS=3 STARPU_SCHED=eager SHARDWEAVE_DELAY=random", .grain = &tiny_grain},
        &result);
    **eager = before;
    CU_ASSERT(n_sliced > 0);
    for (int i = 0; i < N_WORKERS; i++)
        CHECK(n_begun[i] == n_ended[i], "worker %d began %d tasks and ended %d", i, n_begun[i], n_ended[i]);
}
