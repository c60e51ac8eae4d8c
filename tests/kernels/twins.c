/* Every vector kernel against its plain twin, and the rules that all kernels keep. A kernel has one row in
 * the table; attention has a file of its own. */
#include "base/random.h"
#include "tests/kernels/buffers.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

enum { MAX_OPERANDS = 6, MAX_ROWS = 5, FIRST_CLASS = 100 };

typedef struct call {
    const sw_cpu_kernels *k;
    sw_array x[MAX_OPERANDS];
    int64_t rows, cols, n;
    int64_t first_row; /* of the whole, when the call covers a part */
    int variant;
} call;

static float *f32(const call *c, int operand)
{
    return c->x[operand].data;
}

static void convert(const call *c)
{
    c->k->convert(c->x[0], c->x[1], c->n);
}

static void add(const call *c)
{
    c->k->add(c->x[0], c->x[1], c->x[2], c->n);
}

static void gelu_forward(const call *c)
{
    c->k->gelu_forward(c->x[0], c->x[1], c->n);
}

static void gelu_backward(const call *c)
{
    c->k->gelu_backward(c->x[0], c->x[3], c->x[2], c->x[1], c->n);
}

static void gelu_tanh_forward(const call *c)
{
    c->k->gelu_tanh_forward(c->x[0], c->x[1], c->n);
}

static void gelu_tanh_backward(const call *c)
{
    c->k->gelu_tanh_backward(c->x[0], c->x[3], c->x[2], c->x[1], c->n);
}

static void unary_forward(const call *c)
{
    c->k->unary_forward((sw_unary){(sw_unary_kind)c->variant, -0.3F, 0.7F}, c->x[0], c->x[1], c->n);
}

static void unary_backward(const call *c)
{
    c->k->unary_backward((sw_unary){(sw_unary_kind)c->variant, -0.3F, 0.7F}, c->x[0], c->x[1], c->x[2], c->n);
}

static void binary_forward(const call *c)
{
    c->k->binary_forward((sw_binary)c->variant, c->x[0], c->x[1], c->x[2], c->n);
}

static void binary_backward(const call *c)
{
    c->k->binary_backward((sw_binary)c->variant, c->x[0], c->x[4], c->x[5], c->x[1], c->x[2], c->x[3], c->n);
}

/* As many heads as fit, far along a sequence; an odd last column is copied. */
static void rope(const call *c)
{
    int64_t heads = c->cols % 4 == 0 ? 2 : 1, head_dim = c->cols / heads / 2 * 2;
    int64_t rows = c->cols % 2 ? 1 : c->rows;
    for (int64_t r = 0; r < c->rows; r += rows) {
        sw_array y = sw_array_at(c->x[0], r * c->cols), x = sw_array_at(c->x[1], r * c->cols);
        c->k->rope(y, x, f32(c, 2), c->variant + c->first_row + r, rows, heads, head_dim);
        if (c->cols % 2)
            sw_array_set(y, c->cols - 1, sw_array_get(x, c->cols - 1));
    }
}

static void sum(const call *c)
{
    for (int64_t r = 0; r < c->rows; r++)
        f32(c, 0)[r] = c->k->sum(sw_array_at(c->x[1], r * c->cols), c->cols);
}

static void rms_norm_forward(const call *c)
{
    c->k->rms_norm_forward(c->x[0], f32(c, 2), c->x[1], c->x[3], c->rows, c->cols, 1e-5F);
}

static void rms_norm_backward(const call *c)
{
    c->k->rms_norm_backward(c->x[0], c->x[1], c->x[2], f32(c, 3), c->x[4], c->rows, c->cols);
}

static void softmax_forward(const call *c)
{
    c->k->softmax_forward(c->x[0], c->x[1], c->rows, c->cols, c->variant);
}

/* Its y is made here, so that it is the result of a softmax. */
static void softmax_backward(const call *c)
{
    kernel_sets()[0]->softmax_forward(c->x[3], c->x[2], c->rows, c->cols, c->variant);
    c->k->softmax_backward(c->x[0], c->x[1], c->x[3], c->rows, c->cols, c->variant);
}

/* Starts just short of where one stream of the mask ends. */
static void dropout(const call *c)
{
    c->k->dropout(c->x[0], c->x[1], c->n, 0.3F, 7, (INT64_C(3) << 32) - 21 + c->first_row * c->cols);
}

/* The sums over rows leave out the last column, so that their stride counts. */
static void add_rows(const call *c)
{
    c->k->add_rows(f32(c, 0), c->x[1], c->rows, sw_max(1, c->cols - 1), c->cols);
}

static void sum_squares(const call *c)
{
    for (int64_t r = 0; r < c->rows; r++)
        f32(c, 0)[r] = (float)c->k->sum_squares(f32(c, 1) + r * c->cols, c->cols);
}

static void layer_norm_forward(const call *c)
{
    c->k->layer_norm_forward(c->x[0], f32(c, 2), c->x[1], c->x[3], c->x[4], c->rows, c->cols, 1e-5F);
}

static void layer_norm_backward(const call *c)
{
    c->k->layer_norm_backward(c->x[0], c->x[1], c->x[2], f32(c, 3), c->x[4], c->rows, c->cols);
}

static void layer_norm_gain_backward(const call *c)
{
    c->k->layer_norm_gain_backward(f32(c, 0), c->x[1], c->x[2], f32(c, 3), c->rows, sw_max(1, c->cols - 1),
                                   c->cols);
}

static void log_sum_exp(const call *c)
{
    c->k->log_sum_exp(f32(c, 0), 2, c->x[1], c->rows, c->cols);
}

/* The targets: the last class, ignored, just before the run, the first class, just after the run. */
static void cross_entropy_backward(const call *c)
{
    int32_t end = FIRST_CLASS + (int32_t)c->cols;
    const int32_t targets[MAX_ROWS] = {end - 1, -100, FIRST_CLASS - 1, FIRST_CLASS, end};
    const float lse[MAX_ROWS] = {6, 7, 8, 6.5F, 80};
    c->k->cross_entropy_backward(c->x[0], c->x[1], lse + c->first_row, targets + c->first_row, f32(c, 2),
                                 c->rows, c->cols, FIRST_CLASS);
}

static void adamw(const call *c)
{
    const sw_adam_step step = {0.5F, 0, 0.99F, 0.1F, 0.95F, 0.05F, 0.2F, 0.3F, 1e-3F};
    c->k->adam(f32(c, 0), c->x[4].data, f32(c, 1), f32(c, 2), f32(c, 3), c->n, &step);
}

static void adam(const call *c)
{
    const sw_adam_step step = {-2, 0.1F, 1, 0.2F, 0.9F, 0.1F, 0.2F, 0.7F, 1e-8F};
    c->k->adam(f32(c, 0), NULL, f32(c, 1), f32(c, 2), f32(c, 3), c->n, &step);
}

static void sgd(const call *c)
{
    const sw_sgd_step step = {0.5F, 0.1F, 0.3F, 0.9F, 0.8F, false};
    c->k->sgd(f32(c, 0), c->x[3].data, f32(c, 1), f32(c, 2), c->n, &step);
}

static void sgd_nesterov(const call *c)
{
    const sw_sgd_step step = {0.5F, 0, 0.3F, 0.9F, 1, true};
    c->k->sgd(f32(c, 0), NULL, f32(c, 1), f32(c, 2), c->n, &step);
}

enum {
    IN_PLACE = 1, /* operand 0 may be operand 1 */
    BOUNDED = 2,  /* an infinite input gives a finite result */
};

/* An operand is three letters, and one that is not listed is NULL:
 *   role:  o output, i input, u updated, p positive, j input within +-1
 *   shape: m [rows, cols], c [cols], r [rows], s [rows, 2]
 *   type:  f fp32, b bf16, * each in turn
 * Operand 0 is the main result, and operand 1 the main input. */
typedef struct kernel_case {
    const char *name;
    void (*run)(const call *);
    const char *operands[MAX_OPERANDS];
    double tolerance; /* 0 asks for the twin's bits */
    unsigned traits;
    int variant;
} kernel_case;

static const kernel_case cases[] = {
    {"convert", convert, {"om*", "im*"}, 0, IN_PLACE, 0},
    {"add", add, {"om*", "im*", "im*"}, 0, IN_PLACE, 0},
    {"gelu_forward", gelu_forward, {"om*", "im*"}, 3e-7, IN_PLACE, 0},
    {"gelu_backward", gelu_backward, {"om*", "im*", "jm*"}, 3e-7, IN_PLACE, 0},
    {"gelu_tanh_forward", gelu_tanh_forward, {"om*", "im*"}, 3e-7, IN_PLACE, 0},
    {"gelu_tanh_backward", gelu_tanh_backward, {"om*", "im*", "jm*"}, 2e-6, IN_PLACE, 0},
    {"gelu_backward with y", gelu_backward, {"om*", "im*", "jm*", "om*"}, 3e-7, IN_PLACE, 0},
    {"gelu_tanh_backward with y", gelu_tanh_backward, {"om*", "im*", "jm*", "om*"}, 2e-6, IN_PLACE, 0},
    {"affine", unary_forward, {"om*", "im*"}, 0, IN_PLACE, SW_AFFINE},
    {"affine backward", unary_backward, {"om*", "jm*", "im*"}, 0, IN_PLACE, SW_AFFINE},
    {"exp", unary_forward, {"om*", "im*"}, 0, IN_PLACE, SW_EXP},
    {"exp backward", unary_backward, {"om*", "jm*", "im*"}, 0, IN_PLACE, SW_EXP},
    {"log", unary_forward, {"om*", "pm*"}, 0, IN_PLACE, SW_LOG},
    {"log backward", unary_backward, {"om*", "jm*", "pm*"}, 0, IN_PLACE, SW_LOG},
    {"sqrt", unary_forward, {"om*", "pm*"}, 0, IN_PLACE, SW_SQRT},
    {"sqrt backward", unary_backward, {"om*", "jm*", "pm*"}, 0, IN_PLACE, SW_SQRT},
    {"relu", unary_forward, {"om*", "im*"}, 0, IN_PLACE, SW_RELU},
    {"relu backward", unary_backward, {"om*", "jm*", "im*"}, 0, IN_PLACE, SW_RELU},
    {"leaky_relu", unary_forward, {"om*", "im*"}, 0, IN_PLACE, SW_LEAKY_RELU},
    {"leaky_relu backward", unary_backward, {"om*", "jm*", "im*"}, 0, IN_PLACE, SW_LEAKY_RELU},
    {"sigmoid", unary_forward, {"om*", "im*"}, 2e-7, IN_PLACE | BOUNDED, SW_SIGMOID},
    {"sigmoid backward", unary_backward, {"om*", "jm*", "im*"}, 2e-7, IN_PLACE, SW_SIGMOID},
    {"tanh", unary_forward, {"om*", "im*"}, 2e-7, IN_PLACE | BOUNDED, SW_TANH},
    {"tanh backward", unary_backward, {"om*", "jm*", "im*"}, 3e-7, IN_PLACE, SW_TANH},
    {"silu", unary_forward, {"om*", "im*"}, 3e-7, IN_PLACE, SW_SILU},
    {"silu backward", unary_backward, {"om*", "jm*", "im*"}, 3e-7, IN_PLACE, SW_SILU},
    {"plus", binary_forward, {"om*", "im*", "jm*"}, 0, IN_PLACE, SW_PLUS},
    {"plus backward", binary_backward, {"om*", "jm*", "im*", "jmf", "omf"}, 0, IN_PLACE, SW_PLUS},
    {"minus", binary_forward, {"om*", "im*", "jm*"}, 0, IN_PLACE, SW_MINUS},
    {"minus backward", binary_backward, {"om*", "jm*", "im*", "jmf", "omf"}, 0, IN_PLACE, SW_MINUS},
    {"times", binary_forward, {"om*", "im*", "jm*"}, 0, IN_PLACE, SW_TIMES},
    {"times backward", binary_backward, {"om*", "jm*", "im*", "jmf", "omf"}, 0, IN_PLACE, SW_TIMES},
    {"over", binary_forward, {"om*", "im*", "jm*"}, 0, IN_PLACE, SW_OVER},
    {"over backward", binary_backward, {"om*", "jm*", "im*", "jmf", "omf"}, 0, IN_PLACE, SW_OVER},
    {"swiglu", binary_forward, {"om*", "im*", "jm*"}, 3e-7, IN_PLACE, SW_SWIGLU},
    {"swiglu backward", binary_backward, {"om*", "jm*", "im*", "jmf", "omf"}, 3e-7, IN_PLACE, SW_SWIGLU},
    {"squared_error", binary_forward, {"om*", "im*", "jm*"}, 0, IN_PLACE, SW_SQUARED_ERROR},
    {"squared_error backward",
     binary_backward,
     {"om*", "jm*", "im*", "jmf", "omf"},
     0,
     IN_PLACE,
     SW_SQUARED_ERROR},
    {"logistic_loss", binary_forward, {"om*", "im*", "jm*"}, 0, IN_PLACE, SW_LOGISTIC_LOSS},
    {"logistic_loss backward",
     binary_backward,
     {"om*", "jm*", "im*", "jmf", "omf"},
     0,
     IN_PLACE,
     SW_LOGISTIC_LOSS},
    {"swiglu backward for a", binary_backward, {"om*", "jm*", "im*", "jm*"}, 3e-7, IN_PLACE, SW_SWIGLU},
    {"swiglu with y", binary_backward, {"om*", "jm*", "im*", "jmf", "omf", "om*"}, 3e-7, IN_PLACE, SW_SWIGLU},
    {"rope", rope, {"om*", "jm*", "jcf"}, 2e-7, IN_PLACE, 0},
    {"rope at its limit", rope, {"om*", "jm*", "jcf"}, 2e-7, IN_PLACE, SW_LARGEST_ANGLE - MAX_ROWS},
    {"dropout", dropout, {"om*", "im*"}, 0, IN_PLACE, 0},
    {"sum", sum, {"orf", "pm*"}, 5e-7, 0, 0},
    {"add_rows", add_rows, {"ucf", "im*"}, 0, 0, 0},
    {"sum_squares", sum_squares, {"orf", "imf"}, 2e-7, 0, 0},
    {"layer_norm_forward", layer_norm_forward, {"om*", "im*", "osf", "jc*", "jc*"}, 1e-6, 0, 0},
    {"layer_norm_forward without bias", layer_norm_forward, {"om*", "im*", "osf", "jc*"}, 1e-6, 0, 0},
    {"layer_norm_backward", layer_norm_backward, {"om*", "im*", "jm*", "jsf", "jc*"}, 1e-6, 0, 0},
    {"layer_norm_gain_backward", layer_norm_gain_backward, {"ucf", "im*", "im*", "jsf"}, 0, 0, 0},
    {"rms_norm_forward", rms_norm_forward, {"om*", "im*", "osf", "jc*"}, 1e-6, 0, 0},
    {"rms_norm_backward", rms_norm_backward, {"om*", "im*", "jm*", "jsf", "jc*"}, 1e-6, 0, 0},
    {"softmax_forward", softmax_forward, {"om*", "im*"}, 2e-7, 0, false},
    {"softmax_backward", softmax_backward, {"om*", "jm*", "imf", "om*"}, 2e-7, 0, false},
    {"log softmax_forward", softmax_forward, {"om*", "im*"}, 3e-7, 0, true},
    {"log softmax_backward", softmax_backward, {"om*", "jm*", "imf", "om*"}, 1e-6, 0, true},
    {"log_sum_exp", log_sum_exp, {"usf", "im*"}, 3e-7, 0, 0},
    {"cross_entropy_backward", cross_entropy_backward, {"om*", "im*", "jrf"}, 2e-7, IN_PLACE, 0},
    {"adamw", adamw, {"umf", "imf", "umf", "pmf", "omb"}, 0, 0, 0},
    {"adam", adam, {"umf", "imf", "umf", "pmf"}, 0, 0, 0},
    {"sgd", sgd, {"umf", "imf"}, 0, 0, 0},
    {"sgd with momentum", sgd, {"umf", "imf", "umf", "omb"}, 0, 0, 0},
    {"sgd_nesterov", sgd_nesterov, {"umf", "imf", "umf"}, 0, 0, 0},
};

typedef struct trial {
    const kernel_case *of;
    const sw_cpu_kernels *kernels;
    int64_t rows, cols;
    unsigned types;
    char label[128];
} trial;

static int64_t elements_per_row(const trial *t, int operand)
{
    char shape = t->of->operands[operand][1];
    return shape == 'm' ? t->cols : shape == 's' ? 2 : shape == 'r';
}

static int64_t elements(const trial *t, int operand)
{
    return t->of->operands[operand][1] == 'c' ? t->cols : t->rows * elements_per_row(t, operand);
}

static call make_call(const trial *t, const sw_cpu_kernels *kernels)
{
    call c = {
        .k = kernels, .rows = t->rows, .cols = t->cols, .n = t->rows * t->cols, .variant = t->of->variant};
    for (int i = 0, varied = 0; i < MAX_OPERANDS && t->of->operands[i]; i++) {
        char role = t->of->operands[i][0], type = t->of->operands[i][2];
        sw_dtype dtype = type == '*' ? type_of(t->types, varied++) : type == 'b' ? SW_BF16 : SW_F32;
        int64_t n = elements(t, i);
        c.x[i] = role == 'o'
                     ? poisoned_array(dtype, n)
                     : random_array(dtype, n, sw_random((uint64_t)n, (uint64_t)i), role == 'j' ? 1 : 6);
        for (int64_t j = 0; j < n && role == 'p'; j++)
            sw_array_set(c.x[i], j, fabsf(sw_array_get(c.x[i], j)));
    }
    return c;
}

static void compare(const trial *t, const call *got, const call *wanted, double tolerance)
{
    for (int i = 0; i < MAX_OPERANDS && t->of->operands[i]; i++) {
        int64_t n = elements(t, i), at = first_difference(got->x[i], wanted->x[i], n, tolerance);
        CHECK(at < 0, "%s: operand %d has %.9g at %" PRId64 ", not %.9g", t->label, i,
              sw_array_get(got->x[i], sw_max(at, 0)), at, sw_array_get(wanted->x[i], sw_max(at, 0)));
        CHECK(tolerance > 0 || same_bits(got->x[i], wanted->x[i], n), "%s: operand %d differs", t->label, i);
    }
}

static unsigned count_types(const kernel_case *of)
{
    unsigned count = 1;
    for (int i = 0; i < MAX_OPERANDS && of->operands[i]; i++)
        count *= of->operands[i][2] == '*' ? 2 : 1;
    return count;
}

static void for_each_trial(void (*check)(const trial *))
{
    static const int64_t sizes[][2] = {{1, 1}, {5, 7}, {2, 16}, {5, 37}, {3, 63}, {2, 1061}};
    for (const sw_cpu_kernels *const *set = kernel_sets(); *set; set++)
        for (const kernel_case *of = cases; of < cases + SW_COUNT(cases); of++)
            for (size_t s = 0; s < SW_COUNT(sizes); s++)
                for (unsigned types = 0; types < count_types(of); types++) {
                    trial t = {of, *set, sizes[s][0], sizes[s][1], types, ""};
                    snprintf(t.label, sizeof t.label, "%s (%s, %" PRId64 " x %" PRId64 ", types %u)",
                             of->name, (*set)->isa, t.rows, t.cols, types);
                    check(&t);
                    release_arrays(t.label);
                }
}

static void check_twin(const trial *t)
{
    call got = make_call(t, t->kernels), wanted = make_call(t, kernel_sets()[0]);
    t->of->run(&got);
    t->of->run(&wanted);
    compare(t, &got, &wanted, t->of->tolerance);
    bool finite = true;
    for (int i = 0; i < MAX_OPERANDS && t->of->operands[i]; i++)
        for (int64_t j = 0; j < elements(t, i); j++)
            finite &= isfinite(sw_array_get(got.x[i], j)) != 0;
    CHECK(finite, "%s left an element unwritten, or read beyond an array", t->label);
}

TEST(kernels_agree_with_their_twins)
{
    for_each_trial(check_twin);
}

/* Row by row, most elements fall in another lane, and other ones fall in a tail. */
static void check_parts(const trial *t)
{
    call whole = make_call(t, t->kernels), parts = make_call(t, t->kernels);
    t->of->run(&whole);
    for (int64_t r = 0; r < t->rows; r++) {
        call row = {.k = t->kernels,
                    .rows = 1,
                    .cols = t->cols,
                    .n = t->cols,
                    .first_row = r,
                    .variant = t->of->variant};
        for (int i = 0; i < MAX_OPERANDS && t->of->operands[i]; i++)
            row.x[i] = sw_array_at(parts.x[i], r * elements_per_row(t, i));
        t->of->run(&row);
    }
    compare(t, &parts, &whole, 0);
}

TEST(bits_do_not_depend_on_how_the_work_is_cut)
{
    for_each_trial(check_parts);
}

static void check_in_place(const trial *t)
{
    call apart = make_call(t, t->kernels), together = make_call(t, t->kernels);
    if (!(t->of->traits & IN_PLACE) || apart.x[0].dtype != apart.x[1].dtype)
        return;
    together.x[0] = together.x[1];
    t->of->run(&apart);
    t->of->run(&together);
    CHECK(same_bits(together.x[0], apart.x[0], apart.n), "%s differs in place", t->label);
}

TEST(kernels_work_in_place)
{
    for_each_trial(check_in_place);
}

static void check_non_finite(const trial *t)
{
    const float faults[] = {NAN, INFINITY};
    for (size_t i = 0; i < (t->of->traits & BOUNDED ? 1 : SW_COUNT(faults)); i++) {
        call c = make_call(t, t->kernels);
        if (c.x[1].data)
            sw_array_set(c.x[1], sw_max(0, t->cols - 2), faults[i]);
        t->of->run(&c);
        bool finite = true;
        for (int64_t j = 0; j < elements(t, 0); j++)
            finite &= isfinite(sw_array_get(c.x[0], j)) != 0;
        CHECK(!finite, "%s swallowed %g", t->label, faults[i]);
    }
}

TEST(non_finite_inputs_reach_the_result)
{
    for_each_trial(check_non_finite);
}

TEST(backward_kernels_remake_the_bits_of_forward)
{
    enum { N = 77 };
    for (const sw_cpu_kernels *const *set = kernel_sets(); *set; set++)
        for (int f = -2; f < SW_N_BINARY; f++) { /* the two GELUs, then the binary functions */
            const sw_cpu_kernels *k = *set;
            sw_array a = random_array(SW_BF16, N, 1, 6), b = random_array(SW_F32, N, 2, 1);
            sw_array y = poisoned_array(SW_F32, N), again = poisoned_array(SW_F32, N),
                     d = poisoned_array(SW_F32, N);
            if (f < 0) {
                (f == -1 ? k->gelu_forward : k->gelu_tanh_forward)(y, a, N);
                (f == -1 ? k->gelu_backward : k->gelu_tanh_backward)(d, again, b, a, N);
            } else {
                k->binary_forward((sw_binary)f, y, a, b, N);
                k->binary_backward((sw_binary)f, d, (sw_array){0}, again, b, a, b, N);
            }
            CHECK(same_bits(y, again, N), "%s, function %d", k->isa, f);
            release_arrays("remaking");
        }
}
