/* Shuffling without a table: any rank, at any step, computes just the places that it needs. */
#ifndef SW_FORMATS_DATASET_SHUFFLE_H
#define SW_FORMATS_DATASET_SHUFFLE_H

#include <stdint.h>

/* Element `index` of the permutation of [0, n) that `key` picks. */
int64_t sw_shuffled(uint64_t key, int64_t n, int64_t index);

#endif
