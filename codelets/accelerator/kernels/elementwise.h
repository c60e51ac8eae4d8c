/* Kernels that treat each element by itself. Operands stand as in their codelets. */

/* Where fused codelets have their further operands: see codelets/ops/fusions.h. */
enum { REMADE = 5, ADDEND = 5, BF16_COPY = 6 };

KERNEL(zero, sw_arguments)
{
    const pack zeros = {{0}};
    EACH_PACK (i, n)
        store(ARRAY(a.at[0]), i, n, zeros);
}

/* reals[0] is the term's weight. */
KERNEL(seed, sw_arguments)
{
    GLOBAL double *count = DOUBLES(a.at[1]);
    GLOBAL int *targets = INTEGERS(a.at[2]);
    float each = count ? (float)(a.reals[0] / *count) : a.reals[0];
    EACH_ITEM (i, a.n)
        FLOATS(a.at[0])[i] = !targets || targets[i] >= 0 ? each : 0;
}

/* Integers pass as the bits of floats. */
KERNEL(copy, sw_arguments)
{
    EACH_PACK (i, n)
        store(ARRAY(a.at[0]), i, n, load(ARRAY(a.at[1]), i, n));
}

FUNCTION pack plus(pack x, pack y)
{
    EACH_IN_PACK (k, SW_PACK)
        x.at[k] += y.at[k];
    return x;
}

KERNEL(add, sw_arguments)
{
    EACH_PACK (i, n)
        store(ARRAY(a.at[0]), i, n, plus(load(ARRAY(a.at[1]), i, n), load(ARRAY(a.at[2]), i, n)));
}

/* y = x, or y += x if `number`, on `rows` rows; each operand's are its width apart. */
KERNEL(move_block, sw_arguments)
{
    array y = ARRAY(a.at[0]), x = ARRAY(a.at[1]);
    long columns = a.n / a.rows,
         is_aligned = a.is_aligned && (columns | a.widths[0] | a.widths[1]) % SW_PACK == 0;
    EACH_PACK_IF (i, n, is_aligned) {
        long row = i / columns, column = i - row * columns, to = row * a.widths[0] + column;
        pack values = load(x, row * a.widths[1] + column, n);
        store(y, to, n, a.number ? plus(load(y, to, n), values) : values);
    }
}

/* ---- Functions. The commonest have kernels of their own, which need fewer registers. ---- */

FUNCTION void apply_gelu(int uses_tanh, array y, array x, long i, int n)
{
    pack values = load(x, i, n);
    EACH_IN_PACK (k, n)
        values.at[k] = gelu_at(uses_tanh, values.at[k]).value;
    store(y, i, n, values);
}

FUNCTION void derive_gelu(int uses_tanh, array dx, array y, array dy, array x, long i, int n)
{
    pack gradients = load(dy, i, n), values = load(x, i, n);
    EACH_IN_PACK (k, n) {
        point at = gelu_at(uses_tanh, values.at[k]);
        gradients.at[k] *= at.slope;
        values.at[k] = at.value;
    }
    store(dx, i, n, gradients);
    store(y, i, n, values);
}

KERNEL(gelu_forward, sw_arguments)
{
    WITH_USUAL_TYPES (ALL_BF16)
        EACH_PACK (i, n)
            apply_gelu(0, OPERAND(0), OPERAND(1), i, n);
}

KERNEL(gelu_tanh_forward, sw_arguments)
{
    WITH_USUAL_TYPES (ALL_BF16)
        EACH_PACK (i, n)
            apply_gelu(1, OPERAND(0), OPERAND(1), i, n);
}

KERNEL(gelu_backward, sw_arguments)
{
    WITH_USUAL_TYPES (ALL_BF16)
        EACH_PACK (i, n)
            derive_gelu(0, OPERAND(0), OPERAND(REMADE), OPERAND(1), OPERAND(2), i, n);
}

KERNEL(gelu_tanh_backward, sw_arguments)
{
    WITH_USUAL_TYPES (ALL_BF16)
        EACH_PACK (i, n)
            derive_gelu(1, OPERAND(0), OPERAND(REMADE), OPERAND(1), OPERAND(2), i, n);
}

/* `number` and `reals` are an sw_unary. */
KERNEL(unary_forward, sw_arguments)
{
    EACH_PACK (i, n) {
        pack values = load(ARRAY(a.at[1]), i, n);
        EACH_IN_PACK (k, n)
            values.at[k] = unary_at(a.number, a.reals[0], a.reals[1], values.at[k]).value;
        store(ARRAY(a.at[0]), i, n, values);
    }
}

KERNEL(unary_backward, sw_arguments)
{
    EACH_PACK (i, n) {
        pack gradients = load(ARRAY(a.at[1]), i, n), x = load(ARRAY(a.at[2]), i, n);
        EACH_IN_PACK (k, n)
            gradients.at[k] *= unary_at(a.number, a.reals[0], a.reals[1], x.at[k]).slope;
        store(ARRAY(a.at[0]), i, n, gradients);
    }
}

/* These are functions of two values of which neither is stretched. Backward, RESULT is its gradient. */
enum { LEFT, RIGHT, D_LEFT, D_RIGHT, RESULT };

FUNCTION void apply_binary(long kind, array y, array left, array right, long i, int n)
{
    pack values = load(left, i, n), others = load(right, i, n);
    EACH_IN_PACK (k, n)
        values.at[k] = binary_of(kind, values.at[k], others.at[k]).value;
    store(y, i, n, values);
}

FUNCTION void derive_binary(long kind, array d_left, array d_right, array y, array dy, array left,
                            array right, long i, int n)
{
    pack values = load(dy, i, n), lefts = load(left, i, n), rights = load(right, i, n);
    EACH_IN_PACK (k, n) {
        point at = binary_of(kind, lefts.at[k], rights.at[k]);
        lefts.at[k] = values.at[k] * at.slope;
        rights.at[k] = values.at[k] * at.other_slope;
        values.at[k] = at.value;
    }
    store(d_left, i, n, lefts);
    store(d_right, i, n, rights);
    store(y, i, n, values);
}

#define BINARY_INPUTS OPERAND(RESULT), OPERAND(LEFT), OPERAND(RIGHT)
#define BINARY_GRADIENTS OPERAND(D_LEFT), OPERAND(D_RIGHT), OPERAND(REMADE)

/* `number` is an sw_binary. */
KERNEL(pairwise_forward, sw_arguments)
{
    WITH_USUAL_TYPES (0)
        EACH_PACK (i, n)
            apply_binary(a.number, BINARY_INPUTS, i, n);
}

KERNEL(pairwise_backward, sw_arguments)
{
    WITH_USUAL_TYPES (0)
        EACH_PACK (i, n)
            derive_binary(a.number, BINARY_GRADIENTS, BINARY_INPUTS, i, n);
}

KERNEL(swiglu_forward, sw_arguments)
{
    WITH_USUAL_TYPES (ALL_BF16)
        EACH_PACK (i, n)
            apply_binary(SWIGLU, BINARY_INPUTS, i, n);
}

KERNEL(swiglu_backward, sw_arguments)
{
    WITH_USUAL_TYPES (ALL_BF16)
        EACH_PACK (i, n)
            derive_binary(SWIGLU, BINARY_GRADIENTS, BINARY_INPUTS, i, n);
}

/* ---- Kernels that depend on an element's place ---- */

/* reals[0] is the rate. A pack lies within a row, and so within one stream of random numbers. */
KERNEL(dropout, sw_arguments)
{
    array addend = ARRAY(a.at[ADDEND]);
    long width = a.widths[0];
    EACH_PACK_IF (i, n, a.is_aligned && width % SW_PACK == 0) {
        pack values = load(ARRAY(a.at[1]), i, n), addends = load(addend, i, n);
        long row = a.numbers.address ? i / width : 0;
        long index = (number_of_row(LONGS(a.numbers), a.first_row, a.positions, row) - row) * width + i;
        unsigned long stream = random_at(a.key, index >> 32);
        EACH_IN_PACK (k, n)
            values.at[k] *= dropout_factor(a.reals[0], stream, index + k);
        store(ARRAY(a.at[0]), i, n, addend.data ? plus(values, addends) : values);
    }
}

/* Takes whole turns off an angle, with 2 pi in three parts so that nothing is lost. */
FUNCTION float within_a_turn(float angle)
{
    float turns = rint(angle * 0.159154943F);
    return fma(turns, 6.86049804e-15F, fma(turns, 1.74845553e-7F, fma(turns, -6.28318548F, angle)));
}

/* Each of the `n` items is a pair of one head of one row. */
KERNEL(rope, sw_rope_arguments)
{
    WITH_TYPES (ALL_BF16, a.y.dtype == BF16 && a.x.dtype == BF16) {
        array y = TYPED(a.y, 0), x = TYPED(a.x, 1);
        GLOBAL int *given = INTEGERS(a.positions);
        long heads = a.width / a.head_dim, apart = a.head_dim / 2;
        EACH_PACK (i, n) {
            long head = i / a.n_pairs, pair = i - head * a.n_pairs, row = head / heads;
            long at = head * a.head_dim + a.first_pair + pair;
            pack lows = load(x, at, n), highs = load(x, at + apart, n);
            float position =
                (float)(given ? given[row]
                              : number_of_row(LONGS(a.numbers), a.first_row, a.each, row) % a.length);
            EACH_IN_PACK (k, n) {
                float angle = within_a_turn(position * a.frequencies[pair + k]);
                float cosine = FAST_COS(angle), sine = FAST_SIN(angle), low = lows.at[k], high = highs.at[k];
                lows.at[k] = low * cosine - high * sine;
                highs.at[k] = high * cosine + low * sine;
            }
            store(y, at, n, lows);
            store(y, at + apart, n, highs);
        }
    }
}
