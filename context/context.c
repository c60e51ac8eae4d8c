#include "context/context.h"

#include <shardweave/mpi.h>

#include "base/environment.h"

#include <stdlib.h>

static atomic_bool a_context_exists;

/* Under Open MPI's mpirun, MPICH would end the process with an internal error. */
static bool can_start_mpi(void)
{
    return sw_environment_has_launcher() && (SW_MPI_IS_OPEN_MPI || !sw_environment_has_open_mpi_launcher());
}

/* It takes no turn: a kernel or a callback may ask for its rank while the call that has the turn waits for
 * it. Only the first call can start MPI, so only that one touches the environment. */
static sw_status join(int *rank, int *n_ranks)
{
    static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    static bool has_joined;
    /* Where PoCL is installed, this plug-in would load all of LLVM, which also takes over signals. */
    sw_loan loan = {.name = "HWLOC_COMPONENTS", .value = "-opencl"};
    pthread_mutex_lock(&mutex);
    size_t n_loans = has_joined ? 0 : 1;
    sw_environment_lend(&loan, n_loans);
    sigset_t mask = sw_signals_block(); /* MPI starts threads */
    sw_status status = sw_transport_join(can_start_mpi(), rank, n_ranks);
    sw_signals_restore(&mask);
    sw_environment_take_back(&loan, n_loans);
    has_joined = true;
    pthread_mutex_unlock(&mutex);
    return status;
}

/* For a process that MPI sees alone. */
static sw_status check_alone(void)
{
    if (sw_environment_slurm_tasks() > 1)
        return sw_fail(
            SW_ERR_RUNTIME,
            "srun started %lld tasks, but MPI sees this one alone, so each would do the whole job and write "
            "the same files; use srun --mpi=%s (srun --mpi=list shows the kinds), or mpirun inside the "
            "allocation",
            (long long)sw_environment_slurm_tasks(), SW_MPI_IS_OPEN_MPI ? "pmix" : "pmi2");
    const char *sign = sw_environment_sign_of_peers();
    if (sign)
        return sw_fail(
            SW_ERR_RUNTIME,
            "the launcher started several processes (%s is %.16s), but MPI sees this one alone, so each "
            "would do the whole job and write the same files. The launcher belongs to another MPI than "
            "this build; use 'shardweave launch', or %s",
            sign, sw_environment_value(sign), SW_MPIEXEC);
    return SW_OK;
}

sw_status sw_job_join(int *rank, int *n_ranks)
{
    SW_AS_GUEST;
    int own_rank = 0, own_n_ranks = 1;
    sw_status status = join(&own_rank, &own_n_ranks);
    if (rank)
        *rank = own_rank;
    if (n_ranks)
        *n_ranks = own_n_ranks;
    return status == SW_OK && own_n_ranks == 1 ? check_alone() : status;
}

void sw_job_abort(int exit_status)
{
    sw_transport_abort(exit_status);
}

/* Collective. */
static sw_status start_runtime(sw_context *context)
{
    SW_TRY(sw_context_take_cores(context));
    SW_TRY(sw_context_claim_device(context));
    context->runtime = (sw_runtime){context->config, context->watchdog, .attachment = &context->attachment};
    return sw_agree(context, sw_runtime_start(&context->runtime, context->transport, context->topology,
                                              context->cpus, context->n_cores));
}

/* Collective. */
static sw_status settle_in(sw_context *context)
{
    sw_locality locality = {0};
    sw_status status = sw_topology_load(&context->topology);
    if (status == SW_OK)
        status = sw_locality_find(context->topology, &locality);
    SW_TRY(sw_transport_all_gather(context->transport, &locality, sizeof locality, context->localities));
    SW_TRY(sw_agree(context, status));
    SW_TRY(sw_agree(context, sw_settings_status(context->settings)));
    SW_TRY(sw_agree(context, sw_settings_share(context->settings, context->transport)));
    SW_TRY(sw_context_start_watchdog(context));
    int ranks_on_host = sw_ranks_on_host(context->localities, context->n_ranks, context->rank);
    if (sw_transport_is_partial(context->transport))
        context->n_outsiders = (int)sw_max(0, sw_environment_local_rank().count - ranks_on_host);
    context->budget_bytes = context->config->memory_bytes;
    if (context->budget_bytes == SW_AUTO)
        context->budget_bytes = sw_context_default_budget_bytes(context);
    sw_memory_set_budget(context->budget_bytes, sw_transport_shared_bytes(ranks_on_host));
    SW_TRY(start_runtime(context));
    sw_transport_before_finalising(context->transport, sw_context_part_from_mpi, context);
    SW_TRY(sw_context_gather_rank_infos(context));
    return sw_context_join_fabric(context);
}

static sw_status open_context(sw_context *context, const void *communicator, const sw_settings *settings)
{
    SW_TRY(settings ? sw_settings_copy(settings, &context->settings)
                    : sw_settings_create(&context->settings));
    context->config = sw_settings_config(context->settings);
    SW_TRY(sw_transport_create(communicator, &context->transport));
    context->rank = sw_transport_rank(context->transport);
    context->n_ranks = sw_transport_n_ranks(context->transport);
    context->localities = calloc((size_t)context->n_ranks, sizeof *context->localities);
    if (!context->localities)
        return sw_fail_memory("the list of ranks");
    return settle_in(context);
}

static sw_status create(const void *communicator, const sw_settings *settings, sw_context **context)
{
    SW_WITH_TURN;
    if (!context)
        return sw_fail(SW_ERR_ARGUMENT, "sw_context_create: the place for the result is NULL");
    *context = NULL;
    if (atomic_exchange(&a_context_exists, true))
        return sw_fail(SW_ERR_STATE, "this process already has a context; destroy that one first");
    sw_context *made = calloc(1, sizeof *made);
    if (!made) {
        a_context_exists = false;
        return sw_fail_memory("the context");
    }
    sw_error failure = {0};
    sw_error_keep(&failure, open_context(made, communicator, settings));
    if (failure.status == SW_OK)
        *context = made;
    else
        sw_context_destroy(made);
    return sw_error_raise(&failure);
}

sw_status sw_context_create(const sw_settings *settings, sw_context **context)
{
    SW_TRY(sw_job_join(NULL, NULL));
    return create(NULL, settings, context);
}

sw_status sw_context_create_on(MPI_Comm communicator, const sw_settings *settings, sw_context **context)
{
    return create(&communicator, settings, context);
}

void sw_context_destroy(sw_context *context)
{
    SW_WITH_TURN;
    if (!context || context->n_holders-- > 0)
        return;
    if (context->roll_calls)
        sw_context_drop_roll_calls(context);
    sw_runtime_stop(&context->runtime);
    sw_watchdog_destroy(context->watchdog);
    sw_transport_destroy(context->transport);
    sw_settings_destroy(context->settings);
    sw_rank_order_destroy(context->order);
    hwloc_bitmap_free(context->cpus);
    if (context->topology)
        hwloc_topology_destroy(context->topology);
    free(context->attachment.members);
    free(context->rank_infos);
    free(context->localities);
    free(context);
    sw_memory_set_budget(0, 0);
    a_context_exists = false;
}

int sw_context_rank(const sw_context *context)
{
    return context ? context->rank : 0;
}

int sw_context_n_ranks(const sw_context *context)
{
    return context ? context->n_ranks : 0;
}

int sw_context_n_workers(const sw_context *context)
{
    return context ? context->runtime.n_workers : 0;
}

const sw_settings *sw_context_settings(const sw_context *context)
{
    return context ? context->settings : NULL;
}
