/* Long sums. One kernel makes partial sums side by side, and another adds those in order. */

/* y += each y-sized piece of x */
KERNEL(sum_pieces, sw_arguments)
{
    array y = ARRAY(a.at[0]), x = ARRAY(a.at[1]);
    EACH_ITEM (i, a.n) {
        float sum = get(y, i);
        for (long at = i; at < a.widths[1]; at += a.n)
            sum += get(x, at);
        put(y, i, sum);
    }
}

/* For each run of `number` rows, the sums of the widths[0] columns of dy; with x and its stats, those of dy
 * times the normalised x. */
KERNEL(sum_columns, sw_arguments)
{
    GLOBAL float *partial = FLOATS(a.at[0]), *stats = FLOATS(a.at[3]);
    array dy = ARRAY(a.at[1]), x = ARRAY(a.at[2]);
    EACH_ITEM (i, a.n) {
        long first = i / a.widths[0] * a.number, end = least_of(first + a.number, a.rows);
        float sum = 0;
        for (long r = first, at = r * a.widths[1] + i % a.widths[0]; r < end; r++, at += a.widths[1])
            sum += stats ? get(dy, at) * ((get(x, at) - stats[2 * r]) * stats[2 * r + 1]) : get(dy, at);
        partial[i] = sum;
    }
}

/* A double for each group: its part of the sum of x, or of x's squares if `number`. */
KERNEL(sum_in_groups, sw_arguments)
{
    SHARED double room[LANES];
    array x = ARRAY(a.at[1]);
    double sum = 0;
    EACH_ITEM (i, a.widths[1]) {
        double value = get(x, i);
        sum += a.number ? value * value : value;
    }
    sum = group_sum(room, sum);
    if (LANE == 0)
        DOUBLES(a.at[0])[GROUP] = sum;
}

/* One group. The sum of widths[1] doubles is added to a float, or to a double, or stored in one. */
KERNEL(sum_doubles, sw_arguments)
{
    SHARED double room[LANES];
    double sum = 0;
    EACH_LANE (i, a.widths[1])
        sum += DOUBLES(a.at[1])[i];
    sum = group_sum(room, sum);
    if (LANE == 0 && a.number == SW_ADD_TO_FLOAT)
        *FLOATS(a.at[0]) += (float)sum;
    else if (LANE == 0)
        *DOUBLES(a.at[0]) = a.number == SW_ADD_TO_DOUBLE ? *DOUBLES(a.at[0]) + sum : sum;
}

/* One group. */
KERNEL(tally, sw_arguments)
{
    SHARED double room[LANES];
    GLOBAL int *targets = INTEGERS(a.at[2]);
    double sum = 0, count = 0;
    EACH_LANE (i, a.rows * a.widths[1]) {
        if (targets && targets[i] < 0)
            continue;
        sum += FLOATS(a.at[1])[i];
        count++;
    }
    sum = group_sum(room, sum);
    count = group_sum(room, count);
    if (LANE == 0) {
        DOUBLES(a.at[0])[0] += sum;
        DOUBLES(a.at[0])[1] += count;
    }
}
