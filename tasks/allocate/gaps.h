/* A set of gaps, which are the times at which slots are free. It finds a gap for a buffer's life in
 * logarithmic time, so that allocating does not grow with the square of the model. It is a treap that orders
 * the gaps by their beginnings, and each node also knows the latest end in its subtree. */
#ifndef SW_TASKS_ALLOCATE_GAPS_H
#define SW_TASKS_ALLOCATE_GAPS_H

#include "base/list.h"
#include "base/numbers.h"

/* A slot's first gap begins at -SW_ETERNITY, and its last ends at SW_ETERNITY. */
#define SW_ETERNITY (INT64_MAX / 4)

typedef struct sw_gap {
    sw_range time;
    int32_t slot;
    int32_t children[2];
    int64_t latest_end;
} sw_gap;

/* A zeroed set is empty. Gaps are named by their indices, and 0 is none. */
typedef struct sw_gaps {
    SW_LIST(sw_gap) all;
    int32_t root;
} sw_gaps;

/* Returns false if memory ran out. An empty gap is passed over. */
bool sw_gaps_add(sw_gaps *gaps, int32_t slot, sw_range time);
void sw_gaps_remove(sw_gaps *gaps, int32_t gap);

/* Of the gaps that hold `life`, returns the one that begins last, or the shortest of several such. */
int32_t sw_gaps_find_latest(const sw_gaps *gaps, sw_range life);

/* For each slot that is free throughout `life`, sets its entry in `by_slot` to that gap. */
void sw_gaps_find_all(const sw_gaps *gaps, sw_range life, int32_t *by_slot);

#endif
