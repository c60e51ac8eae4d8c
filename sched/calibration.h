/* StarPU insists on writing calibration files as it starts, and aborts if it cannot. Our models need none,
 * and ranks would race over them, so each start gets a temporary folder. */
#ifndef SW_SCHED_CALIBRATION_H
#define SW_SCHED_CALIBRATION_H

#include "base/error.h"

/* StarPU cuts longer paths short. */
typedef struct sw_calibration_folder {
    char path[128];
} sw_calibration_folder;

/* Makes it in the first of $TMPDIR, /tmp and /dev/shm that has room. The caller removes it. */
sw_status sw_calibration_folder_make(sw_calibration_folder *folder);

#endif
