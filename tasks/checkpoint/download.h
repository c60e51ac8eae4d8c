/* Downloading: how a rank that does not see a checkpoint loads it. It asks a rank that does for each
 * intersection that it needs, and gets exactly those values. All of this runs on the program's thread. */
#ifndef SW_TASKS_CHECKPOINT_DOWNLOAD_H
#define SW_TASKS_CHECKPOINT_DOWNLOAD_H

#include "formats/checkpoint/checkpoint.h"
#include "tasks/checkpoint/chunk.h"

typedef struct sw_download {
    sw_context *context;
    int server;
    sw_chunk *chunk;
} sw_download;

/* As sw_intersection_read(), from the part of that index. */
sw_status sw_download_read(const sw_download *download, size_t part, sw_intersection intersection,
                           float *out);

/* Tells the server that no more is wanted. Call it even after a failure. */
sw_status sw_download_end(const sw_download *download);

/* Answers each rank for which `sees` is false, until it ends. It takes SW_MOST_CHUNKS chunks. */
sw_status sw_download_serve(sw_context *context, const sw_checkpoint *checkpoint, const bool *sees,
                            sw_chunk *chunks);

#endif
