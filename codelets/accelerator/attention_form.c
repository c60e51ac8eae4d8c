#include "codelets/accelerator/attention_form.h"

/* The heads that share their keys are never parted. If they alone need more than this, our own kernel runs.
 */
static const int64_t MOST_BYTES = 9216 * SW_MIB;

enum {
    ALIGNMENT = 256,
    MOST_SAMPLES = 1 << 15, /* of a launch, as they are an axis of its grid */
    SHORTEST_BUCKET = 128,
    BUCKET_RATIO = 4,
    SHORT_SAMPLE = 32, /* The shortest bucket has room for a micro-batch of these. */
};

/* ---- Memory ---- */

static int64_t library_bytes(const sw_attention_form *m)
{
    int64_t descriptors = 64 * SW_KIB + m->n_samples * SW_KIB;
    int64_t each_key =
        2 * sw_mask_side(m->n_queries) + 4 * sw_round_up(m->head_dim, 64); /* dS, and each head's dK and dV */
    return descriptors + (m->backward ? m->n_samples * m->heads * sw_mask_side(m->n_keys) * each_key : 0);
}

int64_t sw_attention_width(const sw_attention_form *m, int array)
{
    bool is_by_key = array == SW_AT_K || array == SW_AT_V || array == SW_AT_D_K || array == SW_AT_D_V;
    return array == SW_AT_LSE ? m->heads : (is_by_key ? m->kv_heads : m->heads) * m->head_dim;
}

sw_attention_layout sw_attention_layout_of(const sw_attention_form *m)
{
    int64_t row_bytes = m->n_samples * sw_mask_side(m->n_keys) * 2;
    int64_t kept_rows = m->drops ? m->heads * sw_mask_side(m->n_queries) : m->masks_keys;
    int64_t means_bytes = m->backward * m->n_samples * m->heads * sw_mask_side(m->n_queries) * 4;
    sw_attention_layout at = {.key_bias = kept_rows * row_bytes,
                              .library_bytes = library_bytes(m),
                              .table_rows = sw_round_up(m->n_samples + 1, 4)};
    at.means = sw_round_up(at.table_rows * SW_SAMPLE_COLUMNS * 4, ALIGNMENT);
    at.library = at.means + means_bytes;
    for (int array = 0; m->is_copied && array <= (m->backward ? SW_AT_D_V : SW_AT_LSE); array++) {
        at.copies[array] = at.library;
        at.library +=
            m->n_samples * m->n_queries * sw_attention_width(m, array) * (array == SW_AT_LSE ? 4 : 2);
    }
    at.room = (sw_attention_room){at.key_bias + m->masks_keys * row_bytes, at.library + at.library_bytes};
    return at;
}

/* Returns the bound that the form needs. A plan has room for the largest masks and for the largest work,
 * which may be those of different forms. So with dropout, each must keep to its own share of the bound. */
static int64_t bytes_of(const sw_attention_form *m)
{
    sw_attention_room room = sw_attention_layout_of(m).room;
    return m->drops ? sw_max(room.mask_bytes / 3 * 8, room.work_bytes / 5 * 8)
                    : room.mask_bytes + room.work_bytes;
}

/* ---- Forms ---- */

/* The form of one sample with all its heads. */
static sw_attention_form form_of(const sw_attention_arguments *p, bool packed, int64_t n_queries,
                                 int64_t n_keys)
{
    bool backward = p->d_out.address != 0;
    return (sw_attention_form){
        1, n_queries, n_keys, p->heads, p->kv_heads, p->head_dim, p->q_stride, p->kv_stride, p->heads,
        backward, p->causal, .window = p->window < n_queries ? p->window : 0, .drops = p->dropout > 0,
        .masks_keys = p->mask.address != 0,
        /* Up to 9.15, cuDNN's backward pass needs a padding mask unless the keys fill its blocks. */
        .has_lengths = packed || (backward && n_keys % 128 != 0), .is_ragged = packed};
}

static sw_attention_form with_kv_heads(sw_attention_form m, int64_t kv_heads)
{
    m.heads = m.heads / m.kv_heads * kv_heads;
    m.kv_heads = kv_heads;
    if (m.is_copied) {
        m.q_stride = sw_attention_width(&m, SW_AT_Q);
        m.kv_stride = sw_attention_width(&m, SW_AT_K);
        m.all_heads = m.heads;
    }
    return m;
}

/* Gives the form of one sample as many of `n_samples` as fit, or else as many heads. */
static sw_attention_form fit(sw_attention_form m, int64_t n_samples, int64_t most_bytes)
{
    int64_t elements = sw_max(m.n_queries * m.q_stride, m.n_keys * m.kv_stride);
    int64_t most = sw_min(most_bytes / bytes_of(&m), sw_min(INT32_MAX / elements, MOST_SAMPLES));
    m.n_samples = sw_max(1, sw_min(n_samples, most));
    for (int64_t kv_heads = m.kv_heads; kv_heads > 1; kv_heads--) {
        sw_attention_form part = with_kv_heads(m, kv_heads);
        if (m.kv_heads % kv_heads == 0 && bytes_of(&part) <= most_bytes)
            return part;
    }
    return with_kv_heads(m, 1);
}

static int64_t longest_bucket(const sw_packed_tile *tile)
{
    return sw_round_up(sw_min(tile->padded_length, tile->room), 64);
}

const char *sw_cudnn_obstacle(const sw_attention_call *call)
{
    const sw_attention_arguments *p = &call->problem;
    const sw_packed_tile *tile = &call->tile;
    const sw_place places[] = {p->q, p->k, p->v, p->out, p->d_out, p->dq, p->dk, p->dv};
    bool packed = tile->padded_length > 0, is_aligned = true;
    for (size_t i = 0; i < SW_COUNT(places); i++) {
        if (places[i].address && places[i].dtype != SW_BF16)
            return "fp32 operands";
        is_aligned &= places[i].address % 16 == 0;
    }
    if (p->head_dim % 8 || p->head_dim > 128)
        return "the heads' size";
    if (packed ? !tile->is_whole : !sw_has_whole_samples(p))
        return "tiles that cut samples";
    if (!is_aligned)
        return "unaligned operands";
    if (p->scale <= 0)
        return "a scale that is not positive";

    int64_t n_queries = packed ? longest_bucket(tile) : p->n_queries, n_keys = packed ? n_queries : p->n_keys;
    if (n_queries == 1 || n_keys == 1)
        return "a single query or key";
    if (sw_max(n_queries, n_keys) > 1 << 20)
        return "the samples' length";
    sw_attention_form least = with_kv_heads(form_of(p, packed, n_queries, n_keys), 1);
    if (least.window && n_queries > n_keys)
        return "a window over fewer keys than queries";
    int64_t rows = packed ? tile->room : sw_max(n_queries, n_keys);
    if (bytes_of(&least) > MOST_BYTES || rows * sw_max(p->q_stride, p->kv_stride) > INT32_MAX)
        return "the samples' length";
    return NULL;
}

/* ---- Buckets ---- */

static int64_t count_samples(const sw_packed_tile *tile, int64_t shortest, int64_t longest)
{
    int64_t n = 0;
    for (int64_t i = 0; i < tile->n_samples; i++)
        n += tile->samples[i].length >= shortest && tile->samples[i].length <= longest;
    return n;
}

/* A launch costs something for each block of its form, even where no sample reaches. So a bucket's form has
 * about twice the micro-batch's positions, and no more. */
static size_t bucket_by_length(const sw_attention_call *call, sw_attention_mode mode,
                               sw_attention_bucket *buckets)
{
    const sw_attention_arguments *p = &call->problem;
    const sw_packed_tile *tile = &call->tile;
    size_t n = 0;
    for (int64_t length = longest_bucket(tile), shorter; length > 0; length = shorter) {
        shorter = length > SHORTEST_BUCKET ? sw_round_up(length / BUCKET_RATIO, SHORTEST_BUCKET) : 0;
        int64_t wanted = sw_ceil_div(tile->room, shorter ? sw_max(length / 2, shorter) : SHORT_SAMPLE);
        sw_attention_form m = form_of(p, true, length, length);
        m.is_copied = mode == SW_CUDNN_ON_PADDED_COPIES;
        m.is_ragged = !m.is_copied;
        buckets[n++] = (sw_attention_bucket){fit(m, sw_min(wanted, tile->most_samples), call->most_bytes),
                                             shorter + 1, count_samples(tile, shorter + 1, length)};
    }
    for (size_t i = 0; i < n && !tile->samples; i++)
        buckets[i].n_samples =
            sw_min(sw_ceil_div(tile->room, (int64_t)n * buckets[i].form.n_queries), tile->most_samples);
    return n;
}

size_t sw_attention_buckets(const sw_attention_call *call, sw_attention_mode mode,
                            sw_attention_bucket buckets[SW_MOST_ATTENTION_BUCKETS])
{
    const sw_attention_arguments *p = &call->problem;
    const sw_packed_tile *tile = &call->tile;
    if (tile->padded_length)
        return bucket_by_length(call, mode, buckets);
    int64_t n_samples = p->own_queries / p->n_queries;
    buckets[0] =
        (sw_attention_bucket){fit(form_of(p, false, p->n_queries, p->n_keys), n_samples, call->most_bytes),
                              p->n_queries, n_samples};
    return 1;
}

sw_attention_form sw_attention_form_at(const sw_attention_bucket *bucket, int64_t sample)
{
    sw_attention_form m = bucket->form;
    if (!sw_is_packed_form(&m))
        m.n_samples = sw_min(m.n_samples, bucket->n_samples - sample);
    return m;
}
