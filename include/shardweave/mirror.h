/* Files that only rank 0's host has.
 *
 * A rank that lacks a model, data or a file of weights gets them from rank 0, inside the collective call that
 * opens them. They are kept in its host's cache folder, where a later job finds them if rank 0's files still
 * have the same contents. This header does the same for any other file, such as a chat template. */
#ifndef SHARDWEAVE_MIRROR_H
#define SHARDWEAVE_MIRROR_H

#include <shardweave/context.h>

SW_BEGIN_DECLS

typedef struct sw_mirror_options {
    size_t size;
    const char *cache;        /* the folder for copies; by default shardweave/ in the user's cache folder */
    sw_progress_fn *progress; /* on rank 0, while it sends; may be NULL */
    void *user;
} sw_mirror_options;

/* Collective. Writes to `found` a path at which this rank can read the file. That is `path` itself if it
 * exists here, and otherwise a copy of rank 0's, which stays at least until the process ends. Files that
 * ranks have of their own are not compared. If rank 0 cannot read its file either, every rank gets `path`, so
 * that whoever opens it reports why. `context` and `options` may be NULL. */
SW_API sw_status sw_mirror_file(sw_context *context, const char *path, const sw_mirror_options *options,
                                char *found, size_t capacity);

SW_END_DECLS

#endif
