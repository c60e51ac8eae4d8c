/* Meshes. A mesh arranges the job's ranks as a grid with named dimensions. A slice of a mesh is also a mesh,
 * and holds the ranks that differ from this rank only along some of the dimensions. Meshes are small and have
 * no communicator of their own, so every call in this header is local and cheap.
 *
 * Three names have a meaning for a trainer:
 * - Ranks that differ along "shard" divide the batch and the parameters among them.
 * - Ranks that differ along "replicate" divide the batch, and hold the same shards.
 * - Ranks that differ along "tensor" get the same samples, and divide the work on them. See sw_split().
 *
 * A dimension of any other name is treated like "shard".
 *
 * "replicate" is always the first dimension, and "tensor" is always the last. However the launcher numbered
 * the ranks, they fill the grid in row-major order, host by host and then core by core. Ranks along the last
 * dimension are therefore closest to each other. */
#ifndef SHARDWEAVE_MESH_H
#define SHARDWEAVE_MESH_H

#include <shardweave/context.h>

SW_BEGIN_DECLS

typedef struct sw_mesh sw_mesh;

/* Creates a mesh from a list of at most four dimensions, such as "replicate=2,shard=4". The product of the
 * sizes must be the number of ranks. One size may be left out, as in "replicate=2,shard", and that dimension
 * then takes the remaining ranks. If all sizes are given and ranks remain, a dimension "shard" is added for
 * them. NULL means "shard". A name consists of up to 23 letters, digits and '_'. */
SW_API sw_status sw_mesh_create(const sw_context *context, const char *dimensions, sw_mesh **mesh);

/* Creates the slice along the dimensions in a list such as "shard" or "replicate,shard". The dimensions keep
 * the order that they have in the mesh. The slice is a new mesh, which the caller must destroy, and may
 * outlive `mesh`. */
SW_API sw_status sw_mesh_slice(const sw_mesh *mesh, const char *names, sw_mesh **slice);

/* Creates a mesh with a single dimension of the given name, which holds the same ranks in row-major order. It
 * is a new mesh, which the caller must destroy, and may outlive `mesh`. It can be used for tensors and
 * collectives, but cannot be sliced or given to a trainer. */
SW_API sw_status sw_mesh_flatten(const sw_mesh *mesh, const char *name, sw_mesh **flat);

SW_API void sw_mesh_destroy(sw_mesh *mesh);

SW_API int sw_mesh_n_dims(const sw_mesh *mesh);
SW_API const char *sw_mesh_dim_name(const sw_mesh *mesh, int dim); /* NULL if `dim` is out of range */

/* These calls return the number of ranks along the named dimension, and this rank's index among them. If
 * there is no such dimension, they return 0 and -1. If `name` is NULL, they treat all of the mesh's
 * dimensions as one. */
SW_API int sw_mesh_size(const sw_mesh *mesh, const char *name);
SW_API int sw_mesh_index(const sw_mesh *mesh, const char *name);

/* Returns the rank, in the job's numbering, that has this index in the flattened mesh, or -1 if the index is
 * out of range. */
SW_API int sw_mesh_rank(const sw_mesh *mesh, int index);

/* Divides `total` elements among the mesh's ranks as evenly as possible, with the longer parts first. This
 * rank's part is [*first, *first + *count). Either pointer may be NULL. */
SW_API void sw_mesh_part(const sw_mesh *mesh, int64_t total, int64_t *first, int64_t *count);

/* Two meshes are equal if they have the same ranks and names, and cover the same dimensions of the same grid.
 * Equal meshes have the same hash. */
SW_API bool sw_mesh_equal(const sw_mesh *a, const sw_mesh *b);
SW_API uint64_t sw_mesh_hash(const sw_mesh *mesh);

SW_END_DECLS

#endif
