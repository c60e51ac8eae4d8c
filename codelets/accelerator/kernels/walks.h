/* Kernels over a walk: see codelets/ops/walk.h. Where points add to the same element, one work item takes
 * them all, in order. */

typedef struct walk_cursor {
    long point, at[5];
} walk_cursor;

/* Moves on to position `index` among the axes [first, end). */
FUNCTION walk_cursor step_to(const sw_walk_arguments *w, walk_cursor s, long first, long end, long index)
{
    for (long axis = first; axis < end; axis++) {
        long rest = axis + 1 < end ? index / w->axes[axis].size : 0;
        long steps = w->axes[axis].first + index - rest * w->axes[axis].size;
        s.point += steps * w->axes[axis].points;
        UNROLL
        for (int i = 0; i < 5; i++)
            s.at[i] += steps * w->axes[axis].strides[i];
        index = rest;
    }
    return s;
}

FUNCTION walk_cursor item_cursor(const sw_walk_arguments *w, long item)
{
    walk_cursor origin = {0, {w->origins[0], w->origins[1], w->origins[2], w->origins[3], w->origins[4]}};
    return step_to(w, origin, w->n_summed, w->n_axes, item);
}

FUNCTION int in_tile(const sw_walk_arguments *w, walk_cursor s)
{
    return s.point >= w->begin && s.point < w->end;
}

/* Operands: to, from, and maybe indices into `from`, which count in steps of `number`. */
KERNEL(walk_copy, sw_walk_arguments)
{
    array to = ARRAY(a.at[0]), from = ARRAY(a.at[1]);
    GLOBAL int *indices = INTEGERS(a.at[2]);
    EACH_ITEM (item, a.n) {
        walk_cursor s = item_cursor(&a, item);
        if (in_tile(&a, s))
            move(to, s.at[0], from, s.at[1] + (indices ? indices[s.at[2]] * a.number : 0));
    }
}

/* Operands: the sum, its terms, and maybe indices into the sum. */
KERNEL(walk_add, sw_walk_arguments)
{
    GLOBAL float *sums = FLOATS(a.at[0]);
    GLOBAL int *indices = INTEGERS(a.at[2]);
    array terms = ARRAY(a.at[1]);
    EACH_ITEM (item, a.n) {
        walk_cursor start = item_cursor(&a, item);
        long_sum sum = {0, 0};
        int any = 0;
        for (long term = 0; term < a.n_terms; term++) {
            walk_cursor s = step_to(&a, start, 0, a.n_summed, term);
            if (in_tile(&a, s) && indices) {
                sums[s.at[0] + indices[s.at[2]] * a.number] += get(terms, s.at[1]);
            } else if (in_tile(&a, s)) {
                sum = plus_term(sum, get(terms, s.at[1]));
                any = 1;
            }
        }
        if (any)
            sums[start.at[0]] += sum.value;
    }
}

/* An input that the slopes do not depend on is absent. */
FUNCTION point binary_at(long kind, array left, long i, array right, long j)
{
    return binary_of(kind, left.data ? get(left, i) : 1, right.data ? get(right, j) : 1);
}

/* Operands: the result and the inputs. `number`: an sw_binary. */
KERNEL(binary_forward, sw_walk_arguments)
{
    array y = ARRAY(a.at[0]), left = ARRAY(a.at[1]), right = ARRAY(a.at[2]);
    EACH_ITEM (item, a.n) {
        walk_cursor s = item_cursor(&a, item);
        if (in_tile(&a, s))
            put(y, s.at[0], binary_at(a.number, left, s.at[1], right, s.at[2]).value);
    }
}

/* Operands: the result's gradient, the inputs, and their gradients as far as they are wanted. */
KERNEL(binary_backward, sw_walk_arguments)
{
    array dy = ARRAY(a.at[0]), left = ARRAY(a.at[1]), right = ARRAY(a.at[2]);
    array d_left = ARRAY(a.at[3]), d_right = ARRAY(a.at[4]);
    EACH_ITEM (item, a.n) {
        walk_cursor s = item_cursor(&a, item);
        if (!in_tile(&a, s))
            continue;
        point at = binary_at(a.number, left, s.at[1], right, s.at[2]);
        if (d_left.data)
            put(d_left, s.at[3], get(dy, s.at[0]) * at.slope);
        if (d_right.data)
            put(d_right, s.at[4], get(dy, s.at[0]) * at.other_slope);
    }
}

/* Operands: a stretched input's gradient, the inputs, and the result's gradient. `number`: twice the
 * sw_binary, plus which input it is. */
KERNEL(binary_sum, sw_walk_arguments)
{
    array left = ARRAY(a.at[1]), right = ARRAY(a.at[2]), dy = ARRAY(a.at[3]);
    EACH_ITEM (item, a.n) {
        walk_cursor start = item_cursor(&a, item);
        long_sum sum = {0, 0};
        int any = 0;
        for (long term = 0; term < a.n_terms; term++) {
            walk_cursor s = step_to(&a, start, 0, a.n_summed, term);
            if (!in_tile(&a, s))
                continue;
            point at = binary_at(a.number / 2, left, s.at[1], right, s.at[2]);
            sum = plus_term(sum, get(dy, s.at[3]) * (a.number % 2 ? at.other_slope : at.slope));
            any = 1;
        }
        if (any)
            FLOATS(a.at[0])[start.at[0]] += sum.value;
    }
}
