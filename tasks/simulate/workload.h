/* A workload: one rank's step as the simulator plays it, with each task and message priced for the rank's
 * machine. It is far smaller than the plan that it is made of, and does not refer to it.
 *
 * A workload runs from one step's decision to the next one's. It has these parts, in this order:
 *
 *   | norm, decision and updates | first micro-batch | one in between | last micro-batch | norm and decision
 * |
 *
 * A step of one or two micro-batches has only those, and in a longer one the second stands for all that lie
 * between the first and the last. */
#ifndef SW_TASKS_SIMULATE_WORKLOAD_H
#define SW_TASKS_SIMULATE_WORKLOAD_H

#include "tasks/simulate/launches.h"
#include "tasks/simulate/machine.h"

enum { SW_MICRO_BATCHES_PLAYED = 3, SW_MOST_WORKLOAD_PARTS = SW_MICRO_BATCHES_PLAYED + 2 };

/* What carries a task out. */
typedef enum sw_executor { SW_BY_CPU, SW_BY_ACCELERATOR, SW_BY_PROGRESS_THREAD, SW_N_EXECUTORS } sw_executor;

typedef struct sw_priced_task {
    float seconds; /* of a worker, for each slice; for a collective, of the progress thread besides its
                      messages */
    float bus_s;   /* in which its operands cross to its side of the bus first */
    int32_t priority;
    int32_t first_message, first_follower; /* each list ends where the next task's begins */
    int32_t n_before;                      /* tasks that it follows */
    int64_t round_id;
    int32_t n_slices; /* 0 counts as 1 */
    uint8_t executor, part;
    bool is_large; /* a collective that counts against those in flight */
} sw_priced_task;

typedef struct sw_priced_message {
    float wire_s, processor_s; /* of its channel, and of this rank's progress thread */
    int32_t peer;
    bool send, crosses_link;
    uint8_t exempt_percent; /* as in sw_message */
} sw_priced_message;

/* What a rank does in a whole step, with all of its micro-batches. */
typedef struct sw_step_totals {
    double busy_s[SW_N_EXECUTORS]; /* of the average CPU worker, and of the accelerator */
    double compute_s;              /* of those, the one for the rank's device */
    int64_t n_tasks, n_collectives;
    int64_t n_messages, sent_bytes; /* that it sends to other ranks */
    sw_launch_totals launches;
    int64_t n_host_tasks; /* that compute on the host of an accelerator, besides the step's decision */
} sw_step_totals;

typedef struct sw_workload {
    int rank, n_cpu_workers;
    bool has_accelerator;
    sw_machine machine;
    int64_t n_micro_batches; /* of a step */

    int32_t n_tasks;
    sw_priced_task *tasks; /* and one more, which ends the lists */
    int32_t *followers;
    SW_LIST(sw_priced_message) messages;
    int32_t decisions[2]; /* the tasks between whose ends a step lies */

    sw_step_totals totals;
    double repeated_busy_s; /* of the busier kind of worker, in the micro-batch that stands for others */
} sw_workload;

/* Prices a plan that has its priorities. Free the workload even after a failure. */
sw_status sw_workload_create(const sw_job *job, int rank, const sw_plan *plan, const sw_machine *machine,
                             sw_workload *workload);
void sw_workload_free(sw_workload *workload);

#endif
