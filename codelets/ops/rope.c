/* Rotary position embedding. The kernels take sines as they go, so there is no table to keep. */
#include <shardweave/ops.h>

#include "codelets/accelerator/launch.h"
#include "codelets/cpu_device.h"
#include "codelets/ops/ops.h"

#include <math.h>

_Static_assert(sizeof(sw_rope_options) <= SW_ATTRIBUTE_BYTES, "the options are the attributes");

enum { X, POSITIONS };

static float blend(float plain, float slowed, float kept)
{
    kept = fminf(fmaxf(kept, 0), 1);
    return (1 - kept) * slowed + kept * plain;
}

/* In fp32, as transformers computes it: far along a sequence, an angle shows its frequency's last bit. */
static float frequency(const sw_rope_options *rope, int64_t pair)
{
    float plain = 1 / powf((float)rope->theta, (float)(2 * pair) / (float)rope->head_dim);
    float slowed = plain / (float)rope->factor;
    if (rope->ramp_end > 0) {
        float ramp = ((float)pair - (float)rope->ramp_begin) / (float)(rope->ramp_end - rope->ramp_begin);
        return blend(plain, slowed, 1 - ramp);
    }
    if (rope->original_length == 0)
        return slowed;
    float turns = (float)rope->original_length / (2 * (float)M_PI / plain);
    return blend(plain, slowed,
                 (turns - (float)rope->low_turns) / (float)(rope->high_turns - rope->low_turns));
}

static sw_status turn(const sw_call *call, float direction)
{
    const sw_rope_options *rope = call->attributes;
    float *frequencies = call->worker->scratch;
    for (int64_t pair = 0; pair < rope->head_dim / 2; pair++)
        frequencies[pair] = direction * frequency(rope, pair);
    const int32_t *given = call->operands[2].data;
    int64_t width = call->widths[0];
    for (int64_t row = 0, rows; row < call->rows; row += rows) {
        int64_t position = given ? given[row] : (call->first_row + row) % call->positions;
        rows = given ? 1 : sw_min(call->rows - row, call->positions - position);
        sw_cpu(call)->rope(sw_array_at(call->operands[0], row * width),
                           sw_array_at(call->operands[1], row * width), frequencies, position, rows,
                           width / rope->head_dim, rope->head_dim);
    }
    return SW_OK;
}

static sw_status forward(const sw_call *call)
{
    return turn(call, 1);
}

static sw_status backward(const sw_call *call)
{
    return turn(call, -1);
}

static sw_status launch_turn(const sw_call *call, float direction)
{
    const sw_rope_options *rope = call->attributes;
    sw_rope_arguments a = {sw_place_of(call->operands[0]),
                           sw_place_of(call->operands[1]),
                           sw_place_of(call->operands[2]),
                           sw_place_at(call->packed.numbers),
                           .first_row = call->first_row,
                           .each = call->positions,
                           .length = call->positions * sw_max(1, call->packed.padded_length),
                           .width = call->widths[0],
                           .head_dim = rope->head_dim};
    a.is_aligned = (a.y.address | a.x.address) % 16 == 0 && rope->head_dim / 2 % SW_PACK == 0;
    for (; a.first_pair < rope->head_dim / 2; a.first_pair += a.n_pairs) {
        a.n_pairs = sw_min(SW_ROPE_PAIRS, rope->head_dim / 2 - a.first_pair);
        a.n = sw_call_elements(call, 0) / rope->head_dim * a.n_pairs;
        for (int64_t pair = 0; pair < a.n_pairs; pair++)
            a.frequencies[pair] = direction * frequency(rope, a.first_pair + pair);
        SW_TRY(sw_launch(call->worker, "rope", sw_groups_for_packs(a.n), &a, sizeof a));
    }
    return SW_OK;
}

static sw_status launch_forward(const sw_call *call)
{
    return launch_turn(call, 1);
}

static sw_status launch_backward(const sw_call *call)
{
    return launch_turn(call, -1);
}

static const sw_codelet forward_codelet = {"rope",
                                           SW_ANY_FLOAT | SW_BY_SAMPLE | SW_ALL_SAMPLES | SW_CHEAP,
                                           {[SW_CPU] = forward, SW_ON_ACCELERATORS(launch_forward)}};
static const sw_codelet backward_codelet = {"rope",
                                            SW_ANY_FLOAT | SW_BY_SAMPLE | SW_ALL_SAMPLES,
                                            {[SW_CPU] = backward, SW_ON_ACCELERATORS(launch_backward)}};

static sw_status complete_options(sw_rope_options *rope)
{
    rope->theta = rope->theta == 0 ? 10000 : rope->theta;
    rope->factor = rope->factor == 0 ? 1 : rope->factor;
    if (rope->head_dim < 2 || rope->head_dim % 2)
        return sw_fail(SW_ERR_ARGUMENT, "head_dim is %lld, but must be even and positive",
                       (long long)rope->head_dim);
    if (!(rope->theta >= 1 && rope->factor >= 1 && isfinite((float)rope->theta) &&
          isfinite((float)rope->factor)))
        return sw_fail(SW_ERR_ARGUMENT,
                       "theta is %g and factor is %g, but each must be finite and at least 1", rope->theta,
                       rope->factor);
    bool banded = rope->original_length > 0 && rope->low_turns >= 0 && rope->low_turns < rope->high_turns &&
                  isfinite(rope->high_turns);
    if (!banded && (rope->original_length != 0 || rope->low_turns != 0 || rope->high_turns != 0))
        return sw_fail(SW_ERR_ARGUMENT,
                       "original_length is %lld, low_turns %g and high_turns %g; give none of them, or a "
                       "positive length and 0 <= low_turns < high_turns",
                       (long long)rope->original_length, rope->low_turns, rope->high_turns);
    bool ramped = rope->ramp_begin >= 0 && rope->ramp_begin < rope->ramp_end && isfinite(rope->ramp_end);
    if ((rope->ramp_begin != 0 || rope->ramp_end != 0) && (!ramped || banded))
        return sw_fail(SW_ERR_ARGUMENT,
                       "ramp_begin is %g and ramp_end %g; give neither, or 0 <= ramp_begin < ramp_end and no "
                       "original_length",
                       rope->ramp_begin, rope->ramp_end);
    return SW_OK;
}

static sw_status infer(sw_node *node)
{
    sw_rope_options *rope = (void *)node->attributes;
    SW_TRY(complete_options(rope));
    sw_shape x = node->in[X].shape;
    if (x.n_dims != 2 || x.dims[1] % rope->head_dim ||
        sw_max(x.dims[0], node->packed_length) > SW_LARGEST_ANGLE)
        return sw_fail(SW_ERR_SHAPE, "'%s' has shape %s, but must be [T, heads x %lld] with T at most %d",
                       node->in[X].name, sw_shape_show(x).text, (long long)rope->head_dim, SW_LARGEST_ANGLE);
    SW_TRY(sw_expect_shape(node, POSITIONS, "positions", SW_SHAPE(x.dims[0])));
    if (node->in[POSITIONS].name) {
        SW_TRY(sw_expect_batched(node, X, "input"));
        SW_TRY(sw_expect_batched(node, POSITIONS, "positions"));
        node->limits[POSITIONS].end = SW_LARGEST_ANGLE;
    } else {
        SW_TRY(sw_expect_sequence(node, X));
    }
    return sw_infer_like_input(node);
}

static void add_turn(sw_program *program, const sw_node *node, const sw_codelet *codelet, sw_id y, sw_id x,
                     sw_id positions)
{
    int64_t head_dim = ((const sw_rope_options *)node->attributes)->head_dim;
    sw_program_add(program, (sw_program_op){codelet,
                                            {{y, SW_WRITE}, {x, SW_READ}, {positions, SW_READ}},
                                            .positions = node->positions,
                                            .flops = 24.0 * (double)head_dim,
                                            .scratch_bytes = head_dim / 2 * (int64_t)sizeof(float)});
}

static void add_forward(sw_program *program, const sw_node *node, sw_wiring *w)
{
    add_turn(program, node, &forward_codelet, w->out, w->in[X], w->in[POSITIONS]);
}

static void add_backward(sw_program *program, const sw_node *node, sw_wiring *w)
{
    add_turn(program, node, &backward_codelet, w->d_in[X], w->d_out, w->in[POSITIONS]);
}

static void describe(const sw_node *node, FILE *text)
{
    const sw_rope_options *rope = (const void *)node->attributes;
    fprintf(text, "heads of %lld, theta %.15g and factor %.15g", (long long)rope->head_dim, rope->theta,
            rope->factor);
    if (rope->original_length)
        fprintf(text, " below %.15g to %.15g turns in %lld positions", rope->low_turns, rope->high_turns,
                (long long)rope->original_length);
    if (rope->ramp_end > 0)
        fprintf(text, " over the pairs %.15g to %.15g", rope->ramp_begin, rope->ramp_end);
}

const sw_op sw_rope_op = {
    .name = "rope",
    .n_inputs = 2,
    .optional = 1U << POSITIONS,
    .integer = 1U << POSITIONS,
    .uses_compute_type = true,
    .infer = infer,
    .describe = describe,
    .forward = add_forward,
    .backward = add_backward,
};
