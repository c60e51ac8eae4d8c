#include "codelets/ops/walk.h"

#include "codelets/accelerator/launch.h"
#include "codelets/cpu/plain/plain.h"
#include "codelets/cpu_device.h"

sw_strides sw_strides_in(sw_shape space, const sw_signature *value)
{
    sw_strides strides = {0};
    int64_t size = 1;
    for (int back = 1; back <= value->shape.n_dims; back++) {
        int64_t length = value->shape.dims[value->shape.n_dims - back];
        strides.along[space.n_dims - back] = length == 1 ? 0 : size;
        size *= length;
    }
    strides.sample = value->batched ? size : 0;
    return strides;
}

/* Whether the steps along an axis, `parts` in a sample, cut the batched operands into equal runs. */
static bool cuts_evenly(const sw_walk *walk, int axis, int64_t parts)
{
    bool any = false;
    for (const sw_strides *of = walk->of; of < walk->of + SW_WALKED_OPERANDS; of++) {
        int64_t covered = 0;
        if (of->sample && (!sw_checked_mul(of->along[axis], parts, &covered) || covered != of->sample))
            return false;
        any |= of->sample > 0;
    }
    return any;
}

int64_t sw_walk_positions(sw_walk walk)
{
    int64_t positions = 1;
    for (int axis = 0; axis + 1 < walk.space.n_dims && sw_shape_size(walk.space) > 0; axis++) {
        int64_t length = walk.space.dims[axis];
        if (length > 1 && !cuts_evenly(&walk, axis, positions * length))
            break;
        positions *= length;
    }
    return positions;
}

/* ---- In a call ---- */

static void add_outer_axis(sw_cursor *cursor, struct sw_walked_axis axis)
{
    struct sw_walked_axis *inner = &cursor->axes[cursor->n_axes ? cursor->n_axes - 1 : 0];
    bool continues = cursor->n_axes > 0;
    for (int i = 0; continues && i < SW_WALKED_OPERANDS; i++)
        continues = axis.strides[i] == inner->strides[i] * inner->size;
    if (continues)
        inner->size *= axis.size;
    else
        cursor->axes[cursor->n_axes++] = axis;
}

sw_cursor sw_walk_start(const sw_call *call, sw_walk walk)
{
    int64_t row_points = sw_shape_size(walk.space) / call->positions, end_row = call->first_row + call->rows;
    sw_cursor cursor = {.call = call, .left = {call->first_row * row_points, end_row * row_points}};
    for (int d = walk.space.n_dims; d-- > 0;) {
        struct sw_walked_axis axis = {.size = walk.space.dims[d]};
        for (int i = 0; i < SW_WALKED_OPERANDS; i++)
            axis.strides[i] = walk.of[i].along[d];
        if (axis.size > 1)
            add_outer_axis(&cursor, axis);
    }
    struct sw_walked_axis samples = {.size = sw_ceil_div(end_row, call->positions)};
    for (int i = 0; i < SW_WALKED_OPERANDS; i++) {
        samples.strides[i] = walk.of[i].sample;
        cursor.origins[i] = walk.of[i].first - call->first_row * (walk.of[i].sample / call->positions);
    }
    add_outer_axis(&cursor, samples);
    return cursor;
}

bool sw_walk_next(sw_cursor *cursor)
{
    if (sw_length(cursor->left) == 0)
        return false;
    int64_t point = cursor->left.begin, elements[SW_WALKED_OPERANDS];
    const struct sw_walked_axis *inner = cursor->axes;
    cursor->n = sw_min(sw_min(sw_length(cursor->left), SW_LONGEST_STRIP), inner->size - point % inner->size);
    cursor->left.begin += cursor->n;

    memcpy(elements, cursor->origins, sizeof elements);
    for (const struct sw_walked_axis *axis = inner; axis < inner + cursor->n_axes; point /= axis++->size)
        for (int i = 0; i < SW_WALKED_OPERANDS; i++)
            elements[i] += point % axis->size * axis->strides[i];
    for (int i = 0; i < SW_WALKED_OPERANDS; i++)
        if (cursor->call->operands[i].data)
            cursor->at[i] =
                (sw_strip){sw_array_at(cursor->call->operands[i], elements[i]), inner->strides[i]};
    return true;
}

void sw_strip_copy(const sw_call *call, sw_strip to, sw_strip from, int64_t n)
{
    bool contiguous = to.step == 1 && from.step == 1;
    if (contiguous && to.array.dtype == from.array.dtype)
        memcpy(to.array.data, from.array.data, (size_t)(n * sw_dtype_bytes(to.array.dtype)));
    else if (contiguous)
        sw_cpu(call)->convert(to.array, from.array, n);
    else if (to.array.dtype == SW_I32)
        for (int64_t i = 0; i < n; i++)
            ((int32_t *)to.array.data)[i * to.step] = ((const int32_t *)from.array.data)[i * from.step];
    else
        for (int64_t i = 0; i < n; i++)
            sw_array_set(to.array, i * to.step, sw_array_get(from.array, i * from.step));
}

void sw_strip_add(const sw_call *call, sw_strip sum, sw_strip terms, int64_t n)
{
    float *sums = sum.array.data;
    if (sum.step == 1 && terms.step == 1)
        sw_cpu(call)->add(sum.array, sum.array, terms.array, n);
    else if (sum.step == 0 && terms.step == 1)
        *sums += sw_cpu(call)->sum(terms.array, n);
    else
        for (int64_t i = 0; i < n; i++)
            sums[i * sum.step] += sw_array_get(terms.array, i * terms.step);
}

/* ---- On an accelerator ---- */

/* Adds the cursor's axes along which the first operand stands still, or the others. Of the outermost, only
 * the tile's part counts. Returns how many positions they have. */
static int64_t take_axes(sw_walk_arguments *a, const sw_cursor *c, const sw_walker *walker, bool summed)
{
    int64_t points = 1, positions = 1;
    for (int i = 0; i < c->n_axes; points *= c->axes[i++].size) {
        if ((walker->sums && c->axes[i].strides[walker->operands[0]] == 0) != summed)
            continue;
        bool outermost = i + 1 == c->n_axes;
        a->axes[a->n_axes].first = outermost ? c->left.begin / points : 0;
        a->axes[a->n_axes].size =
            outermost ? sw_ceil_div(c->left.end, points) - c->left.begin / points : c->axes[i].size;
        a->axes[a->n_axes].points = points;
        for (int operand = 0; operand < walker->n_operands; operand++)
            a->axes[a->n_axes].strides[operand] = c->axes[i].strides[walker->operands[operand]];
        positions *= a->axes[a->n_axes++].size;
    }
    return positions;
}

sw_status sw_launch_walk(const sw_call *call, sw_walk walk, sw_walker walker)
{
    sw_cursor c = sw_walk_start(call, walk);
    if (sw_length(c.left) == 0)
        return SW_OK;
    sw_walk_arguments a = {.begin = c.left.begin, .end = c.left.end, .number = walker.number};
    _Static_assert(SW_COUNT(a.axes) == SW_COUNT(c.axes) && SW_COUNT(a.at) == SW_WALKED_OPERANDS,
                   "they mirror it");
    for (int i = 0; i < walker.n_operands; i++) {
        a.at[i] = sw_place_of(call->operands[walker.operands[i]]);
        a.origins[i] = c.origins[walker.operands[i]];
    }
    a.n_terms = take_axes(&a, &c, &walker, true);
    a.n_summed = a.n_axes;
    a.n = take_axes(&a, &c, &walker, false);
    return sw_launch(call->worker, walker.kernel, sw_groups_for(a.n), &a, sizeof a);
}
