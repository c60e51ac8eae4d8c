/* Which attention goes to cuDNN, how a call is cut into launches, and what memory those need. All of it
 * follows from sizes alone, so a plan can be made without a GPU. */
#ifndef SW_CODELETS_ACCELERATOR_ATTENTION_FORM_H
#define SW_CODELETS_ACCELERATOR_ATTENTION_FORM_H

#include "codelets/accelerator/kernels/attention_arguments.h"
#include "codelets/codelet.h"

/* cuDNN's deterministic backward pass stores the scores' gradient, so its workspace grows with the square of
 * the length. A call is cut by samples, and then by heads, until it needs no more than this. */
enum { SW_ATTENTION_BYTES = 1280 << 20 };

/* What runs the calls that are meant for cuDNN, from the best to the last resort. Only on Hopper has cuDNN a
 * deterministic kernel that reads packed samples where they lie. */
typedef enum sw_attention_mode {
    SW_CUDNN_IN_PLACE,
    SW_CUDNN_ON_PADDED_COPIES,
    SW_WITHOUT_CUDNN
} sw_attention_mode;

/* One call. It is backward if the problem has a d_out, and the tile is zeroed unless the samples are packed.
 */
typedef struct sw_attention_call {
    sw_attention_arguments problem;
    sw_packed_tile tile;
    int64_t most_bytes; /* such as SW_ATTENTION_BYTES */
} sw_attention_call;

/* All that one of cuDNN's kernels depends on. Forms are compared as bytes. */
typedef struct sw_attention_form {
    int64_t n_samples, n_queries, n_keys, heads, kv_heads, head_dim;
    int64_t q_stride, kv_stride;
    int64_t all_heads; /* in a row of the output, of which `heads` may be a part */
    int64_t backward, causal, window, drops, masks_keys;
    int64_t has_lengths; /* A table gives each sample's length, which may be less than the form's, or 0. */
    int64_t is_ragged;   /* It also says where each sample starts. */
    int64_t is_copied;   /* The samples are packed, and cuDNN works on padded copies of them. */
} sw_attention_form;

static inline bool sw_is_packed_form(const sw_attention_form *form)
{
    return form->is_ragged || form->is_copied;
}

/* A launch's arrays on the device. A form uses those that it needs. */
enum {
    SW_AT_Q,
    SW_AT_K,
    SW_AT_V,
    SW_AT_OUT,
    SW_AT_LSE,
    SW_AT_D_OUT,
    SW_AT_D_Q,
    SW_AT_D_K,
    SW_AT_D_V,

    SW_AT_MEANS,    /* room for a float for each query of each head */
    SW_AT_KEPT,     /* 1 for each weight that dropout and the key mask keep, and otherwise 0 */
    SW_AT_KEY_BIAS, /* what the key mask adds to the scores */

    /* The first columns of the table of samples, in their order there */
    SW_AT_N_QUERIES,
    SW_AT_N_KEYS,
    SW_AT_Q_STARTS,
    SW_AT_KV_STARTS,
    SW_AT_OUT_STARTS,
    SW_AT_LSE_STARTS,
    SW_N_ATTENTION_ARRAYS
};

typedef struct sw_attention_launch {
    sw_attention_form form;
    void *arrays[SW_N_ATTENTION_ARRAYS], *workspace;
    float scale, dropout;
} sw_attention_launch;

/* The memory that attention has to itself. */
typedef struct sw_attention_room {
    /* This part starts as zeros, and only ever holds finite numbers in bf16. So a mask need not be written
     * where the weights that it multiplies are zero. */
    int64_t mask_bytes;
    int64_t work_bytes;
} sw_attention_room;

static inline sw_attention_room sw_attention_room_for_both(sw_attention_room a, sw_attention_room b)
{
    return (sw_attention_room){sw_max(a.mask_bytes, b.mask_bytes), sw_max(a.work_bytes, b.work_bytes)};
}

/* Where a launch has its arrays, in bytes. The masks begin with SW_AT_KEPT, and the work with the table. */
typedef struct sw_attention_layout {
    int64_t key_bias;
    int64_t means, copies[SW_AT_D_V + 1], library, library_bytes;
    int64_t table_rows;
    sw_attention_room room;
} sw_attention_layout;

sw_attention_layout sw_attention_layout_of(const sw_attention_form *form);

/* Returns the elements that the form's heads have in a row of one of the arrays up to SW_AT_D_V. */
int64_t sw_attention_width(const sw_attention_form *form, int array);

/* Returns the rows or columns that a mask has room for. */
static inline int64_t sw_mask_side(int64_t n)
{
    return sw_round_up(n, SW_MASK_KEYS);
}

/* The samples of a call that share a form. A launch takes as many of them, and as many of their heads, as the
 * form has. Packed samples have a few buckets, by length, whose forms depend on the plan alone. */
typedef struct sw_attention_bucket {
    sw_attention_form form;
    int64_t shortest, n_samples;
} sw_attention_bucket;

enum { SW_MOST_ATTENTION_BUCKETS = 16 };

/* For a problem whose samples are not packed. */
static inline bool sw_has_whole_samples(const sw_attention_arguments *p)
{
    return p->first_query == 0 && p->own_queries % p->n_queries == 0;
}

/* Returns NULL if cuDNN is to take the problem, and otherwise a few words on why not. */
const char *sw_cudnn_obstacle(const sw_attention_call *call);

/* For a problem that cuDNN takes. It returns the number of buckets. A packed tile without `samples` counts as
 * having an equal share of its room in each. */
size_t sw_attention_buckets(const sw_attention_call *call, sw_attention_mode mode,
                            sw_attention_bucket buckets[SW_MOST_ATTENTION_BUCKETS]);

/* Returns the form of the launch that starts at this sample of the bucket. */
sw_attention_form sw_attention_form_at(const sw_attention_bucket *bucket, int64_t sample);

#endif
