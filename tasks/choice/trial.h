/* What a choice would cost in memory and time. */
#ifndef SW_TASKS_CHOICE_TRIAL_H
#define SW_TASKS_CHOICE_TRIAL_H

#include "tasks/simulate/simulate.h"

typedef struct sw_trial {
    int64_t peak_bytes; /* without the process's own */
    int64_t accelerator_bytes;
    sw_timing timing;
    bool is_too_large; /* for the job's most_list_bytes; then the rest is zero */
} sw_trial;

/* Of a batch on the fullest rank: the caller's copy, and one for each step in flight. */
int64_t sw_input_bytes(const sw_job *job);

/* Without a machine, only the memory is judged. */
sw_status sw_try_choice(const sw_job *job, int rank, sw_choice choice, const sw_machine *machine,
                        sw_trial *trial);

/* A process with the libraries loaded and started, for a job of this size, without MPI's shared memory. */
int64_t sw_typical_process_bytes(int n_ranks);

/* What the parsed manifest of the job's checkpoint takes, which a resumed run holds to its end. */
int64_t sw_manifest_bytes(const sw_job *job);

/* The most that running a plan adds to the process. That includes room for a manifest. */
int64_t sw_plan_peak_bytes(const sw_job *job, const sw_plan *plan);

/* All that it allocates on the accelerator, if there is one. */
int64_t sw_plan_accelerator_bytes(const sw_job *job, const sw_plan *plan);

#endif
