/* Gathers weights, and keeps track of the buffers that hold them. */
#include "tasks/tile/tiler.h"

#include <stdlib.h>

struct sw_gathered {
    struct flat_state {
        int n_holders; /* These are the visits that have been gathered and not yet resharded. */
        bool is_present;
    } * flats;
    struct bucket_state {
        sw_buffer_id latest, first; /* These are the buffers that it was gathered into. */
    } * buckets;
};

bool sw_gathered_create(sw_tiler *t)
{
    struct sw_gathered *g = t->gathered = calloc(1, sizeof *g);
    if (!g)
        return false;
    g->flats = calloc(t->sharding->flats.n + 1, sizeof *g->flats);
    g->buckets = calloc(t->sharding->buckets.n + 1, sizeof *g->buckets);
    return g->flats && g->buckets;
}

void sw_gathered_destroy(sw_tiler *t)
{
    if (!t->gathered)
        return;
    free(t->gathered->flats);
    free(t->gathered->buckets);
    free(t->gathered);
}

static bool is_gathered_once_for_all(const sw_storage *storage)
{
    return !storage->is_trainable && storage->residence == SW_STAYS_GATHERED;
}

static void find_buffers(sw_tiler *t, const sw_flat_parameter *flat)
{
    for (int64_t b = flat->buckets.begin; b < flat->buckets.end; b++) {
        struct bucket_state *state = &t->gathered->buckets[b];
        state->latest = t->tiled->shards[b].gathered;
        if (!state->latest)
            state->latest = sw_new_view(t->work, flat->storage->gathered_type,
                                        sw_gathered_elements(&t->sharding->buckets.at[b]), SW_POOL_WEIGHTS)
                                .buffer;
        state->first = state->first ? state->first : state->latest;
    }
}

/* Returns the bytes by which collectives are formed. */
static int64_t add_payloads(sw_tiler *t, const sw_flat_parameter *flat, sw_when when)
{
    const sw_storage *storage = flat->storage;
    int64_t elements = 0;
    for (int64_t b = flat->buckets.begin; b < flat->buckets.end && storage->owners->peers.size > 1; b++) {
        const sw_bucket *bucket = &t->sharding->buckets.at[b];
        const sw_shard_storage *shard = &t->tiled->shards[b];
        sw_view whole = {t->gathered->buckets[b].latest, .dtype = storage->gathered_type};
        sw_add_payload(
            t, (sw_payload){{storage->owners, sw_all_members(storage->owners), flat->size, .flat = flat},
                            bucket->elements,
                            sw_subview(whole, 0, sw_length(bucket->elements), SW_WRITES),
                            shard->published.buffer == shard->gathered ? (sw_view){0} : shard->published,
                            .when = when});
        elements += bucket->even_elements;
    }
    return elements * sw_dtype_bytes(storage->gathered_type);
}

static void add_all_gather(sw_tiler *t, sw_tag tag, sw_buffer_id after, size_t n_earlier)
{
    if (t->tiled->collectives.n > n_earlier)
        t->tiled->collectives.at[t->tiled->collectives.n - 1].is_continued = true;
    sw_add_collective(t, SW_ALL_GATHER, tag, after);
}

/* An accelerator's task covers a visit and waits for all its weights, so it gains nothing from several
 * collectives. */
void sw_add_unshard(sw_tiler *t, const sw_action *action)
{
    const sw_visit *visit = &t->schedule->visits.at[action->visit];
    sw_tag tag = {SW_UNSHARD, visit->unit, .when = action->when};
    sw_buffer_id after = action->kind == SW_DO_UNSHARD ? sw_last_stored(t) : 0;
    size_t n_earlier = t->tiled->collectives.n;
    int64_t bytes = 0;
    for (int64_t i = visit->flats.begin; i < visit->flats.end; i++) {
        const sw_flat_parameter *flat = &t->sharding->flats.at[t->schedule->flats.at[i]];
        struct flat_state *state = &t->gathered->flats[t->schedule->flats.at[i]];
        state->n_holders++;
        if (state->is_present)
            continue;
        state->is_present = true;
        find_buffers(t, flat);
        if (!is_gathered_once_for_all(flat->storage))
            bytes += add_payloads(t, flat,
                                  flat->storage->residence == SW_STAYS_GATHERED ? SW_IN_FIRST : action->when);
        if (bytes >= t->job->config->collective_bytes && !t->job->grain.is_for_accelerators) {
            add_all_gather(t, tag, after, n_earlier);
            bytes = 0;
        }
    }
    if (bytes > 0)
        add_all_gather(t, tag, after, n_earlier);
}

void sw_reshard(sw_tiler *t, const sw_visit *visit)
{
    for (int64_t i = visit->flats.begin; i < visit->flats.end; i++) {
        int64_t flat = t->schedule->flats.at[i];
        struct flat_state *state = &t->gathered->flats[flat];
        if (--state->n_holders == 0 && t->sharding->flats.at[flat].storage->residence == SW_RESHARDED)
            state->is_present = false;
    }
}

void sw_hand_weights_on(sw_tiler *t)
{
    SW_EACH (bucket, t->sharding->buckets) {
        int64_t b = bucket - t->sharding->buckets.at;
        const struct bucket_state *state = &t->gathered->buckets[b];
        if (t->gathered->flats[bucket->flat - t->sharding->flats.at].n_holders > 0 && state->latest &&
            !t->tiled->shards[b].gathered)
            t->work->buffers.at[state->latest].continues_as = state->first;
    }
}

void sw_add_publishing(sw_tiler *t)
{
    SW_EACH (flat, t->sharding->flats) {
        sw_tag tag = {SW_UPDATE, flat->unit, SW_CHAIN_SHARDS, .on_host = flat->storage->is_offloaded};
        for (int64_t b = flat->buckets.begin; b < flat->buckets.end; b++)
            sw_add_conversion(t->work, tag, t->tiled->shards[b].published, t->tiled->shards[b].master);
        if (!is_gathered_once_for_all(flat->storage))
            continue;
        find_buffers(t, flat);
        if (add_payloads(t, flat, SW_IN_EVERY) > 0)
            sw_add_collective(t, SW_ALL_GATHER, (sw_tag){SW_UNSHARD, .unit = flat->unit}, 0);
    }
}

sw_view sw_weight_view(const sw_tiler *t, int64_t parameter, sw_range rows)
{
    const sw_placed_parameter *placed = &t->sharding->parameters[parameter];
    int64_t bucket = sw_buckets_of(t->sharding, parameter, rows).begin;
    sw_range elements = sw_elements_of_rows(placed, rows);
    sw_view whole = {t->gathered->buckets[bucket].latest, .dtype = placed->storage.gathered_type};
    sw_view view = sw_subview(whole, elements.begin - t->sharding->buckets.at[bucket].elements.begin,
                              sw_length(elements), SW_READS);
    view.width = placed->width;
    return view;
}
