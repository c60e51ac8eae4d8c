/* Memory that grows with the input is asked for here, so that the process stays within its budget. Asking
 * means comparing the resident size with the budget, so nothing is given back. Small inputs are never
 * refused. */
#ifndef SW_FORMATS_BUDGET_H
#define SW_FORMATS_BUDGET_H

#include <shardweave/status.h>

#include "base/list.h"

/* Starts on a record or a file. Its first MiB is not asked about. */
void sw_budget_start(void);

/* Call it before taking `bytes`, and fill them before the next call. `what` is as in sw_memory_check(). */
sw_status sw_budget_take(size_t bytes, const char *what);

/* As sw_list_reserve(). */
sw_status sw_budget_reserve(void *items, size_t *capacity, size_t wanted, size_t item_bytes,
                            const char *what);

#define SW_RESERVE(list, wanted, what)                                                                       \
    ((wanted) <= (list).capacity                                                                             \
         ? SW_OK                                                                                             \
         : sw_budget_reserve(&(list).at, &(list).capacity, wanted, sizeof(__typeof__(*(list).at)), what))

/* As realloc(), but a large block grows without being copied, which would hold it twice. */
void *sw_resize_in_place(void *block, size_t bytes);

/* While this thread saves or resumes a run, whose plan may have filled the budget, nothing is refused: that
 * would lose its work. Calls come in pairs, which may nest. */
void sw_budget_suspend(bool suspends);

#endif
