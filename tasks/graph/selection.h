/* The rewrite that lets a packed graph's head and loss run only where there is a target. */
#ifndef SW_TASKS_GRAPH_SELECTION_H
#define SW_TASKS_GRAPH_SELECTION_H

#include "tasks/graph/graph.h"

/* In a packed graph, finds the first term of the loss that is the cross-entropy of a linear layer against an
 * input, and sets the graph's `selection` for that input. Each such term with those targets gets a new value.
 * The old nodes stay, for whatever needs them at every position. */
void sw_select_targets(sw_graph *graph);

#endif
