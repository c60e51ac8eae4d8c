/* Where the steps' time went, and what would shorten them most. */
#include "tasks/trainer/trainer.h"

#include "base/text.h"
#include "tasks/choice/search.h"
#include "tasks/choice/trial.h"

#include <malloc.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

/* ---- One rank's times ---- */

static int longest_first(const void *left, const void *right)
{
    const struct sw_operation_time *a = left, *b = right;
    return (a->seconds < b->seconds) - (a->seconds > b->seconds);
}

static void add_operation(sw_summary *summary, const char *name, double seconds)
{
    struct sw_operation_time *entry = summary->operations, *end = entry + summary->n_operations;
    while (entry < end && strncmp(entry->name, name, sizeof entry->name - 1) != 0)
        entry++;
    if (entry == summary->operations + SW_COUNT(summary->operations)) {
        snprintf((--entry)->name, sizeof entry->name, "others");
    } else if (entry == end) {
        snprintf(entry->name, sizeof entry->name, "%s", name);
        summary->n_operations++;
    }
    entry->seconds += seconds;
    summary->compute_s += seconds;
}

static void summarise_own(const sw_trainer *trainer, sw_summary *summary)
{
    const sw_context *context = trainer->context;
    double n_steps = (double)sw_max(trainer->totals.n_steps, 1);
    *summary = (sw_summary){.n_steps = trainer->totals.n_steps, .slowest_rank = context->rank};
    memcpy(summary->slowest_host, context->localities[context->rank].host, sizeof summary->slowest_host);
    for (const sw_workplace *place = trainer->workplaces; place < trainer->workplaces + trainer->n_workplaces;
         place++) /* beside an accelerator, the host's work is not the step's time */
        for (size_t i = 0; i < SW_COUNT(place->times) && place->times[i].name &&
                           place->worker->device == trainer->job.device;
             i++)
            add_operation(summary, place->times[i].name,
                          place->times[i].seconds / n_steps / trainer->job.n_workers);
    qsort(summary->operations, summary->n_operations, sizeof *summary->operations, longest_first);
    summary->wait_s = trainer->totals.wait_s / n_steps;
    summary->idle_s = fmax(0, trainer->totals.step_s / n_steps - summary->compute_s - summary->wait_s);
    summary->step_s = summary->compute_s + summary->wait_s + summary->idle_s;
}

/* ---- Advice: each remedy comes with an estimate of the time that it saves ---- */

typedef struct adviser {
    const sw_trainer *trainer;
    sw_summary *summary;
    double best_s;
} adviser;

/* True, with the advice cleared for writing, if this remedy is the best so far. */
static bool wins(adviser *a, double saved_s)
{
    if (saved_s <= a->best_s)
        return false;
    a->best_s = saved_s;
    a->summary->advice[0] = '\0';
    return true;
}

#define ADVISE(a, saved_s, ...)                                                                              \
    do {                                                                                                     \
        if (wins(a, saved_s))                                                                                \
            sw_append((a)->summary->advice, sizeof(a)->summary->advice, __VA_ARGS__);                        \
    } while (0)

/* A trial that fails takes for ever, and so is never advised. */
static sw_trial try_choice(const adviser *a, const sw_job *job, sw_choice choice, const sw_machine *machine)
{
    sw_trial trial;
    if (sw_try_choice(job, a->trainer->context->rank, choice, machine, &trial) != SW_OK)
        trial.timing.step_s = INFINITY;
    return trial;
}

static sw_timing time_own_plan(const adviser *a, const sw_machine *machine)
{
    const sw_trainer *trainer = a->trainer;
    sw_timing timing = {0};
    if (sw_simulate_alone(&trainer->job, trainer->context->rank, &trainer->plan, machine, &timing) != SW_OK)
        timing.step_s = INFINITY;
    return timing;
}

/* The machine on which the simulator gives the times that were measured: the workers' speed follows from the
 * compute time, and the link's is found by bisection. */
static sw_machine fit_machine(const adviser *a)
{
    sw_machine machine = sw_nominal_machine(a->trainer->job.device);
    double faster = time_own_plan(a, &machine).compute_s / a->summary->compute_s;
    machine.cpu = machine.worker = sw_speed_times(machine.worker, faster);
    machine.link.byte_s = 0;
    double slow = 1e4, fast = 1e12;
    for (int i = 0; i < 12; i++) {
        machine.link.bytes_per_s = sqrt(slow * fast);
        sw_timing timing = time_own_plan(a, &machine);
        *(timing.step_s - timing.compute_s > a->summary->wait_s ? &slow : &fast) = machine.link.bytes_per_s;
    }
    return machine;
}

/* The time that another plan would save, and the memory that it would take. */
static double try_instead(const adviser *a, const sw_job *job, sw_choice choice, const sw_machine *machine,
                          int64_t *mib)
{
    const sw_trainer *trainer = a->trainer;
    sw_trial trial = try_choice(a, job, choice, machine);
    *mib = sw_round_up((trainer->process_bytes + trial.peak_bytes) / SW_MIB * 21 / 20, 10);
    double saved_s = time_own_plan(a, machine).step_s - trial.timing.step_s;
    return isfinite(saved_s) ? saved_s : 0;
}

static void advise_on_plan(adviser *a)
{
    const sw_job *job = &a->trainer->job;
    const sw_config *config = job->config;
    sw_choice now = a->trainer->plan.choice;
    malloc_trim(0); /* the trial plans take the room that saving has freed, perhaps on another thread */
    sw_machine machine = fit_machine(a);
    const struct {
        bool applies;
        sw_choice choice;
        const char *advice;
    } saved_layout[] = {
        {config->prefetch != SW_AUTO,
         {now.micro_batch, now.prefetch + 2, now.reshard, now.recompute},
         "SHARDWEAVE_PREFETCH=auto, or a larger number: workers wait for weights that could have been on "
         "their way"},
        {config->reshard > 0,
         {now.micro_batch, now.prefetch, 0, now.recompute},
         "SHARDWEAVE_RESHARD=auto: weights that stay gathered need not cross the link twice"},
        {config->recompute.whole != SW_AUTO,
         {now.micro_batch, now.prefetch, now.reshard, {0, 0}},
         "SHARDWEAVE_RECOMPUTE=auto: activations that are kept need not be computed twice"},
        {job->micro_batch != SW_AUTO && !sw_job_packs(job),
         {sw_job_most_samples(job), now.prefetch, now.reshard, now.recompute},
         "SHARDWEAVE_MICRO_BATCH=auto, and no --micro-batch: every micro-batch sends all the gradients"},
    };
    int64_t mib = 0, budget_mib = a->trainer->context->budget_bytes / SW_MIB;
    for (size_t i = 0; i < SW_COUNT(saved_layout); i++) {
        double saved_s =
            saved_layout[i].applies ? try_instead(a, job, saved_layout[i].choice, &machine, &mib) : 0;
        ADVISE(a, mib <= budget_mib ? saved_s : 0, "%s", saved_layout[i].advice);
    }
    double saved_s = try_instead(a, job, sw_fastest_choice(job), &machine, &mib);
    ADVISE(a, mib > budget_mib ? saved_s : 0, "SHARDWEAVE_MEMORY=%lldM: the budget holds the plan back",
           (long long)mib);
    sw_job bf16_wire = *job;
    bf16_wire.wire = SW_BF16;
    if (job->wire != SW_BF16)
        ADVISE(
            a, try_instead(a, &bf16_wire, now, &machine, &mib),
            "SHARDWEAVE_WIRE=bf16: gradients would take half as long on the link, at some cost in accuracy");
}

static void advise(const sw_trainer *trainer, sw_summary *summary, double least_compute_s)
{
    const sw_context *context = trainer->context;
    adviser a = {trainer, summary, 0.02 * summary->step_s};
    if (summary->compute_s == 0)
        return;
    int n_workers = trainer->job.n_workers, n_cores = (int)sw_min(context->n_cores, STARPU_MAXCPUS);
    bool on_cpu = !trainer->job.device->driver; /* the simulator knows too little of the others */
    ADVISE(&a, on_cpu ? summary->compute_s * (1 - (double)n_workers / n_cores) : 0,
           "SHARDWEAVE_WORKERS=%d: rank %d leaves some of its cores unused", n_cores, context->rank);
    if (summary->compute_s > 1.15 * least_compute_s && !sw_job_adapts(&trainer->job))
        ADVISE(&a, (summary->compute_s - least_compute_s) / 2,
               "--shares, with less for rank %d: it computes %.1f times as long as the quickest rank",
               context->rank, summary->compute_s / fmax(least_compute_s, 0.01 * summary->compute_s));
    if (on_cpu)
        advise_on_plan(&a);
    if (*summary->advice)
        sw_append(summary->advice, sizeof summary->advice, " (about %.0f%% of a step)",
                  100 * a.best_s / summary->step_s);
}

/* ---- The job's ---- */

sw_status sw_trainer_summarise(sw_trainer *trainer, sw_summary *summary)
{
    SW_WITH_TURN;
    if (!trainer)
        return sw_fail(SW_ERR_ARGUMENT, "sw_trainer_summarise: the trainer is NULL");
    sw_context *context = trainer->context;
    SW_TRY(sw_context_meet(context, SW_IN_SUMMARY, trainer->serial, SW_OK));
    SW_TRY(sw_steps_drain(trainer));
    sw_summary ours;
    summarise_own(trainer, &ours);

    /* The times are in microseconds, and the first also carries the rank. */
    enum { SLOWEST, QUICKEST, MOST_WAIT, MOST_SENT, N };
    int64_t compute_us = (int64_t)(ours.compute_s * 1e6);
    int64_t over_ranks[N] = {compute_us * context->n_ranks + context->rank, -compute_us,
                             (int64_t)(ours.wait_s * 1e6), trainer->totals.n_sent};
    SW_TRY(sw_context_break(context, sw_transport_max(context->transport, over_ranks, N)));
    int slowest = (int)(over_ranks[SLOWEST] % context->n_ranks);
    ours.most_wait_s = (double)over_ranks[MOST_WAIT] * 1e-6;
    ours.messages = (double)over_ranks[MOST_SENT] / (double)sw_max(ours.n_steps, 1);
    if (context->rank == slowest)
        advise(trainer, &ours, (double)-over_ranks[QUICKEST] * 1e-6);
    SW_TRY(
        sw_context_break(context, sw_transport_broadcast(context->transport, slowest, &ours, sizeof ours)));
    return sw_struct_export(summary, &ours, sizeof ours, "sw_summary");
}
