/* Where a host keeps its mirrors, and which of them it gives up.
 *
 *   CACHE/copies-UID/KEY/        one mirror's files
 *                    KEY.lock    locked by the processes that use them; its date is that of their last use
 *                    digests     what contents.h remembers, in the default cache alone */
#ifndef SW_FORMATS_MIRROR_STORE_H
#define SW_FORMATS_MIRROR_STORE_H

#include "formats/file.h"

/* A zeroed one is closed. */
typedef struct sw_mirror {
    sw_path folder; /* empty while it is closed */
    int lock;
} sw_mirror;

/* Makes CACHE/copies-UID unless it exists. `cache` may be NULL, for the default folder. */
sw_status sw_mirror_make_store(const char *cache, sw_path *store);

/* Makes the folder of the mirror with this key unless it exists, and keeps other jobs from removing it until
 * it is closed. */
sw_status sw_mirror_hold(sw_mirror *mirror, const char *cache, uint64_t key);
void sw_mirror_close(sw_mirror *mirror);

/* Removes the mirrors beside this one that are old or too many, and then others until `bytes` are free.
 * Mirrors that are in use stay. It fails if there is still no room, and calls the files `what`. */
sw_status sw_mirror_make_room(const sw_mirror *mirror, int64_t bytes, const char *what);

#endif
