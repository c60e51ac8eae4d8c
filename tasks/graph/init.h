#ifndef SW_TASKS_GRAPH_INIT_H
#define SW_TASKS_GRAPH_INIT_H

#include <shardweave/trainer.h>

/* The source of a parameter's first values. `seed` points to a uint64_t. It never fails. */
sw_source_fn sw_initial_values;

sw_status sw_init_check(const sw_value *parameter);

#endif
