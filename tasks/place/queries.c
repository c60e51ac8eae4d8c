/* Finds the owners, blocks and buckets that hold given rows. */
#include "tasks/place/place.h"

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
