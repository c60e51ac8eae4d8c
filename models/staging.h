/* The files of a saved model other than its weights. All are written as drafts before any appears, so a
 * failed save leaves nothing, and none takes the place of a file that is somebody else's. */
#ifndef SW_MODELS_STAGING_H
#define SW_MODELS_STAGING_H

#include "formats/file.h"
#include "formats/json.h"

typedef struct sw_staged_file {
    char *name; /* its path within the folder */

    bool is_ruled_out; /* the folder must not have it */

    const sw_file *source; /* its bytes, unless they are `text` */
    sw_bytes text;

    sw_draft draft;
} sw_staged_file;

/* Starts zeroed but for the folder. */
typedef struct sw_staging {
    const char *folder;
    const char *subfolder; /* where the files that are added next go; NULL for the folder itself */
    bool was_vacant;       /* it had no weights when it was prepared, so any that it has now are foreign */
    SW_LIST(sw_staged_file) files;
    sw_path displaced; /* the subfolder that foreign files have been moved to; empty if there were none */
} sw_staging;

/* Each adds a file. A source is borrowed. */
sw_status sw_staging_add_copy(sw_staging *staging, const char *name, const sw_file *source);
sw_status sw_staging_add_text(sw_staging *staging, const char *name, sw_string_view text);
sw_status sw_staging_add_json(sw_staging *staging, const char *name, const json_t *object);

/* Says that the folder must not have a file. A copy of `dispensable`, which may be NULL, is simply removed.
 */
sw_status sw_staging_add_absence(sw_staging *staging, const char *name, const sw_file *dispensable);

double sw_staging_bytes(const sw_staging *staging);

/* A file in the folder is foreign if it has one of the names, unless it has the very bytes that would
 * replace it, or has not changed since an earlier save's weights were written. This fails if there is one. */
sw_status sw_staging_refuse_foreign(const sw_staging *staging);

/* Writes and syncs the drafts. */
sw_status sw_staging_write(sw_staging *staging);

/* Moves foreign files into a new subfolder, "displaced-N", and then gives the drafts their names, in order.
 */
sw_status sw_staging_publish(sw_staging *staging);

/* Removes the drafts that were not published, and the subfolders that this leaves empty. */
void sw_staging_close(sw_staging *staging);

#endif
