/* The graph: a model's inputs, parameters, operations and loss. Declaring one computes nothing and needs no
 * context.
 *
 * A graph remembers its first error. From then on every call that makes a value returns NULL, and NULL is a
 * harmless operand, so a model reads as plain calls with one check at the end.
 *
 * Shapes leave out the batch. An input of shape [T] holds T elements for each sample, and so does whatever is
 * computed from it; such values are called batched. Parameters, and values computed from them alone, are not.
 */
#ifndef SHARDWEAVE_GRAPH_H
#define SHARDWEAVE_GRAPH_H

#include <shardweave/status.h>

SW_BEGIN_DECLS

typedef struct sw_graph sw_graph;
typedef struct sw_value sw_value; /* owned by its graph */

/* A parameter [O, I, ...] has the fans I and O, each times the sizes of its further axes. */
typedef enum sw_fan { SW_NO_FAN, SW_FAN_IN, SW_FAN_OUT, SW_FAN_MEAN } sw_fan;

typedef enum sw_init_kind {
    SW_INIT_CONSTANT,
    SW_INIT_NORMAL,
    SW_INIT_TRUNCATED_NORMAL,
    SW_INIT_UNIFORM,
} sw_init_kind;

/* How a parameter starts; the calls below make one. Random values depend on the seed, the parameter's name
 * and the element's position, never on how the parameter is sharded. */
typedef struct sw_init {
    sw_init_kind kind;
    double a, b;
    double low, high;
    sw_fan fan; /* a and b are divided by its square root */
} sw_init;

SW_API sw_init sw_init_constant(double value);
SW_API sw_init sw_init_normal(double mean, double deviation);
SW_API sw_init sw_init_uniform(double low, double high);

/* The normal distribution within [low, high], which are values, not numbers of deviations. */
SW_API sw_init sw_init_truncated_normal(double mean, double deviation, double low, double high);

/* Mean 0 and deviation gain / sqrt(fan), as in torch.nn.init; Xavier's take SW_FAN_MEAN. The gain is sqrt(2)
 * before a ReLU. */
SW_API sw_init sw_init_xavier_normal(double gain);
SW_API sw_init sw_init_xavier_uniform(double gain);
SW_API sw_init sw_init_kaiming_normal(double gain, sw_fan fan);
SW_API sw_init sw_init_kaiming_uniform(double gain, sw_fan fan);

SW_API sw_status sw_graph_create(sw_graph **graph);

/* A graph that still has trainers goes with the last of them. */
SW_API void sw_graph_destroy(sw_graph *graph);

/* The graph's first error, with its message restored, or SW_OK. */
SW_API sw_status sw_graph_status(const sw_graph *graph);

/* Parameters and operations declared from here on belong to the unit of this name. A unit's parameters are
 * gathered and reduced together; one block of a network is a good size. Naming a unit again returns to it,
 * and an operation may use a parameter of any unit. */
SW_API void sw_unit(sw_graph *graph, const char *name);

/* An input, SW_F32 or SW_I32. A batch gives the inputs in the order of their declaration. */
SW_API sw_value *sw_input(sw_graph *graph, const char *name, sw_dtype dtype, sw_shape shape);

/* A parameter, with a name that is unique in the graph. It is sharded along its first axis. */
SW_API sw_value *sw_parameter(sw_graph *graph, const char *name, sw_shape shape, sw_init init);

/* Keeps a parameter as it is: it gets no gradient and no optimizer state. */
SW_API void sw_freeze(sw_graph *graph, sw_value *parameter);

/* Shards a parameter over the dimensions of the trainer's mesh in a list such as "shard" or
 * "replicate,shard", and replicates it over the others; "" replicates it everywhere. By default it is sharded
 * over all but "replicate". */
SW_API void sw_shard_over(sw_graph *graph, sw_value *parameter, const char *names);

/* An axis as `sections` runs of `groups` equal groups each. */
typedef struct sw_split_options {
    size_t size;
    int64_t groups;   /* that stay in one piece, such as heads; by default each element is one */
    int64_t sections; /* 3 where queries, keys and values are packed; 1 by default */
} sw_split_options;

/* Tensor parallelism: divides an axis of a parameter between the ranks along the mesh's "tensor" dimension,
 * each of which takes a run of the groups in every section. The runs need not be equal, but there must be a
 * group for each rank. Each part is then sharded over the other dimensions. Without a "tensor" dimension it
 * changes nothing. A negative axis counts from the last, and `options` may be NULL.
 *
 * The graph is still written for whole values, and computes the same. The trainer works on parts as far as
 * the operations allow and adds the collectives: a linear layer split by its outputs gives a split result,
 * and one split by its inputs sums over the ranks; attention goes by heads; an embedding and a cross-entropy
 * go by the vocabulary. Any other operation gets its inputs gathered. */
SW_API void sw_split(sw_graph *graph, sw_value *parameter, int axis, const sw_split_options *options);

/* The loss is a weighted sum of at most this many terms. Each term is the mean of a value's elements over the
 * whole job's batch, and has its own count of them. One that counts no element in a step adds nothing. */
enum { SW_MAX_LOSS_TERMS = 32 };

/* Adds `weight` times the mean of `value` to the loss, and returns the graph's status. The loss's first value
 * must be batched; a later one may be a penalty on parameters alone.
 *
 * The mean of a cross-entropy leaves out its ignored targets. So a value that holds one is taken apart at
 * sw_add(), sw_subtract(), sw_scale(), sw_add_constant(), sw_reshape() and sw_transpose(), and each part is a
 * term, from left to right; a part without a cross-entropy stays whole. A cross-entropy also keeps its count
 * when it is multiplied or divided by one number that is not batched. After any other operation it is
 * ambiguous what an ignored target counts for, and a step or an evaluation whose batch has one fails;
 * sw_graph_add_loss_at() settles that. */
SW_API sw_status sw_graph_add_loss(sw_graph *graph, sw_value *value, double weight);

/* Adds `value` as one term: its mean over the elements whose target is not SW_IGNORE. `targets` is SW_I32, of
 * the same shape, and otherwise not negative. If it is NULL, every element counts. */
SW_API sw_status sw_graph_add_loss_at(sw_graph *graph, sw_value *value, sw_value *targets, double weight);

/* sw_graph_add_loss() with a weight of 1, for a graph that has no loss yet. It fails if the graph has one. */
SW_API sw_status sw_graph_set_loss(sw_graph *graph, sw_value *value);

/* Makes a batched value the graph's next output, for sw_trainer_forward(). Steps and evaluations do not
 * compute what only outputs need. A graph with outputs and no loss can have a forward_only trainer. */
SW_API void sw_output(sw_graph *graph, sw_value *value);

/* Units are numbered in the order in which they were first named. A graph that names none has none until it
 * has a trainer. The name is NULL past the last unit. */
SW_API size_t sw_graph_n_units(const sw_graph *graph);
SW_API const char *sw_graph_unit_name(const sw_graph *graph, size_t unit);

/* Parameters, in the order of their declaration. NULL where there is none such; that is not an error. */
SW_API size_t sw_graph_n_parameters(const sw_graph *graph);
SW_API sw_value *sw_graph_parameter(const sw_graph *graph, size_t index);
SW_API sw_value *sw_graph_find_parameter(const sw_graph *graph, const char *name);

SW_API const char *sw_value_name(const sw_value *value);
SW_API sw_shape sw_value_shape(const sw_value *value);
SW_API int64_t sw_value_n_elements(const sw_value *value); /* for each sample, if it is batched */
SW_API size_t sw_value_unit(const sw_value *value);        /* SIZE_MAX while the graph has no units */

SW_END_DECLS

#endif
