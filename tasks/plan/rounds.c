/* Updates that need more than their own rows: see sw_round.
 *
 * Parameters go in waves. In each round of a wave all offers are made, one collective brings them together,
 * and for transforms a second hands the results back. Waves and the ranks that transform are functions of the
 * layout alone, so all ranks plan the same collectives. */
#include "tasks/plan/planner.h"

#include <math.h>
#include <stdlib.h>

/* A wave has about so many buckets for each worker in the job. That bounds its buffers. */
enum { WAVE_BUCKETS = 4 };

/* What it costs to send an element away and get it back, in flops that take as long. */
static const double ROUND_TRIP_FLOPS = 500;

typedef struct member {
    int64_t parameter;
    const sw_optimizer *optimizer;
    const sw_placement *placement;
    const sw_bank *bank;
    struct share {
        sw_view view;   /* the sums of every holder, or rows */
        int64_t origin; /* of rows: where the view starts in the bank */
        int root;       /* the rank that transforms */
    } shares[SW_MAX_ROUNDS];
} member;

typedef struct wave {
    sw_planner *p;
    SW_LIST(member) members;
    struct load {
        double flops, longest_flops;
    } * loads; /* by rank: its transforms in this round */
} wave;

static const sw_round *round_of(const member *m, int round)
{
    return &m->optimizer->kind->rounds[round];
}

static const sw_shape *shape_of(const sw_planner *p, const member *m)
{
    return &p->job->memberships[m->parameter].shape;
}

static sw_range span_of_owner(const member *m, int owner)
{
    return sw_owned_by(m->bank, owner, m->placement->span);
}

static sw_range span_of_rank(const member *m, int rank)
{
    return span_of_owner(m, sw_grid_peers(m->bank->owners.grid, m->bank->owners.dims, rank).index);
}

static sw_view rows_view(const struct share *share, sw_range span, sw_mode mode)
{
    return sw_subview(share->view, span.begin - share->origin, sw_length(span), mode);
}

/* ---- Sums: the owners that hold any rows all add up all their offers, in the same order ---- */

static int64_t holders_before(const member *m, int owner)
{
    int64_t n = 0;
    for (int before = 0; before < owner; before++)
        n += sw_length(span_of_owner(m, before)) > 0;
    return n;
}

static sw_view sums_view(const sw_planner *p, const member *m, int round, int64_t holder, sw_mode mode)
{
    int64_t n = round_of(m, round)->n_sums(shape_of(p, m));
    return sw_subview(m->shares[round].view, holder * n, n, mode);
}

static void open_sums(sw_planner *p, member *m, int round)
{
    const sw_peers *owners = &m->bank->owners;
    if (sw_length(span_of_owner(m, owners->index)))
        m->shares[round].view = sw_new_view(
            p, SW_F32, holders_before(m, owners->size) * round_of(m, round)->n_sums(shape_of(p, m)),
            SW_POOL_WORK);
}

static void send_sums(sw_planner *p, const member *m, int round)
{
    const sw_peers *owners = &m->bank->owners;
    sw_view own = sums_view(p, m, round, holders_before(m, owners->index), SW_READS);
    for (int owner = 0, holder = 0; m->shares[round].view.buffer && owner < owners->size; owner++) {
        if (sw_length(span_of_owner(m, owner)) == 0)
            continue;
        if (owner != owners->index) {
            sw_add_message(p, sw_peer_rank(owners, owner), true, own);
            sw_add_message(p, sw_peer_rank(owners, owner), false, sums_view(p, m, round, holder, SW_WRITES));
        }
        holder++;
    }
}

static void add_sums(sw_planner *p, const member *m, int round)
{
    sw_view all = m->shares[round].view, total = sums_view(p, m, round, 0, SW_UPDATES);
    if (all.count > total.count)
        SW_ADD_FLAT(p, SW_STRAND_SHARDS, &sw_sum_pieces_codelet, NULL, total,
                    sw_subview(all, total.count, all.count - total.count, SW_READS));
}

/* ---- Transforms: one rank of the job does each, so replicas share the work and get the same bits ---- */

static void open_rows(wave *w, member *m, int round)
{
    sw_planner *p = w->p;
    struct share *share = &m->shares[round];
    sw_range whole = m->placement->span;
    double least = 0;
    for (int rank = 0, n_ranks = sw_grid_n_ranks(&p->job->grid); rank < n_ranks; rank++) {
        double flops = w->loads[rank].flops - ROUND_TRIP_FLOPS * (double)sw_length(span_of_rank(m, rank));
        if (rank == 0 || flops < least) {
            least = flops;
            share->root = rank;
        }
    }
    double flops =
        round_of(m, round)->cost(m->optimizer->options, shape_of(p, m), p->job->compute_type).flops;
    struct load *load = &w->loads[share->root];
    *load = (struct load){load->flops + flops, fmax(load->longest_flops, flops)};
    sw_range held = share->root == p->rank ? whole : span_of_rank(m, p->rank);
    share->view = sw_new_view(p, p->job->compute_type, sw_length(held), SW_POOL_WORK);
    share->origin = held.begin;
}

/* The rows come from the owners in the root's own replica, and go back to those in every replica. */
static void move_rows(sw_planner *p, const member *m, int round, bool back)
{
    const struct share *share = &m->shares[round];
    const sw_grid *grid = &p->job->grid;
    sw_peers peers = sw_grid_peers(grid, back ? sw_grid_all_dims(grid) : m->bank->owners.dims, share->root);
    if (p->rank == share->root) {
        for (int peer = 0; peer < peers.size; peer++) {
            int rank = sw_peer_rank(&peers, peer);
            if (rank != p->rank)
                sw_add_message(p, rank, back,
                               rows_view(share, span_of_rank(m, rank), back ? SW_READS : SW_WRITES));
        }
    } else if (back || sw_peer_rank(&peers, m->bank->owners.index) == p->rank) {
        sw_add_message(p, share->root, !back, share->view);
    }
}

static double busiest_worker_flops(const wave *w, int rank)
{
    return fmax(w->loads[rank].longest_flops, w->loads[rank].flops / (double)w->p->job->tiles);
}

/* A plan is simulated without its peers', so its latest collective stands for the time by which the busiest
 * of them works longer. */
static void note_wait(const wave *w)
{
    sw_planner *p = w->p;
    double own = busiest_worker_flops(w, p->rank), most = own;
    for (int rank = sw_grid_n_ranks(&p->job->grid); rank-- > 0;)
        most = fmax(most, busiest_worker_flops(w, rank));
    for (size_t task = p->plan->tasks.n; most > own && task-- > 0;)
        if (p->plan->tasks.at[task].task.collective) {
            p->plan->tasks.at[task].flops += most - own;
            return;
        }
}

/* ---- Waves ---- */

/* The offers for `round`, or after the last round the updates. */
static void add_pieces(sw_planner *p, const member *m, int round)
{
    int n_rounds = sw_optimizer_n_rounds(m->optimizer);
    int64_t holder = holders_before(m, m->bank->owners.index);
    for (int64_t index = m->placement->pieces.begin; index < m->placement->pieces.end; index++) {
        sw_range span = p->sharding->pieces.at[index].span;
        sw_view shared[SW_MAX_ROUNDS] = {0};
        for (int r = 0; r <= round && r < n_rounds; r++) {
            if (!round_of(m, r)->n_sums) {
                shared[r] = rows_view(&m->shares[r], span, r < round ? SW_READS : SW_WRITES);
            } else if (r < round) {
                shared[r] = sums_view(p, m, r, 0, SW_READS);
            } else {
                shared[r] = sums_view(p, m, r, holder, SW_UPDATES);
                shared[r].fresh = span.begin == span_of_owner(m, m->bank->owners.index).begin;
            }
        }
        sw_add_piece_update(p, index, round, shared);
    }
}

static bool sums_in(const member *m, int round)
{
    return round < sw_optimizer_n_rounds(m->optimizer) && round_of(m, round)->n_sums;
}

static bool transforms_in(const member *m, int round)
{
    return round < sw_optimizer_n_rounds(m->optimizer) && !round_of(m, round)->n_sums;
}

static void add_offers(wave *w, int round)
{
    SW_EACH (m, w->members) {
        if (sums_in(m, round))
            open_sums(w->p, m, round);
        if (transforms_in(m, round))
            open_rows(w, m, round);
        if (round <= sw_optimizer_n_rounds(m->optimizer))
            add_pieces(w->p, m, round);
    }
}

static void add_exchange(wave *w, int round)
{
    sw_planner *p = w->p;
    int32_t unit = w->members.at[0].bank->unit;
    SW_EACH (m, w->members) {
        if (sums_in(m, round))
            send_sums(p, m, round);
        if (transforms_in(m, round))
            move_rows(p, m, round, false);
    }
    sw_add_collective(p, SW_UPDATE, unit, 0);
    SW_EACH (m, w->members) {
        p->unit = m->bank->unit;
        if (sums_in(m, round))
            add_sums(p, m, round);
        if (transforms_in(m, round) && m->shares[round].root == p->rank)
            sw_add_transform(p, m->parameter, round, m->shares[round].view);
    }
    SW_EACH (m, w->members)
        if (transforms_in(m, round))
            move_rows(p, m, round, true);
    sw_add_collective(p, SW_UPDATE, unit, 0);
    note_wait(w);
}

static void add_wave(wave *w)
{
    for (int round = 0; w->members.n > 0 && round <= SW_MAX_ROUNDS; round++) {
        memset(w->loads, 0, (size_t)sw_grid_n_ranks(&w->p->job->grid) * sizeof *w->loads);
        w->p->last_updated = NULL;
        add_offers(w, round);
        add_exchange(w, round);
    }
    w->members.n = 0;
}

void sw_add_rounds(sw_planner *p)
{
    const sw_job *job = p->job;
    int n_ranks = sw_grid_n_ranks(&job->grid);
    int64_t full = WAVE_BUCKETS * job->grain.bucket_elements * job->tiles * n_ranks, elements = 0;
    wave w = {p, .loads = calloc((size_t)n_ranks, sizeof(struct load))};
    bool planned = w.loads != NULL;
    for (int64_t parameter = 0; planned && parameter < (int64_t)job->graph->parameters.n; parameter++) {
        const sw_placement *placement = &p->sharding->placements[parameter];
        member m = {parameter, job->memberships[parameter].optimizer, placement,
                    .bank = &p->sharding->banks.at[placement->bank]};
        if (!m.bank->trainable || sw_optimizer_n_rounds(m.optimizer) == 0)
            continue;
        planned = SW_PUSH(w.members, m);
        elements += sw_length(placement->span);
        if (elements >= full) {
            add_wave(&w);
            elements = 0;
        }
    }
    if (planned)
        add_wave(&w);
    p->out_of_memory |= !planned;
    free(w.members.at);
    free(w.loads);
}
