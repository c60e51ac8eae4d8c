/* A dataset's files, on ranks that may lack some or all of them. Only token files are mirrored: of text,
 * ranks read nothing but the entry of the cache. */
#ifndef SW_FORMATS_DATASET_DATA_FILES_H
#define SW_FORMATS_DATASET_DATA_FILES_H

#include <shardweave/data.h>

#include "formats/mirror/mirror.h"
#include "formats/text/inputs.h"

/* Collective. As sw_inputs_open(), but a rank that has only some of rank 0's files, or none, takes rank 0's
 * list. The paths in it are those that the files would have on this rank. */
sw_status sw_inputs_open_together(sw_context *context, const sw_dataset_options *options, sw_inputs *inputs);

/* Collective, for inputs of the same kinds on all ranks. Opens a mirror on each rank that lacks a token file,
 * and lists the mirror's files there in place of its own. Close the mirror whatever the result. */
sw_status sw_mirror_open_tokens(sw_context *context, const sw_dataset_options *options, sw_inputs *inputs,
                                sw_mirror *mirror);

/* Collective. Fails unless each rank's token files have all the bytes of rank 0's. */
sw_status sw_inputs_compare_tokens(sw_context *context, const sw_inputs *inputs, const char *what);

static inline sw_mirror_options sw_mirror_options_of(const sw_dataset_options *options)
{
    return (sw_mirror_options){sizeof(sw_mirror_options), options->cache, options->sending, options->user};
}

#endif
