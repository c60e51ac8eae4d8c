/* The state of `shardweave launch`, which its files share. */
#ifndef SW_CLI_LAUNCH_SUPERVISOR_H
#define SW_CLI_LAUNCH_SUPERVISOR_H

#include "cli/launch/probe.h"

typedef struct cli_supervisor {
    const cli_flags *flags; /* launch's own */
    cli_flags job_flags;
    int64_t id; /* a random number */
    double timeout_s, peer_timeout_s;
    cli_hosts hosts;
    cli_prober prober;

    bool has_joined;          /* in some attempt the ranks have found each other */
    bool has_begun;           /* some attempt has made --out its own, so the next ones resume */
    int64_t step, saved_step; /* the latest that the job told of, and that of its newest checkpoint */
    int64_t n_attempts;
    struct json_t *restarts; /* the latest of them */
    int output_errno;        /* why a write to standard output failed, or 0 */
} cli_supervisor;

/* Whether the job has something to save when it is asked to stop. */
static inline bool cli_job_saves(const cli_supervisor *supervisor)
{
    return supervisor->job_flags.out && supervisor->job_flags.command->id == CLI_TRAIN;
}

typedef enum cli_outcome {
    CLI_HAS_ENDED,     /* by itself, well or badly, with an exit status */
    CLI_WAS_LOST,      /* a rank or a host was */
    CLI_HAS_REGROUPED, /* it has saved and ended, to go on with hosts that have returned */
    CLI_WAS_CUT_SHORT, /* launch ended it without a save, on request or as its results have no reader */
} cli_outcome;

typedef struct cli_attempt_result {
    cli_outcome outcome;
    int status; /* this and the next are the job's, if it has ended */
    sw_status failure;
    bool has_begun, has_stepped;
    char cause[SW_MESSAGE_BYTES]; /* of a loss */
    int signal;                   /* that the cause names, or 0 */
    cli_host *suspect;            /* the host that the cause names, or NULL */
} cli_attempt_result;

/* Runs the job once, on the hosts that are used. When it returns, no process of the job is left here. */
sw_status cli_attempt_run(cli_supervisor *supervisor, cli_attempt_result *result);

#endif
