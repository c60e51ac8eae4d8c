/* Adds the updates that need more than their own rows, as sw_round describes.
 *
 * Parameters go in waves. In each round of a wave all offers are made, and collectives bring them together
 * and hand the results back. The waves, and the ranks that transform, follow from the layout alone, so all
 * ranks plan the same collectives. */
#include "tasks/tile/tiler.h"

#include <stdlib.h>

/* A wave has about so many buckets for each worker in the job. That bounds its buffers. Where buckets are as
 * large as an accelerator's, it has fewer. */
enum { WAVE_BUCKETS = 4, MOST_WAVE_ELEMENTS = 64 << 20 };

/* Sending an element away and getting it back takes about as long as this many flops. */
static const double ROUND_TRIP_FLOPS = 500;

typedef struct member {
    int64_t parameter;
    const sw_optimizer *optimizer;
    const sw_placed_parameter *placed;
    struct shared {
        sw_view view;    /* This holds the sums, or rows. */
        int64_t payload; /* The sums travel as this one. */
        int64_t origin;  /* The rows start at this element of the flat parameter. */
        int root;        /* This rank transforms the rows. */
    } shared[SW_MAX_ROUNDS];
} member;

typedef struct wave {
    sw_updater *updater;
    sw_tiler *tiler;
    SW_LIST(member) members;
    double *flops; /* For each rank, this is the cost of its transforms in the round at hand. */
} wave;

static const sw_round *round_of(const member *m, int round)
{
    return &m->optimizer->kind->rounds[round];
}

static bool sums_in(const member *m, int round)
{
    return round < sw_optimizer_n_rounds(m->optimizer) && round_of(m, round)->n_sums;
}

static bool transforms_in(const member *m, int round)
{
    return round < sw_optimizer_n_rounds(m->optimizer) && !round_of(m, round)->n_sums;
}

static sw_range elements_of_rank(const member *m, int rank)
{
    const sw_peers *owners = &m->placed->storage.owners->peers;
    return sw_owned_by(m->placed->flat, sw_grid_peers(owners->grid, owners->dims, rank).index,
                       m->placed->elements);
}

static sw_view rows_view(const struct shared *shared, sw_range elements, sw_mode mode)
{
    return sw_subview(shared->view, elements.begin - shared->origin, sw_length(elements), mode);
}

/* ---- Sums are all-reduced among the owners from the first to the last that holds any rows ---- */

static void open_sums(sw_tiler *t, member *m, int round)
{
    sw_range holders = sw_holders_of(m->placed);
    int self = m->placed->storage.owners->peers.index;
    if (self < holders.begin || self >= holders.end)
        return;
    int64_t n = round_of(m, round)->n_sums(&t->job->memberships[m->parameter].shape);
    m->shared[round].view = sw_new_view(t->work, SW_F32, n, SW_POOL_WORK);
    if (sw_length(elements_of_rank(m, t->rank)) == 0)
        SW_ADD_FLAT(t->work, sw_update_tag(t, m->parameter), &sw_zero_codelet, NULL, m->shared[round].view);
}

static bool sums_travel(const member *m, int round)
{
    return sums_in(m, round) && m->shared[round].view.buffer && sw_length(sw_holders_of(m->placed)) > 1;
}

static sw_payload sums_payload(const member *m, int round)
{
    sw_payload payload = sw_even_payload(m->placed->storage.owners, sw_holders_of(m->placed),
                                         m->shared[round].view, SW_IN_EVERY);
    payload.partition.is_aligned = m->placed->flat->is_aligned;
    return payload;
}

static void all_reduce_sums(wave *w, int round, sw_tag tag)
{
    sw_tiler *t = w->tiler;
    SW_EACH (m, w->members)
        if (sums_travel(m, round))
            m->shared[round].payload = sw_add_payload(t, sums_payload(m, round));
    sw_add_collective(t, SW_REDUCE_SCATTER, tag, 0);
    SW_EACH (m, w->members)
        if (sums_travel(m, round)) {
            sw_add_wait(t, (sw_wait){m->shared[round].payload, .tag = sw_update_tag(t, m->parameter)});
            sw_add_payload(t, sums_payload(m, round));
        }
    sw_add_collective(t, SW_ALL_GATHER, tag, 0);
}

/* ---- One rank of the job does each transform, so replicas share the work and get the same bits ---- */

static void open_rows(wave *w, member *m, int round)
{
    sw_tiler *t = w->tiler;
    struct shared *shared = &m->shared[round];
    double least = 0;
    for (int rank = 0, n_ranks = sw_grid_n_ranks(&t->job->grid); rank < n_ranks; rank++) {
        double flops = w->flops[rank] - ROUND_TRIP_FLOPS * (double)sw_length(elements_of_rank(m, rank));
        if (rank == 0 || flops < least) {
            least = flops;
            shared->root = rank;
        }
    }
    sw_dtype dtype = m->placed->storage.gathered_type;
    w->flops[shared->root] +=
        round_of(m, round)
            ->cost(m->optimizer->options, &t->job->memberships[m->parameter].shape, dtype)
            .flops;
    sw_range held = shared->root == t->rank ? m->placed->elements : elements_of_rank(m, t->rank);
    shared->view = sw_new_view(t->work, dtype, sw_length(held), SW_POOL_WORK);
    shared->origin = held.begin;
}

/* The rows come from the owners in the root's own replica, and go back to those in every replica. */
static void move_rows(sw_tiler *t, const member *m, int round, bool back)
{
    const struct shared *shared = &m->shared[round];
    const sw_peers *owners = &m->placed->storage.owners->peers;
    const sw_grid *grid = &t->job->grid;
    sw_peers peers = sw_grid_peers(grid, back ? sw_grid_all_dims(grid) : owners->dims, shared->root);
    if (t->rank != shared->root) {
        if (back || sw_peer_rank(&peers, owners->index) == t->rank)
            sw_add_message(t, shared->root, !back, shared->view, SW_FIXED_SIZE);
        return;
    }
    for (int peer = 0; peer < peers.size; peer++) {
        int rank = sw_peer_rank(&peers, peer);
        if (rank != t->rank)
            sw_add_message(t, rank, back, rows_view(shared, elements_of_rank(m, rank), SW_READS),
                           SW_FIXED_SIZE);
    }
}

static void move_all_rows(wave *w, int round, sw_tag tag, bool back)
{
    SW_EACH (m, w->members)
        if (transforms_in(m, round))
            move_rows(w->tiler, m, round, back);
    sw_add_collective(w->tiler, SW_POINT_TO_POINT, tag, 0);
}

/* ---- Waves ---- */

/* Adds the offers for `round` or, after the last round, the updates. */
static void add_pieces(wave *w, const member *m, int round)
{
    int n_rounds = sw_optimizer_n_rounds(m->optimizer);
    int64_t own_start = elements_of_rank(m, w->tiler->rank).begin;
    for (int64_t index = m->placed->pieces.begin; index < m->placed->pieces.end; index++) {
        sw_range elements = w->tiler->sharding->pieces.at[index].elements;
        sw_view shared[SW_MAX_ROUNDS] = {0};
        for (int r = 0; r <= round && r < n_rounds; r++) {
            if (transforms_in(m, r)) {
                shared[r] = rows_view(&m->shared[r], elements, r < round ? SW_READS : SW_WRITES);
            } else {
                shared[r] = sw_with_mode(m->shared[r].view, r < round ? SW_READS : SW_UPDATES);
                shared[r].fresh = r == round && elements.begin == own_start;
            }
        }
        sw_add_piece_update(w->updater, index, round, shared);
    }
}

static void add_round(wave *w, int round)
{
    sw_tiler *t = w->tiler;
    sw_tag tag = sw_update_tag(t, w->members.at[0].parameter);
    memset(w->flops, 0, (size_t)sw_grid_n_ranks(&t->job->grid) * sizeof *w->flops);
    w->updater->last_updated = NULL;
    SW_EACH (m, w->members) {
        if (sums_in(m, round))
            open_sums(t, m, round);
        if (transforms_in(m, round))
            open_rows(w, m, round);
        if (round <= sw_optimizer_n_rounds(m->optimizer))
            add_pieces(w, m, round);
    }
    all_reduce_sums(w, round, tag);
    move_all_rows(w, round, tag, false);
    SW_EACH (m, w->members)
        if (transforms_in(m, round) && m->shared[round].root == t->rank)
            sw_add_transform(w->updater, m->parameter, round, m->shared[round].view);
    move_all_rows(w, round, tag, true);
}

static void add_wave(wave *w)
{
    for (int round = 0; w->members.n > 0 && round <= SW_MAX_ROUNDS && !w->tiler->work->out_of_memory; round++)
        add_round(w, round);
    w->members.n = 0;
}

void sw_add_optimizer_rounds(sw_updater *u)
{
    sw_tiler *t = u->tiler;
    const sw_job *job = t->job;
    int n_ranks = sw_grid_n_ranks(&job->grid);
    int64_t each = sw_min(WAVE_BUCKETS * job->grain.bucket_elements, MOST_WAVE_ELEMENTS);
    int64_t full = each * job->most_tiles * n_ranks, elements = 0;
    wave w = {u, t, .flops = calloc((size_t)n_ranks, sizeof(double))};
    if (!w.flops) {
        t->work->out_of_memory = true;
        return;
    }
    for (int64_t parameter = 0; parameter < (int64_t)job->graph->parameters.n; parameter++) {
        member m = {parameter, job->memberships[parameter].optimizer,
                    .placed = &t->sharding->parameters[parameter]};
        if (!m.placed->storage.is_trainable || sw_optimizer_n_rounds(m.optimizer) == 0)
            continue;
        SW_APPEND(t->work, w.members, m);
        elements += sw_length(m.placed->elements);
        if (elements >= full) {
            add_wave(&w);
            elements = 0;
        }
    }
    add_wave(&w);
    free(w.members.at);
    free(w.flops);
}
