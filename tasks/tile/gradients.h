/* Gradients, from the first term of their sums to the norm.
 *
 * A rank adds its own rows straight to its gradient shard, and the others' to blocks that it sends away when
 * a unit's backward pass has no more to add. The owner adds what arrives before anything else is added to
 * those rows. So the order of every sum is fixed by the layout alone. */
#ifndef SW_TASKS_TILE_GRADIENTS_H
#define SW_TASKS_TILE_GRADIENTS_H

#include "tasks/tile/tiler.h"

/* This is a bucket's gradient on its way to its owners, or between their replicas. */
typedef struct sw_reduction {
    int64_t visit, bucket;
    bool is_final; /* The micro-batch adds nothing more to this bucket. */
} sw_reduction;

typedef struct sw_gradients {
    /* These follow from the program and the schedule. */
    sw_range *completed; /* For each op, these entries of `closed` are the buckets that its unit is done with.
                          */
    SW_LIST(int64_t) closed;
    int64_t *last_ops;     /* For each bucket, this is the last op that adds to it. */
    sw_when when;          /* Gradients go to their owners in these micro-batches. */
    int64_t n_outlasting;  /* So many visits' gradients may travel while the next micro-batch begins. */
    int64_t last_backward; /* This is the last visit with a backward pass. */

    /* These are about the action at hand. */
    int64_t visit;
    bool sends_at_once;
    bool is_within_table; /* Some of a table's buckets are complete, and wait to leave with the rest. */

    struct sw_bucket_gradient {
        bool is_for_peers; /* It has parts that must be sent. */
        bool is_reducing;
    } * buckets;
    struct sw_block_gradient {
        sw_buffer_id buffer, squares;
        sw_view outgoing;
        int64_t payload; /* This is its latest reduce-scatter's. */
    } * blocks;
    bool *is_written; /* For each piece, this says whether it holds a sum. */

    SW_LIST(sw_reduction) reductions, replications;
    size_t n_sent, n_accumulated, n_replicated;
} sw_gradients;

/* ---- gradients.c ---- */

bool sw_gradients_create(sw_tiler *t);
void sw_gradients_destroy(sw_tiler *t);

/* Returns the buckets of an operand of `op` if it is a gradient, and otherwise none. */
sw_range sw_gradient_buckets(const sw_tiler *t, const sw_program_op *op, const sw_operand *operand);

/* Returns rows of a piece's gradient, for adding to. */
sw_view sw_gradient_view(sw_tiler *t, sw_tag tag, int64_t piece, sw_range rows);

/* These two return a gradient without regard to what it holds. */
sw_view sw_piece_gradient(sw_tiler *t, int64_t piece, sw_range elements, sw_mode mode);
sw_view sw_block_gradient(const sw_tiler *t, int64_t block, sw_mode mode);

void sw_zero_if_unwritten(sw_tiler *t, sw_tag tag, int64_t piece);

/* ---- reduce_scatter.c ---- */

/* Every rank calls these alike: before an action that computes, and before and after each of its ops. */
void sw_gradients_enter(sw_tiler *t, const sw_action *action);
void sw_open_gradients(sw_tiler *t);
void sw_close_gradients(sw_tiler *t);

void sw_add_reduce_scatter(sw_tiler *t, int64_t up_to_visit);
void sw_add_accumulation(sw_tiler *t, const sw_action *action);

/* ---- replicas.c ---- */

/* Starts the sum over replicas of a bucket whose shard has all the terms of the ranks that shard it. */
void sw_complete_gradient(sw_tiler *t, int64_t index);

/* Finishes the sums that were started up to a visit. */
void sw_add_replica_sums(sw_tiler *t, int64_t up_to_visit);

#endif
