/* The Tile pass. */
#include "tests/planner/described.h"

#include "base/random.h"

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
