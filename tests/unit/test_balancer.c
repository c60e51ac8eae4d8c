/* The controller of adaptive shares, on made-up ranks whose times have seeded noise. */
#include "tests/harness.h"

#include "base/random.h"
#include "tasks/trainer/balancer.h"

#include <math.h>

enum { MOST_RANKS = 64, LAG = 3 };

/* As in a trainer, a step's loads decide the shares of the third step after it. */
typedef struct cluster {
    int n_ranks;
    double sample_s, fixed_s; /* at full speed */
    double slowness[MOST_RANKS];
    double noise; /* each time is off by up to this fraction */

    sw_balancer balancer;
    int64_t firsts[MOST_RANKS + 1];
    sw_load loads[LAG][MOST_RANKS];
    int64_t n_steps, n_changes;
    double total_s;
} cluster;

static void start(cluster *c, int n_ranks, int64_t batch, double noise)
{
    *c = (cluster){n_ranks, .sample_s = 0.25, .fixed_s = 0.05, .noise = noise};
    for (int rank = 0; rank < n_ranks; rank++) {
        c->slowness[rank] = 1;
        c->firsts[rank + 1] = sw_part(batch, n_ranks, rank).end;
    }
    CU_ASSERT_FATAL(sw_balancer_create(&c->balancer, n_ranks, c->firsts, 1, sw_min(2 * c->firsts[1], batch)));
}

static int64_t share_of(const cluster *c, int rank)
{
    return c->firsts[rank + 1] - c->firsts[rank];
}

static void play_step(cluster *c)
{
    sw_load *loads = c->loads[c->n_steps % LAG];
    double step_s = 0;
    for (int rank = 0; rank < c->n_ranks; rank++) {
        double draw = sw_random_unit((uint64_t)c->n_steps, (uint64_t)rank);
        double slowness = c->slowness[rank] * (1 + c->noise * (2 * draw - 1)), n = (double)share_of(c, rank);
        loads[rank] = (sw_load){n, n * c->sample_s * slowness, c->fixed_s * slowness};
        step_s = fmax(step_s, loads[rank].samples_s + loads[rank].fixed_s);
    }
    c->total_s += step_s;
    if (++c->n_steps >= LAG)
        sw_balancer_observe(&c->balancer, c->loads[c->n_steps % LAG]);

    int64_t before[MOST_RANKS + 1];
    memcpy(before, c->firsts, sizeof before);
    sw_balancer_divide(&c->balancer, c->firsts);
    c->n_changes += memcmp(before, c->firsts, sizeof before) != 0;
    CU_ASSERT_FATAL(c->firsts[c->n_ranks] == before[c->n_ranks]);
    for (int rank = 0; rank < c->n_ranks; rank++)
        if (share_of(c, rank) < 0 || share_of(c, rank) > c->balancer.most_units)
            CU_FAIL_FATAL("a share is out of bounds");
}

/* Returns the mean time of these steps. */
static double play(cluster *c, int n_steps)
{
    c->total_s = 0;
    for (int i = 0; i < n_steps; i++)
        play_step(c);
    return c->total_s / n_steps;
}

static cluster c;

TEST(work_leaves_a_rank_that_slows_down_and_returns_when_it_recovers)
{
    start(&c, 2, 8, 0.03);
    play(&c, 20);
    c.slowness[1] = 3;
    play(&c, 4);
    CU_ASSERT_EQUAL(share_of(&c, 1), 2);
    play(&c, 100);
    c.slowness[1] = 1;
    play(&c, 4);
    CU_ASSERT_EQUAL(share_of(&c, 1), 4);
    play(&c, 100);
    CU_ASSERT_EQUAL(c.n_changes, 2);
    sw_balancer_free(&c.balancer);
}

TEST(noise_and_hiccups_move_no_work)
{
    for (int n_ranks = 2; n_ranks <= MOST_RANKS; n_ranks *= 2) {
        start(&c, n_ranks, INT64_C(32) * n_ranks, 0.08);
        for (int i = 0; i < 10; i++) {
            play(&c, 50);
            c.slowness[i % n_ranks] = 20;
            play(&c, 1);
            c.slowness[i % n_ranks] = 1;
        }
        CHECK(c.n_changes == 0, "%d ranks changed %lld times", n_ranks, (long long)c.n_changes);
        sw_balancer_free(&c.balancer);
    }
}

TEST(short_steps_are_measured_together)
{
    start(&c, 2, 8, 0);
    c.sample_s = 1e-4, c.fixed_s = 0;
    play(&c, 1000);
    c.slowness[1] = 3;
    play(&c, 10);
    c.slowness[1] = 1;
    play(&c, 1000);
    CU_ASSERT_EQUAL(c.n_changes, 0);
    c.slowness[1] = 3;
    play(&c, 1000);
    CU_ASSERT_EQUAL(share_of(&c, 1), 2);
    sw_balancer_free(&c.balancer);
}

TEST(a_small_difference_is_followed_once_it_lasts)
{
    start(&c, 2, 128, 0.01);
    play(&c, 20);
    c.slowness[0] = 1.15;
    play(&c, 6);
    CU_ASSERT_EQUAL(c.n_changes, 0);
    play(&c, 6);
    CHECK(share_of(&c, 0) >= 59 && share_of(&c, 0) <= 60, "it has %lld", (long long)share_of(&c, 0));
    c.slowness[0] = 1;
    play(&c, 12);
    CU_ASSERT_EQUAL(share_of(&c, 0), 64);
    sw_balancer_free(&c.balancer);
}

TEST(the_update_does_not_shrink_with_the_share)
{
    start(&c, 2, 8, 0);
    c.fixed_s = 0.5;
    c.slowness[1] = 3;
    play(&c, 10);
    CU_ASSERT_EQUAL(share_of(&c, 1), 1);
    sw_balancer_free(&c.balancer);
}

/* Returns the least time that any division takes, by giving each sample to the rank that is done soonest. */
static double least_step_s(int64_t batch)
{
    int64_t counts[MOST_RANKS] = {0};
    double done_s = 0;
    for (int64_t i = 0; i < batch; i++) {
        int soonest = 0;
        done_s = INFINITY;
        for (int rank = 0; rank < c.n_ranks; rank++) {
            double time_s = c.slowness[rank] * (c.fixed_s + (double)(counts[rank] + 1) * c.sample_s);
            if (counts[rank] < c.balancer.most_units && time_s < done_s) {
                soonest = rank;
                done_s = time_s;
            }
        }
        counts[soonest]++;
    }
    return done_s;
}

TEST(random_clusters_settle_near_their_best_division)
{
    for (uint64_t seed = 0; seed < 100; seed++) {
        int n_ranks = 2 + (int)(sw_random(seed, 100) % (MOST_RANKS - 1));
        int64_t batch = 1 + (int64_t)(sw_random(seed, 101) % 300);
        start(&c, n_ranks, batch, 0);
        for (int rank = 0; rank < n_ranks; rank++)
            c.slowness[rank] = 1 + 3 * sw_random_unit(seed, (uint64_t)rank);
        play(&c, 100); /* Ranks that start without a sample get their first one by one. */
        double ratio = play(&c, 200) / least_step_s(batch);
        CHECK(ratio < 1.04 * 1.02, "seed %d takes %g of the least", (int)seed, ratio);
        sw_balancer_free(&c.balancer);
    }
}

TEST(a_rank_without_samples_gets_them_back_at_little_cost)
{
    start(&c, 2, 8, 0);
    c.slowness[1] = 12;
    play(&c, 6);
    CU_ASSERT_EQUAL(share_of(&c, 1), 0);
    double ratio = play(&c, 1000) / (c.fixed_s + 8 * c.sample_s);
    CHECK(ratio > 1 && ratio < 1.021, "probing takes %g of the time without it", ratio);
    c.slowness[1] = 1;
    play(&c, 50);
    CU_ASSERT_EQUAL(share_of(&c, 1), 4);
    sw_balancer_free(&c.balancer);
}
