/* A ticket lock. With a plain mutex, a thread that trains in a loop would take the turn again before one that
 * waits has woken. There is one for the process, as its only context may go during a turn. */
#include "base/turn.h"

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t ended = PTHREAD_COND_INITIALIZER;
static unsigned n_asked, n_ended;
static _Thread_local int depth;

static bool take(bool may_wait)
{
    if (depth > 0) {
        depth++;
        return true;
    }
    pthread_mutex_lock(&mutex);
    if (may_wait || n_asked == n_ended) {
        for (unsigned ticket = n_asked++; n_ended != ticket;)
            pthread_cond_wait(&ended, &mutex);
        depth = 1;
    }
    pthread_mutex_unlock(&mutex);
    return depth > 0;
}

bool sw_turn_await(void)
{
    return take(true);
}

bool sw_turn_try(void)
{
    return take(false);
}

void sw_turn_end(const bool *unused)
{
    (void)unused;
    if (--depth > 0)
        return;
    pthread_mutex_lock(&mutex);
    n_ended++;
    pthread_cond_broadcast(&ended);
    pthread_mutex_unlock(&mutex);
}
