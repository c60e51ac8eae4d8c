/* The graph. It describes a model's inputs, parameters, operations and loss. Declaring a graph computes
 * nothing and needs no context.
 *
 * A graph remembers its first error. After an error, every call that makes a value returns NULL, and NULL is
 * harmless as an operand. A model can therefore be written as a series of plain calls, with one check at the
 * end.
 *
 * Shapes leave out the batch. An input of shape [T] holds T elements for each sample. Inputs, and all values
 * that are computed from them, are called batched. Parameters, and values that are computed only from
 * parameters, are not batched. */
#ifndef SHARDWEAVE_GRAPH_H
#define SHARDWEAVE_GRAPH_H

#include <shardweave/status.h>

SW_BEGIN_DECLS

typedef struct sw_graph sw_graph;
typedef struct sw_value sw_value; /* owned by its graph */

/* Selects the fan that scales an initialiser. A parameter of shape [O, I, ...] has the fan-in I and the
 * fan-out O, each multiplied by the sizes of any further axes. */
typedef enum sw_fan { SW_NO_FAN, SW_FAN_IN, SW_FAN_OUT, SW_FAN_MEAN } sw_fan;

typedef enum sw_init_kind {
    SW_INIT_CONSTANT,
    SW_INIT_NORMAL,
    SW_INIT_TRUNCATED_NORMAL,
    SW_INIT_UNIFORM,
} sw_init_kind;

/* An initialiser, which gives a parameter its initial values. Make one with the calls below. Random values
 * depend on the seed, the parameter's name and the element's position, and never on how the parameter is
 * sharded. */
typedef struct sw_init {
    sw_init_kind kind;
    double a, b;
    double low, high;
    sw_fan fan; /* a and b are divided by the square root of this fan */
} sw_init;

SW_API sw_init sw_init_constant(double value);
SW_API sw_init sw_init_normal(double mean, double deviation);
SW_API sw_init sw_init_uniform(double low, double high);

/* Returns a normal distribution that is truncated to [low, high]. The bounds are values, and not multiples of
 * the deviation. */
SW_API sw_init sw_init_truncated_normal(double mean, double deviation, double low, double high);

/* These initialisers have the mean 0 and the standard deviation gain / sqrt(fan), as in torch.nn.init. The
 * Xavier ones use SW_FAN_MEAN. Before a ReLU, the gain is sqrt(2). */
SW_API sw_init sw_init_xavier_normal(double gain);
SW_API sw_init sw_init_xavier_uniform(double gain);
SW_API sw_init sw_init_kaiming_normal(double gain, sw_fan fan);
SW_API sw_init sw_init_kaiming_uniform(double gain, sw_fan fan);

SW_API sw_status sw_graph_create(sw_graph **graph);

/* Destroys the graph and its values. If the graph still has trainers, it is freed when the last of them is
 * destroyed. */
SW_API void sw_graph_destroy(sw_graph *graph);

/* Returns the graph's first error, or SW_OK if it has none. After an error, sw_last_error() gives that
 * error's message again. */
SW_API sw_status sw_graph_status(const sw_graph *graph);

/* Starts the unit of the given name. The parameters and operations that are declared after this call belong
 * to it. A unit's parameters are gathered together and their gradients are reduced together, so one block of
 * a network is a good size. Naming a unit again continues that unit. An operation may use a parameter of any
 * unit. */
SW_API void sw_unit(sw_graph *graph, const char *name);

/* Declares an input of the type SW_F32 or SW_I32. A batch lists the inputs in the order in which they were
 * declared. */
SW_API sw_value *sw_input(sw_graph *graph, const char *name, sw_dtype dtype, sw_shape shape);

/* Declares a parameter, whose name must be unique in the graph. The parameter is sharded along its first
 * axis. */
SW_API sw_value *sw_parameter(sw_graph *graph, const char *name, sw_shape shape, sw_init init);

/* Freezes a parameter, so that training does not change it. It gets no gradient and no optimizer state. */
SW_API void sw_freeze(sw_graph *graph, sw_value *parameter);

/* Shards a parameter over the named dimensions of the trainer's mesh, and replicates it over the others.
 * `names` is a list such as "shard" or "replicate,shard", and "" replicates the parameter on all ranks. By
 * default, a parameter is sharded over all dimensions except "replicate". */
SW_API void sw_shard_over(sw_graph *graph, sw_value *parameter, const char *names);

/* Describes the structure of an axis that is split. The axis consists of `sections` sections, and each
 * section consists of `groups` groups of equal size. */
typedef struct sw_split_options {
    size_t size;

    /* The number of groups in a section, such as the number of heads. A group is never divided. By default,
     * each element is a group. */
    int64_t groups;

    int64_t sections; /* 3 where queries, keys and values are packed; 1 by default */
} sw_split_options;

/* Splits a parameter for tensor parallelism. One of its axes is divided among the ranks along the mesh's
 * "tensor" dimension, and each rank takes a range of the groups in every section. The ranges need not be
 * equal, but there must be at least one group for each rank. Each rank's part is then sharded over the other
 * dimensions. The call has no effect if the mesh has no "tensor" dimension. A negative axis counts from the
 * last, and `options` may be NULL.
 *
 * The graph is still written in terms of whole values, and computes the same results. The trainer works on
 * the parts as far as the operations allow, and adds the collectives that are needed:
 * - A linear layer that is split by its outputs gives a split result.
 * - A linear layer that is split by its inputs sums its result over the ranks.
 * - Attention is split by heads.
 * - An embedding and a cross-entropy are split by the vocabulary.
 * - For any other operation, the inputs are gathered first. */
SW_API void sw_split(sw_graph *graph, sw_value *parameter, int axis, const sw_split_options *options);

/* The loss is a weighted sum of at most this many terms. Each term is the mean of a value's elements over the
 * whole job's batch, and is divided by its own count of elements. A term that counts no elements in a step
 * adds nothing to that step's loss. */
enum { SW_MAX_LOSS_TERMS = 32 };

/* Adds `weight` times the mean of `value` to the loss, and returns the graph's status. The first value of the
 * loss must be batched. A later one may be a penalty that depends only on parameters.
 *
 * The mean of a cross-entropy leaves out its ignored targets. For this reason, a value that contains a
 * cross-entropy is taken apart at sw_add(), sw_subtract(), sw_scale(), sw_add_constant(), sw_reshape() and
 * sw_transpose(). Each part becomes a term, from left to right. A part that contains no cross-entropy is not
 * taken apart any further. A cross-entropy also keeps its own count when it is multiplied or divided by a
 * single number that is not batched.
 *
 * After any other operation on a cross-entropy, it is unclear whether an ignored target should count. A step
 * or an evaluation then fails if its batch has an ignored target. Use sw_graph_add_loss_at() in that case. */
SW_API sw_status sw_graph_add_loss(sw_graph *graph, sw_value *value, double weight);

/* Adds `value` to the loss as a single term, which is its mean over the elements whose target is not
 * SW_IGNORE. `targets` is an SW_I32 value of the same shape, and its other elements must not be negative. If
 * `targets` is NULL, every element counts. */
SW_API sw_status sw_graph_add_loss_at(sw_graph *graph, sw_value *value, sw_value *targets, double weight);

/* Works like sw_graph_add_loss() with a weight of 1, but fails if the graph already has a loss. */
SW_API sw_status sw_graph_set_loss(sw_graph *graph, sw_value *value);

/* Adds a batched value to the graph's outputs, which sw_trainer_forward() computes. Training steps and
 * evaluations skip any work that only the outputs need. A graph with outputs and no loss can be given to a
 * forward_only trainer. */
SW_API void sw_output(sw_graph *graph, sw_value *value);

/* These calls list the units, which are numbered in the order in which they were first named. A graph that
 * names no units gets them when its first trainer is created. The name is NULL if `unit` is out of range. */
SW_API size_t sw_graph_n_units(const sw_graph *graph);
SW_API const char *sw_graph_unit_name(const sw_graph *graph, size_t unit);

/* These calls list and find the parameters, which are numbered in the order in which they were declared. If
 * there is no such parameter, they return NULL, and the graph records no error. */
SW_API size_t sw_graph_n_parameters(const sw_graph *graph);
SW_API sw_value *sw_graph_parameter(const sw_graph *graph, size_t index);
SW_API sw_value *sw_graph_find_parameter(const sw_graph *graph, const char *name);

SW_API const char *sw_value_name(const sw_value *value);
SW_API sw_shape sw_value_shape(const sw_value *value);
SW_API int64_t sw_value_n_elements(const sw_value *value); /* in one sample, if the value is batched */
SW_API size_t sw_value_unit(const sw_value *value);        /* SIZE_MAX while the graph has no units */

SW_END_DECLS

#endif
