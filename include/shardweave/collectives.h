/* Collective operations as nodes of a graph, each with its derivative. They run on the same progress thread
 * as the trainer's own collectives, and overlap with any work that does not depend on them. The calls in this
 * header only declare nodes, so they are local.
 *
 * `over` is the trainer's mesh or a slice of it, and may be flattened. Its ranks are called the peers, and
 * sw_mesh_index(over, NULL) gives their order. Every rank must declare the same inputs, parameters and
 * collectives, and its loss must depend on the same ones. The operations between them may differ from rank to
 * rank, and a peer's part may be empty. Values are sent and summed in fp32 and in a fixed order, so all peers
 * get bit-identical results.
 *
 * Each term of the loss must have the same weight on every rank, and is the mean over the elements of all
 * ranks. A parameter's gradient is the sum over every rank's use of that parameter.
 *
 * Batched values are exchanged sample by sample. Along "tensor" the peers have the same samples, so the
 * result does not depend on the layout. Along a dimension that splits the batch, the k-th sample of each
 * peer's micro-batch is combined with the k-th samples of the others, and a sample that a peer lacks counts
 * as zeros. */
#ifndef SHARDWEAVE_COLLECTIVES_H
#define SHARDWEAVE_COLLECTIVES_H

#include <shardweave/graph.h>
#include <shardweave/mesh.h>

SW_BEGIN_DECLS

/* Describes how an axis is divided among the peers, in their order. */
typedef struct sw_cut {
    int axis; /* a negative axis counts from the last */

    /* The length of the whole axis, which is divided as by sw_mesh_part() if `sizes` is NULL. It may be left
     * at 0 if the value has the whole axis, or if all parts are as long as this rank's. */
    int64_t total;

    const int64_t *sizes; /* the length of each peer's part, instead of `total` */
} sw_cut;

/* Returns the peers' parts, joined along the cut's axis. */
SW_API sw_value *sw_all_gather(sw_graph *graph, sw_value *part, const sw_mesh *over, sw_cut cut);

/* Returns this rank's part of the sum of the peers' values. */
SW_API sw_value *sw_reduce_scatter(sw_graph *graph, sw_value *x, const sw_mesh *over, sw_cut cut);

/* Returns the sum of the peers' values. In the coalesced form, or along a dimension that splits the batch,
 * each peer receives the values of all the others. With many peers, a reduce-scatter followed by an
 * all-gather then moves less data. */
SW_API sw_value *sw_all_reduce(sw_graph *graph, sw_value *x, const sw_mesh *over);

/* Turns a value that is divided along one axis into a value that is divided along another. Each peer receives
 * its part of the axis `split` from all the others, and joins these parts along the axis `join`. The two axes
 * must differ. */
SW_API sw_value *sw_all_to_all(sw_graph *graph, sw_value *x, const sw_mesh *over, sw_cut split, sw_cut join);

/* Returns the value that `x` has on the peer `root`. On the other peers, only the shape of `x` is used. */
SW_API sw_value *sw_broadcast_from(sw_graph *graph, sw_value *x, const sw_mesh *over, int root);

/* These calls gather, reduce-scatter or all-reduce `n` values in a single collective, both in the forward and
 * in the backward pass. Each entry of `values` is replaced by its result. */
SW_API void sw_all_gather_coalesced(sw_graph *graph, sw_value **values, size_t n, const sw_mesh *over,
                                    const sw_cut *cuts);
SW_API void sw_reduce_scatter_coalesced(sw_graph *graph, sw_value **values, size_t n, const sw_mesh *over,
                                        const sw_cut *cuts);
SW_API void sw_all_reduce_coalesced(sw_graph *graph, sw_value **values, size_t n, const sw_mesh *over);

SW_END_DECLS

#endif
