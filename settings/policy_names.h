/* The values that STARPU_SCHED may take. */
#ifndef SW_SETTINGS_POLICY_NAMES_H
#define SW_SETTINGS_POLICY_NAMES_H

#include <stddef.h>

/* Returns the valid names in turn, ours first, and NULL after the last. */
const char *sw_policy_name(size_t index);

#endif
