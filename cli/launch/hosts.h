/* The hosts that launch may use, and what it knows of each. */
#ifndef SW_CLI_LAUNCH_HOSTS_H
#define SW_CLI_LAUNCH_HOSTS_H

#include "base/list.h"
#include "cli/common/flags.h"

typedef struct cli_host {
    char name[256];
    int n_ranks; /* 0 until a probe says what suits it, unless the user has */

    bool answers;        /* it has answered a probe since the job last ended */
    char excuse[400];    /* why its latest probe failed; empty until one has, and once it answers */
    double answer_s;     /* the least time that it has taken to answer */
    double next_probe_s; /* on sw_now_s()'s clock */

    bool is_used;    /* by the current attempt */
    bool has_served; /* in the latest attempt that made a step */
    double rest_s;   /* for which it was last left out, because the job failed as it joined */
} cli_host;

typedef SW_LIST(cli_host) cli_hosts;

/* Takes them from --hosts, the Slurm allocation or this host, in that order of preference, and distributes
 * --ranks to them. Free `hosts->at` whatever the result. */
sw_status cli_hosts_choose(const cli_flags *flags, cli_hosts *hosts);

/* The ranks of the hosts that are used. */
int cli_hosts_count_ranks(const cli_hosts *hosts);

/* How long the slowest of the hosts that are used takes to answer. */
double cli_hosts_answer_s(const cli_hosts *hosts);

/* The host that has this rank of the current attempt, or NULL. */
cli_host *cli_hosts_find_rank(const cli_hosts *hosts, int rank);

#endif
