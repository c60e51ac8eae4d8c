/* The values that STARPU_SCHED may take without a library of the user's. */
#ifndef SW_SETTINGS_POLICY_NAMES_H
#define SW_SETTINGS_POLICY_NAMES_H

#include <stdbool.h>
#include <stddef.h>

/* Returns the valid names in turn, ours first, and NULL after the last. */
const char *sw_policy_name(size_t index);

/* Tells whether the name is one of those. */
bool sw_policy_is_built_in(const char *name);

#endif
