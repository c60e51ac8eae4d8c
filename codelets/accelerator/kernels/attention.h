/* Attention that never stores its weights. A work item has a chunk of one head of one row, which it keeps in
 * registers while the other side's rows pass; its neighbours have the next rows, and so read the same ones.
 */

#define EACH_IN_CHUNK(d, c) UNROLL for (int d = 0; d < SW_HEAD_CHUNK; d++) if (d < (c).length)

typedef struct chunk {
    long row, head; /* the row counts from the tile's first */
    long begin, head_dim;
    int length;
} chunk;

FUNCTION long count_chunks(const sw_attention_arguments *p)
{
    return (p->head_dim + SW_HEAD_CHUNK - 1) / SW_HEAD_CHUNK;
}

FUNCTION chunk chunk_of(const sw_attention_arguments *p, long item, long rows)
{
    long begin = item / rows % count_chunks(p) * SW_HEAD_CHUNK;
    chunk c = {item % rows, item / rows / count_chunks(p), begin, p->head_dim,
               (int)least_of(SW_HEAD_CHUNK, p->head_dim - begin)};
    return c;
}

/* Of the heads that start at x[i] and y[j]. `own` has the chunk's part of the first. */
FUNCTION float dot_with(chunk c, const float *own, array x, long i, array y, long j)
{
    float sum = 0;
    EACH_IN_CHUNK (d, c)
        sum = fma(own[d], get(y, j + c.begin + d), sum);
    for (long d = 0; d < c.begin; d++)
        sum = fma(get(x, i + d), get(y, j + d), sum);
    for (long d = c.begin + c.length; d < c.head_dim; d++)
        sum = fma(get(x, i + d), get(y, j + d), sum);
    return sum;
}

FUNCTION float head_dot(long head_dim, array x, long i, array y, long j)
{
    float sum = 0;
    for (long d = 0; d < head_dim; d++)
        sum = fma(get(x, i + d), get(y, j + d), sum);
    return sum;
}

FUNCTION long first_key_seen(const sw_attention_arguments *p, long query)
{
    return p->causal && p->window > 0 && query >= p->window ? query - p->window + 1 : 0;
}

FUNCTION long end_of_keys_seen(const sw_attention_arguments *p, long query)
{
    return p->causal ? least_of(query + 1, p->n_keys) : p->n_keys;
}

FUNCTION float weight_factor(const sw_attention_arguments *p, long sample, long head, long query, long key)
{
    if (p->dropout == 0)
        return 1;
    unsigned long of_head = random_at(random_at(p->key, p->first_sample + sample), p->first_head + head);
    return dropout_factor(p->dropout, random_at(of_head, key), query);
}

KERNEL(attention_forward, sw_attention_arguments)
{
    array q = ARRAY(a.q), k = ARRAY(a.k), v = ARRAY(a.v), out = ARRAY(a.out);
    GLOBAL int *mask = INTEGERS(a.mask);
    EACH_ITEM (item, a.own_queries * a.heads * count_chunks(&a)) {
        chunk c = chunk_of(&a, item, a.own_queries);
        long row = a.first_query + c.row, sample = row / a.n_queries, query = row % a.n_queries;
        long q_at = row * a.q_stride + c.head * a.head_dim, kv_head = c.head / (a.heads / a.kv_heads);
        float own[SW_HEAD_CHUNK], sum[SW_HEAD_CHUNK], largest = -FLT_MAX, total = 0;
        EACH_IN_CHUNK (d, c) {
            own[d] = get(q, q_at + c.begin + d);
            sum[d] = 0;
        }
        for (long key = first_key_seen(&a, query); key < end_of_keys_seen(&a, query); key++) {
            long key_row = sample * a.n_keys + key, kv_at = key_row * a.kv_stride + kv_head * a.head_dim;
            if (mask && !mask[key_row])
                continue;
            float score = a.scale * dot_with(c, own, q, q_at, k, kv_at), larger = fmax(largest, score);
            float fade = exp(largest - larger), weight = exp(score - larger);
            largest = larger;
            total = fma(total, fade, weight);
            weight *= weight_factor(&a, sample, c.head, query, key);
            EACH_IN_CHUNK (d, c)
                sum[d] = fma(weight, get(v, kv_at + c.begin + d), sum[d] * fade);
        }
        EACH_IN_CHUNK (d, c)
            put(out, (c.row * a.heads + c.head) * a.head_dim + c.begin + d, total == 0 ? 0 : sum[d] / total);
        if (c.begin == 0)
            FLOATS(a.lse)[c.row * a.heads + c.head] = largest + log(total);
    }
}

KERNEL(attention_backward_queries, sw_attention_arguments)
{
    array q = ARRAY(a.q), k = ARRAY(a.k), v = ARRAY(a.v), d_out = ARRAY(a.d_out), dq = ARRAY(a.dq);
    GLOBAL int *mask = INTEGERS(a.mask);
    EACH_ITEM (item, a.own_queries * a.heads * count_chunks(&a)) {
        chunk c = chunk_of(&a, item, a.own_queries);
        long row = a.first_query + c.row, sample = row / a.n_queries, query = row % a.n_queries;
        long q_at = row * a.q_stride + c.head * a.head_dim, kv_head = c.head / (a.heads / a.kv_heads);
        long out_at = (row * a.heads + c.head) * a.head_dim;
        float own[SW_HEAD_CHUNK], own_d_out[SW_HEAD_CHUNK], sum[SW_HEAD_CHUNK];
        EACH_IN_CHUNK (d, c) {
            own[d] = get(q, q_at + c.begin + d);
            own_d_out[d] = get(d_out, out_at + c.begin + d);
            sum[d] = 0;
        }
        float lse = FLOATS(a.lse)[row * a.heads + c.head];
        float mean = dot_with(c, own_d_out, d_out, out_at, ARRAY(a.out), out_at);
        for (long key = first_key_seen(&a, query); key < end_of_keys_seen(&a, query); key++) {
            long key_row = sample * a.n_keys + key, kv_at = key_row * a.kv_stride + kv_head * a.head_dim;
            if (mask && !mask[key_row])
                continue;
            float weight = exp(a.scale * dot_with(c, own, q, q_at, k, kv_at) - lse);
            float d_weight = weight_factor(&a, sample, c.head, query, key) *
                             dot_with(c, own_d_out, d_out, out_at, v, kv_at);
            float d_dot = a.scale * weight * (d_weight - mean);
            EACH_IN_CHUNK (d, c)
                sum[d] = fma(d_dot, get(k, kv_at + c.begin + d), sum[d]);
        }
        EACH_IN_CHUNK (d, c)
            put(dq, c.row * a.q_stride + c.head * a.head_dim + c.begin + d, sum[d]);
    }
}

KERNEL(attention_backward_keys, sw_attention_arguments)
{
    array q = ARRAY(a.q), k = ARRAY(a.k), v = ARRAY(a.v), out = ARRAY(a.out), d_out = ARRAY(a.d_out);
    GLOBAL int *mask = INTEGERS(a.mask);
    GLOBAL float *lse = FLOATS(a.lse);
    EACH_ITEM (item, a.own_keys * a.kv_heads * count_chunks(&a)) {
        chunk c = chunk_of(&a, item, a.own_keys);
        long key_row = a.first_key + c.row, sample = key_row / a.n_keys, key = key_row % a.n_keys;
        long kv_at = key_row * a.kv_stride + c.head * a.head_dim, sharing = a.heads / a.kv_heads;
        long end = a.causal && a.window > 0 ? key + least_of(a.window, a.n_queries - key) : a.n_queries;
        float own[SW_HEAD_CHUNK], dk[SW_HEAD_CHUNK], dv[SW_HEAD_CHUNK];
        EACH_IN_CHUNK (d, c) {
            own[d] = get(k, kv_at + c.begin + d);
            dk[d] = dv[d] = 0;
        }
        /* From the last query down, so that under a causal mask neighbours start together. */
        for (long query = mask && !mask[key_row] ? 0 : end; query-- > (a.causal ? key : 0);)
            for (long head = c.head * sharing; head < (c.head + 1) * sharing; head++) {
                long row = sample * a.n_queries + query, q_at = row * a.q_stride + head * a.head_dim;
                long out_at = (row * a.heads + head) * a.head_dim;
                float weight = exp(a.scale * dot_with(c, own, k, kv_at, q, q_at) - lse[row * a.heads + head]);
                float factor = weight_factor(&a, sample, head, query, key);
                float d_dot = a.scale * weight *
                              (factor * head_dot(a.head_dim, d_out, out_at, v, kv_at) -
                               head_dot(a.head_dim, d_out, out_at, out, out_at));
                EACH_IN_CHUNK (d, c) {
                    dk[d] = fma(d_dot, get(q, q_at + c.begin + d), dk[d]);
                    dv[d] = fma(weight * factor, get(d_out, out_at + c.begin + d), dv[d]);
                }
            }
        EACH_IN_CHUNK (d, c) {
            put(ARRAY(a.dk), c.row * a.kv_stride + c.head * a.head_dim + c.begin + d, dk[d]);
            put(ARRAY(a.dv), c.row * a.kv_stride + c.head * a.head_dim + c.begin + d, dv[d]);
        }
    }
}

/* Gives each position of a packed micro-batch the number that it would have if padded. A group has a sample.
 */
KERNEL(number_positions, sw_numbering_arguments)
{
    GLOBAL long *numbers = (GLOBAL long *)POINTER(a.numbers.address);
    sw_sample_span sample = ((GLOBAL sw_sample_span *)POINTER(a.samples.address))[GROUP];
    for (long i = LANE; i < sample.length; i += LANES)
        numbers[sample.first + i] = sample.index * a.padded_length + i;
}
