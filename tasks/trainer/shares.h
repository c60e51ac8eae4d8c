/* Which samples each rank has in a step. With adaptive shares, that follows the ranks' reports.
 *
 * When step t is submitted, step t - 2 has ended on this rank, with every rank's load. The shares of step
 * t + 1 follow from the loads up to that one, so the ranks agree whatever their timing, and nobody waits. */
#ifndef SW_TASKS_TRAINER_SHARES_H
#define SW_TASKS_TRAINER_SHARES_H

#include "sched/run.h"
#include "tasks/trainer/balancer.h"

#include <shardweave/trainer.h>

struct sw_step;

/* It belongs to the program's thread, but for the atomic fields. */
typedef struct sw_shares {
    sw_balancer balancer; /* It is zeroed if the shares are fixed. */
    int64_t *firsts;      /* In the next step, share i has the units from firsts[i] up to firsts[i + 1]. */
    uint64_t digest;      /* Ranks compare this digest of `firsts`. */
    int64_t n_observed;
    double sample_cost; /* This is the cost of an average packed sample. */

    atomic_bool was_asked; /* The program has asked for its samples since the last training step. */
    atomic_bool is_news;   /* They have changed since it last asked. */

    /* The workers have spent this long on other work than samples since this rank's last report. */
    _Atomic int64_t fixed_ns;
} sw_shares;

/* Creates and destroys those of the trainer and of its steps. */
sw_status sw_shares_create(sw_trainer *trainer);
void sw_shares_destroy(sw_trainer *trainer);

/* Returns what the cost of a packed batch is divided by, in the form of the job's `first_samples`, and notes
 * that the program is being told its samples. */
const int64_t *sw_shares_for_packing(sw_trainer *trainer);

/* Gives a step its samples and its micro-batches, and after a training step moves on to the next one's
 * shares. Call it once for each step, on all ranks, when the step's record is free. It fails, on this rank
 * alone, if the program cannot know that these are its samples. */
sw_status sw_shares_assign(struct sw_step *step);

/* Returns a share's samples in a step, or in one of its micro-batches, unless they are packed. They may reach
 * beyond the end of a short batch. */
sw_range sw_step_share(const struct sw_step *step, int share);
sw_range sw_step_micro_batch(const struct sw_step *step, int share, int64_t index);

/* Adds the time of a run that has ended to this rank's load. Any thread may call it. */
void sw_shares_add_time(struct sw_step *step, const sw_run *run);

#endif
