/* What a codelet's implementation for accelerators works with. Kernels go by their names in kernels/.
 *
 * A stream keeps its first failure, and every launch returns it, so of several in a row only the last needs
 * checking. */
#ifndef SW_CODELETS_ACCELERATOR_LAUNCH_H
#define SW_CODELETS_ACCELERATOR_LAUNCH_H

#include "codelets/accelerator/driver.h"
#include "codelets/codelet.h"

static inline sw_place sw_place_of(sw_array array)
{
    return (sw_place){(uintptr_t)array.data, array.dtype};
}

static inline sw_place sw_place_at(const void *floats)
{
    return (sw_place){(uintptr_t)floats, SW_F32};
}

/* Enough groups for so many work items, in a kernel that loops over them. */
static inline int64_t sw_groups_for(int64_t n_items)
{
    return sw_min(sw_ceil_div(n_items, SW_GROUP), 16384);
}

static inline int64_t sw_groups_for_packs(int64_t n_elements)
{
    return sw_groups_for(sw_ceil_div(n_elements, SW_PACK));
}

/* `kernel` must be a constant string. */
sw_status sw_launch(sw_worker *worker, const char *kernel, int64_t n_groups, const void *arguments,
                    size_t bytes);

/* These note the operands' alignment and types in `a`. The second has enough groups for a.n elements. */
sw_status sw_launch_groups(sw_worker *worker, const char *kernel, int64_t n_groups, sw_arguments a);
sw_status sw_launch_items(sw_worker *worker, const char *kernel, sw_arguments a);

/* On the call's own operands: for `n` elements, or with a group for each row. `constants` gives the
 * kernel's `number` and `reals`. */
sw_status sw_launch_over(const sw_call *call, const char *kernel, int64_t n, sw_arguments constants);
sw_status sw_launch_rows(const sw_call *call, const char *kernel, sw_arguments constants);
sw_status sw_launch_long_rows(const sw_call *call, const char *kernel); /* for a wide kernel */

/* `from` must stay as it is until the task has ended. */
sw_status sw_upload(sw_worker *worker, void *to, const void *from, int64_t bytes);

/* y = x or y += x, on a block of each; a stride of 0 repeats a row. */
sw_status sw_move_block(sw_worker *worker, sw_matrix y, sw_matrix x, int64_t rows, int64_t columns, bool add);

/* The sum of x or of its squares; `how` is SW_ADD_TO_FLOAT or one of its kin. */
sw_status sw_sum_all(sw_worker *worker, void *sum, int how, sw_array x, int64_t n, bool squares);

/* The sum of a few terms; `kind` is SW_DOUBLE_TERMS or one of its kin. */
sw_status sw_sum_terms(sw_worker *worker, void *sum, int how, const void *terms, int kind, int64_t n);

/* sums[c] += dy[r, c] over the call's rows, for the columns of its part; where `stats` is given, times the
 * normalised x. It starts the sums unless the call accumulates. */
sw_status sw_sum_columns(const sw_call *call, void *sums, sw_array dy, sw_array x, const void *stats);

/* Adds each of the rows to the one of the table that its id names, if that lies in the call's part. */
sw_status sw_scatter_rows(const sw_call *call, sw_array table, int32_t *ids, sw_array rows);

/* Holds one tensor's update back, to share a launch with others. */
void sw_foreach_add(sw_worker *worker, const sw_foreach_arguments *one);

/* An accelerator's sw_device.multiply. */
sw_status sw_multiply_on_stream(sw_worker *worker, const sw_product *product);

/* Says whether that cuts a bf16 product in two along a side of this length. */
bool sw_is_odd_side(int64_t side);

#endif
