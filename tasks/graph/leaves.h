/* Leaves: the nodes through which values leave the graph, as outputs or to callbacks. */
#ifndef SW_TASKS_GRAPH_LEAVES_H
#define SW_TASKS_GRAPH_LEAVES_H

#include <shardweave/custom.h>

#include "tasks/graph/graph.h"

typedef struct sw_leaf {
    size_t ordinal;           /* among the outputs, or the callbacks */
    sw_callback_fn *callback; /* NULL for an output */
    void *user;
    int64_t offset; /* of a callback: the elements that those before it see of one sample */
} sw_leaf;

/* The elements that all of the graph's callbacks see of one sample. */
int64_t sw_watched_elements(const sw_graph *graph);

extern const sw_codelet sw_output_codelet, sw_callback_codelet;

#endif
