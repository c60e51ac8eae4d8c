#ifndef SW_TASKS_GRAPH_CUSTOM_H
#define SW_TASKS_GRAPH_CUSTOM_H

#include <shardweave/custom.h>

/* Copies a caller's definition, and checks all of it but its kernels. */
sw_status sw_operation_import(sw_operation *ours, const sw_operation *theirs, int *n_inputs);

/* Runs the operation's shape rule, or the default one, and checks what it decides. */
sw_status sw_operation_infer(const sw_operation *operation, sw_shapes *shapes);

#endif
