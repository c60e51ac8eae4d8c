/* The time between checkpoints, for a saver that chooses it. */
#ifndef SW_TASKS_CHECKPOINT_INTERVAL_H
#define SW_TASKS_CHECKPOINT_INTERVAL_H

#include <stdint.h>

/* From the start of a job until its first save. How long that will take is guessed from its size. */
double sw_first_interval_s(int64_t checkpoint_bytes);

/* From the start of one save to that of the next. It began when the job was `age_s` old, and cost `save_s`.
 */
double sw_next_interval_s(double age_s, double save_s);

/* The time that training lost to a save whose parts travelled. It took `save_s`, and `n_steps` steps ended
 * meanwhile, each of which would have taken at least `shortest_step_s` anyway. */
double sw_upload_cost_s(double save_s, int64_t n_steps, double shortest_step_s);

#endif
