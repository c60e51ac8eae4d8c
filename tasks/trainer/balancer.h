/* The controller of adaptive shares: from how long the ranks were busy to the next step's shares.
 *
 * It reads no clock and sends nothing. Every rank gives its own copy the same loads in the same order, so all
 * arrive at the same shares. */
#ifndef SW_TASKS_TRAINER_BALANCER_H
#define SW_TASKS_TRAINER_BALANCER_H

#include "tasks/program/load.h"

/* A batch is divided in whole units. A unit is a sample, or a fraction of an average one if they are packed.
 */
typedef struct sw_balancer {
    int n_shares;
    int64_t units_per_sample;
    int64_t n_units;    /* of a batch */
    int64_t most_units; /* of one share */
    struct sw_balanced_share *shares;

    /* Steps are measured in periods, which are long enough to outlast a time slice. */
    int64_t n_periods; /* that have ended */
    double period_s;   /* of the current one, so far */

    /* A probe is a step in which a share that has had no samples gets one. */
    int64_t n_steps_since_probe;
    double since_probe_s;
} sw_balancer;

/* Share i starts with the units from firsts[i] up to firsts[i + 1], and none starts with over `most_units`.
 * Returns false if memory ran out. */
bool sw_balancer_create(sw_balancer *balancer, int n_shares, const int64_t *firsts, int64_t units_per_sample,
                        int64_t most_units);
void sw_balancer_free(sw_balancer *balancer);

/* Takes the loads of one step, by share. */
void sw_balancer_observe(sw_balancer *balancer, const sw_load *loads);

/* Divides the batch of one step, in the same form as above. Now and then the step is a probe, which shows
 * whether an idle share has recovered. */
void sw_balancer_divide(sw_balancer *balancer, int64_t *firsts);

#endif
