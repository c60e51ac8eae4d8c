/* Starting and stopping StarPU. */
#include "sched/runtime.h"

#include "base/disk.h"
#include "base/environment.h"
#include "base/guest.h"
#include "base/text.h"
#include "sched/calibration.h"
#include "sched/idle.h"
#include "sched/named_codelets.h"
#include "sched/policy.h"
#include "sched/policy_choice.h"

/* Under our policy, or one that we have wrapped, every push is announced. Under one with which the program
 * has started StarPU, workers must keep looking. */
static const double ANNOUNCED_NAP_S = 5e-3, UNANNOUNCED_NAP_S = 100e-6;

/* Under this limit, submitting a task may wait. StarPU aborts if that happens on a worker. */
static const char TASK_LIMIT[] = "STARPU_LIMIT_MAX_SUBMITTED_TASKS";

static const double FABRIC_PATIENCE_S = 10;

/* After a fault every call on the device may fail until the process ends. StarPU aborts if one of its own
 * does, as it may when it starts or shuts down. */
static bool has_lost_device;

static int cores_for_workers(const sw_config *config, int n_cores)
{
    return (int)sw_max(1, n_cores - (config->device != SW_CPU));
}

int sw_runtime_cores_over_limit(const sw_config *config, int n_cores)
{
    return config->workers == SW_AUTO ? (int)sw_max(0, cores_for_workers(config, n_cores) - STARPU_MAXCPUS)
                                      : 0;
}

sw_status sw_runtime_count_workers(const sw_config *config, int n_cores, int *n_workers)
{
    if (config->workers > STARPU_MAXCPUS)
        return sw_fail(
            SW_ERR_SETTING,
            "%lld workers were asked for, but this StarPU was built for at most %d; run more ranks",
            (long long)config->workers, STARPU_MAXCPUS);
    n_cores = cores_for_workers(config, n_cores);
    *n_workers = (int)(config->workers == SW_AUTO ? sw_min(n_cores, STARPU_MAXCPUS) : config->workers);
    return SW_OK;
}

static sw_status start_starpu(const sw_config *config, const sw_attachment *attachment, int n_workers)
{
    struct starpu_sched_policy *policy;
    SW_TRY(sw_policy_choose(config, &policy));
    sw_calibration_folder folder;
    SW_TRY(sw_calibration_folder_make(&folder));
    sw_loan loans[] = {
        {.name = "STARPU_PERF_MODEL_DIR", .value = folder.path, .overrides = true},
        /* StarPU 1.4 would rewrite any files of this host's name that it finds in the home folder. */
        {.name = "STARPU_HOSTNAME", .value = strrchr(folder.path, '/') + 1, .overrides = true},
        /* StarPU would look this name up by itself, and prefer what it finds to the policy that we give it.
         */
        {.name = "STARPU_SCHED", .value = "", .overrides = true},
        /* The number of workers is ours to set, and tasks must really run. */
        {.name = "STARPU_NCPU", .value = "1", .overrides = true},
        {.name = "STARPU_RESERVE_NCPU", .value = "0", .overrides = true},
        {.name = "STARPU_MAIN_THREAD_BIND", .value = "0", .overrides = true},
        {.name = "STARPU_DISABLE_KERNELS", .value = "0", .overrides = true},
        {.name = TASK_LIMIT, .value = "2147483647", .overrides = true},
        {.name = "STARPU_SILENT", .value = "1"},
        {.name = "STARPU_WORKERS_NOBIND", .value = "1"}, /* it would pile all ranks on the first cores */
        {.name = "STARPU_BUS_ASSUMED", .value = "1"},    /* see deps/ */
        /* It must count the devices as the driver did. */
        {.name = "STARPU_OPENCL_ON_CPUS", .value = "0", .overrides = true},
        {.name = "STARPU_OPENCL_ONLY_ON_CPUS",
         .value = attachment->accelerator.is_host ? "1" : "0",
         .overrides = true},
        {.name = "STARPU_NWORKER_PER_CUDA", .value = "1", .overrides = true},
        /* The events behind tasks are ours. StarPU would abort if it could not record its own. */
        {.name = "STARPU_CUDA_PIPELINE", .value = "0", .overrides = true},
        /* Both would load every OpenCL driver to count its devices. PoCL's brings 60 MiB of LLVM with it. */
        {.name = "HWLOC_COMPONENTS", .value = "-opencl"},
        {.name = "OCL_ICD_VENDORS", .value = folder.path},
    };
    sw_environment_lend(loans, SW_COUNT(loans));
    struct starpu_conf conf;
    starpu_conf_init(&conf);
    conf.precedence_over_environment_variables = 1;
    conf.sched_policy_name = NULL;
    conf.sched_policy = policy;
    conf.ncpus = n_workers;
    conf.ncuda = conf.nopencl = 0;
    if (attachment->driver)
        attachment->driver->ask_starpu(&conf, attachment->index);
    conf.catch_signals = 0;
    int code = starpu_init(&conf);
    sw_environment_take_back(loans, SW_COUNT(loans));
    sw_remove_tree(folder.path);
    return code == 0 ? SW_OK : sw_fail(SW_ERR_RUNTIME, "StarPU did not start: %s", strerror(-code));
}

typedef struct binding {
    hwloc_topology_t topology;
    hwloc_const_bitmap_t cpus;
} binding;

static void bind_worker(void *argument)
{
    const binding *to = argument;
    hwloc_bitmap_t core = hwloc_bitmap_alloc();
    if (!core)
        return;
    sw_cores_pick(to->topology, to->cpus, starpu_worker_get_id(), core);
    if (hwloc_set_cpubind(to->topology, core, HWLOC_CPUBIND_THREAD) == 0)
        sw_policy_locate(starpu_worker_get_id(), to->topology, core);
    hwloc_bitmap_free(core);
}

/* The program's StarPU has placed its workers by itself. */
static void locate_workers(hwloc_topology_t topology)
{
    for (int worker = 0; worker < (int)starpu_worker_get_count(); worker++) {
        hwloc_bitmap_t cpus = sw_cpu_of(worker) >= 0 ? starpu_worker_get_hwloc_cpuset(worker) : NULL;
        if (cpus)
            sw_policy_locate(sw_cpu_of(worker), topology, cpus);
        hwloc_bitmap_free(cpus);
    }
}

static sw_status open_accelerator(sw_attachment *own, sw_watchdog *watchdog)
{
    enum starpu_worker_archtype type = (enum starpu_worker_archtype)own->driver->starpu_worker_type;
    int n_workers = starpu_worker_get_count_by_type(type);
    own->worker = n_workers == 1 ? starpu_worker_get_by_type(type, 0) : -1;
    if (own->worker < 0 || starpu_worker_get_devid(own->worker) != own->index)
        return sw_fail(SW_ERR_RUNTIME,
                       "StarPU is running with %d %s workers, but must have one, on device %d", n_workers,
                       own->device->name, own->index);
    own->node = starpu_worker_get_memory_node((unsigned)own->worker);
    sw_status status = sw_accelerator_open(own->device, own->index);
    return status == SW_OK ? sw_queues_create(own, watchdog, &own->queues)
                           : sw_fail(status, "the %s device '%s' cannot be used: %s", own->device->name,
                                     own->accelerator.name, sw_last_error());
}

static sw_status start_threads(sw_runtime *runtime, sw_transport *transport, binding *rank, int n_cores)
{
    if (has_lost_device && runtime->attachment->driver)
        return sw_fail(SW_ERR_RUNTIME,
                       "the %s device has failed in this process, and only a new process can use it",
                       runtime->attachment->device->name);
    SW_TRY(sw_progress_thread_create(transport, runtime->watchdog, runtime->config, &runtime->progress));
    SW_TRY(sw_submitter_create(&runtime->submitter));
    if (starpu_is_initialized()) {
        /* This only counts one more user, so that the program's starpu_shutdown() leaves it running. */
        runtime->holds_starpu = starpu_init(NULL) == 0;
        locate_workers(rank->topology);
    } else {
        int n_workers = 0;
        SW_TRY(sw_runtime_count_workers(runtime->config, n_cores, &n_workers));
        SW_TRY(start_starpu(runtime->config, runtime->attachment, n_workers));
        runtime->holds_starpu = runtime->owns_starpu = true;
        if (n_workers > 1 && n_workers == sw_cores_in(rank->topology, rank->cpus) &&
            !runtime->attachment->driver)
            starpu_execute_on_each_worker(bind_worker, rank, STARPU_CPU);
    }
    if (starpu_cpu_worker_get_count() == 0)
        return sw_fail(SW_ERR_RUNTIME, "StarPU is running without a CPU worker");
    if (runtime->attachment->driver)
        SW_TRY(open_accelerator(runtime->attachment, runtime->watchdog));
    runtime->n_workers = (int)starpu_cpu_worker_get_count();
    sw_runtime_declare_codelets(runtime->attachment->driver);
    runtime->workers_may_submit = runtime->owns_starpu || !sw_environment_value(TASK_LIMIT);
    bool is_announced = runtime->owns_starpu || sw_policy_is_running();
    sw_idle_start(runtime, is_announced ? ANNOUNCED_NAP_S : UNANNOUNCED_NAP_S);
    return SW_OK;
}

sw_status sw_runtime_start(sw_runtime *runtime, sw_transport *transport, hwloc_topology_t topology,
                           hwloc_const_bitmap_t cpus, int n_cores)
{
    hwloc_bitmap_t before = hwloc_bitmap_alloc();
    if (!before)
        return sw_fail_memory("a set of cores");
    /* New threads inherit this one's binding, which the program then gets back. */
    bool bound = hwloc_get_cpubind(topology, before, HWLOC_CPUBIND_THREAD) == 0 &&
                 hwloc_set_cpubind(topology, cpus, HWLOC_CPUBIND_THREAD) == 0;
    sigset_t mask = sw_signals_block();
    sw_status status = start_threads(runtime, transport, &(binding){topology, cpus}, n_cores);
    sw_signals_restore(&mask);
    if (bound)
        hwloc_set_cpubind(topology, before, HWLOC_CPUBIND_THREAD);
    hwloc_bitmap_free(before);
    return status;
}

/* Returns whether it has failed. */
static bool close_accelerator(sw_attachment *own)
{
    bool has_failed = own->queues && (sw_queues_have_failed(own->queues) || own->driver->finish() != SW_OK);
    sw_queues_destroy(own->queues);
    own->queues = NULL;
    sw_accelerator_close(own->device);
    return has_failed;
}

/* StarPU's own summary for this variable counts each worker's tasks, but not by codelet. */
static bool wants_statistics(void)
{
    const char *value = sw_environment_value("STARPU_WORKER_STATS");
    int64_t number;
    return value && sw_parse_count(value, &number) && number > 0;
}

void sw_runtime_stop(sw_runtime *runtime)
{
    sw_submitter_destroy(runtime->submitter);
    if (runtime->n_workers > 0)
        sw_idle_stop();
    if (runtime->n_workers > 0 && wants_statistics())
        sw_named_codelets_show();
    sw_progress_thread_destroy(runtime->progress);
    sw_attachment *attachment = runtime->attachment;
    if (attachment && attachment->fabric)
        attachment->fabric->leave(sw_watchdog_has_failed(runtime->watchdog) ? 0 : FABRIC_PATIENCE_S);
    bool is_lost = attachment && attachment->driver && close_accelerator(attachment);
    has_lost_device |= is_lost;
    if (is_lost && runtime->owns_starpu)
        sw_idle_park();
    else if (runtime->holds_starpu)
        starpu_shutdown();
    *runtime = (sw_runtime){0};
}
