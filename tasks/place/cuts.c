/* Decides where a flat parameter is cut. Shards are worked out on demand, so nothing here grows with the
 * ranks.
 *
 * For accelerators a cut falls on a multiple of 8 to 64 of a parameter's rows. That row is where a product
 * for the weight's gradient starts in its left operand, and tensor cores need operands that start on 16
 * bytes. */
#include "tasks/place/cuts.h"

#include <math.h>

enum { FEWEST_ALIGNED_ROWS = 8, MOST_ALIGNED_ROWS = 64 };

/* In a shard that has fewer steps from one possible cut to the next, one more makes a difference. */
enum { FEW_STEPS = 16 };

static const sw_placed_parameter *member_at(const sw_flat_parameter *flat, int64_t element)
{
    int64_t low = 0, high = flat->n_members - 1;
    while (low < high) {
        int64_t middle = (low + high) / 2;
        if (flat->members[middle]->elements.end < element)
            low = middle + 1;
        else
            high = middle;
    }
    return flat->members[low];
}

/* ---- Cuts near a wanted place ---- */

/* Returns the elements from one possible cut in a member to the next. Parts that are too small for aligned
 * cuts are cut at any row, so that a small model is still spread over the ranks. */
static int64_t step_in(const sw_placed_parameter *member, int64_t part_elements)
{
    int64_t rows = part_elements / member->width, step = MOST_ALIGNED_ROWS;
    if (!member->flat->is_aligned || rows < FEWEST_ALIGNED_ROWS)
        return member->width;
    while (step > FEWEST_ALIGNED_ROWS && step * FEW_STEPS > rows)
        step /= 2;
    return step * member->width;
}

static int64_t round_to_step(const sw_placed_parameter *member, int64_t element, int64_t step,
                             double rounding)
{
    int64_t added = sw_min(step - 1, (int64_t)((1 - rounding) * (double)step));
    if (element == member->elements.end)
        return element;
    return sw_min(member->elements.begin + (element - member->elements.begin + added) / step * step,
                  member->elements.end);
}

/* Where shards have few steps, each flat parameter rounds in its own way, so that the same ranks do not
 * always get the extra one. */
int64_t sw_shard_start(const sw_flat_parameter *flat, int owner)
{
    const sw_process_group *owners = flat->storage->owners;
    int n = owners->peers.size;
    if (owner == 0 || owner == n)
        return owner ? flat->size : 0;
    if (flat->equal_shard_elements)
        return sw_min(flat->size, owner * flat->equal_shard_elements);
    int64_t element = owners->fractions_before ? llround((double)flat->size * owners->fractions_before[owner])
                                               : sw_part(flat->size, n, owner).begin;
    const sw_placed_parameter *member = member_at(flat, element);
    int64_t step = step_in(member, flat->size / n);
    return round_to_step(member, element, step, flat->size / n < FEW_STEPS * step ? flat->rounding : 0.5);
}

/* ---- Equal shards ---- */

static bool has_whole_vectors(const sw_placed_parameter *member)
{
    return sw_length(member->elements) % SW_ALIGNED_ELEMENTS == 0;
}

/* A member of an odd size would misalign those after it, so it goes last. */
static bool goes_before(const sw_placed_parameter *a, const sw_placed_parameter *b)
{
    return has_whole_vectors(a) != has_whole_vectors(b) ? has_whole_vectors(a) : a->width > b->width;
}

void sw_order_members(sw_flat_parameter *flat)
{
    for (int64_t i = 1; i < flat->n_members; i++) {
        sw_placed_parameter *member = flat->members[i];
        int64_t place = i;
        for (; place > 0 && goes_before(member, flat->members[place - 1]); place--)
            flat->members[place] = flat->members[place - 1];
        flat->members[place] = member;
    }
}

/* Says whether every multiple of `shard` that lies inside a member falls on a multiple of `rows` rows. */
static bool cuts_are_aligned(const sw_flat_parameter *flat, int64_t shard, int64_t rows)
{
    for (int64_t i = 0; i < flat->n_members; i++) {
        sw_range elements = flat->members[i]->elements;
        int64_t step = rows * flat->members[i]->width, first_cut = sw_round_up(elements.begin, shard);
        if ((first_cut < elements.end && (first_cut - elements.begin) % step) ||
            (first_cut + shard < elements.end && shard % step))
            return false;
    }
    return true;
}

/* Cuts on 8 rows may cost a sixteenth in padding, and coarser ones, which gain little, cost less. */
int64_t sw_find_equal_shards(const sw_flat_parameter *flat)
{
    const sw_process_group *owners = flat->storage->owners;
    int n = owners->peers.size;
    if (n == 1 || owners->fractions_before)
        return 0;
    for (int64_t rows = MOST_ALIGNED_ROWS; rows >= FEWEST_ALIGNED_ROWS; rows /= 2) {
        int64_t shard = sw_round_up(sw_ceil_div(flat->size, n), rows * flat->members[0]->width);
        if (shard * n - flat->size <= flat->size / (2 * rows) && cuts_are_aligned(flat, shard, rows))
            return shard;
    }
    return 0;
}
