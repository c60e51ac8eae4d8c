#include "tasks/program/lower.h"

#include "codelets/ops/ops.h"
#include "tasks/program/step_codelets.h"

#include <stdlib.h>

/* A tile of logits is tall enough for a fast product, whatever the vocabulary, and no taller than that needs.
 */
static const int64_t FEWEST_LOSS_ROWS = 128, MOST_LOSS_ROWS = 512;

/* What is known of one value of the graph. */
typedef struct lowered {
    const sw_node *node; /* NULL unless it is computed */
    const sw_value *in[SW_MAX_INPUTS];
    struct sw_origin origin;
    unsigned goals; /* that need it */
    int n_users;    /* on the way to the loss */
    bool used_whole, needs_gradient;
    bool inferable; /* from the inputs that the outputs need */
    bool added;
    sw_id tensor, gradient;
    sw_wiring wiring;
} lowered;

typedef struct lowering {
    const sw_graph *graph;
    const sw_grain *grain;
    unsigned goals;
    sw_program *program;
    lowered *values;
    lowered *loss; /* NULL if the graph has none */
    sw_node fused_loss;
} lowering;

static lowered *input_of(const lowering *l, const lowered *value, int i)
{
    return value->in[i] ? &l->values[value->in[i]->index] : NULL;
}

/* ---- Analysis ---- */

static void fuse_loss(lowering *l)
{
    lowered *logits = input_of(l, l->loss, 0);
    if (!logits || !logits->node || !sw_fuse_loss(logits->node, l->loss->node, &l->fused_loss))
        return;
    const sw_value *targets = l->loss->in[1];
    memcpy(l->loss->in, logits->in, sizeof logits->in);
    l->loss->in[logits->node->op->n_inputs] = targets;
    l->loss->origin = logits->origin;
    l->loss->node = &l->fused_loss;
    int64_t rows = l->grain->logit_elements / sw_shape_columns(logits->node->out.shape);
    l->program->loop_rows =
        sw_min(sw_max(rows, sw_min(FEWEST_LOSS_ROWS, l->grain->logit_elements)), MOST_LOSS_ROWS);
}

static void spread_goals(lowering *l)
{
    for (lowered *value = l->values + l->graph->values.n; value-- > l->values + 1;)
        for (int i = 0; value->goals && i < SW_MAX_INPUTS; i++)
            if (value->in[i]) {
                input_of(l, value, i)->goals |= value->goals;
                input_of(l, value, i)->used_whole |= !(value->node->op->in_slabs >> i & 1U);
            }
}

/* For all goals, not only this program's: every program must cut the weights into the same slabs. */
static void find_goals(lowering *l)
{
    SW_EACH (output, l->graph->outputs)
        l->values[(*output)->index].goals = SW_FOR_OUTPUTS;
    spread_goals(l);
    SW_EACH (value, l->graph->values) {
        lowered *known = &l->values[(*value)->index];
        known->inferable = (*value)->kind != SW_INPUT || known->goals;
        for (int i = 0; i < SW_MAX_INPUTS; i++)
            known->inferable &= !known->in[i] || input_of(l, known, i)->inferable;
    }
    SW_EACH (callback, l->graph->callbacks) {
        lowered *known = &l->values[(*callback)->index];
        known->goals = SW_FOR_LOSS | (known->inferable ? SW_FOR_OUTPUTS : 0U);
    }
    if (l->loss)
        l->loss->goals |= SW_FOR_LOSS;
    spread_goals(l);
}

static void count_users(lowering *l)
{
    l->loss->n_users = 1;
    for (lowered *value = l->loss; value > l->values; value--)
        for (int i = 0; value->n_users && i < SW_MAX_INPUTS; i++)
            if (value->in[i])
                input_of(l, value, i)->n_users++;
}

static void analyse(lowering *l)
{
    SW_EACH (each, l->graph->values) {
        const sw_value *value = *each;
        lowered *known = &l->values[value->index];
        known->node = value->kind == SW_RESULT ? &value->node : NULL;
        known->origin =
            (struct sw_origin){value->kind == SW_INPUT ? (const void *)value : value->node.attributes,
                               value->identity, value->unit, .selected = value->signature.selected};
        known->needs_gradient = value->kind == SW_PARAMETER && !value->frozen;
        for (int i = 0; i < SW_MAX_INPUTS; i++)
            if ((known->in[i] = value->in[i]) && value->node.op->backward && value->signature.dtype != SW_I32)
                known->needs_gradient |= input_of(l, known, i)->needs_gradient;
    }
    if (l->loss) {
        fuse_loss(l);
        count_users(l);
    }
    find_goals(l);
}

/* ---- Forward ---- */

static int64_t slab_rows(const lowering *l, const sw_value *parameter)
{
    int64_t rows = sw_value_rows(parameter);
    if (l->values[parameter->index].used_whole ||
        parameter->even_elements) /* parts must make as many buckets */
        return rows;
    int64_t each = sw_ceil_div(rows, sw_ceil_div(sw_value_n_elements(parameter), l->grain->slab_elements));
    return sw_min(rows, each > 256 ? sw_round_up(each, 64) : each);
}

static void add_parameters(lowering *l)
{
    SW_EACH (each, l->graph->parameters) {
        const sw_value *parameter = *each;
        sw_tensor_type type = {.role = SW_WEIGHT,
                               .dtype = l->program->narrow,
                               .size = sw_value_n_elements(parameter),
                               .rows = sw_value_rows(parameter),
                               .parameter = parameter->ordinal,
                               .slab_rows = slab_rows(l, parameter)};
        l->values[parameter->index].tensor = sw_program_tensor(l->program, type);
        type.role = SW_GRADIENT;
        type.dtype = SW_F32;
        sw_program_tensor(l->program, type);
    }
}

static sw_id add_tensor_for(lowering *l, const sw_value *value, bool narrow)
{
    const sw_signature *signature = &value->signature;
    return sw_program_tensor(l->program,
                             (sw_tensor_type){.role = signature->batched ? SW_BATCHED : SW_UNBATCHED,
                                              .dtype = narrow ? l->program->narrow : signature->dtype,
                                              .size = sw_value_n_elements(value),
                                              .rows = sw_value_rows(value)});
}

static void add_forward(lowering *l, const sw_value *value)
{
    lowered *known = &l->values[value->index];
    l->program->origin = known->origin;
    known->added = true;
    if (value->kind == SW_INPUT) {
        known->tensor = add_tensor_for(l, value, false);
        sw_program_add(l->program, (sw_stage){&sw_feed_codelet, {{known->tensor, SW_WRITE}}, .positions = 1});
    } else if (value->kind == SW_RESULT) {
        for (int i = 0; i < SW_MAX_INPUTS; i++)
            known->wiring.in[i] = known->in[i] ? input_of(l, known, i)->tensor : 0;
        known->wiring.out = add_tensor_for(l, value, known->node->op->narrow);
        known->node->op->forward(l->program, known->node, &known->wiring);
        known->tensor = known->wiring.out;
    }
}

static bool is_ready(const lowering *l, const lowered *value)
{
    for (int i = 0; i < SW_MAX_INPUTS; i++)
        if (value->in[i] && !input_of(l, value, i)->added)
            return false;
    return !value->added && value->goals & l->goals;
}

/* A leaf comes as early as it can, and stays in the unit that the program is in. */
static void add_if_ready(lowering *l, const sw_value *leaf)
{
    lowered *known = &l->values[leaf->index];
    known->origin.unit =
        l->program->stages.n ? l->program->stages.at[l->program->stages.n - 1].origin.unit : 0;
    if (is_ready(l, known))
        add_forward(l, leaf);
}

static void add_ready_leaves(lowering *l)
{
    SW_EACH (output, l->graph->outputs)
        add_if_ready(l, *output);
    SW_EACH (callback, l->graph->callbacks)
        add_if_ready(l, *callback);
}

/* All that the goals need, but for the loss and what still waits for it. */
static void add_ready_values(lowering *l)
{
    SW_EACH (value, l->graph->values)
        if (*value != l->graph->loss && is_ready(l, &l->values[(*value)->index])) {
            add_forward(l, *value);
            add_ready_leaves(l);
        }
}

static int64_t positions_of(const lowered *value)
{
    return value->node ? value->node->positions : 1;
}

static void add_tally(lowering *l)
{
    sw_id tally = sw_program_tensor(l->program, (sw_tensor_type){.role = SW_TALLY, .rows = 1});
    sw_program_add(
        l->program,
        (sw_stage){&sw_tally_codelet,
                   {{tally, SW_ADD}, {l->loss->tensor, SW_READ}, {l->loss->wiring.targets, SW_READ}},
                   .positions = positions_of(l->loss)});
}

/* ---- Backward ---- */

/* Where a node is to put its share of an input's gradient. Shares that will be added up stay fp32. */
static sw_id gradient_target(lowering *l, const lowered *user, int i)
{
    const sw_value *value = user->in[i];
    const lowered *input = input_of(l, user, i);
    if (!input || !input->needs_gradient)
        return 0;
    if (value->kind == SW_PARAMETER && user->node->op->in_blocks >> i & 1U)
        return sw_gradient_of(value->ordinal);
    return add_tensor_for(l, value,
                          user->node->op->narrow && value->signature.batched && input->n_users == 1 &&
                              sw_type_of(l->program, input->tensor).dtype == SW_BF16);
}

static void pass_back(lowering *l, const sw_value *value, sw_id share)
{
    lowered *input = &l->values[value->index];
    if (value->kind != SW_PARAMETER)
        input->gradient = sw_program_sum(l->program, input->gradient, share, positions_of(input));
    else if (share != sw_gradient_of(value->ordinal))
        sw_program_add(l->program,
                       (sw_stage){&sw_accumulate_codelet,
                                  {{sw_gradient_of(value->ordinal), SW_ADD}, {share, SW_READ_WEIGHT}},
                                  .positions = 1});
}

static void add_backward(lowering *l, lowered *value)
{
    sw_wiring *wiring = &value->wiring;
    l->program->origin = value->origin;
    l->program->origin.backward = true;
    if (value == l->loss) { /* the gradient of the sum; the update divides by the count, once that is known */
        value->gradient = sw_program_like(l->program, value->tensor, SW_F32);
        sw_program_add(
            l->program,
            (sw_stage){&sw_ones_codelet, {{value->gradient, SW_WRITE}}, .positions = positions_of(value)});
    }
    wiring->d_out = value->gradient;
    for (int i = 0; i < SW_MAX_INPUTS; i++)
        wiring->d_in[i] = gradient_target(l, value, i);
    value->node->op->backward(l->program, value->node, wiring);
    if (value == l->loss)
        l->program->loop.end = (int64_t)l->program->stages.n;
    for (int i = 0; i < SW_MAX_INPUTS; i++)
        if (wiring->d_in[i])
            pass_back(l, value->in[i], wiring->d_in[i]);
}

/* ---- The whole ---- */

/* The loss, its tally and its gradient stand together, for they may make the program's loop. */
static void add_loss(lowering *l)
{
    l->program->loop.begin = (int64_t)l->program->stages.n;
    add_forward(l, l->graph->loss);
    if (l->goals & SW_FOR_LOSS)
        add_tally(l);
    l->program->loop.end = (int64_t)l->program->stages.n;
    if (l->program->training && l->loss->node && l->loss->needs_gradient)
        add_backward(l, l->loss);
    add_ready_leaves(l);
}

unsigned sw_goals_of(const sw_job *job)
{
    return (job->graph->outputs.n ? SW_FOR_OUTPUTS : 0U) | (job->graph->loss ? SW_FOR_LOSS : 0U) |
           (job->training ? SW_FOR_GRADIENTS : 0U);
}

sw_status sw_lower(const sw_job *job, const sw_graph *graph, unsigned goals, sw_program *program)
{
    *program = (sw_program){
        .training = goals & SW_FOR_GRADIENTS, .narrow = job->narrow, .longest = job->packing.longest};
    lowering l = {graph, &job->grain, goals, program, .values = calloc(graph->values.n, sizeof(lowered))};
    if (!l.values)
        return sw_fail_memory("the backward pass");
    l.loss = graph->loss ? &l.values[graph->loss->index] : NULL;
    analyse(&l);

    add_parameters(&l);
    add_ready_values(&l);
    if (l.loss && l.loss->goals & goals) {
        add_loss(&l);
        add_ready_values(&l);
        for (lowered *value = l.loss; program->training && value-- > l.values + 1;)
            if (value->node && value->needs_gradient && value->gradient)
                add_backward(&l, value);
    }

    SW_EACH (stage, program->stages)
        if (stage > program->stages.at)
            stage->origin.visit = stage[-1].origin.visit + (stage->origin.unit != stage[-1].origin.unit);
    if (!program->loop_rows)
        program->loop = (sw_range){0};
    free(l.values);
    return program->out_of_memory ? sw_fail_memory("the backward pass") : sw_fuse(program, job->device->kind);
}
