/* A fault on the device ends the job with its cause. On CUDA the fault is real. It leaves the device unusable
 * for this process, so this test has a program to itself. */
#include "tests/unit/fixture.h"

#include "codelets/accelerator/launch.h"

#include <dlfcn.h>

enum { WIDTH = 32, SAMPLES = 4 };

static sw_worker *_Atomic doomed;
static atomic_bool opencl_has_failed;

/* ---- OpenCL after a fault ---- */

/* On PoCL a bad address ends the process, and so does an event that fails. This program therefore stands in
 * front of two functions, which fail for StarPU as they do for us. */
#ifdef STARPU_USE_OPENCL
#pragma GCC visibility push(default)
cl_int clGetEventInfo(cl_event event, cl_event_info param_name, size_t param_value_size, void *param_value,
                      size_t *param_value_size_ret)
{
    __typeof__(&clGetEventInfo) real = dlsym(RTLD_NEXT, "clGetEventInfo");
    cl_int code = real(event, param_name, param_value_size, param_value, param_value_size_ret);
    if (opencl_has_failed && param_name == CL_EVENT_COMMAND_EXECUTION_STATUS)
        *(cl_int *)param_value = CL_OUT_OF_RESOURCES;
    return code;
}

cl_int clFinish(cl_command_queue command_queue)
{
    __typeof__(&clFinish) real = dlsym(RTLD_NEXT, "clFinish");
    cl_int code = real(command_queue);
    return opencl_has_failed ? CL_INVALID_COMMAND_QUEUE : code;
}
#pragma GCC visibility pop
#endif

/* ---- An operation that computes nothing, and on request makes the device fail ---- */

static sw_status pass_on_cpu(const sw_tile *tile)
{
    memset(tile->out, 0, (size_t)(tile->rows * tile->out_width) * sizeof(float));
    return SW_OK;
}

/* One of the library's own kernels reads from the page at address 0. */
static sw_status read_bad_address(const sw_tile *tile)
{
    sw_worker *worker = atomic_exchange(&doomed, NULL);
    sw_array nowhere = {(void *)256, SW_F32}; /* NOLINT(performance-no-int-to-ptr) */
    return worker ? sw_sum_all(worker, tile->out, SW_ADD_TO_FLOAT, nowhere, WIDTH, false) : SW_OK;
}

static sw_status fail_events(const sw_tile *tile)
{
    (void)tile;
    if (doomed)
        opencl_has_failed = true;
    return SW_OK;
}

static const sw_operation saboteur = {sizeof saboteur,
                                      "saboteur",
                                      {SW_TAKE_ROWS},
                                      .cpu = {.forward = pass_on_cpu},
                                      .cuda = {.forward = read_bad_address},
                                      .opencl = {.forward = fail_events}};

/* ---- The test ---- */

TEST(a_fault_ends_the_job_with_its_cause)
{
    static const float batch[SAMPLES * WIDTH] = {1, 2, 3};
    const void *inputs[] = {batch};
    sw_context *context = context_with("", true);
    const sw_attachment *attachment = &context->attachment;
    CU_ASSERT_FATAL(attachment->driver != NULL);
    bool is_cuda = attachment->device->kind == SW_CUDA;
    sw_graph *g = NULL;
    REQUIRE_OK(sw_graph_create(&g));
    sw_value *x = sw_input(g, "x", SW_F32, SW_SHAPE(WIDTH));
    sw_unit(g, "layer");
    sw_value *y = sw_dense(g, "layer", x, WIDTH);
    REQUIRE_OK(sw_graph_set_loss(g, sw_squared_error(g, y, sw_apply(g, &saboteur, &x, NULL, 0))));
    sw_trainer_options options = {sizeof options, .batch = SAMPLES, .precision = SW_PRECISION_FP32};
    sw_trainer *trainer = NULL;
    REQUIRE_OK(sw_trainer_create(context, g, &options, &trainer));
    REQUIRE_OK(sw_trainer_step(trainer, options.batch, inputs, NULL));

    doomed = trainer->workplaces[attachment->worker].worker;
    const char *cause = is_cuda ? "an illegal memory access" : "a command failed with -5";
    CHECK_FAILS(sw_trainer_step(trainer, options.batch, inputs, NULL), SW_ERR_RUNTIME, cause);
    CHECK_FAILS(sw_trainer_step(trainer, options.batch, inputs, NULL), SW_ERR_RUNTIME, "device failed");
    CHECK_FAILS(sw_trainer_read(trainer, sw_graph_parameter(g, 0), 0, 1, &(float){0}), SW_ERR_RUNTIME, cause);
    sw_trainer_destroy(trainer);
    sw_graph_destroy(g);
    sw_context_destroy(context);

    CHECK_FAILS(sw_context_create(NULL, &context), SW_ERR_RUNTIME, "only a new process can use it");
    outcome on_cpu;
    train_tiny((training){.settings = "SHARDWEAVE_DEVICE=cpu"}, &on_cpu);
    CHECK(on_cpu.losses[0] > 0, "the loss on the CPU is %g", on_cpu.losses[0]);
}
