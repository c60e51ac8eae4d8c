/* What the host passes to the kernels of attention, by the rules of arguments.h. */
#ifndef SW_CODELETS_ACCELERATOR_KERNELS_ATTENTION_ARGUMENTS_H
#define SW_CODELETS_ACCELERATOR_KERNELS_ATTENTION_ARGUMENTS_H

#ifndef SW_GROUP /* In the kernels' joined text, that file comes first. */
#include "codelets/accelerator/kernels/arguments.h"
#endif

/* One sample of a packed micro-batch. */
typedef struct sw_sample_span {
    long first, length; /* in positions of the micro-batch */
    long index;         /* in the job's batch */
} sw_sample_span;

typedef struct sw_numbering_arguments {
    sw_place numbers, samples;
    long padded_length;
} sw_numbering_arguments;

/* Queries and keys are numbered from the start of the first sample that the tile touches, as q, k, v and the
 * mask are. For packed samples that is the start of the micro-batch. What is written starts at the tile. */
typedef struct sw_attention_arguments {
    sw_place q, k, v, mask, out, lse, d_out, dq, dk, dv;
    long n_queries, n_keys; /* in a sample, unless they are packed */
    long heads, kv_heads, head_dim, q_stride, kv_stride;
    long causal, window;
    long first_query, own_queries, first_key, own_keys;
    long first_sample, first_head; /* in the job, for dropout */
    unsigned long key;
    float scale, dropout;

    /* sw_attend() sets the rest. */
    sw_place samples; /* their spans, if they are packed */
    sw_place means;   /* of the weights' gradients: one for each head of each of the `n_rows` queries */
    long n_samples, n_rows;
    long lse_by_head; /* A sample's LSE is [heads, queries], as cuDNN has it, and not [queries, heads]. */
} sw_attention_arguments;

/* A group of our own kernels makes a block of so many rows, and of so many elements of one head. */
#define SW_BLOCK_ROWS 64
#define SW_HEAD_CHUNK 64

/* The columns of the table that describes a launch's samples to cuDNN and to the masks' kernels. Each is an
 * array of integers, with one for each sample and one more. */
enum {
    SW_SAMPLE_N_QUERIES,
    SW_SAMPLE_N_KEYS,
    SW_SAMPLE_STARTS, /* four columns: the sample's first element in q, in k and v, in the output and in the
                         LSE */
    SW_SAMPLE_FIRST = SW_SAMPLE_STARTS + 4,
    SW_SAMPLE_INDEX,
    SW_SAMPLE_COLUMNS
};

/* A group draws a block of dropout's mask of this size. */
#define SW_MASK_QUERIES 256
#define SW_MASK_KEYS 128

/* For the kernels that prepare a launch of cuDNN. */
typedef struct sw_attention_setup {
    sw_place table, kept, key_bias, mask;
    long table_rows;
    long n_samples, heads, n_queries, n_keys; /* of the form */
    long mask_rows, mask_columns;             /* that a head's mask has room for */
    long causal, window;
    long first_sample, first_head;
    unsigned long key;
    float dropout;

    /* Of packed samples, the launch has those whose length lies between `shortest` and the form's, but for
     * the first `n_skipped`. */
    sw_place samples;
    long n_packed, shortest, n_skipped;
    long spare_length; /* of the form's samples that the launch does not need, whose index is -1 */
    long strides[4];   /* of a row, in the order of SW_SAMPLE_STARTS */
} sw_attention_setup;

typedef struct sw_padded_array {
    sw_place packed, padded;
    long stride, width; /* of the packed rows and of the padded ones */
} sw_padded_array;

/* For copying packed samples to padded arrays, or back. Their rows are of bf16, in multiples of 16 bytes. */
typedef struct sw_padding_arguments {
    sw_place table;
    long table_rows, length;
    sw_padded_array arrays[5];
    long n_arrays;
    sw_place lse, padded_lse; /* or absent */
    long all_heads, heads;
    long unpads;
} sw_padding_arguments;

#endif
