/* Initialisers have the moments that their formulas give, and depend on positions alone. */
#include "tests/unit/fixture.h"

#include "base/random.h"
#include "tasks/graph/init.h"

#include <math.h>

enum { OUT = 100, IN = 50, TAPS = 8, N = OUT * IN * TAPS };

static void check_moments(const char *what, sw_init init, double mean, double deviation, double low,
                          double high)
{
    static float all[N];
    float some[7];
    uint64_t seed = 3;
    sw_graph *graph = NULL;
    REQUIRE_OK(sw_graph_create(&graph));
    sw_value *parameter = sw_parameter(graph, "w", SW_SHAPE(OUT, IN, TAPS), init);
    REQUIRE_OK(sw_graph_status(graph));
    REQUIRE_OK(sw_init_check(parameter));
    REQUIRE_OK(sw_initial_values(&seed, parameter, 0, N, all));
    REQUIRE_OK(sw_initial_values(&seed, parameter, 1001, SW_COUNT(some), some));
    CHECK(memcmp((char *)some, (char *)(all + 1001), sizeof some) == 0, "%s depends on the shard", what);
    double sum = 0, squares = 0;
    bool within = true;
    for (int i = 0; i < N; i++) {
        sum += all[i];
        squares += pow(all[i] - mean, 2);
        within &= all[i] >= (float)low && all[i] <= (float)high;
    }
    CHECK(within && fabs(sum / N - mean) < 4 * deviation / sqrt(N) &&
              fabs(sqrt(squares / N) / deviation - 1) < 0.025,
          "%s has the mean %g and the deviation %g, not %g and %g", what, sum / N, sqrt(squares / N), mean,
          deviation);
    sw_graph_destroy(graph);
}

TEST(xavier_and_kaiming_scale_by_the_fans)
{
    double in = 2 / sqrt(IN * TAPS), out = 2 / sqrt(OUT * TAPS), both = 2 * sqrt(2.0 / ((IN + OUT) * TAPS));
    check_moments("xavier normal", sw_init_xavier_normal(2), 0, both, -INFINITY, INFINITY);
    check_moments("xavier uniform", sw_init_xavier_uniform(2), 0, both, -sqrt(3) * both, sqrt(3) * both);
    check_moments("kaiming normal", sw_init_kaiming_normal(2, SW_FAN_OUT), 0, out, -INFINITY, INFINITY);
    check_moments("kaiming uniform", sw_init_kaiming_uniform(2, SW_FAN_IN), 0, in, -sqrt(3) * in,
                  sqrt(3) * in);
}

TEST(normal_draws_are_box_and_mullers)
{
    static float all[N];
    uint64_t seed = 3, key = sw_random_named(sw_random_named(seed, "init"), "w");
    sw_graph *graph = NULL;
    REQUIRE_OK(sw_graph_create(&graph));
    REQUIRE_OK(
        sw_initial_values(&seed, sw_parameter(graph, "w", SW_SHAPE(N), sw_init_normal(0, 1)), 0, N, all));
    double worst = 0;
    for (int i = 0; i < N; i++) {
        uint64_t bits = sw_random(key, (uint64_t)i / 2);
        double radius = sqrt(-2 * log((float)((bits >> 32) + 1) * 0x1p-32)),
               angle = (uint32_t)bits * 0x1p-31 * M_PI;
        worst = fmax(worst, fabs(all[i] - radius * (i % 2 ? sin(angle) : cos(angle))) / radius);
    }
    CHECK(worst < 0x1p-21, "a draw is off by %g of its radius", worst);
    sw_graph_destroy(graph);
}

static double density(double z)
{
    return exp(-z * z / 2) / sqrt(2 * M_PI);
}

TEST(truncated_normals_keep_to_wide_narrow_and_remote_intervals)
{
    static const double intervals[][2] = {{-2, 2}, {-100, 100}, {-0.1, 1.5}, {0.3, 2},
                                          {1, 50}, {-6.5, -6},  {-3, 0.2}};
    for (size_t i = 0; i < SW_COUNT(intervals); i++) {
        double a = intervals[i][0], b = intervals[i][1], mass = (erfc(-b / sqrt(2)) - erfc(-a / sqrt(2))) / 2;
        double mean = (density(a) - density(b)) / mass;
        double deviation = sqrt(1 + (a * density(a) - b * density(b)) / mass - mean * mean);
        check_moments("a truncated normal", sw_init_truncated_normal(1, 0.5, 1 + a / 2, 1 + b / 2),
                      1 + mean / 2, deviation / 2, 1 + a / 2, 1 + b / 2);
    }
}

static sw_status create_with(sw_context *context, sw_shape shape, sw_init init)
{
    sw_graph *graph = tiny_model(1, 0);
    sw_parameter(graph, "odd", shape, init);
    sw_trainer_options options = {sizeof options, .batch = 1};
    sw_trainer *trainer = NULL;
    sw_status status = sw_trainer_create(context, graph, &options, &trainer);
    sw_trainer_destroy(trainer);
    sw_graph_destroy(graph);
    return status;
}

TEST(an_initialiser_that_cannot_work_is_refused)
{
    sw_context *context = context_with(NULL, false);
    sw_shape square = SW_SHAPE(2, 2);
    CHECK_FAILS(create_with(context, SW_SHAPE(4), sw_init_xavier_normal(1)), SW_ERR_SHAPE, "'odd' is [4]");
    CHECK_FAILS(create_with(context, square, sw_init_kaiming_normal(1, (sw_fan)9)), SW_ERR_ARGUMENT, "fan 9");
    CHECK_FAILS(create_with(context, square, sw_init_truncated_normal(0, 1, 2, 2)), SW_ERR_ARGUMENT,
                "in [2, 2]");
    CHECK_FAILS(create_with(context, square, sw_init_truncated_normal(0, 0, -1, 1)), SW_ERR_ARGUMENT,
                "deviation 0");
    CHECK_FAILS(create_with(context, square, sw_init_truncated_normal(0, 1, NAN, 1)), SW_ERR_ARGUMENT,
                "'odd'");
    sw_context_destroy(context);
}
