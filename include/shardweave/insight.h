/* Where a job's time and memory will go, and where they went. */
#ifndef SHARDWEAVE_INSIGHT_H
#define SHARDWEAVE_INSIGHT_H

#include <shardweave/trainer.h>

SW_BEGIN_DECLS

enum { SW_LINE_BYTES = 2048 };

/* ---- Before: no cluster, context or weights are needed ---- */

typedef struct sw_cluster {
    size_t size;
    int n_ranks;   /* 1 by default */
    int workers;   /* of each rank; by default what the settings say, or else this machine's share */
    double gflops; /* of one worker in matrix products; by default this machine is measured */
    double link_bytes_per_s; /* that a rank can send, or with several hosts a host; by default memory is
                                shared */
    int n_hosts;             /* with equal runs of the ranks; 1 by default */
} sw_cluster;

typedef struct sw_prediction {
    size_t size;
    double peak_mib;     /* resident, on the fullest rank. Of that: */
    double state_mib;    /* shards, optimizer state and weights that stay gathered */
    double gathered_mib; /* weights that come and go */
    double work_mib;     /* activations and gradients */
    double device_mib;   /* on the fullest accelerator, which then has those three */
    double step_s;       /* of the slowest rank. Of that: */
    double compute_s, wait_s;
    double sent_mib; /* by that rank in a step */
    double gflops;   /* as given or measured */
    int workers;
    int64_t n_tasks, n_collectives;
    char layout[SW_LINE_BYTES];  /* as sw_trainer_layout() */
    char choice[SW_LINE_BYTES];  /* as sw_trainer_choice() */
    char reasons[SW_LINE_BYTES]; /* as sw_trainer_reasons() */
} sw_prediction;

/* Makes the plan that sw_trainer_create() would, and simulates it. `settings` may be NULL, for those of the
 * environment. Without a SHARDWEAVE_MEMORY, each rank gets its part of this machine's memory if the job fits
 * in that, and otherwise what it needs to reshard every unit and keep one sample's activations. The graph
 * cannot change afterwards. */
SW_API sw_status sw_predict(sw_graph *graph, const sw_trainer_options *options, const sw_settings *settings,
                            const sw_cluster *cluster, sw_prediction *prediction);

/* ---- After ---- */

typedef struct sw_operation_time {
    char name[24];
    double seconds;
} sw_operation_time;

/* Times are for the average training step so far, on the average worker of the slowest rank: the one that
 * computed longest. */
typedef struct sw_summary {
    size_t size;
    int64_t n_steps;
    double step_s; /* the sum of the next three */
    double compute_s;
    double wait_s; /* asleep while a collective was in flight: exposed communication, and waiting for slower
                      ranks */
    double idle_s; /* the rest: nothing to do, and the runtime's overhead */
    int slowest_rank;
    char slowest_host[64];
    double most_wait_s; /* wait_s of the rank that has most of it */

    size_t n_operations; /* compute_s by operation, largest first */
    sw_operation_time operations[24];

    char advice[SW_LINE_BYTES]; /* the setting most worth changing, and why; empty if none would save 2% */

    /* The point-to-point messages that the busiest rank handed to MPI or NCCL in the average training step.
     * Copies within a rank are not messages. */
    double messages;
} sw_summary;

/* Collective. Waits for the steps in flight. */
SW_API sw_status sw_trainer_summarise(sw_trainer *trainer, sw_summary *summary);

/* One task of a step, as it ran on this rank. */
typedef struct sw_task_time {
    size_t size;
    const char *kind;      /* "unshard", "forward", "backward", "reduce-scatter", "norm" or "update" */
    const char *unit;      /* its name; both texts live as long as the trainer */
    int worker;            /* negative for a collective, which takes none */
    double start_s, end_s; /* since the earliest of the visited tasks started */
} sw_task_time;

typedef void sw_task_time_fn(void *user, const sw_task_time *task);

enum { SW_TIMELINE_TASKS = 65536 };

/* Waits for the steps in flight, then calls `visit` for each task of one of them, in all of its micro-batches
 * and in the order in which the tasks ended. If the step had more than SW_TIMELINE_TASKS tasks, the earliest
 * may be left out, but at least that many are visited. Times are always kept, but only for the two latest
 * steps or evaluations: an older ticket gives SW_ERR_STATE. */
SW_API sw_status sw_trainer_timeline(sw_trainer *trainer, sw_ticket ticket, sw_task_time_fn *visit,
                                     void *user);

/* Collective. Writes the trace that SHARDWEAVE_TRACE asks for with the steps so far, unless it has been
 * written. Destroying the trainer does the same, but cannot tell of a failure. */
SW_API sw_status sw_trainer_write_trace(sw_trainer *trainer);

SW_END_DECLS

#endif
