/* What a steady step asks of the accelerator's library, on however many ranks the job has. This program
 * stands in front of the functions that copy and launch, so it sees StarPU's calls as well as ours. */
#include "tests/unit/fixture.h"

#include "codelets/accelerator/driver.h"

#include <dlfcn.h>
#include <math.h>
#include <stdio.h>

/* ---- Counting ---- */

static _Atomic int64_t up_bytes, down_bytes, n_launches, n_device_choices;
static _Thread_local bool is_launching_thread;

#define NEXT(function) ((__typeof__(&(function)))dlsym(RTLD_NEXT, #function))
#pragma GCC visibility push(default)

#ifdef STARPU_USE_OPENCL
cl_int clEnqueueReadBuffer(cl_command_queue command_queue, cl_mem buffer, cl_bool blocking_read,
                           size_t offset, size_t size, void *ptr, cl_uint num_events_in_wait_list,
                           const cl_event *event_wait_list, cl_event *event)
{
    down_bytes += (int64_t)size;
    return NEXT(clEnqueueReadBuffer)(command_queue, buffer, blocking_read, offset, size, ptr,
                                     num_events_in_wait_list, event_wait_list, event);
}

cl_int clEnqueueWriteBuffer(cl_command_queue command_queue, cl_mem buffer, cl_bool blocking_write,
                            size_t offset, size_t size, const void *ptr, cl_uint num_events_in_wait_list,
                            const cl_event *event_wait_list, cl_event *event)
{
    up_bytes += (int64_t)size;
    return NEXT(clEnqueueWriteBuffer)(command_queue, buffer, blocking_write, offset, size, ptr,
                                      num_events_in_wait_list, event_wait_list, event);
}
#endif

#ifdef STARPU_USE_CUDA
cudaError_t cudaMemcpyAsync(void *dst, const void *src, size_t count, enum cudaMemcpyKind kind,
                            cudaStream_t stream)
{
    down_bytes += kind == cudaMemcpyDeviceToHost ? (int64_t)count : 0;
    up_bytes += kind == cudaMemcpyHostToDevice ? (int64_t)count : 0;
    return NEXT(cudaMemcpyAsync)(dst, src, count, kind, stream);
}

cudaError_t cudaSetDevice(int device)
{
    n_device_choices += is_launching_thread;
    return NEXT(cudaSetDevice)(device);
}
#endif

#pragma GCC visibility pop

static const sw_driver *real_driver;

static sw_status count_launch(sw_stream *stream, void *kernel, sw_groups groups, const void *arguments,
                              size_t bytes)
{
    is_launching_thread = true;
    n_launches += bytes == sizeof(sw_foreach_arguments);
    return real_driver->launch(stream, kernel, groups, arguments, bytes);
}

/* ---- An operation that copies: on the CPU alone, or with kernels of its own for the accelerators ---- */

static sw_status copy_on_cpu(const sw_tile *tile)
{
    memcpy(tile->d_out ? tile->d_in[0] : tile->out, tile->d_out ? tile->d_out : tile->in[0],
           (size_t)(tile->rows * tile->out_width) * sizeof(float));
    return tile->stream ? sw_fail(SW_ERR_RUNTIME, "a CPU has no stream") : SW_OK;
}

static sw_status copy_by_opencl(const sw_tile *tile)
{
    int code = -1;
#ifdef STARPU_USE_OPENCL
    size_t to_offset, from_offset;
    cl_mem to = sw_tile_buffer(tile, tile->d_out ? tile->d_in[0] : tile->out, &to_offset);
    cl_mem from = sw_tile_buffer(tile, tile->d_out ? tile->d_out : tile->in[0], &from_offset);
    code = clEnqueueCopyBuffer(tile->stream, from, to, from_offset, to_offset,
                               (size_t)(tile->rows * tile->out_width) * sizeof(float), 0, NULL, NULL);
#endif
    return code ? sw_fail(SW_ERR_RUNTIME, "cannot copy %lld rows", (long long)tile->rows) : SW_OK;
}

static sw_status copy_by_cuda(const sw_tile *tile)
{
    int code = -1;
#ifdef STARPU_USE_CUDA
    code = (int)cudaMemcpyAsync(
        tile->d_out ? tile->d_in[0] : tile->out, tile->d_out ? tile->d_out : tile->in[0],
        (size_t)(tile->rows * tile->out_width) * sizeof(float), cudaMemcpyDeviceToDevice, tile->stream);
#endif
    return code ? sw_fail(SW_ERR_RUNTIME, "cannot copy %lld rows", (long long)tile->rows) : SW_OK;
}

static const sw_operation on_host = {
    sizeof on_host, "copy", {SW_TAKE_ROWS}, .cpu = {copy_on_cpu, copy_on_cpu}};
static const sw_operation anywhere = {sizeof anywhere,
                                      "copy",
                                      {SW_TAKE_ROWS},
                                      .cpu = {copy_on_cpu, copy_on_cpu},
                                      .cuda = {copy_by_cuda, copy_by_cuda},
                                      .opencl = {copy_by_opencl, copy_by_opencl}};

/* ---- A steady step of a small perceptron ---- */

enum { LAYERS = 14, WIDTH = 32, SAMPLES = 8, WARM_UP = 2, STEPS = 3 };
enum { WEIGHTS = LAYERS * (WIDTH + 1) * WIDTH, TILE_BYTES = SAMPLES * WIDTH * sizeof(float) };

typedef struct counts {
    int64_t up_bytes, down_bytes; /* less the batch, and the report each way */
    int64_t n_update_launches, n_device_choices, n_tasks;
    double loss;
    int n_ranks;
    bool stages_messages;
} counts;

static sw_graph *perceptron(const sw_operation *in_the_middle)
{
    sw_graph *g = NULL;
    REQUIRE_OK(sw_graph_create(&g));
    sw_value *input = sw_input(g, "x", SW_F32, SW_SHAPE(WIDTH)), *x = input;
    for (int layer = 0; layer < LAYERS; layer++) {
        char name[16];
        snprintf(name, sizeof name, "layer%d", layer);
        sw_unit(g, name);
        x = sw_add(g, x, sw_gelu(g, sw_dense(g, name, x, WIDTH)));
        x = in_the_middle && layer == LAYERS / 2 ? sw_apply(g, in_the_middle, &x, NULL, 0) : x;
    }
    REQUIRE_OK(sw_graph_set_loss(g, sw_squared_error(g, x, input)));
    return g;
}

static void run_steps(sw_trainer *trainer, int n_steps, double *loss)
{
    float batch[SAMPLES * WIDTH];
    for (int i = 0; i < SAMPLES * WIDTH; i++)
        batch[i] = sinf((float)i);
    sw_step_result result = {.size = sizeof result};
    up_bytes = down_bytes = n_launches = n_device_choices = 0;
    for (int step = 0; step < n_steps; step++)
        REQUIRE_OK(sw_trainer_step(trainer, trainer->job.batch, (const void *[]){batch}, &result));
    REQUIRE_OK(sw_steps_drain(trainer));
    *loss = result.loss;
}

static counts count(const char *settings, sw_precision precision, const sw_operation *in_the_middle)
{
    sw_context *context = context_with(settings, false);
    CU_ASSERT_FATAL(context->attachment.driver != NULL);
    sw_graph *graph = perceptron(in_the_middle);
    sw_trainer_options options = {sizeof options, .batch = (int64_t)SAMPLES * context->n_ranks,
                                  .micro_batch = SAMPLES, .precision = precision, .clip_norm = 1};
    sw_trainer *trainer = NULL;
    REQUIRE_OK(sw_trainer_create(context, graph, &options, &trainer));
    sw_stream *stream = (sw_stream *)trainer->workplaces[context->attachment.worker].worker;
    sw_driver counting = *(real_driver = stream->driver);
    counting.launch = count_launch;
    stream->driver = &counting;

    counts c = {.n_ranks = context->n_ranks, .stages_messages = context->attachment.stages_messages};
    run_steps(trainer, WARM_UP, &c.loss);
    run_steps(trainer, STEPS, &c.loss);
    int64_t report_bytes = sw_round_up(sw_report_bytes(&trainer->job), 64);
    c.up_bytes = up_bytes / STEPS - TILE_BYTES - report_bytes;
    c.down_bytes = down_bytes / STEPS - report_bytes;
    c.n_update_launches = n_launches / STEPS;
    c.n_device_choices = n_device_choices / STEPS;
    c.n_tasks = trainer->steps[0].timeline.n_ended;
    printf("\n    %s, %d ranks%s: %lld bytes up and %lld down a step; the weights have %d ", settings,
           c.n_ranks, in_the_middle == &on_host ? ", an operation on the host" : "",
           (long long)(up_bytes / STEPS), (long long)(down_bytes / STEPS), 4 * WEIGHTS);
    sw_trainer_destroy(trainer);
    sw_graph_destroy(graph);
    sw_context_destroy(context);
    return c;
}

#define CHECK_BYTES(c, up, down)                                                                             \
    CHECK((c).up_bytes == (up) && (c).down_bytes == (down),                                                  \
          "%lld bytes up and %lld down, not %lld and %lld", (long long)(c).up_bytes,                         \
          (long long)(c).down_bytes, (long long)(up), (long long)(down))

/* Staged, a rank's own weights leave once, with the gradient of the rest. The rest of the weights arrive,
 * with every other rank's gradient of its own: on two ranks, as much again. */
TEST(only_the_batch_the_report_and_staged_messages_cross)
{
    counts c = count("SHARDWEAVE_RESHARD=never", SW_PRECISION_FP32, NULL);
    CU_ASSERT_FATAL(c.n_ranks <= 2);
    CHECK_BYTES(c, c.stages_messages * 4L * WEIGHTS, c.stages_messages * 4L * WEIGHTS);
    c = count("SHARDWEAVE_RESHARD=never SHARDWEAVE_NCCL=0", SW_PRECISION_BF16, NULL);
    CHECK_BYTES(c, (c.n_ranks - 1) * 2L * WEIGHTS, (c.n_ranks - 1) * 2L * WEIGHTS);
}

TEST(an_operation_without_a_kernel_moves_its_tiles_alone)
{
    counts plain = count("SHARDWEAVE_RESHARD=never", SW_PRECISION_FP32, NULL);
    counts moved = count("SHARDWEAVE_RESHARD=never", SW_PRECISION_FP32, &on_host);
    counts kept = count("SHARDWEAVE_RESHARD=never", SW_PRECISION_FP32, &anywhere);
    CHECK_BYTES(moved, plain.up_bytes + 2L * TILE_BYTES, plain.down_bytes + 2L * TILE_BYTES);
    CHECK_BYTES(kept, plain.up_bytes, plain.down_bytes);
    CHECK(moved.loss == plain.loss && kept.loss == plain.loss, "%g and %g, not %g", moved.loss, kept.loss,
          plain.loss);
}

TEST(offloading_sends_gradients_down_and_weights_up)
{
    counts kept = count("SHARDWEAVE_OFFLOAD=never", SW_PRECISION_FP32, NULL);
    counts offloaded = count("SHARDWEAVE_OFFLOAD=always", SW_PRECISION_FP32, NULL);
    CHECK(fabs(offloaded.loss / kept.loss - 1) < 1e-5, "%g, not %g", offloaded.loss, kept.loss);
    CHECK(offloaded.n_update_launches == 0, "the accelerator still updates");
    if (kept.n_ranks > 1)
        return;
    CHECK_BYTES(offloaded, 4L * WEIGHTS, 4L * WEIGHTS);
    offloaded = count("SHARDWEAVE_OFFLOAD=always", SW_PRECISION_BF16, NULL);
    CHECK_BYTES(offloaded, 2L * WEIGHTS, 4L * WEIGHTS);
}

/* StarPU sets it once for each task, and whenever it moves the report, the decision or the counters. */
TEST(launches_do_not_set_the_device)
{
    counts c = count("SHARDWEAVE_RESHARD=never", SW_PRECISION_FP32, NULL);
    CHECK(c.n_device_choices <= c.n_tasks + 4, "%lld times for %lld tasks", (long long)c.n_device_choices,
          (long long)c.n_tasks);
}

TEST(one_launch_updates_many_tensors)
{
    counts many = count("SHARDWEAVE_FOREACH=1", SW_PRECISION_FP32, NULL);
    counts one = count("SHARDWEAVE_FOREACH=0", SW_PRECISION_FP32, NULL);
    CHECK(one.n_update_launches >= LAYERS &&
              many.n_update_launches == sw_ceil_div(one.n_update_launches, SW_FOREACH_TENSORS),
          "%lld launches for %lld tensors", (long long)many.n_update_launches,
          (long long)one.n_update_launches);
    CHECK(one.loss == many.loss, "%g, not %g", one.loss, many.loss);
}
