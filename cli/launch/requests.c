#include "cli/launch/requests.h"

#include "base/numbers.h"
#include "cli/launch/protocol.h"
#include "cli/signals.h"

#include <errno.h>
#include <unistd.h>

static volatile sig_atomic_t stop_signal, must_suspend, orders_descriptor = -1;

static void on_suspend(int number)
{
    must_suspend = number;
}

static void on_stop(int number)
{
    int reason = errno;
    if (number == SIGINT && cli_is_second_interrupt()) {
        signal(SIGINT, SIG_DFL);
        raise(SIGINT);
    }
    if (!stop_signal && orders_descriptor >= 0 && write(orders_descriptor, &(char){CLI_ORDER_STOP}, 1) < 0)
        errno = reason;
    stop_signal = number;
}

static void take(int number, void (*handler)(int))
{
    sigaction(number, &(struct sigaction){.sa_handler = handler, .sa_flags = SA_RESTART}, NULL);
}

void cli_requests_catch(bool job_saves)
{
    const int numbers[] = {SIGINT, SIGTERM, SIGHUP, SIGUSR1, SIGUSR2, SIGXCPU};
    struct sigaction hang_up;
    bool is_under_nohup = sigaction(SIGHUP, NULL, &hang_up) == 0 && hang_up.sa_handler == SIG_IGN;
    for (size_t i = 0; i < SW_COUNT(numbers) && job_saves; i++)
        if (numbers[i] != SIGHUP || !is_under_nohup)
            take(numbers[i], on_stop);
    take(SIGTSTP, on_suspend);
    signal(SIGCHLD, SIG_DFL); /* if it came ignored, children could not be waited for */
}

void cli_requests_pass_to(int orders)
{
    orders_descriptor = orders;
}

int cli_stop_request(void)
{
    return stop_signal;
}

void cli_suspend_if_asked(const cli_child *job)
{
    if (!must_suspend)
        return;
    must_suspend = false;
    if (job)
        cli_child_signal(job, SIGTSTP);
    raise(SIGSTOP);
    if (job)
        cli_child_signal(job, SIGCONT);
}
