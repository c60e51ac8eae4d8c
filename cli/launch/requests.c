#include "cli/launch/requests.h"

#include "base/numbers.h"
#include "cli/signals.h"

static volatile sig_atomic_t stop_signal, is_urgent, must_suspend;

static void on_signal(int number)
{
    if (number == SIGTSTP) {
        must_suspend = true;
        return;
    }
    stop_signal = number;
    is_urgent |= number == SIGINT && cli_is_second_interrupt();
}

void cli_requests_catch(void)
{
    const int numbers[] = {SIGINT, SIGTERM, SIGHUP, SIGUSR1, SIGUSR2, SIGXCPU, SIGTSTP};
    struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_RESTART}, hang_up;
    bool is_under_nohup = sigaction(SIGHUP, NULL, &hang_up) == 0 && hang_up.sa_handler == SIG_IGN;
    for (size_t i = 0; i < SW_COUNT(numbers); i++)
        if (numbers[i] != SIGHUP || !is_under_nohup)
            sigaction(numbers[i], &action, NULL);
    signal(SIGCHLD, SIG_DFL); /* if it came ignored, children could not be waited for */
}

int cli_stop_request(void)
{
    return stop_signal;
}

bool cli_stop_is_urgent(void)
{
    return is_urgent;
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

void cli_die_of_request(void)
{
    signal(stop_signal, SIG_DFL);
    raise(stop_signal);
}
