/* Sharded tensors: fp32 arrays that lie on a mesh, with a placement for each of its dimensions. They are in
 * host memory of their own, outside any trainer's plan and budget, and no task ever touches them.
 *
 * Every rank of the job takes part in a collective call, with the same shape and placements. On a slice of a
 * mesh, each slice then works on its own values. */
#ifndef SHARDWEAVE_TENSOR_H
#define SHARDWEAVE_TENSOR_H

#include <shardweave/trainer.h>

SW_BEGIN_DECLS

typedef struct sw_tensor sw_tensor;

/* What the ranks along one dimension of the mesh have. */
typedef enum sw_placement_kind {
    SW_REPLICATE, /* the same values */
    SW_SHARD,     /* a part each of an axis */
    SW_PARTIAL,   /* a term each of a sum */
} sw_placement_kind;

/* Several dimensions may shard one axis: they cut it together, into a part for each of their ranks in
 * row-major order, and the first of them gives the sizes. */
typedef struct sw_tensor_placement {
    sw_placement_kind kind;
    int axis;             /* negative ones count from the last */
    const int64_t *sizes; /* of the parts, zeros allowed; by default as sw_mesh_part() makes them */
    size_t n_sizes;
} sw_tensor_placement;

/* Collective. A tensor of zeros. There is one placement for each of the mesh's dimensions, in their order.
 * The mesh must be of this context, and is copied. The context stays until its last tensor is destroyed. */
SW_API sw_status sw_tensor_create(sw_context *context, const sw_mesh *mesh, sw_shape shape,
                                  const sw_tensor_placement *placements, size_t n_placements,
                                  sw_tensor **tensor);

/* Local, unless it ends a context that was already destroyed. */
SW_API void sw_tensor_destroy(sw_tensor *tensor);

/* What these point to lives as long as the tensor. A placement past the last is SW_REPLICATE. */
SW_API sw_shape sw_tensor_shape(const sw_tensor *tensor);
SW_API const sw_mesh *sw_tensor_mesh(const sw_tensor *tensor);
SW_API sw_tensor_placement sw_tensor_placement_of(const sw_tensor *tensor, int dim);

/* This rank's part, dense and row-major, to read or write. Along each axis it has shape->dims[axis] elements,
 * maybe none, from offsets[axis] on. Either of those may be NULL. */
SW_API float *sw_tensor_local(sw_tensor *tensor, sw_shape *shape, int64_t offsets[SW_MAX_DIMS]);

/* Collective. Gives `to` the value of `from`, which has the same shape and mesh and any placements. Terms are
 * added in the order of the ranks. Whatever the size, it stages at most 16 MiB. */
SW_API sw_status sw_tensor_copy(sw_tensor *to, const sw_tensor *from);

/* Collective. The same into a new tensor. */
SW_API sw_status sw_tensor_redistribute(const sw_tensor *tensor, const sw_tensor_placement *placements,
                                        size_t n_placements, sw_tensor **result);

/* Collective. Copies the whole value to `whole`. Ranks that have no use for it pass NULL. */
SW_API sw_status sw_tensor_read(const sw_tensor *tensor, float *whole);

/* Takes this rank's part from the whole value, of which every rank must be given the same. Of a sum, the
 * first term gets it and the others zeros. */
SW_API sw_status sw_tensor_write(sw_tensor *tensor, const float *whole);

/* ---- A parameter's contents, as trainer.h names them ---- */

/* Collective. A copy that lies as the content does: on the trainer's mesh, with its first axis in the
 * parameter's own shards, and replicated over the other dimensions. A state without the parameter's rows, and
 * whatever is divided along "tensor", is replicated over all. */
SW_API sw_status sw_trainer_read_tensor(sw_trainer *trainer, const sw_value *parameter, const char *content,
                                        sw_tensor **tensor);

/* Collective. Sets a content from a tensor of its shape on the trainer's mesh, with any placements. */
SW_API sw_status sw_trainer_write_tensor(sw_trainer *trainer, const sw_value *parameter, const char *content,
                                         const sw_tensor *tensor);

SW_END_DECLS

#endif
