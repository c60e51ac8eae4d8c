/* Digests of whole files, by which hosts find out whether they have the same ones.
 *
 * A host remembers those of large files, so a job that starts again need not read them. A file is read anew
 * if its inode, its size, its date of change or a sample of its bytes is no longer the same. */
#ifndef SW_FORMATS_MIRROR_CONTENTS_H
#define SW_FORMATS_MIRROR_CONTENTS_H

#include <shardweave/context.h>

#include "formats/file.h"

typedef struct sw_contents {
    int64_t bytes;
    uint64_t digest;
} sw_contents;

/* Reads all of the file. */
sw_status sw_contents_read(const sw_file *file, sw_contents *found);

/* The same, unless this host remembers the result. */
sw_status sw_contents_of(const char *path, sw_contents *found);

/* For a file that this process has just published, and that nothing else writes. */
void sw_contents_remember(const sw_file *file, sw_contents contents);

/* Collective. SW_ERR_MISMATCH unless every rank's files have the bytes of rank 0's. Of the ranks that share
 * their files one reads them, and none does if all ranks share them. `what` is as for sw_ranks_compare(). */
sw_status sw_contents_compare(sw_context *context, const char *const *paths, size_t n_paths,
                              const char *what);

#endif
