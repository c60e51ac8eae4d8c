/* These calls predict the time and the memory that a job will take, and report where its time went. */
#ifndef SHARDWEAVE_INSIGHT_H
#define SHARDWEAVE_INSIGHT_H

#include <shardweave/trainer.h>

SW_BEGIN_DECLS

enum { SW_LINE_BYTES = 2048 };

/* ---- Predicting a run. No weights are needed, and the cluster need not exist. ---- */

/* These are a worker's speeds in each kind of kernel, as multiples of its group's `gflops`. A rate that is
 * left at 0 keeps the usual proportion to the products. */
typedef struct sw_kernel_rates {
    /* These three are flops for each flop of `gflops`. The third is for element-wise functions like GELU. */
    double products, attention, elements;

    /* These two are bytes for each flop of `gflops`, in a plain pass through memory and in an update. */
    double memory, update;
} sw_kernel_rates;

/* A group describes hosts that are alike. A field that is left at 0 takes the value of the sw_cluster, or
 * else of the settings. */
typedef struct sw_host_group {
    size_t size;
    int count;               /* The group has this many hosts, or 1 by default. */
    int n_ranks;             /* Each host has this many ranks, or 1 by default. */
    int workers;             /* Each rank has this many CPU workers. */
    const char *device;      /* This is "cpu", "cuda" or "opencl". */
    double gflops;           /* One CPU worker, or the accelerator, multiplies matrices at this speed. */
    double link_bytes_per_s; /* Each host can send this much. */

    /* These are each rank's budgets, as SHARDWEAVE_MEMORY and SHARDWEAVE_DEVICE_MEMORY would state them. */
    int64_t memory_bytes, device_memory_bytes;

    /* Set this if those budgets are what the ranks get when nothing is stated. The settings then override
     * them, and the shards follow them only if equal shards would not fit. */
    bool memory_is_default;

    /* Set this if these ranks share a host with the group before. Both groups must be a single host. */
    bool same_host;

    /* Set this if a host can receive no faster than it sends, as on Ethernet. Otherwise only sending is
     * limited. */
    bool link_is_symmetric;

    sw_kernel_rates fp32, bf16; /* The job's precision decides which of these applies. */
} sw_host_group;

/* A cluster has equal hosts, unless `groups` describes them. */
typedef struct sw_cluster {
    size_t size;
    int n_ranks; /* The default is 1. */

    /* Each rank has this many workers. By default it has what the settings say, or else its share of this
     * machine's cores. */
    int workers;

    /* One worker multiplies matrices at this speed. By default this machine is measured. */
    double gflops;

    /* Each host can send this much, Ethernet's and TCP's headers included. With one host and no groups, each
     * rank can send this much data. By default all ranks share memory. */
    double link_bytes_per_s;

    int n_hosts; /* The hosts take equal runs of the ranks. The default is 1. */

    /* Ranks are numbered through the groups, host by host. With groups, `n_ranks` and `n_hosts` must be 0. */
    const sw_host_group *groups;
    size_t n_groups;

    double link_latency_s; /* The default is 50 microseconds. */

    /* If this is set, it is called with the number of plans that have been made and an estimate of how many
     * there will be. The two are equal only in the last call of a prediction that succeeds. */
    sw_progress_fn *progress;
    void *progress_user;
} sw_cluster;

typedef struct sw_prediction {
    size_t size;
    double peak_mib;     /* This is the fullest rank's resident memory, which includes the next three. */
    double state_mib;    /* This holds shards, optimizer state and weights that stay gathered. */
    double gathered_mib; /* This holds weights that are gathered for a while. */
    double work_mib;     /* This holds activations and gradients. */
    double device_mib;   /* This is the fullest accelerator's memory, which then holds those three. */

    /* A step takes `step_s`. The average worker of the rank that computes longest spends `compute_s` of that
     * computing, and `wait_s` is the rest. */
    double step_s, compute_s, wait_s;

    double sent_mib; /* The busiest rank sends this much in a step. */
    double gflops;   /* This is the speed of one of rank 0's workers, as it was given or measured. */
    int workers;     /* Rank 0 has this many. */

    /* Rank 0 submits this many in a step. Each round of a collective counts as one. */
    int64_t n_tasks, n_collectives;

    /* These are what sw_trainer_layout(), sw_trainer_choice() and sw_trainer_reasons() would give on rank 0.
     */
    char layout[SW_LINE_BYTES], choice[SW_LINE_BYTES], reasons[SW_LINE_BYTES];

    /* The busiest rank sends this many messages to other ranks in a step. On more than 64 ranks, that is the
     * busiest of the ranks that were played. */
    int64_t n_messages;

    int n_ranks, n_hosts;
    int n_ranks_played; /* The simulation played this many ranks, which stood for the others too. */

    /* This is empty unless no memory was stated and the job does not fit hosts like this one. It is then the
     * message with which sw_trainer_create() would refuse the job there. */
    char refusal[SW_LINE_BYTES];

    /* These are for a step of the busiest accelerator, and 0 without one: its kernels and calls of libraries,
     * the bytes of their operands, and the tasks that compute on its host, besides the step's decision. */
    int64_t n_launches;
    double moved_mib;
    int64_t n_host_tasks;

    /* This is "cudnn" if all attention on CUDA devices goes there, "own" if not, and empty without such a
     * device. */
    char attention[8];
} sw_prediction;

/* Makes the choices and the plans that sw_trainer_create() would make on a cluster, and simulates a step.
 * `settings` may be NULL, for those of the environment. The graph cannot change afterwards.
 *
 * A job that does not fit its stated memory fails with SW_ERR_MEMORY, and the message says what would make it
 * fit. If neither the cluster nor the settings state any, each rank gets its part of a host like this one. A
 * job that does not fit in that is predicted with every unit resharded and one sample at a time. */
SW_API sw_status sw_predict(sw_graph *graph, const sw_trainer_options *options, const sw_settings *settings,
                            const sw_cluster *cluster, sw_prediction *prediction);

/* Tells only whether the job fits the cluster's memory, with plain sharding unless a mesh is given. It
 * measures nothing and makes only a few plans, so it is much quicker than sw_predict(). */
SW_API sw_status sw_predict_fit(sw_graph *graph, const sw_trainer_options *options,
                                const sw_settings *settings, const sw_cluster *cluster, bool *fits);

/* The line has no newline at its end, and lives until the function returns. */
typedef void sw_line_fn(void *user, const char *line);

/* Makes the same choices as sw_predict(), and calls `visit` for each line of a printout of what one pass of
 * the planner makes for one rank. The passes are "lower", "place", "schedule", "tile", "route", "group" and
 * "allocate", and any other name, or a rank that the cluster lacks, gives SW_ERR_SETTING. The printout is for
 * people, and may change in any release. It has the names of the graph's units and parameters byte for byte,
 * so a program that shows it on a terminal should replace control characters. */
SW_API sw_status sw_predict_dump(sw_graph *graph, const sw_trainer_options *options,
                                 const sw_settings *settings, const sw_cluster *cluster, const char *pass,
                                 int rank, sw_line_fn *visit, void *user);

typedef void sw_host_group_fn(void *user, const sw_host_group *group);

/* Collective. Times the job's workers and links, and calls `visit` for each group of its hosts. Together the
 * groups describe this job's cluster to sw_predict(). `visit` may be NULL. */
SW_API sw_status sw_context_describe_hosts(sw_context *context, sw_host_group_fn *visit, void *user);

/* ---- Looking back on a run ---- */

typedef struct sw_operation_time {
    char name[24];
    double seconds;
} sw_operation_time;

/* The times are for the average training step so far, on the average worker of the slowest rank. That is the
 * rank that computed longest. */
typedef struct sw_summary {
    size_t size;
    int64_t n_steps;
    double step_s; /* This is the sum of the next three. */
    double compute_s;

    /* The worker slept this long while a collective was in flight, waiting for the link or a slower rank. */
    double wait_s;

    double idle_s; /* The rest is time with nothing to do, and the runtime's overhead. */
    int slowest_rank;
    char slowest_host[64];
    double most_wait_s; /* This is the largest `wait_s` of any rank. */

    /* These divide `compute_s` by operation, with the largest first. */
    size_t n_operations;
    sw_operation_time operations[24];

    /* This names the setting that is most worth changing, and says why. It is empty if none would save 2%. */
    char advice[SW_LINE_BYTES];

    /* The busiest rank handed this many point-to-point messages to MPI or NCCL in the average training step.
     * Copies within a rank are not messages. */
    double messages;
} sw_summary;

/* Collective. Waits for the steps in flight, and fills in the summary. */
SW_API sw_status sw_trainer_summarise(sw_trainer *trainer, sw_summary *summary);

/* This describes one task of a step, as it ran on this rank. Its texts live as long as the trainer. */
typedef struct sw_task_time {
    size_t size;
    const char *kind; /* This is "unshard", "forward", "backward", "reduce-scatter", "norm" or "update". */
    const char *unit; /* This is the name of the task's unit. */
    int worker;       /* It is negative for a collective, which takes no worker. */
    double start_s, end_s; /* These count from the start of the earliest task that is visited. */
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
