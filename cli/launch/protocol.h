/* What launch and the ranks tell each other. All of it travels through the launcher.
 *
 * The ranks get a briefing, a JSON object in a variable. They write status lines on standard error, which
 * start with a control character that no message for people holds. Rank 0 of train reads orders, of one byte
 * each, from standard input. */
#ifndef SW_CLI_LAUNCH_PROTOCOL_H
#define SW_CLI_LAUNCH_PROTOCOL_H

/* Its keys:
 *
 *     heartbeat_s    the time between a rank's heartbeats
 *     takes_orders   whether standard input carries orders
 *     lock_s         how long to wait for a lost rank 0 to let go of --out
 *     lacks_hosts    whether some hosts are missing, so that a layout for all of them cannot be used
 *     least_step     if rank 0 is on another host than it was, the checkpoint that it must find there; else
 * -1 restarts       the latest restarts, as cli/restarts.h describes them */
#define CLI_BRIEFING_VARIABLE "SW_LAUNCH"

/* The launcher gets a TMPDIR that is removed after it. Ranks that inherit that find the user's own here. */
#define CLI_TMPDIR_VARIABLE "SW_LAUNCH_TMPDIR"

#define CLI_STATUS_MARK '\036'

/* The character after the mark, and what follows it. Rank 0 writes those that name no other writer. */
typedef enum cli_status_kind {
    CLI_HOST_IS = 'H',   /* from a probe: RANKS RELEASE, with the number of ranks that suit its host */
    CLI_HEARTBEAT = 'B', /* from every rank: its number */
    CLI_JOINED = 'J',    /* the ranks have found each other */
    CLI_STEP = 'S',      /* STEP CHECKPOINT, once --out is the job's and after each step */
    CLI_PROGRESS = 'P',  /* DONE TEXT, as for cli_progress() */
    CLI_LOST = 'L',      /* from any rank: why the job has lost a rank */
    CLI_ENDED = 'E',     /* STATUS CAUSE, with the job's exit status and the cli_stop_cause of a stop */
} cli_status_kind;

typedef enum cli_stop_cause {
    CLI_BY_SIGNAL, /* which may be the launcher's own, as it ends a job that has lost a rank */
    CLI_BY_STOP_FILE,
    CLI_BY_ORDER,
} cli_stop_cause;

/* Both have the job save and end. After the second, launch starts it again on more hosts. */
typedef enum cli_order { CLI_ORDER_STOP = 's', CLI_ORDER_REGROUP = 'r' } cli_order;

#endif
