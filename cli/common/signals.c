#include "cli/common/signals.h"

#include <shardweave.h>

#include "base/clock.h"
#include "base/numbers.h"
#include "cli/common/print.h"

#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

static volatile sig_atomic_t has_caught_stop;
static atomic_bool has_caught_notice;

/* `timeout` sends its signal twice, to its child and to the child's group. */
bool cli_is_second_interrupt(void)
{
    static const double SAME_INTERRUPT_S = 0.2;
    static _Atomic double first_s;
    double now_s = sw_now_s();
    if (first_s == 0)
        first_s = now_s;
    return now_s - first_s > SAME_INTERRUPT_S;
}

static void on_signal(int number)
{
    static const char words[] = "\nstopping once the step is saved; Ctrl-C again stops at once\n";
    int reason = errno;
    if (number == SIGINT && cli_is_second_interrupt()) {
        signal(SIGINT, SIG_DFL);
        raise(SIGINT);
        return;
    }
    has_caught_stop = true;
    if (number == SIGUSR1 || number == SIGUSR2 || number == SIGXCPU)
        has_caught_notice = true;
    sw_request_stop();
    if (number == SIGINT && write(STDERR_FILENO, words, sizeof words - 1) < 0)
        errno = reason;
}

static void take(int number, void (*handler)(int))
{
    sigaction(number, &(struct sigaction){.sa_handler = handler, .sa_flags = SA_RESTART}, NULL);
}

void cli_catch_notice(void)
{
    take(SIGUSR1, on_signal);
}

void cli_handle_all_stops(void (*handler)(int))
{
    const int numbers[] = {SIGUSR1, SIGTERM, SIGUSR2, SIGXCPU, SIGINT};
    for (size_t i = 0; i < SW_COUNT(numbers); i++)
        take(numbers[i], handler);
    struct sigaction hang_up;
    if (sigaction(SIGHUP, NULL, &hang_up) == 0 && hang_up.sa_handler != SIG_IGN) /* as it is under nohup */
        take(SIGHUP, handler);
}

/* A launcher and its scheduler may each send a SIGTERM, so a second one means nothing more. */
void cli_catch_all_stops(void)
{
    cli_handle_all_stops(on_signal);
}

bool cli_has_caught_stop(void)
{
    return has_caught_stop;
}

bool cli_has_caught_notice(void)
{
    return has_caught_notice;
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
