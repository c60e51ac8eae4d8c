/* A mirror is a folder in a host's cache with copies of some of rank 0's files, for ranks that lack them.
 *
 * It is named after a digest of the files' names and whole contents, so it never goes stale, and each job
 * compares it with those digests before it is used. Of the ranks that share a cache, one does that and
 * receives what is missing. A file has its name only when it is whole. What a killed job had received of one
 * stays in a draft, where the next job goes on. */
#ifndef SW_FORMATS_MIRROR_MIRROR_H
#define SW_FORMATS_MIRROR_MIRROR_H

#include <shardweave/mirror.h>

#include "formats/files/folder.h"
#include "formats/mirror/store.h"

typedef struct sw_mirror_request {
    const char *what; /* for messages, such as "model" */
    size_t n;
    const char *const *names; /* within the mirror; the same on all ranks */

    /* Where each file is on this rank, or would be. A rank that has one of them gets a link to it and no
     * copy, and is refused if that file differs from rank 0's. */
    const char *const *paths;

    bool is_wanted; /* by this rank; never by rank 0 */
    sw_mirror_options options;
} sw_mirror_request;

/* Collective. Opens a whole mirror on the ranks that want one. It stays closed on the others, and after a
 * failure. If no rank wants one, no file is read. */
sw_status sw_mirror_open(sw_context *context, const sw_mirror_request *request, sw_mirror *mirror);

/* Whether this rank can see something at the path. A link that leads nowhere does not count. */
bool sw_mirror_finds(const char *path);

/* Whether any of the files is not to be found. */
bool sw_mirror_lacks_any(const sw_file_list *paths);

/* Collective. Gives the other ranks, whose lists must be empty, the names in rank 0's. */
sw_status sw_mirror_share_names(sw_context *context, sw_file_list *names);

/* Collective. As sw_mirror_file(), but the caller closes the mirror, whatever the result. */
sw_status sw_mirror_open_file(sw_context *context, const char *path, sw_mirror_options options,
                              sw_mirror *mirror, sw_path *found);

#endif
