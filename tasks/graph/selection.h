/* The rewrite that lets a packed graph's head and loss run only where there is a target. */
#ifndef SW_TASKS_GRAPH_SELECTION_H
#define SW_TASKS_GRAPH_SELECTION_H

#include "tasks/graph/graph.h"

/* Gives the graph a new loss and sets its `selection`, if it is packed and its loss is the cross-entropy of a
 * linear layer against an input. The old nodes stay, for any output that needs them at every position. */
void sw_select_targets(sw_graph *graph);

#endif
