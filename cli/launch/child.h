/* A launcher that launch has started, under a reaper, and the lines that it writes. */
#ifndef SW_CLI_LAUNCH_CHILD_H
#define SW_CLI_LAUNCH_CHILD_H

#include "base/error.h"
#include "cli/common/words.h"

#include <sys/types.h>

enum { CLI_LINE_BYTES = 8192 };

/* A zeroed one is not running. */
typedef struct cli_child {
    pid_t reaper; /* 0 once it has ended */
    int status;   /* the launcher's then, as a shell would give it */
    int output, input;
    char unread[CLI_LINE_BYTES];
    size_t n_unread;
} cli_child;

/* Takes a line without its end. `kind` is a cli_status_kind, or 0 for words that are meant for people. */
typedef void cli_line_fn(void *user, int kind, char *text);

/* It reads what is written to `input`, until that is closed. */
sw_status cli_child_start(cli_child *child, const cli_words *words);
void cli_child_close_input(cli_child *child);

/* Passes on the lines that have come, without waiting, and notices if it has ended. */
void cli_child_read(cli_child *child, cli_line_fn *take, void *user);

/* Waits until it has written or ended, or a signal has come, for at most so long. */
void cli_child_await(const cli_child *child, double seconds);

void cli_child_signal(const cli_child *child, int number);

/* Ends it and all that it has started, and drops what it says meanwhile. */
void cli_child_end(cli_child *child);

#endif
