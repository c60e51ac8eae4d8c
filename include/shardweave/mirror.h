/* Copying files that only rank 0's host has.
 *
 * A rank that lacks a model, data or a file of weights receives the files from rank 0, during the collective
 * call that opens them. The copies are kept in the cache folder of the rank's host. A later job reuses them
 * if rank 0's files still have the same contents. This header does the same for any other file, such as a
 * chat template. */
#ifndef SHARDWEAVE_MIRROR_H
#define SHARDWEAVE_MIRROR_H

#include <shardweave/context.h>

SW_BEGIN_DECLS

typedef struct sw_mirror_options {
    size_t size;
    const char *cache;        /* the folder for copies; by default shardweave/ in the user's cache folder */
    sw_progress_fn *progress; /* called on rank 0 while it sends; may be NULL */
    void *user;
} sw_mirror_options;

/* Collective. Writes to `found` a path at which this rank can read the file. If `path` exists on this rank's
 * host, the result is `path` itself, and the file is not compared with rank 0's. Otherwise the result is a
 * copy of rank 0's file, which stays at least until the process ends. If rank 0 cannot read its file either,
 * every rank gets `path`, so that the code that opens it can report the error. `context` and `options` may be
 * NULL. */
SW_API sw_status sw_mirror_file(sw_context *context, const char *path, const sw_mirror_options *options,
                                char *found, size_t capacity);

SW_END_DECLS

#endif
