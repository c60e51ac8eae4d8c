#ifndef SW_TASKS_GRAPH_UNITS_H
#define SW_TASKS_GRAPH_UNITS_H

#include "tasks/graph/graph.h"

/* Ends the declaration. A graph in which no unit was named gets units of its own. */
sw_status sw_graph_seal(sw_graph *graph);

#endif
