/* A count of the work that this process has done. While it rises on any rank, the job is not stuck. */
#ifndef SW_BASE_PROGRESS_H
#define SW_BASE_PROGRESS_H

#include <stdint.h>

/* For any thread, after a task, a collective, a read or a write. */
void sw_note_progress(void);
uint64_t sw_progress_count(void);

#endif
