/* Kernels with a work item for each element. Operands stand as in their codelets, and codelets/cpu/plain/
 * defines what they compute. */

/* reals[0] */
KERNEL(fill, sw_arguments)
{
    array y = ARRAY(a.at[0]);
    EACH_ITEM (i, a.n)
        put(y, i, a.reals[0]);
}

KERNEL(seed, sw_arguments)
{
    GLOBAL double *count = DOUBLES(a.at[1]);
    GLOBAL int *targets = INTEGERS(a.at[2]);
    float each = count ? (float)(a.reals[0] / *count) : a.reals[0];
    EACH_ITEM (i, a.n)
        FLOATS(a.at[0])[i] = !targets || targets[i] >= 0 ? each : 0;
}

KERNEL(copy, sw_arguments)
{
    array y = ARRAY(a.at[0]), x = ARRAY(a.at[1]);
    EACH_ITEM (i, a.n)
        move(y, i, x, i);
}

KERNEL(add, sw_arguments)
{
    array y = ARRAY(a.at[0]), left = ARRAY(a.at[1]), right = ARRAY(a.at[2]);
    EACH_ITEM (i, a.n)
        put(y, i, get(left, i) + get(right, i));
}

/* y = x, or y += x if `number`, on `rows` rows; each operand's are its width apart. */
KERNEL(move_block, sw_arguments)
{
    array y = ARRAY(a.at[0]), x = ARRAY(a.at[1]);
    long columns = a.n / a.rows;
    EACH_ITEM (i, a.n) {
        long row = i / columns, column = i - row * columns, to = row * a.widths[0] + column;
        float value = get(x, row * a.widths[1] + column);
        put(y, to, a.number ? get(y, to) + value : value);
    }
}

/* Of matrices whose rows are widths[1] long in x, and widths[0] in y. */
KERNEL(transpose, sw_arguments)
{
    array y = ARRAY(a.at[0]), x = ARRAY(a.at[1]);
    EACH_ITEM (i, a.n) {
        long within = i % (a.widths[0] * a.widths[1]);
        move(y, i, x, i - within + within % a.widths[0] * a.widths[1] + within / a.widths[0]);
    }
}

/* ---- Functions ---- */

typedef struct point {
    float value, slope, other_slope;
} point;

FUNCTION point point_of(float value, float slope, float other_slope)
{
    point made = {value, slope, other_slope};
    return made;
}

FUNCTION float sigmoid(float x)
{
    return 1 / (1 + exp(-x));
}

FUNCTION point gelu_at(long uses_tanh, float x)
{
    const float slope = 0.7978845608F, cubic = 0.044715F;
    if (!uses_tanh) {
        float below = 0.5F * erfc(-x * 0.7071067812F);
        return point_of(x * below, below + x * exp(-0.5F * x * x) * (0.5F * slope), 0);
    }
    float gate = sigmoid(2 * slope * (x + cubic * x * x * x));
    return point_of(x * gate, gate + x * (2 * gate * (1 - gate) * slope * (1 + 3 * cubic * x * x)), 0);
}

/* `number`: whether it uses tanh */
KERNEL(gelu_forward, sw_arguments)
{
    array y = ARRAY(a.at[0]), x = ARRAY(a.at[1]);
    EACH_ITEM (i, a.n)
        put(y, i, gelu_at(a.number, get(x, i)).value);
}

KERNEL(gelu_backward, sw_arguments)
{
    array dx = ARRAY(a.at[0]), dy = ARRAY(a.at[1]), x = ARRAY(a.at[2]);
    EACH_ITEM (i, a.n)
        put(dx, i, get(dy, i) * gelu_at(a.number, get(x, i)).slope);
}

enum { AFFINE, EXP, LOG, SQRT, RELU, LEAKY_RELU, SIGMOID, TANH, SILU }; /* as sw_unary_kind */

FUNCTION point unary_at(long kind, float slope, float offset, float x)
{
    switch (kind) {
    case EXP:
        return point_of(exp(x), exp(x), 0);
    case LOG:
        return point_of(log(x), 1 / x, 0);
    case SQRT:
        return point_of(sqrt(x), 0.5F / sqrt(x), 0);
    case RELU:
        return x <= 0 ? point_of(0, 0, 0) : point_of(x, 1, 0);
    case LEAKY_RELU:
        return x <= 0 ? point_of(slope * x, slope, 0) : point_of(x, 1, 0);
    case SIGMOID:
        return point_of(sigmoid(x), sigmoid(x) * sigmoid(-x), 0);
    case TANH:
        return point_of(tanh(x), 4 * sigmoid(2 * x) * sigmoid(-2 * x), 0);
    case SILU:
        return point_of(x * sigmoid(x), sigmoid(x) * (1 + x * sigmoid(-x)), 0);
    default:
        return point_of(slope * x + offset, slope, 0);
    }
}

/* `number` and `reals`: an sw_unary */
KERNEL(unary_forward, sw_arguments)
{
    array y = ARRAY(a.at[0]), x = ARRAY(a.at[1]);
    EACH_ITEM (i, a.n)
        put(y, i, unary_at(a.number, a.reals[0], a.reals[1], get(x, i)).value);
}

KERNEL(unary_backward, sw_arguments)
{
    array dx = ARRAY(a.at[0]), dy = ARRAY(a.at[1]), x = ARRAY(a.at[2]);
    EACH_ITEM (i, a.n)
        put(dx, i, get(dy, i) * unary_at(a.number, a.reals[0], a.reals[1], x.data ? get(x, i) : 0).slope);
}

/* reals[0]: the rate */
KERNEL(dropout, sw_arguments)
{
    array y = ARRAY(a.at[0]), x = ARRAY(a.at[1]);
    EACH_ITEM (i, a.n) {
        long index = a.first_row * a.widths[0] + i;
        put(y, i, get(x, i) * dropout_factor(a.reals[0], random_at(a.key, index >> 32), index));
    }
}

/* A work item turns one pair of one row, in every head. */
KERNEL(rope, sw_rope_arguments)
{
    array y = ARRAY(a.y), x = ARRAY(a.x);
    GLOBAL int *given = INTEGERS(a.positions);
    EACH_ITEM (i, a.n) {
        long row = i / a.n_pairs, pair = i % a.n_pairs, apart = a.head_dim / 2;
        float angle = (float)(given ? given[row] : (a.first_row + row) % a.length) * a.frequencies[pair];
        float cosine = cos(angle), sine = sin(angle);
        for (long at = row * a.width + a.first_pair + pair; at < (row + 1) * a.width; at += a.head_dim) {
            float low = get(x, at), high = get(x, at + apart);
            put(y, at, low * cosine - high * sine);
            put(y, at + apart, high * cosine + low * sine);
        }
    }
}

/* ---- Tables and ids ---- */

KERNEL(look_up, sw_arguments)
{
    array table = ARRAY(a.at[0]), rows = ARRAY(a.at[2]);
    GLOBAL int *ids = INTEGERS(a.at[1]);
    long width = a.widths[0];
    EACH_ITEM (i, a.n) {
        long id = ids[i / width];
        if (id >= a.part_begin && id < a.part_end)
            put(rows, i, get(table, (id - a.part_begin) * width + i % width) + get(rows, i));
    }
}

/* Without atomics: a work item has one column of the rows whose ids have its low bits, and adds their terms
 * in order. `number`, a power of two, is how many such classes there are. */
KERNEL(scatter, sw_arguments)
{
    GLOBAL float *table = FLOATS(a.at[0]);
    GLOBAL int *ids = INTEGERS(a.at[1]);
    array rows = ARRAY(a.at[2]);
    long width = a.widths[0];
    EACH_ITEM (item, a.n) {
        long column = item % width, low_bits = item / width;
        for (long i = 0; i < a.rows * a.widths[1]; i++) {
            long id = ids[i];
            if (id >= a.part_begin && id < a.part_end && (id & (a.number - 1)) == low_bits)
                table[(id - a.part_begin) * width + column] += get(rows, i * width + column);
        }
    }
}

KERNEL(count_positions, sw_arguments)
{
    GLOBAL int *positions = INTEGERS(a.at[0]);
    EACH_ITEM (i, a.n)
        positions[i] = (int)((a.first_row + i) % a.positions);
}

/* by `number` */
KERNEL(shift_ids, sw_arguments)
{
    GLOBAL int *shifted = INTEGERS(a.at[0]), *ids = INTEGERS(a.at[1]);
    EACH_ITEM (i, a.n)
        shifted[i] = ids[i] < a.number ? -1 : (int)(ids[i] - a.number);
}
