/* Finds shards, rows and buckets. Shards are worked out on demand, so nothing here grows with the ranks. */
#include "tasks/place/place.h"

#include <math.h>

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

static int64_t round_to_row(const sw_placed_parameter *member, int64_t element, double rounding)
{
    int64_t width = member->width, added = sw_min(width - 1, (int64_t)((1 - rounding) * (double)width));
    return member->elements.begin + (element - member->elements.begin + added) / width * width;
}

int64_t sw_nearest_row(const sw_flat_parameter *flat, int64_t element)
{
    return round_to_row(member_at(flat, element), element, 0.5);
}

/* If a shard has few rows, one more makes a difference. Each flat parameter then rounds in its own way, so
 * that the same ranks do not always get the extra row. */
int64_t sw_shard_start(const sw_flat_parameter *flat, int owner)
{
    enum { FEW_ROWS = 16 };
    const sw_process_group *owners = flat->storage->owners;
    int n = owners->peers.size;
    if (owner == 0 || owner == n)
        return owner ? flat->size : 0;
    int64_t element = owners->fractions_before ? llround((double)flat->size * owners->fractions_before[owner])
                                               : sw_part(flat->size, n, owner).begin;
    const sw_placed_parameter *member = member_at(flat, element);
    return round_to_row(member, element, flat->size / n < FEW_ROWS * member->width ? flat->rounding : 0.5);
}

static int owner_of(const sw_flat_parameter *flat, int64_t element)
{
    int low = 0, high = flat->storage->owners->peers.size - 1;
    while (low < high) {
        int middle = (low + high) / 2;
        if (sw_shard_start(flat, middle + 1) <= element)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

sw_range sw_holders_of(const sw_placed_parameter *parameter)
{
    return (sw_range){owner_of(parameter->flat, parameter->elements.begin),
                      owner_of(parameter->flat, parameter->elements.end - 1) + 1};
}

sw_range sw_own_blocks(const sw_sharding *sharding, const sw_bucket *bucket)
{
    sw_range own = bucket->blocks;
    while (own.begin < own.end && !sharding->blocks.at[own.begin].own)
        own.begin++;
    while (own.begin < own.end && !sharding->blocks.at[own.end - 1].own)
        own.end--;
    return own;
}

sw_range sw_buckets_of(const sw_sharding *sharding, int64_t parameter, sw_range rows)
{
    const sw_placed_parameter *placed = &sharding->parameters[parameter];
    sw_range elements = sw_elements_of_rows(placed, rows), buckets = placed->buckets;
    while (sharding->buckets.at[buckets.begin].elements.end <= elements.begin)
        buckets.begin++;
    while (sharding->buckets.at[buckets.end - 1].elements.begin >= elements.end)
        buckets.end--;
    return buckets;
}

sw_range sw_op_rows(const sw_program_op *op, sw_tensor_type type)
{
    return sw_length(op->slab) ? op->slab : (sw_range){0, type.rows};
}

bool sw_is_lookup_at_owners(const sw_sharding *sharding, const sw_program *program, const sw_program_op *op)
{
    if (!(op->codelet->flags & SW_INDEXED))
        return false;
    sw_tensor_type table = sw_type_of(program, op->operands[0].tensor);
    return (table.role == SW_WEIGHT || table.role == SW_GRADIENT) &&
           sharding->parameters[table.parameter].storage.is_looked_up_at_owners;
}
