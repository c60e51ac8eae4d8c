/* Finds a rank's hops in one round of an all-gather. routing.h describes the routes. */
#include "tasks/route/routing.h"

#include <stdlib.h>

typedef struct finder {
    const sw_partition *partition;
    const sw_process_group *group;
    int n, self; /* These count the members that take part. */
    bool cuts_at_senders;
    int exempt_percent; /* The hops that are added next get this. */
    sw_hop_list *hops;
    bool out_of_memory;
} finder;

static void add_run(finder *f, int member, bool send, int64_t first_part, int64_t end_part)
{
    if (first_part >= end_part)
        return;
    sw_range elements = {sw_part_start(f->partition, (int)first_part),
                         sw_part_start(f->partition, (int)end_part)};
    if (sw_length(elements) > 0 && !SW_PUSH(*f->hops, (sw_hop){member, send, elements, f->exempt_percent}))
        f->out_of_memory = true;
}

static void add_cut_at_sender(finder *f, int member, bool send, sw_range parts)
{
    int sender = send ? f->self : member;
    if (!f->cuts_at_senders || sender < parts.begin || sender >= parts.end) {
        add_run(f, member, send, parts.begin, parts.end);
        return;
    }
    add_run(f, member, send, parts.begin, sender);
    add_run(f, member, send, sender, sender + 1);
    add_run(f, member, send, sender + 1, parts.end);
}

/* Adds the hops that carry some parts, less the receiver's own. */
static void add_parts(finder *f, int member, bool send, sw_range parts)
{
    int receiver = send ? member : f->self;
    if (member == f->self)
        return;
    add_cut_at_sender(f, member, send, sw_overlap(parts, (sw_range){0, receiver}));
    add_cut_at_sender(f, member, send, sw_overlap(parts, (sw_range){receiver + 1, f->n}));
}

/* ---- Slices and relays ---- */

/* There are as many slices as the smallest host has members. */
static sw_range slice_of(const finder *f, int relay)
{
    int n_slices = f->group->fewest_on_a_host;
    return relay < n_slices ? sw_part(f->n, n_slices, relay) : (sw_range){f->n, f->n};
}

/* Returns which of sw_part()'s parts holds an item. */
static int part_holding(int64_t total, int64_t n_parts, int64_t item)
{
    int64_t each = total / n_parts, n_longer = total % n_parts, in_longer = n_longer * (each + 1);
    return (int)(item < in_longer ? item / (each + 1) : n_longer + (item - in_longer) / sw_max(1, each));
}

static int own_place_on_host(const finder *f)
{
    return f->self - f->group->host_starts[f->group->host];
}

static int count_on_host(const finder *f)
{
    return f->group->host_starts[f->group->host + 1] - f->group->host_starts[f->group->host];
}

/* A host's members together have `n_of_host` hops across its link, and this one has `n_own` of them. */
static void set_link_use(finder *f, int64_t n_own, int64_t n_of_host)
{
    int64_t n_if_alike = n_own * count_on_host(f);
    f->exempt_percent = n_if_alike > n_of_host ? (int)(100 * (n_if_alike - n_of_host) / n_if_alike) : 0;
}

/* ---- Rings ---- */

typedef enum ring_kind { ALL_MEMBERS, RELAYS_OF_A_SLICE, MEMBERS_OF_A_HOST } ring_kind;

/* Each place in a ring starts with a run of the parts, and the runs follow each other. */
typedef struct ring {
    ring_kind kind;
    int n, self;
} ring;

static int member_at(const finder *f, ring r, int place)
{
    const int *starts = f->group->host_starts;
    if (r.kind == RELAYS_OF_A_SLICE)
        return starts[place] + own_place_on_host(f);
    return r.kind == MEMBERS_OF_A_HOST ? starts[f->group->host] + place : place;
}

/* One past the last place gives the end of the last run. */
static int64_t first_part_at(const finder *f, ring r, int place)
{
    if (r.kind != RELAYS_OF_A_SLICE)
        return r.kind == MEMBERS_OF_A_HOST ? slice_of(f, place).begin : place;
    sw_range slice = slice_of(f, own_place_on_host(f));
    return slice.begin + sw_part(sw_length(slice), r.n, place).begin;
}

/* Adds the runs of `count` places from `first` on, around the ring. */
static void add_places(finder *f, ring r, int peer, bool send, int first, int count)
{
    int member = member_at(f, r, peer), end = (int)sw_min(first + count, r.n);
    add_parts(f, member, send, (sw_range){first_part_at(f, r, first), first_part_at(f, r, end)});
    if (first + count > r.n)
        add_parts(f, member, send,
                  (sw_range){first_part_at(f, r, 0), first_part_at(f, r, first + count - r.n)});
}

/* Before this round, each place has the runs of `reach` places from its own on. */
static void add_ring_round(finder *f, ring r, int radix, int round)
{
    int64_t reach = 1;
    while (round-- > 0)
        reach *= radix;
    for (int64_t distance = reach; distance < sw_min(r.n, reach * radix); distance += reach) {
        int count = (int)sw_min(reach, r.n - distance);
        int behind = (int)((r.self + r.n - distance) % r.n), ahead = (int)((r.self + distance) % r.n);
        add_places(f, r, behind, true, r.self, count);
        add_places(f, r, ahead, false, ahead, count);
    }
}

/* ---- Rounds ---- */

static ring ring_of_relays(const finder *f)
{
    return (ring){RELAYS_OF_A_SLICE, f->group->n_hosts, f->group->host};
}

/* Each owner sends its part to the relays of its slice: to all of them, or to the one that starts with it. */
static void hand_to_relays(finder *f, bool to_all)
{
    int n_hosts = f->group->n_hosts, relay = part_holding(f->n, f->group->fewest_on_a_host, f->self);
    sw_range slice = slice_of(f, relay), hosts = {0, n_hosts}, owners = slice_of(f, own_place_on_host(f));
    if (!to_all) {
        hosts.begin = part_holding(sw_length(slice), n_hosts, f->self - slice.begin);
        hosts.end = hosts.begin + 1;
        owners = (sw_range){first_part_at(f, ring_of_relays(f), f->group->host),
                            first_part_at(f, ring_of_relays(f), f->group->host + 1)};
    }
    for (int64_t host = hosts.begin; host < hosts.end; host++)
        add_parts(f, f->group->host_starts[host] + relay, true, (sw_range){f->self, f->self + 1});
    /* A relay whose slice is owned on its own host gets nothing across the link. */
    const int *starts = &f->group->host_starts[f->group->host];
    int64_t n_from_afar = sw_length(owners) - sw_length(sw_overlap(owners, (sw_range){starts[0], starts[1]}));
    if (to_all)
        set_link_use(f, n_from_afar, f->n - count_on_host(f));
    else
        set_link_use(f, 1, f->group->fewest_on_a_host);
    for (int64_t owner = owners.begin; owner < owners.end; owner++)
        add_parts(f, (int)owner, false, (sw_range){owner, owner + 1});
}

/* Hops with the same elements go to the members after this one first, so that ranks start with different
 * peers. */
static int by_elements(const void *left, const void *right, void *context)
{
    const sw_hop *a = left, *b = right;
    const finder *f = context;
    if (a->elements.begin != b->elements.begin)
        return a->elements.begin < b->elements.begin ? -1 : 1;
    if (a->elements.end != b->elements.end)
        return a->elements.end < b->elements.end ? -1 : 1;
    return (a->member + f->n - f->self) % f->n - (b->member + f->n - f->self) % f->n;
}

bool sw_find_hops(const sw_partition *partition, const sw_routing *routing, sw_level level, int round,
                  bool cuts_at_senders, sw_hop_list *hops)
{
    const sw_process_group *group = partition->group;
    finder f = {partition,
                group,
                (int)sw_length(partition->members),
                (int)(group->peers.index - partition->members.begin),
                cuts_at_senders,
                .hops = hops};
    hops->n = 0;
    if (round >= routing->n_rounds[level])
        return true;
    int radix = routing->radices[level];
    if (routing->kind == SW_ONE_LEVEL) {
        add_ring_round(&f, (ring){ALL_MEMBERS, f.n, f.self}, radix, round);
    } else if (level == SW_WITHIN_HOST) {
        add_ring_round(&f, (ring){MEMBERS_OF_A_HOST, count_on_host(&f), own_place_on_host(&f)}, radix, round);
    } else if (round == 0) {
        hand_to_relays(&f, routing->kind == SW_DIRECT_TO_RELAYS);
    } else if (own_place_on_host(&f) < group->fewest_on_a_host) {
        set_link_use(&f, 1, group->fewest_on_a_host);
        add_ring_round(&f, ring_of_relays(&f), radix, round - 1);
    }
    if (hops->n > 1)
        qsort_r(hops->at, hops->n, sizeof *hops->at, by_elements, &f);
    return !f.out_of_memory;
}
