#include "sched/named_codelets.h"

#include "sched/runtime.h"

#include <stdio.h>

/* Names beyond this many share the last codelet of their memory. */
enum { MOST_NAMES = 128, NAME_BYTES = 48 };
static const char OTHER_NAME[] = "other";

typedef struct named_codelet {
    struct starpu_codelet codelet; /* it is first, so that a task's codelet leads here */
    struct starpu_perfmodel model;
    char name[NAME_BYTES];
    sw_correction corrections[SW_N_TASK_KINDS];
} named_codelet;

static struct {
    pthread_mutex_t adding;
    named_codelet at[2][MOST_NAMES]; /* the host's, and the accelerator's */
    atomic_int n[2];
    const sw_driver *driver;
    void (*function)(void *buffers[], void *run);

    sw_worker_speed speeds[STARPU_MAXCPUS];
    const struct starpu_perfmodel_arch *archs[STARPU_MAXCPUS];
    int n_cpus;
} codelets = {.adding = PTHREAD_MUTEX_INITIALIZER};

/* The CPU workers' architectures are equal in value, and StarPU 1.3 has no models by worker. But each worker
 * has its own copy, whose address tells them apart. Policies ask about one worker after another. */
static int cpu_of_arch(const struct starpu_perfmodel_arch *arch)
{
    static _Thread_local int cpu;
    for (int i = 0; i < codelets.n_cpus; i++) {
        cpu = (cpu + 1) % codelets.n_cpus;
        if (codelets.archs[cpu] == arch)
            return cpu;
    }
    return -1;
}

static sw_correction *correction_of(const struct starpu_task *task)
{
    return &((named_codelet *)task->cl)->corrections[((const sw_run *)task->cl_arg)->task->kind];
}

static double predict_us(struct starpu_task *task, struct starpu_perfmodel_arch *arch,
                         unsigned implementation)
{
    (void)implementation;
    const sw_run *run = task->cl_arg;
    const sw_task *planned = run->task;
    /* The program's own dmda would charge this time to one worker and credit it to another, without end. */
    if (sw_run_stays_open(run) && !run->runtime->owns_starpu)
        return 0;
    int cpu = planned->on_accelerator ? -1 : cpu_of_arch(arch);
    return 1e6 * (cpu < 0
                      ? planned->expected_s
                      : sw_worker_predict_s(&codelets.speeds[cpu], correction_of(task), planned->expected_s));
}

static void declare(named_codelet *named, bool on_accelerator)
{
    /* The program's StarPU may have the model from an earlier context, and keeps it until shutdown. */
    if (!named->model.is_init)
        named->model = (struct starpu_perfmodel){
            .type = STARPU_PER_ARCH, .arch_cost_function = predict_us, .symbol = named->name};
    named->codelet = (struct starpu_codelet){
        .nbuffers = STARPU_VARIABLE_NBUFFERS, .model = &named->model, .name = named->name};
    if (!on_accelerator) {
        named->codelet.where = STARPU_CPU;
        named->codelet.cpu_funcs[0] = codelets.function;
    } else if (codelets.driver) {
        codelets.driver->declare(&named->codelet, codelets.function);
    }
    for (int kind = 0; kind < SW_N_TASK_KINDS; kind++)
        named->corrections[kind] = 0;
}

void sw_named_codelets_declare(const sw_driver *driver, void (*function)(void *buffers[], void *run))
{
    codelets.driver = driver;
    codelets.function = function;
    for (int on_accelerator = 0; on_accelerator < 2; on_accelerator++)
        for (int i = 0; i < codelets.n[on_accelerator]; i++)
            declare(&codelets.at[on_accelerator][i], on_accelerator);
    codelets.n_cpus = (int)starpu_cpu_worker_get_count();
    for (int cpu = 0; cpu < codelets.n_cpus; cpu++)
        codelets.archs[cpu] = starpu_worker_get_perf_archtype(
            starpu_worker_get_by_devid(STARPU_CPU_WORKER, cpu), STARPU_NMAX_SCHED_CTXS);
    sw_worker_speeds_reset(codelets.speeds, codelets.n_cpus);
}

static named_codelet *find(const char *name, bool on_accelerator)
{
    named_codelet *table = codelets.at[on_accelerator];
    int n = codelets.n[on_accelerator];
    for (int i = 0; i < n; i++)
        if (strncmp(table[i].name, name, NAME_BYTES - 1) == 0)
            return &table[i];
    return n == MOST_NAMES ? &table[n - 1] : NULL;
}

struct starpu_codelet *sw_named_codelet(const sw_task *task)
{
    const char *name = task->name && task->kind != SW_UPDATE ? task->name : sw_task_kind_name(task->kind);
    named_codelet *named = find(name, task->on_accelerator);
    if (named)
        return &named->codelet;
    pthread_mutex_lock(&codelets.adding);
    named = find(name, task->on_accelerator);
    if (!named) {
        int n = codelets.n[task->on_accelerator];
        named = &codelets.at[task->on_accelerator][n];
        snprintf(named->name, sizeof named->name, "%s", n + 1 < MOST_NAMES ? name : OTHER_NAME);
        declare(named, task->on_accelerator);
        codelets.n[task->on_accelerator] = n + 1;
    }
    pthread_mutex_unlock(&codelets.adding);
    return &named->codelet;
}

const sw_run *sw_run_of(const struct starpu_task *task)
{
    return (uintptr_t)task->cl - (uintptr_t)codelets.at < sizeof codelets.at ? task->cl_arg : NULL;
}

void sw_named_codelets_note(const struct starpu_task *task, int cpu, double taken_s)
{
    sw_worker_speeds_note(codelets.speeds, codelets.n_cpus, cpu, correction_of(task),
                          sw_run_of(task)->task->expected_s, taken_s);
}

void sw_named_codelets_show(void)
{
    for (int on_accelerator = 0; on_accelerator < 2; on_accelerator++)
        for (int i = 0; i < codelets.n[on_accelerator]; i++)
            starpu_codelet_display_stats(&codelets.at[on_accelerator][i].codelet);
}

const sw_worker_speed *sw_cpu_speeds(void)
{
    return codelets.speeds;
}
