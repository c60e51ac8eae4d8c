/* Decides how many tiles a micro-batch has. Each tile reads every weight, so few and tall tiles are the
 * cheapest. They serve many workers as long as their products are large enough to be cut into slices. */
#include "tasks/program/job.h"

#include "codelets/ops/ops.h"

#include <stdlib.h>

sw_typical_product sw_find_typical_product(const sw_graph *graph)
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

int64_t sw_job_count_tiles(const sw_job *job, int share, int64_t samples)
{
    int64_t n_workers = sw_job_workers_cut_for(job, share);
    sw_typical_product product = job->typical_product;
    double n_slices = product.flops * (double)samples / (double)job->grain.slice_flops;
    if (n_slices < (double)sw_max(4, n_workers / 2) || n_workers == 1)
        return n_workers;
    /* While one of two tiles waits for its last slice, the other can go on. That is worth shorter tiles. */
    int64_t rows = (int64_t)(product.rows * (double)samples),
            fewest = rows * 2 >= job->grain.tile_rows ? 2 : 1;
    return sw_min(n_workers * 1, sw_max(fewest, rows / job->grain.tile_rows));
}
