/* Packs buffers into slots. Within each pool the largest buffer goes first. It takes the slot that was freed
 * last before its life, which wastes the least of a slot's time, or else a new slot of its size.
 *
 * Buffers that visit the host share slots only with each other. Otherwise the smallest of them could give the
 * largest of an accelerator's slots a place on the host. */
#include "tasks/allocate/gaps.h"
#include "tasks/allocate/lives.h"

#include <stdlib.h>

typedef struct packer {
    sw_allocation *allocation;
    sw_gaps gaps;                      /* These are of the pool at hand, */
    size_t first_slot;                 /* whose slots start here. */
    int32_t *free_first, *free_second; /* These have room for a gap of each slot. */
} packer;

static int by_pool_and_falling_size(const void *left, const void *right)
{
    const sw_buffer *a = *(const sw_buffer *const *)left, *b = *(const sw_buffer *const *)right;
    if (a->pool != b->pool)
        return a->pool < b->pool ? -1 : 1;
    if (a->visits_host != b->visits_host)
        return a->visits_host ? 1 : -1;
    if (a->bytes != b->bytes)
        return a->bytes > b->bytes ? -1 : 1;
    return (a > b) - (a < b);
}

/* Finds a slot that is free at both times, and returns its gaps for them, which may be one. Few buffers need
 * this, so it looks at every slot, and takes the smallest. */
static void find_two_gaps(packer *p, sw_reservation wanted, int32_t *first, int32_t *second)
{
    size_t n_slots = p->allocation->slot_bytes.n;
    memset(p->free_first + p->first_slot, 0, (n_slots - p->first_slot) * sizeof *p->free_first);
    memset(p->free_second + p->first_slot, 0, (n_slots - p->first_slot) * sizeof *p->free_second);
    sw_gaps_find_all(&p->gaps, wanted.first, p->free_first);
    sw_gaps_find_all(&p->gaps, wanted.second, p->free_second);
    for (size_t slot = p->first_slot; slot < n_slots; slot++)
        if (p->free_first[slot] && p->free_second[slot]) {
            *first = p->free_first[slot];
            *second = p->free_second[slot];
        }
}

/* Adds the gaps that are left of `free` around one or two times within it. */
static bool leave_gaps(packer *p, int32_t slot, sw_range free, sw_reservation taken)
{
    bool has_two = sw_length(taken.second) > 0;
    return sw_gaps_add(&p->gaps, slot, (sw_range){free.begin, taken.first.begin}) &&
           (!has_two || sw_gaps_add(&p->gaps, slot, (sw_range){taken.first.end, taken.second.begin})) &&
           sw_gaps_add(&p->gaps, slot, (sw_range){(has_two ? taken.second : taken.first).end, free.end});
}

static bool take_gap(packer *p, int32_t index, sw_reservation taken)
{
    sw_gap gap = p->gaps.all.at[index];
    sw_gaps_remove(&p->gaps, index);
    return leave_gaps(p, gap.slot, gap.time, taken);
}

static bool add_slot(packer *p, sw_buffer *buffer)
{
    buffer->slot = (int32_t)p->allocation->slot_bytes.n;
    p->allocation->pool_bytes[buffer->pool] += buffer->bytes;
    return SW_PUSH(p->allocation->slot_bytes, buffer->bytes);
}

static bool place(packer *p, sw_buffer *buffer, sw_reservation wanted)
{
    if (buffer->pool == SW_POOL_STATE)
        return add_slot(p, buffer);
    int32_t first = 0, second = 0;
    if (sw_length(wanted.second) > 0)
        find_two_gaps(p, wanted, &first, &second);
    else
        first = second = sw_gaps_find_latest(&p->gaps, wanted.first);
    if (!first)
        return add_slot(p, buffer) &&
               leave_gaps(p, buffer->slot, (sw_range){-SW_ETERNITY, SW_ETERNITY}, wanted);
    /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): a gap was found, so the list has one */
    buffer->slot = p->gaps.all.at[first].slot;
    if (first == second)
        return take_gap(p, first, wanted);
    return take_gap(p, first, (sw_reservation){.first = wanted.first}) &&
           take_gap(p, second, (sw_reservation){.first = wanted.second});
}

static bool place_all(packer *p, sw_buffer_list buffers, const sw_reservation *reservations,
                      sw_buffer **order)
{
    size_t n = 0;
    SW_EACH (buffer, buffers)
        if (buffer->bytes > 0 &&
            (buffer->pool == SW_POOL_STATE || sw_length(reservations[buffer - buffers.at].first)))
            order[n++] = buffer;
    qsort(order, n, sizeof(sw_buffer *), by_pool_and_falling_size);
    for (size_t i = 0; i < n; i++) {
        if (i > 0 &&
            (order[i]->pool != order[i - 1]->pool || order[i]->visits_host != order[i - 1]->visits_host)) {
            p->first_slot = p->allocation->slot_bytes.n;
            p->gaps.all.n = 0;
            p->gaps.root = 0;
        }
        if (!place(p, order[i], reservations[order[i] - buffers.at]))
            return false;
    }
    SW_EACH (buffer, buffers)
        if (buffer->continues_as)
            buffer->slot = buffers.at[buffer->continues_as].slot;
    return true;
}

bool sw_assign_slots(sw_grouped *grouped, const sw_reservation *reservations, sw_allocation *allocation)
{
    size_t n = grouped->buffers.n;
    sw_buffer **order = calloc(n, sizeof(sw_buffer *));
    packer p = {allocation, .free_first = calloc(n, sizeof(int32_t)),
                .free_second = calloc(n, sizeof(int32_t))};
    bool placed =
        order && p.free_first && p.free_second && place_all(&p, grouped->buffers, reservations, order);
    free(order);
    free(p.free_first);
    free(p.free_second);
    free(p.gaps.all.at);
    return placed;
}
