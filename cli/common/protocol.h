/* What launch and the ranks tell each other. All of it travels through the launcher.
 *
 * The ranks get a briefing in a variable. They write status lines on standard error, which start with a
 * control character that no message for people holds. Rank 0 of train reads orders, of one byte each, from
 * standard input. Results travel as status lines too, because some launchers put their own words on standard
 * output, and none tells the job when a write there fails. */
#ifndef SW_CLI_COMMON_PROTOCOL_H
#define SW_CLI_COMMON_PROTOCOL_H

#include <jansson.h>
#include <stdbool.h>

#define CLI_BRIEFING_VARIABLE "SW_LAUNCH"

/* Its truths are ints, as Jansson wants them. */
typedef struct cli_briefing {
    json_int_t id;      /* of this run of launch */
    double heartbeat_s; /* the time between a rank's heartbeats */
    double lock_s;      /* how long to wait for a lost rank 0 to let go of --out */
    int takes_orders;
    int is_typed, is_shown; /* launch's standard input is a terminal, and so is its standard output */
    int lacks_hosts;        /* so a layout that was given for all of them cannot be used */
    int has_begun;          /* an earlier attempt has marked --out as this run's */
    json_int_t saved_step;  /* its newest checkpoint if rank 0 is on the first host, or else 0 */
    json_int_t folder_hash; /* cli_hash_working_folder() in launch */
    json_t *restarts;       /* the latest ones, as cli/report/restarts.h describes them */
} cli_briefing;

/* Returns the variable's value, to be freed, or NULL without memory. */
char *cli_briefing_write(const cli_briefing *briefing);

/* The caller then owns `restarts`. */
bool cli_briefing_read(const char *text, cli_briefing *briefing);

json_int_t cli_hash_working_folder(void);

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
    CLI_PROMPT = 'Q',    /* a text after which the user types */
    CLI_RESULT = 'R',    /* bytes for standard output, percent-encoded */
    CLI_NOTICE = 'N',    /* from any rank: it has had a scheduler's notice to stop */
    CLI_LOST = 'L',      /* from any rank: why the job has lost a rank */
    CLI_ENDED = 'E',     /* the job's exit status, its sw_status, and the cli_stop_cause of a stop */
} cli_status_kind;

typedef enum cli_stop_cause {
    CLI_BY_SIGNAL, /* which may be the launcher's own, as it ends a job that has lost a rank */
    CLI_BY_STOP_FILE,
    CLI_BY_ORDER,
} cli_stop_cause;

/* Both have the job save and end. After the second, launch starts it again on more hosts. */
typedef enum cli_order { CLI_ORDER_STOP = 's', CLI_ORDER_REGROUP = 'r' } cli_order;

#endif
