#include "tasks/trainer/tensor.h"

#include "base/random.h"
#include "tasks/trainer/contents.h"

#include <stdlib.h>

/* Collective. First the call and the ranks' own checks, and only then what must match: a rank whose arguments
 * are wrong has nothing to compare. */
static sw_status meet(sw_context *context, const char *call, sw_status status, uint64_t arguments)
{
    uint64_t key = sw_random_named(0, call);
    SW_TRY(sw_context_meet(context, SW_IN_TENSOR, key, status));
    return sw_context_meet(context, SW_IN_TENSOR, sw_random(key, arguments), status);
}

/* ---- Creating ---- */

static sw_status make(sw_context *context, const sw_mesh *mesh, sw_shape shape,
                      const sw_tensor_placement *placements, size_t n_placements, sw_tensor **tensor)
{
    if (!mesh)
        return sw_fail(SW_ERR_ARGUMENT, "the tensor's mesh is NULL");
    if (mesh->grid.order != context->order) /* which the tensor's copy then needs no hold on */
        return sw_fail(SW_ERR_ARGUMENT, "the tensor's mesh was made for another context; make it anew");
    sw_tensor *made = *tensor = calloc(1, sizeof *made);
    if (!made)
        return sw_fail_memory("a tensor");
    made->context = context;
    context->n_holders++;
    SW_TRY(sw_tensor_layout_init(&made->layout, mesh, shape, placements, n_placements));
    made->box = sw_tensor_layout_box(&made->layout, context->rank);
    made->data = calloc((size_t)sw_box_size(&made->box) + 1, sizeof *made->data);
    return made->data ? SW_OK : sw_fail_memory("a tensor's values");
}

/* Hands out a tensor, or after a failure destroys it. */
static sw_status finish(sw_status status, sw_tensor *made, sw_tensor **tensor)
{
    if (status != SW_OK)
        sw_tensor_destroy(made);
    if (tensor)
        *tensor = status == SW_OK ? made : NULL;
    return status;
}

static sw_status expect_place(sw_tensor *const *tensor)
{
    return tensor ? SW_OK : sw_fail(SW_ERR_ARGUMENT, "the place for the new tensor is NULL");
}

sw_status sw_tensor_create(sw_context *context, const sw_mesh *mesh, sw_shape shape,
                           const sw_tensor_placement *placements, size_t n_placements, sw_tensor **tensor)
{
    SW_WITH_TURN;
    if (!context)
        return finish(sw_fail(SW_ERR_ARGUMENT, "sw_tensor_create: the context is NULL"), NULL, tensor);
    sw_tensor *made = NULL;
    sw_status status = expect_place(tensor);
    if (status == SW_OK)
        status = make(context, mesh, shape, placements, n_placements, &made);
    status = meet(context, "create", status, status == SW_OK ? sw_tensor_layout_hash(&made->layout) : 0);
    return finish(status, made, tensor);
}

void sw_tensor_destroy(sw_tensor *tensor)
{
    if (!tensor)
        return;
    sw_context_destroy(tensor->context);
    sw_tensor_layout_free(&tensor->layout);
    free(tensor->data);
    free(tensor);
}

/* ---- Queries ---- */

sw_shape sw_tensor_shape(const sw_tensor *tensor)
{
    return tensor ? tensor->layout.shape : SW_SCALAR;
}

const sw_mesh *sw_tensor_mesh(const sw_tensor *tensor)
{
    return tensor ? &tensor->layout.mesh : NULL;
}

sw_tensor_placement sw_tensor_placement_of(const sw_tensor *tensor, int dim)
{
    return tensor ? sw_tensor_layout_placement(&tensor->layout, dim)
                  : (sw_tensor_placement){.kind = SW_REPLICATE};
}

float *sw_tensor_local(sw_tensor *tensor, sw_shape *shape, int64_t offsets[SW_MAX_DIMS])
{
    sw_shape local = sw_tensor_shape(tensor);
    for (int axis = 0; tensor && axis < local.n_dims; axis++) {
        local.dims[axis] = sw_length(tensor->box.along[axis]);
        if (offsets)
            offsets[axis] = tensor->box.along[axis].begin;
    }
    if (shape)
        *shape = local;
    return tensor ? tensor->data : NULL;
}

/* ---- Moving ---- */

/* Collective. `layout` is looked at only if `status` is SW_OK. */
static sw_status move(const sw_tensor_layout *layout, float *to, const sw_tensor *from, int64_t staging_bytes,
                      sw_status status)
{
    sw_context *context = from->context;
    sw_redistribution *redistribution = NULL;
    uint64_t arguments = 0;
    if (status == SW_OK) {
        arguments = sw_random(sw_tensor_layout_hash(layout), sw_tensor_layout_hash(&from->layout));
        status = sw_redistribution_create(layout, &from->layout, staging_bytes, &redistribution);
    }
    status = meet(context, "move", status, arguments);
    if (status == SW_OK)
        status = sw_context_break(context,
                                  sw_redistribution_run(redistribution, context->transport, to, from->data));
    sw_redistribution_destroy(redistribution);
    return status;
}

static sw_status check_alike(const sw_tensor *to, const sw_tensor *from)
{
    if (!sw_shape_equal(to->layout.shape, from->layout.shape))
        return sw_fail(SW_ERR_SHAPE, "a tensor of shape %s cannot be copied to one of %s",
                       sw_shape_show(from->layout.shape).text, sw_shape_show(to->layout.shape).text);
    if (to->context == from->context && sw_mesh_equal(&to->layout.mesh, &from->layout.mesh))
        return SW_OK;
    char ours[SW_LINE_BYTES] = "", theirs[SW_LINE_BYTES] = "";
    sw_mesh_describe(&from->layout.mesh, ours, sizeof ours);
    sw_mesh_describe(&to->layout.mesh, theirs, sizeof theirs);
    return sw_fail(
        SW_ERR_ARGUMENT,
        "a tensor on the mesh '%s' cannot be copied to another mesh, '%s'; read it whole and write that",
        ours, theirs);
}

sw_status sw_tensor_copy_with(sw_tensor *to, const sw_tensor *from, int64_t staging_bytes)
{
    SW_WITH_TURN;
    if (!to || !from) {
        sw_status status = sw_fail(SW_ERR_ARGUMENT, "sw_tensor_copy: a tensor is NULL");
        return to || from ? move(NULL, NULL, to ? to : from, 0, status) : status;
    }
    return move(&to->layout, to == from ? NULL : to->data, from, staging_bytes, check_alike(to, from));
}

sw_status sw_tensor_copy(sw_tensor *to, const sw_tensor *from)
{
    return sw_tensor_copy_with(to, from, SW_STAGING_BYTES);
}

sw_status sw_tensor_redistribute(const sw_tensor *tensor, const sw_tensor_placement *placements,
                                 size_t n_placements, sw_tensor **result)
{
    SW_WITH_TURN;
    if (!tensor)
        return finish(sw_fail(SW_ERR_ARGUMENT, "sw_tensor_redistribute: the tensor is NULL"), NULL, result);
    sw_tensor *made = NULL;
    sw_status status = sw_tensor_create(tensor->context, &tensor->layout.mesh, tensor->layout.shape,
                                        placements, n_placements, result ? &made : NULL);
    return finish(status == SW_OK ? sw_tensor_copy(made, tensor) : status, made, result);
}

sw_status sw_tensor_read(const sw_tensor *tensor, float *whole)
{
    SW_WITH_TURN;
    if (!tensor)
        return sw_fail(SW_ERR_ARGUMENT, "sw_tensor_read: the tensor is NULL");
    return move(&(sw_tensor_layout){tensor->layout.mesh, .shape = tensor->layout.shape}, whole, tensor,
                SW_STAGING_BYTES, SW_OK);
}

sw_status sw_tensor_write(sw_tensor *tensor, const float *whole)
{
    SW_AS_GUEST;
    if (!tensor || !whole)
        return sw_fail(SW_ERR_ARGUMENT, "sw_tensor_write: an argument is NULL");
    sw_take_from_whole(&tensor->layout, tensor->data, whole);
    return SW_OK;
}

/* ---- A parameter's contents ---- */

static bool lies_in_rows(const sw_content *content)
{
    return content->width && !sw_content_is_divided(content);
}

static sw_status make_like(const sw_trainer *trainer, const sw_content *content, sw_tensor **tensor)
{
    const sw_peers *owners = &content->placed->storage.owners->peers;
    int64_t *rows = calloc((size_t)owners->size, sizeof *rows);
    if (!rows)
        return sw_fail_memory("a tensor");
    for (int owner = 0; lies_in_rows(content) && owner < owners->size; owner++)
        rows[owner] = sw_length(sw_content_shard(content, owner)) / content->width;
    const sw_mesh mesh = trainer->mesh;
    sw_tensor_placement placements[SW_GRID_MAX_DIMS] = {0};
    for (int dim = 0, n_cutting = 0; lies_in_rows(content) && dim < mesh.grid.n_dims; dim++)
        if (owners->dims >> dim & 1U)
            placements[dim] =
                (sw_tensor_placement){SW_SHARD, 0, rows, n_cutting++ ? 0 : (size_t)owners->size};
    sw_status status =
        make(trainer->context, &mesh, content->shape, placements, (size_t)mesh.grid.n_dims, tensor);
    free(rows);
    return status;
}

/* Collective. `status` is what the caller's own checks found. */
static sw_status create_like(const sw_trainer *trainer, const sw_value *parameter, const char *name,
                             sw_status status, sw_content *content, sw_tensor **tensor)
{
    if (status == SW_OK)
        status = sw_content_find(trainer, parameter, name, content);
    if (status == SW_OK)
        status = make_like(trainer, content, tensor);
    sw_status agreed = meet(trainer->context, "content", status, sw_content_key(trainer, parameter, name));
    return agreed == SW_OK ? status : agreed;
}

sw_status sw_trainer_read_tensor(sw_trainer *trainer, const sw_value *parameter, const char *content,
                                 sw_tensor **tensor)
{
    SW_WITH_TURN;
    if (!trainer)
        return finish(sw_fail(SW_ERR_ARGUMENT, "sw_trainer_read_tensor: the trainer is NULL"), NULL, tensor);
    sw_content found;
    sw_tensor *made = NULL;
    sw_status status = create_like(trainer, parameter, content, expect_place(tensor), &found, &made);
    if (status == SW_OK)
        status = sw_failures_settle(trainer);
    if (status == SW_OK)
        status = lies_in_rows(&found) ? sw_trainer_read_shard(trainer, parameter, content, made->data)
                                      : sw_trainer_read_content(trainer, parameter, content, 0,
                                                                sw_box_size(&made->box), made->data);
    return finish(status, made, tensor);
}

sw_status sw_trainer_write_tensor(sw_trainer *trainer, const sw_value *parameter, const char *content,
                                  const sw_tensor *tensor)
{
    SW_WITH_TURN;
    if (!trainer)
        return sw_fail(SW_ERR_ARGUMENT, "sw_trainer_write_tensor: the trainer is NULL");
    sw_content found;
    sw_tensor *like = NULL;
    sw_status status =
        tensor ? SW_OK : sw_fail(SW_ERR_ARGUMENT, "sw_trainer_write_tensor: the tensor is NULL");
    status = create_like(trainer, parameter, content, status, &found, &like);
    if (status == SW_OK)
        status = sw_tensor_copy(like, tensor);
    if (status == SW_OK)
        status = sw_trainer_write_content(trainer, parameter, content, like->box.along[0].begin * found.width,
                                          sw_box_size(&like->box), like->data);
    sw_tensor_destroy(like);
    return status;
}
