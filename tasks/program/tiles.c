/* Decides how many workers each rank's work is cut for, and how many tiles its micro-batch then has.
 *
 * Each tile reads every weight, so few and tall tiles are the cheapest. They serve many workers as long as
 * their products are large enough to be cut into slices. */
#include "tasks/program/job.h"

#include "base/random.h"
#include "base/text.h"
#include "codelets/ops/ops.h"
#include "mesh/weights.h"

#include <math.h>
#include <stdlib.h>

static sw_typical_product find_typical_product(const sw_graph *graph)
{
    double n = 0, flops = 0, weights = 0;
    SW_EACH (each, graph->values) {
        const sw_value *value = *each;
        if (value->node.op != &sw_linear_op || !value->signature.batched)
            continue;
        double elements = (double)sw_value_n_elements(value->in[1]);
        n++;
        flops += 2 * elements * (double)value->node.positions;
        weights += elements;
    }
    return weights > 0 ? (sw_typical_product){flops / n, flops / 2 / weights} : (sw_typical_product){0};
}

/* ---- The workers that each rank's work is cut for ---- */

bool sw_job_tiles_are_open(const sw_job *job, const sw_trainer_options *options)
{
    return !options->tiles && strcmp(job->config->tiles, "auto") == 0;
}

void sw_job_set_tiles(sw_job *job, double *by_rank)
{
    bool differ = false;
    job->most_tiles = 1;
    for (int rank = sw_grid_n_ranks(&job->grid); rank-- > 0;) {
        job->most_tiles = sw_max(job->most_tiles, (int64_t)by_rank[rank]);
        differ |= by_rank[rank] != by_rank[0];
    }
    free(job->tiles);
    job->tiles = differ ? by_rank : NULL;
    if (!differ)
        free(by_rank);
}

static sw_status take_list(sw_job *job, const char *list)
{
    int n_ranks = sw_grid_n_ranks(&job->grid);
    int64_t n = sw_weights_parse(list, NULL, 0);
    if (n < 1 || n_ranks % n)
        return sw_fail(SW_ERR_SETTING,
                       "SHARDWEAVE_TILES has %lld numbers, which do not repeat evenly over the %d ranks",
                       (long long)n, n_ranks);
    double *by_rank = calloc((size_t)n_ranks, sizeof *by_rank);
    if (!by_rank)
        return sw_fail_memory("the ranks' tiles");
    sw_weights_parse(list, by_rank, n_ranks);
    for (int rank = 0; rank < n_ranks; rank++) {
        double tiles = by_rank[rank] = by_rank[rank % n];
        if (tiles < 1 || tiles > SW_MOST_TILES || tiles != floor(tiles)) {
            free(by_rank);
            return sw_fail(
                SW_ERR_SETTING,
                "SHARDWEAVE_TILES gives rank %d %g tiles, but must give a whole number from 1 to %d", rank,
                tiles, SW_MOST_TILES);
        }
    }
    sw_job_set_tiles(job, by_rank);
    return SW_OK;
}

sw_status sw_job_take_tiles(sw_job *job, const sw_trainer_options *options)
{
    job->typical_product = find_typical_product(job->graph);
    job->most_tiles = options->tiles ? options->tiles : sw_min(job->n_workers, SW_MOST_TILES);
    if (options->tiles || sw_job_tiles_are_open(job, options) ||
        sw_parse_count(job->config->tiles, &job->most_tiles))
        return SW_OK;
    return take_list(job, job->config->tiles);
}

/* Returns the length of the shortest list that gives all the ranks' tiles by repeating, as on equal hosts. */
static int find_period(const double *by_rank, int n_ranks)
{
    int period = 1;
    while (n_ranks % period ||
           memcmp(by_rank, by_rank + period, (size_t)(n_ranks - period) * sizeof *by_rank) != 0)
        period++;
    return period;
}

void sw_job_describe_tiles(const sw_job *job, bool as_setting, char *text, size_t capacity)
{
    enum { LONGEST_LIST = 512 };
    int n_ranks = sw_grid_n_ranks(&job->grid);
    char list[LONGEST_LIST] = "";
    if (job->tiles)
        sw_weights_describe(job->tiles, find_period(job->tiles, n_ranks), list, sizeof list);
    else
        sw_append(list, sizeof list, "%lld", (long long)job->most_tiles);
    bool fits = !job->tiles || strlen(list) + 1 < sizeof list;
    if (fits || as_setting) {
        sw_append(text, capacity, "%s", fits ? list : "auto");
        return;
    }
    uint64_t digest = 0;
    for (int rank = 0; rank < n_ranks; rank++)
        digest = sw_random(digest, (uint64_t)job->tiles[rank]);
    sw_append(text, capacity, "up to %lld (digest %016llx)", (long long)job->most_tiles,
              (unsigned long long)digest);
}

/* Ranks along "tensor" exchange whole micro-batches, so they must make the same room for them. */
int64_t sw_job_workers_cut_for(const sw_job *job, int share)
{
    if (!job->tiles)
        return job->most_tiles;
    sw_peers shares = sw_grid_peers(&job->grid, job->batch_dims, 0);
    sw_peers parts =
        sw_grid_peers(&job->grid, sw_grid_dim(&job->grid, "tensor"), sw_peer_rank(&shares, share));
    int64_t most = 1;
    for (int part = 0; part < parts.size; part++)
        most = sw_max(most, (int64_t)job->tiles[sw_peer_rank(&parts, part)]);
    return most;
}

/* ---- The tiles of a micro-batch ---- */

int64_t sw_job_count_tiles(const sw_job *job, int share, int64_t samples)
{
    int64_t n_workers = sw_job_workers_cut_for(job, share);
    sw_typical_product product = job->typical_product;
    double n_slices = product.flops * (double)samples / (double)job->grain.slice_flops;
    if (n_slices < (double)sw_max(4, n_workers / 2) || n_workers == 1)
        return n_workers;
    /* While one of two tiles waits for its last slice, the other can go on. That is worth shorter tiles. */
    int64_t rows = (int64_t)(product.rows * (double)samples);
    int64_t fewest = rows * 4 >= job->grain.tile_rows ? 2 : 1;
    return sw_min(n_workers, sw_max(fewest, rows / job->grain.tile_rows));
}
