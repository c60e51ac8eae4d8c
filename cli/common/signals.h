/* Signals that ask a run to stop. */
#ifndef SW_CLI_COMMON_SIGNALS_H
#define SW_CLI_COMMON_SIGNALS_H

#include <stdbool.h>

/* SIGUSR1, which can wait for the first step. */
void cli_catch_notice(void);

/* That again, as a device's driver may have taken it, SIGTERM, SIGHUP, the first SIGINT, and the notices that
 * other schedulers send, SIGUSR2 and SIGXCPU. Until there is something to save, these are better left to end
 * the process. */
void cli_catch_all_stops(void);

/* Gives those signals another handler. */
void cli_handle_all_stops(void (*handler)(int));

/* For a handler of SIGINT. Whether this one follows an earlier one, rather than being its echo. */
bool cli_is_second_interrupt(void);

/* Whether this process has been asked to stop by a signal. */
bool cli_has_caught_stop(void);

/* Whether one was a scheduler's notice, which no launcher sends of its own accord. Any thread may ask. */
bool cli_has_caught_notice(void);

/* Says so if the launcher has loaded PoCL, whose compiler takes SIGUSR1 from it. */
void cli_note_deaf_launcher(void);

#endif
