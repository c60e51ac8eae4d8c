/* The saver: a run's folder, and a thread that saves into it. */
#ifndef SW_TASKS_CHECKPOINT_SAVER_H
#define SW_TASKS_CHECKPOINT_SAVER_H

#include "formats/checkpoint/lock.h"
#include "tasks/checkpoint/save.h"

struct sw_saver {
    sw_save_rules rules;
    sw_path folder, stop_file;
    sw_lock lock; /* rank 0's */
    pthread_t thread;
    bool running, has_saved;
    bool is_told_sound; /* by the program */
    int64_t checkpoint_bytes, n_found;
    sw_save save;    /* the thread's while it is busy */
    double looked_s; /* the thread's: when it last looked for the STOP file */

    pthread_mutex_t mutex; /* guards the rest */
    pthread_cond_t changed;
    bool busy, leaving;
    sw_error failure;    /* of the latest save, until the caller has heard of it */
    int64_t newest_step; /* that has a whole checkpoint */
    int64_t sound_step;
    bool has_surplus; /* an older checkpoint may have stayed only until the newest is known to be sound */
    bool auto_interval;
    double interval_s;
    double started_s, saved_s; /* when training began, and when the latest save did */
    int64_t n_ended_steps;     /* this and the next are the context's, from when the latest save began */
    double shortest_step_s;
};

/* Collective. */
sw_status sw_saver_start_thread(sw_saver *saver);
void sw_saver_stop_thread(sw_saver *saver);

/* Waits until the thread is idle, and returns the failure of its latest save, once. */
sw_status sw_saver_await_thread(sw_saver *saver);

#endif
