/* Room on the disk of --out: checking for it before training, and waiting for it when a save finds none.
 * The functions are collective, and rank 0's view of the disk counts. */
#ifndef SW_CLI_TRAIN_ROOM_H
#define SW_CLI_TRAIN_ROOM_H

#include "cli/job/job.h"

/* Local. The room for a model or a checkpoint whose tensors take so many bytes, with the small files beside
 * it. */
int64_t cli_room_for(int64_t bytes);

/* Gives the bytes that are free. */
sw_status cli_room_measure(const cli_job *job, int64_t *bytes);

/* What a run has yet to write. */
typedef struct cli_room_need {
    int64_t model_bytes, checkpoint_bytes;
    int64_t n_saves, keep; /* the most checkpoints that it may take, and how many of them stay */
    int64_t n_found;       /* checkpoints that are there already, and that the new ones replace */
} cli_room_need;

sw_status cli_room_check(const cli_job *job, const cli_room_need *need);

/* One shortage of room, which may take several attempts to save. It starts zeroed. */
typedef struct cli_shortage {
    double began_s, pause_s;
} cli_shortage;

/* Takes the status of a save of so many bytes. If that failed for lack of room, it says so, waits for some
 * and returns true, so that the caller tries again. Once the shortage has lasted for SHARDWEAVE_TIMEOUT, and
 * for any other status, it returns false, with the job's failure in *status. A success ends the shortage. */
bool cli_room_await(const cli_job *job, cli_shortage *shortage, int64_t bytes, sw_status *status);

#endif
