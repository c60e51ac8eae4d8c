/* The submitter: a thread that hands the tasks of steps to StarPU, in the order in which the steps were
 * started.
 *
 * Only a part of a long step is in flight at one time, so whoever submits it must wait in between. The
 * program's thread may not, since it could be needed by another rank. All trainers share the one submitter,
 * so that their collectives have the same order on every rank. */
#ifndef SW_SCHED_SUBMITTER_H
#define SW_SCHED_SUBMITTER_H

#include "base/error.h"

typedef struct sw_submitter sw_submitter;

/* A request stays in place until its function is called. */
typedef struct sw_submit_request {
    void (*submit)(void *argument);
    void *argument;
    struct sw_submit_request *next;
} sw_submit_request;

sw_status sw_submitter_create(sw_submitter **submitter);

/* Serves the requests that are left first. */
void sw_submitter_destroy(sw_submitter *submitter);

/* Queues a request, and never waits. */
void sw_submitter_post(sw_submitter *submitter, sw_submit_request *request);

/* Tells whether every request has been served to its end. */
bool sw_submitter_is_idle(const sw_submitter *submitter);

#endif
