#include "cli/signals.h"

#include <shardweave.h>

#include "cli/print.h"

#include <errno.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

static volatile sig_atomic_t has_caught_stop;

static void on_signal(int number)
{
    static const char words[] = "\nstopping once the step is saved; Ctrl-C again stops at once\n";
    int reason = errno;
    has_caught_stop = true;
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
    take(SIGUSR2, 0);
    take(SIGXCPU, 0);
    struct sigaction hang_up;
    if (sigaction(SIGHUP, NULL, &hang_up) == 0 && hang_up.sa_handler != SIG_IGN) /* as it is under nohup */
        take(SIGHUP, 0);
    take(SIGINT, SA_RESETHAND);
}

bool cli_has_caught_stop(void)
{
    return has_caught_stop;
}

void cli_note_deaf_launcher(void)
{
    char path[64], line[512];
    snprintf(path, sizeof path, "/proc/%d/maps", getppid());
    FILE *maps = fopen(path, "re");
    if (!maps)
        return;
    bool has_pocl = false;
    while (!has_pocl && fgets(line, sizeof line, maps))
        has_pocl = strstr(line, "/libpocl.") != NULL;
    fclose(maps);
    if (has_pocl)
        cli_say("note: the launcher has loaded PoCL and will not pass SIGUSR1 on; stop this run with a STOP "
                "file in --out, or start mpirun with HWLOC_COMPONENTS=-opencl");
}
