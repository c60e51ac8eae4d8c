/* The checkpoint folder: the folder that holds a run's checkpoints, each as step-N. Whatever has such a name
 * was whole when it got it; drafts and what is being removed have hidden names. One process changes it at a
 * time. */
#ifndef SW_FORMATS_CHECKPOINT_FOLDER_H
#define SW_FORMATS_CHECKPOINT_FOLDER_H

#include "base/disk.h"
#include "base/list.h"
#include "formats/file.h"

#define SW_CHECKPOINTS_FOLDER "checkpoints"

enum { SW_NO_STEP = -1 };

typedef SW_LIST(int64_t) sw_steps;

sw_status sw_checkpoints_path(sw_path *path, const char *checkpoints, int64_t step);

/* `job` is a random number, so that what is left of a killed job never writes into the next one's draft. */
sw_status sw_checkpoints_draft_path(sw_path *path, const char *checkpoints, int64_t step, uint64_t job);

/* The latest step before `end` that has a folder, or SW_NO_STEP. A checkpoint folder that does not exist is
 * empty. */
sw_status sw_checkpoints_latest(const char *checkpoints, int64_t end, int64_t *step);

/* Gives a draft its final name, on disk, in place of any folder of that name. */
sw_status sw_checkpoints_publish(const char *checkpoints, int64_t step, uint64_t job);

/* Which checkpoints stay. The last three are as in the public header. */
typedef struct sw_retention {
    sw_steps damaged;
    int64_t keep, spares_until, sound_step;
} sw_retention;

/* Counts the checkpoints that newer ones may replace. */
int64_t sw_checkpoints_count(const char *checkpoints, const sw_retention *retention);

/* Removes the checkpoints before `step` that need not stay beside the one of that step. */
void sw_checkpoints_prune(const char *checkpoints, int64_t step, const sw_retention *retention, uint64_t job);

/* Removes the checkpoints after `step`, the newest first, and the checkpoint folder itself if that leaves it
 * empty. */
sw_status sw_checkpoints_remove_after(const char *checkpoints, int64_t step, uint64_t job);

/* Removes the drafts that killed jobs have left in a folder, both ours and those of sw_draft_open(). */
void sw_sweep_drafts(const char *folder);

#endif
