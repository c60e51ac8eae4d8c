/* Tensor parallelism: from a graph with split parameters to the graph that one rank along "tensor" runs.
 *
 * Splits spread from the parameters through every operation that can work on parts. Where a part of each rank
 * gives a term of a sum, an all-reduce follows; before any other operation, the parts are gathered. The
 * result is an ordinary graph with collectives, whose parameters, inputs and leaves have the ordinals of the
 * original's.
 *
 * Backward needs no rules. Every rank's copy of the loss counts, so the sum of their gradients is the
 * gradient times the number of copies, and so is the count of targets that the update divides by. */
#ifndef SW_TASKS_PROGRAM_SPLIT_H
#define SW_TASKS_PROGRAM_SPLIT_H

#include "tasks/program/job.h"

/* Fails unless the job's parameters have a part for each of `n_parts` ranks, and then says what would do. */
sw_status sw_check_splits(const sw_graph *graph, int n_parts, int n_ranks);

/* The most ranks that the graph's splits have parts for; 1 if it has none. */
int64_t sw_most_parts(const sw_graph *graph);

/* Sets *part to NULL where the rank runs the job's graph as it is. Destroy it even after a failure. */
sw_status sw_graph_split(const sw_job *job, int rank, sw_graph **part);

/* ---- What split.c and split_rules.c share ---- */

/* A value of the original, in the forms that this rank has made of it so far. */
typedef struct sw_forms {
    sw_value *whole, *part;
    sw_splitting split; /* of the part; or, for a parameter that is stored whole, the one that it asks for */
} sw_forms;

typedef struct sw_splitter {
    sw_graph *graph; /* being made */
    sw_mesh along;
    sw_forms *forms; /* by the original's index */
} sw_splitter;

/* The groups that this rank has. */
sw_range sw_own_groups(const sw_splitter *s, sw_splitting split);
sw_shape sw_own_shape(const sw_splitter *s, sw_shape whole, sw_splitting split);

/* An original value in this graph, gathered or cut if need be. NULL gives NULL. */
sw_value *sw_whole_of(sw_splitter *s, const sw_value *original);
sw_value *sw_part_of(sw_splitter *s, const sw_value *original, sw_splitting split);

/* The node's result if its operation can work on its inputs' parts, and otherwise no form at all. */
sw_forms sw_split_node(sw_splitter *s, const sw_value *node);

#endif
