/* The codelets that tie a plan to one particular step: they feed its batch, judge it and apply it. */
#ifndef SW_TASKS_PROGRAM_STEP_CODELETS_H
#define SW_TASKS_PROGRAM_STEP_CODELETS_H

#include "tasks/program/job.h"
#include "tasks/program/load.h"

#include <stdatomic.h>

typedef enum sw_step_phase { SW_WHOLE_STEP, SW_BACKWARD_ALONE, SW_UPDATE_ALONE } sw_step_phase;

/* The first training step to have failed, while it holds back those behind it. Decisions set it. */
typedef struct sw_halt {
    _Atomic sw_ticket ticket; /* 0 for none; it is set last */
    sw_error failure;
    int64_t failed_step, n_taken;
} sw_halt;

/* What a call's `step` points to. The first paragraph does not change while the step is in flight. */
typedef struct sw_step_data {
    int64_t n_samples, first_sample; /* of the job's batch, and this rank's first */
    void **inputs;                   /* this rank's samples of each */
    double *lr;                      /* by group */
    sw_ticket ticket;
    int64_t number;                   /* among training steps */
    sw_halt *halt;                    /* the trainer's */
    double counts[SW_MAX_LOSS_TERMS]; /* this rank's, by term, if the loss has several */
    sw_step_phase phase;
    bool takes_requests;
    double earlier_wait_s;       /* in the step that had this record before */
    int64_t peak_resident_bytes; /* at its submission, or 0 if the report is to look */

    /* These are for adaptive shares. With fixed ones, the pointers are NULL. */
    bool may_adapt;             /* it trains, and the program asked for its samples */
    double n_own_samples;       /* as a load counts them */
    _Atomic int64_t samples_ns; /* of this rank's average worker, so far */
    _Atomic int64_t *fixed_ns;  /* the trainer's, as an update ends after its step's report */
    sw_load *loads;             /* by share */
    bool has_loads;             /* the decision has set them, and every rank may adapt */

    atomic_flag failing; /* set by whoever writes `failure` */
    sw_error failure;    /* this rank's first */

    sw_step_result result; /* but for its times */
    sw_error outcome;      /* the job's first failure */

    /* One in an update, after the ranks have reported. It waits for the next step that has this record. */
    atomic_bool failed_late;
    sw_error late_failure;

    struct sw_gradient_status { /* once the step has ended */
        bool exists, awaits_update;
        double count;       /* that it has yet to be divided by */
        bool rewritten;     /* by the caller, and then: */
        double sum_squares; /* this rank's part */
    } gradient;
} sw_step_data;

/* Makes this thread's latest error the step's, unless it has one. */
void sw_step_fail(sw_step_data *step, sw_status status);

/* Returns the failure of one of the step's updates, once. */
sw_status sw_step_take_late_failure(sw_step_data *step);

/* What a process asks of the job. The next training step to end tells all ranks. */
enum { SW_REQUEST_STOP = 1, SW_REQUEST_SAVE = 2 };
void sw_request(unsigned requests);
void sw_withdraw_requests(unsigned requests);

/* What each rank tells the others at the end of a step. */
typedef struct sw_report {
    double sum_squares; /* of its gradient shards, before any scaling */
    double peak_rss_mib, earlier_wait_s;
    sw_load load; /* its count of samples is negative if the shares are not to follow this step */
    uint32_t requests;
    int32_t status;
    char message[280];
    sw_tally tallies[]; /* one for each term of the loss */
} sw_report;

static inline int64_t sw_tally_offset(int term)
{
    return (int64_t)(sizeof(sw_report) + (size_t)term * sizeof(sw_tally));
}

static inline int64_t sw_report_bytes(const sw_job *job)
{
    return sw_tally_offset(job->graph->loss.n_terms);
}

/* What the updates need to know. It lives from step to step. */
typedef struct sw_decision {
    double gradient_scale, gradient_limit;
    int32_t apply;
    int32_t n_not_finite; /* steps in a row */
} sw_decision;

/* Where the counters of a group's optimizer, or of its stand-in, begin among all the floats. */
static inline int64_t sw_counters_at(size_t group, bool stand_in)
{
    return (int64_t)(2 * group + stand_in) * SW_MAX_COUNTERS;
}

static inline int64_t sw_counters_of(const sw_membership *membership)
{
    return sw_counters_at(membership->group, membership->stands_in);
}

extern const sw_codelet sw_feed_codelet;           /* batch; attributes: the input's sw_value */
extern const sw_codelet sw_report_squares_codelet; /* report, one block's sum of squares */
extern const sw_codelet sw_report_codelet;         /* report */

/* Counts are doubles, one for each term of the loss. Attributes: the job. */
extern const sw_codelet sw_own_counts_codelet; /* this rank's counts */
extern const sw_codelet sw_sum_counts_codelet; /* the job's counts, all ranks' */

/* Decision, all reports, all counters; in evaluation only the reports. Attributes: the job. */
extern const sw_codelet sw_decision_codelet;

/* These three have the operands below, as far as they need them. Attributes: the parameter's membership.
 * The last of the shared operands that is there says which round an offer or a transform is for. */
extern const sw_codelet sw_offer_codelet, sw_transform_codelet, sw_update_codelet;
enum {
    SW_WEIGHT_OPERAND,
    SW_COMPUTE_COPY_OPERAND,
    SW_GRADIENT_OPERAND,
    SW_DECISION_OPERAND,
    SW_COUNTERS_OPERAND,
    SW_STATE_OPERANDS,
    SW_SHARED_OPERANDS = SW_STATE_OPERANDS + SW_MAX_STATES,
    SW_SCRATCH_OPERAND = SW_SHARED_OPERANDS + SW_MAX_ROUNDS,
    SW_N_UPDATE_OPERANDS
};

#endif
