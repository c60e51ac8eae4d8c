/* A job: everything that a plan is a function of, the same on every rank unless noted. Plain data. */
#ifndef SW_TASKS_PROGRAM_JOB_H
#define SW_TASKS_PROGRAM_JOB_H

#include <shardweave/trainer.h>

#include "codelets/optimizers/optimizer.h"
#include "mesh/mesh.h"
#include "settings/config.h"
#include "tasks/graph/graph.h"

/* How one group of parameters is updated. */
typedef struct sw_parameter_group {
    sw_optimizer optimizer;
    sw_optimizer stand_in; /* for the parameters that it cannot take */
} sw_parameter_group;

/* How one parameter is. */
typedef struct sw_membership {
    const sw_optimizer *optimizer;
    size_t group;
    bool stands_in;
    sw_shape shape;
} sw_membership;

/* Sizes that cut the model up. They are part of the layout, so they are not settings. */
typedef struct sw_grain {
    int64_t slab_elements;   /* of a table that can be used a part at a time */
    int64_t bucket_elements; /* smaller parameters travel together */
    int64_t logit_elements;  /* in one tile of the loss */

    /* These three cut a CPU's work. */
    int64_t tile_rows;     /* A tile is no shorter than this, where slices can occupy the workers instead. */
    int64_t slice_flops;   /* A slice takes at least as long as a product of this size. */
    int64_t long_sequence; /* From this length on, the query heads of a group go to different slices. */

    /* These two are the cost model by which collectives are routed. */
    int64_t message_bytes;  /* A message takes as long to start as this many bytes take to travel. */
    int64_t round_messages; /* Waiting for a round takes as long as starting this many messages. */

    /* Shards are aligned for tensor cores, a unit is gathered at once, and a host's ranks send directly. */
    bool is_for_accelerators;
} sw_grain;

/* A job takes the first if all its ranks compute on CPUs, and the second if any has an accelerator. */
extern const sw_grain sw_default_grain, sw_accelerator_grain;

/* What a job knows of its samples if they are packed; otherwise it is zeroed. See packing.h. */
typedef struct sw_packing {
    int64_t longest;
    int64_t most_samples; /* of a rank in one micro-batch */
    double position_flops, target_flops, flops_per_length;

    struct sw_packed_sample *expected; /* batch after batch */
    int64_t n_expected;
    double mean_length;     /* of the sample that a position lies in */
    double target_fraction; /* of the positions */

    /* Of the fullest share: the positions in an average batch, and in one that few exceed. */
    double mean_positions;
    int64_t most_positions;
} sw_packing;

/* These are means over a graph's linear layers, for one sample. */
typedef struct sw_typical_product {
    double flops, rows;
} sw_typical_product;

typedef struct sw_job {
    const sw_graph *graph;
    sw_grid grid;
    int64_t batch;
    sw_packing packing;    /* if samples are packed, the shares and the micro-batch below count positions */
    bool mesh_is_open;     /* nobody has chosen the grid */
    double *shares;        /* by rank: its weight in the batch; NULL for equal ones */
    double *shard_weights; /* likewise, in the shards */

    bool wants_adaptive_shares; /* the shares above are then those that it starts with; see sw_job_adapts() */

    /* The rough rate of the link between hosts, if it was measured and is slower than the nominal one, or 0.
     */
    double slow_link_bytes_per_s;

    /* What follows from those */
    sw_dims batch_dims;     /* along which ranks split the batch */
    int64_t *first_samples; /* the i-th of those has the samples [first_samples[i], first_samples[i + 1]) */
    int64_t most_samples;   /* that any of them has */
    sw_dims *sharded_over;  /* by parameter */
    bool *divided;          /* by parameter: each rank along "tensor" stores its part alone */

    uint64_t seed;
    bool has_collectives; /* of the graph's own; the shapes of its results may then differ by rank */

    bool training;
    sw_parameter_group *groups; /* the groups', and last that of the other parameters */
    size_t n_groups;
    sw_membership *memberships; /* by parameter */
    double clip_norm, clip_value;

    sw_dtype compute_type; /* of gathered weights and of the products' operands */
    sw_dtype wire;         /* of gradients in transit */
    int64_t micro_batch;   /* or SW_AUTO */
    sw_grain grain;

    /* The workers that each rank's work is cut for. See tiles.c. */
    int64_t most_tiles;
    double *tiles; /* by rank; NULL if all have the most */
    sw_typical_product typical_product;

    /* This rank's own */
    const sw_config *config;
    const sw_device *device;
    int n_workers; /* that share the device's work: an accelerator is one */
    int n_cpu_workers;
    bool offloads;        /* the optimizer's work and state, from the accelerator to the host */
    bool stages_messages; /* some messages pass from the accelerator through the host */

    /* Bounds on a plan that will not run. 0 is none. */
    int64_t most_list_bytes; /* beyond which planning stops, and the plan `is_too_large` */
} sw_job;

/* What the memory budget decides. Only the micro-batch changes the results' bits. */
typedef struct sw_choice {
    int64_t micro_batch, prefetch;
    int64_t reshard; /* the first so many units do */
    sw_recompute recompute;
} sw_choice;

/* Checks the options and works out the job, as if every rank were like this one. `world` is the plain grid of
 * all ranks, whose rank order must outlive the job. Free it even after a failure. */
sw_status sw_job_init(sw_job *job, sw_graph *graph, const sw_trainer_options *options,
                      const sw_config *config, sw_grid world, int n_cpu_workers);
void sw_job_free(sw_job *job);

/* Sets `compute_type`, and with it the default for `wire`. */
void sw_job_set_precision(sw_job *job, bool bf16);

/* Sets `grain`. All ranks must pass the same answer. */
void sw_job_set_grain(sw_job *job, bool any_rank_has_accelerator);

/* Write one line each: what the bits depend on, and the settings that repeat a choice. */
void sw_job_describe_layout(const sw_job *job, const sw_choice *choice, char *text, size_t capacity);
void sw_job_describe_choice(const sw_job *job, const sw_choice *choice, char *text, size_t capacity);

/* Returns the host memory that a rank needs for the copies of values that callbacks read. */
int64_t sw_callbacks_bytes(const sw_job *job);

/* ---- room.c ---- */

/* An adaptive share grows to at most this many times the largest initial one. */
enum { SW_MOST_GROWTH = 2 };

/* Says whether the shares change during the run. That takes training steps, and more than one share. */
bool sw_job_adapts(const sw_job *job);

/* Says whether a step may have more than one micro-batch, and returns the most that it may have. */
bool sw_job_repeats(const sw_job *job, const sw_choice *choice);
int64_t sw_job_most_micro_batches(const sw_job *job, const sw_choice *choice);

/* Return the most samples that any share, or one share, has in a step. For packed samples they return the
 * positions that few batches exceed. */
int64_t sw_job_share_limit(const sw_job *job);
int64_t sw_job_step_room(const sw_job *job, int share);

/* Returns the samples that a share's micro-batch has room for, unless samples are packed. */
int64_t sw_job_room(const sw_job *job, const sw_choice *choice, int share);

/* Padded samples fill the room from its start, so the tiles of spare room are usually empty. This returns how
 * many equal parts the room has, each of which must be cut for all of the workers. */
int64_t sw_job_parts_of_room(const sw_job *job, const sw_choice *choice, int share);

/* ---- arrangement.c ---- */

/* Sets the shares and the shard weights that the options or the settings list for the job's grid. */
sw_status sw_job_take_weights(sw_job *job, const sw_trainer_options *options);

/* Puts the job on a grid, with the weights that it has. */
sw_status sw_job_arrange(sw_job *job, sw_grid grid);

/* Divides the batch between the ranks of the job's grid, and replaces `first_samples` with the result. */
sw_status sw_job_share_batch(sw_job *job);

/* For each index along some dimensions, the least of its ranks' values. */
void sw_least_along(const sw_grid *grid, sw_dims dims, const double *by_rank, double *by_index);

/* How many ways the batch is split, and how many ranks along "tensor" have each share. */
int sw_job_n_shares(const sw_job *job);
int sw_job_n_parts(const sw_job *job);

/* The lowest of the ranks that have this one's samples. */
int sw_job_first_part(const sw_job *job, int rank);

/* Returns which share of the batch a rank has. Ranks along "tensor" have the same one. */
int sw_job_share_index(const sw_job *job, int rank);
sw_range sw_job_share(const sw_job *job, int index);
sw_range sw_job_samples(const sw_job *job, int rank);
int64_t sw_job_most_samples(const sw_job *job);

static inline bool sw_job_packs(const sw_job *job)
{
    return job->packing.longest > 0;
}

/* The bounds of a choice's micro-batch. Where the options or the settings name one, both are that. */
int64_t sw_job_smallest_micro_batch(const sw_job *job);
int64_t sw_job_largest_micro_batch(const sw_job *job);

/* Returns how far beyond the largest it may grow, so that adaptive shares need no further micro-batch. */
int64_t sw_job_roomiest_micro_batch(const sw_job *job);

/* Every rank takes part in the same number of micro-batches, with samples or without. If samples are packed,
 * that depends on the batch, and this is what a large one takes. Adaptive shares start with this many. */
int64_t sw_job_n_micro_batches(const sw_job *job, const sw_choice *choice);

/* Returns the samples that a share has in one of `n` micro-batches, unless samples are packed. None is larger
 * than the first. */
sw_range sw_job_micro_batch(const sw_job *job, int share, int64_t index, int64_t n);

/* ---- tiles.c ---- */

/* Sets the tiles from the options or the settings. Without those, each rank gets as many as this one has
 * workers. The job needs its grid. */
sw_status sw_job_take_tiles(sw_job *job, const sw_trainer_options *options);

/* Says whether the tiles follow the ranks' workers, as neither the options nor the settings give them. */
bool sw_job_tiles_are_open(const sw_job *job, const sw_trainer_options *options);

/* Takes over an array with each rank's tiles. */
void sw_job_set_tiles(sw_job *job, double *by_rank);

/* Appends the tiles as SHARDWEAVE_TILES takes them. A list that would crowd out the rest of its line becomes
 * "auto" as a setting, and otherwise a digest. */
void sw_job_describe_tiles(const sw_job *job, bool as_setting, char *text, size_t capacity);

/* Returns the number of workers that the work of the ranks with this share of the batch is cut for. */
int64_t sw_job_workers_cut_for(const sw_job *job, int share);

/* Returns how many tiles those ranks cut a micro-batch of so many samples into. Where that is fewer than the
 * workers, slices make up the rest. */
int64_t sw_job_count_tiles(const sw_job *job, int share, int64_t samples);

static inline const char *sw_float_name(sw_dtype dtype)
{
    return dtype == SW_BF16 ? "bf16" : "fp32";
}

#endif
