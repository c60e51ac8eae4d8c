/* A graph's units. The program names them, or else they are chosen when the graph is sealed. */
#include "tasks/graph/units.h"

#include "tasks/graph/selection.h"

#include <search.h>
#include <stdio.h>
#include <stdlib.h>

/* ---- Named by the program ---- */

typedef struct named_unit {
    const char *name;
    int32_t index;
} named_unit;

static int compare_units(const void *a, const void *b)
{
    return strcmp(((const named_unit *)a)->name, ((const named_unit *)b)->name);
}

static sw_status add_unit(sw_graph *graph, const char *name)
{
    named_unit *unit = sw_graph_allocate(graph, sizeof *unit);
    char *copy = strdup(name);
    if (!unit || !copy || !SW_PUSH(graph->units, copy)) {
        free(copy);
        return sw_fail_memory("a unit");
    }
    graph->unit = (int32_t)graph->units.n - 1;
    *unit = (named_unit){copy, graph->unit};
    return tsearch(unit, &graph->units_by_name, compare_units) ? SW_OK : sw_fail_memory("a unit");
}

static sw_status enter_unit(sw_graph *graph, const char *name)
{
    if (!name || !*name)
        return sw_fail(SW_ERR_ARGUMENT, "a unit needs a name");
    named_unit **found = tfind(&(named_unit){.name = name}, &graph->units_by_name, compare_units);
    if (!found)
        return add_unit(graph, name);
    graph->unit = (*found)->index;
    return SW_OK;
}

void sw_unit(sw_graph *graph, const char *name)
{
    if (sw_graph_may_change(graph))
        sw_graph_keep(graph, enter_unit(graph, name));
}

/* ---- Chosen by the library ---- */

enum { UNPLACED = -1 };

/* Units hold about this part of the parameters: few enough to keep collectives large, and many enough that
 * the gathered ones are a small part of the model. */
static const int64_t UNITS_WANTED = 16, LARGEST_UNIT_ELEMENTS = 16 << 20;

static int64_t unplaced_elements(const sw_value *result)
{
    int64_t elements = 0;
    for (int i = 0; i < SW_MAX_INPUTS; i++)
        if (result->in[i] && result->in[i]->kind == SW_PARAMETER && result->in[i]->unit == UNPLACED)
            elements += sw_value_n_elements(result->in[i]);
    return elements;
}

/* Walks the nodes in order; a parameter goes with its first user, and a full unit ends before the next
 * node that brings parameters. */
static void choose_units(sw_graph *graph)
{
    int64_t total = 0, held = 0;
    SW_EACH (parameter, graph->parameters) {
        total += sw_value_n_elements(*parameter);
        (*parameter)->unit = UNPLACED;
    }
    int64_t full = sw_min(sw_ceil_div(total, UNITS_WANTED), LARGEST_UNIT_ELEMENTS);
    SW_EACH (each, graph->values) {
        sw_value *value = *each;
        int64_t brought = unplaced_elements(value);
        if (graph->units.n == 0 || (brought > 0 && held >= full)) {
            char name[32];
            snprintf(name, sizeof name, "unit.%zu", graph->units.n);
            sw_unit(graph, name);
            held = 0;
        }
        held += brought;
        if (value->kind != SW_PARAMETER)
            value->unit = graph->unit;
        for (int i = 0; i < SW_MAX_INPUTS; i++)
            if (value->in[i] && value->in[i]->unit == UNPLACED)
                value->in[i]->unit = graph->unit;
    }
    SW_EACH (parameter, graph->parameters)
        if ((*parameter)->unit == UNPLACED)
            (*parameter)->unit = graph->unit;
}

sw_status sw_graph_seal(sw_graph *graph)
{
    if (!graph->sealed)
        sw_select_targets(graph);
    if (graph->units.n == 0)
        choose_units(graph);
    graph->sealed = true;
    return sw_graph_status(graph);
}

/* ---- Queries ---- */

size_t sw_graph_n_units(const sw_graph *graph)
{
    return graph ? graph->units.n : 0;
}

const char *sw_graph_unit_name(const sw_graph *graph, size_t unit)
{
    return unit < sw_graph_n_units(graph) ? graph->units.at[unit] : NULL;
}

size_t sw_value_unit(const sw_value *value)
{
    return value && value->graph->units.n ? (size_t)value->unit : SIZE_MAX;
}
