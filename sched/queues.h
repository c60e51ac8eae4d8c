/* The accelerator's queues, and how far each has got.
 *
 * StarPU takes a launch or a copy to be over as soon as it is in its queue, so the next one can be enqueued
 * while it runs. A mark stands for all that was in a queue when the mark was made, and has an event behind
 * that work. Whatever needs the work's results from outside its queue waits for the mark: another queue does
 * so on the device, and a thread by polling. Any thread may make these calls.
 *
 * If the device fails, the job fails with the cause, and only then do all marks count as passed. So the task
 * graph drains, and nobody takes spoilt values for results. */
#ifndef SW_SCHED_QUEUES_H
#define SW_SCHED_QUEUES_H

#include "sched/attachment.h"
#include "sched/task.h"
#include "sched/watchdog.h"

/* The marks of a queue are numbered from 1, and 0 has always been passed. */
typedef uint64_t sw_mark;

/* One mark for each queue. */
typedef struct sw_marks {
    sw_mark in[SW_N_QUEUES];
} sw_marks;

/* A queue keeps so many of its latest marks. Making one more waits until the oldest has been passed. */
enum { SW_MARKS_KEPT = 256 };

typedef struct sw_queues sw_queues;

/* The accelerator must be open, and stay so until the queues are destroyed. */
sw_status sw_queues_create(const sw_attachment *attachment, sw_watchdog *watchdog, sw_queues **queues);
void sw_queues_destroy(sw_queues *queues);

/* Marks the present end of a queue. If the work before the mark is a task's, a failure names that task. */
sw_mark sw_queues_mark(sw_queues *queues, sw_queue queue, const sw_task *task);

/* Makes what is enqueued from now on wait for the other queues' marks. Returns whether any was still ahead.
 */
bool sw_queues_follow(sw_queues *queues, sw_queue queue, sw_marks marks);

/* Enqueues a copy, unless the device has failed. */
void sw_queues_copy(sw_queues *queues, sw_queue queue, sw_address to, sw_address from, int64_t bytes);

/* Asks the device how far it has got, and never waits. Returns how many marks it has passed in all. */
uint64_t sw_queues_poll(sw_queues *queues);

/* Answers from the latest poll. */
bool sw_queues_have_passed(const sw_queues *queues, sw_marks marks);

/* Polls until the marks have been passed. Returns the job's failure if the device has failed. */
sw_status sw_queues_await(sw_queues *queues, sw_marks marks);

/* Pauses between two polls, for longer as the time since anything last happened grows. */
void sw_queues_pause(const sw_queues *queues, double silence_s);

/* Returns when the work queue passed a mark that it still keeps. The device's own clock measures that, so it
 * does not depend on how often anybody polls. */
double sw_queues_passed_s(const sw_queues *queues, sw_mark mark);

bool sw_queues_have_failed(const sw_queues *queues);

#endif
