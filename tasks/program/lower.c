#include "tasks/program/lower.h"

#include "codelets/ops/ops.h"
#include "tasks/program/step_codelets.h"

#include <stdlib.h>

/* A tile of logits is tall enough for a fast product, whatever the vocabulary, and no taller than that needs.
 */
static const int64_t FEWEST_LOSS_ROWS = 128, MOST_LOSS_ROWS = 512;

/* An accelerator's tile is this much taller, as each costs a pass over the head's weight and its gradient. */
static const int64_t ACCELERATOR_LOSS_FACTOR = 16;

/* One input of a leaf. Those that are the same value form a list. */
typedef struct leaf_input {
    const sw_value *leaf;
    const struct leaf_input *next;
} leaf_input;

/* What is known of one value of the graph. */
typedef struct lowered {
    const sw_node *node; /* NULL unless it is computed */
    const sw_value *in[SW_MAX_INPUTS];
    const leaf_input *leaves; /* that read it: first the outputs and then the callbacks, each in order */
    struct sw_origin origin;
    unsigned goals; /* that need it */
    int n_users;    /* on the way to the loss, of which each term that it is counts as one */
    bool is_term;
    bool is_reached; /* by the loss's gradient */
    bool is_closing; /* it is a term whose forward and backward stand together, between the two passes */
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
    leaf_input *leaf_inputs; /* SW_MAX_INPUTS for each leaf */
    const sw_loss *loss;
    sw_node fused[SW_MAX_LOSS_TERMS];
} lowering;

static lowered *input_of(const lowering *l, const lowered *value, int i)
{
    return value->in[i] ? &l->values[value->in[i]->index] : NULL;
}

static lowered *term_of(const lowering *l, int term)
{
    return &l->values[l->loss->terms[term].value->index];
}

/* ---- Analysis ---- */

/* A term that is fused with its head makes a loop. Its backward pass is in that loop, so nothing else on the
 * way to the loss may use the term or its logits. */
static void fuse_term(lowering *l, int term)
{
    lowered *value = term_of(l, term), *logits = input_of(l, value, 0);
    if (value->n_users > 1 || !logits || logits->n_users > 1 || !logits->node ||
        !sw_fuse_loss(logits->node, value->node, &l->fused[term]))
        return;
    const sw_value *targets = value->in[1];
    memcpy(value->in, logits->in, sizeof logits->in);
    value->in[logits->node->op->n_inputs] = targets;
    value->origin = logits->origin;
    value->origin.loop = term + 1;
    value->node = &l->fused[term];
    int64_t factor = l->program->device->driver ? ACCELERATOR_LOSS_FACTOR : 1;
    int64_t rows = factor * l->grain->logit_elements / sw_shape_columns(logits->node->out.shape);
    rows = sw_min(sw_max(rows, sw_min(factor * FEWEST_LOSS_ROWS, l->grain->logit_elements)),
                  factor * MOST_LOSS_ROWS);
    l->program->loop_rows = l->program->loop_rows ? sw_min(l->program->loop_rows, rows) : rows;
}

static void propagate_goals(lowering *l)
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
    propagate_goals(l);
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
    for (int term = 0; term < l->loss->n_terms; term++)
        term_of(l, term)->goals |= SW_FOR_LOSS;
    propagate_goals(l);
}

static void count_users(lowering *l)
{
    for (int term = 0; term < l->loss->n_terms; term++) {
        term_of(l, term)->is_term = true;
        term_of(l, term)->n_users++;
    }
    for (lowered *value = l->values + l->graph->values.n; value-- > l->values + 1;)
        for (int i = 0; value->n_users && i < SW_MAX_INPUTS; i++)
            if (value->in[i])
                input_of(l, value, i)->n_users++;
}

static void find_leaves(lowering *l)
{
    const sw_graph *graph = l->graph;
    leaf_input *next = l->leaf_inputs;
    for (size_t n = graph->outputs.n + graph->callbacks.n; n-- > 0;) {
        const sw_value *leaf =
            n < graph->outputs.n ? graph->outputs.at[n] : graph->callbacks.at[n - graph->outputs.n];
        for (int i = 0; i < SW_MAX_INPUTS && leaf->in[i]; i++) {
            lowered *input = &l->values[leaf->in[i]->index];
            *next = (leaf_input){leaf, input->leaves};
            input->leaves = next++;
        }
    }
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
    count_users(l);
    for (int term = 0; term < l->loss->n_terms; term++) {
        fuse_term(l, term);
        term_of(l, term)->is_closing = l->loss->n_terms == 1 || term_of(l, term)->origin.loop;
    }
    find_goals(l);
    find_leaves(l);
}

/* Fails if the gradient of a trained parameter would be lost at an operation without a backward pass. */
static sw_status check_derivable(const lowering *l)
{
    for (lowered *value = l->values + l->graph->values.n; value-- > l->values + 1;)
        for (int i = 0; (value->is_term || value->is_reached) && i < SW_MAX_INPUTS; i++) {
            lowered *input = input_of(l, value, i);
            if (!input)
                continue;
            input->is_reached |= value->node->op->backward && value->in[i]->signature.dtype != SW_I32;
            if (value->node->op->lacks_backward && input->needs_gradient)
                return sw_fail(
                    SW_ERR_ARGUMENT,
                    "the loss depends on trained parameters through '%s', which has no backward "
                    "kernel for the CPU; give it one, or put its result through sw_stop_gradient()",
                    sw_value_name(l->graph->values.at[value - l->values]));
        }
    return SW_OK;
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
                               .dtype = l->program->compute_type,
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

static sw_id add_tensor_for(lowering *l, const sw_value *value, bool uses_compute_type)
{
    const sw_signature *signature = &value->signature;
    return sw_program_tensor(
        l->program, (sw_tensor_type){.role = signature->batched ? SW_BATCHED : SW_UNBATCHED,
                                     .dtype = uses_compute_type ? l->program->compute_type : signature->dtype,
                                     .size = sw_value_n_elements(value),
                                     .rows = sw_value_rows(value)});
}

static int64_t positions_of(const lowered *value)
{
    return value->node ? value->node->positions : 1;
}

static sw_id targets_of(const lowering *l, int term)
{
    return l->loss->terms[term].targets ? term_of(l, term)->wiring.targets : 0;
}

static void add_tally(lowering *l, int term)
{
    const lowered *value = term_of(l, term);
    sw_id tally = sw_program_tensor(l->program, (sw_tensor_type){.role = SW_TALLY, .rows = 1, .term = term});
    sw_program_add(
        l->program,
        (sw_program_op){&sw_tally_codelet,
                        {{tally, SW_ADD}, {value->tensor, SW_READ}, {targets_of(l, term), SW_READ}},
                        .positions = positions_of(value)});
}

static void add_forward(lowering *l, const sw_value *value)
{
    lowered *known = &l->values[value->index];
    l->program->origin = known->origin;
    known->added = true;
    if (value->kind == SW_INPUT) {
        known->tensor = add_tensor_for(l, value, false);
        sw_program_add(l->program,
                       (sw_program_op){&sw_feed_codelet, {{known->tensor, SW_WRITE}}, .positions = 1});
    } else if (value->kind == SW_RESULT) {
        for (int i = 0; i < SW_MAX_INPUTS; i++)
            known->wiring.in[i] = known->in[i] ? input_of(l, known, i)->tensor : 0;
        known->wiring.out = add_tensor_for(l, value, known->node->op->uses_compute_type);
        known->node->op->forward(l->program, known->node, &known->wiring);
        known->tensor = known->wiring.out;
    }
    for (int term = 0; known->is_term && l->goals & SW_FOR_LOSS && term < l->loss->n_terms; term++)
        if (term_of(l, term) == known)
            add_tally(l, term);
}

static bool is_ready(const lowering *l, const lowered *value)
{
    if (value->added || !(value->goals & l->goals))
        return false;
    for (int i = 0; i < SW_MAX_INPUTS; i++)
        if (value->in[i] && !input_of(l, value, i)->added)
            return false;
    return true;
}

static int32_t present_unit(const sw_program *program)
{
    return program->ops.n ? program->ops.at[program->ops.n - 1].origin.unit : 0;
}

/* A leaf comes as early as it can, and stays in the unit that the program is in. */
static void add_ready_leaves(lowering *l, const lowered *just_added)
{
    for (const leaf_input *use = just_added->leaves; use; use = use->next) {
        lowered *leaf = &l->values[use->leaf->index];
        leaf->origin.unit = present_unit(l->program);
        if (is_ready(l, leaf))
            add_forward(l, use->leaf);
    }
}

/* All that the goals need, but for the closing terms and what still waits for them. */
static void add_ready_values(lowering *l)
{
    for (size_t i = 0; i < l->graph->values.n; i++)
        if (!l->values[i].is_closing && is_ready(l, &l->values[i])) {
            add_forward(l, l->graph->values.at[i]);
            add_ready_leaves(l, &l->values[i]);
        }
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
                          user->node->op->uses_compute_type && value->signature.batched &&
                              input->n_users == 1 && sw_type_of(l->program, input->tensor).dtype == SW_BF16);
}

static void pass_back(lowering *l, const sw_value *value, sw_id share)
{
    lowered *input = &l->values[value->index];
    if (value->kind != SW_PARAMETER)
        input->gradient = sw_program_sum(l->program, input->gradient, share, positions_of(input));
    else if (share != sw_gradient_of(value->ordinal))
        sw_program_add(l->program,
                       (sw_program_op){&sw_accumulate_codelet,
                                       {{sw_gradient_of(value->ordinal), SW_ADD}, {share, SW_READ_WEIGHT}},
                                       .positions = 1});
}

/* A single term starts from the gradient of its sum, and the update divides by the count. Several terms are
 * each divided by their own count here. */
static void add_seed(lowering *l, int term)
{
    sw_program *program = l->program;
    lowered *value = term_of(l, term);
    program->origin = value->origin;
    program->origin.backward = true;
    program->origin.attributes = &l->loss->terms[term].weight;
    program->origin.unit = present_unit(program);
    sw_id seed = sw_program_like(program, value->tensor, SW_F32), count = 0;
    if (l->loss->n_terms > 1)
        count = sw_program_tensor(program, (sw_tensor_type){.role = SW_TERM_COUNT, .rows = 1, .term = term});
    sw_id mask = l->loss->terms[term].needs_mask ? targets_of(l, term) : 0;
    sw_program_add(program, (sw_program_op){&sw_seed_codelet,
                                            {{seed, SW_WRITE}, {count, SW_READ}, {mask, SW_READ}},
                                            .positions = positions_of(value)});
    value->gradient = sw_program_sum(program, value->gradient, seed, positions_of(value));
}

static void add_backward(lowering *l, lowered *value)
{
    sw_wiring *wiring = &value->wiring;
    l->program->origin = value->origin;
    l->program->origin.backward = true;
    wiring->d_out = value->gradient;
    for (int i = 0; i < SW_MAX_INPUTS; i++)
        wiring->d_in[i] = gradient_target(l, value, i);
    value->node->op->backward(l->program, value->node, wiring);
    l->program->origin.loop = 0;
    for (int i = 0; i < SW_MAX_INPUTS; i++)
        if (wiring->d_in[i])
            pass_back(l, value->in[i], wiring->d_in[i]);
}

/* ---- The whole ---- */

static bool is_derived(const lowering *l, const lowered *value)
{
    return l->program->training && value->node && value->needs_gradient;
}

static void add_closing_term(lowering *l, int term)
{
    lowered *value = term_of(l, term);
    add_forward(l, l->loss->terms[term].value);
    if (is_derived(l, value)) {
        add_seed(l, term);
        add_backward(l, value);
    }
    add_ready_leaves(l, value);
}

/* All seeds come first, so that none stands between the ops of a coalesced collective. */
static void add_backward_pass(lowering *l)
{
    for (int term = 0; term < l->loss->n_terms; term++)
        if (!term_of(l, term)->is_closing && is_derived(l, term_of(l, term)))
            add_seed(l, term);
    for (lowered *value = l->values + l->graph->values.n; value-- > l->values + 1;)
        if (!value->is_closing && is_derived(l, value) && value->gradient)
            add_backward(l, value);
}

unsigned sw_goals_of(const sw_job *job)
{
    return (job->graph->outputs.n ? SW_FOR_OUTPUTS : 0U) | (job->graph->loss.n_terms ? SW_FOR_LOSS : 0U) |
           (job->training ? SW_FOR_GRADIENTS : 0U);
}

sw_status sw_lower(const sw_job *job, const sw_graph *graph, unsigned goals, sw_program *program)
{
    *program = (sw_program){.device = job->device,
                            .training = goals & SW_FOR_GRADIENTS,
                            .compute_type = job->compute_type,
                            .long_sequence =
                                job->most_tiles > 1 && !job->device->driver ? job->grain.long_sequence : 0,
                            .longest = job->packing.longest};
    lowering l = {graph,
                  &job->grain,
                  goals,
                  program,
                  .values = calloc(graph->values.n, sizeof(lowered)),
                  .leaf_inputs =
                      calloc((graph->outputs.n + graph->callbacks.n) * SW_MAX_INPUTS + 1, sizeof(leaf_input)),
                  .loss = &graph->loss};
    if (!l.values || !l.leaf_inputs) {
        free(l.values);
        free(l.leaf_inputs);
        return sw_fail_memory("the backward pass");
    }
    analyse(&l);
    sw_status status = program->training ? check_derivable(&l) : SW_OK;

    add_parameters(&l);
    add_ready_values(&l);
    for (int term = 0; term < l.loss->n_terms; term++)
        if (term_of(&l, term)->is_closing && term_of(&l, term)->goals & goals)
            add_closing_term(&l, term);
    add_ready_values(&l);
    add_backward_pass(&l);

    SW_EACH (op, program->ops)
        if (op > program->ops.at)
            op->origin.visit = op[-1].origin.visit + (op->origin.unit != op[-1].origin.unit);
    free(l.values);
    free(l.leaf_inputs);
    SW_TRY(status);
    SW_TRY(program->out_of_memory ? sw_fail_memory("the backward pass") : sw_fuse(program));
    return sw_narrow_operands(program);
}
