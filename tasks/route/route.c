#include "tasks/route/route.h"

#include <stdlib.h>

/* These are the terms that have arrived for a run of a payload's elements, one sender's after another's. */
typedef struct arrival {
    const sw_payload *payload;
    sw_range elements;
    sw_view terms;
} arrival;

typedef struct router {
    const sw_tiled *tiled;
    int rank;
    sw_routed *routed;
    sw_work *work;

    sw_routing *routings;     /* These are indexed by payload, */
    arrival *final_arrivals;  /* and so are these, which wait to be added. */
    SW_LIST(arrival) relayed; /* These arrive in the round at hand, and are added before the next. */
    sw_hop_list hops;
} router;

static sw_view elements_of(const sw_payload *payload, sw_view view, sw_range elements, sw_mode mode)
{
    return sw_subview(view, elements.begin - payload->elements.begin, sw_length(elements), mode);
}

static sw_range own_elements(const sw_payload *payload)
{
    const sw_partition *partition = &payload->partition;
    int self = (int)(partition->group->peers.index - partition->members.begin);
    return sw_overlap(payload->elements,
                      (sw_range){sw_part_start(partition, self), sw_part_start(partition, self + 1)});
}

static void add_copy(router *r, const sw_payload *payload, bool send, sw_view view)
{
    if (view.count > 0)
        SW_APPEND(r->work, r->routed->messages, sw_message_of(r->rank, send, view, payload->when));
}

static void add_hop(router *r, const sw_payload *payload, const sw_hop *hop, bool send, sw_view view)
{
    const sw_partition *partition = &payload->partition;
    int rank = sw_peer_rank(&partition->group->peers, (int)partition->members.begin + hop->member);
    sw_message message = sw_message_of(rank, send, view, payload->when);
    message.exempt_percent = (uint8_t)hop->exempt_percent;
    if (view.count > 0)
        SW_APPEND(r->work, r->routed->messages, message);
}

/* Makes a round of the messages since the last one, if there are any. */
static void end_round(router *r, int64_t index, sw_level level, int round)
{
    sw_routed *routed = r->routed;
    const sw_collective *collective = &r->tiled->collectives.at[index];
    size_t n = routed->rounds.n;
    sw_range messages = {n ? routed->rounds.at[n - 1].messages.end : 0, (int64_t)routed->messages.n};
    if (sw_length(messages) == 0)
        return;
    SW_APPEND(r->work, routed->rounds,
              (sw_message_round){sw_round_id(index, level, round), collective->tag.kind, collective->tag.unit,
                                 collective->after, messages});
    sw_add_item(r->work, SW_WORK_ROUND, (int64_t)n);
}

/* ---- Routings and hops, which the payloads of one flat parameter share ---- */

static bool continues_flat(const sw_collective *collective, const sw_payload *all, int64_t p)
{
    return p > collective->payloads.begin && all[p].partition.flat &&
           all[p].partition.flat == all[p - 1].partition.flat;
}

/* Returns the room for each member's part if the fabric can gather a payload, and otherwise 0. All ranks get
 * the same answer, since none stages messages only if all are on the fabric. Reports stay on the host. */
static int64_t fabric_part(const router *r, const sw_collective *collective, const sw_payload *payload)
{
    const sw_job *job = r->work->job;
    const sw_partition *partition = &payload->partition;
    int64_t n = sw_length(partition->members);
    if (!job->device->driver || job->stages_messages || collective->type != SW_ALL_GATHER ||
        collective->tag.kind == SW_NORM || n < sw_grid_n_ranks(&job->grid))
        return 0;
    if (partition->flat)
        return partition->flat->equal_shard_elements;
    return sw_part_start(partition, 1) * n == partition->size ? partition->size / n : 0;
}

static void choose_routings(router *r, const sw_collective *collective)
{
    const sw_payload *all = r->tiled->payloads.at;
    for (int64_t p = collective->payloads.begin; p < collective->payloads.end; p++) {
        sw_dtype dtype = (collective->type == SW_ALL_GATHER ? all[p].values : all[p].outgoing).dtype;
        if (continues_flat(collective, all, p))
            r->routings[p] = r->routings[p - 1];
        else if (fabric_part(r, collective, &all[p]))
            r->routings[p] = (sw_routing){SW_FABRIC_GATHER, .n_rounds = {1}};
        else
            r->routings[p] = sw_choose_routing(&all[p].partition, dtype, &r->work->job->grain);
    }
}

static int count_rounds(const router *r, const sw_collective *collective, sw_level level)
{
    int n_rounds = 0;
    for (int64_t p = collective->payloads.begin; p < collective->payloads.end; p++)
        n_rounds = (int)sw_max(n_rounds, r->routings[p].n_rounds[level]);
    return n_rounds;
}

/* A rank's own part of a gradient has buffers of its own, so a message cannot reach across its ends. */
static void find_hops(router *r, const sw_collective *collective, int64_t p, sw_level level, int round)
{
    const sw_partition *partition = &r->tiled->payloads.at[p].partition;
    bool cuts_at_senders = collective->type == SW_REDUCE_SCATTER && partition->flat;
    if (!continues_flat(collective, r->tiled->payloads.at, p) &&
        !sw_find_hops(partition, &r->routings[p], level, round, cuts_at_senders, &r->hops))
        r->work->out_of_memory = true;
}

/* ---- All-gather ---- */

/* The first round sends this rank's own part alone. If that lies elsewhere, the round also copies it in. */
static void add_gather_messages(router *r, const sw_payload *payload, bool is_first_round)
{
    bool sends_from_own = is_first_round && payload->own.buffer;
    if (sends_from_own) {
        add_copy(r, payload, true, payload->own);
        add_copy(r, payload, false, elements_of(payload, payload->values, own_elements(payload), SW_WRITES));
    }
    SW_EACH (hop, r->hops) {
        sw_range elements = sw_overlap(hop->elements, payload->elements);
        if (sw_length(elements) > 0)
            add_hop(r, payload, hop, hop->send,
                    hop->send && sends_from_own
                        ? payload->own
                        : elements_of(payload, payload->values, elements, SW_UPDATES));
    }
}

static void add_for_fabric(router *r, const sw_payload *payload, int member, bool send, sw_view view)
{
    int rank = sw_peer_rank(&payload->partition.group->peers, member);
    sw_message message = sw_message_of(rank, send, view, payload->when);
    message.is_fabric_gather = true;
    if (view.count > 0)
        SW_APPEND(r->work, r->routed->messages, message);
}

/* These views reach into the padding that the buffers of equal shards have. */
static void add_fabric_gather(router *r, const sw_payload *payload, int64_t part)
{
    int n = payload->partition.group->peers.size, self = payload->partition.group->peers.index;
    sw_view place = sw_subview(payload->values, self * part, part, SW_WRITES);
    add_for_fabric(r, payload, self, true,
                   payload->own.buffer ? sw_subview(payload->own, 0, part, SW_READS) : place);
    add_for_fabric(r, payload, self, false, place);
    for (int send = 0; send < 2; send++) {
        int neighbour = (self + (send ? 1 : n - 1)) % n, receiver = send ? neighbour : self;
        add_for_fabric(r, payload, neighbour, send,
                       sw_subview(payload->values, 0, receiver * part, SW_UPDATES));
        add_for_fabric(
            r, payload, neighbour, send,
            sw_subview(payload->values, (receiver + 1) * part, (n - 1 - receiver) * part, SW_UPDATES));
    }
}

static void gather_on_level(router *r, int64_t index, sw_level level)
{
    const sw_collective *collective = &r->tiled->collectives.at[index];
    for (int round = 0, n_rounds = count_rounds(r, collective, level); round < n_rounds; round++) {
        for (int64_t p = collective->payloads.begin; p < collective->payloads.end; p++) {
            const sw_payload *payload = &r->tiled->payloads.at[p];
            bool is_first_round = level == SW_ACROSS_HOSTS && round == 0;
            if (r->routings[p].kind != SW_FABRIC_GATHER) {
                find_hops(r, collective, p, level, round);
                add_gather_messages(r, payload, is_first_round);
            } else if (is_first_round) {
                add_fabric_gather(r, payload, fabric_part(r, collective, payload));
            }
        }
        end_round(r, index, level, round);
    }
}

/* In a run of all-gathers, each is shared within the hosts while the next crosses the links. */
static void add_all_gather(router *r, int64_t index)
{
    const sw_collective *collective = &r->tiled->collectives.at[index];
    gather_on_level(r, index, SW_ACROSS_HOSTS);
    if (index > 0 && collective[-1].is_continued)
        gather_on_level(r, index - 1, SW_WITHIN_HOST);
    if (!collective->is_continued)
        gather_on_level(r, index, SW_WITHIN_HOST);
}

/* ---- Reduce-scatter: an all-gather backwards, in which whoever receives terms adds them to its own ---- */

static bool same_range(sw_range a, sw_range b)
{
    return a.begin == b.begin && a.end == b.end;
}

/* Receives from the first of some hops, and from those after it that have the same elements, into one buffer.
 * Returns the next hop. */
static const sw_hop *receive_terms(router *r, const sw_payload *payload, const sw_hop *first, bool is_final)
{
    const sw_hop *end = first;
    sw_range elements = sw_overlap(first->elements, payload->elements);
    while (end < r->hops.at + r->hops.n && end->send &&
           same_range(sw_overlap(end->elements, payload->elements), elements))
        end++;
    int64_t n = sw_length(elements);
    arrival arrived = {payload, elements,
                       sw_new_view(r->work, payload->outgoing.dtype, n * (end - first),
                                   is_final ? payload->pool : SW_POOL_EXCHANGE)};
    for (const sw_hop *hop = first; hop < end; hop++)
        add_hop(r, payload, hop, false, sw_subview(arrived.terms, (hop - first) * n, n, SW_WRITES));
    if (is_final)
        r->final_arrivals[payload - r->tiled->payloads.at] = arrived;
    else
        SW_APPEND(r->work, r->relayed, arrived);
    return end;
}

/* The final round brings terms for this rank's own part alone. */
static void add_sum_messages(router *r, const sw_payload *payload, bool is_final)
{
    for (const sw_hop *hop = r->hops.at; hop && hop < r->hops.at + r->hops.n;) {
        sw_range elements = sw_overlap(hop->elements, payload->elements);
        if (sw_length(elements) > 0 && hop->send) {
            hop = receive_terms(r, payload, hop, is_final);
            continue;
        }
        if (sw_length(elements) > 0)
            add_hop(r, payload, hop, true, elements_of(payload, payload->outgoing, elements, SW_READS));
        hop++;
    }
}

static void add_arrival(router *r, sw_tag tag, const arrival *arrived)
{
    const sw_payload *payload = arrived->payload;
    SW_ADD_FLAT(r->work, tag, &sw_sum_pieces_codelet, NULL,
                elements_of(payload, payload->values, arrived->elements, SW_UPDATES),
                sw_with_mode(arrived->terms, SW_READS));
}

/* The sums have tasks of their own, so that the next round waits for nothing else. */
static void add_relayed_sums(router *r, sw_tag tag)
{
    if (r->relayed.n == 0)
        return;
    sw_add_item(r->work, SW_WORK_END_TASK, SW_CHAIN_SUMS);
    SW_EACH (arrived, r->relayed) {
        const sw_payload *payload = arrived->payload;
        add_arrival(r, sw_in_chain(tag, SW_CHAIN_SUMS), arrived);
        if (payload->outgoing.buffer)
            sw_add_conversion(r->work, sw_in_chain(tag, SW_CHAIN_SUMS),
                              elements_of(payload, payload->outgoing, arrived->elements, SW_WRITES),
                              elements_of(payload, payload->values, arrived->elements, SW_READS));
    }
    sw_add_item(r->work, SW_WORK_END_TASK, SW_CHAIN_SUMS);
    r->relayed.n = 0;
}

static void add_reduce_scatter(router *r, int64_t index)
{
    const sw_collective *collective = &r->tiled->collectives.at[index];
    for (sw_level level = SW_N_LEVELS; level-- > 0;)
        for (int round = count_rounds(r, collective, level); round-- > 0;) {
            for (int64_t p = collective->payloads.begin; p < collective->payloads.end; p++) {
                find_hops(r, collective, p, level, round);
                add_sum_messages(r, &r->tiled->payloads.at[p], level == SW_ACROSS_HOSTS && round == 0);
            }
            end_round(r, index, level, round);
            add_relayed_sums(r, collective->tag);
        }
}

static void add_wait(router *r, const sw_wait *wait)
{
    const arrival *arrived = &r->final_arrivals[wait->payload];
    if (!arrived->payload)
        return;
    add_arrival(r, wait->tag, arrived);
    if (wait->outlasts_micro_batch)
        sw_keep_until_here(r->work, arrived->terms.buffer, true);
}

/* ---- The pass ---- */

static void add_collective(router *r, int64_t index)
{
    const sw_collective *collective = &r->tiled->collectives.at[index];
    choose_routings(r, collective);
    if (collective->type == SW_ALL_GATHER) {
        add_all_gather(r, index);
    } else if (collective->type == SW_REDUCE_SCATTER) {
        add_reduce_scatter(r, index);
    } else {
        for (int64_t m = collective->messages.begin; m < collective->messages.end; m++)
            SW_APPEND(r->work, r->routed->messages, r->tiled->messages.at[m]);
        end_round(r, index, SW_ACROSS_HOSTS, 0);
    }
}

sw_status sw_route_collectives(sw_tiled *tiled, int rank, sw_routed *routed)
{
    sw_work_item_list items = tiled->work.items;
    *routed = (sw_routed){.work = tiled->work};
    routed->work.items = (sw_work_item_list){0};
    tiled->work = (sw_work){0};
    sw_routing *routings = calloc(tiled->payloads.n + 1, sizeof *routings);
    arrival *final_arrivals = calloc(tiled->payloads.n + 1, sizeof *final_arrivals);
    router r = {tiled, rank, routed, &routed->work, .routings = routings, .final_arrivals = final_arrivals};
    bool has_room = routings && final_arrivals;
    for (size_t i = 0; has_room && i < items.n && !r.work->out_of_memory; i++) {
        sw_work_item item = items.at[i];
        if (item.kind == SW_WORK_COLLECTIVE)
            add_collective(&r, item.index);
        else if (item.kind == SW_WORK_WAIT)
            add_wait(&r, &tiled->waits.at[item.index]);
        else
            sw_add_item(r.work, item.kind, item.index);
    }
    free(items.at);
    free(routings);
    free(final_arrivals);
    free(r.relayed.at);
    free(r.hops.at);
    return has_room && !routed->work.out_of_memory ? SW_OK : sw_fail_memory("the plan");
}

void sw_routed_free(sw_routed *routed)
{
    sw_work_free(&routed->work);
    free(routed->rounds.at);
    free(routed->messages.at);
    *routed = (sw_routed){0};
}
