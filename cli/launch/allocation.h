/* The Slurm allocation in which launch runs, as scontrol describes it. */
#ifndef SW_CLI_LAUNCH_ALLOCATION_H
#define SW_CLI_LAUNCH_ALLOCATION_H

#include "base/error.h"
#include "base/list.h"

bool cli_is_in_allocation(void);

/* Gives the allocation's hosts, parted by commas, to be freed by the caller. */
sw_status cli_allocation_list_hosts(char **list);

/* Hosts that have the same number of GPUs, which is not 0. */
typedef struct cli_gpu_group {
    char *hosts; /* parted by commas */
    int n_gpus;
} cli_gpu_group;

typedef struct cli_allocated_gpus {
    SW_LIST(cli_gpu_group) groups;
    bool are_uneven; /* some hosts have fewer than others, or none */
} cli_allocated_gpus;

/* Slurm is asked only once, and the answer stays for the life of the process. */
sw_status cli_allocation_find_gpus(const cli_allocated_gpus **gpus);

int cli_allocation_count_gpus(const cli_allocated_gpus *gpus, const char *host);

#endif
