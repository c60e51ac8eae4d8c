/* A dataset's examples: where each lies in the cache, and what is left of it after cutting. Only this index
 * is held in memory, so a batch is measured without reading a file. */
#ifndef SW_FORMATS_TEXT_EXAMPLES_H
#define SW_FORMATS_TEXT_EXAMPLES_H

#include "base/numbers.h"
#include "formats/text/entry.h"

typedef struct sw_example {
    int64_t first;             /* its first id, counting through the examples of all entries */
    int32_t length, n_targets; /* after cutting; it has one id more than its length */
} sw_example;

/* Starts zeroed but for the first group. */
typedef struct sw_examples {
    int64_t vocabulary; /* ids must be below this */
    int64_t max_length; /* in positions */

    SW_LIST(sw_entry) entries;
    SW_LIST(sw_example) kept;
    int64_t n_ids; /* in the entries */
    int64_t n_positions, n_targets, longest;
    int64_t n_truncated, n_dropped, n_lost_targets, longest_uncut;
} sw_examples;

/* Takes the entry, even if it fails. Its examples are cut, and those left without a target are dropped. */
sw_status sw_examples_add(sw_examples *examples, sw_entry *entry);
void sw_examples_close(sw_examples *examples);

/* Reads a run of one example's ids, with their marks. */
sw_status sw_examples_read_marked(const sw_examples *examples, int64_t first, int64_t count, int32_t *ids);

/* Fills `example->length` ids and targets. */
sw_status sw_examples_read(const sw_examples *examples, const sw_example *example, int32_t *ids,
                           int32_t *targets);

#endif
