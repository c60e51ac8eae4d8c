/* Adafactor: the second moment of each matrix in the last two axes is kept as a row's mean times a column's.
 * The step is limited by its own root mean square and scaled by the weights'.
 *
 * A parameter of two axes is one matrix that is cut between its rows, so its columns' sums and its rows' mean
 * are exchanged. With more axes every matrix is whole in some run. */
#include "codelets/optimizers/loops.h"

#include <float.h>

enum { BETA2_DECAY = SW_FIRST_OWN_OPTION, EPS1, EPS2, D };
enum { VARIANCE, ROW_VARIANCE, COLUMN_VARIANCE };

/* The first round's sums. The second has one, of the direction's squares. */
enum { WEIGHT_SQUARES, ROW_VARIANCE_SUM, COLUMN_SQUARES };

static sw_status check(const double *options)
{
    if (options[BETA2_DECAY] > 0 || options[D] < 1)
        return sw_fail(SW_ERR_SETTING,
                       "adafactor's beta2_decay is %g and its d %g; the first must be 0 or less, and the "
                       "second 1 or more",
                       options[BETA2_DECAY], options[D]);
    return SW_OK;
}

static int64_t n_first_sums(const sw_shape *shape)
{
    return COLUMN_SQUARES + (shape->n_dims == 2 ? shape->dims[1] : 0);
}

static int64_t n_second_sums(const sw_shape *shape)
{
    (void)shape;
    return 1;
}

/* In the same order on every processor, as replicas must reach the same bits. */
static double sum_squares(const float *x, int64_t n)
{
    enum { LANES = 16 };
    double sum = 0;
    int64_t i = 0;
    while (i + LANES <= n) {
        float lanes[LANES] = {0};
        for (int64_t end = sw_min(n, i + SW_STRIP); i + LANES <= end; i += LANES)
#pragma omp simd
            for (int64_t lane = 0; lane < LANES; lane++)
                lanes[lane] += x[i + lane] * x[i + lane];
        for (int lane = 0; lane < LANES; lane++)
            sum += lanes[lane];
    }
    for (; i < n; i++)
        sum += x[i] * x[i];
    return sum;
}

/* A run of a parameter with fewer than two axes is one row. */
static int64_t width_of(const sw_update *u)
{
    return u->shape->n_dims < 2 ? u->n : u->shape->dims[u->shape->n_dims - 1];
}

static int64_t height_of(const sw_update *u)
{
    return u->shape->n_dims < 2 ? 1 : u->shape->dims[u->shape->n_dims - 2];
}

static double size_of(const sw_update *u)
{
    double size = 1;
    for (int axis = 0; axis < u->shape->n_dims; axis++)
        size *= (double)u->shape->dims[axis];
    return size;
}

/* This step's weight in the moving averages. */
static float gain_of(const sw_update *u)
{
    return (float)pow(u->step, u->options[BETA2_DECAY]);
}

/* ---- The first round: second moments ---- */

/* Adds weight * g^2 to `columns`, and returns the mean of g^2. */
static float measure_row(const sw_update *u, int64_t row, float *columns, float weight)
{
    int64_t width = width_of(u);
    double sum = 0;
    for (int64_t at = 0; at < width; at += SW_STRIP) {
        float g[SW_STRIP];
        int64_t n = sw_min(SW_STRIP, width - at);
#pragma omp simd
        for (int64_t i = 0; i < n; i++) {
            g[i] = sw_gradient_at(u, row * width + at + i);
            columns[at + i] += weight * (g[i] * g[i]);
        }
        sum += sum_squares(g, n);
    }
    return (float)(sum / (double)width);
}

static void measure_factors(const sw_update *u, float *sums)
{
    int64_t width = width_of(u), height = height_of(u);
    bool is_cut = u->shape->n_dims == 2;
    float gain = gain_of(u), *rows = u->states[ROW_VARIANCE];
    double rows_sum = 0;
    for (int64_t row = 0; row < u->n / width; row++) {
        float *columns = is_cut ? sums + COLUMN_SQUARES : u->states[COLUMN_VARIANCE] + row / height * width;
        if (!is_cut && row % height == 0) {
#pragma omp simd
            for (int64_t i = 0; i < width; i++)
                columns[i] *= 1 - gain;
        }
        rows[row] = sw_lerp(rows[row], measure_row(u, row, columns, is_cut ? 1 : gain / (float)height), gain);
        rows_sum += rows[row];
    }
    sums[ROW_VARIANCE_SUM] += (float)rows_sum;
}

static void offer_moments(const sw_update *u)
{
    float *sums = u->shared[0].data, *variance = u->states[VARIANCE], gain = gain_of(u);
    sums[WEIGHT_SQUARES] += (float)sum_squares(u->weight, u->n);
    if (!variance) {
        measure_factors(u, sums);
        return;
    }
#pragma omp simd
    for (int64_t i = 0; i < u->n; i++) {
        float g = sw_gradient_at(u, i);
        variance[i] = sw_lerp(variance[i], g * g, gain);
    }
}

/* ---- The direction, g / sqrt(variance). It is computed twice, to save storing it. ---- */

/* The mean of the row variances in the matrix that starts at `row`, or that the run is a part of. */
static float mean_row_variance(const sw_update *u, int64_t row)
{
    int64_t height = height_of(u);
    double sum = u->shape->n_dims == 2 ? ((const float *)u->shared[0].data)[ROW_VARIANCE_SUM] : 0;
    for (int64_t i = 0; u->shape->n_dims > 2 && i < height; i++)
        sum += u->states[ROW_VARIANCE][row + i];
    return (float)fmax(sum / (double)height, u->options[EPS1]);
}

typedef void strip_visitor(const sw_update *u, int64_t first, const float *direction, int64_t n,
                           double *value);

static void visit_direction(const sw_update *u, strip_visitor *visit, double *value)
{
    int64_t width = width_of(u), height = height_of(u);
    const float *rows = u->states[ROW_VARIANCE];
    float least = (float)(u->options[EPS1] * u->options[EPS1]), mean = 1;
    for (int64_t row = 0; row < u->n / width; row++) {
        if (rows && row % height == 0)
            mean = mean_row_variance(u, row);
        const float *columns = rows ? u->states[COLUMN_VARIANCE] + row / height * width : u->states[VARIANCE];
        float factor = rows ? rows[row] / mean : 1, direction[SW_STRIP];
        for (int64_t at = 0; at < width; at += SW_STRIP) {
            int64_t n = sw_min(SW_STRIP, width - at), first = row * width + at;
#pragma omp simd
            for (int64_t i = 0; i < n; i++)
                direction[i] =
                    sw_gradient_at(u, first + i) / sqrtf(sw_larger(factor * columns[at + i], least));
            visit(u, first, direction, n, value);
        }
    }
}

static void add_squares(const sw_update *u, int64_t first, const float *direction, int64_t n, double *sum)
{
    (void)u, (void)first;
    *sum += sum_squares(direction, n);
}

static void offer_direction(const sw_update *u)
{
    if (u->shape->n_dims == 2) {
        const float *squares = (const float *)u->shared[0].data + COLUMN_SQUARES;
        float *columns = u->states[COLUMN_VARIANCE], gain = gain_of(u), height = (float)height_of(u);
        int64_t width = width_of(u);
#pragma omp simd
        for (int64_t i = 0; i < width; i++)
            columns[i] = sw_lerp(columns[i], squares[i] / height, gain);
    }
    double sum = 0;
    visit_direction(u, add_squares, &sum);
    *(float *)u->shared[1].data += (float)sum;
}

/* NOLINTNEXTLINE(readability-non-const-parameter): the type is strip_visitor's */
static void descend(const sw_update *u, int64_t first, const float *direction, int64_t n, double *rate)
{
    float *w = u->weight + first, shrink = sw_decay_of(u, true).shrink, step_size = (float)*rate;
#pragma omp simd
    for (int64_t i = 0; i < n; i++)
        w[i] = w[i] * shrink - step_size * direction[i];
}

static void update(const sw_update *u)
{
    const double *options = u->options;
    double size = size_of(u);
    double weight_rms = sqrt(((const float *)u->shared[0].data)[WEIGHT_SQUARES] / size);
    double direction_rms = sqrt(*(const float *)u->shared[1].data / size);
    double rate = fmax(options[EPS2], weight_rms) * fmin(options[SW_LR], 1 / sqrt(u->step)) /
                  fmax(1, direction_rms / options[D]);
    visit_direction(u, descend, &rate);
    sw_write_compute_copy(u);
}

/* ---- On an accelerator ---- */

static sw_matrix_arguments arguments_of(const sw_update *u)
{
    sw_matrix_arguments a = sw_matrix_arguments_of(u, width_of(u));
    a.height = height_of(u);
    a.is_cut = u->shape->n_dims == 2;
    a.size = (float)size_of(u);
    a.rate = (float)fmin(u->options[SW_LR], 1 / sqrt(u->step));
    a.gain = gain_of(u);
    a.epsilon1 = (float)u->options[EPS1];
    a.epsilon2 = (float)u->options[EPS2];
    a.clip = (float)u->options[D];
    return a;
}

static void launch_offer_moments(const sw_update *u)
{
    sw_worker *worker = u->call->worker;
    sw_matrix_arguments a = arguments_of(u);
    float *sums = u->shared[0].data;
    sw_sum_all(worker, sums + WEIGHT_SQUARES, SW_ADD_TO_FLOAT, (sw_array){u->weight, SW_F32}, u->n, true);
    sw_launch(worker, "adafactor_rows", a.rows, &a, sizeof a);
    if (u->states[VARIANCE])
        return;
    sw_launch(worker, "adafactor_columns", sw_groups_for(sw_ceil_div(a.rows, a.height) * a.width), &a,
              sizeof a);
    sw_sum_all(worker, sums + ROW_VARIANCE_SUM, SW_ADD_TO_FLOAT, (sw_array){u->states[ROW_VARIANCE], SW_F32},
               a.rows, false);
}

static void launch_offer_direction(const sw_update *u)
{
    enum { MOST_ROWS = 1 << 16 }; /* each has a float in the workspace */
    sw_worker *worker = u->call->worker;
    void *partial = ((sw_stream *)worker)->workspace;
    sw_matrix_arguments a = arguments_of(u);
    if (a.is_cut)
        sw_launch(worker, "adafactor_joined_columns", sw_groups_for(a.width), &a, sizeof a);
    for (a.partial = sw_place_at(partial); a.first_row < a.rows; a.first_row += MOST_ROWS) {
        int64_t rows = sw_min(MOST_ROWS, a.rows - a.first_row);
        sw_launch(worker, "adafactor_direction", rows, &a, sizeof a);
        sw_sum_terms(worker, u->shared[1].data, SW_ADD_TO_FLOAT, partial, SW_FLOAT_TERMS, rows);
    }
}

static void launch_update(const sw_update *u)
{
    sw_matrix_arguments a = arguments_of(u);
    sw_launch(u->call->worker, "adafactor_direction", a.rows, &a, sizeof a);
}

const sw_optimizer_kind sw_adafactor = {
    .name = "adafactor",
    .options = {{"lr", 1e-2, SW_NOT_NEGATIVE},
                {"weight_decay", 0, SW_NOT_NEGATIVE},
                {"maximize", 0, SW_FLAG},
                {"beta2_decay", -0.8, SW_ANY_REAL},
                {"eps1", FLT_EPSILON, SW_NOT_NEGATIVE},
                {"eps2", 1e-3, SW_NOT_NEGATIVE},
                {"d", 1, SW_NOT_NEGATIVE}},
    .check = check,
    .states = {{"variance", .extent = SW_PER_VECTOR_ELEMENT},
               {"row_var", .extent = SW_PER_ROW},
               {"col_var", .extent = SW_PER_COLUMN}},
    .rounds = {{.offer = {[SW_CPU] = offer_moments, SW_ON_ACCELERATORS(launch_offer_moments)},
                .n_sums = n_first_sums},
               {.offer = {[SW_CPU] = offer_direction, SW_ON_ACCELERATORS(launch_offer_direction)},
                .n_sums = n_second_sums}},
    .update = {[SW_CPU] = update, SW_ON_ACCELERATORS(launch_update)},
};
