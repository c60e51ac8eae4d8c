/* A run: one submission of a task. Its owner keeps it in place until `done` is called. */
#ifndef SW_SCHED_RUN_H
#define SW_SCHED_RUN_H

#include "base/clock.h"
#include "sched/slots.h"

typedef struct sw_run sw_run;

/* What the runs of one step share. */
typedef struct sw_run_owner {
    sw_slots *slots;
    /* On a worker; not called for a collective, nor once the progress thread has failed. */
    void (*compute)(sw_run *run);
    /* Once the run has ended, on any thread. The run of a task's first slice ends after the others. */
    void (*done)(sw_run *run);
} sw_run_owner;

enum { SW_ON_PROGRESS_THREAD = -1 };

struct sw_run {
    const sw_task *task;
    sw_run_owner *owner;
    void **addresses;           /* room for one for each access; they are set before the run starts */
    const sw_message *messages; /* the task's, or as much of them as this run needs */
    size_t n_messages;

    /* The owner submits a task's slice 0. The runtime makes the runs of the others, which share its
     * addresses. */
    int32_t slice;

    /* What happened */
    int worker;
    int n_sent; /* messages that were handed to MPI or the fabric */
    double start_s, end_s;

    /* The runtime's own */
    struct sw_runtime *runtime;
    struct sw_progress_thread *progress;
    struct starpu_task *submitted; /* the task that holds the data */
    sw_marks needs;                /* of a collective, once it is pinned */
    uint64_t turn;                 /* of a collective, in their order */
    atomic_size_t n_unpinned;      /* of its accesses */
    sw_mark start_mark,
        end_mark;  /* around a launched run's work; the first is 0 unless it waited for a copy */
    char *staging; /* a collective's part of the staging area, if it has staged bytes */
    struct sw_pending *pending;
    struct sw_transfer *transfer;
    sw_run *next;
};

static inline sw_slot *sw_run_slot(const sw_run *run, size_t access)
{
    return &run->owner->slots->at[run->task->accesses[access].slot];
}

/* Tells whether the run's StarPU task stays open for other slices, and so may end on another worker. */
static inline bool sw_run_stays_open(const sw_run *run)
{
    return run->slice == 0 && run->task->n_slices > 1;
}

/* Returns the marks that the accelerator must pass before a run starts. Its slots must be in their memory. */
static inline sw_marks sw_run_needs(const sw_run *run)
{
    sw_marks needs = {0};
    for (size_t i = 0; i < run->task->n_accesses; i++)
        sw_slot_add_needs(sw_run_slot(run, i), run->task->on_accelerator, run->task->accesses[i].mode,
                          &needs);
    return needs;
}

/* As it starts. A collective gets the host's addresses, which are MPI's. */
static inline void sw_run_take_slots(sw_run *run)
{
    const sw_task *task = run->task;
    for (size_t i = 0; i < task->n_accesses; i++) {
        sw_slot *slot = sw_run_slot(run, i);
        run->addresses[i] = task->on_accelerator && !task->collective ? slot->address : slot->host;
        if (task->accesses[i].mode & SW_WRITES)
            slot->used_bytes = task->accesses[i].bytes;
    }
}

/* As it starts. `cpu` is its worker's number among the CPU workers, or -1 if it runs elsewhere. */
static inline void sw_run_note_writer(const sw_run *run, int cpu)
{
    double now_s = sw_now_s();
    for (size_t i = 0; i < run->task->n_accesses; i++)
        if (run->task->accesses[i].mode & SW_WRITES) {
            atomic_store_explicit(&sw_run_slot(run, i)->writer, cpu, memory_order_relaxed);
            atomic_store_explicit(&sw_run_slot(run, i)->written_s, now_s, memory_order_relaxed);
        }
}

/* Returns the CPU worker that wrote the newest of the inputs that such workers wrote, or -1 if there is none.
 */
static inline int sw_run_last_writer(const sw_run *run)
{
    int last = -1;
    double last_s = 0;
    for (size_t i = 0; i < run->task->n_accesses; i++) {
        const sw_slot *slot = sw_run_slot(run, i);
        int writer = atomic_load_explicit(&slot->writer, memory_order_relaxed);
        double written_s = atomic_load_explicit(&slot->written_s, memory_order_relaxed);
        if ((run->task->accesses[i].mode & SW_READS) && writer >= 0 && written_s > last_s) {
            last = writer;
            last_s = written_s;
        }
    }
    return last;
}

#endif
