#include "tasks/program/step_codelets.h"

#include "codelets/accelerator/launch.h"
#include "codelets/cpu/subnormals.h"
#include "mesh/host_memory.h"

#include <math.h>
#include <stdio.h>

enum { MOST_NOT_FINITE_IN_A_ROW = 20 };

void sw_step_fail(sw_step_data *step, sw_status status)
{
    if (status != SW_OK && !atomic_flag_test_and_set(&step->failing))
        sw_error_keep(&step->failure, status);
}

sw_status sw_step_take_late_failure(sw_step_data *step)
{
    if (!atomic_exchange(&step->failed_late, false))
        return SW_OK;
    sw_status status = sw_error_raise(&step->late_failure);
    step->late_failure.status = SW_OK;
    return status;
}

static atomic_uint unheard_requests;

void sw_request(unsigned requests)
{
    unheard_requests |= requests;
}

void sw_withdraw_requests(unsigned requests)
{
    unheard_requests &= ~requests;
}

void sw_request_stop(void)
{
    sw_request(SW_REQUEST_STOP);
}

static const void *batch_rows(const sw_call *call, int64_t *bytes)
{
    const sw_step_data *step = call->step;
    const sw_value *input = call->attributes;
    sw_array batch = {step->inputs[input->ordinal], call->operands[0].dtype};
    *bytes = sw_call_elements(call, 0) * sw_dtype_bytes(batch.dtype);
    return sw_array_at(batch, (call->first_row - step->first_sample) * call->widths[0]).data;
}

static sw_status feed(const sw_call *call)
{
    int64_t bytes;
    const void *rows = batch_rows(call, &bytes);
    memcpy(call->operands[0].data, rows, (size_t)bytes);
    return SW_OK;
}

static sw_status launch_feed(const sw_call *call)
{
    int64_t bytes;
    const void *rows = batch_rows(call, &bytes);
    return sw_upload(call->worker, call->operands[0].data, rows, bytes);
}

/* ---- The terms of the loss ---- */

static sw_status give_own_counts(const sw_call *call)
{
    const sw_job *job = call->attributes;
    const sw_step_data *step = call->step;
    memcpy(call->operands[0].data, step->counts, (size_t)job->graph->loss.n_terms * sizeof *step->counts);
    return SW_OK;
}

static sw_status sum_counts(const sw_call *call)
{
    const sw_job *job = call->attributes;
    double *totals = call->operands[0].data;
    const double *counts = call->operands[1].data;
    int n_terms = job->graph->loss.n_terms;
    for (int term = 0; term < n_terms; term++) {
        double total = 0;
        for (int rank = 0; rank < sw_grid_n_ranks(&job->grid); rank++)
            total += counts[rank * n_terms + term];
        totals[term] = fmax(total, 1);
    }
    return SW_OK;
}

/* Reports lie in the order of the ranks' places in the mesh. */
static const sw_report *report_of(const sw_job *job, const void *reports, int rank)
{
    int place = job->grid.order ? job->grid.order->places[rank] : rank;
    return (const void *)((const char *)reports + place * sw_report_bytes(job));
}

/* The ranks along "tensor" each count the same targets, unless the graph's own collectives divide the work.
 */
static int count_copies(const sw_job *job)
{
    return job->has_collectives ? 1 : sw_job_n_parts(job);
}

/* Sets the result's loss and its terms. Returns what the gradient has yet to be divided by, which is 0 if
 * nothing counted. */
static double add_tallies(const sw_job *job, const void *reports, sw_step_result *result)
{
    const sw_loss *loss = &job->graph->loss;
    double sum = loss->constant, n_counted = 0;
    for (int term = 0; term < loss->n_terms; term++) {
        sw_tally total = {0};
        for (int rank = 0; rank < sw_grid_n_ranks(&job->grid); rank++) {
            total.loss_sum += report_of(job, reports, rank)->tallies[term].loss_sum;
            total.n_targets += report_of(job, reports, rank)->tallies[term].n_targets;
        }
        double mean = total.n_targets > 0 ? total.loss_sum / total.n_targets : NAN;
        result->terms[term] = (sw_term_result){mean, (int64_t)total.n_targets / count_copies(job)};
        sum += total.n_targets > 0 ? loss->terms[term].weight * mean : 0;
        n_counted += total.n_targets;
    }
    result->loss = n_counted > 0 ? sum : NAN;
    result->n_targets = result->terms[0].count;
    result->n_terms = (size_t)loss->n_terms;
    return loss->n_terms > 1 ? fmin(n_counted, 1) : n_counted;
}

/* ---- The decision ---- */

static sw_status report_squares(const sw_call *call)
{
    if (((const sw_step_data *)call->step)->phase != SW_UPDATE_ALONE) /* then the report has them already */
        ((sw_report *)call->operands[0].data)->sum_squares += *(const double *)call->operands[1].data;
    return SW_OK;
}

static sw_status launch_report_squares(const sw_call *call)
{
    if (((const sw_step_data *)call->step)->phase == SW_UPDATE_ALONE)
        return SW_OK;
    return sw_sum_terms(call->worker, (char *)call->operands[0].data + offsetof(sw_report, sum_squares),
                        SW_ADD_TO_DOUBLE, call->operands[1].data, SW_DOUBLE_TERMS, 1);
}

static sw_load take_own_load(sw_step_data *step)
{
    return (sw_load){step->may_adapt ? step->n_own_samples : -1, (double)step->samples_ns * 1e-9,
                     (double)atomic_exchange(step->fixed_ns, 0) * 1e-9};
}

/* The ranks along "tensor" work in step, at the pace of the slowest. */
static void collect_loads(const sw_job *job, const void *reports, sw_step_data *step)
{
    memset(step->loads, 0, (size_t)sw_job_n_shares(job) * sizeof *step->loads);
    step->has_loads = true;
    for (int rank = 0; rank < sw_grid_n_ranks(&job->grid); rank++) {
        sw_load load = report_of(job, reports, rank)->load,
                *most = &step->loads[sw_job_share_index(job, rank)];
        *most = (sw_load){load.n_samples, fmax(most->samples_s, load.samples_s),
                          fmax(most->fixed_s, load.fixed_s)};
        step->has_loads &= load.n_samples >= 0;
    }
}

static sw_status finish_report(const sw_call *call)
{
    sw_step_data *step = call->step;
    sw_report *report = call->operands[0].data;
    if (step->phase == SW_UPDATE_ALONE && step->gradient.rewritten)
        report->sum_squares = step->gradient.sum_squares;
    sw_step_fail(step, sw_step_take_late_failure(step));
    report->peak_rss_mib =
        (double)(step->peak_resident_bytes ? step->peak_resident_bytes : sw_peak_resident_bytes()) / SW_MIB;
    report->earlier_wait_s = step->earlier_wait_s;
    if (step->loads && step->number > 0 && step->phase != SW_UPDATE_ALONE)
        report->load = take_own_load(step);
    report->requests = step->takes_requests && step->phase != SW_BACKWARD_ALONE ? unheard_requests : 0;
    report->status = (int32_t)step->failure.status;
    snprintf(report->message, sizeof report->message, "%.*s", (int)sizeof report->message - 1,
             step->failure.message);
    return SW_OK;
}

static sw_report add_reports(const sw_job *job, const void *reports, sw_error *first_failure)
{
    int n_ranks = sw_grid_n_ranks(&job->grid);
    sw_report total = {0};
    for (int rank = 0; rank < n_ranks; rank++) {
        const sw_report *report = report_of(job, reports, rank);
        total.sum_squares += report->sum_squares;
        total.peak_rss_mib = fmax(total.peak_rss_mib, report->peak_rss_mib);
        total.requests |= report->requests;
        if (report->status != SW_OK)
            sw_error_keep(first_failure,
                          n_ranks > 1
                              ? sw_fail((sw_status)report->status, "rank %d: %s", rank, report->message)
                              : sw_fail((sw_status)report->status, "%s", report->message));
    }
    return total;
}

static void find_slowest(const sw_job *job, const void *reports, sw_step_result *result)
{
    double least_s = report_of(job, reports, 0)->earlier_wait_s, most_s = 0;
    for (int rank = 0; rank < sw_grid_n_ranks(&job->grid); rank++) {
        double wait_s = report_of(job, reports, rank)->earlier_wait_s;
        result->slowest_rank = wait_s < least_s ? rank : result->slowest_rank;
        least_s = fmin(least_s, wait_s);
        most_s = fmax(most_s, wait_s);
    }
    result->lag_s = most_s - least_s;
}

static void advance(const sw_optimizer *optimizer, double lr, float *counters)
{
    counters[SW_STEP_COUNTER]++;
    sw_optimizer now = *optimizer;
    now.options[SW_LR] = lr * now.lr_factor;
    if (now.kind->advance)
        now.kind->advance(now.options, counters);
}

static void count_step(const sw_job *job, const sw_step_data *step, float *counters)
{
    for (size_t group = 0; group < job->n_groups; group++) {
        advance(&job->groups[group].optimizer, step->lr[group], counters + sw_counters_at(group, false));
        advance(&job->groups[group].stand_in, step->lr[group], counters + sw_counters_at(group, true));
    }
}

/* Halts the trainer if this training step is the first to have failed. */
static sw_status halt_if_failed(const sw_step_data *step, bool was_taken)
{
    sw_halt *halt = step->halt;
    if (step->outcome.status != SW_OK && halt->ticket == 0) {
        halt->failure = step->outcome;
        halt->failed_step = step->number;
        halt->n_taken = step->number - !was_taken;
        halt->ticket = step->ticket;
    }
    return SW_OK;
}

static sw_status decide(const sw_call *call)
{
    const sw_job *job = call->attributes;
    sw_step_data *step = call->step;
    sw_decision *decision = call->operands[0].data;
    if (decision && step->halt->ticket != 0)
        sw_error_keep(&step->outcome,
                      sw_fail(step->halt->failure.status,
                              "the step was not taken, as step %lld had failed: %s",
                              (long long)step->halt->failed_step, step->halt->failure.message));
    const void *reports = call->operands[1].data;
    sw_report total = add_reports(job, reports, &step->outcome);
    step->result = (sw_step_result){.peak_rss_mib = total.peak_rss_mib,
                                    .should_stop = total.requests & SW_REQUEST_STOP,
                                    .should_save = total.requests & SW_REQUEST_SAVE};
    double divisor = add_tallies(job, reports, &step->result);
    if (step->phase != SW_UPDATE_ALONE)
        step->gradient = (struct sw_gradient_status){.exists = decision && step->outcome.status == SW_OK,
                                                     .count = divisor};
    step->gradient.awaits_update = step->phase == SW_BACKWARD_ALONE;

    double count = step->gradient.count, norm = count > 0 ? sqrt(total.sum_squares) / count : 0;
    bool sound = step->outcome.status == SW_OK && count > 0, usable = sound && isfinite(norm);
    step->result.grad_norm = norm;
    step->result.skipped = decision && !usable;
    find_slowest(job, reports, &step->result);
    if (step->outcome.status == SW_OK) /* a step that fails has no result to tell of them */
        sw_withdraw_requests(total.requests);
    if (!decision)
        return SW_OK;

    if (step->loads && step->phase != SW_UPDATE_ALONE)
        collect_loads(job, reports, step);
    decision->apply = usable && !step->gradient.awaits_update;
    decision->gradient_scale =
        (job->clip_norm > 0 ? fmin(1, job->clip_norm / (norm + 1e-6)) : 1) / fmax(count, 1);
    decision->gradient_limit = job->clip_value > 0 ? job->clip_value : INFINITY;
    if (decision->apply)
        count_step(job, step, call->operands[2].data);
    if (!sound || step->gradient.awaits_update)
        return halt_if_failed(step, false);
    decision->n_not_finite = usable ? 0 : decision->n_not_finite + 1;
    if (decision->n_not_finite >= MOST_NOT_FINITE_IN_A_ROW)
        sw_error_keep(&step->outcome,
                      sw_fail(SW_ERR_NUMERIC,
                              "the gradient was infinite or NaN in %d steps in a row; check the "
                              "weights and the data, or lower the learning rate",
                              decision->n_not_finite));
    return halt_if_failed(step, true);
}

/* ---- Updates ---- */

static int round_of(const sw_call *call)
{
    int round = SW_MAX_ROUNDS - 1;
    while (round > 0 && !call->operands[SW_SHARED_OPERANDS + round].data)
        round--;
    return round;
}

static sw_device_kind device_of(const sw_update *u)
{
    return u->call->worker->device->kind;
}

static void do_offer(const sw_optimizer_kind *kind, const sw_update *u)
{
    kind->rounds[round_of(u->call)].offer[device_of(u)](u);
}

/* If it fails, the parameter stays where it is but for its decay. */
static void do_transform(const sw_optimizer_kind *kind, const sw_update *u)
{
    int round = round_of(u->call);
    sw_update whole = *u;
    whole.shared[0] = u->shared[round];
    sw_status status =
        kind->rounds[round].transform[device_of(u)](&whole, u->call->operands[SW_SCRATCH_OPERAND].data);
    if (status == SW_OK)
        return;
    sw_worker *worker = u->call->worker;
    worker->device->zero(worker, whole.shared[0].data,
                         u->call->widths[SW_SHARED_OPERANDS + round] * sw_dtype_bytes(whole.shared[0].dtype));
    sw_step_data *step = u->call->step;
    if (!atomic_exchange(&step->failed_late, true))
        sw_error_keep(&step->late_failure,
                      sw_fail(status, "an earlier update by %s: %s", kind->name, sw_last_error()));
}

static void do_update(const sw_optimizer_kind *kind, const sw_update *u)
{
    kind->update[device_of(u)](u);
}

/* Where gradients stay zero, moments decay into the subnormals, hence the flushing. */
static sw_status unless_skipped(const sw_call *call,
                                void (*work)(const sw_optimizer_kind *, const sw_update *))
{
    const sw_array *operands = call->operands;
    const sw_decision *decision = operands[SW_DECISION_OPERAND].data;
    if (!decision->apply)
        return SW_OK;
    const sw_membership *membership = call->attributes;
    sw_optimizer optimizer = *membership->optimizer;
    optimizer.options[SW_LR] =
        ((const sw_step_data *)call->step)->lr[membership->group] * optimizer.lr_factor;
    const float *counters = operands[SW_COUNTERS_OPERAND].data;
    double sign = optimizer.options[SW_MAXIMIZE] != 0 ? -1 : 1;
    sw_update u = {.call = call,
                   .options = optimizer.options,
                   .counters = counters,
                   .step = counters[SW_STEP_COUNTER],
                   .gradient_scale = (float)(sign * decision->gradient_scale),
                   .gradient_limit = (float)decision->gradient_limit,
                   .shape = &membership->shape,
                   .n = call->widths[SW_WEIGHT_OPERAND],
                   .weight = operands[SW_WEIGHT_OPERAND].data,
                   .compute_copy = operands[SW_COMPUTE_COPY_OPERAND].data,
                   .gradient = operands[SW_GRADIENT_OPERAND].data};
    for (int state = 0; state < SW_MAX_STATES; state++)
        u.states[state] = operands[SW_STATE_OPERANDS + state].data;
    memcpy(u.shared, operands + SW_SHARED_OPERANDS, sizeof u.shared);
    unsigned mode = sw_flush_subnormals();
    work(optimizer.kind, &u);
    sw_restore_subnormals(mode);
    return SW_OK;
}

static sw_status offer(const sw_call *call)
{
    return unless_skipped(call, do_offer);
}

static sw_status transform(const sw_call *call)
{
    return unless_skipped(call, do_transform);
}

static sw_status update(const sw_call *call)
{
    return unless_skipped(call, do_update);
}

const sw_codelet sw_feed_codelet = {"batch", 0, {[SW_CPU] = feed, SW_ON_ACCELERATORS(launch_feed)}};
const sw_codelet sw_own_counts_codelet = {"loss", 0, {[SW_CPU] = give_own_counts}};
const sw_codelet sw_sum_counts_codelet = {"loss", 0, {[SW_CPU] = sum_counts}};
const sw_codelet sw_report_squares_codelet = {
    "gradient norm", 0, {[SW_CPU] = report_squares, SW_ON_ACCELERATORS(launch_report_squares)}};
const sw_codelet sw_report_codelet = {"gradient norm", 0, {[SW_CPU] = finish_report}};
const sw_codelet sw_decision_codelet = {"gradient norm", 0, {[SW_CPU] = decide}};
const sw_codelet sw_offer_codelet = {
    "update", SW_ANY_FLOAT | SW_OPTIMIZES, {[SW_CPU] = offer, SW_ON_ACCELERATORS(offer)}};
const sw_codelet sw_transform_codelet = {
    "update", SW_ANY_FLOAT | SW_MULTIPLIES, {[SW_CPU] = transform, SW_ON_ACCELERATORS(transform)}};
const sw_codelet sw_update_codelet = {
    "update", SW_ANY_FLOAT | SW_OPTIMIZES, {[SW_CPU] = update, SW_ON_ACCELERATORS(update)}};
