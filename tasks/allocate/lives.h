/* The steps of the Allocate pass. Time counts tasks and the calls in them, so that the temporaries of one
 * task can share a slot. */
#ifndef SW_TASKS_ALLOCATE_LIVES_H
#define SW_TASKS_ALLOCATE_LIVES_H

#include "tasks/allocate/allocate.h"

/* A buffer needs a slot for its life. If it lasts from one micro-batch into the next, it also needs the slot
 * at the other end of the micro-batch's tasks, and then `first` ends before `second` begins. */
typedef struct sw_reservation {
    sw_range first, second;
} sw_reservation;

/* A task past the last gives the end of time. */
int64_t sw_start_time(const sw_grouped *grouped, int64_t task);

/* It sees one operand or message of a task, and returns which of the task's accesses gives that buffer. */
typedef int32_t sw_use_fn(void *context, sw_buffer_id buffer, sw_mode mode, int64_t time);
void sw_visit_uses(sw_grouped *grouped, int64_t index, sw_use_fn *visit, void *context);

/* Sets the buffers' lives and the tasks' live bytes, and fills in a zeroed reservation for each buffer. A
 * buffer that continues as another gets none, since that one's covers both. These three functions return
 * false if memory ran out. */
bool sw_find_lives(sw_grouped *grouped, int n_at_once, sw_reservation *reservations);
bool sw_assign_slots(sw_grouped *grouped, const sw_reservation *reservations, sw_allocation *allocation);
bool sw_declare_accesses(sw_grouped *grouped, sw_allocation *allocation);

#endif
