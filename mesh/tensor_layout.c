#include "mesh/tensor_layout.h"

#include "base/random.h"

#include <stdlib.h>

static const int64_t MOST_ELEMENTS = INT64_C(1) << 50;

/* The mesh's dimension number `dim`, as a set of its grid's; the empty set if there is none such. */
static sw_dims nth_dim(const sw_mesh *mesh, int dim)
{
    const char *name = sw_mesh_dim_name(mesh, dim);
    return name ? sw_mesh_dim(mesh, name) : 0;
}

static sw_peers cutters(const sw_tensor_layout *layout, int axis, int rank)
{
    return sw_grid_peers(&layout->mesh.grid, layout->sharded[axis], rank);
}

static sw_status check_shape(sw_shape shape)
{
    if (shape.n_dims < 0 || shape.n_dims > SW_MAX_DIMS)
        return sw_fail(SW_ERR_SHAPE, "a tensor has 0 to %d axes, not %d", SW_MAX_DIMS, shape.n_dims);
    int64_t size = 1;
    for (int axis = 0; axis < shape.n_dims; axis++) {
        if (shape.dims[axis] < 0)
            return sw_fail(SW_ERR_SHAPE, "the tensor's axis %d has the size %lld", axis,
                           (long long)shape.dims[axis]);
        if (!sw_checked_mul(size, sw_max(shape.dims[axis], 1), &size) || size > MOST_ELEMENTS)
            return sw_fail(SW_ERR_SHAPE, "the tensor's sizes multiply to more than 2^50");
    }
    return SW_OK;
}

static int axis_of(const sw_tensor_layout *layout, const sw_tensor_placement *placement)
{
    return placement->axis < 0 ? placement->axis + layout->shape.n_dims : placement->axis;
}

static sw_status place(sw_tensor_layout *layout, int dim, const sw_tensor_placement *placement)
{
    const char *name = sw_mesh_dim_name(&layout->mesh, dim);
    int axis = axis_of(layout, placement);
    if ((unsigned)placement->kind > SW_PARTIAL)
        return sw_fail(SW_ERR_ARGUMENT, "the placement along '%s' has the unknown kind %d", name,
                       (int)placement->kind);
    if (placement->kind == SW_SHARD && (axis < 0 || axis >= layout->shape.n_dims))
        return sw_fail(SW_ERR_SHAPE, "'%s' is to shard axis %d, but the tensor has %d axes", name,
                       placement->axis, layout->shape.n_dims);
    if (placement->n_sizes && (placement->kind != SW_SHARD || layout->sharded[axis]))
        return sw_fail(
            SW_ERR_ARGUMENT,
            "the placement along '%s' has sizes, which only the first dimension to shard an axis may", name);
    if (placement->kind == SW_SHARD)
        layout->sharded[axis] |= nth_dim(&layout->mesh, dim);
    if (placement->kind == SW_PARTIAL)
        layout->partial |= nth_dim(&layout->mesh, dim);
    return SW_OK;
}

static sw_status take_sizes(sw_tensor_layout *layout, const sw_tensor_placement *placement)
{
    int axis = axis_of(layout, placement);
    size_t n = (size_t)cutters(layout, axis, 0).size;
    if (!placement->sizes || placement->n_sizes != n)
        return sw_fail(SW_ERR_SHAPE,
                       "%zu sizes were given for axis %d, which %zu ranks cut; give one for each",
                       placement->sizes ? placement->n_sizes : 0, axis, n);
    int64_t left = layout->shape.dims[axis];
    for (size_t i = 0; i < n && left >= 0; i++)
        left = placement->sizes[i] < 0 ? -1 : left - placement->sizes[i];
    if (left != 0)
        return sw_fail(SW_ERR_SHAPE,
                       "the sizes of the parts of axis %d must be 0 or more and add up to its %lld", axis,
                       (long long)layout->shape.dims[axis]);
    layout->sizes[axis] = calloc(n, sizeof(int64_t));
    if (!layout->sizes[axis])
        return sw_fail_memory("a tensor");
    memcpy(layout->sizes[axis], placement->sizes, n * sizeof(int64_t));
    return SW_OK;
}

sw_status sw_tensor_layout_init(sw_tensor_layout *layout, const sw_mesh *mesh, sw_shape shape,
                                const sw_tensor_placement *placements, size_t n_placements)
{
    *layout = (sw_tensor_layout){.mesh = *mesh};
    SW_TRY(check_shape(shape));
    layout->shape = shape;
    int n_dims = sw_mesh_n_dims(mesh);
    if (n_placements != (size_t)n_dims || (n_dims > 0 && !placements))
        return sw_fail(SW_ERR_ARGUMENT,
                       "%zu placements were given for a mesh of %d dimensions; give one for each",
                       placements ? n_placements : 0, n_dims);
    for (int dim = 0; dim < n_dims; dim++)
        SW_TRY(place(layout, dim, &placements[dim]));
    for (int dim = 0; dim < n_dims; dim++)
        if (placements[dim].n_sizes)
            SW_TRY(take_sizes(layout, &placements[dim]));
    return SW_OK;
}

void sw_tensor_layout_free(sw_tensor_layout *layout)
{
    for (int axis = 0; axis < SW_MAX_DIMS; axis++)
        free(layout->sizes[axis]);
}

sw_tensor_placement sw_tensor_layout_placement(const sw_tensor_layout *layout, int dim)
{
    sw_dims own = nth_dim(&layout->mesh, dim), earlier = (own & -own) - 1;
    for (int axis = 0; axis < layout->shape.n_dims; axis++)
        if (layout->sharded[axis] & own) {
            bool has_sizes = layout->sizes[axis] && !(layout->sharded[axis] & earlier);
            return (sw_tensor_placement){SW_SHARD, axis, has_sizes ? layout->sizes[axis] : NULL,
                                         has_sizes ? (size_t)cutters(layout, axis, 0).size : 0};
        }
    return (sw_tensor_placement){.kind = layout->partial & own ? SW_PARTIAL : SW_REPLICATE};
}

sw_dims sw_tensor_layout_replicated(const sw_tensor_layout *layout)
{
    sw_dims dims = layout->mesh.dims & ~layout->partial;
    for (int axis = 0; axis < layout->shape.n_dims; axis++)
        dims &= ~layout->sharded[axis];
    return dims;
}

uint64_t sw_tensor_layout_hash(const sw_tensor_layout *layout)
{
    sw_mesh first_slice = layout->mesh;
    first_slice.rank = 0;
    uint64_t hash = sw_random(sw_mesh_hash(&first_slice), layout->partial);
    for (int axis = 0; axis < layout->shape.n_dims; axis++) {
        hash = sw_random(sw_random(hash, (uint64_t)layout->shape.dims[axis]), layout->sharded[axis]);
        for (int part = layout->sizes[axis] ? cutters(layout, axis, 0).size : 0; part-- > 0;)
            hash = sw_random(hash, (uint64_t)layout->sizes[axis][part]);
    }
    return hash;
}

sw_box sw_tensor_layout_box(const sw_tensor_layout *layout, int rank)
{
    sw_box box = {(int)sw_max(layout->shape.n_dims, 1), {{0, 1}}};
    for (int axis = 0; axis < layout->shape.n_dims; axis++) {
        sw_peers peers = cutters(layout, axis, rank);
        sw_range *own = &box.along[axis];
        *own =
            layout->sizes[axis] ? (sw_range){0} : sw_part(layout->shape.dims[axis], peers.size, peers.index);
        for (int part = 0; layout->sizes[axis] && part <= peers.index; part++)
            *own = (sw_range){own->end, own->end + layout->sizes[axis][part]};
    }
    return box;
}

/* ---- Boxes ---- */

int64_t sw_box_size(const sw_box *box)
{
    int64_t size = 1;
    for (int axis = 0; axis < box->n_axes; axis++)
        size *= sw_length(box->along[axis]);
    return size;
}

sw_box sw_box_overlap(const sw_box *a, const sw_box *b)
{
    sw_box common = {.n_axes = a->n_axes};
    for (int axis = 0; axis < a->n_axes; axis++)
        common.along[axis] = sw_overlap(a->along[axis], b->along[axis]);
    return common;
}

sw_range sw_box_run(const sw_box *box, const sw_box *part, int64_t index)
{
    int64_t place = 0, stride = 1, contiguous = 1, rest = index;
    for (int axis = box->n_axes; axis-- > 0;) {
        int64_t length = sw_length(part->along[axis]);
        place += (part->along[axis].begin - box->along[axis].begin + rest % length) * stride;
        rest /= length;
        if (contiguous == stride) /* the part has all of every later axis */
            contiguous *= length;
        stride *= sw_length(box->along[axis]);
    }
    return (sw_range){place, place + contiguous - index % contiguous};
}
