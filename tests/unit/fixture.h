/* A small transformer whose sizes divide by nothing, and the means to train it under given settings. */
#ifndef SW_TESTS_UNIT_FIXTURE_H
#define SW_TESTS_UNIT_FIXTURE_H

#include <shardweave.h>

#include "tasks/trainer/trainer.h"
#include "tests/harness.h"

enum { TINY_VOCABULARY = 211, TINY_LENGTH = 7, TINY_WIDTH = 10, TINY_BATCH = 5, TINY_STEPS = 3 };

/* Cuts the tiny model's table into slabs, its units into buckets and its loss into tiles. */
extern const sw_grain tiny_grain;

sw_graph *tiny_model(int n_blocks, double dropout);

/* "NAME=value NAME=value", on top of the defaults. */
sw_settings *settings_from(const char *assignments);

/* Of all the job's ranks, or of this one alone. Shares are equal unless a test says otherwise: by default
 * they would follow how the machine's cores divide between the ranks. */
sw_context *context_with(const char *assignments, bool alone);

/* This rank's part of a step's batch, with some targets ignored. */
typedef struct tiny_batch {
    int32_t ids[TINY_BATCH * TINY_LENGTH], targets[TINY_BATCH * TINY_LENGTH];
    const void *inputs[2];
} tiny_batch;

void tiny_batch_fill(tiny_batch *batch, const sw_trainer *trainer, int64_t n_samples, int step);

/* All parameters, end to end. Returns how many elements they have. */
size_t read_all_weights(sw_trainer *trainer, float *weights, size_t capacity);

typedef struct training {
    const char *settings;
    bool alone;
    const char *mesh;
    sw_trainer_options options; /* what is left at zero gets the fixture's own default */
    const sw_grain *grain;
    void (*tamper)(sw_plan *plan);
    void (*before_step)(sw_trainer *trainer, int step); /* the evaluation counts as one */
} training;

typedef struct outcome {
    double losses[TINY_STEPS + 1], norms[TINY_STEPS]; /* the last loss is an evaluation's */
    float weights[8192];
    size_t n_weights;
} outcome;

/* Steps with dropout and clipping, two in flight, the second on a short batch. */
void train_tiny(training how, outcome *result);

bool same_bits(const outcome *a, const outcome *b);

/* The largest relative difference in a loss, a norm or the vector of weights. NaN counts as infinite. */
double difference(const outcome *a, const outcome *b);

#endif
