/* Finding the hosts that answer. A probe runs `shardweave probe` on one host through the launcher, so an
 * answer shows that the job can be started there. */
#ifndef SW_CLI_LAUNCH_PROBE_H
#define SW_CLI_LAUNCH_PROBE_H

#include "cli/launch/child.h"
#include "cli/launch/hosts.h"

enum { CLI_MOST_PROBES = 32 }; /* at a time */
enum { CLI_LEAST_PROBE_PATIENCE_S = 10 };

typedef struct cli_probe {
    cli_host *host; /* NULL while the place is free */
    cli_child child;
    double began_s, patience_s;
    bool is_repeated, has_answered, is_overdue, has_cause;
    char words[sizeof(cli_host){0}.excuse]; /* of the launcher, or of the probe about its failure */
} cli_probe;

/* The caller sets the first three, and the rest starts zeroed. */
typedef struct cli_prober {
    cli_hosts *hosts;
    const cli_flags *job_flags;
    double patience_s; /* with a host that has never answered */

    cli_probe probes[CLI_MOST_PROBES];
} cli_prober;

/* Takes the answers that have come, and starts a probe for each host that does not answer and is due for one.
 * It does not wait, and returns whether any probe is under way. */
bool cli_prober_advance(cli_prober *prober);

/* Ends the probes that are under way. */
void cli_prober_end(cli_prober *prober);

/* shardweave probe */
int cli_probe_answer(const cli_flags *flags);

#endif
