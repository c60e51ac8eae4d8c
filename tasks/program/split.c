#include "tasks/program/split.h"

#include <shardweave/collectives.h>
#include <shardweave/ops.h>

#include "base/text.h"

#include <stdlib.h>

/* ---- What fits ---- */

static const sw_value *coarsest(const sw_graph *graph)
{
    const sw_value *found = NULL;
    SW_EACH (each, graph->parameters)
        if ((*each)->split.groups && (!found || (*each)->split.groups < found->split.groups))
            found = *each;
    return found;
}

int64_t sw_most_parts(const sw_graph *graph)
{
    return coarsest(graph) ? coarsest(graph)->split.groups : 1;
}

sw_status sw_check_splits(const sw_graph *graph, int n_parts, int n_ranks)
{
    const sw_value *parameter = coarsest(graph);
    if (!parameter || parameter->split.groups >= n_parts)
        return SW_OK;
    char sizes[128] = "";
    int last = 1;
    for (int size = 2; size <= parameter->split.groups; size++)
        if (n_ranks % size == 0) {
            sw_append(sizes, sizeof sizes, "%s%d", *sizes ? ", " : "", last);
            last = size;
        }
    return sw_fail(
        SW_ERR_SETTING,
        "the mesh has tensor=%d, but '%s' can be split at most %lld-fold (in attention, once for each "
        "key head); on %d ranks, tensor can be %s%s%d",
        n_parts, sw_value_name(parameter), (long long)parameter->split.groups, n_ranks, sizes,
        *sizes ? " or " : "", last);
}

/* ---- Between the whole and the part ---- */

sw_range sw_own_groups(const sw_splitter *s, sw_splitting split)
{
    sw_peers peers = sw_mesh_peers(&s->along);
    return sw_part(split.groups, peers.size, peers.index);
}

sw_shape sw_own_shape(const sw_splitter *s, sw_shape whole, sw_splitting split)
{
    whole.dims[split.axis] = whole.dims[split.axis] / split.groups * sw_length(sw_own_groups(s, split));
    return whole;
}

/* Any split is one of the last axis of [periods, groups x elements of a group]. */
static sw_stripe stripe_of(const sw_splitter *s, sw_shape whole, sw_splitting split)
{
    int64_t each = sw_group_elements(whole, split);
    sw_range groups = sw_own_groups(s, split);
    return (sw_stripe){split.groups * each, {groups.begin * each, groups.end * each}};
}

static sw_value *gather(sw_splitter *s, sw_value *part, sw_shape whole, sw_splitting split)
{
    int n_peers = sw_mesh_size(&s->along, NULL);
    int64_t *sizes = sw_graph_allocate(s->graph, (size_t)n_peers * sizeof *sizes);
    if (!sw_graph_keep(s->graph, sizes ? SW_OK : sw_fail_memory("a collective")) || !sizes)
        return NULL;
    for (int peer = 0; peer < n_peers; peer++)
        sizes[peer] = sw_length(sw_part(split.groups, n_peers, peer)) * sw_group_elements(whole, split);
    part = sw_reshape(s->graph, part, SW_SHAPE(-1, sw_length(stripe_of(s, whole, split).kept)));
    return sw_reshape(s->graph, sw_all_gather(s->graph, part, &s->along, (sw_cut){1, .sizes = sizes}), whole);
}

static sw_value *cut(sw_splitter *s, sw_value *x, sw_shape whole, sw_splitting split)
{
    sw_stripe stripe = stripe_of(s, whole, split);
    x = sw_slice(s->graph, sw_reshape(s->graph, x, SW_SHAPE(-1, stripe.period)), 1, stripe.kept.begin,
                 stripe.kept.end);
    return sw_reshape(s->graph, x, sw_own_shape(s, whole, split));
}

sw_value *sw_whole_of(sw_splitter *s, const sw_value *original)
{
    sw_forms *forms = original ? &s->forms[original->index] : NULL;
    if (forms && !forms->whole)
        forms->whole = gather(s, forms->part, original->signature.shape, forms->split);
    return forms ? forms->whole : NULL;
}

sw_value *sw_part_of(sw_splitter *s, const sw_value *original, sw_splitting split)
{
    const sw_forms *forms = original ? &s->forms[original->index] : NULL;
    if (forms && forms->part && sw_splitting_equal(forms->split, split))
        return forms->part;
    return forms ? cut(s, sw_whole_of(s, original), original->signature.shape, split) : NULL;
}

/* ---- The pass ---- */

static sw_forms split_parameter(sw_splitter *s, const sw_value *original, bool divided)
{
    sw_value own = *original;
    sw_shape whole = original->signature.shape;
    if (divided) {
        own.signature.shape = sw_own_shape(s, whole, own.split);
        own.stripe = stripe_of(s, whole, own.split);
        own.even_elements = sw_shape_size(whole) / sw_mesh_size(&s->along, NULL);
    }
    sw_value *made = sw_graph_adopt(s->graph, &own, NULL);
    return (sw_forms){divided ? NULL : made, divided ? made : NULL, original->split};
}

static sw_forms split_value(sw_splitter *s, const sw_job *job, const sw_value *original)
{
    if (original->kind == SW_PARAMETER)
        return split_parameter(s, original, job->divided[original->ordinal]);
    sw_forms forms = original->kind == SW_RESULT ? sw_split_node(s, original) : (sw_forms){0};
    if (forms.part) /* it draws the original's random numbers */
        forms.part->identity = original->identity;
    if (forms.whole || forms.part)
        return forms;
    sw_value *inputs[SW_MAX_INPUTS];
    for (int i = 0; i < SW_MAX_INPUTS; i++)
        inputs[i] = sw_whole_of(s, original->in[i]);
    return (sw_forms){.whole = sw_graph_adopt(s->graph, original, inputs)};
}

static sw_status split_values(sw_splitter *s, const sw_job *job)
{
    const sw_graph *original = job->graph;
    sw_graph *graph = s->graph;
    graph->loss = original->loss;
    graph->packed_length = original->packed_length;
    graph->first_identity = (int32_t)original->values.n;
    SW_EACH (unit, original->units)
        sw_unit(graph, *unit);
    SW_EACH (value, original->values) {
        graph->unit = (*value)->unit;
        s->forms[(*value)->index] = split_value(s, job, *value);
        for (int t = 0; t < original->loss.n_terms; t++)
            if (*value == original->loss.terms[t].value)
                graph->loss.terms[t].value = sw_whole_of(s, *value);
        SW_TRY(sw_graph_status(graph));
    }
    bool listed = true;
    SW_EACH (leaf, original->outputs)
        listed = listed && SW_PUSH(graph->outputs, s->forms[(*leaf)->index].whole);
    SW_EACH (leaf, original->callbacks)
        listed = listed && SW_PUSH(graph->callbacks, s->forms[(*leaf)->index].whole);
    return listed ? SW_OK : sw_fail_memory("a rank's part of the graph");
}

sw_status sw_graph_split(const sw_job *job, int rank, sw_graph **part)
{
    *part = NULL;
    if (sw_job_n_parts(job) == 1 || !coarsest(job->graph))
        return SW_OK;
    SW_TRY(sw_graph_create(part));
    sw_splitter s = {*part,
                     {job->grid, sw_grid_dim(&job->grid, "tensor"), .rank = rank},
                     calloc(job->graph->values.n, sizeof(sw_forms))};
    sw_status status = s.forms ? split_values(&s, job) : sw_fail_memory("a rank's part of the graph");
    free(s.forms);
    return status;
}
