/* Collectives as nodes of a graph, each with its derivative. They run on the same lane as the trainer's own,
 * and overlap with whatever does not depend on them.
 *
 * `over` is the trainer's mesh or a slice of it, flattened or not: its ranks are the peers, numbered as by
 * sw_mesh_index(over, NULL). Every rank declares the same inputs, parameters and collectives, and its loss
 * reaches the same of them. The operations in between may differ by rank, and a part may be empty. Values
 * travel and are summed as fp32, in a fixed order, and all peers get the same bits.
 *
 * Each term of the loss has the same weight on every rank, and is the mean of all ranks' elements. A
 * parameter's gradient sums every rank's use of it.
 *
 * Batched values are exchanged sample by sample. Along "tensor" the peers have the same samples, so the
 * result does not depend on the layout. Along a dimension that splits the batch, the k-th samples of the
 * peers' micro-batches meet, and one that a peer lacks counts as zeros. */
#ifndef SHARDWEAVE_COLLECTIVES_H
#define SHARDWEAVE_COLLECTIVES_H

#include <shardweave/graph.h>
#include <shardweave/mesh.h>

SW_BEGIN_DECLS

/* How an axis is divided between the peers, in their order. */
typedef struct sw_cut {
    int axis;      /* negative ones count from the last */
    int64_t total; /* without `sizes`: the whole length, divided as by sw_mesh_part(). It may be left at 0
                      where the value has the whole axis, or where all parts are as long as this rank's */
    const int64_t *sizes; /* or each peer's length */
} sw_cut;

/* The peers' parts, joined along the axis. */
SW_API sw_value *sw_all_gather(sw_graph *graph, sw_value *part, const sw_mesh *over, sw_cut cut);

/* This rank's part of the sum of the peers' values. */
SW_API sw_value *sw_reduce_scatter(sw_graph *graph, sw_value *x, const sw_mesh *over, sw_cut cut);

/* The sum of the peers' values. Coalesced, or along a dimension that splits the batch, each peer receives
 * every other's; on many peers, a reduce-scatter and an all-gather then move less. */
SW_API sw_value *sw_all_reduce(sw_graph *graph, sw_value *x, const sw_mesh *over);

/* Turns a value that is divided along one axis into one that is divided along another: each peer gets its
 * part of `split` from all the others, and joins those along `join`. The two axes differ. */
SW_API sw_value *sw_all_to_all(sw_graph *graph, sw_value *x, const sw_mesh *over, sw_cut split, sw_cut join);

/* The value of the peer `root`. The others' give only the shape. */
SW_API sw_value *sw_broadcast_from(sw_graph *graph, sw_value *x, const sw_mesh *over, int root);

/* The first three for n values in one collective, forward and backward. Results replace the `values`. */
SW_API void sw_all_gather_coalesced(sw_graph *graph, sw_value **values, size_t n, const sw_mesh *over,
                                    const sw_cut *cuts);
SW_API void sw_reduce_scatter_coalesced(sw_graph *graph, sw_value **values, size_t n, const sw_mesh *over,
                                        const sw_cut *cuts);
SW_API void sw_all_reduce_coalesced(sw_graph *graph, sw_value **values, size_t n, const sw_mesh *over);

SW_END_DECLS

#endif
