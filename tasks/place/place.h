/* The Place pass decides how each parameter is stored, and which rank owns which of its rows.
 *
 * A unit's parameters lie end to end in flat parameters of about one matrix each. Every flat parameter is cut
 * between rows into one shard for each owner. A collective carries whole flat parameters, so every link
 * carries its share of it, and each shard is one contiguous message that needs no packing or padding.
 *
 *   parameters  | gain | weight                                  | bias |
 *   shards      | rank 0          | rank 1          | rank 2            |
 *   blocks      |                 |                 |                   |  as rank 1 cuts the gradient
 *   pieces      |      |          |                 |            |      |
 *
 * A bucket is what is gathered into one buffer. That is the whole flat parameter, except for a large table,
 * which has a bucket for each slab. All ranges of elements count from the start of the flat parameter.
 *
 * In a job with accelerators, cuts fall on multiples of 8 rows or more. Where it costs little, the shards are
 * also made equal by padding after the last member, as NCCL's all-gather needs. */
#ifndef SW_TASKS_PLACE_PLACE_H
#define SW_TASKS_PLACE_PLACE_H

#include "tasks/place/process_group.h"

#include <stdio.h>

/* So many elements of any type are a multiple of 16 bytes, which is what an accelerator loads at once. */
enum { SW_ALIGNED_ELEMENTS = 8 };

typedef enum sw_residence {
    SW_NEVER_GATHERED, /* No op needs the whole of it. */
    SW_RESHARDED,      /* It is gathered for a visit, and freed afterwards. */
    SW_STAYS_GATHERED, /* It is gathered once a step, or once for all if it is frozen. */
} sw_residence;

/* The storage descriptor of a parameter. The later passes read these facts from it, and not from the job. */
typedef struct sw_storage {
    const sw_process_group *owners;                 /* The ranks that shard it. */
    const sw_process_group *replicas;               /* The ranks that own the same rows as this one. */
    sw_dtype master_type, gathered_type, wire_type; /* The last is the gradient's, between ranks. */
    sw_residence residence;
    bool is_trainable;
    bool is_offloaded;           /* Its gradient goes to the host, which updates it. */
    bool is_looked_up_at_owners; /* Ids go to its owners, and only the rows that they name come back. */
} sw_storage;

typedef struct sw_placed_parameter {
    sw_storage storage;
    const struct sw_flat_parameter *flat;
    sw_range elements;
    sw_stripe stripe; /* The part of the parameter that those elements hold, under tensor parallelism. */
    int64_t width;    /* The elements in a row. */
    sw_range buckets, pieces;
} sw_placed_parameter;

/* Its members have equal storage descriptors. */
typedef struct sw_flat_parameter {
    const sw_storage *storage;
    int32_t unit;
    int64_t size;
    sw_placed_parameter **members;
    int64_t n_members;
    sw_range buckets;
    double rounding; /* Shards of few rows end at a row's start if they reach less than this far into it. */
    bool is_aligned; /* It is cut for tensor cores. */

    /* Unless this is 0, each owner has room for so many elements. The last may have fewer, or none. */
    int64_t equal_shard_elements;
} sw_flat_parameter;

typedef struct sw_bucket {
    const sw_flat_parameter *flat;
    sw_range elements, own;
    /* The length that it would have if the parts along "tensor" were equal. Collectives are formed by this
     * length, so that all ranks form the same ones. */
    int64_t even_elements;
    sw_range blocks, pieces;
} sw_bucket;

/* A bucket's gradient has up to three blocks, each with a buffer of its own: this rank's shard, and what lies
 * before and after that. */
typedef struct sw_block {
    int64_t bucket;
    sw_range elements;
    bool own;
} sw_block;

/* A piece is what one parameter has of one block. */
typedef struct sw_piece {
    int64_t parameter, block;
    sw_range elements, rows;
} sw_piece;

typedef struct sw_sharding {
    sw_process_group *groups;        /* These are indexed by sw_dims. */
    sw_placed_parameter *parameters; /* These are in the graph's order. */
    sw_placed_parameter **members;   /* These are in the order of the flat parameters. */
    SW_LIST(sw_flat_parameter) flats;
    SW_LIST(sw_bucket) buckets;
    SW_LIST(sw_block) blocks;
    SW_LIST(sw_piece) pieces;
} sw_sharding;

/* Places the parameters of `graph`, which is the job's or this rank's part of it. `program` must do all that
 * the job can be asked for. Free the result even after a failure. */
sw_status sw_place_parameters(const sw_job *job, const sw_graph *graph, const sw_program *program, int rank,
                              const sw_choice *choice, sw_sharding *sharding);
void sw_sharding_free(sw_sharding *sharding);

sw_status sw_sharding_check(const sw_sharding *sharding);
void sw_sharding_print(const sw_job *job, const sw_sharding *sharding, FILE *out);

/* ---- Queries ---- */

/* Returns where an owner's shard starts. One past the last owner gives the flat parameter's size. */
int64_t sw_shard_start(const sw_flat_parameter *flat, int owner);

/* Returns the owners from the first to the last that have any of a parameter's rows. */
sw_range sw_holders_of(const sw_placed_parameter *parameter);

sw_range sw_own_blocks(const sw_sharding *sharding, const sw_bucket *bucket);
sw_range sw_buckets_of(const sw_sharding *sharding, int64_t parameter, sw_range rows);

/* Returns the rows of a weight or a gradient that an op is about. */
sw_range sw_op_rows(const sw_program_op *op, sw_tensor_type type);

/* Says whether an op is a look-up, or its backward pass, that the table's owners do. */
bool sw_is_lookup_at_owners(const sw_sharding *sharding, const sw_program *program, const sw_program_op *op);

/* Returns the elements that a buffer needs in order to gather a bucket, with any padding. */
static inline int64_t sw_gathered_elements(const sw_bucket *bucket)
{
    const sw_flat_parameter *flat = bucket->flat;
    return sw_max(sw_length(bucket->elements),
                  flat->equal_shard_elements * flat->storage->owners->peers.size);
}

static inline sw_range sw_owned_by(const sw_flat_parameter *flat, int owner, sw_range elements)
{
    return sw_overlap(elements, (sw_range){sw_shard_start(flat, owner), sw_shard_start(flat, owner + 1)});
}

static inline sw_range sw_elements_of_rows(const sw_placed_parameter *parameter, sw_range rows)
{
    return (sw_range){parameter->elements.begin + rows.begin * parameter->width,
                      parameter->elements.begin + rows.end * parameter->width};
}

/* Elements that lie outside the parameter are left out. */
static inline sw_range sw_rows_of_elements(const sw_placed_parameter *parameter, sw_range elements)
{
    elements = sw_overlap(elements, parameter->elements);
    return (sw_range){(elements.begin - parameter->elements.begin) / parameter->width,
                      (elements.end - parameter->elements.begin) / parameter->width};
}

#endif
