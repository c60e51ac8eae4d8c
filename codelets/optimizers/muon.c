/* Muon: momentum whose matrix is brought close to an orthogonal one by Newton and Schulz's iteration. */
#include "codelets/optimizers/loops.h"

enum { MOMENTUM = SW_FIRST_OWN_OPTION, NESTEROV, LINEAR, CUBIC, QUINTIC, EPS, NS_STEPS, ADJUST_LR, ADAMW_LR };
enum { ORIGINAL, MATCH_RMS_ADAMW, SPECTRAL_UNCLAMPED };

static const char *const adjustments[] = {"original", "match_rms_adamw", "spectral_unclamped", NULL};

static sw_status check(const double *options)
{
    double steps = options[NS_STEPS];
    if (steps < 1 || steps > 99 || steps != floor(steps))
        return sw_fail(SW_ERR_SETTING, "muon's ns_steps is %g, but takes a whole number from 1 to 99", steps);
    return SW_OK;
}

/* Muon's usual rates are far above what AdamW can bear, except where its steps are scaled to AdamW's. */
static double default_adamw_lr(const double *options)
{
    return options[ADJUST_LR] == MATCH_RMS_ADAMW ? options[SW_LR]
                                                 : fmin(options[SW_LR], sw_adamw.options[SW_LR].fallback);
}

static void offer_momentum(const sw_update *u)
{
    float gain = (float)(1 - u->options[MOMENTUM]), look_ahead = u->options[NESTEROV] != 0 ? gain : 0;
    for (int64_t at = 0; at < u->n; at += SW_STRIP) {
        float direction[SW_STRIP], *buffer = u->states[0] + at;
        int64_t n = sw_min(SW_STRIP, u->n - at);
#pragma omp simd
        for (int64_t i = 0; i < n; i++) {
            float g = sw_gradient_at(u, at + i);
            buffer[i] = sw_lerp(buffer[i], g, gain);
            direction[i] = sw_lerp(buffer[i], g, look_ahead);
        }
        sw_cpu(u->call)->convert(sw_array_at(u->shared[0], at), (sw_array){direction, SW_F32}, n);
    }
}

/* ---- The iteration ----
 * X = (a + b G + c G G) X, where G = X X^T. A tall X is multiplied from the right. */

typedef struct iteration {
    const sw_call *call;
    int64_t rows, cols, side; /* of X, and of G: the smaller of the two */
    sw_array x, next;
    float *gram, *square;
} iteration;

static sw_transform_cost cost(const double *options, const sw_shape *shape, sw_dtype dtype)
{
    int64_t size = shape->dims[0] * shape->dims[1], side = sw_min(shape->dims[0], shape->dims[1]);
    return (sw_transform_cost){options[NS_STEPS] * 2 * (double)side * (double)(2 * size + side * side),
                               2 * side * side * (int64_t)sizeof(float) + size * sw_dtype_bytes(dtype)};
}

static sw_matrix square_matrix(const iteration *it, void *data, sw_dtype dtype)
{
    return (sw_matrix){{data, dtype}, it->side, false};
}

static sw_status find_gram(const iteration *it)
{
    bool tall = it->rows > it->cols;
    return sw_call_multiply(
        it->call, &(sw_product){it->side, it->side, sw_max(it->rows, it->cols), .a = {it->x, it->cols, tall},
                                .b = {it->x, it->cols, !tall}, .c = square_matrix(it, it->gram, SW_F32)});
}

/* X starts divided by its norm, whose square is G's trace. Scales G to match, and returns X's factor. */
static double normalise_gram(const iteration *it, double eps)
{
    int64_t n = it->side * it->side;
    double trace = 0;
    for (int64_t i = 0; i < n; i += it->side + 1)
        trace += it->gram[i];
    double norm = fmax(sqrt(trace), eps);
    float scale = norm > 0 ? (float)(1 / norm) : 0, *gram = it->gram;
#pragma omp simd
    for (int64_t i = 0; i < n; i++)
        gram[i] = gram[i] * scale * scale;
    return scale;
}

/* Turns G into scale * (a + b G + c G G). */
static sw_status find_polynomial(const iteration *it, const double *options, double scale)
{
    int64_t n = it->side * it->side;
    float *gram = it->gram, *square = it->square;
    sw_matrix rounded = square_matrix(it, it->next.data, it->next.dtype);
    sw_cpu(it->call)->convert(rounded.array, (sw_array){gram, SW_F32}, n);
    SW_TRY(sw_call_multiply(it->call, &(sw_product){it->side, it->side, it->side, rounded, rounded,
                                                    .c = square_matrix(it, square, SW_F32)}));
    float b = (float)(scale * options[CUBIC]), c = (float)(scale * options[QUINTIC]);
#pragma omp simd
    for (int64_t i = 0; i < n; i++)
        gram[i] = b * gram[i] + c * square[i];
    for (int64_t i = 0; i < n; i += it->side + 1)
        gram[i] += (float)(scale * options[LINEAR]);
    return SW_OK;
}

static iteration start_iteration(const sw_update *u, void *scratch)
{
    int64_t rows = u->shape->dims[0], cols = u->shape->dims[1], side = sw_min(rows, cols);
    float *floats = scratch;
    return (iteration){u->call,
                       rows,
                       cols,
                       side,
                       .x = u->shared[0],
                       .next = {floats + 2 * side * side, u->shared[0].dtype},
                       .gram = floats,
                       .square = floats + side * side};
}

static sw_status apply_polynomial(iteration *it)
{
    bool tall = it->rows > it->cols;
    sw_matrix x = {it->x, it->cols, false}, polynomial = square_matrix(it, it->gram, SW_F32);
    it->x = it->next;
    it->next = x.array;
    return sw_call_multiply(it->call, &(sw_product){it->rows, it->cols, it->side, tall ? x : polynomial,
                                                    tall ? polynomial : x, .c = {it->x, it->cols, false}});
}

static sw_status orthogonalise(const sw_update *u, void *scratch)
{
    iteration it = start_iteration(u, scratch);
    for (int step = 0; step < (int)u->options[NS_STEPS]; step++) {
        SW_TRY(find_gram(&it));
        SW_TRY(find_polynomial(&it, u->options, step == 0 ? normalise_gram(&it, u->options[EPS]) : 1));
        SW_TRY(apply_polynomial(&it));
    }
    if (it.x.data != u->shared[0].data)
        sw_cpu(u->call)->convert(u->shared[0], it.x, it.rows * it.cols);
    return SW_OK;
}

/* ---- The step ---- */

static double adjustment(const sw_update *u)
{
    double rows = (double)u->shape->dims[0], cols = (double)u->shape->dims[1];
    if (u->options[ADJUST_LR] == MATCH_RMS_ADAMW)
        return 0.2 * sqrt(fmax(rows, cols));
    return sqrt(u->options[ADJUST_LR] == SPECTRAL_UNCLAMPED ? rows / cols : fmax(1, rows / cols));
}

static void update(const sw_update *u)
{
    float shrink = sw_decay_of(u, true).shrink, rate = (float)(u->options[SW_LR] * adjustment(u));
    for (int64_t at = 0; at < u->n; at += SW_STRIP) {
        float direction[SW_STRIP], *w = u->weight + at;
        int64_t n = sw_min(SW_STRIP, u->n - at);
        sw_cpu(u->call)->convert((sw_array){direction, SW_F32}, sw_array_at(u->shared[0], at), n);
#pragma omp simd
        for (int64_t i = 0; i < n; i++)
            w[i] = w[i] * shrink - rate * direction[i];
    }
    sw_write_compute_copy(u);
}

/* ---- On an accelerator ---- */

static void launch_offer_momentum(const sw_update *u)
{
    sw_matrix_arguments a = sw_matrix_arguments_of(u, 1);
    a.gain = (float)(1 - u->options[MOMENTUM]);
    a.look_ahead = u->options[NESTEROV] != 0 ? a.gain : 0;
    sw_launch(u->call->worker, "muon_momentum", sw_groups_for(u->n), &a, sizeof a);
}

/* The norm stays on the device, so X itself is divided by it. */
static sw_status launch_orthogonalise(const sw_update *u, void *scratch)
{
    const double *options = u->options;
    sw_worker *worker = u->call->worker;
    iteration it = start_iteration(u, scratch);
    void *squares = ((sw_stream *)worker)->workspace + 64 * SW_KIB; /* behind its partial sums */
    sw_sum_all(worker, squares, SW_STORE_DOUBLE, it.x, it.rows * it.cols, true);
    sw_launch_items(worker, "muon_normalise",
                    (sw_arguments){{sw_place_of(it.x), sw_place_at(squares)},
                                   .n = it.rows * it.cols,
                                   .reals = {(float)options[EPS]}});
    for (int step = 0; step < (int)options[NS_STEPS]; step++) {
        SW_TRY(find_gram(&it));
        sw_matrix rounded = square_matrix(&it, it.next.data, it.next.dtype);
        sw_move_block(worker, rounded, square_matrix(&it, it.gram, SW_F32), it.side, it.side, false);
        SW_TRY(sw_call_multiply(u->call, &(sw_product){it.side, it.side, it.side, rounded, rounded,
                                                       .c = square_matrix(&it, it.square, SW_F32)}));
        sw_launch_items(worker, "muon_polynomial",
                        (sw_arguments){{sw_place_at(it.gram), sw_place_at(it.square)},
                                       .n = it.side * it.side,
                                       .number = it.side,
                                       .reals = {(float)options[LINEAR], (float)options[CUBIC],
                                                 (float)options[QUINTIC]}});
        SW_TRY(apply_polynomial(&it));
    }
    if (it.x.data == u->shared[0].data)
        return SW_OK;
    return sw_move_block(worker, (sw_matrix){u->shared[0], it.cols, false}, (sw_matrix){it.x, it.cols, false},
                         it.rows, it.cols, false);
}

static void launch_update(const sw_update *u)
{
    sw_matrix_arguments a = sw_matrix_arguments_of(u, 1);
    a.rate = (float)(u->options[SW_LR] * adjustment(u));
    sw_launch(u->call->worker, "muon_descend", sw_groups_for(u->n), &a, sizeof a);
}

const sw_optimizer_kind sw_muon = {
    .name = "muon",
    .options = {{"lr", 1e-3, SW_NOT_NEGATIVE},
                {"weight_decay", 0.1, SW_NOT_NEGATIVE},
                {"maximize", 0, SW_FLAG},
                {"momentum", 0.95, SW_NOT_NEGATIVE},
                {"nesterov", 1, SW_FLAG},
                {"ns_coefficient1", 3.4445, SW_ANY_REAL},
                {"ns_coefficient2", -4.775, SW_ANY_REAL},
                {"ns_coefficient3", 2.0315, SW_ANY_REAL},
                {"eps", 1e-7, SW_NOT_NEGATIVE},
                {"ns_steps", 5, SW_NOT_NEGATIVE},
                {"adjust_lr_fn", ORIGINAL, SW_WORD},
                {"adamw_lr", SW_NOT_GIVEN, SW_NOT_NEGATIVE}},
    .words = adjustments,
    .check = check,
    .states = {{.name = "momentum_buffer"}},
    .rounds = {{.offer = {[SW_CPU] = offer_momentum, SW_ON_ACCELERATORS(launch_offer_momentum)},
                .transform = {[SW_CPU] = orthogonalise, SW_ON_ACCELERATORS(launch_orthogonalise)},
                .cost = cost}},
    .update = {[SW_CPU] = update, SW_ON_ACCELERATORS(launch_update)},
    .stand_in = &sw_adamw,
    .stand_in_lr = ADAMW_LR,
    .default_stand_in_lr = default_adamw_lr,
};
