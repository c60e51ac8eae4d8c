/* Where a job's ranks are, and the links between them. */
#ifndef SHARDWEAVE_TOPOLOGY_H
#define SHARDWEAVE_TOPOLOGY_H

#include <shardweave/context.h>

SW_BEGIN_DECLS

/* Lists are written as in "0-3,8". */
typedef struct sw_rank_info {
    size_t size;
    char host[64];
    int host_index;      /* hosts are numbered from 0, in the order in which meshes go through them */
    char processor[64];  /* its model */
    char numa_nodes[32]; /* that its cores are on */
    char caches[32];     /* the same for last-level caches */
    char cpus[96];       /* the hardware threads of its own cores */
    int n_cores, n_workers;
    int n_host_cores;     /* that the host, or its cgroup, has for the job */
    int n_stranded_cores; /* the job's cores on the host that the launcher's binding keeps all ranks from */
    double budget_mib;    /* of resident memory */

    char device[16];       /* as in SHARDWEAVE_DEVICE */
    char accelerator[96];  /* its model; empty on the CPU */
    int accelerator_index; /* among those of its kind that the rank sees; negative on the CPU */
    char fabric[16];       /* "NCCL", or empty if MPI carries all of the rank's messages */
    double device_budget_mib;

    double
        quota_cores; /* the tightest CPU quota of its cgroups, which other ranks may share; 0 without one */
    int n_cores_over_limit; /* its cores that have no worker because StarPU was built for no more */
} sw_rank_info;

/* Any rank can describe any other. */
SW_API sw_status sw_context_describe_rank(const sw_context *context, int rank, sw_rank_info *info);
SW_API int sw_context_n_hosts(const sw_context *context);

typedef struct sw_host_info {
    size_t size;
    char host[64];
    int n_cores;        /* that this process was granted, by its binding, its cpuset and its CPU quota */
    int n_numa_nodes;   /* that have cores which it may run on */
    int n_accelerators; /* of the kind that SHARDWEAVE_DEVICE names; 0 on the CPU */
    int n_ranks;        /* that suit the host, if they are started unbound */
} sw_host_info;

/* Describes the host of this process, without starting MPI or StarPU. A host suits one rank for each
 * accelerator, or else one for each NUMA node. Unless SHARDWEAVE_WORKERS is set, a node gets more where
 * StarPU's limit on workers would leave some of its cores unused. Fails if the settings name a kind of
 * accelerator that the host lacks. With NULL for `settings`, it reads them from the environment. */
SW_API sw_status sw_host_describe(const sw_settings *settings, sw_host_info *info);

typedef struct sw_link_info {
    size_t size;
    double bytes_per_s; /* that a host sends while it receives as much, on the slowest link; 0 on one host */
    double latency_s;
} sw_link_info;

/* Collective. The first call on several hosts takes about half a second, and later ones repeat its result. */
SW_API sw_status sw_context_measure_links(sw_context *context, sw_link_info *info);

SW_END_DECLS

#endif
