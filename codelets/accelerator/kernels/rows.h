/* Kernels with a group for each row: norms, the softmax and the cross-entropy. */

/* `number`: whether it is an RMS norm. reals[0]: epsilon. */
KERNEL(norm_forward, sw_arguments)
{
    SHARED double room[LANES];
    array y = ARRAY(a.at[0]), x = ARRAY(a.at[2]), gain = ARRAY(a.at[3]), bias = ARRAY(a.at[4]);
    long n = a.widths[0], row = GROUP * n;
    float sum = 0, squares = 0;
    EACH_LANE (c, a.number ? 0 : n)
        sum += get(x, row + c);
    float mean = (float)(group_sum(room, sum) / (double)n);
    EACH_LANE (c, n) {
        float deviation = get(x, row + c) - mean;
        squares += deviation * deviation;
    }
    float inverse = 1 / sqrt((float)(group_sum(room, squares) / (double)n) + a.reals[0]);
    EACH_LANE (c, n) {
        float scaled = (get(x, row + c) - mean) * inverse * get(gain, c);
        put(y, row + c, bias.data ? scaled + get(bias, c) : scaled);
    }
    if (LANE == 0) {
        FLOATS(a.at[1])[2 * GROUP] = mean;
        FLOATS(a.at[1])[2 * GROUP + 1] = inverse;
    }
}

KERNEL(norm_backward, sw_arguments)
{
    SHARED double room[LANES];
    array dx = ARRAY(a.at[0]), dy = ARRAY(a.at[1]), x = ARRAY(a.at[2]), gain = ARRAY(a.at[4]);
    long n = a.widths[0], row = GROUP * n;
    float mean = FLOATS(a.at[3])[2 * GROUP], inverse = FLOATS(a.at[3])[2 * GROUP + 1], sum = 0, along = 0;
    EACH_LANE (c, n) {
        float g = get(dy, row + c) * get(gain, c);
        sum += a.number ? 0 : g;
        along += g * ((get(x, row + c) - mean) * inverse);
    }
    float mean_g = (float)(group_sum(room, sum) / (double)n);
    float mean_along = (float)(group_sum(room, along) / (double)n);
    EACH_LANE (c, n) {
        float g = get(dy, row + c) * get(gain, c);
        put(dx, row + c, (g - mean_g - (get(x, row + c) - mean) * inverse * mean_along) * inverse);
    }
}

/* The sum of exp(x - *largest). That is finite, so that a row of -infinity gives 0 and not NaN. */
FUNCTION float sum_exp(LOCAL double *room, array x, long first, long n, float *largest)
{
    float own = -FLT_MAX, sum = 0;
    EACH_LANE (c, n)
        own = fmax(own, get(x, first + c));
    *largest = group_max(room, own);
    EACH_LANE (c, n)
        sum += exp(get(x, first + c) - *largest);
    return (float)group_sum(room, sum);
}

/* `number`: whether it is the logarithm */
KERNEL(softmax_forward, sw_arguments)
{
    SHARED double room[LANES];
    array y = ARRAY(a.at[0]), x = ARRAY(a.at[1]);
    long n = a.widths[0], row = GROUP * n;
    float largest, total = sum_exp(room, x, row, n, &largest);
    EACH_LANE (c, n) {
        float shifted = get(x, row + c) - largest;
        put(y, row + c, a.number ? shifted - log(total) : exp(shifted) / total);
    }
}

KERNEL(softmax_backward, sw_arguments)
{
    SHARED double room[LANES];
    array dx = ARRAY(a.at[0]), dy = ARRAY(a.at[1]), y = ARRAY(a.at[2]);
    long n = a.widths[0], row = GROUP * n;
    float own = 0;
    EACH_LANE (c, n)
        own += get(dy, row + c) * (a.number ? 1 : get(y, row + c));
    float sum = (float)group_sum(room, own);
    EACH_LANE (c, n) {
        float g = get(dy, row + c), result = get(y, row + c);
        put(dx, row + c, a.number ? g - exp(result) * sum : result * (g - sum));
    }
}

FUNCTION float log_add(float x, float y)
{
    float larger = x > y ? x : y;
    return larger < -FLT_MAX ? larger : larger + log1p(exp(-fabs(x - y)));
}

KERNEL(cross_entropy_fold, sw_arguments)
{
    SHARED double room[LANES];
    array logits = ARRAY(a.at[2]);
    GLOBAL float *lse_before = FLOATS(a.at[4]), *picked_before = FLOATS(a.at[5]);
    long n = a.widths[2], column = INTEGERS(a.at[3])[GROUP] - a.slab_begin;
    float largest, total = sum_exp(room, logits, GROUP * n, n, &largest), lse = largest + log(total);
    if (LANE == 0) {
        float picked = picked_before ? picked_before[GROUP] : 0;
        FLOATS(a.at[0])[GROUP] = lse_before ? log_add(lse_before[GROUP], lse) : lse;
        FLOATS(a.at[1])[GROUP] = column >= 0 && column < n ? get(logits, GROUP * n + column) : picked;
    }
}

KERNEL(cross_entropy_backward, sw_arguments)
{
    array d_logits = ARRAY(a.at[0]), logits = ARRAY(a.at[1]);
    long n = a.widths[0], target = INTEGERS(a.at[3])[GROUP];
    float lse = FLOATS(a.at[2])[GROUP], d_term = FLOATS(a.at[4])[GROUP];
    EACH_LANE (c, n) {
        float probability = exp(get(logits, GROUP * n + c) - lse);
        float d = d_term * (a.slab_begin + c == target ? probability - 1 : probability);
        put(d_logits, GROUP * n + c, target < 0 || fabs(d) < FLT_MIN ? 0 : d);
    }
}

/* These two have a work item for each row. */
KERNEL(cross_entropy_finish, sw_arguments)
{
    GLOBAL float *terms = FLOATS(a.at[0]), *lse = FLOATS(a.at[1]), *picked = FLOATS(a.at[2]);
    EACH_ITEM (r, a.n)
        terms[r] = INTEGERS(a.at[3])[r] < 0 ? 0 : lse[r] - picked[r];
}

KERNEL(cross_entropy_finish_own, sw_arguments)
{
    GLOBAL float *terms = FLOATS(a.at[0]), *lse = FLOATS(a.at[1]);
    EACH_ITEM (r, a.n) {
        long n = a.widths[2], column = INTEGERS(a.at[3])[r] - a.slab_begin;
        terms[r] = column < 0 || column >= n ? 0 : lse[r] - get(ARRAY(a.at[2]), r * n + column);
    }
}
