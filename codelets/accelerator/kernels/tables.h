/* Look-ups in tables, their gradients, and ids. */

KERNEL(look_up, sw_arguments)
{
    array table = ARRAY(a.at[0]), rows = ARRAY(a.at[2]);
    long width = a.widths[0];
    EACH_PACK_IF (i, n, a.is_aligned && width % SW_PACK == 0) {
        long row = i / width, id = INTEGERS(a.at[1])[row];
        if (id >= a.part_begin && id < a.part_end)
            store(rows, i, n, plus(load(table, (id - a.part_begin - row) * width + i, n), load(rows, i, n)));
    }
}

/* ---- The gradient of a table ----
 * It needs no atomics, since the ids are sorted first. A key has an id above its place in the batch, so no
 * two are equal, and the terms of a row are added in the batch's order. */

#define KEYS(place) ((GLOBAL unsigned long *)POINTER((place).address))

/* Returns how many of `n` sorted keys are less than `key`. */
FUNCTION long count_below(GLOBAL unsigned long *keys, long n, unsigned long key)
{
    long begin = 0;
    while (begin < n) {
        long middle = (begin + n) / 2;
        if (keys[middle] < key)
            begin = middle + 1;
        else
            n = middle;
    }
    return begin;
}

/* A group sorts one run of the `n` ids, by counting for each key those that are less. */
KERNEL(sort_runs, sw_arguments)
{
    SHARED unsigned long keys[SW_SORTED_RUN];
    long first = GROUP * SW_SORTED_RUN;
    int length = (int)least_of(SW_SORTED_RUN, a.n - first);
    EACH_LANE (i, length)
        keys[i] = (unsigned long)(unsigned)INTEGERS(a.at[1])[first + i] << 32 | (unsigned long)(first + i);
    BARRIER();
    EACH_LANE (i, length) {
        int place = 0;
        for (int other = 0; other < length; other++)
            place += keys[other] < keys[i];
        KEYS(a.at[0])[first + place] = keys[i];
    }
}

KERNEL(merge_runs, sw_arguments)
{
    GLOBAL unsigned long *runs = KEYS(a.at[1]);
    EACH_ITEM (i, a.n) {
        long place = 0;
        for (long first = 0; first < a.n; first += SW_SORTED_RUN)
            place += count_below(runs + first, least_of(SW_SORTED_RUN, a.n - first), runs[i]);
        KEYS(a.at[0])[place] = runs[i];
    }
}

/* There is a group for each sorted key. The first of those with one id adds the terms of them all. */
KERNEL(scatter, sw_arguments)
{
    array table = ARRAY(a.at[0]), rows = ARRAY(a.at[2]);
    GLOBAL unsigned long *keys = KEYS(a.at[1]) + GROUP;
    long width = a.widths[0], id = (long)(keys[0] >> 32), n_terms = 1;
    if (id < a.part_begin || id >= a.part_end || (GROUP > 0 && (long)(keys[-1] >> 32) == id))
        return;
    if (GROUP + 1 < a.n && (long)(keys[1] >> 32) == id)
        n_terms = count_below(keys, a.n - GROUP, (unsigned long)(id + 1) << 32);
    EACH_PACK_OF_ROW (column, n, width, a.is_aligned && width % SW_PACK == 0) {
        pack sums = load(table, (id - a.part_begin) * width + column, n);
        UNROLL_SOME
        for (long term = 0; term < n_terms; term++)
            sums = plus(sums, load(rows, (long)(unsigned)keys[term] * width + column, n));
        store(table, (id - a.part_begin) * width + column, n, sums);
    }
}

/* Copies rows, but writes zeros for those whose id is `number`. */
KERNEL(clear_rows, sw_arguments)
{
    const pack zeros = {{0}};
    EACH_PACK_IF (i, n, a.is_aligned && a.widths[0] % SW_PACK == 0) {
        pack values = load(ARRAY(a.at[1]), i, n);
        store(ARRAY(a.at[0]), i, n, INTEGERS(a.at[2])[i / a.widths[0]] == a.number ? zeros : values);
    }
}

/* ---- Ids ---- */

KERNEL(count_positions, sw_arguments)
{
    GLOBAL int *positions = INTEGERS(a.at[0]);
    long length = a.numbers.address ? a.padded_length * a.positions : a.positions;
    EACH_ITEM (i, a.n)
        positions[i] = (int)(number_of_row(LONGS(a.numbers), a.first_row, a.positions, i) % length);
}

/* It takes `number` from each. */
KERNEL(shift_ids, sw_arguments)
{
    GLOBAL int *shifted = INTEGERS(a.at[0]), *ids = INTEGERS(a.at[1]);
    EACH_ITEM (i, a.n)
        shifted[i] = ids[i] < a.number ? -1 : (int)(ids[i] - a.number);
}
