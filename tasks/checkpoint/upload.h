/* Uploading: how the part of a rank that does not see the draft gets into it. The rank's saver thread sends
 * it in chunks, and rank 0's writes them. A side that fails tells the other, so that neither waits in vain.
 */
#ifndef SW_TASKS_CHECKPOINT_UPLOAD_H
#define SW_TASKS_CHECKPOINT_UPLOAD_H

#include "tasks/checkpoint/save.h"

/* For a rank that uploads. Passes its snapshot through its spool, and closes that once the last chunk has
 * left. */
sw_status sw_upload_send(sw_save *save, const sw_save_rules *rules);

/* For rank 0. Returns once the parts of all ranks that upload are on disk. A sender reports its own failure.
 * If `status` is a failure, it turns the senders away and returns that. */
sw_status sw_upload_receive(sw_save *save, const sw_save_rules *rules, const char *draft, sw_status status);

#endif
