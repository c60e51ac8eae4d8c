/* How each operation works on parts of its inputs. One that has no rule here, or whose rule does not fit,
 * gets them whole. */
#include "tasks/program/split.h"

#include <shardweave/collectives.h>
#include <shardweave/ops.h>

#include "codelets/ops/ops.h"

#define INPUTS(...) ((sw_value *const[SW_MAX_INPUTS]){__VA_ARGS__})

static const sw_forms NO_RULE = {0};

static sw_splitting split_of(const sw_splitter *s, const sw_value *original)
{
    return original ? s->forms[original->index].split : (sw_splitting){0};
}

static int last_axis(const sw_value *value)
{
    return value->signature.shape.n_dims - 1;
}

static sw_splitting moved_to(sw_splitting split, int axis)
{
    split.axis = axis;
    return split;
}

static int64_t count_sections(const sw_value *value, sw_splitting split)
{
    return split.groups ? value->signature.shape.dims[split.axis] / (split.groups * split.granule) : 0;
}

static sw_value *apply(const sw_splitter *s, const sw_value *node, sw_value *const *inputs,
                       const void *attributes, size_t bytes)
{
    return sw_graph_apply(s->graph, node->node.op, inputs, attributes, bytes);
}

static sw_value *apply_same(const sw_splitter *s, const sw_value *node, sw_value *const *inputs)
{
    return apply(s, node, inputs, node->node.attributes, sizeof node->node.attributes);
}

/* The result is split as the first input is, and the other inputs are whole. */
static sw_forms follow_first(sw_splitter *s, const sw_value *node)
{
    sw_splitting split = split_of(s, node->in[0]);
    if (!split.groups)
        return NO_RULE;
    sw_value *inputs[SW_MAX_INPUTS] = {sw_part_of(s, node->in[0], split)};
    for (int i = 1; i < SW_MAX_INPUTS; i++)
        inputs[i] = sw_whole_of(s, node->in[i]);
    return (sw_forms){.part = apply_same(s, node, inputs), .split = split};
}

/* ---- Element by element, and row by row ---- */

static sw_forms split_rows(sw_splitter *s, const sw_value *node)
{
    return split_of(s, node->in[0]).axis == last_axis(node) ? NO_RULE : follow_first(s, node);
}

/* An operand that is stretched along the split axis stays whole. */
static sw_forms split_binary(sw_splitter *s, const sw_value *node)
{
    const sw_value *leader = node->in[split_of(s, node->in[0]).groups ? 0 : 1];
    sw_splitting split = split_of(s, leader);
    if (!split.groups)
        return NO_RULE;
    split.axis += last_axis(node) - last_axis(leader);
    sw_value *inputs[2];
    for (int i = 0; i < 2; i++) {
        int axis = split.axis - (last_axis(node) - last_axis(node->in[i]));
        inputs[i] = axis < 0 || node->in[i]->signature.shape.dims[axis] == 1
                        ? sw_whole_of(s, node->in[i])
                        : sw_part_of(s, node->in[i], moved_to(split, axis));
    }
    return (sw_forms){.part = apply_same(s, node, INPUTS(inputs[0], inputs[1])), .split = split};
}

/* The groups must lie along one axis of the new shape too. */
static sw_forms split_reshape(sw_splitter *s, const sw_value *node)
{
    sw_splitting before = split_of(s, node->in[0]);
    sw_shape shape = node->signature.shape;
    int64_t each = before.groups ? sw_group_elements(node->in[0]->signature.shape, before) : 0, trailing = 1;
    for (int axis = shape.n_dims; each && axis-- > 0 && each % trailing == 0; trailing *= shape.dims[axis]) {
        sw_splitting after = {axis, before.groups, each / trailing};
        if (shape.dims[axis] % (after.groups * after.granule) == 0)
            return (sw_forms){.part = sw_reshape(s->graph, sw_part_of(s, node->in[0], before),
                                                 sw_own_shape(s, shape, after)),
                              .split = after};
    }
    return NO_RULE;
}

/* ---- Linear layers: by columns the result is split, and by rows each rank has a term of it ---- */

static sw_forms split_linear(sw_splitter *s, const sw_value *node)
{
    const sw_value *x = node->in[0], *weight = node->in[1], *bias = node->in[2];
    sw_splitting split = split_of(s, weight), along_x = moved_to(split, last_axis(x));
    if (!split.groups)
        return split_rows(s, node);
    int out_axis = ((const sw_linear_attributes *)node->node.attributes)->transposed;
    sw_value *own_x = split.axis == out_axis ? sw_whole_of(s, x) : sw_part_of(s, x, along_x);
    sw_value *own_weight = sw_part_of(s, weight, split);
    if (split.axis == out_axis)
        return (sw_forms){
            .part = apply_same(s, node, INPUTS(own_x, own_weight, sw_part_of(s, bias, moved_to(split, 0)))),
            .split = along_x};
    sw_value *y = sw_all_reduce(s->graph, apply_same(s, node, INPUTS(own_x, own_weight)), &s->along);
    return (sw_forms){.whole = bias ? sw_add(s->graph, y, sw_whole_of(s, bias)) : y};
}

/* ---- Attention, by heads ---- */

static sw_forms split_rope(sw_splitter *s, const sw_value *node)
{
    sw_splitting split = split_of(s, node->in[0]);
    bool by_heads = split.axis == last_axis(node) &&
                    split.granule % ((const sw_rope_options *)node->node.attributes)->head_dim == 0;
    return by_heads ? follow_first(s, node) : NO_RULE;
}

/* A group is one or more key heads, with the query heads that use them. */
static sw_forms split_attention(sw_splitter *s, const sw_value *node)
{
    sw_attention_attributes own = *(const sw_attention_attributes *)node->node.attributes;
    sw_splitting split = split_of(s, node->in[0]);
    bool packed = node->node.op == &sw_packed_attention_op;
    if (count_sections(node->in[0], split) != (packed ? 3 : 1) || split.axis != 1 ||
        own.kv_heads % split.groups || (packed && own.heads != own.kv_heads))
        return NO_RULE;
    sw_splitting of_keys = {1, split.groups, own.kv_heads / split.groups * own.head_dim};
    sw_range groups = sw_own_groups(s, split);
    own.first_head = own.heads / split.groups * groups.begin;
    own.heads = own.heads / split.groups * sw_length(groups);
    own.kv_heads = own.kv_heads / split.groups * sw_length(groups);
    sw_value *inputs[SW_MAX_INPUTS];
    for (int i = 0; i < 3; i++)
        inputs[i] = sw_part_of(s, node->in[i], i ? of_keys : split);
    inputs[3] = sw_whole_of(s, node->in[3]);
    return (sw_forms){.part = apply(s, node, inputs, &own, sizeof own), .split = split};
}

/* ---- The vocabulary ---- */

static sw_range own_run(const sw_splitter *s, sw_splitting split)
{
    sw_range groups = sw_own_groups(s, split);
    return (sw_range){groups.begin * split.granule, groups.end * split.granule};
}

static sw_forms split_embedding(sw_splitter *s, const sw_value *node)
{
    sw_splitting split = split_of(s, node->in[0]);
    if (!split.groups || (split.axis == 0 && count_sections(node->in[0], split) > 1))
        return NO_RULE;
    sw_value *table = sw_part_of(s, node->in[0], split), *ids = sw_whole_of(s, node->in[1]);
    if (split.axis == 1)
        return (sw_forms){.part = sw_embedding(s->graph, table, ids),
                          .split = moved_to(split, last_axis(node))};
    int64_t first = own_run(s, split).begin;
    ids = sw_graph_apply(s->graph, &sw_shift_op, INPUTS(ids), &first, sizeof first);
    return (sw_forms){.whole = sw_all_reduce(s->graph, sw_embedding(s->graph, table, ids), &s->along)};
}

/* Two numbers a token travel, and the logits stay where they are. */
static sw_forms split_cross_entropy(sw_splitter *s, const sw_value *node)
{
    sw_splitting split = split_of(s, node->in[0]);
    if (count_sections(node->in[0], split) != 1 || split.axis != last_axis(node->in[0]))
        return NO_RULE;
    sw_graph *graph = s->graph;
    sw_range classes = own_run(s, split);
    sw_value *logits = sw_part_of(s, node->in[0], split), *targets = sw_whole_of(s, node->in[1]);
    sw_value *sums =
        sw_graph_apply(graph, &sw_own_log_sum_exp_op, INPUTS(logits, targets), &classes, sizeof classes);
    sums = sw_all_gather(graph, sums, &s->along, (sw_cut){.axis = -1});
    sw_value *terms = sw_graph_apply(graph, &sw_own_cross_entropy_op, INPUTS(logits, targets, sums), &classes,
                                     sizeof classes);
    terms = sw_all_reduce(graph, terms, &s->along);
    return (sw_forms){.whole = sw_graph_apply(graph, &sw_counted_op, INPUTS(terms, targets), NULL, 0)};
}

/* ---- The table ---- */

sw_forms sw_split_node(sw_splitter *s, const sw_value *node)
{
    static const struct {
        const sw_op *ops;
        size_t n;
        sw_forms (*rule)(sw_splitter *s, const sw_value *node);
    } rules[] = {
        {sw_unary_ops, SW_N_UNARY, follow_first},
        {&sw_gelu_op, 1, follow_first},
        {&sw_stop_gradient_op, 1, follow_first},
        {sw_binary_ops, SW_N_BINARY, split_binary},
        {&sw_layer_norm_op, 1, split_rows},
        {&sw_rms_norm_op, 1, split_rows},
        {&sw_softmax_op, 1, split_rows},
        {&sw_log_softmax_op, 1, split_rows},
        {&sw_reshape_op, 1, split_reshape},
        {&sw_linear_op, 1, split_linear},
        {&sw_rope_op, 1, split_rope},
        {&sw_attention_op, 1, split_attention},
        {&sw_packed_attention_op, 1, split_attention},
        {&sw_embedding_op, 1, split_embedding},
        {&sw_cross_entropy_op, 1, split_cross_entropy},
    };
    for (size_t r = 0; r < SW_COUNT(rules); r++)
        for (size_t i = 0; i < rules[r].n; i++)
            if (node->node.op == &rules[r].ops[i])
                return rules[r].rule(s, node);
    return NO_RULE;
}
