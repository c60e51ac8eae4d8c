#include "sched/submitter.h"

#include "base/guest.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

struct sw_submitter {
    pthread_t thread;
    atomic_int n_unfinished;

    pthread_mutex_t mutex; /* guards the rest */
    pthread_cond_t changed;
    sw_submit_request *queue;
    bool stopping;
};

/* Returns NULL once the submitter is stopping and the queue is empty. */
static sw_submit_request *await_request(sw_submitter *submitter)
{
    pthread_mutex_lock(&submitter->mutex);
    while (!submitter->queue && !submitter->stopping)
        pthread_cond_wait(&submitter->changed, &submitter->mutex);
    sw_submit_request *request = submitter->queue;
    if (request)
        submitter->queue = request->next;
    pthread_mutex_unlock(&submitter->mutex);
    return request;
}

static void *run_thread(void *argument)
{
    SW_AS_GUEST;
    sw_submitter *submitter = argument;
    for (sw_submit_request *request; (request = await_request(submitter)); submitter->n_unfinished--)
        request->submit(request->argument);
    return NULL;
}

sw_status sw_submitter_create(sw_submitter **submitter)
{
    sw_submitter *made = calloc(1, sizeof *made);
    if (!made)
        return sw_fail_memory("the submitter");
    pthread_mutex_init(&made->mutex, NULL);
    pthread_cond_init(&made->changed, NULL);
    int code = sw_thread_start(&made->thread, run_thread, made);
    if (code != 0) {
        free(made);
        return sw_fail(SW_ERR_RUNTIME, "cannot start the thread that submits tasks: %s", strerror(code));
    }
    *submitter = made;
    return SW_OK;
}

void sw_submitter_destroy(sw_submitter *submitter)
{
    if (!submitter)
        return;
    pthread_mutex_lock(&submitter->mutex);
    submitter->stopping = true;
    pthread_cond_signal(&submitter->changed);
    pthread_mutex_unlock(&submitter->mutex);
    pthread_join(submitter->thread, NULL);
    pthread_cond_destroy(&submitter->changed);
    pthread_mutex_destroy(&submitter->mutex);
    free(submitter);
}

void sw_submitter_post(sw_submitter *submitter, sw_submit_request *request)
{
    submitter->n_unfinished++;
    request->next = NULL;
    pthread_mutex_lock(&submitter->mutex);
    sw_submit_request **last = &submitter->queue;
    while (*last)
        last = &(*last)->next;
    *last = request;
    pthread_cond_signal(&submitter->changed);
    pthread_mutex_unlock(&submitter->mutex);
}

bool sw_submitter_is_idle(const sw_submitter *submitter)
{
    return submitter->n_unfinished == 0;
}
