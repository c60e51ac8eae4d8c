/* The gradient checker. Every rank sees the same losses and gradients, so all take the same path. */
#include <shardweave/ops.h>

#include "base/random.h"
#include "tasks/graph/custom.h"
#include "tasks/trainer/trainer.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

/* An element this much smaller than the largest gradient is judged as if it had that size. */
static const double SMALL = 0.02;

typedef struct checker {
    sw_check_options options;
    sw_trainer *trainer;
    const void **inputs;        /* this rank's samples */
    float *weights, *gradients; /* of all parameters, end to end */
    double loss, floor;
    sw_check_report worst;
    sw_shape worst_shape;
} checker;

static sw_status import_options(sw_check_options *ours, const sw_check_options *theirs)
{
    SW_TRY(sw_struct_import(ours, sizeof *ours, theirs, "sw_check_options"));
    if (ours->n_samples < 0 || ours->most_elements < 0 || !(ours->distance >= 0 && ours->distance < 1) ||
        !(ours->tolerance >= 0 && ours->tolerance < 1))
        return sw_fail(SW_ERR_ARGUMENT,
                       "in sw_check_options the counts must not be negative, and the distance "
                       "and the tolerance must lie in [0, 1)");
    ours->size = sizeof *ours;
    ours->n_samples = ours->n_samples ? ours->n_samples : 3;
    ours->most_elements = ours->most_elements ? ours->most_elements : 256;
    ours->distance = ours->distance > 0 ? ours->distance : 0x1p-8;
    ours->tolerance = ours->tolerance > 0 ? ours->tolerance : 0.01;
    return SW_OK;
}

/* ---- One element ---- */

/* Always as the first step, so that random numbers repeat. */
static sw_status take_step(checker *c, double *loss)
{
    sw_step_result result = {.size = sizeof result};
    c->trainer->n_trained = 0;
    SW_TRY(sw_trainer_backward(c->trainer, c->options.n_samples, c->inputs, &result));
    *loss = result.loss;
    return SW_OK;
}

static sw_status write_weights(checker *c, const sw_value *parameter, const float *weights)
{
    return sw_trainer_write_content(c->trainer, parameter, "weight", 0, sw_value_n_elements(parameter),
                                    weights);
}

static double error_of(const checker *c, double gradient, double slope)
{
    double error = fabs(gradient - slope) / (fmax(fabs(gradient), fabs(slope)) + c->floor);
    return isnan(error) ? INFINITY : error;
}

/* A kink or a sharp bend nearby spoils a slope, so one that disagrees is taken again: from either side alone,
 * and then from closer. A wrong derivative disagrees with them all. */
static sw_status check_element(checker *c, const sw_value *parameter, float *weights, int64_t element,
                               double gradient)
{
    const float middle = weights[element];
    double error = INFINITY, first_slope = NAN;
    for (int attempt = 0; attempt < 3 && error > c->options.tolerance; attempt++) {
        double distance = ldexp(c->options.distance * fmax(1, fabsf(middle)), -2 * attempt);
        const float sides[] = {(float)(middle - distance), (float)(middle + distance)};
        double losses[2];
        for (int side = 0; side < 2; side++) {
            weights[element] = sides[side];
            SW_TRY(write_weights(c, parameter, weights));
            SW_TRY(take_step(c, &losses[side]));
        }
        double slope = (losses[1] - losses[0]) / ((double)sides[1] - sides[0]);
        first_slope = attempt == 0 ? slope : first_slope;
        error = fmin(error, error_of(c, gradient, slope));
        for (int side = 0; side < 2 && error > c->options.tolerance; side++)
            error =
                fmin(error, error_of(c, gradient, (losses[side] - c->loss) / ((double)sides[side] - middle)));
    }
    weights[element] = middle;
    if (c->worst.n_checked++ == 0 || error > c->worst.error) {
        c->worst = (sw_check_report){.n_checked = c->worst.n_checked,
                                     .element = element,
                                     .gradient = gradient,
                                     .slope = first_slope,
                                     .error = error};
        snprintf(c->worst.name, sizeof c->worst.name, "%s", sw_value_name(parameter));
        c->worst_shape = sw_value_shape(parameter);
    }
    return SW_OK;
}

/* ---- A graph ---- */

static sw_status allocate(checker *c, const void *const *inputs)
{
    const sw_graph *graph = c->trainer->graph;
    size_t n_elements = 1;
    SW_EACH (parameter, graph->parameters)
        n_elements += (size_t)sw_value_n_elements(*parameter);
    c->inputs = calloc(graph->inputs.n, sizeof *c->inputs);
    c->weights = calloc(n_elements, sizeof *c->weights);
    c->gradients = calloc(n_elements, sizeof *c->gradients);
    if (!c->inputs || !c->weights || !c->gradients)
        return sw_fail_memory("checking gradients");
    int64_t first;
    sw_trainer_samples(c->trainer, c->options.n_samples, &first, NULL);
    for (size_t i = 0; inputs && i < graph->inputs.n; i++)
        if (inputs[i])
            c->inputs[i] = (const float *)inputs[i] + first * sw_value_n_elements(graph->inputs.at[i]);
    return SW_OK;
}

/* A parameter that the backward pass does not reach has the gradient zero, and is held to that. */
static sw_status read_gradients(checker *c)
{
    SW_TRY(take_step(c, &c->loss));
    if (!isfinite(c->loss))
        return sw_fail(SW_ERR_NUMERIC, "the loss is %g, so there is no slope to check; choose other values",
                       c->loss);
    int64_t at = 0;
    SW_EACH (each, c->trainer->graph->parameters) {
        int64_t n = sw_value_n_elements(*each);
        SW_TRY(sw_trainer_read(c->trainer, *each, 0, n, c->weights + at));
        if (sw_trainer_content_name(c->trainer, *each, 1))
            SW_TRY(sw_trainer_read_content(c->trainer, *each, "grad", 0, n, c->gradients + at));
        at += n;
    }
    double largest = 0;
    for (int64_t i = 0; i < at; i++)
        largest = isfinite(c->gradients[i]) ? fmax(largest, fabsf(c->gradients[i])) : largest;
    double blur =
        FLT_EPSILON * fabs(c->loss) / c->options.distance; /* what rounding the loss does to a slope */
    c->floor = SMALL * largest + blur / c->options.tolerance + DBL_MIN;
    return SW_OK;
}

static sw_status check_parameters(checker *c)
{
    int64_t at = 0;
    SW_EACH (each, c->trainer->graph->parameters) {
        int64_t n = sw_value_n_elements(*each),
                n_checks = (*each)->frozen ? 0 : sw_min(n, c->options.most_elements);
        for (int64_t i = 0; i < n_checks; i++) {
            sw_range run = sw_part(n, n_checks, i);
            int64_t element =
                run.begin + (int64_t)(sw_random(c->options.seed, (uint64_t)i) % (uint64_t)sw_length(run));
            SW_TRY(check_element(c, *each, c->weights + at, element, c->gradients[at + element]));
        }
        SW_TRY(write_weights(c, *each, c->weights + at));
        at += n;
    }
    return SW_OK;
}

static sw_status judge(const checker *c)
{
    const sw_check_report *worst = &c->worst;
    if (worst->n_checked == 0)
        return sw_fail(SW_ERR_STATE, "there is no gradient to check: no parameter is trained");
    if (worst->error <= c->options.tolerance)
        return SW_OK;
    sw_shape place = c->worst_shape;
    for (int64_t axis = place.n_dims, rest = worst->element; axis-- > 0; rest /= c->worst_shape.dims[axis])
        place.dims[axis] = rest % c->worst_shape.dims[axis];
    return sw_fail(
        SW_ERR_NUMERIC,
        "'%s' at %s has the gradient %.6g, but the loss has the slope %.6g there: an error of %.2g, "
        "where %.2g is tolerated",
        worst->name, sw_shape_show(place).text, worst->gradient, worst->slope, worst->error,
        c->options.tolerance);
}

static sw_status run_checks(checker *c, sw_context *context, sw_graph *graph, const void *const *inputs,
                            const sw_check_options *options, sw_check_report *report)
{
    SW_TRY(sw_agree(context, import_options(&c->options, options)));
    sw_trainer_options training = {sizeof training,         c->options.n_samples,
                                   .optimizer = "sgd",      .precision = SW_PRECISION_FP32,
                                   .seed = c->options.seed, .mesh = c->options.mesh};
    SW_TRY(sw_trainer_create(context, graph, &training, &c->trainer));
    SW_TRY(sw_agree(context, allocate(c, inputs)));
    SW_TRY(read_gradients(c));
    SW_TRY(check_parameters(c));
    SW_TRY(sw_agree(context, report ? sw_struct_export(report, &c->worst, sizeof c->worst, "sw_check_report")
                                    : SW_OK));
    return judge(c);
}

sw_status sw_check_gradients(sw_context *context, sw_graph *graph, const void *const *inputs,
                             const sw_check_options *options, sw_check_report *report)
{
    SW_AS_GUEST;
    if (!context)
        return sw_fail(SW_ERR_ARGUMENT, "sw_check_gradients: the context is NULL");
    checker c = {0};
    sw_status status = run_checks(&c, context, graph, inputs, options, report);
    sw_trainer_destroy(c.trainer);
    free(c.inputs);
    free(c.weights);
    free(c.gradients);
    return status;
}

/* ---- An operation: its float inputs are parameters, and the loss a random mixture of its result ---- */

enum { SAMPLE_NUMBERS, MOST_TRIAL_INPUTS = SW_MAX_INPUTS + 2 };

static sw_value *declare_input(sw_graph *graph, sw_intake intake, int index, sw_shape shape, sw_init init,
                               int64_t n_samples)
{
    char name[32];
    snprintf(name, sizeof name, "input %d", index);
    if (!sw_graph_keep(graph, sw_expect_sound_shape(name, shape, false)))
        return NULL;
    if (intake != SW_TAKE_ROWS)
        return intake == SW_TAKE_WHOLE ? sw_parameter(graph, name, shape, init)
                                       : sw_input(graph, name, SW_I32, shape);
    sw_value *table = sw_parameter(graph, name, SW_SHAPE(n_samples, sw_shape_size(shape)), init);
    return sw_reshape(graph, sw_embedding(graph, table, graph->inputs.at[SAMPLE_NUMBERS]), shape);
}

static sw_status draw_batch(const sw_graph *graph, const sw_check_options *options, void **batch)
{
    for (size_t i = 0; i < graph->inputs.n; i++) {
        const sw_value *input = graph->inputs.at[i];
        int64_t n = 0;
        if (!sw_checked_mul(options->n_samples, sw_value_n_elements(input), &n) ||
            !(batch[i] = calloc((size_t)n, sizeof(float))))
            return sw_fail_memory("a batch to check an operation on");
        for (int64_t e = 0; e < n; e++) {
            double draw = sw_random_unit(sw_random(options->seed, i), (uint64_t)e);
            if (input->signature.dtype == SW_F32)
                ((float *)batch[i])[e] = (float)(draw < 0.5 ? -0.5 - draw : draw); /* never near zero */
            else
                ((int32_t *)batch[i])[e] =
                    (int32_t)(i == SAMPLE_NUMBERS
                                  ? e
                                  : (int64_t)(draw * (double)(input->limit.end
                                                                  ? sw_min(input->limit.end, INT32_MAX)
                                                                  : 2)));
        }
    }
    return SW_OK;
}

static sw_status declare_trial(sw_graph *graph, const sw_operation *operation, const sw_shape *shapes,
                               const void *attributes, size_t attribute_bytes, sw_init init,
                               int64_t n_samples)
{
    sw_operation known;
    int n_inputs = 0;
    SW_TRY(sw_operation_import(&known, operation, &n_inputs));
    if (!shapes)
        return sw_fail(SW_ERR_ARGUMENT, "sw_check_operation: the shapes are NULL");
    sw_value *inputs[SW_MAX_INPUTS] = {0};
    sw_input(graph, "sample", SW_I32, SW_SCALAR);
    for (int i = 0; i < n_inputs; i++)
        inputs[i] = declare_input(graph, known.inputs[i], i, shapes[i], init, n_samples);
    sw_value *result = sw_apply(graph, operation, inputs, attributes, attribute_bytes);
    return sw_graph_set_loss(
        graph, sw_multiply(graph, result, sw_input(graph, "mixture", SW_F32, sw_value_shape(result))));
}

sw_status sw_check_operation(sw_context *context, const sw_operation *operation, const sw_shape *shapes,
                             const void *attributes, size_t attribute_bytes, double low, double high,
                             const sw_check_options *options, sw_check_report *report)
{
    SW_AS_GUEST;
    if (!context)
        return sw_fail(SW_ERR_ARGUMENT, "sw_check_operation: the context is NULL");
    sw_check_options chosen;
    sw_graph *graph = NULL;
    void *batch[MOST_TRIAL_INPUTS] = {0};
    sw_status status = import_options(&chosen, options);
    if (status == SW_OK)
        status = sw_graph_create(&graph);
    if (status == SW_OK)
        status = declare_trial(graph, operation, shapes, attributes, attribute_bytes,
                               sw_init_uniform(low, high), chosen.n_samples);
    if (status == SW_OK)
        status = draw_batch(graph, &chosen, batch);
    if ((status = sw_agree(context, status)) == SW_OK)
        status = sw_check_gradients(context, graph, (const void *const *)batch, &chosen, report);
    for (size_t i = 0; i < SW_COUNT(batch); i++)
        free(batch[i]);
    sw_graph_destroy(graph);
    return status;
}
