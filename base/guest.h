/* Keeping the library's work apart from the settings of the program's threads. */
#ifndef SW_BASE_GUEST_H
#define SW_BASE_GUEST_H

#include <fenv.h>
#include <locale.h>
#include <pthread.h>
#include <signal.h>

typedef struct sw_thread_settings {
    fenv_t floating_point;
    locale_t locale;
    locale_t plain; /* that stands in for it */
} sw_thread_settings;

/* Gives this thread the default floating-point environment and the "C" locale, and returns what it had. */
sw_thread_settings sw_guest_enter(void);
void sw_guest_leave(const sw_thread_settings *programs);

/* Holds for the rest of the block. It comes first in a public function that computes with real numbers or
 * writes them, and in a task. Infinities, NaNs and underflow are normal here, so the program's traps would
 * end the process, and its rounding would change the bits. Threads started in the block inherit the default
 * floating-point environment. */
#define SW_AS_GUEST                                                                                          \
    __attribute__((cleanup(sw_guest_leave), unused)) const sw_thread_settings programs_settings =            \
        sw_guest_enter()

/* Blocks the signals that are sent to the process as a whole, and returns the thread's earlier mask. Threads
 * started until that is restored leave those signals to the program's. */
sigset_t sw_signals_block(void);
void sw_signals_restore(const sigset_t *mask);

/* As pthread_create(), for a thread that takes no such signal. */
int sw_thread_start(pthread_t *thread, void *(*run)(void *argument), void *argument);

#endif
