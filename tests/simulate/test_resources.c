/* The simulator's resources, on workloads that are small enough to time by hand. */
#include "tasks/simulate/simulate.h"
#include "tests/harness.h"

#include <math.h>

enum { MOST_RANKS = 4, MOST_TASKS = 8, MOST_MESSAGES = 8 };

/* A rank's tasks all start at the first decision, and the second decision waits for all of them. */
typedef struct scene {
    sw_workload workloads[MOST_RANKS];
    sw_priced_task tasks[MOST_RANKS][MOST_TASKS + 3];
    int32_t followers[MOST_RANKS][2 * MOST_TASKS + 1];
    sw_priced_message messages[MOST_RANKS][MOST_MESSAGES];
    int n_ranks, hosts[MOST_RANKS];
    unsigned unplayed; /* This has a bit for each rank that is left out. */
} scene;

static void set_scene(scene *s, int n_ranks, int ranks_a_host, int n_workers)
{
    *s = (scene){.n_ranks = n_ranks};
    for (int rank = 0; rank < n_ranks; rank++) {
        s->hosts[rank] = rank / ranks_a_host;
        s->workloads[rank] = (sw_workload){rank,
                                           n_workers,
                                           .n_micro_batches = 1,
                                           .n_tasks = 1,
                                           .tasks = s->tasks[rank],
                                           .followers = s->followers[rank]};
        s->workloads[rank].messages.at = s->messages[rank];
    }
}

static sw_priced_task *add_task(scene *s, int rank, sw_executor executor, float seconds)
{
    sw_workload *w = &s->workloads[rank];
    w->has_accelerator |= executor == SW_BY_ACCELERATOR;
    w->tasks[w->n_tasks] = (sw_priced_task){seconds, .first_message = (int32_t)w->messages.n, .n_before = 1,
                                            .executor = (uint8_t)executor};
    return &w->tasks[w->n_tasks++];
}

/* Adds a collective with one message. */
static sw_priced_task *add_end(scene *s, int rank, int peer, bool send, float wire_s)
{
    sw_priced_task *task = add_task(s, rank, SW_BY_PROGRESS_THREAD, 0);
    sw_workload *w = &s->workloads[rank];
    w->messages.at[w->messages.n++] = (sw_priced_message){wire_s, .peer = peer, .send = send,
                                                          .crosses_link = s->hosts[rank] != s->hosts[peer]};
    return task;
}

static void add_message(scene *s, int from, int to, float wire_s)
{
    add_end(s, from, to, true, wire_s);
    add_end(s, to, from, false, wire_s);
}

static void close_workload(sw_workload *w)
{
    int32_t n = w->n_tasks - 1, last = n + 1;
    for (int32_t task = 1; task <= n; task++) {
        w->followers[task - 1] = task;
        w->followers[w->tasks[task].first_follower = n + task - 1] = last;
    }
    w->tasks[last] = w->tasks[last + 1] =
        (sw_priced_task){.first_message = (int32_t)w->messages.n, .first_follower = 2 * n, .n_before = n};
    w->decisions[1] = last;
    w->n_tasks++;
}

static sw_status play(scene *s, double *step_s)
{
    sw_workload played[MOST_RANKS];
    int n = 0;
    for (int rank = 0; rank < s->n_ranks; rank++)
        if (!(s->unplayed >> rank & 1)) {
            played[n] = s->workloads[rank];
            close_workload(&played[n++]);
        }
    sw_grid grid = sw_grid_plain(s->n_ranks);
    REQUIRE_OK(sw_rank_order_of_hosts(s->hosts, s->n_ranks, &grid.order));
    sw_status status = sw_simulate(&grid, played, n, step_s);
    sw_rank_order_destroy(grid.order);
    return status;
}

/* The progress thread's naps add less than a millisecond. */
#define CHECK_TAKES(s, seconds)                                                                              \
    do {                                                                                                     \
        double step_s = 0;                                                                                   \
        REQUIRE_OK(play(s, &step_s));                                                                        \
        CHECK(fabs(step_s - (seconds)) < 1e-3, "the step takes %g s, not %g", step_s, (double)(seconds));    \
    } while (0)

TEST(workers_take_the_most_urgent_task_first)
{
    for (int long_priority = -1; long_priority <= 1; long_priority += 2) {
        scene s;
        set_scene(&s, 1, 1, 2);
        add_task(&s, 0, SW_BY_CPU, 1);
        add_task(&s, 0, SW_BY_CPU, 1);
        add_task(&s, 0, SW_BY_CPU, 2)->priority = long_priority;
        CHECK_TAKES(&s, long_priority > 0 ? 2 : 3);
    }
}

TEST(an_accelerator_is_one_worker_behind_a_bus)
{
    scene s;
    set_scene(&s, 1, 1, 4);
    add_task(&s, 0, SW_BY_ACCELERATOR, 2);
    add_task(&s, 0, SW_BY_ACCELERATOR, 2);
    add_task(&s, 0, SW_BY_CPU, 1)->bus_s = 1;
    CHECK_TAKES(&s, 4);
    add_task(&s, 0, SW_BY_CPU, 1)->bus_s = 3;
    CHECK_TAKES(&s, 5);
}

TEST(a_link_carries_both_directions_at_once_beside_the_workers)
{
    scene s;
    set_scene(&s, 2, 1, 1);
    add_message(&s, 0, 1, 2);
    add_message(&s, 1, 0, 2);
    add_task(&s, 0, SW_BY_CPU, 1);
    CHECK_TAKES(&s, 2);
    s.workloads[1].machine.link.latency_s = 0.5;
    CHECK_TAKES(&s, 2.5);
}

TEST(the_ranks_of_a_host_share_its_link)
{
    for (int ranks_a_host = 1; ranks_a_host <= 4; ranks_a_host *= 2) {
        scene s;
        set_scene(&s, 4, ranks_a_host, 1);
        add_message(&s, 0, 2, 1);
        add_message(&s, 1, 3, 1);
        CHECK_TAKES(&s, ranks_a_host == 2 ? 2 : 1);
    }
}

TEST(senders_queue_at_one_receiver_if_its_link_is_symmetric)
{
    scene s;
    set_scene(&s, 4, 1, 1);
    for (int sender = 1; sender < 4; sender++)
        add_message(&s, sender, 0, 1);
    CHECK_TAKES(&s, 1);
    s.workloads[0].machine.link_is_symmetric = true;
    CHECK_TAKES(&s, 3);
}

TEST(a_message_waits_for_the_later_of_its_ends)
{
    scene s;
    set_scene(&s, 2, 1, 1);
    add_end(&s, 0, 1, true, 1);
    add_end(&s, 1, 0, false, 1)->bus_s = 5;
    CHECK_TAKES(&s, 6);
}

TEST(each_message_costs_the_progress_thread_time)
{
    scene s;
    set_scene(&s, 4, 1, 1);
    for (int receiver = 1; receiver < 4; receiver++) {
        add_message(&s, 0, receiver, 0);
        s.messages[0][receiver - 1].processor_s = 1;
    }
    CHECK_TAKES(&s, 3);
}

TEST(only_two_large_collectives_are_in_flight)
{
    for (int is_large = 0; is_large < 2; is_large++) {
        scene s;
        set_scene(&s, 2, 1, 1);
        s.workloads[0].machine.link.latency_s = 1;
        for (int i = 0; i < 3; i++) {
            add_message(&s, 0, 1, 0);
            s.tasks[0][1 + i].is_large = is_large;
        }
        CHECK_TAKES(&s, is_large ? 2 : 1);
    }
}

TEST(a_played_rank_loads_the_link_for_the_others_on_its_host)
{
    scene s;
    set_scene(&s, 4, 2, 1);
    add_end(&s, 0, 2, true, 1);
    s.unplayed = 0xE;
    CHECK_TAKES(&s, 2);
}

TEST(peers_that_are_not_played_keep_pace_with_the_slowest_that_is)
{
    scene s;
    set_scene(&s, 4, 1, 1);
    add_end(&s, 0, 2, true, 3);
    add_end(&s, 1, 3, true, 1)->bus_s = 5;
    s.unplayed = 0xC;
    CHECK_TAKES(&s, 8);
}

TEST(a_send_without_a_receive_is_reported)
{
    scene s;
    set_scene(&s, 2, 1, 1);
    add_end(&s, 0, 1, true, 1);
    add_task(&s, 1, SW_BY_CPU, 1);
    CHECK_FAILS(play(&s, &(double){0}), SW_ERR_MISMATCH, "1 of 2 simulated ranks never end");
}
