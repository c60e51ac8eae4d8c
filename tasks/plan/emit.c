/* Appending buffers, calls and collectives to a plan, and grouping calls into tasks. */
#include "tasks/plan/planner.h"

enum { NO_TASK = -1 };

/* ---- Buffers and views ---- */

sw_buffer_id sw_add_buffer(sw_planner *p, int64_t bytes, sw_pool pool)
{
    sw_buffer buffer = {sw_round_up(bytes, 64), pool, .last_writer = NO_TASK, .last_user = NO_TASK};
    if (bytes == 0)
        return 0;
    p->out_of_memory = p->out_of_memory || !SW_PUSH(p->plan->buffers, buffer);
    return p->out_of_memory ? 0 : (sw_buffer_id)p->plan->buffers.n - 1;
}

sw_view sw_new_view(sw_planner *p, sw_dtype dtype, int64_t count, sw_pool pool)
{
    sw_buffer_id buffer = sw_add_buffer(p, count * sw_dtype_bytes(dtype), pool);
    return (sw_view){buffer, .count = count, .width = count, .dtype = dtype, .mode = SW_WRITES};
}

void sw_keep_until_here(sw_planner *p, sw_buffer_id buffer)
{
    p->plan->buffers.at[buffer].kept_until = (int32_t)p->plan->tasks.n;
}

sw_view sw_subview(sw_view view, int64_t first, int64_t count, sw_mode mode)
{
    return (sw_view){view.buffer,    .first = view.first + first, .count = count,
                     .width = count, .dtype = view.dtype,         .mode = (uint8_t)mode};
}

sw_view sw_with_mode(sw_view view, sw_mode mode)
{
    view.mode = (uint8_t)mode;
    return view;
}

sw_view sw_record_view(sw_buffer_id buffer, int64_t first_byte, int64_t bytes, sw_mode mode)
{
    return sw_subview((sw_view){buffer, .dtype = SW_F32}, first_byte / 4, bytes / 4, mode);
}

static void touch(sw_plan *plan, sw_buffer_id id, bool writes, int64_t task)
{
    sw_buffer *buffer = &plan->buffers.at[id];
    buffer->last_user = (int32_t)sw_max(buffer->last_user, task);
    if (writes)
        buffer->last_writer = (int32_t)task;
}

/* ---- Tasks ---- */

static double expected_s(const sw_planned_task *task, sw_speed speed)
{
    return task->flops / speed.flops_per_s + task->memory_bytes / speed.bytes_per_s;
}

static int64_t count_taken_messages(const sw_plan *plan)
{
    return plan->tasks.n ? plan->tasks.at[plan->tasks.n - 1].messages.end : 0;
}

static bool add_task(sw_planner *p, sw_task_kind kind, int32_t unit, const sw_device *device)
{
    int64_t n_messages = count_taken_messages(p->plan);
    sw_planned_task task = {{.kind = kind,
                             .unit = unit == SW_NO_UNIT ? "all units" : p->job->graph->units.at[unit],
                             .on_accelerator = device->driver != NULL},
                            .messages = {n_messages, n_messages}};
    p->out_of_memory = p->out_of_memory || !SW_PUSH(p->plan->tasks, task);
    return !p->out_of_memory;
}

void sw_end_task(sw_planner *p, int64_t strand)
{
    p->open[strand].task = NO_TASK;
}

void sw_hold_task(sw_planner *p, int64_t strand)
{
    p->open[strand].held = true;
}

/* A short call may trail a task, and any call may fill up a short one. It cannot move ahead of a task that it
 * must follow. */
static bool may_join(const sw_planner *p, const struct sw_open_task *open, const sw_view *views, size_t n,
                     const sw_device *device, double call_s)
{
    if (open->task == NO_TASK || open->span != p->span)
        return false;
    const sw_planned_task *task = &p->plan->tasks.at[open->task];
    for (size_t i = 0; i < n; i++) {
        const sw_buffer *buffer = &p->plan->buffers.at[views[i].buffer];
        if (views[i].buffer &&
            (views[i].mode & SW_WRITES ? buffer->last_user : buffer->last_writer) > open->task)
            return false;
    }
    double grain_s = device->grain_s;
    return task->task.kind == p->kind && task->task.on_accelerator == (device->driver != NULL) &&
           (open->held || (call_s < grain_s ? open->small_s < 4 * grain_s
                                            : expected_s(task, device->nominal_speed) < grain_s));
}

/* How much of its room a packed micro-batch uses on average. */
static double expected_fill(const sw_planner *p, bool selected)
{
    const sw_packing *packing = &p->job->packing;
    double fill = packing->mean_positions / (double)(p->plan->choice.micro_batch * p->n_micro_batches);
    const sw_tiling *of_all = &p->plan->tilings[false], *own = &p->plan->tilings[selected];
    if (!selected)
        return fill;
    return fill * packing->target_fraction * (double)sw_tiling_room(of_all) / (double)sw_tiling_room(own);
}

/* Tiles of positions each get their part of what there is. Targets fill as few tiles as they can, so there
 * the weights are read less often too. */
static sw_planned_task cost_of(const sw_planner *p, const sw_planned_call *call, const sw_view *views,
                               size_t n, double flops)
{
    double fill = sw_job_packs(p->job) && call->batched ? expected_fill(p, call->selected) : 1;
    sw_planned_task cost = {.flops = flops * fill};
    for (size_t i = 0; i < n; i++) {
        /* A look-up touches about as much of its table as it does of its last operand. */
        int64_t count = i == 0 && call->codelet->flags & SW_INDEXED ? views[n - 1].count : views[i].count;
        bool shrinks = call->selected || p->plan->buffers.at[views[i].buffer].position_elements;
        cost.memory_bytes +=
            (shrinks ? fill : 1) * (double)((views[i].fresh ? sw_max(count, views[i].count) : count) *
                                            sw_dtype_bytes(views[i].dtype));
    }
    return cost;
}

void sw_add_call(sw_planner *p, int64_t strand, sw_planned_call call, const sw_view *views, size_t n,
                 double flops)
{
    sw_plan *plan = p->plan;
    sw_planned_task cost = cost_of(p, &call, views, n, flops);
    const sw_device *device = sw_device_for(p, call.codelet);
    double call_s = expected_s(&cost, device->nominal_speed);

    struct sw_open_task *open = &p->open[strand];
    if (!may_join(p, open, views, n, device, call_s)) {
        if (!add_task(p, p->kind, p->unit, device))
            return;
        *open = (struct sw_open_task){(int64_t)plan->tasks.n - 1, p->span, 0, false};
    }
    open->held = false;
    open->small_s += call_s < device->grain_s ? call_s : 0;
    plan->tasks.at[open->task].flops += cost.flops;
    plan->tasks.at[open->task].memory_bytes += cost.memory_bytes;

    call.task = (int32_t)open->task;
    call.occasion = (uint8_t)p->occasion;
    call.views = (sw_range){(int64_t)plan->views.n, (int64_t)(plan->views.n + n)};
    for (size_t i = 0; i < n; i++) {
        p->out_of_memory = p->out_of_memory || !SW_PUSH(plan->views, views[i]);
        touch(plan, views[i].buffer, views[i].mode & SW_WRITES, open->task);
    }
    p->out_of_memory = p->out_of_memory || !SW_PUSH(plan->calls, call);
}

/* ---- Collectives ---- */

/* A trial needs to know what is touched and how much moves, but not with whom: on a thousand ranks, listing
 * that would be most of the planner's work. */
static bool lump_with_recent(sw_planner *p, sw_message message)
{
    sw_plan *plan = p->plan;
    for (int64_t i = sw_max(count_taken_messages(plan), (int64_t)plan->messages.n - 2);
         i < (int64_t)plan->messages.n; i++) {
        sw_message *recent = &plan->messages.at[i];
        if (recent->buffer == message.buffer && recent->send == message.send && recent->peer != p->rank &&
            message.peer != p->rank) {
            recent->bytes += message.bytes;
            return true;
        }
    }
    return false;
}

void sw_add_message(sw_planner *p, int peer, bool send, sw_view view)
{
    sw_add_sized_message(p, peer, send, view, SW_FIXED_SIZE);
}

void sw_add_sized_message(sw_planner *p, int peer, bool send, sw_view view, sw_sizing sizing)
{
    int64_t size = sw_dtype_bytes(view.dtype);
    sw_message message = {peer,
                          send,
                          (uint8_t)p->occasion,
                          (uint8_t)sizing,
                          view.buffer,
                          .offset_bytes = view.first * size,
                          .bytes = view.count * size};
    p->plan->n_messages += view.count > 0;
    if (sw_grid_host(&p->job->grid, peer) != sw_grid_host(&p->job->grid, p->rank))
        p->far_bytes += message.bytes;
    if (view.count > 0 && !(p->plan->is_trial && lump_with_recent(p, message)))
        p->out_of_memory = p->out_of_memory || !SW_PUSH(p->plan->messages, message);
}

void sw_add_collective(sw_planner *p, sw_task_kind kind, int32_t unit, sw_buffer_id after)
{
    sw_plan *plan = p->plan;
    int64_t index = (int64_t)plan->tasks.n, n_taken = count_taken_messages(plan);
    const sw_device *side = kind == SW_NORM ? &sw_cpu_device : p->job->device; /* reports are the host's */
    if ((int64_t)plan->messages.n == n_taken || !add_task(p, kind, unit, side))
        return;
    sw_planned_task *task = &plan->tasks.at[index];
    task->task.collective = true;
    task->messages.end = (int64_t)plan->messages.n;
    task->after = after;
    task->far_bytes = p->far_bytes;
    p->far_bytes = 0;
    touch(plan, after, false, index);
    for (const sw_message *message = plan->messages.at + n_taken;
         message < plan->messages.at + plan->messages.n; message++) {
        touch(plan, message->buffer, !message->send, index);
        task->task.wire_bytes += message->peer == p->rank ? 0 : message->bytes;
        task->memory_bytes += (double)message->bytes;
    }
}
