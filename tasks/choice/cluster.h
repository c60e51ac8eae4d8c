/* A described cluster, checked and with its defaults filled in. */
#ifndef SW_TASKS_CHOICE_CLUSTER_H
#define SW_TASKS_CHOICE_CLUSTER_H

#include <shardweave/insight.h>

#include "tasks/choice/tuning.h"

/* The ranks that have the same machine and the same memory, and as many others on their hosts. */
typedef struct sw_rank_kind {
    sw_host_group group;
    int first_rank, ranks_on_host;
} sw_rank_kind;

typedef struct sw_described_cluster {
    sw_grid world;
    int n_hosts;
    double link_latency_s; /* or 0 for the usual */
    SW_LIST(sw_rank_kind) kinds;
    int *kind_of;            /* by rank */
    bool has_link_per_rank;  /* it is one host, on which a link stands for a network between all ranks */
    bool states_memory;      /* the description or the settings do, for some rank */
    bool describes_memory;   /* the description does */
    sw_rank_budget *budgets; /* by kind, for its first rank; from sw_cluster_equip() */
} sw_described_cluster;

/* Free the result even after a failure. */
sw_status sw_cluster_read(const sw_cluster *given, const sw_config *config, sw_described_cluster *cluster);
void sw_cluster_free(sw_described_cluster *cluster);

/* Makes the job that the cluster's ranks would agree on, and gives each kind of rank its budget and its
 * machine. Speeds that the description leaves out are measured here, or else taken to be nominal. `config` is
 * a copy of the settings that outlives the job, and is changed to rank 0's. Free the job even after a
 * failure. */
sw_status sw_cluster_equip(sw_described_cluster *cluster, sw_graph *graph, const sw_trainer_options *options,
                           sw_config *config, bool measures, sw_job *job);

/* Gives what sw_survey_take() would find on the cluster. Free the survey's `speeds`, even after a failure. */
sw_status sw_cluster_survey(const sw_described_cluster *cluster, const sw_job *job, sw_survey *survey);

#endif
