/* A process group is the set of ranks that take part in a collective. This is plain data. */
#ifndef SW_TASKS_PLACE_PROCESS_GROUP_H
#define SW_TASKS_PLACE_PROCESS_GROUP_H

#include "tasks/program/job.h"

typedef struct sw_process_group {
    sw_peers peers;

    /* Host h has the peers from host_starts[h] up to host_starts[h + 1]. This rank is on `host`. */
    int n_hosts, host;
    int *host_starts;
    int fewest_on_a_host, most_on_a_host;

    /* The fraction of the shards that the peers before each one own. It is NULL if shards are equal. */
    double *fractions_before;
} sw_process_group;

/* Makes a rank's group for every set of the grid's dimensions, and indexes them by their sw_dims. Returns
 * NULL if memory ran out. */
sw_process_group *sw_process_groups_create(const sw_job *job, int rank);
void sw_process_groups_destroy(sw_process_group *groups);

#endif
