#include "base/guest.h"

#include "base/numbers.h"

sw_thread_settings sw_guest_enter(void)
{
    sw_thread_settings programs;
    fegetenv(&programs.floating_point);
    fesetenv(FE_DFL_ENV);
    programs.plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    programs.locale = uselocale(programs.plain);
    return programs;
}

void sw_guest_leave(const sw_thread_settings *programs)
{
    uselocale(programs->locale);
    if (programs->plain)
        freelocale(programs->plain);
    fesetenv(&programs->floating_point);
}

sigset_t sw_signals_block(void)
{
    /* These concern the thread that gets them: its faults, and a profiler's ticks. */
    static const int own[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS, SIGABRT, SIGPROF};
    sigset_t blocked, before;
    sigfillset(&blocked);
    for (size_t i = 0; i < SW_COUNT(own); i++)
        sigdelset(&blocked, own[i]);
    pthread_sigmask(SIG_BLOCK, &blocked, &before);
    return before;
}

void sw_signals_restore(const sigset_t *mask)
{
    pthread_sigmask(SIG_SETMASK, mask, NULL);
}

int sw_thread_start(pthread_t *thread, void *(*run)(void *argument), void *argument)
{
    sigset_t mask = sw_signals_block();
    int code = pthread_create(thread, NULL, run, argument);
    sw_signals_restore(&mask);
    return code;
}
