/* The optimizers. Element-wise ones do the same operations in the same order as their loops on the CPU. */

FUNCTION float larger_of(float x, float y)
{
    return x > y ? x : y;
}

FUNCTION float clamped(float x, float least, float most)
{
    x = larger_of(x, least);
    return x < most ? x : most;
}

FUNCTION float towards(float from, float to, float weight)
{
    return from + weight * (to - from);
}

FUNCTION float by_sign(float x, float negative, float zero, float positive)
{
    return x > 0 ? positive : x < 0 ? negative : zero;
}

/* Returns the new weight. The states point at the element's own, and `has` has a bit for each that exists. */
FUNCTION float updated(const sw_factors *f, int has, float w, float g, float *s0, float *s1, float *s2)
{
    switch (f->rule) {
    case SW_BY_ADAM:
    case SW_BY_NADAM:
    case SW_BY_RADAM: {
        float mean = *s0 = towards(*s0, g, f->gain1), variance = *s1 = f->beta2 * *s1 + f->gain2 * g * g;
        if (has & 4)
            variance = *s2 = larger_of(*s2, variance);
        if (f->rule == SW_BY_NADAM)
            return w * f->shrink -
                   (f->rate * g + f->mean_rate * mean) / (sqrt(variance / f->correction2) + f->epsilon);
        float root =
            f->rule == SW_BY_ADAM ? sqrt(variance) / f->correction2 : f->correction2 * sqrt(variance);
        return w * f->shrink - f->rate * (mean / (root + f->epsilon));
    }
    case SW_BY_ADADELTA: {
        *s0 = f->beta2 * *s0 + f->gain2 * g * g;
        float delta = sqrt(*s1 + f->epsilon) / sqrt(*s0 + f->epsilon) * g;
        *s1 = f->beta2 * *s1 + f->gain2 * delta * delta;
        return w - f->rate * delta;
    }
    case SW_BY_ADAGRAD:
        *s0 = *s0 + f->initial + g * g;
        return w - f->rate * (g / (sqrt(*s0) + f->epsilon));
    case SW_BY_ADAMAX:
        *s0 = towards(*s0, g, f->gain1);
        *s1 = larger_of(*s1 * f->beta2, fabs(g) + f->epsilon);
        return w - f->rate * (*s0 / *s1);
    case SW_BY_ASGD:
        w = w * f->shrink - f->rate * g;
        *s0 = f->gain1 < 1 ? towards(*s0, w, f->gain1) : w;
        return w;
    case SW_BY_RMSPROP: {
        float variance = *s0 = f->beta2 * *s0 + f->gain2 * g * g;
        if (has & 4) {
            *s2 = towards(*s2, g, f->gain2);
            variance = larger_of(variance - *s2 * *s2, 0);
        }
        float direction = g / (sqrt(variance) + f->epsilon);
        if (has & 2)
            direction = *s1 = f->momentum * *s1 + direction;
        return w - f->rate * direction;
    }
    case SW_BY_RPROP: {
        float agreement = g * *s0;
        *s1 = clamped((*s1 + f->initial) * by_sign(agreement, f->gain1, 1, f->gain2), f->least, f->most);
        *s0 = agreement < 0 ? 0 : g;
        return w - by_sign(*s0, -1, 0, 1) * *s1;
    }
    default:
        if (has & 1) {
            *s0 = f->momentum * *s0 + f->gain1 * g;
            g = f->rule == SW_BY_NESTEROV ? g + f->momentum * *s0 : *s0;
        }
        return w - f->rate * g;
    }
}

/* Updates `n` elements of a tensor, from `i` on. */
FUNCTION void update_run(const sw_factors *f, array w, array compute_copy, array gradient, array s0, array s1,
                         array s2, long i, int n)
{
    int has = (s0.data ? 1 : 0) | (s1.data ? 2 : 0) | (s2.data ? 4 : 0);
    pack weights = load(w, i, n), gradients = load(gradient, i, n);
    pack first = load(s0, i, n), second = load(s1, i, n), third = load(s2, i, n);
    EACH_IN_PACK (k, n) {
        float g = clamped(gradients.at[k] * f->gradient_scale, -f->gradient_limit, f->gradient_limit) +
                  f->l2 * weights.at[k];
        weights.at[k] = updated(f, has, weights.at[k], g, &first.at[k], &second.at[k], &third.at[k]);
    }
    store(w, i, n, weights);
    store(compute_copy, i, n, weights);
    store(s0, i, n, first);
    store(s1, i, n, second);
    store(s2, i, n, third);
}

#define OF_TENSOR(field, dtype) array_of(POINTER(a.tensors[t].field), dtype)

/* Many tensors at once: each group takes a span of one of them. */
KERNEL(foreach_update, sw_foreach_arguments)
{
    long t = 0;
    while (t + 1 < a.n_tensors && a.tensors[t + 1].first_group <= GROUP)
        t++;
    array w = OF_TENSOR(weight, F32), compute_copy = OF_TENSOR(compute_copy, BF16);
    array gradient = OF_TENSOR(gradient, F32), s0 = OF_TENSOR(states[0], F32);
    array s1 = OF_TENSOR(states[1], F32), s2 = OF_TENSOR(states[2], F32);
    unsigned long low_bits = a.tensors[t].weight | 2 * a.tensors[t].compute_copy | a.tensors[t].gradient |
                             a.tensors[t].states[0] | a.tensors[t].states[1] | a.tensors[t].states[2];
    long first = (GROUP - a.tensors[t].first_group) * SW_FOREACH_SPAN;
    long length = least_of(SW_FOREACH_SPAN, a.tensors[t].n - first);
    EACH_RUN (i, n, length, low_bits % 16 == 0, SW_PACK / 2, LANE, LANES)
        update_run(&a.factors, w, compute_copy, gradient, s0, s1, s2, first + i, n);
}

/* ---- Those that see a parameter as matrices ---- */

#define GRADIENT(i) clamped(FLOATS(a.gradient)[i] * a.gradient_scale, -a.gradient_limit, a.gradient_limit)

FUNCTION void descend(GLOBAL float *w, array compute_copy, long i, float shrink, float step)
{
    w[i] = w[i] * shrink - step;
    if (compute_copy.data)
        put(compute_copy, i, w[i]);
}

/* Adafactor's states and its first round's sums are those of codelets/optimizers/adafactor.c. */
enum { VARIANCE, ROW_VARIANCE, COLUMN_VARIANCE };
enum { WEIGHT_SQUARES, ROW_VARIANCE_SUM, COLUMN_SQUARES };

/* A group for each row. */
KERNEL(adafactor_rows, sw_matrix_arguments)
{
    SHARED float room[LANES];
    GLOBAL float *variance = FLOATS(a.states[VARIANCE]), *rows = FLOATS(a.states[ROW_VARIANCE]);
    float sum = 0;
    EACH_LANE (c, a.width) {
        float g = GRADIENT(GROUP * a.width + c);
        sum += g * g;
        if (variance)
            variance[c] = towards(variance[c], g * g, a.gain);
    }
    float mean = group_sum(room, sum) / (float)a.width;
    if (rows && LANE == 0)
        rows[GROUP] = towards(rows[GROUP], mean, a.gain);
}

/* A work item for each column of each matrix. */
KERNEL(adafactor_columns, sw_matrix_arguments)
{
    long height = a.is_cut ? a.rows : a.height;
    GLOBAL float *columns = FLOATS(a.states[COLUMN_VARIANCE]);
    EACH_ITEM (i, a.rows / height * a.width) {
        long_sum sum = {0, 0};
        for (long row = i / a.width * height, end = row + height; row < end; row++) {
            float g = GRADIENT(row * a.width + i % a.width);
            sum = plus_term(sum, g * g);
        }
        if (a.is_cut)
            FLOATS(a.shared[0])[COLUMN_SQUARES + i] += sum.value;
        else
            columns[i] = towards(columns[i], sum.value / (float)height, a.gain);
    }
}

KERNEL(adafactor_joined_columns, sw_matrix_arguments)
{
    GLOBAL float *columns = FLOATS(a.states[COLUMN_VARIANCE]),
                 *squares = FLOATS(a.shared[0]) + COLUMN_SQUARES;
    EACH_ITEM (i, a.width)
        columns[i] = towards(columns[i], squares[i] / (float)a.height, a.gain);
}

/* A group for each row from first_row on. Given `partial`, it sums the direction's squares; else it descends.
 */
KERNEL(adafactor_direction, sw_matrix_arguments)
{
    SHARED float room[LANES];
    GLOBAL float *rows = FLOATS(a.states[ROW_VARIANCE]), *sums = FLOATS(a.shared[0]);
    long row = a.first_row + GROUP, matrix = a.is_cut ? 0 : row / a.height;
    float own = 0;
    EACH_LANE (r, rows && !a.is_cut ? a.height : 0)
        own += rows[matrix * a.height + r];
    float total = group_sum(room, own) + (a.is_cut ? sums[ROW_VARIANCE_SUM] : 0);
    float factor = rows ? rows[row] / larger_of(total / (float)a.height, a.epsilon1) : 1;
    GLOBAL float *columns =
        rows ? FLOATS(a.states[COLUMN_VARIANCE]) + matrix * a.width : FLOATS(a.states[VARIANCE]);

    float weight_rms = sqrt(sums[WEIGHT_SQUARES] / a.size);
    float direction_rms = a.partial.address ? 0 : sqrt(*FLOATS(a.shared[1]) / a.size);
    float rate = fmax(a.epsilon2, weight_rms) * a.rate / fmax(1.0F, direction_rms / a.clip);
    float squares = 0;
    EACH_LANE (c, a.width) {
        long i = row * a.width + c;
        float direction = GRADIENT(i) / sqrt(larger_of(factor * columns[c], a.epsilon1 * a.epsilon1));
        squares += direction * direction;
        if (!a.partial.address)
            descend(FLOATS(a.weight), ARRAY(a.compute_copy), i, a.shrink, rate * direction);
    }
    total = group_sum(room, squares);
    if (a.partial.address && LANE == 0)
        FLOATS(a.partial)[GROUP] = total;
}

KERNEL(muon_momentum, sw_matrix_arguments)
{
    GLOBAL float *buffer = FLOATS(a.states[0]);
    EACH_ITEM (i, a.rows * a.width) {
        float g = GRADIENT(i);
        buffer[i] = towards(buffer[i], g, a.gain);
        put(ARRAY(a.shared[0]), i, towards(buffer[i], g, a.look_ahead));
    }
}

KERNEL(muon_descend, sw_matrix_arguments)
{
    EACH_ITEM (i, a.rows * a.width)
        descend(FLOATS(a.weight), ARRAY(a.compute_copy), i, a.shrink, a.rate * get(ARRAY(a.shared[0]), i));
}

/* x /= the root of a double, or of reals[0] squared if that is larger */
KERNEL(muon_normalise, sw_arguments)
{
    array x = ARRAY(a.at[0]);
    double norm = fmax(sqrt(*DOUBLES(a.at[1])), (double)a.reals[0]);
    float scale = norm > 0 ? (float)(1 / norm) : 0;
    EACH_ITEM (i, a.n)
        put(x, i, get(x, i) * scale);
}

/* G = reals[0] + reals[1] G + reals[2] G G, given G G. They have `number` rows. */
KERNEL(muon_polynomial, sw_arguments)
{
    GLOBAL float *gram = FLOATS(a.at[0]), *square = FLOATS(a.at[1]);
    EACH_ITEM (i, a.n)
        gram[i] = a.reals[1] * gram[i] + a.reals[2] * square[i] + (i % (a.number + 1) == 0 ? a.reals[0] : 0);
}
