/* Who owns which rows, and in what portions parameters travel. Plain data.
 *
 * A unit's parameters lie end to end in a bank, which is cut between rows into one run for each rank. So a
 * shard of a parameter is a run of its rows, maybe all or none, and whatever a rank owns of any stretch of a
 * bank is one contiguous message: nothing is packed or padded.
 *
 *   bank     | gain | weight                       | bias | weight            |
 *   owners   | rank 0               | rank 1                    | rank 2      |
 *   buckets  |                                            |                   |  gathered into one buffer
 *   blocks   |                      |                     |     |             |  of gradient, on rank 1
 *   pieces   |      |               |              |      |     |             |  of a parameter and a block
 *
 * Spans count elements from the start of the bank. */
#ifndef SW_TASKS_PLAN_SHARDING_H
#define SW_TASKS_PLAN_SHARDING_H

#include "tasks/program/job.h"

typedef struct sw_bank {
    int32_t unit;
    bool trainable;
    int64_t size;
    sw_peers owners;
    sw_peers replicas; /* that own the same rows as this rank */
    int64_t *cuts;     /* owner i has [cuts[i], cuts[i + 1]) */
} sw_bank;

typedef struct sw_bucket {
    const sw_bank *bank;
    sw_range span, own;
    int64_t even_elements; /* its length if parts along "tensor" were equal; whatever orders collectives goes
                              by this */
    sw_range blocks, pieces;
} sw_bucket;

/* All this rank's own, or all others'. Workers can sum into different blocks at once. */
typedef struct sw_block {
    int64_t bucket;
    sw_range span;
    bool own;
} sw_block;

typedef struct sw_piece {
    int64_t parameter, block;
    sw_range span, rows;
} sw_piece;

typedef struct sw_placement {
    size_t bank;
    sw_range span;
    sw_stripe stripe;                  /* of the parameter, that the span holds */
    int64_t width;                     /* of a row */
    int64_t even_elements, even_width; /* as a bucket's */
    sw_range buckets, pieces;
} sw_placement;

typedef struct sw_sharding {
    SW_LIST(sw_bank) banks;
    SW_LIST(sw_bucket) buckets;
    SW_LIST(sw_block) blocks;
    SW_LIST(sw_piece) pieces;
    sw_placement *placements; /* by parameter */
} sw_sharding;

/* Only parameters that `program` has a gradient for are trainable. Free it even after a failure. */
sw_status sw_sharding_build(const sw_job *job, const sw_graph *graph, const sw_program *program, int rank,
                            sw_sharding *sharding);
void sw_sharding_free(sw_sharding *sharding);

sw_range sw_own_blocks(const sw_sharding *sharding, const sw_bucket *bucket);

static inline sw_range sw_owned_by(const sw_bank *bank, int owner, sw_range span)
{
    return sw_overlap(span, (sw_range){bank->cuts[owner], bank->cuts[owner + 1]});
}

/* Between a parameter's rows and the part of a span that lies in it. */
static inline sw_range sw_span_of_rows(const sw_placement *placement, sw_range rows)
{
    return (sw_range){placement->span.begin + rows.begin * placement->width,
                      placement->span.begin + rows.end * placement->width};
}

static inline sw_range sw_rows_of_span(const sw_placement *placement, sw_range span)
{
    span = sw_overlap(span, placement->span);
    return (sw_range){(span.begin - placement->span.begin) / placement->width,
                      (span.end - placement->span.begin) / placement->width};
}

#endif
