#include "codelets/accelerator/attention.h"

_Static_assert(SW_AT_LSE_STARTS - SW_AT_N_QUERIES == SW_SAMPLE_FIRST - 1,
               "cuDNN reads these columns of the table");

/* ---- Our own kernels ---- */

static int64_t count_samples(const sw_attention_call *call)
{
    const sw_attention_arguments *p = &call->problem;
    return call->tile.padded_length ? call->tile.n_samples
                                    : sw_ceil_div(p->first_query + p->own_queries, p->n_queries);
}

/* The queries of the samples that the call reads. */
static int64_t count_rows(const sw_attention_call *call)
{
    const sw_packed_tile *tile = &call->tile;
    if (!tile->padded_length)
        return count_samples(call) * call->problem.n_queries;
    return tile->samples
               ? tile->samples[tile->n_samples - 1].first + tile->samples[tile->n_samples - 1].length
               : tile->room;
}

static int64_t means_bytes(const sw_attention_call *call)
{
    return call->problem.d_out.address ? count_rows(call) * call->problem.heads * (int64_t)sizeof(float) : 0;
}

static sw_status launch_blocks(sw_worker *worker, const char *kernel, const sw_attention_arguments *p,
                               int64_t length, int64_t heads)
{
    int64_t n_blocks = p->samples.address ? p->n_rows / SW_BLOCK_ROWS + p->n_samples
                                          : p->n_samples * sw_ceil_div(length, SW_BLOCK_ROWS);
    return sw_launch(worker, kernel, n_blocks * heads * sw_ceil_div(p->head_dim, SW_HEAD_CHUNK), p,
                     sizeof *p);
}

static char *work_of(const sw_stream *stream)
{
    return stream->attention.memory + stream->attention.room.mask_bytes;
}

static sw_status check_room(const sw_stream *stream, sw_attention_room needed)
{
    sw_attention_room room = stream->attention.room;
    return needed.mask_bytes <= room.mask_bytes && needed.work_bytes <= room.work_bytes
               ? SW_OK
               : sw_fail(SW_ERR_RUNTIME, "it needs more workspace than was planned");
}

static sw_status attend_ourselves(sw_stream *stream, const sw_attention_call *call)
{
    SW_TRY(check_room(stream, (sw_attention_room){.work_bytes = means_bytes(call)}));
    sw_worker *worker = &stream->base;
    sw_attention_arguments a = call->problem;
    a.samples = sw_place_at(call->tile.device_samples);
    a.means = sw_place_at(work_of(stream));
    a.n_samples = count_samples(call);
    a.n_rows = count_rows(call);
    a.lse_by_head =
        !call->tile.padded_length && sw_has_whole_samples(&a); /* Both passes have the same tiles. */
    if (!a.d_out.address)
        return launch_blocks(worker, "attention_forward", &a, a.n_queries, a.heads);
    sw_launch(worker, "attention_means", sw_groups_for(a.n_rows * a.heads), &a, sizeof a);
    launch_blocks(worker, "attention_backward_queries", &a, a.n_queries, a.heads);
    return launch_blocks(worker, "attention_backward_keys", &a, a.n_keys, a.kv_heads);
}

/* ---- cuDNN ---- */

/* A launch starts at this sample of its bucket, and at this head. */
typedef struct part {
    const sw_attention_bucket *bucket;
    int64_t sample, head;
} part;

static void *element_at(sw_place place, int64_t index)
{
    sw_array first = {(void *)place.address, (sw_dtype)place.dtype}; /* NOLINT(performance-no-int-to-ptr) */
    return first.data ? sw_array_at(first, index).data : NULL;
}

static sw_place bf16_at(void *data)
{
    return sw_place_of((sw_array){data, SW_BF16});
}

/* Its arrays are the call's own, even if cuDNN is to have copies. */
static sw_attention_launch launch_of(const sw_stream *stream, const sw_attention_arguments *p, part at)
{
    sw_attention_form m = sw_attention_form_at(at.bucket, at.sample);
    sw_attention_layout layout = sw_attention_layout_of(&m);
    int64_t sample = sw_is_packed_form(&m) ? 0 : at.sample, row = sample * m.n_queries;
    int64_t q = row * m.q_stride + at.head * m.head_dim, out = (row * p->heads + at.head) * m.head_dim;
    int64_t kv = sample * m.n_keys * m.kv_stride + at.head / (p->heads / p->kv_heads) * m.head_dim;
    char *work = work_of(stream);
    sw_attention_launch l = {
        m,
        {[SW_AT_Q] = element_at(p->q, q),
         [SW_AT_K] = element_at(p->k, kv),
         [SW_AT_V] = element_at(p->v, kv),
         [SW_AT_OUT] = element_at(p->out, out),
         [SW_AT_LSE] =
             element_at(p->lse, row * p->heads + at.head * (sw_is_packed_form(&m) ? 1 : m.n_queries)),
         [SW_AT_D_OUT] = element_at(p->d_out, out),
         [SW_AT_D_Q] = element_at(p->dq, q),
         [SW_AT_D_K] = element_at(p->dk, kv),
         [SW_AT_D_V] = element_at(p->dv, kv),
         [SW_AT_MEANS] = work + layout.means,
         [SW_AT_KEPT] = stream->attention.memory,
         [SW_AT_KEY_BIAS] = stream->attention.memory + layout.key_bias},
        work + layout.library,
        p->scale,
        p->dropout};
    for (int column = 0; column < SW_SAMPLE_FIRST; column++)
        l.arrays[SW_AT_N_QUERIES + column] = (int32_t *)work + column * layout.table_rows;
    return l;
}

/* Writes the table and the masks of a launch. Its later heads find what they share with the first. */
static sw_status set_up_launch(sw_worker *worker, const sw_attention_call *call, part at,
                               const sw_attention_launch *l)
{
    const sw_attention_arguments *p = &call->problem;
    const sw_attention_form *m = &l->form;
    sw_attention_setup a = {
        sw_place_at(l->arrays[SW_AT_N_QUERIES]),
        bf16_at(l->arrays[SW_AT_KEPT]),
        bf16_at(l->arrays[SW_AT_KEY_BIAS]),
        sw_place_at(element_at(p->mask, sw_is_packed_form(m) ? 0 : at.sample * m->n_keys)),
        .table_rows = sw_attention_layout_of(m).table_rows,
        .n_samples = m->n_samples,
        .heads = m->heads,
        .n_queries = m->n_queries,
        .n_keys = m->n_keys,
        .mask_rows = sw_mask_side(m->n_queries),
        .mask_columns = sw_mask_side(m->n_keys),
        .causal = m->causal,
        .window = m->window,
        .first_sample = p->first_sample + at.sample,
        .first_head = p->first_head + at.head,
        .key = p->key,
        .dropout = p->dropout,
        .samples = sw_place_at(call->tile.device_samples),
        .n_packed = call->tile.n_samples,
        .shortest = at.bucket->shortest,
        .n_skipped = at.sample,
        .spare_length = m->is_copied,
        .strides = {p->q_stride, p->kv_stride, p->heads * p->head_dim, p->heads}};
    int64_t n_blocks = sw_ceil_div(m->n_queries, SW_MASK_QUERIES) * (a.mask_columns / SW_MASK_KEYS);
    if (m->has_lengths && at.head == 0)
        sw_launch(worker, "attention_table", sw_groups_for(m->n_samples + 1), &a, sizeof a);
    if (m->masks_keys && at.head == 0)
        sw_launch(worker, "attention_key_mask", sw_groups_for(m->n_samples * a.mask_columns), &a, sizeof a);
    if (m->drops)
        sw_launch(worker, "attention_dropout_mask", m->n_samples * m->heads * n_blocks, &a, sizeof a);
    return sw_stream_flush(worker);
}

/* Copies some of the launch's arrays to their padded places, or back. */
static sw_status pad(sw_stream *stream, const sw_attention_arguments *p, const sw_attention_launch *l,
                     sw_range arrays, bool unpads)
{
    const sw_attention_form *m = &l->form;
    int64_t out = p->heads * p->head_dim;
    const int64_t strides[] = {
        [SW_AT_Q] = p->q_stride,    [SW_AT_K] = p->kv_stride,  [SW_AT_V] = p->kv_stride,
        [SW_AT_OUT] = out,          [SW_AT_D_OUT] = out,       [SW_AT_D_Q] = p->q_stride,
        [SW_AT_D_K] = p->kv_stride, [SW_AT_D_V] = p->kv_stride};
    sw_attention_layout layout = sw_attention_layout_of(m);
    sw_padding_arguments a = {sw_place_at(l->arrays[SW_AT_N_QUERIES]),
                              layout.table_rows,
                              m->n_queries,
                              .all_heads = p->heads,
                              .heads = m->heads,
                              .unpads = unpads};
    for (int i = (int)arrays.begin; i < arrays.end; i++) {
        void *copy = work_of(stream) + layout.copies[i];
        if (i == SW_AT_LSE) {
            a.lse = sw_place_at(l->arrays[i]);
            a.padded_lse = sw_place_at(copy);
        } else {
            a.arrays[a.n_arrays++] =
                (sw_padded_array){bf16_at(l->arrays[i]), bf16_at(copy), strides[i], sw_attention_width(m, i)};
        }
    }
    return sw_launch(&stream->base, "attention_padding", m->n_samples * m->n_queries, &a, sizeof a);
}

/* Either pass reads the first of its arrays, and writes the others. */
static sw_status attend_copies(sw_stream *stream, const sw_attention_arguments *p,
                               const sw_attention_launch *l)
{
    sw_range written =
        l->form.backward ? (sw_range){SW_AT_D_Q, SW_AT_D_V + 1} : (sw_range){SW_AT_OUT, SW_AT_LSE + 1};
    sw_attention_layout layout = sw_attention_layout_of(&l->form);
    sw_attention_launch on_copies = *l;
    for (int64_t i = 0; i < written.end; i++)
        on_copies.arrays[i] = work_of(stream) + layout.copies[i];
    SW_TRY(pad(stream, p, l, (sw_range){0, written.begin}, false));
    SW_TRY(stream->driver->attend(stream, &on_copies));
    return pad(stream, p, l, written, true);
}

static sw_status attend_bucket(sw_stream *stream, const sw_attention_call *call,
                               const sw_attention_bucket *bucket)
{
    SW_TRY(check_room(stream, sw_attention_layout_of(&bucket->form).room));
    for (part at = {.bucket = bucket}; at.sample < bucket->n_samples; at.sample += bucket->form.n_samples)
        for (at.head = 0; at.head < call->problem.heads; at.head += bucket->form.heads) {
            sw_attention_launch launch = launch_of(stream, &call->problem, at);
            SW_TRY(set_up_launch(&stream->base, call, at, &launch));
            sw_error_keep(&stream->failure, launch.form.is_copied
                                                ? attend_copies(stream, &call->problem, &launch)
                                                : stream->driver->attend(stream, &launch));
        }
    return sw_error_raise(&stream->failure);
}

/* ---- Either ---- */

sw_attention_needs sw_attention_needs_of(const sw_device *device, int64_t isa, const sw_attention_call *call)
{
    sw_attention_needs needs = {.n_launches = call->problem.d_out.address ? 3 : 1,
                                .room.work_bytes = means_bytes(call)};
    if (device->kind != SW_CUDA)
        return needs;
    needs.obstacle = isa == 0 ? "SHARDWEAVE_ISA=plain" : sw_cudnn_obstacle(call);
    if (needs.obstacle)
        return needs;
    needs.by_cudnn = true;
    needs.n_launches = 0;
    sw_attention_bucket buckets[SW_MOST_ATTENTION_BUCKETS];
    for (size_t i = sw_attention_buckets(call, SW_CUDNN_IN_PLACE, buckets); i-- > 0;) {
        const sw_attention_form *m = &buckets[i].form;
        needs.n_launches += sw_ceil_div(buckets[i].n_samples, m->n_samples) *
                            (m->has_lengths + m->masks_keys + m->all_heads / m->heads * (1 + m->drops));
        needs.mask_bytes += m->drops * buckets[i].n_samples * m->all_heads * m->n_queries * m->n_keys *
                            sw_dtype_bytes(SW_BF16) / (m->causal ? 2 : 1);
        needs.room = sw_attention_room_for_both(needs.room, sw_attention_layout_of(m).room);
    }
    for (size_t i = sw_attention_buckets(call, SW_CUDNN_ON_PADDED_COPIES, buckets); i-- > 0;)
        needs.room = sw_attention_room_for_both(needs.room, sw_attention_layout_of(&buckets[i].form).room);
    return needs;
}

sw_status sw_attention_prepare(const sw_device *device, const sw_attention_call *call, sw_attention_mode mode)
{
    sw_attention_bucket buckets[SW_MOST_ATTENTION_BUCKETS];
    for (size_t i = sw_attention_buckets(call, mode, buckets); i-- > 0;) {
        int64_t each = buckets[i].form.n_samples;
        sw_attention_form last = sw_attention_form_at(&buckets[i], (buckets[i].n_samples - 1) / each * each);
        SW_TRY(device->driver->prepare_attention(&buckets[i].form));
        SW_TRY(device->driver->prepare_attention(&last));
    }
    return SW_OK;
}

sw_status sw_attention_set_up(sw_worker *worker, void *memory, sw_attention_room room, sw_attention_mode mode)
{
    sw_stream *stream = (sw_stream *)worker;
    stream->attention.memory = memory;
    stream->attention.room = room;
    stream->attention.mode = stream->driver->attend && !stream->is_plain ? mode : SW_WITHOUT_CUDNN;
    sw_stream_zero(worker, memory, room.mask_bytes);
    return sw_stream_flush(worker);
}

sw_status sw_attend(sw_worker *worker, const sw_attention_call *call)
{
    sw_stream *stream = (sw_stream *)worker;
    if (stream->attention.mode == SW_WITHOUT_CUDNN || sw_cudnn_obstacle(call))
        return attend_ourselves(stream, call);
    sw_status status = sw_attention_prepare(worker->device, call, stream->attention.mode);
    if (status != SW_OK)
        return status == SW_ERR_UNSUPPORTED ? attend_ourselves(stream, call) : status;
    sw_attention_bucket buckets[SW_MOST_ATTENTION_BUCKETS];
    size_t n = sw_attention_buckets(call, stream->attention.mode, buckets);
    for (size_t i = 0; i < n; i++)
        SW_TRY(attend_bucket(stream, call, &buckets[i]));
    return SW_OK;
}
