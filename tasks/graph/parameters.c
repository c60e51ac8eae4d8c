/* Declaring parameters, saying how they are trained and divided, and finding them again. */
#include "tasks/graph/graph.h"
#include "tasks/graph/init.h"

#include <search.h>
#include <stdlib.h>

static int compare_names(const void *a, const void *b)
{
    return strcmp(((const sw_value *)a)->signature.name, ((const sw_value *)b)->signature.name);
}

static sw_status enlist_parameter(sw_graph *graph, sw_value *parameter)
{
    const char *name = parameter->signature.name;
    SW_TRY(sw_init_check(parameter));
    sw_value **found = tsearch(parameter, &graph->by_name, compare_names);
    if (found && *found != parameter)
        return sw_fail(SW_ERR_ARGUMENT, "two parameters are named '%s'; to share one, use its value again",
                       name);
    return found && SW_PUSH(graph->parameters, parameter) ? SW_OK : sw_fail_memory("a parameter");
}

sw_value *sw_parameter(sw_graph *graph, const char *name, sw_shape shape, sw_init init)
{
    if (!sw_graph_may_change(graph))
        return NULL;
    sw_value *parameter =
        sw_graph_add_value(graph, &(sw_value){.kind = SW_PARAMETER,
                                              .ordinal = (int32_t)graph->parameters.n,
                                              .signature = {name, SW_F32, shape, .batched = false},
                                              .init = init});
    return parameter && sw_graph_keep(graph, enlist_parameter(graph, parameter)) ? parameter : NULL;
}

sw_status sw_expect_parameter(const sw_graph *graph, const sw_value *value)
{
    SW_TRY(sw_expect_own(graph, value));
    return value->kind == SW_PARAMETER
               ? SW_OK
               : sw_fail(SW_ERR_ARGUMENT, "'%s' is not a parameter", value->signature.name);
}

void sw_freeze(sw_graph *graph, sw_value *parameter)
{
    if (sw_graph_may_change(graph) && sw_graph_keep(graph, sw_expect_parameter(graph, parameter)))
        parameter->frozen = true;
}

void sw_shard_over(sw_graph *graph, sw_value *parameter, const char *names)
{
    if (!sw_graph_may_change(graph) || !sw_graph_keep(graph, sw_expect_parameter(graph, parameter)))
        return;
    free(parameter->sharded_over);
    parameter->sharded_over = names ? strdup(names) : NULL;
    if (names && !parameter->sharded_over)
        sw_graph_keep(graph, sw_fail_memory("a parameter's placement"));
}

static sw_status set_splitting(sw_value *parameter, int axis, const sw_split_options *options)
{
    sw_split_options asked;
    SW_TRY(sw_struct_import(&asked, sizeof asked, options, "sw_split_options"));
    SW_TRY(sw_resolve_axis(&parameter->signature, &axis));
    int64_t length = parameter->signature.shape.dims[axis], sections = asked.sections ? asked.sections : 1;
    int64_t groups = asked.groups || sections < 1 ? asked.groups : length / sections;
    if (sections < 1 || groups < 1 || length % sections || length / sections % groups)
        return sw_fail(
            SW_ERR_SHAPE,
            "axis %d of '%s' has length %lld, which does not make %lld sections of %lld equal groups", axis,
            parameter->signature.name, (long long)length, (long long)sections, (long long)groups);
    parameter->split = (sw_splitting){axis, groups, length / sections / groups};
    return SW_OK;
}

void sw_split(sw_graph *graph, sw_value *parameter, int axis, const sw_split_options *options)
{
    if (sw_graph_may_change(graph) && sw_graph_keep(graph, sw_expect_parameter(graph, parameter)))
        sw_graph_keep(graph, set_splitting(parameter, axis, options));
}

size_t sw_graph_n_parameters(const sw_graph *graph)
{
    return graph ? graph->parameters.n : 0;
}

sw_value *sw_graph_parameter(const sw_graph *graph, size_t index)
{
    return index < sw_graph_n_parameters(graph) ? graph->parameters.at[index] : NULL;
}

sw_value *sw_graph_find_parameter(const sw_graph *graph, const char *name)
{
    sw_value wanted = {.signature.name = name};
    sw_value **found = graph && name ? tfind(&wanted, &graph->by_name, compare_names) : NULL;
    return found ? *found : NULL;
}
