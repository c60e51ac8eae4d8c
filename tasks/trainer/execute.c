/* What a worker does in a task: its planned calls, one after another. */
#include "tasks/trainer/trainer.h"

#include "base/clock.h"
#include "base/random.h"
#include "codelets/accelerator/launch.h"

static void add_time(sw_workplace *workplace, const char *name, double seconds)
{
    struct sw_codelet_time *entry = workplace->times;
    while (entry->name && entry->name != name && entry + 1 < workplace->times + SW_COUNT(workplace->times))
        entry++;
    entry->name = entry->name ? entry->name : name;
    entry->seconds += seconds;
}

/* A planned call, while it is fitted to its step. */
typedef struct fitting {
    const sw_plan *plan;
    const sw_planned_call *planned;
    const sw_view *views;
    const sw_micro_batch *micro_batch;
    bool is_packed;     /* the call has rows of packed positions, */
    sw_range positions; /* which are these of the micro-batch */
    sw_call_slice slice;
    sw_range cut_rows; /* of the call's rows, if the slice has only those */
    sw_call call;
} fitting;

static bool is_cut_here(const sw_planned_call *planned)
{
    return planned->grid.down && !(planned->codelet->flags & SW_SLICES_ITSELF);
}

/* The plan has the rows of a full micro-batch at the start of the initial share. This one may start
 * elsewhere, and may be shorter. */
static void fit_rows(fitting *f, const sw_step *step)
{
    const sw_job *job = &step->trainer->job;
    const sw_planned_call *planned = f->planned;
    int share = planned->for_peer ? planned->share : sw_job_share_index(job, step->trainer->context->rank);
    sw_range samples = sw_step_micro_batch(step, share, f->micro_batch->index);
    int64_t end_row = sw_min(samples.end, step->data.n_samples) * planned->positions;
    f->call.first_row += (samples.begin - sw_job_share(job, share).begin) * planned->positions;
    f->call.rows = sw_min(planned->rows, end_row - f->call.first_row);
}

/* A slice of a row-wise call is a call on fewer rows. */
static void cut_rows(fitting *f)
{
    int64_t each = f->is_packed ? f->planned->positions : 1;
    f->cut_rows = sw_slice_rows(f->slice, f->is_packed ? f->call.rows : f->planned->rows, each);
    f->call.first_row += f->cut_rows.begin;
    f->call.rows = sw_min(f->call.rows, f->cut_rows.end) - f->cut_rows.begin;
    f->positions = (sw_range){f->positions.begin + f->cut_rows.begin / each,
                              f->positions.begin + f->cut_rows.end / each};
}

/* Returns the slice's elements of a view that does not hold packed positions. */
static sw_range cut_view(const fitting *f, const sw_view *view)
{
    if (!view->is_cut || !f->slice.grid.down)
        return (sw_range){0, view->count};
    return f->planned->batched ? (sw_range){f->cut_rows.begin * view->width, f->cut_rows.end * view->width}
                               : sw_slice_rows(f->slice, view->count, SW_SLICE_COLUMNS);
}

static void fit_packed_rows(fitting *f)
{
    const sw_planned_call *planned = f->planned;
    const sw_micro_batch *m = f->micro_batch;
    int64_t each = planned->positions, place = planned->first_row / each;
    if (planned->for_peer)
        f->positions = (sw_range){0, m->n_positions[planned->share]};
    else
        f->positions =
            (sw_range){sw_positions_before(m, f->plan, planned->selected, place),
                       sw_positions_before(m, f->plan, planned->selected, place + planned->rows / each)};
    f->call.first_row = (m->first_input[planned->selected] + f->positions.begin) * each;
    f->call.rows = sw_length(f->positions) * each;
}

/* A buffer's packed positions lie without gaps, so a view starts after those that are really there. */
static sw_range fit_view(const fitting *f, const sw_view *view)
{
    const sw_buffer *buffer = &f->plan->buffers.at[view->buffer];
    if (!f->is_packed || !buffer->position_elements || view->whole) {
        sw_range own = cut_view(f, view);
        return (sw_range){view->first + own.begin, view->first + own.end};
    }
    int64_t first = sw_positions_before(f->micro_batch, f->plan, buffer->selected, buffer->first_position);
    return (sw_range){(f->positions.begin - first) * buffer->position_elements,
                      (f->positions.end - first) * buffer->position_elements};
}

static void set_operands(fitting *f, void *const *addresses)
{
    sw_call *call = &f->call;
    for (int64_t i = 0; i < sw_length(f->planned->views); i++) {
        const sw_view *view = &f->views[i];
        call->widths[i] = view->width;
        if (!view->buffer)
            continue;
        sw_range elements = fit_view(f, view);
        call->operands[i] = sw_array_at((sw_array){addresses[view->access], view->dtype}, elements.begin);
        if (view->is_cut && !f->planned->batched)
            call->widths[i] = sw_length(elements);
        if (!view->fresh || (view->carries && !f->micro_batch->is_first) || sw_length(elements) == 0)
            continue;
        if (f->planned->codelet->flags & SW_OVERWRITES && (call->rows > 0 || call->slice.grid.down))
            call->accumulate = false;
        else
            call->worker->device->zero(call->worker, call->operands[i].data,
                                       sw_length(elements) * sw_dtype_bytes(view->dtype));
    }
}

/* Runs the call on its part of each packed sample, as if that were padded to `padded_length`. */
static sw_status run_by_sample(const fitting *f, int64_t padded_length)
{
    const sw_micro_batch *m = f->micro_batch;
    int64_t each = f->planned->positions, start = 0;
    for (const sw_packed_sample *s = m->samples; s < m->samples + m->n_samples; start += s++->length) {
        sw_range own = sw_overlap(f->positions, (sw_range){start, start + s->length});
        if (sw_length(own) == 0)
            continue;
        sw_call call = f->call;
        call.length = s->length;
        call.positions = padded_length * each;
        call.first_row = (s->index * padded_length + own.begin - start) * each;
        call.rows = sw_length(own) * each;
        for (int64_t i = 0; i < sw_length(f->planned->views); i++) {
            int64_t skipped = f->views[i].whole ? start : own.begin - f->positions.begin;
            int64_t elements = f->plan->buffers.at[f->views[i].buffer].position_elements;
            if (elements)
                call.operands[i] = sw_array_at(call.operands[i], skipped * elements);
        }
        SW_TRY(f->planned->codelet->run[call.worker->device->kind](&call));
    }
    return SW_OK;
}

/* Runs the call once for all of its packed samples. The accelerator has one queue, so the tables that
 * describe them need only be written when the last such call was for another micro-batch. */
static sw_status run_all_samples(fitting *f, const sw_step *step, sw_workplace *workplace)
{
    const sw_micro_batch *m = f->micro_batch;
    sw_packed_tile *tile = &f->call.packed;
    *tile = workplace->packed;
    if (workplace->described_step != step->ticket || workplace->described_micro_batch != m->index) {
        sw_numbering_arguments a = {sw_place_at(tile->numbers), sw_place_at(tile->device_samples),
                                    tile->padded_length};
        /* CUDA enqueues up to 64 KiB, which is 2,730 samples, without waiting even if it is not pinned. */
        sw_upload(workplace->worker, (void *)tile->device_samples, m->spans,
                  m->n_samples * (int64_t)sizeof *m->spans);
        SW_TRY(sw_launch(workplace->worker, "number_positions", m->n_samples, &a, sizeof a));
        workplace->described_step = step->ticket;
        workplace->described_micro_batch = m->index;
    }
    tile->first = f->positions.begin;
    tile->numbers += tile->first;
    tile->n_samples = m->n_samples;
    tile->samples = m->spans;
    return f->planned->codelet->run[workplace->worker->device->kind](&f->call);
}

static sw_status execute_call(const sw_run *run, const sw_planned_call *planned, sw_workplace *workplace)
{
    sw_worker *worker = workplace->worker;
    sw_step *step = sw_submission_of(run)->step;
    const sw_trainer *trainer = step->trainer;
    fitting f = {&trainer->plan,
                 planned,
                 trainer->plan.views.at + planned->views.begin,
                 &sw_submission_of(run)->micro_batch,
                 .is_packed = planned->batched && sw_job_packs(&trainer->job),
                 .slice = {planned->grid, run->slice},
                 .call = {.rows = planned->rows,
                          .positions = planned->positions,
                          .first_row = planned->first_row,
                          .slab = planned->slab,
                          .part = planned->part,
                          .accumulate = true,
                          .attributes = planned->attributes,
                          .training = step->routine == SW_TRAIN,
                          .key = sw_random(step->key, (uint64_t)planned->node),
                          .step = &step->data,
                          .worker = worker}};
    if (!sw_takes_place(planned->when, f.micro_batch->is_first, f.micro_batch->is_last) ||
        run->slice >= sw_count_slices(planned->grid))
        return SW_OK;
    if (f.is_packed)
        fit_packed_rows(&f);
    else if (planned->batched)
        fit_rows(&f, step);
    if (!is_cut_here(planned))
        f.call.slice = f.slice;
    else if (planned->batched)
        cut_rows(&f);
    f.call.rows = sw_max(0, f.call.rows);
    set_operands(&f, run->addresses);
    if (f.call.rows == 0 && f.call.accumulate) /* a slice of a sum starts it even without a term */
        return SW_OK;
    if (!f.is_packed || !(planned->codelet->flags & SW_BY_SAMPLE))
        return planned->codelet->run[worker->device->kind](&f.call);
    return worker->device->driver && planned->codelet->flags & SW_ALL_SAMPLES
               ? run_all_samples(&f, step, workplace)
               : run_by_sample(&f, trainer->job.graph->packed_length);
}

void sw_step_spoil(sw_step *step, sw_status status)
{
    if (status != SW_OK)
        step->spoilt = true;
    sw_step_fail(&step->data, status);
}

void sw_execute(sw_run *run)
{
    sw_step *step = sw_submission_of(run)->step;
    const sw_plan *plan = &step->trainer->plan;
    sw_workplace *workplace = &step->trainer->workplaces[run->worker];
    sw_range calls = ((const sw_planned_task *)run->task)->calls;
    double start_s = run->start_s;
    for (const sw_planned_call *call = plan->calls.at + calls.begin; call < plan->calls.at + calls.end;
         call++) {
        sw_status status = execute_call(run, call, workplace);
        if (status != SW_OK)
            sw_step_spoil(step, sw_fail(status, "%s in unit '%s': %s", call->codelet->name, run->task->unit,
                                        sw_last_error()));
        double end_s = sw_now_s();
        if (step->routine == SW_TRAIN && !run->task->on_accelerator)
            add_time(workplace, call->codelet->name, end_s - start_s);
        start_s = end_s;
    }
    if (run->task->on_accelerator)
        sw_step_spoil(step, sw_stream_flush(workplace->worker));
}

void sw_time_queued_run(const sw_run *run)
{
    const sw_step *step = sw_submission_of(run)->step;
    if (step->routine == SW_TRAIN && run->task->on_accelerator && !run->task->collective)
        add_time(&step->trainer->workplaces[run->worker], sw_task_kind_name(run->task->kind),
                 run->end_s - run->start_s);
}
