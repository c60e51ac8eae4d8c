/* The checker of the Place pass. */
#include "tasks/place/storage.h"

#include "tasks/program/invariant.h"

static sw_status check_members(const sw_flat_parameter *flat)
{
    int64_t next = 0;
    for (int64_t i = 0; i < flat->n_members; i++) {
        const sw_placed_parameter *member = flat->members[i];
        SW_INVARIANT(member->flat == flat && member->elements.begin == next,
                     "the members of a flat parameter do not lie end to end");
        SW_INVARIANT(sw_storage_equal(&member->storage, flat->storage),
                     "the members of a flat parameter are stored in different ways");
        next = member->elements.end;
    }
    SW_INVARIANT(next == flat->size, "the members of a flat parameter do not fill it");
    return SW_OK;
}

static sw_status check_pieces(const sw_sharding *s, const sw_bucket *bucket)
{
    int64_t next = bucket->elements.begin, n_own = 0;
    for (int64_t i = bucket->pieces.begin; i < bucket->pieces.end; i++) {
        const sw_piece *piece = &s->pieces.at[i];
        const sw_block *block = &s->blocks.at[piece->block];
        sw_range rows = sw_elements_of_rows(&s->parameters[piece->parameter], piece->rows);
        int64_t n = sw_length(piece->elements);
        SW_INVARIANT(piece->elements.begin == next && rows.begin == next && rows.end == piece->elements.end,
                     "piece %lld is not the next run of whole rows", (long long)i);
        SW_INVARIANT(sw_length(sw_overlap(piece->elements, block->elements)) == n,
                     "piece %lld reaches beyond its block", (long long)i);
        SW_INVARIANT(sw_length(sw_overlap(piece->elements, bucket->own)) == (block->own ? n : 0),
                     "block %lld crosses the end of this rank's shard", (long long)piece->block);
        next = piece->elements.end;
        n_own += block->own ? n : 0;
    }
    SW_INVARIANT(next == bucket->elements.end && n_own == sw_length(bucket->own),
                 "the pieces of a bucket do not fill it");
    return SW_OK;
}

sw_status sw_sharding_check(const sw_sharding *sharding)
{
    SW_EACH (flat, sharding->flats) {
        SW_TRY(check_members(flat));
        int64_t next = 0;
        for (int64_t b = flat->buckets.begin; b < flat->buckets.end; b++) {
            const sw_bucket *bucket = &sharding->buckets.at[b];
            SW_INVARIANT(bucket->flat == flat && bucket->elements.begin == next,
                         "bucket %lld does not follow the one before it", (long long)b);
            SW_TRY(check_pieces(sharding, bucket));
            next = bucket->elements.end;
        }
        SW_INVARIANT(next == flat->size, "the buckets of a flat parameter do not fill it");
    }
    return SW_OK;
}
