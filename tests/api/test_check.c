/* The gradient checker, on however many ranks the job has. */
#include "tests/api/support.h"

#include <math.h>

static const sw_shape shapes[] = {{2, {LENGTH, WIDTH}}, {1, {LENGTH}}, {2, {2, WIDTH}}};

/* The mixer, but for one element of one gradient. */
static struct {
    int input;
    int64_t element;
    float factor;
} slip;

static sw_status slipping_backward(const sw_tile *tile)
{
    float *gradient = tile->d_in[slip.input];
    int64_t width = tile->width[slip.input], n = slip.input == MIX_X ? tile->rows * width : width;
    int64_t at = slip.element - (slip.input == MIX_X ? tile->first_row * width : 0);
    bool here = gradient && at >= 0 && at < n;
    float before = here && slip.input == MIX_TABLE ? gradient[at] : 0;
    SW_TRY(mixer.cpu.backward(tile));
    if (here)
        gradient[at] = before + slip.factor * (gradient[at] - before);
    return SW_OK;
}

TEST(checker_passes_a_right_derivative_and_names_a_wrong_element)
{
    sw_context *context = context_with(NULL, false);
    sw_check_report report = {.size = sizeof report};
    sw_check_options two = {sizeof two, .n_samples = 2};
    REQUIRE_OK(sw_check_operation(context, &mixer, shapes, NULL, 0, 0.3, 1, &two, &report));
    CHECK(report.n_checked == (2L * LENGTH + 2) * WIDTH && report.error < 2e-3, "%lld checks, of error %g",
          (long long)report.n_checked, report.error);

    sw_operation wrong = mixer;
    wrong.cpu.backward = slipping_backward;
    slip.input = MIX_X, slip.element = 17, slip.factor = 1.05F;
    CHECK_FAILS(sw_check_operation(context, &wrong, shapes, NULL, 0, 0.3, 1, &two, &report), SW_ERR_NUMERIC,
                "'input 0' at [1, 5] has the gradient");
    CHECK(report.element == 17 && fabs(report.gradient / report.slope - 1.05) < 5e-3,
          "element %lld: %g for %g", (long long)report.element, report.gradient, report.slope);
    slip.input = MIX_TABLE, slip.element = 6, slip.factor = NAN;
    CHECK_FAILS(sw_check_operation(context, &wrong, shapes, NULL, 0, 0.3, 1, &two, NULL), SW_ERR_NUMERIC,
                "'input 2' at [1, 2]");
    slip.input = MIX_X, slip.element = 17, slip.factor = 0;
    CHECK_FAILS(sw_check_operation(context, &wrong, shapes, NULL, 0, 0.3, 1, &two, NULL), SW_ERR_NUMERIC,
                "has the gradient 0, but");
    wrong.cpu.backward = NULL;
    CHECK_FAILS(sw_check_operation(context, &wrong, shapes, NULL, 0, 0.3, 1,
                                   &(sw_check_options){sizeof two, .most_elements = 2}, NULL),
                SW_ERR_ARGUMENT, "has no backward kernel");
    sw_context_destroy(context);
}

/* Some of the ReLU's inputs are nearer to its kink than the checker's first distance. */
TEST(checker_takes_any_graph_and_forgives_kinks)
{
    sw_context *context = context_with(NULL, false);
    network n = declare_network((mixer_attributes){0});
    sw_graph *g = n.graph;
    sw_value *kinked = sw_relu(g, sw_parameter(g, "kinked", SW_SHAPE(LENGTH), sw_init_uniform(-2e-3, 2e-3)));
    sw_freeze(g, sw_graph_find_parameter(g, "last"));
    REQUIRE_OK(sw_graph_set_loss(g, sw_add(g, sw_dropout(g, n.terms, 0.2), kinked)));
    batch b;
    fill_batch(&b, NULL, 0, 1);
    sw_check_options options = {sizeof options, .n_samples = BATCH, .most_elements = 8};
    sw_check_report report = {.size = sizeof report};
    REQUIRE_OK(sw_check_gradients(context, g, b.inputs, &options, &report));
    CHECK(report.n_checked == 2 * 8 + LENGTH, "it made %lld checks", (long long)report.n_checked);
    destroy_all(NULL, g, context);
}
