/* Optimizers: their options and state, as torch.optim names them, and their updates.
 *
 * An update is called on a run of one parameter's rows at a time. One that needs something of the other runs,
 * which may be on other ranks, lists rounds that come before it, and the planner supplies the exchanges. */
#ifndef SW_CODELETS_OPTIMIZERS_OPTIMIZER_H
#define SW_CODELETS_OPTIMIZERS_OPTIMIZER_H

#include "codelets/codelet.h"

enum { SW_MAX_OPTIONS = 12, SW_MAX_STATES = 3, SW_MAX_COUNTERS = 5, SW_MAX_ROUNDS = 2 };

/* Every optimizer's options begin with these, and its counters with the step. */
enum { SW_LR, SW_WEIGHT_DECAY, SW_MAXIMIZE, SW_FIRST_OWN_OPTION };
enum { SW_STEP_COUNTER, SW_FIRST_OWN_COUNTER };

/* The default of an option that follows from the others unless it is given. */
enum { SW_NOT_GIVEN = -1 };

typedef struct sw_option {
    const char *key;
    double fallback;
    enum {
        SW_FLAG,
        SW_NOT_NEGATIVE,
        SW_FRACTION, /* in [0, 1) */
        SW_UP_TO_ONE,
        SW_ANY_REAL,
        SW_WORD /* an index into the optimizer's `words` */
    } kind;
} sw_option;

/* An array that an optimizer keeps for each parameter. It starts as zeros. */
typedef struct sw_state {
    const char *name;
    enum {
        SW_PER_ELEMENT,
        SW_PER_VECTOR_ELEMENT, /* only with fewer than two axes; the next two only with more */
        SW_PER_ROW,            /* the last axis becomes 1 */
        SW_PER_COLUMN,         /* the one before it does */
    } extent;
    int if_option; /* it exists only if this own option is not zero */
} sw_state;

/* One call on a run of one parameter's rows. */
typedef struct sw_update {
    const sw_call *call;
    const double *options; /* with this step's learning rate */
    const float *counters;
    double step;          /* from 1, not counting skipped steps */
    float gradient_scale; /* normalisation, clipping by norm and the sign of `maximize` */
    float gradient_limit; /* of the scaled gradient's magnitude; infinite for none */

    const sw_shape *shape; /* of the whole parameter */
    int64_t n;             /* elements in the run */
    float *weight;
    uint16_t *compute_copy; /* NULL, or where the new weights go as bf16 */
    const float *gradient;
    float *states[SW_MAX_STATES];   /* the run's part of each; NULL for one that does not exist */
    sw_array shared[SW_MAX_ROUNDS]; /* what each earlier round gave, and where this round's offer goes */
} sw_update;

typedef struct sw_transform_cost {
    double flops;
    int64_t scratch_bytes;
} sw_transform_cost;

/* Each run makes an offer, and the offers of all the parameter's runs are put together in one of two ways. */
typedef struct sw_round {
    void (*offer[SW_N_DEVICE_KINDS])(const sw_update *update);

    /* Either each adds to so many fp32 sums, and all get the totals; */
    int64_t (*n_sums)(const sw_shape *shape);

    /* or each writes its rows of an array of the parameter's shape, in the products' type. One rank
     * transforms the whole, which it has in shared[0], and each run gets its rows back. */
    sw_status (*transform[SW_N_DEVICE_KINDS])(const sw_update *update, void *scratch);
    sw_transform_cost (*cost)(const double *options, const sw_shape *shape, sw_dtype dtype);
} sw_round;

typedef struct sw_optimizer_kind {
    const char *name;
    sw_option options[SW_MAX_OPTIONS];
    const char *const *words;                  /* up to a NULL */
    sw_status (*check)(const double *options); /* NULL if any combination is valid */
    sw_state states[SW_MAX_STATES];

    /* Single numbers that a whole group shares. They start as zeros, and those without a name are not state.
     * `advance`, if there is one, runs once before a step's updates, when the step has been counted. */
    const char *counters[SW_MAX_COUNTERS];
    void (*advance)(const double *options, float *counters);

    sw_round rounds[SW_MAX_ROUNDS];
    void (*update[SW_N_DEVICE_KINDS])(const sw_update *update);

    /* If set, this optimizer takes all but the hidden matrices: embedding tables, the head, and parameters
     * without exactly two axes. Its rate is the option `stand_in_lr`, or else what the function gives. */
    const struct sw_optimizer_kind *stand_in;
    int stand_in_lr;
    double (*default_stand_in_lr)(const double *options);
} sw_optimizer_kind;

typedef struct sw_optimizer {
    const sw_optimizer_kind *kind;
    double options[SW_MAX_OPTIONS];
    double lr_factor; /* its rate in a step is its group's times this, which is 1 except in a stand-in */
} sw_optimizer;

/* Reads "NAME[:key=value,...]". Given a `base`, the name may be left out, and the text then lists changes. */
sw_status sw_optimizer_parse(const char *text, const sw_optimizer *base, sw_optimizer *optimizer);

/* Returns the optimizer's stand-in, which has the same weight decay and `maximize` and a rate of its own. An
 * optimizer that needs none is returned as it is. */
sw_optimizer sw_optimizer_stand_in(const sw_optimizer *optimizer);

int sw_optimizer_n_rounds(const sw_optimizer *optimizer);

/* False if a parameter of this shape has no such state. A state whose first axis is not the parameter's is
 * `common`: every run keeps all of it. */
bool sw_state_shape(const sw_optimizer *optimizer, int state, sw_shape parameter, sw_shape *shape,
                    bool *common);

extern const sw_optimizer_kind sw_adadelta, sw_adafactor, sw_adagrad, sw_adam, sw_adamax, sw_adamw, sw_asgd,
    sw_muon, sw_nadam, sw_radam, sw_rmsprop, sw_rprop, sw_sgd;

#endif
