/* The tables and masks that calls on packed samples and cuDNN's attention need. */

#define SPANS(place) ((GLOBAL sw_sample_span *)POINTER((place).address))

/* Gives each position of a packed micro-batch the number that it would have if padded. A group has a sample.
 */
KERNEL(number_positions, sw_numbering_arguments)
{
    GLOBAL long *numbers = (GLOBAL long *)POINTER(a.numbers.address);
    sw_sample_span sample = SPANS(a.samples)[GROUP];
    for (long i = LANE; i < sample.length; i += LANES)
        numbers[sample.first + i] = sample.index * a.padded_length + i;
}

/* A work item fills a row of the table. The rows after the launch's samples are spare ones, at the end of the
 * last. In place they are empty. In padded copies they have one row of zeros, since cuDNN promises to take an
 * empty sample there only from 9.25. */
KERNEL(attention_table, sw_attention_setup)
{
    GLOBAL int *table = INTEGERS(a.table);
    GLOBAL sw_sample_span *samples = SPANS(a.samples);
    EACH_ITEM (row, a.n_samples + 1) {
        sw_sample_span found = {0, 0, 0};
        long n_seen = 0;
        for (long i = 0; i < a.n_packed && n_seen <= a.n_skipped + least_of(row, a.n_samples - 1); i++)
            if (samples[i].length >= a.shortest && samples[i].length <= a.n_queries) {
                found = samples[i];
                n_seen++;
            }
        if (n_seen <= a.n_skipped + row) {
            found.first += found.length - a.spare_length;
            found.length = a.spare_length;
            found.index = -1;
        }
        table[SW_SAMPLE_N_QUERIES * a.table_rows + row] = (int)(samples ? found.length : a.n_queries);
        table[SW_SAMPLE_N_KEYS * a.table_rows + row] = (int)(samples ? found.length : a.n_keys);
        UNROLL
        for (int i = 0; i < 4; i++)
            table[(SW_SAMPLE_STARTS + i) * a.table_rows + row] = (int)(found.first * a.strides[i]);
        table[SW_SAMPLE_FIRST * a.table_rows + row] = (int)found.first;
        table[SW_SAMPLE_INDEX * a.table_rows + row] = (int)found.index;
    }
}

/* Returns the keys that one of the launch's samples has. */
FUNCTION sw_sample_span keys_of(const sw_attention_setup *p, GLOBAL int *table, long sample)
{
    sw_sample_span keys = {sample * p->n_keys, p->n_keys, p->first_sample + sample};
    if (p->samples.address) {
        keys.first = table[SW_SAMPLE_FIRST * p->table_rows + sample];
        keys.length = table[SW_SAMPLE_N_KEYS * p->table_rows + sample];
        keys.index = table[SW_SAMPLE_INDEX * p->table_rows + sample];
    }
    return keys;
}

/* The bias is finite, so that a query which sees no key still has weights. Multiplied by `kept`, they give it
 * the zeros that our own kernels do. */
KERNEL(attention_key_mask, sw_attention_setup)
{
    GLOBAL int *mask = INTEGERS(a.mask);
    EACH_ITEM (i, a.n_samples * a.mask_columns) {
        sw_sample_span keys = keys_of(&a, INTEGERS(a.table), i / a.mask_columns);
        long key = i % a.mask_columns;
        int is_seen = key < keys.length && mask[keys.first + key];
        put(ARRAY(a.key_bias), i, is_seen ? 0.0F : -1048576.0F);
        if (a.dropout == 0)
            put(ARRAY(a.kept), i, is_seen ? 1.0F : 0.0F);
    }
}

#define RUN_KEYS 8 /* that one store takes */

/* A lane keeps the streams of a run of keys, and goes down the queries. What no query sees is not written. */
KERNEL(attention_dropout_mask, sw_attention_setup)
{
    const int across = SW_MASK_KEYS / RUN_KEYS, down = SW_GROUP / across;
    int key_blocks = (int)(a.mask_columns / SW_MASK_KEYS),
        query_blocks = (int)((a.n_queries + SW_MASK_QUERIES - 1) / SW_MASK_QUERIES);
    int group = (int)GROUP, matrix = group / key_blocks / query_blocks;
    int first_query = group / key_blocks % query_blocks * SW_MASK_QUERIES;
    sw_sample_span keys = keys_of(&a, INTEGERS(a.table), matrix / (int)a.heads);
    GLOBAL int *mask = INTEGERS(a.mask);
    GLOBAL uint4 *runs =
        (GLOBAL uint4 *)POINTER(a.kept.address) + matrix * a.mask_rows * (a.mask_columns / RUN_KEYS);
    for (int lane = (int)LANE; lane < SW_GROUP; lane += LANES) {
        int key = group % key_blocks * SW_MASK_KEYS + lane % across * RUN_KEYS;
        int query = (a.causal && key > first_query ? key : first_query) + lane / across;
        int end = (int)least_of(first_query + SW_MASK_QUERIES, a.samples.address ? keys.length : a.n_queries);
        end = a.window ? (int)least_of(end, key + RUN_KEYS - 1 + a.window) : end;
        if (key >= keys.length || query >= end)
            continue;
        unsigned long of_head = random_at(random_at(a.key, keys.index), a.first_head + matrix % (int)a.heads);
        unsigned long streams[RUN_KEYS];
        unsigned ones[RUN_KEYS]; /* 1 in bf16, in the key's half of its pair */
        UNROLL
        for (int i = 0; i < RUN_KEYS; i++) {
            streams[i] = random_at(of_head, key + i);
            ones[i] =
                key + i < keys.length && (!mask || mask[keys.first + key + i]) ? 0x3f80U << i % 2 * 16 : 0;
        }
        for (; query < end; query += down) {
            unsigned pairs[RUN_KEYS / 2] = {0};
            UNROLL
            for (int i = 0; i < RUN_KEYS; i++)
                pairs[i / 2] |= dropout_factor(a.dropout, streams[i], query) != 0 ? ones[i] : 0;
            uint4 run = {pairs[0], pairs[1], pairs[2], pairs[3]};
            runs[query * (a.mask_columns / RUN_KEYS) + key / RUN_KEYS] = run;
        }
    }
}

/* A group has one padded row. Those beyond a sample's length are filled with zeros, and are not copied back.
 */
KERNEL(attention_padding, sw_padding_arguments)
{
    int sample = (int)GROUP / (int)a.length, position = (int)GROUP % (int)a.length;
    int is_spare = INTEGERS(a.table)[SW_SAMPLE_INDEX * a.table_rows + sample] < 0;
    int length = INTEGERS(a.table)[SW_SAMPLE_N_QUERIES * a.table_rows + sample];
    int is_there = position < (is_spare ? 0 : length);
    if (a.unpads && !is_there)
        return;
    long row = INTEGERS(a.table)[SW_SAMPLE_FIRST * a.table_rows + sample] + position;
    for (int k = 0; k < a.n_arrays; k++) {
        GLOBAL uint4 *padded = words_at(ARRAY(a.arrays[k].padded), GROUP * a.arrays[k].width);
        GLOBAL uint4 *packed = words_at(ARRAY(a.arrays[k].packed), row * a.arrays[k].stride);
        EACH_LANE (i, a.arrays[k].width / 8) {
            uint4 words = {0, 0, 0, 0};
            if (is_there)
                words = a.unpads ? padded[i] : packed[i];
            (a.unpads ? packed : padded)[i] = words;
        }
    }
    EACH_LANE (head, a.lse.address ? a.heads : 0) {
        GLOBAL float *padded = FLOATS(a.padded_lse) + (sample * a.heads + head) * a.length + position;
        if (!a.unpads)
            *padded = is_there ? FLOATS(a.lse)[row * a.all_heads + head] : 0;
        else
            FLOATS(a.lse)[row * a.all_heads + head] = *padded;
    }
}
