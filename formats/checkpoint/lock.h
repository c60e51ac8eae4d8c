/* The lock that keeps a second job out of a run's folder. The kernel holds it, so it ends with its process,
 * however that ends. */
#ifndef SW_FORMATS_CHECKPOINT_LOCK_H
#define SW_FORMATS_CHECKPOINT_LOCK_H

#include "formats/file.h"

/* A zeroed lock is not held. */
typedef struct sw_lock {
    sw_path path;
    int descriptor;
} sw_lock;

/* Waits for another holder for `patience_s`, but at least for as long as a killed job takes to end. */
sw_status sw_lock_take(sw_lock *lock, const char *folder, double patience_s);
void sw_lock_release(sw_lock *lock);

#endif
