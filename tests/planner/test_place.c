/* The Place pass. */
#include "tests/planner/described.h"

#include <math.h>

static const sw_placed_parameter *placed(const described *d, const passes *p, const char *name)
{
    return &p->sharding.parameters[sw_graph_find_parameter(d->graph, name)->ordinal];
}

/* A collective carries whole flat parameters, so this is what gives every link its share. */
TEST(every_owner_has_its_share_of_every_flat_parameter_to_within_a_row)
{
    static const char *const settings[] = {"SHARDWEAVE_SHARDS=equal", "SHARDWEAVE_SHARDS=3,0,1,2,2"};
    static const double fractions[][5] = {{0.2, 0.2, 0.2, 0.2, 0.2}, {0.375, 0, 0.125, 0.25, 0.25}};
    for (size_t i = 0; i < SW_COUNT(settings); i++) {
        described d;
        passes p;
        describe_job((description){settings[i], .n_ranks = 5}, &d);
        run_passes(&d.job, 0, (sw_choice){.micro_batch = 1}, SW_PLACE_PASS, &p);
        CU_ASSERT(p.sharding.flats.n > 10);
        SW_EACH (flat, p.sharding.flats) {
            int64_t widest = 0;
            for (int64_t m = 0; m < flat->n_members; m++)
                widest = sw_max(widest, flat->members[m]->width);
            for (int owner = 0; owner < 5; owner++) {
                int64_t n = sw_shard_start(flat, owner + 1) - sw_shard_start(flat, owner);
                double share = fractions[i][owner] * (double)flat->size;
                CHECK(fabs((double)n - share) <= (double)widest && (share > 0 || n == 0),
                      "owner %d has %lld of %lld elements", owner, (long long)n, (long long)flat->size);
            }
        }
        forget_passes(&p);
        forget_job(&d);
    }
}

TEST(a_storage_descriptor_says_who_holds_a_parameter_and_how)
{
    described d;
    passes p;
    describe_job((description){"SHARDWEAVE_WIRE=bf16", "replicate=3,shard=2", .n_ranks = 6}, &d);
    run_passes(&d.job, 0, (sw_choice){1, .reshard = 3}, SW_PLACE_PASS, &p);
    const sw_storage *up = &placed(&d, &p, "block.0.up")->storage;
    CU_ASSERT(up->owners->peers.size == 2 && up->replicas->peers.size == 3);
    CU_ASSERT(up->master_type == SW_F32 && up->gathered_type == SW_F32 && up->wire_type == SW_BF16);
    CU_ASSERT(up->is_trainable && !up->is_offloaded && !up->is_looked_up_at_owners);
    CU_ASSERT_EQUAL(up->residence, SW_RESHARDED);
    CU_ASSERT_EQUAL(placed(&d, &p, "block.3.up")->storage.residence, SW_STAYS_GATHERED);
    CU_ASSERT(placed(&d, &p, "embed.tokens")->storage.is_looked_up_at_owners);
    forget_passes(&p);
    forget_job(&d);
}

TEST(the_checker_of_shardings_finds_gaps_and_mixed_storage)
{
    described d;
    passes p;
    describe_job((description){.n_ranks = 3}, &d);
    run_passes(&d.job, 1, (sw_choice){.micro_batch = 1}, SW_PLACE_PASS, &p);
    sw_sharding *s = &p.sharding;
    sw_placed_parameter *shift = &s->parameters[sw_graph_find_parameter(d.graph, "block.0.shift")->ordinal];
    CHECK_CAUGHT(shift->elements.begin, 1, sw_sharding_check(s), "end to end");
    CHECK_CAUGHT(shift->storage.gathered_type, SW_BF16, sw_sharding_check(s), "different ways");
    CHECK_CAUGHT(s->blocks.at[0].own, true, sw_sharding_check(s), "this rank's shard");
    forget_passes(&p);
    forget_job(&d);
}
