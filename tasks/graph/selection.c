#include "tasks/graph/selection.h"

#include <shardweave/ops.h>

#include "codelets/ops/ops.h"

static bool can_select(const sw_term *term)
{
    const sw_value *value = term->value;
    return term->targets && value->node.op == &sw_cross_entropy_op &&
           value->in[0]->node.op == &sw_linear_op && term->targets->kind == SW_INPUT &&
           sw_value_n_elements(term->targets) == 1;
}

static sw_value *add_input(sw_graph *graph, const char *name, bool selected)
{
    sw_value *input = sw_input(graph, name, SW_I32, graph->selection.targets->signature.shape);
    if (input)
        input->signature.selected = selected;
    return input;
}

static void start_selection(sw_graph *graph, const sw_value *targets)
{
    sw_selection *s = &graph->selection;
    s->targets = targets;
    s->selected_targets = add_input(graph, "selected targets", true);
    s->position_of_target = add_input(graph, "position of target", true);
    s->target_of_position = add_input(graph, "target of position", false);
}

void sw_select_targets(sw_graph *graph)
{
    const sw_selection *s = &graph->selection;
    for (int t = 0; graph->packed_length && t < graph->loss.n_terms; t++) {
        sw_term *term = &graph->loss.terms[t];
        if (!can_select(term) || (s->targets && s->targets != term->targets))
            continue;
        const sw_value *head = term->value->in[0];
        graph->unit = head->unit;
        if (!s->targets)
            start_selection(graph, term->targets);
        sw_value *x = sw_graph_apply(
            graph, &sw_select_op, (sw_value *[]){head->in[0], s->position_of_target, s->target_of_position},
            NULL, 0);
        sw_value *logits = sw_graph_apply(graph, &sw_linear_op, (sw_value *[]){x, head->in[1], head->in[2]},
                                          head->node.attributes, sizeof head->node.attributes);
        term->value = sw_cross_entropy(graph, logits, s->selected_targets);
    }
}
