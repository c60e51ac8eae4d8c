/* Outputs and callbacks: the leaves of a graph, through which a step hands values to the program. */
#ifndef SW_TASKS_TRAINER_OUTPUTS_H
#define SW_TASKS_TRAINER_OUTPUTS_H

#include <shardweave/custom.h>

typedef struct sw_leaf {
    size_t ordinal;           /* among the outputs, or the callbacks */
    sw_callback_fn *callback; /* NULL for an output */
    void *user;
    int64_t offset; /* of a callback: the elements that those before it see of one sample */
} sw_leaf;

#endif
