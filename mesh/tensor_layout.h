/* A tensor layout says how a tensor is divided over a mesh, and so which box of it each rank holds. */
#ifndef SW_MESH_TENSOR_LAYOUT_H
#define SW_MESH_TENSOR_LAYOUT_H

#include <shardweave/tensor.h>

#include "mesh/mesh.h"

/* A scalar has one axis of one element here. */
typedef struct sw_box {
    int n_axes;
    sw_range along[SW_MAX_DIMS];
} sw_box;

typedef struct sw_tensor_layout {
    sw_mesh mesh;
    sw_shape shape;
    sw_dims sharded[SW_MAX_DIMS]; /* by axis: the dimensions that cut it */
    int64_t *sizes[SW_MAX_DIMS];  /* of its parts; NULL for even ones */
    sw_dims partial;
} sw_tensor_layout;

/* Checks its arguments. Free it even after a failure. */
sw_status sw_tensor_layout_init(sw_tensor_layout *layout, const sw_mesh *mesh, sw_shape shape,
                                const sw_tensor_placement *placements, size_t n_placements);
void sw_tensor_layout_free(sw_tensor_layout *layout);

sw_tensor_placement sw_tensor_layout_placement(const sw_tensor_layout *layout, int dim);
sw_dims sw_tensor_layout_replicated(const sw_tensor_layout *layout);

/* The same on every slice of a mesh. */
uint64_t sw_tensor_layout_hash(const sw_tensor_layout *layout);

/* What a rank of the mesh holds. */
sw_box sw_tensor_layout_box(const sw_tensor_layout *layout, int rank);

int64_t sw_box_size(const sw_box *box);
sw_box sw_box_overlap(const sw_box *a, const sw_box *b);

/* Finds element `index` of `part` in an array that holds `box`. Returns where it is, and with it as many of
 * the part's following elements as follow there too. */
sw_range sw_box_run(const sw_box *box, const sw_box *part, int64_t index);

#endif
