/* Sharded tensors. A tensor is an fp32 array that is distributed over a mesh, with one placement for each of
 * the mesh's dimensions. It has its own host memory, outside the plan and the budget of any trainer, and no
 * task ever touches it.
 *
 * Every rank of the job takes part in a collective call, and must pass the same shape and placements. If the
 * mesh is a slice, each slice works on its own values. */
#ifndef SHARDWEAVE_TENSOR_H
#define SHARDWEAVE_TENSOR_H

#include <shardweave/trainer.h>

SW_BEGIN_DECLS

typedef struct sw_tensor sw_tensor;

/* How a tensor is distributed over the ranks along one dimension of the mesh. */
typedef enum sw_placement_kind {
    SW_REPLICATE, /* all ranks have the same values */
    SW_SHARD,     /* each rank has a part of one axis */
    SW_PARTIAL,   /* each rank has one term of a sum */
} sw_placement_kind;

/* The placement for one dimension of the mesh. Several dimensions may shard the same axis. The axis is then
 * cut into one part for each of their ranks, in row-major order, and the first of these dimensions gives the
 * sizes of all parts. */
typedef struct sw_tensor_placement {
    sw_placement_kind kind;
    int axis;             /* a negative axis counts from the last */
    const int64_t *sizes; /* the parts' sizes, which may be zero; by default as in sw_mesh_part() */
    size_t n_sizes;
} sw_tensor_placement;

/* Collective. Creates a tensor of zeros. Pass one placement for each of the mesh's dimensions, in their
 * order. The mesh must belong to this context, and is copied. The context is not freed until its last tensor
 * is destroyed. */
SW_API sw_status sw_tensor_create(sw_context *context, const sw_mesh *mesh, sw_shape shape,
                                  const sw_tensor_placement *placements, size_t n_placements,
                                  sw_tensor **tensor);

/* Destroys the tensor. The call is local, unless the context has already been destroyed and this tensor is
 * the last thing that keeps it alive. */
SW_API void sw_tensor_destroy(sw_tensor *tensor);

/* These calls describe the tensor. The mesh and a placement's sizes are valid until the tensor is destroyed.
 * If `dim` is past the last dimension, the placement is SW_REPLICATE. */
SW_API sw_shape sw_tensor_shape(const sw_tensor *tensor);
SW_API const sw_mesh *sw_tensor_mesh(const sw_tensor *tensor);
SW_API sw_tensor_placement sw_tensor_placement_of(const sw_tensor *tensor, int dim);

/* Returns this rank's part of the tensor, as a dense row-major array that the caller may read and write.
 * Along each axis, the part has shape->dims[axis] elements, possibly none, and starts at offsets[axis].
 * `shape` and `offsets` may be NULL. */
SW_API float *sw_tensor_local(sw_tensor *tensor, sw_shape *shape, int64_t offsets[SW_MAX_DIMS]);

/* Collective. Copies the value of `from` into `to`. The two tensors must have the same shape and mesh, and
 * may have any placements. Partial terms are added in the order of the ranks. The call uses at most 16 MiB of
 * buffers, however large the tensors are. */
SW_API sw_status sw_tensor_copy(sw_tensor *to, const sw_tensor *from);

/* Collective. Works like sw_tensor_copy(), but copies into a new tensor with the given placements, which the
 * caller must destroy. */
SW_API sw_status sw_tensor_redistribute(const sw_tensor *tensor, const sw_tensor_placement *placements,
                                        size_t n_placements, sw_tensor **result);

/* Collective. Copies the tensor's whole value to `whole`. A rank that does not need the value passes NULL. */
SW_API sw_status sw_tensor_read(const sw_tensor *tensor, float *whole);

/* Sets this rank's part of the tensor from the whole value. The call is local, but every rank must pass the
 * same value. Along a dimension with SW_PARTIAL, the first rank gets the value and the others get zeros. */
SW_API sw_status sw_tensor_write(sw_tensor *tensor, const float *whole);

/* ---- A parameter's contents, as trainer.h names them ---- */

/* Collective. Copies a parameter's content into a new tensor, which the caller must destroy. The tensor is
 * distributed like the content: it is on the trainer's mesh, its first axis is divided into the parameter's
 * shards, and it is replicated over the other dimensions. Two kinds of content are replicated over all
 * dimensions instead: optimizer state that does not have the parameter's rows, and anything that is split
 * along "tensor". */
SW_API sw_status sw_trainer_read_tensor(sw_trainer *trainer, const sw_value *parameter, const char *content,
                                        sw_tensor **tensor);

/* Collective. Sets a parameter's content from a tensor. The tensor must have the content's shape and be on
 * the trainer's mesh, and may have any placements. */
SW_API sw_status sw_trainer_write_tensor(sw_trainer *trainer, const sw_value *parameter, const char *content,
                                         const sw_tensor *tensor);

SW_END_DECLS

#endif
