/* What a step needs to know of a graph's loss before it runs. */
#ifndef SW_TASKS_GRAPH_LOSS_H
#define SW_TASKS_GRAPH_LOSS_H

#include "tasks/graph/graph.h"

/* Returns how many of a term's elements count in `n_samples` samples, or packed positions, of the inputs. */
int64_t sw_term_count(const sw_term *term, const void *const *inputs, int64_t n_samples);

#endif
