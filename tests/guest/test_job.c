/* Several ranks, with MPI started by the library. The launcher's status shows whether all finalised it. */
#include "tests/checkpoints/session.h"

#include "base/clock.h"
#include "mesh/host_memory.h"

#include <shardweave/mpi.h>

#include <math.h>

TEST(contexts_on_parts_of_a_host_share_its_cores_and_memory)
{
    int rank, n_ranks;
    REQUIRE_OK(sw_job_join(&rank, &n_ranks));
    for (int n_apart = 1; n_apart < n_ranks; n_apart++) {
        MPI_Comm part;
        MPI_Comm_split(MPI_COMM_WORLD, rank < n_apart ? rank : n_apart, rank, &part);
        sw_context *context = NULL;
        REQUIRE_OK(sw_context_create_on(part, NULL, &context));
        sw_rank_info own = {.size = sizeof own};
        REQUIRE_OK(sw_context_describe_rank(context, sw_context_rank(context), &own));
        sw_context_destroy(context);
        MPI_Comm_free(&part);
        int64_t taken[] = {own.n_workers, (int64_t)own.budget_mib};
        MPI_Allreduce(MPI_IN_PLACE, taken, 2, MPI_INT64_T, MPI_SUM, MPI_COMM_WORLD);
        CHECK(taken[0] <= sw_max(own.n_host_cores, n_ranks), "%lld workers are on %d cores",
              (long long)taken[0], own.n_host_cores);
        CHECK(taken[1] <= sw_host_memory_bytes() / SW_MIB, "the budgets add up to %lld MiB",
              (long long)taken[1]);
    }
}

/* Every rank's budget counts MPI's shared memory, but none may spend that part on anything else. */
TEST(the_ranks_of_a_host_are_not_granted_more_than_it_has)
{
    int rank, n_ranks;
    REQUIRE_OK(sw_job_join(&rank, &n_ranks));
    for (int n_together = 1; n_together <= n_ranks; n_together++) {
        MPI_Comm part;
        MPI_Comm_split(MPI_COMM_WORLD, rank / n_together, rank, &part);
        sw_context *context = NULL;
        REQUIRE_OK(sw_context_create_on(part, NULL, &context));
        int64_t most_bytes = sw_resident_bytes() - sw_resident_shared_bytes() + sw_memory_room();
        sw_context_destroy(context);
        MPI_Comm_free(&part);
        MPI_Allreduce(MPI_IN_PLACE, &most_bytes, 1, MPI_INT64_T, MPI_SUM, MPI_COMM_WORLD);
        int64_t excess = most_bytes + sw_transport_shared_bytes(n_ranks) - sw_host_memory_bytes() / 10 * 9;
        CHECK(excess <= 0, "in contexts of %d, the ranks are granted %lld KiB too much", n_together,
              (long long)(excess / SW_KIB));
    }
}

TEST(a_context_on_a_part_of_the_job_needs_no_other_rank)
{
    int rank;
    REQUIRE_OK(sw_job_join(&rank, NULL));
    sw_context *context = NULL;
    if (rank == 1)
        REQUIRE_OK(sw_context_create_on(MPI_COMM_SELF, NULL, &context));
    sw_context_destroy(context);
    MPI_Barrier(MPI_COMM_WORLD);
}

/* ---- Two threads ---- */

enum { N_STEPS = 30 };

typedef struct user {
    session session;
    pthread_t thread;
    sw_status status;
    sw_step_result result;
} user;

static void *take_steps(void *argument)
{
    user *u = argument;
    sw_trainer *trainer = u->session.trainer;
    u->result.size = sizeof u->result;
    for (int step = 0; u->status == SW_OK && step < N_STEPS; step++) {
        tiny_batch batch;
        tiny_batch_fill(&batch, trainer, TINY_BATCH, step);
        u->status = sw_trainer_step(trainer, TINY_BATCH, batch.inputs, &u->result);
        if (u->status == SW_OK)
            u->status = sw_trainer_read(trainer, sw_graph_parameter(u->session.graph, 0), 0, 1, &(float){0});
    }
    return NULL;
}

static void train_from_two_threads(bool alone)
{
    sw_context *context = context_with("SHARDWEAVE_WORKERS=1 SHARDWEAVE_TIMEOUT=3600", alone);
    user users[2] = {{.session.context = context}, {.session.context = context}};
    for (user *u = users; u < users + 2; u++)
        REQUIRE_OK(session_begin(&u->session));
    for (user *u = users; u < users + 2; u++)
        CU_ASSERT_FATAL(pthread_create(&u->thread, NULL, take_steps, u) == 0);
    for (user *u = users; u < users + 2; u++)
        pthread_join(u->thread, NULL);
    for (user *u = users; u < users + 2; u++) {
        CHECK(u->status == SW_OK || (u->status == SW_ERR_MISMATCH && !alone), "a thread got status %d",
              u->status);
        session_end(&u->session);
    }
    if (users[0].status == SW_OK && users[1].status == SW_OK)
        CHECK(users[0].result.loss == users[1].result.loss, "the losses differ");
    sw_context_destroy(context);
}

TEST(two_threads_take_turns_or_get_a_mismatch)
{
    train_from_two_threads(true);
    for (int round = 0; round < 4; round++)
        train_from_two_threads(false);
}

/* ---- Ending ---- */

TEST(a_wait_times_out_though_its_thread_seldom_gets_to_look)
{
    sw_context *context = context_with("SHARDWEAVE_WORKERS=1 SHARDWEAVE_TIMEOUT=1.2", true);
    sw_status status = SW_OK;
    for (int look = 0; status == SW_OK && look < 60; look++) {
        sw_sleep_s(0.08); /* longer than the watchdog's tick */
        status = sw_watchdog_check(context->watchdog, SW_OWN_WORK, "waits");
    }
    CHECK_FAILS(status, SW_ERR_PEER_LOST, "no progress");
    sw_context_destroy(context);
}

TEST(the_job_ends_well_after_a_mismatch)
{
    session s = {.context = context_with("SHARDWEAVE_WORKERS=1 SHARDWEAVE_TIMEOUT=3600", false)};
    REQUIRE_OK(session_begin(&s));
    train_up_to(&s, 1);
    tiny_batch batch;
    tiny_batch_fill(&batch, s.trainer, TINY_BATCH, 0);
    if (sw_context_rank(s.context) ==
        1) { /* once the others have started transfers, which they must abandon */
        MPI_Barrier(MPI_COMM_WORLD);
        CHECK_FAILS(sw_agree(s.context, SW_OK), SW_ERR_MISMATCH, "submits a step");
    } else {
        sw_ticket ticket;
        REQUIRE_OK(sw_trainer_submit(s.trainer, TINY_BATCH, batch.inputs, &ticket));
        while (!sw_progress_thread_was_busy_since(s.context->runtime.progress, INFINITY))
            sched_yield();
        MPI_Barrier(MPI_COMM_WORLD);
        CHECK_FAILS(sw_trainer_wait(s.trainer, ticket, NULL), SW_ERR_MISMATCH, "submits a step");
    }
    session_end(&s);
    sw_context_destroy(s.context);
}
