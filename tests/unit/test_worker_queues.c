/* The policy's choices on a described machine of 64 workers, in simulated time. */
#include "sched/worker_queues.h"

#include "base/random.h"
#include "sched/run.h"
#include "tests/harness.h"

#include <math.h>

enum { N_WORKERS = 64, MOST_JOBS = 16384 };
static const double PATIENCE_S = 2e-3;

typedef struct job {
    struct starpu_task task; /* it is first, so that a popped task leads here */
    sw_run run;
    sw_task planned;
} job;

static sw_worker_queue queue_of[N_WORKERS];
static sw_worker_speed speeds[N_WORKERS];
static const sw_worker_queues queues = {queue_of, speeds, N_WORKERS, PATIENCE_S};
static job jobs[MOST_JOBS];
static int n_jobs;

/* Pairs of workers share an L2 cache, 8 an L3 cache, 16 a NUMA node and 32 a package. */
static void start_machine(void)
{
    hwloc_topology_t topology;
    hwloc_topology_init(&topology);
    CU_ASSERT_FATAL(hwloc_topology_set_synthetic(topology, "pack:2 numa:2 l3:2 l2:4 core:2 pu:1") == 0 &&
                    hwloc_topology_load(topology) == 0);
    sw_worker_queues_init(&queues);
    sw_worker_speeds_reset(speeds, N_WORKERS);
    for (int i = 0; i < N_WORKERS; i++)
        sw_worker_queues_locate(&queues, i, topology,
                                hwloc_get_obj_by_type(topology, HWLOC_OBJ_CORE, (unsigned)i)->cpuset);
    hwloc_topology_destroy(topology);
    n_jobs = 0;
}

static job *push(int worker, int deadline, double path_s, double expected_s)
{
    CU_ASSERT_FATAL(n_jobs < MOST_JOBS);
    job *new = &jobs[n_jobs++];
    *new = (job){.task = {.cl_arg = &new->run, .priority = (int)(path_s * 1e6) - deadline * 10000000},
                 .run = {.task = &new->planned},
                 .planned = {.deadline = deadline, .path_s = path_s, .expected_s = expected_s}};
    sw_worker_queues_push(&queues, worker, &new->task);
    return new;
}

static job *pop(int worker, double now_s)
{
    return (job *)sw_worker_queues_pop(&queues, worker, now_s);
}

TEST(any_worker_takes_first_what_the_earliest_collective_waits_for_and_then_the_longest_path)
{
    enum { N = 2000 };
    start_machine();
    for (uint64_t i = 0; i < N; i++) /* paths differ by more than nearness is worth */
        push((int)(sw_random(1, i) % N_WORKERS), (int)(sw_random(2, i) % 9),
             (double)(sw_random(3, i) % 50) * 2e-3, 1e-3);
    const job *before = NULL;
    int n_out_of_order = 0;
    for (uint64_t i = 0; i < N; i++) {
        const job *next = pop((int)(sw_random(4, i) % N_WORKERS), 0);
        CU_ASSERT_FATAL(next != NULL);
        n_out_of_order += before && next->task.priority > before->task.priority;
        before = next;
    }
    CHECK(n_out_of_order == 0, "%d tasks came out of order", n_out_of_order);
    CU_ASSERT(pop(0, 0) == NULL);
    sw_worker_queues_destroy(&queues);
}

TEST(a_worker_takes_its_own_task_and_then_steals_from_the_nearest)
{
    static const int by_distance[] = {21, 20, 17, 27, 3, 40};
    start_machine();
    for (size_t i = SW_COUNT(by_distance); i-- > 0;) /* the farther ones are a little more urgent */
        push(by_distance[i], 0, 1 + (double)i * 10e-6, 1e-3);
    for (size_t i = 0; i < SW_COUNT(by_distance); i++)
        CHECK(pop(21, 0) == &jobs[SW_COUNT(by_distance) - 1 - i], "worker %d's task was passed over",
              by_distance[i]);
    sw_worker_queues_destroy(&queues);
}

TEST(a_slow_worker_takes_a_task_with_slack_and_the_most_urgent_one_only_if_nobody_else_does)
{
    start_machine();
    speeds[5].slowness = 3;
    job *urgent = push(5, 0, 1, 1e-3), *nearly = push(5, 0, 0.9995, 1e-3);
    job *later = push(6, 1, 2, 1e-3), *shorter = push(5, 0, 0.9, 1e-3);
    CU_ASSERT(pop(5, 0) == shorter);
    CU_ASSERT(pop(5, 0) == later);
    CU_ASSERT(pop(5, 0) == NULL);
    CU_ASSERT(pop(60, 0) == urgent);
    CU_ASSERT(pop(5, 1) == NULL);
    CU_ASSERT(pop(5, 1 + PATIENCE_S / 2) == NULL);
    CU_ASSERT(pop(5, 1 + 2 * PATIENCE_S) == nearly);

    for (int i = 0; i < 3 * N_WORKERS; i++) /* the fast workers need three rounds for these */
        push(0, 0, 1, 1e-3);
    CU_ASSERT(pop(5, 2) != NULL);
    sw_worker_queues_destroy(&queues);
}

TEST(only_a_slow_worker_yields_and_only_after_some_work)
{
    start_machine();
    speeds[5].slowness = 1.4;
    int n_yields[2] = {0};
    for (int worker = 4; worker <= 5; worker++) {
        for (int i = 0; i < 31; i++) {
            n_yields[worker - 4] += sw_worker_queues_should_yield(&queues, worker, i * 1.1e-3);
            push(worker, 0, 1, 1e-3);
            CU_ASSERT(pop(worker, i * 1.1e-3) != NULL);
        }
        CU_ASSERT(pop(worker, 1) == NULL && !sw_worker_queues_should_yield(&queues, worker, 2));
    }
    CHECK(n_yields[0] == 0 && n_yields[1] == 10, "they yielded %d and %d times", n_yields[0], n_yields[1]);
    sw_worker_queues_destroy(&queues);
}

static uint64_t asleep;

static bool is_asleep(int worker)
{
    return asleep >> worker & 1;
}

TEST(the_sleeper_to_wake_is_the_nearest_fast_one)
{
    static const int in_turn[] = {21, 17, 27, 3, 40, 20};
    start_machine();
    speeds[20].slowness = 3;
    for (size_t i = 0; i < SW_COUNT(in_turn); i++)
        asleep |= UINT64_C(1) << in_turn[i];
    for (size_t i = 0; i < SW_COUNT(in_turn); i++) {
        int chosen = sw_worker_queues_choose_sleeper(&queues, 21, is_asleep);
        CHECK(chosen == in_turn[i], "worker %d is woken before worker %d", chosen, in_turn[i]);
        asleep &= ~(UINT64_C(1) << in_turn[i]);
    }
    CU_ASSERT(sw_worker_queues_choose_sleeper(&queues, 21, is_asleep) == -1);
    sw_worker_queues_destroy(&queues);
}

/* ---- Speeds ---- */

/* The plan underestimates one kind of work fivefold, and worker 0 runs mostly that kind. Worker 2 may share
 * its core, so that it waits 8 ms after each 4 ms. */
static void run_for_a_second(bool is_shared, sw_correction *corrections)
{
    double since_preempted_s = 0;
    for (uint64_t i = 0; i < 3000; i++) {
        int worker = (int)(i % 3), kind = sw_random_unit(5, i) < (worker == 0 ? 0.9 : 0.1);
        double taken_s = 0.5e-3 + 1e-3 * sw_random_unit(6, i), expected_s = taken_s / (kind ? 10 : 2);
        if (worker == 2 && is_shared && (since_preempted_s += taken_s) > 4e-3) {
            since_preempted_s -= 4e-3;
            taken_s += 8e-3;
        }
        sw_worker_speeds_note(speeds, 3, worker, &corrections[kind], expected_s, taken_s);
    }
}

TEST(speeds_follow_a_core_that_is_shared_for_a_while_and_not_the_errors_of_the_plan)
{
    sw_correction corrections[2] = {0};
    sw_worker_speeds_reset(speeds, 3);
    for (int phase = 0; phase < 3; phase++) {
        run_for_a_second(phase == 1, corrections);
        for (int worker = 0; worker < 3; worker++) {
            double wanted_s = (phase == 1 && worker == 2 ? 3 : 1) * 10e-3;
            double got_s = sw_worker_predict_s(&speeds[worker], &corrections[1], 1e-3);
            CHECK(fabs(got_s / wanted_s - 1) < 0.15, "in phase %d, worker %d is to take %g s and not %g s",
                  phase, worker, got_s, wanted_s);
        }
    }
}

/* ---- Whole graphs ---- */

/* Chains of stages. Each stage has some tasks of 1 ms, and starts when the one before it has ended. */
typedef struct chains {
    int n, n_stages, n_slices;
    bool is_uneven, is_measured; /* every other worker takes three times as long, and the policy is told */
} chains;

typedef struct play {
    double end_s, local_share; /* of the tasks, that ran on the NUMA node that had made them ready */
} play;

typedef struct busy_worker {
    job *running; /* NULL for none */
    double taken_s, end_s;
} busy_worker;

/* Lets the idle workers look for tasks, starting with `first`. Returns the worker whose task ends next. */
static int start_tasks(busy_worker *workers, int first, bool is_uneven, double now_s)
{
    int next = -1;
    for (int i = 0; i < N_WORKERS; i++) {
        int worker = (first + i) % N_WORKERS;
        busy_worker *own = &workers[worker];
        if (!own->running && (own->running = pop(worker, now_s))) {
            double noise = 0.9 + 0.2 * sw_random_unit(7, (uint64_t)(own->running - jobs));
            own->taken_s = (is_uneven && worker % 2 ? 3e-3 : 1e-3) * noise;
            own->end_s = now_s + own->taken_s;
        }
        if (own->running && (next < 0 || own->end_s < workers[next].end_s))
            next = worker;
    }
    return next;
}

static play play_chains(chains shape)
{
    static int chain_of[MOST_JOBS], home_of[MOST_JOBS];
    int n_left[N_WORKERS] = {0}, n_begun[N_WORKERS] = {0}, n_local = 0, n_ended = 0;
    busy_worker workers[N_WORKERS] = {0};
    double now_s = 0;
    sw_correction correction = 0;
    start_machine();
    for (int worker = 0; n_ended < shape.n * shape.n_stages * shape.n_slices; n_ended++) {
        for (int chain = 0; chain < shape.n; chain++) {
            if (n_left[chain] > 0 || n_begun[chain] == shape.n_stages)
                continue;
            int home = now_s > 0 ? worker : chain * N_WORKERS / shape.n;
            for (; n_left[chain] < shape.n_slices; n_left[chain]++) {
                chain_of[n_jobs] = chain;
                home_of[n_jobs] = home;
                push(home, 0, (shape.n_stages - n_begun[chain]) * 1e-3, 1e-3);
            }
            n_begun[chain]++;
        }
        worker = start_tasks(workers, worker, shape.is_uneven, now_s);
        CU_ASSERT_FATAL(worker >= 0);
        busy_worker *own = &workers[worker];
        now_s = own->end_s;
        if (shape.is_measured)
            sw_worker_speeds_note(speeds, N_WORKERS, worker, &correction, 1e-3, own->taken_s);
        n_left[chain_of[own->running - jobs]]--;
        n_local += home_of[own->running - jobs] / 16 == worker / 16;
        own->running = NULL;
    }
    sw_worker_queues_destroy(&queues);
    return (play){now_s, (double)n_local / n_ended};
}

TEST(equal_workers_stay_busy_and_near_their_data)
{
    play got = play_chains((chains){64, 40, 4, .is_measured = true});
    CHECK(got.end_s < 160e-3 / 0.95, "160 ms of work for each took %g s", got.end_s);
    CHECK(got.local_share > 0.8, "only %g of the tasks stayed on their NUMA node", got.local_share);
}

TEST(slow_workers_help_where_there_is_plenty_of_work)
{
    play got = play_chains((chains){64, 60, 4, .is_uneven = true, .is_measured = true});
    CHECK(got.end_s < 360e-3 / 0.95, "360 ms of work for their summed speed took %g s", got.end_s);
}

TEST(the_critical_path_runs_on_the_fast_workers)
{
    play blind = play_chains((chains){4, 400, 8, .is_uneven = true});
    play got = play_chains((chains){4, 400, 8, .is_uneven = true, .is_measured = true});
    CHECK(got.end_s < 0.5 * blind.end_s, "it took %g s, and %g s without knowing the speeds", got.end_s,
          blind.end_s);
}
