/* A spool: a queue of bytes between a rank's slots and the link to rank 0. The slots are released as soon as
 * their bytes are in it, so training waits only for the part that does not fit. Its memory is a loan. */
#ifndef SW_TASKS_CHECKPOINT_SPOOL_H
#define SW_TASKS_CHECKPOINT_SPOOL_H

#include "context/memory_loan.h"
#include "tasks/trainer/trainer.h"

/* A zeroed one is closed. */
typedef struct sw_spool {
    sw_memory_loan loan;
    char *ring; /* of `capacity` bytes, which is a multiple of SW_CHUNK_BYTES */
    int64_t capacity;
    int64_t n_put, n_taken; /* bytes so far */
    int64_t total_bytes;
} sw_spool;

/* For the program's thread, so that no memory is borrowed which sw_memory_check() has just granted it. Sets
 * room aside for as many of the part's bytes as the job can spare, which may be none. */
void sw_spool_reserve(sw_spool *spool, const sw_trainer *trainer, int64_t part_bytes);

/* Makes that room resident. If the system refuses, the spool has no capacity. */
void sw_spool_open(sw_spool *spool);
void sw_spool_close(sw_spool *spool);

/* Appends as many of the bytes as it can at once, and returns their count. That is 0 only if it is full. */
int64_t sw_spool_put(sw_spool *spool, const void *data, int64_t bytes);

/* Moves the oldest chunk's worth of bytes, or the part's last ones, to `out` and returns their count. Memory
 * that no later byte will use goes back to the system. */
int64_t sw_spool_take(sw_spool *spool, void *out);

#endif
