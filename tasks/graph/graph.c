/* A graph as the owner of its values, its memory and its first error. */
#include "tasks/graph/graph.h"

#include <shardweave/context.h>
#include <shardweave/packing.h>

#include <search.h>
#include <stdlib.h>

/* Leaves room to multiply by a batch and an element's size. */
static const int64_t MOST_ELEMENTS = INT64_C(1) << 40;

sw_status sw_graph_create(sw_graph **graph)
{
    if (!graph)
        return sw_fail(SW_ERR_ARGUMENT, "sw_graph_create: the place for the result is NULL");
    *graph = calloc(1, sizeof **graph);
    return *graph ? SW_OK : sw_fail_memory("the graph");
}

static void keep_node(void *node)
{
    (void)node;
}

void sw_graph_destroy(sw_graph *graph)
{
    if (!graph || graph->n_holders-- > 0)
        return;
    tdestroy(graph->by_name, keep_node);
    tdestroy(graph->units_by_name, keep_node);
    SW_EACH (value, graph->values) {
        free((char *)(*value)->signature.name);
        free((*value)->sharded_over);
        free(*value);
    }
    SW_EACH (unit, graph->units)
        free(*unit);
    SW_EACH (allocation, graph->allocations)
        free(*allocation);
    free(graph->allocations.at);
    free(graph->outputs.at);
    free(graph->callbacks.at);
    free(graph->values.at);
    free(graph->inputs.at);
    free(graph->parameters.at);
    free(graph->units.at);
    free(graph);
}

void *sw_graph_allocate(sw_graph *graph, size_t bytes)
{
    void *memory = calloc(1, bytes);
    if (memory && SW_PUSH(graph->allocations, memory))
        return memory;
    free(memory);
    return NULL;
}

sw_status sw_graph_status(const sw_graph *graph)
{
    return graph ? sw_error_raise(&graph->error) : sw_fail(SW_ERR_ARGUMENT, "the graph is NULL");
}

bool sw_graph_keep(sw_graph *graph, sw_status status)
{
    if (graph)
        sw_error_keep(&graph->error, status);
    return graph && graph->error.status == SW_OK;
}

bool sw_graph_may_change(sw_graph *graph)
{
    return sw_graph_keep(graph, graph && graph->sealed
                                    ? sw_fail(SW_ERR_STATE, "the graph cannot change once it has a trainer")
                                    : SW_OK);
}

void *sw_graph_copy(sw_graph *graph, const void *data, size_t bytes)
{
    if (!sw_graph_may_change(graph))
        return NULL;
    void *copy = data && bytes <= (size_t)MOST_ELEMENTS ? sw_graph_allocate(graph, bytes) : NULL;
    if (copy)
        return memcpy(copy, data, bytes);
    sw_graph_keep(graph,
                  data ? sw_fail(SW_ERR_MEMORY, "out of memory for %zu bytes of a node", bytes)
                       : sw_fail(SW_ERR_ARGUMENT, "a node's attributes are NULL, but of %zu bytes", bytes));
    return NULL;
}

static sw_status check_packing(const sw_graph *graph, int64_t seq_len)
{
    if (graph->values.n > 0)
        return sw_fail(SW_ERR_STATE, "sw_graph_pack: the graph already has values; call it before the first");
    if (seq_len < 1 || seq_len > INT32_MAX)
        return sw_fail(SW_ERR_ARGUMENT, "sw_graph_pack: seq_len is %lld, but must be from 1 to %d",
                       (long long)seq_len, INT32_MAX);
    return SW_OK;
}

void sw_graph_pack(sw_graph *graph, int64_t seq_len)
{
    if (sw_graph_may_change(graph) && sw_graph_keep(graph, check_packing(graph, seq_len)))
        graph->packed_length = seq_len;
}

/* ---- Values ---- */

/* A result may be empty, as one rank's part of something. */
sw_status sw_expect_sound_shape(const char *name, sw_shape shape, bool may_be_empty)
{
    if (shape.n_dims < 0 || shape.n_dims > SW_MAX_DIMS)
        return sw_fail(SW_ERR_SHAPE, "'%s' has %d axes; at most %d are possible", name, shape.n_dims,
                       SW_MAX_DIMS);
    int64_t size = 1;
    for (int d = 0; d < shape.n_dims; d++) {
        if (shape.dims[d] < (may_be_empty ? 0 : 1))
            return sw_fail(SW_ERR_SHAPE, "'%s' has shape %s; every size must be at least 1", name,
                           sw_shape_show(shape).text);
        if (!sw_checked_mul(size, sw_max(shape.dims[d], 1), &size) || size > MOST_ELEMENTS)
            return sw_fail(SW_ERR_SHAPE, "'%s' has shape %s, which is more than 2^40 elements", name,
                           sw_shape_show(shape).text);
    }
    return SW_OK;
}

/* A very large graph asks for its memory as it grows. */
static sw_status check_budget(const sw_graph *graph)
{
    enum { VALUES_AT_ONCE = 8192, NAME_BYTES = 128 };
    if (graph->values.n == 0 || graph->values.n % VALUES_AT_ONCE != 0)
        return SW_OK;
    return sw_memory_check(VALUES_AT_ONCE * (sizeof(sw_value) + NAME_BYTES), "the model's graph");
}

sw_value *sw_graph_add_value(sw_graph *graph, const sw_value *model)
{
    const char *name = model->signature.name;
    if (!name || !*name) {
        sw_graph_keep(graph, sw_fail(SW_ERR_ARGUMENT, "an input or a parameter needs a name"));
        return NULL;
    }
    if (!sw_graph_keep(graph, sw_expect_sound_shape(name, model->signature.shape, model->kind == SW_RESULT)))
        return NULL;
    if (!sw_graph_keep(graph, check_budget(graph)))
        return NULL;
    sw_value *value = malloc(sizeof *value);
    char *own_name = strdup(name);
    if (!value || !own_name || !SW_PUSH(graph->values, value)) {
        free(value);
        free(own_name);
        sw_graph_keep(graph, sw_fail_memory("a value of the graph"));
        return NULL;
    }
    *value = *model;
    value->graph = graph;
    value->index = (int32_t)graph->values.n - 1;
    value->identity = graph->first_identity + value->index;
    value->unit = graph->unit;
    value->signature.name = own_name;
    return value;
}

sw_value *sw_input(sw_graph *graph, const char *name, sw_dtype dtype, sw_shape shape)
{
    if (!sw_graph_may_change(graph))
        return NULL;
    if (dtype != SW_F32 && dtype != SW_I32)
        sw_graph_keep(graph,
                      sw_fail(SW_ERR_ARGUMENT, "the input '%s' must be SW_F32 or SW_I32", name ? name : ""));
    sw_value *input =
        sw_graph_add_value(graph, &(sw_value){.kind = SW_INPUT,
                                              .ordinal = (int32_t)graph->inputs.n,
                                              .signature = {name, dtype, shape, .batched = true}});
    if (input && !SW_PUSH(graph->inputs, input))
        sw_graph_keep(graph, sw_fail_memory("an input"));
    return sw_graph_keep(graph, SW_OK) ? input : NULL;
}

sw_status sw_expect_own(const sw_graph *graph, const sw_value *value)
{
    if (!value)
        return sw_fail(SW_ERR_ARGUMENT, "a value is NULL");
    if (value->graph != graph)
        return sw_fail(SW_ERR_ARGUMENT, "'%s' belongs to another graph", value->signature.name);
    return SW_OK;
}

sw_value *sw_graph_rename(sw_graph *graph, sw_value *result, const char *name)
{
    char *copy = result ? strdup(name) : NULL;
    if (!copy) {
        sw_graph_keep(graph, result ? sw_fail_memory("a name") : SW_OK);
        return NULL;
    }
    free((char *)result->signature.name);
    result->signature.name = copy;
    return result;
}

sw_value *sw_graph_adopt(sw_graph *graph, const sw_value *original, sw_value *const *inputs)
{
    sw_value *value = sw_graph_may_change(graph) ? sw_graph_add_value(graph, original) : NULL;
    if (!value)
        return NULL;
    value->identity = original->identity;
    value->sharded_over = NULL;
    if (inputs)
        memcpy(value->in, inputs, sizeof value->in);
    if ((value->kind == SW_INPUT && !SW_PUSH(graph->inputs, value)) ||
        (value->kind == SW_PARAMETER && !SW_PUSH(graph->parameters, value)))
        sw_graph_keep(graph, sw_fail_memory("a value of the graph"));
    return value;
}

/* ---- Queries ---- */

const char *sw_value_name(const sw_value *value)
{
    return value ? value->signature.name : NULL;
}

sw_shape sw_value_shape(const sw_value *value)
{
    return value ? value->signature.shape : SW_SCALAR;
}

int64_t sw_value_n_elements(const sw_value *value)
{
    return value ? sw_shape_size(value->signature.shape) : 0;
}

int64_t sw_value_rows(const sw_value *value)
{
    return value->signature.shape.n_dims ? value->signature.shape.dims[0] : 1;
}
