/* A program's threads take turns in the library's calls, in the order in which they come. */
#ifndef SW_BASE_TURN_H
#define SW_BASE_TURN_H

#include "base/guest.h"

#include <stdbool.h>

/* Comes first in each public function that uses the context's roll calls, transport or runtime, and in one
 * that reads or sets a trainer's weights by several such calls. It includes SW_AS_GUEST, and keeps the
 * program's other threads out of those functions for the rest of the block. */
#define SW_WITH_TURN                                                                                         \
    SW_AS_GUEST;                                                                                             \
    __attribute__((cleanup(sw_turn_end), unused)) const bool has_turn = sw_turn_await()

/* These return whether the thread now has the turn. It may take one within its own. */
bool sw_turn_await(void);
bool sw_turn_try(void);
void sw_turn_end(const bool *unused);

#endif
