/* A program that runs MPI itself, on three ranks: the library as its guest, and ranks that disagree. */
#include "tests/api/support.h"

#include <shardweave/mpi.h>

#include <stdio.h>
#include <stdlib.h>

static int rank;

static void end_mpi(void)
{
    MPI_Finalize();
}

__attribute__((constructor)) static void start_mpi(void)
{
    int level;
    MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &level);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    atexit(end_mpi);
}

static sw_trainer *network_trainer(sw_context *context)
{
    network n = declare_network((mixer_attributes){0});
    sw_output(n.graph, n.logits);
    REQUIRE_OK(sw_graph_set_loss(n.graph, n.terms));
    sw_trainer *trainer = trainer_for(context, n.graph, (sw_trainer_options){0});
    sw_graph_destroy(n.graph);
    return trainer;
}

/* ---- As a guest ---- */

static void count_up(void *buffers[], void *counter)
{
    (void)buffers;
    ++*(atomic_int *)counter;
}

static void run_own_task(atomic_int *counter)
{
    struct starpu_codelet codelet = {.cpu_funcs = {count_up}};
    struct starpu_task *task = starpu_task_create();
    task->cl = &codelet;
    task->cl_arg = counter;
    task->synchronous = 1;
    CHECK(starpu_task_submit(task) == 0, "the program's own task was refused");
}

static void start_own_starpu(void)
{
    char folder[64];
    snprintf(folder, sizeof folder, "tests/starpu-%d", rank); /* ranks would race on its calibration files */
    setenv("STARPU_HOME", folder, 1);
    setenv("STARPU_SILENT", "1", 1);
    setenv("STARPU_WORKERS_NOBIND", "1", 1);
    struct starpu_conf conf;
    starpu_conf_init(&conf);
    conf.ncpus = 1;
    conf.ncuda = conf.nopencl = 0;
    CU_ASSERT_FATAL(starpu_init(&conf) == 0);
}

TEST(a_program_with_mpi_and_starpu_running_makes_contexts_on_sub_communicators)
{
    enum { ROUNDS = 4 };
    static outcome alone, guest;
    sw_context *context = context_with(NULL, true);
    sw_trainer *trainer = network_trainer(context);
    train_briefly(trainer, &alone);
    destroy_all(trainer, NULL, context);

    start_own_starpu();
    atomic_int n_own_tasks = 0;
    for (int round = 0; round < ROUNDS; round++) {
        bool apart = rank == round % 3;
        int sent = 100 + round, received = 0, own_rank;
        MPI_Comm part;
        MPI_Request request;
        MPI_Comm_split(MPI_COMM_WORLD, apart, -rank, &part);
        MPI_Comm_rank(part, &own_rank);
        MPI_Irecv(&received, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, part,
                  &request); /* would catch any message */

        REQUIRE_OK(sw_context_create_on(part, NULL, &context));
        CHECK(sw_context_n_ranks(context) == (apart ? 1 : 2) && sw_context_rank(context) == own_rank,
              "the job is not the communicator's");
        trainer = network_trainer(context);
        run_own_task(&n_own_tasks);
        train_briefly(trainer, &guest);
        CHECK(difference(&alone, &guest) < 1e-5, "round %d differs by %g", round, difference(&alone, &guest));
        destroy_all(trainer, NULL, context);

        run_own_task(&n_own_tasks);
        MPI_Send(&sent, 1, MPI_INT, own_rank, 0, part);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        CHECK(received == sent, "the program received %d", received);
        MPI_Comm_free(&part);
    }
    CHECK(n_own_tasks == 2 * ROUNDS && starpu_is_initialized(), "the program's StarPU did not survive");
    starpu_shutdown();
    CHECK(!starpu_is_initialized(), "the library kept a hold on StarPU");
    CHECK_FAILS(sw_context_create_on(MPI_COMM_NULL, NULL, &context), SW_ERR_ARGUMENT, "MPI_COMM_NULL");
}

/* No micro-batch can end before the other ranks have submitted, which they do only after the barrier. */
TEST(submitting_many_micro_batches_does_not_wait_for_the_other_ranks)
{
    sw_context *context =
        context_with("SHARDWEAVE_MESH=shard SHARDWEAVE_SHARES=5,1,1 SHARDWEAVE_TIMEOUT=20", false);
    network n = declare_network((mixer_attributes){0});
    REQUIRE_OK(sw_graph_set_loss(n.graph, n.terms));
    sw_trainer *trainer = trainer_for(context, n.graph, (sw_trainer_options){.micro_batch = 1});
    batch b;
    fill_batch(&b, trainer, BATCH, 0);
    sw_step_result first = {.size = sizeof first}, third = first;
    REQUIRE_OK(sw_trainer_step(trainer, BATCH, b.inputs, &first));
    REQUIRE_OK(sw_trainer_evaluate(trainer, BATCH, b.inputs, NULL));

    sw_ticket ticket = 0;
    if (rank > 0)
        MPI_Barrier(MPI_COMM_WORLD);
    for (int i = 0; i < 2; i++)
        REQUIRE_OK(sw_trainer_submit(trainer, BATCH, b.inputs, &ticket));
    if (rank == 0)
        MPI_Barrier(MPI_COMM_WORLD);
    REQUIRE_OK(sw_trainer_wait(trainer, ticket, &third));
    CHECK(third.loss < first.loss, "the loss went from %g to %g", first.loss, third.loss);
    destroy_all(trainer, n.graph, context);
}

/* ---- Different graphs ---- */

typedef enum deviation { UNIT, SHAPE, ACTIVATION, RATE, FROZEN, OUTPUT, SEED, FAULT, NO_DEVIATION } deviation;

static sw_status create_deviating(sw_context *context, deviation which, sw_trainer **trainer)
{
    sw_graph *g = NULL;
    REQUIRE_OK(sw_graph_create(&g));
    sw_unit(g, "block.2");
    sw_value *x = sw_input(g, "x", SW_F32, SW_SHAPE(2));
    sw_unit(g, which == UNIT ? "block.3" : "block.4");
    sw_value *w =
        sw_parameter(g, "w", SW_SHAPE(which == SHAPE ? 4 : 3, which == FAULT ? 5 : 2), sw_init_constant(1));
    x = (which == ACTIVATION ? sw_gelu_tanh : sw_gelu)(g, sw_linear(g, x, w, NULL));
    x = sw_dropout(g, x, which == RATE ? 0.25 : 0.5);
    if (which == FROZEN)
        sw_freeze(g, w);
    if (which == OUTPUT)
        sw_output(g, x);
    sw_graph_set_loss(g, x);
    sw_trainer_options options = {sizeof options, .batch = 3, .seed = which == SEED};
    sw_status status = sw_trainer_create(context, g, &options, trainer);
    sw_graph_destroy(g);
    return status;
}

TEST(ranks_with_different_graphs_are_told_the_first_difference)
{
    static const char *const words[] = {
        [UNIT] = "rank 2 has 'block.3' where rank 0 has 'block.4'",
        [SHAPE] = "'w' [4, 2] in unit 'block.4' where rank 0 has the parameter 'w' [3, 2]",
        [ACTIVATION] = "with tanh where rank 0 has",
        [RATE] = "rate 0.25 where rank 0 has",
        [FROZEN] = "rank 2 has the frozen parameter 'w'",
        [OUTPUT] = "rank 2 has the operation 'output#5'",
        [SEED] = "rank 2 has the seed 1 where rank 0 has the seed 0",
        [FAULT] = "rank 2 on ",
    };
    sw_context *context = context_with(NULL, false);
    sw_trainer *trainer = NULL;
    for (deviation which = 0; which < NO_DEVIATION; which++) {
        CHECK_FAILS(create_deviating(context, rank == 2 ? which : NO_DEVIATION, &trainer),
                    which == FAULT ? SW_ERR_SHAPE : SW_ERR_MISMATCH, words[which]);
        CHECK(!trainer, "a trainer was made");
    }
    REQUIRE_OK(create_deviating(context, NO_DEVIATION, &trainer));
    destroy_all(trainer, NULL, context);
}

/* ---- Different calls ---- */

typedef enum call {
    STEP,
    SHORT_STEP,
    FAST_STEP,
    SUBMIT_MANY,
    EVALUATE,
    FORWARD,
    READ,
    READ_OTHER,
    SAVE,
    DESTROY
} call;

static sw_status make_call(sw_trainer *trainer, call which)
{
    int64_t n_samples = which == SHORT_STEP ? 3 : BATCH;
    batch b;
    fill_batch(&b, trainer, n_samples, 0);
    float weight;
    sw_status status = SW_OK;
    switch (which) {
    case FAST_STEP:
    case SHORT_STEP:
    case STEP:
        sw_trainer_set_lr(trainer, SW_ALL_GROUPS, which == FAST_STEP ? 1 : 0.5);
        return sw_trainer_step(trainer, n_samples, b.inputs, NULL);
    case SUBMIT_MANY:
        for (int i = 0; status == SW_OK && i < 8; i++)
            status = sw_trainer_submit(trainer, n_samples, b.inputs, NULL);
        return status;
    case EVALUATE:
        return sw_trainer_evaluate(trainer, n_samples, b.inputs, NULL);
    case FORWARD:
        return sw_trainer_forward(trainer, n_samples, b.inputs, NULL);
    case READ:
    case READ_OTHER:
        return sw_trainer_read(trainer, sw_graph_parameter(trainer->graph, which == READ), 0, 1, &weight);
    case SAVE:
        return sw_trainer_save(trainer, "", SW_F32);
    default:
        return SW_OK;
    }
}

/* Each pair is tried as a trainer's first call and after a step. No timeout helps: it would outlast the test.
 */
TEST(ranks_that_make_different_calls_get_an_error_and_not_a_hang)
{
    static const struct {
        call one, others;
        const char *words;
    } cases[] = {
        {READ, STEP, "submits a step while rank 1 reads a parameter"},
        {READ, SUBMIT_MANY, "submits a step while rank 1 reads a parameter"},
        {STEP, READ, "rank 1 submits a step while"},
        {DESTROY, STEP, "while rank 1 destroys its trainer"},
        {DESTROY, READ, "while rank 1 destroys its trainer"},
        {EVALUATE, STEP, "while rank 1 evaluates a batch"},
        {FORWARD, EVALUATE, "evaluates a batch"},
        {SHORT_STEP, STEP, "submits a step with other arguments"},
        {FAST_STEP, STEP, "submits a step with other arguments"},
        {READ_OTHER, READ, "reads a parameter with other arguments"},
        {SAVE, STEP, "submits a step"},
    };
    for (size_t i = 0; i < 2 * SW_COUNT(cases); i++) {
        call which = rank == 1 ? cases[i / 2].one : cases[i / 2].others;
        sw_context *context = context_with("SHARDWEAVE_TIMEOUT=3600", false);
        sw_trainer *trainer = network_trainer(context);
        if (i % 2)
            REQUIRE_OK(make_call(trainer, STEP));
        if (which != DESTROY) {
            CHECK_FAILS(make_call(trainer, which), SW_ERR_MISMATCH, cases[i / 2].words);
            CHECK_FAILS(make_call(trainer, STEP), SW_ERR_MISMATCH, cases[i / 2].words);
        }
        sw_trainer_destroy(trainer);
        CHECK_FAILS(sw_agree(context, SW_OK), SW_ERR_MISMATCH, cases[i / 2].words);
        sw_context_destroy(context);
    }
}
