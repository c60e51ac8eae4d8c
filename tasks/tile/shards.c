/* Lays out what lives from step to step: the shards of the weights and of the optimizers' state. */
#include "tasks/tile/gradients.h"

#include "tasks/program/step_codelets.h"

/* Returns 0 unless the piece is this rank's, and its optimizer has that state. */
static int64_t state_elements(const sw_tiler *t, const sw_piece *piece, int state)
{
    const sw_membership *membership = &t->job->memberships[piece->parameter];
    sw_shape shape;
    bool common;
    if (!t->sharding->blocks.at[piece->block].own ||
        !sw_state_shape(membership->optimizer, state, membership->shape, &shape, &common))
        return 0;
    int64_t size = sw_shape_size(shape);
    if (common)
        return size;
    if (size == sw_shape_size(membership->shape)) /* Under tensor parallelism a piece has parts of rows. */
        return sw_length(piece->elements);
    return size / sw_value_rows(t->job->graph->parameters.at[piece->parameter]) * sw_length(piece->rows);
}

/* Returns the room that a state takes among the others of its bucket. */
static int64_t state_room(const sw_bucket *bucket, int64_t elements)
{
    return bucket->flat->is_aligned ? sw_round_up(elements, SW_ALIGNED_ELEMENTS) : elements;
}

static int64_t count_states(const sw_tiler *t, const sw_bucket *bucket)
{
    int64_t elements = 0;
    for (int64_t i = bucket->pieces.begin; bucket->flat->storage->is_trainable && i < bucket->pieces.end; i++)
        for (int state = 0; state < SW_MAX_STATES; state++)
            elements += state_room(bucket, state_elements(t, &t->sharding->pieces.at[i], state));
    return elements;
}

/* A bucket that stays gathered holds this rank's part in its place, so that part is stored once and never
 * copied. A part that the host updates lies apart, or the whole bucket would cross to the host and back. A
 * bucket that is all this rank's own stays, whatever its unit does. */
void sw_add_shards(sw_tiler *t)
{
    sw_work *work = t->work;
    SW_EACH (bucket, t->sharding->buckets) {
        const sw_storage *storage = bucket->flat->storage;
        sw_shard_storage *shard = &t->tiled->shards[bucket - t->sharding->buckets.at];
        int64_t own = sw_length(bucket->own), size = sw_length(bucket->elements);
        bool stays = storage->residence == SW_STAYS_GATHERED || own == size;
        bool lies_within = stays && (own == size || !storage->is_offloaded);
        sw_view whole = sw_new_view(work, storage->gathered_type, stays ? sw_gathered_elements(bucket) : 0,
                                    SW_POOL_STATE);
        sw_view held = lies_within
                           ? whole
                           : sw_new_view(work, storage->gathered_type,
                                         sw_max(own, bucket->flat->equal_shard_elements), SW_POOL_STATE);
        shard->gathered = whole.buffer;
        shard->published = sw_subview(
            held, lies_within && own ? bucket->own.begin - bucket->elements.begin : 0, own, SW_READS);
        shard->master = storage->master_type == storage->gathered_type
                            ? shard->published
                            : sw_new_view(work, storage->master_type, own, SW_POOL_STATE);
        shard->state = sw_new_view(work, SW_F32, count_states(t, bucket), SW_POOL_STATE).buffer;
    }
    t->tiled->report = sw_new_record(work, sw_report_bytes(t->job)).buffer;
    t->tiled->decision = sw_new_record(work, sizeof(sw_decision)).buffer;
}

static void record_views(sw_tiler *t, const sw_bucket *bucket, sw_shard_storage *shard)
{
    shard->piece_views = (int64_t)t->work->views.n;
    int64_t n_state = 0;
    for (int64_t index = bucket->pieces.begin; index < bucket->pieces.end; index++) {
        const sw_piece *piece = &t->sharding->pieces.at[index];
        sw_view views[SW_PIECE_VIEWS] = {0};
        if (t->sharding->blocks.at[piece->block].own)
            views[SW_GRADIENT_VIEW] = sw_piece_gradient(t, index, piece->elements, SW_READS);
        for (int state = 0; state < SW_MAX_STATES; state++) {
            int64_t count = state_elements(t, piece, state);
            views[SW_FIRST_STATE_VIEW + state] =
                sw_subview((sw_view){.buffer = count ? shard->state : 0}, n_state, count, SW_UPDATES);
            n_state += state_room(bucket, count);
        }
        for (int i = 0; i < SW_PIECE_VIEWS; i++)
            SW_APPEND(t->work, t->work->views, views[i]);
    }
}

void sw_record_piece_views(sw_tiler *t)
{
    SW_EACH (bucket, t->sharding->buckets)
        if (bucket->flat->storage->is_trainable)
            record_views(t, bucket, &t->tiled->shards[bucket - t->sharding->buckets.at]);
}
