#include "tasks/graph/selection.h"

#include <shardweave/ops.h>

#include "codelets/ops/ops.h"

static bool can_select(const sw_graph *graph)
{
    const sw_value *loss = graph->loss;
    return graph->packed_length && loss && loss->node.op == &sw_cross_entropy_op &&
           loss->in[0]->node.op == &sw_linear_op && loss->in[1]->kind == SW_INPUT &&
           sw_value_n_elements(loss->in[1]) == 1;
}

static sw_value *add_input(sw_graph *graph, const char *name, bool selected)
{
    sw_value *input = sw_input(graph, name, SW_I32, graph->selection.targets->signature.shape);
    if (input)
        input->signature.selected = selected;
    return input;
}

void sw_select_targets(sw_graph *graph)
{
    if (!can_select(graph))
        return;
    const sw_value *head = graph->loss->in[0];
    sw_selection *s = &graph->selection;
    graph->unit = head->unit;
    s->targets = graph->loss->in[1];
    s->selected_targets = add_input(graph, "selected targets", true);
    s->position_of_target = add_input(graph, "position of target", true);
    s->target_of_position = add_input(graph, "target of position", false);

    sw_value *x =
        sw_graph_apply(graph, &sw_select_op,
                       (sw_value *[]){head->in[0], s->position_of_target, s->target_of_position}, NULL, 0);
    sw_value *logits = sw_graph_apply(graph, &sw_linear_op, (sw_value *[]){x, head->in[1], head->in[2]},
                                      head->node.attributes, sizeof head->node.attributes);
    sw_graph_set_loss(graph, sw_cross_entropy(graph, logits, s->selected_targets));
}
