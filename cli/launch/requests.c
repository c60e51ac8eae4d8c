#include "cli/launch/requests.h"

#include "cli/common/protocol.h"
#include "cli/common/signals.h"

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

void cli_requests_catch(bool job_saves)
{
    if (job_saves)
        cli_handle_all_stops(on_stop);
    sigaction(SIGTSTP, &(struct sigaction){.sa_handler = on_suspend, .sa_flags = SA_RESTART}, NULL);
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
