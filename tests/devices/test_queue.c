/* The accelerator's queue does not drain within a step or between steps. These tests put a gate in the queue,
 * which holds up all work behind it, and have a later task open the gate when it is launched. That can only
 * happen if the later task is launched before the earlier one's work has ended. */
#define CL_TARGET_OPENCL_VERSION 120

#include "tests/unit/fixture.h"

#include "base/clock.h"

/* ---- The gate ---- */

/* The test opens a gate that nobody else has, so that it fails and does not hang. */
static const double PATIENCE_S = 60;

static struct {
    const sw_driver *driver;
    sw_device_kind kind;
    _Atomic enum { UNUSED, ARMED, CLOSED, OPEN } state;
    void *event;
    double opened_s, resumed_s;
} gate;

#ifdef STARPU_USE_CUDA
static void wait_at_gate(void *unused)
{
    (void)unused;
    while (gate.state != OPEN)
        sw_sleep_s(1e-3);
}
#endif

static void close_gate(void)
{
    if (gate.state != ARMED)
        return;
#ifdef STARPU_USE_CUDA
    if (gate.kind == SW_CUDA && cudaLaunchHostFunc(gate.driver->queue(), wait_at_gate, NULL) != cudaSuccess)
        return;
#endif
#ifdef STARPU_USE_OPENCL
    if (gate.kind == SW_OPENCL) {
        cl_context context = NULL;
        starpu_opencl_get_current_context(&context);
        cl_event event = gate.event = clCreateUserEvent(context, NULL);
        if (clEnqueueBarrierWithWaitList(gate.driver->queue(), 1, &event, NULL) != CL_SUCCESS)
            return;
    }
#endif
    gate.state = CLOSED;
}

static void open_gate(void)
{
    if (atomic_exchange(&gate.state, OPEN) != CLOSED)
        return;
#ifdef STARPU_USE_OPENCL
    if (gate.kind == SW_OPENCL) {
        clSetUserEventStatus(gate.event, CL_COMPLETE);
        clReleaseEvent(gate.event);
    }
#endif
}

/* ---- Places in a step, at which the gate is closed and opened ---- */

typedef enum place { BATCH, FIRST_FORWARD, FIRST_BACKWARD, UPDATE, ELSEWHERE } place;

static place closing, opening;

static place place_of(const sw_task *task)
{
    bool is_first = strcmp(task->unit, "first") == 0;
    return task->kind == SW_UPDATE                 ? UPDATE
           : task->kind == SW_FORWARD && is_first  ? FIRST_FORWARD
           : task->kind == SW_BACKWARD && is_first ? FIRST_BACKWARD
                                                   : ELSEWHERE;
}

static void reach(place here)
{
    if (here == opening && gate.state == CLOSED) {
        gate.opened_s = sw_now_s();
        open_gate();
        gate.driver->finish();
        sw_sleep_s(0.5); /* as if the launch were slow, so that the worker notices the ends late */
        gate.resumed_s = sw_now_s();
    }
    if (here == closing)
        close_gate();
}

static sw_status note_upload(sw_stream *stream, void *to, const void *from, int64_t bytes)
{
    sw_status status = gate.driver->upload(stream, to, from, bytes);
    reach(BATCH);
    return status;
}

/* Every task ends with an event. */
static sw_status note_record(sw_queue queue, void **event)
{
    const struct starpu_task *task = queue == SW_WORK_QUEUE ? starpu_task_get_current() : NULL;
    reach(task ? place_of(((const sw_run *)task->cl_arg)->task) : ELSEWHERE);
    return gate.driver->record(queue, event);
}

/* ---- The tests ---- */

enum { WIDTH = 32, SAMPLES = 8 };

static sw_graph *three_layers(void)
{
    sw_graph *g = NULL;
    REQUIRE_OK(sw_graph_create(&g));
    sw_value *input = sw_input(g, "x", SW_F32, SW_SHAPE(WIDTH)), *x = input;
    static const char *const names[] = {"first", "second", "third"};
    for (size_t i = 0; i < SW_COUNT(names); i++) {
        sw_unit(g, names[i]);
        x = sw_gelu(g, sw_dense(g, names[i], x, WIDTH));
    }
    REQUIRE_OK(sw_graph_set_loss(g, sw_squared_error(g, x, input)));
    return g;
}

/* The task that held the gate ended when the device had passed it: neither at its launch, nor when the worker
 * came to notice. */
static void check_times(const sw_trainer *trainer, sw_ticket ticket)
{
    const sw_timeline *timeline = &trainer->steps[ticket % SW_STEPS_IN_FLIGHT].timeline;
    int n_held = 0;
    for (int64_t i = 0; i < sw_timeline_length(timeline); i++) {
        const sw_task_record *record = sw_timeline_at(timeline, i);
        n_held += place_of(&trainer->plan.tasks.at[record->task].task) == closing &&
                  record->end_s > gate.opened_s && record->end_s < gate.resumed_s;
    }
    CHECK(n_held > 0, "no task was timed as if it had held the gate");
}

static void check_enqueued_behind(place earlier, place later, int n_micro_batches)
{
    static const float batch[2 * SAMPLES * WIDTH] = {1, 2, 3};
    const void *inputs[] = {batch};
    sw_context *context = context_with("SHARDWEAVE_COLLECTIVE=1", true);
    sw_graph *graph = three_layers();
    sw_trainer_options options = {sizeof options, .batch = (int64_t)SAMPLES * n_micro_batches,
                                  .micro_batch = SAMPLES};
    sw_trainer *trainer = NULL;
    REQUIRE_OK(sw_trainer_create(context, graph, &options, &trainer));
    for (int step = 0; step < 2; step++) /* loading a kernel may wait for the device */
        REQUIRE_OK(sw_trainer_step(trainer, options.batch, inputs, NULL));
    REQUIRE_OK(sw_steps_drain(trainer));

    sw_stream *stream = (sw_stream *)trainer->workplaces[context->attachment.worker].worker;
    sw_driver watching = *(gate.driver = stream->driver);
    watching.upload = note_upload;
    watching.record = note_record;
    stream->driver = context->attachment.driver = &watching;
    gate.kind = context->attachment.device->kind;
    closing = earlier;
    opening = later;
    gate.state = ARMED;
    sw_ticket first = trainer->n_submitted + 1;
    for (int step = 0; step < (earlier == UPDATE ? 2 : 1); step++)
        REQUIRE_OK(sw_trainer_submit(trainer, options.batch, inputs, NULL));
    for (double until_s = sw_now_s() + PATIENCE_S; gate.state != OPEN && sw_now_s() < until_s;)
        sw_sleep_s(1e-3);
    CHECK(gate.state == OPEN, "the gate was never %s", gate.state == ARMED ? "closed" : "opened");
    open_gate();
    REQUIRE_OK(sw_steps_drain(trainer));
    stream->driver = context->attachment.driver = gate.driver;
    check_times(trainer, first);
    sw_trainer_destroy(trainer);
    sw_graph_destroy(graph);
    sw_context_destroy(context);
}

TEST(a_task_is_enqueued_behind_the_one_that_it_depends_on)
{
    check_enqueued_behind(FIRST_FORWARD, FIRST_BACKWARD, 1);
}

TEST(a_micro_batch_is_enqueued_behind_the_one_before)
{
    check_enqueued_behind(FIRST_BACKWARD, BATCH, 2);
}

TEST(a_step_is_enqueued_behind_the_updates_before_it)
{
    check_enqueued_behind(UPDATE, FIRST_FORWARD, 1);
}
