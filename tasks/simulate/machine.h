/* A rank's machine, assumed or measured, and how long it takes over a call or a task. */
#ifndef SW_TASKS_SIMULATE_MACHINE_H
#define SW_TASKS_SIMULATE_MACHINE_H

#include "tasks/plan/plan.h"

/* The part of a link's rate that carries data: a frame of 1514 bytes has 66 of Ethernet's, IP's and TCP's. */
#define SW_LINK_EFFICIENCY (1448.0 / 1514)

/* The way by which messages reach some of a rank's peers. */
typedef struct sw_channel {
    double bytes_per_s; /* in each direction */
    double latency_s;
    double message_s, byte_s; /* of the progress thread's time at each end, for a message and for a byte */
} sw_channel;

typedef struct sw_machine {
    sw_speed cpu,
        worker; /* of one of the host's workers, and of one on the rank's device, which may be the same */
    double bus_bytes_per_s; /* between the host and the accelerator, in each direction */
    sw_channel memory;      /* to the ranks of the same host */
    sw_channel link;        /* to other hosts; the host's ranks share it */
    bool has_own_link;      /* the rank shares its link with no other, and sends all its messages over it */
    bool link_is_symmetric; /* it limits what the host receives, and not only what it sends */
    double poll_s;          /* how often the progress thread looks while every worker is busy */
} sw_machine;

/* Returns the machine that the priorities assume, so that they depend neither on a timing nor on a setting
 * that may differ between ranks. */
sw_machine sw_nominal_machine(const sw_device *device);

/* Returns the nearest of 1 Gbit/s, 100 Mbit/s, 10 Mbit/s and so on, or 0 if the nominal link is nearer. The
 * usual rates lie far from where the result changes, so a measurement's noise does not show in it. */
double sw_round_slow_link(double bytes_per_s);

/* Returns the machine that the budget's search assumes: the nominal one, with the job's slow link. */
sw_machine sw_search_machine(const sw_job *job);

/* Returns the machine of a rank whose workers on `device` have this speed. Where those are an accelerator's,
 * `cpu` is the speed of the host's. `link_bytes_per_s` may be 0 if there is no other host. */
sw_machine sw_machine_of(const sw_job *job, sw_speed worker, sw_speed cpu, double link_bytes_per_s);

/* Returns the seconds that a worker of this speed spends in a call, of which it does only the part `fill`. */
double sw_call_s(const sw_planned_call *call, const sw_speed *speed, double fill);

/* Returns the seconds that the runtime spends on a task or on each of its slices, besides its calls or its
 * messages. */
double sw_overhead_s(const sw_task *task);

/* Returns the seconds that a task or one of its slices takes, or a collective with the link to itself. */
double sw_task_s(const sw_plan *plan, const sw_planned_task *task, const sw_machine *machine);

#endif
