/* The job's topology: where its ranks run, and how fast the links between them are. */
#ifndef SHARDWEAVE_TOPOLOGY_H
#define SHARDWEAVE_TOPOLOGY_H

#include <shardweave/context.h>

SW_BEGIN_DECLS

/* A description of one rank. Lists of numbers are written as in "0-3,8". */
typedef struct sw_rank_info {
    size_t size;
    char host[64];
    int host_index;      /* hosts are numbered from 0, in the order in which they fill a mesh */
    char processor[64];  /* the processor's model */
    char numa_nodes[32]; /* the NUMA nodes that the rank's cores are on */
    char caches[32];     /* the last-level caches of the rank's cores */
    char cpus[96];       /* the hardware threads of the rank's cores */
    int n_cores, n_workers;
    int n_host_cores;     /* the cores that the host, or its cgroup, has for the job */
    int n_stranded_cores; /* how many of those no rank can use because of the launcher's binding */
    double budget_mib;    /* the rank's budget of resident memory */

    char device[16];      /* as in SHARDWEAVE_DEVICE */
    char accelerator[96]; /* the accelerator's model; empty on the CPU */

    /* The accelerator's index among those of its kind that the rank sees. It is negative on the CPU. */
    int accelerator_index;

    char fabric[16]; /* "NCCL", or empty if MPI carries all of the rank's messages */

    /* The tightest CPU quota of the rank's cgroups, or 0 if there is none. Other ranks may share the same
     * quota. */
    double device_budget_mib;

    double quota_cores;

    /* How many of the rank's cores have no worker because of the limit that StarPU was built with. */
    int n_cores_over_limit;
} sw_rank_info;

/* Describes any rank of the job. The call is local. */
SW_API sw_status sw_context_describe_rank(const sw_context *context, int rank, sw_rank_info *info);
SW_API int sw_context_n_hosts(const sw_context *context);

typedef struct sw_host_info {
    size_t size;
    char host[64];
    int n_cores;        /* the cores that this process's binding, cpuset and CPU quota allow */
    int n_numa_nodes;   /* the NUMA nodes with cores that the process may run on */
    int n_accelerators; /* accelerators of the kind that SHARDWEAVE_DEVICE names; 0 on the CPU */
    int n_ranks;        /* the best number of ranks for the host, if they are started unbound */
} sw_host_info;

/* Describes the host of this process, without starting MPI or StarPU. If `settings` is NULL, the settings are
 * read from the environment. The call fails if they name a kind of accelerator that the host lacks.
 *
 * It recommends one rank for each accelerator, or else one for each NUMA node. Unless SHARDWEAVE_WORKERS is
 * set, it recommends more ranks for a node if StarPU's limit on workers would leave some of the node's cores
 * unused. */
SW_API sw_status sw_host_describe(const sw_settings *settings, sw_host_info *info);

typedef struct sw_link_info {
    size_t size;

    /* The rate at which a host sends over the slowest link, while it receives as much. It is 0 if the job has
     * only one host. */
    double bytes_per_s;

    double latency_s;
} sw_link_info;

/* Collective. Measures the links between the job's hosts. On several hosts, the first call takes about half a
 * second. Later calls return the same result. */
SW_API sw_status sw_context_measure_links(sw_context *context, sw_link_info *info);

SW_END_DECLS

#endif
