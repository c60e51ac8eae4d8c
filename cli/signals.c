#include "cli/signals.h"

#include <shardweave.h>

#include <errno.h>
#include <signal.h>
#include <unistd.h>

static void on_signal(int number)
{
    static const char words[] = "\nstopping once the step is saved; Ctrl-C again stops at once\n";
    int reason = errno;
    sw_request_stop();
    if (number == SIGINT && write(STDERR_FILENO, words, sizeof words - 1) < 0)
        errno = reason;
}

static void take(int number, unsigned flags)
{
    struct sigaction action = {.sa_handler = on_signal, .sa_flags = (int)(SA_RESTART | flags)};
    sigaction(number, &action, NULL);
}

void cli_catch_notice(void)
{
    take(SIGUSR1, 0);
}

/* A launcher and its scheduler may each send a SIGTERM, so a second one means nothing more. */
void cli_catch_all_stops(void)
{
    cli_catch_notice();
    take(SIGTERM, 0);
    take(SIGINT, SA_RESETHAND);
}
