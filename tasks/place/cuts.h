/* The step of the Place pass that finds the places at which a flat parameter may be cut. */
#ifndef SW_TASKS_PLACE_CUTS_H
#define SW_TASKS_PLACE_CUTS_H

#include "tasks/place/place.h"

/* Puts the widest members first, and otherwise keeps their order. If each width divides those before it, a
 * multiple of the first member's rows is then a multiple of the rows of whichever member it reaches. The
 * members need their sizes, but no places yet. */
void sw_order_members(sw_flat_parameter *flat);

/* Returns the `equal_shard_elements` of a flat parameter whose members have their places. */
int64_t sw_find_equal_shards(const sw_flat_parameter *flat);

#endif
