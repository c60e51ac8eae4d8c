/* The checkers of the planner's passes state their invariants with this macro. */
#ifndef SW_TASKS_PROGRAM_INVARIANT_H
#define SW_TASKS_PROGRAM_INVARIANT_H

#include "base/error.h"

/* Returns an error with the given message from the calling function, unless the condition holds. */
#define SW_INVARIANT(condition, ...)                                                                         \
    do {                                                                                                     \
        if (!(condition))                                                                                    \
            return sw_fail(SW_ERR_STATE, __VA_ARGS__);                                                       \
    } while (0)

#endif
