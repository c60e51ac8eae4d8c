/* Inside a dataset. dataset.c opens it, batches.c serves it to training, and items.c shows it in the order of
 * its files. */
#ifndef SW_FORMATS_DATASET_DATASET_H
#define SW_FORMATS_DATASET_DATASET_H

#include <shardweave/data.h>

#include "formats/mirror/store.h"
#include "formats/text/examples.h"
#include "formats/tokens.h"

/* A token file, or the text files that share an entry of the cache. */
typedef struct sw_dataset_part {
    bool is_text;    /* these take the examples' entries in their order */
    sw_range tokens; /* its place in the stream */
} sw_dataset_part;

struct sw_dataset {
    sw_token_stream stream;
    sw_examples examples;
    SW_LIST(sw_dataset_part) parts;
    SW_LIST(sw_mirror) mirrors; /* with the files that this rank got from rank 0 */
    sw_unused unused;
    char unused_text[SW_UNUSED_FIELDS_BYTES];
    sw_dataset_info info;
    int64_t seq_len, batch;
    bool shuffle;
    uint64_t key;
};

#endif
