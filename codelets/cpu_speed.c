/* Timing a CPU worker in each kind of kernel, at sizes that are typical of a step. */
#include "codelets/cpu_device.h"

#include "base/clock.h"
#include "codelets/program.h"

#include <math.h>

/* The sides of the product, the shape of attention, and the elements of an activation that stays in the
 * cache.
 */
enum { SIDE = 768, POSITIONS = 256, HEADS = 4, HEAD_DIM = 64, CACHED = 1 << 15 };

/* The arrays take at most this much, which is more than most caches hold. */
static const int64_t MOST_BYTES = 48 * SW_MIB;

typedef struct bench {
    const sw_cpu_worker *worker;
    sw_dtype dtype;
    int64_t n; /* floats in each of the four arrays */
} bench;

static sw_array array(const bench *b, int index, sw_dtype dtype)
{
    return (sw_array){(float *)b->worker->base.scratch + index * b->n, dtype};
}

/* Each of these runs a kernel once, and gives its work as a plan would count it. */
typedef sw_status kernel(const bench *b, double *work);

static sw_status multiply(const bench *b, double *flops)
{
    sw_product product = {.m = SIDE, .n = SIDE, .k = SIDE, .c = {array(b, 2, SW_F32), SIDE, false}};
    product.a = (sw_matrix){array(b, 0, b->dtype), SIDE, true};
    product.b = (sw_matrix){array(b, 1, b->dtype), SIDE, false};
    *flops = 2 * pow(SIDE, 3);
    return sw_multiplier_run(b->worker->multiplier, &product);
}

static sw_status stream(const bench *b, double *bytes)
{
    b->worker->kernels->add(array(b, 0, SW_F32), array(b, 1, SW_F32), array(b, 2, SW_F32), b->n);
    *bytes = 3.0 * sizeof(float) * (double)b->n;
    return SW_OK;
}

/* Both passes of causal attention, which its operation counts as nine products over 0.6 of the keys. */
static sw_status attend(const bench *b, double *flops)
{
    const int64_t width = (int64_t)HEADS * HEAD_DIM, size = POSITIONS * width;
    const sw_range all = {0, POSITIONS};
    sw_array in = array(b, 0, b->dtype), out = array(b, 1, b->dtype);
    float *lse = array(b, 2, SW_F32).data;
    sw_attention_problem problem = {POSITIONS,
                                    POSITIONS,
                                    HEADS,
                                    HEADS,
                                    HEAD_DIM,
                                    in,
                                    sw_array_at(in, size),
                                    sw_array_at(in, 2 * size),
                                    width,
                                    width,
                                    .causal = true,
                                    .scale = 1,
                                    .scratch = array(b, 3, SW_F32).data};
    sw_attention_kernels attention = sw_fastest_attention(b->worker->kernels, &problem);
    attention.forward(&problem, all, out, lse);
    attention.backward(&problem, &(sw_attention_gradients){out, in, lse, all, all, sw_array_at(out, size),
                                                           sw_array_at(out, 2 * size),
                                                           sw_array_at(out, 3 * size), false});
    *flops = 2 * 9 * 0.6 * POSITIONS * (double)size;
    return SW_OK;
}

static sw_status activate(const bench *b, double *flops)
{
    sw_array x = array(b, 0, b->dtype), y = sw_array_at(x, CACHED);
    b->worker->kernels->gelu_tanh_forward(y, x, CACHED);
    b->worker->kernels->gelu_tanh_backward(y, (sw_array){0}, x, x, CACHED);
    *flops = 2 * sw_element_flops(b->dtype, SW_GELU_FLOPS) * CACHED;
    return SW_OK;
}

static sw_status update(const bench *b, double *bytes)
{
    const sw_adam_step step = {1, 0, 1, 0.1F, 0.999F, 0.001F, 1e-3F, 1, 1e-8F};
    b->worker->kernels->adam(array(b, 0, SW_F32).data, NULL, array(b, 1, SW_F32).data,
                             array(b, 2, SW_F32).data, array(b, 3, SW_F32).data, b->n, &step);
    *bytes = 4.0 * sizeof(float) * (double)b->n;
    return SW_OK;
}

/* The first call warms up. The rate is the mean of the others, so it shows what other work takes of the core.
 */
static sw_status time_kernel(const bench *b, kernel *run, double seconds, double *work_per_s)
{
    double work = 0;
    SW_TRY(run(b, &work));
    double start_s = sw_now_s(), taken_s = 0, done = 0;
    do {
        SW_TRY(run(b, &work));
        done += work;
        taken_s = sw_now_s() - start_s;
    } while (taken_s < seconds);
    *work_per_s = done / taken_s;
    return SW_OK;
}

static sw_status time_kernels(const bench *b, double seconds, sw_speed *speed)
{
    SW_TRY(time_kernel(b, stream, 0.1 * seconds, &speed->bytes_per_s));
    SW_TRY(time_kernel(b, update, 0.1 * seconds, &speed->update_bytes_per_s));
    SW_TRY(time_kernel(b, multiply, 0.55 * seconds, &speed->flops_per_s));
    SW_TRY(time_kernel(b, activate, 0.05 * seconds, &speed->element_flops_per_s));
    return time_kernel(b, attend, 0.1 * seconds, &speed->attention_flops_per_s);
}

sw_status sw_measure_cpu(const sw_benchmark *benchmark, sw_speed *speed)
{
    int64_t bytes =
        sw_max(SW_LEAST_BENCHMARK_BYTES, sw_min(benchmark->most_bytes, MOST_BYTES)) / SW_MIB * SW_MIB;
    sw_worker *worker = NULL;
    SW_TRY(sw_cpu_device.worker_create(benchmark->isa, bytes, &worker));
    memset(worker->scratch, 0, (size_t)bytes);
    bench b = {(sw_cpu_worker *)worker, benchmark->dtype, bytes / 4 / (int64_t)sizeof(float)};
    sw_status status = time_kernels(&b, benchmark->seconds, speed);
    sw_cpu_device.worker_destroy(worker);
    return status;
}
