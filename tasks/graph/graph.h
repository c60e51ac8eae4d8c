/* The graph, as the rest of the library sees it. */
#ifndef SW_TASKS_GRAPH_GRAPH_H
#define SW_TASKS_GRAPH_GRAPH_H

#include <shardweave/graph.h>

#include "codelets/op.h"
#include "mesh/stripe.h"

/* An axis as one or more sections of `groups` groups of `granule`; ranks take runs of the groups. */
typedef struct sw_splitting {
    int axis;
    int64_t groups; /* 0 for no split */
    int64_t granule;
} sw_splitting;

struct sw_value {
    sw_graph *graph;
    enum { SW_INPUT, SW_PARAMETER, SW_RESULT } kind;
    int32_t index;   /* among all values, which stand in an order that they can be computed in */
    int32_t ordinal; /* among the inputs, or the parameters */
    int32_t unit;
    int32_t identity; /* its index, or in a rank's part of a graph that of the original: random numbers go by
                         it */
    sw_signature signature; /* owns its name */

    sw_index_limit limit; /* of an input: the tightest that its users set */

    sw_init init; /* of a parameter */
    bool frozen;
    char *sharded_over; /* names of mesh dimensions; NULL for the default */
    sw_splitting split;
    sw_stripe stripe;      /* in a rank's part of a graph, where it is a part of the original */
    int64_t even_elements; /* likewise: its size if all parts were equal */

    sw_node node; /* of a result */
    sw_value *in[SW_MAX_INPUTS];

    bool has_cross_entropy; /* it is one, or is computed from one */

    /* Of an input that holds targets: a term of the loss that cannot tell what an ignored one counts for. */
    const sw_value *ambiguous_in;
};

/* The mean of a batched value, as a part of the loss. */
typedef struct sw_term {
    sw_value *value;
    const sw_value *targets; /* as the program declared them; NULL if every element counts */
    double weight;
    bool needs_mask; /* it has targets, but is no cross-entropy, whose backward pass would ignore by itself */
} sw_term;

typedef struct sw_loss {
    sw_term terms[SW_MAX_LOSS_TERMS];
    int n_terms; /* 0 if the graph has no loss */
    double constant;
} sw_loss;

/* The inputs with which a packed graph's loss runs on its targets alone. The trainer computes the last three
 * from the first, and they stand after the program's own. All are NULL in a graph that selects nothing. */
typedef struct sw_selection {
    const sw_value *targets;
    sw_value *selected_targets, *position_of_target, *target_of_position;
} sw_selection;

struct sw_graph {
    SW_LIST(sw_value *) values, inputs, parameters;
    SW_LIST(sw_value *) outputs, callbacks; /* the leaves */
    int64_t watched_elements;               /* that all the callbacks see of one sample */
    SW_LIST(char *) units;
    SW_LIST(void *) allocations;
    int32_t unit;           /* of what is declared next */
    int32_t first_identity; /* a new value's is this much more than its index */
    void *by_name;          /* the parameters, as a tsearch() tree */
    void *units_by_name;    /* another */
    sw_loss loss;
    int64_t packed_length; /* the most positions of a sample; 0 unless the graph is packed */
    sw_selection selection;
    sw_error error;
    bool sealed;      /* a trainer has been made of it */
    size_t n_holders; /* trainers; each calls sw_graph_destroy(), as the program does */
};

/* Appends a copy of `model`, which the graph then owns. Returns it, or NULL after a failure. */
sw_value *sw_graph_add_value(sw_graph *graph, const sw_value *model);

/* Adds a node. `inputs` has op->n_inputs entries. */
sw_value *sw_graph_apply(sw_graph *graph, const sw_op *op, sw_value *const *inputs, const void *attributes,
                         size_t attribute_bytes);

/* Gives a result that nothing uses yet another name for messages. Returns it, or NULL after a failure. */
sw_value *sw_graph_rename(sw_graph *graph, sw_value *result, const char *name);

/* Adds a copy of a value of another graph, which must outlive this one, on inputs of the same signatures. */
sw_value *sw_graph_adopt(sw_graph *graph, const sw_value *original, sw_value *const *inputs);

/* Zeroed memory that lives as long as the graph, for what does not fit in a node's attributes. */
void *sw_graph_allocate(sw_graph *graph, size_t bytes);

/* A copy that lives as long as the graph. NULL after any failure, which the graph keeps. */
void *sw_graph_copy(sw_graph *graph, const void *data, size_t bytes);

/* Fails unless a value may have this shape. */
sw_status sw_expect_sound_shape(const char *name, sw_shape shape, bool may_be_empty);

/* Keeps a failure as the graph's, if it is the first. Returns whether the graph is still sound. */
bool sw_graph_keep(sw_graph *graph, sw_status status);

/* Returns whether the graph is sound and has no trainer. If it has one, that becomes its failure. */
bool sw_graph_may_change(sw_graph *graph);

/* Fails unless `value` belongs to `graph`. */
sw_status sw_expect_own(const sw_graph *graph, const sw_value *value);

/* Fails unless `value` is a parameter of `graph`. */
sw_status sw_expect_parameter(const sw_graph *graph, const sw_value *value);

/* A value's first axis; 1 for a scalar. */
int64_t sw_value_rows(const sw_value *value);

static inline bool sw_splitting_equal(sw_splitting a, sw_splitting b)
{
    return a.axis == b.axis && a.groups == b.groups && a.granule == b.granule;
}

/* How many consecutive elements of a value of this shape one group is. */
static inline int64_t sw_group_elements(sw_shape shape, sw_splitting split)
{
    int64_t elements = split.granule;
    for (int axis = split.axis + 1; axis < shape.n_dims; axis++)
        elements *= shape.dims[axis];
    return elements;
}

#endif
