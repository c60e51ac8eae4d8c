/* Every kind of route gives the same answer. The cost model would take most of them only on far more ranks,
 * so the linker's --wrap imposes them, with hosts to match. Runs on four ranks. */
#include "tests/unit/fixture.h"

#include <stdlib.h>

typedef struct route {
    sw_routing_kind kind;
    int n_hosts, host_starts[5];
} route;

static const route *imposed;
static int n_imposed;

static bool is_affected(const sw_process_group *group)
{
    return imposed && group->peers.size == 4;
}

static void move_to_hosts(sw_process_group *group)
{
    free(group->host_starts);
    group->host_starts = malloc(sizeof imposed->host_starts);
    if (!group->host_starts)
        abort();
    group->n_hosts = imposed->n_hosts;
    group->fewest_on_a_host = group->peers.size;
    for (int host = 0; host <= imposed->n_hosts; host++) {
        group->host_starts[host] = imposed->host_starts[host];
        group->host = imposed->host_starts[host] <= group->peers.index ? host : group->host;
        if (host > 0)
            group->fewest_on_a_host = (int)sw_min(
                group->fewest_on_a_host, imposed->host_starts[host] - imposed->host_starts[host - 1]);
    }
}

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
__typeof__(sw_process_groups_create) __real_sw_process_groups_create, __wrap_sw_process_groups_create;
__typeof__(sw_choose_routing) __real_sw_choose_routing, __wrap_sw_choose_routing;

sw_process_group *__wrap_sw_process_groups_create(const sw_job *job, int rank)
{
    sw_process_group *groups = __real_sw_process_groups_create(job, rank);
    for (sw_dims dims = 0; groups && dims <= sw_grid_all_dims(&job->grid); dims++)
        if (is_affected(&groups[dims]))
            move_to_hosts(&groups[dims]);
    return groups;
}

/* With a radix of 2, a ring of at most four takes two rounds, of which some may be empty. */
sw_routing __wrap_sw_choose_routing(const sw_partition *partition, sw_dtype dtype, const sw_grain *grain)
{
    if (!is_affected(partition->group) || sw_length(partition->members) < 4)
        return __real_sw_choose_routing(partition, dtype, grain);
    n_imposed++;
    if (imposed->kind == SW_ONE_LEVEL)
        return (sw_routing){SW_ONE_LEVEL, {2}, {2}};
    return (sw_routing){imposed->kind, {2, 2}, {imposed->kind == SW_DIRECT_TO_RELAYS ? 1 : 3, 2}};
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

static const route routes[] = {{SW_ONE_LEVEL, 1, {0, 4}},
                               {SW_DIRECT_TO_RELAYS, 2, {0, 2, 4}},
                               {SW_DIRECT_TO_RELAYS, 2, {0, 3, 4}},
                               {SW_RING_OF_RELAYS, 2, {0, 2, 4}},
                               {SW_RING_OF_RELAYS, 3, {0, 1, 3, 4}}};

static void train_on(const route *r, training how, outcome *result)
{
    imposed = r;
    n_imposed = 0;
    train_tiny(how, result);
    imposed = NULL;
    CU_ASSERT(n_imposed > 0);
}

TEST(every_route_gives_one_ranks_answer)
{
    static const training layouts[] = {
        {.settings = "SHARDWEAVE_MICRO_BATCH=1 SHARDWEAVE_RESHARD=always SHARDWEAVE_COLLECTIVE=1K"},
        {.settings = "SHARDWEAVE_SHARDS=3,0,1,2 SHARDWEAVE_TILES=3"},
        {.mesh = "replicate"},
        {.mesh = "tensor"}};
    static outcome wanted, got;
    train_tiny((training){.alone = true}, &wanted);
    for (size_t l = 0; l < SW_COUNT(layouts); l++) {
        for (size_t r = 0; r < SW_COUNT(routes); r++) {
            train_on(&routes[r], layouts[l], &got);
            CHECK(difference(&wanted, &got) < 1e-5, "layout %zu on route %zu is off by %g", l, r,
                  difference(&wanted, &got));
        }
    }
}

TEST(scheduling_leaves_the_bits_of_every_route_alone)
{
    static outcome wanted, got;
    sw_trainer_options bf16 = {.precision = SW_PRECISION_BF16};
    for (size_t r = 0; r < SW_COUNT(routes); r++) {
        train_on(&routes[r], (training){"SHARDWEAVE_MICRO_BATCH=1", .options = bf16}, &wanted);
        train_on(&routes[r],
                 (training){"SHARDWEAVE_MICRO_BATCH=1 SHARDWEAVE_COLLECTIVE=1 SHARDWEAVE_RESHARD=always "
                            "SHARDWEAVE_DELAY=random STARPU_SCHED=lws",
                            .options = bf16},
                 &got);
        CHECK(same_bits(&wanted, &got), "route %zu changes by %g", r, difference(&wanted, &got));
    }
}
