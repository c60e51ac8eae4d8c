/* How the parts of a stretch go from their owners to all peers, and how terms go the other way.
 *
 * On one host that is one hop. Between hosts, one rank of each is the relay for a remote owner: it alone
 * receives that owner's part and hands it on, and it adds up its host's terms before they leave. So each byte
 * crosses a link once a host, not once a rank. */
#include "tasks/plan/planner.h"

/* Within the span. */
static sw_range part_of(const sw_deal *deal, int owner)
{
    if (!deal->cuts)
        return sw_part(sw_length(deal->span), deal->peers.size, owner);
    sw_range part = sw_overlap(deal->span, (sw_range){deal->cuts[owner], deal->cuts[owner + 1]});
    return sw_length(part) ? (sw_range){part.begin - deal->span.begin, part.end - deal->span.begin}
                           : (sw_range){0};
}

sw_view sw_part_view(const sw_deal *deal, sw_view whole, int owner, sw_mode mode)
{
    sw_range part = part_of(deal, owner);
    return sw_subview(whole, part.begin, sw_length(part), mode);
}

static bool is_in(sw_range host, int peer)
{
    return peer >= host.begin && peer < host.end;
}

static int relay_of(sw_range host, int owner)
{
    return is_in(host, owner) ? owner : (int)(host.begin + owner % sw_length(host));
}

/* Ranks start with different peers. */
static int nth_after(const sw_peers *peers, int step)
{
    return (peers->index + step) % peers->size;
}

static void add_message(sw_planner *p, const sw_deal *deal, int peer, bool send, sw_view view)
{
    if (view.count)
        sw_add_message(p, sw_peer_rank(&deal->peers, peer), send, view);
}

/* ---- Gathering ---- */

static void send_to_relays(sw_planner *p, const sw_deal *deal, sw_range home, sw_view own)
{
    const sw_peers *peers = &deal->peers;
    sw_range host = home;
    for (int step = 1; own.count && step < peers->size; step++) {
        int peer = nth_after(peers, step);
        host = is_in(host, peer) ? host : sw_peers_near(peers, peer);
        if (is_in(home, peer) || peer == relay_of(host, peers->index))
            add_message(p, deal, peer, true, own);
    }
}

void sw_add_gathering(sw_planner *p, const sw_deal *deal, sw_hop hop, sw_view own, sw_view whole)
{
    const sw_peers *peers = &deal->peers;
    sw_range home = sw_peers_near(peers, peers->index);
    if (hop == SW_FIRST_HOP)
        send_to_relays(p, deal, home, own);
    else if (sw_length(home) == peers->size)
        return;
    for (int step = peers->size - 1; step > 0; step--) {
        int owner = nth_after(peers, step), relay = relay_of(home, owner);
        sw_view part = sw_part_view(deal, whole, owner, SW_WRITES);
        bool direct = relay == owner || relay == peers->index;
        if (direct == (hop == SW_FIRST_HOP))
            add_message(p, deal, direct ? owner : relay, false, part);
        for (int mate = (int)home.begin; hop == SW_SECOND_HOP && relay == peers->index && mate < home.end;
             mate++)
            if (mate != relay)
                add_message(p, deal, mate, true, part);
    }
}

/* ---- Summing ---- */

/* Terms reach an owner from each rank of its own host in the first hop, and from each other host in the
 * second. They lie in the order of the peers. Without a buffer for them yet, this only counts them. */
static int64_t receive_terms(sw_planner *p, const sw_sum_route *sum, sw_range home, sw_hop hop)
{
    const sw_peers *peers = &sum->deal.peers;
    int64_t count = sw_length(part_of(&sum->deal, peers->index)), n = 0;
    for (int peer = 0; count && peer < peers->size;) {
        sw_range host = is_in(home, peer) ? (sw_range){peer, peer + 1} : sw_peers_near(peers, peer);
        if (peer != peers->index && sum->received.buffer && is_in(home, peer) == (hop == SW_FIRST_HOP))
            add_message(p, &sum->deal, relay_of(host, peers->index), false,
                        sw_subview(sum->received, n, count, SW_WRITES));
        n += peer == peers->index ? 0 : count;
        peer = (int)host.end;
    }
    return n;
}

static bool relays(const sw_sum_route *sum, sw_range home, int owner)
{
    return !is_in(home, owner) && relay_of(home, owner) == sum->deal.peers.index;
}

static int64_t count_relayed(const sw_sum_route *sum, sw_range home)
{
    int64_t n = 0;
    for (int owner = 0; sw_length(home) < sum->deal.peers.size && owner < sum->deal.peers.size; owner++)
        n += relays(sum, home, owner) ? sw_length(part_of(&sum->deal, owner)) * (sw_length(home) - 1) : 0;
    return n;
}

/* By owner, in one order on all ranks of the host, since a relay may take several parts from one of them. */
static void add_terms_at_home(sw_planner *p, sw_sum_route *sum)
{
    const sw_deal *deal = &sum->deal;
    sw_range home = sw_peers_near(&deal->peers, deal->peers.index);
    sum->received = (sw_view){0};
    sum->received = sw_new_view(p, sum->outgoing.dtype, receive_terms(p, sum, home, SW_FIRST_HOP), sum->pool);
    sum->relayed = sw_new_view(p, sum->outgoing.dtype, count_relayed(sum, home), SW_POOL_EXCHANGE);
    int64_t n = 0;
    for (int owner = 0; owner < deal->peers.size; owner++) {
        sw_view part = sw_part_view(deal, sum->outgoing, owner, SW_READS);
        if (owner == deal->peers.index)
            receive_terms(p, sum, home, SW_FIRST_HOP);
        else if (!relays(sum, home, owner))
            add_message(p, deal, relay_of(home, owner), true, part);
        else
            for (int mate = (int)home.begin; mate < home.end; mate++)
                if (mate != deal->peers.index) {
                    add_message(p, deal, mate, false, sw_subview(sum->relayed, n, part.count, SW_WRITES));
                    n += part.count;
                }
    }
}

static void add_relay_sums(sw_planner *p, const sw_sum_route *sum)
{
    const sw_deal *deal = &sum->deal;
    sw_range home = sw_peers_near(&deal->peers, deal->peers.index);
    int64_t n = 0;
    for (int owner = 0; sum->relayed.count && owner < deal->peers.size; owner++) {
        sw_view part = sw_part_view(deal, sum->terms, owner, SW_UPDATES);
        if (!relays(sum, home, owner) || part.count == 0)
            continue;
        sw_view pieces = sw_subview(sum->relayed, n, part.count * (sw_length(home) - 1), SW_READS);
        n += pieces.count;
        SW_ADD_FLAT(p, SW_STRAND_SUMS, &sw_sum_pieces_codelet, NULL, part, pieces);
        if (sum->outgoing.buffer != sum->terms.buffer)
            SW_ADD_FLAT(p, SW_STRAND_SUMS, &sw_copy_codelet, NULL,
                        sw_part_view(deal, sum->outgoing, owner, SW_WRITES), sw_with_mode(part, SW_READS));
    }
}

static void add_terms_abroad(sw_planner *p, const sw_sum_route *sum)
{
    const sw_deal *deal = &sum->deal;
    sw_range home = sw_peers_near(&deal->peers, deal->peers.index);
    if (sw_length(home) == deal->peers.size)
        return;
    receive_terms(p, sum, home, SW_SECOND_HOP);
    for (int step = 1; step < deal->peers.size; step++) {
        int owner = nth_after(&deal->peers, step);
        if (relays(sum, home, owner))
            add_message(p, deal, owner, true, sw_part_view(deal, sum->outgoing, owner, SW_READS));
    }
}

void sw_queue_sum(sw_planner *p, sw_sum_route *sum)
{
    p->out_of_memory = p->out_of_memory || !SW_PUSH(p->queued_sums, sum);
}

/* The collectives read the report, so a failure in any task before them is known before the report is made.
 */
void sw_add_queued_sums(sw_planner *p, sw_task_kind kind, int32_t unit)
{
    SW_EACH (sum, p->queued_sums)
        add_terms_at_home(p, *sum);
    sw_add_collective(p, kind, unit, p->report);
    if (sw_grid_n_hosts(&p->job->grid) > 1 && p->queued_sums.n) {
        p->kind = kind;
        p->unit = unit;
        sw_end_task(p, SW_STRAND_SUMS);
        SW_EACH (sum, p->queued_sums)
            add_relay_sums(p, *sum);
        sw_end_task(p, SW_STRAND_SUMS);
        SW_EACH (sum, p->queued_sums)
            add_terms_abroad(p, *sum);
        sw_add_collective(p, kind, unit, p->report);
    }
    p->queued_sums.n = 0;
}

sw_view sw_add_received(sw_planner *p, int64_t strand, const sw_sum_route *sum)
{
    sw_view own = sw_part_view(&sum->deal, sum->terms, sum->deal.peers.index, SW_UPDATES);
    if (sum->received.count)
        SW_ADD_FLAT(p, strand, &sw_sum_pieces_codelet, NULL, own, sw_with_mode(sum->received, SW_READS));
    return sw_with_mode(own, SW_READS);
}
