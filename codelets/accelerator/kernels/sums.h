/* Long sums. One launch makes partial sums side by side, and another adds those in order. */

/* y += each y-sized piece of x */
KERNEL(sum_pieces, sw_arguments)
{
    array y = ARRAY(a.at[0]), x = ARRAY(a.at[1]);
    EACH_PACK_IF (i, n, a.is_aligned && a.n % SW_PACK == 0) {
        pack sums = load(y, i, n);
        UNROLL_SOME
        for (long at = i; at < a.widths[1]; at += a.n)
            sums = plus(sums, load(x, at, n));
        store(y, i, n, sums);
    }
}

/* ---- Columns ---- */

enum { ROWS_AT_ONCE = SW_GROUP / SW_COLUMN_PACKS };

/* Returns the sums of `n` columns over every ROWS_AT_ONCE-th row of [first, end). */
FUNCTION pack sum_rows(array dy, array x, GLOBAL float *stats, long stride, long column, int n, long first,
                       long end)
{
    pack sums = {{0}};
    UNROLL_SOME
    for (long row = first; row < end; row += ROWS_AT_ONCE) {
        pack terms = load(dy, row * stride + column, n);
        if (stats) {
            pack values = load(x, row * stride + column, n);
            EACH_IN_PACK (k, n)
                terms.at[k] *= (values.at[k] - stats[2 * row]) * stats[2 * row + 1];
        }
        sums = plus(sums, terms);
    }
    return sums;
}

/* Operands: the sums, dy, and maybe x and its stats. For each run of `number` rows, this finds the sums of
 * the widths[0] columns of dy, or of dy times the normalised x. It adds them to what is there if reals[0] is
 * set. A group has SW_COLUMN_PACKS packs of the columns of one run. */
KERNEL(sum_columns, sw_arguments)
{
    SHARED float partial[ROWS_AT_ONCE][SW_COLUMN_PACKS * SW_PACK + 1];
    WITH_USUAL_TYPES (1 << 1) {
        array dy = OPERAND(1), x = OPERAND(2);
        GLOBAL float *stats = FLOATS(a.at[3]);
        long columns = a.widths[0], stride = a.widths[1], breadth = SW_COLUMN_PACKS * SW_PACK;
        long n_across = (columns + breadth - 1) / breadth, run = GROUP / n_across;
        long left = GROUP % n_across * breadth, end = least_of((run + 1) * a.number, a.rows);
        EACH_LANE (lane, SW_GROUP) {
            long within = lane % SW_COLUMN_PACKS * SW_PACK, column = left + within;
            long first = run * a.number + lane / SW_COLUMN_PACKS;
            LOCAL float *own = &partial[lane / SW_COLUMN_PACKS][within];
            if (a.is_aligned && stride % SW_PACK == 0 && column + SW_PACK <= columns) {
                pack sums = stats ? sum_rows(dy, x, stats, stride, column, SW_PACK, first, end)
                                  : sum_rows(dy, x, 0, stride, column, SW_PACK, first, end);
                EACH_IN_PACK (k, SW_PACK)
                    own[k] = sums.at[k];
            } else {
                for (long k = 0; k < least_of(SW_PACK, columns - column); k++)
                    own[k] = sum_rows(dy, x, stats, stride, column + k, 1, first, end).at[0];
            }
        }
        BARRIER();
        EACH_LANE (within, least_of(breadth, columns - left)) {
            GLOBAL float *result = FLOATS(a.at[0]) + run * columns + left + within;
            float sum = 0;
            for (int row = 0; row < ROWS_AT_ONCE; row++)
                sum += partial[row][within];
            *result = a.reals[0] != 0 ? *result + sum : sum;
        }
    }
}

/* ---- Whole arrays ----
 * The squares of floats may lie beyond the range of fp32. So they are also summed for values that were scaled
 * down and up, and whichever sum is in range counts. */

enum { AS_GIVEN, SCALED_DOWN, SCALED_UP, N_SCALES };
#define SCALE 0x1p80F

/* Each group writes N_SCALES floats: its part of the sum of x, or of x's squares if `number`. */
KERNEL(sum_in_groups, sw_arguments)
{
    SHARED float room[LANES];
    WITH_USUAL_TYPES (0) {
        long_sum sum = {0, 0};
        float down = 0, up = 0;
        EACH_PACK (i, n) {
            pack values = load(OPERAND(1), i, n);
            float own = 0;
            EACH_IN_PACK (k, n) {
                float value = values.at[k], less = value * (1 / SCALE), more = value * SCALE;
                own = fma(value, a.number ? value : 1, own);
                down = fma(less, less, down);
                up = fma(more, more, up);
            }
            sum = plus_term(sum, own);
        }
        GLOBAL float *result = FLOATS(a.at[0]) + GROUP * N_SCALES;
        float total = group_sum(room, sum.value);
        down = group_sum(room, down);
        up = group_sum(room, up);
        if (LANE == 0) {
            result[AS_GIVEN] = total;
            result[SCALED_DOWN] = down;
            result[SCALED_UP] = up;
        }
    }
}

/* ---- Totals, which the host reads as doubles. Each is one group's work on few numbers. ---- */

/* Only the first lane gets the result. */
FUNCTION double total_of(LOCAL double *room, double value)
{
    room[LANE] = value;
    BARRIER();
    for (int apart = LANES / 2; apart > 0; apart /= 2) {
        if (LANE < apart)
            room[LANE] += room[LANE + apart];
        BARRIER();
    }
    return room[LANE];
}

/* Adds up `n` terms of the kind widths[1], and puts the total where `number` says. */
KERNEL(sum_terms, sw_arguments)
{
    SHARED double room[LANES];
    GLOBAL float *floats = FLOATS(a.at[1]);
    double sum = 0, squared_scale = (double)SCALE * SCALE;
    EACH_LANE (i, a.n) {
        GLOBAL float *of_group = floats + i * N_SCALES;
        if (a.widths[1] == SW_DOUBLE_TERMS || a.widths[1] == SW_FLOAT_TERMS)
            sum += a.widths[1] == SW_DOUBLE_TERMS ? DOUBLES(a.at[1])[i] : floats[i];
        else if (a.widths[1] == SW_SQUARES_OF_GROUPS && of_group[AS_GIVEN] > FLT_MAX)
            sum += of_group[SCALED_DOWN] * squared_scale;
        else if (a.widths[1] == SW_SQUARES_OF_GROUPS && of_group[AS_GIVEN] < 0x1p-60F)
            sum += of_group[SCALED_UP] * (1 / squared_scale);
        else
            sum += of_group[AS_GIVEN];
    }
    sum = total_of(room, sum);
    if (LANE == 0 && a.number == SW_ADD_TO_FLOAT)
        *FLOATS(a.at[0]) += (float)sum;
    else if (LANE == 0)
        *DOUBLES(a.at[0]) = a.number == SW_ADD_TO_DOUBLE ? *DOUBLES(a.at[0]) + sum : sum;
}

KERNEL(tally, sw_arguments)
{
    SHARED double room[LANES];
    GLOBAL int *targets = INTEGERS(a.at[2]);
    double sum = 0, count = 0;
    UNROLL_SOME
    EACH_LANE (i, a.rows * a.widths[1]) {
        int counts = !targets || targets[i] >= 0;
        float term = FLOATS(a.at[1])[i];
        sum += counts ? term : 0;
        count += counts;
    }
    sum = total_of(room, sum);
    count = total_of(room, count);
    if (LANE == 0) {
        DOUBLES(a.at[0])[0] += sum;
        DOUBLES(a.at[0])[1] += count;
    }
}
