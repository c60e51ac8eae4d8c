/* The cache of tokenized text. An entry is named after all that decides its ids, so none goes stale. */
#ifndef SW_FORMATS_TEXT_CACHE_H
#define SW_FORMATS_TEXT_CACHE_H

#include <shardweave/data.h>

#include "formats/mirror/store.h"
#include "formats/text/entry.h"

/* Collective. Opens the entry for a run of text files, which stands in for the files in `options`. Rank 0
 * makes it if its own cache lacks it, and ranks whose caches do find it in a mirror. After a failure, the
 * entry and the mirror are closed. */
sw_status sw_cache_fetch(sw_context *context, const sw_dataset_options *options, const sw_input_run *run,
                         sw_entry *entry, sw_mirror *mirror);

#endif
