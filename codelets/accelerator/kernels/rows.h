/* Kernels with a group for each row: norms and the softmax. A row is read from memory once, and after that
 * from the cache. */

#define EACH_COLUMN(c, n) EACH_PACK_OF_ROW (c, n, width, a.is_aligned && width % SW_PACK == 0)

/* `number` says whether it is an RMS norm, and reals[0] is epsilon. Usually x alone is fp32. */
KERNEL(norm_forward, sw_arguments)
{
    SHARED float room[LANES];
    WITH_USUAL_TYPES (1 << 0 | 1 << 3 | 1 << 4) {
        long width = a.widths[0];
        array y = from_element(OPERAND(0), GROUP * width), x = from_element(OPERAND(2), GROUP * width);
        array gain = OPERAND(3), bias = OPERAND(4);
        float sum = 0, squares = 0, mean = 0;
        if (!a.number) {
            EACH_COLUMN (c, n) {
                pack values = load(x, c, n);
                EACH_IN_PACK (k, n)
                    sum += values.at[k];
            }
            mean = group_sum(room, sum) / (float)width;
        }
        EACH_COLUMN (c, n) {
            pack values = load(x, c, n);
            EACH_IN_PACK (k, n)
                squares = fma(values.at[k] - mean, values.at[k] - mean, squares);
        }
        float inverse = 1 / sqrt(group_sum(room, squares) / (float)width + a.reals[0]);
        EACH_COLUMN (c, n) {
            pack values = load(x, c, n), gains = load(gain, c, n), biases = load(bias, c, n);
            EACH_IN_PACK (k, n)
                values.at[k] = fma((values.at[k] - mean) * inverse, gains.at[k], biases.at[k]);
            store(y, c, n, values);
        }
        if (LANE == 0) {
            FLOATS(a.at[1])[2 * GROUP] = mean;
            FLOATS(a.at[1])[2 * GROUP + 1] = inverse;
        }
    }
}

/* dy has no usual type, as it is fp32 where several layers read the norm's result. */
KERNEL(norm_backward, sw_arguments)
{
    SHARED float room[LANES];
    WITH_TYPES (1 << 4 | 1 << BF16_COPY,
                a.at[0].dtype == F32 && a.at[2].dtype == F32 && a.at[4].dtype == BF16) {
        array dy = ARRAY(a.at[1]), x = OPERAND(2), gain = OPERAND(4);
        long width = a.widths[0], row = GROUP * width;
        float mean = FLOATS(a.at[3])[2 * GROUP], inverse = FLOATS(a.at[3])[2 * GROUP + 1], sum = 0, along = 0;
        EACH_COLUMN (c, n) {
            pack gradients = load(dy, row + c, n), values = load(x, row + c, n), gains = load(gain, c, n);
            EACH_IN_PACK (k, n) {
                float g = gradients.at[k] * gains.at[k];
                sum += g;
                along = fma(g, (values.at[k] - mean) * inverse, along);
            }
        }
        float mean_g = a.number ? 0 : group_sum(room, sum) / (float)width;
        float mean_along = group_sum(room, along) / (float)width;
        EACH_COLUMN (c, n) {
            pack results = load(OPERAND(ADDEND), row + c, n);
            pack gradients = load(dy, row + c, n), values = load(x, row + c, n), gains = load(gain, c, n);
            EACH_IN_PACK (k, n) {
                float g = gradients.at[k] * gains.at[k];
                results.at[k] += (g - mean_g - (values.at[k] - mean) * inverse * mean_along) * inverse;
            }
            store(OPERAND(0), row + c, n, results);
            store(OPERAND(BF16_COPY), row + c, n, results);
        }
    }
}

/* The sum of exp(x - largest) over a row. `largest` is finite, so a row of -infinity gives 0 and not NaN. */
typedef struct exp_sum {
    float largest, total;
} exp_sum;

/* It takes one pass, in which each lane rescales its sum as larger values come. */
FUNCTION exp_sum sum_exp(LOCAL float *room, int lanes, array x, long first, long width, long is_aligned)
{
    float largest = -FLT_MAX, total = 0;
    EACH_RUN (c, n, width, is_aligned, SW_PACK, LANE, lanes) {
        pack values = load(x, first + c, n);
        float before = largest;
        EACH_IN_PACK (k, n)
            largest = fmax(largest, values.at[k]);
        total *= FAST_EXP(before - largest);
        EACH_IN_PACK (k, n)
            total += FAST_EXP(values.at[k] - largest);
    }
    exp_sum all = {over_group(room, lanes, largest, 1), 0};
    all.total = over_group(room, lanes, total * FAST_EXP(largest - all.largest), 0);
    return all;
}

/* `number` says whether it is the logarithm. */
KERNEL(softmax_forward, sw_arguments)
{
    SHARED float room[LANES];
    array x = ARRAY(a.at[1]);
    long width = a.widths[0], row = GROUP * width;
    exp_sum sum = sum_exp(room, LANES, x, row, width, a.is_aligned && width % SW_PACK == 0);
    float logarithm = log(sum.total), inverse = 1 / sum.total;
    EACH_COLUMN (c, n) {
        pack values = load(x, row + c, n);
        EACH_IN_PACK (k, n) {
            float shifted = values.at[k] - sum.largest;
            values.at[k] = a.number ? shifted - logarithm : FAST_EXP(shifted) * inverse;
        }
        store(ARRAY(a.at[0]), row + c, n, values);
    }
}

KERNEL(softmax_backward, sw_arguments)
{
    SHARED float room[LANES];
    array dy = ARRAY(a.at[1]), y = ARRAY(a.at[2]);
    long width = a.widths[0], row = GROUP * width;
    float own = 0;
    EACH_COLUMN (c, n) {
        pack gradients = load(dy, row + c, n), results = load(y, row + c, n);
        EACH_IN_PACK (k, n)
            own += gradients.at[k] * (a.number ? 1 : results.at[k]);
    }
    float sum = group_sum(room, own);
    EACH_COLUMN (c, n) {
        pack gradients = load(dy, row + c, n), results = load(y, row + c, n);
        EACH_IN_PACK (k, n) {
            float g = gradients.at[k], result = results.at[k];
            gradients.at[k] = a.number ? g - FAST_EXP(result) * sum : result * (g - sum);
        }
        store(ARRAY(a.at[0]), row + c, n, gradients);
    }
}
