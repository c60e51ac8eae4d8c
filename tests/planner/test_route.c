/* The Route pass. tests/planner/test_other_routes.c trains with each kind of route. */
#include "tests/planner/described.h"

#include "base/random.h"

#include <stdlib.h>

enum { MOST_MEMBERS = 40, PART_ELEMENTS = 3 };

/* This plays an all-gather on hosts of any sizes, and counts how often each member gets each part. */
typedef struct gather {
    int n, n_hosts, host_starts[MOST_MEMBERS + 1], host_of[MOST_MEMBERS];
    sw_process_group groups[MOST_MEMBERS];
    sw_routing routings[MOST_MEMBERS];
    sw_hop_list hops[MOST_MEMBERS];
    int n_copies[MOST_MEMBERS][MOST_MEMBERS];    /* These are indexed by member and part, */
    int n_crossings[MOST_MEMBERS][MOST_MEMBERS]; /* and these by receiving host and part. */
    int n_faults;
} gather;

static sw_partition partition_of(const gather *g, int member)
{
    return (sw_partition){&g->groups[member], {0, g->n}, .size = (int64_t)g->n * PART_ELEMENTS};
}

static void draw_hosts(uint64_t seed, gather *g)
{
    *g = (gather){.n_hosts = 1 + (int)(sw_random(seed, 0) % 8)};
    int least = 1 + (int)(sw_random(seed, 1) % 3), fewest = MOST_MEMBERS, most = 0;
    for (int host = 0; host < g->n_hosts; host++) {
        int size = least + (int)(sw_random(seed, 2 + (uint64_t)host) % 3);
        fewest = (int)sw_min(fewest, size);
        most = (int)sw_max(most, size);
        while (size-- > 0)
            g->host_of[g->n++] = host;
        g->host_starts[host + 1] = g->n;
    }
    for (int m = 0; m < g->n; m++) {
        g->groups[m] = (sw_process_group){
            {.size = g->n, .index = m}, g->n_hosts, g->host_of[m], g->host_starts, fewest, most, NULL};
        g->n_copies[m][m] = 1;
    }
}

static int count_hops(const gather *g, int member, sw_hop wanted)
{
    int n = 0;
    SW_EACH (hop, g->hops[member])
        n += hop->member == wanted.member && hop->send == wanted.send &&
             hop->elements.begin == wanted.elements.begin && hop->elements.end == wanted.elements.end;
    return n;
}

/* Each hop must have one counterpart, and a sender must have had the parts before the round. */
static void play_round(gather *g, sw_level level, int round, bool cuts_at_senders)
{
    for (int m = 0; m < g->n; m++) {
        sw_partition partition = partition_of(g, m);
        CU_ASSERT_FATAL(
            sw_find_hops(&partition, &g->routings[m], level, round, cuts_at_senders, &g->hops[m]));
    }
    for (int m = 0; m < g->n; m++)
        SW_EACH (hop, g->hops[m]) {
            g->n_faults +=
                count_hops(g, hop->member, (sw_hop){m, !hop->send, .elements = hop->elements}) != 1;
            for (int64_t e = hop->elements.begin; hop->send && e < hop->elements.end; e += PART_ELEMENTS)
                g->n_faults += !g->n_copies[m][e / PART_ELEMENTS];
        }
    for (int m = 0; m < g->n; m++)
        SW_EACH (hop, g->hops[m])
            for (int64_t e = hop->elements.begin; !hop->send && e < hop->elements.end; e += PART_ELEMENTS) {
                g->n_copies[m][e / PART_ELEMENTS]++;
                g->n_crossings[g->host_of[m]][e / PART_ELEMENTS] += g->host_of[m] != g->host_of[hop->member];
            }
}

static int rounds_for(int n, int radix)
{
    return n > 1 ? 1 + rounds_for((int)sw_ceil_div(n, radix), radix) : 0;
}

static sw_routing routing_for(const gather *g, int member, sw_routing_kind kind, int radix)
{
    int host = g->host_of[member], n_on_host = g->host_starts[host + 1] - g->host_starts[host];
    if (kind == SW_ONE_LEVEL)
        return (sw_routing){kind, {radix}, {rounds_for(g->n, radix)}};
    int n_across = kind == SW_DIRECT_TO_RELAYS ? 1 : 1 + rounds_for(g->n_hosts, radix);
    return (sw_routing){kind, {radix, radix}, {n_across, rounds_for(n_on_host, radix)}};
}

TEST(every_route_brings_every_part_to_every_member_once)
{
    static gather g;
    for (uint64_t seed = 0; seed < 300; seed++) {
        sw_routing_kind kind = (sw_routing_kind)(seed % 3);
        draw_hosts(seed, &g);
        for (int m = 0; m < g.n; m++)
            g.routings[m] = routing_for(&g, m, kind, 2 + (int)(seed / 3 % 5));
        for (sw_level level = 0; level < SW_N_LEVELS; level++)
            for (int round = 0; round < 8; round++)
                play_round(&g, level, round, seed % 2);
        for (int m = 0; m < g.n; m++) {
            for (int part = 0; part < g.n; part++)
                g.n_faults += g.n_copies[m][part] != 1 ||
                              (kind != SW_ONE_LEVEL && g.n_crossings[g.host_of[m]][part] > 1);
            free(g.hops[m].at);
        }
        CHECK(g.n_faults == 0, "seed %llu has %d faults", (unsigned long long)seed, g.n_faults);
    }
}

static sw_routing routing_of(int n_hosts, int ranks_a_host, int64_t elements)
{
    int n = n_hosts * ranks_a_host;
    sw_process_group group = {{.size = n},  n_hosts,      0,   (int[]){0, ranks_a_host},
                              ranks_a_host, ranks_a_host, NULL};
    return sw_choose_routing(&(sw_partition){&group, {0, n}, .size = elements}, SW_F32, &sw_default_grain);
}

TEST(the_cost_model_sends_directly_by_levels_or_in_rounds)
{
    sw_routing few = routing_of(8, 1, 1 << 20), many = routing_of(1024, 1, 1 << 20);
    CU_ASSERT(few.kind == SW_ONE_LEVEL && few.n_rounds[SW_ACROSS_HOSTS] == 1);
    CU_ASSERT(many.kind == SW_ONE_LEVEL && many.n_rounds[SW_ACROSS_HOSTS] > 2);
    CU_ASSERT_EQUAL(routing_of(4, 8, 1 << 20).kind, SW_DIRECT_TO_RELAYS);
    CU_ASSERT_EQUAL(routing_of(128, 8, 1 << 20).kind, SW_RING_OF_RELAYS);
    CU_ASSERT_EQUAL(routing_of(2, 2, 16).kind,
                    SW_ONE_LEVEL); /* A second level costs more than these bytes. */
}

TEST(the_checker_of_routes_finds_messages_that_overlap_or_go_nowhere)
{
    described d;
    passes p;
    describe_job((description){.n_ranks = 3}, &d);
    run_passes(&d.job, 0, (sw_choice){.micro_batch = 1}, SW_ROUTE_PASS, &p);
    sw_message *received = p.routed.messages.at;
    while (received->send)
        received++;
    sw_message *other = received > p.routed.messages.at ? received - 1 : received + 1;
    CHECK_CAUGHT(*other, *received, sw_routed_check(&p.routed, 0), "two messages of a round meet");
    CHECK_CAUGHT(received->peer, 3, sw_routed_check(&p.routed, 0), "for rank 3");
    forget_passes(&p);
    forget_job(&d);
}
