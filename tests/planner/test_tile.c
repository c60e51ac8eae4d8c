/* The Tile pass. */
#include "tests/planner/described.h"

#include "base/random.h"

#include <stdlib.h>

static double total_flops(const char *settings, size_t *n_calls)
{
    described d;
    passes p;
    describe_job((description){settings, .batch = 2}, &d);
    run_passes(&d.job, 0, (sw_choice){.micro_batch = 2}, SW_TILE_PASS, &p);
    double flops = 0;
    SW_EACH (call, p.tiled.work.calls)
        flops += call->kind == SW_FORWARD || call->kind == SW_BACKWARD ? call->flops : 0;
    *n_calls = p.tiled.work.calls.n;
    forget_passes(&p);
    forget_job(&d);
    return flops;
}

TEST(more_tiles_make_more_calls_of_the_same_work)
{
    size_t few, many;
    double whole = total_flops("SHARDWEAVE_TILES=1", &few), tiled = total_flops("SHARDWEAVE_TILES=6", &many);
    CHECK(many > few && whole > 0 && tiled > 0.9999 * whole && tiled < 1.0001 * whole,
          "%zu calls have %g flops, and %zu have %g", few, whole, many, tiled);
}

/* Rank 1 has no samples, and rank 2 no shards. */
TEST(all_ranks_list_the_same_collectives)
{
    described d;
    describe_job((description){"SHARDWEAVE_SHARES=2,0,1 SHARDWEAVE_SHARDS=1,3,0 SHARDWEAVE_COLLECTIVE=1K",
                               .n_ranks = 3, .batch = 6},
                 &d);
    uint64_t digests[3] = {0};
    for (int rank = 0; rank < 3; rank++) {
        passes p;
        run_passes(&d.job, rank, (sw_choice){2, .prefetch = 1, .reshard = SW_ALWAYS}, SW_TILE_PASS, &p);
        CU_ASSERT(p.tiled.collectives.n > 20);
        SW_EACH (collective, p.tiled.collectives)
            digests[rank] =
                sw_random(sw_random(digests[rank], collective->type), (uint64_t)collective->tag.unit);
        forget_passes(&p);
    }
    CU_ASSERT(digests[0] == digests[1] && digests[0] == digests[2]);
    forget_job(&d);
}

TEST(the_printout_names_the_buffers_of_weights_gradients_and_state)
{
    described d;
    passes p;
    sw_choice choice = {1, .reshard = SW_ALWAYS};
    describe_job((description){"SHARDWEAVE_COLLECTIVE=1", .n_ranks = 2}, &d);
    char *text = printout(&d.job, choice, SW_TILE_PASS);
    static const char *const names[] = {"(block.1 weights)",         "(block.1 master shard)",
                                        "(block.1 gradient)",        "(block.1 gradient shard)",
                                        "(block.1 optimizer state)", "(report)"};
    for (size_t i = 0; i < SW_COUNT(names); i++)
        CHECK(strstr(text, names[i]), "no buffer is named %s", names[i]);
    free(text);

    run_passes(&d.job, 0, choice, SW_TILE_PASS, &p);
    sw_printer printer = {.job = &d.job};
    REQUIRE_OK(sw_name_buffers(&printer, &p.sharding, &p.tiled, &p.tiled.work.views));
    for (size_t b = 1; b < p.tiled.work.buffers.n; b++) {
        const char *name =
            b < printer.names.n && printer.names.at[b].contents ? printer.names.at[b].contents : "";
        sw_pool pool = p.tiled.work.buffers.at[b].pool;
        CHECK(pool == SW_POOL_STATE || (pool == SW_POOL_WEIGHTS) == !strcmp(name, "weights"),
              "buffer %zu of pool %d is named '%s'", b, pool, name);
    }
    free(printer.names.at);
    forget_passes(&p);
    forget_job(&d);
}

TEST(the_checker_of_tiles_finds_stray_views_and_narrow_sums)
{
    described d;
    passes p;
    describe_job((description){.n_ranks = 2}, &d);
    run_passes(&d.job, 0, (sw_choice){.micro_batch = 1}, SW_TILE_PASS, &p);
    sw_tiled *tiled = &p.tiled;
    sw_view *view = &tiled->work.views.at[tiled->work.calls.at[0].views.begin];
    CHECK_CAUGHT(view->first, 1 << 20, sw_tiled_check(tiled), "outside buffer");
    sw_payload *reduced = &tiled->payloads.at[tiled->waits.at[0].payload];
    CHECK_CAUGHT(reduced->values.dtype, SW_BF16, sw_tiled_check(tiled), "not in fp32");
    CHECK_CAUGHT(tiled->waits.at[0].payload, 0, sw_tiled_check(tiled), "is not being reduced");
    forget_passes(&p);
    forget_job(&d);
}
