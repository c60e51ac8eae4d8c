/* Jobs of the tiny model on described hosts, and the planner's passes run one at a time. Neither needs StarPU
 * or MPI. */
#ifndef SW_TESTS_PLANNER_DESCRIBED_H
#define SW_TESTS_PLANNER_DESCRIBED_H

#include "tests/unit/fixture.h"

/* What is left at zero gets a default: one rank, one host, a sample for each rank and four blocks. */
typedef struct description {
    const char *settings, *mesh;
    int n_ranks, n_hosts; /* The ranks are dealt to the hosts in turn. */
    int64_t batch;
    int n_blocks;
    const char *optimizer;
    sw_graph
        *graph; /* It takes the tiny model's place, and keeps its device's grain. forget_job() destroys it. */
} description;

typedef struct described {
    sw_settings *settings;
    sw_graph *graph;
    sw_rank_order *order;
    sw_job job;
} described;

void describe_job(description wanted, described *d);
void forget_job(described *d);

/* These are the results of the passes for one rank's training step. */
typedef struct passes {
    sw_choice choice;
    sw_program programs[SW_N_ROUTINES];
    sw_sharding sharding;
    sw_step_schedule schedules[SW_N_ROUTINES];
    sw_tiled tiled;
    sw_routed routed;
    sw_grouped grouped;
    sw_allocation allocation;
} passes;

/* Runs the passes up to `last`, without their checkers. */
void run_passes(const sw_job *job, int rank, sw_choice choice, sw_planner_pass last, passes *p);
void forget_passes(passes *p);

/* Returns what `plan --dump` prints. The caller frees it. */
char *printout(const sw_job *job, sw_choice choice, sw_planner_pass pass);

/* Sets `place` to `value`, requires that the checker then fails with these words, and restores the place. */
#define CHECK_CAUGHT(place, value, checker, words)                                                           \
    do {                                                                                                     \
        __typeof__(place) before = (place);                                                                  \
        REQUIRE_OK(checker);                                                                                 \
        (place) = (value);                                                                                   \
        CHECK_FAILS(checker, SW_ERR_STATE, words);                                                           \
        (place) = before;                                                                                    \
    } while (0)

#endif
