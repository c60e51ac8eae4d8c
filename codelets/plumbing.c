/* The codelets that the planner itself needs. */
#include "codelets/accelerator/launch.h"
#include "codelets/cpu_device.h"

static sw_status copy(const sw_call *call)
{
    sw_array y = call->operands[0], x = call->operands[1];
    if (y.dtype == x.dtype)
        memcpy(y.data, x.data, (size_t)(sw_call_elements(call, 0) * sw_dtype_bytes(y.dtype)));
    else
        sw_cpu(call)->convert(y, x, sw_call_elements(call, 0));
    return SW_OK;
}

static sw_status add(const sw_call *call)
{
    sw_cpu(call)->add(call->operands[0], call->operands[1], call->operands[2], sw_call_elements(call, 0));
    return SW_OK;
}

static sw_status zero(const sw_call *call)
{
    sw_array y = call->operands[0];
    memset(y.data, 0, (size_t)(sw_call_elements(call, 0) * sw_dtype_bytes(y.dtype)));
    return SW_OK;
}

static float weight_of(const sw_call *call)
{
    return (float)*(const double *)call->attributes;
}

static sw_status seed(const sw_call *call)
{
    float *gradient = call->operands[0].data;
    const double *count = call->operands[1].data;
    const int32_t *targets = call->operands[2].data;
    float each = count ? (float)(weight_of(call) / *count) : weight_of(call);
    for (int64_t i = 0; i < sw_call_elements(call, 0); i++)
        gradient[i] = !targets || targets[i] >= 0 ? each : 0;
    return SW_OK;
}

static sw_status accumulate(const sw_call *call)
{
    sw_array gradient = call->operands[0];
    int64_t width = call->widths[0];
    sw_cpu(call)->add(gradient, gradient, sw_array_at(call->operands[1], call->part.begin * width),
                      sw_length(call->part) * width);
    return SW_OK;
}

static sw_status sum_pieces(const sw_call *call)
{
    enum { STRIP = 4096 }; /* of y, which stays in cache while the pieces pass */
    int64_t n = call->widths[0];
    for (int64_t at = 0; at < n; at += STRIP) {
        sw_array y = sw_array_at(call->operands[0], at);
        for (int64_t piece = 0; piece < call->widths[1]; piece += n)
            sw_cpu(call)->add(y, y, sw_array_at(call->operands[1], piece + at), sw_min(STRIP, n - at));
    }
    return SW_OK;
}

static sw_status sum_squares(const sw_call *call)
{
    *(double *)call->operands[0].data = sw_cpu(call)->sum_squares(call->operands[1].data, call->widths[1]);
    return SW_OK;
}

static sw_status tally(const sw_call *call)
{
    sw_tally *total = call->operands[0].data;
    const float *terms = call->operands[1].data;
    const int32_t *targets = call->operands[2].data;
    for (int64_t i = 0; i < sw_call_elements(call, 1); i++)
        if (!targets || targets[i] >= 0) {
            total->loss_sum += terms[i];
            total->n_targets++;
        }
    return SW_OK;
}

static void add_runs(const sw_call *call, bool into_piece)
{
    int64_t run = sw_length(call->part);
    for (int64_t i = 0; i < sw_call_elements(call, 0) / run; i++) {
        sw_array piece = sw_array_at(call->operands[0], i * run);
        sw_array value = sw_array_at(call->operands[1], i * sw_length(call->slab) + call->part.begin);
        sw_cpu(call)->add(into_piece ? piece : value, piece, value, run);
    }
}

static sw_status cut(const sw_call *call)
{
    add_runs(call, true);
    return SW_OK;
}

static sw_status paste(const sw_call *call)
{
    add_runs(call, false);
    return SW_OK;
}

/* ---- On an accelerator ---- */

static sw_status launch_copy(const sw_call *call)
{
    return sw_launch_over(call, "copy", sw_call_elements(call, 0), (sw_arguments){0});
}

static sw_status launch_add(const sw_call *call)
{
    return sw_launch_over(call, "add", sw_call_elements(call, 0), (sw_arguments){0});
}

static sw_status launch_zero(const sw_call *call)
{
    return sw_launch_over(call, "zero", sw_call_elements(call, 0), (sw_arguments){0});
}

static sw_status launch_seed(const sw_call *call)
{
    return sw_launch_over(call, "seed", sw_call_elements(call, 0),
                          (sw_arguments){.reals = {weight_of(call)}});
}

static sw_status launch_accumulate(const sw_call *call)
{
    int64_t width = call->widths[0];
    sw_matrix terms = {sw_array_at(call->operands[1], call->part.begin * width), width, false};
    return sw_move_block(call->worker, (sw_matrix){call->operands[0], width, false}, terms,
                         sw_length(call->part), width, true);
}

static sw_status launch_sum_pieces(const sw_call *call)
{
    return sw_launch_over(call, "sum_pieces", call->widths[0], (sw_arguments){0});
}

static sw_status launch_sum_squares(const sw_call *call)
{
    return sw_sum_all(call->worker, call->operands[0].data, SW_STORE_DOUBLE, call->operands[1],
                      call->widths[1], true);
}

static sw_status launch_tally(const sw_call *call)
{
    return sw_launch_over(call, "tally", 1, (sw_arguments){0});
}

static sw_status launch_runs(const sw_call *call, bool into_piece)
{
    int64_t run = sw_length(call->part);
    sw_matrix piece = {call->operands[0], run, false};
    sw_matrix value = {sw_array_at(call->operands[1], call->part.begin), sw_length(call->slab), false};
    return sw_move_block(call->worker, into_piece ? piece : value, into_piece ? value : piece,
                         sw_call_elements(call, 0) / run, run, true);
}

static sw_status launch_cut(const sw_call *call)
{
    return launch_runs(call, true);
}

static sw_status launch_paste(const sw_call *call)
{
    return launch_runs(call, false);
}

const sw_codelet sw_cut_codelet = {
    "collective", SW_ANY_FLOAT, {[SW_CPU] = cut, SW_ON_ACCELERATORS(launch_cut)}};
const sw_codelet sw_paste_codelet = {
    "collective", SW_ANY_FLOAT, {[SW_CPU] = paste, SW_ON_ACCELERATORS(launch_paste)}};
const sw_codelet sw_copy_codelet = {"copy", SW_ANY_FLOAT, {[SW_CPU] = copy, SW_ON_ACCELERATORS(launch_copy)}};
const sw_codelet sw_offload_codelet = {"offload", SW_ANY_FLOAT, {[SW_CPU] = copy}};
const sw_codelet sw_add_codelet = {
    "add", SW_ANY_FLOAT | SW_CHEAP, {[SW_CPU] = add, SW_ON_ACCELERATORS(launch_add)}};
const sw_codelet sw_zero_codelet = {"zero", SW_ANY_FLOAT, {[SW_CPU] = zero, SW_ON_ACCELERATORS(launch_zero)}};
const sw_codelet sw_seed_codelet = {"loss", 0, {[SW_CPU] = seed, SW_ON_ACCELERATORS(launch_seed)}};
const sw_codelet sw_accumulate_codelet = {
    "add", SW_ANY_FLOAT, {[SW_CPU] = accumulate, SW_ON_ACCELERATORS(launch_accumulate)}};
const sw_codelet sw_sum_pieces_codelet = {
    "gradient sum", SW_ANY_FLOAT, {[SW_CPU] = sum_pieces, SW_ON_ACCELERATORS(launch_sum_pieces)}};
const sw_codelet sw_sum_squares_codelet = {
    "gradient norm", SW_SUMS_IN_STAGES, {[SW_CPU] = sum_squares, SW_ON_ACCELERATORS(launch_sum_squares)}};
const sw_codelet sw_tally_codelet = {"loss", 0, {[SW_CPU] = tally, SW_ON_ACCELERATORS(launch_tally)}};
