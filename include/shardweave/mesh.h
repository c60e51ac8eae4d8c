/* A mesh: the job's ranks as a grid with named dimensions, or a slice of such a grid: the ranks that differ
 * from this one along some of its dimensions only. Meshes are small and hold no communicator of their own, so
 * every call here is local and cheap.
 *
 * A trainer gives meaning to three names. Ranks that differ along "shard" split the batch and the parameters;
 * along "replicate" they split the batch and hold the same shards; along "tensor" they get the same samples,
 * and divide the work on them: see sw_split(). Any other name is treated as "shard" is.
 *
 * "replicate" is always the first dimension and "tensor" the last. The ranks fill the grid in row-major order
 * host by host, and along the cores within one, however the launcher numbered them. So the last dimension has
 * the closest links. */
#ifndef SHARDWEAVE_MESH_H
#define SHARDWEAVE_MESH_H

#include <shardweave/context.h>

SW_BEGIN_DECLS

typedef struct sw_mesh sw_mesh;

/* From a list such as "replicate=2,shard=4", of at most four dimensions, whose sizes multiply to the number
 * of ranks. One size may be left out, as in "replicate=2,shard", to take the ranks that remain; if none is
 * and ranks remain, a dimension "shard" takes them. NULL is "shard". A name has up to 23 letters, digits and
 * '_'. */
SW_API sw_status sw_mesh_create(const sw_context *context, const char *dimensions, sw_mesh **mesh);

/* The slice along the dimensions in a list such as "shard" or "replicate,shard", which keep the mesh's order.
 * It lives on its own. */
SW_API sw_status sw_mesh_slice(const sw_mesh *mesh, const char *names, sw_mesh **slice);

/* The same ranks in row-major order, along one dimension of this name, for tensors and collectives. It lives
 * on its own, and cannot be sliced or given to a trainer. */
SW_API sw_status sw_mesh_flatten(const sw_mesh *mesh, const char *name, sw_mesh **flat);

SW_API void sw_mesh_destroy(sw_mesh *mesh);

SW_API int sw_mesh_n_dims(const sw_mesh *mesh);
SW_API const char *sw_mesh_dim_name(const sw_mesh *mesh, int dim); /* NULL past the last */

/* The number of ranks along the dimension of this name, and this rank's place among them: 0 and -1 if there
 * is no such dimension. With NULL for the name, the same over all of the mesh's dimensions, flattened. */
SW_API int sw_mesh_size(const sw_mesh *mesh, const char *name);
SW_API int sw_mesh_index(const sw_mesh *mesh, const char *name);

/* The job's rank that has this index in the flattened mesh; -1 past the last. */
SW_API int sw_mesh_rank(const sw_mesh *mesh, int index);

/* This rank's part [*first, *first + *count) of a length that the mesh's ranks divide as evenly as can be,
 * the longest first. Either result may be NULL. */
SW_API void sw_mesh_part(const sw_mesh *mesh, int64_t total, int64_t *first, int64_t *count);

/* Meshes are equal, and hash alike, when they have the same ranks, names and dimensions of the same grid. */
SW_API bool sw_mesh_equal(const sw_mesh *a, const sw_mesh *b);
SW_API uint64_t sw_mesh_hash(const sw_mesh *mesh);

SW_END_DECLS

#endif
