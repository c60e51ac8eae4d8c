/* The thread that runs a program's callbacks, from copies, so that a step never waits for them. Each of the
 * latest SW_CALLBACK_LAG steps has a tray with room for all that its callbacks will see. */
#include "base/guest.h"
#include "tasks/trainer/outputs.h"
#include "tasks/trainer/trainer.h"

#include <stdlib.h>
#include <sys/prctl.h>

typedef struct delivery {
    const sw_leaf *leaf;
    size_t tray;
    sw_event event;
} delivery;

struct sw_callbacks {
    float *trays; /* [tray][callback][value][sample][element] */
    int64_t n_samples, tray_elements;
    pthread_t thread;
    bool started;

    pthread_mutex_t mutex; /* guards the rest */
    pthread_cond_t changed;
    delivery *ring;
    size_t capacity, n_posted, n_delivered;
    size_t n_waiting[SW_CALLBACK_LAG]; /* by tray */
    bool stopping;
};

static void *deliver(void *argument)
{
    sw_callbacks *c = argument;
    prctl(PR_SET_NAME, "sw-callbacks");
    pthread_mutex_lock(&c->mutex);
    while (!c->stopping || c->n_delivered < c->n_posted) {
        if (c->n_delivered == c->n_posted) {
            pthread_cond_wait(&c->changed, &c->mutex);
            continue;
        }
        delivery next = c->ring[c->n_delivered++ % c->capacity];
        pthread_mutex_unlock(&c->mutex);
        next.leaf->callback(next.leaf->user, &next.event);
        pthread_mutex_lock(&c->mutex);
        c->n_waiting[next.tray]--;
        pthread_cond_broadcast(&c->changed);
    }
    pthread_mutex_unlock(&c->mutex);
    return NULL;
}

void sw_callbacks_post(sw_callbacks *c, const sw_step *step, const sw_call *call)
{
    delivery posted = {call->attributes, step->ticket % SW_CALLBACK_LAG,
                       .event = {sizeof(sw_event), step->number, call->first_row, .n_samples = call->rows}};
    float *all = c->trays + (int64_t)posted.tray * c->tray_elements + posted.leaf->offset * c->n_samples;
    for (int i = 0; i < SW_MAX_INPUTS; all += c->n_samples * call->widths[i++])
        if (call->operands[i].data)
            posted.event.values[i] =
                memcpy(all + (call->first_row - step->data.first_sample) * call->widths[i],
                       call->operands[i].data, (size_t)sw_call_elements(call, i) * sizeof *all);
    pthread_mutex_lock(&c->mutex);
    c->ring[c->n_posted++ % c->capacity] = posted;
    c->n_waiting[posted.tray]++;
    pthread_cond_broadcast(&c->changed);
    pthread_mutex_unlock(&c->mutex);
}

void sw_callbacks_make_room(sw_callbacks *c, sw_ticket ticket)
{
    if (!c)
        return;
    pthread_mutex_lock(&c->mutex);
    while (c->n_waiting[ticket % SW_CALLBACK_LAG] > 0)
        pthread_cond_wait(&c->changed, &c->mutex);
    pthread_mutex_unlock(&c->mutex);
}

sw_status sw_trainer_wait_for_callbacks(sw_trainer *trainer)
{
    SW_WITH_TURN;
    if (!trainer)
        return sw_fail(SW_ERR_ARGUMENT, "sw_trainer_wait_for_callbacks: the trainer is NULL");
    sw_status status = sw_steps_drain(trainer);
    for (sw_ticket tray = 0; tray < SW_CALLBACK_LAG; tray++)
        sw_callbacks_make_room(trainer->callbacks, tray);
    return status;
}

sw_status sw_callbacks_create(sw_trainer *trainer)
{
    const sw_job *job = &trainer->job;
    const sw_graph *graph = job->graph;
    int64_t n_samples = sw_job_step_room(job, sw_job_share_index(job, trainer->context->rank));
    if (graph->callbacks.n == 0 || n_samples == 0)
        return SW_OK;
    sw_callbacks *c = trainer->callbacks = calloc(1, sizeof *c);
    if (!c)
        return sw_fail_memory("the callbacks");
    pthread_mutex_init(&c->mutex, NULL);
    pthread_cond_init(&c->changed, NULL);
    c->n_samples = n_samples;
    c->tray_elements = n_samples * graph->watched_elements;
    c->capacity =
        SW_CALLBACK_LAG * graph->callbacks.n * (size_t)sw_job_most_micro_batches(job, &trainer->plan.choice);
    c->trays = calloc(SW_CALLBACK_LAG * (size_t)c->tray_elements + 1, sizeof *c->trays);
    c->ring = calloc(c->capacity, sizeof *c->ring);
    if (!c->trays || !c->ring)
        return sw_fail_memory("the values that callbacks see");
    int code = sw_thread_start(&c->thread, deliver, c);
    c->started = code == 0;
    return c->started ? SW_OK
                      : sw_fail(SW_ERR_RUNTIME, "cannot start the callbacks' thread: %s", strerror(code));
}

void sw_callbacks_destroy(sw_callbacks *c)
{
    if (!c)
        return;
    pthread_mutex_lock(&c->mutex);
    c->stopping = true;
    pthread_cond_broadcast(&c->changed);
    pthread_mutex_unlock(&c->mutex);
    if (c->started)
        pthread_join(c->thread, NULL);
    pthread_cond_destroy(&c->changed);
    pthread_mutex_destroy(&c->mutex);
    free(c->ring);
    free(c->trays);
    free(c);
}
