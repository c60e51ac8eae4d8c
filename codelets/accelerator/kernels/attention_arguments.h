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

/* A work item of attention makes so many elements of one head of one row. */
#define SW_HEAD_CHUNK 64

/* Queries and keys are numbered from the start of the first sample that the tile touches, as q, k, v and the
 * mask are. What is written starts at the tile. */
typedef struct sw_attention_arguments {
    sw_place q, k, v, mask, out, lse, d_out, dq, dk, dv;
    long n_queries, n_keys; /* in a sample */
    long heads, kv_heads, head_dim, q_stride, kv_stride;
    long causal, window;
    long first_query, own_queries, first_key, own_keys;
    long first_sample, first_head; /* in the job, for dropout */
    unsigned long key;
    float scale, dropout;
} sw_attention_arguments;

#endif
